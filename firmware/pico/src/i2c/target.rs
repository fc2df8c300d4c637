//! The I2C protocol on one bus: which word follows which, and when to ask the bridge.
//!
//! ```text
//! start ─► Address ─┬─► Listen: not ours
//!                   └─► Ack ─┬─► Receive ─► Ack ─► ...
//!                            └─► Send ─► Send ─► ...
//! ```

use core::sync::atomic::Ordering::Relaxed;

use flatbridge_link::{ANSWER_TIMEOUT, I2cEvent, I2cTable, READ_AHEAD_LEN};

use super::news::News;
use super::pages::Pages;
use super::wires::{Report, Wires};
use crate::chip::{self, has_come};

/// A controller that stops clocking for this many microseconds is given up on, as SMBus has it.
const CLOCK_TIMEOUT: u32 = 35_000;

/// Each byte as a word's bits. The M0+ has no instruction that reverses them.
static SENDING: [u8; 256] = {
    let (mut table, mut byte) = ([0; 256], 0);
    while byte < 256 {
        table[byte] = !(byte as u8).reverse_bits();
        byte += 1;
    }
    table
};

#[derive(Clone, Copy, PartialEq)]
pub enum Word {
    Idle,
    Address,
    /// The acknowledgement of an address that is not ours.
    Listen,
    Ack,
    Receive,
    /// A byte, and the controller's acknowledgement.
    Send,
    /// One clock pulse with SDA stuck low.
    Hold,
}

#[derive(Clone, Copy, PartialEq)]
enum Policy {
    Ignore,
    Acknowledge,
    Ask,
}

#[derive(Clone, Copy, PartialEq)]
enum Answer {
    Awaited {
        until: u32,
    },
    Given {
        is_acknowledged: bool,
        due: u32,
    },
    /// It has acknowledged, and bytes may go as they come.
    Flowing,
}

/// Its bytes come first and its arrays last, where the M0+ reaches the most of them in one instruction.
#[repr(C)]
pub struct Target {
    wires: Wires,
    entry: u8,
    /// The word on the wires, or the last one while the clock is held.
    word: Word,
    next: Option<Word>,
    is_on_last_pulse: bool,
    is_bus_free: bool,
    /// Whether the clock may not be stretched, so that every address has a page.
    has_pages: bool,

    address: u8,
    is_read: bool,
    policy: Policy,
    asks_bytes: bool,
    byte: u8,
    /// Whether the bridge has heard of the transfer under way.
    is_reported: bool,
    ask: u8,
    /// The serial number of the last fault that held SDA and was freed. `stuck` has that of one that holds it, and its pulses.
    freed: Option<u8>,
    stuck: Option<(u8, u16)>,
    switch_writes: u16,

    news: &'static News,
    answer: Answer,
    available: usize,
    sent: usize,
    /// The pulses on a stuck bus that have not been noted.
    pulses: u16,

    table: I2cTable,
    pages: Pages,
    bytes: [u8; READ_AHEAD_LEN],
}

impl Target {
    pub const fn new(bus: u8, news: &'static News) -> Self {
        Self {
            wires: Wires(bus),
            entry: 0,
            table: I2cTable::INACTIVE,
            pages: Pages::NONE,
            switch_writes: 0,
            stuck: None,
            freed: None,
            word: Word::Idle,
            next: None,
            is_on_last_pulse: false,
            news,
            is_bus_free: true,
            has_pages: false,
            address: 0,
            is_read: false,
            policy: Policy::Ignore,
            asks_bytes: false,
            byte: 0,
            is_reported: false,
            ask: 0,
            answer: Answer::Flowing,
            bytes: [0; READ_AHEAD_LEN],
            available: 0,
            sent: 0,
            pulses: 0,
        }
    }

    pub fn set_up(&mut self) {
        self.entry = self.wires.set_up();
    }

    /// The session has ended.
    pub fn close(&mut self) {
        self.set_table(&I2cTable::INACTIVE);
        self.has_pages = false;
        (self.switch_writes, self.freed) = (0, None);
        self.news.clear();
    }

