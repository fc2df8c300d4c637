//! The bridge's copy of one address's [page](flatbridge_link::cells), and how fresh each cell of it is.

use std::time::Duration;

use flatbridge_engine::{Engine, Noise, PortId};
use flatbridge_link::cells::{
    self, CELL_LEN, CELLS_PER_PAGE, CURRENT, Cursor, PATCH_LEN, Patches, WRITES_KNOWN,
};
use flatbridge_link::plan::BLANK;
use flatbridge_models::Time;

/// The longest read that is planned whole.
const MAX_READ_LEN: usize = (CURRENT.end - CURRENT.start) * CELL_LEN;
/// So many different reads are planned afresh at each refresh. The other registers take turns.
const RECENT_READS: usize = 8;
/// A cell that was right longer ago than this is stale, and not merely aged.
const MAX_AGE: Duration = Duration::from_secs(1);

type Bytes = heapless::Vec<u8, MAX_READ_LEN>;
/// The answers to the recent reads, in short.
pub type Digest = heapless::Vec<u32, RECENT_READS>;

#[derive(Clone, Copy, PartialEq)]
struct Read {
    /// `None` for one that names no register.
    start: Option<u8>,
    length: usize,
}

impl Read {
    fn cells(self) -> impl Iterator<Item = usize> {
        (0..self.length).step_by(CELL_LEN).map(move |index| cells::place(self.start, index) / CELL_LEN)
    }
}

#[derive(Clone, Copy)]
struct Version {
    bytes: [u8; CELL_LEN],
    /// The read that it is a part of, and where in that it begins.
    origin: (Option<u8>, usize),
    /// When the model last gave these bytes, unless a transfer may have changed them since.
    right_at: Option<Time>,
}

#[derive(Clone, Copy)]
struct Cell {
    held: Version,
    coming: Option<Version>,
    /// Whether the front end's bytes are not `held`, since a write and a patch may have met there.
    is_unknown: bool,
}

const BLANK_CELL: Cell = Cell {
    held: Version { bytes: [BLANK; _], origin: (None, 0), right_at: None },
    coming: None,
    is_unknown: false,
};

pub struct Page {
    port: PortId,
    pub address: u8,
    pub first_cell: u16,
    cells: Vec<Cell>,
    cursor: Cursor,
    /// Where the read under way began.
    start: Option<u8>,
    /// The latest is the last.
    recent: heapless::Vec<Read, RECENT_READS>,
    /// Whether a write has ended with no read, so that the next read may name no register.
    pub is_current_due: bool,
    next_register: u8,
    /// How many registers have not had their turn since the last change.
    pub unswept: usize,
    /// Whether the front end has had every register once.
    pub is_filled: bool,
}

impl Page {
    pub fn new(port: PortId, address: u8, first_cell: u16) -> Self {
        let (cursor, start, recent, next_register, is_filled) = Default::default();
        let (cells, is_current_due, unswept) = (vec![BLANK_CELL; CELLS_PER_PAGE], true, 256);
        Self {
            port,
            address,
            first_cell,
            cells,
            cursor,
            start,
            recent,
            is_current_due,
            next_register,
            unswept,
            is_filled,
        }
    }

    /// A session has begun.
    pub fn reset(&mut self) {
        self.cells.fill(BLANK_CELL);
        (self.cursor, self.is_filled) = Default::default();
        self.outdate();
    }

    /// The unit may have changed in any way.
    pub fn outdate(&mut self) {
        self.outdate_cells(0..CELLS_PER_PAGE);
        (self.unswept, self.is_current_due) = (256, true);
    }

    fn outdate_cells(&mut self, cells: impl Iterator<Item = usize>) {
        for index in cells {
            let Cell { held, coming, .. } = &mut self.cells[index];
            coming.iter_mut().chain([held]).for_each(|version| version.right_at = None);
        }
    }

    fn rehearse(&self, read: Read, noise: Noise, engine: &mut Engine) -> Bytes {
        let mut bytes: Bytes =
            std::iter::repeat_n(0, read.length.next_multiple_of(CELL_LEN).min(MAX_READ_LEN)).collect();
        engine.rehearse_read(self.port, self.address.into(), read.start.as_slice(), &mut bytes, noise);
        bytes
    }

    /// The first bytes that a read would get.
    pub fn peek(&self, start: Option<u8>, engine: &mut Engine) -> Bytes {
        self.rehearse(Read { start, length: CELL_LEN }, Noise::Fixed, engine)
    }

    pub fn digest(&self, engine: &mut Engine) -> Digest {
        let digest =
            |&read: &Read| crc32fast::hash(&self.rehearse(read, Noise::Fixed, engine)[..read.length]);
        self.recent.iter().map(digest).collect()
    }

    /// Outdates what a transfer may have changed, as by clearing a flag or taking from a queue. Only the recent reads can
    /// be shown to be as they were. Returns whether the latest of them is.
    pub fn outdate_changed(&mut self, before: &Digest, engine: &mut Engine) -> bool {
        let (after, mut is_kept) = (self.digest(engine), [false; CELLS_PER_PAGE]);
        for wanted in [true, false] {
            let reads = (0..after.len()).filter(|&index| (before[index] == after[index]) == wanted);
            reads.flat_map(|index| self.recent[index].cells()).for_each(|cell| is_kept[cell] = wanted);
        }
        self.outdate_cells((0..CELLS_PER_PAGE).filter(|&cell| !is_kept[cell]));
        before.last() == after.last()
    }

