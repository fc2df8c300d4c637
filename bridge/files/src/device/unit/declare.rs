//! Declares a unit to its bench, and builds the requests that the bridge itself sends to a real one.

use std::sync::Arc;

use flatbridge_models::protocols::mil1553::Terminal;
use flatbridge_models::{Bus, BusKind, Direction, Fields, Frame, Link, Protocol, Setup};

use super::behaviour::{period, span};
use super::delegation::MAX_KEPT_LEN;
use super::spinning::Waits;
use super::{Plan, Progress, State, Unit, terminal};
use crate::device::buffer::{BufferKind, Buffers};
use crate::device::command_bus::CommandBus;
use crate::device::description::{Description, Dynamics, Message, Variable};
use crate::device::expression::{Expression, Leaf, Reader};
use crate::device::frame::{Framing, can};
use crate::device::layout::Layout;
use crate::device::message_protocol::MessageProtocol;
use crate::device::modbus::{self, Modbus};
use crate::device::registers::{Access, RegisterBus};
use crate::device::splitters::Ruler;
use crate::device::statement::Action;

impl Unit {
    pub fn build(device: Description, setup: &mut Setup) -> Self {
        let (device, mut protocol) = (Arc::new(device), None);
        let mut link_protocol: Option<Arc<dyn Protocol>> = None;
        let (terminal, link) = if device.format.framing == Framing::Terminal {
            let messages = protocol.insert(MessageProtocol::new(&device, BusKind::Uart));
            let (decoder, known) = (terminal::decoder(messages.clone()), terminal::vocabulary(messages));
            let (terminal, link) =
                Terminal::declare(setup, &device.buses, device.address.unwrap_or(0) as u8, decoder, known);
            if let Some(variable) = device.variables.iter().find(|variable| setup.has_signal(&variable.name))
            {
                setup.params.reject(
                    "model",
                    format!("every terminal has a signal `{}`", variable.name),
                    "rename the file's",
                );
            }
            (Some(terminal), link)
        } else {
            let link = setup.link("port", &device.buses, |params, bus| {
                // A device on both buses states its I2C address, so on SPI its chip select defaults to 0.
                let is_selected =
                    bus.kind == BusKind::Spi && device.buses.len() > 1 && !params.has("address");
                let address = if is_selected { Some(0) } else { device.address };
                let messages = protocol.insert(MessageProtocol::new(&device, bus.kind));
                let (chosen, address): (Arc<dyn Protocol>, _) = match device.format.framing {
                    Framing::Registers => (Arc::new(RegisterBus(device.clone(), bus.kind)), address),
                    Framing::Modbus => (Arc::new(Modbus(device.clone())), address),
                    _ if bus.kind == BusKind::Spi || device.format.is_smbus => {
                        let (description, messages) = (device.clone(), messages.clone());
                        (Arc::new(CommandBus { description, messages, bus: bus.kind }), address.or(Some(0)))
                    }
                    _ => (Arc::new(messages.clone()), messages.address),
                };
                (link_protocol.insert(chosen).clone(), address)
            });
            (None, link)
        };
        let [boot_time, reply_delay, idle_power] = &device.electrical;
        setup.electrical(boot_time, reply_delay, idle_power);

        // On SPI and I2C the model answers for a real unit, so it must not overwrite what that has reported.
        let is_polled = setup.bus(link).is_some_and(|bus| bus.kind.is_clocked());
        let declare = |(variable, is_result): (&Variable, bool)| {
            let mut spec = variable.spec();
            spec.is_result = is_result && is_polled;
            setup.declare(spec)
        };
        let signals: Vec<_> = device.variables.iter().zip(results(&device)).map(declare).collect();
        for (variable, &signal) in device.variables.iter().zip(&signals) {
            if let Some(sum) = &variable.adds_to {
                setup.feed_alike(signal, sum);
            }
        }
        setup.reports(&reported_signals(&device));
        let moves = |&signal: &usize| match &device.variables[signal].dynamics {
            None => device.variables[signal].noise > 0.0,
            Some(dynamics) => !matches!(dynamics, Dynamics::Equals(_)),
        };
        setup.keeps_by_position(stateful_messages(&device).into_iter().chain(rings(&device)).collect());
        declare_buffers(&device, setup);
        if let Some(step) = device.step {
            setup.steps_every(span(step));
        }
        let protocol: MessageProtocol = protocol.expect("declaring the link chose its protocol");
        let plan = Plan {
            link_protocol: link_protocol.unwrap_or_else(|| Arc::new(protocol.clone())),
            protocol,
            waits: Waits::new(&device),
            linear_size: Default::default(),
            bus: setup.bus(link).map_or(device.buses[0], |bus| bus.kind),
            link,
            terminal,
            signals,
            inputs: device
                .externals
                .iter()
                .map(|input| setup.any_input(input.key(), &input.name, !input.is_ordered))
                .collect(),
            timers: (0..=device.cycles.len()).map(|_| setup.timer()).collect(),
            handler_timers: (device.handlers().filter(|(_, message)| is_timer(message)))
                .map(|(place, _)| (place, setup.timer()))
                .collect(),
            moving: (0..device.variables.len()).filter(moves).collect(),
            triggered: (0..device.messages.len())
                .filter(|&it| device.messages[it].trigger.is_some())
                .collect(),
            device,
        };
        match setup.bus(link) {
            _ if plan.bus.is_clocked() => plan.declare_clocked(setup, link),
            Some(bus) => plan.declare_traffic(setup, link, bus),
            None => {}
        }
        let program = plan.device.program.as_ref();
        let kept = program.map(|_| Vec::with_capacity(MAX_KEPT_LEN));
        if let Some(program) = program {
            setup.delegates_to(plan.describe_program(program));
        }
        let (cells, buffers) = (vec![0; plan.device.cells], Buffers::new(&plan.device.buffers));
        Self { state: State { progress: Progress::default(), cells, buffers, kept }, plan }
    }
}

