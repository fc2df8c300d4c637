//! Building one unit. What a model asks for here is its whole declaration: file checking, `get` and the
//! manual all follow from it.

use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::marker::PhantomData;
use core::ops::RangeInclusive;
use core::time::Duration;

use crate::buffer::{Buffer, BufferSpec};
use crate::declaration::{
    Control, ControlSpec, Declaration, Electrical, FeedSpec, Input, InputSpec, Level, Link, LinkSpec,
    PollStep, Timer,
};
use crate::params::Params;
use crate::protocol::Protocol;
use crate::quantity::{Dimension, POWER, RATIO};
use crate::signal::{Signal, SignalKind, SignalSpec};
use crate::suggest::advice;
use crate::time::Period;
use crate::wire::{Bus, BusKind};

pub(crate) const AXES: [&str; 3] = ["x", "y", "z"];

/// Handed to a model's build function.
pub struct Setup<'a> {
    /// The unit's table in the bench file.
    pub params: &'a mut Params,
    ports: &'a [(String, Bus)],
    declaration: Declaration,
    /// The signals that go on a wire, if the model has said.
    reported: Option<Vec<String>>,
}

impl<'a> Setup<'a> {
    /// For hosts: prepares to build a unit in a bench that has these ports.
    pub fn new(params: &'a mut Params, ports: &'a [(String, Bus)]) -> Self {
        Self { params, ports, declaration: Declaration::default(), reported: None }
    }

    /// For hosts: what the model declared.
    pub fn finish(mut self) -> Declaration {
        let is_on_a_bus = !self.declaration.links.is_empty();
        for signal in &mut self.declaration.signals {
            let whole = signal.name.rsplit_once('.').filter(|(_, part)| *part == "w" || AXES.contains(part));
            let names_it = |name: &String| *name == signal.name || whole.is_some_and(|whole| whole.0 == name);
            let is_listed =
                self.reported.as_ref().map_or(signal.failure.is_none(), |names| names.iter().any(names_it));
            signal.is_reported &= is_on_a_bus && is_listed;
        }
        self.declaration
    }

    /// Declares that the unit needs power, with its defaults for boot time, reply delay and idle draw.
    pub fn electrical(&mut self, boot_time: &str, reply_delay: &str, idle_power: &str) -> Electrical {
        let electrical = Electrical {
            supply: self.line(
                "power",
                "Boolean signal that switches it, such as `eps.out0`. Without one it is always on",
            ),
            boot_time: self.params.duration("boot_time", boot_time, "From power to the first sign of life"),
            reply_delay: self.params.duration("reply_delay", reply_delay, "From a request to its reply"),
            idle_power: self.params.quantity(
                "idle_power",
                idle_power,
                POWER,
                0.0..=1e4,
                "Power drawn when idle",
            ),
            powered: self.flag("powered", "Whether it has power"),
            power_draw: self.real("power_draw", POWER, "Power that it draws"),
        };
        self.declaration.electrical = Some(electrical);
        electrical
    }

    /// Declares a port. `choose_protocol` is given its bus, and returns the protocol and the unit's address.
    pub fn link(
        &mut self,
        key: &str,
        kinds: &[BusKind],
        choose_protocol: impl FnOnce(&mut Params, &Bus) -> (Arc<dyn Protocol>, Option<u32>),
    ) -> Link {
        let port = self.find_port(key, kinds);
        let bus = port.map_or(Bus::new(kinds[0], 1_000_000), |port| self.ports[port].1);
        let (protocol, address) = choose_protocol(self.params, &bus);
        let link = LinkSpec {
            key: key.into(),
            kinds: kinds.into(),
            port,
            protocol,
            address,
            other_addresses: Vec::new(),
            stream: None,
            image: None,
            image_lacks: String::new(),
            poll: Vec::new(),
            requests: None,
        };
        self.declaration.links.push(link);
        Link(self.declaration.links.len() - 1)
    }

