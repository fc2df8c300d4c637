//! Grouping exchanges and periodic frames into the messages of a device file, within its limits.

use std::collections::{BTreeMap, BTreeSet};

use flatbridge_models::BusKind;

use super::Notes;
use super::capture::Packet;
use super::counters::{self, Rule, Rules};
use super::framing::{Format, Kind};
use super::pairing::{Exchange, Series, Traffic};

/// A device file's limits. The bytes leave room in its 1 MiB for writing each of them out twice, in hex.
const MAX_MESSAGES: usize = 512;
const MAX_BYTES: usize = 100_000;
const MAX_PERIODIC: usize = 48;
/// How many different replies to one request are played in turn.
const MAX_TURNS: usize = 8;
const MAX_REPLY_FRAMES: usize = 32;
const MAX_RULES: usize = 8;

/// A reply, and the requests in a row that got it.
pub struct Turn {
    pub exchange: Exchange,
    /// How many such requests came before the first of them.
    pub start: usize,
}

pub enum Behaviour {
    Answers { turns: Vec<Turn>, sequence_place: Option<usize>, delay: f64 },
    Sends { period: f64, frame: Packet },
}

pub struct Message {
    pub behaviour: Behaviour,
    /// For the first frame of a reply, or the periodic frame.
    pub rules: Rules,
    pub seen: usize,
    /// What was not learned of it.
    pub doubts: Vec<String>,
}

impl Message {
    pub fn is_silent(&self) -> bool {
        matches!(&self.behaviour, Behaviour::Answers { turns, .. } if turns.iter().all(|it| it.exchange.replies.is_empty()))
    }

    /// The tables and the bytes that it takes in a file.
    fn cost(&self) -> (usize, usize) {
        match &self.behaviour {
            Behaviour::Sends { frame, .. } => (1, frame.bytes.len()),
            Behaviour::Answers { turns, .. } => turns.iter().fold((0, 0), |(tables, bytes), turn| {
                let Exchange { request, replies } = &turn.exchange;
                let count = replies.len().max(1);
                let replied: usize = replies.iter().map(|reply| reply.bytes.len()).sum();
                (tables + count, bytes + count * request.bytes.len() + replied)
            }),
        }
    }
}

/// A frame's content without the bits that rules explain.
fn unexplained(frame: &Packet, rules: &Rules, format: &Format) -> Vec<u8> {
    let bytes = format.content(frame).iter().enumerate();
    bytes.map(|(place, byte)| byte & !rules.get(&place).map_or(0, Rule::mask)).collect()
}

fn find_rules(frames: &[&Packet], format: &Format, may_skip: bool) -> Rules {
    let rules = counters::find(frames, format, may_skip);
    // So many counters are a ramp in the data.
    if rules.len() > MAX_RULES { Rules::new() } else { rules }
}

/// A counter changes a frame, which would spoil a checksum that was taken for data.
fn checksum_doubt(rules: &Rules, format: &Format) -> Option<String> {
    let is_checked =
        format.checksum.is_some() || rules.values().any(|rule| matches!(rule, Rule::Checksum(_)));
    (!rules.is_empty() && !is_checked).then(|| "if a byte that varied is a checksum, it will be wrong".into())
}

fn periodic(Series { period, mut frames, is_partial }: Series, format: &Format) -> Message {
    let rules = find_rules(&frames.iter().collect::<Vec<_>>(), format, true);
    let distinct: BTreeSet<_> = frames.iter().map(|frame| unexplained(frame, &rules, format)).collect();
    let mut doubts = Vec::new();
    if distinct.len() > 1 {
        doubts.push(format!("its data varied, in {} forms, and the file repeats the first", distinct.len()));
        doubts.extend(checksum_doubt(&rules, format));
    }
    if is_partial {
        doubts.push("it came for only part of the capture, and the file always sends it".into());
    }
    Message {
        seen: frames.len(),
        behaviour: Behaviour::Sends { period, frame: frames.swap_remove(0) },
        rules,
        doubts,
    }
}

