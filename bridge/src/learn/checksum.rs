//! Finding which of the checksums that device files know ends a set of frames.

use std::collections::BTreeSet;

use flatbridge_files::device::checksum::{Checksum, Method};

use super::capture::Packet;

/// Some thousands of candidates are tried, so a match of fewer bits than this may well be chance.
const MIN_EVIDENCE_BITS: usize = 32;
const SAMPLE_SIZE: usize = 18;
const MAX_FROM: usize = 4;
const MAX_TRAILER_LEN: usize = 2;

pub struct Found {
    name: String,
    /// More keys of its table, each after a comma.
    variant: &'static str,
    checksum: Checksum,
    /// The fixed bytes after it.
    pub trailer: Vec<u8>,
}

impl Found {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The bytes that it and the trailer take at a frame's end.
    pub fn tail_len(&self) -> usize {
        self.checksum.length() + self.trailer.len()
    }

    pub fn accepts(&self, frame: &[u8]) -> bool {
        let Some(covered) = frame.strip_suffix(&self.trailer[..]) else { return false };
        let mut repaired = covered.to_vec();
        self.checksum.repair(&mut repaired);
        covered.len() > self.checksum.from + self.checksum.length() && repaired == covered
    }

    /// The value of `checksum` under `[frame]`.
    pub fn table(&self) -> String {
        let Checksum { from, is_text, is_big_endian, separator, suffix, .. } = &self.checksum;
        let mut keys = format!("kind = \"{}\"{}, from = {from}", self.name, self.variant);
        if self.checksum.strength() > 8 {
            keys += if *is_big_endian { ", byte_order = \"big\"" } else { ", byte_order = \"little\"" };
        }
        keys += if *is_text { ", text = true" } else { "" };
        for (key, bytes) in [("separator", separator), ("suffix", suffix)] {
            if !bytes.is_empty() {
                keys += &format!(", {key} = \"{}\"", Packet::literal(bytes, *is_text));
            }
        }
        format!("{{ {keys} }}")
    }
}

/// Every checksum of whole bytes, the widest first.
fn candidates() -> Vec<Found> {
    let plain = ["xor", "sum-8", "sum-16", "sum-32", "fletcher-8", "fletcher-16"].map(String::from);
    let named = plain.into_iter().chain(Method::crc_names());
    let sum = |is_negated, xor_out| Method::Sum { width: 8, is_negated, xor_out };
    let variants = [(", negate = true", sum(true, 0)), (", xor_out = 0xFF", sum(false, 0xFF))];
    let mut all: Vec<Found> = named
        .filter_map(|name| Some((Method::named(&name).ok()?, name, "")))
        .chain(variants.map(|(variant, method)| (method, "sum-8".into(), variant)))
        .map(|(method, name, variant)| Found {
            name,
            variant,
            checksum: Checksum::new(method, true),
            trailer: Vec::new(),
        })
        .filter(|found| found.checksum.strength().is_multiple_of(8))
        .collect();
    all.sort_by_key(|found| std::cmp::Reverse(found.checksum.strength()));
    all
}

/// Distinct frames of each direction, evenly picked.
fn samples<'a>(frames: impl Iterator<Item = &'a Packet>) -> [Vec<&'a [u8]>; 2] {
    let mut distinct = [BTreeSet::new(), BTreeSet::new()];
    for frame in frames.filter(|frame| !frame.is_unusable) {
        distinct[usize::from(frame.is_from_unit)].insert(&frame.bytes[..]);
    }
    distinct.map(|all| all.iter().copied().step_by(all.len() / SAMPLE_SIZE + 1).collect())
}

/// Whether it fits two thirds of each direction's frames, since a few may be damaged.
fn fits(found: &Found, samples: &[Vec<&[u8]>; 2]) -> bool {
    let mut matches = 0;
    for sample in samples {
        let allowed = sample.len() / 3;
        let misses = sample.iter().filter(|frame| !found.accepts(frame)).take(allowed + 1).count();
        if misses > allowed {
            return false;
        }
        matches += sample.len() - misses;
    }
    matches * found.checksum.strength() >= MIN_EVIDENCE_BITS
}

/// The checksum at the end of a UART's frames. In lines of text it is hexadecimal digits.
pub fn of_frames(frames: &[Packet], is_text: bool) -> Option<Found> {
    let samples = samples(frames.iter());
    let typical = samples.iter().flatten().nth(samples.iter().flatten().count() / 2)?;
    for mut found in candidates() {
        // Some units pad the covered bytes to whole 32-bit words.
        let paddings = if found.checksum.strength() == 32 { 4 } else { 1 };
        for tail in 0..=MAX_TRAILER_LEN.min(typical.len()) {
            for (from, padding) in (0..=MAX_FROM).flat_map(|from| (0..paddings).map(move |it| (from, it))) {
                for is_usual in [true, false] {
                    found.trailer = typical[typical.len() - tail..].to_vec();
                    let checksum = &mut found.checksum;
                    (checksum.from, checksum.suffix, checksum.is_text) = (from, vec![0; padding], is_text);
                    checksum.is_big_endian = is_usual || is_text;
                    checksum.separator = if is_text && is_usual { b"*".into() } else { Vec::new() };
                    if fits(&found, &samples) {
                        return Some(found);
                    }
                }
            }
        }
    }
    None
}

/// The checksum in the last byte of every one of a CAN message's frames.
pub fn in_last_byte(frames: &[&Packet]) -> Option<Found> {
    let samples = samples(frames.iter().copied());
    if samples.iter().flatten().count() * 8 < MIN_EVIDENCE_BITS {
        return None;
    }
    candidates().into_iter().find(|found| {
        (found.tail_len(), found.variant) == (1, "")
            && fits(found, &samples)
            && frames.iter().all(|frame| found.accepts(&frame.bytes))
    })
}
