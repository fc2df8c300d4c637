//! Joining built units into an engine, and finding what cannot be joined.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use flatbridge_models::suggest::advice;
use flatbridge_models::{
    Bus, Declaration, Direction, Input, InputSpec, Link, LinkSpec, Model, Outbox, Period,
};
use flatbridge_models::{Rng, SignalId, SignalKind, SignalSpec, Time, Wiring};

use super::Engine;
use super::layout::{Channel, Layout, LinkLayout, Listener, Member, PortLayout, Sum, UnitLayout};
use super::state::{Mode, State};

/// Advice costs a pass over every name, so a file with thousands of mistakes gets it for the first few.
const MOST_ADVISED: usize = 20;

pub struct Blueprint {
    pub tick: Period,
    pub seed: u64,
    pub ports: Vec<PortPlan>,
    pub units: Vec<UnitPlan>,
}

pub struct PortPlan {
    pub name: String,
    pub bus: Bus,
    pub paced: bool,
}

pub struct UnitPlan {
    pub name: String,
    pub model_name: String,
    pub model_version: u32,
    pub model: Box<dyn Model>,
    pub declaration: Declaration,
    pub mode: Mode,
    pub step_every: u64,
}

/// A reason why a blueprint cannot run, at one key of one unit.
#[derive(Debug)]
pub struct Flaw {
    pub unit: usize,
    pub key: String,
    pub cause: String,
    pub fix: String,
}

struct Assembly<'a> {
    plans: &'a [UnitPlan],
    layout: Layout,
    by_name: HashMap<String, SignalId>,
    /// For each unit, those that must be evaluated before it, and the key that says so.
    needs: Vec<Vec<(usize, &'a str)>>,
    flaws: Vec<Flaw>,
}

impl Blueprint {
    pub fn assemble(self) -> Result<Engine, Vec<Flaw>> {
        let layout = Assembly::new(&self).finish()?;
        let modes: Vec<Mode> = self.units.iter().map(|unit| unit.mode).collect();
        let mut state = State::new(&layout, &modes);
        for (index, _) in layout.listeners.iter().enumerate().filter(|(_, listeners)| !listeners.is_empty()) {
            state.signals.watch(SignalId(index));
        }
        let framers_of = |port: &PortLayout| {
            port.channels.iter().map(|channel| channel.protocol.framer(Direction::ToUnit)).collect()
        };
        let mut engine = Engine {
            framers: layout.ports.iter().map(framers_of).collect(),
            models: self.units.into_iter().map(|unit| unit.model).collect(),
            outbox: Some(Outbox::default()),
            layout: Arc::new(layout),
            state,
        };
        engine.pass(Time::ZERO, &mut ()).0.start();
        Ok(engine)
    }
}

impl<'a> Assembly<'a> {
    fn new(blueprint: &'a Blueprint) -> Self {
        let mut signals: Vec<SignalSpec> = Vec::new();
        let mut units = Vec::new();
        for plan in &blueprint.units {
            units.push(UnitLayout {
                name: plan.name.clone(),
                model: plan.model_name.clone(),
                wiring: Wiring { first_signal: SignalId(signals.len()), inputs: Vec::new() },
                signal_count: plan.declaration.signals.len(),
                electrical: plan.declaration.electrical,
                links: Vec::new(),
                sums: Vec::new(),
                timers: plan.declaration.timers,
                step_every: plan.step_every,
            });
            for mut signal in plan.declaration.signals.iter().cloned() {
                signal.name = format!("{}.{}", plan.name, signal.name);
                signals.push(signal);
            }
        }
        let port_layout = |port: &PortPlan| PortLayout {
            name: port.name.clone(),
            bus: port.bus,
            paced: port.paced,
            channels: Vec::new(),
        };
        Self {
            plans: &blueprint.units,
            by_name: signals
                .iter()
                .enumerate()
                .map(|(id, signal)| (signal.name.to_lowercase(), SignalId(id)))
                .collect(),
            needs: vec![Vec::new(); units.len()],
            flaws: Vec::new(),
            layout: Layout {
                tick: blueprint.tick,
                seed: blueprint.seed,
                listeners: vec![Vec::new(); signals.len()],
                signals,
                units,
                ports: blueprint.ports.iter().map(port_layout).collect(),
                order: Vec::new(),
                fingerprint: fingerprint(blueprint),
            },
        }
    }

