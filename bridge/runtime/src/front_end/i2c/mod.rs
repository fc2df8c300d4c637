//! One I2C bus of a front end: its table of addresses, the answers to its questions, and the engine's run of what it reports.

mod page;
mod plan;

use std::time::Duration;

use flatbridge_engine::{BusStatus, Engine, Framing, Layout, Piece, PortId, Served};
use flatbridge_link::{Channel, I2cEvent, I2cTable, READ_AHEAD_LEN, StuckSda, ToFrontEnd};
use flatbridge_models::{Frame, Time};

use self::page::Page;
pub use self::plan::Plan;
use super::{Host, Staleness, WrongByte};

/// A read's bytes go in three parts, so that the clock is let go soon. At 1 MHz each lasts until the next has come.
const PART_LENS: [usize; 2] = [12, 52];

/// What has crossed the wires since an address, and the engine has not run yet.
struct Segment {
    address: u8,
    is_read: bool,
    /// Whether the engine has run earlier bytes of it.
    continues: bool,
    /// Those that were written, or those that were offered for reading.
    bytes: Frame,
    read_len: usize,
    is_acknowledged: bool,
    stretch: Duration,
    /// Whether it has been counted as stale.
    is_stale: bool,
    /// How many bytes have crossed since the address.
    length: usize,
    /// Whether a plan's bytes were all right a short while ago.
    is_recent: bool,
}

pub struct I2cBus {
    pub port: PortId,
    pub index: u8,
    /// The addresses of the switches, and of what they switch.
    switches: (u128, u128),
    /// The writes to switches that have begun, and those that had when the bus was last free.
    switch_writes: [u16; 2],
    /// The fault that holds SDA, and its serial number.
    stuck: (Option<(u32, u64)>, u8),
    sent_table: Option<I2cTable>,
    segment: Option<Segment>,
    /// Whether the engine has run a part of the transfer under way.
    is_held: bool,
    /// Only if the clock may not be stretched.
    plan: Option<Plan>,
}

impl I2cBus {
    pub fn new(port: PortId, index: u8, layout: &Layout, plan: Option<Plan>) -> Self {
        let (switches, switch_writes, stuck) = (layout.switches(port), [0; 2], (None, 0));
        Self {
            port,
            index,
            switches,
            switch_writes,
            stuck,
            sent_table: None,
            segment: None,
            is_held: false,
            plan,
        }
    }

    /// Sends what has changed of the table and the plan.
    pub fn update(&mut self, engine: &mut Engine, channel: &mut Channel, now: Time) {
        let (mut map, mut switches) = (engine.address_map(self.port), self.switches);
        if let Some(plan) = &mut self.plan {
            (map.present, map.ask_address, map.ask_bytes, switches) =
                (plan.take_present(map.present), 0, 0, (0, 0));
            if self.segment.is_none() {
                plan.update(self.index, engine, channel, now);
            }
        }
        let occasion = map.stuck_sda.map(|stuck| stuck.occasion);
        if occasion != self.stuck.0 {
            self.stuck = (occasion, self.stuck.1.wrapping_add(1));
        }
        let table = I2cTable {
            is_active: map.is_active,
            present: map.present.into(),
            ask_address: map.ask_address.into(),
            ask_bytes: map.ask_bytes.into(),
            switches: switches.0.into(),
            switched: switches.1.into(),
            switch_writes: self.switch_writes[1],
            stuck_sda: map.stuck_sda.map(|stuck| StuckSda { serial: self.stuck.1, pulses: stuck.pulses }),
        };
        if self.sent_table != Some(table) && channel.send(&ToFrontEnd::I2cTable { bus: self.index, table }) {
            self.sent_table = Some(table);
        }
    }

    /// The link has broken.
    pub fn end(&mut self, engine: &mut Engine, host: &mut dyn Host, now: Time) {
        self.stop(engine, host, now);
        (self.sent_table, self.switch_writes) = (None, [0; 2]);
        self.plan.iter_mut().for_each(Plan::end);
        host.count_stale(self.port, 1, Staleness::Interrupted, now);
    }

    /// Bench time has jumped.
    pub fn jump(&mut self) {
        self.plan.iter_mut().for_each(Plan::jump);
    }

