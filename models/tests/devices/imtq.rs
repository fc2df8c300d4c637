//! The iMTQ, with the requests and the reply layouts of KubOS's and PW-Sat2's drivers.

use super::*;

fn torquer() -> Device {
    let device = booted("imtq", BusKind::I2c, &[("noise", "0")]);
    set_vector(&device, "plant.field", [20e-6, -10e-6, 45e-6]);
    device
}

#[test]
fn the_torquer_gives_the_published_bytes() {
    let (device, mut reply) = (torquer(), [0; 2]);
    assert_eq!(ask(&device, 0x10, "43", 2), hex("43 81"), "nothing has been measured");
    assert_eq!(ask(&device, 0x10, "04", 2), hex("04 80"));
    assert_eq!(ask(&device, 0x10, "43", 15), hex("43 80 20 4E 00 00 F0 D8 FF FF C8 AF 00 00 00"));
    assert_eq!(ask(&device, 0x10, "06 E8 03 30 F8 00 00 F4 01", 2), hex("06 80"));
    device.i2c().read(0x10, &mut reply).unwrap();
    assert_eq!((reply, device.get("dipole.x"), device.get("dipole.y")), ([0x06, 0x00], 0.1, -0.2));
    ask(&device, 0x10, "04", 2);
    assert_eq!(ask(&device, 0x10, "43", 15)[14], 1, "the coils were on");
    assert_eq!(ask(&device, 0x10, "44", 8), hex("44 80 F4 01 18 FC 00 00"));
    device.wait(ms(500));
    assert_eq!(ask(&device, 0x10, "46", 8), hex("46 80 00 00 00 00 00 00"));
}

#[test]
fn the_torquer_scales_and_refuses() {
    let (device, mut reply) = (torquer(), [0; 2]);
    ask(&device, 0x10, "06 40 1F A0 0F 00 00 00 00", 2);
    assert_eq!(ask(&device, 0x10, "46", 8), hex("46 80 D0 07 E8 03 00 00"));
    for (request, status) in
        [("7E", 0x82), ("06 00", 0x83), ("07 E9 03 00 00 00 00 00 00", 0x84), ("09 05 00", 0x80)]
    {
        assert_eq!(ask(&device, 0x10, request, 2)[1], status, "{request}");
    }
    assert_eq!(
        (ask(&device, 0x10, "07 01 00 00 00 00 00 00 00", 2)[1], ask(&device, 0x10, "41", 3)[2]),
        (0x85, 2)
    );
    device.wait(ms(600));
    device.set("plant.field.x", 21e-6);
    ask(&device, 0x10, "04", 2);
    device.wait(ms(500));
    assert!((device.get("dipole.x") + 0.2).abs() < 1e-6, "it opposes the change");

    device.i2c().write_read(0x10, &[0x02], &mut reply).unwrap();
    assert_eq!(reply, [0xFF; 2], "read too soon");
    device.i2c().write(0x10, &hex("AA A5")).unwrap();
    device.wait(ms(100));
    device.i2c().read(0x10, &mut reply).unwrap();
    assert_eq!((reply, device.get("dipole.x")), ([0xFF; 2], 0.0));
}

fn words(bytes: &[u8]) -> Vec<i16> {
    bytes.as_chunks().0.iter().map(|&word| i16::from_le_bytes(word)).collect()
}

fn longs(bytes: &[u8]) -> Vec<i32> {
    bytes.as_chunks().0.iter().map(|&long| i32::from_le_bytes(long)).collect()
}

#[test]
fn detumble_data_follow_the_frequency_and_the_gain() {
    let device = torquer();
    assert_eq!(ask(&device, 0x10, "48", 57), [&[0x48, 0x80][..], &[0; 54], &[0xFF]].concat());
    // 4 Hz, and a gain of -10,000.
    for request in ["82 00 20 04", "82 00 A0 00 00 00 00 00 88 C3 C0", "09 05 00"] {
        assert_eq!(ask(&device, 0x10, request, 2)[1], 0x80);
    }
    device.wait(ms(300));
    device.set("plant.field.x", 21e-6);
    device.wait(ms(250));
    let reply = ask(&device, 0x10, "48", 56);
    assert_eq!(longs(&reply[2..38]), [21000, -10000, 45000, 21000, -10000, 45000, 4000, 0, 0]);
    assert_eq!(words(&reply[38..]), [-400, 0, 0, -200, 0, 0, -200, 0, 0]);
}

