//! A high-capacity SD card in SPI mode, whose blocks are an image file.
//!
//! ```text
//!          CMD0            ACMD41
//! SD mode ──────► idle ─────────────► ready ── CMD17, CMD18 ─► sends blocks
//!                  ▲                    │ ──── CMD24, CMD25 ─► takes a block ─► busy ─► ...
//!                  └─────── CMD0 ───────┘
//! ```
//!
//! It keeps its place while it is deselected, since some drivers release chip select between a command and its response.

mod plan;
mod protocol;

use core::ops::Range;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use self::protocol::*;
use crate::answer_plan::AnswerPlan;
use crate::protocols::clocked::{Clocked, Layout};
use crate::quantity::{DATA_SIZE, RATIO};
use crate::{
    BusKind, Context, Link, Memory, Model, Setup, Signal, Snapshot, SpinWatch, Target, Time, Timer, Transfer,
};

const MAX_SIZE: usize = 128 << 20;
const BLOCKS_PER_PAGE: usize = Memory::PAGE / BLOCK_LEN;
/// The blocks that an erase clears in each `write_time`, so that no one call takes long.
const ERASE_STEP: usize = 128;
const BUSY_POWER: f64 = 0.1;
/// What the card sends while it has nothing to say, and before each response and block.
const IDLE_BYTE: u8 = 0xFF;

pub struct Card {
    serial_number: u32,
    init_time: Duration,
    write_time: Duration,
    timer: Timer,
    places: plan::Places,

    ready: Signal<bool>,
    busy: Signal<bool>,
    blocks_written: Signal<u32>,
    read_error: Signal,
    write_error: Signal,

    image: [Memory; 1],
    state: State,
}

/// The transfer of blocks that is under way, with the number of the next.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
enum Phase {
    #[default]
    Commands,
    SendingMany(usize),
    AwaitingBlock {
        block: usize,
        is_one_of_many: bool,
    },
    TakingBlock {
        block: usize,
        is_one_of_many: bool,
    },
}

/// What keeps the card busy.
#[derive(Serialize, Deserialize)]
enum Work {
    /// Of `State::block`.
    Program {
        block: usize,
        since: Time,
    },
    Erase(Range<usize>),
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    is_in_spi_mode: bool,
    has_had_if_cond: bool,
    initialising_since: Option<Time>,
    checks_crc: bool,
    is_app_command: bool,
    /// R2's second byte, until it is read.
    errors: u8,
    erase_range: [Option<usize>; 2],

    phase: Phase,
    work: Option<Work>,
    command: heapless::Vec<u8, COMMAND_LEN>,
    /// The block that is coming in or being programmed, with its CRC.
    block: heapless::Vec<u8, { BLOCK_LEN + 2 }>,
    output: heapless::Vec<u8, { BLOCK_LEN + 8 }>,
    output_sent: usize,
    spin_watch: SpinWatch,
}

pub fn build(unit: &mut Setup) -> Card {
    let layout = Layout::Commands { changes: |_| false, decode, declare };
    unit.link("port", &[BusKind::Spi], |params, bus| Clocked::read(params, bus.kind, layout, ""));
    unit.electrical("1 ms", "0 s", "1 mW");
    unit.reports(&[]);
    unit.memory_file();
    let p = &mut *unit.params;
    let sizes = SIZE_UNIT as f64..=MAX_SIZE as f64;
    let size =
        p.quantity("size", "8 MiB", DATA_SIZE, sizes, "Its capacity, in steps of 512 KiB up to 128 MiB")
            as usize;
    if !size.is_multiple_of(SIZE_UNIT) {
        p.reject("size", "a card's size goes in steps of 512 KiB", "write it like \"32 MiB\"");
    }
    Card {
        serial_number: p.integer("serial_number", "1", 0..=u32::MAX.into(), "What its CID gives") as u32,
        init_time: p.duration("init_time", "20 ms", "From the first ACMD41 until it is ready"),
        write_time: p.duration("write_time", "1 ms", "How long it is busy with a block"),
        timer: unit.timer(),
        places: plan::build().1,

        ready: unit.flag("ready", "Whether it has been initialised"),
        busy: unit.flag("busy", "Whether it is programming or erasing"),
        blocks_written: unit.count("blocks_written", "Blocks programmed in this run"),
        read_error: unit.failure("read_error", 1.0, RATIO, "Failure: each read gives an error token"),
        write_error: unit.failure("write_error", 1.0, RATIO, "Failure: each block is rejected"),
        image: [Memory::new("", b"", 0, size / Memory::PAGE)],
        state: State::default(),
    }
}

