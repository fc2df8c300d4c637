//! Scenarios: a bench, the flight software under test, and commands with checks. docs/scenarios.md is the guide.

mod file;
mod junit;
mod process;
pub mod results;
mod trial;
mod variation;

pub use file::{Scenario, Seeds};
pub use junit::{JunitReport, Totals};
pub use trial::{Outcome, Trial, Verdict};
