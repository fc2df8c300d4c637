//! When faults fire, and that no mixture of faults and swaps can hurt the engine.

use flatbridge_engine::{CommandError, FaultPhase, Mode, Obstacle};
use flatbridge_models::Rng;
use flatbridge_runtime::sys::heap_calls;

use super::*;
use crate::control::parse_fault;

const QUICK_WHEEL: &str = "[ports.wheels]\nkind = 'uart'\npacing = false\n[units.wheel]\nmodel = 'nsp-wheel'\nport = 'wheels'\nboot_time = '1 ms'\n";

fn order(bench: &str, fault: &str) -> Command {
    let Bench { settings, engine } =
        Bench::parse(&Source::new("test.toml", bench), &Default::default(), &Registry::built_in()).unwrap();
    Command::AddFault(
        parse_fault(engine.layout(), &settings.ports, fault)
            .unwrap_or_else(|error| panic!("{fault}: {error}")),
    )
}

/// One ping every 10 ms from 5 ms on, with `#` for each that is answered.
fn answers(seed: u32, fault: &str, pings: usize) -> String {
    let mut rig = Rig::new(&format!(
        "[bench]\nseed = {seed}\nfaults = ['{fault}']\n{QUICK_WHEEL}speed = 10\ndry_friction = 5e-3"
    ));
    (0..pings)
        .map(|_| if rig.wait(ms(5)).write(0, PING).wait(ms(5)).take(0).is_empty() { '.' } else { '#' })
        .collect()
}

#[test]
fn each_trigger_picks_its_moment() {
    for (fault, expected) in [
        ("wheel drop", "............"),
        ("wheel drop at=30ms for=20 ms", "###..#######"),
        ("wheel drop at=20ms after=20ms count=3", "####...#####"),
        ("wheel drop nth=2", "#.##########"),
        ("wheel drop nth=3 count=2 dir=in", "##..########"),
        ("wheel drop match=ping count=1", ".###########"),
        ("wheel drop match=11??A0", "............"),
        ("wheel drop match=READ_FILE", "############"),
        ("wheel drop when=wheel.speed>7", "...#########"),
        ("wheel dead when=wheel.speed<7 for=30ms", "###...######"),
        ("wheel hang nth=4", "####........"),
        ("wheels cut at=50ms for=10ms", "#####.######"),
        ("wheel brownout at=20ms time=20ms", "##..########"),
    ] {
        assert_eq!(answers(1, fault, 12), expected, "{fault}");
    }
}

#[test]
fn only_a_change_counts_as_a_firing() {
    let bench = format!("{QUICK_WHEEL}power = 'rail'\n[ports.rail]\nkind = 'gpio'\ndirection = 'in'");
    // The reply begins 11 20 A7, and has 10 bytes.
    for (fault, has_power, fired) in [
        ("wheel set byte=0 bit=1", true, 2),
        ("wheel set byte=0 bit=0", true, 0),
        ("wheel flip byte=9 bit=0", true, 2),
        ("wheel flip byte=9 bit=0 crc=fix", true, 0),
        ("wheel.voltage stuck value=4", true, 2),
        ("wheel.voltage stuck value=5", true, 0),
        ("wheel.voltage bias value=0", true, 0),
        ("wheel friction value=0", true, 0),
        ("wheel friction", true, 1),
    ]
    .into_iter()
    .chain(
        [
            "wheel dead",
            "wheel hang",
            "wheel reset",
            "wheel brownout",
            "wheel overcurrent",
            "wheel babble",
            "wheels cut",
        ]
        .into_iter()
        .flat_map(|fault| [(fault, true, 1), (fault, false, 0)]),
    ) {
        let mut rig = Rig::new(&bench);
        rig.set("port.rail", has_power.into()).wait(ms(10)).write(0, &wheel_init(0x20)).wait(ms(100));
        rig.engine.execute(order(&bench, fault), &mut ()).unwrap();
        for _ in 0..2 {
            rig.write(0, &nsp(0x20, 0x07, &[0x03])).wait(ms(10));
        }
        assert_eq!(rig.view().faults[0].fired, fired, "{fault}, with power: {has_power}");
        if !has_power {
            let fired_later = rig.set("port.rail", 1.0).wait(ms(50)).view().faults[0].fired;
            assert_eq!(fired_later, u64::from(fault != "wheel reset"), "{fault}");
        }
    }
}