impl State {
    fn clear_output(&mut self) {
        self.output.clear();
        self.output_sent = 0;
    }

    fn put(&mut self, bytes: &[u8]) {
        self.output.extend_from_slice(bytes).ok();
    }

    fn put_block(&mut self, block: &[u8]) {
        for part in [&[IDLE_BYTE, token::START_BLOCK], block, &crc16(block)] {
            self.put(part);
        }
    }

    fn put_block_or_error(&mut self, read: Result<&[u8], (u8, u8)>) {
        match read {
            Ok(block) => self.put_block(block),
            Err((token, error)) => {
                self.errors |= error;
                self.put(&[IDLE_BYTE, token]);
            }
        }
    }
}

/// A block, or else an error token and the error's bit in R2.
fn read_block(image: &Memory, block: usize, is_failing: bool) -> Result<&[u8], (u8, u8)> {
    let bytes = image.bytes().chunks(BLOCK_LEN).nth(block).ok_or((token::OUT_OF_RANGE, 0))?;
    if is_failing { Err((token::ECC_FAILED, r2::CARD_ECC_FAILED)) } else { Ok(bytes) }
}

impl Card {
    fn block_count(&self) -> usize {
        self.image[0].size / BLOCK_LEN
    }

    fn block_mut(&mut self, block: usize) -> &mut [u8] {
        let page = self.image[0].page_mut(block / BLOCKS_PER_PAGE);
        page.chunks_mut(BLOCK_LEN).nth(block % BLOCKS_PER_PAGE).unwrap_or_default()
    }

    /// Queues a block, or an error token. Returns whether it was the block.
    fn send_block(&mut self, cx: &Context, block: usize) -> bool {
        let read = read_block(&self.image[0], block, cx.get(self.read_error) != 0.0);
        self.state.put_block_or_error(read);
        read.is_ok()
    }

    fn respond(&mut self, cx: &Context, errors: u8, rest: &[u8]) {
        let idle = if cx.get(self.ready) { 0 } else { r1::IDLE };
        self.state.put(&[IDLE_BYTE, errors | idle]);
        self.state.put(rest);
    }

    fn respond_with_register(&mut self, cx: &Context, status: &[u8], register: &[u8]) {
        self.respond(cx, 0, status);
        self.state.put_block(register);
    }

    fn take_command(&mut self, cx: &mut Context, [first, a, b, c, d, crc]: [u8; COMMAND_LEN]) {
        let (command, argument) = (first & 0x3F, u32::from_be_bytes([a, b, c, d]));
        let is_intact = crc == crc7(&[first, a, b, c, d]);
        // In SD mode it answers on another pin.
        let enters_spi_mode = command == GO_IDLE_STATE && is_intact;
        if !self.state.is_in_spi_mode && !enters_spi_mode {
            return;
        }
        self.state.clear_output();
        self.state.phase = Phase::Commands;
        let is_app_command = core::mem::take(&mut self.state.is_app_command);
        if !is_intact && (self.state.checks_crc || command == SEND_IF_COND) {
            return self.respond(cx, r1::COM_CRC_ERROR, &[]);
        }
        match (command, is_app_command) {
            (GO_IDLE_STATE, _) => {
                self.state = State { is_in_spi_mode: true, ..State::default() };
                cx.set(self.ready, false);
                self.respond(cx, 0, &[]);
            }
            (SEND_IF_COND, _) if !cx.get(self.ready) => {
                // It works only in the first range of voltages.
                self.state.has_had_if_cond = c & 0x0F == 1;
                self.respond(cx, 0, &[0, 0, self.state.has_had_if_cond.into(), d]);
            }
            (SEND_OP_COND, _) | (SD_SEND_OP_COND, true) => self.initialise(cx, argument),
            (APP_CMD, _) => {
                self.state.is_app_command = true;
                self.respond(cx, 0, &[]);
            }
            (READ_OCR, _) => self.respond(cx, 0, &ocr(cx.get(self.ready))),
            (CRC_ON_OFF, _) => {
                self.state.checks_crc = argument & 1 != 0;
                self.respond(cx, 0, &[]);
            }
            _ if cx.get(self.ready) => self.execute(cx, command, is_app_command, argument as usize),
            _ => self.respond(cx, r1::ILLEGAL_COMMAND, &[]),
        }
    }

