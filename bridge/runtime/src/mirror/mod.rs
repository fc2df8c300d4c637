//! The link to a host simulator: signals out at a set rate, and truth in, over UDP.
//!
//! It runs on the real-time thread, with a socket that never blocks. The socket is connected, so the kernel
//! passes on nothing but the configured peer's datagrams.
//!
//! A host's packets are ordered by the sequence number that they echo, and then by their own. So a host that has
//! restarted is followed at once, and a late packet from before its restart is not.

mod packet;

use std::hash::BuildHasher;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::time::{Duration, Instant};

use flatbridge_engine::{Engine, Layout, LinkFigures, MAX_MIRRORED, Output, Truth};
use flatbridge_models::{Period, SignalId, Time};

use crate::ports::{PollSet, Watched};
use crate::realtime::LoopEvent;

pub use packet::Header;
use packet::{HEADER, Kind, Unreadable};

const DATAGRAMS_PER_PASS: usize = 8;
/// Round trips are timed for answers to this many of the latest packets.
const SEND_TIME_HISTORY: usize = 256;
/// `host.loss` is a mean over about this many packets.
const LOSS_WINDOW: u64 = 100;
const RESEND_INTERVAL: Duration = Duration::from_millis(10);
const WARNING_INTERVAL: Duration = Duration::from_secs(5);

pub struct MirrorConfig {
    pub peer: String,
    pub listen: Option<String>,
    pub period: Period,
    pub is_in_lockstep: bool,
}

/// Why a host's packet was rejected.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rejection {
    Malformed,
    Version(u8),
    OtherList,
    Value(SignalId),
}

pub struct Mirror {
    socket: Watched<UdpSocket>,
    period: Period,
    is_in_lockstep: bool,
    /// Whether a host in lockstep has timed out. Its next packet clears this.
    is_abandoned: bool,
    /// The header of the last packet of values, and those values.
    sent: Header,
    outgoing: Vec<u8>,
    list: Vec<u8>,
    sent_at: Box<[Instant; SEND_TIME_HISTORY]>,
    resent_at: Instant,
    due: Time,
    /// The echo and the sequence number of the last packet accepted.
    newest: (u64, u64),
    figures: LinkFigures,
    warned_at: Option<Instant>,
}

pub fn resolve(address: &str) -> io::Result<SocketAddr> {
    let found = address.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    found.ok_or_else(|| io::Error::other("that name has no address"))
}

