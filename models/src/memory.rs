//! Bulk storage. It leaves the engine as changed pages, so that no tick waits for a disk or a large copy.

use alloc::vec;
use alloc::vec::Vec;

#[derive(Clone, Copy)]
struct Page {
    /// Counts writes. It is zero while the page has always been blank.
    revision: u64,
    is_dirty: bool,
}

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
}

impl Memory {
    /// The bytes in a page.
    pub const PAGE: usize = 4096;

    /// A memory of this many pages.
    pub fn new(suffix: &'static str, header: &'static [u8], blank: u8, pages: usize) -> Self {
        let size = pages * Self::PAGE;
        Self { suffix, header, blank, size, is_kept: true, bytes: Vec::new(), pages: Vec::new() }
    }

    /// For hosts: makes room, and fills it with `contents` and then with blanks.
    pub fn load(&mut self, contents: &[u8]) {
        self.bytes = contents.into();
        self.bytes.resize(self.size, self.blank);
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
        *page = Page { revision: page.revision + 1, is_dirty: true };
        &mut self.bytes[index * Self::PAGE..][..Self::PAGE]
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
