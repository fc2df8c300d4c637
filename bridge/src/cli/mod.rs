//! The command line.

mod boards;
mod ctl;
mod demo;
mod diff;
mod doctor;
mod dump;
mod exec;
mod files;
mod front_end;
mod models;
mod recordings;
mod run;
mod safe;
mod test;
mod timing;
mod wiring;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser};
use flatbridge_files::text::warn;
use flatbridge_files::{FileError, Source};
use flatbridge_models::Registry;
use flatbridge_runtime::run_folder::RunFolder;

pub use self::recordings::replace;
use crate::config::{Bench, Overrides};
use crate::control::ShellError;
use crate::{fit, flight, learn, report};

/// Plays a satellite's missing units on their real buses, for a flight computer on the bench.
#[derive(Parser)]
#[command(name = "flatbridge", version)]
enum Cli {
    /// Stop a tumbling cubesat in a closed loop, with no hardware and no files
    Demo(demo::Options),
    /// Write an example bench to edit
    Init {
        /// The folder to put it in
        dir: PathBuf,
    },
    /// Check a bench, board, device, DBC, EDS or scenario file, or a folder of them
    Check {
        #[command(flatten)]
        file: BenchFile,
        /// For a bench: print what a program needs to know to run it
        #[arg(long)]
        json: bool,
    },
    /// Run a bench
    Run(run::Options),
    /// Run a Linux program with a running bench's devices and clock
    Exec(exec::Options),
    /// Send one command to a running bench; `ctl help` lists them
    Ctl(ctl::Options),
    /// Open a shell on a running bench
    Shell {
        /// Its run folder, if more than one is running
        #[arg(long)]
        dir: Option<PathBuf>,
    },
    /// Watch a running bench on one live screen
    Top(ctl::TopOptions),
    /// Run scenarios, and say which pass
    Test(test::Options),
    /// Make one page of the results of `test`: requirements, margins, and what goes with failure
    Report(report::Options),
    /// Run a recording again, and check every output against it
    Replay(recordings::ReplayOptions),
    /// Show a recording's frames, decoded, among its events and commands
    Dump(dump::Options),
    /// Say where two recorded runs first part, and how far each signal differs
    Diff(diff::Options),
    /// Turn a recording into CSV, a candump log, pcapng, Chapter 10 or a web page
    Export(recordings::ExportOptions),
    /// Write a device file that answers as a unit did in a recording or a capture
    Learn(learn::Options),
    /// Estimate a model's parameters from a recording of its real unit
    Fit(fit::Options),
    /// Print the XTCE dictionary of a bench's ground telemetry
    Xtce(BenchFile),
    /// List the models, or show one's parameters and signals
    Models(models::Options),
    /// List the boards, or print one's profile
    Boards { name: Option<String> },
    /// Print the harness and the boot configuration that a bench needs
    Wiring(BenchFile),
    /// Check this machine for a bench, and say how to fix what is wrong
    Doctor(BenchFile),
    /// Flash or test a Raspberry Pi Pico that puts I2C, SPI and lines on wires
    #[command(subcommand)]
    FrontEnd(front_end::Command),
    /// Run a bench for a while, and judge how well this machine keeps its time
    Timing(timing::Options),
    /// Put a bench's outputs into their safe states, after a bridge was killed
    Safe {
        #[command(flatten)]
        bench: BenchFile,
        /// The killed run's folder, to go by the file as it was then
        #[arg(long)]
        dir: Option<PathBuf>,
    },
    /// Run the demo's flight computer against the ports of the example bench
    FlightComputer(flight::Options),
}

#[derive(Args)]
struct BenchFile {
    /// The file, or a folder that holds bench.toml
    file: PathBuf,
    /// A built-in board or a board file, in place of the one that the bench names
    #[arg(long, value_name = "NAME|FILE")]
    board: Option<String>,
    /// Only this board of a testbed; without it, all of them in one
    #[arg(long = "as", value_name = "BOARD")]
    played_as: Option<String>,
}

impl BenchFile {
    fn path(&self) -> PathBuf {
        Bench::file_at(&self.file)
    }

    fn source(&self) -> Result<Source, FileError> {
        Source::read(&self.path())
    }

