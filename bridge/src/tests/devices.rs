//! Whatever a file holds, it is refused at a line or it runs.

use std::time::Duration;

use flatbridge_engine::{PortId, UnitId};
use flatbridge_files::Source;
use flatbridge_models::{CanFrame, Registry, Time, Wire};
use flatbridge_runtime::sys::heap_calls;
use proptest::prelude::*;

use crate::config::Bench;

const FILES: [(&str, &str, &str); 16] = [
    ("toml", "uart", include_str!("../../../config/devices/camera.toml")),
    ("toml", "spi", include_str!("../../../models/parts/mb85rs64v.toml")),
    ("toml", "spi", include_str!("../../../tests/data/devices/fifo.toml")),
    ("toml", "i2c", include_str!("../../../tests/data/devices/smart-battery.toml")),
    ("toml", "spi", include_str!("../../../tests/data/devices/spi-commands.toml")),
    ("toml", "uart", include_str!("../../../tests/data/devices/xbee.toml")),
    ("toml", "can", include_str!("../../../config/devices/antenna.toml")),
    ("toml", "spi", include_str!("../../../config/devices/gyro.toml")),
    ("toml", "can", include_str!("../../../config/devices/heater.toml")),
    ("toml", "uart", include_str!("../../../config/devices/pressure-sensor.toml")),
    ("toml", "uart", include_str!("../../../config/devices/radio.toml")),
    ("toml", "uart", include_str!("../../../config/devices/spectrometer.toml")),
    ("toml", "uart", include_str!("../../../tests/data/devices/cobs.toml")),
    ("toml", "uart", include_str!("../../../tests/data/devices/nsp-wheel.toml")),
    ("dbc", "can", include_str!("../../../config/devices/battery.dbc")),
    ("eds", "can", include_str!("../../../config/devices/charger.eds")),
];
const PIECES: [&str; 35] = [
    "bcd8", "queue", "memory", " in data", "file", "", "0", "1", "-1", "64", "1e308", "1023", "65535", "u1",
    "i64", "f16", "bytes", "text", "word", "decimal", "[", "]", "(", "é", " at 1000", " at 0.7", " counter",
    " / 0", "[1000]", " = index", "mode", "length", "can", "fixed", "m1M",
];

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
        let (name, node) = (format!("device.{extension}"), match extension { "dbc" => "node = 'Battery'", "eds" => "autostart = true", _ => "" });
        let bench = format!("[ports.p]\nkind = '{bus}'\n[units.u]\nport = 'p'\nmodel = '{name}'\n{node}\n[bench]\ntick = 10");
        let source = Source::new("bench.toml", &bench).with_files([(name, words.concat())].into());
        match Bench::parse(&source, &Default::default(), &Registry::built_in()) {
            Err(invalid) => prop_assert!(invalid.0.contains(" | ") && invalid.0.contains("fix: "), "{invalid}"),
            Ok(Bench { mut engine, .. }) => {
                let frame = CanFrame { id: 0x200 + file as u32 % 2, data: noise.iter().copied().take(3).collect(), ..CanFrame::default() };
                let before = heap_calls();
                engine.advance(Time::ZERO + Duration::from_millis(600), &mut ());
                match bus {
                    "spi" | "i2c" => {
                        let address = engine.layout().units[UnitId(0)].links[0].address.unwrap_or(0);
                        engine.transact(PortId(0), address, &noise, &mut [0; 100][..noise.len()], &mut ());
                    }
                    "can" => engine.receive(PortId(0), Wire::Can(&frame), &mut ()),
                    _ => engine.receive(PortId(0), Wire::Bytes(&noise), &mut ()),
                }
                engine.advance(Time::ZERO + Duration::from_millis(1600), &mut ());
                prop_assert_eq!(heap_calls(), before);
            }
        }
    }
}
