//! The flight computer as a unit: its power, its reset and its boot. `flatbridge exec` runs its software meanwhile.

use crate::{Context, Model, Setup, Signal, Snapshot};

/// The model whose unit runs the program under `exec`.
pub const NAME: &str = "flight-computer";

pub struct FlightComputer {
    running: Signal<bool>,
    rebooting: Signal<bool>,
    boots: Signal<u32>,
    state: (),
}

pub fn build(unit: &mut Setup) -> FlightComputer {
    unit.electrical("1 s", "0 s", "1 W");
    let computer = FlightComputer {
        running: unit.flag("running", "Whether it runs its software. A power-off by the software clears it"),
        rebooting: unit.flag("rebooting", "Whether it was told to reboot, and has not yet booted"),
        boots: unit.count("boots", "How often it has booted"),
        state: (),
    };
    unit.settable(computer.running, 0.0..=1.0);
    unit.settable(computer.rebooting, 0.0..=1.0);
    computer
}

impl Model for FlightComputer {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn boot(&mut self, cx: &mut Context) {
        cx.set(self.running, true);
        cx.set(self.rebooting, false);
        cx.set(self.boots, cx.get(self.boots).wrapping_add(1));
    }

    fn adopt(&mut self, cx: &mut Context) {
        cx.set(self.running, cx.get(self.running) && cx.is_running());
        if cx.get(self.rebooting) && cx.is_running() {
            cx.reboot(None);
        }
    }

    fn halt(&mut self, cx: &mut Context) {
        cx.set(self.running, false);
    }
}
