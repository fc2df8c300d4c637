//! The one call through which the flight computer waits: a sleep on a bench, and the end of a turn in lockstep.

use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use flatbridge_runtime::run_folder::{self, LOCKSTEP_SOCKET, connect_socket};

use crate::control::client::Client;

pub enum Clock {
    /// With the bench's run folder.
    Wall(PathBuf),
    Lockstep(RefCell<Turns>),
}

pub struct Turns {
    socket: BufReader<UnixStream>,
    nanoseconds: u64,
}

impl Clock {
    /// Joins the lockstep if the bench in `folder` has a lockstep socket, and else uses the wall clock.
    pub fn of_bench(folder: &Path) -> io::Result<Self> {
        let path = folder.join(LOCKSTEP_SOCKET);
        if !path.exists() {
            return Ok(Self::Wall(folder.into()));
        }
        let mut turns = Turns { socket: BufReader::new(connect_socket(&path)?), nanoseconds: 0 };
        turns.expect_line("hello 1 ")?;
        turns.nanoseconds = turns.expect_line("go ")?;
        Ok(Self::Lockstep(turns.into()))
    }

    /// Real flight software would be halted with the bench. This has to ask, or it would take a pause for a failure.
    pub fn is_bench_paused(&self) -> bool {
        let (Self::Wall(folder), mut is_paused) = (self, false) else { return false };
        if let Ok((stream, _)) = run_folder::connect(Some(folder)) {
            stream.set_read_timeout(Some(Duration::from_secs(1))).ok();
            Client::new(stream)
                .run("status", |reply| {
                    is_paused = reply.data["paused"] == true;
                    false
                })
                .ok();
        }
        is_paused
    }

    pub fn wait(&self, span: Duration) -> io::Result<()> {
        let Self::Lockstep(turns) = self else {
            std::thread::sleep(span);
            return Ok(());
        };
        let turns = &mut *turns.borrow_mut();
        let line = format!("done {}\n", turns.nanoseconds + span.as_nanos() as u64);
        turns.socket.get_mut().write_all(line.as_bytes())?;
        turns.nanoseconds = turns.expect_line("go ")?;
        Ok(())
    }
}

impl Turns {
    fn expect_line(&mut self, words: &str) -> io::Result<u64> {
        let mut line = String::new();
        self.socket.read_line(&mut line)?;
        line.strip_prefix(words).and_then(|number| number.trim().parse().ok()).ok_or_else(|| {
            io::Error::other(if line == "busy\n" {
                "other flight software has joined already"
            } else {
                "the bench has stopped"
            })
        })
    }
}