fn answers(exchanges: Vec<Exchange>, sequence: Option<(usize, usize)>, format: &Format) -> Message {
    let (seen, mut doubts) = (exchanges.len(), Vec::new());
    let firsts: Vec<&Packet> = exchanges.iter().filter_map(|it| it.replies.first()).collect();
    let mut rules = if firsts.len() == seen { find_rules(&firsts, format, false) } else { Rules::new() };
    rules.extend(sequence.map(|(_, copy)| (copy, Rule::Echo)));
    let unanswered = seen - firsts.len();
    let delays = exchanges.iter().filter_map(|it| Some(it.replies.first()?.time - it.request.time));
    // Adapters and the host only ever add to a delay, so the shortest is the estimate.
    let delay = delays.min_by(f64::total_cmp).unwrap_or(0.0);

    let form = |exchange: &Exchange| -> Vec<_> {
        let rules = [&rules].into_iter().map(Some).chain(std::iter::repeat(None));
        let frames = exchange.replies.iter().zip(rules);
        frames.map(|(it, rules)| (it.id, unexplained(it, rules.unwrap_or(&Rules::new()), format))).collect()
    };
    // A controller may read only part of a reply, or none of it.
    let begins = |short: &Exchange, long: &Exchange| {
        format.bus.is_clocked()
            && short
                .replies
                .first()
                .is_none_or(|it| long.replies.first().is_some_and(|long| long.bytes.starts_with(&it.bytes)))
    };
    let mut turns: Vec<Turn> = Vec::new();
    for (start, exchange) in exchanges.into_iter().enumerate() {
        match turns.last_mut() {
            Some(last) if form(&last.exchange) == form(&exchange) || begins(&exchange, &last.exchange) => {}
            Some(last) if begins(&last.exchange, &exchange) => last.exchange = exchange,
            _ => turns.push(Turn { exchange, start }),
        }
    }
    let changes = turns.len() - 1;
    turns.truncate(MAX_TURNS);
    // The last turn goes on for ever, and a capture often ends before a reply.
    if turns.len() > 1 {
        turns.pop_if(|last| last.exchange.replies.is_empty());
    }
    if turns.len() > 1 {
        let which = if turns.len() > changes { "them".into() } else { format!("the first {}", turns.len()) };
        doubts.push(format!(
            "its reply varied, in {} turns; the file plays {which} in order, and then repeats the last",
            changes + 1
        ));
        doubts.extend(checksum_doubt(&rules, format));
    }
    if (1..seen).contains(&unanswered) && !format.bus.is_clocked() {
        doubts.push(format!("{unanswered} of its {seen} requests got no reply"));
    }
    if turns.iter().any(|turn| turn.exchange.replies.len() > MAX_REPLY_FRAMES) {
        doubts.push(format!("a reply is cut to its first {MAX_REPLY_FRAMES} frames"));
        turns.iter_mut().for_each(|turn| turn.exchange.replies.truncate(MAX_REPLY_FRAMES));
    }
    let behaviour = Behaviour::Answers { turns, sequence_place: sequence.map(|it| it.0), delay };
    Message { behaviour, rules, seen, doubts }
}

/// Whether the device could not tell two requests apart, since one begins like the other and nothing marks its end.
fn clash(one: &Message, other: &Message, format: &Format) -> bool {
    let (Behaviour::Answers { turns: a, sequence_place, .. }, Behaviour::Answers { turns: b, .. }) =
        (&one.behaviour, &other.behaviour)
    else {
        return false;
    };
    let [a, b] = [a, b].map(|turns| &turns[0].exchange.request);
    let is_unbounded = match format.kind {
        Kind::Can => a.id.is_fd || b.id.is_fd,
        kind => kind == Kind::Fixed && format.bus != BusKind::I2c,
    };
    let mut pairs = format.content(a).iter().zip(format.content(b)).enumerate();
    is_unbounded
        && (a.id.number, a.id.is_extended) == (b.id.number, b.id.is_extended)
        && pairs.all(|(place, (a, b))| a == b || Some(place) == *sequence_place)
}

pub fn find(traffic: Traffic, format: &Format, notes: &mut Notes) -> Vec<Message> {
    let sequence = counters::sequence_number(&traffic.exchanges, format);
    let (mut places, mut groups) = (BTreeMap::new(), Vec::<Vec<Exchange>>::new());
    for exchange in traffic.exchanges {
        let mut content = format.content(&exchange.request).to_vec();
        if let Some((place, _)) = sequence {
            content[place] = 0;
        }
        let place = *places.entry((exchange.request.id, content)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(exchange);
    }
    let mut surplus = traffic.periodic.len().saturating_sub(MAX_PERIODIC);
    let mut all: Vec<Message> =
        traffic.periodic.into_iter().take(MAX_PERIODIC).map(|series| periodic(series, format)).collect();
    all.extend(groups.into_iter().map(|group| answers(group, sequence, format)));

    // Where not all fit, those that are answered and frequent stay.
    let mut ranked: Vec<(usize, Message)> = all.into_iter().enumerate().collect();
    ranked.sort_by_key(|(_, message)| (message.is_silent(), std::cmp::Reverse(message.seen)));
    let (mut kept, mut tables, mut bytes, mut clashes) = (Vec::<(usize, Message)>::new(), 0, 0, 0);
    for (place, message) in ranked {
        let cost = message.cost();
        if tables + cost.0 > MAX_MESSAGES || bytes + cost.1 > MAX_BYTES {
            surplus += 1;
        } else if kept.iter().any(|other| clash(&message, &other.1, format)) {
            clashes += 1;
        } else {
            (tables, bytes) = (tables + cost.0, bytes + cost.1);
            kept.push((place, message));
        }
    }
    notes.left_out(surplus, "messages past the limits of a device file");
    notes.left_out(clashes, "requests that begin like another, with nothing to mark their end");
    kept.sort_by_key(|message| message.0);
    kept.into_iter().map(|message| message.1).collect()
}
