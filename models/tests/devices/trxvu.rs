//! The TRXVU, with the bytes and the conversions of Kubos's driver.

use super::*;

const RX: u8 = 0x60;
const TX: u8 = 0x61;

fn radio(settings: &[(&str, &str)]) -> Device {
    booted("trxvu", BusKind::I2c, &[&[("air", "air")], settings].concat())
}

fn tell(radio: &Device, address: u8, command: &str) {
    radio.i2c().write(address, &hex(command)).unwrap();
}

fn words(radio: &Device, address: u8, command: &str) -> [f64; 6] {
    let reply = ask(radio, address, command, 12);
    std::array::from_fn(|place| u16::from_le_bytes([reply[2 * place], reply[2 * place + 1]]).into())
}

#[test]
fn it_receives_while_it_sends_and_each_frame_takes_its_air_time() {
    let radio = radio(&[("rssi", "-92")]);
    assert_eq!([ask(&radio, TX, "10 01 02 03 04", 1), ask(&radio, TX, "10 05", 1)], [[39], [38]]);
    radio.send("uplink", b"ping").unwrap();
    // 24 bytes with their framing, at 1,200 bit/s.
    radio.wait(ms(150));
    assert_eq!((radio.take_packets().len(), ask(&radio, RX, "21", 2)), (0, vec![0, 0]));
    assert_eq!(radio.get("power_draw"), 3.98);
    radio.wait(ms(15));
    assert_eq!((radio.take_packets(), ask(&radio, RX, "21", 2)), (vec![vec![1, 2, 3, 4]], vec![1, 0]));
    assert_eq!(ask(&radio, RX, "22", 12), hex("04 00 86 06 D0 07 70 69 6E 67 00 00"));
    tell(&radio, RX, "24");
    radio.wait(ms(150));
    assert_eq!((radio.take_packets(), ask(&radio, RX, "21", 2)), (vec![vec![5]], vec![0, 0]));
    assert_eq!(radio.get("power_draw"), 0.48);
}

#[test]
fn frames_past_its_limits_are_refused_or_missed() {
    let radio = radio(&[]);
    let of_length = |length| ask(&radio, TX, &format!("10{}", " AA".repeat(length)), 1)[0];
    assert_eq!([0, 236, 300, 235].map(of_length), [0xFF, 0xFF, 0xFF, 39]);
    assert_eq!((0..40).map(|_| of_length(1)).collect::<Vec<_>>()[38..], [0, 0xFF]);
    for number in 0..41 {
        radio.send("uplink", &[number]).unwrap();
        radio.wait(ms(150));
    }
    assert_eq!((ask(&radio, RX, "21", 2), radio.get("packets.missed")), (vec![40, 0], 1.0));
}

#[test]
fn a_beacon_repeats_until_a_frame_is_sent() {
    let radio = radio(&[]);
    tell(&radio, TX, "28 08");
    tell(&radio, TX, "14 02 00 42");
    assert_eq!(ask(&radio, TX, "41", 1), [0x0E]);
    radio.wait(ms(5000));
    assert_eq!(radio.take_packets(), [[0x42]; 3]);
    tell(&radio, TX, "10 43");
    radio.wait(ms(5000));
    assert_eq!((radio.take_packets(), ask(&radio, TX, "41", 1)), (vec![vec![0x43]], vec![0x0C]));
}

#[test]
fn telemetry_converts_back_to_the_settings() {
    let radio = radio(&[("temperature", "35 degC")]);
    tell(&radio, TX, "24 01");
    let ([_, forward, voltage, current, temperature, _], receiver) =
        (words(&radio, TX, "25"), words(&radio, RX, "1A"));
    for (converted, expected, tolerance) in [
        (20.0 * (forward * 0.00767).log10(), 27.0, 0.05),
        (voltage * 0.00488, 8.0, 0.01),
        (current * 0.166_439_64, 497.5, 0.2),
        (temperature * -0.07669 + 195.6037, 35.0, 0.1),
        (receiver[0] * 13.352 - 22_300.0, 0.0, 7.0),
        (receiver[5] * 0.03 - 152.0, -120.0, 0.1),
    ] {
        assert!((converted - expected).abs() < tolerance, "{converted} is not {expected}");
    }
    assert_eq!([receiver[1], receiver[2]], [current, voltage]);
}

#[test]
fn each_half_resets_alone_and_the_watchdog_resets_both() {
    let radio = radio(&[("watchdog", "10 s")]);
    let uptimes = || [RX, TX].map(|address| ask(&radio, address, "40", 4)[0]);
    radio.wait(ms(9000));
    tell(&radio, TX, "AA");
    radio.wait(ms(9000));
    assert_eq!(uptimes(), [18, 9]);
    radio.wait(ms(12_000));
    assert_eq!((uptimes(), radio.get("watchdog_resets")), ([1, 1], 1.0));
    tell(&radio, RX, "AB");
    assert!(radio.i2c().write(TX, &[0xCC]).is_err());
}
