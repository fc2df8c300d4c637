//! The flight computer as the program sees it. This sends each call to the part that it is meant for.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::io::{Errno, Result};
use rustix::process::Pid;

use crate::bench::{Arrival, Bench};
use crate::call::{Call, DONE, Outcome, Sequel, Watch};
use crate::descriptors::{Descriptors, Kind, Target};
use crate::devices::{Can, Context, Gpio, I2c, Interfaces, Serial, Spi};
use crate::locks::Locks;
use crate::notes::unsupported;
use crate::syscalls::{PathCall, Syscall};
use crate::time::socket_timeouts::SocketTimeouts;
use crate::time::timers::Timers;
use crate::time::{Clock, waits};
use crate::tree::{DeviceNode, Found, Tree};

/// The requests that Linux answers for any descriptor, before a driver sees them.
const GENERIC_IOCTLS: [libc::Ioctl; 4] = [libc::FIOCLEX, libc::FIONCLEX, libc::FIONBIO, libc::FIOASYNC];

pub struct Machine {
    pub clock: Clock,
    pub locks: Locks,
    descriptors: Descriptors,
    tree: Tree,
    timers: Timers,
    timeouts: SocketTimeouts,
    i2c: I2c,
    spi: Spi,
    gpio: Gpio,
    can: Can,
    interfaces: Interfaces,
    serial: Serial,
}

impl Machine {
    pub fn new(bench: &mut Bench, clock: Clock) -> Result<Self> {
        bench.arrivals.clear();
        let manifest = &bench.manifest;
        let (gpio, interfaces) = (Gpio::new(bench), Interfaces::new(manifest));
        Ok(Self {
            clock,
            locks: Locks::default(),
            descriptors: Descriptors::new()?,
            tree: Tree::new(manifest, &interfaces),
            timers: Timers::default(),
            timeouts: SocketTimeouts::default(),
            i2c: I2c::new(manifest),
            spi: Spi::new(manifest),
            serial: Serial::new(manifest),
            can: Can::new(interfaces.clone()),
            gpio,
            interfaces,
        })
    }

