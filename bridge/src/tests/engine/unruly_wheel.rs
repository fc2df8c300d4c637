//! A real wheel that is slow, late, deaf, refusing, chatty or rebooting, under random swaps, restores and endings.

use std::collections::VecDeque;

use flatbridge_engine::{EngineSnapshot, Mode, Outcome};
use flatbridge_models::Rng;

use super::*;

const BENCH: &str = "[ports]\nflight = { kind = 'uart', pacing = false }\nreal = { kind = 'uart', pacing = false }\n\
    [units.wheel]\nmodel = 'nsp-wheel'\nport = 'flight'\nreal_port = 'real'\nstep_every = 50\n";
const UNIT: UnitId = UnitId(0);
const FLIGHT: usize = 0;
const REAL: usize = 1;
const STEP: Duration = Duration::from_millis(5);

const INIT: u8 = 0x01;
const READ: u8 = 0x07;
const WRITE: u8 = 0x08;
const ACK: u8 = 0x20;
const IDLE: [u8; 6] = [0; 6];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mood {
    Healthy,
    /// It acts and answers after this many milliseconds.
    Slow(u64),
    /// It acts at once, but answers after this many.
    Late(u64),
    Deaf,
    /// It acts, but its replies are lost.
    Mute,
    Refusing,
    /// It acknowledges a write, and does nothing.
    Ignoring,
    /// It says everything twice, and sends its speed unasked.
    Chatty,
}

/// The command, with its ACK bit, and the data of a whole frame.
fn contents(wire: &[u8]) -> (u8, Vec<u8>) {
    let (mut frame, mut bytes) = (Vec::new(), wire.iter().filter(|&&byte| byte != 0xC0));
    while let Some(&byte) = bytes.next() {
        frame.push(if byte != 0xDB {
            byte
        } else if bytes.next() == Some(&0xDC) {
            0xC0
        } else {
            0xDB
        });
    }
    (frame[2] & 0x3F, frame[3..frame.len() - 2].to_vec())
}

/// Written from the wire format alone, and not with the model.
struct Wheel {
    mood: Mood,
    in_application: bool,
    control: Vec<u8>,
    requests: VecDeque<(Time, Vec<u8>)>,
    replies: VecDeque<(Time, Vec<u8>)>,
}

impl Wheel {
    fn is_at_rest(&self) -> bool {
        self.control[1] == 0
            && self.requests.iter().all(|(_, wire)| !matches!(contents(wire), (WRITE, data) if data != IDLE))
    }

    fn reboot(&mut self) {
        (self.in_application, self.control) = (false, IDLE.into());
        self.requests.clear();
        self.replies.clear();
    }

    fn hear(&mut self, now: Time, wire: Vec<u8>) {
        match self.mood {
            Mood::Deaf => {}
            Mood::Slow(delay) => self.requests.push_back((now + ms(delay), wire)),
            _ => self.requests.push_back((now, wire)),
        }
    }

    fn serve(&mut self, command: u8, data: &[u8]) -> Option<Vec<u8>> {
        match (command, data) {
            _ if self.mood == Mood::Refusing => None,
            (0, _) => Some(if self.in_application { "RW4 Application" } else { "RW4 Bootloader" }.into()),
            (INIT, _) => {
                self.in_application = true;
                Some(data.into())
            }
            _ if !self.in_application => None,
            (WRITE, _) => {
                if self.mood != Mood::Ignoring {
                    self.control = data.into();
                }
                Some(data.into())
            }
            (_, [0]) => Some(self.control.clone()),
            _ => Some([data, &self.control[2..]].concat()),
        }
    }

