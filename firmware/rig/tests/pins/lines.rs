//! Discrete lines.

use flatbridge_rig::{Controller, Pin, US};

use super::*;

const CLOCK: &str = r#"clock = { model = "timing-source" }"#;
const TICK: &str =
    r#"tick = { kind = "gpio", direction = "out", connector = "pico.gp8", signal = "clock.tick" }"#;

#[test]
fn the_interrupt_and_the_pps_are_within_2_us_of_their_times() {
    let pps = r#"pps = { kind = "gpio", direction = "out", connector = "pico.gp9", signal = "clock.pps", pulse = "10 us" }"#;
    for delay in [MS / 10, 5 * MS] {
        let rig = &mut Rig::start(&bench(&format!("{TICK}\n{pps}"), CLOCK), delay);
        let mut bus = Controller::new(rig, 0, 1_000_000);
        while bus.rig.now() < 1050 * MS {
            bus.transact(MONITOR, &[0xFE], 2).unwrap();
            bus.rig.wait(3 * MS);
        }
        // A pulse, its period and its offset. The first ticks come before the clocks are tied.
        let trains = [
            (8, true, 15_625_000, 0),
            (8, false, 15_625_000, MS),
            (9, true, 1000 * MS, 0),
            (9, false, 1000 * MS, 10 * US),
        ];
        let errors = trains.map(|(pin, is_rise, period, offset)| {
            let edges = rig.waveform.edges(pin, is_rise).into_iter().filter(|&time| time > 100 * MS);
            edges.map(|time| ((time - offset + period / 2) % period).abs_diff(period / 2)).collect::<Vec<_>>()
        });
        let worst = errors.iter().flatten().max().unwrap();
        println!("timed edges, with the link's delay {delay} ns: the worst is {worst} ns from its time");
        assert_eq!(errors.each_ref().map(Vec::len), [61, 61, 1, 1]);
        assert!(*worst <= 2 * US, "{errors:?}");
        finish(rig);
    }
}

#[test]
fn a_pulse_that_was_sent_ahead_is_cancelled_by_a_fault() {
    let rig = &mut Rig::start(&bench(TICK, CLOCK), DELAY);
    rig.wait(120 * MS - rig.now());
    rig.bridge.command("fault add tick stuck-low");
    rig.wait(50 * MS);
    assert!(rig.waveform.edges(8, true).last().is_some_and(|&time| time < 110 * MS));
    finish(rig);
}

#[test]
fn pulses_too_close_to_send_ahead_count_as_stale() {
    let rig = &mut Rig::start(&bench(TICK, r#"clock = { model = "timing-source", rate = "1 kHz" }"#), 2 * MS);
    rig.wait(20 * MS);
    assert!(rig.bridge.counter("tick", "stale") >= 20);
}

#[test]
fn an_input_keeps_the_time_at_which_the_pin_changed() {
    let reset = r#"reset = { kind = "gpio", direction = "in", connector = "pico.gp6", active_low = true, bias = "pull-up" }"#;
    let rig = &mut Rig::start(&bench(reset, ""), 3 * MS);
    assert_eq!(rig.bridge.get("port.reset"), 0.0);
    let before = rig.bridge.counter("reset", "frames_in");
    for state in [Pin::Low, Pin::Floating, Pin::Low] {
        rig.wait(5 * US);
        rig.set(6, state);
    }
    let changed_at = rig.now() as f64 * 1e-9;
    rig.settle();
    assert_eq!((rig.bridge.get("port.reset"), rig.bridge.counter("reset", "frames_in") - before), (1.0, 3));
    let error = rig.bridge.get("port.reset.changed_at") - changed_at;
    assert!(error.abs() < 4e-6, "{error}");
    finish(rig);
}

#[test]
fn an_open_drain_alert_follows_its_unit() {
    let alert = r#"alert = { kind = "gpio", direction = "out", connector = "pico.gp7", signal = "monitor.alert_pin", open_drain = true }"#;
    let rig = &mut Rig::start(&bench(alert, ""), DELAY);
    rig.set(7, Pin::PulledUp);
    assert_eq!(rig.chip.driven, 0);
    // The alert is to mark each conversion.
    Controller::new(rig, 0, 400_000).transact(MONITOR, &[0x06, 0x04, 0x00], 0).unwrap();
    assert!(rig.wait_until(10 * MS, |chip| !chip.is_high(7)));
    finish(rig);
}

#[test]
fn an_input_keeps_the_level_of_its_pin_across_a_restore() {
    let power = r#"power = { kind = "gpio", direction = "in", connector = "pico.gp6", bias = "pull-down" }"#;
    let units = r#"other = { model = "ina226", port = "bus", address = 0x41, power = "port.power" }"#;
    let rig = &mut Rig::start(&bench(power, units), DELAY);
    rig.bridge.command("save before");
    let saved_at = rig.bridge.now;
    rig.set(6, Pin::PulledUp);
    rig.wait(20 * MS);
    rig.bridge.restore("before", saved_at);
    rig.wait(20 * MS);
    assert_eq!(Controller::new(rig, 0, 400_000).transact(0x41, &[0xFE], 2), Ok(vec![0x54, 0x49]));
    finish(rig);
}