    /// Those that are readable when there is something to [`attend`](Self::attend) to.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        [self.descriptors.as_fd()].into_iter().chain(self.serial.descriptors())
    }

    pub fn identify(&mut self, call: &Call) -> Target {
        if !call.syscall.takes_descriptor() || call.integer(0) < 0 {
            return Target::Other;
        }
        match self.descriptors.identify(call, call.integer(0)) {
            Target::Path(path) => self.serial.index_of(&path).map_or(Target::Path(path), Target::Serial),
            target => target,
        }
    }

    pub fn serve(&mut self, call: &Call, bench: &mut Bench) -> Result<Outcome> {
        self.serial.send_if_written(bench);
        if !self.clock.is_wall()
            && matches!(call.syscall, Syscall::Wait(_) | Syscall::Receive(_) | Syscall::Ioctl)
        {
            // The call may look for what a transfer before it has set off, unless it is one more transfer.
            if !matches!(call.target, Target::Ours(Kind::I2c | Kind::Spi, _)) && self.has_listener() {
                bench.catch_up();
            }
            self.deliver(bench);
        }
        let is_transfer = matches!(call.target, Target::Ours(Kind::I2c | Kind::Spi, _))
            && !matches!(call.syscall, Syscall::Lock(_));
        if !is_transfer && (matches!(call.target, Target::Ours(..)) || call.syscall == Syscall::NewSocket) {
            self.close_descriptors(bench);
        }
        let outcome = self.route(call, bench);
        // A reply must be there before the thread that asked for it goes on.
        self.deliver(bench);
        Ok(self.timeouts.apply(call, outcome?, &self.clock))
    }

    fn route(&mut self, call: &Call, bench: &mut Bench) -> Result<Outcome> {
        let cx = &mut Context { bench, clock: &self.clock, descriptors: &mut self.descriptors };
        if let Some(outcome) = self.timeouts.serve_option(call, cx.clock) {
            return outcome;
        }
        match (call.syscall, &call.target) {
            (Syscall::Clock(which), _) => self.clock.serve(call, which),
            (Syscall::Timer(which), _) => self.timers.serve(call, which, cx.clock, cx.descriptors),
            (Syscall::Wait(which), _) => waits::begin(call, which, cx.clock),
            (Syscall::Reboot, _) => reboot(call),
            (Syscall::IoUring, _) => unsupported("io_uring", Errno::NOSYS),
            (Syscall::NewSocket, _) => self.can.create(call, cx),
            (Syscall::Path(which), _) => self.serve_path(call, which, bench),
            (Syscall::Lock(kind), &Target::Ours(_, inode))
                if let Some(device) = cx.descriptors.path(inode) =>
            {
                self.locks.serve(call, kind, inode, device)
            }
            (Syscall::Lock(_), _) => Ok(Outcome::Pass),
            (Syscall::List, _) => self.tree.list(call, cx.descriptors),
            (Syscall::Seek, &Target::Ours(Kind::Folder, inode)) => self.tree.seek(call, inode),
            (Syscall::Seek, Target::Ours(Kind::Timer, _)) => DONE,
            (Syscall::Seek, _) => Ok(Outcome::Pass),
            (Syscall::Ioctl, _) if GENERIC_IOCTLS.contains(&(call.integer(1) as _)) => Ok(Outcome::Pass),
            (Syscall::Socket(_) | Syscall::Accept, &Target::Ours(kind, _)) if kind != Kind::Can => {
                Err(Errno::NOTSOCK)
            }
            (_, &Target::Ours(Kind::I2c, inode)) => self.i2c.serve(call, inode, cx),
            (_, &Target::Ours(Kind::Spi, inode)) => self.spi.serve(call, inode, cx),
            (_, &Target::Ours(Kind::GpioChip, inode)) => self.gpio.serve_chip(call, inode, cx),
            (_, &Target::Ours(Kind::GpioLines, inode)) => self.gpio.serve_lines(call, inode, cx),
            (_, &Target::Ours(Kind::Can, inode)) => self.can.serve(call, inode, cx),
            (_, &Target::Ours(Kind::Timer, inode)) => Timers::serve_descriptor(call, inode),
            (Syscall::Ioctl, Target::Ours(Kind::Folder, _)) => Err(Errno::NOTTY),
            (_, Target::Ours(Kind::Folder, _)) => Err(Errno::ISDIR),
            (_, &Target::Serial(index)) => self.serial.serve(call, index, cx),
            (Syscall::Receive(buffers), &Target::Text(index)) => {
                self.tree.refresh(call, buffers, index, cx.bench)
            }
            (_, &Target::Socket(inode)) => self.interfaces.serve(call, inode),
            _ => Ok(Outcome::Pass),
        }
    }

    fn serve_path(&mut self, call: &Call, which: PathCall, bench: &mut Bench) -> Result<Outcome> {
        let (path, node, flags) = match self.tree.serve(call, which, &mut self.descriptors, bench)? {
            Found::Done(outcome) => return Ok(outcome),
            Found::Device(path, node, flags) => (path, node, flags),
        };
        self.close_descriptors(bench);
        let cx = &mut Context { bench, clock: &self.clock, descriptors: &mut self.descriptors };
        let mut create = |kind| cx.descriptors.create(call, kind, flags, Some(path.clone()));
        let number = match node {
            DeviceNode::I2c(bus) => {
                create(Kind::I2c).map(|(end, number)| (self.i2c.open(bus, end, flags), number).1)
            }
            DeviceNode::Spi(bus, chip_select) => {
                create(Kind::Spi).map(|(end, number)| (self.spi.open(bus, chip_select, end, flags), number).1)
            }
            DeviceNode::GpioChip(chip) => {
                create(Kind::GpioChip).map(|(end, number)| (self.gpio.open(chip, end), number).1)
            }
            DeviceNode::Serial(index) => self.serial.open(call, index, flags, cx),
        };
        number.map(Outcome::Return)
    }

    /// Does what is left of a watched call, and returns its result.
    pub fn finish(&mut self, call: &Call, watch: Watch, result: isize, has_timed_out: bool) -> isize {
        let left = waits::time_left(watch.deadline, &self.clock);
        match (watch.sequel, usize::try_from(result)) {
            (Sequel::Sleep(address, format), Err(_)) => {
                call.memory.write_if_wanted(address, &format.bytes(left)).ok();
            }
            (Sequel::Select(format), _) => waits::finish_select(call, format, left, has_timed_out),
            (Sequel::Accept(timeout), Ok(fd)) => {
                self.timeouts.inherit(self.descriptors.identify(call, fd as i32), timeout)
            }
            (Sequel::TimerRead(inode), Ok(8)) => {
                let count = self.timers.take_count(inode, self.clock.now());
                crate::devices::scatter(call, &count.to_ne_bytes()).ok();
            }
            (Sequel::CanReceive(inode, envelopes), Ok(count)) => {
                self.can.finish_receive(call, inode, &envelopes, count)
            }
            (Sequel::Listing(folder), Ok(length)) => {
                return crate::call::to_register(self.tree.extend_listing(call, &folder, length));
            }
            _ => {}
        }
        result
    }

    fn has_listener(&self) -> bool {
        self.gpio.has_listener() || self.can.has_listener() || self.serial.has_listener()
    }

    /// Gives the program's devices what the bench has sent. Returns whether there was anything.
    fn deliver(&mut self, bench: &mut Bench) -> bool {
        let has_arrivals = !bench.arrivals.is_empty();
        while let Some(arrival) = bench.arrivals.pop_front() {
            match arrival {
                Arrival::Bytes(port, bytes) => self.serial.receive(port, &bytes, !self.clock.is_wall()),
                Arrival::Can(port, frame) => self.can.receive(port, &frame, &self.clock),
                Arrival::Line(port, drive) => self.gpio.receive(port, drive, &self.clock),
            }
        }
        has_arrivals
    }

    fn close_descriptors(&mut self, bench: &mut Bench) {
        while let Some((kind, inode)) = self.descriptors.take_closed() {
            self.timeouts.close(inode);
            self.locks.close(inode);
            match kind {
                Kind::I2c => self.i2c.close(inode),
                Kind::Spi => self.spi.close(inode),
                Kind::GpioChip | Kind::GpioLines => self.gpio.close(inode, &self.clock),
                Kind::Can => self.can.close(inode, bench),
                Kind::Timer => self.timers.close(inode),
                Kind::Folder => self.tree.close(inode),
            }
        }
    }

    pub fn attend(&mut self, bench: &mut Bench, has_ready_descriptor: bool) {
        if has_ready_descriptor {
            self.close_descriptors(bench);
            self.serial.send(bench);
        }
        self.deliver(bench);
    }

    /// Passes on what the program has left behind before it waits. Returns whether that has brought it something.
    pub fn settle(&mut self, bench: &mut Bench) -> bool {
        self.close_descriptors(bench);
        // A thread that was blocked in a write goes on now.
        let has_sent = self.serial.send(bench);
        self.deliver(bench) || has_sent || self.locks.has_released
    }

    /// How soon to [`attend`](Self::attend) again, though no descriptor is ready.
    pub fn retry_in(&self) -> Option<Duration> {
        self.serial.retry_in()
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        [self.timers.next_deadline(), self.gpio.next_deadline(), self.can.next_deadline()]
            .into_iter()
            .flatten()
            .min()
    }

    /// Does the first thing that is due.
    pub fn expire_one(&mut self, bench: &mut Bench) {
        let first = self.next_deadline();
        if first == self.timers.next_deadline() {
            self.timers.expire_one(self.clock.now());
        } else if first == self.gpio.next_deadline() {
            self.gpio.expire(&self.clock);
        } else {
            self.can.expire_one(&self.clock, bench);
            self.deliver(bench);
        }
    }

    pub fn follow_calendar(&mut self, step: i128) {
        self.timers.follow_calendar(step);
    }

    /// A process has ended, or has become another program.
    pub fn forget(&mut self, process: Pid, has_new_program: bool) {
        self.timers.forget(process, has_new_program);
        if !has_new_program {
            self.locks.forget(process);
        }
    }

    /// The program has gone. What it wrote still goes out, and then its lines are driven no more.
    pub fn switch_off(mut self, bench: &mut Bench) {
        self.close_descriptors(bench);
        self.serial.send(bench);
        self.gpio.release_all(bench);
        bench.arrivals.clear();
    }
}

fn reboot(call: &Call) -> Result<Outcome> {
    match call.integer(2) {
        _ if call.integer(0) != libc::LINUX_REBOOT_MAGIC1 => Err(Errno::INVAL),
        libc::LINUX_REBOOT_CMD_RESTART | libc::LINUX_REBOOT_CMD_RESTART2 => Ok(Outcome::Reboot),
        libc::LINUX_REBOOT_CMD_HALT | libc::LINUX_REBOOT_CMD_POWER_OFF => Ok(Outcome::PowerOff),
        _ => unsupported("this kind of reboot", Errno::PERM),
    }
}
