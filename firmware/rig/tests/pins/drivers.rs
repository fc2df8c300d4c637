//! Drivers and command protocols through the pins.

use ads1x1x::{Ads1x1x, FullScaleRange, TargetAddr, channel};
use flatbridge_rig::{BusError, Controller, Pin};
use ina226::INA226;

use super::*;

#[test]
fn the_ina226_and_ads1115_drivers_work_at_each_rate() {
    let units = r#"
        adc = { model = "ads1115", port = "bus", noise = 0 }
        quiet = { model = "ina226", port = "bus", address = 0x41, noise = 0 }"#;
    let rig = &mut Rig::start(&bench("", units), DELAY);
    for command in ["set quiet.voltage 8", "set quiet.current 1", "set adc.ain0 1", "set adc.ain1 2.5"] {
        rig.bridge.command(command);
    }
    for rate in RATES {
        let mut monitor = INA226::new(Controller::new(rig, 0, rate), 0x41);
        assert_eq!((monitor.manufacturer_id(), monitor.die_id()), (Ok(0x5449), Ok(0x2260)));
        monitor.callibrate(0.01, 3.2768).unwrap();
        let bus = monitor.destroy();
        bus.rig.wait(5 * MS);
        let mut monitor = INA226::new(bus, 0x41);
        assert_eq!(monitor.bus_voltage_millivolts(), Ok(8000.0));
        assert!(monitor.current_raw().unwrap() > 0);

        let mut adc = Ads1x1x::new_ads1115(monitor.destroy(), TargetAddr::default());
        assert_eq!(nb::block!(adc.read(channel::SingleA0)).unwrap(), 16_000);
        adc.set_full_scale_range(FullScaleRange::Within4_096V).unwrap();
        assert_eq!(nb::block!(adc.read(channel::DifferentialA0A1)).unwrap(), -12_000);
    }
    finish(rig);
}

/// An address, the bytes to write, and how many to read.
type Step<'a> = (u8, &'a [u8], usize);

/// Runs the steps on wires and on a desk. Each group begins at a whole tenth of a second, as the ticks do.
fn assert_same_as_on_a_desk(
    bench: &str,
    ports: [&str; 2],
    groups: &[(usize, Vec<Step>)],
) -> Vec<Option<Vec<u8>>> {
    let (rig, mut desk, mut replies) = (&mut Rig::start(bench, DELAY / 5), Rig::desk(bench), Vec::new());
    // PROVES's reset lines are active low.
    for pin in 4..7 {
        rig.set(pin, Pin::PulledUp);
    }
    for (tenth, (bus, steps)) in (10..).zip(groups) {
        rig.wait(tenth * 100 * MS + MS - rig.now());
        for &(address, written, to_read) in steps {
            // A reply to a command takes its time on wires, which it does not on a desk in lockstep.
            if written.is_empty() {
                rig.wait(6 * MS);
            }
            desk.run_to(rig.now());
            let wired = Controller::new(rig, *bus, 1_000_000).transact(address, written, to_read);
            let expected = desk.transact(ports[*bus], address, written, to_read);
            assert_eq!(wired, expected.clone().ok_or(BusError::AddressNack), "{address:#X} {written:02X?}");
            replies.push(expected);
        }
    }
    finish(rig);
    replies
}

#[test]
fn the_imtq_and_the_p31u_give_the_same_bytes_as_on_a_desk() {
    let units = r#"
        torquers = { model = "imtq", port = "bus", address = 0x10 }
        eps = { model = "p31u", port = "bus", address = 0x02 }"#;
    let imtq = |command: &'static [u8], length| {
        (0, vec![(0x10, command, 0), (0x10, &[][..], length), (0x10, &[], 2)])
    };
    let groups = [
        imtq(&[0x02], 2),
        imtq(&[0x04], 2),
        imtq(&[0x43], 15),
        imtq(&[0x06, 100, 0, 156, 255, 0, 0, 0, 0], 2),
        imtq(&[0x46], 8),
        imtq(&[0x77], 2),
        (0, vec![(0x02, &[1, 0x55], 3), (0x02, &[10, 3, 1, 0, 0], 2)]),
        (0, vec![(0x02, &[8, 0], 133), (0x02, &[18], 0), (0x02, &[], 60)]),
    ];
    let bench = bench("", units) + "[bench]\ntick = \"10 Hz\"";
    let replies = assert_same_as_on_a_desk(&bench, ["bus"; 2], &groups);
    assert_eq!((replies[1].as_deref(), replies[2].as_deref()), (Some(&[2, 0x80][..]), Some(&[2, 0][..])));
    assert!(replies.iter().all(Option::is_some));
}

