//! The star tracker and the CANopen wheel against published bytes.

use embedded_can::blocking::Can;
use embedded_can::{Frame, StandardId};
use embedded_io::{Read, ReadReady, Write};
use flatbridge_models::CanFrame;

use super::*;

const INIT: &str = "C0 0E 11 81 00 20 00 00 1F 31 C0";
const COMBINATION: &str = "C0 0E 11 92 0B 7F 00 00 A2 91 C0";

fn crc(bytes: &[u8]) -> u16 {
    let shift = |crc: u16, _| (crc >> 1) ^ (0x8408 * (crc & 1));
    bytes.iter().fold(0xFFFF, |crc, &byte| (0..8).fold(crc ^ u16::from(byte), shift))
}

/// The next message's control byte and data.
fn receive(device: &Device) -> (u8, Vec<u8>) {
    let next = || {
        let mut byte = [0];
        device.serial().read_exact(&mut byte).unwrap();
        byte[0]
    };
    assert_eq!(next(), 0xC0);
    let unescape = |byte| if byte == 0xDB { if next() == 0xDC { 0xC0 } else { 0xDB } } else { byte };
    let message: Vec<u8> =
        std::iter::repeat_with(next).take_while(|&byte| byte != 0xC0).map(unescape).collect();
    assert_eq!((crc(&message), &message[..2]), (0, &[0x11, 0x0E][..]));
    (message[2], message[3..message.len() - 2].into())
}

fn exchange(device: &Device, request: &str) -> (u8, Vec<u8>) {
    let mut bytes = hex(request);
    if bytes[0] != 0xC0 {
        bytes.splice(0..0, [0x0E, 0x11]);
        bytes = [&[0xC0], &bytes[..], &crc(&bytes).to_le_bytes(), &[0xC0]].concat();
    }
    device.serial().write_all(&bytes).unwrap();
    receive(device)
}

/// It looks along the body's -x, which the plant has turned a quarter about z. The Sun is behind it.
fn tracker(settings: &[(&str, &str)]) -> Device {
    let mounting = ("mounting", "[[0, 0, 1], [0, 1, 0], [-1, 0, 0]]");
    let device = booted("st16", BusKind::Uart, &[settings, &[mounting]].concat());
    for (name, value) in [
        ("attitude.w", 0.5f64.sqrt()),
        ("attitude.z", 0.5f64.sqrt()),
        ("sun.x", 1.0),
        ("sunlight", 1.0),
        ("rate.z", 0.01),
    ] {
        device.set(&format!("plant.{name}"), value);
    }
    assert_eq!(exchange(&device, COMBINATION).0, 0x92, "the bootloader refuses");
    assert_eq!(exchange(&device, INIT).0, 0xA1);
    device
}

#[test]
fn the_tracker_gives_its_attitude_and_rate() {
    let device = tracker(&[]);
    let began = device.now();
    let (control, data) = exchange(&device, COMBINATION);
    assert_eq!((control, data.len(), &data[..10]), (0xB2, 302, &hex("00 00 01 00 00 00 7F 00 00 00")[..]));
    assert!(device.now() - began > ms(300));
    let values = data[10..].as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes));
    for (index, (value, truth)) in values.zip([0.5, 0.5, -0.5, 0.5, 0.01, 0.0, 0.0]).enumerate() {
        assert!(
            value != truth && (value - truth).abs() < if index < 6 { 1e-3 } else { 2e-2 },
            "{index}: {value}"
        );
    }
}

#[test]
fn a_result_can_be_fetched_later_or_in_parts() {
    let device = tracker(&[("max_data", "130")]);
    exchange(&device, "8B 0B");
    assert_eq!(
        (exchange(&device, "89 4C 00 04").1, exchange(&device, "8D 00 00 08 00").0),
        (hex("4C 00 00 00 00 00"), 0x8D)
    );
    device.wait(ms(300));
    assert_eq!(exchange(&device, "89 4C 00 04").1, hex("4C 00 2C 01 00 00"));
    assert_eq!(exchange(&device, "8D 04 00 04 00"), (0xAD, hex("04 00 7F 00 00 00")));
    let parts = [exchange(&device, COMBINATION), receive(&device), receive(&device)];
    assert_eq!(
        parts.map(|(control, data)| (control, data[0], data[1], data.len())),
        [(0x32, 0, 0, 130), (0x32, 128, 0, 130), (0xB2, 0, 1, 46)]
    );
    assert_eq!(device.serial().read_ready(), Ok(false));
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|&float| f32::from_le_bytes(float)).collect()
}

