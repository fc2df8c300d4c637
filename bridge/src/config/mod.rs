//! Reading bench and board files. Every mistake is reported with its file, line, cause and fix.

mod appearances;
mod assembly_errors;
mod bench;
mod board;
mod buffer_files;
mod fingerprint;
mod front_ends;
mod harness;
mod partners;
mod port_table;
mod programs;
mod radio_port;
mod real;
mod rebuild;
mod reload;
mod settings;
mod telemetry;
mod testbed;
#[cfg(test)]
mod tests;
mod unit;

pub use bench::Bench;
pub use board::{BUILT_IN as BUILT_IN_BOARDS, Board, Variant};
pub use fingerprint::Fingerprint;
pub use front_ends::plan_refusal;
pub use partners::{parse_address, parse_partner};
pub use reload::{PreparedReload, prepare_reload};
pub use settings::{Settings, ShellPort};
pub use testbed::TestbedConfig;

pub use rebuild::{Builder, Overrides, Tunings, replay};
pub use unit::{answer_plan, describe_model};
