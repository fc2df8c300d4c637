//! What the engine does for a front end, which serves the wires itself and reports afterwards.
//!
//! ```text
//! I2C  address_map ─► the front end acknowledges ─► preview, latch ─► it sends the bytes ─► follow
//! SPI  fill_plan ───► the front end answers ───────────────────────────────────────────────► follow
//! ```

use std::time::Duration;

use flatbridge_models::answer_plan::AnswerPlan;
use flatbridge_models::{Memory, Nacks, Time};

use crate::{AddressMap, BusReply, Endpoint, Engine, Input, Noise, Output, Piece, PortId, Served, UnitId};

impl Engine {
    pub fn address_map(&mut self, port: PortId) -> AddressMap {
        self.pass(Time::ZERO, &mut ()).0.address_map(port)
    }

    pub fn nacks(&mut self, unit: UnitId) -> Nacks {
        self.models[unit].target().map_or(Nacks::Never, |target| target.nacks())
    }

    pub fn answer_plan(&self, unit: UnitId) -> Option<AnswerPlan> {
        self.models[unit].answer_plan()
    }

    /// Brings the plan's `bytes` up to date, with no effect. Slow sources are left out unless `is_full`, or another has changed.
    pub fn fill_plan(
        &mut self,
        port: PortId,
        endpoint: Endpoint,
        plan: &AnswerPlan,
        bytes: &mut [u8],
        (is_full, noise): (bool, Noise),
    ) {
        self.pass(Time::ZERO, &mut ()).0.fill_plan(port, endpoint, plan, bytes, (is_full, noise));
    }

    /// What a whole I2C transaction would read now, with no fault on its frames. It changes nothing.
    pub fn rehearse_read(
        &mut self,
        port: PortId,
        address: u32,
        written: &[u8],
        read: &mut [u8],
        noise: Noise,
    ) {
        self.pass(Time::ZERO, &mut ()).0.rehearse_read(port, address, written, read, noise);
    }

    pub fn memory(&mut self, unit: UnitId, index: usize) -> Option<&Memory> {
        self.models[unit].memories().get(index)
    }

    /// Whether the bridge drives an SPI port at all, and the level at which a fault holds its MISO.
    pub fn spi_state(&mut self, port: PortId) -> (bool, Option<bool>) {
        let out = &mut ();
        let pass = self.pass(Time::ZERO, out).0;
        (pass.is_connected(port), pass.stuck_miso(port))
    }

    /// What an I2C piece would get now. It changes nothing.
    pub fn preview(&mut self, port: PortId, piece: Piece, read: &mut [u8]) -> BusReply {
        self.pass(Time::ZERO, &mut ()).0.preview(port, piece, read)
    }

    /// Has the units at `address` hold still until the next [`follow`](Self::follow) on this port.
    pub fn latch(&mut self, port: PortId, address: u32, out: &mut dyn Output) {
        self.pass(Time::ZERO, out).0.latch(port, address);
        out.on_input(&Input::Latch { port, address });
    }

    /// Runs a piece that has crossed the wires. `own` is as long as what was read there, and gets the models' bytes.
    /// Returns whether the models acknowledged and stretched as the front end did.
    pub fn follow(&mut self, port: PortId, served: Served, own: &mut [u8], out: &mut dyn Output) -> bool {
        let is_same = self.pass(Time::ZERO, out).0.follow(port, &served, own);
        out.on_input(&Input::Served { port, served });
        is_same
    }

    /// An input line changed at `time`, which has passed. The change takes effect now, and keeps its time.
    pub fn receive_past_edge(&mut self, port: PortId, level: bool, time: Time, out: &mut dyn Output) {
        self.pass(Time::ZERO, out).0.take_past_edge(port, level, time);
        out.on_input(&Input::PastEdge { port, level, time });
    }

    /// When an output line will next go active, and for how long, if that can be foreseen.
    pub fn next_pulse(&mut self, port: PortId) -> Option<(Time, Duration)> {
        self.pass(Time::ZERO, &mut ()).0.next_pulse(port)
    }
}
