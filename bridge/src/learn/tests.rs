use flatbridge_files::device::checksum::{Checksum, Method};
use flatbridge_files::device::encode_cobs;
use flatbridge_files::text::{candump_form, hex};
use flatbridge_models::CanFrame;
use flatbridge_models::protocols::slip;
use proptest::collection::vec;
use proptest::prelude::*;

use super::capture::Packet;
use super::*;

/// The file for a UART's packets, each a time, whether it is the unit's, and its bytes. It must pass its tests.
fn learned(packets: impl IntoIterator<Item = (f64, bool, Vec<u8>)>) -> String {
    let mut capture = Capture::new(BusKind::Uart, true);
    for (time, is_from_unit, bytes) in packets {
        capture.push(Packet { time, is_from_unit, bytes, ..Packet::default() }).unwrap();
    }
    capture.packets.sort_by(|a, b| a.time.total_cmp(&b.time));
    let text = describe(capture, &Options::default(), &mut Notes::default()).unwrap();
    if let Err(error) = verify(&Source::new("learned.toml", &text), &Registry::built_in()) {
        panic!("{error}\n{text}");
    }
    text
}

/// A request every 50 ms, with its reply 3 ms later.
fn polled(exchanges: impl IntoIterator<Item = [Vec<u8>; 2]>) -> impl Iterator<Item = (f64, bool, Vec<u8>)> {
    exchanges.into_iter().zip(0..).flat_map(|([request, reply], index)| {
        let time = 0.05 * f64::from(index);
        [(time, false, request), (time + 0.003, true, reply)]
    })
}

fn sealed(name: &str, content: &[u8]) -> Vec<u8> {
    let checksum = Checksum::new(Method::named(name).unwrap(), false);
    let mut frame = [content, &vec![0; checksum.length()]].concat();
    checksum.repair(&mut frame);
    frame
}

#[test]
fn a_beacon_is_told_from_the_replies_to_steady_polling() {
    let replies = (0..100).map(|index| [b"T?\n".into(), format!("T={}\n", index % 2).into()]);
    let beacons = (0..5).map(|index| (f64::from(index) + 0.02, true, b"ALIVE\n".into()));
    let text = learned(polled(replies).chain(beacons));
    assert!(text.contains("every = \"1000 ms\"  # guess\nsend = [\"'ALIVE'\"]"), "{text}");
    assert!(!text.contains("periodic_2") && text.contains("varied, in 100 turns"), "{text}");
}

#[test]
fn a_sequence_number_is_repeated_and_a_counter_carries() {
    let exchanges = (0..70_u8).map(|index| {
        let [high, low] = (0x01F8 + u16::from(index)).to_be_bytes();
        [sealed("crc-32", &[0x7E, index, 1, 9]), sealed("crc-32", &[0x7E, index, 3, 9, high, low])]
    });
    let text = learned(polled(exchanges));
    assert_eq!(text.matches("[messages.").count(), 1, "{text}");
    assert!(text.contains("byte 1 repeats") && text.contains("byte 4 counts"), "{text}");
}

#[test]
fn a_scan_of_registers_is_no_sequence_number() {
    let text = learned(polled((0..12).map(|index| [vec![3, index], vec![index, index * index, 0x55]])));
    assert_eq!(text.matches("[messages.").count(), 12, "{text}");
}

