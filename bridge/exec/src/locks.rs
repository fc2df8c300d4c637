//! `flock` and `fcntl` locks on a device, by which processes share a bus. The kernel cannot keep them, since to it each
//! open device is a file of its own. A lock always covers the whole device.

use std::path::{Path, PathBuf};

use rustix::io::{Errno, Result};
use rustix::process::Pid;

use crate::call::{Call, DONE, Outcome};
use crate::descriptors::Inode;
use crate::syscalls::LockCall;

/// A 32-bit machine has these too, for 64-bit offsets.
const WIDE_COMMANDS: [i32; 3] = [12, 13, 14];

struct Lock {
    device: PathBuf,
    kind: LockCall,
    through: Inode,
    /// A classic record lock belongs to a process, and the others to the open file.
    process: Option<Pid>,
    is_exclusive: bool,
}

impl Lock {
    fn has_owner_of(&self, other: &Self) -> bool {
        self.process == other.process && (self.process.is_some() || self.through == other.through)
    }

    fn is_like(&self, other: &Self) -> bool {
        (&self.device, self.kind) == (&other.device, other.kind)
    }
}

#[derive(Default)]
pub struct Locks {
    held: Vec<Lock>,
    /// Whether one has gone since the threads that wait last tried.
    pub has_released: bool,
}

impl Locks {
    pub fn serve(&mut self, call: &Call, kind: LockCall, through: Inode, device: &Path) -> Result<Outcome> {
        let (command, place) = (call.integer(1), call.arguments[2]);
        let by_file = [libc::F_OFD_GETLK, libc::F_OFD_SETLK, libc::F_OFD_SETLKW];
        let tables = [[libc::F_GETLK, libc::F_SETLK, libc::F_SETLKW], WIDE_COMMANDS, by_file];
        let (mode, only_asks, waits) =
            match (kind, tables.iter().find_map(|it| it.iter().position(|&it| it == command))) {
                (LockCall::File, _) => {
                    let modes = [
                        (libc::LOCK_SH, libc::F_RDLCK),
                        (libc::LOCK_EX, libc::F_WRLCK),
                        (libc::LOCK_UN, libc::F_UNLCK),
                    ];
                    let mode =
                        modes.iter().find(|mode| mode.0 == command & !libc::LOCK_NB).ok_or(Errno::INVAL)?.1;
                    (mode, false, command & libc::LOCK_NB == 0)
                }
                (LockCall::Record, None) => return Ok(Outcome::Pass),
                (LockCall::Record, Some(action)) => {
                    (call.memory.read::<i16>(place)?.into(), action == 0, action == 2)
                }
            };
        let process = (kind == LockCall::Record && !by_file.contains(&command)).then_some(call.process);
        let new = Lock { device: device.into(), kind, through, process, is_exclusive: mode == libc::F_WRLCK };
        let mut others = self.held.iter().filter(|held| held.is_like(&new) && !held.has_owner_of(&new));
        let blocker = others.find(|held| mode != libc::F_UNLCK && (held.is_exclusive || new.is_exclusive));
        match blocker.map(|held| if held.is_exclusive { libc::F_WRLCK } else { libc::F_RDLCK }) {
            blocker if only_asks => {
                call.memory.write(place, &(blocker.unwrap_or(libc::F_UNLCK) as i16)).and(DONE)
            }
            Some(_) if waits => Ok(Outcome::AwaitLock),
            Some(_) => Err(Errno::AGAIN),
            None => {
                self.release(|held| held.is_like(&new) && held.has_owner_of(&new));
                self.held.extend((mode != libc::F_UNLCK).then_some(new));
                DONE
            }
        }
    }

    fn release(&mut self, is_gone: impl Fn(&Lock) -> bool) {
        self.has_released |= self.held.iter().any(&is_gone);
        self.held.retain(|held| !is_gone(held));
    }

    pub fn close(&mut self, inode: Inode) {
        self.release(|held| held.through == inode);
    }

    pub fn forget(&mut self, process: Pid) {
        self.release(|held| held.process == Some(process));
    }
}
