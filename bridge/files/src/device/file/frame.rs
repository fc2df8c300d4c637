//! Compiles `[frame]`: the framing, the headers and the checksum.

use std::sync::Arc;
use std::time::Duration;

use crc::Algorithm;
use flatbridge_models::protocols::csp::Version;
use flatbridge_models::{BusKind, Direction, Params};

use super::Compiler;
use super::head::BYTE_ORDERS;
use super::layout_builder::{LayoutBuilder, Role};
use crate::device::checksum::{Checksum, Method};
use crate::device::description::Kind;
use crate::device::frame::{Framing, can};
use crate::device::layout::Layout;
use crate::device::scanner::bytes;
use crate::device::slot::{Form, Slot, Source};
use crate::device::stuffing::Stuffing;
use crate::text::hex;
use crate::{SpannedText, Table};

const COMMON_KEYS: [&str; 6] = ["kind", "sync", "header", "reply_header", "checksum", "trailer"];

/// The headers of a request and of a reply, in the words of a device file.
const CCSDS: [&str; 2] = [
    "u3be = 0, u1be = 1, _secondary: u1be, apid: u11be, _grouping: u2be default 3, _count: u14be, length: u16be",
    "u3be = 0, u1be = 0, secondary: u1be, apid: u11be, grouping: u2be default 3, count: u14be counter, length: u16be",
];
const CSP_1: [&str; 2] = [
    "priority: u2be default 2, from: u5be default 30, address: u5be, port: u6be, _port: u6be default 32, _flags: u8",
    "priority: u2be, address: u5be, to: u5be = from, to_port: u6be = _port, port: u6be, _flags: u8",
];
const CSP_2: [&str; 2] = [
    "priority: u2be default 2, address: u14be, from: u14be default 30, port: u6be, _port: u6be default 32, _flags: u6be",
    "priority: u2be, to: u14be = from, address: u14be, to_port: u6be = _port, port: u6be, _flags: u6be",
];