/// Opens a non-blocking socket that receives only from `peer`.
pub fn connect(peer: &str, own_address: Option<&str>) -> io::Result<UdpSocket> {
    let peer = resolve(peer)?;
    let anywhere = if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind(own_address.map_or(Ok(SocketAddr::new(anywhere, 0)), resolve)?)?;
    socket.connect(peer)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

fn list_text(layout: &Layout, word: &str, signals: &[SignalId]) -> String {
    let line = |id: &SignalId| format!("{word} {} {}", layout.signals[id.0].name, layout.signals[id.0].unit);
    signals.iter().map(|id| line(id).trim_end().to_owned() + "\n").collect()
}

impl Mirror {
    pub fn open(config: &MirrorConfig, bench_name: &str, layout: &Layout) -> io::Result<Self> {
        let socket = connect(&config.peer, config.listen.as_deref())?;
        let (outs, ins) = layout.host.as_ref().map_or((&[][..], &[][..]), |host| (&host.outs, &host.ins));
        let signals = list_text(layout, "out", outs) + &list_text(layout, "in", ins);
        let sent = Header {
            kind: Kind::Values,
            awaits_answer: false,
            count: outs.len() as u16,
            list: crc32fast::hash(signals.as_bytes()),
            session: std::hash::RandomState::new().hash_one(std::process::id()) as u32,
            sequence: 0,
            echo: 0,
            time: Time::ZERO,
            until: Time::ZERO,
        };
        let name: String = bench_name.chars().filter(|c| !c.is_control()).take(200).collect();
        let text = format!("bench {name}\n{signals}");
        Ok(Self {
            socket: Watched::new(socket),
            period: config.period,
            is_in_lockstep: config.is_in_lockstep,
            is_abandoned: false,
            sent,
            outgoing: Vec::with_capacity(HEADER + 8 * outs.len()),
            list: [&Header { kind: Kind::List, count: 0, ..sent }.to_bytes(), text.as_bytes()].concat(),
            sent_at: Box::new([Instant::now(); SEND_TIME_HISTORY]),
            resent_at: Instant::now(),
            due: Time::ZERO,
            newest: (0, 0),
            figures: LinkFigures::default(),
            warned_at: None,
        })
    }

    pub fn register(&self, poll_set: &mut PollSet) {
        poll_set.add(&self.socket, true, false);
    }

    /// When the next packet is to go out.
    pub fn due(&self) -> Time {
        self.due
    }

    /// Whether time must stand still for the host's answer.
    pub fn is_holding(&self) -> bool {
        self.sent.awaits_answer && self.newest.0 < self.sent.sequence && !self.is_abandoned
    }

    /// How long the bench has waited for the host's answer. Zero until the host first answers.
    pub fn held_for(&self) -> Duration {
        if self.newest.0 == 0 { Duration::ZERO } else { self.sent_at(self.sent.sequence).elapsed() }
    }

    /// Lets time advance without the host, until it sends again.
    pub fn abandon(&mut self) {
        self.is_abandoned = true;
    }

    /// Starts a new session after bench time has jumped to `now`, so that the host restarts from the bench's state.
    pub fn restart(&mut self, now: Time) {
        self.sent = Header {
            session: self.sent.session.wrapping_add(1),
            sequence: 0,
            awaits_answer: false,
            ..self.sent
        };
        let header = Header { kind: Kind::List, count: 0, ..self.sent };
        self.list[..HEADER].copy_from_slice(&header.to_bytes());
        (self.due, self.newest) = (self.on_grid(now), (0, 0));
    }

    fn sent_at(&self, sequence: u64) -> Instant {
        self.sent_at[sequence as usize % SEND_TIME_HISTORY]
    }

    /// The first multiple of the period at or after `time`.
    fn on_grid(&self, time: Time) -> Time {
        let cycles = self.period.cycles_in(time - Time::ZERO);
        let mut points =
            (cycles..=cycles.saturating_add(1)).map(|cycle| Time::ZERO + self.period.times(cycle));
        points.find(|&point| point >= time).unwrap_or(time)
    }

    pub fn send_if_due(&mut self, engine: &Engine) {
        let Some(host) = engine.layout().host.as_ref().filter(|_| self.due <= engine.now()) else { return };
        self.due = self.on_grid(engine.now() + Duration::from_nanos(1));
        self.sent = Header {
            awaits_answer: self.is_in_lockstep,
            sequence: self.sent.sequence + 1,
            echo: self.newest.1,
            time: engine.layout().time_of_tick(engine.ticks()),
            until: self.due,
            ..self.sent
        };
        self.outgoing.clear();
        self.outgoing.extend(self.sent.to_bytes());
        self.outgoing.extend(host.outs.iter().flat_map(|&id| engine.get(id).to_le_bytes()));
        self.resent_at = Instant::now();
        self.sent_at[self.sent.sequence as usize % SEND_TIME_HISTORY] = self.resent_at;
        self.send(&self.outgoing);
    }

    /// Resends the unanswered packet if the interval has passed. Returns the time until the next try.
    pub fn resend_if_due(&mut self) -> Duration {
        if self.resent_at.elapsed() >= RESEND_INTERVAL {
            self.resent_at = Instant::now();
            self.send(&self.outgoing);
        }
        RESEND_INTERVAL.saturating_sub(self.resent_at.elapsed())
    }

    /// Ignores errors, since an absent host is detected by its silence.
    fn send(&self, datagram: &[u8]) {
        self.socket.send(datagram).ok();
    }

    /// Reads the waiting datagrams. Returns an event for a rejected one, rate-limited so as not to flood the log.
    pub fn receive(&mut self, engine: &mut Engine, out: &mut dyn Output) -> Option<LoopEvent> {
        // One byte more than the longest packet, so that a longer one is not truncated into a valid one.
        let (mut buffer, mut warning) = ([0; HEADER + 8 * MAX_MIRRORED + 1], None);
        for _ in 0..DATAGRAMS_PER_PASS {
            let Ok(length) = self.socket.recv(&mut buffer) else { break };
            if let Err(rejection) = self.take(&buffer[..length], engine, out) {
                self.figures.rejected += 1;
                warning = Some(LoopEvent::HostRejected(rejection));
            }
        }
        engine.report_link(&self.figures, out);
        if warning.is_none() || self.warned_at.is_some_and(|last| last.elapsed() < WARNING_INTERVAL) {
            return None;
        }
        self.warned_at = Some(Instant::now());
        warning
    }

    fn take(&mut self, datagram: &[u8], engine: &mut Engine, out: &mut dyn Output) -> Result<(), Rejection> {
        let (header, values) = Header::parse(datagram).map_err(|unreadable| match unreadable {
            Unreadable::Malformed => Rejection::Malformed,
            Unreadable::Version(version) => Rejection::Version(version),
        })?;
        if header.kind == Kind::Ask {
            self.send(&self.list);
            // A host that has only just started should not wait for the next try.
            if self.is_holding() {
                self.send(&self.outgoing);
            }
            return Ok(());
        }
        // In lockstep only the awaited answer counts, or network timing would change the run.
        let is_in_turn = !self.is_in_lockstep
            || self.is_abandoned
            || (self.is_holding() && header.echo == self.sent.sequence);
        let is_ours = header.session == self.sent.session;
        if is_ours && !(1..=self.sent.sequence).contains(&header.echo) {
            return Err(Rejection::Malformed);
        }
        if !is_ours || !is_in_turn || (header.echo, header.sequence) <= self.newest {
            self.figures.stale += 1;
            return Ok(());
        }
        let expected = engine.layout().host.as_ref().map_or(0, |host| host.ins.len());
        if header.list != self.sent.list || usize::from(header.count) != expected {
            return Err(Rejection::OtherList);
        }
        let values: heapless::Vec<f64, MAX_MIRRORED> = values.collect();
        let truth = Truth { time: header.time, idle_until: header.until, values: &values };
        engine.take_truth(truth, out).map_err(Rejection::Value)?;
        self.count(&header);
        if self.is_in_lockstep {
            self.due = self.due.max(self.on_grid(header.until));
            self.sent.awaits_answer &= !std::mem::take(&mut self.is_abandoned);
        }
        Ok(())
    }

    fn count(&mut self, header: &Header) {
        let (echo, sequence) = std::mem::replace(&mut self.newest, (header.echo, header.sequence));
        if header.echo > echo && self.sent.sequence - header.echo < SEND_TIME_HISTORY as u64 {
            self.figures.round_trip = self.sent_at(header.echo).elapsed().as_secs_f64();
        }
        let figures = &mut self.figures;
        let gap = if echo == 0 { Some(0) } else { header.sequence.checked_sub(sequence.saturating_add(1)) };
        let missed = gap.unwrap_or(0);
        figures.received += 1;
        figures.restarts += u64::from(gap.is_none());
        figures.lost = figures.lost.saturating_add(missed);
        let kept = 1.0 - 1.0 / LOSS_WINDOW as f64;
        let delivered = (0..missed.min(5 * LOSS_WINDOW)).fold(1.0 - figures.loss, |share, _| share * kept);
        figures.loss = (1.0 - delivered) * kept;
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        let last = Header { kind: Kind::End, awaits_answer: false, count: 0, ..self.sent };
        // Nothing acknowledges the last packet, so it is sent several times.
        for _ in 0..3 {
            self.send(&last.to_bytes());
        }
    }
}
