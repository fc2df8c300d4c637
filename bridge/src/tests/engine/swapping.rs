//! A second engine plays the real unit, on a split bus or on a shared one.

use flatbridge_engine::{CommandError, Mode, ShadowReport};
use flatbridge_models::Rng;

use super::*;

const FLIGHT: usize = 0;
const REAL: usize = 1;
const STEP: Duration = Duration::from_micros(100);

const PORTS: &str = "[ports]\nflight = { kind = 'uart', pacing = false }\nreal = { kind = 'uart', pacing = false }\n\
    switch = { kind = 'gpio', direction = 'out' }\n[units.wheel]\nmodel = 'nsp-wheel'\nport = 'flight'\n";
const SPLIT: &str = "real_port = 'real'\n";
const SWITCHED: &str = "real_power = 'switch'\n";

/// The bridge, the real unit, and the wires between them and to the flight computer.
struct Bench {
    bridge: Rig,
    real: Rig,
    is_split: bool,
    /// Frames that have reached the flight computer.
    heard: Vec<Vec<u8>>,
}

impl Bench {
    fn new(settings: &str, real_settings: &str) -> Self {
        let real = format!(
            "[ports]\np = {{ kind = 'uart', pacing = false }}\nrail = {{ kind = 'gpio', direction = 'in' }}\n[units.wheel]\nmodel = 'nsp-wheel'\nport = 'p'\npower = 'rail'\n{real_settings}"
        );
        let (bridge, is_split) = (Rig::new(&format!("{PORTS}{settings}")), settings.contains(SPLIT));
        let mut bench = Self { bridge, real: Rig::new(&real), is_split, heard: Vec::new() };
        bench.wait(ms(200));
        bench
    }

    fn wait(&mut self, span: Duration) -> &mut Self {
        for _ in 0..span.div_duration_f64(STEP) as u64 {
            let has_switch = self.bridge.engine.layout().find_signal("wheel.real_power").is_some();
            let is_on = !has_switch || self.bridge.get("port.switch") != 0.0;
            self.real.set("port.rail", is_on.into());
            for bytes in self.bridge.wait(STEP).take(REAL) {
                self.real.write(0, &bytes);
            }
            for bytes in self.real.wait(STEP).take(0) {
                self.bridge.write(if self.is_split { REAL } else { FLIGHT }, &bytes);
                self.heard.extend((!self.is_split).then_some(bytes));
            }
            for bytes in self.bridge.take(FLIGHT) {
                if !self.is_split {
                    self.real.write(0, &bytes);
                }
                self.heard.push(bytes);
            }
        }
        self
    }

    fn send(&mut self, request: &[u8]) -> &mut Self {
        self.bridge.write(FLIGHT, request);
        if !self.is_split {
            self.real.write(0, request);
        }
        self
    }

    /// Sends a request and waits for its reply, of which there must be just one so far.
    fn ask(&mut self, request: &[u8]) -> Vec<u8> {
        assert!(self.heard.is_empty(), "a reply came twice");
        self.send(request);
        assert!(
            (0..3000).any(|_| !self.wait(STEP).heard.is_empty()),
            "no reply at {:?}",
            self.bridge.engine.now()
        );
        self.heard.remove(0)
    }

    fn swap(&mut self, to: Mode, sync: bool) -> Result<u32, CommandError> {
        self.bridge.engine.execute(Command::Swap { unit: UnitId(0), to, sync }, &mut self.bridge.sent)
    }

    fn spin_up(&mut self, speed: f32, seconds: u64) {
        self.ask(&wheel_init(0x20));
        self.ask(&wheel_command(0x20, SPEED, speed));
        for _ in 0..seconds * 20 {
            self.wait(ms(50)).ask(&nsp(0x20, 0x07, &[0x15, 0x16, 0x1F, 0x03, 0x1B]));
        }
    }

    fn report(&self) -> &ShadowReport {
        self.bridge.engine.shadow_report(UnitId(0))
    }