#[test]
fn every_i2c_part_of_the_proves_bench_is_read_through_its_multiplexer() {
    let mut bench = include_str!("../../../../config/proves.toml").to_string();
    for (port, connector) in
        [("i2c0", "i2c_a"), ("i2c1", "i2c_b"), ("mux_reset", "gp4"), ("expander_reset", "gp5")]
    {
        let row = bench.lines().find(|line| line.starts_with(&format!("{port} = "))).unwrap().to_string();
        bench = bench.replace(&row, &row.replace("virtual", &format!("pico.{connector}")));
    }
    let face: [Step; 4] = [(0x48, &[0], 2), (0x29, &[0x14], 2), (0x5A, &[0], 1), (0x49, &[0], 2)];
    let channels = [0, 1, 2, 3, 4, 5, 6, 7].map(|channel| [1 << channel]);
    let mut groups = vec![
        // The expander powers the faces.
        (
            1,
            vec![
                (0x20, &[0x15, 0xFF][..], 0),
                (0x20, &[0x01, 0x00], 0),
                (0x6B, &[0x0F], 1),
                (0x1E, &[0x4F], 1),
                (0x52, &[2], 4),
            ],
        ),
        (0, vec![(0x40, &[2][..], 2), (0x41, &[2], 2), (0x77, &[], 1)]),
    ];
    for channel in &channels {
        let cells: [Step; 2] = [(0x4A, &[0], 2), (0x4B, &[0], 2)];
        groups.push((0, [(0x77, &channel[..], 0)].into_iter().chain(face).chain(cells).collect()));
    }
    let replies = assert_same_as_on_a_desk(&bench, ["i2c0", "i2c1"], &groups);
    let mut behind = replies[8..].iter().flatten().filter(|reply| !reply.is_empty());
    assert_eq!(behind.clone().count(), 23);
    assert!(replies[..8].iter().all(Option::is_some) && behind.any(|reply| *reply == [0x01, 0x00]));
}

#[test]
fn reads_and_writes_of_any_length_cross_the_wires() {
    let rig = &mut Rig::start(&bench("", ""), DELAY);
    let (bytes, mut bus): (Vec<u8>, _) =
        ((0..1100).map(|place| (place % 251) as u8).collect(), Controller::new(rig, 0, 1_000_000));
    bus.transact(FRAM, &[&[0, 0], &bytes[..]].concat(), 0).unwrap();
    for length in [1, 255, 256, 257, 600] {
        assert_eq!(bus.transact(FRAM, &[0, 3], length).unwrap(), bytes[3..][..length]);
        // Only the bytes that were taken have moved the chip's pointer.
        assert_eq!(bus.transact(FRAM, &[], 1).unwrap(), [bytes[3 + length]]);
    }
    assert_eq!(bus.transact(FRAM, &[4, 0], 76).unwrap(), bytes[1024..]);
    finish(rig);
}

#[test]
fn a_fifo_that_fills_during_reads_loses_no_sample() {
    let rig = &mut Rig::start(&bench("", r#"imu = { model = "lsm6dso", port = "bus", address = 0x6B }"#), MS);
    let mut bus = Controller::new(rig, 0, 1_000_000);
    // The gyro at 208 Hz, into the FIFO, which runs on.
    for write in [[0x11, 0x50], [0x09, 0x50], [0x0A, 0x06]] {
        bus.transact(0x6B, &write, 0).unwrap();
    }
    let (began, mut samples) = (bus.rig.now(), 0);
    while bus.rig.now() < began + 200 * MS {
        samples += u32::from(bus.transact(0x6B, &[0x78], 7).unwrap()[0] >> 3 == 1);
    }
    assert!((40..=42).contains(&samples), "{samples}");
    finish(rig);
}