#[test]
fn a_fault_that_can_change_nothing_is_not_active() {
    let status =
        |rig: &Rig| rig.view().faults.pop().map(|fault| (fault.phase, fault.fired, fault.obstacle)).unwrap();
    let mut rig = Rig::new(&format!("[bench]\nfaults = ['wheel flip byte=90 bit=0']\n{QUICK_WHEEL}"));
    rig.wait(ms(10)).write(0, PING).wait(ms(10));
    assert_eq!(status(&rig), (FaultPhase::Armed, 0, Some(Obstacle::FramesTooShort)));
    // The refusal of an unknown command echoes its data.
    rig.write(0, &nsp(0x20, 0x1F, &[0; 100])).wait(ms(10));
    assert_eq!(status(&rig), (FaultPhase::Active, 1, None));

    let faults = "[bench]\nfaults = ['wheel duplicate dir=in']";
    let mut rig = Rig::new(&format!("{faults}\n{QUICK_WHEEL}allow_real_faults = true\non_release = 'none'"));
    rig.engine.execute(Command::Swap { unit: UnitId(0), to: Mode::Real, sync: false }, &mut ()).unwrap();
    rig.wait(ms(500)).write(0, PING).wait(ms(10));
    assert_eq!(status(&rig), (FaultPhase::Armed, 0, Some(Obstacle::OutOfReach)));
}

#[test]
fn chance_follows_the_seed() {
    let pattern = answers(1, "wheel drop rate=10%", 5000);
    assert_near(pattern.matches('.').count() as f64, 500.0, 70.0);
    assert!(
        pattern == answers(1, "wheel drop rate=10%", 5000)
            && pattern != answers(2, "wheel drop rate=10%", 5000)
    );
}

#[test]
fn a_real_unit_needs_permission_whichever_comes_first() {
    let wiring = "real_port = 'real'\nreal_power = 'switch'\npower = 'eps.out0'\n";
    let others = "[ports.real]\nkind = 'uart'\n[ports.bus]\nkind = 'can'\n[ports.switch]\nkind = 'gpio'\ndirection = 'out'\n[units.eps]\nmodel = 'p31u'\nport = 'bus'";
    let swap = || Command::Swap { unit: UnitId(0), to: Mode::Real, sync: false };
    let forbidden = [
        "wheel drop dir=in",
        "wheel dead at=1h",
        "wheel hang",
        "wheels cut",
        "real cut",
        "switch glitch at=1h",
        "eps brownout",
    ];
    for fault in forbidden.into_iter().chain(["wheel drop", "wheel.speed bias value=1", "eps drop"]) {
        for permission in ["", "allow_real_faults = true\n"] {
            let bench = format!("{QUICK_WHEEL}{wiring}{permission}{others}");
            for orders in [[swap(), order(&bench, fault)], [order(&bench, fault), swap()]] {
                let mut engine = engine(&bench);
                let [first, second] = orders.map(|order| engine.execute(order, &mut ()));
                assert!(first.is_ok());
                assert_eq!(
                    matches!(second, Err(CommandError::NotAllowed { .. })),
                    permission.is_empty() && forbidden.contains(&fault),
                    "{fault}"
                );
            }
        }
    }
}

#[test]
fn a_spoiled_request_cannot_reach_a_real_unit_by_waiting_or_through_a_neighbour() {
    let neighbour = "[units.other]\nmodel = 'nsp-wheel'\nport = 'wheels'\naddress = 0x21\nreal_port = 'real'\nallow_real_faults = true\nmode = 'real'";
    let bench = format!("{QUICK_WHEEL}real_port = 'real'\n[ports.real]\nkind = 'uart'\n{neighbour}");
    let mut rig = Rig::new(&bench);
    for fault in ["wheel delay dir=in time=1s count=1", "wheel reorder dir=in count=1 nth=2"] {
        rig.engine.execute(order(&bench, fault), &mut ()).unwrap();
    }
    rig.wait(ms(10)).write(0, PING).write(0, PING);
    rig.engine.execute(Command::Swap { unit: UnitId(0), to: Mode::Real, sync: false }, &mut ()).unwrap();
    assert!(rig.wait(ms(3000)).take(1).is_empty());
    let stray = rig.engine.execute(order(&bench, "other flip dir=in byte=0 bit=0 crc=fix"), &mut ());
    assert_eq!(stray, Err(CommandError::NotAllowed { unit: UnitId(0), fault: None }));
}

#[test]
fn a_babbling_unit_can_be_switched_off() {
    let mut rig = Rig::new(&format!("[bench]\nfaults = ['wheel babble time=1ms']\n{WHEEL}"));
    rig.wait(ms(200)).write(0, PING).wait(ms(200));
    rig.engine.execute(Command::Swap { unit: UnitId(0), to: Mode::Off, sync: false }, &mut ()).unwrap();
    assert!(!rig.wait(ms(1000)).view().units[UnitId(0)].is_swapping);
}