    fn speak(&mut self, now: Time) -> Vec<Vec<u8>> {
        while let Some((_, wire)) = self.requests.pop_front_if(|request| request.0 <= now) {
            let (command, data) = contents(&wire);
            let reply = match self.serve(command, &data) {
                Some(answer) => nsp_between(0x11, 0x20, command | ACK, &answer),
                None => nsp_between(0x11, 0x20, command, &data),
            };
            match self.mood {
                Mood::Mute => {}
                Mood::Late(delay) => self.replies.push_back((now + ms(delay), reply)),
                Mood::Chatty => {
                    let speed = nsp_between(0x11, 0x20, READ | ACK, &[0x15, 0, 0, 0, 0]);
                    self.replies.extend([speed, reply.clone(), reply].map(|wire| (now, wire)));
                }
                _ => self.replies.push_back((now, reply)),
            }
        }
        std::iter::from_fn(|| Some(self.replies.pop_front_if(|reply| reply.0 <= now)?.1)).collect()
    }
}

struct Run {
    bridge: Rig,
    wheel: Wheel,
    /// Time on the bench, which no restore turns back.
    now: Time,
    heard: Vec<(u8, Vec<u8>)>,
}

impl Run {
    fn new(settings: &str) -> Self {
        let (requests, replies) = Default::default();
        let wheel =
            Wheel { mood: Mood::Healthy, in_application: true, control: IDLE.into(), requests, replies };
        let mut run = Self {
            bridge: Rig::new(&format!("{BENCH}{settings}")),
            wheel,
            now: Time::ZERO,
            heard: Vec::new(),
        };
        run.wait(200).send(&wheel_init(0x20)).wait(20).heard.clear();
        run
    }

    /// A real wheel that is in use, and was last told to spin.
    fn spinning(settings: &str) -> Self {
        let mut run = Self::new(&format!("mode = 'real'\n{settings}"));
        run.send(&wheel_command(0x20, SPEED, 300.0)).wait(20).heard.clear();
        assert!(!run.wheel.is_at_rest());
        run
    }

    fn wait(&mut self, milliseconds: u64) -> &mut Self {
        for _ in 0..milliseconds / STEP.as_millis() as u64 {
            for wire in self.bridge.take(REAL) {
                self.wheel.hear(self.now, wire);
            }
            self.now = self.now + STEP;
            self.bridge.wait(STEP);
            for wire in self.wheel.speak(self.now) {
                self.bridge.write(REAL, &wire);
            }
            self.heard.extend(self.bridge.take(FLIGHT).iter().map(|wire| contents(wire)));
        }
        self
    }

    fn send(&mut self, request: &[u8]) -> &mut Self {
        self.bridge.write(FLIGHT, request);
        self
    }

    fn execute(&mut self, command: Command) -> &mut Self {
        self.bridge.engine.execute(command, &mut self.bridge.sent).ok();
        self
    }

    fn settle(&mut self) -> Option<Outcome> {
        let is_swapping = |run: &Self| run.bridge.view().units[UNIT].is_swapping;
        assert!((0..4000).any(|_| !is_swapping(self) || !is_swapping(self.wait(5))), "it never settled");
        self.bridge.engine.status(UNIT).outcome
    }

    fn swap(&mut self, to: Mode, sync: bool) -> Option<Outcome> {
        self.execute(Command::Swap { unit: UNIT, to, sync }).settle()
    }

    fn restore(&mut self, settings: &str, snapshot: &EngineSnapshot) {
        let mut former = engine(&format!("{BENCH}{settings}")).restored(snapshot).unwrap();
        self.bridge.engine.swap_with(&mut former);
        self.bridge.engine.inherit_real_units(&former, &mut self.bridge.sent);
    }

    /// Whether the bridge leaves the user to think that the wheel is at rest.
    fn is_called_safe(&self) -> bool {
        !self.bridge.engine.may_be_live(UNIT) && !self.bridge.view().units[UNIT].is_swapping
    }
}

