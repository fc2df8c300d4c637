//! Compiles `[registers.NAME]`.

use super::Compiler;
use super::layout_builder::{LayoutBuilder, Role};
use crate::Table;
use crate::device::frame::Framing;
use crate::device::layout::Layout;
use crate::device::modbus;
use crate::device::registers::{Access, Register};

const ACCESSES: [(&str, Access); 5] = [
    ("ro", Access::ReadOnly),
    ("rw", Access::ReadWrite),
    ("wo", Access::WriteOnly),
    ("w1c", Access::WriteOneToClear),
    ("rc", Access::ReadToClear),
];

impl Compiler<'_> {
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

    pub(super) fn read_register_actions(&mut self, registers: Vec<(Register, &Table)>) {
        for (mut register, table) in registers {
            register.on_read = self.statements(table, "on_read");
            self.scope.fields.clone_from(&register.layout.slots);
            register.on_write = self.statements(table, "do");
            self.scope.fields.clear();
            match self
                .scope
                .description
                .registers
                .all
                .last()
                .filter(|before| before.bytes.end > register.bytes.start)
            {
                Some(before) => {
                    let cause = format!("`{}` overlaps the register `{}`", register.name, before.name);
                    self.reject(
                        table,
                        "at",
                        cause,
                        "check their addresses, their fields and the `width` under [frame]",
                    );
                }
                None => self.scope.description.registers.all.push(register),
            }
        }
    }

    fn read_register(&mut self, table: &Table, is_modbus: bool) -> Option<Register> {
        let keys = ["at", "access", "fields", "do", "on_read", "about", "input"];
        self.allow(table, &keys[..keys.len() - usize::from(!is_modbus)]);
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
        for field in self.list(table, "fields") {
            self.attempt(&field.span, |compiler| compiler.add_field(&mut builder, &field.text));
        }
        let length = builder.layout.length().filter(|&length| length > 0)?.next_multiple_of(width);
        if length > 128 {
            self.reject(table, "fields", "this register is longer than 128 bytes", "split it");
        }
        let at = self.integer(table, "at", 0..=(1 << (8 * pointer)) - 1)? as usize
            + if is_input { modbus::INPUTS } else { 0 };
        Some(Register {
            name: table.name.clone(),
            bytes: at * width..at * width + length,
            access,
            layout: Layout { min_length: length, ..builder.layout },
            on_write: Vec::new(),
            on_read: Vec::new(),
        })
    }
}
