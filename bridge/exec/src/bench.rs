//! The program's end of the sockets to a running bench.

use std::collections::{BTreeMap, VecDeque};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use flatbridge_engine::{Drive, PortId};
use flatbridge_models::{CanFrame, SignalId};
use flatbridge_runtime::exec::{Manifest, Notice, Request, VERSION, encode, split_message};
use flatbridge_runtime::linger::linger;
use flatbridge_runtime::run_folder::{EXEC_SOCKET, LOCKSTEP_SOCKET, connect_socket};
use rustix::io::{Errno, Result};
use rustix::net::{RecvFlags, recv};

use crate::Error;
use crate::notes::note;

/// Something from the bench that the program's devices have yet to get.
pub enum Arrival {
    Bytes(PortId, Vec<u8>),
    Can(PortId, CanFrame),
    Line(PortId, Drive),
}

/// A blocking read that [lingers](linger) first.
pub fn receive_soon(socket: &UnixStream, buffer: &mut [u8]) -> Result<usize> {
    let look = || {
        Some(recv(socket, &mut *buffer, RecvFlags::DONTWAIT)).filter(|result| *result != Err(Errno::AGAIN))
    };
    linger(look).unwrap_or_else(|| recv(socket, buffer, RecvFlags::empty())).map(|(length, _)| length)
}

pub struct Bench {
    pub folder: PathBuf,
    pub manifest: Rc<Manifest>,
    socket: UnixStream,
    input: Vec<u8>,
    output: Vec<u8>,
    pub arrivals: VecDeque<Arrival>,
    pub drives: BTreeMap<PortId, Drive>,
    /// While the flight computer runs: the number of its boot, and the seconds that it took.
    pub power: Option<(u32, f64)>,
    /// How often that has changed.
    pub power_changes: u64,
    /// How far restores have moved bench time since the latest turn began.
    jumped: i64,
    pub may_be_behind: bool,
    pub has_ended: bool,
}

impl Bench {
    pub fn connect(folder: &Path) -> std::result::Result<Self, Error> {
        let socket = connect_socket(&folder.join(EXEC_SOCKET)).map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => Error::OtherRelease,
            _ => error.into(),
        })?;
        let mut bench = Self {
            folder: folder.into(),
            manifest: Rc::default(),
            socket,
            input: Vec::new(),
            output: Vec::with_capacity(2 * Request::MAX_BYTES),
            arrivals: VecDeque::new(),
            drives: BTreeMap::new(),
            power: None,
            power_changes: 0,
            jumped: 0,
            may_be_behind: false,
            has_ended: false,
        };
        let version = bench.next_message(true).ok_or(Error::TooManyClients)?;
        if postcard::from_bytes(&version) != Ok(VERSION) {
            return Err(Error::OtherRelease);
        }
        let manifest = bench.next_message(true).ok_or(Error::BenchEnded)?;
        bench.manifest = Rc::new(postcard::from_bytes(&manifest).map_err(|_| Error::OtherRelease)?);
        bench.ask(&Request::Sync).map_err(|_| Error::BenchEnded)?;
        Ok(bench)
    }

    fn next_message(&mut self, may_block: bool) -> Option<Vec<u8>> {
        loop {
            if let Some((message, rest)) = split_message(&self.input) {
                let (message, used) = (message.to_vec(), self.input.len() - rest.len());
                self.input.drain(..used);
                return Some(message);
            }
            let mut buffer = [0; 4096];
            let result = match may_block {
                true => receive_soon(&self.socket, &mut buffer),
                false => recv(&self.socket, &mut buffer, RecvFlags::DONTWAIT).map(|(length, _)| length),
            };
            match result {
                Ok(length @ 1..) => self.input.extend(&buffer[..length]),
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => return None,
                _ => {
                    self.has_ended = true;
                    return None;
                }
            }
        }
    }

    /// Takes in one notice, and returns it if it answers a request.
    fn take(&mut self, message: &[u8]) -> Option<Notice<'static>> {
        match postcard::from_bytes(message).ok()? {
            Notice::Bytes(port, bytes) => match self.arrivals.back_mut() {
                Some(Arrival::Bytes(same, earlier)) if *same == port => earlier.extend(bytes),
                _ => self.arrivals.push_back(Arrival::Bytes(port, bytes.into())),
            },
            Notice::Can(port, frame) => self.arrivals.push_back(Arrival::Can(port, frame)),
            Notice::Line(port, drive) => {
                self.drives.insert(port, drive);
                self.arrivals.push_back(Arrival::Line(port, drive));
            }
            Notice::Power(power) => (self.power, self.power_changes) = (power, self.power_changes + 1),
            Notice::Jump(nanoseconds) => self.jumped = self.jumped.wrapping_add(nanoseconds),
            Notice::Done => return Some(Notice::Done),
            Notice::Full => return Some(Notice::Full),
            Notice::Value(value) => return Some(Notice::Value(value)),
        }
        None
    }

    /// Takes in the notices that have come.
    pub fn receive(&mut self) {
        while let Some(message) = self.next_message(false) {
            self.take(&message);
        }
    }

    /// Whether a notice came in one read with an answer, so that the socket will not announce it.
    pub fn has_unread(&self) -> bool {
        split_message(&self.input).is_some()
    }

    /// Sends a request, without waiting for an answer.
    pub fn tell(&mut self, request: &Request) {
        self.output.clear();
        encode(request, &mut self.output);
        self.has_ended |= self.socket.write_all(&self.output).is_err();
    }

    /// Fails with `ENOBUFS` if the port's wire is backed up.
    pub fn ask(&mut self, request: &Request) -> Result<f64> {
        self.tell(request);
        self.may_be_behind = false;
        loop {
            let message = self.next_message(true).ok_or(Errno::NODEV)?;
            match self.take(&message) {
                Some(Notice::Full) => return Err(Errno::NOBUFS),
                Some(Notice::Value(value)) => return Ok(value),
                Some(_) => return Ok(0.0),
                None => {}
            }
        }
    }

    pub fn read(&mut self, signal: SignalId) -> Result<f64> {
        self.ask(&Request::Read(signal))
    }

    /// The date, in Unix seconds.
    pub fn utc(&mut self) -> Result<f64> {
        self.manifest.utc.map_or(Ok(0.0), |signal| self.read(signal))
    }

    /// Whether a `flight-computer` unit says when the program runs.
    pub fn has_computer(&self) -> bool {
        self.power.is_none_or(|(boots, _)| boots > 0)
    }

    /// Takes in whatever a bus transfer has set off, which comes on another socket than its reply.
    pub fn catch_up(&mut self) {
        if self.may_be_behind {
            self.ask(&Request::Sync).ok();
        }
    }
}

