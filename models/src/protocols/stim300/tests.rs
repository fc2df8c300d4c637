use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::testing::{field, hex, seeded, split};

/// (1, -2, 0.5) °/s and (0, 0, 1) g, as pystim300 encodes them.
const DATAGRAM: &str = "91 00 40 00 FF 80 00 00 20 00 00 00 00 00 00 00 00 08 00 00 00 10 01 F4 44 F9 F8 72";
const PROTOCOL: Stim300Protocol = Stim300Protocol {
    crlf: false,
    gyro_gives_angle: false,
    accelerometer_lsb: STANDARD_GRAVITY / (1 << 19) as f64,
};

fn last_frame(direction: Direction, bytes: &[u8], chunk: usize) -> Option<Vec<u8>> {
    split(&mut *PROTOCOL.framer(direction), bytes.chunks(chunk).map(Wire::Bytes)).0.pop()
}

#[test]
fn decodes_the_vector() {
    let value = |name| field(&PROTOCOL, &hex(DATAGRAM), Direction::FromUnit, name).unwrap();
    assert!((value("rate.y").to_degrees() + 2.0).abs() < 1e-12);
    assert_eq!(
        [value("acceleration.z"), value("counter"), value("latency")],
        [STANDARD_GRAVITY, 16.0, 500e-6]
    );
}

#[test]
fn repair_restores_the_checksum() {
    let mut datagram = hex(DATAGRAM);
    datagram[27] ^= 1;
    PROTOCOL.repair(&mut datagram, Direction::FromUnit);
    assert_eq!(datagram, hex(DATAGRAM));
}

#[test]
fn every_identifier_names_its_content() {
    for id in 0..=0xFF {
        assert!(Content::of_id(id).is_none_or(|content| content.id() == id), "{id:02X}");
    }
}

#[test]
fn a_line_of_another_mode_is_not_cut_at_a_command_letter() {
    for line in ["x N\r", "SERVICEMODE\r", "$isn,28\r", "\r"] {
        assert_eq!(last_frame(Direction::ToUnit, line.as_bytes(), 1), Some(line.into()));
    }
}

#[test]
fn text_between_datagrams_is_framed_whole() {
    let parts = [
        hex(DATAGRAM),
        b" X-AXIS: \xB1 400\xB0/s\r".into(),
        b">".into(),
        b"SAVE(Y/N): ".into(),
        hex(DATAGRAM),
    ];
    let found = split(&mut *PROTOCOL.framer(Direction::FromUnit), [Wire::Bytes(&parts.concat())]);
    assert_eq!(found, (parts.into(), vec![]));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn noise_or_a_lost_byte_never_costs_the_next_frame(
        noise in vec(any::<u8>(), 0..400), lost in 0..28usize, chunk in 1..40usize,
    ) {
        let mut maimed = hex(DATAGRAM);
        maimed.remove(lost);
        for before in [noise, maimed] {
            for (direction, frame) in [(Direction::FromUnit, hex(DATAGRAM)), (Direction::ToUnit, b"C\r".to_vec())] {
                prop_assert_eq!(last_frame(direction, &[&before[..], &frame].concat(), chunk), Some(frame));
            }
        }
    }
}
