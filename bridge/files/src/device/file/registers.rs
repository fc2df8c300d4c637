//! Compiles `[registers.NAME]`, and what `[frame]` says of them all.

use flatbridge_models::BusKind;

use super::Compiler;
use super::layout_builder::{LayoutBuilder, Role};
use crate::Table;
use crate::device::buffer::{BufferKind, BufferPlan, MAX_SIZE};
use crate::device::frame::Framing;
use crate::device::layout::Layout;
use crate::device::modbus;
use crate::device::registers::{Access, MAX_REGISTER_LEN, Register, RegisterMap};
use crate::device::slot::{Count, Form, Slot, Source, Window};

const ACCESSES: [(&str, Access); 5] = [
    ("ro", Access::ReadOnly),
    ("rw", Access::ReadWrite),
    ("wo", Access::WriteOnly),
    ("w1c", Access::WriteOneToClear),
    ("rc", Access::ReadToClear),
];

impl Compiler<'_> {
    pub(super) fn read_register_format(&mut self, table: &Table, is_modbus: bool) {
        let shortest = u64::from(self.scope.description.buses != [BusKind::I2c]);
        let [width, pointer] = [("width", 1..=8), ("pointer", shortest..=3)]
            .map(|(key, range)| self.integer(table, key, range).unwrap_or(1 + u64::from(is_modbus)) as usize);
        let [read_bit, write_bit, ignored_bits] = [("read_bit", 0x80), ("write_bit", 0), ("ignored_bits", 0)]
            .map(|(key, default)| self.integer(table, key, 0..=0xFF).unwrap_or(default) as u8);
        let mut map =
            RegisterMap { width, pointer, read_bit, write_bit, ignored_bits, ..RegisterMap::default() };
        match self.choice(table, "undeclared", &[("zero", false), ("keep", true)]) {
            Some(true) if width << (8 * pointer) > MAX_SIZE => self.reject(
                table,
                "undeclared",
                "there are too many addresses to keep",
                "remove `undeclared`",
            ),
            Some(true) => {
                let (name, size) = ("undeclared-registers".into(), width << (8 * pointer));
                let buffers = &mut self.scope.description.buffers;
                map.undeclared = Some(buffers.len());
                buffers.push(BufferPlan { name, size, is_written: true, ..BufferPlan::default() });
            }
            _ => {}
        }
        self.scope.description.registers = map;
    }

    pub(super) fn declare_registers<'t>(&mut self, all: &'t Table) -> Vec<(Register, &'t Table)> {
        let framing = self.scope.description.format.framing.clone();
        match (matches!(framing, Framing::Registers | Framing::Modbus), all.keys().next()) {
            (true, None) => {
                self.reject(all, "", "this device has no registers", "add one under [registers.NAME]")
            }
            (false, Some(name)) => {
                self.reject(
                    all,
                    name,
                    "this kind of frame has no registers",
                    "write kind = \"registers\" or \"modbus\" under [frame]",
                );
                return Vec::new();
            }
            _ => {}
        }
        let mut registers = Vec::new();
        for name in self.names(all, 2048) {
            let table = self.section(all, name);
            registers.extend(
                self.read_register(table, framing == Framing::Modbus).map(|register| (register, table)),
            );
        }
        registers.sort_by_key(|(register, _)| register.bytes.start);
        registers
    }

    pub(super) fn read_register_actions(&mut self, frame: &Table, registers: Vec<(Register, &Table)>) {
        self.scope.description.registers.increment = self.expression(frame, "increment", "");
        let mut banked = std::collections::HashSet::new();
        for (mut register, table) in registers {
            let condition = table.list("when").first().map(|when| when.text.replace(' ', ""));
            if condition.is_some_and(|condition| {
                !banked.insert((register.bytes.start, register.access.takes_writes(), condition))
            }) {
                self.reject(
                    table,
                    "when",
                    "another register is at this address on the same condition",
                    "change one",
                );
            }
            [register.guard, register.increment, register.next] =
                ["when", "increment", "next"].map(|key| self.expression(table, key, ""));
            self.check_next(table, &register);
            register.on_read = self.statements(table, "on_read");
            self.scope.fields.clone_from(&register.layout.slots);
            register.on_write = self.statements(table, "do");
            self.scope.fields.clear();
            let map = &self.scope.description.registers;
            let clashes = |other: &Register| {
                other.guard.is_none()
                    && [false, true]
                        .into_iter()
                        .any(|way| other.access.serves(way) && register.access.serves(way))
            };
            let unconditional = map.overlapping(register.bytes.start).find(|other| clashes(other.1));
            match unconditional.filter(|_| register.guard.is_none()) {
                Some((_, before)) => {
                    let cause = format!("`{}` overlaps the register `{}`", register.name, before.name);
                    let fix = "check their addresses, their fields and the `width` under [frame]; or give one a `when`";
                    self.reject(table, "at", cause, fix);
                }
                None => self.scope.description.registers.add(register),
            }
        }
    }

    fn check_next(&mut self, table: &Table, register: &Register) {
        let (map, Some(next)) = (&self.scope.description.registers, &register.next) else { return };
        let (increment, end) =
            (register.increment.as_ref().or(map.increment.as_ref()), 1 << (8 * map.pointer));
        if increment.is_some_and(|increment| increment.constant() == Some(0.0)) {
            self.reject(
                table,
                "next",
                "a burst never moves on from this register",
                "remove `next`, or set `increment`",
            );
        } else if next.constant().is_some_and(|next| !(0.0..f64::from(end)).contains(&next)) {
            self.reject(table, "next", "there is no such address", format!("use one below {end:#X}"));
        }
    }

    /// The memory that a register is, and its length, if its only field is like `bytes in memory`.
    fn whole_memory(&mut self, table: &Table, layout: &Layout, access: Access) -> Option<(usize, usize)> {
        let plans = &self.scope.description.buffers;
        let is_plain = matches!(access, Access::ReadOnly | Access::ReadWrite)
            && !table.has("do")
            && !table.has("on_read");
        match &layout.slots[..] {
            &[Slot { form: Form::Run { count: Count::Rest, .. }, source: Source::Buffer(Window { buffer, start: None, .. }), .. }]
                if plans[buffer].kind != BufferKind::Queue && is_plain =>
            {
                return Some((buffer, plans[buffer].size));
            }
            _ => self.reject(
                table,
                "fields",
                "bytes with no count must be a whole memory or file, alone in an `ro` or `rw` register with no statements",
                "give them a count, as in \"bytes[1] in fifo\"",
            ),
        }
        None
    }

    fn read_register(&mut self, table: &Table, is_modbus: bool) -> Option<Register> {
        let own_keys: &[&str] = if is_modbus { &["input", "coil"] } else { &["increment", "next"] };
        self.allow(
            table,
            &[&["at", "access", "fields", "when", "do", "on_read", "about"], own_keys].concat(),
        );
        if let Some(key) = ["at", "fields"].into_iter().find(|key| table.list(key).is_empty()) {
            self.reject(
                table,
                key,
                format!("`{key}` is missing"),
                "a register needs an address, like at = 0x10, and `fields`",
            );
            return None;
        }
        let (width, pointer) =
            (self.scope.description.registers.width, self.scope.description.registers.pointer);
        let access = self.choice(table, "access", &ACCESSES).unwrap_or(Access::ReadOnly);
        let is_input = self.flag(table, "input").unwrap_or(false);
        if !access.takes_writes() && table.has("do") {
            self.reject(
                table,
                "do",
                "this register is never written",
                "give it access = \"rw\", or use `on_read`",
            );
        } else if access.takes_writes() && is_input {
            self.reject(table, "access", "an input register cannot be written", "remove `input` or `access`");
        }
        let mut builder = LayoutBuilder::new(
            &Layout::default(),
            Role::Register { is_written: access != Access::ReadOnly, width },
        );
        let is_coil = self.flag(table, "coil").unwrap_or(false);
        let fields = self.list(table, "fields");
        for (count, field) in (1..).zip(fields) {
            // The map holds a coil as the lowest bit of a word.
            for text in ["u15"].into_iter().filter(|_| is_coil).chain([field.text.as_str()]) {
                self.attempt(&field.span, |compiler| compiler.add_field(&mut builder, text));
            }
            if is_coil && builder.layout.length() != Some(2 * count) {
                self.reject(table, "fields", "a coil is one bit", "give each field the type `u1`");
                return None;
            }
        }
        let (memory, length) = match builder.layout.length() {
            Some(length) => (None, Some(length).filter(|&length| length > 0)?),
            None => self
                .whole_memory(table, &builder.layout, access)
                .map(|(memory, size)| (Some(memory), size))?,
        };
        let length = length.next_multiple_of(width);
        if memory.is_none() && length > MAX_REGISTER_LEN {
            self.reject(
                table,
                "fields",
                format!("this register is longer than {MAX_REGISTER_LEN} bytes"),
                "split it",
            );
        }
        let at = self.integer(table, "at", 0..=(1 << (8 * pointer)) - 1)? as usize
            + usize::from(is_input) * modbus::INPUTS
            + usize::from(is_coil) * modbus::BITS;
        Some(Register {
            name: table.name.clone(),
            bytes: at * width..at * width + length,
            access,
            layout: if memory.is_some() {
                Layout::default()
            } else {
                Layout { min_length: length, ..builder.layout }
            },
            memory,
            guard: None,
            increment: None,
            next: None,
            on_write: Vec::new(),
            on_read: Vec::new(),
        })
    }
}
