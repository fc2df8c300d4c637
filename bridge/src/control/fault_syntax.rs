//! Reading `TARGET KIND [OPTION=VALUE...]`, and refusing what a port cannot produce.

use std::time::Duration;

use flatbridge_engine::{
    BitChange, Condition, Effect, Fault, FrameFault, Layout, Pattern, PerPort, PortFault, PortId,
    SignalFault, Trigger, UnitFault, UnitId,
};
use flatbridge_models::quantity::{Dimension, POWER, RATIO};
use flatbridge_models::suggest::advice;
use flatbridge_models::{BusKind, Direction, Frame, SignalId, SignalKind, Time};
use flatbridge_runtime::ports::{Options, PortConfig};

use super::Refusal;
use super::condition::{IS_EQUAL, split_comparison};
use super::signals::{one_signal, parse_value};
use super::words::Words;

const UNIT_KINDS: [&str; 5] = ["dead", "hang", "reset", "brownout", "overcurrent"];
const SIGNAL_KINDS: [&str; 7] = ["stuck", "bias", "drift", "scale", "noise", "spike", "dropout"];
const FRAME_KINDS: [&str; 12] = [
    "drop",
    "delay",
    "jitter",
    "duplicate",
    "reorder",
    "truncate",
    "garbage",
    "babble",
    "flip",
    "set",
    "clear",
    "ber",
];
pub const PORT_KINDS: [&str; 4] = ["cut", "stuck-high", "stuck-low", "glitch"];
const MAX_VALUE: f64 = 1e12;

/// The kinds of fault that `target` can have, for advice and for Tab.
pub fn kinds_for<'a>(layout: &'a Layout, target: &str) -> Vec<&'a str> {
    let mut kinds = Vec::new();
    if let Some(unit) = layout.find_unit(target) {
        kinds.extend(
            UNIT_KINDS.into_iter().chain(FRAME_KINDS).chain(own_failures(layout, unit).map(|own| own.0)),
        );
    }
    if find_port(layout, target).is_some() {
        kinds.extend(PORT_KINDS);
    } else if layout.find_signal(target).is_some() {
        kinds.extend(SIGNAL_KINDS);
    }
    kinds
}

fn own_failures(layout: &Layout, unit: UnitId) -> impl Iterator<Item = (&str, SignalId, f64)> {
    layout.units[unit].signals().filter_map(|id| {
        let spec = &layout.signals[id.0];
        Some((spec.name.rsplit('.').next()?, id, spec.failure?))
    })
}

fn find_port(layout: &Layout, target: &str) -> Option<PortId> {
    layout.find_port(target.strip_prefix("port.").unwrap_or(target))
}

