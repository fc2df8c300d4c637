//! `SO_RCVTIMEO` in bench time. The kernel is never told of it.

use std::collections::HashMap;
use std::time::Duration;

use rustix::io::{Errno, Result};

use super::{Clock, Format};
use crate::call::{Call, DONE, Outcome, Sequel, Watch};
use crate::descriptors::{Inode, Kind, Target};
use crate::devices::give_option;
use crate::syscalls::{SocketCall, Syscall};

const RECEIVE_TIMEOUT: i32 = 20;
const RECEIVE_TIMEOUT_64: i32 = 66;

#[derive(Default)]
pub struct SocketTimeouts(HashMap<Inode, Duration>);

fn socket(target: &Target) -> Option<Inode> {
    match *target {
        Target::Socket(inode) | Target::Ours(Kind::Can, inode) => Some(inode),
        _ => None,
    }
}

impl SocketTimeouts {
    /// Returns `None` for a call that is about something else.
    pub fn serve_option(&mut self, call: &Call, clock: &Clock) -> Option<Result<Outcome>> {
        let inode =
            socket(&call.target).filter(|_| !clock.is_wall() && call.integer(1) == libc::SOL_SOCKET)?;
        let format = match call.integer(2) {
            RECEIVE_TIMEOUT => Format::Timeval,
            RECEIVE_TIMEOUT_64 => Format::Timeval64,
            _ => return None,
        };
        match call.syscall {
            Syscall::Socket(SocketCall::SetOption) if call.arguments[4] < format.size() => {
                Some(Err(Errno::INVAL))
            }
            Syscall::Socket(SocketCall::SetOption) => {
                Some(format.read(call.memory, call.arguments[3]).and_then(|timeout| {
                    self.0.insert(inode, timeout);
                    self.0.retain(|_, timeout| !timeout.is_zero());
                    DONE
                }))
            }
            Syscall::Socket(SocketCall::GetOption) => {
                Some(give_option(call, &format.bytes(self.0.get(&inode).copied().unwrap_or_default())))
            }
            _ => None,
        }
    }

    /// Puts a deadline on a call that waits on a socket with a timeout.
    pub fn apply(&self, call: &Call, outcome: Outcome, clock: &Clock) -> Outcome {
        let Some(&timeout) = socket(&call.target).and_then(|inode| self.0.get(&inode)) else {
            return outcome;
        };
        let watch = match (call.syscall, outcome) {
            (Syscall::Accept, Outcome::Pass) => Watch { sequel: Sequel::Accept(timeout), ..Watch::default() },
            (Syscall::Receive(_), Outcome::Pass) => Watch::default(),
            (Syscall::Receive(_), Outcome::Watch(watch)) => watch,
            (_, outcome) => return outcome,
        };
        Outcome::Watch(Watch { deadline: Some(clock.after(timeout)), timeout: Some(Errno::AGAIN), ..watch })
    }

    pub fn inherit(&mut self, accepted: Target, timeout: Duration) {
        self.0.extend(socket(&accepted).map(|inode| (inode, timeout)));
    }

    pub fn close(&mut self, inode: Inode) {
        self.0.remove(&inode);
    }
}
