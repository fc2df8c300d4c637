//! The front end's end of the link: it carries out what the bridge says, and reports what the pins did.

use flatbridge_link::cells::Patches;
use flatbridge_link::{
    Channel, Closure, Counts, Damage, Deframer, End, Frame, FromFrontEnd, I2cEvents, PING_INTERVAL,
    ToFrontEnd,
};

use crate::chip::{self, has_come};
use crate::lines::Refusal;
use crate::spi::Spi;
use crate::transport::{PACKET_LEN, Transport};
use crate::{i2c, lines, supervisor};

/// A full packet does not end a USB transfer, so the host would sit on it until the next came.
const SHORT_PACKET_LEN: usize = PACKET_LEN - 1;
/// A link's delay may be longer than the time between pings.
const PINGS_KEPT: usize = 8;

pub struct Session {
    deframer: Deframer,
    state: State,
    incoming: [u8; PACKET_LEN],
    outgoing: [u8; SHORT_PACKET_LEN],
    outgoing_len: usize,
}

struct State {
    channel: Channel,
    /// `None` while the session is open.
    closure: Option<Closure>,
    /// The session that was last open. It is never opened again, since the bridge could not tell.
    last_open: Option<u16>,
    counts: Counts,
    ping: u8,
    is_ping_leaving: bool,
    next_ping_at: u32,
    pings_sent_at: [u32; PINGS_KEPT],
    spi: Spi,
    /// The cells that wait for the end of a read on each I2C bus.
    patches: [Patches; i2c::BUSES],
}

impl Session {
    pub fn new(closure: Closure) -> Self {
        let state = State {
            channel: Channel::new(End::FrontEnd),
            closure: Some(closure),
            last_open: None,
            counts: Counts::default(),
            ping: 0,
            is_ping_leaving: false,
            next_ping_at: 0,
            pings_sent_at: [0; PINGS_KEPT],
            spi: Spi::default(),
            patches: Default::default(),
        };
        Self { deframer: Deframer::EMPTY, state, incoming: [0; _], outgoing: [0; _], outgoing_len: 0 }
    }

    /// One pass of the main loop. Returns whether it had anything to do.
    pub fn serve(&mut self, transport: &mut Transport) -> bool {
        let (state, now) = (&mut self.state, chip::now());
        if supervisor::take_timeout() && state.closure.is_none() {
            state.close(Closure::LinkTimeout);
        }
        let length = transport.read(&mut self.incoming);
        let mut input = &self.incoming[..length];
        while let Some(frame) = self.deframer.next(&mut input) {
            state.take_frame(frame, now);
        }
        let has_reported = state.closure.is_none() && state.report(now);

        if self.outgoing_len == 0 {
            self.outgoing_len = state.channel.take_output(&mut self.outgoing);
        }
        let has_sent = self.outgoing_len > 0 && transport.write(&self.outgoing[..self.outgoing_len]);
        if has_sent {
            self.outgoing_len = 0;
            if core::mem::take(&mut state.is_ping_leaving) {
                state.pings_sent_at[usize::from(state.ping) % PINGS_KEPT] = chip::now();
            }
        }
        if self.outgoing_len == 0 {
            state.ping_if_due(now);
        }
        length > 0 || has_reported || has_sent || state.is_ping_leaving
    }
}

impl State {
    fn close(&mut self, closure: Closure) {
        chip::release_all();
        i2c::close();
        lines::close();
        self.spi.close();
        self.patches.iter_mut().for_each(|patches| patches.clear());
        self.closure = Some(closure);
        self.channel.begin(self.channel.session());
    }

    fn take_frame(&mut self, frame: Result<Frame, Damage>, now: u32) {
        let frame = match (frame, self.closure) {
            (Ok(frame), _) if frame.sender == End::Bridge => frame,
            // The reply's header tells the bridge our version.
            (Err(Damage::Version(_)), Some(closure)) => {
                return self.channel.notify(&FromFrontEnd::Closed(closure));
            }
            (Err(_), None) => {
                self.counts.spoiled_frames += 1;
                return self.channel.ask_again();
            }
            _ => return,
        };
        let message = frame.message();
        if message == Some(ToFrontEnd::Open) && self.last_open != Some(frame.session) {
            self.close(Closure::Asked);
            self.channel.begin(frame.session);
            (self.closure, self.last_open) = (None, Some(frame.session));
            (self.counts, self.next_ping_at) = (Counts::default(), now);
        }
        if let Some(closure) = self.closure {
            self.channel.begin(frame.session);
            self.channel.notify(&FromFrontEnd::Closed(closure));
        } else if frame.session == self.channel.session() {
            supervisor::renew();
            if let (true, Some(message)) = (self.channel.accept(&frame), &message) {
                self.obey(message, now);
            }
        }
    }

