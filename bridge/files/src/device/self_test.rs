//! Checking a device file, and running the `[[tests]]` in it on a bench of its own, in virtual time.

use std::sync::Arc;
use std::time::Duration;

use flatbridge_engine::{Command, Engine, Monitored, Output, Parcel, PortId, UnitId};
use flatbridge_models::protocols::mil1553::{Burst, words};
use flatbridge_models::suggest::advice;
use flatbridge_models::{BusKind, Direction, Frame, Params, Protocol, Registry, Setup, SignalId, Time, Wire};

use super::buffer::Buffers;
use super::description::{Description, Kind};
use super::expression::{Expression, Leaf};
use super::file::{self, Compiler};
use super::frame::{Framing, can};
use super::scanner::{ParseError, Parsed, byte_pattern, bytes, parse_error};
use super::{Checked, LoadBench};
use crate::text::{hex, number};
use crate::{Diagnostics, FileError, Source, Span, Table};

const FIX: &str = "correct the device, or the test";
const PORT: PortId = PortId(0);
const UNIT: UnitId = UnitId(0);
const TICK: Duration = Duration::from_millis(1);
const MAX_TESTS: usize = 1000;
/// The limit on all tests' virtual time together.
const MAX_TOTAL_SECONDS: f64 = 7200.0;

struct Test {
    set: Vec<(Setting, Span)>,
    /// On I2C: the address to use, if not the unit's own.
    address: Option<u32>,
    is_refused: bool,
    wait: Duration,
    send: Option<Pattern>,
    expect: Option<Pattern>,
    within: Duration,
    holds: Vec<(Expression, Span)>,
}

enum Setting {
    Signal(usize, f64),
    Buffer(usize, Vec<u8>),
}

struct Pattern {
    bytes: Vec<Option<u8>>,
    is_open: bool,
    span: Span,
}

impl Pattern {
    /// Parses a test's `send` or `expect`. A CAN frame is written as candump writes it.
    fn parse(text: &str, is_can: bool, span: Span) -> Parsed<Self> {
        let (is_open, text) = text.strip_suffix("...").map_or((false, text), |front| (true, front));
        let bytes = match text.split_once('#').filter(|_| is_can) {
            Some((id, data)) => u32::from_str_radix(id.trim(), 16).ok().and_then(|number| {
                let key = number | if id.trim().len() > 3 { can::EXTENDED } else { 0 };
                let data = byte_pattern(data.strip_prefix('#').map_or(Some(data), |fd| fd.get(1..))?)?;
                Some(key.to_be_bytes().map(Some).into_iter().chain(data).collect())
            }),
            None => byte_pattern(text).filter(|bytes| !is_can || bytes.is_empty()),
        };
        match bytes.filter(|bytes: &Vec<_>| bytes.len() <= Frame::CAPACITY) {
            Some(bytes) => Ok(Self { bytes, is_open, span }),
            None if is_can => parse_error(format!("`{text}` is no CAN frame"), "write it like \"123#01 02\""),
            None => parse_error(
                format!("`{text}` is not a frame's bytes"),
                "write them like \"AA 55 ??\", and text like \"'OK'\"",
            ),
        }
    }

    fn matches(&self, bytes: &[u8]) -> bool {
        (bytes.len() == self.bytes.len() || (self.is_open && bytes.len() > self.bytes.len()))
            && self.bytes.iter().zip(bytes).all(|(wanted, byte)| wanted.is_none_or(|wanted| wanted == *byte))
    }
}

