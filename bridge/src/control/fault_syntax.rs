//! Reading `TARGET KIND [OPTION=VALUE...]`, and refusing what a port cannot produce.

// A new kind of fault must get an arm of its own, and not be taken for another.
#![deny(clippy::wildcard_enum_match_arm)]

use std::time::Duration;

use flatbridge_engine::{
    BitChange, Condition, Effect, Fault, FrameFault, Layout, Pattern, PerPort, PortFault, PortId,
    SignalFault, Trigger, UnitFault, UnitId,
};
use flatbridge_models::quantity::{Dimension, POWER, RATIO};
use flatbridge_models::suggest::advice;
use flatbridge_models::{BusKind, Direction, Frame, SignalId, SignalKind, Time};
use flatbridge_runtime::ports::{Backing, Options, PortConfig};

use super::ShellError;
use super::condition::{IS_EQUAL, split_comparison};
use super::fault_kinds::{self, FaultKind, OnFrame, OnPort, OnSignal, OnUnit};
use super::signals::{one_signal, parse_value};
use super::words::Words;

const MAX_VALUE: f64 = 1e12;

/// The kinds of fault for such a thing as `target` is, for advice. Some may not work on it.
pub fn kinds_for<'a>(layout: &'a Layout, target: &str) -> Vec<&'a str> {
    let mut kinds = Vec::new();
    if let Some(unit) = layout.find_unit(target) {
        kinds.extend(fault_kinds::names(|kind| matches!(kind, FaultKind::Unit(_) | FaultKind::Frame(_))));
        kinds.extend(own_failures(layout, unit).map(|own| own.0));
    }
    if find_port(layout, target).is_some() {
        kinds.extend(fault_kinds::names(|kind| matches!(kind, FaultKind::Port(_))));
    } else if layout.find_signal(target).is_some() {
        kinds.extend(fault_kinds::names(|kind| matches!(kind, FaultKind::Signal(_))));
    }
    kinds
}

/// The failure modes that a unit's model declares: the name, signal and default value of each.
fn own_failures(layout: &Layout, unit: UnitId) -> impl Iterator<Item = (&str, SignalId, f64)> {
    layout.units[unit].signals().filter_map(|id| {
        let spec = &layout.signals[id.0];
        Some((spec.name.rsplit('.').next()?, id, spec.failure?))
    })
}

fn find_port(layout: &Layout, target: &str) -> Option<PortId> {
    layout.find_port(target.strip_prefix("port.").unwrap_or(target))
}

/// A fault's text, split into its parts.
struct Parts {
    target: Option<String>,
    kind: Option<String>,
    is_optional: bool,
    options: Words,
}

impl Parts {
    fn of(text: &str) -> Self {
        let mut options = Words::split(text);
        let (target, kind) = (options.next(), options.next());
        // The flag goes first, or it would be taken for the unit of measure in `count=3 optional`.
        let is_optional = options.flag("optional");
        options.join_units_of_measure();
        Self { target, kind, is_optional, options }
    }
}

/// Whether the fault is marked as one that need not fire. The engine does not know, since it acts the same.
pub fn is_optional(text: &str) -> bool {
    Parts::of(text).is_optional
}

/// Whether the fault has a `rate` with which it may or may not fire.
pub fn is_left_to_chance(text: &str) -> bool {
    matches!(Parts::of(text).options.quantity("rate", RATIO), Ok(Some(rate)) if rate > 0.0 && rate < 1.0)
}