    /// A high-capacity card never gets ready for a host that does not say that it knows such cards.
    fn initialise(&mut self, cx: &mut Context, argument: u32) {
        if self.state.has_had_if_cond && argument & HOST_CAPACITY_SUPPORT != 0 {
            let since = *self.state.initialising_since.get_or_insert(cx.now());
            if cx.now() - since >= self.init_time || self.state.spin_watch.is_spinning(cx) {
                cx.set(self.ready, true);
            }
        }
        self.respond(cx, 0, &[]);
    }

    /// The commands of a card that is ready.
    fn execute(&mut self, cx: &mut Context, command: u8, is_app_command: bool, argument: usize) {
        let has_address = matches!(
            command,
            READ_SINGLE_BLOCK
                | READ_MULTIPLE_BLOCK
                | WRITE_BLOCK
                | WRITE_MULTIPLE_BLOCK
                | ERASE_WR_BLK_START
                | ERASE_WR_BLK_END
        );
        if has_address && argument >= self.block_count() {
            return self.respond(cx, r1::PARAMETER_ERROR, &[]);
        }
        match (command, is_app_command) {
            (SEND_CSD, _) => self.respond_with_register(cx, &[], &csd(self.image[0].size)),
            (SEND_CID, _) => self.respond_with_register(cx, &[], &cid(self.serial_number)),
            (SEND_SCR, true) => self.respond_with_register(cx, &[], &SCR),
            (SD_STATUS, true) => self.respond_with_register(cx, &[0], &[0; 64]),
            (SEND_STATUS, false) => {
                let errors = core::mem::take(&mut self.state.errors);
                self.respond(cx, 0, &[errors]);
            }
            // A high-capacity card's blocks keep their length whatever is set, and the count is only a hint.
            (SET_BLOCKLEN, _) if argument > BLOCK_LEN => self.respond(cx, r1::PARAMETER_ERROR, &[]),
            (SET_BLOCKLEN | STOP_TRANSMISSION, _) | (SET_WR_BLK_ERASE_COUNT, true) => {
                self.respond(cx, 0, &[])
            }
            (SET_CLR_CARD_DETECT, true) => {
                cx.report_unmodelled("the pull-up for card detection", None);
                self.respond(cx, 0, &[]);
            }
            (READ_SINGLE_BLOCK, _) => {
                self.respond(cx, 0, &[]);
                self.send_block(cx, argument);
            }
            (READ_MULTIPLE_BLOCK, _) => {
                self.state.phase = Phase::SendingMany(argument);
                self.respond(cx, 0, &[]);
            }
            (WRITE_BLOCK | WRITE_MULTIPLE_BLOCK, _) => {
                self.state.phase =
                    Phase::AwaitingBlock { block: argument, is_one_of_many: command != WRITE_BLOCK };
                self.respond(cx, 0, &[]);
            }
            (ERASE_WR_BLK_START | ERASE_WR_BLK_END, _) => {
                self.state.erase_range[usize::from(command == ERASE_WR_BLK_END)] = Some(argument);
                self.respond(cx, 0, &[]);
            }
            (ERASE, _) => match core::mem::take(&mut self.state.erase_range) {
                [Some(first), Some(last)] if first <= last => {
                    self.begin(cx, Some(Work::Erase(first..last + 1)));
                    self.respond(cx, 0, &[]);
                }
                _ => self.respond(cx, r1::ERASE_SEQUENCE_ERROR, &[]),
            },
            _ => self.respond(cx, r1::ILLEGAL_COMMAND, &[]),
        }
    }

    /// A block has come in whole.
    fn take_block(&mut self, cx: &mut Context, block: usize, is_one_of_many: bool) {
        let (data, crc) = self.state.block.split_at(BLOCK_LEN);
        let (token, error) = match () {
            () if self.state.checks_crc && *crc != crc16(data) => (token::CRC_ERROR, 0),
            () if block >= self.block_count() => (token::WRITE_ERROR, r2::OUT_OF_RANGE),
            () if cx.get(self.write_error) != 0.0 => (token::WRITE_ERROR, r2::ERROR),
            () => (token::ACCEPTED, 0),
        };
        self.state.errors |= error;
        self.state.clear_output();
        self.state.put(&[token]);
        let next = block + usize::from(token == token::ACCEPTED);
        self.state.phase = if is_one_of_many {
            Phase::AwaitingBlock { block: next, is_one_of_many }
        } else {
            Phase::Commands
        };
        if token == token::ACCEPTED {
            self.begin(cx, Some(Work::Program { block, since: cx.now() }));
        }
    }

