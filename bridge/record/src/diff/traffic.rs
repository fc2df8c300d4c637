//! Two runs' traffic on one port. Bytes are compared one by one, since a wire may deliver them in other pieces.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use flatbridge_files::text::candump_form;

use super::{Moment, Parting};
use crate::TrafficRecord;

/// With more of one run's items unmatched, the other has plainly stopped.
const MAX_WAITING: usize = 1 << 20;

struct Item {
    at: Moment,
    /// A byte, or `None` for an item that is all of its text.
    byte: Option<u8>,
    /// The record that it came in.
    text: Rc<str>,
}

/// Two sequences, as far as their first difference.
#[derive(Default)]
struct Sequences {
    waiting: [VecDeque<Item>; 2],
    parting: Option<(Moment, [String; 2])>,
}

impl Sequences {
    /// Returns whether `item` has matched one of the other side.
    fn add(&mut self, side: usize, item: Item, slack: Duration) -> bool {
        if self.parting.is_some() {
            return false;
        }
        self.waiting[side].push_back(item);
        let [Some(a), Some(b)] = self.waiting.each_ref().map(VecDeque::front) else {
            if self.waiting[side].len() > MAX_WAITING {
                self.part();
            }
            return false;
        };
        let is_same = a.byte == b.byte && (a.byte.is_some() || a.text == b.text) && a.at.is_near(b.at, slack);
        match is_same {
            true => self.waiting.iter_mut().for_each(|queue| _ = queue.pop_front()),
            false => self.part(),
        }
        is_same
    }

    fn part(&mut self) {
        let fronts = std::mem::take(&mut self.waiting).map(|mut queue| queue.pop_front());
        let at = fronts.iter().flatten().map(|item| item.at).min();
        let show = |item: Item| format!("{:.6} {}", item.at.time.seconds(), item.text);
        self.parting = at.zip(Some(fronts.map(|item| item.map_or("no more".into(), show))));
    }

    /// What is left counts, unless its match could lie just past the other run's end.
    fn finish(&mut self, end: Moment, slack: Duration) {
        if self.waiting.iter().filter_map(VecDeque::front).any(|it| !it.at.is_near(end, slack)) {
            self.part();
        }
    }
}

pub struct PortDiff {
    name: String,
    slack: Duration,
    /// Towards the unit, and from it.
    contents: [Sequences; 2],
    /// Each change of direction.
    turns: Sequences,
    latest_direction: [Option<bool>; 2],
    pub out_of_step: Option<Parting>,
    pub bytes: u64,
}

impl PortDiff {
    pub fn new(name: &str, slack: Duration) -> Self {
        let (contents, turns, latest_direction) = Default::default();
        Self { name: name.into(), slack, contents, turns, latest_direction, out_of_step: None, bytes: 0 }
    }

    pub fn add(&mut self, side: usize, at: Moment, record: &TrafficRecord) {
        let is_out = record.direction != "in";
        let arrow = if is_out { '<' } else { '>' };
        if self.latest_direction[side].replace(is_out) != Some(is_out) {
            let text = if is_out { "the unit sends" } else { "the unit is sent something" };
            self.turns.add(side, Item { at, byte: None, text: text.into() }, self.slack);
        }
        let contents = &mut self.contents[usize::from(is_out)];
        if contents.parting.is_some() {
            return;
        }
        let (data, bytes) = (record.data(), record.bytes.as_deref().unwrap_or_default());
        let whole = match (record.can_frame(), record.address, record.level) {
            (Some(frame), ..) => Some(candump_form(&frame)),
            (_, Some(address), _) => Some(format!("{address:#04X}: {bytes}")),
            (_, _, Some(_)) if record.released => Some("released".into()),
            (_, _, level) => level.map(|level| format!("level {level}")),
        };
        let text: Rc<str> = format!("{arrow} {}", whole.as_deref().unwrap_or(bytes)).into();
        let mut add = |byte| u64::from(contents.add(side, Item { at, byte, text: text.clone() }, self.slack));
        self.bytes += match whole {
            Some(_) => add(None) * data.len() as u64,
            None => data.into_iter().map(|byte| add(Some(byte))).sum(),
        };
    }

    pub fn finish(&mut self, end: Moment) {
        self.contents.iter_mut().chain([&mut self.turns]).for_each(|it| it.finish(end, self.slack));
        self.out_of_step = self.describe(&self.turns);
    }

    fn describe(&self, sequences: &Sequences) -> Option<Parting> {
        let (at, sides) = sequences.parting.clone()?;
        Some(Parting::new(at, format!("port {}", self.name), sides))
    }

    pub fn parting(&self) -> Option<Parting> {
        let parted = self.contents.iter().filter_map(|it| Some((it.parting.as_ref()?.0, it)));
        self.describe(parted.min_by_key(|it| it.0)?.1)
    }
}
