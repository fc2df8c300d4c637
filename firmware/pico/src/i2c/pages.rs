//! Answering I2C reads from the store, for a controller that cannot bear a stretched clock.

use flatbridge_link::cells::{self, CELL_LEN, Cursor, PATCH_LEN, WRITES_KNOWN};
use flatbridge_link::plan::Store;

use crate::spi::TheStore;

#[derive(Clone, Copy)]
struct Page {
    cell: u16,
    cursor: Cursor,
}

#[repr(C)]
pub struct Pages {
    /// The place in the store of the selected page.
    place: usize,
    written: usize,
    address: usize,
    start: Option<u8>,
    pages: [Page; 128],
}

impl Pages {
    pub const NONE: Self = Self {
        place: 0,
        written: 0,
        address: 0,
        start: None,
        pages: [Page { cell: 0, cursor: Cursor { register: 0, writes: 0 } }; _],
    };

    pub fn add(&mut self, address: u8, cell: u16) {
        self.pages[usize::from(address) % 128] = Page { cell, cursor: Cursor::default() };
    }

    pub fn select(&mut self, address: u8) {
        (self.address, self.written) = (usize::from(address) % 128, 0);
        self.place = usize::from(self.pages[self.address].cell) * CELL_LEN;
    }

    #[inline(never)]
    pub fn write(&mut self, byte: u8) {
        if let Some(place) = self.pages[self.address % 128].cursor.write(self.written, byte) {
            TheStore.set((self.place + place) as u32, byte);
        }
        self.written += 1;
    }

    #[inline(never)]
    pub fn read(&mut self, index: usize) -> u8 {
        let byte = |place| TheStore.byte((self.place + place) as u32);
        if index == 0 {
            self.start = self.pages[self.address % 128].cursor.start(byte(WRITES_KNOWN * CELL_LEN));
        }
        byte(cells::place(self.start, index))
    }
}

/// It takes less time than an address does at 400 kHz, so a read that begins meanwhile gets the new cells only.
pub fn apply(patches: &[u8]) {
    for [low, high, bytes @ ..] in patches.as_chunks::<PATCH_LEN>().0 {
        let start = u32::from(u16::from_le_bytes([*low, *high])) * CELL_LEN as u32;
        (start..).zip(bytes).for_each(|(place, &byte)| TheStore.set(place, byte));
    }
}
