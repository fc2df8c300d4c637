//! SLIP (RFC 1055): frames between `C0` bytes, with `C0` and `DB` escaped.

use serde::{Deserialize, Serialize};

use crate::{Damage, Frame, Wire};

const END: u8 = 0xC0;
const ESCAPE: u8 = 0xDB;
const ESCAPED_END: u8 = 0xDC;
const ESCAPED_ESCAPE: u8 = 0xDD;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename = "SlipFramer")]
pub struct Decoder {
    frame: Frame,
    escaping: bool,
    damage: Option<Damage>,
}

impl Decoder {
    pub fn feed(&mut self, bytes: &[u8], mut found: impl FnMut(&[u8], Option<Damage>)) {
        for &byte in bytes {
            match (core::mem::take(&mut self.escaping), byte) {
                (escaping, END) => {
                    let damage = self.damage.take().or(escaping.then_some(Damage::Malformed));
                    if !self.frame.is_empty() || damage.is_some() {
                        found(&self.frame, damage);
                    }
                    self.frame.clear();
                }
                (false, ESCAPE) => self.escaping = true,
                (false, plain) => self.keep(plain),
                (true, ESCAPED_END) => self.keep(END),
                (true, ESCAPED_ESCAPE) => self.keep(ESCAPE),
                (true, _) => self.damage = Some(Damage::Malformed),
            }
        }
    }

    fn keep(&mut self, byte: u8) {
        if self.frame.room() == 0 {
            self.damage = Some(Damage::TooLong);
        }
        self.frame.put(&[byte]);
    }
}

pub fn encode(frame: &[u8], wire: &mut dyn FnMut(Wire)) {
    let mut escaped = heapless::Vec::<u8, { 2 * Frame::CAPACITY + 2 }>::new();
    let mut put = |bytes: &[u8]| escaped.extend_from_slice(bytes).unwrap_or_default();
    put(&[END]);
    for &byte in frame.iter().take(Frame::CAPACITY) {
        match byte {
            END => put(&[ESCAPE, ESCAPED_END]),
            ESCAPE => put(&[ESCAPE, ESCAPED_ESCAPE]),
            plain => put(&[plain]),
        }
    }
    put(&[END]);
    wire(Wire::Bytes(&escaped));
}
