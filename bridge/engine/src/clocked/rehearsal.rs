//! Answers in mid-transfer from a model that takes only whole transactions.
//!
//! The model runs the transaction so far, with copies of its signals and its random stream. Its state is then put back
//! and its actions are discarded. Its memories are not put back: the real run writes the same bytes again.

use flatbridge_models::{Context, Link, SignalId, Signals, Wiring};

use crate::{Layout, Pass, UnitId};

/// The largest state that can be put back.
const MAX_STATE_LEN: usize = 64 << 10;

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
            // In lockstep a poll can finish a model's work, which only the real run may do.
            wiring: Wiring {
                first_signal: SignalId(0),
                inputs: Vec::with_capacity(most_inputs),
                is_in_lockstep: false,
            },
        }
    }
}

impl Pass<'_> {
    /// Returns false if the model's state cannot be saved.
    pub(super) fn rehearse(&mut self, unit: UnitId, link: Link, written: &[u8], read: &mut [u8]) -> bool {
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
        wiring.inputs.clone_from(&layout.wiring.inputs);
        for signal in layout.signals().chain(wiring.inputs.iter().flatten().copied()) {
            signals.copy_from(&state.signals, signal);
        }
        let mut rng = state.units[unit].rng.clone();
        model.transact(
            &mut Context::new(state.now, true, wiring, signals, &mut rng, outbox),
            link,
            written,
            read,
        );
        outbox.clear();
        model.state().restore(saved_state).is_ok()
    }
}
