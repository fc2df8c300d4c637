//! Ports in the assembly: their own signals, what they follow, and who may sit on them.

use std::f64::consts::TAU;
use std::time::Duration;

use flatbridge_models::quantity::{ANGULAR_RATE, FREQUENCY, TIME};
use flatbridge_models::{Bus, BusKind, Link, LinkSpec, SignalId, SignalKind, SignalSpec};

use super::{Assembly, AssemblyError, Place};
use crate::layout::{Channel, Endpoint, LinkLayout, Listener, PortLayout, Role};
use crate::{BusState, PortId, UnitId};

/// The size of Linux's 24c02 target backend, whose register pointer is one byte.
const MAX_I2C_IMAGE_LEN: usize = 256;

pub struct PortPlan {
    pub name: String,
    pub bus: Bus,
    pub paced: bool,
    pub is_virtual: bool,
    /// Whether Linux is the SPI or I2C target, and so can serve only a published image at each address.
    pub serves_images: bool,
    /// The boolean signal that is true while the flight computer has power.
    pub sense: Option<String>,
    pub role: RolePlan,
}

impl PortPlan {
    pub(super) fn is_on_front_end(&self) -> bool {
        !self.is_virtual && !self.serves_images
    }
}

/// A port's [`Role`], with the signals that it follows still as names.
pub enum RolePlan {
    Traffic,
    Target { ready_when: Option<String> },
    Controller,
    Input { drives: Option<String> },
    Output { source: Option<String>, pulse: Option<Duration> },
    Tachometer { speed: String, pulses_per_turn: f64 },
}

