//! Joining built units into an engine, and reporting what does not fit together.

mod cards;
mod diagnostic;
mod gates;
mod host;
mod ports;
mod testbed;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use flatbridge_models::{
    Declaration, Input, InputSpec, Model, Outbox, Period, SignalId, SignalKind, SignalSpec, Time,
    UnplacedModel, Wiring,
};

use super::Engine;
use super::layout::{Layout, Listener, MemoryLayout, PortLayout, Step, Sum, UnitLayout};
use super::real::RealSide;
use super::state::{Mode, State};
use crate::{PerPort, PerUnit, PortId, UnitId};

pub use diagnostic::{AssemblyError, Candidates, Diagnostic, Place};
pub use host::{HostPlan, MAX_MIRRORED};
pub use ports::{PortPlan, RolePlan};
pub use testbed::TestbedPlan;

/// How many mistakes get [`Candidates`].
const MAX_ADVISED: usize = 20;
const MAX_MEMORY: usize = 256 << 20;

pub struct BenchPlan {
    pub tick: Period,
    pub seed: u64,
    pub ports: PerPort<PortPlan>,
    pub units: PerUnit<UnitPlan>,
    pub host: Option<HostPlan>,
    pub testbed: Option<TestbedPlan>,
    /// Whether units reply with no delay, because time stands still while the flight software runs.
    pub replies_at_once: bool,
}

pub struct UnitPlan {
    pub name: String,
    pub model_name: String,
    pub model_version: u32,
    pub is_built_in: bool,
    pub model: UnplacedModel,
    pub declaration: Declaration,
    pub mode: Mode,
    pub step_every: u64,
    pub backup_port: Option<PortId>,
    /// Boolean signals, each of which may have `not` before it.
    pub behind: Option<String>,
    pub reset: Option<String>,
    /// Its `power` counts from the unit's first signal.
    pub real: Option<RealSide>,
    pub twin_of: Option<UnitId>,
}

struct Assembly<'a> {
    bench: &'a BenchPlan,
    layout: Layout,
    by_name: HashMap<String, SignalId>,
    /// For each unit, those that must be evaluated before it, and the key that says so.
    needs: PerUnit<Vec<(UnitId, &'a str)>>,
    diagnostics: Vec<Diagnostic>,
}

impl BenchPlan {
    pub fn assemble(mut self) -> Result<Engine, Vec<Diagnostic>> {
        let mut layout = Assembly::new(&self).finish()?;
        let mut models: PerUnit<_> = self.units.iter_mut().map(|unit| unit.model.place()).collect();
        for (unit, model) in layout.units.iter_mut().zip(&mut models) {
            unit.has_target = model.target().is_some();
        }
        layout.memories = self.allocate_memories(&mut models)?;

        // Only a real unit's own board may think of commanding it.
        let mode = |(unit, plan): (UnitId, &UnitPlan)| match self.remote_board_of(unit) {
            Some(_) if plan.mode.is_real() => Mode::Virtual,
            _ => plan.mode,
        };
        let mut state = State::new(&layout, &self.units.entries().map(mode).collect::<Vec<_>>());
        state.ticks = self.testbed.as_ref().map_or(0, |testbed| testbed.first_tick);
        state.now = layout.time_of_tick(state.ticks);
        state.load_since = state.now;
        let framers_of = |port: &PortLayout| {
            port.channels.iter().map(|channel| channel.protocol.framer(port.inward())).collect()
        };
        let mut engine = Engine {
            framers: layout.ports.iter().map(framers_of).collect(),
            models,
            outbox: Some(Outbox::default()),
            layout: Arc::new(layout),
            state,
        };
        let sections = engine.describe_sections();
        Arc::get_mut(&mut engine.layout).expect("nobody shares it yet").sections = sections;
        engine.pass(Time::ZERO, &mut ()).0.start();
        engine.leave_other_boards();
        Ok(engine)
    }

