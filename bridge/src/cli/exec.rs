//! `flatbridge exec`.

use std::ffi::OsString;
use std::path::PathBuf;

use flatbridge_runtime::run_folder;

use super::Failure;

#[derive(clap::Args)]
pub struct Options {
    /// The bench's run folder, if more than one is running
    #[arg(long)]
    dir: Option<PathBuf>,
    /// The program, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub fn exec(Options { dir, command }: Options) -> Result<(), Failure> {
    let failure = |cause: &dyn ToString| Failure::Exec(cause.to_string());
    let dir = dir.or_else(|| std::env::var_os(flatbridge_exec::VARIABLE).map(PathBuf::from));
    let (_, folder) = run_folder::connect(dir.as_deref()).map_err(|error| failure(&error))?;
    let folder = folder.canonicalize().map_err(|error| failure(&error))?;
    flatbridge_exec::exit_like(flatbridge_exec::run(&folder, &command).map_err(|error| failure(&error))?)
}