    pub fn set_table(&mut self, table: &I2cTable) {
        let was_active = self.table.is_active;
        self.table = *table;
        self.news.has_fault.store(table.stuck_sda.is_some(), Relaxed);
        let is_cleared =
            self.stuck.is_some_and(|(serial, _)| table.stuck_sda.is_none_or(|it| it.serial != serial));
        if table.is_active && !was_active {
            self.wires.connect();
        }
        if table.is_active != was_active || is_cleared {
            self.let_go();
        }
        if !table.is_active {
            self.wires.disconnect();
        }
    }

    pub fn add_page(&mut self, address: u8, cell: u16) {
        self.has_pages = true;
        self.pages.add(address, cell);
    }

    fn let_go(&mut self) {
        self.wires.restart(self.entry);
        (self.stuck, self.pulses) = (None, 0);
        self.begin(true);
    }

    fn is_holding_clock(&self) -> bool {
        self.news.is_holding_clock.load(Relaxed)
    }

    fn has_room(&mut self) -> bool {
        let has_room = self.news.has_room();
        if !has_room {
            self.news.overflows.store(self.news.overflows.load(Relaxed).wrapping_add(1), Relaxed);
            self.word = Word::Idle;
            self.give(Word::Idle);
        }
        has_room
    }

    fn bits(&self, word: Word) -> u32 {
        match word {
            Word::Idle => 0,
            Word::Listen => 0b10,
            Word::Ack | Word::Hold => 0b11,
            Word::Address | Word::Receive => 1 << 8,
            Word::Send => 1 << 9 | u32::from(SENDING[usize::from(self.bytes[self.sent % READ_AHEAD_LEN])]),
        }
    }

    #[inline(always)]
    pub fn give(&mut self, word: Word) {
        self.wires.give(self.bits(word));
        if self.is_holding_clock() {
            self.news.is_holding_clock.store(false, Relaxed);
            self.word = word;
        } else {
            self.next = Some(word);
        }
    }

    /// With the bus as a constant the test for a report is a few instructions.
    #[inline(always)]
    pub fn take_reports<const BUS: usize>(&mut self) {
        self.news.has_moved.store(true, Relaxed);
        while let Some(report) = Wires(BUS as u8).report() {
            match report {
                Report::Condition { is_stop: false } if self.stuck.is_some() => {
                    self.wires.end_word();
                    (self.word, self.is_on_last_pulse) = (Word::Hold, true);
                }
                Report::Condition { is_stop } => self.begin(is_stop),
                Report::Bits(bits) if self.is_on_last_pulse => self.after_word(bits as u8 & 1),
                Report::Bits(bits) => self.before_last_pulse(bits as u8),
            }
        }
    }

    /// A start or a stop has come.
    #[inline(never)]
    fn begin(&mut self, is_stop: bool) {
        (self.word, self.next) = (if is_stop { Word::Idle } else { Word::Address }, None);
        (self.is_on_last_pulse, self.is_bus_free) = (false, is_stop);
        self.news.is_holding_clock.store(false, Relaxed);
        self.news.has_asked.store(false, Relaxed);
        self.note_read();
        if is_stop && core::mem::take(&mut self.is_reported) {
            self.news.note_now(I2cEvent::Stop);
        }
    }

    fn note_read(&mut self) {
        if let sent @ 1.. = core::mem::take(&mut self.sent)
            && !self.has_pages
        {
            self.news.note(I2cEvent::Read(sent as u16));
        }
    }

    #[inline(always)]
    fn before_last_pulse(&mut self, bits: u8) {
        self.is_on_last_pulse = true;
        match self.word {
            Word::Listen | Word::Ack if self.next.is_some() => {}
            Word::Idle | Word::Listen => self.give(Word::Idle),
            Word::Address => self.take_address(bits & 0x7F),
            Word::Ack if !self.is_read => self.give(Word::Receive),
            Word::Ack => self.send_if_ready(),
            Word::Receive => {
                self.byte = bits << 1;
                if self.has_room() && !self.asks_bytes {
                    self.give(Word::Ack);
                }
            }
            Word::Send => {
                if self.has_pages {
                    self.fetch_from_page();
                }
                self.sent += 1;
            }
            Word::Hold => {}
        }
    }

