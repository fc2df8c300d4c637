//! The answer plan of a device file on SPI, worked out from its registers or its messages.

use flatbridge_models::answer_plan::{AnswerPlan, Check, IDLE, Op, REPLIES, Step};
use flatbridge_models::{BusKind, Context};

use super::{NO_REQUEST, Unit, Values};
use crate::device::buffer::BufferKind;
use crate::device::description::Message;
use crate::device::expression::Leaf;
use crate::device::layout::{Layout, MatchedFrame, Mismatch};
use crate::device::registers::{Access, Lookup, Register};
use crate::device::slot::{Source, Window};

/// How much is worked out ahead of a reply whose length is not known, and of a read that does not just count up.
const LOOK_AHEAD: usize = 64;

impl Unit {
    pub(super) fn plan_answers(&self) -> Option<AnswerPlan> {
        let mut plan = match self.plan.has_registers() {
            _ if self.plan.bus != BusKind::Spi => return None,
            true => self.plan_registers()?,
            false => self.plan_messages(),
        };
        plan.rehearse(&[], IDLE, 1);
        Some(plan)
    }

    /// The number of addresses, if each is one byte and the first byte's low bits are the address.
    fn linear_size(&self) -> Option<usize> {
        let map = &self.plan.device.registers;
        let address_of = |command: u8| map.head(BusKind::Spi, &[command]).map(|head| head.at);
        let size = address_of(0xFF)? + 1;
        let is_linear = (0..=0xFF).all(|command| address_of(command) == Some(usize::from(command) % size));
        (is_linear && map.width == 1 && size.is_power_of_two() && size >= 4).then_some(size)
    }

    fn plan_registers(&self) -> Option<AnswerPlan> {
        let map = Some(&self.plan.device.registers).filter(|map| map.pointer == 1)?;
        let heads: Vec<_> = (0..=0xFF)
            .filter_map(|command| {
                map.head(BusKind::Spi, &[command]).map(|head| (command, head.at, head.is_read))
            })
            .collect();
        let commands = |is_read: bool, fits: &dyn Fn(&Register) -> bool| -> Vec<u8> {
            let has_one = |at: usize| map.overlapping(at * map.width).any(|it| fits(it.1));
            heads
                .iter()
                .filter(|&&(_, at, reads)| reads == is_read && has_one(at))
                .map(|head| head.0)
                .collect()
        };
        let Some(size) = self.linear_size() else {
            let mut plan = AnswerPlan::new(0);
            for command in commands(true, &|_| true) {
                let has_effect = commands(true, &Register::is_changed_by_reading).contains(&command);
                plan_read(&mut plan, command, has_effect);
            }
            plan.inexact.push(format!(
                "a register that is read back at once, one that the file does not have, and a burst of more than {LOOK_AHEAD} bytes"
            ));
            return Some(plan);
        };
        let mut plan =
            AnswerPlan::of_registers(0, size, heads.iter().filter(|head| head.2).map(|head| head.0));
        let unknown = heads.iter().filter(|&&(_, at, reads)| !reads && map.overlapping(at).next().is_none());
        let kept = unknown.filter(|_| map.undeclared.is_some()).map(|head| head.0);
        plan.on(
            kept.chain(commands(false, &|it| it.access == Access::ReadWrite)),
            plan.register_write(Op::Write),
        );
        plan.on(commands(false, &|it| it.access == Access::WriteOneToClear), plan.register_write(Op::Clear));
        plan.on(
            commands(true, &Register::is_changed_by_reading),
            plan.register_read().checked(Check::Exact).changing(),
        );
        let is_irregular = |it: &Register| it.pops() || it.next.is_some() || it.increment.is_some();
        for command in commands(true, &is_irregular) {
            plan_read(&mut plan, command, true);
        }
        let mut irregular: Vec<&str> =
            map.all.iter().filter(|it| is_irregular(it)).map(|it| &*it.name).collect();
        irregular.dedup();
        if !irregular.is_empty() {
            let names = irregular.join(", ");
            plan.inexact
                .push(format!("a burst that runs into {names}, or reads more than {LOOK_AHEAD} bytes there"));
        }
        plan.inexact.push("a write that is read back at once, where the unit does not keep every bit".into());
        let mut names: Vec<&str> =
            map.all.iter().filter(|it| it.is_changed_by_reading()).map(|it| &*it.name).collect();
        names.dedup();
        if !names.is_empty() {
            plan.inexact.push(format!(
                "reads that closely follow one of {}, which changes the unit",
                names.join(", ")
            ));
        }
        if map.increment.is_some() || map.all.iter().any(|it| it.guard.is_some()) {
            plan.inexact.push(
                "reads just after a change of bank, and bursts while the address does not count up".into(),
            );
        }
        Some(plan)
    }