    /// Declares one more I2C address of a [`Target`](crate::Target).
    pub fn also_answers_at(&mut self, link: Link, address: u32) {
        self.declaration.links[link.0].other_addresses.push(address);
    }

    /// Declares a buffer, to which users can `send` up to `capacity` bytes at once. [`Model::accept`](crate::Model::accept) gets them.
    pub fn buffer(&mut self, name: &str, capacity: usize, doc: &str) -> Buffer {
        self.declaration.buffers.push(BufferSpec {
            name: name.into(),
            capacity,
            doc: doc.into(),
            file: None,
            is_air: false,
        });
        Buffer(self.declaration.buffers.len() - 1)
    }

    /// Declares a buffer for packets from the ground, of up to [`Chunk::MAX_LEN`](crate::Chunk::MAX_LEN) bytes. If the
    /// unit has a radio port, [`Model::accept`](crate::Model::accept) may refuse a packet but must not keep it: it then
    /// crosses that port and its faults, and comes to [`Model::receive`](crate::Model::receive).
    pub fn air_buffer(&mut self, name: &str, capacity: usize, doc: &str) -> Buffer {
        let buffer = self.buffer(name, capacity.min(crate::Chunk::MAX_LEN), doc);
        self.declaration.buffers[buffer.0].is_air = true;
        buffer
    }

    /// Has a file's bytes sent to a buffer when the bench starts. Mistakes are reported at the parameter that is named
    /// like the buffer.
    pub fn fills_from(&mut self, buffer: Buffer, file: &str) {
        self.declaration.buffers[buffer.0].file = Some(file.into());
    }

    /// Declares a port on which the unit stands in the flight computer's place, as a PCI card does for the units
    /// behind it. `choose_protocol` is given its bus, and may return a protocol to encode what the unit sends there.
    pub fn controls(
        &mut self,
        key: &str,
        kinds: &[BusKind],
        choose_protocol: impl FnOnce(&Bus) -> Option<Arc<dyn Protocol>>,
    ) -> (Control, Bus) {
        let port = self.find_port(key, kinds);
        let bus = port.map_or(Bus::new(kinds[0], 1_000_000), |port| self.ports[port].1);
        self.declaration.controls.push(ControlSpec {
            key: key.into(),
            port,
            protocol: choose_protocol(&bus),
        });
        (Control(self.declaration.controls.len() - 1), bus)
    }

    /// Declares the signals with which a PCI card asks for service: its interrupt, and its request for DMA.
    pub fn asks_for_service(&mut self, link: Link, requests: [Signal<bool>; 2]) {
        self.declaration.links[link.0].requests = Some(requests);
    }

    /// The bus behind a link, unless its settings were wrong.
    pub fn bus(&self, link: Link) -> Option<Bus> {
        Some(self.ports[self.declaration.links[link.0].port?].1)
    }

    fn find_port(&mut self, key: &str, kinds: &[BusKind]) -> Option<usize> {
        let wanted = kinds.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(" or ");
        let Some(name) = self.params.text(key, &format!("The {wanted} port that it is wired to")) else {
            let fix = format!("add `{key} = \"NAME\"`, naming a {wanted} port");
            self.params.reject(key, format!("`{key}` is missing"), fix);
            return None;
        };
        let Some(port) = self.ports.iter().position(|port| port.0.eq_ignore_ascii_case(&name)) else {
            let fix = advice(&name, self.ports.iter().map(|port| port.0.as_str()));
            self.params.reject(key, format!("there is no port `{name}`"), fix);
            return None;
        };
        let kind = self.ports[port].1.kind;
        if !kinds.contains(&kind) {
            let cause = format!("this model cannot use `{name}`, which is a {} port", kind.name());
            self.params.reject(key, cause, format!("put it on a {wanted} port"));
            return None;
        }
        Some(port)
    }

