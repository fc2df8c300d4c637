//! The sending half of the broadcast manager, by which programs have the kernel repeat a heartbeat or a PDO.

use std::time::Duration;

use flatbridge_models::CanFrame;
use rustix::io::{Errno, Result};

use super::{Can, Receipt, frame};
use crate::bench::Bench;
use crate::call::Call;
use crate::descriptors::Inode;
use crate::devices::{Context, Envelope};
use crate::notes::unsupported;
use crate::time::{Clock, Format};

const SET_UP: u32 = 1;
const DELETE: u32 = 2;
const READ: u32 = 3;
const SEND: u32 = 4;
const STATUS: u32 = 8;
const EXPIRED: u32 = 9;

const SET_TIMER: u32 = 0x001;
const START_TIMER: u32 = 0x002;
const TELL_EXPIRY: u32 = 0x004;
const ANNOUNCE: u32 = 0x008;
const COPY_ID: u32 = 0x010;
const FROM_FIRST: u32 = 0x200;
const FD_FRAMES: u32 = 0x800;

const WORD: usize = size_of::<usize>();
const MAX_FRAMES: usize = 256;
const MAX_INTERVAL: Duration = Duration::from_secs(400 * 86_400);
/// Where `bcm_msg_head` has its two intervals and its identifier, and where its frames begin.
const INTERVALS_AT: usize = 12usize.next_multiple_of(WORD);
const ID_AT: usize = INTERVALS_AT + 4 * WORD;
const HEAD_LEN: usize = (ID_AT + 8).next_multiple_of(8);

/// Frames that go in turn: `count` of them at the first interval, and the rest at the second.
#[derive(Default)]
pub struct Job {
    interface: i32,
    id: u32,
    flags: u32,
    count: u32,
    intervals: [Duration; 2],
    frames: Vec<CanFrame>,
    next_frame: usize,
    due: Option<Duration>,
}

impl Job {
    /// Reads a request, and returns its operation too.
    fn read(call: &Call, interface: i32, envelope: &Envelope) -> Result<(u32, Self)> {
        let bytes = envelope.gather(call.memory, HEAD_LEN + MAX_FRAMES * libc::CANFD_MTU + 1)?;
        let (head, rest) = bytes.split_at_checked(HEAD_LEN).ok_or(Errno::INVAL)?;
        let word = |at: usize| bytemuck::pod_read_unaligned::<u32>(&head[at..at + 4]);
        let (flags, id, frame_count) = (word(4), word(ID_AT), word(ID_AT + 4) as usize);
        let interval = |at: usize| {
            let [seconds, micros]: [usize; 2] = bytemuck::pod_read_unaligned(&head[at..at + 2 * WORD]);
            let is_valid = seconds as u64 <= MAX_INTERVAL.as_secs() && micros < 1_000_000;
            if is_valid { Ok(Duration::new(seconds as u64, micros as u32 * 1000)) } else { Err(Errno::INVAL) }
        };
        let frame_len = if flags & FD_FRAMES == 0 { libc::CAN_MTU } else { libc::CANFD_MTU };
        if rest.len() % frame_len != 0 {
            return Err(Errno::INVAL);
        }
        let frames = rest.chunks(frame_len).take(frame_count).map(|bytes| match flags & COPY_ID {
            0 => frame::decode(bytes),
            _ => frame::decode(&[&id.to_ne_bytes(), &bytes[4..]].concat()),
        });
        let (frames, intervals) = (
            frames.collect::<Result<Vec<_>>>()?,
            [interval(INTERVALS_AT)?, interval(INTERVALS_AT + 2 * WORD)?],
        );
        if matches!(word(0), SET_UP | SEND) && (frames.is_empty() || frames.len() != frame_count) {
            return Err(Errno::INVAL);
        }
        Ok((word(0), Self { interface, id, flags, count: word(8), intervals, frames, ..Self::default() }))
    }

    fn encode(&self, operation: u32, frames: &[CanFrame]) -> Vec<u8> {
        let mut bytes = bytemuck::bytes_of(&[operation, self.flags, self.count]).to_vec();
        bytes.resize(INTERVALS_AT, 0);
        bytes.extend(self.intervals.iter().flat_map(|&interval| Format::Timeval.bytes(interval)));
        bytes.extend(bytemuck::bytes_of(&[self.id, frames.len() as u32]));
        bytes.resize(HEAD_LEN, 0);
        bytes.extend(frames.iter().flat_map(frame::encode));
        bytes
    }

    fn is_same(&self, other: &Self) -> bool {
        (self.interface, self.id, self.flags & FD_FRAMES)
            == (other.interface, other.id, other.flags & FD_FRAMES)
    }

