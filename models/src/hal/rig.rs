//! A host for one model: its signals, its bus and its simulated time.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::format;
use alloc::string::String;
use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

use crate::scheduler::{Host, Life, Queue, Task, TimerState, UnitMut};
use crate::suggest::advice;
use crate::*;

pub const UNUSED: &str = "unused";
const TICK: Duration = Duration::from_millis(1);
/// Output that nobody reads is dropped past this, as in an overrun.
const MAX_UNREAD: usize = 1 << 16;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Tick,
    Booted,
    Reboot,
    Timer(usize),
    Send(Vec<u8>),
}

impl Task for Event {
    fn is_tick(&self) -> bool {
        *self == Self::Tick
    }
}

pub struct Rig {
    pub now: Time,
    pub bus: Bus,
    pub bytes: VecDeque<u8>,
    pub frames: VecDeque<CanFrame>,
    /// What a radio has put on the air.
    pub packets: Vec<Vec<u8>>,
    model: Box<dyn Model>,
    declaration: Declaration,
    framer: Option<Box<dyn Framer>>,
    /// The names of the model's own signals, and then one for each input.
    names: Vec<String>,
    wiring: Wiring,
    signals: Signals,
    rng: Rng,
    life: Life,
    timers: Vec<TimerState>,
    /// Watts that the model draws above idle.
    load: f64,
    queue: Queue<Event>,
    frames_sent: u64,
    /// Whether the model's target is taking part in a transfer.
    is_selected: bool,
}

fn setting(text: &str) -> Setting {
    let item = |item: &str| {
        Some(item.trim_matches([' ', '"']))
            .filter(|item| !item.is_empty())
            .map(|item| Setting::Text(item.into()))
    };
    if text.starts_with('[') {
        Setting::List(text.split(['[', ',', ']']).filter_map(item).collect())
    } else {
        Setting::Text(text.into())
    }
}

impl Rig {
    pub fn new(registry: &Registry, name: &str, bus: Bus, settings: &[(&str, &str)]) -> Result<Self, String> {
        let unknown =
            || format!("unknown model `{name}`; {}", advice(name, registry.iter().map(ModelType::name)));
        let given =
            settings.iter().chain(&[("port", "this")]).map(|&(key, text)| (key.into(), setting(text)));
        let ports = [("this".into(), bus), ("air".into(), Bus::new(BusKind::Radio, 0))];
        let mut params = Params::new(given.collect());
        let mut setup = Setup::new(&mut params, &ports);
        let mut model = registry.find(name).ok_or_else(unknown)?.build(&mut setup);
        let declaration = setup.finish();
        let is_wrong = |problem: &Problem| problem.key != "port" || !declaration.links.is_empty();
        if let Some(problem) = params.finish().1.into_iter().find(is_wrong) {
            return Err(format!("{}; {}", problem.cause, problem.fix));
        }
        for memory in model.memories() {
            memory.load(&[]);
        }

        let mut names: Vec<String> = declaration.signals.iter().map(|signal| signal.name.clone()).collect();
        let mut connect = |input: &InputSpec| {
            let name = if input.unit.is_some() { input.source.clone()? } else { input.key.clone() };
            names.push(name);
            names.iter().position(|known| Some(known) == names.last()).map(SignalId)
        };
        let inputs = declaration.inputs.iter().map(&mut connect).collect();
        names.push(UNUSED.into());
        let mut rig = Self {
            now: Time::ZERO,
            bus,
            bytes: VecDeque::new(),
            frames: VecDeque::new(),
            packets: Vec::new(),
            model,
            framer: declaration.links.first().map(|link| link.protocol.framer(Direction::ToUnit)),
            timers: vec![TimerState::Idle; declaration.timers],
            declaration,
            signals: Signals::new(names.len()),
            names,
            wiring: Wiring { first_signal: SignalId(0), inputs, is_in_lockstep: false },
            rng: Rng::new(1, name),
            life: Life::Unpowered,
            load: 0.0,
            queue: Queue::default(),
            frames_sent: 0,
            is_selected: false,
        };
        rig.call((), |model, cx| model.start(cx));
        rig.schedule(TICK, Event::Tick);
        match rig.declaration.electrical {
            Some(_) => rig.set("power", 1.0),
            None => rig.reboot((), None),
        }
        Ok(rig)
    }

    fn find(&self, name: &str) -> SignalId {
        let found = self.names.iter().position(|known| known == name).map(SignalId);
        found.unwrap_or_else(|| {
            panic!("no signal `{name}`; {}", advice(name, self.names.iter().map(String::as_str)))
        })
    }

    pub fn get(&self, name: &str) -> f64 {
        self.signals.get(self.find(name))
    }

