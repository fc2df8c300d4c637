//! A spacecraft clock: a periodic interrupt line and a pulse per second, in phase with each other.

use core::time::Duration;

use crate::{Context, Model, Period, Pulse, Setup, Signal, Snapshot, Timer};

pub struct TimingSource {
    pulses: [PulseTrain; 2],
    state: (),
}

struct PulseTrain {
    period: Period,
    width: Duration,
    rise: Timer,
    fall: Timer,
    line: Signal<bool>,
}

pub fn build(unit: &mut Setup) -> TimingSource {
    let rate = unit.params.period("rate", "64 Hz", 0.01..=10e3, "Rate of the interrupt line");
    let pulses = [
        PulseTrain::declare(unit, "tick", rate, "1 ms", "The interrupt line"),
        PulseTrain::declare(unit, "pps", Period::from_hertz(1.0), "100 ms", "The pulse per second"),
    ];
    TimingSource { pulses, state: () }
}

impl PulseTrain {
    fn declare(unit: &mut Setup, name: &str, period: Period, width: &str, doc: &str) -> Self {
        let key = alloc::format!("{name}_width");
        let mut width = unit.params.duration(&key, width, "How long each pulse lasts");
        if !unit.params.has(&key) {
            width = width.min(period.times(1) / 2);
        } else if width.is_zero() || width >= period.times(1) {
            unit.params.reject(
                &key,
                "this pulse does not fit in its period",
                "make it longer than 0 and shorter than the period",
            );
        }
        Self { period, width, rise: unit.timer(), fall: unit.timer(), line: unit.flag(name, doc) }
    }
}

impl Model for TimingSource {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn boot(&mut self, cx: &mut Context) {
        for train in &self.pulses {
            cx.every(train.rise, train.period);
        }
    }

    fn pulses(&self, _: &Context, list: &mut dyn FnMut(Pulse)) {
        for train in &self.pulses {
            list(Pulse { signal: train.line, timer: train.rise, width: train.width });
        }
    }

    fn timer(&mut self, cx: &mut Context, timer: Timer) {
        for train in &self.pulses {
            if timer == train.rise {
                cx.set(train.line, true);
                cx.after(train.fall, train.width);
            } else if timer == train.fall {
                cx.set(train.line, false);
            }
        }
    }
}
