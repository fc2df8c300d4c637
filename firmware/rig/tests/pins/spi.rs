//! The SPI target: its speed, its plans, and what it does when they fall short.

use flatbridge_rig::{Spi, US};

use super::*;

const RADIO: &str = r#"radio = { model = "sx1276", port = "spi" }"#;
const FRAM_ON_SPI: &str = r#"fram = { model = "mb85rs64v", port = "spi", address = 1 }"#;
const FLASH: &str = r#"flash = { model = "w25q32", port = "spi", address = 2 }"#;
const IMU: &str = r#"imu = { model = "lsm6dso", port = "spi", address = 3 }"#;

fn settle(rig: &RefCell<Rig>) {
    rig.borrow_mut().wait(5 * MS);
}

fn counters<const N: usize>(rig: &RefCell<Rig>, names: [&str; N]) -> [u64; N] {
    settle(rig);
    names.map(|name| rig.borrow_mut().bridge.counter("spi", name))
}

fn program(flash: &mut Spi, address: u32, bytes: &[u8]) {
    flash.ask(&[0x06], 0);
    flash.ask(&[&(2 << 24 | address).to_be_bytes(), bytes].concat(), 0);
    assert!((0..10_000).any(|_| flash.ask(&[0x05], 1)[0] & 1 == 0));
}

#[test]
fn registers_are_read_with_no_gap_in_each_mode() {
    let mut rng = fastrand::Rng::with_seed(1);
    for mode in 0..4 {
        let rig = &spi_rig(mode, "", RADIO);
        for hertz in [1_000_000, 10_000_000, 12_500_000] {
            // The registers from 0x50 up are plain storage. Each is read back before the bridge has heard of the write.
            let (mut radio, bytes) =
                (Spi::new(rig, 0, mode, hertz), (0..48).map(|_| rng.u8(..)).collect::<Vec<_>>());
            radio.ask(&[&[0xD0], &bytes[..]].concat(), 0);
            for (address, expected) in (0x50..).zip(bytes.windows(3)) {
                assert_eq!(radio.ask(&[address], 3), expected, "mode {mode} at {hertz} Hz");
            }
            assert_eq!(radio.ask(&[0x42], 1), [0x12]);
            settle(rig);
        }
        finish(&mut rig.borrow_mut());
    }
}

#[test]
fn four_chip_selects_each_have_their_own_unit() {
    let rig = &spi_rig(0, "", &[RADIO, FRAM_ON_SPI, FLASH, IMU].join("\n"));
    let [mut radio, mut fram, mut flash, mut imu] =
        [0, 1, 2, 3].map(|select| Spi::new(rig, select, 0, 12_500_000));
    let bytes: Vec<u8> = (0..=255).collect();
    program(&mut flash, 0x3F_FF00, &bytes);
    fram.ask(&[0x06], 0);
    fram.ask(&[&[0x02, 0x1F, 0x80], &bytes[..]].concat(), 0);
    for start in [0, 1, 2, 3, 130] {
        let expected = &bytes[usize::from(start)..][..100];
        assert_eq!(flash.ask(&[0x03, 0x3F, 0xFF, start], 100), expected);
        assert_eq!(flash.ask(&[0x0B, 0x3F, 0xFF, start, 0], 100), expected, "with a dummy byte");
        assert_eq!(
            fram.ask(&[&[0x03][..], &(0x1F80 + u16::from(start)).to_be_bytes()].concat(), 100),
            expected
        );
        assert_eq!((radio.ask(&[0x42], 1), imu.ask(&[0x8F], 1)), (vec![0x12], vec![0x6C]));
        assert_eq!(
            (flash.ask(&[0x9F], 3), fram.ask(&[0x9F], 4)),
            (vec![0xEF, 0x40, 0x16], vec![0x04, 0x7F, 0x03, 0x02])
        );
        settle(rig);
    }
    finish(&mut rig.borrow_mut());
}