    /// Declares that the unit sends `bytes` each `period` unprompted, as set by the parameter `key`.
    pub fn streams(&mut self, link: Link, key: &str, bytes: usize, period: Period) {
        self.declaration.links[link.0].stream = Some((key.into(), bytes, period));
    }

    /// Declares that an [image](crate::Model::image) of `length` bytes can stand for the unit on this link.
    /// Without one it cannot run on a real SPI or I2C port. `lacks` tells users what is then missing.
    pub fn publishes(&mut self, link: Link, length: usize, lacks: &str) {
        self.declaration.links[link.0].image_lacks = lacks.into();
        self.declaration.links[link.0].image = Some(length);
    }

    /// Adds a transaction to those with which a real unit on SPI or I2C is polled. All that they read, up to 160
    /// bytes, goes to [`Model::interpret`](crate::Model::interpret).
    pub fn polls(&mut self, link: Link, written: &[u8], to_read: usize, pause: Duration) {
        self.declaration.links[link.0].poll.push(PollStep { written: written.into(), to_read, pause });
    }

    /// Declares that some requests take this much longer than the reply delay.
    pub fn works_for(&mut self, longest: Duration) {
        self.declaration.longest_work = longest;
    }

    /// Declares the parameter `file`, which says where the model's [memories](crate::Model::memories) are kept.
    pub fn memory_file(&mut self) {
        self.declaration.memory_file =
            self.params.text("file", "Where its contents are kept, if not in the run folder");
    }

    /// Declares the electronic data sheet of a CANopen device.
    pub fn data_sheet(&mut self, eds: String) {
        self.declaration.eds = Some(eds);
    }

    /// Declares a failure mode. The signal is zero until `fault add UNIT name` makes it `value`, or a value that
    /// the user gives.
    pub fn failure(&mut self, name: &str, value: f64, dimension: &Dimension, doc: &str) -> Signal {
        let signal = self.real(&format!("fault.{name}"), dimension, doc);
        self.declaration.signals[signal.0].failure = Some(value);
        signal
    }

    /// For a unit that needs no power: declares that `fault add UNIT dead` switches this failure mode on.
    pub fn dies_of(&mut self, failure: Signal) {
        self.declaration.signals[failure.0].means_dead = true;
    }

    /// Declares the signals whose [reported](crate::Context::reported) values go on a wire, so that a fault on any
    /// other is refused. A vector's name stands for its parts, and calls add up. Without one, any signal may.
    pub fn reports(&mut self, names: &[&str]) {
        self.reported.get_or_insert_default().extend(names.iter().map(|&name| name.into()));
    }

    /// Declares how far two healthy units may differ in `signal`, through noise.
    pub fn tolerate(&mut self, signal: Signal, tolerance: f64) {
        self.declaration.signals[signal.0].tolerance = tolerance;
    }

    /// Puts the unit in a slow rate group, unless the bench file gives it another.
    pub fn steps_every(&mut self, span: Duration) {
        self.declaration.slow_step = Some(span);
    }

    /// Names the things whose state the model keeps by position, in that order, if a user's file decides what they are.
    /// A checkpoint with another list is then refused.
    pub fn keeps_by_position(&mut self, names: Vec<String>) {
        self.declaration.positional = names;
    }

    /// Says that a program does some of the model's work.
    #[doc(hidden)]
    pub fn delegates_to(&mut self, program: crate::program::ProgramSpec) {
        self.declaration.program = Some(program.into());
    }

    /// Declares a timer.
    pub fn timer(&mut self) -> Timer {
        self.declaration.timers += 1;
        Timer(self.declaration.timers - 1)
    }

    fn signal<T>(&mut self, spec: SignalSpec) -> Signal<T> {
        self.declaration.signals.push(spec);
        Signal(self.declaration.signals.len() - 1, PhantomData)
    }

