//! The parts into which an engine's state is saved. Each can change its layout without disturbing the others.

use flatbridge_models::Snapshot;
use flatbridge_models::schema::{OldState, Schema};

use super::state::State;
use super::{Engine, Layout, PortId, UnitId};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Section {
    /// A field of the engine's own state.
    Engine(&'static str),
    /// What the engine keeps for a unit: its mode, timers, random stream and counters.
    Unit(UnitId),
    /// The transactions and the shadow report of a real unit.
    Real(UnitId),
    /// The model's own state.
    Model(UnitId),
    Port(PortId),
    /// The framer of one of a port's channels.
    Framer(PortId, usize),
}

/// A bench's sections, in the order saved.
#[derive(Default)]
pub struct Sections {
    /// Each with its place in `schemas`, unless its type has no schema.
    pub list: Vec<(Section, Option<usize>)>,
    pub schemas: Vec<Schema>,
}

impl Section {
    /// Stored files find the section by this name, so it must never change.
    pub fn name(self, layout: &Layout) -> String {
        match self {
            Self::Engine(field) => format!("engine/{field}"),
            Self::Unit(unit) => format!("units/{}", layout.units[unit].name),
            Self::Real(unit) => format!("units/{}/real", layout.units[unit].name),
            Self::Model(unit) => format!("units/{}/model", layout.units[unit].name),
            Self::Port(port) => format!("ports/{}", layout.ports[port].name),
            Self::Framer(port, channel) => {
                let port = &layout.ports[port];
                format!("ports/{}/{}", port.name, port.channels[channel].protocol.framing())
            }
        }
    }
}

impl Engine {
    /// Visits every section in order, and stops at the first error. It does not allocate.
    pub fn each_section<E>(
        &mut self,
        mut visit: impl FnMut(Section, &mut dyn Snapshot) -> Result<(), E>,
    ) -> Result<(), E> {
        // With no `..` here, a new field cannot be left out of checkpoints.
        let State {
            now,
            ticks,
            queue,
            signals,
            units,
            ports,
            delayed,
            load_since,
            reals,
            observed,
            bands,
            faults,
            faults_added,
            has_deferred_lines,
            host,
            unmodelled,
            transient: _,
        } = &mut self.state;
        let own: [(_, &mut dyn Snapshot); _] = [
            ("now", now),
            ("ticks", ticks),
            ("queue", queue),
            ("signals", signals),
            ("delayed", delayed),
            ("load_since", load_since),
            ("observed", observed),
            ("bands", bands),
            ("faults", faults),
            ("faults_added", faults_added),
            ("has_deferred_lines", has_deferred_lines),
            ("host", host),
            ("unmodelled", unmodelled),
        ];
        for (name, field) in own {
            visit(Section::Engine(name), field)?;
        }
        for (unit, layout) in self.layout.units.entries() {
            visit(Section::Unit(unit), &mut units[unit])?;
            if layout.real.is_some() {
                visit(Section::Real(unit), &mut reals[unit])?;
            }
            visit(Section::Model(unit), self.models[unit].state())?;
        }
        for (port, framers) in self.framers.entries_mut() {
            visit(Section::Port(port), &mut ports[port])?;
            for (channel, framer) in framers.iter_mut().enumerate() {
                visit(Section::Framer(port, channel), &mut **framer)?;
            }
        }
        Ok(())
    }

    pub(crate) fn describe_sections(&mut self) -> Sections {
        let (mut sections, mut of_units, mut of_reals) = (Sections::default(), None, None);
        let Ok(()) = self.each_section(|section, state| {
            // Tracing a schema is slow enough to matter with thousands of units, and these share one type.
            let mut trace = || state.schema().map(|schema| sections.place_of(schema));
            let place = match section {
                Section::Unit(_) => *of_units.get_or_insert_with(trace),
                Section::Real(_) => *of_reals.get_or_insert_with(trace),
                _ => trace(),
            };
            sections.list.push((section, place));
            Ok::<_, std::convert::Infallible>(())
        });
        sections
    }

    /// Has the unit's model bring the state of an earlier version forward.
    pub fn migrate_model(&self, unit: UnitId, old: &mut OldState) {
        self.models[unit].migrate(old);
    }
}

impl Sections {
    fn place_of(&mut self, schema: Schema) -> usize {
        self.schemas.iter().position(|known| *known == schema).unwrap_or_else(|| {
            self.schemas.push(schema);
            self.schemas.len() - 1
        })
    }
}