pub fn check(source: &Source, registry: &Registry, load_bench: LoadBench) -> Result<Checked, FileError> {
    let parse = || Table::parse(&mut Diagnostics::new(source));
    let root = parse()?;
    check_plant_names(Compiler::run(source, &root, false)?, registry)?;
    let mut compiler = Compiler::run(source, &root, true)?;
    let tests = read_tests(&mut compiler);
    for buffer in compiler.scope.description.buffers.clone() {
        if let Some(file) = buffer.file.filter(|file| !std::path::Path::new(file).is_file()) {
            let table = root.section("buffers").section(&buffer.name);
            compiler.reject(
                table,
                "file",
                format!("there is no file {file}"),
                "a path begins at this file's folder",
            );
        }
    }
    let Compiler { scope, mut diagnostics, .. } = compiler;
    diagnostics.checkpoint()?;

    let (device, mut registry) = (scope.description, registry.clone());
    registry.add("under-test", super::VERSION, "", file::builder(source, parse()?, true));
    let mut bench = TestBench::new(&device, &registry, load_bench)?;
    for test in tests.iter() {
        bench.run(test, &mut diagnostics);
    }
    Ok(diagnostics.checkpoint().map_or_else(Checked::Failed, |()| {
        let buses: Vec<_> = device.buses.iter().map(|bus| bus.name()).collect();
        let (things, count) = match device.registers.all.len() {
            0 => ("messages", device.messages.len()),
            count => ("registers", count),
        };
        let checks_nothing = |test: &Test| test.expect.is_none() && test.holds.is_empty() && !test.is_refused;
        let verdict = match !tests.is_empty() && tests.iter().all(checks_nothing) {
            true => "tests with no `expect` or `holds`, which show nothing",
            false => "tests passed",
        };
        Checked::Passed(format!(
            "ok: device {} on {}, {things}: {count}, {verdict}: {}",
            device.name,
            buses.join(" or "),
            tests.len()
        ))
    }))
}

/// Checks the plant signals that the device names. Other units' signals can be checked only in a bench.
fn check_plant_names(mut compiler: Compiler, registry: &Registry) -> Result<(), FileError> {
    let Some(plant) = registry.find("spacecraft") else { return Ok(()) };
    let mut params = Params::default();
    let mut setup = Setup::new(&mut params, &[]);
    plant.build(&mut setup);
    let signals: Vec<_> =
        setup.finish().signals.into_iter().map(|it| (format!("plant.{}", it.name), it.is_sum)).collect();
    let device = &compiler.scope.description;
    let read = device.externals.iter().map(|input| (&input.name, &input.span, false));
    let fed = device
        .variables
        .iter()
        .filter_map(|variable| Some((variable.adds_to.as_ref()?, &variable.span, true)));
    for (name, span, must_be_sum) in
        read.chain(fed).filter(|(name, ..)| name.to_lowercase().starts_with("plant."))
    {
        let known = signals.iter().filter(|signal| signal.1 || !must_be_sum).map(|signal| &*signal.0);
        if !known.clone().any(|known| known.eq_ignore_ascii_case(name)) {
            let what = if must_be_sum { "sum" } else { "signal" };
            compiler.diagnostics.add(
                span.clone(),
                format!("the plant has no {what} `{name}`"),
                advice(name, known),
            );
        }
    }
    compiler.diagnostics.checkpoint()
}

