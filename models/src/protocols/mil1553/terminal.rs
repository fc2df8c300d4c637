//! What every remote terminal does: the status word, mode codes, broadcasts and transfers between terminals.

use alloc::boxed::Box;
use alloc::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{BROADCAST, Burst, Carrier, Command, DecodeData, Mil1553, flag, mode, status, words};
use crate::quantity::RATIO;
use crate::{BusKind, Context, Link, Setup, Signal, Vocabulary};

pub struct Terminal {
    address: u8,
    link: Link,

    service_request: Signal<bool>,
    vector: Signal<u32>,
    synchronizations: Signal<u32>,
    sync_word: Signal<u32>,
    no_response: Signal,
    busy: Signal,
    message_error: Signal,
    word_count: Signal,
    parity: Signal,
    self_test: Signal,
    subsystem: Signal,
}

#[derive(Default, Serialize, Deserialize)]
pub struct TerminalState {
    /// The bits of the status word that the last message left.
    latched_status: u16,
    last_command: u16,
    /// Whether the transmitter is shut down, for bus A and bus B.
    is_shut_down: [bool; 2],
    is_flag_inhibited: bool,
    /// A command to receive, and the command of the terminal that is to send its data.
    pending_transfer: Option<(u16, u16)>,
}

/// A message for a subaddress, which the terminal's owner must [finish](Terminal::finish).
pub struct Transfer<'a> {
    pub command: Command,
    pub data: &'a [u8],
    /// The burst flags of its reply.
    flags: u8,
}

impl Terminal {
    pub fn declare(
        unit: &mut Setup,
        kinds: &[BusKind],
        address: u8,
        decode_data: Box<DecodeData>,
        data_vocabulary: Vocabulary,
    ) -> (Self, Link) {
        let link = unit.link("port", kinds, |_, bus| {
            (
                Arc::new(Mil1553 {
                    carrier: Carrier::of(bus),
                    terminal: address,
                    decode_data,
                    data_vocabulary,
                }),
                Some(address.into()),
            )
        });
        let terminal = Self {
            address,
            link,
            service_request: unit
                .flag("service_request", "That bit of its status. Reading the vector clears it"),
            vector: unit.count("vector", "The word that mode code 16 reads"),
            synchronizations: unit.count("synchronizations", "How often mode code 1 or 17 has come"),
            sync_word: unit.count("sync_word", "The word that came with mode code 17"),
            no_response: unit.failure("no_response", 1.0, RATIO, "Failure: it obeys, but does not answer"),
            busy: unit.failure("busy", 1.0, RATIO, "Failure: it says that it is busy, and moves no data"),
            message_error: unit.failure(
                "message_error",
                1.0,
                RATIO,
                "Failure: it takes each subaddress for illegal",
            ),
            word_count: unit.failure(
                "word_count",
                -1.0,
                RATIO,
                "Failure: it sends this many more data words",
            ),
            parity: unit.failure(
                "parity",
                1.0,
                RATIO,
                "Failure: the last word of each reply has the wrong parity",
            ),
            self_test: unit.failure(
                "self_test",
                1.0,
                RATIO,
                "Failure: the terminal flag, and this built-in test word",
            ),
            subsystem: unit.failure("subsystem", 1.0, RATIO, "Failure: the subsystem flag"),
        };
        unit.settable(terminal.service_request, 0.0..=1.0);
        unit.settable(terminal.vector, 0.0..=65535.0);
        (terminal, link)
    }

