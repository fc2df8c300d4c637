//! SocketCAN: raw sockets, and the broadcast manager's cyclic sending.

mod broadcast;
mod frame;
mod options;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use flatbridge_engine::PortId;
use flatbridge_models::CanFrame;
use flatbridge_runtime::exec;
use rustix::io::{Errno, Result};

use super::buffers::{Envelope, give_sized, message_flags};
use super::interfaces::Interfaces;
use super::{Context, Request};
use crate::bench::Bench;
use crate::call::{Call, DONE, Outcome, Sequel, Watch};
use crate::descriptors::{End, Inode, Kind};
use crate::notes::{note, unsupported};
use crate::syscalls::{Buffers, SocketCall, Syscall};
use crate::time::{Clock, Format};
use broadcast::Job;
use options::Options;

/// The part of `sockaddr_can` that a raw socket uses: the family, and the interface.
type Address = [i32; 2];
const TIMEVAL_STAMP: u32 = 0x8906;
const TIMESPEC_STAMP: u32 = 0x8907;

/// What is known of a frame in a socket's queue, besides its bytes.
#[derive(Clone, Copy)]
struct Receipt {
    interface: i32,
    length: usize,
    time: Duration,
    flags: i32,
    drops: u32,
}

struct Socket {
    end: End,
    protocol: i32,
    /// Zero means every interface.
    bound_to: Option<i32>,
    options: Options,
    receipts: VecDeque<Receipt>,
    last_read: Option<Duration>,
    drops: u32,
    jobs: Vec<Job>,
}

pub struct Can {
    interfaces: Interfaces,
    /// Inodes rise, so this is the order of their making.
    sockets: BTreeMap<Inode, Socket>,
    listened_to: BTreeSet<PortId>,
}

impl Can {
    pub fn new(interfaces: Interfaces) -> Self {
        Self { interfaces, sockets: BTreeMap::new(), listened_to: BTreeSet::new() }
    }

    pub fn has_listener(&self) -> bool {
        !self.listened_to.is_empty()
    }

