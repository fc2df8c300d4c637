//! Bytes as state: memories, queues and files.
//!
//! Each lies in a [`Memory`], so that checkpoints and the disk get only the pages that change. A queue or a file is a
//! ring there, followed by the place of its first byte and its length, as two little-endian `u32`.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use flatbridge_models::Memory;

pub const MAX_BUFFERS: usize = 16;
pub const MAX_SIZE: usize = 16 << 20;
const EXTENT_LEN: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum BufferKind {
    /// It is always full, and its addresses wrap around.
    #[default]
    Memory,
    /// What is read from its front is gone.
    Queue,
    /// It has a length, and reading leaves it as it is.
    File,
}

/// A buffer as the device file declares it.
#[derive(Clone, Default)]
pub struct BufferPlan {
    pub name: String,
    pub kind: BufferKind,
    pub size: usize,
    pub blank: u8,
    /// For a memory: the bytes within which one request's write wraps around.
    pub page: Option<usize>,
    pub about: String,
    /// The file that fills it at the start.
    pub file: Option<String>,
    /// Whether the device changes it, and whether it then survives a loss of power.
    pub is_written: bool,
    pub is_retained: bool,
}

struct Shape {
    kind: BufferKind,
    size: usize,
    blank: u8,
}

/// A unit's buffers. A twin's have no room, and so stay empty.
pub struct Buffers {
    shapes: Vec<Shape>,
    pub memories: Vec<Memory>,
}

/// A memory's suffix and header must live for ever, and a bench is built many times, so each is leaked only once.
fn intern(text: String) -> &'static str {
    static ALL: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut all = ALL.lock().unwrap_or_else(PoisonError::into_inner);
    let known = all.get(&*text).copied().unwrap_or_else(|| text.leak());
    all.insert(known);
    known
}

impl Buffers {
    pub fn new(plans: &[BufferPlan]) -> Self {
        let is_alone = plans.iter().filter(|plan| plan.is_retained).count() == 1;
        let memory = |plan: &BufferPlan| {
            let suffix = if plan.is_retained && is_alone { "" } else { intern(format!(".{}", plan.name)) };
            // A ring would be misread at any other size, so its file names that.
            let (header, blank, size) = match plan.kind {
                BufferKind::Memory => ("", plan.blank, plan.size),
                _ => (intern(format!("flatbridge ring 1 of {}\n", plan.size)), 0, plan.size + EXTENT_LEN),
            };
            let mut memory = Memory::new(suffix, header.as_bytes(), blank, size.div_ceil(Memory::PAGE));
            memory.is_kept = plan.is_retained;
            memory
        };
        let shapes = plans.iter().map(|&BufferPlan { kind, size, blank, .. }| Shape { kind, size, blank });
        Self { shapes: shapes.collect(), memories: plans.iter().map(memory).collect() }
    }

    /// The place of the first byte, and the length. They may come from a file, so they are limited here.
    fn extent(&self, buffer: usize) -> (usize, usize) {
        let Shape { kind, size, .. } = self.shapes[buffer];
        let word = |place| {
            let bytes = self.memories[buffer].bytes().get(place..).and_then(<[u8]>::first_chunk);
            bytes.map_or(0, |bytes| u32::from_le_bytes(*bytes) as usize)
        };
        if kind == BufferKind::Memory { (0, size) } else { (word(size) % size, word(size + 4).min(size)) }
    }

    fn set_extent(&mut self, buffer: usize, first: usize, length: usize) {
        let size = self.shapes[buffer].size;
        let bytes = [first % size, length].into_iter().flat_map(|word| (word as u32).to_le_bytes());
        (size..).zip(bytes).for_each(|(place, byte)| self.memories[buffer].write(place, byte));
    }

    pub fn length(&self, buffer: usize) -> usize {
        self.extent(buffer).1
    }

    pub fn room(&self, buffer: usize) -> usize {
        self.shapes[buffer].size - self.length(buffer)
    }

    /// Past the end of a queue or a file it is the blank byte.
    pub fn get(&self, buffer: usize, place: usize) -> u8 {
        let (Shape { kind, size, blank }, (first, length)) = (&self.shapes[buffer], self.extent(buffer));
        let stored = self.memories[buffer].bytes().get((first + place % size) % size);
        stored.copied().filter(|_| place < length || *kind == BufferKind::Memory).unwrap_or(*blank)
    }

    /// A queue or a file grows to reach `place`, if that is within its size.
    pub fn set(&mut self, buffer: usize, place: usize, byte: u8) {
        let (Shape { kind, size, blank }, (first, length)) = (&self.shapes[buffer], self.extent(buffer));
        let memory = &mut self.memories[buffer];
        if *kind == BufferKind::Memory {
            memory.write(place % size, byte);
        } else if place < *size {
            (length..place).for_each(|gap| memory.write((first + gap) % size, *blank));
            memory.write((first + place) % size, byte);
            self.set_extent(buffer, first, length.max(place + 1));
        }
    }

    /// Writes from `place`. With none it adds to the end of a queue or a file, if all the bytes fit.
    pub fn write(&mut self, buffer: usize, place: Option<usize>, bytes: &[u8]) {
        let start = match (place, self.shapes[buffer].kind) {
            (Some(place), _) => place,
            (None, BufferKind::Memory) => 0,
            (None, _) if bytes.len() <= self.room(buffer) => self.length(buffer),
            (None, _) => return,
        };
        for (nth, &byte) in bytes.iter().enumerate() {
            self.set(buffer, start.saturating_add(nth), byte);
        }
    }

    /// Drops bytes from the front of a queue or a file.
    pub fn pop(&mut self, buffer: usize, count: usize) {
        let (first, length) = self.extent(buffer);
        self.set_extent(buffer, first + count.min(length), length.saturating_sub(count));
    }

    pub fn clear(&mut self, buffer: usize) {
        match self.shapes[buffer].kind {
            BufferKind::Memory => self.memories[buffer].erase(),
            _ => self.set_extent(buffer, 0, 0),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_queue_behaves_as_the_standard_one(steps in prop::collection::vec((0..4, 0..12usize, any::<u8>()), 0..100)) {
            let plan = BufferPlan { kind: BufferKind::Queue, size: 10, blank: 0xEE, ..BufferPlan::default() };
            let (mut buffers, mut expected) = (Buffers::new(&[plan]), VecDeque::new());
            buffers.memories[0].load(&[]);
            for (step, number, byte) in steps {
                match step {
                    0 | 1 => {
                        buffers.write(0, None, &vec![byte; number]);
                        expected.extend(vec![byte; if expected.len() + number <= 10 { number } else { 0 }]);
                    }
                    2 => {
                        buffers.pop(0, number);
                        expected.drain(..number.min(expected.len()));
                    }
                    _ => {
                        buffers.set(0, number, byte);
                        if number < 10 {
                            expected.resize(expected.len().max(number + 1), 0xEE);
                            expected[number] = byte;
                        }
                    }
                }
                prop_assert_eq!(buffers.length(0), expected.len());
                for place in 0..25 {
                    prop_assert_eq!(buffers.get(0, place), expected.get(place).copied().unwrap_or(0xEE));
                }
            }
        }
    }
}
