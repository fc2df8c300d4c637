//! What becomes of the pins, and what users are told, when the link or either end fails.

use std::time::Duration;

use flatbridge_rig::{BusError, Controller, US};

use super::*;

const POWERED: &str =
    r#"powered = { kind = "gpio", direction = "out", connector = "pico.gp5", signal = "monitor.powered" }"#;

/// A bench that drives a line, and holds SDA low.
fn driving() -> Rig {
    let mut rig = Rig::start(&bench(POWERED, ""), DELAY);
    rig.bridge.command("fault add fram stuck-sda clocks=never");
    rig.settle();
    assert_eq!(rig.chip.driven, 1 << 5 | 1);
    rig
}

fn assert_released_within(rig: &mut Rig, span: u64) {
    assert!(rig.wait_until(span, |chip| chip.driven == 0));
}

fn assert_back_after(rig: &mut Rig, news: &str) {
    // The bridge opens a port again by the wall clock.
    let is_back = (0..3000).any(|_| {
        std::thread::sleep(Duration::from_millis(5));
        rig.wait_until(10 * MS, |chip| chip.driven == 1 << 5 | 1)
    });
    assert!(is_back && rig.bridge.events().contains(news), "{}", rig.bridge.events());
    assert_eq!(["losses", "stale"].map(|name| rig.bridge.counter("bus", name)), [1, 1]);
    rig.bridge.command("fault clear all");
    rig.settle();
    assert_eq!(Controller::new(rig, 0, 400_000).transact(MONITOR, &[0xFE], 2).unwrap(), [0x54, 0x49]);
    rig.settle();
    rig.bridge.stop_and_replay();
}

#[test]
fn unplugging_releases_the_pins_within_100_ms() {
    let rig = &mut driving();
    rig.unplug();
    assert_released_within(rig, 101 * MS);
    assert_eq!(rig.bridge.command("ports")["bus"]["state"], "lost");
    rig.plug_in();
    assert_back_after(rig, "is unplugged");
}

#[test]
fn a_bridge_that_stalls_loses_the_pins_and_is_told() {
    let rig = &mut driving();
    rig.is_bridge_stalled = true;
    assert_released_within(rig, 101 * MS);
    rig.is_bridge_stalled = false;
    assert_back_after(rig, "the bridge was silent");
}

#[test]
fn a_crash_releases_the_pins_at_once_and_a_reset_is_survived() {
    let rig = &mut driving();
    rig.chip.crash();
    assert_released_within(rig, 20 * US);
    // The emulator has no watchdog.
    rig.chip.reset();
    assert_back_after(rig, "was reset");
}

#[test]
fn firmware_that_hangs_releases_the_pins() {
    let rig = &mut driving();
    rig.chip.hang();
    assert_released_within(rig, 101 * MS);
}

#[test]
fn a_bridge_that_ends_releases_the_pins_at_once() {
    let rig = &mut driving();
    rig.stop_bridge();
    assert_released_within(rig, 2 * DELAY);
}

#[test]
fn a_spoiled_link_applies_each_write_once() {
    let rig = &mut Rig::start(&bench("", ""), DELAY);
    rig.set_link(DELAY, 0.05);
    let mut bus = Controller::new(rig, 0, 1_000_000);
    for place in 0..200 {
        bus.transact(FRAM, &[0, place, !place], 0).unwrap();
    }
    bus.rig.set_link(DELAY, 0.0);
    bus.rig.wait(20 * MS);
    assert!(bus.transact(FRAM, &[0, 0], 200).unwrap().into_iter().eq((0..200).map(|place: u8| !place)));
    rig.settle();
    assert_eq!(rig.bridge.counter("bus", "bytes_in"), 3 * 200 + 2);
    assert!(rig.bridge.counter("bus", "errors") > 0);
    finish(rig);
}

#[test]
fn an_answer_that_does_not_come_is_stale_and_misses_the_budget() {
    let rig = &mut Rig::start(&bench("", ""), DELAY);
    assert_eq!(rig.bridge.command("checks")["timing"]["verdict"], "untimed");
    rig.is_bridge_stalled = true;
    let mut bus = Controller::new(rig, 0, 400_000);
    assert_eq!(bus.transact(MONITOR, &[0xFE], 2).unwrap(), [0xFF, 0xFF]);
    assert!((19 * MS..21 * MS).contains(&bus.stretch));
    rig.is_bridge_stalled = false;
    rig.settle();
    assert_eq!(rig.bridge.counter("bus", "stale"), 1);
    let verdict = rig.bridge.try_command("checks").map_or_else(|error| error, |list| list.to_string());
    assert!(verdict.contains("1 stale on a front end, of 0 allowed"), "{verdict}");
}

#[test]
fn an_address_that_was_acknowledged_from_an_old_table_is_stale() {
    let rig = &mut Rig::start(&bench("", ""), 3 * MS);
    rig.bridge.command("fault add fram hang");
    assert_eq!(Controller::new(rig, 0, 400_000).transact(FRAM, &[0, 0, 1], 0), Ok(vec![]));
    rig.settle();
    assert!(rig.bridge.events().contains("did not answer at address 0x50 as the model"));
    assert_eq!(rig.bridge.counter("bus", "stale"), 1);
}

#[test]
fn a_full_queue_refuses_bytes_and_loses_none_that_it_took() {
    let rig = &mut Rig::start(&bench("", ""), DELAY);
    rig.is_bridge_stalled = true;
    let mut bus = Controller::new(rig, 0, 1_000_000);
    let mut write = [7; 102];
    write[..2].fill(0);
    let (taken, refusal) =
        (0..100).find_map(|count| Some((count, bus.transact(FRAM, &write, 0).err()?))).unwrap();
    assert!(matches!(refusal, BusError::DataNack | BusError::AddressNack));
    rig.is_bridge_stalled = false;
    rig.wait(40 * MS);
    assert_eq!(["queue_full", "stale", "losses"].map(|name| rig.bridge.counter("bus", name)), [1, 1, 0]);
    assert_eq!(rig.bridge.counter("bus", "bytes_in") / 102, taken);
}