    /// Whether a signal of this name is declared so far.
    pub fn has_signal(&self, name: &str) -> bool {
        self.declaration.signals.iter().any(|signal| signal.name.eq_ignore_ascii_case(name))
    }

    /// Declares a signal of any kind and unit, whose values the model handles as plain numbers.
    pub fn declare(&mut self, spec: SignalSpec) -> Signal {
        self.signal(spec)
    }

    /// Declares a quantity.
    pub fn real(&mut self, name: &str, dimension: &Dimension, doc: &str) -> Signal {
        self.signal(SignalSpec::new(name, SignalKind::Real, dimension.si(), doc))
    }

    /// Declares the quantities `name.x`, `name.y` and `name.z`.
    pub fn vector(&mut self, name: &str, dimension: &Dimension, doc: &str) -> [Signal; 3] {
        AXES.map(|axis| self.real(&format!("{name}.{axis}"), dimension, doc))
    }

    /// Declares `name.PART` for each of `parts`, which together have a length of 1.
    pub fn direction<const N: usize>(&mut self, name: &str, parts: [&str; N], doc: &str) -> [Signal; N] {
        parts.map(|part| {
            let spec = SignalSpec::new(&format!("{name}.{part}"), SignalKind::Real, "", doc);
            self.signal(SignalSpec { direction_parts: N, ..spec })
        })
    }

    /// Declares a boolean.
    pub fn flag(&mut self, name: &str, doc: &str) -> Signal<bool> {
        self.signal(SignalSpec::new(name, SignalKind::Bool, "", doc))
    }

    /// Declares a count.
    pub fn count(&mut self, name: &str, doc: &str) -> Signal<u32> {
        self.signal(SignalSpec::new(name, SignalKind::Integer, "", doc))
    }

    /// Declares a signal that is an index into `words`.
    pub fn choice(&mut self, name: &str, words: &[&str], doc: &str) -> Signal<u32> {
        let kind = SignalKind::Choice(words.iter().map(|&word| word.into()).collect());
        self.signal(SignalSpec::new(name, kind, "", doc))
    }

    /// Lets users set `signal` within `range`. [`Model::adopt`](crate::Model::adopt) follows each time.
    pub fn settable<T>(&mut self, signal: Signal<T>, range: RangeInclusive<f64>) {
        self.declaration.signals[signal.0].settable = Some(range);
    }

    /// Makes `signal` the sum of what others [`feed`](Self::feed) into it. They are evaluated first.
    pub fn sum(&mut self, signal: Signal) {
        self.declaration.signals[signal.0].is_sum = true;
    }

    /// Like [`sum`](Self::sum), but one tick behind. This is the declared place where a cycle is broken.
    pub fn delayed_sum(&mut self, signal: Signal) {
        self.sum(signal);
        self.declaration.signals[signal.0].delayed = true;
    }

    /// Adds `from * gain` to the sum called `into`.
    pub fn feed(&mut self, from: Signal, into: &str, gain: f64) {
        self.feed_chosen("model", from, into, gain);
    }

    /// Like [`feed`](Self::feed), for a sum that the user chose with the parameter `key`.
    pub fn feed_chosen(&mut self, key: &str, from: Signal, into: &str, gain: f64) {
        self.declaration.feeds.push(FeedSpec {
            key: key.into(),
            from,
            into: into.into(),
            gain,
            is_alike: false,
        });
    }

    /// Adds `from` as it is to a sum, which must have its unit of measure.
    pub fn feed_alike(&mut self, from: Signal, into: &str) {
        self.declaration.feeds.push(FeedSpec {
            key: "model".into(),
            from,
            into: into.into(),
            gain: 1.0,
            is_alike: true,
        });
    }

    /// Adds `from`, acting along `axis`, to the vector sum called `into`.
    pub fn feed_along(&mut self, from: Signal, into: &str, axis: [f64; 3]) {
        for (name, gain) in AXES.into_iter().zip(axis) {
            self.feed(from, &format!("{into}.{name}"), gain);
        }
    }

