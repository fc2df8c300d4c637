//! postcard is the outside reference here: it writes what is converted, and reads what comes out.

use std::collections::BTreeMap;
use std::time::Duration;

use flatbridge_models::schema::Schema;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::*;
use crate::tape::Entry;

fn convert<Old: Serialize + DeserializeOwned, New: Serialize + DeserializeOwned>(
    old: &Old,
    default: &New,
    drops_fields: bool,
) -> Result<New, ConvertError> {
    let (old_schema, new_schema) = (Schema::of::<Old>().unwrap(), Schema::of::<New>().unwrap());
    let value = decode(&old_schema, &mut &postcard::to_allocvec(old).unwrap()[..])?;
    let default = decode(&new_schema, &mut &postcard::to_allocvec(default).unwrap()[..])?;
    let bytes = Encoder { signals: None, drops_fields }.encode(&new_schema, &value, Some(&default))?;
    Ok(postcard::from_bytes(&bytes).unwrap())
}

#[derive(Serialize, Deserialize)]
enum OldMode {
    Idle,
    Busy { left: u8 },
}

#[derive(Serialize, Deserialize)]
struct Old {
    count: u8,
    mode: OldMode,
    limit: f32,
    history: [i8; 2],
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum NewMode {
    Off,
    Busy { is_urgent: bool, left: u32 },
    Idle,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct New {
    gain: f64,
    history: [i32; 3],
    limit: Option<f64>,
    mode: NewMode,
    count: u64,
}

const OLD: Old = Old { count: 200, mode: OldMode::Busy { left: 130 }, limit: 1.5, history: [-100, 3] };
const FRESH: New = New { gain: 2.5, history: [7; 3], limit: None, mode: NewMode::Off, count: 0 };

#[test]
fn fields_and_variants_may_be_added_moved_and_widened() {
    let mode = NewMode::Busy { is_urgent: false, left: 130 };
    let expected = New { gain: 2.5, history: [-100, 3, 7], limit: Some(1.5), mode, count: 200 };
    assert_eq!(convert(&OLD, &FRESH, false), Ok(expected));
}

#[test]
fn nothing_is_lost_in_silence() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Less {
        count: u8,
    }
    assert_eq!(convert(&OLD, &Less { count: 0 }, false), Err(ConvertError::UnknownField("mode".into())));
    assert_eq!(convert(&OLD, &Less { count: 0 }, true), Ok(Less { count: 200 }));
    assert_eq!(convert(&300u16, &0u8, true), Err(ConvertError::OtherType));
    assert_eq!(
        convert(&NewMode::Off, &OldMode::Idle, true).err(),
        Some(ConvertError::UnknownVariant("Off".into()))
    );
}

#[test]
fn a_huge_list_of_nothing_is_refused() {
    let bytes = postcard::to_allocvec(&u32::MAX).unwrap();
    assert_eq!(decode(&Schema::of::<Vec<()>>().unwrap(), &mut &bytes[..]), Err(ConvertError::Malformed));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_value_of_an_unchanged_type_comes_back(value: (BTreeMap<String, Option<i64>>, Vec<Result<(u8, char), u64>>, [i8; 3], Duration, bool)) {
        prop_assert_eq!(convert(&value, &Default::default(), false), Ok(value));
    }

    #[test]
    fn noise_decodes_as_far_as_postcard_takes_it(bytes in prop::collection::vec(0..14u8, 0..60)) {
        let (schema, mut rest) = (Schema::of::<Entry>().unwrap(), &bytes[..]);
        let value = decode(&schema, &mut rest);
        if let Ok((entry, left)) = postcard::take_from_bytes::<Entry>(&bytes) {
            prop_assert_eq!(rest, left);
            prop_assert_eq!(Encoder::default().encode(&schema, &value.unwrap(), None).ok(), postcard::to_allocvec(&entry).ok());
        }
    }
}
