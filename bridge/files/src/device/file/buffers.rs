//! Compiles `[buffers.NAME]`.

use flatbridge_models::Params;

use super::Compiler;
use crate::Table;
use crate::device::UNIT_KEYS;
use crate::device::buffer::{BufferKind, BufferPlan, MAX_BUFFERS, MAX_SIZE};
use crate::device::description::{Dynamics, Kind, Variable};
use crate::device::expression::{Expression, Leaf};

const KINDS: [(&str, BufferKind); 3] =
    [("memory", BufferKind::Memory), ("queue", BufferKind::Queue), ("file", BufferKind::File)];
/// A buffer's name is also a key of the unit, which must not be one of these either.
const OTHER_KEYS: [&str; 3] = ["file", "behind", "reset"];

impl Compiler<'_> {
    pub(super) fn declare_buffers(&mut self, all: &Table, params: &mut Params) {
        for name in self.names(all, MAX_BUFFERS) {
            let (key, table) = (name.to_lowercase(), self.section(all, name));
            self.allow(table, &["kind", "size", "blank", "page", "retained", "file", "about"]);
            if self.scope.is_taken(name) || UNIT_KEYS.iter().chain(&OTHER_KEYS).any(|taken| *taken == key) {
                self.reject(all, name, format!("the name `{name}` is taken"), "choose another");
            } else if !table.has("size") {
                self.reject(all, name, format!("`{name}` has no size"), "add one, like size = \"8 KiB\"");
            }
            let Some(size) = self.constant(table, "size", &Kind::real("B")) else { continue };
            if size.fract() != 0.0 || !(1.0..=MAX_SIZE as f64).contains(&size) {
                let fix = format!("use a whole number of bytes, from 1 to {} MiB", MAX_SIZE >> 20);
                self.reject(table, "size", "a buffer cannot have this size", fix);
                continue;
            }
            let is_retained = self.flag(table, "retained").unwrap_or(false);
            if is_retained && self.scope.is_taken("file") {
                let cause = "the unit's key `file` says where this is kept, and a parameter has that name";
                self.reject(table, "retained", cause, "rename the parameter");
            }
            let plan = BufferPlan {
                kind: self.choice(table, "kind", &KINDS).unwrap_or_default(),
                size: size as usize,
                blank: self.integer(table, "blank", 0..=0xFF).unwrap_or(0) as u8,
                page: self.integer(table, "page", 1..=size as u64).map(|page| page as usize),
                about: self.text(table, "about").unwrap_or_default(),
                file: self.find_file(table, &key, params),
                name: key,
                is_retained,
                is_written: false,
            };
            if plan.page.is_some() && plan.kind != BufferKind::Memory {
                self.reject(table, "page", "only a memory has pages", "remove `page`");
            }
            let device = &mut self.scope.description;
            if plan.kind != BufferKind::Memory {
                device.add(Variable {
                    about: "How many bytes it holds".into(),
                    dynamics: Some(Dynamics::Equals(Expression::Leaf(Leaf::Length(device.buffers.len())))),
                    ..Variable::new(&format!("{}.length", plan.name), Kind::Count, all.locate(name))
                });
            }
            device.buffers.push(plan);
        }
    }

    /// The bench's path begins at the bench file's folder, and the default at the device file's.
    fn find_file(&mut self, table: &Table, key: &str, params: &mut Params) -> Option<String> {
        let default = self.text(table, "file").unwrap_or_default();
        let written = params.text_or(key, &default, "A file that fills this buffer at the start");
        if written.is_empty() || params.has(key) {
            return Some(written).filter(|written| !written.is_empty());
        }
        let path = self.diagnostics.source.locate(&table.locate("file")).0.resolve(&written);
        Some(std::path::absolute(&path).unwrap_or(path).to_string_lossy().into())
    }
}
