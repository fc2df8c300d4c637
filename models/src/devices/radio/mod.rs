//! Radios, and the air between them and the ground.

/// Declares a constant for each register or command, and `NAMES`, from which `dump` and checks get their words.
macro_rules! codes {
    ($($name:ident = $code:literal),+) => {
        $(const $name: u8 = $code;)+
        const NAMES: crate::protocols::clocked::Names = &[$(($name, stringify!($name))),+];
    };
}

mod air;
mod lora;
pub mod sx1262;
pub mod sx1276;
pub mod trxvu;

use crate::{Context, Signal};

fn count(cx: &mut Context, counter: Signal<u32>) {
    cx.set(counter, cx.get(counter).saturating_add(1));
}