/// For each signal: whether the device rewrites it by itself, with no request.
fn results(device: &Description) -> Vec<bool> {
    let mut results: Vec<_> = device.variables.iter().map(Variable::is_computed).collect();
    let rules = device.messages.iter().filter(|it| it.request.is_none() && it.damaged.is_none());
    let of_modes = device.modes.iter().flat_map(|mode| &mode.on_entry);
    for statement in rules.flat_map(|rule| &rule.actions).chain(of_modes) {
        if let Action::Set { targets, .. } = &statement.action {
            results[targets.clone()].fill(true);
        }
    }
    results
}

/// The memory for undeclared registers comes last, and is not the users' to fill.
fn declare_buffers(device: &Description, setup: &mut Setup) {
    for plan in &device.buffers[..device.registers.undeclared.unwrap_or(device.buffers.len())] {
        let buffer = setup.buffer(&plan.name, plan.size, &plan.about);
        if let Some(file) = &plan.file {
            setup.fills_from(buffer, file);
        }
    }
    if device.buffers.iter().any(|plan| plan.is_retained) {
        setup.memory_file();
    }
}

/// The signals that go into a reply, an unsolicited message or a register that can be read.
fn reported_signals(device: &Description) -> Vec<&str> {
    let readable = device.registers.all.iter().filter(|register| register.access != Access::WriteOnly);
    let answers = device.messages.iter().filter_map(Message::output);
    let signals = answers.chain(readable.map(|register| &register.layout)).flat_map(Layout::signals_read);
    let idle = device.format.idle.iter().flat_map(Expression::leaves).filter_map(Leaf::signal);
    let signals = signals.chain(idle).chain(device.sampled.iter().copied());
    let mut names: Vec<_> = signals.map(|signal| device.variables[signal].name.as_str()).collect();
    if device.format.framing == Framing::Terminal {
        names.extend(["vector", "service_request"]);
    }
    names
}

/// A queue or a file would be misread at any other size.
fn rings(device: &Description) -> impl Iterator<Item = String> {
    let rings = device.buffers.iter().filter(|buffer| buffer.kind != BufferKind::Memory);
    rings.map(|buffer| format!("{} of {} bytes", buffer.name, buffer.size))
}

fn is_timer(message: &Message) -> bool {
    message.handler.is_some_and(|handler| handler.is_timer)
}

/// The messages that own a cell or a timer, which are handed out in the file's order.
fn stateful_messages(device: &Description) -> Vec<String> {
    let is_periodic = |index| device.cycles.iter().any(|cycle| cycle.messages.contains(&index));
    let counts = |message: &Message| {
        [&message.request, &message.answer, &message.damaged].into_iter().flatten().any(Layout::has_counter)
    };
    let messages = device.messages.iter().enumerate();
    let stateful = messages.filter(|&(index, message)| {
        message.trigger.is_some() || is_timer(message) || counts(message) || is_periodic(index)
    });
    stateful.map(|(_, message)| message.name.clone()).collect()
}

