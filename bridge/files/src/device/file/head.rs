//! Compiles `[device]` and `[failures]`.

use flatbridge_models::quantity::{POWER, TIME};
use flatbridge_models::{BusKind, Params};

use super::Compiler;
use super::keys::choose;
use crate::Table;
use crate::device::description::{Description, Kind, Message, Variable};
use crate::device::frame::Framing;
use crate::device::layout::Layout;
use crate::device::registers::Access;
use crate::device::scanner::{ParseError, parse_error};
use crate::device::slot::Source;

const KEYS: [&str; 17] = [
    "format",
    "summary",
    "bus",
    "address",
    "also_at",
    "answers",
    "broadcast",
    "step",
    "byte_order",
    "boot_time",
    "reply_delay",
    "idle_power",
    "draw",
    "safe",
    "sync",
    "read_back",
    "poll",
];
pub const BYTE_ORDERS: [(&str, bool); 4] =
    [("big", true), ("little", false), ("big-endian", true), ("little-endian", false)];
const BUSES: [BusKind; 4] = [BusKind::Uart, BusKind::Can, BusKind::Spi, BusKind::I2c];
/// The most bytes that the engine takes from one poll of a real unit.
const MAX_POLLED: usize = 160;

impl Compiler<'_> {
    pub(super) fn read_head(&mut self, table: &Table, params: &mut Params) {
        self.allow(table, &KEYS);
        self.integer(table, "format", 1..=1);
        self.scope.description.summary = self.text(table, "summary").unwrap_or_default();
        self.is_big_endian =
            self.choice(table, "byte_order", &BYTE_ORDERS).unwrap_or(!self.scope.description.format.is_smbus);
        self.scope.description.step = self.constant(table, "step", &Kind::real("s"));
        if self.scope.description.step.is_some_and(|step| !(1e-6..=60.0).contains(&step)) {
            self.reject(table, "step", "a step cannot be that long, or that short", "use from 1 us to 60 s");
        }
        let keys = [
            ("boot_time", "0 s", TIME, 86_400.0),
            ("reply_delay", "0 s", TIME, 86_400.0),
            ("idle_power", "0 W", POWER, 1e4),
        ];
        self.scope.description.electrical = keys.map(|(key, default, dimension, max)| {
            let given = self.read(table, key, |_, text| match dimension.parse(text) {
                Ok(value) if (0.0..=max).contains(&value) => Ok(text.into()),
                Ok(_) => parse_error(
                    format!("`{key}` cannot be `{text}`"),
                    format!("use from 0 to {max} {}", dimension.si()),
                ),
                Err(error) => parse_error(error.cause, error.fix),
            });
            given.unwrap_or(default.into())
        });
        self.read_buses(table);
        self.read_address(table, params);
    }

    fn read_buses(&mut self, table: &Table) {
        let possible: &[BusKind] = match self.scope.description.format.framing {
            Framing::Fixed if self.scope.description.format.is_smbus => &[BusKind::I2c],
            Framing::Fixed => &[BusKind::Uart, BusKind::I2c, BusKind::Spi],
            Framing::Csp(_) | Framing::Terminal => &[BusKind::Can, BusKind::Uart],
            Framing::Can => &[BusKind::Can],
            Framing::Registers => &[BusKind::I2c, BusKind::Spi],
            _ => &[BusKind::Uart],
        };
        let mut buses = Vec::new();
        for written in self.list(table, "bus") {
            buses.extend(self.attempt(&written.span, |_| {
                match choose(written.text.trim(), &BUSES.map(|bus| (bus.name(), bus)))? {
                    bus if possible.contains(&bus) => Ok(bus),
                    BusKind::Can => parse_error(
                        "this kind of frame does not go on CAN",
                        "write kind = \"can\" or \"csp\" under [frame]",
                    ),
                    BusKind::Spi => parse_error(
                        "this kind of frame does not go on SPI",
                        "write kind = \"fixed\" or \"registers\" under [frame]",
                    ),
                    bus => parse_error(
                        format!("this kind of frame does not go on {}", bus.name()),
                        format!("use {}", possible[0].name()),
                    ),
                }
            }));
        }
        let default = if possible[0] == BusKind::Uart { &possible[..1] } else { possible };
        self.scope.description.buses = if buses.is_empty() { default.into() } else { buses };
    }

    fn read_address(&mut self, table: &Table, params: &mut Params) {
        let device = &self.scope.description;
        let range = match device.format.framing {
            Framing::Modbus => 1..=247,
            Framing::Terminal => 0..=30,
            Framing::Csp(version) => 0..=u64::from(version.broadcast()) - 1,
            _ if device.buses.contains(&BusKind::Spi) => 0..=0xFF,
            _ if device.buses.contains(&BusKind::I2c) => 0x01..=0x77,
            _ => 0..=u64::from(u32::MAX) - 1,
        };
        let default = match device.format.framing {
            _ if device.buses == [BusKind::Spi] => Some(0),
            Framing::Modbus | Framing::Terminal => Some(1),
            _ => None,
        };
        let is_needed =
            matches!(device.format.framing, Framing::Csp(_)) || device.buses.contains(&BusKind::I2c);
        if is_needed && !table.has("address") {
            self.reject(table, "address", "this device needs an address", "add `address = N` under [device]");
        }
        if let Some(default) = self.integer(table, "address", range.clone()).or(default) {
            let address = params.integer("address", &format!("{default:#04X}"), range.clone(), "Its address");
            self.scope.description.address = Some(address as u32);
            self.scope.constants.push(("address".into(), address as f64));
        }
        self.scope.description.broadcast =
            self.integer(table, "broadcast", 0..=u32::MAX.into()).map(|it| it as u32);
    }

    pub(super) fn read_other_addresses(&mut self, table: &Table) {
        if !self.scope.description.buses.contains(&BusKind::I2c) {
            return;
        }
        for written in self.list(table, "also_at") {
            let address =
                self.attempt(&written.span, |compiler| compiler.integer_in(&written.text, 0..=0x7F));
            self.scope.description.other_addresses.extend(address.map(|address| address as u32));
        }
    }

    /// Reads the keys that are for one bus alone, once the signals that they may use are declared.
    pub(super) fn read_bus_behaviour(&mut self, device: &Table, frame: &Table) {
        let keys = [
            (device, "also_at", BusKind::I2c),
            (device, "answers", BusKind::I2c),
            (frame, "idle", BusKind::Spi),
        ];
        for (table, key, bus) in keys {
            if table.has(key) && !self.scope.description.buses.contains(&bus) {
                let cause = format!("`{key}` is only for a device on {}", bus.name());
                self.reject(table, key, cause, "remove it, or set `bus` under [device]");
            }
        }
        self.scope.description.answers = self.expression(device, "answers", "");
        self.scope.description.format.idle = self.expression(frame, "idle", "");
    }

    pub(super) fn declare_failures(&mut self, all: &Table) {
        for name in self.names(all, 64) {
            let table = all.section(name);
            self.allow(table, &["value", "unit", "about"]);
            let about = if all.has_section(name) { self.text(table, "about") } else { self.text(all, name) };
            let kind = self.quantity_kind(table, table.list("value").first());
            let failure = Some(self.constant(table, "value", &kind).unwrap_or(1.0));
            let about = about.map_or("Failure".into(), |about| format!("Failure: {about}"));
            let variable = Variable::new(&format!("fault.{name}"), kind, all.locate(name));
            self.scope.description.add(Variable { failure, about, ..variable });
        }
    }

    /// Reads `safe`, `sync`, `read_back` and `poll`: what the bridge itself sends to a real unit.
    pub(super) fn read_real_commands(&mut self, table: &Table) {
        let [safe, sync, read_back, mut poll] = ["safe", "sync", "read_back", "poll"].map(|key| {
            let list = self.list(table, key).iter();
            list.filter_map(|name| self.attempt(&name.span, |it| it.find_command(name.text.trim(), key)))
                .collect::<Vec<_>>()
        });
        let device = &mut self.scope.description;
        let length = |item: usize| match device.registers.all.get(item) {
            Some(register) => register.bytes.len() + device.registers.pointer,
            None => {
                let Message { request, answer, .. } = &device.messages[item];
                let length = |layout: &Layout| layout.length().unwrap_or(0) + device.format.tail_length();
                let clocked = request.iter().filter(|_| device.buses.contains(&BusKind::Spi));
                answer.iter().chain(clocked).map(length).sum()
            }
        };
        if !table.has("poll") && device.format.framing == Framing::Registers {
            // By default, poll the registers that carry a signal and that a read does not change.
            for (place, register) in device.registers.all.iter().enumerate() {
                let has_signal =
                    register.layout.slots.iter().any(|slot| matches!(slot.source, Source::Signal(_)));
                let is_harmless = register.access == Access::ReadOnly
                    && !register.is_changed_by_reading()
                    && register.guard.is_none();
                let fits = poll.iter().chain([&place]).map(|&item| length(item)).sum::<usize>() <= MAX_POLLED;
                if has_signal && is_harmless && fits {
                    poll.push(place);
                }
            }
        }
        let is_too_long = poll.iter().map(|&item| length(item)).sum::<usize>() > MAX_POLLED;
        let is_pointless = !poll.is_empty() && !device.buses.iter().any(|bus| bus.is_clocked());
        let is_read_anyway =
            device.format.framing == Framing::Modbus || device.buses.iter().all(|bus| bus.is_clocked());
        (device.safe, device.sync, device.read_back, device.poll) = (safe, sync, read_back, poll);
        let is_blind = table.has("read_back") && !is_read_anyway && !reads_back_safe_command(device);
        if is_blind {
            let fix = "name a message whose reply has a signal that the safe command carries, or that its `do` always sets to a constant";
            self.reject(table, "read_back", "these replies show nothing that `safe` sets", fix);
        } else if is_read_anyway && table.has("read_back") {
            let cause = "on Modbus the written registers are read back, and on SPI and I2C the poll is used";
            self.reject(table, "read_back", cause, "remove `read_back`");
        }
        if is_pointless {
            self.reject(table, "poll", "only units on SPI and I2C are polled", "remove `poll`");
        } else if is_too_long {
            self.reject(table, "poll", format!("these come to more than {MAX_POLLED} bytes"), "poll fewer");
        }
    }

    fn find_command(&self, name: &str, key: &str) -> Result<usize, ParseError> {
        let (device, is_read) = (&self.scope.description, key == "poll" || key == "read_back");
        let registers = device
            .registers
            .all
            .iter()
            .map(|it| (&*it.name, it.memory.is_none() && (is_read || it.access.takes_writes())));
        let messages = device.messages.iter().map(|it| {
            (
                &*it.name,
                it.request.is_some()
                    && (!is_read
                        || it.answer.as_ref().is_some_and(|it| key != "poll" || it.length().is_some())),
            )
        });
        let usable = registers.chain(messages).enumerate().filter(|(_, (_, is_usable))| *is_usable);
        let usable: Vec<_> = usable.map(|(place, (name, _))| (name, place)).collect();
        choose(name, &usable).map_err(|ParseError { fix, .. }| {
            ParseError::new(
                format!("there is no `{name}` that could be {}", if is_read { "read" } else { "sent" }),
                fix,
            )
        })
    }
}

fn reads_back_safe_command(device: &Description) -> bool {
    let signals = |layout: &Option<Layout>| -> Vec<usize> {
        let slots = layout.iter().flat_map(|layout| &layout.slots);
        slots
            .filter_map(|slot| if let Source::Signal(signal) = slot.source { Some(signal) } else { None })
            .collect()
    };
    let messages =
        |list: &[usize]| -> Vec<_> { list.iter().filter_map(|&item| device.messages.get(item)).collect() };
    let reported: Vec<_> =
        messages(&device.read_back).iter().flat_map(|message| signals(&message.answer)).collect();
    let is_seen = |message: &&Message| {
        let assigned = message.constant_assignments().map(|assignment| assignment.0);
        signals(&message.request).into_iter().chain(assigned).any(|signal| reported.contains(&signal))
    };
    device.safe.is_empty() || messages(&device.safe).iter().any(is_seen)
}
