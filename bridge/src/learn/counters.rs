//! Finding the bytes of a message that follow a rule: counters, checksums and repeated sequence numbers.

use std::collections::{BTreeMap, BTreeSet};

use super::capture::Packet;
use super::checksum;
use super::framing::{Format, Kind};
use super::pairing::Exchange;

const MIN_COUNTS: usize = 5;
const MIN_SEQUENCE_LEN: usize = 8;
/// A scan through registers counts too, but seldom for this long.
const LONG_SEQUENCE_LEN: usize = 64;
const MAX_SEQUENCE_PLACE: usize = 16;

/// The bits `mask` of a byte, which go up by one with each frame.
#[derive(Clone, Copy)]
pub struct Counter {
    pub mask: u8,
    pub first: u32,
    pub modulus: u32,
}

pub enum Rule {
    Counter(Counter),
    /// The high byte of a counter, with its first value.
    Carry(Counter, u8),
    Checksum(String),
    /// The request's sequence number.
    Echo,
}

impl Rule {
    /// The bits of its byte that it explains.
    pub fn mask(&self) -> u8 {
        if let Self::Counter(counter) = self { counter.mask } else { 0xFF }
    }
}

/// Rules by their place in a frame.
pub type Rules = BTreeMap<usize, Rule>;

/// With `may_skip`, a tenth of the steps may be wrong, as when frames were lost.
fn counter(column: &[u8], may_skip: bool) -> Option<Counter> {
    if column.len() < MIN_COUNTS {
        return None;
    }
    [0xFF_u8, 0x0F, 0xF0].into_iter().find_map(|mask| {
        let shift = mask.trailing_zeros();
        let values: Vec<u32> = column.iter().map(|byte| u32::from(byte & mask) >> shift).collect();
        let moduli = [u32::from(mask >> shift) + 1, values.iter().max()? + 1];
        let misses =
            |modulus: u32| values.windows(2).filter(|pair| (pair[0] + 1) % modulus != pair[1]).count();
        // A value that only goes round a few states is no counter.
        let modulus = moduli.into_iter().filter(|&modulus| modulus > 3).min_by_key(|&it| misses(it))?;
        let allowed = if may_skip { values.len() / 10 } else { 0 };
        (misses(modulus) <= allowed).then_some(Counter { mask, first: values[0], modulus })
    })
}

/// The rules that hold in all of these frames of one message.
pub fn find(frames: &[&Packet], format: &Format, may_skip: bool) -> Rules {
    let mut rules = Rules::new();
    let Some(first) = frames.first().filter(|_| format.kind != Kind::Line) else { return rules };
    if frames.iter().any(|frame| (frame.id, frame.bytes.len()) != (first.id, first.bytes.len())) {
        return rules;
    }
    let mut length = format.content(first).len();
    let found = (format.kind == Kind::Can).then(|| checksum::in_last_byte(frames)).flatten();
    length -= usize::from(found.is_some());
    let column = |place: usize| frames.iter().map(|frame| frame.bytes[place]).collect::<Vec<u8>>();
    for place in 0..length {
        let low = column(place);
        let Some(counter) = counter(&low, may_skip) else { continue };
        rules.insert(place, Rule::Counter(counter));
        let wraps = || low.windows(2).map(|pair| u8::from(pair[1] < pair[0]));
        let carries = |&high: &usize| {
            high < length && column(high).windows(2).map(|pair| pair[1].wrapping_sub(pair[0])).eq(wraps())
        };
        if counter.modulus == 256
            && wraps().any(|wrap| wrap == 1)
            && let Some(high) = [place.wrapping_sub(1), place + 1].into_iter().find(carries)
        {
            rules.insert(high, Rule::Carry(counter, first.bytes[high]));
        }
    }
    rules.extend(found.map(|found| (length, Rule::Checksum(found.name().into()))));
    rules
}

/// The places of a byte that counts through the requests, and of its copy in every reply.
pub fn sequence_number(exchanges: &[Exchange], format: &Format) -> Option<(usize, usize)> {
    let answered = || exchanges.iter().filter_map(|it| Some((&it.request, it.replies.first()?)));
    if format.kind == Kind::Line || format.bus.is_clocked() || answered().count() < MIN_SEQUENCE_LEN {
        return None;
    }
    // A length field counts and is repeated when ever longer requests are echoed.
    let is_free = |place: &usize| match format.kind {
        Kind::Length(field) => !(field.at..field.at + field.width).contains(place),
        _ => true,
    };
    (0..MAX_SEQUENCE_PLACE).filter(is_free).find_map(|place| {
        let column: Option<Vec<u8>> =
            exchanges.iter().map(|it| format.content(&it.request).get(place).copied()).collect();
        counter(&column?, true).filter(|counter| counter.mask == 0xFF && counter.modulus == 256)?;
        let copy = (0..MAX_SEQUENCE_PLACE).filter(is_free).find(|&copy| {
            answered().all(|(request, reply)| format.content(reply).get(copy) == Some(&request.bytes[place]))
        })?;
        let rest = |reply| {
            let content = format.content(reply);
            (&content[..copy], &content[copy + 1..])
        };
        let distinct: BTreeSet<_> = answered().map(|(_, reply)| rest(reply)).collect();
        (2 * distinct.len() <= answered().count() || exchanges.len() >= LONG_SEQUENCE_LEN)
            .then_some((place, copy))
    })
}
