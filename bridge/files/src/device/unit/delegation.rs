//! The messages that a program handles: what it is told of them, and what its answers do.

use std::time::Duration;

use flatbridge_models::program::{
    Delegator, HandlerId, HandlerSpec, Interface, Invocation, Item, ProgramSpec,
};
use flatbridge_models::{Context, Encoding, Frame};

use super::behaviour::span;
use super::{Call, Plan, Unit};
use crate::device::answer::{Action, actions};
use crate::device::description::{Description, Kind, Message, Program, Variable};
use crate::device::layout::{Layout, MatchedFrame};
use crate::device::slot::{Form, Slot, Source};

pub const MAX_KEPT_LEN: usize = 8192;

impl Description {
    /// The program's messages, each with its place among all of them.
    pub fn handlers(&self) -> impl Iterator<Item = (usize, &Message)> {
        self.messages.iter().enumerate().filter(|(_, message)| message.handler.is_some())
    }

    /// A handler's number in the protocol, and its message.
    fn find_handler(&self, id: HandlerId) -> Option<(usize, &Message)> {
        let messages = self.handlers().map(|(_, message)| message);
        messages.enumerate().find(|(_, message)| message.handler.is_some_and(|it| it.id == id))
    }
}

impl Message {
    fn input(&self) -> Option<&Layout> {
        self.request.as_ref().or(self.damaged.as_ref())
    }

    fn arguments(&self) -> impl Iterator<Item = (usize, &Slot)> {
        let slots = self.input().into_iter().flat_map(|layout| layout.slots.iter().enumerate());
        slots.filter(|(_, slot)| slot.is_shown)
    }
}

fn describe(name: &str, kind: &Kind, plain: &'static str) -> Item {
    let (kind, words) = match kind {
        Kind::Real { .. } => (plain, Vec::new()),
        Kind::Count => ("integer", Vec::new()),
        Kind::Flag => ("flag", Vec::new()),
        Kind::Words(words) => ("word", words.iter().map(|word| word.0.clone()).collect()),
    };
    Item { name: name.into(), kind, words, writable: false }
}

fn describe_signal(variable: &Variable) -> Item {
    Item { writable: !variable.is_computed(), ..describe(&variable.name, &variable.kind, "number") }
}

fn describe_field(slot: &Slot) -> Item {
    let is_unscaled = (slot.scale, slot.offset) == (1.0, 0.0);
    let plain = match slot.form {
        Form::Literal(_) | Form::Run { is_text: true, .. } => "text",
        Form::Run { .. } => "bytes",
        Form::Number(bits) if is_unscaled && bits.encoding != Encoding::Float => "integer",
        Form::Hex { .. } if is_unscaled => "integer",
        _ => "number",
    };
    describe(&slot.name, &slot.kind, plain)
}

impl Plan {
    pub fn describe_program(&self, program: &Program) -> ProgramSpec {
        let device = &self.device;
        let messages = || device.handlers().map(|(_, message)| message);
        let handler = |message: &Message| HandlerSpec {
            name: message.name.clone(),
            fields: message.arguments().map(|(_, slot)| describe_field(slot)).collect(),
            replies: message.output().is_some(),
            room: message.output().and_then(Layout::room),
            timer: message.handler.is_some_and(|it| it.is_timer),
        };
        let most_fields = messages().map(|message| message.arguments().count()).max().unwrap_or(0);
        ProgramSpec {
            file: program.file.clone(),
            description: program.text.clone(),
            interface: Interface {
                params: program.params.clone(),
                signals: device.variables.iter().map(describe_signal).collect(),
                vectors: device
                    .arrays
                    .iter()
                    .map(|(name, parts)| (name.clone(), (parts.start, parts.len())))
                    .collect(),
                handlers: messages().map(handler).collect(),
            },
            handlers: messages().filter_map(|message| Some(message.handler?.id)).collect(),
            takes_requests: messages().any(|message| message.input().is_some()),
            max_call_len: 16 + 8 * device.variables.len() + 12 * most_fields + Frame::CAPACITY + MAX_KEPT_LEN,
            timeout: program.timeout,
        }
    }
}