    fn deviations(&self) -> Vec<&str> {
        self.report()
            .fields
            .iter()
            .filter(|field| field.deviations > 0)
            .map(|field| field.name.as_str())
            .collect()
    }
}

#[test]
fn every_request_gets_one_reply_whenever_the_swap_comes() {
    for wiring in [
        SPLIT.to_owned(),
        format!("{SPLIT}{SWITCHED}"),
        SWITCHED.to_owned(),
        format!("{SWITCHED}real_timeout = '5 ms'\n"),
    ] {
        let (mut bench, mut rng) =
            (Bench::new(&wiring, "boot_time = '3 ms'\nreply_delay = '700 us'"), Rng::new(1, &wiring));
        let (mut swaps, mut from_real) = (0, 0);
        for tag in 0u32.. {
            // An unknown command is refused with its data, so each reply says which request it is for.
            let data = tag.to_le_bytes().map(|byte| byte & 0x7F);
            bench.send(&nsp(0x20, 0x1F, &data)).wait(STEP * (rng.next_u64() % 9) as u32);
            if rng.uniform() < 0.3 {
                swaps += u32::from(
                    bench
                        .swap(
                            [Mode::Virtual, Mode::Real, Mode::Virtual, Mode::Shadow][swaps as usize % 4],
                            false,
                        )
                        .is_ok(),
                );
            }
            assert!(
                (0..3000).any(|_| !bench.wait(STEP).heard.is_empty()),
                "{wiring}: request {tag} was lost"
            );
            assert_eq!(
                bench.heard.drain(..).map(|reply| reply[4..8].to_vec()).collect::<Vec<_>>(),
                [data],
                "{wiring}"
            );
            from_real = bench.real.view().units[UnitId(0)].frames_out;
            if swaps == 1000 {
                break;
            }
        }
        assert!(bench.wait(ms(500)).heard.is_empty() && from_real > 300, "{wiring}: {from_real}");
        assert_eq!(bench.bridge.view().units[UnitId(0)].conflicts, 0, "{wiring}");
    }
}

#[test]
fn a_real_wheel_turns_the_plant_and_its_model_carries_on_while_it_is_told_to_rest() {
    let mut bench = Bench::new(&format!("{SPLIT}mode = 'real'"), "max_torque = '1.5 mN m'");
    bench.spin_up(314.0, 4);
    let speed = bench.wait(ms(2)).real.get("wheel.speed");
    assert_near(bench.bridge.get("plant.rate.x"), -5e-5 * speed / 0.05, 1e-4);

    bench.swap(Mode::Virtual, false).unwrap();
    assert_near(bench.bridge.get("wheel.speed"), speed, 0.05);
    assert_near(bench.wait(ms(8000)).bridge.get("wheel.speed"), 314.0, 1e-3);
    assert_eq!((bench.real.get("wheel.mode"), bench.heard.len()), (0.0, 0));

    bench.swap(Mode::Real, true).unwrap();
    assert_eq!((bench.wait(ms(10)).real.get("wheel.setpoint"), bench.heard.len()), (314.0, 0));
}

#[test]
fn a_command_that_the_real_unit_refuses_does_not_move_the_plant() {
    let mut bench = Bench::new(SPLIT, "");
    bench.ask(&wheel_init(0x20));
    bench.swap(Mode::Real, false).unwrap();
    bench.ask(&wheel_command(0x20, SPEED, 100.0));
    assert_eq!(bench.wait(ms(500)).bridge.get("plant.rate.x"), 0.0);
}

#[test]
fn shadowing_names_what_differs_and_nothing_else() {
    for (real, expected) in [("", &[][..]), ("inertia = 5.5e-5", &["speed"]), ("voltage = 5.2", &["voltage"])]
    {
        for wiring in [SPLIT, ""] {
            let mut bench = Bench::new(&format!("{wiring}mode = 'shadow'"), real);
            bench.spin_up(300.0, 3);
            assert_eq!(bench.deviations(), expected, "{real}");
            assert_eq!((bench.report().frames, bench.report().unanswered), (62, 0));
        }
    }
}

