//! A serial port by its flight name: a pseudo-terminal of our own, with what a UART has and that lacks.
//!
//! The bench's own pseudo-terminal would not do, since its bytes must keep their order with lines and CAN frames.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use flatbridge_engine::PortId;
use flatbridge_runtime::exec::{self, Appearance, Manifest};
use flatbridge_runtime::ports::LineSetting;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::io::{Errno, Result, ioctl_fionread};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, ptsname, unlockpt};
use rustix::termios::{OptionalActions, QueueSelector, tcflush, tcgetattr, tcsetattr};

use super::{Context, Request};
use crate::bench::Bench;
use crate::call::{Call, DONE, Outcome, Watch};
use crate::notes::{note, unsupported};
use crate::sys;
use crate::syscalls::Syscall;

/// The bytes of `termios`, which `termios2` follows with two speeds.
const OLD_SETTINGS_LEN: usize = 36;
const CONTROL_FLAGS: usize = 2;
const LOCAL_FLAGS: usize = 3;
const SPEED: usize = 10;
const FIRST_CHARACTER: usize = 17;
/// What a pseudo-terminal does not keep.
const WORD_FORMAT: u32 = libc::CSIZE | libc::PARENB;
/// What the line discipline holds for a reader.
const INPUT_ROOM: u64 = 4095;
/// Bytes that the line discipline swallows never show up, so the wait for them is short.
const DELIVERY_TIMEOUT: Duration = Duration::from_millis(5);
const RETRY: Duration = Duration::from_millis(1);

type Settings = [u32; 11];

struct Terminal {
    master: OwnedFd,
    path: PathBuf,
    /// As the program has set them.
    settings: Option<Settings>,
    is_open: bool,
    is_exclusive: bool,
    modem: i32,
    rs485: [u32; 8],
    /// What the bench's wire had no room for.
    unsent: Vec<u8>,
}

struct Port {
    id: PortId,
    name: PathBuf,
    baud: u32,
    terminal: Option<Terminal>,
}

pub struct Serial {
    ports: Vec<Port>,
    is_written: bool,
}

impl Serial {
    pub fn new(manifest: &Manifest) -> Self {
        let ports = manifest.devices.iter().filter_map(|device| {
            let Appearance::Serial { path, baud } = &device.appearance else { return None };
            Some(Port { id: device.port, name: path.clone(), baud: *baud, terminal: None })
        });
        Self { ports: ports.collect(), is_written: false }
    }

    pub fn index_of(&self, path: &Path) -> Option<usize> {
        self.ports
            .iter()
            .position(|port| port.terminal.as_ref().is_some_and(|terminal| terminal.path == path))
    }

    fn open_terminals(&self) -> impl Iterator<Item = &Terminal> {
        self.ports.iter().filter_map(|port| port.terminal.as_ref()).filter(|terminal| terminal.is_open)
    }

    pub fn has_listener(&self) -> bool {
        self.open_terminals().next().is_some()
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.open_terminals()
            .filter(|terminal| terminal.unsent.is_empty())
            .map(|terminal| terminal.master.as_fd())
    }

    /// How soon to try again, if a paced wire is backed up.
    pub fn retry_in(&self) -> Option<Duration> {
        self.open_terminals().any(|terminal| !terminal.unsent.is_empty()).then_some(RETRY)
    }

    pub fn open(&mut self, call: &Call, index: usize, flags: i32, cx: &mut Context) -> Result<usize> {
        self.send(cx.bench);
        let port = &mut self.ports[index];
        let terminal = match &mut port.terminal {
            Some(terminal) => terminal,
            none => none.insert(Terminal::new(port.baud)?),
        };
        if terminal.is_open && terminal.is_exclusive {
            return Err(Errno::BUSY);
        }
        let slave = terminal.slave(flags & libc::O_ACCMODE)?;
        fcntl_setfl(&slave, OFlags::from_bits_retain((flags & libc::O_NONBLOCK) as u32))?;
        if !std::mem::replace(&mut terminal.is_open, true) {
            (terminal.is_exclusive, terminal.modem) = (false, libc::TIOCM_DTR | libc::TIOCM_RTS);
            tcflush(&slave, QueueSelector::IFlush)?;
            cx.bench.ask(&exec::Request::Setting(port.id, terminal.line_setting()))?;
            cx.bench.ask(&exec::Request::Listen(port.id, true))?;
        }
        call.give(slave.as_fd(), flags & libc::O_CLOEXEC != 0)
    }

