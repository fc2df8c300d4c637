//! The P31u on I2C, and what it does by itself.

use super::*;

fn eps(settings: &[(&str, &str)]) -> Device {
    booted("p31u", BusKind::I2c, &[settings, &[("outputs_on", "[0, 1]"), ("solar_power", "0")]].concat())
}

/// From the 131-byte housekeeping block.
fn housekeeping(device: &Device, offset: usize, length: usize) -> Vec<u8> {
    let reply = ask(device, 0x02, "08 00", 134);
    assert_eq!([reply[0], reply[1], reply[133]], [8, 0, 0xFF]);
    reply[2 + offset..][..length].to_vec()
}

#[test]
fn replies_have_their_port_and_an_error_code() {
    let (device, mut reply) = (eps(&[]), [0; 3]);
    device.i2c().write_read(0x02, &[1, 0x55], &mut reply).unwrap();
    assert_eq!(reply, [1, 0, 0x55]);
    assert_eq!([ask(&device, 0x02, "09 05", 2), ask(&device, 0x02, "63", 2)], [[9, 0], [0x63, 1]]);
    assert_eq!(housekeeping(&device, 32, 4), [1, 0, 1, 0]);
    assert_eq!(housekeeping(&device, 6, 2), 7840u16.to_be_bytes());
}

#[test]
fn an_overloaded_output_trips_and_is_tried_again() {
    let device = eps(&[]);
    device.set("out1.load", 11.0);
    device.wait(ms(2));
    device.set("out1.load", 0.0);
    assert_eq!((housekeeping(&device, 32, 2), housekeeping(&device, 72, 4)), (vec![1, 0], vec![0, 0, 0, 1]));
    device.wait(ms(5000));
    assert_eq!(housekeeping(&device, 32, 2), [1, 1]);
}

#[test]
fn battery_modes_shed_loads_and_bring_them_back() {
    let device = eps(&[("outputs_safe", "[1]")]);
    let steps = [
        (7.1, 2, [0, 1]),
        (7.3, 2, [0, 1]),
        (6.4, 1, [0, 0]),
        (7.1, 1, [0, 0]),
        (7.3, 2, [0, 1]),
        (7.5, 3, [1, 1]),
    ];
    for (volts, mode, outputs) in steps {
        device.set("battery.charge", (volts - 6.0) / 2.3);
        if mode == 1 {
            ask(&device, 0x02, "09 FF", 2);
        }
        assert_eq!(
            (housekeeping(&device, 127, 1)[0], housekeeping(&device, 32, 2)),
            (mode, outputs.into()),
            "{volts}"
        );
    }
}

#[test]
fn each_watchdog_resets_it_unless_it_is_kicked() {
    let device = eps(&[("i2c_watchdog", "3 s"), ("ground_watchdog", "20 s")]);
    for request in ["01 00", "10 78"].repeat(6) {
        ask(&device, 0x02, request, 2);
        device.wait(ms(2000));
    }
    assert_eq!(device.get("boot_count"), 1.0);
    device.wait(ms(1600));
    assert_eq!(
        (housekeeping(&device, 94, 8), housekeeping(&device, 126, 1)),
        (hex("00 00 00 01 00 00 00 00"), vec![2])
    );
    for _ in 0..9 {
        device.wait(ms(2000));
        ask(&device, 0x02, "01 00", 2);
    }
    assert_eq!(
        (housekeeping(&device, 94, 8), housekeeping(&device, 126, 1)),
        (hex("00 00 00 01 00 00 00 01"), vec![1])
    );
}

#[test]
fn on_later_and_off_now_cycles_the_power_and_an_off_beats_a_retry() {
    let device = eps(&[]);
    for request in ["0A 00 01 00 01", "0A 00 00 00 00", "0A 01 00 00 01"] {
        ask(&device, 0x02, request, 2);
    }
    device.set("out1.load", 11.0);
    device.wait(ms(2));
    assert_eq!(housekeeping(&device, 32, 2), [0, 0]);
    device.set("out1.load", 0.0);
    device.wait(ms(6000));
    assert_eq!(housekeeping(&device, 32, 2), [1, 0]);
}

#[test]
fn a_request_with_no_argument_gives_the_old_housekeeping() {
    let reply = ask(&eps(&[]), 0x02, "08", 46);
    assert_eq!(
        (&reply[..4], &reply[10..12], &reply[14..16]),
        (&hex("08 00 0E 74")[..], &[0x1E, 0xA0][..], &[0, 20][..])
    );
    assert_eq!(reply[38..], hex("07 00 01 00 00 01 03 FF"));
}

#[test]
fn a_battery_configuration_lasts_only_if_it_is_confirmed() {
    let device = eps(&[]);
    let set = format!("17 20 08 1B 58 19 00 1C E8{}", " 00".repeat(12));
    let steps: [(&[&str], _); 4] = [
        (&[&set], "20 6C"),
        (&[&set, "15 02"], "20 08"),
        (&["15 01"], "20 08"),
        (&["15 01", "15 02"], "20 6C"),
    ];
    for (requests, full_voltage) in steps {
        for request in requests {
            assert_eq!(ask(&device, 0x02, request, 2)[1], 0);
            device.wait(ms(2000));
        }
        device.wait(ms(30_000));
        assert_eq!(ask(&device, 0x02, "16", 4)[2..], hex(full_voltage), "{requests:?}");
    }
}

#[test]
fn the_automatic_heater_follows_its_limits_until_the_configuration_is_restored() {
    let device = eps(&[]);
    let factory = ask(&device, 0x02, "12", 60);
    ask(&device, 0x02, &format!("13 01 01 FB 05{}", " 00".repeat(54)), 2);
    let heaters = [0.0, -6.0, 0.0, 6.0].map(|celsius| {
        device.set("temperature", celsius);
        device.wait(ms(2));
        ask(&device, 0x02, "0D", 4)[2]
    });
    assert_eq!(heaters, [0, 1, 1, 0]);
    assert_eq!((ask(&device, 0x02, "11 01", 2), ask(&device, 0x02, "12", 60)), (vec![0x11, 0], factory));
}
