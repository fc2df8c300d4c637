//! Calls with a timeout. The kernel gets each with none, and it is interrupted at its deadline in bench time.

use std::time::Duration;

use rustix::io::{Errno, Result};

use super::{Clock, Deadline, Format, is_calendar};
use crate::call::{Call, Change, Outcome, Sequel, Watch};
use crate::syscalls::WaitCall;

/// A descriptor past this is in no set that a C library makes.
const MAX_SELECT_BITS: usize = 1 << 20;

pub fn begin(call: &Call, which: WaitCall, clock: &Clock) -> Result<Outcome> {
    let read = |index: usize, format: Format| match call.arguments[index] {
        0 => Ok(None),
        address => format.read(call.memory, address).map(Some),
    };
    let until = |index, deadline, timeout, sequel| {
        Outcome::Watch(Watch {
            change: Change::Argument(index, 0),
            deadline: Some(deadline),
            timeout,
            sequel,
        })
    };
    // With a timeout of zero the kernel only looks, which needs no clock.
    let within = |index, format, timeout, sequel| {
        let span = read(index, format)?.filter(|span| !span.is_zero());
        Ok(span.map_or(Outcome::Pass, |span| until(index, clock.after(span), timeout, sequel)))
    };
    let by = |index, format, is_calendar| {
        let deadline = read(index, format)?.map(|time| clock.when(time, is_calendar));
        Ok(deadline.map_or(Outcome::Pass, |it| until(index, it, Some(Errno::TIMEDOUT), Sequel::Nothing)))
    };
    match which {
        WaitCall::Sleep(format) => {
            let Some(is_calendar) = is_calendar(call.integer(0)) else { return Ok(Outcome::Pass) };
            let time = read(2, format)?.ok_or(Errno::FAULT)?;
            let (deadline, sequel) = match call.integer(1) & libc::TIMER_ABSTIME {
                0 => (clock.after(time), Sequel::Sleep(call.arguments[3], format)),
                _ => (clock.when(time, is_calendar), Sequel::Nothing),
            };
            Ok(Outcome::Watch(Watch {
                change: Change::Pause,
                deadline: Some(deadline),
                timeout: None,
                sequel,
            }))
        }
        WaitCall::Select(format) => within(4, format, None, Sequel::Select(format)),
        WaitCall::Relative(index, format, timeout) => within(index, format, timeout, Sequel::Nothing),
        WaitCall::Calendar(index, format) => by(index, format, true),
        WaitCall::Milliseconds(index) => Ok(match call.integer(index) {
            ..=0 => Outcome::Pass,
            count => Outcome::Watch(Watch {
                change: Change::Argument(index, usize::MAX),
                deadline: Some(clock.after(Duration::from_millis(count as u64))),
                ..Watch::default()
            }),
        }),
        WaitCall::Futex(format) => match call.integer(1) & libc::FUTEX_CMD_MASK {
            libc::FUTEX_WAIT => within(3, format, Some(Errno::TIMEDOUT), Sequel::Nothing),
            libc::FUTEX_LOCK_PI => by(3, format, true),
            libc::FUTEX_WAIT_BITSET | libc::FUTEX_WAIT_REQUEUE_PI | libc::FUTEX_LOCK_PI2 => {
                by(3, format, call.integer(1) & libc::FUTEX_CLOCK_REALTIME != 0)
            }
            _ => Ok(Outcome::Pass),
        },
        WaitCall::FutexVector => by(3, Format::Timespec64, call.integer(4) == libc::CLOCK_REALTIME),
    }
}

pub fn time_left(deadline: Option<Deadline>, clock: &Clock) -> Duration {
    deadline.map_or(Duration::ZERO, |deadline| deadline.at.saturating_sub(clock.now()))
}

/// Does what `select` does with its own timeout: it tells the time left, and at the end empties the sets.
pub fn finish_select(call: &Call, format: Format, left: Duration, has_timed_out: bool) {
    call.memory.write_bytes(call.arguments[4], &format.bytes(left)).ok();
    if has_timed_out {
        let words = (call.integer(0) as usize).min(MAX_SELECT_BITS).div_ceil(usize::BITS as usize);
        for &set in &call.arguments[1..4] {
            call.memory.write_if_wanted(set, &vec![0; words * size_of::<usize>()]).ok();
        }
    }
}