impl Assembly<'_> {
    /// Declares a port's own signals. Those that it follows are looked up once all are declared.
    pub(super) fn declare_port(&mut self, plan: &PortPlan) {
        let mut add = |suffix: &str, kind, unit: &str, is_settable: bool, doc: &str| {
            let mut spec = SignalSpec::new(&format!("port.{}{suffix}", plan.name), kind, unit, doc);
            spec.settable = is_settable.then_some(0.0..=1.0);
            self.declare_signal(spec)
        };
        let mut level =
            |is_settable| add("", SignalKind::Bool, "", is_settable, "Whether the line is active");
        let role = match &plan.role {
            RolePlan::Traffic => Role::Traffic {
                load: add(".load", SignalKind::Real, "", false, "Share of the time that the wire is busy"),
                errors: add(".errors", SignalKind::Integer, "", false, "Error frames, or errors of the line"),
                state: add(
                    ".state",
                    SignalKind::Choice(BusState::NAMES.map(Into::into).into()),
                    "",
                    false,
                    "Its state",
                ),
            },
            RolePlan::Target { .. } => Role::Target {
                ready: add(".ready", SignalKind::Bool, "", false, "Whether a reply is loaded"),
                ready_when: None,
                interrupt: (plan.bus.kind == BusKind::Pci).then(|| {
                    add(".interrupt", SignalKind::Bool, "", false, "Whether a board asks for service")
                }),
            },
            RolePlan::Controller => Role::Controller,
            RolePlan::Input { .. } => Role::Input {
                level: level(plan.is_virtual),
                changed_at: add(".changed_at", SignalKind::Real, TIME.si(), false, "Time of the last edge"),
                drives: None,
            },
            RolePlan::Output { source, pulse } => {
                Role::Output { level: level(source.is_none()), source: None, pulse: *pulse }
            }
            RolePlan::Tachometer { pulses_per_turn, .. } => {
                let frequency =
                    add(".frequency", SignalKind::Real, FREQUENCY.si(), false, "Pulses per second");
                Role::Tachometer { frequency, speed: frequency, pulses_per_radian: pulses_per_turn / TAU }
            }
        };
        let active = add(".active", SignalKind::Bool, "", false, "Whether the bridge drives this port");
        let (name, bus, paced) = (plan.name.clone(), plan.bus, plan.paced);
        self.layout.ports.push(PortLayout {
            name,
            bus,
            paced,
            channels: Vec::new(),
            role,
            active,
            sense: None,
            unit_powered: None,
            faces_real_units: false,
            remote: None,
            card: None,
            cards: Vec::new(),
        });
    }

    pub(super) fn connect_port(&mut self, port: PortId) {
        let (plan, place) = (&self.bench.ports[port], Place::Port(port));
        let mut line = |key, name: &Option<String>| self.find_signal(place, key, name.as_ref()?, None);
        let sense = line("sense", &plan.sense);
        let followed = match &plan.role {
            RolePlan::Target { ready_when } if plan.bus.kind == BusKind::Pci => line("ready", ready_when),
            RolePlan::Target { ready_when } => line("ready_when", ready_when),
            RolePlan::Input { drives } => line("drives", drives),
            RolePlan::Output { source, .. } => line("signal", source),
            RolePlan::Tachometer { speed, .. } => {
                self.find_signal(place, "signal", speed, Some(ANGULAR_RATE.si()))
            }
            RolePlan::Traffic | RolePlan::Controller => None,
        };
        if let (RolePlan::Input { .. }, Some(follower)) = (&plan.role, followed) {
            self.check_follower(port, follower);
        }

        let layout = &mut self.layout;
        let powered = |unit: UnitId| layout.units[unit].powered();
        // A unit's own line floats when it has no power, except for the lines that are about its power.
        let is_about_power = |unit: UnitId, source| {
            powered(unit) == Some(source)
                || layout.units[unit].real.as_ref().is_some_and(|real| real.power == Some(source))
        };
        let unit_powered = match (&plan.role, followed) {
            (RolePlan::Output { .. } | RolePlan::Tachometer { .. }, Some(source)) => {
                layout.owner(source).filter(|&unit| !is_about_power(unit, source)).and_then(powered)
            }
            _ => None,
        };
        for signal in unit_powered.iter().chain(&sense) {
            layout.listeners[signal.0].push(Listener::Activity { port });
        }
        (layout.ports[port].unit_powered, layout.ports[port].sense) = (unit_powered, sense);
        match &mut layout.ports[port].role {
            Role::Target { ready_when: slot, .. } | Role::Input { drives: slot, .. } => *slot = followed,
            Role::Output { level, source, .. } => {
                *source = followed;
                layout.listeners[level.0].push(Listener::Level { port });
                if let Some(source) = followed {
                    layout.listeners[source.0].push(Listener::Source { port });
                }
            }
            Role::Tachometer { speed, .. } => *speed = followed.unwrap_or(*speed),
            Role::Traffic { .. } | Role::Controller => {}
        }
    }

    fn check_follower(&mut self, port: PortId, follower: SignalId) {
        let signal = &self.layout.signals[follower.0];
        let is_input =
            |other: &PortLayout| matches!(other.role, Role::Input { level, .. } if level == follower);
        if signal.settable.is_none() || self.layout.ports.iter().any(is_input) {
            let error = AssemblyError::NotDrivable {
                signal: signal.name.clone(),
                port: self.layout.ports[port].name.clone(),
            };
            self.report(Place::Port(port), "drives", error);
        }
    }

    pub(super) fn attach_links(&mut self, unit: UnitId) {
        let plan = &self.bench.units[unit];
        let links = plan
            .declaration
            .links
            .iter()
            .enumerate()
            .filter_map(|(index, spec)| Some((Link(index), spec, PortId(spec.port?))));
        let backup =
            plan.declaration.links.first().zip(plan.backup_port).map(|(spec, port)| (Link(0), spec, port));
        for (model_link, spec, port) in links.chain(backup) {
            let link = Link(self.layout.units[unit].links.len());
            if plan.twin_of.is_none() {
                let conflict = self
                    .address_conflict(unit, spec, port, |other| self.can_be_told_apart(unit, other))
                    .or_else(|| self.bandwidth_conflict(spec, port))
                    .or_else(|| self.unsupported(spec, port));
                self.join(
                    Endpoint { unit, link },
                    spec,
                    port,
                    conflict
                        .map(|(key, error)| (if link == model_link { key } else { "backup_port" }, error)),
                );
            }
            self.layout.units[unit].links.push(LinkLayout {
                port,
                model_link,
                address: spec.address,
                other_addresses: spec.other_addresses.clone(),
                protocol: spec.protocol.clone(),
                image: spec.image,
                stream_period: spec.stream.as_ref().map(|stream| stream.2.times(1)),
                poll: spec.poll.clone(),
            });
        }
    }

    /// Puts each real unit on its own port, once it is known which ports the flight computer has.
    pub(super) fn check_real_ports(&mut self) {
        for (unit, plan) in self.bench.units.entries() {
            let (Some(port), Some(spec)) =
                (plan.real.as_ref().and_then(|real| real.port), plan.declaration.links.first())
            else {
                continue;
            };
            let layout = &self.layout.ports[port];
            let error = match self.bench.ports[port].role {
                _ if !layout.faces_real_units && !layout.channels.is_empty() => {
                    Some(AssemblyError::RealPortFacesFlight { port: layout.name.clone() })
                }
                RolePlan::Target { .. } => {
                    Some(AssemblyError::RealPortIsTarget { port: layout.name.clone() })
                }
                RolePlan::Controller if spec.poll.is_empty() => Some(AssemblyError::CannotPoll),
                _ => self
                    .address_conflict(unit, spec, port, |_| false)
                    .or_else(|| self.bandwidth_conflict(spec, port))
                    .map(|(_, error)| error),
            };
            self.layout.ports[port].faces_real_units = true;
            self.join(Endpoint { unit, link: Link(0) }, spec, port, error.map(|error| ("real_port", error)));
        }
    }

    fn join(&mut self, endpoint: Endpoint, spec: &LinkSpec, port: PortId, conflict: Option<Conflict>) {
        if let Some((key, error)) = conflict {
            self.report(Place::Unit(endpoint.unit), key, error);
        }
        let channels = &mut self.layout.ports[port].channels;
        match channels.iter_mut().find(|channel| channel.protocol.framing() == spec.protocol.framing()) {
            Some(channel) => channel.endpoints.push(endpoint),
            None => channels.push(Channel { protocol: spec.protocol.clone(), endpoints: vec![endpoint] }),
        }
    }

    /// `may_share` says whether another unit may have the same address.
    fn address_conflict<'s>(
        &self,
        unit: UnitId,
        spec: &'s LinkSpec,
        port: PortId,
        may_share: impl Fn(UnitId) -> bool,
    ) -> Option<Conflict<'s>> {
        let layout = &self.layout;
        let port_name = &layout.ports[port].name;
        let has_images = layout.ports[port].bus.kind.is_clocked() && self.bench.ports[port].serves_images;
        let mut rivals = layout.ports[port].endpoints().filter(|other| has_images || !may_share(other.unit));
        rivals.find_map(|endpoint| {
            let (other, name) = (layout.link(endpoint), &layout.units[endpoint.unit].name);
            match (spec.address, other.address) {
                (Some(own), Some(_)) => {
                    // I2C's general call, at address 0, is for every unit that knows it.
                    let others = spec.other_addresses.iter().copied().filter(|&address| address != 0);
                    let address =
                        [own].into_iter().chain(others).find(|&address| other.answers_at(address))?;
                    let error =
                        AssemblyError::AddressTaken { address, port: port_name.clone(), owner: name.clone() };
                    (other.protocol.framing() == spec.protocol.framing()).then_some(("address", error))
                }
                (own, _) => {
                    let unaddressed = if own.is_none() { &layout.units[unit].name } else { name };
                    let error = AssemblyError::PortTaken {
                        port: port_name.clone(),
                        other: name.clone(),
                        unaddressed: unaddressed.clone(),
                    };
                    Some((spec.key.as_str(), error))
                }
            }
        })
    }

    fn bandwidth_conflict<'s>(&self, spec: &'s LinkSpec, port: PortId) -> Option<Conflict<'s>> {
        let (key, bytes, period) = spec.stream.as_ref()?;
        let PortLayout { name, bus, .. } = &self.layout.ports[port];
        let (hertz, baud) = (period.hertz(), bus.bit_rate);
        let needed = (*bytes as u64 * bus.bits_per_byte()) as f64 * hertz;
        (needed > f64::from(baud)).then(|| {
            let (port, bytes, rate_key) = (name.clone(), *bytes, key.clone());
            (key.as_str(), AssemblyError::BaudTooLow { port, baud, needed, bytes, hertz, rate_key })
        })
    }

    /// Finds what a port cannot do for a unit, on any board.
    fn unsupported<'s>(&self, spec: &'s LinkSpec, port: PortId) -> Option<Conflict<'s>> {
        let (plan, name) = (&self.bench.ports[port], &self.bench.ports[port].name);
        let largest_image = if plan.bus.kind == BusKind::I2c { MAX_I2C_IMAGE_LEN } else { usize::MAX };
        let error = match plan.role {
            RolePlan::Controller => AssemblyError::ModelOnController { port: name.clone() },
            RolePlan::Target { .. } if !plan.serves_images || plan.bus.kind == BusKind::Pci => return None,
            RolePlan::Target { .. } if spec.image.is_none_or(|length| length > largest_image) => {
                AssemblyError::NoImage
            }
            RolePlan::Target { .. }
                if plan.bus.kind == BusKind::Spi && !self.layout.ports[port].channels.is_empty() =>
            {
                AssemblyError::OneChipSelect { port: name.clone() }
            }
            _ => return None,
        };
        Some((&spec.key, error))
    }
}

/// A mistake, and the key that it is at.
type Conflict<'a> = (&'a str, AssemblyError);
