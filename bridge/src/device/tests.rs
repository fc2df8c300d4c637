//! Whatever a file holds, it is refused at a line or it runs.

use std::time::Duration;

use flatbridge_models::{CanFrame, Registry, Time, Wire};
use proptest::prelude::*;

use super::grammar::Scope;
use crate::config::{Bench, Source};
use crate::engine::PortId;
use crate::sys::heap_calls;

const FILES: [(&str, &str, &str); 9] = [
    ("toml", "can", include_str!("../../../config/devices/antenna.toml")),
    ("toml", "spi", include_str!("../../../config/devices/gyro.toml")),
    ("toml", "can", include_str!("../../../config/devices/heater.toml")),
    ("toml", "uart", include_str!("../../../config/devices/pressure-sensor.toml")),
    ("toml", "uart", include_str!("../../../config/devices/radio.toml")),
    ("toml", "uart", include_str!("../../../config/devices/spectrometer.toml")),
    ("toml", "uart", include_str!("../../../tests/data/devices/cobs.toml")),
    ("toml", "uart", include_str!("../../../tests/data/devices/nsp-wheel.toml")),
    ("dbc", "can", include_str!("../../../config/devices/battery.dbc")),
];
const PIECES: [&str; 30] = [
    "", "0", "1", "-1", "64", "1e308", "1023", "65535", "u1", "i64", "f16", "bytes", "text", "word",
    "decimal", "[", "]", "(", "é", " at 1000", " at 0.7", " counter", " / 0", "[1000]", " = index", "mode",
    "length", "can", "fixed", "m1M",
];

#[test]
fn expressions_bind_as_the_manual_says() {
    for (text, expected) in [
        ("1 + 2 * 3 - 4 / 8", 6.5),
        ("-2 * -3 % 4", 2.0),
        ("-1 % 4", 3.0),
        ("0x10 | 1 << 2 == 20", 1.0),
        ("not 1 == 2 and 0b11 xor 1 == 2", 1.0),
        ("0 ? 1 : 0 ? 2 : 3", 3.0),
        ("10 % + 2 min", 120.1),
        ("300 K + 5 K - 2 K * 3", 25.85),
        ("3 * 0.1 V <= 0.3 V", 1.0),
        ("7 % 4", 3.0),
        ("clamp(9, 1, 5) + max(1, 2, 3) + pick(1, 10, 20)", 28.0),
        ("interpolate(15, 0, 0, 10, 1, 20, 3)", 2.0),
    ] {
        let value = Scope::default().constant(text, None).unwrap();
        assert!((value - expected).abs() < 1e-9, "{text} is {value}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, ..crate::seeded() })]

    #[test]
    fn a_spoiled_file_is_refused_at_a_line_or_runs_without_allocating(
        file in 0..FILES.len(),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..PIECES.len(), any::<bool>()), 1..3),
        noise: Vec<u8>,
    ) {
        let (extension, bus, text) = FILES[file];
        let text: String = text.split("[[tests]]").next().unwrap().lines().filter(|line| !line.starts_with('#')).map(|line| format!("{line}\n")).collect();
        let mut words: Vec<String> = text.split_inclusive(|c: char| !c.is_alphanumeric()).map(String::from).collect();
        for (place, piece, replaces) in edits {
            let word = place.get_mut(&mut words);
            let end = word.trim_end_matches(|c: char| !c.is_alphanumeric()).len();
            word.replace_range(if replaces { 0 } else { end }..end, PIECES[piece]);
        }
        let (name, node) = (format!("device.{extension}"), if extension == "dbc" { "node = 'Battery'" } else { "" });
        let bench = format!("[ports.p]\nkind = '{bus}'\n[units.u]\nport = 'p'\nmodel = '{name}'\n{node}\n[bench]\ntick = 10");
        let source = Source::new("bench.toml", &bench).with_files([(name, words.concat())].into());
        match Bench::parse(&source, &Default::default(), &Registry::built_in()) {
            Err(invalid) => prop_assert!(invalid.0.contains(" | ") && invalid.0.contains("fix: "), "{invalid}"),
            Ok(Bench { mut engine, .. }) => {
                let frame = CanFrame { id: 0x200 + file as u32 % 2, data: noise.iter().copied().take(3).collect(), ..CanFrame::default() };
                let before = heap_calls();
                engine.advance(Time::ZERO + Duration::from_millis(600), &mut ());
                match bus {
                    "spi" => _ = engine.transact(PortId(0), 0x6A, &noise, &mut [0; 100][..noise.len()], &mut ()),
                    "can" => engine.receive(PortId(0), Wire::Can(&frame), &mut ()),
                    _ => engine.receive(PortId(0), Wire::Bytes(&noise), &mut ()),
                }
                engine.advance(Time::ZERO + Duration::from_millis(1600), &mut ());
                prop_assert_eq!(heap_calls(), before);
            }
        }
    }
}