#[test]
fn nmea_sentences_have_their_checksum_and_period() {
    let sentences = (0..40).map(|index| {
        let body = format!("{},{index}", ["GPGGA", "GPRMC"][index % 2]);
        let sum = body.bytes().fold(0, |sum, byte| sum ^ byte);
        (0.5 * index as f64, true, format!("${body}*{sum:02X}\r\n").into())
    });
    let text = learned(sentences);
    assert!(text.contains(r#"kind = "xor", from = 1, text = true, separator = "'*'""#), "{text}");
    assert_eq!(text.matches("every = \"1000 ms\"").count(), 2, "{text}");
}

#[test]
fn what_does_not_fit_in_a_device_file_is_left_out_and_counted() {
    let text = learned(polled((0..600).map(|index| [format!("R{index}\n").into(), b"OK\n".into()])));
    assert!(text.contains("past the limits of a device file: 88"), "{text}");
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 64, ..crate::seeded() })]

    #[test]
    fn framings_and_checksums_are_found(
        bodies in vec([vec(any::<u8>(), 2..20), vec(any::<u8>(), 2..20)], 6..10),
        name in prop::sample::select(vec!["crc-16/kermit", "crc-32/iscsi", "fletcher-8", "crc-8/maxim-dow"]),
        kind in prop::sample::select(vec!["slip", "cobs", "length", "fixed"]),
    ) {
        let framed = |body: Vec<u8>| {
            let mut frame = sealed(name, &body);
            match kind {
                "slip" => slip::encode(&frame.clone(), &mut |wire| frame = wire.payload().into()),
                "cobs" => encode_cobs(&frame.clone(), &mut |wire| frame = wire.payload().into()),
                "length" => frame = sealed(name, &[&[0xEB, body.len() as u8], &body[..]].concat()),
                _ => {}
            }
            frame
        };
        let text = learned(polled(bodies.into_iter().map(|pair| pair.map(framed))));
        prop_assert!(text.contains(&format!("\nkind = \"{kind}\"")) && text.contains(name), "{text}");
        prop_assert!(!text.contains("left out"), "{text}");
    }

    #[test]
    fn no_line_of_text_breaks_out_of_its_string(lines in vec(["[ -~\t]{1,12}", "['\"\\\\#a., ?]{1,12}"], 1..5)) {
        learned(polled(lines.into_iter().map(|pair| pair.map(|line| (line + "\r\n").into()))));
    }

    #[test]
    fn candump_reads_what_export_writes(id in 0..0x800_u32, flags: [bool; 2], data in vec(any::<u8>(), 0..=8)) {
        let [extended, fd] = flags;
        let frame = CanFrame { id, extended, fd, data: data[..].try_into().unwrap(), ..CanFrame::default() };
        let expected = Packet::of_can(1.5, &frame);
        let length = if fd { format!("0{}", data.len()) } else { data.len().to_string() };
        for form in [candump_form(&frame), format!("{}  [{length}]  {}", expected.id.text(), hex(&data))] {
            let source = Source::new("log", &format!(" (1.500000)  can0  {form}\r\n"));
            let packets = read_text(&source, "CAN0", &mut Notes::default()).unwrap().packets;
            prop_assert_eq!(packets, std::slice::from_ref(&expected));
        }
    }

    #[test]
    fn a_damaged_capture_is_refused_or_learned(which in 0..3_usize, edits in vec((0..400_usize, any::<u8>()), 0..3)) {
        let mut bytes = [
            &include_bytes!("../../../tests/data/captures/candump.log")[..],
            include_bytes!("../../../tests/data/captures/saleae-i2c.csv"),
            include_bytes!("../../../tests/data/captures/saleae-spi.csv"),
        ][which].to_vec();
        for (place, byte) in edits {
            let place = place % bytes.len();
            bytes[place] = byte;
        }
        learn_from_anything(&bytes);
    }

    #[test]
    fn any_annotations_are_refused_or_learned(
        text in "(i2c-1: (Start|Stop|NACK|Address (read|write): [04]8|Data (read|write): [0-9]A)\n){0,30}\
                 |(spi-1:( [0F]F){2,3}\n){0,8}"
    ) {
        learn_from_anything(text.as_bytes());
    }

    #[test]
    fn whatever_is_learned_from_noise_passes_its_tests(
        noises in vec(vec(prop_oneof![any::<u8>(), 0..4_u8], 0..200), 2)
    ) {
        noises.iter().for_each(|noise| learn_from_anything(noise));
    }
}