#[test]
fn raw_housekeeping_converts_by_the_adc_parameters() {
    let device = torquer();
    assert_eq!(ask(&device, 0x10, "05 E9 03 00 00 00 00 00 00", 2)[1], 0x84, "too much current");
    ask(&device, 0x10, "05 E8 03 00 00 00 00 00 00", 2);
    let raw = words(&ask(&device, 0x10, "49", 24)[2..]);
    for (counts, ids, expected) in [(raw[4], [0x1C, 0x1F, 0x22], 1000.0), (raw[7], [0x25, 0x28, 0x2B], 20.0)]
    {
        let [bias, multiplier, divider] =
            ids.map(|id| f64::from(words(&ask(&device, 0x10, &format!("81 {id:02X} 30"), 6))[2]));
        let value = (f64::from(counts) * 2500.0 / 4095.0 - bias) * multiplier / divider;
        assert!((value / expected - 1.0).abs() < 0.01, "{value}");
    }
}

#[test]
fn the_self_test_drives_each_coil_and_finds_an_open_one() {
    let device = torquer();
    device.set("fault.open_coil", 2.0);
    assert_eq!(
        ["47", "08", "08 07", "08 00", "47"].map(|it| ask(&device, 0x10, it, 2)[1]),
        [0x85, 0x83, 0x84, 0x80, 0x85]
    );
    assert_eq!(ask(&device, 0x10, "41", 3)[2], 1);
    device.wait(ms(238));
    let reply = ask(&device, 0x10, "47", 320);
    for (step, result) in (0..).zip(reply.chunks(40)) {
        assert_eq!(result[..4], [0x47, 0x80, if matches!(step, 3 | 4) { 0x40 } else { 0 }, step]);
    }
    assert_eq!(longs(&reply[4..28]), [2667, -1333, 6000, 20000, -10000, 45000]);
    assert_eq!(words(&reply[2 * 40 + 28..][..12]), [-1000, 0, 0, 20, 20, 20]);

    ask(&device, 0x10, "08 05", 2);
    device.wait(ms(100));
    let reply = ask(&device, 0x10, "47", 121);
    assert_eq!(([reply[3], reply[43], reply[83], reply[120]], device.get("mode")), ([0, 5, 7, 0xFF], 0.0));
}

#[test]
fn parameters_are_kept_until_a_reset() {
    let device = torquer();
    let check =
        |request, reply| assert_eq!(ask(&device, 0x10, request, hex(reply).len()), hex(reply), "{request}");
    check("81 00 48", "81 80 00 48 10 00");
    check("82 00 48 11 00", "82 84");
    check("81 FF 20", "81 84");
    check("82 00 20 03", "82 84");
    check("82 00 50 01", "82 83");
    check("41", "41 80 00 00 00");
    check("82 00 30 F6 FF 00 00 00 00 00 00", "82 80 00 30 F6 FF");
    check("81 00 30", "81 80 00 30 F6 FF");
    check("83 00 30", "83 80 00 30 D8 FF");
    check("41", "41 80 00 00 01");
    // A bias of 1000 nT on x, and 2 in row 1 and column 2.
    check("82 0A A0 00 00 00 00 00 40 8F 40", "82 80");
    check("82 02 A0 00 00 00 00 00 00 00 40", "82 80");
    check("04", "04 80");
    assert_eq!(longs(&ask(&device, 0x10, "43", 14)[2..]), [-1000, -10000, 45000]);
    device.i2c().write(0x10, &[0xAA]).unwrap();
    device.wait(ms(100));
    check("81 0A A0", "81 80 0A A0 00 00 00 00 00 00 00 00");
}

#[test]
fn the_watchdog_stops_the_coils_of_a_unit_that_is_left_alone() {
    let device = booted("imtq", BusKind::I2c, &[("watchdog", "2 s")]);
    ask(&device, 0x10, "06 E8 03 00 00 00 00 00 00", 2);
    device.wait(ms(1500));
    assert_eq!(ask(&device, 0x10, "81 01 28", 5)[4], 2);
    device.wait(ms(1500));
    assert_eq!(device.get("dipole.x"), 0.1);
    device.wait(ms(600));
    assert_eq!(device.get("dipole.x"), 0.0);
}
