//! Compiles a device file to a description, once for each unit and with that unit's parameters.

mod buffers;
mod calls;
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

use std::sync::{Mutex, PoisonError};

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
    /// If a program gave the file: its name in the bench, and its parameters that are text.
    program: Option<&'a str>,
    texts: Vec<(String, String)>,
    /// In a message that the program handles: the fields that count its bytes.
    returned_counts: Option<Vec<String>>,
}

pub fn load(source: &Source, name: &str, version: Option<u32>) -> Result<ModelType, FileError> {
    let root = Table::parse(&mut Diagnostics::new(source))?;
    let device = Compiler::run(source, &root, false)?.scope.description;
    let version = version.unwrap_or_else(|| super::version_of(&device));
    Ok(ModelType::new(name, version, &device.summary, builder(source, root, false)))
}

pub fn load_program(source: &Source, root: Table, file: &str) -> Result<ModelType, FileError> {
    let device =
        Compiler { program: Some(file), ..Compiler::new(source, &root, false) }.finish()?.scope.description;
    let build = builder_for(source, root, false, Some(file.into()));
    Ok(ModelType::new(&device.name, super::version_of(&device), &device.summary, build))
}

/// Returns the function that builds a unit. The file must already compile with its default parameters.
pub fn builder(
    source: &Source,
    root: Table,
    is_standalone: bool,
) -> impl Fn(&mut flatbridge_models::Setup) -> Unit + use<> {
    builder_for(source, root, is_standalone, None)
}

fn builder_for(
    source: &Source,
    root: Table,
    is_standalone: bool,
    program: Option<String>,
) -> impl Fn(&mut flatbridge_models::Setup) -> Unit + use<> {
    let source = Mutex::new(source.clone());
    move |setup| {
        let source = source.lock().unwrap_or_else(PoisonError::into_inner);
        let mut compiler =
            Compiler { program: program.as_deref(), ..Compiler::new(&source, &root, is_standalone) };
        compiler.compile(setup.params);
        if let Some((file, line, cause, fix)) = compiler.diagnostics.first() {
            let cause = format!("with these settings, at {}:{line}: {cause}", super::name_of(file));
            setup.params.reject("model", cause, fix);
            let Description { buses, electrical, .. } = compiler.scope.description;
            return Unit::build(Description { buses, electrical, ..Description::default() }, setup);
        }
        // Standing alone, it has a signal of its own for each of those, and no bench has their units.
        compiler.scope.description.externals.retain(|_| !is_standalone);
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
            program: None,
            texts: Vec::new(),
            returned_counts: None,
        }
    }

    /// Compiles the file with every parameter at its default.
    pub fn run(source: &'a Source, root: &'a Table, is_standalone: bool) -> Result<Self, FileError> {
        Self::new(source, root, is_standalone).finish()
    }

    fn finish(mut self) -> Result<Self, FileError> {
        self.root.section("device").check_format(&mut self.diagnostics)?;
        self.compile(&mut Params::default());
        self.diagnostics.checkpoint().map(|()| self)
    }

    /// Compiles in stages, and stops after one that has errors, since later stages would only repeat them.
    fn compile(&mut self, params: &mut Params) {
        self.allow(
            self.root,
            &[&SECTIONS[..], &[if self.program.is_some() { "program" } else { "tests" }]].concat(),
        );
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
        if let Some(file) = self.program {
            self.read_program(file, params);
        }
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
