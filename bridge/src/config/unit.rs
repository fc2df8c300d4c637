//! A `[units.NAME]` table, or `[plant]`.

use std::collections::HashMap;

use flatbridge_engine::{Mode, PortId, UnitPlan};
use flatbridge_files::device::{parts, program};
use flatbridge_files::{Diagnostics, Source, Table, device};
use flatbridge_models::answer_plan::AnswerPlan;
use flatbridge_models::suggest::advice;
use flatbridge_models::{
    Bus, BusKind, Declaration, ModelType, Numeric, ParamSpec, Params, Period, Registry, Setting, Setup,
    SignalId, SignalKind, SignalSpec,
};

use super::{Tunings, real};

/// The signal that a unit's `real_power` line follows.
pub const REAL_POWER: &str = "real_power";

/// The models that a bench can name. Each file is read once, however many units play it.
pub struct Models<'a> {
    registry: &'a Registry,
    files: HashMap<String, Option<ModelType>>,
}

impl<'a> Models<'a> {
    pub fn new(registry: &'a Registry) -> Self {
        Self { registry, files: HashMap::new() }
    }

    fn find(&mut self, name: &str, params: &mut Params, report: &mut Diagnostics) -> Option<ModelType> {
        if !device::is_path(name) {
            let part = || {
                let part = parts::find(name)?;
                self.files.entry(part.name.into()).or_insert_with(|| Some(part.model())).clone()
            };
            let model = self.registry.find(name).cloned().or_else(part);
            let cause =
                if name.is_empty() { "`model` is missing".into() } else { format!("unknown model `{name}`") };
            if model.is_none() {
                let known =
                    self.registry.iter().map(ModelType::name).chain(parts::ALL.iter().map(|part| part.name));
                params.reject("model", cause, advice(name, known));
            }
            return model;
        }
        let is_program = program::is_path(name.as_ref());
        let include = |bench: &Source| match is_program {
            true => bench.include_output(name, |path| crate::programs::describe(path, &bench.resolve(""))),
            false => bench.include(name),
        };
        let load = || match include(report.source) {
            Err(_) if !report.source.resolve(name).is_file() => {
                let cause = format!("there is no file {}", report.source.resolve(name).display());
                params.reject("model", cause, "a path begins at the bench file's folder");
                None
            }
            source => source
                .and_then(
                    |source| if is_program { program::load(&source, name) } else { device::load(&source) },
                )
                .map_err(|invalid| report.include(invalid))
                .ok(),
        };
        self.files.entry(name.into()).or_insert_with(load).clone()
    }
}

/// What building a unit needs to know about its bench.
#[derive(Clone, Copy)]
pub struct UnitContext<'a> {
    pub buses: &'a [(String, Bus)],
    pub tick: Period,
    pub tuned: &'a Tunings,
}

pub struct Unit {
    pub plan: UnitPlan,
    /// A second build of the same table, to be compared with the real unit.
    pub twin: Option<UnitPlan>,
    pub real_power: Option<String>,
    pub parameters: Parameters,
}

/// A unit's numeric parameters, by key.
pub type Parameters = Vec<(String, Numeric)>;

/// The table's settings, with those that have been tuned in their place.
fn tuned_params(table: &Table, tuned: &Tunings) -> Params {
    let (mut params, prefix) = (table.params(), format!("{}.", table.name.to_lowercase()));
    let text = |typed: &str| Setting::Text(typed.trim_matches([' ', '"', '\'', '[', ']']).into());
    for (name, typed) in tuned {
        if let Some(key) = name.strip_prefix(&prefix) {
            let is_list = typed.starts_with('[');
            params.replace(
                key,
                if is_list { Setting::List(typed.split(',').map(text).collect()) } else { text(typed) },
            );
        }
    }
    params
}