    fn connect<T>(&mut self, key: &str, source: Option<String>, unit: Option<&'static str>) -> Input<T> {
        self.declaration.inputs.push(InputSpec { key: key.into(), source, unit, delayed: false });
        Input::at(self.declaration.inputs.len() - 1)
    }

    /// Reads the quantity that the parameter `key` names. Its owner is evaluated first.
    pub fn input(&mut self, key: &str, default: &str, dimension: &Dimension, doc: &str) -> Input {
        let source = self.params.text_or(key, default, doc);
        self.connect(key, Some(source).filter(|name| !name.is_empty()), Some(dimension.si()))
    }

    /// Reads the vector that the parameter `key` names. Its owner is evaluated first.
    pub fn vector_input(&mut self, key: &str, default: &str, dimension: &Dimension, doc: &str) -> [Input; 3] {
        let source = self.params.text_or(key, default, doc);
        AXES.map(|axis| self.connect(key, Some(format!("{source}.{axis}")), Some(dimension.si())))
    }

    /// Reads the quantity called `source`, which follows from the parameter `key`.
    pub fn input_chosen(&mut self, key: &str, source: &str, dimension: &Dimension) -> Input {
        self.connect(key, Some(source.into()), Some(dimension.si()))
    }

    /// Reads the quantity called `source`, if there is one.
    pub fn optional_input(&mut self, key: &str, source: Option<String>, dimension: &Dimension) -> Input {
        self.connect(key, source, Some(dimension.si()))
    }

    /// Reads any signal as a plain number. If it `may_lag`, it may be one tick old, and so may close a cycle.
    pub fn any_input(&mut self, key: &str, source: &str, may_lag: bool) -> Input {
        let input = self.connect(key, Some(source.into()), Some(InputSpec::ANY_UNIT));
        self.declaration.inputs[input.index()].delayed = may_lag;
        input
    }

    /// Reads the quantity `plant.name`.
    pub fn plant_input(&mut self, name: &str, dimension: &Dimension) -> Input {
        self.input_chosen("model", &format!("plant.{name}"), dimension)
    }

    /// Like [`plant_vector`](Self::plant_vector), for a unit that feeds the plant and so is stepped before it. In
    /// [`Model::step`](crate::Model::step) the values are one tick old.
    pub fn delayed_plant_vector(&mut self, name: &str, dimension: &Dimension) -> [Input; 3] {
        self.plant_vector(name, dimension).map(|input| {
            self.declaration.inputs[input.index()].delayed = true;
            input
        })
    }

    /// Reads `plant.attitude`: w, x, y and z.
    pub fn plant_attitude(&mut self) -> [Input; 4] {
        ["w", "x", "y", "z"].map(|part| self.plant_input(&format!("attitude.{part}"), RATIO))
    }

    /// Reads the vector `plant.name`.
    pub fn plant_vector(&mut self, name: &str, dimension: &Dimension) -> [Input; 3] {
        AXES.map(|axis| self.plant_input(&format!("{name}.{axis}"), dimension))
    }

    /// Listens to the boolean that the parameter `key` names, if it is given. Each change is an event.
    pub fn line(&mut self, key: &str, doc: &str) -> Input<bool> {
        let source = self.params.text(key, doc);
        self.connect(key, source, None)
    }

    /// Like [`line`](Self::line), but the user may write `not` before the signal.
    pub(crate) fn level(&mut self, key: &str, doc: &str) -> Level {
        let text = self.params.text(key, doc);
        let inverted = text.as_deref().and_then(|text| text.split_once(' '));
        let inverted = inverted.filter(|(word, _)| word.eq_ignore_ascii_case("not"));
        let name = inverted.map(|(_, name)| String::from(name.trim()));
        let is_inverted = name.is_some();
        Level { line: self.connect(key, name.or(text), None), is_inverted }
    }
}