    pub fn take(
        &mut self,
        event: I2cEvent,
        engine: &mut Engine,
        channel: &mut Channel,
        host: &mut dyn Host,
        now: Time,
    ) {
        match (event, &mut self.segment) {
            (I2cEvent::Start { address, is_read }, _) => {
                self.run_segment(true, engine, host, now);
                let is_switch_write = !is_read && self.switches.0.unbounded_shr(address.into()) & 1 == 1;
                self.switch_writes[0] = self.switch_writes[0].wrapping_add(is_switch_write.into());
                self.segment = Some(Segment::new(address, is_read, false));
            }
            (I2cEvent::Stop, _) => self.stop(engine, host, now),
            (I2cEvent::Stuck { pulses }, _) => _ = engine.recover(self.port, pulses, host),
            (I2cEvent::GaveUp, segment) => {
                if let Some(segment) = segment {
                    segment.is_stale = true;
                }
                host.count_stale(self.port, 1, Staleness::GaveUp, now);
            }
            (I2cEvent::Patched, _) => self.plan.iter_mut().for_each(Plan::take_patched),
            (I2cEvent::Written(byte), Some(Segment { is_read: false, .. }))
            | (I2cEvent::Sent(byte), Some(Segment { is_read: true, .. })) => {
                self.take_byte(byte, engine, host, now)
            }
            (I2cEvent::Read(count), Some(segment)) => {
                segment.read_len = segment.bytes.len().min(count.into())
            }
            (I2cEvent::Nack, Some(segment)) => segment.is_acknowledged = false,
            (I2cEvent::Ask(ask), Some(segment)) => {
                if segment.is_read && segment.read_len > 0 {
                    self.split_segment(engine, host, now);
                }
                self.answer(ask, engine, channel, host);
            }
            (
                I2cEvent::Written(_)
                | I2cEvent::Sent(_)
                | I2cEvent::Read(_)
                | I2cEvent::Nack
                | I2cEvent::Ask(_),
                _,
            ) => {}
        }
    }

    fn take_byte(&mut self, byte: u8, engine: &mut Engine, host: &mut dyn Host, now: Time) {
        if self.segment.as_ref().is_some_and(|it| it.bytes.room() == 0 || it.read_len == READ_AHEAD_LEN) {
            self.split_segment(engine, host, now);
        }
        let Some(segment) = &mut self.segment else { return };
        match self.plan.as_mut().and_then(|plan| plan.page(segment.address)) {
            Some(page) if segment.is_read => segment.is_recent &= page.take_sent(segment.length, byte, now),
            Some(page) => page.take_written(segment.length, byte),
            None => {}
        }
        segment.bytes.put(&[byte]);
        segment.length += 1;
        segment.read_len += usize::from(segment.is_read);
    }

    fn answer(&mut self, ask: u8, engine: &mut Engine, channel: &mut Channel, host: &mut dyn Host) {
        let Some(segment) = &mut self.segment else { return };
        let (bus, address, mut read) = (self.index, segment.address.into(), [0; READ_AHEAD_LEN]);
        let (written, read) =
            if segment.is_read { (&[][..], &mut read[..]) } else { (&*segment.bytes, &mut [][..]) };
        let framing = Framing { resumes: self.is_held, continues: segment.continues, holds: true };
        let reply = engine.preview(self.port, Piece { address, written, framing, ..Piece::default() }, read);
        let is_acknowledged = reply.status == BusStatus::Done;
        if segment.is_read && is_acknowledged {
            engine.latch(self.port, address, host);
            segment.bytes = (*read).into();
        }
        let stretch = reply.stretch.saturating_sub(segment.stretch);
        segment.stretch += stretch;

        let stretch = stretch.as_micros().min(i32::MAX as u128) as u32;
        let offered = if is_acknowledged { &*read } else { &[] };
        let (bytes, rest) = offered.split_at(offered.len().min(PART_LENS[0]));
        // If there is no room, the front end gives up waiting and says so.
        if channel.send(&ToFrontEnd::I2cAnswer { bus, ask, is_acknowledged, stretch, bytes })
            && !rest.is_empty()
        {
            let (middle, last) = rest.split_at(PART_LENS[1]);
            _ = [middle, last].iter().all(|bytes| channel.send(&ToFrontEnd::I2cMore { bus, ask, bytes }));
        }
    }

