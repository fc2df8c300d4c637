//! When things happen, to the nanosecond.

use super::*;

const NANOSECOND: Duration = Duration::from_nanos(1);

#[test]
fn ticks_are_exact_for_as_long_as_it_runs() {
    for (tick, hertz) in [("64 Hz", 64), ("1 ms", 1000), ("3 Hz", 3)] {
        let mut rig = Rig::new(&format!("[bench]\ntick = '{tick}'"));
        assert_eq!(rig.wait(ms(600_000) - NANOSECOND).engine.ticks(), 600 * hertz - 1);
        assert_eq!(rig.wait(NANOSECOND).engine.ticks(), 600 * hertz);
    }
}

#[test]
fn a_reply_leaves_after_the_units_delay_and_not_at_the_next_tick() {
    let mut rig = Rig::new(&format!(
        "{}reply_delay = '123 us'\n[bench]\ntick = '1 Hz'",
        WHEEL.replace("'uart'", "'uart'\npacing = false")
    ));
    rig.wait(ms(250)).write(0, PING);
    assert_eq!(rig.engine.next_deadline(), Time(250_123_000));
    assert!(rig.until(Time(250_122_999)).take(0).is_empty());
    assert_eq!(rig.wait(NANOSECOND).take(0).concat().len(), 71);
}

#[test]
fn a_paced_port_takes_the_wire_time_both_ways() {
    let mut rig = Rig::new(&WHEEL.replace("'uart'", "'uart'\nbaud = 10000"));
    rig.wait(ms(250)).write(0, PING);
    // A millisecond to the byte: 7 in, the delay, 71 out.
    let done = rig.engine.now() + ms(7) + Duration::from_micros(200) + ms(71);
    assert_eq!(rig.until(Time(done.0 - 1)).take(0).concat().len(), 64);
    assert_eq!(rig.until(done).take(0).concat().len(), 7);
}

#[test]
fn can_frames_take_turns_on_the_bus() {
    let mut rig = Rig::new(CUBESAT);
    rig.wait(ms(250)).write_can(0, &csp(8, &[0]));
    // 7 bytes in, the delay, then 137 bytes out in 17 full frames and one of a single byte.
    let done = rig.engine.now() + Duration::from_micros(123 + 500 + 17 * 131 + 75);
    assert_eq!(rig.until(Time(done.0 - 1)).take(0).len(), 17);
    assert_eq!(rig.until(done).take(0).len(), 1);
}

#[test]
fn a_stream_keeps_its_own_rate_under_a_slower_tick() {
    let mut rig = Rig::new(&format!("{IMU}sample_rate = '2 kHz'\n[bench]\ntick = '64 Hz'"));
    rig.wait(ms(300)).take(0);
    assert_eq!(rig.wait(ms(10_000)).take(0).len(), 20_000);
}

#[test]
fn catching_up_advances_the_state_but_drops_overtaken_output() {
    let bench = format!("{IMU}[plant]\nrate = [0.1, 0.2, 0.3]");
    let (mut steady, mut stalled) = (Rig::new(&bench), Rig::new(&bench));
    let all = steady.wait(ms(1300)).take(0);

    stalled.wait(ms(300)).take(0);
    while stalled.engine.now() < steady.engine.now() {
        stalled.engine.catch_up(steady.engine.now(), 100, &mut stalled.sent);
    }
    assert_eq!(stalled.take(0), all[all.len() - 1..]);
    assert_eq!(stalled.view().ports[PortId(0)].late, 124);
    for name in ["plant.attitude", "plant.rate", "imu.bias"] {
        assert_eq!(stalled.vector(name), steady.vector(name));
    }
}

#[test]
fn a_reply_is_never_dropped_for_being_late() {
    let mut rig = Rig::new(WHEEL);
    rig.wait(ms(250)).write(0, PING);
    rig.engine.catch_up(Time::ZERO + ms(5000), usize::MAX, &mut rig.sent);
    assert_eq!(rig.take(0).concat().len(), 71);
}

#[test]
fn a_slow_rate_group_covers_the_same_time() {
    let mut rig =
        Rig::new(&format!("{WHEEL}speed = 10\ndry_friction = 5e-5\nviscous_friction = 0\nstep_every = 100"));
    assert_eq!(rig.wait(ms(99)).get("wheel.speed"), 10.0);
    assert_near(rig.wait(ms(901)).get("wheel.speed"), 9.0, 1e-12);
}

#[test]
fn a_flood_of_requests_is_answered_in_whole_frames_and_the_rest_is_counted() {
    let mut rig = Rig::new(WHEEL);
    rig.wait(ms(250));
    for _ in 0..500 {
        rig.write(0, PING).wait(ms(1));
    }
    let bytes = rig.wait(ms(5000)).take(0).concat();
    let counters = rig.view().ports[PortId(0)];
    assert!(counters.overflows > 0);
    assert_eq!(
        (bytes.len() as u64, counters.frames_out + counters.overflows),
        (71 * counters.frames_out, 500)
    );
}