/// Reads every fault that was ever accepted, since stored benches hold them. A new one goes through
/// [`read_fault`](super::fault_check::read_fault).
pub fn parse_fault(layout: &Layout, ports: &PerPort<PortConfig>, text: &str) -> Result<Fault, ShellError> {
    let Parts { target: Some(target), kind: Some(kind), options: mut words, .. } = Parts::of(text) else {
        return Err(ShellError::usage("usage: fault add TARGET KIND [OPTION=VALUE...] [optional]"));
    };
    let kind = match kind.to_lowercase().replace('_', "-").as_str() {
        "brown-out" => "brownout".into(),
        "stuck" if find_port(layout, &target).is_some() => {
            format!("stuck-{}", words.option("value").unwrap_or("high-or-low".into()))
        }
        other => other.to_owned(),
    };
    let mut reader = Reader { layout, ports, kind: &kind, trigger: read_trigger(layout, &mut words)?, words };
    let effect = reader.effect(&target)?;
    if let Some(extra) = reader.words.next() {
        return Err(ShellError::usage(format!("`{kind}` does not take `{extra}`; see `help fault`")));
    }
    let mut trigger = reader.trigger;
    if effect.unit().is_none() && (trigger.nth.is_some() || trigger.pattern.is_some()) {
        return Err(ShellError::usage(
            "`nth` and `match` count a unit's frames, so they do not go with a fault on a port",
        ));
    }
    if trigger.count.is_some()
        && !effect.is_per_message()
        && trigger.duration.is_none()
        && trigger.when.is_none()
        && !matches!(effect, Effect::Unit(_, UnitFault::StuckSda { clocks: Some(_) }))
    {
        return Err(ShellError::usage(format!(
            "`{kind}` fires once each time that it starts, so `count` needs `for` or `when` to end it"
        )));
    }
    if trigger.nth.is_some()
        && trigger.duration.is_none()
        && matches!(effect, Effect::Frame(..))
        && effect.is_per_message()
    {
        trigger.count.get_or_insert(1);
    }
    Ok(Fault { effect, trigger })
}

fn read_trigger(layout: &Layout, words: &mut Words) -> Result<Trigger, ShellError> {
    let direction = match words.option("dir").map(|typed| typed.to_lowercase()).as_deref() {
        None | Some("out") => Direction::FromUnit,
        Some("in") => Direction::ToUnit,
        Some(other) => return Err(ShellError::usage(format!("`dir` cannot be `{other}`; use in or out"))),
    };
    let mut at_least_one = |key: &str| match words.integer(key)? {
        Some(0) => Err(ShellError::usage(format!("`{key}` counts from 1"))),
        count => Ok(count),
    };
    let (nth, count) = (at_least_one("nth")?, at_least_one("count")?);
    let rate = words.quantity("rate", RATIO)?;
    if rate.is_some_and(|rate| !(0.0..=1.0).contains(&rate)) {
        return Err(ShellError::usage("`rate` is a probability, from 0 to 1"));
    }
    Ok(Trigger {
        at: Time::ZERO + words.duration("at")?.unwrap_or_default(),
        after: words.duration("after")?.unwrap_or_default(),
        when: words.option("when").map(|typed| read_condition(layout, &typed)).transpose()?,
        pattern: words.option("match").map(|typed| read_pattern(&typed)).transpose()?,
        duration: words.duration("for")?.map(|span| span.max(Duration::from_micros(1))),
        reads_requests: true,
        direction,
        nth,
        rate,
        count,
    })
}

fn read_condition(layout: &Layout, typed: &str) -> Result<Condition, ShellError> {
    let (name, holds_if, value) = split_comparison(typed).unwrap_or((typed, IS_EQUAL, "true"));
    let signal = one_signal(layout, name)?;
    Ok(Condition {
        signal,
        holds_if,
        value: parse_value(&layout.signals[signal.0], value).map_err(ShellError::usage)?,
    })
}

pub fn read_pattern(typed: &str) -> Result<Pattern, ShellError> {
    let digits = typed.replace(' ', "");
    let byte = |pair: &[u8]| match pair {
        b"??" => Some(None),
        [_, _] => u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok().map(Some),
        _ => None,
    };
    let pattern = match digits.as_bytes().chunks(2).map(byte).collect::<Option<Vec<_>>>() {
        Some(bytes) => bytes[..].try_into().ok().map(Pattern::Bytes),
        None => typed.try_into().ok().map(Pattern::Word),
    };
    pattern.filter(|_| !digits.is_empty()).ok_or_else(|| {
        ShellError::usage("`match` takes up to 16 bytes like 2011??15, or a word that `dump` shows")
    })
}