#[test]
fn shadowing_can_begin_at_any_time_and_tolerances_can_be_widened() {
    let mut bench = Bench::new(
        &format!("{SPLIT}mode = 'real'\ntolerance = {{ voltage = '0.3 V' }}"),
        "reply_delay = '12 ms'",
    );
    bench.spin_up(300.0, 1);
    bench.swap(Mode::Shadow, false).unwrap();
    bench.real.set("wheel.voltage", 5.2);
    bench.spin_up(-50.0, 3);
    assert_eq!(bench.deviations(), [""; 0]);
    assert!(bench.report().latency.unwrap().0 > ms(5));
}

#[test]
fn a_silent_unit_is_replaced_only_if_the_bench_says_so() {
    for (setting, mode, replies) in [("failover = 3", Mode::Virtual, 3), ("", Mode::Real, 0)] {
        let mut bench = Bench::new(&format!("{SPLIT}mode = 'real'\n{setting}"), "mode = 'off'");
        (0..5).for_each(|_| _ = bench.send(PING).wait(ms(150)));
        assert_eq!((bench.bridge.engine.mode(UnitId(0)), bench.heard.len()), (mode, replies));
    }
}

#[test]
fn a_second_responder_is_noticed() {
    let mut bench = Bench::new("", "");
    assert_eq!(
        (bench.send(PING).wait(ms(5)).heard.len(), bench.bridge.view().units[UnitId(0)].conflicts),
        (2, 1)
    );
}

#[test]
fn going_off_lets_a_reply_finish() {
    let mut rig = Rig::new(WHEEL);
    rig.wait(ms(200)).write(0, PING).wait(ms(3));
    rig.engine.execute(Command::Swap { unit: UnitId(0), to: Mode::Off, sync: false }, &mut rig.sent).unwrap();
    assert_eq!((rig.write(0, PING).wait(ms(50)).take(0).concat().len(), rig.get("wheel.powered")), (71, 0.0));
}

#[test]
fn a_real_stream_is_forwarded_matches_its_twin_and_is_missed_when_it_stops() {
    let real_side =
        "real_port = 'real'\nmode = 'shadow'\nfailover = 2\n[ports.real]\nkind = 'uart'\npacing = false";
    let (mut bridge, mut real) =
        (Rig::new(&format!("{IMU}{real_side}")), Rig::new(&format!("[bench]\nseed = 9\n{IMU}")));
    for _ in 0..10_000 {
        let datagrams = real.wait(ms(1)).take(0);
        bridge.wait(ms(1));
        datagrams.iter().for_each(|datagram| _ = bridge.write(REAL, datagram));
        assert_eq!(bridge.take(FLIGHT), datagrams);
    }
    let report = bridge.engine.shadow_report(UnitId(0));
    assert!(report.frames > 1000 && report.fields.iter().all(|field| field.deviations == 0), "{report:?}");
    assert_near(
        bridge.get("imu.rate.x"),
        real.view().reported[real.engine.layout().find_signal("imu.rate.x").unwrap().0],
        1e-6,
    );
    assert!(!bridge.wait(ms(500)).take(FLIGHT).is_empty() && bridge.engine.mode(UnitId(0)) == Mode::Virtual);
}

#[test]
fn a_stall_across_the_break_does_not_make_the_model_answer_again() {
    let mut bench = Bench::new(&format!("{SWITCHED}mode = 'real'"), "");
    bench.wait(ms(1500));
    let reply = bench.ask(PING);
    bench.swap(Mode::Virtual, false).unwrap();
    // The real unit answered once more before its line fell, and the bridge reads that only now.
    let Rig { engine, sent } = &mut bench.bridge;
    engine.catch_up(engine.now() + ms(30), usize::MAX, sent);
    bench.bridge.write(FLIGHT, PING).write(FLIGHT, &reply);
    assert!(bench.wait(ms(300)).heard.is_empty());
    assert_eq!(bench.bridge.engine.mode(UnitId(0)), Mode::Virtual);
}