    #[inline(always)]
    fn take_address(&mut self, address: u8) {
        if !self.has_room() {
            return;
        }
        let table = &self.table;
        let may_have_switched = self.switch_writes != table.switch_writes && table.switched.has(address);
        self.policy = match table.present.has(address) {
            _ if may_have_switched || table.ask_address.has(address) => Policy::Ask,
            true => Policy::Acknowledge,
            false => Policy::Ignore,
        };
        (self.address, self.asks_bytes) = (address, table.ask_bytes.has(address));
        match self.policy {
            Policy::Ignore => self.give(Word::Listen),
            Policy::Acknowledge => self.give(Word::Ack),
            Policy::Ask => {}
        }
    }

    #[inline(never)]
    fn after_word(&mut self, last_bit: u8) {
        let ended = self.word;
        self.is_on_last_pulse = false;
        if ended == Word::Address {
            self.is_read = last_bit == 1;
        }
        let next = self.next.take();
        self.word = next.unwrap_or(ended);
        // A word of one pulse leaves too little time, so the one after it goes before anything is noted.
        match next {
            Some(Word::Ack) if !self.is_read => self.give(Word::Receive),
            Some(Word::Listen) => self.give(Word::Idle),
            Some(_) => {}
            None => self.news.is_holding_clock.store(true, Relaxed),
        }
        match ended {
            Word::Address => {
                if self.policy != Policy::Ignore {
                    self.note_start();
                    if self.has_pages {
                        self.open_page();
                    } else if self.is_read || self.policy == Policy::Ask {
                        self.ask();
                    }
                }
            }
            Word::Listen if last_bit == 1 => {
                self.note_start();
                self.news.note(I2cEvent::Nack);
            }
            Word::Receive => {
                self.news.note(I2cEvent::Written(self.byte | last_bit));
                if self.is_holding_clock() {
                    self.ask();
                } else if self.has_pages {
                    self.pages.write(self.byte | last_bit);
                }
            }
            Word::Send if last_bit == 1 => self.give(Word::Idle),
            Word::Send if self.sent == READ_AHEAD_LEN && !self.has_pages => {
                self.note_read();
                self.ask();
            }
            Word::Send => self.send_if_ready(),
            Word::Hold => self.count_pulse(),
            Word::Idle | Word::Listen | Word::Ack => {}
        }
    }

    #[inline(never)]
    fn open_page(&mut self) {
        self.pages.select(self.address);
        if self.is_read {
            (self.bytes[0], self.available, self.answer) = (self.pages.read(0), usize::MAX, Answer::Flowing);
        }
    }

    /// Reports the byte that has gone out, and gets the next ready.
    #[inline(never)]
    fn fetch_from_page(&mut self) {
        if self.has_room() {
            self.news.note(I2cEvent::Sent(self.bytes[self.sent % READ_AHEAD_LEN]));
            self.bytes[(self.sent + 1) % READ_AHEAD_LEN] = self.pages.read(self.sent + 1);
        }
    }

    fn note_start(&mut self) {
        self.news.note(I2cEvent::Start { address: self.address, is_read: self.is_read });
        self.is_reported = true;
        if !self.is_read && self.table.switches.has(self.address) {
            self.switch_writes = self.switch_writes.wrapping_add(1);
        }
    }

    #[inline(never)]
    fn ask(&mut self) {
        (self.ask, self.available) = (self.ask.wrapping_add(1), 0);
        self.answer = Answer::Awaited { until: chip::now().wrapping_add(ANSWER_TIMEOUT) };
        self.news.has_asked.store(true, Relaxed);
        self.news.note_now(I2cEvent::Ask(self.ask));
    }

    fn send_if_ready(&mut self) {
        if self.answer == Answer::Flowing && self.sent < self.available {
            self.give(Word::Send);
        }
    }

