//! A program that a scenario starts.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use flatbridge_runtime::run_folder::RunFolder;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, WaitIdStatus, kill_process_group, waitid};

const GRACE: Duration = Duration::from_secs(2);
const LAST_LINES: usize = 5;

/// A folder with only a link to this binary. It goes first in `PATH`, so that `flatbridge` is this one and nothing else
/// changes.
pub struct OwnBinary {
    folder: PathBuf,
    is_temporary: bool,
}

impl OwnBinary {
    pub fn link(run_folder: &Path) -> io::Result<Self> {
        // `PATH` has no way to hold a colon, so such a run folder will not do.
        let is_temporary = run_folder.to_string_lossy().contains(':');
        let folder = match is_temporary {
            true => RunFolder::default_path(&format!("bin-{}", std::process::id()))?,
            false => run_folder.join("bin"),
        };
        fs::create_dir_all(&folder)?;
        let link = folder.join("flatbridge");
        fs::remove_file(&link).ok();
        std::os::unix::fs::symlink(std::env::current_exe()?, link)?;
        Ok(Self { folder, is_temporary })
    }

    fn search_path(&self) -> io::Result<OsString> {
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        std::env::join_paths([self.folder.clone()].into_iter().chain(std::env::split_paths(&inherited)))
            .map_err(io::Error::other)
    }
}

impl Drop for OwnBinary {
    fn drop(&mut self) {
        if self.is_temporary {
            fs::remove_file(self.folder.join("flatbridge")).and_then(|()| fs::remove_dir(&self.folder)).ok();
        }
    }
}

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
        own_binary: &OwnBinary,
    ) -> io::Result<Self> {
        let log = run_folder.join(format!("{name}.log"));
        let output = File::create(&log)?;
        let mut shell = Command::new("sh");
        shell
            .args(["-c", command])
            .current_dir(folder)
            .env("DIR", run_folder)
            .env("PATH", own_binary.search_path()?)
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
        Some(format!("{} {how}{}", self.title, self.log_tail()))
    }

    /// Whether the program has ended with status 0, and has left nothing running in the background.
    pub fn has_finished(&self) -> bool {
        let group = self.child.id().to_string();
        // After the name in brackets, a process's `stat` has its state, its parent and its group.
        let is_live_member = |stat: String| {
            let fields: Vec<&str> = stat.rsplit(')').next().unwrap_or_default().split_whitespace().collect();
            matches!(fields[..], [state, _, its_group, ..] if state != "Z" && its_group == group)
        };
        let stats = || {
            let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
            processes.filter_map(|process| fs::read_to_string(process.path().join("stat")).ok())
        };
        self.exit_status().is_some_and(|status| status.exit_status() == Some(0))
            && !stats().any(is_live_member)
    }

    /// The last lines of the program's output, each after a line break.
    pub fn log_tail(&self) -> String {
        let log = fs::read(&self.log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log[log.len().saturating_sub(2000)..]);
        let lines: Vec<&str> = log.lines().collect();
        lines[lines.len().saturating_sub(LAST_LINES)..].iter().map(|line| format!("\n  | {line}")).collect()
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