fn read_tests(compiler: &mut Compiler) -> Vec<Test> {
    let (root, mut total) = (compiler.root, 0.0);
    if root.has_section("tests") || !root.list("tests").is_empty() || root.rows("tests").len() > MAX_TESTS {
        compiler.reject(
            root,
            "tests",
            "these tests cannot be read",
            format!("begin each with `[[tests]]`, up to {MAX_TESTS} times"),
        );
    }
    let (is_can, known) = (
        compiler.scope.description.format.framing == Framing::Can,
        compiler.scope.description.variables.len(),
    );
    let read = |table: &Table| {
        compiler
            .allow(table, &["set", "wait", "address", "nack", "send", "expect", "within", "holds", "about"]);
        let [wait, within] = [("wait", 0.0), ("within", 1.0)].map(|(key, default)| {
            let seconds = compiler.constant(table, key, &Kind::real("s")).unwrap_or(default);
            total += seconds.abs();
            if seconds < 0.0 || total > MAX_TOTAL_SECONDS {
                compiler.reject(
                    table,
                    key,
                    "a test cannot take this long",
                    format!("keep all of them within {MAX_TOTAL_SECONDS} s"),
                );
            }
            Duration::from_secs_f64(seconds.clamp(0.0, MAX_TOTAL_SECONDS))
        });
        let [send, expect] = ["send", "expect"]
            .map(|key| compiler.read(table, key, |_, text| Pattern::parse(text, is_can, table.locate(key))));
        let set = compiler.list(table, "set").iter().filter_map(|line| {
            compiler.attempt(&line.span, |compiler| {
                let scope = &mut compiler.scope;
                let Some((name, value)) = line.text.split_once('=') else {
                    return parse_error("this sets nothing", "write `SIGNAL = VALUE`");
                };
                if let Some(buffer) = scope.description.buffer(name.trim()) {
                    return Ok((Setting::Buffer(buffer, bytes(value)?), line.span.clone()));
                }
                let Expression::Leaf(Leaf::Signal(signal)) = scope.expression(name, None)? else {
                    return Err(scope.unknown(name.trim()));
                };
                let variable = &scope.description.variables[signal];
                if variable.is_computed() && variable.failure.is_none() {
                    return parse_error(
                        format!("`{}` is computed", variable.name),
                        "set what it is computed from",
                    );
                }
                Ok((
                    Setting::Signal(signal, scope.constant(value, Some(variable.kind.clone()))?),
                    line.span.clone(),
                ))
            })
        });
        let set = set.collect();
        let holds = compiler.list(table, "holds").iter().filter_map(|line| {
            Some((
                compiler.attempt(&line.span, |compiler| compiler.scope.expression(&line.text, None))?,
                line.span.clone(),
            ))
        });
        let holds = holds.collect();
        let address = compiler.integer(table, "address", 0..=0x7F).map(|address| address as u32);
        let is_refused = compiler.flag(table, "nack").unwrap_or(false);
        Test { holds, address, is_refused, set, wait, send, expect, within }
    };
    let tests = root.rows("tests").iter().map(read).collect();
    for unknown in &compiler.scope.description.variables[known..] {
        compiler.diagnostics.add(
            unknown.span.clone(),
            format!("the device never reads `{}`", unknown.name),
            "check the name",
        );
    }
    tests
}

/// The frames that the unit has sent.
#[derive(Default)]
struct Frames(Vec<Frame>);

impl Output for Frames {
    fn transmit(&mut self, _: PortId, _: Wire) {}

    fn on_traffic(&mut self, _: Time, _: PortId, direction: Direction, seen: Monitored) {
        if let (Direction::FromUnit, Monitored::Frame { bytes, .. }) = (direction, seen) {
            self.0.push(bytes.into());
        }
    }
}

struct TestBench<'a> {
    device: &'a Description,
    engine: Engine,
    protocol: Arc<dyn Protocol>,
}

impl<'a> TestBench<'a> {
    fn new(device: &'a Description, registry: &Registry, load_bench: LoadBench) -> Result<Self, FileError> {
        let port = match device.buses[0] {
            BusKind::Uart => "baud = 20e6",
            BusKind::Can => "data_bitrate = 8e6",
            _ => "",
        };
        let text = format!(
            "[ports.port]\nkind = '{}'\npacing = false\n{port}\n[units.unit]\nmodel = 'under-test'\nport = 'port'\n[plant]\nstep_every = 1000",
            device.buses[0].name()
        );
        let mut engine = load_bench(&Source::new("its test bench", &text), registry)?;
        let unit = &engine.layout().units[UNIT];
        let (protocol, boot_time) =
            (unit.links[0].protocol.clone(), unit.electrical.map(|it| it.boot_time).unwrap_or_default());
        // Stop just before the boot ends, so that the first test sees what the unit sends on booting.
        engine.advance(Time::ZERO + boot_time.saturating_sub(Duration::from_nanos(1)), &mut ());
        Ok(Self { device, engine, protocol })
    }

    fn signal(&self, signal: usize) -> SignalId {
        let name = &self.device.variables[signal].name;
        self.engine.layout().signal_of(UNIT, name).expect("the unit has each signal of its description")
    }

