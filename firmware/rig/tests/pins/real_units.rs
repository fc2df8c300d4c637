//! A real unit behind the front end. A second bridge plays it.

use flatbridge_rig::Controller;

use super::*;

#[test]
fn a_real_unit_is_polled_shadowed_and_swapped() {
    let mut real = Rig::desk(&bench("", ""));
    real.command("set monitor.voltage 7.5");
    real.run_to(50 * MS);
    let port = format!(
        r#"real = {{ kind = "i2c", role = "controller", device = {:?} }}"#,
        real.path().join("ports/bus")
    );
    let settings = r#""ina226", port = "bus", real_port = "real", real_timeout = "20 s""#;
    let rig = &mut Rig::start(&bench(&port, "").replace(r#""ina226", port = "bus""#, settings), DELAY);
    rig.bridge.command("set monitor.voltage 5");
    // The polls cross a socket by the wall clock, so this waits for them.
    let await_volts = |rig: &mut Rig, volts: f64| {
        let is_read = (0..2000).any(|_| {
            rig.wait(5 * MS);
            let reply = Controller::new(rig, 0, 400_000).transact(MONITOR, &[2], 2).unwrap();
            (f64::from(u16::from_be_bytes([reply[0], reply[1]])) * 1.25e-3 - volts).abs() < 0.02
        });
        assert!(is_read, "{volts} V: {}", rig.bridge.events());
        rig.settle();
    };
    await_volts(rig, 5.0);
    rig.bridge.command("swap monitor shadow");
    // The unit is off the bus until its first poll is answered.
    let is_compared = (0..2000).any(|_| {
        rig.wait(5 * MS);
        rig.bridge
            .try_command("shadow report monitor")
            .is_ok_and(|report| report["frames"].as_u64() > Some(0))
    });
    assert!(is_compared, "{}", rig.bridge.events());
    rig.settle();
    await_volts(rig, 7.5);
    rig.bridge.command("swap monitor virtual");
    rig.bridge.command("set monitor.voltage 5");
    await_volts(rig, 5.0);
    finish(rig);
}
