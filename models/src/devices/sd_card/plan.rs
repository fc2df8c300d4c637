//! How a front end answers for the card. It foresees each response, which is due within a few bytes. For a block, and for the
//! end of a write, a host waits as long as it takes, so those come from the bridge.

use super::protocol::*;
use super::{Card, IDLE_BYTE, Phase, read_block};
use crate::Context;
use crate::answer_plan::{AnswerPlan, BRANCHES, Check, FIRST, Op, Step};

/// A gap, a token, a block and its CRC.
const PACKET_LEN: usize = BLOCK_LEN + 4;
const COMMAND: u8 = 0x40;

/// The places that change, and the steps of ACMD41 before and once the card is ready.
pub struct Places {
    r1: u32,
    refusal: u32,
    errors: u32,
    token: u32,
    ocr: u32,
    packet: u32,
    /// These two come after the packet, so that they are patched after it.
    has_packet: u32,
    is_free: u32,
    app_branches: u32,
    initialise: [u8; 2],
}

fn entry(table: u32, command: u8) -> u32 {
    table + u32::from(COMMAND | command)
}

/// The rest of a command, and then its response and the step after that. Returns the first step.
fn command(plan: &mut AnswerPlan, response: Step, next: u8) -> u8 {
    let response = plan.add(response.lasting(1, next));
    // A card may still be sending a block meanwhile.
    plan.add(Step::new(Op::Fixed).lasting(COMMAND_LEN - 1, response).checked(Check::Ignored))
}

pub fn build() -> (AnswerPlan, Places) {
    let mut own = AnswerPlan { is_stream: true, ..AnswerPlan::new(IDLE_BYTE) };
    let (plan, fixed) = (&mut own, Step::new(Op::Fixed));
    let [app_branches, one_block, many_blocks] = [0; 3].map(|_| plan.reserve(&[0; 256]));
    let [zero, idle, interface, ocr, packet] =
        [&[0][..], &[r1::IDLE], &[0, 0, 1, 0xAA], &[0; 4], &[IDLE_BYTE; PACKET_LEN]]
            .map(|bytes| plan.reserve(bytes));
    let [r1, refusal, errors, token, has_packet, is_free] = [0; 6].map(|_| plan.reserve(&[0]));
    let response = fixed.replying(r1).checked(Check::Polled);
    plan.steps[usize::from(FIRST)] = fixed.branching(BRANCHES);

    let receive = plan.add(Step::text(packet, PACKET_LEN, FIRST).branching(BRANCHES));
    let await_packet = plan.add(Step::waiting_for(has_packet, receive).branching(BRANCHES));
    let receive_more =
        plan.add(Step::text(packet, PACKET_LEN, plan.steps.len() as u8 + 1).branching(BRANCHES));
    let await_more = plan.add(Step::waiting_for(has_packet, receive_more).branching(BRANCHES));
    let await_free = plan.add(Step::waiting_for(is_free, FIRST).replying(zero));
    let [await_one, await_many] = [one_block, many_blocks].map(|table| plan.add(fixed.branching(table)));
    let [take_one, take_many] = [FIRST, await_many].map(|next| {
        let busy = plan.add(Step::waiting_for(is_free, next).replying(zero));
        let accept = plan.add(fixed.replying(token).lasting(1, busy));
        plan.add(fixed.lasting(BLOCK_LEN + 1, accept))
    });
    let stop = plan.add(fixed.replying(zero).lasting(1, FIRST));

    let powered_up =
        plan.add(fixed.lasting(1, FIRST).branching(BRANCHES).setting(ocr, 0xFF, self::ocr(true)[0]));
    let initialise = [
        command(plan, response, FIRST),
        command(plan, fixed.replying(zero).setting(r1, 0xFF, 0), powered_up),
    ];
    let forget = fixed.lasting(1, FIRST).branching(BRANCHES).setting(
        entry(app_branches, SD_SEND_OP_COND),
        0xFF,
        initialise[0],
    );
    let forget = plan.add(forget);
    let reset = command(plan, fixed.replying(idle).setting(r1, 0xFF, r1::IDLE), forget);
    let illegal = command(plan, fixed.replying(refusal), FIRST);
    let mut respond = |then: Option<Step>, next| {
        let next = then.map_or(next, |step| plan.add(step));
        command(plan, response, next)
    };
    let (plain, packet_follows) = (respond(None, FIRST), respond(None, await_packet));
    let commands = [
        (GO_IDLE_STATE, reset),
        (SEND_OP_COND, initialise[0]),
        (SEND_IF_COND, respond(Some(Step::text(interface, 4, FIRST)), FIRST)),
        (SEND_CSD, packet_follows),
        (SEND_CID, packet_follows),
        (STOP_TRANSMISSION, plain),
        (SEND_STATUS, respond(Some(fixed.replying(errors).lasting(1, FIRST)), FIRST)),
        (SET_BLOCKLEN, plain),
        (READ_SINGLE_BLOCK, packet_follows),
        (READ_MULTIPLE_BLOCK, respond(None, await_more)),
        (WRITE_BLOCK, respond(None, await_one)),
        (WRITE_MULTIPLE_BLOCK, respond(None, await_many)),
        (ERASE_WR_BLK_START, plain),
        (ERASE_WR_BLK_END, plain),
        (ERASE, respond(None, await_free)),
        (APP_CMD, respond(Some(fixed.branching(app_branches)), FIRST)),
        (READ_OCR, respond(Some(Step::text(ocr, 4, FIRST).checked(Check::Polled)), FIRST)),
        (CRC_ON_OFF, plain),
    ];
    let app_commands = [
        (SD_STATUS, respond(Some(fixed.replying(zero).lasting(1, await_packet)), FIRST)),
        (SET_WR_BLK_ERASE_COUNT, plain),
        (SET_CLR_CARD_DETECT, plain),
        (SEND_SCR, packet_follows),
    ];
    for table in [BRANCHES, app_branches, one_block, many_blocks] {
        let own = app_commands.iter().filter(|_| table == app_branches);
        for (command, step) in
            (0..COMMAND).map(|any| (any, illegal)).chain(commands.iter().chain(own).copied())
        {
            plan.bytes[entry(table, command) as usize] = step;
        }
    }
    for (table, token, step) in [
        (one_block, token::START_BLOCK, take_one),
        (many_blocks, token::START_ONE_OF_MANY, take_many),
        (many_blocks, token::STOP_TRAN, stop),
    ] {
        plan.bytes[table as usize + usize::from(token)] = step;
    }
    plan.inexact.push("a response that reports a bad CRC, address or order of commands".into());
    (own, Places { r1, refusal, errors, token, ocr, packet, has_packet, is_free, app_branches, initialise })
}