/// Plays one seed, and returns what became of the last safe command.
fn play(seed: u64) -> Option<Outcome> {
    let mut rng = Rng::new(seed, "unruly");
    let mut pick = |count: u64| rng.next_u64() % count;
    let settings = ["", "failover = 2\n"][pick(2) as usize];
    // A flight computer that sends what the bridge sends makes false evidence possible. One that does not makes
    // every stray reply recognisable.
    let (mut run, is_like_the_bridge) = (Run::new(settings), pick(2) == 0);
    let mut saved = run.bridge.engine.snapshot();
    for tag in 1..=10 + pick(60) {
        match pick(20) {
            0..4 => {
                let delay = [30, 95, 105, 150, 250, 350, 700, 2500][pick(8) as usize];
                let unwell = [Mood::Slow(delay), Mood::Late(delay), Mood::Deaf, Mood::Mute, Mood::Refusing];
                run.wheel.mood = [&unwell[..], &[Mood::Ignoring, Mood::Chatty], &[Mood::Healthy; 3]].concat()
                    [pick(10) as usize];
            }
            4..9 => {
                let to = [Mode::Virtual, Mode::Real, Mode::Real, Mode::Shadow, Mode::Off][pick(5) as usize];
                run.execute(Command::Swap { unit: UNIT, to, sync: to.is_real() && pick(3) == 0 });
            }
            9 if pick(2) == 0 => saved = run.bridge.engine.snapshot(),
            9 => run.restore(settings, &saved),
            10 if pick(2) == 0 => run.wheel.reboot(),
            10 | 11 if is_like_the_bridge => _ = run.send(&wheel_init(0x20)),
            12 | 13 if is_like_the_bridge => {
                _ = run.send(&wheel_command(0x20, 0, 0.0)).send(&nsp(0x20, READ, &[0]))
            }
            14 => _ = run.send(&nsp(0x20, READ, &[0x15])),
            _ => _ = run.send(&wheel_command(0x20, SPEED, tag as f32)),
        }
        for _ in 0..[0, 1, 1, 4, 20, 100][pick(6) as usize] {
            assert!(
                !run.wait(5).is_called_safe() || run.wheel.is_at_rest(),
                "seed {seed}: it spins at step {tag}"
            );
        }
    }
    if run.bridge.engine.may_be_live(UNIT) {
        run.execute(Command::Release { unit: UNIT }).settle();
    }
    let status = *run.wait(3000).bridge.engine.status(UNIT);
    assert!(status.is_unconfirmed || run.wheel.is_at_rest(), "seed {seed}: it was left spinning");

    let is_the_bridges = |(command, data): &&(u8, Vec<u8>)| match command & !ACK {
        READ => data[0] == 0,
        WRITE => data[..] == IDLE,
        _ => true,
    };
    let stray = run.heard.iter().find(is_the_bridges).filter(|_| !is_like_the_bridge);
    assert_eq!(stray, None, "seed {seed}: the flight computer got a reply to the bridge");
    status.outcome
}

#[test]
fn the_wheel_is_at_rest_or_the_user_is_told_and_no_reply_goes_astray() {
    let seeds = std::env::var("FLATBRIDGE_SEEDS").map_or(400, |seeds| seeds.parse().unwrap());
    let outcomes: Vec<_> = (0..seeds).filter_map(play).collect();
    for outcome in [Outcome::ReadBack, Outcome::Unanswered, Outcome::Refused, Outcome::Disobeyed] {
        assert!(outcomes.contains(&outcome), "no run ended as {outcome:?}");
    }
}

#[test]
fn each_way_of_failing_has_its_outcome_and_a_second_swap_tries_again() {
    for (mood, outcome) in [
        (Mood::Healthy, Outcome::ReadBack),
        (Mood::Chatty, Outcome::ReadBack),
        (Mood::Slow(150), Outcome::ReadBack),
        (Mood::Late(250), Outcome::ReadBack),
        (Mood::Deaf, Outcome::Unanswered),
        (Mood::Mute, Outcome::Unanswered),
        (Mood::Refusing, Outcome::Refused),
        (Mood::Ignoring, Outcome::Disobeyed),
    ] {
        let mut run = Run::spinning("");
        run.wheel.mood = mood;
        assert_eq!(
            (run.swap(Mode::Virtual, false), run.is_called_safe()),
            (Some(outcome), outcome.is_confirmed()),
            "{mood:?}"
        );
        run.wheel.mood = Mood::Healthy;
        assert_eq!(
            (run.swap(Mode::Virtual, false), run.wheel.is_at_rest()),
            (Some(Outcome::ReadBack), true),
            "{mood:?}"
        );
    }
}

