//! The `flatbridge` command with a model that does almost nothing, so that a benchmark sees the engine's own cost.

use std::process::ExitCode;

use flatbridge::models::quantity::RATIO;
use flatbridge::models::{Context, Input, Model, Registry, Setup, Signal, Snapshot};

fn main() -> ExitCode {
    let mut registry = Registry::built_in();
    registry.add("relay", 1, "Passes on a value", Relay::build);
    flatbridge::main(&registry)
}

struct Relay {
    heard: Input,
    value: Signal,
    steps: f64,
}

impl Relay {
    fn build(unit: &mut Setup) -> Self {
        let heard = unit.input("from", "", RATIO, "The value of the relay before it");
        Self { heard, value: unit.real("value", RATIO, "What it passes on"), steps: 0.0 }
    }
}

impl Model for Relay {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.steps
    }

    fn step(&mut self, cx: &mut Context, _: f64) {
        self.steps += 1.0;
        cx.set(self.value, cx.read(self.heard) / 2.0 + self.steps);
    }
}