impl Plan {
    fn declare_traffic(&self, setup: &mut Setup, link: Link, bus: Bus) {
        let Description { messages, cycles, format, .. } = &*self.device;
        let delays = messages.iter().filter_map(|message| message.delay.as_ref()?.constant());
        setup.works_for(span(delays.fold(0.0, f64::max)));

        // Only unconditional messages with a fixed period count towards the port's load.
        let (mut bytes_per_second, mut shortest) = (0.0, f64::INFINITY);
        for (cycle, seconds) in cycles.iter().filter_map(|cycle| Some((cycle, cycle.seconds.constant()?))) {
            let certain =
                cycle.messages.iter().map(|&message| &messages[message]).filter(|it| it.guard.is_none());
            for layout in certain.filter_map(|message| message.answer.as_ref()) {
                bytes_per_second += (layout.length().unwrap_or(0) + format.tail_length()) as f64 / seconds;
                shortest = shortest.min(seconds);
            }
        }
        if shortest.is_finite() {
            setup.streams(link, "port", 0, period(shortest));
        }
        let needed = bytes_per_second * bus.bits_per_byte() as f64;
        if bus.kind == BusKind::Uart && needed > f64::from(bus.bit_rate) {
            let cause =
                format!("what it streams needs {needed:.0} baud, but its port runs at {}", bus.bit_rate);
            setup.params.reject("port", cause, "raise the port's `baud`, or have it send less often");
        }

        let is_fd =
            |layout: &Layout| can::unflatten(&layout.write(&|_| 0.0, None)).is_some_and(|frame| frame.fd);
        let mut sent =
            messages.iter().filter(|_| format.framing == Framing::Can && bus.data_bit_rate.is_none());
        if let Some(message) = sent.find(|message| message.answer.as_ref().is_some_and(is_fd)) {
            let cause = format!("`{}` is a CAN FD frame, and this port is classic CAN", message.name);
            setup.params.reject("port", cause, "give the port a `data_bitrate`");
        }
    }

    fn declare_clocked(&self, setup: &mut Setup, link: Link) {
        let (device, map) = (&self.device, &self.device.registers);
        for &address in device.other_addresses.iter().filter(|_| self.bus == BusKind::I2c) {
            setup.also_answers_at(link, address);
        }
        for &item in &device.poll {
            let (request, length) = self.poll(item);
            let delay = device
                .messages
                .get(item)
                .filter(|_| !self.has_registers() && self.bus == BusKind::I2c)
                .and_then(|it| it.delay.as_ref()?.constant());
            match delay {
                Some(delay) => {
                    setup.polls(link, &request, 0, span(delay));
                    setup.polls(link, &[], length, span(0.0));
                }
                None => setup.polls(
                    link,
                    &request,
                    length - if self.bus == BusKind::Spi { request.len() } else { 0 },
                    span(0.0),
                ),
            }
        }
        let polled = || device.poll.iter().map(|&register| &map.all[register]);
        let always_answers_alike = device.other_addresses.is_empty() && device.answers.is_none();
        match self.bus {
            _ if !self.has_registers() || !map.is_linear() => {}
            BusKind::I2c
                if (map.width, map.pointer, map.ignored_bits) == (1, 1, 0) && always_answers_alike =>
            {
                setup.publishes(
                    link,
                    map.end(),
                    "reading a register has no effect, and a write acts a moment late",
                );
            }
            BusKind::Spi if let Some(first) = polled().next() => {
                let end = polled().map(|register| register.bytes.end).fold(first.bytes.end, usize::max);
                let lacks = format!("every transfer is answered as a read from `{}`", first.name);
                setup.publishes(link, (map.pointer + end - first.bytes.start).min(Frame::CAPACITY), &lacks);
            }
            _ => {}
        }
    }

    /// The request that sends this message, or writes this register.
    pub fn command(&self, item: usize, read: Reader) -> Frame {
        let (device, map) = (&self.device, &self.device.registers);
        if !self.has_registers() {
            let content = device.messages[item].request.as_ref().map(|layout| layout.write(read, None));
            let request = self.protocol.seal(content.unwrap_or_default(), Direction::ToUnit);
            return if self.terminal.is_some() {
                terminal::command(device.address.unwrap_or(0) as u8, &request)
            } else {
                request
            };
        }
        let register = &map.all[item];
        let contents = register.layout.write(read, None);
        match device.format.framing {
            Framing::Modbus => {
                modbus::write_request(device.address.unwrap_or(0) as u8, register.bytes.start / 2, &contents)
            }
            _ => map.select(self.bus, register, false).put(&contents).clone(),
        }
    }

    /// The request that reads this message or register, and the length of what comes back.
    pub fn poll(&self, item: usize) -> (Frame, usize) {
        let (device, map) = (&self.device, &self.device.registers);
        if !self.has_registers() {
            let length = device.messages[item].answer.as_ref().and_then(|layout| layout.length());
            let request = self.command(item, &|_| 0.0);
            let skipped = if self.bus == BusKind::Spi { request.len() } else { 0 };
            return (request, skipped + length.unwrap_or(0) + device.format.tail_length());
        }
        let request = map.select(self.bus, &map.all[item], true);
        let length = map.all[item].bytes.len() + if self.bus == BusKind::Spi { request.len() } else { 0 };
        (request, length)
    }

    pub fn interpret(&self, request: &[u8], reply: &[u8], fields: &mut Fields) {
        let frame = reply.get(if self.bus == BusKind::Spi { request.len() } else { 0 }..).unwrap_or_default();
        if self.has_registers() || self.protocol.damage(frame, Direction::FromUnit).is_none() {
            self.link_protocol.decode_reply(request, reply, fields);
        }
    }
}
