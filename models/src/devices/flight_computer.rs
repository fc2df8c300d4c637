//! The flight computer as a unit: its power, its reset and its boot. `flatbridge exec` runs its software meanwhile.

use crate::{Context, Model, Setup, Signal, Snapshot};

/// The model whose unit runs the program under `exec`.
pub const NAME: &str = "flight-computer";

pub struct FlightComputer {
    running: Signal<bool>,
    boots: Signal<u32>,
    state: (),
}

pub fn build(unit: &mut Setup) -> FlightComputer {
    unit.electrical("0 s", "0 s", "1 W");
    FlightComputer {
        running: unit.flag("running", "Whether it has booted, and so runs its software"),
        boots: unit.count("boots", "How often it has booted"),
        state: (),
    }
}

impl Model for FlightComputer {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn boot(&mut self, cx: &mut Context) {
        cx.set(self.running, true);
        cx.set(self.boots, cx.get(self.boots).wrapping_add(1));
    }

    fn halt(&mut self, cx: &mut Context) {
        cx.set(self.running, false);
    }
}
