//! What `ip link` and `getifaddrs` ask of a route socket. Our replies are read before the kernel's.

use rustix::io::{Errno, Result};

use super::buffers::{Envelope, message_flags};
use super::interfaces::{FLAGS, Interface, Interfaces, QUEUE_LEN};
use crate::call::{Call, Outcome};
use crate::descriptors::Inode;
use crate::notes::unsupported;

const HEADER_LEN: usize = 16;
/// The header, and the `ifinfomsg` after it.
const LINK_HEADER_LEN: usize = 32;
const MAX_REQUEST_LEN: usize = 1024;
const OPERATIONAL_UP: u8 = 6;

/// The fields of a request that a reply repeats.
#[derive(Clone, Copy)]
struct Sender {
    sequence: u32,
    port: u32,
}

fn attribute(kind: u16, data: &[u8]) -> Vec<u8> {
    let mut bytes = [&(4 + data.len() as u16).to_ne_bytes(), &kind.to_ne_bytes(), data].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

fn find_attribute(mut bytes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let [length, kind]: [u16; 2] = bytemuck::pod_read_unaligned(bytes.get(..4)?);
        let data = bytes.get(4..length.into())?;
        if kind == wanted {
            return Some(data);
        }
        bytes = bytes.get(usize::from(length).next_multiple_of(4)..)?;
    }
}

fn message(kind: u16, flags: u16, to: Sender, body: &[u8]) -> Vec<u8> {
    let header =
        [(HEADER_LEN + body.len()) as u32, u32::from(kind) | u32::from(flags) << 16, to.sequence, to.port];
    [bytemuck::bytes_of(&header), body].concat()
}

fn link_body(interface: &Interface) -> Vec<u8> {
    const BIT_TIMING: u16 = 1;
    const STATE: u16 = 4;
    const CONTROL_MODE: u16 = 5;
    const DATA_BIT_TIMING: u16 = 9;
    const FD_MODE: u32 = 0x20;
    let words = |kind, words: &[u32]| attribute(kind, bytemuck::cast_slice(words));
    let timing = |kind, rate| words(kind, &[rate, 0, 0, 0, 0, 0, 0, 0]);
    let mut can = [timing(BIT_TIMING, interface.bit_rate), words(STATE, &[0])].concat();
    if let Some(rate) = interface.data_bit_rate {
        can.extend([words(CONTROL_MODE, &[0, FD_MODE]), timing(DATA_BIT_TIMING, rate)].concat());
    }
    let kind = [attribute(libc::IFLA_INFO_KIND, b"can\0"), attribute(libc::IFLA_INFO_DATA, &can)].concat();
    let head =
        [i32::from(libc::ARPHRD_CAN) << 16, interface.index, FLAGS | libc::IFF_LOWER_UP | libc::IFF_ECHO, 0];
    [
        bytemuck::bytes_of(&head).into(),
        attribute(libc::IFLA_IFNAME, format!("{}\0", interface.name).as_bytes()),
        words(libc::IFLA_MTU, &[interface.mtu() as u32]),
        words(libc::IFLA_TXQLEN, &[QUEUE_LEN as u32]),
        attribute(libc::IFLA_OPERSTATE, &[OPERATIONAL_UP]),
        attribute(libc::IFLA_LINKINFO, &kind),
    ]
    .concat()
}

/// The port of a bound route socket. The columns of the table are its address, protocol and port, and last its inode.
fn route_port(call: &Call, inode: Inode) -> Option<u32> {
    let mut protocol = [0; 16];
    let length =
        rustix::fs::getxattr(call.path_of(call.integer(0)), "system.sockprotoname", &mut protocol).ok()?;
    protocol[..length].starts_with(b"NETLINK").then_some(())?;
    let (table, inode) = (std::fs::read_to_string("/proc/net/netlink").ok()?, inode.to_string());
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    match rows.into_iter().find(|row| row.last() == Some(&inode.as_str())).as_deref() {
        Some([_, "0", port, ..]) => port.parse().ok(),
        Some(_) => None,
        // It is bound by this first message, as a rule to the id of its process.
        None => Some(call.process.as_raw_pid() as u32),
    }
}

impl Interfaces {
    /// Returns `None` for a message that is not about one of our interfaces.
    pub(super) fn answer_netlink(&mut self, call: &Call, inode: Inode) -> Option<Outcome> {
        let envelope = Envelope::first_of(call)
            .ok()
            .filter(|it| (HEADER_LEN..=MAX_REQUEST_LEN).contains(&it.length()))?;
        let request = envelope.gather(call.memory, MAX_REQUEST_LEN).ok()?;
        let [_, kind_and_flags, sequence, _]: [u32; 4] = bytemuck::pod_read_unaligned(&request[..HEADER_LEN]);
        let (kind, flags) = (kind_and_flags as u16, (kind_and_flags >> 16) as i32);
        (libc::RTM_NEWLINK..=libc::RTM_SETLINK).contains(&kind).then_some(())?;
        let to = Sender { sequence, port: route_port(call, inode)? };
        if kind == libc::RTM_GETLINK && flags & libc::NLM_F_DUMP != 0 {
            let links = self
                .iter()
                .map(|it| message(libc::RTM_NEWLINK, libc::NLM_F_MULTI as u16, to, &link_body(it)));
            self.replies.insert(inode, links.collect());
            return None;
        }
        let [_, index, link_flags, change]: [i32; 4] =
            bytemuck::pod_read_unaligned(request.get(HEADER_LEN..LINK_HEADER_LEN)?);
        let attributes = &request[LINK_HEADER_LEN..];
        let interface =
            self.by_index(index).or_else(|| self.by_name(find_attribute(attributes, libc::IFLA_IFNAME)?))?;
        let only_brings_up = kind != libc::RTM_DELLINK
            && change == libc::IFF_UP
            && link_flags & change != 0
            && attributes.is_empty();
        let result = match kind {
            libc::RTM_GETLINK => Ok(Some(message(libc::RTM_NEWLINK, 0, to, &link_body(interface)))),
            _ if only_brings_up => Ok(None),
            _ => unsupported(&format!("changing {}", interface.name), Errno::PERM),
        };
        let status = result.as_ref().map_or_else(|errno| -errno.raw_os_error(), |_| 0);
        let verdict = (status != 0 || flags & libc::NLM_F_ACK != 0).then(|| {
            message(libc::NLMSG_ERROR as u16, 0, to, &[&status.to_ne_bytes(), &request[..]].concat())
        });
        self.replies.insert(inode, result.ok().flatten().into_iter().chain(verdict).collect());
        Some(Outcome::Return(request.len()))
    }

    pub(super) fn give_netlink_reply(&mut self, call: &Call, inode: Inode) -> Result<Outcome> {
        let Some(reply) = self.replies.get(&inode).and_then(|replies| replies.front()) else {
            return Ok(Outcome::Pass);
        };
        let (envelope, flags) = (Envelope::first_of(call)?, message_flags(call));
        let (given, whole) = (envelope.scatter(call.memory, reply)?, reply.len());
        let kernel = [libc::AF_NETLINK, 0, 0];
        envelope.describe(
            call.memory,
            bytemuck::bytes_of(&kernel),
            if given < whole { libc::MSG_TRUNC } else { 0 },
            &[],
        )?;
        if flags & libc::MSG_PEEK == 0 {
            self.replies.entry(inode).or_default().pop_front();
            self.replies.retain(|_, replies| !replies.is_empty());
        }
        Ok(Outcome::Return(if flags & libc::MSG_TRUNC != 0 { whole } else { given }))
    }
}