    fn run(&mut self, test: &Test, diagnostics: &mut Diagnostics) {
        let mut frames = Frames::default();
        self.engine.advance(self.engine.now() + Duration::from_nanos(1), &mut frames);
        for (setting, span) in &test.set {
            let (commands, cause) = match setting {
                Setting::Signal(signal, value) => {
                    (vec![Command::Set(self.signal(*signal), *value)], "the signal did not keep this value")
                }
                Setting::Buffer(buffer, bytes) => {
                    let parcels = Parcel::split(UNIT, &self.device.buffers[*buffer].name, bytes);
                    (parcels.map(Command::Send).collect(), "the buffer has no room for these bytes")
                }
            };
            if commands.into_iter().any(|command| self.engine.execute(command, &mut frames).is_err()) {
                diagnostics.add(span.clone(), cause, "check its limits");
            }
        }
        if !test.wait.is_zero() {
            self.engine.advance(self.engine.now() + test.wait, &mut ());
        }
        if !test.wait.is_zero() || test.send.is_some() {
            frames.0.clear();
        }
        let outcome = match self.device.buses[0].is_clocked() {
            true => self.transact(test),
            false => self.exchange(test, frames),
        };
        if let (Err(ParseError { cause, fix }), Some(pattern)) =
            (outcome, test.expect.as_ref().or(test.send.as_ref()))
        {
            diagnostics.add(pattern.span.clone(), cause, fix);
        }
        let mut buffers = Buffers::new(&self.device.buffers);
        if !test.holds.is_empty() {
            buffers
                .memories
                .iter_mut()
                .zip(self.engine.memories())
                .for_each(|(copy, (_, memory))| copy.load(memory.bytes()));
        }
        let read = |leaf| match leaf {
            Leaf::Signal(signal) | Leaf::Reported(signal) => self.engine.get(self.signal(signal)),
            Leaf::Byte(buffer, place) => buffers.get(buffer, place).into(),
            Leaf::Time => self.engine.now().seconds(),
            _ => 0.0,
        };
        let is_false = |value: f64| value == 0.0 || value.is_nan();
        for (condition, span) in
            test.holds.iter().filter(|(condition, _)| is_false(condition.evaluate(&read)))
        {
            let shown = |leaf| {
                let Leaf::Signal(signal) = leaf else { return None };
                let (variable, value) = (&self.device.variables[signal], read(leaf));
                let word = variable.kind.words().get(value as usize).map(|word| word.0.clone());
                Some(format!("{} is {}", variable.name, word.unwrap_or_else(|| number(value))))
            };
            let values: Vec<_> = condition.leaves().into_iter().filter_map(shown).collect();
            let cause = format!("this does not hold: {}", values.join(", "));
            diagnostics.add(span.clone(), cause.trim_end_matches([':', ' ']), FIX);
        }
    }

    /// Builds the request for a test's `send`, in which `??` stands for a checksum byte.
    fn request(&self, pattern: &Pattern, unwrapped: Option<Frame>) -> Frame {
        let bytes: Vec<_> = pattern.bytes.iter().map(|byte| byte.unwrap_or(0)).collect();
        let mut frame = unwrapped.unwrap_or_else(|| Frame::from(&*bytes));
        if pattern.bytes.contains(&None) {
            self.protocol.repair(&mut frame, Direction::ToUnit);
        }
        frame
    }

    fn transact(&mut self, test: &Test) -> Parsed<()> {
        let mut written =
            test.send.as_ref().map(|send| self.request(send, None).to_vec()).unwrap_or_default();
        let skipped = if self.device.buses[0] == BusKind::Spi { written.len() } else { 0 };
        let mut read = vec![0; skipped + test.expect.as_ref().map_or(0, |expect| expect.bytes.len())];
        written.resize(if self.device.buses[0] == BusKind::Spi { read.len() } else { written.len() }, 0);
        if written.len() + read.len() > 0 {
            let address = test.address.or(self.engine.layout().units[UNIT].links[0].address).unwrap_or(0);
            let is_acknowledged = self.engine.transact(PORT, address, &written, &mut read, &mut ());
            if !is_acknowledged && !test.is_refused && self.device.can_refuse() {
                return parse_error("it did not acknowledge", "correct the device, or add `nack = true`");
            } else if is_acknowledged && test.is_refused {
                return parse_error("it acknowledged", FIX);
            }
        }
        match &test.expect {
            Some(expect) if !expect.matches(&read[skipped..]) => {
                parse_error(format!("it gave {}", hex(&read[skipped..])), FIX)
            }
            _ => Ok(()),
        }
    }

