//! The least that a host must do for one model: power, boot, ticks, timers and replies.

use alloc::boxed::Box;
use alloc::collections::{BTreeMap, VecDeque};
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::time::Duration;

use crate::suggest::advice;
use crate::*;

pub const UNUSED: &str = "unused";
const TICK: Duration = Duration::from_millis(1);
/// Output that nobody reads is dropped past this, as in an overrun.
const MOST_UNREAD: usize = 1 << 16;

enum Event {
    Tick,
    Booted,
    Reboot,
    /// A repeating one has its period, when it began, and its cycle.
    Timer(Timer, Option<(Period, Time, u64)>),
    Send(Vec<u8>),
}

pub struct Rig {
    pub now: Time,
    pub bus: Bus,
    pub bytes: VecDeque<u8>,
    pub frames: VecDeque<CanFrame>,
    model: Box<dyn Model>,
    declaration: Declaration,
    framer: Option<Box<dyn Framer>>,
    /// Its own signals, and then one for each input.
    names: Vec<String>,
    wiring: Wiring,
    signals: Signals,
    rng: Rng,
    is_running: bool,
    /// By time, and then in the order scheduled.
    queue: BTreeMap<(Time, u64), Event>,
    scheduled: u64,
    frames_sent: u64,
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
        let (mut params, ports) = (Params::new(given.collect()), [("this".into(), bus)]);
        let mut setup = Setup::new(&mut params, &ports);
        let mut model = registry.find(name).ok_or_else(unknown)?.build(&mut setup);
        let declaration = setup.finish();
        let is_wrong = |problem: &Problem| problem.key != "port" || !declaration.links.is_empty();
        if let Some(problem) = params.finish().1.into_iter().find(is_wrong) {
            return Err(format!("{}; {}", problem.cause, problem.fix));
        }
        model.memories().iter_mut().for_each(|memory| memory.load(&[]));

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
            model,
            framer: declaration.links.first().map(|link| link.protocol.framer(Direction::ToUnit)),
            declaration,
            signals: Signals::new(names.len()),
            names,
            wiring: Wiring { first_signal: SignalId(0), inputs, is_in_lockstep: false },
            rng: Rng::new(1, name),
            is_running: false,
            queue: BTreeMap::new(),
            scheduled: 0,
            frames_sent: 0,
        };
        rig.call(|model, cx| model.start(cx));
        rig.schedule(TICK, Event::Tick);
        match rig.declaration.electrical {
            Some(_) => rig.set("power", 1.0),
            None => rig.schedule(Duration::ZERO, Event::Booted),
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
            None => self.call(|model, cx| model.adopt(cx)),
            Some((line, None))
                if has_changed && self.declaration.electrical.is_some_and(|own| own.supply == line) =>
            {
                self.restart(None)
            }
            Some((line, None)) if has_changed && self.is_running => {
                self.call(|model, cx| model.event(cx, line, value != 0.0))
            }
            Some(_) => {}
        }
    }

    fn schedule(&mut self, delay: Duration, event: Event) {
        self.scheduled += 1;
        self.queue.insert((self.now + delay, self.scheduled), event);
    }

    /// Stops it, and boots it again if it has power.
    fn restart(&mut self, boot_time: Option<Duration>) {
        if core::mem::take(&mut self.is_running) {
            self.call(|model, cx| model.halt(cx));
        }
        self.queue.retain(|_, event| matches!(event, Event::Tick));
        let electrical = self.declaration.electrical;
        if electrical.is_none() || self.get("power") != 0.0 {
            self.schedule(
                boot_time.or(electrical.map(|own| own.boot_time)).unwrap_or_default(),
                Event::Booted,
            );
        }
        self.draw(0.0);
    }

    fn draw(&mut self, watts: f64) {
        if let Some(electrical) = self.declaration.electrical {
            let (has_power, first) = (self.get("power").min(1.0), SignalId(0));
            self.signals.set(electrical.powered.id(first), has_power);
            self.signals.set(electrical.power_draw.id(first), has_power * (electrical.idle_power + watts));
        }
    }

    pub fn wait(&mut self, span: Duration) {
        let until = self.now + span;
        while let Some(entry) = self.queue.first_entry().filter(|entry| entry.key().0 <= until) {
            let ((time, _), event) = entry.remove_entry();
            self.now = time;
            match event {
                Event::Tick => {
                    self.schedule(TICK, Event::Tick);
                    self.call(|model, cx| model.step(cx, TICK.as_secs_f64()));
                }
                Event::Booted => {
                    self.is_running = true;
                    self.call(|model, cx| model.boot(cx));
                }
                Event::Reboot => self.restart(None),
                Event::Timer(timer, repeat) => {
                    repeat.inspect(|&(period, since, cycle)| self.repeat(timer, period, since, cycle + 1));
                    self.call(|model, cx| model.timer(cx, timer));
                }
                Event::Send(frame) => self.emit(&frame),
            }
        }
        self.now = until;
    }

    fn repeat(&mut self, timer: Timer, period: Period, since: Time, cycle: u64) {
        self.schedule(
            since + period.times(cycle) - self.now,
            Event::Timer(timer, Some((period, since, cycle))),
        );
    }

    fn emit(&mut self, frame: &[u8]) {
        let Some(link) = self.declaration.links.first() else { return };
        link.protocol.encode(frame, Direction::FromUnit, self.frames_sent, &mut |wire| match wire {
            _ if self.bytes.len() + self.frames.len() >= MOST_UNREAD => {}
            Wire::Bytes(bytes) => self.bytes.extend(bytes),
            Wire::Can(frame) => self.frames.push_back(frame.clone()),
        });
        self.frames_sent += 1;
    }

    /// Traffic from the driver, which takes its wire time.
    pub fn receive(&mut self, wire: Wire) {
        self.wait(self.bus.wire_time(wire));
        let (Some(framer), Some(link)) = (&mut self.framer, self.declaration.links.first()) else { return };
        let mut requests = Vec::new();
        framer.feed(wire, &mut |frame, damage| {
            let is_for_another = matches!((link.protocol.address(frame, Direction::ToUnit), link.address), (Address::Unit(to), Some(own)) if to != own);
            requests.extend((damage.is_none() && !is_for_another).then(|| frame.to_vec()));
        });
        for request in requests {
            if self.is_running {
                self.call(|model, cx| model.receive(cx, Link(0), &request));
            }
        }
    }

    /// Returns whether it answered. SPI has no address.
    pub fn transact(&mut self, address: Option<u32>, written: &[u8], read: &mut [u8]) -> bool {
        let clocked = if address.is_some() { 1 + written.len() + read.len() } else { written.len() };
        self.wait(self.bus.wire_time(Wire::Bytes(&[0])) * clocked as u32);
        read.fill(0xFF);
        let is_selected =
            self.declaration.links.first().is_some_and(|link| address.is_none() || address == link.address);
        let answers = self.is_running && is_selected;
        if answers {
            self.call(|model, cx| model.transact(cx, Link(0), written, read));
        }
        answers
    }

    fn call(&mut self, method: impl FnOnce(&mut dyn Model, &mut Context)) {
        let mut outbox = Outbox::default();
        let Self { now, is_running, wiring, signals, rng, .. } = self;
        method(&mut *self.model, &mut Context::new(*now, *is_running, wiring, signals, rng, &mut outbox));
        let reply_delay = self.declaration.electrical.map(|own| own.reply_delay).unwrap_or_default();
        for action in outbox.actions() {
            if let Action::After(timer, _) | Action::Every(timer, _) | Action::Cancel(timer) = *action {
                self.queue.retain(|_, event| !matches!(event, Event::Timer(known, _) if *known == timer));
            }
            match action.clone() {
                _ if !self.is_running => {}
                Action::Send(_, bytes) => self.emit(outbox.frame(bytes)),
                Action::Reply(_, bytes, work) => {
                    self.schedule(reply_delay + work, Event::Send(outbox.frame(bytes).into()))
                }
                Action::After(timer, delay) => {
                    self.schedule(delay.max(Duration::from_micros(1)), Event::Timer(timer, None))
                }
                Action::Every(timer, period) => self.repeat(timer, period, self.now, 1),
                Action::Cancel(_) | Action::Command(..) => {}
                Action::Reboot(time) => self.restart(time),
                Action::RebootAfterReplying => self.schedule(reply_delay, Event::Reboot),
                Action::Draw(watts) => self.draw(watts),
            }
        }
    }
}