struct Reader<'a> {
    layout: &'a Layout,
    ports: &'a PerPort<PortConfig>,
    kind: &'a str,
    words: Words,
    trigger: Trigger,
}

impl Reader<'_> {
    fn effect(&mut self, target: &str) -> Result<Effect, ShellError> {
        let (layout, kind) = (self.layout, self.kind);
        let (unit, port) = (layout.find_unit(target), find_port(layout, target));
        let built_in = fault_kinds::find(kind).map(|spec| spec.kind);
        let is_on_frames = matches!(built_in, Some(FaultKind::Frame(_))) || kind.contains("crc");
        // A unit and its port may have the same name, so the kind decides which is meant.
        let effect = match (built_in, unit, port) {
            (Some(FaultKind::Port(kind)), _, Some(port)) => {
                Some(Effect::Port(port, self.port_fault(kind, port)?))
            }
            (Some(FaultKind::Frame(kind)), Some(unit), _) => {
                Some(Effect::Frame(unit, self.frame_fault(kind, unit)?))
            }
            (Some(FaultKind::Unit(kind)), Some(unit), _) => {
                Some(Effect::Unit(unit, self.unit_fault(kind, unit)?))
            }
            (Some(FaultKind::Signal(kind)), None, None) => {
                let (unit, signal) = self.signal(target)?;
                Some(Effect::Signal(unit, signal, self.signal_fault(kind, signal)?))
            }
            (Some(FaultKind::Port(_) | FaultKind::Signal(_)) | None, Some(unit), _) => {
                self.own_failure(unit)?.map(|fault| Effect::Unit(unit, fault))
            }
            (_, None, Some(port)) if is_on_frames => {
                return Err(ShellError::failed(if layout.ports[port].bus.kind == BusKind::Can {
                    "a CAN controller cannot send a broken frame, such as one with a bad CRC; to spoil the packets inside, name a unit"
                } else {
                    "frame and bit faults go by a unit's protocol, so name a unit on that port"
                }));
            }
            (_, None, Some(_)) => None,
            // An unknown target is reported in preference to an unknown kind.
            (_, None, None) => self.signal(target).map(|_| None)?,
        };
        effect.ok_or_else(|| {
            ShellError::usage(format!(
                "`{target}` has no fault `{kind}`; {}",
                advice(kind, kinds_for(layout, target))
            ))
        })
    }

    /// Finds the signal `target`, and the unit that reports it.
    fn signal(&self, target: &str) -> Result<(UnitId, SignalId), ShellError> {
        let layout = self.layout;
        if !target.contains('.') {
            let names = layout
                .units
                .iter()
                .filter(|unit| unit.is_device())
                .map(|unit| &*unit.name)
                .chain(layout.ports.iter().map(|port| &*port.name));
            return Err(ShellError::failed(format!(
                "there is no unit or port `{target}`; {}",
                advice(target, names)
            )));
        }
        let signal = one_signal(layout, target)?;
        let reporter = layout.owner(signal).filter(|&unit| layout.units[unit].real.is_some());
        reporter.map(|unit| (unit, signal)).ok_or_else(|| {
            ShellError::failed(format!(
                "no unit reports `{target}`; name a sensor's own signal, or change the truth with `set`"
            ))
        })
    }

    fn needed<T>(&self, value: Option<T>, example: &str) -> Result<T, ShellError> {
        value.ok_or_else(|| ShellError::usage(format!("`{}` needs {example}", self.kind)))
    }

    fn time(&mut self, default: Option<Duration>) -> Result<Duration, ShellError> {
        let time = self.words.duration("time")?.or(self.words.duration("value")?).or(default);
        self.needed(
            time.filter(|time| (Duration::from_micros(1)..=Duration::from_secs(3600)).contains(time)),
            "a time from 1 us to 1 h, like time=20ms",
        )
    }

    fn value(&mut self, dimension: &Dimension) -> Result<Option<f64>, ShellError> {
        match self.words.quantity("value", dimension)? {
            Some(value) if value.abs() > MAX_VALUE => Err(ShellError::usage("`value` is at most 1e12")),
            value => Ok(value),
        }
    }

    /// For a fault that ends by itself: its duration is `time`, or else `for`, or else `default`.
    fn brief(&mut self, default: Duration) -> Result<(), ShellError> {
        self.trigger.duration = Some(self.time(Some(self.trigger.duration.unwrap_or(default)))?);
        Ok(())
    }

    fn unit_fault(&mut self, kind: OnUnit, unit: UnitId) -> Result<UnitFault, ShellError> {
        Ok(match kind {
            OnUnit::Dead => own_failures(self.layout, unit)
                .find(|own| self.layout.signals[own.1.0].means_dead)
                .map_or(UnitFault::Unpowered, |(_, signal, value)| UnitFault::Own { signal, value }),
            OnUnit::Hang => UnitFault::Hang,
            OnUnit::Reset => self.brief(Duration::from_micros(1)).map(|()| UnitFault::Reset)?,
            OnUnit::Brownout => self.brief(Duration::from_millis(100)).map(|()| UnitFault::Unpowered)?,
            OnUnit::Overcurrent => {
                let watts = self.value(POWER)?.or(Some(10.0)).filter(|&watts| watts > 0.0);
                UnitFault::Overcurrent { watts: self.needed(watts, "a power above zero, like value=5W")? }
            }
            OnUnit::StuckSda => {
                self.require_virtual_bus(unit, BusKind::I2c)?;
                let clocks = match self.words.option("clocks").map(|typed| typed.to_lowercase()).as_deref() {
                    None => Some(9),
                    Some("never") => None,
                    Some(typed) => {
                        let clocks = typed.parse().ok().filter(|clocks| (1..=1024).contains(clocks));
                        Some(self.needed(clocks, "`clocks` from 1 to 1024, or clocks=never")?)
                    }
                };
                UnitFault::StuckSda { clocks }
            }
            OnUnit::StuckMiso => {
                self.require_virtual_bus(unit, BusKind::Spi)?;
                match self.words.option("level").map(|typed| typed.to_lowercase()).as_deref() {
                    None | Some("low") => UnitFault::StuckMiso { is_high: false },
                    Some("high") => UnitFault::StuckMiso { is_high: true },
                    Some(other) => {
                        return Err(ShellError::usage(format!(
                            "`level` cannot be `{other}`; use low or high"
                        )));
                    }
                }
            }
        })
    }

    fn require_virtual_bus(&self, unit: UnitId, bus: BusKind) -> Result<(), ShellError> {
        let (name, kind) = (&self.layout.units[unit].name, self.kind);
        let port = self.layout.units[unit].links.first().map(|link| &self.ports[link.port]);
        match port.filter(|port| port.bus.kind == bus) {
            None => Err(ShellError::failed(format!(
                "`{kind}` is a fault of {}, which `{name}` is not on",
                bus.name()
            ))),
            Some(port) if port.backing.own_device().is_some() => Err(ShellError::failed(format!(
                "on real SPI and I2C the kernel drives the wires, so `{kind}` needs a virtual port or a front end"
            ))),
            Some(_) => Ok(()),
        }
    }

    /// These two act on what the flight computer writes, whatever `dir` says.
    fn handshake_fault(&mut self, unit: UnitId, fault: FrameFault) -> Result<FrameFault, ShellError> {
        self.trigger.direction = Direction::ToUnit;
        self.require_virtual_bus(unit, BusKind::I2c).map(|()| fault)
    }

    /// Returns `None` if the unit's model declares no failure mode of this name.
    fn own_failure(&mut self, unit: UnitId) -> Result<Option<UnitFault>, ShellError> {
        let found = own_failures(self.layout, unit).find(|own| own.0.replace('_', "-") == self.kind);
        let Some((_, signal, default)) = found else { return Ok(None) };
        let dimension = Dimension::of_symbol(&self.layout.signals[signal.0].unit).unwrap_or(RATIO);
        Ok(Some(UnitFault::Own { signal, value: self.value(dimension)?.unwrap_or(default) }))
    }

    fn signal_fault(&mut self, kind: OnSignal, signal: SignalId) -> Result<SignalFault, ShellError> {
        let spec = &self.layout.signals[signal.0];
        let is_number = matches!(spec.kind, SignalKind::Real | SignalKind::Integer);
        let dimension = Dimension::of_symbol(&spec.unit).unwrap_or(RATIO);
        Ok(match kind {
            OnSignal::Dropout => SignalFault::Stuck(Some(0.0)),
            OnSignal::Scale => SignalFault::Scale(self.size(RATIO)?),
            OnSignal::Stuck if is_number => SignalFault::Stuck(self.value(dimension)?),
            OnSignal::Stuck => {
                let value = self.words.option("value").map(|typed| parse_value(spec, &typed));
                SignalFault::Stuck(value.transpose().map_err(ShellError::usage)?)
            }
            OnSignal::Bias | OnSignal::Drift | OnSignal::Noise | OnSignal::Spike if !is_number => {
                return Err(ShellError::failed(format!(
                    "`{}` is not a number, so it can only be stuck or drop out",
                    spec.name
                )));
            }
            OnSignal::Bias => SignalFault::Bias(self.size(dimension)?),
            OnSignal::Drift => SignalFault::Drift(self.size(dimension)?),
            OnSignal::Noise => SignalFault::Noise(self.size(dimension)?),
            OnSignal::Spike => {
                if self.trigger.rate.is_none() {
                    self.trigger.count.get_or_insert(1);
                }
                SignalFault::Bias(self.size(dimension)?)
            }
        })
    }

    fn size(&mut self, dimension: &Dimension) -> Result<f64, ShellError> {
        let value = self.value(dimension)?;
        self.needed(value, "a size, like value=0.01")
    }

    fn frame_fault(&mut self, kind: OnFrame, unit: UnitId) -> Result<FrameFault, ShellError> {
        let link = self.layout.units[unit]
            .links
            .first()
            .ok_or_else(|| ShellError::failed("that unit is on no bus, so it has no frames"))?;
        let port = &self.ports[link.port];
        if port.forbids_stretching() && port.backing.device().is_some() {
            return Err(ShellError::failed(
                "with stretch = false a front end answers before the bridge sees the frame; use `stuck-sda`, or a fault on a signal or on the unit",
            ));
        }
        let fault = match kind {
            OnFrame::Drop => FrameFault::Drop,
            OnFrame::Delay => FrameFault::Delay(self.time(None)?),
            OnFrame::Jitter => FrameFault::Jitter(self.time(None)?),
            OnFrame::Duplicate => FrameFault::Duplicate,
            OnFrame::Reorder => FrameFault::Reorder(self.time(Some(Duration::from_secs(1)))?),
            OnFrame::Truncate => FrameFault::Truncate(self.words.integer("length")?),
            OnFrame::Garbage => FrameFault::Garbage,
            OnFrame::Babble => FrameFault::Babble(
                self.time(Some(Duration::from_millis(10)))?.max(Duration::from_micros(100)),
            ),
            OnFrame::Stretch => {
                let time = self.time(None)?;
                return self.handshake_fault(unit, FrameFault::Stretch(time));
            }
            OnFrame::Nack => {
                let byte = self.words.integer("byte")?.or(Some(1)).filter(|&byte| byte < Frame::CAPACITY);
                let byte = self.needed(byte, "a byte from 0 to 1023, like byte=2")?;
                return self.handshake_fault(unit, FrameFault::Nack { byte });
            }
            OnFrame::Flip => self.bit_fault(BitChange::Flip)?,
            OnFrame::Set => self.bit_fault(BitChange::Set)?,
            OnFrame::Clear => self.bit_fault(BitChange::Clear)?,
            OnFrame::BitErrors => {
                let (repairs, rate) = (self.repairs_checksum()?, self.trigger.rate.take());
                FrameFault::BitErrors {
                    rate: self.needed(rate, "a chance for each bit, like rate=1e-4")?,
                    repairs,
                }
            }
        };
        let is_in_place = matches!(
            fault,
            FrameFault::Drop | FrameFault::Garbage | FrameFault::Bit { .. } | FrameFault::BitErrors { .. }
        );
        match port.bus.kind.is_clocked() {
            true if port.backing.own_device().is_some() && port.bus.kind != BusKind::Pci => {
                Err(ShellError::failed(
                    "on real SPI and I2C the kernel answers, and no frame passes the bridge; use a fault on a signal or on the unit",
                ))
            }
            true if matches!(port.backing, Backing::FrontEnd { .. }) && port.bus.kind == BusKind::Spi => {
                Err(ShellError::failed(
                    "on SPI a front end answers before the bridge sees the frame; use `stuck-miso`, or a fault on a signal or on the unit",
                ))
            }
            true if !is_in_place => Err(ShellError::failed(format!(
                "`{}` cannot happen on SPI, I2C or PCI, where the controller decides when bytes move and how many",
                self.kind
            ))),
            _ => Ok(fault),
        }
    }

    fn repairs_checksum(&mut self) -> Result<bool, ShellError> {
        match self.words.option("crc").map(|typed| typed.to_lowercase()).as_deref() {
            None | Some("keep") => Ok(false),
            Some("fix") => Ok(true),
            Some(other) => Err(ShellError::usage(format!("`crc` cannot be `{other}`; use keep or fix"))),
        }
    }

    fn bit_fault(&mut self, change: BitChange) -> Result<FrameFault, ShellError> {
        let repairs = self.repairs_checksum()?;
        let place = self
            .words
            .integer("byte")?
            .filter(|&byte| byte < Frame::CAPACITY)
            .zip(self.words.integer::<u8>("bit")?.filter(|&bit| bit < 8));
        let (byte, bit) =
            self.needed(place, "a byte from 0 to 1023 and a bit from 0 to 7, like byte=4 bit=2")?;
        Ok(FrameFault::Bit { change, byte, bit, repairs })
    }

    fn port_fault(&mut self, kind: OnPort, port: PortId) -> Result<PortFault, ShellError> {
        match (kind, &self.ports[port].options) {
            (OnPort::Cut, Options::Tachometer { .. }) => {
                Err(ShellError::failed("a tachometer follows its signal; use `dropout` on that"))
            }
            (OnPort::Cut, _) => Ok(PortFault::Cut),
            (OnPort::Glitch, Options::Gpio(_)) => {
                self.brief(Duration::from_micros(100)).map(|()| PortFault::Invert)
            }
            (OnPort::StuckHigh, Options::Gpio(line)) => Ok(PortFault::Stuck(!line.active_low)),
            (OnPort::StuckLow, Options::Gpio(line)) => Ok(PortFault::Stuck(line.active_low)),
            (OnPort::Glitch | OnPort::StuckHigh | OnPort::StuckLow, _) => Err(ShellError::failed(format!(
                "only a gpio port can have `{}`: the pins of a bus belong to its controller. Use `cut`",
                self.kind
            ))),
        }
    }
}