impl Compiler<'_> {
    fn kind_is(&self, kind: &str) -> bool {
        self.root
            .section("frame")
            .list("kind")
            .iter()
            .any(|written| written.text.trim().eq_ignore_ascii_case(kind))
    }

    pub(super) fn choose_framing(&mut self, table: &Table, registers: &Table, params: &mut Params) {
        let line = |end: &[u8]| Framing::Delimited { end: end.into(), is_line: true };
        let kinds = [
            ("fixed", Framing::Fixed),
            ("smbus", Framing::Fixed),
            ("length", Framing::Length),
            ("delimiter", Framing::Delimited { end: Vec::new(), is_line: false }),
            ("line", line(b"\r\n")),
            ("slip", Framing::Slip),
            ("kiss", Framing::Slip),
            ("cobs", Framing::Cobs),
            ("ccsds", Framing::Length),
            ("csp", Framing::Csp(Version::V1)),
            ("can", Framing::Can),
            ("registers", Framing::Registers),
            ("modbus", Framing::Modbus),
            ("1553", Framing::Terminal),
        ];
        if !table.has("kind") && registers.name.is_empty() {
            let fix = format!(
                "add `kind` under [frame], as one of: {}",
                kinds.each_ref().map(|kind| kind.0).join(", ")
            );
            self.reject(table, "kind", "the file does not say how its frames are made", fix);
        }
        let mut framing = self.choice(table, "kind", &kinds).unwrap_or(Framing::Registers);
        self.scope.description.format.is_smbus = self.kind_is("smbus");
        let (has_common_keys, own_keys): (bool, &[&str]) = match &mut framing {
            Framing::Fixed if self.kind_is("smbus") => (false, &["kind"]),
            Framing::Fixed => (true, &["size", "reply_size", "gap", "stuffing", "idle"]),
            Framing::Delimited { end, is_line } => {
                *end = self.bytes(table, "end").unwrap_or(end.clone());
                if end.is_empty() {
                    self.reject(
                        table,
                        "end",
                        "nothing ends these frames",
                        "add the bytes that do, like end = \"03\"",
                    );
                }
                (true, if *is_line { &["end"] } else { &["end", "stuffing"] })
            }
            Framing::Csp(version) => {
                let default = self.integer(table, "version", 1..=2).unwrap_or(1).to_string();
                *version = [Version::V1, Version::V2]
                    [params.integer("csp_version", &default, 1..=2, "CSP version") as usize - 1];
                (false, &["kind", "version"])
            }
            Framing::Can | Framing::Terminal => (false, &["kind"]),
            Framing::Modbus => (false, &["kind", "gap"]),
            Framing::Registers => (
                false,
                &[
                    "kind",
                    "width",
                    "pointer",
                    "increment",
                    "read_bit",
                    "write_bit",
                    "ignored_bits",
                    "undeclared",
                    "idle",
                ],
            ),
            Framing::Length => (true, &["gap", "stuffing"]),
            Framing::Slip | Framing::Cobs => (true, &[]),
        };
        if self.diagnostics.first().is_none() {
            self.allow(table, &[own_keys, if has_common_keys { &COMMON_KEYS } else { &[] }].concat());
        }
        let gap = self.constant(table, "gap", &Kind::real("s")).unwrap_or(0.5);
        self.scope.description.format.gap = Duration::from_secs_f64(gap.clamp(1e-6, 1e6));
        self.scope.description.format.framing = framing;
    }

    pub(super) fn read_frame(&mut self, table: &Table) {
        let framing = self.scope.description.format.framing.clone();
        let presets = match framing {
            Framing::Registers | Framing::Modbus => {
                return self.read_register_format(table, framing == Framing::Modbus);
            }
            Framing::Can => {
                let mut slots = can::header(0, false, false, false);
                for slot in slots.iter_mut() {
                    slot.source = Source::Free(0.0);
                }
                self.scope.description.format.headers =
                    [(); 2].map(|()| Layout { slots: slots.to_vec(), ..Layout::default() });
                return;
            }
            Framing::Terminal => ["subaddress: u8, _transmit: u8", "subaddress: u8"],
            Framing::Csp(Version::V1) => CSP_1,
            Framing::Csp(Version::V2) => CSP_2,
            _ if self.kind_is("ccsds") => CCSDS,
            _ => [""; 2],
        };
        let sync =
            self.bytes(table, "sync").unwrap_or(if self.kind_is("kiss") { vec![0] } else { Vec::new() });
        self.scope.description.format.trailer = self.bytes(table, "trailer").unwrap_or_default();
        self.scope.description.format.checksum = self.read_checksum(table, sync.len()).map(Arc::new);
        self.scope.description.format.stuffing = self.read_stuffing(table, &sync).map(Arc::new);

        for direction in [Direction::ToUnit, Direction::FromUnit] {
            let is_reply = direction == Direction::FromUnit;
            let key = if is_reply && table.has("reply_header") { "reply_header" } else { "header" };
            let preset = presets[direction as usize]
                .split_terminator(", ")
                .map(|text| SpannedText { text: text.into(), span: table.locate("kind") });
            let own = self.list(table, key);
            let mut header = self.read_header(&sync, preset.chain(own.iter().cloned()), direction);
            header.min_length = self
                .integer(table, if is_reply { "reply_size" } else { "size" }, 1..=1000)
                .map_or(0, |size| {
                    (size as usize).saturating_sub(self.scope.description.format.tail_length())
                });
            if self.kind_is("ccsds") {
                self.finish_ccsds(&mut header, sync.len(), !own.is_empty());
            }
            let has_length = header.slots.iter().any(|slot| matches!(slot.source, Source::Length));
            if framing == Framing::Length && !has_length && self.diagnostics.first().is_none() {
                self.reject(
                    table,
                    key,
                    "nothing says how long these frames are",
                    format!("add a field such as \"length: u8\" to `{key}`"),
                );
            }
            self.sizes[direction as usize] = std::mem::take(&mut header.min_length);
            self.scope.description.format.headers[direction as usize] = header;
        }
    }

    fn read_header(
        &mut self,
        sync: &[u8],
        fields: impl Iterator<Item = SpannedText>,
        direction: Direction,
    ) -> Layout {
        let mut builder = LayoutBuilder::new(
            &Layout::default(),
            if direction == Direction::ToUnit { Role::Request } else { Role::Answer },
        );
        (builder.is_header, self.scope.prefers_fields) = (true, true);
        self.scope.fields = self.scope.description.format.header(Direction::ToUnit).slots.clone();
        if !sync.is_empty() {
            builder.add(Slot::new("", Form::Literal(sync.into()), Source::Free(0.0)), None).ok();
        }
        for field in fields {
            self.attempt(&field.span, |compiler| compiler.add_field(&mut builder, &field.text));
        }
        (self.scope.fields, self.scope.prefers_fields) = (Vec::new(), false);
        builder.layout
    }

    /// Completes a CCSDS header, whose length field is one less than the bytes after the primary header.
    fn finish_ccsds(&self, header: &mut Layout, sync: usize, has_secondary: bool) {
        let counted = header.length().unwrap_or(0).saturating_sub(sync + 6)
            + self.scope.description.format.tail_length();
        for slot in &mut header.slots {
            match slot.name.trim_start_matches('_') {
                "length" => {
                    slot.offset = 1.0 - (counted - self.scope.description.format.trailer.len()) as f64
                }
                "secondary" => (slot.source, slot.is_shown) = (Source::Free(has_secondary.into()), false),
                "grouping" => slot.is_shown = false,
                _ => {}
            }
        }
    }

    fn read_checksum(&mut self, frame: &Table, sync: usize) -> Option<Checksum> {
        let table = frame.section("checksum");
        let crc_keys = ["width", "poly", "init", "reflect", "reflect_out"];
        let own_keys: &[&str] = if table.has("kind") { &["kind", "negate"] } else { &crc_keys };
        self.allow(
            table,
            &[own_keys, &["xor_out", "from", "byte_order", "text", "prefix", "suffix", "separator"]].concat(),
        );
        let xor_out = self.integer(table, "xor_out", 0..=u64::MAX);
        let method = match frame.has_section("checksum") {
            false => self.read(frame, "checksum", |_, name| Method::named(name))?,
            true if !table.has("kind") => self.read_crc(table, xor_out.unwrap_or(0))?,
            true => match (
                self.read(table, "kind", |_, name| Method::named(name))?,
                self.flag(table, "negate"),
                xor_out,
            ) {
                (method, None, None) => method,
                (Method::Sum { width, .. }, negate, _) => {
                    Method::Sum { width, is_negated: negate == Some(true), xor_out: xor_out.unwrap_or(0) }
                }
                (Method::Xor(_), None, Some(xor_out)) => Method::Xor(xor_out),
                (method, negate, _) => {
                    let key = if negate.is_some() { "negate" } else { "xor_out" };
                    self.reject(
                        table,
                        key,
                        format!("`{key}` does not go with this checksum"),
                        "remove it, or give a CRC's parameters in place of `kind`",
                    );
                    method
                }
            },
        };
        let [prefix, suffix, separator] =
            ["prefix", "suffix", "separator"].map(|key| self.bytes(table, key).unwrap_or_default());
        let is_text = self.flag(table, "text").unwrap_or(false);
        Some(Checksum {
            from: self.integer(table, "from", 0..=1000).map_or(sync, |from| from as usize),
            is_big_endian: self
                .choice(table, "byte_order", &BYTE_ORDERS)
                .unwrap_or(self.is_big_endian || is_text),
            until: None,
            method,
            prefix,
            suffix,
            separator,
            is_text,
        })
    }

    fn read_crc(&mut self, table: &Table, xorout: u64) -> Option<Method> {
        if !table.has("width") || !table.has("poly") {
            self.reject(table, "", "this checksum has no `kind`", "add one, or a CRC's `width` and `poly`");
        }
        let width = self.integer(table, "width", 3..=64)?;
        let [poly, init, _] =
            ["poly", "init", "xor_out"].map(|key| self.integer(table, key, 0..=u64::MAX >> (64 - width)));
        let refin = self.flag(table, "reflect").unwrap_or(false);
        let refout = self.flag(table, "reflect_out").unwrap_or(refin);
        let (width, init) = (width as u8, init.unwrap_or(0));
        Some(Method::crc(Algorithm { width, poly: poly?, init, refin, refout, xorout, check: 0, residue: 0 }))
    }

    fn read_stuffing(&mut self, frame: &Table, sync: &[u8]) -> Option<Stuffing> {
        let example = "write it like stuffing = { 7E = \"7D 5E\", 7D = \"7D 5D\" }";
        let (table, mut escapes) = (frame.section("stuffing"), Vec::new());
        for key in table.keys() {
            match (bytes(key).as_deref(), self.bytes(table, key)?) {
                (Ok(&[byte]), escape) if escape.len() >= 2 => escapes.push((byte, escape)),
                _ => self.reject(table, key, "one byte must be replaced by two or more", example),
            }
        }
        let end = match &self.scope.description.format.framing {
            Framing::Delimited { end, .. } => end.clone(),
            _ => Vec::new(),
        };
        let sequences =
            || escapes.iter().map(|escape| &escape.1).chain(Some(&end).filter(|end| !end.is_empty()));
        let is_plain = |sequence: &&Vec<u8>| escapes.iter().all(|escape| escape.0 != sequence[0]);
        let is_prefix = |one: &&Vec<u8>| sequences().filter(|other| other.starts_with(one)).count() > 1;
        let (cause, fix) = match (sequences().find(is_plain), sequences().find(is_prefix)) {
            _ if !frame.has("stuffing") => return None,
            _ if escapes.is_empty() => ("`stuffing` replaces no byte".into(), example.into()),
            _ if self.scope.description.buses != [BusKind::Uart] => {
                ("only frames on a UART are stuffed".into(), "remove `stuffing`".into())
            }
            (Some(plain), _) => (
                format!("data could be mistaken for {}", hex(plain)),
                format!("add what {:02X} is replaced by", plain[0]),
            ),
            (_, Some(prefix)) => {
                (format!("{} has two meanings", hex(prefix)), "give each byte an escape of its own".into())
            }
            (None, None) => return Some(Stuffing { escapes, sync: sync.into(), end }),
        };
        self.reject(frame, "stuffing", cause, fix);
        None
    }
}
