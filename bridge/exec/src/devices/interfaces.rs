//! The bench's CAN buses as network interfaces, which any socket can ask about.

use std::collections::{HashMap, VecDeque};

use flatbridge_engine::PortId;
use flatbridge_runtime::exec::{Appearance, Manifest};
use rustix::io::{Errno, Result};

use super::{Request, fixed_text, until_zero};
use crate::call::{Call, DONE, Outcome};
use crate::descriptors::Inode;
use crate::notes::unsupported;
use crate::syscalls::Syscall;

/// Far above the machine's own.
const FIRST_INDEX: i32 = 30_000;
pub const FLAGS: i32 = libc::IFF_UP | libc::IFF_RUNNING | libc::IFF_NOARP;
/// The frames that may wait for a bus.
pub const QUEUE_LEN: i32 = 64;

#[derive(Clone)]
pub struct Interface {
    pub name: String,
    pub index: i32,
    pub port: PortId,
    pub bit_rate: u32,
    pub data_bit_rate: Option<u32>,
}

impl Interface {
    pub fn mtu(&self) -> usize {
        if self.data_bit_rate.is_some() { libc::CANFD_MTU } else { libc::CAN_MTU }
    }

    /// Its files under /sys/class/net.
    pub fn attributes(&self) -> [(&'static str, String); 7] {
        [
            ("carrier", "1".into()),
            ("flags", format!("{:#x}", FLAGS & !libc::IFF_RUNNING | libc::IFF_ECHO)),
            ("ifindex", self.index.to_string()),
            ("mtu", self.mtu().to_string()),
            ("operstate", "up".into()),
            ("tx_queue_len", QUEUE_LEN.to_string()),
            ("type", libc::ARPHRD_CAN.to_string()),
        ]
    }
}

#[derive(Clone)]
pub struct Interfaces {
    all: Vec<Interface>,
    /// What each netlink socket has yet to read from us.
    pub(super) replies: HashMap<Inode, VecDeque<Vec<u8>>>,
}

impl Interfaces {
    pub fn new(manifest: &Manifest) -> Self {
        let all = manifest.devices.iter().filter_map(|device| {
            let Appearance::Can { interface, bit_rate, data_bit_rate } = device.appearance.clone() else {
                return None;
            };
            let index = FIRST_INDEX + device.port.0 as i32;
            Some(Interface { name: interface, index, port: device.port, bit_rate, data_bit_rate })
        });
        Self { all: all.collect(), replies: HashMap::new() }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Interface> {
        self.all.iter()
    }

    pub fn by_index(&self, index: i32) -> Option<&Interface> {
        self.iter().find(|interface| interface.index == index)
    }

    pub fn by_name(&self, name: &[u8]) -> Option<&Interface> {
        self.iter().find(|interface| interface.name.as_bytes() == until_zero(name))
    }

    /// Serves a call on one of the kernel's own sockets.
    pub fn serve(&mut self, call: &Call, inode: Inode) -> Result<Outcome> {
        match call.syscall {
            _ if self.all.is_empty() => Ok(Outcome::Pass),
            Syscall::Ioctl => self.control(call),
            Syscall::Send(_) => Ok(self.answer_netlink(call, inode).unwrap_or(Outcome::Pass)),
            Syscall::Receive(_) => self.give_netlink_reply(call, inode),
            _ => Ok(Outcome::Pass),
        }
    }

    pub fn control(&self, call: &Call) -> Result<Outcome> {
        const NAME_LEN: usize = libc::IFNAMSIZ;
        let (request, place) = (libc::c_ulong::from(Request::of(call).0), call.arguments[2]);
        let takes_name =
            (libc::SIOCGIFNAME..=libc::SIOCGIFMAP).contains(&request) && request != libc::SIOCGIFCONF;
        let Some(bytes) = takes_name.then(|| call.memory.read::<[u8; NAME_LEN + 4]>(place).ok()).flatten()
        else {
            return Ok(Outcome::Pass);
        };
        let (name, value) = (&bytes[..NAME_LEN], bytemuck::pod_read_unaligned(&bytes[NAME_LEN..]));
        let interface = if request == libc::SIOCGIFNAME { self.by_index(value) } else { self.by_name(name) };
        let Some(interface) = interface else { return Ok(Outcome::Pass) };
        let value = match request {
            libc::SIOCGIFNAME => {
                return call
                    .memory
                    .write(place, &fixed_text::<NAME_LEN>(interface.name.as_bytes()))
                    .and(DONE);
            }
            libc::SIOCGIFINDEX => interface.index,
            libc::SIOCGIFFLAGS => FLAGS,
            libc::SIOCGIFMTU => interface.mtu() as i32,
            libc::SIOCGIFTXQLEN => QUEUE_LEN,
            libc::SIOCGIFHWADDR => libc::ARPHRD_CAN.into(),
            libc::SIOCGIFMETRIC | libc::SIOCGIFMAP => 0,
            libc::SIOCSIFFLAGS if value & libc::IFF_UP != 0 => return DONE,
            // Linux has none of these for CAN either.
            libc::SIOCGIFADDR | libc::SIOCGIFNETMASK | libc::SIOCGIFBRDADDR | libc::SIOCGIFDSTADDR => {
                return Err(Errno::ADDRNOTAVAIL);
            }
            libc::SIOCETHTOOL => return Err(Errno::OPNOTSUPP),
            _ => return unsupported(&format!("ioctl {request:#x} on {}", interface.name), Errno::PERM),
        };
        call.memory.write(place + NAME_LEN, &[value, 0, 0, 0]).and(DONE)
    }
}