#[test]
fn no_mixture_of_faults_and_swaps_makes_the_engine_allocate_panic_or_stall() {
    let real_side = "real_port = 'real'\nbackup_port = 'spare'\nreal_power = 'switch'\nallow_real_faults = true\nfailover = 2\naxis = [1, 0, 0]";
    let bench = CUBESAT
        .replace("# outputs_on", "allow_real_faults = true\noutputs_on")
        .replace("axis = [1, 0, 0]", real_side)
        + "[ports.real]\nkind = 'uart'\n[ports.spare]\nkind = 'uart'\n[ports.switch]\nkind = 'gpio'\ndirection = 'out'";
    let kinds = [
        "wheel_x dead",
        "wheel_x hang",
        "wheel_x reset",
        "eps brownout",
        "wheel_x overcurrent",
        "wheel_x seizure",
        "imu status",
        "wheel_x.speed noise value=1",
        "wheel_x.speed drift value=1",
        "imu.rate.x spike value=9",
        "eps.out0 stuck",
        "wheel_x drop",
        "wheel_x delay time=30ms",
        "imu jitter time=9ms",
        "eps duplicate",
        "wheel_x reorder",
        "wheel_x reorder dir=in",
        "eps truncate",
        "eps garbage dir=in",
        "eps garbage",
        "wheel_x babble",
        "wheel_x babble dir=in",
        "imu flip byte=3 bit=1 crc=fix",
        "wheel_x truncate dir=in length=0",
        "wheel_x duplicate dir=in",
        "wheels cut",
        "switch glitch",
    ];
    let triggers = [
        "",
        "rate=0.2 count=5 for=40ms",
        "after=20ms for=50ms",
        "when=wheel_x.speed>0.1",
        "nth=2 count=3 for=1s",
    ];
    let is_possible = |kind: &str, trigger: &str| {
        !(trigger.contains("nth") && (kind.contains("cut") || kind.contains("glitch")))
    };
    let faults: Vec<Command> = kinds
        .iter()
        .flat_map(|kind| {
            triggers
                .iter()
                .filter(|trigger| is_possible(kind, trigger))
                .map(|trigger| order(&bench, &format!("{kind} {trigger}")))
                .collect::<Vec<_>>()
        })
        .collect();
    let requests = [
        wheel_init(0x20),
        wheel_command(0x20, SPEED, 50.0),
        nsp(0x20, 0x07, &[0x15]),
        nsp(0x20, 0x01, &[]),
        PING.into(),
    ];
    let replies = [
        [0xC0, 0x11, 0x20, 0xA7, 0x15, 0, 0, 0xC8, 0x42, 0xB3, 0xAE, 0xC0],
        [0xC0, 0x11, 0x20, 0xA7, 0x15, 0, 0, 0xC8, 0x42, 0xB3, 0xAF, 0xC0],
    ];
    let (housekeeping, mut room) = (csp(8, &[0]), SnapshotBuffer::new(engine(CUBESAT).layout()));

    for seed in 0..6 {
        let (mut engine, mut rng, mut added) = (engine(&bench), Rng::new(seed, "chaos"), 0);
        let before = heap_calls();
        for _ in 0..20_000 {
            let [kind, a, b, ..] = rng.next_u64().to_le_bytes().map(usize::from);
            match kind % 32 {
                0 | 1 => {
                    added += u32::from(engine.execute(faults[a % faults.len()].clone(), &mut ()).is_ok())
                }
                2 if a < 12 << (seed % 4) => _ = engine.execute(Command::ClearFault(None), &mut ()),
                3 => {
                    _ = engine.execute(
                        Command::Swap {
                            unit: UnitId(a % 3),
                            to: Mode::NAMED[b % 4].1,
                            sync: b > 127 && b % 4 == 1,
                        },
                        &mut (),
                    )
                }
                4..12 => {
                    engine.receive(PortId([1, 4][b % 2]), Wire::Bytes(&requests[a % requests.len()]), &mut ())
                }
                12..16 => engine.receive(PortId([3, 3, 1][b % 3]), Wire::Bytes(&replies[a % 2]), &mut ()),
                16 => engine.receive(PortId(0), Wire::Can(&housekeeping), &mut ()),
                _ => engine.advance(engine.now() + Duration::from_micros(30 * a as u64), &mut ()),
            }
        }
        while !engine.capture(&mut room) {}
        assert_eq!((heap_calls(), added > 300), (before, true), "seed {seed}");
    }
}