    /// Handles mode codes and errors. Returns a message for a subaddress, which the owner must finish.
    pub fn receive<'a>(
        &self,
        state: &mut TerminalState,
        cx: &mut Context,
        frame: &'a [u8],
    ) -> Option<Transfer<'a>> {
        let transfer = self.validate(state, Burst::parse(frame)?)?;
        let code = transfer.command.mode_code();
        let is_legal = code.is_none_or(|code| {
            mode(code).is_some_and(|(_, transmits, may_broadcast)| {
                transmits == transfer.command.transmits()
                    && (may_broadcast || transfer.command.terminal() != BROADCAST)
            })
        });
        if !(is_legal && matches!(code, Some(2 | 18))) {
            state.begin(transfer.command);
        }
        let last_command = state.last_command;
        state.last_command = if is_legal && code == Some(18) { last_command } else { transfer.command.0 };
        match code {
            _ if !is_legal => self.finish(state, cx, transfer, None),
            Some(code) => self.execute_mode_code(state, cx, code, transfer, last_command),
            None if cx.get(self.message_error) != 0.0 => self.finish(state, cx, transfer, None),
            None if transfer.command.transmits() && transfer.command.terminal() == BROADCAST => {
                self.finish(state, cx, transfer, None)
            }
            None if cx.get(self.busy) != 0.0 => self.finish(state, cx, transfer, Some(&[])),
            None => return Some(transfer),
        }
        None
    }

    /// The message that this burst completes, if it is valid and for this terminal.
    fn validate<'a>(&self, state: &mut TerminalState, burst: Burst<'a>) -> Option<Transfer<'a>> {
        let (bus, has_bad_parity) = (burst.flags & flag::BUS_B, burst.has(flag::BAD_PARITY));
        let (command, data, is_valid) = if burst.has(flag::FROM_TERMINAL) {
            let is_sender = |pending_transfer: &mut (u16, u16)| {
                Command(pending_transfer.1).terminal() == Command(burst.first()).terminal()
            };
            (Command(state.pending_transfer.take_if(is_sender)?.0), burst.data(), true)
        } else {
            // A command with the wrong parity is no command.
            let commands = burst.commands().take(burst.words().len() - usize::from(has_bad_parity));
            let mut commands = commands.enumerate().filter(|(_, command)| command.reaches(self.address));
            // The controller has moved on, even if it is to another terminal.
            state.pending_transfer = None;
            let (first, second) = (commands.next()?, commands.next());
            match (second.unwrap_or(first), burst.commands().nth(1)) {
                ((0, command), Some(sender)) if !command.transmits() => {
                    state.begin(command);
                    // The error bit stays set if the data never come.
                    state.latched_status |= status::MESSAGE_ERROR;
                    (state.last_command, state.pending_transfer) = (command.0, Some((command.0, sender.0)));
                    return None;
                }
                ((place, command), Some(_)) => {
                    let transfer = Transfer { command, data: &[], flags: bus | flag::BETWEEN_TERMINALS };
                    if place == 1 && command.transmits() && burst.words().len() == 2 {
                        return Some(transfer);
                    }
                    (command, burst.data(), false)
                }
                ((_, command), None) => (command, burst.data(), true),
            }
        };
        let count = if command.transmits() { 0 } else { command.count() };
        if !is_valid || has_bad_parity || data.len() != 2 * count {
            state.begin(command);
            (state.latched_status, state.last_command) =
                (state.latched_status | status::MESSAGE_ERROR, command.0);
            return None;
        }
        Some(Transfer { command, data, flags: bus })
    }

    fn execute_mode_code(
        &self,
        state: &mut TerminalState,
        cx: &mut Context,
        code: u8,
        transfer: Transfer,
        last_command: u16,
    ) {
        let (given, this_bus) =
            (words(transfer.data).next().unwrap_or(0), usize::from(transfer.flags & flag::BUS_B != 0));
        let mut word = None;
        match code {
            16 | 17 | 19 if cx.get(self.busy) != 0.0 => {}
            1 | 17 => {
                cx.set(self.synchronizations, cx.get(self.synchronizations).wrapping_add(1));
                cx.set(self.sync_word, if code == 17 { given.into() } else { cx.get(self.sync_word) });
            }
            4 | 5 => state.is_shut_down[1 - this_bus] = code == 4,
            20 | 21 if usize::from(given) == 1 - this_bus => state.is_shut_down[1 - this_bus] = code == 20,
            6 | 7 => state.is_flag_inhibited = code == 6,
            16 => {
                word = Some(cx.reported(self.vector) as u16);
                cx.set(self.service_request, false);
            }
            18 => word = Some(last_command),
            19 => word = Some(cx.get(self.self_test) as u16),
            _ => {}
        }
        let word = word.map(u16::to_be_bytes);
        self.finish(state, cx, transfer, Some(word.as_ref().map_or(&[], |word| word)));
        if code == 8 {
            (state.is_shut_down, state.is_flag_inhibited) = Default::default();
        }
    }

    /// Replies with the status word and `data`. `None` replies as to an illegal command.
    pub fn finish(
        &self,
        state: &mut TerminalState,
        cx: &mut Context,
        transfer: Transfer,
        data: Option<&[u8]>,
    ) {
        state.latched_status |= if data.is_none() { status::MESSAGE_ERROR } else { 0 };
        let is_shut_down = state.is_shut_down[usize::from(transfer.flags & flag::BUS_B != 0)];
        if transfer.command.terminal() == BROADCAST || is_shut_down || cx.get(self.no_response) != 0.0 {
            return;
        }
        let bits = [
            (status::SERVICE_REQUEST, cx.reported(self.service_request)),
            (status::BUSY, cx.get(self.busy) != 0.0),
            (status::SUBSYSTEM_FLAG, cx.get(self.subsystem) != 0.0),
            (status::TERMINAL_FLAG, cx.get(self.self_test) != 0.0 && !state.is_flag_inhibited),
        ];
        let status = bits
            .iter()
            .filter(|bit| bit.1)
            .fold(u16::from(self.address) << 11 | state.latched_status, |all, bit| all | bit.0);
        let data = words(data.unwrap_or_default());
        let count = (data.len() as f64 + if data.len() > 0 { cx.get(self.word_count) } else { 0.0 }) as usize;
        let parity = if cx.get(self.parity) != 0.0 { flag::BAD_PARITY } else { 0 };
        let words = [status].into_iter().chain(data.chain(core::iter::repeat(0)).take(count));
        cx.reply(self.link, &Burst::write(transfer.flags | flag::FROM_TERMINAL | parity, words));
    }
}

impl TerminalState {
    fn begin(&mut self, command: Command) {
        self.latched_status = if command.terminal() == BROADCAST { status::BROADCAST_RECEIVED } else { 0 };
    }
}