    pub fn create(&mut self, call: &Call, cx: &mut Context) -> Result<Outcome> {
        if call.integer(0) != libc::AF_CAN || self.interfaces.iter().next().is_none() {
            return Ok(Outcome::Pass);
        }
        let (kind, protocol) =
            (call.integer(1) & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK), call.integer(2));
        match (protocol, kind) {
            (libc::CAN_RAW, libc::SOCK_RAW) | (libc::CAN_BCM, libc::SOCK_DGRAM) => {}
            (libc::CAN_RAW | libc::CAN_BCM, _) => return Err(Errno::PROTOTYPE),
            (0..libc::CAN_NPROTO, _) => {
                return unsupported(&format!("CAN protocol {protocol}"), Errno::PROTONOSUPPORT);
            }
            _ => return Err(Errno::INVAL),
        }
        let (end, number) = cx.descriptors.create(call, Kind::Can, call.integer(1), None)?;
        let (bound_to, options, receipts, last_read, drops, jobs) = Default::default();
        self.sockets
            .insert(end.inode, Socket { end, protocol, bound_to, options, receipts, last_read, drops, jobs });
        Ok(Outcome::Return(number))
    }

    pub fn close(&mut self, inode: Inode, bench: &mut Bench) {
        self.sockets.remove(&inode);
        self.listen(bench);
    }

    /// Has the bench send the frames of just those buses that a socket is bound to.
    fn listen(&mut self, bench: &mut Bench) {
        for interface in self.interfaces.iter() {
            let is_wanted = self.sockets.values().any(|socket| socket.hears(interface.index));
            let ports = &mut self.listened_to;
            if if is_wanted { ports.insert(interface.port) } else { ports.remove(&interface.port) } {
                bench.ask(&exec::Request::Listen(interface.port, is_wanted)).ok();
            }
        }
    }

    pub fn serve(&mut self, call: &Call, inode: Inode, cx: &mut Context) -> Result<Outcome> {
        let socket = self.sockets.get_mut(&inode).ok_or(Errno::BADF)?;
        let ([_, place, length, ..], is_raw) = (call.arguments, socket.protocol == libc::CAN_RAW);
        match call.syscall {
            Syscall::Socket(SocketCall::Bind) if is_raw => self.bind(call, inode, cx.bench),
            Syscall::Socket(SocketCall::Connect) if !is_raw && socket.bound_to.is_some() => {
                Err(Errno::ISCONN)
            }
            Syscall::Socket(SocketCall::Connect) if !is_raw => self.bind(call, inode, cx.bench),
            Syscall::Socket(SocketCall::GetName) if is_raw => {
                let address: Address = [libc::AF_CAN, socket.bound_to.unwrap_or(0)];
                give_sized(call.memory, place, length, bytemuck::bytes_of(&address))
            }
            Syscall::Socket(SocketCall::SetOption) => socket.set_option(call),
            Syscall::Socket(SocketCall::GetOption) => socket.get_option(call),
            Syscall::Ioctl => match (Request::of(call).0, socket.last_read) {
                (TIMEVAL_STAMP | TIMESPEC_STAMP, None) => Err(Errno::NOENT),
                (request @ (TIMEVAL_STAMP | TIMESPEC_STAMP), Some(time)) => {
                    let format = if request == TIMEVAL_STAMP { Format::Timeval } else { Format::Timespec };
                    call.memory.write_bytes(length, &format.bytes(time)).and(DONE)
                }
                (0x8900..=0x89FF, _) => self.interfaces.control(call),
                _ => Request::of(call).refuse("a CAN socket", Errno::NOTTY),
            },
            Syscall::Receive(_) if message_flags(call) & libc::MSG_ERRQUEUE != 0 => Err(Errno::AGAIN),
            Syscall::Receive(_) => Ok(Outcome::Watch(Watch {
                sequel: Sequel::CanReceive(inode, Envelope::all_of(call)?),
                ..Watch::default()
            })),
            Syscall::Send(Buffers::Messages) => {
                let mut sent = 0;
                for envelope in Envelope::all_of(call)? {
                    match self.send(call, inode, &envelope, cx) {
                        Ok(length) => envelope.tell_length(call.memory, length)?,
                        Err(errno) if sent == 0 => return Err(errno),
                        Err(_) => break,
                    }
                    sent += 1;
                }
                Ok(Outcome::Return(sent))
            }
            Syscall::Send(_) => self.send(call, inode, &Envelope::first_of(call)?, cx).map(Outcome::Return),
            _ => Err(Errno::OPNOTSUPP),
        }
    }

    fn read_address(call: &Call, [place, length]: [usize; 2]) -> Result<i32> {
        let [family, index]: Address = call.memory.read(place)?;
        if length >= size_of::<Address>() && family as u16 == libc::AF_CAN as u16 {
            Ok(index)
        } else {
            Err(Errno::INVAL)
        }
    }

    fn bind(&mut self, call: &Call, inode: Inode, bench: &mut Bench) -> Result<Outcome> {
        let index = Self::read_address(call, [call.arguments[1], call.integer(2) as usize])?;
        if index != 0 && self.interfaces.by_index(index).is_none() {
            return unsupported("a CAN socket on an interface that is not the bench's", Errno::NODEV);
        }
        self.sockets.entry(inode).and_modify(|socket| socket.bound_to = Some(index));
        self.listen(bench);
        DONE
    }

    fn send(&mut self, call: &Call, inode: Inode, envelope: &Envelope, cx: &mut Context) -> Result<usize> {
        let socket = &self.sockets[&inode];
        let named = (envelope.name[0] != 0).then(|| Self::read_address(call, envelope.name)).transpose()?;
        if socket.protocol == libc::CAN_BCM {
            let bound_to = socket.bound_to.ok_or(Errno::NOTCONN)?;
            return self.manage_broadcast(
                call,
                inode,
                named.filter(|_| bound_to == 0).unwrap_or(bound_to),
                envelope,
                cx,
            );
        }
        let (index, length) = (named.or(socket.bound_to).unwrap_or(0), envelope.length());
        let mtu = self.interfaces.by_index(index).ok_or(Errno::NXIO)?.mtu();
        if length != libc::CAN_MTU && !(length == mtu && socket.options.takes_fd) {
            return Err(Errno::INVAL);
        }
        let frame = frame::decode(&envelope.gather(call.memory, length)?)?;
        self.transmit(inode, index, &frame, cx.clock, cx.bench).map(|()| length)
    }

    /// Other sockets see a frame once it has gone out, and so before any reply to it.
    fn transmit(
        &mut self,
        sender: Inode,
        index: i32,
        frame: &CanFrame,
        clock: &Clock,
        bench: &mut Bench,
    ) -> Result<()> {
        let port = self.interfaces.by_index(index).ok_or(Errno::NODEV)?.port;
        bench.ask(&exec::Request::Can(port, frame.clone()))?;
        if self.sockets[&sender].options.loops_back {
            self.distribute(index, frame, Some(sender), clock);
        }
        Ok(())
    }

    pub fn receive(&mut self, port: PortId, frame: &CanFrame, clock: &Clock) {
        let index =
            self.interfaces.iter().find(|interface| interface.port == port).map(|interface| interface.index);
        self.distribute(index.unwrap_or(-1), frame, None, clock);
    }

    fn distribute(&mut self, interface: i32, frame: &CanFrame, sender: Option<Inode>, clock: &Clock) {
        let (bytes, time) = (frame::encode(frame), clock.read(true));
        for (&inode, socket) in self.sockets.iter_mut().filter(|(_, socket)| socket.hears(interface)) {
            let is_own = sender == Some(inode);
            if !socket.options.accepts(frame) || (is_own && !socket.options.hears_itself) {
                continue;
            }
            if socket.end.write(&bytes) {
                let flags = if sender.is_some() { libc::MSG_DONTROUTE } else { 0 }
                    | if is_own { libc::MSG_CONFIRM } else { 0 };
                socket.receipts.push_back(Receipt {
                    interface,
                    length: bytes.len(),
                    time,
                    flags,
                    drops: socket.drops,
                });
            } else {
                socket.drops = socket.drops.wrapping_add(1);
                note(
                    "the program leaves a CAN socket unread, so frames for it are dropped, as Linux drops them",
                );
            }
        }
    }

    /// The kernel has given the program frames from a Unix socket. This adds what a CAN socket says of each.
    pub fn finish_receive(&mut self, call: &Call, inode: Inode, envelopes: &[Envelope], result: usize) {
        let Some(socket) = self.sockets.get_mut(&inode) else { return };
        let count = match call.syscall {
            Syscall::Receive(Buffers::Messages) => result,
            Syscall::Receive(Buffers::Plain | Buffers::Vector) => result.min(1),
            _ => 1,
        };
        for envelope in envelopes.iter().take(count) {
            let is_peek = message_flags(call) & libc::MSG_PEEK != 0;
            let receipt =
                if is_peek { socket.receipts.front().copied() } else { socket.receipts.pop_front() };
            let Some(receipt) = receipt else { return };
            socket.last_read = Some(receipt.time);
            let sender: Address = [libc::AF_CAN, receipt.interface];
            let flags = receipt.flags | if envelope.length() < receipt.length { libc::MSG_TRUNC } else { 0 };
            envelope
                .describe(
                    call.memory,
                    bytemuck::bytes_of(&sender),
                    flags,
                    &socket.options.control_messages(&receipt),
                )
                .ok();
        }
    }
}

impl Socket {
    fn hears(&self, interface: i32) -> bool {
        self.protocol == libc::CAN_RAW && self.bound_to.is_some_and(|index| index == 0 || index == interface)
    }
}
