//! Device files against the Rust models of the same devices.

use flatbridge_models::Rng;

use super::*;

/// The same bench with the built-in model, given these settings, and with the file.
fn both(kind: &str, model: &str, settings: &str) -> [Rig; 2] {
    let bench =
        |model: &str| format!("[ports.p]\nkind = '{kind}'\n[units.u]\nport = 'p'\nmodel = '{model}'\n");
    let file = format!("{}/../tests/data/devices/{model}.toml", env!("CARGO_MANIFEST_DIR"));
    [Rig::new(&(bench(model) + settings)), Rig::new(&bench(&file))]
}

#[test]
fn the_wheels_speed_mode_gives_the_same_bytes_at_the_same_times() {
    let (mut rigs, mut rng) =
        (both("uart", "nsp-wheel", "dry_friction = 0\nviscous_friction = 0"), Rng::new(1, "wheel"));
    let mut speeds = std::collections::HashSet::new();
    for _ in 0..2000 {
        let request = match rng.next_u64() % 40 {
            0 => nsp(0x20, 0x01, &[]),
            1..4 => wheel_init(0x20),
            4 => PING.into(),
            5 => nsp(0x20, 0x1F, &[0xC0, 0xDB]),
            6 => wheel_command(0x21, SPEED, 1.0),
            7 => wheel_command(0x20, 0x55, 1.0),
            8..14 => wheel_command(0x20, SPEED, 20.0 * rng.normal() as f32),
            _ => nsp(0x20, 0x07, &[0x15]),
        };
        let pause = Duration::from_micros(rng.next_u64() % 60_000);
        let [model, file] = rigs.each_mut().map(|rig| rig.write(0, &request).wait(pause).take(0));
        assert_eq!(model, file, "{request:02X?}");
        speeds.insert(rigs[0].get("u.speed").to_bits());
    }
    assert!(speeds.len() > 500);
}

#[test]
fn the_power_monitor_gives_the_same_bytes() {
    let (mut rigs, mut rng) = (both("i2c", "ina226", "noise = 0"), Rng::new(1, "monitor"));
    let mut powers = std::collections::HashSet::new();
    for _ in 0..500 {
        let (volts, amperes, [high, low, choice, ..]) =
            (45.0 * rng.uniform(), 4.0 * rng.normal(), rng.next_u64().to_le_bytes());
        let written = [
            [5, high, low],
            [5, high >> 4, low],
            [7, high, low],
            [0, 0x80, 0],
            [0, 0x72, 0x07],
            [1, high, low],
        ];
        let [model, file] = rigs.each_mut().map(|rig| {
            rig.set("u.voltage", volts).set("u.current", amperes).wait(ms(2));
            assert!(rig.engine.transact(
                PortId(0),
                0x40,
                &written[usize::from(choice) % 6],
                &mut [],
                &mut ()
            ));
            rig.wait(ms(5));
            [0, 1, 2, 3, 4, 5, 7, 0x20, 0xFE, 0xFF].map(|register| {
                let mut read = [0; 5];
                rig.engine.transact(PortId(0), 0x40, &[register], &mut read[..3], &mut ());
                rig.engine.transact(PortId(0), 0x40, &[], &mut read[3..], &mut ());
                read
            })
        });
        assert_eq!(model, file, "{volts} V, {amperes} A");
        powers.insert(model[3]);
    }
    assert!(powers.len() > 100);
}
