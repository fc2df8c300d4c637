//! The program's clocks, and the forms in which system calls carry a time.

pub mod socket_timeouts;
pub mod timers;
pub mod waits;

use std::time::Duration;

use rustix::io::{Errno, Result};
use rustix::time::{ClockId, clock_gettime};

use crate::call::{Call, DONE, Outcome};
use crate::notes::unsupported;
use crate::sys::memory::Memory;
use crate::syscalls::ClockCall;

const NANOS: i128 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Timespec,
    Timeval,
    /// With 64 bits in each field, even on a 32-bit machine.
    Timespec64,
    Timeval64,
}

impl Format {
    pub fn size(self) -> usize {
        if matches!(self, Self::Timespec | Self::Timeval) { 2 * size_of::<usize>() } else { 16 }
    }

    /// The nanoseconds in one count of its second field.
    fn step(self) -> u32 {
        if matches!(self, Self::Timeval | Self::Timeval64) { 1000 } else { 1 }
    }

    pub fn read(self, memory: Memory, address: usize) -> Result<Duration> {
        let [seconds, fraction] = match self.size() {
            8 => memory.read::<[i32; 2]>(address)?.map(i64::from),
            // On a 32-bit machine the upper half of the fraction is padding.
            _ => memory
                .read::<[i64; 2]>(address)
                .map(|[seconds, fraction]| [seconds, fraction as isize as i64])?,
        };
        let nanos = i128::from(fraction) * i128::from(self.step());
        match (u64::try_from(seconds), (0..NANOS).contains(&nanos)) {
            (Ok(seconds), true) => Ok(Duration::new(seconds, nanos as u32)),
            _ => Err(Errno::INVAL),
        }
    }

    pub fn bytes(self, time: Duration) -> Vec<u8> {
        let fields = [time.as_secs(), (time.subsec_nanos() / self.step()).into()];
        fields.iter().flat_map(|field| field.to_le_bytes().into_iter().take(self.size() / 2)).collect()
    }
}

/// A moment of the monotonic clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Deadline {
    pub at: Duration,
    /// Whether it was given as a date, and so moves when the calendar clock is set.
    pub is_calendar: bool,
}

impl Deadline {
    /// The calendar clock has been set forward by so many nanoseconds.
    pub fn follow_calendar(&mut self, step: i128) {
        if self.is_calendar {
            self.at = from_nanos(self.at.as_nanos() as i128 - step);
        }
    }
}

fn from_nanos(nanos: i128) -> Duration {
    Duration::from_nanos(nanos.clamp(0, u64::MAX.into()) as u64)
}

/// Whether a clock id means the calendar, or else the time since boot. The others, which count CPU time, are the kernel's.
pub fn is_calendar(clock: i32) -> Option<bool> {
    use libc::*;
    match clock {
        CLOCK_REALTIME | CLOCK_REALTIME_COARSE | CLOCK_REALTIME_ALARM | CLOCK_TAI => Some(true),
        CLOCK_MONOTONIC
        | CLOCK_MONOTONIC_RAW
        | CLOCK_MONOTONIC_COARSE
        | CLOCK_BOOTTIME
        | CLOCK_BOOTTIME_ALARM => Some(false),
        _ => None,
    }
}

pub enum Clock {
    Wall,
    /// `epoch` is the date at which `now` was zero, in nanoseconds.
    Bench {
        now: Duration,
        epoch: i128,
    },
}

impl Clock {
    pub fn at(uptime: Duration, unix_seconds: f64) -> Self {
        Self::Bench {
            now: uptime,
            epoch: (unix_seconds * 1e6).round() as i128 * 1000 - uptime.as_nanos() as i128,
        }
    }

    pub fn is_wall(&self) -> bool {
        matches!(self, Self::Wall)
    }

    pub fn now(&self) -> Duration {
        self.read(false)
    }

    pub fn read(&self, is_calendar: bool) -> Duration {
        match *self {
            Self::Wall => {
                let id = if is_calendar { ClockId::Realtime } else { ClockId::Monotonic };
                clock_gettime(id).try_into().unwrap_or_default()
            }
            Self::Bench { now, epoch } if is_calendar => from_nanos(epoch + now.as_nanos() as i128),
            Self::Bench { now, .. } => now,
        }
    }

    pub fn advance(&mut self, span: Duration) {
        if let Self::Bench { now, .. } = self {
            *now += span;
        }
    }

    pub fn after(&self, span: Duration) -> Deadline {
        Deadline { at: self.now().saturating_add(span), is_calendar: false }
    }

    /// The deadline at which a clock reads `time`.
    pub fn when(&self, time: Duration, is_calendar: bool) -> Deadline {
        Deadline {
            at: from_nanos(time.as_nanos() as i128 - if is_calendar { self.epoch() } else { 0 }),
            is_calendar,
        }
    }

    pub fn epoch(&self) -> i128 {
        if let Self::Bench { epoch, .. } = *self { epoch } else { 0 }
    }

    pub fn serve(&mut self, call: &Call, which: ClockCall) -> Result<Outcome> {
        let [_, address, ..] = call.arguments;
        match which {
            ClockCall::Get(format) => {
                let Some(is_calendar) = is_calendar(call.integer(0)).filter(|_| address != 0) else {
                    return Ok(Outcome::Pass);
                };
                call.memory.write_bytes(address, &format.bytes(self.read(is_calendar)))?;
                DONE
            }
            #[cfg(target_arch = "x86_64")]
            ClockCall::Seconds => {
                let seconds = self.read(true).as_secs();
                call.memory.write_if_wanted(call.arguments[0], &seconds.to_ne_bytes())?;
                Ok(Outcome::Return(seconds as usize))
            }
            ClockCall::Ticks => {
                let times = crate::procfs::cpu_ticks(call.process);
                call.memory.write_if_wanted(call.arguments[0], bytemuck::bytes_of(&times))?;
                Ok(Outcome::Return((self.now().as_millis() / 10) as usize))
            }
            ClockCall::Set(_) if call.integer(0) != libc::CLOCK_REALTIME => Err(Errno::INVAL),
            ClockCall::Set(Format::Timeval) if address == 0 => {
                unsupported("setting the time zone", Errno::PERM)
            }
            ClockCall::Set(format) => {
                let Self::Bench { now, epoch } = self else {
                    return unsupported("setting the clock outside lockstep", Errno::PERM);
                };
                *epoch = format.read(call.memory, address)?.as_nanos() as i128 - now.as_nanos() as i128;
                DONE
            }
            ClockCall::Adjust if self.is_wall() && call.memory.read::<u32>(address)? == 0 => {
                Ok(Outcome::Pass)
            }
            ClockCall::Adjust => unsupported("adjtimex", Errno::PERM),
        }
    }
}