    pub fn serve(&mut self, call: &Call, index: usize, cx: &mut Context) -> Result<Outcome> {
        let port = &mut self.ports[index];
        let terminal = port.terminal.as_mut().ok_or(Errno::BADF)?;
        match call.syscall {
            Syscall::Ioctl => {
                let before = terminal.line_setting();
                let outcome = terminal.control(call, &port.name, !cx.clock.is_wall());
                if terminal.line_setting() != before {
                    cx.bench.ask(&exec::Request::Setting(port.id, terminal.line_setting()))?;
                }
                return outcome;
            }
            Syscall::Send(_) => self.is_written = true,
            Syscall::Receive(_) if !cx.clock.is_wall() => {
                if let Some([0, tenths @ 1..=255]) = terminal.settings.as_ref().and_then(read_limits) {
                    let deadline = cx.clock.after(Duration::from_millis(100 * u64::from(tenths)));
                    return Ok(Outcome::Watch(Watch { deadline: Some(deadline), ..Watch::default() }));
                }
            }
            _ => {}
        }
        Ok(Outcome::Pass)
    }

    pub fn send_if_written(&mut self, bench: &mut Bench) {
        if std::mem::take(&mut self.is_written) {
            self.send(bench);
        }
    }

    /// Passes on what the program has written, and returns whether there was anything.
    pub fn send(&mut self, bench: &mut Bench) -> bool {
        let mut has_sent = false;
        for port in &mut self.ports {
            let Some(terminal) = port.terminal.as_mut().filter(|terminal| terminal.is_open) else { continue };
            loop {
                let mut buffer = [0; exec::Request::MAX_BYTES];
                if terminal.unsent.is_empty() {
                    match rustix::io::read(&terminal.master, &mut buffer) {
                        Ok(length @ 1..) => terminal.unsent.extend(&buffer[..length]),
                        Err(Errno::AGAIN) => break,
                        _ => {
                            terminal.is_open = false;
                            bench.ask(&exec::Request::Listen(port.id, false)).ok();
                            break;
                        }
                    }
                }
                if bench.ask(&exec::Request::Bytes(port.id, &terminal.unsent)).is_err() {
                    break;
                }
                terminal.unsent.clear();
                has_sent = true;
            }
        }
        has_sent
    }

    /// Returns once the program can read the bytes.
    pub fn receive(&mut self, id: PortId, bytes: &[u8], is_in_lockstep: bool) {
        let Some(port) = self.ports.iter().find(|port| port.id == id) else { return };
        let Some(terminal) = port.terminal.as_ref().filter(|terminal| terminal.is_open) else { return };
        if terminal.settings().is_ok_and(|settings| settings[LOCAL_FLAGS] & libc::ECHO != 0) {
            note(&format!(
                "the program has left echo on for {}, so its units hear their own replies",
                port.name.display()
            ));
        }
        let slave = is_in_lockstep.then(|| terminal.slave(libc::O_RDONLY).ok()).flatten();
        let waiting = || slave.as_ref().and_then(|slave| ioctl_fionread(slave).ok()).unwrap_or(0);
        let before = waiting();
        if rustix::io::write(&terminal.master, bytes) != Ok(bytes.len()) {
            note(&format!(
                "the program leaves {} unread, so bytes are lost, as in an overrun",
                port.name.display()
            ));
        }
        // A kernel thread hands the bytes on. `poll` waits for it, but only if there is nothing to read yet.
        let Some(slave) = &slave else { return };
        poll(&mut [PollFd::new(slave, PollFlags::IN)], Some(&Timespec::default())).ok();
        let (began, expected) = (Instant::now(), INPUT_ROOM.min(before + bytes.len() as u64));
        while before > 0 && (before..expected).contains(&waiting()) && began.elapsed() < DELIVERY_TIMEOUT {
            std::thread::yield_now();
        }
    }
}

/// `VMIN` and `VTIME`, unless the terminal reads whole lines.
fn read_limits(settings: &Settings) -> Option<[u8; 2]> {
    let characters = &bytemuck::bytes_of(settings)[FIRST_CHARACTER..];
    (settings[LOCAL_FLAGS] & libc::ICANON == 0).then(|| [characters[libc::VMIN], characters[libc::VTIME]])
}

impl Terminal {
    fn new(baud: u32) -> Result<Self> {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        unlockpt(&master)?;
        fcntl_setfl(&master, OFlags::NONBLOCK)?;
        let mut settings = tcgetattr(&master)?;
        settings.set_speed(baud)?;
        tcsetattr(&master, OptionalActions::Now, &settings)?;
        let path = OsString::from_vec(ptsname(&master, Vec::new())?.into_bytes()).into();
        let (settings, is_open, is_exclusive, modem, rs485, unsent) = Default::default();
        Ok(Self { master, path, settings, is_open, is_exclusive, modem, rs485, unsent })
    }