    /// Runs the bytes so far, of a segment that goes on.
    fn split_segment(&mut self, engine: &mut Engine, host: &mut dyn Host, now: Time) {
        let rest = self
            .segment
            .as_ref()
            .map(|it| Segment { length: it.length, ..Segment::new(it.address, it.is_read, true) });
        self.run_segment(true, engine, host, now);
        self.segment = rest;
    }

    fn stop(&mut self, engine: &mut Engine, host: &mut dyn Host, now: Time) {
        self.run_segment(false, engine, host, now);
        self.switch_writes[1] = self.switch_writes[0];
    }

    fn run_segment(&mut self, holds: bool, engine: &mut Engine, host: &mut dyn Host, now: Time) {
        let Some(segment) = self.segment.take() else { return };
        let (written, read): (&[u8], &[u8]) = match segment.is_read {
            false => (&segment.bytes, &[]),
            // A piece that reads nothing would be taken for a write.
            true if !segment.is_acknowledged => (&[], &[0xFF]),
            true => (&[], &segment.bytes[..segment.read_len]),
        };
        let Segment { address, continues, is_acknowledged, stretch, .. } = segment;
        let framing = Framing { resumes: self.is_held, continues, holds };
        let own = &mut [0; READ_AHEAD_LEN][..read.len()];
        let served = Served {
            address: address.into(),
            written: written.into(),
            read: read.into(),
            framing,
            is_acknowledged,
            stretch,
        };
        let page = self.plan.as_mut().and_then(|plan| plan.page(address));
        let mut is_same = false;
        let mut run = |engine: &mut Engine| is_same = engine.follow(self.port, served.clone(), own, host);
        let may_have_aged = match page.filter(|_| is_acknowledged && segment.length > 0) {
            Some(page) => segment.run_on_page(page, framing, engine, run),
            None => {
                run(engine);
                false
            }
        };
        let byte = (0..own.len())
            .map(|place| WrongByte { place, wire: read[place], model: own[place] })
            .find(|it| it.wire != it.model);
        if is_same && byte.is_some() && may_have_aged {
            host.health(self.port).aged += 1;
        } else if (!is_same || byte.is_some()) && !segment.is_stale {
            host.count_stale(self.port, 1, Staleness::Differed { address, byte }, now);
        }
        self.plan.iter_mut().for_each(Plan::refresh_soon);
        self.is_held = holds;
    }
}

impl Segment {
    fn new(address: u8, is_read: bool, continues: bool) -> Self {
        let (bytes, stretch) = Default::default();
        Self {
            address,
            is_read,
            continues,
            bytes,
            read_len: 0,
            is_acknowledged: true,
            stretch,
            is_stale: false,
            length: 0,
            is_recent: true,
        }
    }

    /// Does `run`, and outdates what that changes of the page. Returns whether only time can have made the bytes differ.
    fn run_on_page(
        &self,
        page: &mut Page,
        framing: Framing,
        engine: &mut Engine,
        mut run: impl FnMut(&mut Engine),
    ) -> bool {
        match (self.is_read, &self.bytes[..]) {
            (true, _) => {
                let (fits, before) =
                    (page.remember(framing.resumes, self.length, engine), page.digest(engine));
                run(engine);
                // A read that changes its own answer has taken what the wires did not carry.
                return page.outdate_changed(&before, engine) && fits && self.is_recent;
            }
            // A register is named, and a read follows.
            (false, [_]) if self.length == 1 && framing.holds => run(engine),
            // It is a command, unless a read now gets what it would have after a repeated start. It may be one even so.
            (false, &[register]) if self.length == 1 => {
                let (answer, before) = (page.peek(Some(register), engine), page.digest(engine));
                run(engine);
                page.outdate_changed(&before, engine);
                if page.peek(None, engine) != answer {
                    page.outdate();
                }
                (page.is_current_due, page.unswept) = (true, 256);
            }
            (false, _) => {
                page.outdate();
                run(engine);
            }
        }
        false
    }
}
