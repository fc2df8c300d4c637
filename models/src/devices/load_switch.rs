//! A power switch with a latching circuit breaker.

use crate::quantity::*;
use crate::{Context, Input, Model, Setup, Signal, Snapshot};

pub struct LoadSwitch {
    limit: Option<f64>,
    enable: Option<Input<bool>>,
    clear: Input<bool>,

    enabled: Signal<bool>,
    out: Signal<bool>,
    ok: Signal<bool>,
    load: Signal,

    state: (),
}

pub fn build(unit: &mut Setup) -> LoadSwitch {
    unit.electrical("0 s", "0 s", "0 W");
    let enable =
        unit.line("enable", "The line that turns it on. Without one it is on until `enabled` is set");
    let switch = LoadSwitch {
        limit: unit.params.optional_quantity("limit", POWER, 0.0..=1e5, "The load past which it trips"),
        enable: unit.params.has("enable").then_some(enable),
        clear: unit.line("clear", "The line that holds it off, and clears a trip"),

        enabled: unit.flag("enabled", "Whether it is told to be on; it can be set if there is no `enable`"),
        out: unit.flag("out", "Whether it passes power on"),
        ok: unit.flag("ok", "False while it is tripped"),
        load: unit.real("out.load", POWER, "Drawn by the units that it powers"),
        state: (),
    };
    unit.delayed_sum(switch.load);
    if switch.enable.is_none() {
        unit.settable(switch.enabled, 0.0..=1.0);
    }
    switch
}

impl LoadSwitch {
    fn switch(&self, cx: &mut Context, is_clearing: bool) {
        cx.set(self.ok, cx.get(self.ok) || is_clearing);
        cx.set(self.out, cx.is_running() && cx.get(self.enabled) && cx.get(self.ok) && !is_clearing);
    }
}

impl Model for LoadSwitch {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn start(&mut self, cx: &mut Context) {
        cx.set(self.enabled, self.enable.is_none());
        cx.set(self.ok, true);
    }

    fn boot(&mut self, cx: &mut Context) {
        cx.set(self.enabled, self.enable.map_or(cx.get(self.enabled), |enable| cx.read(enable)));
        self.switch(cx, cx.read(self.clear));
    }

    fn halt(&mut self, cx: &mut Context) {
        cx.set(self.ok, true);
        cx.set(self.out, false);
    }

    fn event(&mut self, cx: &mut Context, line: Input<bool>, level: bool) {
        if Some(line) == self.enable {
            cx.set(self.enabled, level);
        }
        self.switch(cx, if line == self.clear { level } else { cx.read(self.clear) });
    }

    fn adopt(&mut self, cx: &mut Context) {
        self.switch(cx, cx.read(self.clear));
    }

    fn step(&mut self, cx: &mut Context, _: f64) {
        let load = if cx.get(self.out) { cx.get(self.load) } else { 0.0 };
        cx.draw(load);
        if self.limit.is_some_and(|limit| load > limit) {
            cx.set(self.ok, false);
            cx.set(self.out, false);
        }
    }
}
