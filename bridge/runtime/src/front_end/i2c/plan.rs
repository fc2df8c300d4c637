//! The answer plan of an I2C bus whose clock may not be stretched: a page for each address, kept fresh by rehearsal.

use std::time::Duration;

use flatbridge_engine::{Engine, Layout, PortId};
use flatbridge_link::cells::{CELL_LEN, CELLS_PER_PAGE, Patches};
use flatbridge_link::{Channel, ToFrontEnd};
use flatbridge_models::Time;

use super::page::Page;

const REFRESH_INTERVAL: Duration = Duration::from_micros(500);
/// How many registers get their turn in a refresh: as a rule, and after a change.
const TURNS: [usize; 2] = [8, 32];

pub struct Plan {
    pages: Vec<Page>,
    /// How many of them the front end has been told of.
    announced: usize,
    present: u128,
    is_patching: bool,
    refresh_at: Time,
    /// The pages that go first: with their recent reads, and with their next register.
    next: [usize; 2],
}

fn addresses(layout: &Layout, port: PortId) -> impl Iterator<Item = u8> + use<> {
    let bits = layout.ports[port].endpoints().fold(0, |bits, endpoint| bits | layout.address_bits(endpoint));
    (0..128).filter(move |address| bits >> address & 1 == 1)
}

impl Plan {
    pub fn store_len(layout: &Layout, port: PortId) -> usize {
        addresses(layout, port).count() * CELLS_PER_PAGE * CELL_LEN
    }

    /// `start` is its place in the store.
    pub fn new(layout: &Layout, port: PortId, start: usize) -> Self {
        let first_cells = (start / CELL_LEN..).step_by(CELLS_PER_PAGE);
        let pages = addresses(layout, port)
            .zip(first_cells)
            .map(|(address, cell)| Page::new(port, address, cell as u16));
        Self {
            pages: pages.collect(),
            announced: 0,
            present: 0,
            is_patching: false,
            refresh_at: Time::ZERO,
            next: [0; 2],
        }
    }

    pub fn page(&mut self, address: u8) -> Option<&mut Page> {
        self.pages.iter_mut().find(|page| page.address == address)
    }

    /// The link has broken.
    pub fn end(&mut self) {
        self.pages.iter_mut().for_each(Page::reset);
        (self.announced, self.is_patching) = (0, false);
    }

    /// Bench time has jumped.
    pub fn jump(&mut self) {
        self.pages.iter_mut().for_each(Page::outdate);
        self.refresh_soon();
    }

    pub fn refresh_soon(&mut self) {
        self.refresh_at = Time::ZERO;
    }

    pub fn take_patched(&mut self) {
        self.pages.iter_mut().for_each(Page::settle);
        self.is_patching = false;
    }

    /// Takes the addresses whose units answer. Returns those of them that the front end can answer for.
    pub fn take_present(&mut self, present: u128) -> u128 {
        let arrived = present & !std::mem::replace(&mut self.present, present);
        self.pages.iter_mut().filter(|page| arrived >> page.address & 1 == 1).for_each(Page::outdate);
        self.pages.iter().fold(0, |bits, page| bits | u128::from(page.is_filled) << page.address) & present
    }

    /// For between transfers.
    pub fn update(&mut self, bus: u8, engine: &mut Engine, channel: &mut Channel, now: Time) {
        let announce = |page: &&Page| {
            channel.send(&ToFrontEnd::I2cPage { bus, address: page.address, cell: page.first_cell })
        };
        self.announced += self.pages[self.announced..].iter().take_while(announce).count();
        if self.announced < self.pages.len()
            || self.is_patching
            || now < self.refresh_at
            || !channel.has_room_for(2)
        {
            return;
        }
        let (mut patches, count, present) = (Patches::new(), self.pages.len(), self.present);
        let is_present = |page: &Page| present >> page.address & 1 == 1;
        let from = |first: usize| (first..first + count).map(|index| index % count);
        let left_out = from(self.next[0]).find(|&index| {
            is_present(&self.pages[index]) && !self.pages[index].plan_recent(&mut patches, engine, now)
        });
        self.next[0] = left_out.unwrap_or(self.next[0] + 1);

        // Every other refresh is kept for the pages that have not changed, so that a busy unit cannot starve them.
        let is_changed = |page: &Page| page.unswept > 0 && self.next[1].is_multiple_of(2);
        let candidates = || from(self.next[1] / 2).filter(|&index| is_present(&self.pages[index]));
        if let Some(index) =
            candidates().find(|&index| is_changed(&self.pages[index])).or(candidates().next())
        {
            let page = &mut self.pages[index];
            _ = (0..TURNS[usize::from(page.unswept > 0)]).all(|_| page.plan_next(&mut patches, engine, now));
        }
        self.next[1] += 1;
        self.refresh_at = now + REFRESH_INTERVAL;
        self.is_patching =
            !patches.is_empty() && channel.send(&ToFrontEnd::I2cCells { bus, patches: &patches });
    }
}