impl Card {
    pub(super) fn fill(&self, cx: &Context, bytes: &mut [u8]) {
        let (places, state, is_ready) = (&self.places, &self.state, cx.get(self.ready));
        let has_waited = state.initialising_since.is_some_and(|since| cx.now() - since >= self.init_time);
        let (r1, initialise) =
            (if is_ready { 0 } else { r1::IDLE }, places.initialise[usize::from(is_ready || has_waited)]);
        let token = if cx.get(self.write_error) == 0.0 { token::ACCEPTED } else { token::WRITE_ERROR };
        let has_packet = self.next_packet(cx, &mut bytes[places.packet as usize..][..PACKET_LEN]);
        bytes[places.ocr as usize..][..4].copy_from_slice(&ocr(is_ready));
        for (place, byte) in [
            (places.r1, r1),
            (places.refusal, r1 | r1::ILLEGAL_COMMAND),
            (places.errors, state.errors),
            (places.token, token),
            (places.has_packet, has_packet.into()),
            (places.is_free, state.work.is_none().into()),
            (entry(BRANCHES, SEND_OP_COND), initialise),
            (entry(places.app_branches, SD_SEND_OP_COND), initialise),
        ] {
            bytes[place as usize] = byte;
        }
    }

    /// Fills `packet` in if one is what the card sends next.
    fn next_packet(&self, cx: &Context, packet: &mut [u8]) -> bool {
        let (state, mut own) = (&self.state, super::State::default());
        let unsent = match (state.phase, state.output.get(state.output_sent..).unwrap_or_default()) {
            (Phase::SendingMany(block), []) => {
                own.put_block_or_error(read_block(&self.image[0], block, cx.get(self.read_error) != 0.0));
                &own.output
            }
            // A packet follows a response of two or three bytes.
            (Phase::Commands, unsent @ [IDLE_BYTE, token::START_BLOCK | token::ECC_FAILED, ..])
                if matches!(state.output[..state.output_sent], [IDLE_BYTE, 0] | [IDLE_BYTE, 0, 0]) =>
            {
                unsent
            }
            _ => return false,
        };
        packet.fill(IDLE_BYTE);
        packet.iter_mut().zip(unsent).for_each(|(byte, &sent)| *byte = sent);
        true
    }
}