#[test]
fn a_sensor_that_samples_faster_than_the_link_is_aged_and_not_stale() {
    let rig = &spi_rig(0, "", r#"gyro = { model = "GYRO", port = "spi" }"#.replace("GYRO", GYRO).as_str());
    let mut gyro = Spi::new(rig, 0, 0, 10_000_000);
    rig.borrow_mut().bridge.command("fault add gyro.rate.x noise value=0.01");
    gyro.ask(&[0x20, 0x01], 0);
    settle(rig);
    let mut samples: Vec<_> =
        (0..20).inspect(|_| rig.borrow_mut().wait(MS)).map(|_| gyro.ask(&[0xA8], 6)).collect();
    samples.dedup();
    let [aged, stale] = counters(rig, ["aged", "stale"]);
    assert!(samples.len() > 8 && aged > 0 && stale == 0, "{samples:?} {aged} {stale}");
    finish(&mut rig.borrow_mut());
}

const GYRO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../config/devices/gyro.toml");

#[test]
fn the_magnetometer_is_polled_and_read() {
    let rig = &spi_rig(0, "", r#"mag = { model = "rm3100", port = "spi" }"#);
    let mut mag = Spi::new(rig, 0, 0, 1_000_000);
    for _ in 0..3 {
        mag.ask(&[0x00, 0x70], 0);
        let polls = (0..1000).take_while(|_| mag.ask(&[0xB4], 1)[0] & 0x80 == 0).count();
        assert!((100..1000).contains(&polls), "{polls}");
        assert!(mag.ask(&[0xA4], 9).iter().any(|&byte| byte != 0));
        assert_eq!(mag.ask(&[0xB4], 1), [0]);
    }
    assert!(counters(rig, ["merged"])[0] > 100);
    finish(&mut rig.borrow_mut());
}

#[test]
fn a_reply_that_the_plan_could_not_foresee_is_stale() {
    let rig = &spi_rig(0, "", FRAM_ON_SPI);
    let mut fram = Spi::new(rig, 1, 0, 10_000_000);
    // With no write enable the chip keeps its byte, though the front end has stored the new one.
    fram.ask(&[0x02, 0, 0, 0x55], 0);
    assert_eq!((fram.ask(&[0x03, 0, 0], 1), counters(rig, ["stale"])), (vec![0x55], [1]));
    assert_eq!((fram.ask(&[0x03, 0, 0], 1), counters(rig, ["stale"])), (vec![0x00], [1]));
    // Nor is the latch's bit known at once.
    fram.ask(&[0x06], 0);
    assert_eq!((fram.ask(&[0x05], 1), counters(rig, ["stale"])), (vec![0x00], [2]));
}

#[test]
fn a_controller_that_is_too_quick_is_counted() {
    let rig = &spi_rig(0, "", RADIO);
    let usual = Spi::new(rig, 0, 0, 12_500_000);
    let (mut hasty, mut crowded) = (usual, usual);
    (hasty.lead, crowded.gap) = (0, 50);
    hasty.ask(&[0x42], 1);
    assert_eq!(counters(rig, ["stale"]), [1]);
    crowded.ask(&[0x42], 1);
    crowded.ask(&[0x42], 1);
    assert!(counters(rig, ["stale"])[0] >= 2);
    assert_eq!({ usual }.ask(&[0x42], 1), [0x12]);
}

#[test]
fn a_page_that_is_not_cached_is_stale_once() {
    let rig = &spi_rig(0, "", FLASH);
    let mut flash = Spi::new(rig, 2, 0, 10_000_000);
    for page in 0..40 {
        program(&mut flash, page << 12, &[page as u8]);
    }
    assert_eq!((flash.ask(&[0x03, 0x02, 0x70, 0], 1), counters(rig, ["stale"])), (vec![39], [0]));
    assert_eq!((flash.ask(&[0x03, 0, 0x30, 0], 1), counters(rig, ["stale"])), (vec![0xFF], [1]));
    for page in [3, 4] {
        assert_eq!((flash.ask(&[0x03, 0, page << 4, 0], 1), counters(rig, ["stale"])), (vec![page], [1]));
    }
}

#[test]
fn miso_is_released_or_stuck_as_the_bench_says() {
    let rig = &spi_rig(0, "", &[RADIO, IMU].join("\n"));
    let mut radio = Spi::new(rig, 0, 0, 4_000_000);
    for (command, version, driven) in [
        ("fault add imu stuck-miso", 0x00, 1 << 17),
        ("fault clear all", 0x12, 0),
        ("swap radio off", 0xFF, 0),
        ("swap radio virtual", 0x12, 0),
        ("fault add spi cut", 0xFF, 0),
    ] {
        rig.borrow_mut().bridge.command(command);
        rig.borrow_mut().wait(40 * MS);
        assert_eq!((radio.ask(&[0x42], 1), rig.borrow().chip.driven), (vec![version], driven), "{command}");
        settle(rig);
    }
    assert!(
        rig.borrow_mut().bridge.try_command("fault add radio garbage").unwrap_err().contains("stuck-miso")
    );
    finish(&mut rig.borrow_mut());
}

#[test]
fn more_than_the_link_can_carry_is_reported_and_survived() {
    let rig = &spi_rig(0, "", RADIO);
    let mut radio = Spi::new(rig, 0, 0, 12_500_000);
    radio.ask(&[0x01], 16_000);
    rig.borrow_mut().wait(60 * MS);
    assert!(rig.borrow_mut().bridge.events().contains("faster than its link could carry"));
    let [stale] = counters(rig, ["stale"]);
    radio.gap = 2 * US;
    assert_eq!((radio.ask(&[0x42], 1), counters(rig, ["losses", "stale"])), (vec![0x12], [1, stale]));
    assert!(stale > 0);
}

#[test]
fn a_burst_that_runs_into_a_register_that_reading_changes_is_run_each_time_and_is_stale() {
    let rig = &spi_rig(0, "", &format!(r#"counter = {{ model = {COUNTER:?}, port = "spi" }}"#));
    let mut counter = Spi::new(rig, 0, 0, 4_000_000);
    let wrong = (0..20).filter(|&taken| counter.ask(&[0x80], 3) != [0xA5, 0, taken]).count() as u64;
    assert_eq!((wrong, counters(rig, ["stale", "aged", "merged"])), (19, [19, 0, 0]));
    assert_eq!(counter.ask(&[0x82], 1), [20]);
}
