//! The whole `flatbridge` command, with one more model: a rangefinder that reports the median of its echoes.
//!
//! Its protocol is borrowed from a device file, which saves writing one.

use std::process::ExitCode;

use flatbridge::models::quantity::{LENGTH, RATIO};
use flatbridge::models::{BusKind, Context, Frame, Link, Model, Registry, Setup, Signal, Snapshot};

fn main() -> ExitCode {
    let mut registry = Registry::built_in();
    registry.add("rangefinder", 1, "Laser rangefinder that sorts out false echoes", Rangefinder::build);
    flatbridge::main(&registry)
}

struct Rangefinder {
    stray_share: f64,
    range: Signal,
    /// Its state: the latest echoes, in metres.
    echoes: [f64; 9],
}

impl Rangefinder {
    fn build(unit: &mut Setup) -> Self {
        unit.link("port", &[BusKind::Uart], |_, _| {
            (flatbridge::protocol(include_str!("protocol.toml")), None)
        });
        unit.electrical("50 ms", "1 ms", "2 W");
        let range = unit.real("range", LENGTH, "To the target");
        unit.settable(range, 0.0..=1e3);
        let stray_share = unit.params.quantity("strays", "2 %", RATIO, 0.0..=1.0, "Share of false echoes");
        Self { stray_share, range, echoes: [0.0; 9] }
    }
}

impl Model for Rangefinder {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.echoes
    }

    fn step(&mut self, cx: &mut Context, _: f64) {
        let share = if cx.rng().uniform() < self.stray_share { cx.rng().uniform() } else { 1.0 };
        self.echoes.rotate_right(1);
        self.echoes[0] = share * cx.reported(self.range);
    }

    fn receive(&mut self, cx: &mut Context, link: Link, request: &[u8]) {
        if request == b"R" {
            let mut sorted = self.echoes;
            sorted.sort_unstable_by(f64::total_cmp);
            let millimetres = (sorted[4] * 1e3).round() as u32;
            cx.reply(link, Frame::new().put(b"r").put(&millimetres.to_be_bytes()));
        }
    }
}
