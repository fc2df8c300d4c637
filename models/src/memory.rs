//! Bulk storage. It leaves the engine as changed pages, so that no tick waits for a disk.

use alloc::vec;
use alloc::vec::Vec;

use crate::snapshot::{Snapshot, SnapshotError};

#[derive(Clone, Copy, PartialEq)]
enum Page {
    Untouched,
    Kept,
    Changed,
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
    bytes: Vec<u8>,
    pages: Vec<Page>,
}

impl Memory {
    /// The bytes in a page.
    pub const PAGE: usize = 4096;

    /// A memory of this many pages.
    pub fn new(suffix: &'static str, header: &'static [u8], blank: u8, pages: usize) -> Self {
        Self { suffix, header, blank, size: pages * Self::PAGE, bytes: Vec::new(), pages: Vec::new() }
    }

    /// For hosts: makes room, and fills it with `contents` and then with blanks.
    pub fn load(&mut self, contents: &[u8]) {
        self.bytes = contents.into();
        self.bytes.resize(self.size, self.blank);
        self.pages = vec![Page::Untouched; self.size / Self::PAGE];
        for (page, bytes) in self.pages.iter_mut().zip(contents.chunks(Self::PAGE)) {
            *page = if bytes.iter().all(|&byte| byte == self.blank) { Page::Untouched } else { Page::Kept };
        }
    }

    /// All of it.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// One page, to write to. It is empty if there is no such page.
    pub fn page_mut(&mut self, index: usize) -> &mut [u8] {
        let Some(page) = self.pages.get_mut(index) else { return &mut [] };
        *page = Page::Changed;
        &mut self.bytes[index * Self::PAGE..][..Self::PAGE]
    }

    /// For hosts: a page that has changed since it was last taken, and its index.
    pub fn take_changed(&mut self) -> Option<(usize, &[u8])> {
        let index = self.pages.iter().position(|&page| page == Page::Changed)?;
        self.pages[index] = Page::Kept;
        Some((index, &self.bytes[index * Self::PAGE..][..Self::PAGE]))
    }
}

/// For each page a flag, and then its bytes unless it is blank.
impl Snapshot for Memory {
    fn save<'a>(&self, mut buffer: &'a mut [u8]) -> Result<&'a mut [u8], SnapshotError> {
        for (&page, bytes) in self.pages.iter().zip(self.bytes.chunks(Self::PAGE)) {
            let is_used = page != Page::Untouched && bytes.iter().any(|&byte| byte != self.blank);
            buffer = is_used.save(buffer)?;
            if is_used {
                buffer.split_off_mut(..Self::PAGE).ok_or(SnapshotError::NoRoom)?.copy_from_slice(bytes);
            }
        }
        Ok(buffer)
    }

    fn restore<'a>(&mut self, mut bytes: &'a [u8]) -> Result<&'a [u8], SnapshotError> {
        for index in 0..self.pages.len() {
            let (mut is_used, blank) = (false, self.blank);
            bytes = is_used.restore(bytes)?;
            if is_used {
                self.page_mut(index)
                    .copy_from_slice(bytes.split_off(..Self::PAGE).ok_or(SnapshotError::Mismatch)?);
            } else if self.pages[index] != Page::Untouched {
                self.page_mut(index).fill(blank);
            }
        }
        Ok(bytes)
    }
}
