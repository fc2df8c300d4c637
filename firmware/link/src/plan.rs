//! Answer plans: how a front end answers on SPI with no help, and knowing no device.
//!
//! A plan is a small state machine over bytes. Its [`Node`]s are fixed for a session, and all that they answer from is in
//! the **store**, a memory that the bridge keeps up to date with patches. The firmware runs it on the wires, in
//! assembly. The bridge runs [`Machine`] on its own copy of the store, to know what is there.
//!
//! A node's reply to one byte goes out during the next.

use serde::{Deserialize, Serialize};

pub const STORE_LEN: usize = 128 << 10;
/// What the store holds when a session begins.
pub const BLANK: u8 = 0xFF;
pub const PAGE_LEN: usize = 4096;
pub const MAX_NODES: usize = 256;
/// The most bytes of patches in one commit.
pub const MAX_PATCHES_LEN: usize = 4096;

/// What a node does with a byte. Unless it says otherwise, the reply is the byte at the node's `reply`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Op {
    Fixed,
    /// The byte is the address, and the reply is what the window has there.
    Command,
    /// The byte is added to the end of the address.
    Address,
    /// The same, and the reply is what the window has at that address.
    Lookup,
    /// The reply is what the window has at the address, which then counts up.
    Read,
    /// The byte goes into the window at the address, which then counts up.
    Write,
    /// The byte's bits are cleared there.
    Clear,
    /// It clears the byte at `flag`, and stays until a patch has set that.
    Wait,
}

/// Places are in the store, where 0 stands for none.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub op: Op,
    /// The node that follows, counted from the plan's first, after `length` bytes. A length of 0 never ends.
    pub next: u8,
    pub length: u16,
    /// On entry the address is forgotten, or taken from the byte at `flag`, or else kept. Then `skip` is added.
    pub origin: Origin,
    pub skip: u8,
    /// Whether getting here may change the unit.
    pub changes: bool,
    /// Whether `window` is a table that has, for each page of the address, the page of the store that holds it.
    pub is_paged: bool,
    pub reply: u32,
    pub window: u32,
    /// The bits of the address that count.
    pub mask: u32,
    /// A table of the node that each byte leads to at once. With a 0 there it leads nowhere.
    pub branches: u32,
    pub flag: u32,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    Kept,
    Zero,
    /// The byte at `flag` counts up along with it.
    Cursor,
}

/// What entering a node does to one byte.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Effect {
    pub place: u32,
    pub and: u8,
    pub or: u8,
}

impl Node {
    pub const IDLE: Self = Self {
        op: Op::Fixed,
        next: 0,
        length: 0,
        origin: Origin::Kept,
        skip: 0,
        changes: false,
        is_paged: false,
        reply: 0,
        window: 0,
        mask: 0,
        branches: 0,
        flag: 0,
        effect: Effect { place: 0, and: 0xFF, or: 0 },
    };

    fn place_of(&self, address: u32, store: &[u8]) -> u32 {
        let offset = address & self.mask;
        if !self.is_paged {
            return self.window.wrapping_add(offset);
        }
        let page = store.byte(self.window.wrapping_add(offset / PAGE_LEN as u32));
        u32::from(page) * PAGE_LEN as u32 + offset % PAGE_LEN as u32
    }
}

/// The plan of one chip select.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub first_node: u8,
    /// Whether it keeps its place while it is deselected, and takes patches while it is selected.
    pub is_stream: bool,
    /// Where its bytes begin. The first is 0 while its unit is on the bus.
    pub start: u32,
    /// What goes out during a transfer's first byte.
    pub first_reply: u32,
    /// For a queue whose first byte must go out at once: its window, its cursor, and where that byte is put on a select.
    pub prefetch: Option<[u32; 3]>,
    /// A line, and whether it is then high, that is held from a transfer which changes the unit until the next patches.
    pub busy: Option<(u8, bool)>,
}

/// Places wrap around.
pub trait Store {
    fn byte(&self, place: u32) -> u8;

    fn set(&mut self, place: u32, byte: u8);
}

impl Store for [u8] {
    fn byte(&self, place: u32) -> u8 {
        self[place as usize % self.len()]
    }

    fn set(&mut self, place: u32, byte: u8) {
        self[place as usize % self.len()] = byte;
    }
}

/// A plan's progress through a transfer.
#[derive(Clone, Copy)]
pub struct Machine {
    pub node: u8,
    pub has_changed: bool,
    /// The reply to the next byte is at `place + (byte & index_mask)`. With a mask, `place` is a multiple of 4.
    pub index_mask: u8,
    pub place: u32,
    pub address: u32,
    left: u32,
}

impl Machine {
    pub const NEW: Self = Self { node: 0, has_changed: false, index_mask: 0, place: 0, address: 0, left: 0 };

    /// Begins at the plan's first node, which has no effect and is [`Op::Fixed`] or [`Op::Command`].
    pub fn begin(&mut self, plan: &Plan, nodes: &[Node; MAX_NODES], store: &mut [u8]) {
        if let Some([window, cursor, to]) = plan.prefetch {
            store.set(to, store.byte(window.wrapping_add(store.byte(cursor).into())));
        }
        self.enter(0, plan, nodes, store);
    }