    fn slave(&self, access: i32) -> Result<OwnedFd> {
        let flags = OpenptFlags::from_bits_retain(access as u32) | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        ioctl_tiocgptpeer(&self.master, flags)
    }

    fn line_setting(&self) -> Option<LineSetting> {
        let settings = self.settings?;
        let stop_bits = 1 + u8::from(settings[CONTROL_FLAGS] & libc::CSTOPB != 0);
        Some(LineSetting { baud: settings[SPEED], stop_bits })
    }

    fn settings(&self) -> Result<Settings> {
        self.settings.map_or_else(|| sys::terminal_settings(self.master.as_fd()), Ok)
    }

    fn control(&mut self, call: &Call, name: &Path, is_in_lockstep: bool) -> Result<Outcome> {
        let (request, place, memory) = (Request::of(call), call.arguments[2], call.memory);
        let length = if request.size() == 0 { OLD_SETTINGS_LEN } else { size_of::<Settings>() };
        match request.0 as libc::Ioctl {
            libc::TCGETS | libc::TCGETS2 => {
                memory.write_bytes(place, &bytemuck::bytes_of(&self.settings()?)[..length])?
            }
            libc::TCSETS
            | libc::TCSETSW
            | libc::TCSETSF
            | libc::TCSETS2
            | libc::TCSETSW2
            | libc::TCSETSF2 => {
                let mut settings = self.settings()?;
                memory.read_into(place, &mut bytemuck::bytes_of_mut(&mut settings)[..length])?;
                if matches!(request.0 as libc::Ioctl, libc::TCSETSF | libc::TCSETSF2) {
                    tcflush(self.slave(libc::O_RDONLY)?, QueueSelector::IFlush)?;
                }
                self.apply(settings, is_in_lockstep)?;
            }
            libc::TIOCEXCL => self.is_exclusive = true,
            libc::TIOCNXCL => self.is_exclusive = false,
            libc::TIOCGEXCL => memory.write(place, &i32::from(self.is_exclusive))?,
            libc::TIOCMGET => {
                memory.write(place, &(self.modem | libc::TIOCM_CTS | libc::TIOCM_DSR | libc::TIOCM_CAR))?
            }
            libc::TIOCMSET => self.modem = memory.read(place)?,
            libc::TIOCMBIS => self.modem |= memory.read::<i32>(place)?,
            libc::TIOCMBIC => self.modem &= !memory.read::<i32>(place)?,
            libc::TIOCGRS485 => memory.write(place, &self.rs485)?,
            libc::TIOCSRS485 => self.rs485 = memory.read(place)?,
            libc::TIOCSERGETLSR => memory.write(place, &i32::from(self.unsent.is_empty()))?,
            libc::TIOCGSERIAL | libc::TIOCSSERIAL | libc::TIOCGICOUNT | libc::TIOCMIWAIT => {
                return unsupported(&format!("ioctl {:#x} on {}", request.0, name.display()), Errno::NOTTY);
            }
            libc::TCSBRK if place != 0 => {}
            libc::TCSBRK | libc::TCSBRKP | libc::TIOCSBRK => {
                note(&format!("a break on {} is accepted, but does not reach its units", name.display()));
            }
            _ => return Ok(Outcome::Pass),
        }
        DONE
    }

    fn apply(&mut self, mut wanted: Settings, is_in_lockstep: bool) -> Result<()> {
        let mut actual = wanted;
        // The kernel would count `VTIME` by the wall clock.
        if let Some([least, 1..=255]) = read_limits(&wanted).filter(|_| is_in_lockstep) {
            if least > 1 {
                note(
                    "with both VMIN and VTIME set, a read returns as soon as bytes have come, and does not wait for more",
                );
            }
            let characters = &mut bytemuck::bytes_of_mut(&mut actual)[FIRST_CHARACTER..];
            (characters[libc::VMIN], characters[libc::VTIME]) = (1, 0);
        }
        sys::set_terminal_settings(self.master.as_fd(), &actual)?;
        let kept = sys::terminal_settings(self.master.as_fd())?;
        wanted[CONTROL_FLAGS] = kept[CONTROL_FLAGS] & !WORD_FORMAT | wanted[CONTROL_FLAGS] & WORD_FORMAT;
        wanted[SPEED - 1..].copy_from_slice(&kept[SPEED - 1..]);
        self.settings = Some(wanted);
        Ok(())
    }
}