    fn finish(mut self) -> Result<Layout, Vec<Flaw>> {
        for (unit, plan) in self.plans.iter().enumerate() {
            for link in &plan.declaration.links {
                self.attach(unit, link);
            }
            for (index, input) in plan.declaration.inputs.iter().enumerate() {
                let source = self.connect(unit, Input::at(index), input);
                self.layout.units[unit].wiring.inputs.push(source);
            }
            self.feed_sums(unit);
        }
        self.sort();
        if self.flaws.is_empty() { Ok(self.layout) } else { Err(self.flaws) }
    }

    fn flaw(&mut self, unit: usize, key: &str, cause: String, fix: impl Into<String>) {
        if !self.flaws.last().is_some_and(|flaw| flaw.unit == unit && flaw.key == key) {
            self.flaws.push(Flaw { unit, key: key.into(), cause, fix: fix.into() });
        }
    }

    fn attach(&mut self, unit: usize, spec: &LinkSpec) {
        let Some(port) = spec.port else { return };
        self.check_neighbours(unit, spec, port);
        self.check_stream(unit, spec, port);

        let channels = &mut self.layout.ports[port].channels;
        let channel =
            channels.iter().position(|channel| channel.protocol.framing() == spec.protocol.framing());
        let channel = channel.unwrap_or_else(|| {
            channels.push(Channel { protocol: spec.protocol.clone(), members: Vec::new() });
            channels.len() - 1
        });
        let links = &mut self.layout.units[unit].links;
        channels[channel].members.push(Member { unit, link: Link(links.len()) });
        links.push(LinkLayout { port, channel, address: spec.address, protocol: spec.protocol.clone() });
    }

    fn check_neighbours(&mut self, unit: usize, spec: &LinkSpec, port: usize) {
        let layout = &self.layout;
        let port_name = &layout.ports[port].name;
        let clash = layout.ports[port].members().find_map(|member| {
            let (other, name) = (layout.link(member), &layout.units[member.unit].name);
            match (spec.address, other.address) {
                (Some(own), Some(theirs))
                    if own == theirs && other.protocol.framing() == spec.protocol.framing() =>
                {
                    Some((
                        "address",
                        format!("address {own:#04X} on port `{port_name}` already belongs to `{name}`"),
                        "give each unit on a port its own `address`".to_owned(),
                    ))
                }
                (Some(_), Some(_)) => None,
                (own, _) => Some((
                    spec.key.as_str(),
                    format!("port `{port_name}` is already used by `{name}`"),
                    format!(
                        "`{}` has no address, so it needs a port to itself",
                        if own.is_none() { &layout.units[unit].name } else { name }
                    ),
                )),
            }
        });
        if let Some((key, cause, fix)) = clash {
            self.flaw(unit, key, cause, fix);
        }
    }

    fn check_stream(&mut self, unit: usize, spec: &LinkSpec, port: usize) {
        let Some((key, bytes, period)) = &spec.stream else { return };
        let PortLayout { name, bus, .. } = &self.layout.ports[port];
        let needed = (*bytes as u64 * bus.bits_per_byte()) as f64 * period.hertz();
        if needed > f64::from(bus.bit_rate) {
            let (hertz, baud) = (period.hertz(), bus.bit_rate);
            let cause = format!(
                "{bytes} bytes at {hertz} Hz need {needed:.0} baud, but port `{name}` runs at {baud}"
            );
            self.flaw(unit, key, cause, format!("raise the port's `baud`, or lower `{key}`"));
        }
    }

