//! Reading a candump log, and telling which of its frames are the unit's.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use flatbridge_files::Source;
use flatbridge_files::text::parse_hex;
use flatbridge_models::{BusKind, CanFrame};

use super::Notes;
use super::capture::{Capture, Id, Packet, PortNames, lines, mistake_at};
use super::pairing::period;
use crate::cli::Failure;

const ERROR_FLAG: u32 = 1 << 29;
/// The longest time in seconds between a request and its reply, for guessing directions.
const MAX_TURNAROUND: f64 = 0.05;
const MAX_IDS_SHOWN: usize = 16;

/// Parses `123#0102`, `123##10102` or `123#R`, or the screen's form, `123 [2] 01 02`.
fn frame(words: &[&str]) -> Option<CanFrame> {
    let (id, data, fd_flags) = match words.first()?.split_once('#') {
        // The direction that `candump -x` adds is the logging host's, and says nothing of the unit.
        Some(_) if !matches!(words[1..], [] | ["R" | "T" | "r" | "t"]) => return None,
        Some((id, data)) => match data.strip_prefix('#') {
            Some(fd) => (id, fd.get(1..)?.into(), Some(u8::from_str_radix(fd.get(..1)?, 16).ok()?)),
            None => (id, data.split('_').next()?.replace('.', ""), None),
        },
        None => {
            let length = words.get(1)?.strip_prefix('[')?.strip_suffix(']')?;
            let data = match words.get(2) {
                Some(word) if word.eq_ignore_ascii_case("remote") => "R".into(),
                _ => words[2..].get(..length.parse().ok()?)?.concat(),
            };
            (words[0], data, (length.len() == 2).then_some(0))
        }
    };
    let (remote, fd) = (data.starts_with(['R', 'r']), fd_flags.is_some());
    let data = if remote { Vec::new() } else { parse_hex(&data)? };
    let (extended, id) = (id.len() > 3, u32::from_str_radix(id, 16).ok()?);
    let has_length = if fd { CanFrame::length_for(data.len()) == data.len() } else { data.len() <= 8 };
    let (fast_data, data) = (fd_flags.is_some_and(|flags| flags & 1 == 1), data[..].try_into().ok()?);
    let frame = CanFrame { id, extended, remote, fd, fast_data, data };
    (has_length && id < if extended { 2 * ERROR_FLAG } else { 0x800 }).then_some(frame)
}

fn parse_line(line: &str) -> Option<(f64, &str, CanFrame)> {
    let (time, rest) = line.strip_prefix('(')?.split_once(')')?;
    let words: Vec<&str> = rest.split_whitespace().take(80).collect();
    let time = time.trim().parse().ok().filter(|time| (0.0..1e11).contains(time))?;
    Some((time, words.first()?, frame(&words[1..])?))
}

pub fn read(source: &Source, interface: &str, notes: &mut Notes) -> Result<Capture, Failure> {
    let (mut capture, mut names, mut errors) = (Capture::new(BusKind::Can, false), PortNames::default(), 0);
    for (place, (offset, line)) in lines(source).enumerate() {
        let refuse = |cause: &str, fix| mistake_at(source, offset, (cause.into(), fix));
        let Some((time, name, frame)) = parse_line(line) else {
            return Err(match place == 0 && !line.starts_with('(') {
                true => refuse(
                    "this is no capture that `learn` reads",
                    "use a recording, the log of `candump -L`, Saleae Logic 2's data table as CSV, or sigrok-cli's annotations",
                ),
                false => refuse(
                    "this is no CAN frame with its time",
                    "write it as `candump -L` does, like (12.345678) can0 123#0102, or remove the line",
                ),
            });
        };
        let latest = capture.packets.last().map_or(time, |packet| packet.time);
        if !name.eq_ignore_ascii_case(interface) {
            names.add(name);
        } else if frame.id & ERROR_FLAG != 0 {
            errors += 1;
        } else if time < latest - 0.01 {
            return Err(refuse(
                "time goes back here",
                "use one log with absolute times, as from `candump -L`",
            ));
        } else {
            let packet = Packet::of_can(time.max(latest), &frame);
            capture.push(packet).map_err(|mistake| mistake_at(source, offset, mistake))?;
        }
    }
    notes.left_out(errors, "error frames");
    if capture.packets.is_empty() { Err(names.missing(source, interface)) } else { Ok(capture) }
}

/// The identifiers that closely follow another's frames, and the periodic ones that nothing follows.
fn guess_unit_ids(packets: &[Packet]) -> BTreeSet<Id> {
    let mut places: BTreeMap<Id, Vec<usize>> = BTreeMap::new();
    for (place, packet) in packets.iter().enumerate() {
        places.entry(packet.id).or_default().push(place);
    }
    let silence_before = |place: usize| match (place.checked_sub(1), packets.get(place)) {
        (Some(before), Some(packet)) => packet.time - packets[before].time,
        _ => f64::INFINITY,
    };
    // A reply is nearer to its request than that is to the frame before it.
    let follows = |place: usize| {
        silence_before(place) < MAX_TURNAROUND
            && packets[place - 1].id != packets[place].id
            && silence_before(place) < silence_before(place - 1)
    };
    let mostly = |places: &[usize], holds: &dyn Fn(usize) -> bool| {
        3 * places.iter().filter(|&&place| holds(place)).count() >= 2 * places.len()
    };
    let replies: BTreeSet<Id> =
        places.iter().filter(|(_, places)| mostly(places, &follows)).map(|(id, _)| *id).collect();
    let is_answered = |place: usize| follows(place + 1) && replies.contains(&packets[place + 1].id);
    let duration = packets[packets.len() - 1].time - packets[0].time;
    let periodic = places.iter().filter(|(_, places)| {
        let times: Vec<f64> = places.iter().map(|&place| packets[place].time).collect();
        period(&times, duration).is_some() && !mostly(places, &is_answered)
    });
    periodic.map(|(id, _)| *id).chain(replies.iter().copied()).collect()
}

pub fn assign_directions(packets: &mut [Packet], named: &[RangeInclusive<u32>], notes: &mut Notes) {
    let guessed = if named.is_empty() { guess_unit_ids(packets) } else { BTreeSet::new() };
    if !guessed.is_empty() {
        let shown: Vec<_> = guessed.iter().take(MAX_IDS_SHOWN).map(|id| id.text()).collect();
        let more = if guessed.len() > MAX_IDS_SHOWN { " and more" } else { "" };
        notes.add(format!(
            "guess: the unit sends {}{more}, going by the timing; if not, name its identifiers with --unit-ids",
            shown.join(", ")
        ));
    }
    for packet in packets {
        let is_named = named.iter().any(|range| range.contains(&packet.id.number));
        packet.is_from_unit = !packet.is_unusable && (is_named || guessed.contains(&packet.id));
    }
}