/// Joins the messages of a reply by the positions that they begin with.
fn gather(device: &Device, request: &str) -> Vec<u8> {
    let (mut message, mut whole) = (exchange(device, request), Vec::new());
    loop {
        assert_eq!((message.0 & 0x20, &message.1[..2]), (0x20, &(whole.len() as u16).to_le_bytes()[..]));
        whole.extend(&message.1[2..]);
        if message.0 & 0x80 != 0 {
            return whole;
        }
        message = receive(device);
    }
}

#[test]
fn the_analog_frame_has_the_order_of_the_cosmos_driver() {
    let device = tracker(&[("temperature", "31"), ("voltage", "10 V")]);
    assert_eq!(
        floats(&exchange(&device, "89 04 00 20").1[2..]),
        [0.01, 10.0, 1.2, 1.35, 1.8, 31.0, 3.3, 2.8]
    );
    let test = gather(&device, "92 13 00 08 00");
    assert_eq!((test.len(), floats(&test[620..])[5]), (652, 31.0));
}

#[test]
fn the_tracker_takes_every_request_that_the_cosmos_driver_names() {
    let device = tracker(&[("max_data", "130")]);
    assert_eq!(gather(&device, "92 0B FF 07 00").len(), 2372);
    assert_eq!(gather(&device, "8D 00 00 2C 01").len(), 300);
    for request in ["83 00 10 00 00 01 02", "8A 60 00 03 04", "84 01", "86 00 00 00 00 FF 00 00 00", "90 00"]
    {
        assert_eq!(exchange(&device, request).0, hex(request)[0] | 0x20, "{request}");
    }
    assert_eq!(exchange(&device, "82 01 10 00 00 02").1, hex("01 10 00 00 02 00"));
    assert_eq!(exchange(&device, "89 60 00 02").1, hex("60 00 03 04"));

    exchange(&device, "8B 0B");
    exchange(&device, "8B 00");
    device.wait(ms(400));
    assert_eq!(exchange(&device, "89 4C 00 04").1, hex("4C 00 00 00 00 00"), "it was switched off");
}

#[test]
fn the_sun_the_earth_and_a_fast_turn_each_blind_the_tracker() {
    let toward = |degrees: f64| [-degrees.to_radians().cos(), degrees.to_radians().sin(), 0.0];
    // From 500 km the limb is 68 degrees from the nadir.
    let cases = [
        ("sun", toward(36.0), toward(34.0)),
        ("nadir", toward(94.0), toward(92.0)),
        ("rate", [0.05, 0.0, 0.0], [0.06, 0.0, 0.0]),
    ];
    for (name, harmless, blinding) in cases {
        let device = tracker(&[]);
        device.set("plant.altitude", 500e3);
        let is_solved = [harmless, blinding, harmless].map(|vector| {
            set_vector(&device, &format!("plant.{name}"), vector);
            exchange(&device, COMBINATION).1[6] & 0x40 != 0
        });
        assert_eq!(is_solved, [true, false, true], "{name}");
    }
}

fn can(text: &str) -> CanFrame {
    let (id, data) = text.split_once('#').unwrap();
    let data: Vec<u8> =
        (0..data.len()).step_by(2).map(|at| u8::from_str_radix(&data[at..at + 2], 16).unwrap()).collect();
    CanFrame::new(StandardId::new(u16::from_str_radix(id, 16).unwrap()).unwrap(), &data).unwrap()
}

#[test]
fn the_wheel_gives_the_frames_that_canopen_accepted() {
    let device = booted("canopen-wheel", BusKind::Can, &[("noise", "0"), ("max_torque", "1")]);
    let mut bus = device.can();
    assert_eq!(bus.receive(), Ok(can("73C#00")));
    for (request, reply) in [
        ("63C#2F04400105000000", "5BC#6004400100000000"),
        ("63C#2305400100002041", "5BC#6005400100000000"),
        ("63C#4001400100000000", "5BC#4301400100002041"),
        ("63C#4000500000000000", "5BC#8000500000000206"),
        ("63C#2301400100000000", "5BC#8001400102000106"),
    ] {
        bus.transmit(&can(request)).unwrap();
        assert_eq!([bus.receive(), bus.receive()], [Ok(can(reply)), Ok(can("73C#7F"))], "{request}");
    }
}