    fn schedule(&mut self, now: Duration) {
        let is_first = self.count > 0 && !self.intervals[0].is_zero();
        self.due = Some(self.intervals[usize::from(!is_first)])
            .filter(|it| !it.is_zero())
            .map(|interval| now + interval);
    }

    fn take_frame(&mut self) -> CanFrame {
        let frame = self.frames[self.next_frame].clone();
        self.next_frame = (self.next_frame + 1) % self.frames.len();
        frame
    }

    /// Returns the frame that is to go at once.
    fn update(&mut self, new: Self, now: Duration) -> Option<CanFrame> {
        let has = |flag| new.flags & flag != 0;
        if has(FROM_FIRST) || new.frames.len() != self.frames.len() {
            self.next_frame = 0;
        }
        if has(SET_TIMER) {
            (self.count, self.intervals) = (new.count, new.intervals);
            self.due = self.due.filter(|_| new.intervals != [Duration::ZERO; 2]);
        }
        let (starts, announces) = (has(START_TIMER), has(START_TIMER | ANNOUNCE));
        (self.flags, self.frames) = (new.flags | if announces { ANNOUNCE } else { 0 }, new.frames);
        self.count = self.count.saturating_sub(announces.into());
        if starts {
            self.schedule(now);
        }
        announces.then(|| self.take_frame())
    }
}

impl Can {
    pub(super) fn manage_broadcast(
        &mut self,
        call: &Call,
        inode: Inode,
        interface: i32,
        envelope: &Envelope,
        cx: &mut Context,
    ) -> Result<usize> {
        let (operation, request) = Job::read(call, interface, envelope)?;
        let mtu = self.interfaces.by_index(interface).ok_or(Errno::NODEV)?.mtu();
        if mtu == libc::CAN_MTU && request.flags & FD_FRAMES != 0 {
            return Err(Errno::INVAL);
        }
        let jobs = &mut self.sockets.get_mut(&inode).ok_or(Errno::BADF)?.jobs;
        match (operation, jobs.iter().position(|job| job.is_same(&request))) {
            (SEND, _) if request.frames.len() == 1 => {
                self.transmit(inode, interface, &request.frames[0], cx.clock, cx.bench)?
            }
            (SET_UP, Some(index)) if request.frames.len() > jobs[index].frames.len() => {
                return Err(Errno::TOOBIG);
            }
            (SET_UP, index) => {
                if index.is_none() {
                    jobs.push(Job { interface, id: request.id, ..Job::default() });
                }
                let index = index.unwrap_or(jobs.len() - 1);
                if let Some(frame) = jobs[index].update(request, cx.clock.now()) {
                    self.transmit(inode, interface, &frame, cx.clock, cx.bench).ok();
                }
            }
            (DELETE, Some(index)) => drop(jobs.remove(index)),
            (READ, Some(index)) => {
                let status = jobs[index].encode(STATUS, &jobs[index].frames);
                self.tell(inode, interface, &status, cx.clock);
            }
            (5..=7, _) => return unsupported("receiving through the CAN broadcast manager", Errno::INVAL),
            _ => return Err(Errno::INVAL),
        }
        Ok(envelope.length())
    }

    fn tell(&mut self, inode: Inode, interface: i32, message: &[u8], clock: &Clock) {
        if let Some(socket) = self.sockets.get_mut(&inode).filter(|socket| socket.end.write(message)) {
            socket.receipts.push_back(Receipt {
                interface,
                length: message.len(),
                time: clock.read(true),
                flags: 0,
                drops: 0,
            });
        }
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.sockets.values().flat_map(|socket| &socket.jobs).filter_map(|job| job.due).min()
    }

    pub fn expire_one(&mut self, clock: &Clock, bench: &mut Bench) {
        let Some(first) = self.next_deadline() else { return };
        let jobs = self
            .sockets
            .iter_mut()
            .flat_map(|(&inode, socket)| socket.jobs.iter_mut().map(move |job| (inode, job)));
        let Some((inode, job)) = jobs.into_iter().find(|(_, job)| job.due == Some(first)) else { return };
        let is_counting = job.count > 0 && !job.intervals[0].is_zero();
        job.count -= u32::from(is_counting);
        let expiry =
            (is_counting && job.count == 0 && job.flags & TELL_EXPIRY != 0).then(|| job.encode(EXPIRED, &[]));
        let (interface, frame) = (job.interface, job.take_frame());
        job.schedule(clock.now());
        if let Some(message) = expiry {
            self.tell(inode, interface, &message, clock);
        }
        // As in Linux, a frame for which the queue has no room is lost.
        self.transmit(inode, interface, &frame, clock, bench).ok();
    }
}
