//! Compiles `[program]`, and what makes a message a program's.

use std::time::Duration;

use flatbridge_models::program::{HandlerId, ParamValue};
use flatbridge_models::{Bits, Params};

use super::Compiler;
use crate::Table;
use crate::device::description::{Handler, Message, Program};
use crate::device::slot::{Form, Slot, Source};

const ID: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);

impl Compiler<'_> {
    /// Comes after the signals and the parameters.
    pub(super) fn read_program(&mut self, file: &str, params: &mut Params) {
        let table = self.section(self.root, "program");
        self.allow(table, &["protocol", "borrows", "writes", "digest"]);
        for name in self.list(table, "writes") {
            let device = &mut self.scope.description;
            let one = device.find(&name.text).map(|signal| signal..signal + 1);
            for signal in device.array(&name.text).or(one).into_iter().flatten() {
                // A computed one is refused when it is written, where the program can say which line did that.
                device.mark_written(signal).ok();
            }
        }
        let numbers =
            self.scope.constants.iter().map(|(key, value)| (key.clone(), ParamValue::Number(*value)));
        let lists =
            self.scope.lists.iter().map(|(key, list)| (key.clone(), ParamValue::Numbers(list.clone())));
        let texts = self.texts.iter().map(|(key, text)| (key.clone(), ParamValue::Text(text.clone())));
        let timeout =
            params.duration("model_timeout", "10 s", "The wall time that its program may take over one call");
        if timeout < Duration::from_millis(1) {
            params.reject("model_timeout", "no program can answer that soon", "give it at least 1 ms");
        }
        self.scope.description.program = Some(Program {
            file: file.into(),
            text: self.diagnostics.source.text.clone(),
            params: numbers.chain(lists).chain(texts).collect(),
            timeout,
        });
    }

    /// Reads `call`, and notes which fields of the answer count the program's bytes.
    pub(super) fn read_handler(&mut self, table: &Table) -> Option<Handler> {
        let is_timer = self.choice(table, "call", &[("true", false), ("instead", false), ("timer", true)]);
        let fields = table.list("reply").iter().chain(table.list("send"));
        let counter = |field: &str| {
            let (_, form) = field.split_once(':')?;
            let count = form.trim().strip_prefix("bytes[").or(form.trim().strip_prefix("text["))?;
            Some(count.strip_suffix(']')?.trim().to_lowercase())
        };
        self.returned_counts = is_timer.map(|_| fields.filter_map(|field| counter(&field.text)).collect());
        if is_timer == Some(true) && ["request", "damaged", "every"].iter().any(|key| table.has(key)) {
            self.reject(table, "call", "a timer runs only when it is set", "remove `request` and `every`");
        }
        Some(Handler { id: HandlerId(ID.checksum(table.name.as_bytes())), is_timer: is_timer? })
    }

    /// The source of a field that nothing else fills, if the program does.
    pub(super) fn returned_source(&self, slot: &Slot) -> Option<Source> {
        let counts = self.returned_counts.as_ref().filter(|_| slot.is_shown)?;
        match slot.form {
            Form::Run { item: Bits::BYTE, .. } => {
                Some(Source::Returned { room: flatbridge_models::Frame::CAPACITY })
            }
            Form::Number(_) if counts.contains(&slot.name.to_lowercase()) => Some(Source::ReturnedCount),
            _ => None,
        }
    }

    pub(super) fn check_handler(&mut self, table: &Table, message: &Message) {
        let slots = message.output().into_iter().flat_map(|layout| &layout.slots);
        if slots.filter(|slot| matches!(slot.source, Source::Returned { .. })).count() > 1 {
            self.reject(
                table,
                "call",
                "two fields of bytes have no value",
                "make them one, or fill one with `=`",
            );
        } else if message.request.as_ref().is_some_and(|layout| layout.stream().is_some()) {
            let cause = "this request streams into a buffer, so no program can take it";
            self.reject(table, "call", cause, "remove its `in`");
        }
    }
}