    pub fn take_written(&mut self, index: usize, byte: u8) {
        if let Some(place) = self.cursor.write(index, byte) {
            self.cells[place / CELL_LEN].is_unknown = true;
        }
        self.outdate_cells(CURRENT);
        // The count must not come round to the one that the front end has.
        self.is_current_due |= self.cursor.writes.wrapping_sub(self.cells[WRITES_KNOWN].held.bytes[0]) >= 128;
    }

    /// Returns whether the byte is one that the model gave a short while ago, with no transfer since to change it.
    pub fn take_sent(&mut self, index: usize, byte: u8, now: Time) -> bool {
        if index == 0 {
            self.start = self.cursor.start(self.cells[WRITES_KNOWN].held.bytes[0]);
        }
        let place = cells::place(self.start, index);
        let Version { bytes, right_at, .. } = self.cells[place / CELL_LEN].held;
        index < MAX_READ_LEN
            && bytes[place % CELL_LEN] == byte
            && right_at.is_some_and(|time| now < time + MAX_AGE)
    }

    /// Has a read that the engine is about to run planned whole from now on. Returns whether its cells were meant for it.
    pub fn remember(&mut self, follows_write: bool, length: usize, engine: &mut Engine) -> bool {
        let start = self.start;
        let has_moved_on =
            !follows_write && start.is_some() && self.peek(start, engine) != self.peek(None, engine);
        self.is_current_due |= has_moved_on;
        let earlier =
            self.recent.iter().position(|read| read.start == start).map(|index| self.recent.remove(index));
        if self.recent.is_full() {
            self.recent.remove(0);
        }
        self.recent
            .push(Read { start, length: length.max(earlier.map_or(0, |read| read.length)).min(MAX_READ_LEN) })
            .ok();
        !has_moved_on && self.do_cells_fit(Read { start, length: length.min(MAX_READ_LEN) }, engine)
    }

    /// Whether a read's cells make up its answer. They may not, if they were planned for other reads.
    fn do_cells_fit(&self, read: Read, engine: &mut Engine) -> bool {
        let mut whole = None;
        read.cells().zip((0..).step_by(CELL_LEN)).all(|(cell, place)| {
            let (start, offset) = self.cells[cell].held.origin;
            (start, offset) == (read.start, place) || {
                let whole = whole.get_or_insert_with(|| self.rehearse(read, Noise::Fixed, engine));
                let planned = self.rehearse(Read { start, length: offset + CELL_LEN }, Noise::Fixed, engine);
                planned[offset..].starts_with(&whole[place..read.length.min(place + CELL_LEN)])
            }
        })
    }

    /// Returns false if they did not all fit.
    pub fn plan_recent(&mut self, patches: &mut Patches, engine: &mut Engine, now: Time) -> bool {
        if self.is_current_due {
            self.is_current_due =
                !self.plan(Read { start: None, length: MAX_READ_LEN }, patches, engine, now);
        }
        !self.is_current_due
            && (0..self.recent.len()).rev().all(|index| self.plan(self.recent[index], patches, engine, now))
    }

    /// Gives the next register its turn. Returns false if it did not fit.
    pub fn plan_next(&mut self, patches: &mut Patches, engine: &mut Engine, now: Time) -> bool {
        let register = self.next_register;
        let is_recent =
            self.recent.iter().flat_map(|read| read.cells()).any(|cell| cell == usize::from(register));
        let fits =
            is_recent || self.plan(Read { start: Some(register), length: CELL_LEN }, patches, engine, now);
        if fits {
            (self.next_register, self.unswept) = (register.wrapping_add(1), self.unswept.saturating_sub(1));
            self.is_filled |= self.unswept == 0 && patches.is_empty();
        }
        fits
    }

    /// Patches all of a read's cells, or none, so that no sample is torn.
    fn plan(&mut self, read: Read, patches: &mut Patches, engine: &mut Engine, now: Time) -> bool {
        let (answer, count) = (self.rehearse(read, Noise::Next, engine), [self.cursor.writes; CELL_LEN]);
        let count = read.start.is_none().then_some((WRITES_KNOWN, &count));
        let parts = || read.cells().zip(answer.as_chunks().0).chain(count);
        let differs =
            |cell: &Cell, bytes| cell.coming.is_none() && (cell.is_unknown || cell.held.bytes != bytes);
        let needed = parts().filter(|&(index, &bytes)| differs(&self.cells[index], bytes)).count();
        if patches.len() + needed * PATCH_LEN > patches.capacity() {
            return false;
        }
        for (part, (index, &bytes)) in parts().enumerate() {
            let version = Version { bytes, origin: (read.start, part * CELL_LEN), right_at: Some(now) };
            let cell = &mut self.cells[index];
            if differs(cell, bytes) {
                patches.extend((self.first_cell + index as u16).to_le_bytes().into_iter().chain(bytes));
                (cell.coming, cell.is_unknown) = (Some(version), false);
            } else if cell.coming.is_none() {
                cell.held = version;
            }
        }
        true
    }

    /// The front end has taken the patches.
    pub fn settle(&mut self) {
        self.cells.iter_mut().for_each(|cell| cell.held = cell.coming.take().unwrap_or(cell.held));
        self.is_filled |= self.unswept == 0;
    }
}
