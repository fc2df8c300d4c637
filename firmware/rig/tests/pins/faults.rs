//! Faults, power and swaps, as the wires show them.

use flatbridge_rig::{BusError, Controller, Pin, US};

use super::*;

const MANUFACTURER: [u8; 2] = [0x54, 0x49];

fn identify(rig: &mut Rig) -> Result<Vec<u8>, BusError> {
    Controller::new(rig, 0, 400_000).transact(MONITOR, &[0xFE], 2)
}

fn command(rig: &mut Rig, command: &str) {
    rig.settle();
    rig.bridge.command(command);
    rig.wait(3 * MS);
}

fn fired(rig: &mut Rig) -> u64 {
    rig.settle();
    rig.bridge.command("fault list")[0]["fired"].as_u64().unwrap()
}

#[test]
fn a_stuck_sda_holds_the_wire_until_it_is_clocked_free() {
    let rig = &mut Rig::start(&bench("", ""), DELAY);
    for _ in 0..2 {
        command(rig, "fault add monitor stuck-sda clocks=7");
        assert_eq!((identify(rig), fired(rig)), (Err(BusError::Stuck), 1));
        assert_eq!(Controller::new(rig, 0, 400_000).recover(9), Some(7));
        assert_eq!(identify(rig).unwrap(), MANUFACTURER);
        command(rig, "fault clear all");
    }
    command(rig, "fault add monitor stuck-sda clocks=never");
    assert_eq!(Controller::new(rig, 0, 400_000).recover(30), None);
    command(rig, "fault add monitor reset");
    rig.wait(10 * MS);
    assert_eq!(identify(rig).unwrap(), MANUFACTURER);
    finish(rig);
}

#[test]
fn a_nack_cuts_a_write_short_where_the_fault_says() {
    let rig = &mut Rig::start(&bench("", ""), DELAY);
    command(rig, "fault add fram nack byte=3 nth=2 count=1");
    let mut bus = Controller::new(rig, 0, 400_000);
    let outcomes = [1, 2].map(|byte| bus.transact(FRAM, &[0, 0, byte, byte, byte], 0));
    assert_eq!(outcomes, [Ok(vec![]), Err(BusError::DataNack)]);
    assert_eq!((bus.transact(FRAM, &[0, 0], 3).unwrap(), fired(rig)), (vec![2, 1, 1], 1));
    finish(rig);
}

#[test]
fn a_stretch_holds_the_clock_for_its_time() {
    let rig = &mut Rig::start(&bench("", ""), DELAY / 5);
    command(rig, "fault add monitor stretch time=8ms count=1");
    let mut bus = Controller::new(rig, 0, 400_000);
    assert_eq!(bus.transact(MONITOR, &[0xFE], 2).unwrap(), MANUFACTURER);
    assert!((8 * MS..9500 * US).contains(&bus.stretch), "{}", bus.stretch);
    assert_eq!(fired(rig), 1);

    command(rig, "fault add monitor stretch time=40ms count=1");
    assert_eq!(identify(rig), Err(BusError::TimedOut));
    assert!(Controller::new(rig, 0, 400_000).recover(9).is_some());
    assert_eq!(identify(rig).unwrap(), MANUFACTURER);
    finish(rig);
}

#[test]
fn frame_faults_do_what_they_do_on_a_desk() {
    let (rig, mut desk) = (&mut Rig::start(&bench("", ""), DELAY / 5), Rig::desk(&bench("", "")));
    desk.run_to(rig.now());
    let faults = [
        "flip byte=1 bit=0",
        "flip byte=5 bit=0",
        "garbage",
        "ber rate=0.2",
        "drop",
        "drop dir=in",
        "flip dir=in byte=0 bit=0",
        "hang",
    ];
    for fault in faults.map(|fault| format!("fault add monitor {fault}")) {
        desk.command(&fault);
        command(rig, &fault);
        for _ in 0..3 {
            assert_eq!(identify(rig).ok(), desk.transact("bus", MONITOR, &[0xFE], 2), "{fault}");
        }
        if !fault.ends_with("hang") {
            assert_eq!(fired(rig), desk.command("fault list")[0]["fired"], "{fault}");
        }
        desk.command("fault clear all");
        command(rig, "fault clear all");
    }
    finish(rig);
}

#[test]
fn a_model_refuses_its_address_or_a_byte_on_the_wire() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("gauge.toml");
    let device = r#"
        [device]
        bus = "i2c"
        address = 0x0B
        answers = "awake"
        [frame]
        kind = "smbus"
        [signals]
        awake = { type = "flag", initial = true }
        [messages.voltage]
        request = ["09"]
        reply = ["34", "12"]"#;
    std::fs::write(&file, device).unwrap();
    let rig = &mut Rig::start(&bench("", &format!("gauge = {{ model = {file:?}, port = \"bus\" }}")), DELAY);
    let mut bus = Controller::new(rig, 0, 400_000);
    assert_eq!(
        (bus.transact(0x0B, &[9], 2), bus.transact(0x0B, &[0x77], 2)),
        (Ok(vec![0x34, 0x12]), Err(BusError::DataNack))
    );
    bus.rig.settle();
    bus.rig.bridge.command("set gauge.awake false");
    assert_eq!(bus.transact(0x0B, &[], 2), Err(BusError::AddressNack));
    finish(rig);
}

#[test]
fn nothing_is_driven_while_sense_is_off_or_the_unit_is_out() {
    let bench = r#"
        [ports]
        bus = { kind = "i2c", connector = "pico.i2c_a", sense = "flight" }
        flight = { kind = "gpio", direction = "in", connector = "pico.gp4" }
        powered = { kind = "gpio", direction = "out", connector = "pico.gp5", signal = "monitor.powered", sense = "flight" }
        [units]
        monitor = { model = "ina226", port = "bus" }"#;
    let rig = &mut Rig::start(bench, DELAY);
    for (sense, answer) in [(Pin::Low, None), (Pin::PulledUp, Some(MANUFACTURER.into())), (Pin::Low, None)] {
        rig.set(4, sense);
        rig.settle();
        assert_eq!((rig.chip.driven, identify(rig).ok()), (u32::from(answer.is_some()) << 5, answer));
    }
    rig.set(4, Pin::PulledUp);
    for (change, is_there) in [
        ("swap monitor off", false),
        ("swap monitor virtual", true),
        ("fault add bus cut", false),
        ("fault clear all", true),
    ] {
        command(rig, change);
        rig.wait(30 * MS);
        assert_eq!(identify(rig).is_ok(), is_there, "{change}");
    }
    finish(rig);
}
