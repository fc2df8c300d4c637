//! Files whose text we make. Each open one is a file in memory, written afresh when it is read from its start.

use std::os::fd::AsFd;

use flatbridge_runtime::exec::FileText;
use rustix::fs::{MemfdFlags, Mode, OFlags, memfd_create};
use rustix::io::{Errno, Result};

use super::Tree;
use crate::bench::Bench;
use crate::call::{Call, Outcome};
use crate::descriptors::{TEXT_PREFIX, reopen};
use crate::procfs;
use crate::syscalls::Buffers;

pub enum Text {
    File(FileText),
    /// /proc/net/dev, with these after the real ones.
    Interfaces(Vec<String>),
}

impl Text {
    fn make(&self, bench: &mut Bench) -> Result<String> {
        let line = match self {
            Self::File(FileText::Fixed(text)) => text.strip_suffix('\n').unwrap_or(text).into(),
            &Self::File(FileText::Number { signal, scale, offset, places, limits }) => {
                let counts = ((bench.read(signal)? - offset) / scale).clamp(limits[0], limits[1]);
                let text = format!("{counts:.places$}");
                // No driver writes a negative zero.
                if text.parse() == Ok(0.0) { text.replace('-', "") } else { text }
            }
            Self::File(FileText::Word { signal, words }) => {
                words.get(bench.read(*signal)? as usize).cloned().unwrap_or_default()
            }
            Self::Interfaces(names) => {
                let real = std::fs::read_to_string("/proc/net/dev").unwrap_or_default();
                let ours = names.iter().map(|name| format!("{name:>6}:{}", "       0".repeat(16)));
                real.lines().map(String::from).chain(ours).collect::<Vec<_>>().join("\n")
            }
        };
        Ok(line + "\n")
    }
}

impl Tree {
    pub(super) fn open_text(
        &self,
        call: &Call,
        index: usize,
        flags: i32,
        bench: &mut Bench,
    ) -> Result<usize> {
        let file = memfd_create(format!("{TEXT_PREFIX}{index}"), MemfdFlags::CLOEXEC)?;
        rustix::io::write(&file, self.texts[index].1.make(bench)?.as_bytes())?;
        call.give(
            reopen(file.as_fd(), OFlags::RDONLY | OFlags::CLOEXEC)?.as_fd(),
            flags & libc::O_CLOEXEC != 0,
        )
    }

    pub fn refresh(&self, call: &Call, buffers: Buffers, index: usize, bench: &mut Bench) -> Result<Outcome> {
        let is_at_start = match buffers {
            // To `preadv2`, -1 means where the file is.
            Buffers::AtOffset if call.arguments[3] != usize::MAX => call.arguments[3] == 0,
            _ => procfs::file_offset(call.thread, call.integer(0)) == Some(0),
        };
        if is_at_start {
            let text = self.texts.get(index).ok_or(Errno::BADF)?.1.make(bench)?;
            let flags = OFlags::WRONLY | OFlags::TRUNC | OFlags::CLOEXEC;
            rustix::io::write(
                rustix::fs::open(call.path_of(call.integer(0)), flags, Mode::empty())?,
                text.as_bytes(),
            )?;
        }
        Ok(Outcome::Pass)
    }
}
