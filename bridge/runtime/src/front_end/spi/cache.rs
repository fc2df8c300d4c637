//! Which pages of a large memory are in the front end's store. All that are blank share one page there.

use flatbridge_link::plan::{BLANK, PAGE_LEN, Patches};
use flatbridge_models::Memory;

use super::layout::Area;

#[derive(Clone, Copy, Default)]
struct Page {
    revision: u64,
    is_blank: bool,
    /// When it was last read or changed.
    used_at: u64,
}

pub struct Cache {
    pages: Vec<Page>,
    /// The page that each of the store's holds, after the blank one.
    slots: Vec<Option<usize>>,
    table: Vec<u8>,
    clock: u64,
}

impl Cache {
    pub fn new(area: &Area) -> Self {
        let (count, slots) = (area.size / PAGE_LEN, vec![None; area.places.len() / PAGE_LEN - 1]);
        Self {
            pages: vec![Page { is_blank: true, ..Page::default() }; count],
            slots,
            table: vec![BLANK; count],
            clock: 0,
        }
    }

    /// The controller has read at this address, and will probably read on.
    pub fn touch(&mut self, address: usize) {
        let count = self.pages.len();
        for page in [address / PAGE_LEN + 1, address / PAGE_LEN] {
            self.clock += 1;
            self.pages[page % count].used_at = self.clock;
        }
    }

    /// Adds the patches that bring `store` up to date. Returns false if not all fit.
    pub fn update(&mut self, area: &Area, memory: &Memory, store: &[u8], patches: &mut Patches) -> bool {
        self.clock += 1;
        for (page, (revision, bytes)) in self.pages.iter_mut().zip(memory.revisions()) {
            if page.revision != revision {
                *page = Page {
                    revision,
                    is_blank: bytes.iter().all(|&byte| byte == memory.blank),
                    used_at: self.clock,
                };
            }
        }
        self.choose_pages();
        let (first, table) = (area.places.start, area.page_table.unwrap_or_default());
        let mut patch = |place: usize, bytes: &[u8]| {
            patches.add_difference(place as u32, &store[place..][..bytes.len()], bytes)
        };
        self.table.fill((first / PAGE_LEN) as u8);
        let mut fits = patch(first, &[memory.blank; PAGE_LEN]);
        for (slot, page) in (1..).zip(&self.slots).filter_map(|(slot, page)| Some((slot, (*page)?))) {
            self.table[page] = (first / PAGE_LEN + slot) as u8;
            fits = fits && patch(first + slot * PAGE_LEN, &memory.bytes()[page * PAGE_LEN..][..PAGE_LEN]);
        }
        fits && patch(table, &self.table)
    }

    /// Gives the slots to the pages that were used last, and among equals to the first.
    fn choose_pages(&mut self) {
        for slot in &mut self.slots {
            slot.take_if(|page| self.pages[*page].is_blank);
        }
        for (page, own) in self.pages.iter().enumerate().filter(|(_, page)| !page.is_blank) {
            if self.slots.contains(&Some(page)) {
                continue;
            }
            let used_at = |slot: &Option<usize>| slot.map(|page| self.pages[page].used_at);
            if let Some(slot) = self.slots.iter_mut().min_by_key(|slot| used_at(slot))
                && used_at(slot) < Some(own.used_at)
            {
                *slot = Some(page);
            }
        }
    }
}