impl AsFd for Bench {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// The flight software's place in the lockstep.
pub struct Turns {
    socket: BufReader<UnixStream>,
    /// The bench time of the latest turn, in nanoseconds.
    told: Option<u64>,
    pub is_ours: bool,
}

impl Turns {
    /// Returns `None` if the bench is not in lockstep, or other software has that place.
    pub fn join(bench: &mut Bench) -> std::result::Result<Option<Self>, Error> {
        if !bench.manifest.is_in_lockstep {
            return Ok(None);
        }
        let mut socket = connect_socket(&bench.folder.join(LOCKSTEP_SOCKET))?;
        // A byte at a time, so that the first `go` stays in the socket and makes it readable.
        let (mut greeting, mut byte) = (Vec::new(), [0]);
        while byte != *b"\n" {
            socket.read_exact(&mut byte).map_err(|_| Error::BenchEnded)?;
            greeting.extend(byte);
        }
        if !greeting.starts_with(b"hello") {
            note("other software is in this bench's lockstep, so this program goes by the wall clock");
            return Ok(None);
        }
        bench.ask(&Request::TakeTurns).map_err(|_| Error::BenchEnded)?;
        Ok(Some(Self { socket: BufReader::new(socket), told: None, is_ours: false }))
    }

    /// Reads a `go`, and returns the time since the one before. A restore may put the bench back, but not the program.
    pub fn begin(&mut self, bench: &mut Bench) -> std::result::Result<Duration, Error> {
        let mut line = String::new();
        self.socket.read_line(&mut line).ok();
        let now: u64 =
            line.strip_prefix("go ").and_then(|now| now.trim().parse().ok()).ok_or(Error::BenchEnded)?;
        self.is_ours = true;
        bench.receive();
        let jumped = std::mem::take(&mut bench.jumped);
        let before = self.told.replace(now).map_or(now.into(), |told| i128::from(told) + i128::from(jumped));
        Ok(Duration::from_nanos((i128::from(now) - before).max(0) as u64))
    }

    /// Ends the turn, for so long or until the bench has something for us.
    pub fn end(&mut self, span: Option<Duration>) {
        let span = span.and_then(|span| u64::try_from(span.as_nanos()).ok()).unwrap_or(u64::MAX);
        self.say(&format!("idle {}\n", self.told.unwrap_or(0).saturating_add(span)));
        self.is_ours = false;
    }

    pub fn leave(&mut self) {
        self.say("leave\n");
    }

    /// An error shows in the next read.
    fn say(&mut self, line: &str) {
        self.socket.get_mut().write_all(line.as_bytes()).ok();
    }
}

impl AsFd for Turns {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.get_ref().as_fd()
    }
}
