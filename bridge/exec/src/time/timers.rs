//! POSIX timers, `setitimer` and timerfd, in bench time.

use std::collections::BTreeMap;
use std::time::Duration;

use rustix::io::{Errno, Result};
use rustix::process::Pid;

use super::{Clock, Deadline, Format, is_calendar};
use crate::call::{Call, DONE, Outcome, Sequel, Watch};
use crate::descriptors::{Descriptors, End, Inode, Kind, Target};
use crate::devices::room;
use crate::notes::note;
use crate::procfs::is_signal_pending;
use crate::sys::signals::{self, SignalInfo};
use crate::syscalls::{Syscall, TimerCall};

/// The kernel still makes the timers that count CPU time, and numbers those from zero.
const FIRST_ID: i32 = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
enum Name {
    Alarm(Pid),
    Posix(Pid, i32),
    Descriptor(Inode),
}

enum Action {
    Nothing,
    Alarm(Pid),
    Signal {
        process: Pid,
        thread: Option<Pid>,
        info: SignalInfo,
    },
    /// The pipe holds one word while the timer is readable.
    Count {
        pipe: End,
        is_readable: bool,
    },
}

struct Timer {
    name: Name,
    action: Action,
    is_calendar: bool,
    next: Option<Deadline>,
    interval: Duration,
    /// The expirations that the program has not had: a descriptor's count, or a signal's overruns.
    missed: u64,
}

impl Timer {
    /// Moves it on past `now`, and counts how often it has expired.
    fn catch_up(&mut self, now: Duration) {
        let Some(next) = self.next.as_mut().filter(|next| next.at <= now) else { return };
        let Some(more) = (now - next.at).as_nanos().checked_div(self.interval.as_nanos()) else {
            return (self.next, self.missed) = (None, self.missed + 1);
        };
        next.at = next.at.saturating_add(super::from_nanos((self.interval.as_nanos() * (more + 1)) as i128));
        self.missed += more as u64 + 1;
    }

    /// When it next has something to do. One that is readable already only counts, which can wait.
    fn due(&self) -> Option<Duration> {
        let is_idle = matches!(self.action, Action::Nothing | Action::Count { is_readable: true, .. });
        self.next.filter(|_| !is_idle).map(|next| next.at)
    }

    fn expire(&mut self, now: Duration) {
        let missed_before = self.missed;
        self.catch_up(now);
        match &mut self.action {
            Action::Nothing => {}
            Action::Alarm(process) => signals::send(*process, libc::SIGALRM),
            Action::Signal { process, thread, info } => {
                // A timer has one signal on its way at most. The rest are overruns.
                if !is_signal_pending(thread.unwrap_or(*process), info.signal) {
                    info.queue(*process, *thread);
                    self.missed -= missed_before + 1;
                }
            }
            Action::Count { pipe, is_readable } => *is_readable = pipe.write(&1u64.to_ne_bytes()),
        }
    }

    /// Its interval and the time to its next expiry, as `itimerspec` has them.
    fn setting(&mut self, now: Duration) -> [Duration; 2] {
        if self.due().is_none() {
            self.catch_up(now);
        }
        // Zero would mean that it is not set.
        let left = self.next.map(|next| next.at.saturating_sub(now).max(Duration::from_nanos(1)));
        [self.interval, left.unwrap_or_default()]
    }

    fn set(&mut self, [interval, first]: [Duration; 2], is_absolute: bool, clock: &Clock) {
        let next = if is_absolute { clock.when(first, self.is_calendar) } else { clock.after(first) };
        (self.next, self.interval, self.missed) = ((!first.is_zero()).then_some(next), interval, 0);
        if let Action::Count { pipe, is_readable } = &mut self.action {
            if std::mem::take(is_readable) {
                pipe.withdraw(size_of::<u64>());
            }
            if self.next.is_some_and(|next| next.at <= clock.now()) {
                self.expire(clock.now());
            }
        }
    }
}

