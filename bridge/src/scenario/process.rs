//! A program that a scenario starts.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitIdStatus, kill_process_group, waitid};

const GRACE: Duration = Duration::from_secs(2);
const LAST_LINES: usize = 5;

/// Dropping it ends the program, and all that it has started.
pub struct Process {
    child: Child,
    title: String,
    log: PathBuf,
}

impl Process {
    /// Runs `command` in a shell, in `folder`, with its output in the run folder under `name`.
    pub fn start(
        title: &str,
        name: &str,
        command: &str,
        folder: &Path,
        run_folder: &Path,
    ) -> io::Result<Self> {
        let log = run_folder.join(format!("{name}.log"));
        let output = File::create(&log)?;
        // A folder with only a link to this binary goes first in PATH, so that `flatbridge` is this one and nothing
        // else changes.
        let own_folder = run_folder.join("bin");
        if fs::create_dir(&own_folder).is_ok() {
            std::os::unix::fs::symlink(std::env::current_exe()?, own_folder.join("flatbridge"))?;
        }
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let path = std::env::join_paths([own_folder].into_iter().chain(std::env::split_paths(&inherited)))
            .map_err(io::Error::other)?;
        let mut shell = Command::new("sh");
        shell
            .args(["-c", command])
            .current_dir(folder)
            .env("DIR", run_folder)
            .env("PATH", path)
            .process_group(0);
        let child = shell.stdin(Stdio::null()).stderr(output.try_clone()?).stdout(output).spawn()?;
        Ok(Self { child, title: title.into(), log })
    }

    /// `None` while the program runs. It is left unreaped, so that no other process can get its group's id.
    fn exit_status(&self) -> Option<WaitIdStatus> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.child)), options).ok()?
    }

    /// If the program has failed, says how, with the end of its log.
    pub fn failure(&self) -> Option<String> {
        let status = self.exit_status()?;
        let how = match (status.exit_status(), status.terminating_signal()) {
            (Some(0), _) => return None,
            (Some(code), _) => format!("exited with status {code}"),
            (None, signal) => format!("was ended by signal {}", signal.unwrap_or_default()),
        };
        let log = fs::read(&self.log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log[log.len().saturating_sub(2000)..]);
        let lines: Vec<&str> = log.lines().collect();
        let last: String = lines[lines.len().saturating_sub(LAST_LINES)..]
            .iter()
            .map(|line| format!("\n  | {line}"))
            .collect();
        Some(format!("{} {how}{last}", self.title))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let (group, began) = (Pid::from_child(&self.child), Instant::now());
        kill_process_group(group, Signal::TERM).ok();
        while self.exit_status().is_none() && began.elapsed() < GRACE {
            std::thread::sleep(Duration::from_millis(2));
        }
        kill_process_group(group, Signal::KILL).ok();
        self.child.wait().ok();
    }
}
