//! A hardware-in-the-loop bridge: it plays a satellite's missing units on their real buses.
//!
//! This crate is the `flatbridge` command. docs/architecture.md tells how its parts fit together.

mod bridge;
mod budget;
mod cli;
mod config;
mod control;

mod fit;
mod flight;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod ground;
mod learn;
mod programs;
mod report;
mod scenario;
mod testbed;
#[cfg(test)]
mod tests;
mod token;
mod web;
mod xml;

pub use cli::main;
pub use flatbridge_files::device::parts::add_parts;
pub use flatbridge_files::device::protocol;
pub use flatbridge_models as models;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