#[derive(Default)]
pub struct Timers {
    /// In the order of their making, which is the order in which they fire at one instant.
    all: BTreeMap<i32, Timer>,
    made: i32,
}

impl Timers {
    fn add(&mut self, name: Name, action: Action, is_calendar: bool) {
        self.all.insert(
            self.made,
            Timer { name, action, is_calendar, next: None, interval: Duration::ZERO, missed: 0 },
        );
        self.made += 1;
    }

    fn find(&mut self, name: Name) -> Option<&mut Timer> {
        self.all.values_mut().find(|timer| timer.name == name)
    }

    pub fn serve(
        &mut self,
        call: &Call,
        which: TimerCall,
        clock: &Clock,
        fds: &mut Descriptors,
    ) -> Result<Outcome> {
        let name = match (which, &call.target) {
            (TimerCall::Create, _) => return self.create(call),
            (TimerCall::CreateDescriptor, _) => return self.create_descriptor(call, fds),
            (
                TimerCall::SetDescriptor(_) | TimerCall::GetDescriptor(_),
                &Target::Ours(Kind::Timer, inode),
            ) => Name::Descriptor(inode),
            (TimerCall::SetDescriptor(_) | TimerCall::GetDescriptor(_), _) => return Ok(Outcome::Pass),
            (TimerCall::Set(_) | TimerCall::Get(_) | TimerCall::Overruns | TimerCall::Delete, _) => {
                Name::Posix(call.process, call.integer(0))
            }
            (TimerCall::SetInterval | TimerCall::GetInterval, _) if call.integer(0) != libc::ITIMER_REAL => {
                return Ok(Outcome::Pass);
            }
            _ => Name::Alarm(call.process),
        };
        if name == Name::Alarm(call.process) && self.find(name).is_none() {
            self.add(name, Action::Alarm(call.process), false);
        }
        let Some(timer) = self.find(name) else { return Ok(Outcome::Pass) };
        let (setting, memory) = (timer.setting(clock.now()), call.memory);
        let tell = |address, format: Format| {
            memory.write_if_wanted(address, &setting.map(|time| format.bytes(time)).concat())
        };
        let read = |address: usize, format: Format| -> Result<_> {
            Ok([format.read(memory, address)?, format.read(memory, address.wrapping_add(format.size()))?])
        };
        let [_, second, third, fourth, ..] = call.arguments;
        match which {
            TimerCall::Get(format) | TimerCall::GetDescriptor(format) => tell(second, format)?,
            TimerCall::GetInterval => tell(second, Format::Timeval)?,
            TimerCall::Set(format) | TimerCall::SetDescriptor(format) => {
                if call.integer(1) & libc::TFD_TIMER_CANCEL_ON_SET != 0 {
                    note("TFD_TIMER_CANCEL_ON_SET is accepted, but setting the clock cancels no timer");
                }
                timer.set(read(third, format)?, call.integer(1) & libc::TIMER_ABSTIME != 0, clock);
                tell(fourth, format)?;
            }
            TimerCall::SetInterval => {
                timer.set(
                    if second == 0 { Default::default() } else { read(second, Format::Timeval)? },
                    false,
                    clock,
                );
                tell(third, Format::Timeval)?;
            }
            #[cfg(target_arch = "x86_64")]
            TimerCall::Alarm => {
                timer.set(
                    [Duration::ZERO, Duration::from_secs((call.integer(0) as u32).into())],
                    false,
                    clock,
                );
                let rounded = (setting[1] + Duration::from_millis(500)).as_secs();
                return Ok(Outcome::Return(rounded.max((!setting[1].is_zero()).into()) as usize));
            }
            TimerCall::Overruns => return Ok(Outcome::Return(timer.missed.min(i32::MAX as u64) as usize)),
            TimerCall::Delete => self.all.retain(|_, timer| timer.name != name),
            TimerCall::Create | TimerCall::CreateDescriptor => {}
        }
        DONE
    }

