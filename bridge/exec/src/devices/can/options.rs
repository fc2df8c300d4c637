//! The options of a CAN socket: its filters, and what it tells about each frame.

use std::collections::BTreeMap;

use flatbridge_models::CanFrame;
use libc::{
    CAN_EFF_FLAG, CAN_EFF_MASK, CAN_ERR_FLAG, CAN_INV_FILTER, CAN_RTR_FLAG, CAN_SFF_MASK, SOL_CAN_RAW,
    SOL_SOCKET,
};
use rustix::io::{Errno, Result};
use rustix::net::sockopt::set_socket_send_buffer_size;

use super::{Receipt, Socket, frame};
use crate::call::{Call, DONE, Outcome};
use crate::devices::give_option;
use crate::notes::unsupported;
use crate::time::Format;

/// Each of these asks for a time stamp, which comes in a control message of the same number.
const STAMPS: [(i32, Format); 4] =
    [(29, Format::Timeval), (35, Format::Timespec), (63, Format::Timeval64), (64, Format::Timespec64)];
/// So do these, with a software stamp and two more that are zero.
const STAMP_TRIPLES: [(i32, Format); 2] = [(37, Format::Timespec), (65, Format::Timespec64)];
const SOFTWARE_STAMP: i32 = 1 << 4;

pub struct Options {
    /// Each is an identifier and a mask.
    filters: Vec<[u32; 2]>,
    joins_filters: bool,
    /// It is only kept, since a virtual bus has no errors.
    error_mask: i32,
    pub loops_back: bool,
    pub hears_itself: bool,
    pub takes_fd: bool,
    /// The options of the socket's level that ask for a control message.
    reports: BTreeMap<i32, i32>,
}

impl Default for Options {
    fn default() -> Self {
        let (joins_filters, error_mask, hears_itself, takes_fd, reports) = Default::default();
        Self {
            filters: vec![[0, 0]],
            loops_back: true,
            joins_filters,
            error_mask,
            hears_itself,
            takes_fd,
            reports,
        }
    }
}

fn matches([id, mask]: [u32; 2], received: u32) -> bool {
    let is_standard = mask & CAN_EFF_FLAG != 0 && id & CAN_EFF_FLAG == 0;
    let compared =
        mask & (CAN_EFF_FLAG | CAN_RTR_FLAG | if is_standard { CAN_SFF_MASK } else { CAN_EFF_MASK });
    mask & CAN_ERR_FLAG == 0 && ((received ^ id) & compared == 0) != (id & CAN_INV_FILTER != 0)
}

fn is_report(option: i32) -> bool {
    option == libc::SO_RXQ_OVFL || STAMPS.iter().chain(&STAMP_TRIPLES).any(|stamp| stamp.0 == option)
}

impl Options {
    pub fn accepts(&self, frame: &CanFrame) -> bool {
        let hits = self.filters.iter().filter(|&&filter| matches(filter, frame::identifier(frame))).count();
        (self.takes_fd || !frame.fd) && hits > 0 && (!self.joins_filters || hits == self.filters.len())
    }

    pub fn control_messages(&self, receipt: &Receipt) -> Vec<(i32, Vec<u8>)> {
        let asked = |option| self.reports.get(&option).copied().unwrap_or(0);
        let stamps = STAMPS
            .into_iter()
            .filter(|stamp| asked(stamp.0) != 0)
            .map(|(kind, format)| (kind, format.bytes(receipt.time)));
        let triples = STAMP_TRIPLES.into_iter().filter(|stamp| asked(stamp.0) & SOFTWARE_STAMP != 0);
        let triples = triples
            .map(|(kind, format)| (kind, [format.bytes(receipt.time), vec![0; 2 * format.size()]].concat()));
        let has_drops = asked(libc::SO_RXQ_OVFL) != 0 && receipt.drops != 0;
        stamps
            .chain(triples)
            .chain(has_drops.then(|| (libc::SO_RXQ_OVFL, receipt.drops.to_ne_bytes().into())))
            .collect()
    }

