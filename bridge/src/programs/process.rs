//! One program's process, from its start until it is ready for calls.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, PipeReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use flatbridge_files::text::{printable, warn};
use flatbridge_files::{FileError, has_extension};
use flatbridge_record::sync::lock;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socketpair};
use rustix::process::{Pid, Signal, kill_process_group};

const START_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a program that has closed its socket is given to say why, and to end.
const EXIT_GRACE: Duration = Duration::from_millis(500);
const MAX_DESCRIPTION_LEN: usize = 128 << 10;
const MAX_LINE_LEN: u64 = 2000;
const MAX_HELD_LINES: usize = 60;

/// They go in the environment, so that Python needs nothing installed. Each may import those before it.
const MODULES: [(&str, &str); 4] = [
    ("model", include_str!("../../../host/python/src/flatbridge/model.py")),
    ("_model_description", include_str!("../../../host/python/src/flatbridge/_model_description.py")),
    ("_model_state", include_str!("../../../host/python/src/flatbridge/_model_state.py")),
    ("_model_host", include_str!("../../../host/python/src/flatbridge/_model_host.py")),
];
const BOOTSTRAP: &str = include_str!("bootstrap.py");

/// What a program prints is held back until it has started, so that it can be part of the error if it does not.
enum Printout {
    Held(VecDeque<String>),
    Shown { prefix: String },
}

/// Dropping it kills the process, and any that it has started.
pub struct Process {
    child: Child,
    path: PathBuf,
    printout: Arc<Mutex<Printout>>,
}

fn refusal(path: &Path, cause: &str, fix: &str) -> FileError {
    FileError(printable(&format!("{}: error: {cause}\n  fix: {fix}", path.display())))
}

fn command_for(path: &Path) -> io::Result<Command> {
    let path = std::path::absolute(path)?;
    if !has_extension(&path, "py") {
        return Ok(Command::new(path));
    }
    let python = std::env::var_os("FLATBRIDGE_PYTHON").map_or("python3".into(), PathBuf::from);
    // The process starts in another folder, and a link into a virtual environment must stay unresolved.
    let mut command =
        Command::new(if python.components().count() > 1 { std::path::absolute(python)? } else { python });
    command.args(["-B", "-u", "-c", "import os; exec(os.environ.pop('FLATBRIDGE_BOOTSTRAP'))"]).arg(path);
    command
        .env("FLATBRIDGE_BOOTSTRAP", BOOTSTRAP)
        .env("FLATBRIDGE_MODULES", serde_json::json!(MODULES).to_string());
    // Sets and dictionaries of text then have the same order in every run.
    command.env("PYTHONHASHSEED", "0");
    Ok(command)
}

impl Process {
    /// Starts the program at `path` in `folder`. Returns it with its socket, and the description that it gives.
    pub fn start(path: &Path, folder: &Path) -> Result<(Self, OwnedFd, String), FileError> {
        let (mut process, socket) = Self::spawn(path, folder).map_err(|error| {
            let fix = match has_extension(path, "py") {
                true => "install Python 3.11 or later as python3, or name it in FLATBRIDGE_PYTHON",
                false => "make the file executable",
            };
            refusal(path, &format!("it cannot be run: {error}"), fix)
        })?;
        let description = String::from_utf8_lossy(&process.receive(&socket)?).into();
        Ok((process, socket, description))
    }

    fn spawn(path: &Path, folder: &Path) -> io::Result<(Self, OwnedFd)> {
        let (ours, theirs) =
            socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        set_socket_timeout(&ours, Timeout::Recv, Some(START_TIMEOUT))?;
        let (output, printer) = io::pipe()?;
        // In a group of its own it does not get the terminal's Ctrl-C, which is for the bridge.
        let child = (command_for(path)?.current_dir(Path::new(".").join(folder)).process_group(0))
            .stdin(theirs)
            .stdout(printer.try_clone()?)
            .stderr(printer)
            .spawn()?;
        let printout = Arc::new(Mutex::new(Printout::Held(VecDeque::new())));
        let process = Self { child, path: path.into(), printout: printout.clone() };
        std::thread::Builder::new()
            .name("model output".into())
            .stack_size(128 << 10)
            .spawn(move || relay(output, &printout))?;
        Ok((process, ours))
    }

    /// Tells the program of its unit, and waits until it is ready. What it prints is shown from then on.
    pub fn set_up(&mut self, socket: &OwnedFd, unit: &str, start: &[u8]) -> Result<(), FileError> {
        if let Err(Errno::MSGSIZE) = send(socket, start, SendFlags::NOSIGNAL) {
            return Err(refusal(
                &self.path,
                "it has too many signals and fields for one packet",
                "split the device",
            ));
        }
        if self.receive(socket)? != [0; 4] {
            return Err(refusal(&self.path, "it did not say that it is ready", "send four zero bytes"));
        }
        let prefix = format!("{unit}: ");
        let mut printout = lock(&self.printout);
        if let Printout::Held(lines) = std::mem::replace(&mut *printout, Printout::Shown { prefix }) {
            lines.iter().for_each(|line| warn(&format!("{unit}: {line}")));
        }
        Ok(())
    }

    fn receive(&mut self, socket: &OwnedFd) -> Result<Vec<u8>, FileError> {
        let mut packet = vec![0; MAX_DESCRIPTION_LEN + 1];
        let (cause, fix) = match retry_on_intr(|| recv(socket, &mut packet[..], RecvFlags::empty())) {
            Ok((length @ 1..=MAX_DESCRIPTION_LEN, _)) => return Ok(packet[..length].into()),
            Ok((1.., _)) => ("its description is over 128 KiB".into(), "split the device"),
            Err(Errno::AGAIN) => {
                (format!("it has not started in {} s", START_TIMEOUT.as_secs()), "have it do less at first")
            }
            _ => (format!("it did not start: {}", self.end()), "mend what it says above"),
        };
        let Printout::Held(lines) = &*lock(&self.printout) else {
            return Err(refusal(&self.path, &cause, fix));
        };
        let printed: String = lines.iter().map(|line| printable(&format!("{line}\n"))).collect();
        Err(FileError(printed + &refusal(&self.path, &cause, fix).0))
    }

    /// Waits a moment for it to end by itself and for its last words, and says how it ended.
    pub fn end(&mut self) -> String {
        let began = Instant::now();
        while began.elapsed() < EXIT_GRACE {
            if let (1, Ok(Some(status))) = (Arc::strong_count(&self.printout), self.child.try_wait()) {
                return status.to_string();
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        "it had to be killed".into()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        kill_process_group(Pid::from_child(&self.child), Signal::KILL).ok();
        self.child.wait().ok();
    }
}

fn relay(output: PipeReader, printout: &Mutex<Printout>) {
    let (mut output, mut bytes) = (BufReader::new(output), Vec::new());
    while output.by_ref().take(MAX_LINE_LEN).read_until(b'\n', &mut bytes).is_ok_and(|length| length > 0) {
        let line = String::from_utf8_lossy(bytes.trim_ascii_end()).into_owned();
        bytes.clear();
        match &mut *lock(printout) {
            Printout::Shown { prefix } => warn(&format!("{prefix}{line}")),
            Printout::Held(lines) => {
                lines.drain(..lines.len().saturating_sub(MAX_HELD_LINES - 1));
                lines.push_back(line);
            }
        }
    }
}
