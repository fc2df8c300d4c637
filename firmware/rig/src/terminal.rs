//! A pseudo-terminal that stands for a Pico's serial port.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};

pub struct Terminal(OwnedFd);

impl Terminal {
    /// Makes `path` a link to a new one.
    pub fn plug_in(path: &Path) -> Self {
        let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        unlockpt(&master).unwrap();
        fcntl_setfl(&master, OFlags::NONBLOCK).unwrap();
        let mut settings = tcgetattr(&master).unwrap();
        settings.make_raw();
        tcsetattr(&master, OptionalActions::Now, &settings).unwrap();
        std::os::unix::fs::symlink(ptsname(&master, []).unwrap().to_str().unwrap(), path).unwrap();
        Self(master)
    }

    pub fn read(&self) -> Vec<u8> {
        let (mut bytes, mut buffer) = (Vec::new(), [0; 4096]);
        while let Ok(length @ 1..) = rustix::io::read(&self.0, &mut buffer) {
            bytes.extend(&buffer[..length]);
        }
        bytes
    }

    /// What nobody has room for is lost.
    pub fn write(&self, bytes: &[u8]) {
        rustix::io::write(&self.0, bytes).ok();
    }
}
