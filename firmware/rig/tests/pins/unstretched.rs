//! I2C for a controller that cannot bear a stretched clock.

use flatbridge_rig::{BusError, Controller, US};

use super::*;

const IMU: u8 = 0x6A;
const EPS: u8 = 0x02;

fn start(units: &str) -> Rig {
    let bench = bench("", units).replace(r#""pico.i2c_a""#, r#""pico.i2c_a", stretch = false"#);
    let mut rig = Rig::start(&bench, DELAY);
    rig.wait(150 * MS);
    rig
}

/// It fails at the first stretch.
fn controller(rig: &mut Rig, rate: u64) -> Controller<'_> {
    let mut bus = Controller::new(rig, 0, rate);
    bus.timeout = 0;
    bus
}

#[test]
fn a_driver_reads_registers_and_reads_back_what_it_wrote() {
    let rig = &mut start("");
    rig.bridge.command("set monitor.voltage 7.5");
    rig.wait(100 * MS);
    for (rate, limit) in [(100_000, 0x1234), (400_000, 0x4321)] {
        let mut monitor = ina226::INA226::new(controller(rig, rate), MONITOR);
        assert_eq!((monitor.manufacturer_id(), monitor.die_id()), (Ok(0x5449), Ok(0x2260)));
        assert!((monitor.bus_voltage_millivolts().unwrap() - 7500.0).abs() < 20.0);
        monitor.set_alert_limit(limit).unwrap();
        assert_eq!(monitor.alert_limit(), Ok(limit));
        rig.wait(40 * MS);
    }
    // The count of writes wraps.
    assert!((0..300).all(|_| controller(rig, 400_000).transact(MONITOR, &[0xFE], 2) == Ok(vec![0x54, 0x49])));
    assert_eq!(controller(rig, 400_000).transact(0x41, &[0], 2), Err(BusError::AddressNack));
    finish(rig);
}

#[test]
fn bursts_and_replies_to_commands_are_whole() {
    let rig = &mut start(
        r#"imu = { model = "lsm6dso", port = "bus" }
        eps = { model = "p31u", port = "bus" }"#,
    );
    rig.wait(600 * MS);
    let mut bus = controller(rig, 400_000);
    bus.transact(IMU, &[0x10, 0x40, 0x40], 0).unwrap();
    bus.transact(FRAM, &[0x01, 0x00, 1, 2, 3], 0).unwrap();
    bus.rig.wait(150 * MS);
    for _ in 0..10 {
        bus.transact(IMU, &[0x22], 12).unwrap();
        assert_eq!(bus.transact(IMU, &[0x0F], 3).unwrap(), [0x6C, 0x40, 0x40]);
        bus.rig.wait(3 * MS);
    }
    for (address, command, reply) in
        [(FRAM, &[0x01, 0x00][..], &[1, 2, 3][..]), (EPS, &[0x01, 0x5A], &[0x01, 0x00, 0x5A])]
    {
        bus.transact(address, command, 0).unwrap();
        bus.rig.wait(8 * MS);
        assert_eq!(bus.transact(address, &[], 3).unwrap(), reply);
    }
    finish(rig);
}

#[test]
fn a_read_that_the_plan_cannot_foresee_is_stale() {
    let rig = &mut start("");
    let mut bus = controller(rig, 400_000);
    bus.transact(FRAM, &[0x01, 0x00, 1, 2, 3], 0).unwrap();
    bus.rig.wait(100 * MS);
    assert_ne!(bus.transact(FRAM, &[0x01, 0x00], 3).unwrap(), [1, 2, 3]);
    rig.settle();
    assert_eq!(["stale", "aged"].map(|name| rig.bridge.counter("bus", name)), [1, 0]);
    assert!(
        rig.bridge.try_command("fault add fram drop").is_err_and(|error| error.contains("stretch = false"))
    );
    rig.bridge.stop_and_replay();
}

#[test]
fn a_random_read_is_right_or_counted_as_stale() {
    let (rig, mut rng, mut limits, mut right) = (&mut start(""), fastrand::Rng::with_seed(3), [0; 2], 0);
    for _ in 0..200 {
        rig.wait(rng.u64(0..1500) * US);
        let (stale, mut bus) = (rig.bridge.counter("bus", "stale"), controller(rig, 400_000));
        // Bit 15 of the calibration does not exist, so the copy that the front end keeps of a write can be wrong.
        let (which, value) = (rng.usize(0..2), rng.u16(..));
        let register = [0x05, 0x07][which];
        if rng.bool() {
            bus.transact(MONITOR, &[register, (value >> 8) as u8, value as u8], 0).unwrap();
            limits[which] = value & [0x7FFF, 0xFFFF][which];
            continue;
        }
        let reply = match rng.bool() {
            true => bus.transact(MONITOR, &[register], 2),
            false => bus.transact(MONITOR, &[register], 0).and_then(|_| bus.transact(MONITOR, &[], 2)),
        };
        rig.settle();
        let is_right = reply.unwrap() == limits[which].to_be_bytes();
        assert_eq!(
            rig.bridge.counter("bus", "stale") - stale,
            u64::from(!is_right),
            "{}",
            rig.bridge.events()
        );
        right += u32::from(is_right);
    }
    assert!(right > 60, "{right}");
    rig.bridge.stop_and_replay();
}

#[test]
fn what_a_read_or_a_command_has_changed_is_never_taken_for_aged() {
    let units = format!(
        r#"counter = {{ model = {COUNTER:?}, port = "bus" }}
        imu = {{ model = "lsm6dso", port = "bus" }}
        antennas = {{ model = "isis-ants", port = "bus", address = 0x31 }}"#
    );
    let rig = &mut start(&units);
    rig.wait(600 * MS);
    rig.bridge.command("set counter.latch 9");
    // The IMU's FIFO fills for a while.
    for (written, span) in [([0x09, 4], 0), ([0x0A, 6], 0), ([0x10, 0x40], 60), ([0x10, 0], 300)] {
        controller(rig, 400_000).transact(IMU, &written, 0).unwrap();
        rig.wait(span * MS);
    }
    let level = controller(rig, 400_000).transact(IMU, &[0x3A], 1).unwrap()[0];
    let cases: [&[(u8, &[u8], usize)]; 3] = [
        &[(IMU, &[0x78], 7 * usize::from(level))],
        &[(0x30, &[0x00], 2), (0x30, &[0x01], 1)],
        &[(0x31, &[0xAD], 0), (0x31, &[0xC3], 2)],
    ];
    for (stale, case) in (1..).zip(cases) {
        rig.wait(300 * MS);
        for &(address, written, length) in case {
            controller(rig, 400_000).transact(address, written, length).unwrap();
            rig.wait(MS);
        }
        rig.settle();
        assert_eq!(["stale", "aged"].map(|name| rig.bridge.counter("bus", name)), [stale, 0], "{case:X?}");
    }
}