/// `default_model` is for the plant, which need not name one.
pub fn read(
    table: &Table,
    default_model: &str,
    models: &mut Models,
    context: UnitContext,
    report: &mut Diagnostics,
) -> Option<Unit> {
    let mut params = tuned_params(table, context.tuned);
    let name = params.text_or("model", default_model, "The kind of device");
    let Some(model) = &models.find(&name, &mut params, report) else {
        table.report(params.abandon(), report);
        return None;
    };
    let (mut plan, real_power) = build(&table.name, model, &mut params, context);
    if params.has("tolerance") && !table.has_section("tolerance") {
        params.reject(
            "tolerance",
            "`tolerance` must be a table",
            "write it like tolerance = { speed = \"5 rpm\" }",
        );
    }
    let (specs, problems) = params.finish();
    table.report(problems, report);
    let parameters = specs.into_iter().filter_map(|spec| Some((spec.key, spec.numeric?))).collect();

    let twin = plan.real.as_mut().map(|real| {
        real.tolerances = table
            .section("tolerance")
            .read(report, |params| real::read_tolerances(params, &plan.declaration.signals));
        let (twin, _) =
            build(&format!("{}.model", table.name), model, &mut tuned_params(table, context.tuned), context);
        UnitPlan { mode: Mode::Off, real: None, ..twin }
    });
    Some(Unit { plan, twin, real_power, parameters })
}

fn build(
    name: &str,
    model_type: &ModelType,
    params: &mut Params,
    context: UnitContext,
) -> (UnitPlan, Option<String>) {
    let UnitContext { buses, tick, .. } = context;
    let mut setup = Setup::new(params, buses);
    let model = model_type.build_unplaced(&mut setup);
    let declaration = setup.finish();
    let default_step = declaration.slow_step.map_or(1, |span| tick.cycles_in(span).max(1)).to_string();
    let mut plan = UnitPlan {
        name: name.into(),
        model_name: model_type.name().into(),
        model_version: model_type.version(),
        is_built_in: model_type.is_built_in(),
        model,
        declaration,
        mode: Mode::Virtual,
        step_every: params.integer(
            "step_every",
            &default_step,
            1..=1_000_000,
            "Its physics runs once in so many ticks",
        ),
        backup_port: None,
        behind: None,
        reset: None,
        real: None,
        twin_of: None,
    };
    if plan.declaration.electrical.is_some() {
        plan.reset = common_line(params, "reset");
    }
    let Some(own_port) = plan.declaration.links.first().map(|link| link.port.map(PortId)) else {
        return (plan, None);
    };
    plan.behind = common_line(params, "behind");
    plan.mode = params.choice("mode", &Mode::NAMED, "Who plays it");
    if model_type.name() == "tap" && params.has("real_port") && !params.has("mode") {
        plan.mode = Mode::Real;
    }
    plan.backup_port =
        real::read_other_port(params, "backup_port", "A second bus that it answers on", own_port, buses);
    let mut real = real::read(params, own_port, buses, plan.declaration.longest_work);
    let real_power = params.text("real_power", "The output line that switches the real unit");
    params.texts("tolerance", "For shadowing: a table of differences that do not count");
    if real_power.is_some() {
        real.power = Some(SignalId(plan.declaration.signals.len()));
        plan.declaration.signals.push(SignalSpec::new(
            REAL_POWER,
            SignalKind::Bool,
            "",
            "Whether the real unit is switched on",
        ));
    }
    plan.real = Some(real);
    (plan, real_power)
}

/// A line that every unit has, unless its model has a parameter of that name. The bench's manual describes these, so
/// they get no text for each model's page.
fn common_line(params: &mut Params, key: &str) -> Option<String> {
    if params.is_declared(key) { None } else { params.text(key, "") }
}

/// What a model declares when it is given no settings: on `bus`, or else on its default bus.
pub fn describe_model(model_type: &ModelType, bus: Option<BusKind>) -> (Vec<ParamSpec>, Declaration) {
    let (params, plan) = build_alone(model_type, bus);
    let mut specs = params.finish().0;
    specs.retain(|spec| !spec.doc.is_empty());
    (specs, plan.declaration)
}

/// Its plan for a front end's SPI, with the default parameters.
pub fn answer_plan(model_type: &ModelType) -> Option<AnswerPlan> {
    build_alone(model_type, Some(BusKind::Spi)).1.model.place().answer_plan()
}

fn build_alone(model_type: &ModelType, bus: Option<BusKind>) -> (Params, UnitPlan) {
    let mut params = Params::new(bus.iter().map(|_| ("port".into(), Setting::Text("p".into()))).collect());
    let buses: Vec<_> = bus.iter().map(|&kind| ("p".into(), Bus::new(kind, 1_000_000))).collect();
    let (plan, _) = build(
        "",
        model_type,
        &mut params,
        UnitContext { buses: &buses, tick: Period::from_hertz(1000.0), tuned: &Tunings::new() },
    );
    (params, plan)
}
