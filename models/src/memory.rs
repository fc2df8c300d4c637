//! Bulk storage. It leaves the engine as changed pages, so that no tick waits for a disk or a large copy.

use alloc::vec;
use alloc::vec::Vec;

#[derive(Clone, Copy)]
struct Page {
    /// Counts writes. It is zero while the page has always been blank.
    revision: u64,
    is_dirty: bool,
}

/// The pages that a rehearsal may change. Its writes to any more are lost.
const UNDO_PAGES: usize = 3;

/// One array of bytes that a host keeps in a file. It holds nothing until the host has allocated it.
pub struct Memory {
    /// What is added to the unit's file name.
    pub suffix: &'static str,
    /// What the file begins with, to name its format and version. A plain image has nothing.
    pub header: &'static [u8],
    /// The value of a byte that was never written.
    pub blank: u8,
    /// In bytes: a whole number of pages.
    pub size: usize,
    /// Whether it outlasts the bench. If not, it has no file, and is kept only in checkpoints.
    pub is_kept: bool,
    bytes: Vec<u8>,
    pages: Vec<Page>,
    /// During a rehearsal: the pages that it has changed, as they were.
    undo: Option<heapless::Vec<(usize, Page), UNDO_PAGES>>,
    /// Their bytes, and then a page for the writes that are lost.
    undo_bytes: Vec<u8>,
}

impl Memory {
    /// The bytes in a page.
    pub const PAGE: usize = 4096;

    /// A memory of this many pages.
    pub fn new(suffix: &'static str, header: &'static [u8], blank: u8, pages: usize) -> Self {
        let size = pages * Self::PAGE;
        let (bytes, pages, undo, undo_bytes) = Default::default();
        Self { suffix, header, blank, size, is_kept: true, bytes, pages, undo, undo_bytes }
    }

    /// For hosts: makes room, and fills it with `contents` and then with blanks.
    pub fn load(&mut self, contents: &[u8]) {
        self.bytes = contents.into();
        self.bytes.resize(self.size, self.blank);
        self.undo_bytes = vec![0; (UNDO_PAGES + 1) * Self::PAGE];
        self.pages = vec![Page { revision: 0, is_dirty: false }; self.size / Self::PAGE];
        for (page, bytes) in self.pages.iter_mut().zip(contents.chunks(Self::PAGE)) {
            page.revision = bytes.iter().any(|&byte| byte != self.blank).into();
        }
    }

    /// For hosts: takes the place of `older`. Each page that either has used counts as changed, so that copies of
    /// `older` catch up.
    pub fn succeed(&mut self, older: &Self) {
        for (page, older) in self.pages.iter_mut().zip(&older.pages) {
            if page.revision > 0 || older.revision > 0 {
                *page = Page { revision: older.revision + 1, is_dirty: true };
            }
        }
    }

    /// The whole contents.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// One page, to write to. It is empty if there is no such page.
    pub fn page_mut(&mut self, index: usize) -> &mut [u8] {
        let Some(page) = self.pages.get_mut(index) else { return &mut [] };
        let bytes = &mut self.bytes[index * Self::PAGE..][..Self::PAGE];
        if let Some(undo) = self.undo.as_mut().filter(|undo| undo.iter().all(|saved| saved.0 != index)) {
            let copy = &mut self.undo_bytes[undo.len() * Self::PAGE..][..Self::PAGE];
            if undo.push((index, *page)).is_err() {
                return copy;
            }
            copy.copy_from_slice(bytes);
        }
        *page = Page { revision: page.revision + 1, is_dirty: true };
        bytes
    }

    /// For hosts: the writes from now until [`undo`](Self::undo) are only a rehearsal.
    pub fn begin_rehearsal(&mut self) {
        self.undo = Some(heapless::Vec::new());
    }

    /// For hosts: ends a rehearsal, and puts back what it changed.
    pub fn undo(&mut self) {
        for ((index, page), bytes) in
            self.undo.take().into_iter().flatten().zip(self.undo_bytes.chunks(Self::PAGE))
        {
            self.pages[index] = page;
            self.bytes[index * Self::PAGE..][..Self::PAGE].copy_from_slice(bytes);
        }
    }

    /// Writes one byte, if there is such a place.
    pub fn write(&mut self, place: usize, byte: u8) {
        if self.bytes.get(place).is_some_and(|&stored| stored != byte) {
            self.page_mut(place / Self::PAGE)[place % Self::PAGE] = byte;
        }
    }

    /// Makes every byte blank.
    pub fn erase(&mut self) {
        for index in 0..self.pages.len() {
            if self.pages[index].revision > 0 {
                let blank = self.blank;
                self.page_mut(index).fill(blank);
            }
        }
    }

    /// For hosts: each page, with a number that goes up when it is written. One that is still zero is blank.
    pub fn revisions(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.pages.iter().map(|page| page.revision).zip(self.bytes.chunks(Self::PAGE))
    }

    /// For hosts: a page that has changed since it was last taken, and its index.
    pub fn take_changed(&mut self) -> Option<(usize, &[u8])> {
        let index = self.pages.iter().position(|page| page.is_dirty)?;
        self.pages[index].is_dirty = false;
        Some((index, &self.bytes[index * Self::PAGE..][..Self::PAGE]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rehearsal_leaves_no_trace_however_much_it_writes() {
        let mut memory = Memory::new("", b"", 0xFF, 8);
        memory.load(&[1, 2, 3]);
        let before: Vec<_> = memory.revisions().map(|(revision, bytes)| (revision, bytes.to_vec())).collect();
        memory.begin_rehearsal();
        for place in (0..memory.size).step_by(1000) {
            memory.write(place, 9);
        }
        assert_eq!(memory.bytes()[..2], [9, 2]);
        memory.undo();
        assert!(memory.revisions().map(|(revision, bytes)| (revision, bytes.to_vec())).eq(before));
        assert!(memory.take_changed().is_none());
    }
}
