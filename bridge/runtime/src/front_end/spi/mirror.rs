//! The bridge's copy of a front end's store.

use flatbridge_link::plan::{BLANK, MAX_PATCHES_LEN, Patches, STORE_LEN, Store};

pub struct Mirror {
    pub bytes: Vec<u8>,
    /// What the last commit replaced. A commit takes time, so a transfer that is reported after it may have read these.
    replaced: Vec<(u32, u8)>,
}

impl Mirror {
    pub fn new() -> Self {
        Self { bytes: vec![BLANK; STORE_LEN], replaced: Vec::with_capacity(MAX_PATCHES_LEN) }
    }

    pub fn clear(&mut self) {
        self.bytes.fill(BLANK);
        self.replaced.clear();
    }

    pub fn commit(&mut self, patches: &Patches) {
        self.replaced.clear();
        patches.apply(self);
    }

    pub fn replaced(&self, place: u32) -> Option<u8> {
        self.replaced.iter().find(|it| it.0 == place).map(|it| it.1)
    }
}

impl Store for Mirror {
    fn byte(&self, place: u32) -> u8 {
        self.bytes.byte(place)
    }

    fn set(&mut self, place: u32, byte: u8) {
        self.replaced.push((place, self.byte(place)));
        self.bytes.set(place, byte);
    }
}