    fn create(&mut self, call: &Call) -> Result<Outcome> {
        let Some(is_calendar) = is_calendar(call.integer(0)) else { return Ok(Outcome::Pass) };
        let ([_, event, place, ..], process, id) = (call.arguments, call.process, FIRST_ID + self.made);
        let (value, [signal, how, thread]) = match event {
            0 => (id as usize, [libc::SIGALRM, libc::SIGEV_SIGNAL, 0]),
            _ => (call.memory.read(event)?, call.memory.read::<[i32; 3]>(event + size_of::<usize>())?),
        };
        let info = SignalInfo::of_timer(signal, id, value);
        let action = match how {
            libc::SIGEV_NONE => Action::Nothing,
            _ if !(1..=64).contains(&signal) => return Err(Errno::INVAL),
            libc::SIGEV_SIGNAL | libc::SIGEV_THREAD => Action::Signal { process, thread: None, info },
            libc::SIGEV_THREAD_ID if thread > 0 => {
                Action::Signal { process, thread: Pid::from_raw(thread), info }
            }
            _ => return Err(Errno::INVAL),
        };
        call.memory.write(place, &id)?;
        self.add(Name::Posix(process, id), action, is_calendar);
        DONE
    }

    fn create_descriptor(&mut self, call: &Call, fds: &mut Descriptors) -> Result<Outcome> {
        let is_calendar = is_calendar(call.integer(0)).ok_or(Errno::INVAL)?;
        if call.integer(1) & !(libc::TFD_CLOEXEC | libc::TFD_NONBLOCK) != 0 {
            return Err(Errno::INVAL);
        }
        let (pipe, number) = fds.create(call, Kind::Timer, call.integer(1), None)?;
        self.add(Name::Descriptor(pipe.inode), Action::Count { pipe, is_readable: false }, is_calendar);
        Ok(Outcome::Return(number))
    }

    pub fn serve_descriptor(call: &Call, inode: Inode) -> Result<Outcome> {
        match call.syscall {
            Syscall::Receive(_) if room(call)? >= size_of::<u64>() => {
                Ok(Outcome::Watch(Watch { sequel: Sequel::TimerRead(inode), ..Watch::default() }))
            }
            Syscall::Ioctl => Err(Errno::NOTTY),
            _ => Err(Errno::INVAL),
        }
    }

    /// The program has read a timer's word. Returns the count that belongs in it.
    pub fn take_count(&mut self, inode: Inode, now: Duration) -> u64 {
        let Some(timer) = self.find(Name::Descriptor(inode)) else { return 1 };
        timer.catch_up(now);
        if let Action::Count { is_readable, .. } = &mut timer.action {
            *is_readable = false;
        }
        std::mem::take(&mut timer.missed)
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.all.values().filter_map(Timer::due).min()
    }

    /// Fires the first timer that is due.
    pub fn expire_one(&mut self, now: Duration) {
        let due = self.all.values_mut().filter(|timer| timer.due().is_some_and(|at| at <= now));
        if let Some(timer) = due.min_by_key(|timer| timer.due()) {
            timer.expire(now);
        }
    }

    pub fn follow_calendar(&mut self, step: i128) {
        self.all.values_mut().flat_map(|timer| &mut timer.next).for_each(|next| next.follow_calendar(step));
    }

    pub fn close(&mut self, inode: Inode) {
        self.all.retain(|_, timer| timer.name != Name::Descriptor(inode));
    }

    /// A process has ended, or has become another program, which keeps its alarm.
    pub fn forget(&mut self, process: Pid, keeps_alarm: bool) {
        self.all.retain(|_, timer| match timer.name {
            Name::Alarm(owner) => owner != process || keeps_alarm,
            Name::Posix(owner, _) => owner != process,
            Name::Descriptor(_) => true,
        });
    }
}