    /// Twins get no memories, since they are only compared with a real unit. Nor do other boards' units.
    fn allocate_memories(
        &self,
        models: &mut PerUnit<Box<dyn Model>>,
    ) -> Result<Vec<MemoryLayout>, Vec<Diagnostic>> {
        let (mut total, mut shapes) = (0, Vec::new());
        let has_memories =
            |unit: UnitId| self.units[unit].twin_of.is_none() && self.remote_board_of(unit).is_none();
        for (unit, model) in models.entries_mut().filter(|(unit, _)| has_memories(*unit)) {
            total += model.memories().iter().map(|memory| memory.size).sum::<usize>();
            if total > MAX_MEMORY {
                return Err(vec![Diagnostic {
                    place: Place::Unit(unit),
                    key: "model".into(),
                    error: AssemblyError::TooMuchStorage { max_bytes: MAX_MEMORY },
                }]);
            }
            for memory in model.memories() {
                memory.load(&[]);
                shapes.push(MemoryLayout {
                    unit,
                    suffix: memory.suffix,
                    size: memory.size,
                    blank: memory.blank,
                });
            }
        }
        Ok(shapes)
    }
}

impl<'a> Assembly<'a> {
    fn new(bench: &'a BenchPlan) -> Self {
        let layout = Layout {
            tick: bench.tick,
            seed: bench.seed,
            signals: Vec::new(),
            units: PerUnit::default(),
            ports: PerPort::default(),
            order: Vec::new(),
            steps: Vec::new(),
            host: None,
            testbed: None,
            listeners: Vec::new(),
            memories: Vec::new(),
            sections: Default::default(),
        };
        let needs = vec![Vec::new(); bench.units.len()].into();
        Self { bench, layout, by_name: HashMap::new(), needs, diagnostics: Vec::new() }
    }

    fn finish(mut self) -> Result<Layout, Vec<Diagnostic>> {
        let bench = self.bench;
        for plan in &bench.units {
            self.declare_unit(plan);
        }
        let mut port_signals = Vec::new();
        for plan in &bench.ports {
            port_signals.push(self.layout.signals.len());
            self.declare_port(plan);
        }
        let host_signals = self.layout.signals.len();
        if let Some(plan) = &bench.host {
            self.declare_host(plan.policy);
        }
        if let Some(plan) = &bench.testbed {
            self.declare_testbed(plan, &port_signals, host_signals);
        }
        for unit in bench.units.ids().filter(|&unit| bench.units[unit].twin_of.is_none()) {
            self.connect_gates(unit);
        }
        for (unit, plan) in bench.units.entries() {
            self.attach_links(unit);
            self.attach_card(unit);
            for (index, input) in plan.declaration.inputs.iter().enumerate() {
                let source = self.connect(unit, Input::at(index), input);
                self.layout.units[unit].wiring.inputs.push(source);
            }
            match plan.twin_of {
                Some(original) => self.copy_sums(original, unit),
                None => self.feed_sums(unit),
            }
        }
        self.check_real_ports();
        for port in bench.ports.ids() {
            self.connect_port(port);
        }
        self.sort();
        if let Some(plan) = &bench.host {
            self.connect_host(plan);
        }
        self.connect_testbed();
        if self.diagnostics.is_empty() { Ok(self.layout) } else { Err(self.diagnostics) }
    }

    fn report(&mut self, place: Place, key: &str, error: AssemblyError) {
        // A twin has the same mistakes as its original, which reports them.
        let is_twin_signal = matches!(place, Place::Unit(unit) if self.bench.units[unit].twin_of.is_some());
        if !is_twin_signal
            && !self
                .diagnostics
                .last()
                .is_some_and(|diagnostic| diagnostic.place == place && diagnostic.key == key)
        {
            self.diagnostics.push(Diagnostic { place, key: key.into(), error });
        }
    }