    pub fn set(&mut self, name: &str, value: f64) {
        let (id, has_changed) = (self.find(name), self.get(name) != value);
        self.signals.set(id, value);
        let input = self.wiring.inputs.iter().position(|&source| source == Some(id));
        match input.map(|index| (Input::at(index), self.declaration.inputs[index].unit)) {
            None => self.call((), |model, cx| model.adopt(cx)),
            Some((line, None))
                if has_changed && self.declaration.electrical.is_some_and(|own| own.supply == line) =>
            {
                self.switch_power((), value != 0.0);
            }
            Some((line, None)) if has_changed && self.is_running() => {
                self.call((), |model, cx| model.event(cx, line, value != 0.0))
            }
            Some(_) => {}
        }
    }

    pub fn send(&mut self, name: &str, bytes: &[u8]) -> Result<(), Refusal> {
        let buffers = &self.declaration.buffers;
        let place = buffers.iter().position(|buffer| buffer.name == name).unwrap_or_else(|| {
            panic!("no buffer `{name}`; {}", advice(name, buffers.iter().map(|buffer| buffer.name.as_str())))
        });
        if bytes.len() > buffers[place].capacity {
            return Err(Refusal::Full { room: buffers[place].capacity });
        }
        let mut outcome = Ok(());
        for (index, piece) in bytes.chunks(Chunk::MAX_LEN).enumerate() {
            let chunk = Chunk { offset: index * Chunk::MAX_LEN, total: bytes.len(), bytes: piece };
            self.call((), |model, cx| outcome = model.accept(cx, Buffer(place), chunk));
            let air = (0..self.declaration.links.len()).map(Link).find(|&link| self.is_air(link));
            if let Some(link) = air.filter(|_| outcome.is_ok() && self.declaration.buffers[place].is_air) {
                self.call((), |model, cx| model.receive(cx, link, chunk.bytes));
            }
            outcome?;
        }
        outcome
    }

    fn is_air(&self, link: Link) -> bool {
        self.declaration.links[link.0].kinds == [BusKind::Radio]
    }

    fn schedule(&mut self, delay: Duration, event: Event) {
        self.queue.schedule(self.now + delay, event);
    }

    fn is_running(&self) -> bool {
        self.life == Life::Running
    }

    pub fn wait(&mut self, span: Duration) {
        let until = self.now + span;
        while let Some((time, event)) = self.queue.pop_due(until) {
            self.now = time;
            match event {
                Event::Tick => {
                    self.schedule(TICK, Event::Tick);
                    self.call((), |model, cx| model.step(cx, TICK.as_secs_f64()));
                }
                Event::Booted => self.boot(()),
                Event::Reboot => self.reboot((), None),
                Event::Timer(timer) => self.fire((), timer),
                Event::Send(frame) => self.emit(&frame),
            }
        }
        self.now = until;
    }

    fn emit(&mut self, frame: &[u8]) {
        let Some(link) = self.declaration.links.first() else { return };
        link.protocol.encode(frame, Direction::FromUnit, self.frames_sent, &mut |wire| match wire {
            _ if self.bytes.len() + self.frames.len() >= MAX_UNREAD => {}
            Wire::Bytes(bytes) => self.bytes.extend(bytes),
            Wire::Can(frame) => self.frames.push_back(frame.clone()),
        });
        self.frames_sent += 1;
    }

    /// Takes traffic from the driver, once its wire time has passed.
    pub fn receive(&mut self, wire: Wire) {
        self.wait(self.bus.wire_time(wire));
        let (Some(framer), Some(link)) = (&mut self.framer, self.declaration.links.first()) else { return };
        let mut requests = Vec::new();
        framer.feed(wire, &mut |frame, damage| {
            let is_for_another = matches!((link.protocol.address(frame, Direction::ToUnit), link.address), (Address::Unit(to), Some(own)) if to != own);
            if matches!(damage, None | Some(Damage::Checksum)) && !is_for_another {
                requests.push((frame.to_vec(), damage.is_some()));
            }
        });
        for (request, is_damaged) in requests {
            if self.is_running() {
                self.call((), |model, cx| match is_damaged {
                    true => model.receive_damaged(cx, Link(0), &request),
                    false => model.receive(cx, Link(0), &request),
                });
            }
        }
    }

    /// Whether its model is clocked byte by byte.
    pub fn has_target(&mut self) -> bool {
        self.model.target().is_some()
    }

    fn wait_for_bytes(&mut self, count: usize) {
        self.wait(self.bus.wire_time(Wire::Bytes(&[0])) * count as u32);
    }

    /// Calls the model's [`Target`], if that is taking part in a transfer.
    fn call_target<T>(&mut self, method: impl FnOnce(&mut dyn Target, &mut Context) -> T) -> Option<T> {
        let mut result = None;
        if self.is_selected {
            self.call((), |model, cx| result = model.target().map(|target| method(target, cx)));
        }
        result
    }