#[test]
fn a_stall_of_the_bridge_is_not_taken_for_the_units_silence() {
    let mut bench = Bench::new(&format!("{SPLIT}mode = 'real'\nfailover = 1"), "");
    bench.send(PING).bridge.engine.catch_up(Time::ZERO + ms(5000), usize::MAX, &mut ());
    assert_eq!((bench.wait(ms(5)).heard.len(), bench.bridge.engine.mode(UnitId(0))), (1, Mode::Real));
}

#[test]
fn a_first_reading_that_lags_the_twin_is_no_departure() {
    let mut bench = Bench::new(&format!("{SPLIT}mode = 'shadow'"), "step_every = 10");
    bench.ask(&wheel_init(0x20));
    bench.ask(&wheel_command(0x20, SPEED, 100.0));
    bench.wait(ms(5)).ask(&nsp(0x20, 0x07, &[0x15]));
    bench.wait(ms(100));
    assert_eq!((bench.deviations(), bench.report().frames), (vec![], 3));
}

#[test]
fn more_requests_than_can_be_followed_are_each_answered_across_a_swap() {
    let mut bench =
        Bench::new(&format!("{SPLIT}mode = 'real'\nreal_timeout = '1 s'"), "reply_delay = '300 ms'");
    bench.send(&PING.repeat(50)).swap(Mode::Virtual, false).unwrap();
    assert_eq!((bench.wait(ms(2000)).heard.len(), bench.bridge.view().units[UnitId(0)].conflicts), (50, 0));
}

#[test]
fn late_replies_to_the_bridges_own_commands_stay_with_the_bridge() {
    let mut bench = Bench::new(SPLIT, "reply_delay = '150 ms'");
    bench.spin_up(10.0, 0);
    bench.swap(Mode::Real, true).unwrap();
    assert_eq!((bench.wait(ms(2000)).heard.len(), bench.real.get("wheel.setpoint")), (0, 10.0));
}

#[test]
fn a_stream_matches_only_if_it_is_whole() {
    let real_side = "real_port = 'real'\nmode = 'shadow'\n[ports.real]\nkind = 'uart'\npacing = false";
    for (faults, expected) in [
        ("", &[][..]),
        ("'imu dead'", &["silence", "missing"]),
        ("'imu dead at=9s'", &["silence", "missing"]),
        ("'imu drop rate=0.01'", &["missing"]),
        ("'imu duplicate rate=0.01'", &["surplus"]),
        ("'imu flip byte=3 bit=1 rate=0.002'", &["damaged"]),
    ] {
        let mut bridge = Rig::new(&format!("{IMU}sample_rate = 125\n{real_side}"));
        let mut real = Rig::new(&format!("[bench]\nseed = 9\nfaults = [{faults}]\n{IMU}sample_rate = 125"));
        let verdict = |bridge: &Rig| {
            let report = crate::control::judge_shadow(
                bridge.engine.layout(),
                "imu",
                bridge.engine.shadow_report(UnitId(0)),
            );
            report.ok().map(|report| serde_json::to_value(report).unwrap())
        };
        assert_eq!(verdict(&bridge), None, "nothing has been compared");
        // Past their start-up, and with their samples out of step.
        bridge.wait(ms(1000));
        real.wait(ms(1003)).take(0);
        bridge.engine.execute(Command::RestartShadow { unit: UnitId(0) }, &mut ()).unwrap();
        for _ in 0..5000 {
            bridge.wait(ms(2)).take(FLIGHT);
            real.wait(ms(2)).take(0).iter().for_each(|datagram| _ = bridge.write(REAL, datagram));
        }
        let verdict = verdict(&bridge).unwrap();
        assert_eq!(
            verdict["departures"].as_object().unwrap().keys().collect::<Vec<_>>(),
            expected,
            "{faults}"
        );
        assert_eq!(verdict["matches"], expected.is_empty());
    }
}
