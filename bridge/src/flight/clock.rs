//! The one call through which the flight computer waits: a sleep on a bench, and the end of a turn in lockstep.

use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use flatbridge_runtime::run_folder::{LOCKSTEP_SOCKET, connect_socket};

pub enum Clock {
    Wall,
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
            return Ok(Self::Wall);
        }
        let mut turns = Turns { socket: BufReader::new(connect_socket(&path)?), nanoseconds: 0 };
        turns.expect_line("hello 1 ")?;
        turns.nanoseconds = turns.expect_line("go ")?;
        Ok(Self::Lockstep(turns.into()))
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
