//! Compiles a device file to a description, once for each unit and with that unit's parameters.

mod buffers;
mod conflicts;
mod fields;
mod frame;
mod head;
mod keys;
mod layout_builder;
mod messages;
mod params;
mod registers;
mod signals;

use flatbridge_models::{Direction, ModelType, Params};

use super::description::Description;
use super::grammar::Scope;
use super::unit::Unit;
use crate::{Diagnostics, FileError, Source, Table};

const SECTIONS: [&str; 9] =
    ["device", "frame", "params", "buffers", "signals", "failures", "modes", "messages", "registers"];

pub struct Compiler<'a> {
    pub scope: Scope,
    pub diagnostics: Diagnostics<'a>,
    pub root: &'a Table,
    is_big_endian: bool,
    /// The parameters that are in hertz.
    rates: Vec<String>,
    /// For each direction: the fixed length of every frame without its tail, or zero if it varies.
    sizes: [usize; 2],
}

pub fn load(source: &Source, name: &str, version: Option<u32>) -> Result<ModelType, FileError> {
    let root = Table::parse(&mut Diagnostics::new(source))?;
    let device = Compiler::run(source, &root, false)?.scope.description;
    let version = version.unwrap_or_else(|| super::version_of(&device));
    Ok(ModelType::new(name, version, &device.summary, builder(source, root, false)))
}

/// Returns the function that builds a unit. The file must already compile with its default parameters.
pub fn builder(
    source: &Source,
    root: Table,
    is_standalone: bool,
) -> impl Fn(&mut flatbridge_models::Setup) -> Unit + use<> {
    let (path, text) = (source.path.clone(), source.text.clone());
    move |setup| {
        let source = Source::new(&path, &text);
        let mut compiler = Compiler::new(&source, &root, is_standalone);
        compiler.compile(setup.params);
        if let Some((line, cause, fix)) = compiler.diagnostics.first() {
            let cause = format!("with these settings, at {}:{line}: {cause}", super::name_of(&source));
            setup.params.reject("model", cause, fix);
            let Description { buses, electrical, .. } = compiler.scope.description;
            return Unit::build(Description { buses, electrical, ..Description::default() }, setup);
        }
        Unit::build(compiler.scope.description, setup)
    }
}

impl<'a> Compiler<'a> {
    fn new(source: &'a Source, root: &'a Table, is_standalone: bool) -> Self {
        let description = Description { name: super::name_of(source), ..Description::default() };
        let scope = Scope { description, is_standalone, ..Scope::default() };
        Self {
            scope,
            diagnostics: Diagnostics::new(source),
            root,
            is_big_endian: true,
            rates: Vec::new(),
            sizes: [0; 2],
        }
    }

    /// Compiles the file with every parameter at its default.
    pub fn run(source: &'a Source, root: &'a Table, is_standalone: bool) -> Result<Self, FileError> {
        let mut compiler = Self::new(source, root, is_standalone);
        root.section("device").check_format(&mut compiler.diagnostics)?;
        compiler.compile(&mut Params::default());
        compiler.diagnostics.checkpoint().map(|()| compiler)
    }

    /// Compiles in stages, and stops after one that has errors, since later stages would only repeat them.
    fn compile(&mut self, params: &mut Params) {
        self.allow(self.root, &[&SECTIONS[..], &["tests"]].concat());
        let [device, frame, own_params, buffers, signals, failures, modes, messages, registers] =
            SECTIONS.map(|name| self.section(self.root, name));
        self.choose_framing(frame, registers, params);
        self.read_head(device, params);
        self.read_params(own_params, params);
        self.read_other_addresses(device);
        self.declare_buffers(buffers, params);
        self.declare_failures(failures);
        self.declare_modes(modes);
        self.declare_signals(signals);
        if self.diagnostics.first().is_some() {
            return;
        }
        self.read_frame(frame);
        let Description { broadcast, format, .. } = &self.scope.description;
        if broadcast.is_some() && format.address_slot(Direction::ToUnit).is_none() {
            self.reject(
                device,
                "broadcast",
                "its header has no `address` field",
                "remove `broadcast`; Modbus, CSP and 1553 have their own",
            );
        }
        // Registers come before expressions, since their fields may declare signals.
        let registers = self.declare_registers(registers);
        if self.diagnostics.first().is_some() {
            return;
        }
        self.read_dynamics(signals);
        self.read_modes(modes);
        self.scope.description.draw = self.read_draw(device);
        self.read_bus_behaviour(device, frame);
        self.read_register_actions(frame, registers);
        self.read_messages(messages);
        if self.diagnostics.first().is_none() {
            self.read_real_commands(device);
            self.find_ambiguities();
        }
    }
}