    fn exchange(&mut self, test: &Test, mut frames: Frames) -> Parsed<()> {
        if let Some(send) = &test.send {
            // Bytes that end with a delimiter are already framed for the wire, so unwrap them first.
            let (mut framer, mut unwrapped) = (self.protocol.framer(Direction::ToUnit), None);
            for byte in &send.bytes {
                unwrapped = None;
                framer.feed(Wire::Bytes(&[byte.unwrap_or(1)]), &mut |frame, _| {
                    unwrapped = Some(Frame::from(frame))
                });
            }
            let is_delimited = matches!(
                self.device.format.framing,
                Framing::Slip | Framing::Cobs | Framing::Delimited { .. } | Framing::Csp(_)
            );
            let is_delimited = is_delimited || self.device.format.stuffing.is_some();
            let mut request = self.request(send, unwrapped.filter(|_| is_delimited));
            if self.device.format.framing == Framing::Terminal {
                request = Burst::write(0, words(&request));
            }
            if let (Framing::Can, 13..) = (&self.device.format.framing, request.len()) {
                request[0] |= (can::FD >> 24) as u8;
            }
            self.protocol.encode(&request, Direction::ToUnit, 0, &mut |wire| {
                self.engine.receive(PORT, wire, &mut frames)
            });
        }
        let Some(expect) = &test.expect else { return Ok(()) };
        let (deadline, mut checked) = (self.engine.now() + test.within, 0);
        loop {
            if frames.0[checked..].iter().any(|frame| self.is_match(expect, frame)) {
                return Ok(());
            } else if self.engine.now() >= deadline {
                break;
            }
            frames.0.truncate(3);
            checked = frames.0.len();
            self.engine.advance(deadline.min(self.engine.now() + TICK), &mut frames);
        }
        let shown: Vec<_> = frames.0.iter().take(3).map(|frame| self.show(frame)).collect();
        match shown.is_empty() {
            true if expect.bytes.is_empty() => Ok(()),
            true => parse_error("it sent nothing", "check the request, its checksum, and `within`"),
            false => parse_error(format!("it sent {}", shown.join(", then ")), FIX),
        }
    }

    fn is_match(&self, expect: &Pattern, frame: &Frame) -> bool {
        let mut other_form = Vec::new();
        match (&self.device.format.framing, can::key(frame)) {
            (Framing::Terminal, _) => other_form.extend(frame.get(2..frame.len() - 2).unwrap_or_default()),
            (Framing::Can, Some(key)) => other_form = [&key.to_be_bytes(), &frame[can::HEADER..]].concat(),
            _ => self
                .protocol
                .encode(frame, Direction::FromUnit, 0, &mut |wire| other_form.extend(wire.payload())),
        }
        (expect.is_open || !expect.bytes.is_empty()) && (expect.matches(frame) || expect.matches(&other_form))
    }

    fn show(&self, frame: &Frame) -> String {
        match &self.device.format.framing {
            Framing::Can => {
                can::unflatten(frame).map(|frame| crate::text::candump_form(&frame)).unwrap_or_default()
            }
            Framing::Delimited { is_line: true, .. } => format!("'{}'", frame.escape_ascii()),
            Framing::Terminal => hex(frame.get(2..frame.len() - 2).unwrap_or_default()),
            _ if frame.len() > 64 => hex(&frame[..64]) + " ...",
            _ => hex(frame),
        }
    }
}