    fn candidates<'n>(&self, names: impl Iterator<Item = &'n str>) -> Candidates {
        (self.diagnostics.len() < MAX_ADVISED).then(|| names.map(String::from).collect())
    }

    fn declare_unit(&mut self, plan: &UnitPlan) {
        let first = self.layout.signals.len();
        // Behind a front end time never stands still, whoever drives the lockstep.
        let mut ports =
            plan.declaration.links.iter().filter_map(|link| Some(&self.bench.ports[PortId(link.port?)]));
        let is_in_lockstep = self.bench.replies_at_once && !ports.any(PortPlan::is_on_front_end);
        let electrical = plan.declaration.electrical.filter(|_| !is_in_lockstep);
        self.layout.units.push(UnitLayout {
            name: plan.name.clone(),
            model: plan.model_name.clone(),
            model_version: plan.model_version,
            is_built_in: plan.is_built_in,
            real: plan
                .real
                .clone()
                .map(|real| RealSide { power: real.power.map(|power| SignalId(first + power.0)), ..real }),
            twin_of: plan.twin_of,
            remote: None,
            wiring: Wiring { first_signal: SignalId(first), inputs: Vec::new(), is_in_lockstep },
            signal_count: plan.declaration.signals.len(),
            electrical: plan.declaration.electrical,
            reply_delay: electrical.map(|electrical| electrical.reply_delay).unwrap_or_default(),
            behind: None,
            reset: None,
            has_target: false,
            links: Vec::new(),
            controls: Vec::new(),
            sums: Vec::new(),
            memory_file: plan.declaration.memory_file.clone(),
            buffers: plan.declaration.buffers.clone(),
            timers: plan.declaration.timers,
            positional: plan.declaration.positional.clone(),
            program: plan.declaration.program.clone(),
        });
        for mut signal in plan.declaration.signals.iter().cloned() {
            signal.name = format!("{}.{}", plan.name, signal.name);
            signal.settable.take_if(|_| plan.twin_of.is_some());
            self.declare_signal(signal);
        }
    }

    fn declare_signal(&mut self, spec: SignalSpec) -> SignalId {
        let id = SignalId(self.layout.signals.len());
        self.by_name.insert(spec.name.to_lowercase(), id);
        self.layout.signals.push(spec);
        self.layout.listeners.push(Vec::new());
        id
    }

    /// Finds the signal `name`, which must be in `unit`, or a boolean if that is `None`. A line may go by its port's name.
    fn find_signal(&mut self, place: Place, key: &str, name: &str, unit: Option<&str>) -> Option<SignalId> {
        let fits = |signal: &SignalSpec| match unit {
            Some(InputSpec::ANY_UNIT) => true,
            Some(symbol) => signal.kind == SignalKind::Real && signal.unit == symbol,
            None => signal.kind == SignalKind::Bool,
        };
        let folded = name.to_lowercase();
        let found =
            self.by_name.get(&folded).or_else(|| self.by_name.get(&format!("port.{folded}"))).copied();
        if found.is_some_and(|id| fits(&self.layout.signals[id.0])) {
            return found;
        }
        let fitting = self
            .layout
            .signals
            .iter()
            .enumerate()
            .filter(|&(id, signal)| fits(signal) && !self.layout.is_twin_signal(SignalId(id)));
        let (name, candidates) =
            (name.into(), self.candidates(fitting.map(|(_, signal)| signal.name.as_str())));
        let error = match found {
            None => AssemblyError::NoSuchSignal { name, candidates },
            Some(_) => AssemblyError::WrongSignalType { name, unit: unit.map(String::from), candidates },
        };
        self.report(place, key, error);
        None
    }

    fn connect(&mut self, unit: UnitId, line: Input<bool>, spec: &'a InputSpec) -> Option<SignalId> {
        let source = self.find_signal(Place::Unit(unit), &spec.key, spec.source.as_ref()?, spec.unit)?;
        let is_supply =
            self.layout.units[unit].electrical.is_some_and(|electrical| electrical.supply == line);
        if spec.unit.is_none() {
            let listener = if is_supply { Listener::Supply { unit } } else { Listener::Line { unit, line } };
            self.layout.listeners[source.0].push(listener);
        }
        if let Some(owner) =
            self.layout.owner(source).filter(|_| is_supply || (spec.unit.is_some() && !spec.delayed))
        {
            self.needs[unit].push((owner, &spec.key));
        }
        Some(source)
    }

    fn feed_sums(&mut self, unit: UnitId) {
        let first = self.layout.units[unit].wiring.first_signal;
        for feed in &self.bench.units[unit].declaration.feeds {
            let (signals, sum) = (&self.layout.signals, self.by_name.get(&feed.into.to_lowercase()));
            let term = &signals[feed.from.id(first).0];
            if let Some(sum) =
                sum.map(|id| &signals[id.0]).filter(|sum| feed.is_alike && sum.unit != term.unit)
            {
                let error = AssemblyError::SumInOtherUnit {
                    term: term.name.clone(),
                    sum: sum.name.clone(),
                    unit: sum.unit.clone(),
                };
                self.report(Place::Unit(unit), &feed.key, error);
            } else if !self.add_term(unit, feed.from.id(first), &feed.into, feed.gain) {
                let (owner, part) = feed.into.split_once('.').unwrap_or_default();
                let has_part = |unit: &&UnitPlan| {
                    unit.declaration.signals.iter().any(|signal| signal.is_sum && signal.name == part)
                };
                let owners = self.bench.units.iter().filter(has_part).map(|unit| unit.name.as_str());
                let error = AssemblyError::NoSuchSum {
                    owner: owner.into(),
                    part: part.into(),
                    candidates: self.candidates(owners),
                };
                self.report(Place::Unit(unit), &feed.key, error);
            }
        }
        // A supply with a `load` signal gets the draw of each unit that it switches.
        let layout = &self.layout.units[unit];
        if let Some((supply, electrical)) = layout.supply().zip(layout.electrical) {
            let load = format!("{}.load", self.layout.signals[supply.0].name);
            self.add_term(unit, electrical.power_draw.id(first), &load, 1.0);
        }
    }

    /// A twin sees the same loads as its original, and adds to nothing itself.
    fn copy_sums(&mut self, original: UnitId, twin: UnitId) {
        let units = &mut self.layout.units;
        let offset = units[twin].wiring.first_signal.0 - units[original].wiring.first_signal.0;
        units[twin].sums = units[original]
            .sums
            .iter()
            .map(|sum| Sum { total: SignalId(sum.total.0 + offset), terms: sum.terms.clone() })
            .collect();
    }

    fn add_term(&mut self, unit: UnitId, term: SignalId, sum_name: &str, gain: f64) -> bool {
        let total =
            self.by_name.get(&sum_name.to_lowercase()).copied().filter(|id| self.layout.signals[id.0].is_sum);
        let Some((total, owner)) = total.and_then(|total| Some((total, self.layout.owner(total)?))) else {
            return false;
        };
        if !self.layout.signals[total.0].delayed {
            self.needs[owner].push((unit, "model"));
        }
        let sums = &mut self.layout.units[owner].sums;
        match sums.iter_mut().find(|sum| sum.total == total) {
            Some(sum) => sum.terms.push((term, gain)),
            None => sums.push(Sum { total, terms: vec![(term, gain)] }),
        }
        true
    }

    /// Sorts the units: each comes after those that it needs, and otherwise keeps its place in the file.
    fn sort(&mut self) {
        let mut waiting_for: PerUnit<usize> = self.needs.iter().map(Vec::len).collect();
        let mut followers = PerUnit::from(vec![Vec::new(); waiting_for.len()]);
        for (unit, needs) in self.needs.entries() {
            for &(needed, _) in needs.iter() {
                followers[needed].push(unit);
            }
        }
        let mut ready: BTreeSet<UnitId> = waiting_for.ids().filter(|&unit| waiting_for[unit] == 0).collect();
        while let Some(unit) = ready.pop_first() {
            let plan = &self.bench.units[unit];
            self.layout.order.push(unit);
            self.layout.steps.push(Step { unit, every: plan.step_every, twin_of: plan.twin_of });
            for &follower in &followers[unit] {
                waiting_for[follower] -= 1;
                if waiting_for[follower] == 0 {
                    ready.insert(follower);
                }
            }
        }
        if let Some(stuck) = waiting_for.find(|&count| count > 0) {
            self.report_cycle(stuck, &waiting_for);
        }
    }

    fn report_cycle(&mut self, mut unit: UnitId, waiting_for: &PerUnit<usize>) {
        let mut path: Vec<(UnitId, &str)> = Vec::new();
        while !path.iter().any(|step| step.0 == unit) {
            let Some(&(next, key)) = self.needs[unit].iter().find(|need| waiting_for[need.0] > 0) else {
                return;
            };
            path.push((unit, key));
            unit = next;
        }
        let cycle: Vec<_> = path.into_iter().skip_while(|step| step.0 != unit).collect();
        let names =
            cycle.iter().chain(&cycle[..1]).map(|step| self.bench.units[step.0].name.clone()).collect();
        let &(blamed, key) = cycle.iter().find(|step| step.1 != "model").unwrap_or(&cycle[0]);
        self.report(Place::Unit(blamed), key, AssemblyError::Cycle(names));
    }
}
