//! Helpers for this crate's tests.

use proptest::test_runner::{Config, RngSeed};

use crate::{Damage, Direction, Fields, Framer, Protocol, Value, Wire};

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect()
}

/// The intact frames and the damage in a series of inputs.
pub fn split<'a>(
    framer: &mut dyn Framer,
    inputs: impl IntoIterator<Item = Wire<'a>>,
) -> (Vec<Vec<u8>>, Vec<Damage>) {
    let (mut frames, mut damages) = (Vec::new(), Vec::new());
    for wire in inputs {
        framer.feed(wire, &mut |bytes, damage| match damage {
            None => frames.push(bytes.to_vec()),
            Some(damage) => damages.push(damage),
        });
    }
    (frames, damages)
}

/// The numeric field called `name`.
pub fn field(protocol: &dyn Protocol, frame: &[u8], direction: Direction, name: &str) -> Option<f64> {
    let mut found = None;
    let mut visit = |field: crate::Field| match field.value {
        Value::Real(value, _) if field.name == name => found = Some(value),
        Value::Integer(value) | Value::Code(value) if field.name == name => found = Some(value.into()),
        _ => {}
    };
    protocol.decode(frame, direction, &mut Fields(&mut visit));
    found
}