impl Delegator for Unit {
    fn write_call(&self, cx: &Context, handler: HandlerId, frame: &[u8], packet: &mut Vec<u8>) {
        let Some((number, message)) = self.plan.device.find_handler(handler) else { return };
        let word = |value: usize| (value as u16).to_le_bytes();
        packet.extend(word(number));
        packet.extend(cx.now().0.to_le_bytes());
        packet.extend(self.plan.signals.iter().flat_map(|&signal| cx.get(signal).to_le_bytes()));
        if let Some(matched) = message.input().map(|it| MatchedFrame(it, self.plan.protocol.content(frame))) {
            for (slot, _) in message.arguments() {
                let bits = matched.find(slot).unwrap_or_default();
                packet.extend(matched.value(slot).to_le_bytes());
                packet.extend([bits.start / 8, bits.len().div_ceil(8)].into_iter().flat_map(word));
            }
        }
        packet.extend(word(frame.len()));
        packet.extend(frame);
        packet.extend(self.state.kept.iter().flatten());
    }

    fn take_answer<'a>(
        &mut self,
        cx: &mut Context,
        handler: HandlerId,
        frame: &[u8],
        packet: &'a [u8],
    ) -> Result<(), &'a str> {
        let mut call = self.call(cx);
        let Some((_, message)) = call.device.find_handler(handler) else { return Ok(()) };
        actions(packet).try_for_each(|action| call.carry_out(message, frame, action?))?;
        call.review();
        Ok(())
    }

    fn end_write(&mut self, cx: &mut Context) {
        self.call(cx).end_request();
    }

    fn may_call(&self) -> bool {
        let replying = self.plan.device.handlers().filter(|(_, message)| message.answer.is_some());
        self.state.progress.exchange.command.may_become(replying.map(|(_, message)| message))
    }
}

impl Call<'_, '_> {
    /// Returns false if the message is not a program's.
    pub fn delegate(&mut self, message: &Message, frame: &[u8], work: Duration) -> bool {
        let Some(handler) = message.handler else { return false };
        self.cx.call_program(
            Invocation { handler: handler.id, is_request: message.input().is_some(), work },
            frame,
        );
        true
    }

    fn carry_out<'p>(&mut self, message: &Message, frame: &[u8], action: Action<'p>) -> Result<(), &'p str> {
        match action {
            Action::Reply(bytes) => return self.send_returned(message, frame, bytes),
            Action::Set { signal, value } => {
                let variable = self.device.variables.get(signal);
                variable
                    .filter(|it| !it.is_computed())
                    .ok_or("its answer sets a signal that cannot be written")?;
                self.set(signal, value);
            }
            Action::Timer { handler, seconds } => {
                let place = self.device.handlers().nth(handler).map(|(place, _)| place);
                let found = self.plan.handler_timers.iter().find(|it| Some(it.0) == place);
                let &(_, timer) = found.ok_or("its answer sets a timer that it has not declared")?;
                if seconds < 0.0 { self.cx.cancel(timer) } else { self.cx.after(timer, span(seconds)) }
            }
            Action::Keep(bytes) => {
                let kept = self.state.kept.as_mut().filter(|_| bytes.len() <= MAX_KEPT_LEN);
                let kept = kept.ok_or("its state is over 8192 bytes")?;
                kept.clear();
                kept.extend(bytes);
            }
            Action::Unmodelled(what) => self.cx.report_unmodelled(what, None),
            Action::Reboot => self.state.progress.is_rebooting = true,
            Action::Fail(cause) => return Err(cause),
        }
        Ok(())
    }

    fn send_returned(&mut self, message: &Message, frame: &[u8], bytes: &[u8]) -> Result<(), &'static str> {
        const TOO_LONG: &str = "its reply has more bytes than their field takes";
        let layout = message.output().ok_or("it replied to a message that has no reply")?;
        let request = message.input().map(|it| MatchedFrame(it, self.plan.protocol.content(frame)));
        self.settle();
        if !bytes.is_empty() {
            let place = layout.slots.iter().position(|slot| matches!(slot.source, Source::Returned { .. }));
            let content = self.draft(layout, request, bytes);
            let field = place.and_then(|place| MatchedFrame(layout, &content).find(place));
            if layout.room() < Some(bytes.len()) || field.is_none_or(|bits| bits.len() < 8 * bytes.len()) {
                return Err(TOO_LONG);
            }
        }
        let Some(request) = request else {
            self.send_message(message, bytes);
            return Ok(());
        };
        let reply = self.answer(message, request, bytes);
        match self.plan.bus.is_clocked() {
            true => self.hold_reply(message, request, reply),
            false => self.reply(frame, reply),
        }
        Ok(())
    }
}