    /// A chip select, or a start for `address`. Returns whether the target answers.
    pub fn select(&mut self, address: Option<u32>, transfer: Transfer) -> bool {
        self.wait_for_bytes(address.iter().count());
        let Some(link) = self.declaration.links.first() else { return false };
        let is_its_own =
            address.is_none_or(|it| link.address == Some(it) || link.other_addresses.contains(&it));
        let address = address.or(link.address).unwrap_or(0);
        self.is_selected = is_its_own && self.is_running();
        self.call_target(|target, cx| target.select(cx, Link(0), address, transfer)) == Some(true)
    }

    /// Clocks `bytes` out on SPI, and replaces them with those that come in.
    pub fn exchange(&mut self, bytes: &mut [u8]) {
        self.wait_for_bytes(bytes.len());
        let clock = |target: &mut dyn Target, cx: &mut Context| {
            for byte in bytes.iter_mut() {
                let written = core::mem::replace(byte, target.read(cx));
                target.write(cx, written);
            }
        };
        if self.call_target(clock).is_none() {
            bytes.fill(0xFF);
        }
    }

    /// Writes on I2C, and returns whether every byte was acknowledged.
    pub fn write(&mut self, bytes: &[u8]) -> bool {
        self.wait_for_bytes(bytes.len());
        self.call_target(|target, cx| bytes.iter().all(|&byte| target.write(cx, byte))) == Some(true)
    }

    /// Reads on I2C.
    pub fn read(&mut self, bytes: &mut [u8]) {
        self.wait_for_bytes(bytes.len());
        bytes.fill(0xFF);
        self.call_target(|target, cx| bytes.fill_with(|| target.read(cx)));
    }

    pub fn deselect(&mut self) {
        self.call_target(|target, cx| target.deselect(cx));
        self.is_selected = false;
    }

    /// Runs a whole SPI or I2C transaction, and returns whether the unit answered. SPI has no address.
    pub fn transact(&mut self, address: Option<u32>, written: &[u8], read: &mut [u8]) -> bool {
        let clocked = if address.is_some() { 1 + written.len() + read.len() } else { written.len() };
        self.wait_for_bytes(clocked);
        read.fill(0xFF);
        let is_selected =
            self.declaration.links.first().is_some_and(|link| address.is_none() || address == link.address);
        let answers = self.is_running() && is_selected;
        if answers {
            self.call((), |model, cx| model.transact(cx, Link(0), written, read));
        }
        answers
    }
}

impl Host for Rig {
    type Unit = ();

    fn now(&self) -> Time {
        self.now
    }

    fn signals_mut(&mut self) -> &mut Signals {
        &mut self.signals
    }

    fn unit_mut(&mut self, _: ()) -> UnitMut<'_> {
        UnitMut { life: &mut self.life, timers: &mut self.timers, load: &mut self.load }
    }

    fn electrical(&self, _: ()) -> Option<(&Electrical, SignalId)> {
        Some((self.declaration.electrical.as_ref()?, self.wiring.first_signal))
    }

    fn call(&mut self, _: (), method: impl FnOnce(&mut dyn Model, &mut Context)) {
        let (mut outbox, is_running) = (Outbox::default(), self.is_running());
        let Self { now, wiring, signals, rng, .. } = self;
        method(&mut *self.model, &mut Context::new(*now, is_running, wiring, signals, rng, &mut outbox));
        if !is_running {
            return;
        }
        let reply_delay = self.declaration.electrical.map(|own| own.reply_delay).unwrap_or_default();
        for action in outbox.actions() {
            match action.clone() {
                Action::Send(link, bytes) if self.is_air(link) => {
                    self.packets.push(outbox.frame(bytes).into());
                    self.packets.truncate(MAX_UNREAD);
                }
                Action::Send(_, bytes) => self.emit(outbox.frame(bytes)),
                Action::Reply(_, bytes, work) => {
                    self.schedule(reply_delay + work, Event::Send(outbox.frame(bytes).into()))
                }
                Action::After(..) | Action::Every(..) | Action::Cancel(_) | Action::Draw(_) => {
                    self.apply((), action)
                }
                Action::Reboot(boot_time) => return self.reboot((), boot_time),
                Action::RebootAfterReplying => self.schedule(reply_delay, Event::Reboot),
                // A rig has no ports behind its unit.
                Action::Command(..) | Action::Unmodelled(..) | Action::SetBaud(_) | Action::Call(..) => {}
            }
        }
    }

    fn schedule_boot(&mut self, _: (), due: Time) {
        self.queue.schedule(due, Event::Booted);
    }

    fn schedule_timer(&mut self, _: (), timer: usize, due: Time) {
        self.queue.schedule(due, Event::Timer(timer));
    }

    fn cancel_timer(&mut self, _: (), timer: usize) {
        self.queue.cancel(|event| *event == Event::Timer(timer));
    }

    fn cancel_pending(&mut self, _: ()) {
        self.is_selected = false;
        self.queue.cancel(|event| !event.is_tick());
    }
}