    #[cold]
    fn count_pulse(&mut self) {
        let Some((serial, pulses)) = &mut self.stuck else { return self.give(Word::Idle) };
        *pulses = pulses.saturating_add(1);
        let is_freed =
            self.table.stuck_sda.is_none_or(|it| it.pulses.is_some_and(|needed| *pulses >= needed));
        if is_freed {
            (self.freed, self.stuck, self.is_bus_free) = (Some(*serial), None, true);
        }
        self.give(if is_freed { Word::Idle } else { Word::Hold });
        self.pulses = self.pulses.saturating_add(1);
        if is_freed {
            self.note_pulses();
        }
    }

    fn note_pulses(&mut self) {
        self.news.note_now(I2cEvent::Stuck { pulses: core::mem::take(&mut self.pulses) });
    }

    pub fn take_answer(&mut self, ask: u8, is_acknowledged: bool, stretch: u32) {
        if ask == self.ask && matches!(self.answer, Answer::Awaited { .. }) {
            self.answer = Answer::Given { is_acknowledged, due: chip::now().wrapping_add(stretch) };
        }
    }

    pub fn take_bytes(&mut self, ask: u8, bytes: &[u8]) {
        let room = self.bytes.get_mut(self.available..self.available.wrapping_add(bytes.len()));
        if let Some(room) = room.filter(|_| ask == self.ask) {
            room.copy_from_slice(bytes);
            self.available += bytes.len();
        }
    }

    fn stalled_for(&self, now: u32) -> u32 {
        if self.news.has_moved.load(Relaxed) { 0 } else { now.wrapping_sub(self.news.moved_at.load(Relaxed)) }
    }

    /// Returns false if a read is under way, or may be about to begin.
    pub fn begin_patch(&mut self, now: u32) -> bool {
        let is_abandoned = self.stalled_for(now) > CLOCK_TIMEOUT;
        let may_patch = is_abandoned || !matches!(self.word, Word::Address | Word::Ack | Word::Send);
        if may_patch {
            self.news.note_now(I2cEvent::Patched);
        }
        may_patch
    }

    /// Does what waits for the bridge or for time. If the clock can be let go, this sets SDA and returns the word to
    /// [`give`](Self::give) once that has settled.
    pub fn poll(&mut self, now: u32) -> Option<Word> {
        let stalled_for = self.stalled_for(now);
        if self.pulses > 0 && self.news.has_room() {
            self.note_pulses();
        }
        if self.is_holding_clock() {
            let word = self.resume(now, stalled_for)?;
            self.wires.pull_sda(self.bits(word) & 1 == 1);
            self.news.moved_at.store(now, Relaxed);
            return Some(word);
        }
        if matches!(self.word, Word::Ack | Word::Send) && stalled_for > CLOCK_TIMEOUT {
            self.news.note(I2cEvent::GaveUp);
            self.let_go();
        } else if let Some(stuck) = self.table.stuck_sda
            && (self.is_bus_free || stalled_for > CLOCK_TIMEOUT)
            && self.stuck.is_none()
            && self.freed != Some(stuck.serial)
            && self.wires.are_high()
        {
            self.wires.pull_sda(true);
            self.stuck = Some((stuck.serial, 0));
            self.news.note_now(I2cEvent::Stuck { pulses: 0 });
        }
        None
    }

    fn resume(&mut self, now: u32, stalled_for: u32) -> Option<Word> {
        let owes_ack = matches!(self.word, Word::Address | Word::Receive);
        match self.answer {
            Answer::Given { due, .. } if !has_come(due, chip::now()) => return None,
            Answer::Given { is_acknowledged: true, .. } => {
                self.answer = Answer::Flowing;
                return if owes_ack { Some(Word::Ack) } else { (self.available > 0).then_some(Word::Send) };
            }
            Answer::Given { is_acknowledged: false, .. } => {}
            Answer::Flowing if self.sent < self.available => return Some(Word::Send),
            Answer::Flowing if stalled_for < ANSWER_TIMEOUT => return None,
            Answer::Awaited { until } if !has_come(until, now) => return None,
            Answer::Flowing | Answer::Awaited { .. } => self.news.note_now(I2cEvent::GaveUp),
        }
        if owes_ack {
            self.news.note(I2cEvent::Nack);
        }
        Some(Word::Idle)
    }
}
