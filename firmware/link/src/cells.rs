//! The answer plan of an I2C address whose clock may not be stretched: a page of cells in the front end's store.
//!
//! ```text
//! │ 256 cells: the first bytes of a read of each register │ what a read gets now │ the writes that this allows for │
//! ```
//!
//! A read gets the second part if that allows for every write so far. Otherwise it begins at the cell of the register
//! that was last named, and goes on as if registers were a byte wide.

use core::ops::Range;

pub const CELL_LEN: usize = 8;
/// The most cells in one message. They take effect together.
pub const MAX_CELLS: usize = 31;
pub const CURRENT: Range<usize> = 256..256 + MAX_CELLS - 1;
/// Its first byte is the count.
pub const WRITES_KNOWN: usize = CURRENT.end;
pub const CELLS_PER_PAGE: usize = WRITES_KNOWN + 1;
/// A cell in a message: its index in the store, in two bytes, and its contents.
pub const PATCH_LEN: usize = 2 + CELL_LEN;

pub type Patches = heapless::Vec<u8, { MAX_CELLS * PATCH_LEN }>;

/// What the transfers at one address have done. Both ends keep one.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    pub register: u8,
    pub writes: u8,
}

impl Cursor {
    /// Takes the byte at `index` of a write. Returns the place in the page that keeps it, for a driver that reads it back.
    pub fn write(&mut self, index: usize, byte: u8) -> Option<usize> {
        match index {
            0 => (self.register, self.writes) = (byte, self.writes.wrapping_add(1)),
            1..=CELL_LEN => return Some(usize::from(self.register) * CELL_LEN + index - 1),
            _ => {}
        }
        None
    }

    /// The register at which a read begins, unless it is to get the [`CURRENT`] cells.
    pub fn start(self, writes_known: u8) -> Option<u8> {
        (self.writes != writes_known).then_some(self.register)
    }
}

/// The place in the page of the byte at `index` of a read.
pub fn place(start: Option<u8>, index: usize) -> usize {
    match start {
        Some(register) => {
            (usize::from(register) + index - index % CELL_LEN) % 256 * CELL_LEN + index % CELL_LEN
        }
        None => CURRENT.start * CELL_LEN + index.min((CURRENT.end - CURRENT.start) * CELL_LEN - 1),
    }
}
