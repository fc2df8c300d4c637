//! EDS and DCF files (CiA 306): the object dictionary of a CANopen node, and that node as a unit.
//!
//! ```text
//! text ─► ini ─► parse ─► dictionary ─┬─► declare ─► node ─► pdo ─► store
//!                                     ├─► decoder: its protocol
//!                                     └─► listing: what `check` says
//! ```

mod declare;
mod decoder;
mod dictionary;
mod ini;
mod listing;
mod literal;
mod mapping;
mod names;
mod node;
mod parse;
mod pdo;
mod store;

use std::sync::Arc;

use flatbridge_models::ModelType;

use crate::{FileError, Source, has_extension};

/// It goes up when the same file and inputs would give other bytes.
const VERSION: u32 = 1;

pub fn is_one(source: &Source) -> bool {
    ["eds", "dcf"].iter().any(|extension| has_extension(&source.path, extension))
}

pub fn load(source: &Source) -> Result<ModelType, FileError> {
    let (dictionary, text) = (Arc::new(parse::parse(source)?), source.text.clone());
    Ok(ModelType::new(&super::name_of(source), VERSION, "The CANopen node of this file", move |setup| {
        setup.data_sheet(text.clone());
        declare::build(&dictionary, setup)
    }))
}

pub fn list(source: &Source) -> Result<String, FileError> {
    Ok(listing::list(&parse::parse(source)?))
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
