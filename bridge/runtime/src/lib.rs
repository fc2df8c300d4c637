//! What runs an engine on Linux: its ports, the real-time loop, lockstep, and the links to a host simulator and to other boards.

pub mod exec;
pub mod front_end;
pub mod linger;
pub mod mirror;
pub mod ports;
pub mod programs;
pub mod realtime;
pub mod run_folder;
pub mod sys;
pub mod testbed;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
