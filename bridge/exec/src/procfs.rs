//! What /proc says about a thread.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use rustix::process::Pid;

use crate::sys::signals;

/// The value of a `Key:` line, as `status` and `fdinfo` have them.
fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')).map(str::trim)
}

fn read(thread: Pid, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{thread}/{file}")).unwrap_or_default()).into()
}

fn has_signal(status: &str, key: &str, signal: i32) -> bool {
    let mask = field(status, key).and_then(|mask| u64::from_str_radix(mask, 16).ok());
    mask.is_some_and(|mask| mask & signals::bit(signal) != 0)
}

pub fn is_traced() -> bool {
    field(&read(rustix::process::getpid(), "status"), "TracerPid").is_some_and(|tracer| tracer != "0")
}

/// Whether this process traces the thread.
pub fn is_ours(thread: Pid) -> bool {
    field(&read(thread, "status"), "TracerPid") == Some(&std::process::id().to_string())
}

pub fn program_name(thread: Pid) -> String {
    format!("`{}`", flatbridge_files::text::printable(read(thread, "comm").trim()))
}

pub fn process_of(thread: Pid) -> Pid {
    field(&read(thread, "status"), "Tgid").and_then(|id| Pid::from_raw(id.parse().ok()?)).unwrap_or(thread)
}

pub fn is_signal_pending(thread: Pid, signal: i32) -> bool {
    let status = read(thread, "status");
    has_signal(&status, "SigPnd", signal) || has_signal(&status, "ShdPnd", signal)
}

pub fn is_signal_caught(thread: Pid, signal: i32) -> bool {
    has_signal(&read(thread, "status"), "SigCgt", signal)
}

pub fn file_offset(thread: Pid, fd: i32) -> Option<u64> {
    field(&read(thread, &format!("fdinfo/{fd}")), "pos")?.parse().ok()
}

/// The fields of `stat` from the state on.
fn stat_fields(stat: &str) -> impl Iterator<Item = &str> {
    stat.rsplit(')').next().unwrap_or_default().split_whitespace()
}

fn ticks_in(stat: &str) -> [usize; 4] {
    let mut times = stat_fields(stat).skip(11).map(|ticks| ticks.parse().unwrap_or(0));
    std::array::from_fn(|_| times.next().unwrap_or(0))
}

/// In hundredths of a second: the user and system time of a process, and those of its children.
pub fn cpu_ticks(process: Pid) -> [usize; 4] {
    ticks_in(&read(process, "stat"))
}

/// The files that tell whether a thread sleeps. They stay open, since they are read before each step of time.
pub struct Activity {
    thread: Pid,
    stat: Option<File>,
    status: Option<File>,
    syscall: Option<File>,
    /// Its count of context switches, when it was last seen asleep.
    switches: Option<u64>,
}

#[derive(PartialEq)]
pub enum Rest {
    Awake,
    /// It sleeps, but has run since it was last looked at.
    Newly,
    Still,
}

fn reread<T>(
    file: &mut Option<File>,
    thread: Pid,
    name: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Option<T> {
    if file.is_none() {
        *file = File::open(format!("/proc/{thread}/task/{thread}/{name}")).ok();
    }
    let mut buffer = [0; 4096];
    let length = file.as_ref()?.read_at(&mut buffer, 0).ok()?;
    parse(&String::from_utf8_lossy(&buffer[..length]))
}

/// A first thread that has ended stays a zombie for as long as the others run.
fn is_at_rest(state: &str) -> bool {
    state.starts_with(['S', 'Z'])
}

impl Activity {
    pub fn of(thread: Pid) -> Self {
        Self { thread, stat: None, status: None, syscall: None, switches: None }
    }

    /// A thread marks itself as asleep before it looks whether it need sleep, so `syscall` must then find it off the
    /// CPU. That alone would not do, since it says so too of one that is just being woken.
    pub fn is_asleep(&mut self) -> bool {
        let is_running = |call: &str| Some(call.starts_with("running"));
        self.is_marked_asleep() && reread(&mut self.syscall, self.thread, "syscall", is_running) != Some(true)
    }

    /// The call in which it waits.
    pub fn call_number(&mut self) -> Option<i64> {
        reread(&mut self.syscall, self.thread, "syscall", |call| call.split(' ').next()?.parse().ok())
    }

    pub fn is_marked_asleep(&mut self) -> bool {
        reread(&mut self.stat, self.thread, "stat", |stat| stat_fields(stat).next().map(is_at_rest))
            == Some(true)
    }

    pub fn cpu_ticks(&mut self) -> usize {
        reread(&mut self.stat, self.thread, "stat", |stat| Some(ticks_in(stat)[..2].iter().sum()))
            .unwrap_or(0)
    }

    pub fn rest(&mut self) -> Rest {
        let switches = self.is_asleep().then(|| {
            reread(&mut self.status, self.thread, "status", |status| {
                field(status, "State").filter(|state| is_at_rest(state))?;
                field(status, "voluntary_ctxt_switches")?.parse().ok()
            })
        });
        match switches.flatten() {
            None => Rest::Awake,
            Some(count) if self.switches.replace(count) == Some(count) => Rest::Still,
            Some(_) => Rest::Newly,
        }
    }
}