pub fn parse_fault(layout: &Layout, ports: &PerPort<PortConfig>, text: &str) -> Result<Fault, Refusal> {
    let mut words = Words::split(text);
    words.join_units_of_measure();
    let (Some(target), Some(kind)) = (words.next(), words.next()) else {
        return Err(Refusal::usage("usage: fault add TARGET KIND [OPTION=VALUE...]"));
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
        return Err(Refusal::usage(format!("`{kind}` does not take `{extra}`; see `help fault`")));
    }
    let mut trigger = reader.trigger;
    if effect.unit().is_none() && (trigger.nth.is_some() || trigger.pattern.is_some()) {
        return Err(Refusal::usage(
            "`nth` and `match` count a unit's frames, so they do not go with a fault on a port",
        ));
    }
    if trigger.count.is_some()
        && !effect.is_per_message()
        && trigger.duration.is_none()
        && trigger.when.is_none()
    {
        return Err(Refusal::usage(format!(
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

fn read_trigger(layout: &Layout, words: &mut Words) -> Result<Trigger, Refusal> {
    let direction = match words.option("dir").map(|typed| typed.to_lowercase()).as_deref() {
        None | Some("out") => Direction::FromUnit,
        Some("in") => Direction::ToUnit,
        Some(other) => return Err(Refusal::usage(format!("`dir` cannot be `{other}`; use in or out"))),
    };
    let mut at_least_one = |key: &str| match words.integer(key)? {
        Some(0) => Err(Refusal::usage(format!("`{key}` counts from 1"))),
        count => Ok(count),
    };
    let (nth, count) = (at_least_one("nth")?, at_least_one("count")?);
    let rate = words.quantity("rate", RATIO)?;
    if rate.is_some_and(|rate| !(0.0..=1.0).contains(&rate)) {
        return Err(Refusal::usage("`rate` is a probability, from 0 to 1"));
    }
    Ok(Trigger {
        at: Time::ZERO + words.duration("at")?.unwrap_or_default(),
        after: words.duration("after")?.unwrap_or_default(),
        when: words.option("when").map(|typed| read_condition(layout, &typed)).transpose()?,
        pattern: words.option("match").map(|typed| read_pattern(&typed)).transpose()?,
        duration: words.duration("for")?.map(|span| span.max(Duration::from_micros(1))),
        direction,
        nth,
        rate,
        count,
    })
}

fn read_condition(layout: &Layout, typed: &str) -> Result<Condition, Refusal> {
    let (name, holds_if, value) = split_comparison(typed).unwrap_or((typed, IS_EQUAL, "true"));
    let signal = one_signal(layout, name)?;
    Ok(Condition {
        signal,
        holds_if,
        value: parse_value(&layout.signals[signal.0], value).map_err(Refusal::usage)?,
    })
}

pub fn read_pattern(typed: &str) -> Result<Pattern, Refusal> {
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
        Refusal::usage("`match` takes up to 16 bytes like 2011??15, or a word that `dump` shows")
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
    fn effect(&mut self, target: &str) -> Result<Effect, Refusal> {
        let (layout, kind) = (self.layout, self.kind);
        let (unit, port) = (layout.find_unit(target), find_port(layout, target));
        if let Some(port) = port.filter(|_| PORT_KINDS.contains(&kind)) {
            return Ok(Effect::Port(port, self.port_fault(port)?));
        }
        if let Some(unit) = unit {
            if FRAME_KINDS.contains(&kind) {
                return Ok(Effect::Frame(unit, self.frame_fault(unit)?));
            } else if let Some(fault) = self.unit_fault(unit)? {
                return Ok(Effect::Unit(unit, fault));
            }
        } else if let Some(port) = port.filter(|_| FRAME_KINDS.contains(&kind) || kind.contains("crc")) {
            return Err(Refusal::failed(match layout.ports[port].bus.kind {
                BusKind::Can => {
                    "a CAN controller cannot send a broken frame, such as one with a bad CRC; to spoil the packets inside, name a unit"
                }
                _ => "frame and bit faults go by a unit's protocol, so name a unit on that port",
            }));
        } else if port.is_none() {
            let signal = self.signal(target)?;
            if SIGNAL_KINDS.contains(&kind) {
                return Ok(Effect::Signal(signal.0, signal.1, self.signal_fault(signal.1)?));
            }
        }
        Err(Refusal::usage(format!(
            "`{target}` has no fault `{kind}`; {}",
            advice(kind, kinds_for(layout, target))
        )))
    }

    /// A signal that some unit reports, and that unit.
    fn signal(&self, target: &str) -> Result<(UnitId, SignalId), Refusal> {
        let layout = self.layout;
        if !target.contains('.') {
            let names = layout
                .units
                .iter()
                .filter(|unit| unit.is_device())
                .map(|unit| &*unit.name)
                .chain(layout.ports.iter().map(|port| &*port.name));
            return Err(Refusal::failed(format!(
                "there is no unit or port `{target}`; {}",
                advice(target, names)
            )));
        }
        let signal = one_signal(layout, target)?;
        let reporter = layout.owner(signal).filter(|&unit| layout.units[unit].real.is_some());
        reporter.map(|unit| (unit, signal)).ok_or_else(|| {
            Refusal::failed(format!(
                "no unit reports `{target}`; name a sensor's own signal, or change the truth with `set`"
            ))
        })
    }

    fn needed<T>(&self, value: Option<T>, example: &str) -> Result<T, Refusal> {
        value.ok_or_else(|| Refusal::usage(format!("`{}` needs {example}", self.kind)))
    }

    fn time(&mut self, default: Option<Duration>) -> Result<Duration, Refusal> {
        let time = self.words.duration("time")?.or(self.words.duration("value")?).or(default);
        self.needed(
            time.filter(|time| (Duration::from_micros(1)..=Duration::from_secs(3600)).contains(time)),
            "a time from 1 us to 1 h, like time=20ms",
        )
    }

    fn value(&mut self, dimension: &Dimension) -> Result<Option<f64>, Refusal> {
        match self.words.quantity("value", dimension)? {
            Some(value) if value.abs() > MAX_VALUE => Err(Refusal::usage("`value` is at most 1e12")),
            value => Ok(value),
        }
    }

    /// It happens and is over, so `for` is how long that takes.
    fn brief(&mut self, default: Duration) -> Result<(), Refusal> {
        self.trigger.duration = Some(self.time(Some(self.trigger.duration.unwrap_or(default)))?);
        Ok(())
    }

    fn unit_fault(&mut self, unit: UnitId) -> Result<Option<UnitFault>, Refusal> {
        Ok(Some(match self.kind {
            "dead" => UnitFault::Unpowered,
            "hang" => UnitFault::Hang,
            "reset" => self.brief(Duration::from_micros(1)).map(|()| UnitFault::Reset)?,
            "brownout" => self.brief(Duration::from_millis(100)).map(|()| UnitFault::Unpowered)?,
            "overcurrent" => {
                let watts = self.value(POWER)?.or(Some(10.0)).filter(|&watts| watts > 0.0);
                UnitFault::Overcurrent { watts: self.needed(watts, "a power above zero, like value=5W")? }
            }
            kind => {
                let Some((_, signal, usual)) =
                    own_failures(self.layout, unit).find(|own| own.0.replace('_', "-") == kind)
                else {
                    return Ok(None);
                };
                let dimension = Dimension::of_symbol(&self.layout.signals[signal.0].unit).unwrap_or(RATIO);
                UnitFault::Own { signal, value: self.value(dimension)?.unwrap_or(usual) }
            }
        }))
    }

    fn signal_fault(&mut self, signal: SignalId) -> Result<SignalFault, Refusal> {
        let spec = &self.layout.signals[signal.0];
        let value = match (self.kind, &spec.kind) {
            ("dropout", _) => return Ok(SignalFault::Stuck(Some(0.0))),
            ("scale", _) => self.value(RATIO)?,
            (_, SignalKind::Real | SignalKind::Integer) => {
                self.value(Dimension::of_symbol(&spec.unit).unwrap_or(RATIO))?
            }
            ("stuck", _) => self
                .words
                .option("value")
                .map(|typed| parse_value(spec, &typed))
                .transpose()
                .map_err(Refusal::usage)?,
            _ => {
                return Err(Refusal::failed(format!(
                    "`{}` is not a number, so it can only be stuck or drop out",
                    spec.name
                )));
            }
        };
        if self.kind == "stuck" {
            return Ok(SignalFault::Stuck(value));
        }
        if self.kind == "spike" && self.trigger.rate.is_none() {
            self.trigger.count.get_or_insert(1);
        }
        let value = self.needed(value, "a size, like value=0.01")?;
        Ok(match self.kind {
            "drift" => SignalFault::Drift(value),
            "scale" => SignalFault::Scale(value),
            "noise" => SignalFault::Noise(value),
            _ => SignalFault::Bias(value),
        })
    }

    fn frame_fault(&mut self, unit: UnitId) -> Result<FrameFault, Refusal> {
        let link = self.layout.units[unit]
            .links
            .first()
            .ok_or_else(|| Refusal::failed("that unit is on no bus, so it has no frames"))?;
        let port = &self.ports[link.port];
        let fault = match self.kind {
            "drop" => FrameFault::Drop,
            "delay" => FrameFault::Delay(self.time(None)?),
            "jitter" => FrameFault::Jitter(self.time(None)?),
            "duplicate" => FrameFault::Duplicate,
            "reorder" => FrameFault::Reorder(self.time(Some(Duration::from_secs(1)))?),
            "truncate" => FrameFault::Truncate(self.words.integer("length")?),
            "garbage" => FrameFault::Garbage,
            "babble" => FrameFault::Babble(
                self.time(Some(Duration::from_millis(10)))?.max(Duration::from_micros(100)),
            ),
            _ => self.bit_fault()?,
        };
        let is_in_place = matches!(
            fault,
            FrameFault::Drop | FrameFault::Garbage | FrameFault::Bit { .. } | FrameFault::BitErrors { .. }
        );
        match port.bus.kind.is_clocked() {
            true if port.backing.device().is_some() && port.bus.kind != BusKind::Pci => Err(Refusal::failed(
                "on real SPI and I2C the kernel answers, and no frame passes the bridge; use a fault on a signal or on the unit",
            )),
            true if !is_in_place => Err(Refusal::failed(format!(
                "`{}` cannot happen on SPI, I2C or PCI, where the controller decides when bytes move and how many",
                self.kind
            ))),
            _ => Ok(fault),
        }
    }

    fn bit_fault(&mut self) -> Result<FrameFault, Refusal> {
        let repairs = match self.words.option("crc").map(|typed| typed.to_lowercase()).as_deref() {
            None | Some("keep") => false,
            Some("fix") => true,
            Some(other) => return Err(Refusal::usage(format!("`crc` cannot be `{other}`; use keep or fix"))),
        };
        let change = match self.kind {
            "flip" => BitChange::Flip,
            "set" => BitChange::Set,
            "clear" => BitChange::Clear,
            _ => {
                let rate = self.trigger.rate.take();
                return Ok(FrameFault::BitErrors {
                    rate: self.needed(rate, "a chance for each bit, like rate=1e-4")?,
                    repairs,
                });
            }
        };
        let place = self
            .words
            .integer("byte")?
            .filter(|&byte| byte < Frame::CAPACITY)
            .zip(self.words.integer::<u8>("bit")?.filter(|&bit| bit < 8));
        let (byte, bit) =
            self.needed(place, "a byte from 0 to 1023 and a bit from 0 to 7, like byte=4 bit=2")?;
        Ok(FrameFault::Bit { change, byte, bit, repairs })
    }

    fn port_fault(&mut self, port: PortId) -> Result<PortFault, Refusal> {
        match (self.kind, &self.ports[port].options) {
            ("cut", Options::Tachometer { .. }) => {
                Err(Refusal::failed("a tachometer follows its signal; use `dropout` on that"))
            }
            ("cut", _) => Ok(PortFault::Cut),
            ("glitch", Options::Gpio(_)) => {
                self.brief(Duration::from_micros(100)).map(|()| PortFault::Invert)
            }
            (kind, Options::Gpio(line)) => Ok(PortFault::Stuck((kind == "stuck-high") != line.active_low)),
            (kind, _) => Err(Refusal::failed(format!(
                "only a gpio port can have `{kind}`: the pins of a bus belong to its controller. Use `cut`"
            ))),
        }
    }
}