    /// Takes a byte from the controller. A patch can come between any two, so only the front end knows which `ends_wait`.
    pub fn take(
        &mut self,
        (byte, ends_wait): (u8, bool),
        plan: &Plan,
        nodes: &[Node; MAX_NODES],
        store: &mut [u8],
    ) {
        let node = &nodes[usize::from(self.node)];
        match node.op {
            Op::Fixed | Op::Wait => {}
            Op::Command => self.address = byte.into(),
            Op::Address | Op::Lookup => self.address = self.address << 8 | u32::from(byte),
            Op::Read | Op::Write | Op::Clear => {
                if node.op != Op::Read {
                    let place = node.window.wrapping_add(self.address & node.mask);
                    store.set(place, if node.op == Op::Write { byte } else { store.byte(place) & !byte });
                }
                self.address = self.address.wrapping_add(1);
                if node.origin == Origin::Cursor {
                    store.set(node.flag, store.byte(node.flag).wrapping_add(1));
                }
            }
        }
        let mut next =
            if node.branches == 0 { 0 } else { store.byte(node.branches.wrapping_add(byte.into())) };
        if next == 0 {
            self.left = self.left.wrapping_sub(1);
            if self.left != 0 && !ends_wait {
                if node.op == Op::Read {
                    self.place = node.place_of(self.address, store);
                }
                return;
            }
            next = node.next;
        }
        self.enter(next, plan, nodes, store);
    }

    fn enter(&mut self, next: u8, plan: &Plan, nodes: &[Node; MAX_NODES], store: &mut [u8]) {
        self.node = plan.first_node.wrapping_add(next);
        let node = &nodes[usize::from(self.node)];
        (self.left, self.index_mask, self.place) = (node.length.into(), 0, node.reply);
        self.has_changed |= node.changes;
        let Effect { place, and, or } = node.effect;
        if place != 0 {
            store.set(place, store.byte(place) & and | or);
        }
        match node.op {
            Op::Fixed | Op::Address => {}
            Op::Command => (self.place, self.index_mask) = (node.window, node.mask as u8),
            Op::Lookup => {
                (self.place, self.index_mask) = (node.place_of(self.address << 8, store), node.mask as u8)
            }
            Op::Wait => store.set(node.flag, 0),
            Op::Read | Op::Write | Op::Clear => {
                let origin = match node.origin {
                    Origin::Kept => self.address,
                    Origin::Zero => 0,
                    Origin::Cursor => store.byte(node.flag).into(),
                };
                self.address = origin.wrapping_add(node.skip.into());
                if node.op == Op::Read {
                    self.place = node.place_of(self.address, store);
                }
            }
        }
    }
}

/// Changes to the store. Each is three bytes of place, a length, and that many bytes. With a length of 0 two bytes follow:
/// if the store has the first there, it gets the second. So a patch does not undo a write that crossed it on the link.
#[derive(Default)]
pub struct Patches(pub heapless::Vec<u8, MAX_PATCHES_LEN>);

impl Patches {
    /// The longest run that is replaced only where it is unchanged.
    const MAX_GUARDED_LEN: usize = 2;

    /// Adds what turns `old` into `new` at `start`. Returns false if not all of that fits.
    pub fn add_difference(&mut self, start: u32, old: &[u8], new: &[u8]) -> bool {
        let mut from = if old == new { new.len() } else { 0 };
        while let Some(first) = (from..new.len()).find(|&at| old[at] != new[at]) {
            let room = (MAX_PATCHES_LEN - self.0.len()).saturating_sub(6);
            // A run goes on across a gap that is shorter than another header.
            let reach = (first + room.min(255)).min(new.len());
            let is_end = |&at: &usize| (at..reach.min(at + 4)).all(|at| old[at] == new[at]);
            let Some(end) = (first + 1..=reach).find(is_end) else { return false };
            let [a, b, c, _] = (start + first as u32).to_le_bytes();
            from = if end - first <= Self::MAX_GUARDED_LEN {
                self.0.extend([a, b, c, 0, old[first], new[first]]);
                first + 1
            } else {
                self.0.extend(
                    [a, b, c, (end - first) as u8].into_iter().chain(new[first..end].iter().copied()),
                );
                end
            };
        }
        true
    }

    pub fn apply(&self, store: &mut (impl Store + ?Sized)) {
        let mut rest = &self.0[..];
        while let Some((&[a, b, c, length], after)) = rest.split_first_chunk()
            && let Some((bytes, after)) = after.split_at_checked(if length == 0 { 2 } else { length.into() })
        {
            let place = u32::from_le_bytes([a, b, c, 0]);
            match (length, bytes) {
                (0, &[old, new]) if store.byte(place) == old => store.set(place, new),
                (0, _) => {}
                _ => (place..).zip(bytes).for_each(|(place, &byte)| store.set(place, byte)),
            }
            rest = after;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_few_commits_turn_any_store_into_any_other(
            runs in prop::collection::vec((0..9000usize, prop::collection::vec(0..3u8, 0..700)), 0..30)
        ) {
            let (mut store, mut wanted) = (vec![0; 9700], vec![0; 9700]);
            for (start, bytes) in runs {
                wanted[start..][..bytes.len()].copy_from_slice(&bytes);
            }
            let is_done = (0..4).any(|_| {
                let mut patches = Patches::default();
                let is_whole = patches.add_difference(0, &store, &wanted);
                patches.apply(&mut store[..]);
                is_whole
            });
            prop_assert!(is_done && store == wanted);
        }
    }

    #[test]
    fn a_short_patch_leaves_a_byte_that_was_written_meanwhile() {
        let (mut patches, mut store) = (Patches::default(), vec![0, 9, 0]);
        patches.add_difference(0, &[0, 0, 0], &[1, 1, 0]);
        patches.apply(&mut store[..]);
        assert_eq!(store, [1, 9, 0]);
    }
}