    fn switch(&mut self, option: i32) -> Option<&mut bool> {
        match option {
            libc::CAN_RAW_LOOPBACK => Some(&mut self.loops_back),
            libc::CAN_RAW_RECV_OWN_MSGS => Some(&mut self.hears_itself),
            libc::CAN_RAW_FD_FRAMES => Some(&mut self.takes_fd),
            libc::CAN_RAW_JOIN_FILTERS => Some(&mut self.joins_filters),
            _ => None,
        }
    }
}

impl Socket {
    pub(super) fn set_option(&mut self, call: &Call) -> Result<Outcome> {
        let (level, option, length) = (call.integer(1), call.integer(2), call.integer(4) as usize);
        let value = || {
            if length == 4 || level == SOL_SOCKET && length > 4 {
                call.memory.read::<i32>(call.arguments[3])
            } else {
                Err(Errno::INVAL)
            }
        };
        match (level, option) {
            (SOL_SOCKET, _) if is_report(option) => {
                // A socket has one kind of plain time stamp at most.
                if STAMPS.iter().any(|stamp| stamp.0 == option) {
                    self.options.reports.retain(|other, _| STAMPS.iter().all(|stamp| stamp.0 != *other));
                }
                self.options.reports.insert(option, value()?);
            }
            (SOL_SOCKET, libc::SO_RCVBUF) => {
                // What a Unix socket can queue is up to its sender.
                set_socket_send_buffer_size(&self.end.fd, value()?.max(0) as usize)?;
                return Ok(Outcome::Pass);
            }
            (SOL_SOCKET, _) => return Ok(Outcome::Pass),
            _ if self.protocol != libc::CAN_RAW => return Err(Errno::OPNOTSUPP),
            (SOL_CAN_RAW, libc::CAN_RAW_FILTER)
                if length % 8 != 0 || length / 8 > libc::CAN_RAW_FILTER_MAX as usize =>
            {
                return Err(Errno::INVAL);
            }
            (SOL_CAN_RAW, libc::CAN_RAW_FILTER) => {
                self.options.filters = call.memory.read_array(call.arguments[3], length / 8)?
            }
            (SOL_CAN_RAW, libc::CAN_RAW_ERR_FILTER) => {
                self.options.error_mask = value()? & libc::CAN_ERR_MASK as i32
            }
            (SOL_CAN_RAW, _) => match self.options.switch(option) {
                Some(switch) => *switch = value()? != 0,
                None => {
                    return unsupported(&format!("option {option} of a raw CAN socket"), Errno::NOPROTOOPT);
                }
            },
            _ => return Err(Errno::INVAL),
        }
        DONE
    }

    pub(super) fn get_option(&mut self, call: &Call) -> Result<Outcome> {
        let value = match (call.integer(1), call.integer(2)) {
            (SOL_SOCKET, libc::SO_DOMAIN) => libc::AF_CAN,
            // Linux does not record it for CAN.
            (SOL_SOCKET, libc::SO_PROTOCOL) => 0,
            (SOL_SOCKET, libc::SO_TYPE) if self.protocol == libc::CAN_RAW => libc::SOCK_RAW,
            (SOL_SOCKET, libc::SO_TYPE) => libc::SOCK_DGRAM,
            (SOL_SOCKET, option) if is_report(option) => {
                self.options.reports.get(&option).copied().unwrap_or(0)
            }
            (SOL_SOCKET, _) => return Ok(Outcome::Pass),
            _ if self.protocol != libc::CAN_RAW => return Err(Errno::OPNOTSUPP),
            (SOL_CAN_RAW, libc::CAN_RAW_FILTER) => {
                let filters: &[u8] = bytemuck::cast_slice(&self.options.filters);
                if (call.memory.read::<u32>(call.arguments[4])? as usize) < filters.len() {
                    return call
                        .memory
                        .write(call.arguments[4], &(filters.len() as u32))
                        .and(Err(Errno::RANGE));
                }
                return give_option(call, filters);
            }
            (SOL_CAN_RAW, libc::CAN_RAW_ERR_FILTER) => self.options.error_mask,
            (SOL_CAN_RAW, option) => (*self.options.switch(option).ok_or(Errno::NOPROTOOPT)?).into(),
            _ => return Err(Errno::INVAL),
        };
        give_option(call, &value.to_ne_bytes())
    }
}