    fn connect(&mut self, unit: usize, line: Input<bool>, spec: &'a InputSpec) -> Option<SignalId> {
        let name = spec.source.as_ref()?;
        let fits = |signal: &SignalSpec| match spec.unit {
            Some(symbol) => signal.kind == SignalKind::Real && signal.unit == symbol,
            None => signal.kind == SignalKind::Bool,
        };
        let found = self.by_name.get(&name.to_lowercase()).copied();
        let Some(source) = found.filter(|id| fits(&self.layout.signals[id.0])) else {
            let cause = match (found, spec.unit) {
                (None, _) => format!("there is no signal `{name}`"),
                (Some(_), None) => {
                    format!("`{}` needs a true-or-false signal, which `{name}` is not", spec.key)
                }
                (Some(_), Some(symbol)) => {
                    format!("`{}` needs a signal in {symbol}, which `{name}` is not", spec.key)
                }
            };
            let fitting =
                self.layout.signals.iter().filter(|signal| fits(signal)).map(|signal| signal.name.as_str());
            let fix =
                if self.flaws.len() < MOST_ADVISED { advice(name, fitting) } else { "name another".into() };
            self.flaw(unit, &spec.key, cause, fix);
            return None;
        };

        let is_supply =
            self.layout.units[unit].electrical.is_some_and(|electrical| electrical.supply == line);
        if spec.unit.is_none() {
            let listener = if is_supply { Listener::Supply { unit } } else { Listener::Line { unit, line } };
            self.layout.listeners[source.0].push(listener);
        }
        if let Some(owner) = self.layout.owner(source).filter(|_| is_supply || spec.unit.is_some()) {
            self.needs[unit].push((owner, &spec.key));
        }
        Some(source)
    }

    fn feed_sums(&mut self, unit: usize) {
        let first = self.layout.units[unit].wiring.first_signal;
        for feed in &self.plans[unit].declaration.feeds {
            if !self.add_term(unit, feed.from.id(first), &feed.into, feed.gain) {
                let cause =
                    format!("this model adds to the sum `{}`, which the bench does not have", feed.into);
                self.flaw(unit, "model", cause, "use a plant that has it");
            }
        }
        // A supply that keeps a `load` gets the draw of each unit that it switches.
        let layout = &self.layout.units[unit];
        if let Some((supply, electrical)) = layout.supply().zip(layout.electrical) {
            let load = format!("{}.load", self.layout.signals[supply.0].name);
            self.add_term(unit, electrical.power_draw.id(first), &load, 1.0);
        }
    }

    fn add_term(&mut self, unit: usize, term: SignalId, sum_name: &str, gain: f64) -> bool {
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

    /// Each unit comes after those that it needs, and otherwise keeps its place in the file.
    fn sort(&mut self) {
        let mut waiting_for: Vec<usize> = self.needs.iter().map(Vec::len).collect();
        let mut followers = vec![Vec::new(); waiting_for.len()];
        for (unit, needs) in self.needs.iter().enumerate() {
            needs.iter().for_each(|&(needed, _)| followers[needed].push(unit));
        }
        let mut ready: BTreeSet<usize> =
            (0..waiting_for.len()).filter(|&unit| waiting_for[unit] == 0).collect();
        while let Some(unit) = ready.pop_first() {
            self.layout.order.push(unit);
            for &follower in &followers[unit] {
                waiting_for[follower] -= 1;
                if waiting_for[follower] == 0 {
                    ready.insert(follower);
                }
            }
        }
        if let Some(stuck) = waiting_for.iter().position(|&count| count > 0) {
            self.report_cycle(stuck, &waiting_for);
        }
    }

    fn report_cycle(&mut self, mut unit: usize, waiting_for: &[usize]) {
        let mut path: Vec<(usize, &str)> = Vec::new();
        while !path.iter().any(|step| step.0 == unit) {
            let Some(&(next, key)) = self.needs[unit].iter().find(|need| waiting_for[need.0] > 0) else {
                return;
            };
            path.push((unit, key));
            unit = next;
        }
        let cycle: Vec<_> = path.into_iter().skip_while(|step| step.0 != unit).collect();
        let names: Vec<&str> =
            cycle.iter().chain(&cycle[..1]).map(|step| self.plans[step.0].name.as_str()).collect();
        let &(blamed, key) = cycle.iter().find(|step| step.1 != "model").unwrap_or(&cycle[0]);
        self.flaw(
            blamed,
            key,
            format!("these units depend on each other: {}", names.join(" -> ")),
            "take one link out of the cycle",
        );
    }
}

fn fingerprint(blueprint: &Blueprint) -> u64 {
    let ports =
        blueprint.ports.iter().map(|port| format!("{} {} {}\n", port.name, port.bus.kind.name(), port.paced));
    let units = blueprint.units.iter().map(|unit| {
        let ports: Vec<_> =
            unit.declaration.links.iter().map(|link| (link.port, link.protocol.framing())).collect();
        format!("{} {} {} {ports:?}\n", unit.name, unit.model_name, unit.model_version)
    });
    Rng::new(blueprint.tick.times(1).as_nanos() as u64, &ports.chain(units).collect::<String>()).next_u64()
}