    fn begin(&mut self, cx: &mut Context, work: Option<Work>) {
        cx.set(self.busy, work.is_some());
        cx.draw(if work.is_some() { BUSY_POWER } else { 0.0 });
        match work {
            Some(_) => cx.after(self.timer, self.write_time),
            None => cx.cancel(self.timer),
        }
        self.state.work = work;
    }

    /// Stores the first `length` bytes of the block that came in.
    fn program(&mut self, block: usize, length: usize) {
        let data = core::mem::take(&mut self.state.block);
        for (cell, byte) in self.block_mut(block).iter_mut().zip(data).take(length) {
            *cell = byte;
        }
    }

    fn erase(&mut self, block: usize) {
        // A page that was never used stays out of checkpoints.
        let is_used = |bytes: &[u8]| bytes.iter().any(|&byte| byte != 0);
        if self.image[0].bytes().chunks(BLOCK_LEN).nth(block).is_some_and(is_used) {
            self.block_mut(block).fill(0);
        }
    }
}

impl Model for Card {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.state
    }

    fn memories(&mut self) -> &mut [Memory] {
        &mut self.image
    }

    fn halt(&mut self, cx: &mut Context) {
        if let Some(Work::Program { block, since }) = self.state.work {
            let share = (cx.now() - since).div_duration_f64(self.write_time);
            self.program(block, (share * BLOCK_LEN as f64) as usize);
        }
        self.state = State::default();
        cx.set(self.ready, false);
        cx.set(self.busy, false);
    }

    fn timer(&mut self, cx: &mut Context, _: Timer) {
        let rest = match self.state.work.take() {
            Some(Work::Program { block, .. }) => {
                self.program(block, BLOCK_LEN);
                cx.set(self.blocks_written, cx.get(self.blocks_written).saturating_add(1));
                None
            }
            Some(Work::Erase(mut blocks)) => {
                for block in blocks.by_ref().take(ERASE_STEP) {
                    self.erase(block);
                }
                (!blocks.is_empty()).then_some(Work::Erase(blocks))
            }
            None => None,
        };
        self.begin(cx, rest);
    }

    fn target(&mut self) -> Option<&mut dyn Target> {
        Some(self)
    }

    fn answer_plan(&self) -> Option<AnswerPlan> {
        Some(plan::build().0)
    }

    fn fill_plan(&self, cx: &Context, bytes: &mut [u8]) {
        self.fill(cx, bytes);
    }
}

impl Target for Card {
    fn select(&mut self, _: &mut Context, _: Link, _: u32, _: Transfer) -> bool {
        true
    }

    fn read(&mut self, cx: &mut Context) -> u8 {
        if let Phase::SendingMany(block) = self.state.phase
            && self.state.output_sent >= self.state.output.len()
        {
            self.state.clear_output();
            let goes_on = self.send_block(cx, block);
            self.state.phase = if goes_on { Phase::SendingMany(block + 1) } else { Phase::Commands };
        }
        if let Some(&byte) = self.state.output.get(self.state.output_sent) {
            self.state.output_sent += 1;
            return byte;
        }
        if self.state.work.is_none() {
            return IDLE_BYTE;
        }
        if self.state.spin_watch.is_spinning(cx) {
            self.timer(cx, self.timer);
        }
        0
    }

    fn write(&mut self, cx: &mut Context, byte: u8) -> bool {
        let state = &mut self.state;
        match state.phase {
            _ if state.work.is_some() => {}
            Phase::TakingBlock { block, is_one_of_many } => {
                state.block.push(byte).ok();
                if state.block.is_full() {
                    self.take_block(cx, block, is_one_of_many);
                }
            }
            _ if !state.command.is_empty() || begins_command(byte) => {
                state.command.push(byte).ok();
                if let Ok(command) = state.command[..].try_into() {
                    state.command.clear();
                    self.take_command(cx, command);
                }
            }
            Phase::AwaitingBlock { block, is_one_of_many } => match (byte, is_one_of_many) {
                (token::START_BLOCK, false) | (token::START_ONE_OF_MANY, true) => {
                    state.block.clear();
                    state.phase = Phase::TakingBlock { block, is_one_of_many };
                }
                (token::STOP_TRAN, true) => {
                    state.phase = Phase::Commands;
                    state.clear_output();
                    // One byte later it is busy, but only briefly, since each block is stored already.
                    state.put(&[IDLE_BYTE, 0]);
                }
                _ => {}
            },
            Phase::Commands | Phase::SendingMany(_) => {}
        }
        true
    }

    fn deselect(&mut self, _: &mut Context) {
        self.state.command.clear();
    }
}