#[test]
fn a_wheel_in_its_bootloader_is_at_rest_but_not_in_sync_until_it_is_started() {
    let mut run = Run::spinning("");
    run.wheel.reboot();
    assert_eq!(run.swap(Mode::Virtual, false), Some(Outcome::ReadBack));
    run.wheel.mood = Mood::Refusing;
    assert_eq!(run.swap(Mode::Real, true), Some(Outcome::Refused));
    run.wheel.mood = Mood::Healthy;
    assert_eq!((run.swap(Mode::Real, true), run.wheel.is_at_rest()), (Some(Outcome::ReadBack), false));
}

#[test]
fn late_replies_to_the_same_requests_of_the_flight_computer_confirm_nothing() {
    let mut run = Run::spinning("");
    run.wheel.mood = Mood::Late(150);
    run.send(&wheel_command(0x20, 0, 0.0)).wait(20).send(&nsp(0x20, READ, &[0]));
    run.send(&wheel_command(0x20, SPEED, 300.0)).wait(5).wheel.mood = Mood::Deaf;
    assert_eq!(run.swap(Mode::Virtual, false), Some(Outcome::Unanswered));
}

#[test]
fn a_hang_makes_a_real_unit_fail_over_and_its_model_answers() {
    let mut run =
        Run::spinning("failover = 2\nallow_real_faults = true\n[bench]\nfaults = ['wheel hang at=1s']");
    run.wait(1000).send(PING).wait(150).send(PING).wait(150);
    assert_eq!(
        (run.bridge.engine.mode(UNIT), run.heard.len(), run.wheel.is_at_rest()),
        (Mode::Virtual, 1, true)
    );
}

#[test]
fn a_unit_that_stops_answering_is_reported_until_it_is_heard_again() {
    let mut run = Run::spinning("");
    let mut ping = |mood| {
        run.wheel.mood = mood;
        run.send(PING).wait(150).bridge.engine.status(UNIT).is_silent
    };
    assert_eq!(
        [Mood::Deaf, Mood::Deaf, Mood::Deaf, Mood::Healthy].map(&mut ping),
        [false, false, true, false]
    );
}

#[test]
fn a_mode_that_the_model_does_not_know_is_not_rest() {
    let mut run = Run::spinning("");
    (run.wheel.mood, run.wheel.control[1]) = (Mood::Ignoring, 5);
    assert_eq!(run.swap(Mode::Virtual, false), Some(Outcome::Disobeyed));
}

#[test]
fn a_sync_waits_for_a_unit_that_its_power_line_has_just_started() {
    let mut run = Run::new("real_power = 'line'\n[ports.line]\nkind = 'gpio'\ndirection = 'out'");
    run.wheel.mood = Mood::Deaf;
    run.execute(Command::Swap { unit: UNIT, to: Mode::Real, sync: true }).wait(900).wheel.mood =
        Mood::Healthy;
    assert_eq!(run.settle(), Some(Outcome::ReadBack));
}

#[test]
fn a_large_speed_does_not_widen_the_tolerance_of_a_torque() {
    let mut run = Run::new("mode = 'shadow'");
    run.send(&wheel_command(0x20, SPEED, 300.0)).wait(100).send(&wheel_command(0x20, TORQUE, 2e-3)).wait(100);
    run.wheel.control[5] ^= 0x80;
    let report = run.send(&nsp(0x20, READ, &[0])).wait(100).bridge.engine.shadow_report(UNIT);
    let departing = report.fields.iter().filter(|field| field.deviations > 0);
    assert_eq!(departing.map(|it| (&*it.name, &*it.unit)).collect::<Vec<_>>(), [("setpoint", "N m")]);
}