    pub(super) fn fill_registers(&self, cx: &Context, bytes: &mut [u8]) {
        let (map, size) =
            (&self.plan.device.registers, *self.plan.linear_size.get_or_init(|| self.linear_size()));
        let Some(size) = size.filter(|_| self.plan.has_registers()) else { return };
        let read = &|leaf| self.plan.read(&self.state, cx, Values::Reported, NO_REQUEST, leaf);
        for piece in
            map.pieces(0, size, Lookup { is_write: false, holds: &|guard| guard.evaluate(read) != 0.0 })
        {
            self.plan.peek(&piece, read, &mut bytes[REPLIES as usize..]);
        }
    }

    fn plan_messages(&self) -> AnswerPlan {
        let (mut plan, mut guessed) = (AnswerPlan::new(0xFF), Vec::new());
        let messages = self.plan.device.messages.iter().filter(|message| !message.is_fallback);
        let fallbacks = self.plan.device.messages.iter().filter(|it| it.is_fallback && it.answer.is_some());
        plan.inexact
            .extend(fallbacks.map(|it| format!("{}, since the reply of a fallback is not planned", it.name)));
        for command in 0..=0xFF {
            let begins_so = |request: &Layout| request.walk(&[command], |_, _| {}) != Err(Mismatch::Wrong);
            let mut fitting =
                messages.clone().filter_map(|it| Some((it, it.request.as_ref().filter(|it| begins_so(it))?)));
            let Some((message, request)) =
                fitting.clone().find(|it| it.0.answer.is_some()).or(fitting.clone().next())
            else {
                continue;
            };
            let mut head = request.write(&|_| 0.0, None).to_vec();
            head.resize(head.len().max(1), 0);
            head[0] = command;
            if self.plan_memory(&mut plan, (message, request), &head) {
                continue;
            }
            let Some(answer) = &message.answer else { continue };
            let length = answer.length().filter(|_| answer.stream().is_none()).unwrap_or(LOOK_AHEAD);
            let has_effect = message.changes_the_unit() || answer.has_counter() || answer.stream().is_some();
            let check = if has_effect { Check::Exact } else { Check::Ageing };
            let step = plan.on_request(&head, length + self.plan.device.format.tail_length() + 1, check);
            plan.steps[usize::from(step)].node.changes = has_effect;
            let is_open =
                request.slots.iter().any(|slot| matches!(slot.source, Source::Free(_) | Source::Signal(_)));
            if (is_open || answer.stream().is_some() || fitting.nth(1).is_some())
                && !guessed.contains(&&*message.name)
            {
                guessed.push(&message.name);
            }
        }
        if !guessed.is_empty() {
            plan.inexact
                .push(format!("{}: {LOOK_AHEAD} bytes at most, for a request of zeros", guessed.join(", ")));
        }
        plan.inexact.push("a reply that depends on the command just before it".into());
        plan
    }

    /// Plans a message that is a command, an address, any dummy bytes and then a memory's bytes. Returns false for any other.
    fn plan_memory(
        &self,
        plan: &mut AnswerPlan,
        (message, request): (&Message, &Layout),
        head: &[u8],
    ) -> bool {
        let (window, data) = match (&message.answer, request.stream()) {
            (None, Some(window)) => (Some(window), Step::new(Op::Write).changing()),
            (Some(answer), None) if answer.slots.len() == 1 => (answer.stream(), Step::new(Op::Read)),
            _ => return false,
        };
        let Some(window @ &Window { buffer, .. }) = window else { return false };
        let (size, kind) = (self.plan.device.buffers[buffer].size, self.plan.device.buffers[buffer].kind);
        // The window must start where the bytes after the command say, most significant first.
        let probe: Vec<u8> = [head[0]].into_iter().chain(1..).take(head.len()).collect();
        let start = window.start(&|leaf| {
            if let Leaf::Field(field) = leaf { MatchedFrame(request, &probe).value(field) } else { 0.0 }
        });
        let number =
            |length: usize| probe[1..=length].iter().fold(0, |number, &byte| number << 8 | usize::from(byte));
        let address_len = (1..head.len().min(5)).find(|&length| start == Some(number(length)));
        let address_len =
            address_len.filter(|_| kind == BufferKind::Memory && size.is_power_of_two() && size >= 4);
        address_len
            .map(|length| {
                plan.on_address(head[0], (length, head.len() - 1 - length), data.in_memory(buffer, size))
            })
            .is_some()
    }
}

fn plan_read(plan: &mut AnswerPlan, command: u8, has_effect: bool) {
    let is_linear = plan.steps[0].node.mask != 0xFF;
    let step = plan.on_request(&[command], LOOK_AHEAD, if has_effect { Check::Exact } else { Check::Ageing });
    plan.steps[usize::from(step)].node.changes = has_effect;
    // In a linear map the first reply is the register itself.
    if let Some(source) = plan.sources.last_mut().filter(|_| is_linear) {
        source.copies.pop();
    }
}