    fn overrides(&self) -> Overrides {
        // The service always gives `--as`, and leaves it empty for a lone bench.
        let played_as = self.played_as.clone().filter(|name| !name.is_empty());
        Overrides { board: self.board.clone(), played_as, ..Overrides::default() }
    }

    fn load(&self, registry: &Registry) -> Result<Bench, FileError> {
        Bench::parse(&self.source()?, &self.overrides(), registry)
    }
}

/// Why the process ends with a status other than 0.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("error: {0}")]
    Failed(String),
    #[error("error: {0}")]
    Usage(String),
    /// A file has mistakes. The diagnostics are complete as they are.
    #[error("{0}")]
    InvalidFile(FileError),
    /// A device file is valid, but fails the tests that it holds.
    #[error("{0}")]
    DeviceTests(FileError),
    /// `exec` itself has failed, which must not look like a status of its program's.
    #[error("error: {0}")]
    Exec(String),
}

impl Failure {
    pub fn failed(cause: impl ToString) -> Self {
        Self::Failed(cause.to_string())
    }

    pub fn usage(cause: impl ToString) -> Self {
        Self::Usage(cause.to_string())
    }

    /// The message without its `error: ` prefix.
    pub fn into_cause(self) -> String {
        let message = self.to_string();
        message.strip_prefix("error: ").map(String::from).unwrap_or(message)
    }

    fn exit_status(&self) -> u8 {
        match self {
            Self::Failed(_) | Self::DeviceTests(_) => 1,
            Self::Usage(_) | Self::InvalidFile(_) => 2,
            Self::Exec(_) => flatbridge_exec::OWN_FAILURE,
        }
    }
}

impl From<FileError> for Failure {
    fn from(error: FileError) -> Self {
        Self::InvalidFile(error)
    }
}

impl From<ShellError> for Failure {
    fn from(error: ShellError) -> Self {
        if error.is_usage() { Self::usage(error) } else { Self::failed(error) }
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::failed(error)
    }
}

/// The whole `flatbridge` command, with these models.
pub fn main(registry: &Registry) -> ExitCode {
    match dispatch(Cli::parse(), registry) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            warn(&failure.to_string());
            ExitCode::from(failure.exit_status())
        }
    }
}

fn dispatch(cli: Cli, registry: &Registry) -> Result<(), Failure> {
    match cli {
        Cli::Demo(options) => on_control_thread(demo::demo(options, registry)),
        Cli::Init { dir } => files::init(&dir),
        Cli::Check { file, json: false } if file.file.is_dir() => files::check_folder(&file, registry),
        Cli::Check { file, json } => files::check(&file, json, registry),
        Cli::Test(options) => test::test(options, registry),
        Cli::Report(options) => report::report(&options),
        Cli::Replay(options) => on_control_thread(recordings::replay(options, registry)),
        Cli::Dump(options) => dump::dump(&options, registry),
        Cli::Diff(options) => diff::diff(&options),
        Cli::Export(options) => recordings::export(options),
        Cli::Learn(options) => learn::learn(&options, registry),
        Cli::Fit(options) => fit::fit(&options, registry),
        Cli::Xtce(file) => files::xtce(&file.load(registry)?),
        Cli::Run(options) => run::run(options, registry),
        Cli::Timing(options) => on_control_thread(timing::timing(options, registry)),
        Cli::Exec(options) => exec::exec(options),
        Cli::Ctl(options) => ctl::ctl(options),
        Cli::Top(options) => ctl::top(options),
        Cli::Shell { dir } => ctl::shell(dir.as_deref()),
        Cli::Models(options) => models::show(&options, registry),
        Cli::Boards { name } => boards::boards(name.as_deref()),
        Cli::Wiring(file) => wiring::wiring(&file.load(registry)?.settings),
        Cli::Doctor(file) => doctor::doctor(&file.load(registry)?),
        Cli::FrontEnd(command) => front_end::run(&command),
        Cli::Safe { bench, dir } => {
            let bench = match dir.as_deref().and_then(RunFolder::kept_bench) {
                Some(text) => Bench::parse(&Source::new(bench.path(), &text), &bench.overrides(), registry)?,
                None => bench.load(registry)?,
            };
            safe::safe(bench, dir.as_deref())
        }
        Cli::FlightComputer(options) => Ok(flight::fly(&options)?),
    }
}

pub fn on_control_thread<T>(work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}
