//! Giving a running engine the models of another build of its bench, between two inputs.

use std::mem::swap;

use flatbridge_models::scheduler::Host;
use flatbridge_models::{Action, Context, Outbox, SignalId, Snapshot, SnapshotError, Time};

use super::{Engine, Input, Layout, Output, PortId, Section, ShadowReport, UnitId, UnitLayout};

/// Room for one model's state on its way to its successor.
const MAX_STATE_LEN: usize = 256 << 10;
const MAX_PIECE_LEN: usize = 1024;

/// Why a running engine's state does not fit another build.
#[derive(Debug)]
pub enum ShapeChange {
    /// One has come, gone, moved or changed its type.
    Signal(String),
    /// It keeps other state, or has other timers, memories or addresses.
    Unit(String),
    Wiring,
}

/// A settable signal that starts at another value.
pub struct NewStart {
    pub signal: SignalId,
    old: f64,
    new: f64,
    /// Whether the reload has set it, since it was still at its old starting value.
    pub is_taken: bool,
}

/// All that a reload needs, so that it allocates nothing. Afterwards it holds the former models.
pub struct Reload {
    next: Engine,
    units: Vec<UnitId>,
    ports: Vec<PortId>,
    scratch: Vec<u8>,
    edit: String,
    pub starts: Vec<NewStart>,
    /// The units that would also start or boot in another way.
    pub deferred: Vec<UnitId>,
}

impl Reload {
    /// `before` and `next` are fresh engines of the bench as it runs and as it is to be. `edit` is for the tape.
    pub fn new(
        mut before: Engine,
        mut next: Engine,
        changed: &[UnitId],
        edit: String,
    ) -> Result<Self, ShapeChange> {
        let layout = next.layout.clone();
        compare(&before.layout, &layout)?;
        let is_changed = |&unit: &UnitId| changed.contains(&layout.units[unit].twin_of.unwrap_or(unit));
        let units: Vec<_> = layout.units.ids().filter(is_changed).collect();
        let has_changed_unit = |&port: &PortId| layout.ports[port].endpoints().any(|it| is_changed(&it.unit));
        let starts = (units.iter().flat_map(|&unit| layout.units[unit].signals()))
            .map(|signal| NewStart {
                signal,
                old: before.get(signal),
                new: next.get(signal),
                is_taken: false,
            })
            .filter(|start| start.old != start.new && layout.signals[start.signal.0].settable.is_some())
            .collect();
        let mut scratch = vec![0; MAX_STATE_LEN];
        let boots_otherwise =
            |&unit: &UnitId| before.trial_boot(unit, &mut scratch) != next.trial_boot(unit, &mut scratch);
        let deferred = changed.iter().copied().filter(boots_otherwise).collect();
        let ports = layout.ports.ids().filter(has_changed_unit).collect();
        Ok(Self { next, units, ports, scratch, edit, starts, deferred })
    }
}

fn compare(old: &Layout, new: &Layout) -> Result<(), ShapeChange> {
    for place in 0..old.signals.len().max(new.signals.len()) {
        let [was, is] =
            [old, new].map(|it| it.signals.get(place).map(|spec| (&spec.name, &spec.kind, &spec.unit)));
        if was != is {
            let is_new = |(name, ..): &(&String, _, _)| old.find_signal(name).is_none();
            let name = is.filter(is_new).or(was).or(is).map(|signal| signal.0.clone());
            return Err(ShapeChange::Signal(name.unwrap_or_default()));
        }
    }
    let links = |unit: &UnitLayout| -> Vec<_> {
        let links = unit.links.iter();
        links
            .map(|it| (it.port, it.address, it.other_addresses.clone(), it.protocol.framing().to_owned()))
            .collect()
    };
    let memories = |layout: &Layout, unit| -> Vec<_> {
        layout.memories.iter().filter(|it| it.unit == unit).map(|it| (it.suffix, it.size)).collect()
    };
    for ((unit, was), is) in old.units.entries().zip(&new.units) {
        if (was.timers, &was.positional, links(was), memories(old, unit))
            != (is.timers, &is.positional, links(is), memories(new, unit))
        {
            return Err(ShapeChange::Unit(was.name.clone()));
        }
        if was.wiring.inputs != is.wiring.inputs {
            return Err(ShapeChange::Wiring);
        }
    }
    for (was, is) in old.sections.list.iter().zip(&new.sections.list) {
        if was.0 != is.0
            || was.1.map(|it| &old.sections.schemas[it]) != is.1.map(|it| &new.sections.schemas[it])
        {
            let Section::Model(unit) = was.0 else { return Err(ShapeChange::Wiring) };
            return Err(ShapeChange::Unit(old.units[unit].name.clone()));
        }
    }
    let is_same = old.listeners == new.listeners && old.sections.list.len() == new.sections.list.len();
    is_same.then_some(()).ok_or(ShapeChange::Wiring)
}

