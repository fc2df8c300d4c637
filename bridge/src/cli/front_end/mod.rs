//! `flatbridge front-end`: putting the firmware on a Pico, and proving that Pico.

mod client;
mod exactness;
mod flash;
mod self_test;

pub use client::probe;
pub use exactness::describe_units;

use super::Failure;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Put the firmware on a Pico that was plugged in with its BOOTSEL button held
    Flash(flash::Options),
    /// Check a Pico's link, lines and I2C buses through jumpers. It drives every pin, so take all else off them
    Test(self_test::Options),
}

pub fn run(command: &Command) -> Result<(), Failure> {
    match command {
        Command::Flash(options) => flash::flash(options),
        Command::Test(options) => self_test::test(options),
    }
}