    fn obey(&mut self, message: &ToFrontEnd, now: u32) {
        match *message {
            ToFrontEnd::Open => {}
            ToFrontEnd::Close => self.close(Closure::Asked),
            ToFrontEnd::Pong(ping) if usize::from(self.ping.wrapping_sub(ping)) < PINGS_KEPT - 1 => {
                let overflows =
                    self.counts.overflows.wrapping_add(i2c::overflows()).wrapping_add(lines::overflows());
                let (sent_at, counts) =
                    (self.pings_sent_at[usize::from(ping) % PINGS_KEPT], Counts { overflows, ..self.counts });
                if !self.is_ping_leaving {
                    self.channel.notify(&FromFrontEnd::Status { ping, sent_at, answered_at: now, counts });
                }
            }
            ToFrontEnd::Pong(_) => {}
            ToFrontEnd::I2cTable { bus, ref table } => i2c::set_table(bus, table),
            ToFrontEnd::I2cAnswer { bus, ask, is_acknowledged, stretch, bytes } => {
                // The first bytes get the bus going while the rest are copied.
                let (first, rest) = bytes.split_at(bytes.len().min(4));
                i2c::take_bytes(bus, ask, first);
                i2c::take_answer(bus, ask, is_acknowledged, stretch);
                i2c::poll(bus, now);
                i2c::take_bytes(bus, ask, rest);
            }
            ToFrontEnd::I2cMore { bus, ask, bytes } => i2c::take_bytes(bus, ask, bytes),
            ToFrontEnd::Line { pin, pull, is_watched } => lines::configure(pin, pull, is_watched),
            ToFrontEnd::Drive { pin, drive } => lines::drive(pin, drive),
            ToFrontEnd::Edge { pin, drive, at } => match lines::schedule(pin, drive, at) {
                Ok(()) => {}
                Err(Refusal::Full) => self.counts.overflows += 1,
                Err(Refusal::Late) => self.counts.late_edges += 1,
            },
            ToFrontEnd::SpiNode { index, ref node } => self.spi.set_node(index, node),
            ToFrontEnd::SpiPlan { select, ref plan } => self.spi.set_plan(select, plan),
            ToFrontEnd::SpiPins { mode, miso } => self.spi.set_pins(mode, miso),
            ToFrontEnd::SpiPatches(bytes) => self.spi.add_patches(bytes),
            ToFrontEnd::SpiCommit { changes, busy } => self.spi.commit(changes, busy),
            ToFrontEnd::I2cPage { bus, address, cell } => i2c::add_page(bus, address, cell),
            ToFrontEnd::I2cCells { bus, patches } => {
                self.patches[usize::from(bus) % i2c::BUSES].extend_from_slice(patches).ok();
            }
        }
    }

    /// Returns whether anything happened on the pins.
    fn report(&mut self, now: u32) -> bool {
        let mut is_busy = self.spi.poll(&mut self.channel, now);
        for bus in 0..i2c::BUSES as u8 {
            is_busy |= i2c::poll(bus, now);
            let patches = &mut self.patches[usize::from(bus)];
            if !patches.is_empty() && i2c::patch(bus, patches, now) {
                patches.clear();
            }
            is_busy |= !patches.is_empty();
            if i2c::has_events(bus) && self.channel.has_room_for(1) {
                let mut message = FromFrontEnd::I2c { bus, events: I2cEvents::new() };
                if let FromFrontEnd::I2c { events, .. } = &mut message {
                    i2c::take_events(bus, events);
                }
                is_busy |= self.channel.send(&message);
            }
        }
        if self.channel.has_room_for(1)
            && let Some((at, levels)) = lines::take_change()
        {
            is_busy |= self.channel.send(&FromFrontEnd::Levels { at, levels });
        }
        is_busy
    }

    fn ping_if_due(&mut self, now: u32) {
        if self.closure.is_none() && has_come(self.next_ping_at, now) {
            (self.ping, self.next_ping_at) = (self.ping.wrapping_add(1), now.wrapping_add(PING_INTERVAL));
            self.channel.notify(&FromFrontEnd::Ping(self.ping));
            self.is_ping_leaving = true;
        }
    }
}