fn copy_state(from: &dyn Snapshot, to: &mut dyn Snapshot, scratch: &mut [u8]) -> Result<(), SnapshotError> {
    let length = scratch.len() - from.save(scratch)?.len();
    to.restore(&scratch[..length])?.is_empty().then_some(()).ok_or(SnapshotError::Mismatch)
}

impl Engine {
    /// A model's state and timers once it has booted. The engine is of no more use as a bench.
    fn trial_boot(&mut self, unit: UnitId, scratch: &mut [u8]) -> (Vec<u8>, Vec<Action>) {
        let (state, model, mut outbox) = (&mut self.state, &mut self.models[unit], Outbox::default());
        let (wiring, rng) = (&self.layout.units[unit].wiring, &mut state.units[unit].rng);
        model.boot(&mut Context::new(Time::ZERO, true, wiring, &mut state.signals, rng, &mut outbox));
        let room = scratch.len();
        let length = model.state().save(scratch).map_or(0, |rest| room - rest.len());
        (scratch[..length].into(), outbox.actions().into())
    }

    /// Changed units go on from their present state with their new models. After an error nothing has changed.
    pub fn reload(&mut self, reload: &mut Reload, out: &mut dyn Output) -> Result<(), SnapshotError> {
        let Reload { next, units, ports, scratch, edit, starts, .. } = reload;
        for &unit in &*units {
            copy_state(self.models[unit].state(), next.models[unit].state(), scratch)?;
        }
        for &port in &*ports {
            for (from, to) in self.framers[port].iter().zip(&mut next.framers[port]) {
                copy_state(&**from, &mut **to, scratch)?;
            }
        }
        for &unit in &*units {
            self.models[unit].memories().swap_with_slice(next.models[unit].memories());
            swap(&mut self.models[unit], &mut next.models[unit]);
        }
        for &port in &*ports {
            swap(&mut self.framers[port], &mut next.framers[port]);
        }
        swap(&mut self.layout, &mut next.layout);

        let (mut pass, _) = self.pass(Time::ZERO, out);
        for start in starts {
            start.is_taken = pass.state.signals.get(start.signal) == start.old;
            if start.is_taken {
                pass.overwrite(start.signal, start.new);
            }
        }
        for &unit in &*units {
            pass.state.units[unit].calls.prepare(&pass.layout.units[unit]);
            if pass.state.units[unit].status.has_failed && pass.is_running(unit) {
                pass.reboot(unit, None);
            }
        }
        // What was compared with the former model says nothing of this one.
        for &unit in units.iter().filter(|&&unit| pass.layout.units[unit].real.is_some()) {
            *pass.state.reals[unit].report = ShadowReport::default();
            pass.restart_shadow(unit);
        }
        pass.deliver_events();
        let mut rest = &edit[..];
        loop {
            let piece;
            (piece, rest) = rest.split_at(rest.floor_char_boundary(MAX_PIECE_LEN));
            out.on_input(&Input::Reload { piece: piece.into(), is_last: rest.is_empty() });
            if rest.is_empty() {
                return Ok(());
            }
        }
    }
}
