//! Calls to a model that leave no trace: for an answer in mid-transfer, and for one that a front end needs ahead.
//!
//! The model runs with copies of its signals and its random stream. Its state and its memories are then put back, and
//! its actions are discarded.

use flatbridge_models::{Context, Memory, Model, Rng, SignalId, Signals, Wiring};

use crate::{Layout, Pass, UnitId};

/// The largest state that can be put back.
const MAX_STATE_LEN: usize = 64 << 10;

/// The noise that a rehearsal has.
#[derive(Clone, Copy, PartialEq)]
pub enum Noise {
    /// What the model has drawn, and would draw next.
    Next,
    /// The same each time, and no fault on a signal, so that two answers differ only if the unit does.
    Fixed,
}

pub struct Rehearsal {
    saved_state: Vec<u8>,
    signals: Signals,
    wiring: Wiring,
}

impl Rehearsal {
    pub fn new(layout: &Layout) -> Self {
        let most_inputs = layout.units.iter().map(|unit| unit.wiring.inputs.len()).max().unwrap_or(0);
        Self {
            saved_state: vec![u8::MAX; MAX_STATE_LEN],
            signals: Signals::new(layout.signals.len()),
            wiring: Wiring {
                first_signal: SignalId(0),
                inputs: Vec::with_capacity(most_inputs),
                is_in_lockstep: false,
            },
        }
    }
}

impl Pass<'_> {
    /// Returns false if the model's state cannot be saved. In lockstep a poll can finish a model's work, which `may_finish`
    /// allows if the real run will be the same call.
    pub(super) fn rehearse(
        &mut self,
        unit: UnitId,
        may_finish: bool,
        noise: Noise,
        method: impl FnOnce(&mut dyn Model, &mut Context),
    ) -> bool {
        let (state, layout, model) = (&mut *self.state, &self.layout.units[unit], &mut self.models[unit]);
        let (Some(rehearsal), Some(outbox), false) =
            (&mut state.transient.rehearsal, self.outbox.as_mut(), state.transient.are_models_frozen)
        else {
            return false;
        };
        let Rehearsal { saved_state, signals, wiring } = rehearsal;
        if model.state().save(saved_state).is_err() {
            return false;
        }
        wiring.first_signal = layout.wiring.first_signal;
        wiring.is_in_lockstep = may_finish && layout.wiring.is_in_lockstep;
        wiring.inputs.clone_from(&layout.wiring.inputs);
        for signal in layout.signals().chain(wiring.inputs.iter().flatten().copied()) {
            signals.copy_from(&state.signals, signal);
        }
        let mut rng = state.units[unit].rng.clone();
        if noise == Noise::Fixed {
            for signal in layout.signals() {
                signals.set(signal, signals.get(signal));
                signals.distort(signal, 1.0, 0.0);
            }
            rng = Rng::new(0, "");
        }
        model.memories().iter_mut().for_each(Memory::begin_rehearsal);
        method(&mut **model, &mut Context::new(state.now, true, wiring, signals, &mut rng, outbox));
        model.memories().iter_mut().for_each(Memory::undo);
        outbox.clear();
        model.state().restore(saved_state).is_ok()
    }
}
