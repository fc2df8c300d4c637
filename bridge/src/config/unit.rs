//! A `[units.NAME]` table, or `[plant]`.

use flatbridge_models::suggest::advice;
use flatbridge_models::{Bus, Declaration, ModelType, ParamSpec, Params, Registry, Setup};

use super::source::Report;
use super::table::Table;
use crate::engine::{Mode, UnitPlan};

/// `default_model` is for the plant, which need not name one.
pub fn read(
    table: &Table,
    default_model: &str,
    registry: &Registry,
    buses: &[(String, Bus)],
    report: &mut Report,
) -> Option<UnitPlan> {
    let mut params = table.params();
    let name = params.text_or("model", default_model, "The kind of device");
    let Some(model) = registry.find(&name) else {
        let cause =
            if name.is_empty() { "`model` is missing".into() } else { format!("unknown model `{name}`") };
        params.reject("model", cause, advice(&name, registry.iter().map(ModelType::name)));
        table.report(params.abandon(), report);
        return None;
    };
    let plan = build(&table.name, model, &mut params, buses);
    table.report(params.finish().1, report);
    Some(plan)
}

fn build(name: &str, model_type: &ModelType, params: &mut Params, buses: &[(String, Bus)]) -> UnitPlan {
    let mut setup = Setup::new(params, buses);
    let model = model_type.build(&mut setup);
    let declaration = setup.finish();
    let is_device = declaration.electrical.is_some();
    UnitPlan {
        name: name.into(),
        model_name: model_type.name().into(),
        model_version: model_type.version(),
        model,
        declaration,
        mode: if is_device { params.choice("mode", &Mode::NAMED, "Who plays it") } else { Mode::Virtual },
        step_every: params.integer(
            "step_every",
            "1",
            1..=1_000_000,
            "Its physics runs once in so many ticks",
        ),
    }
}

/// What a model declares when it is given no settings.
pub fn describe_model(model_type: &ModelType) -> (Vec<ParamSpec>, Declaration) {
    let mut params = Params::default();
    let plan = build("", model_type, &mut params, &[]);
    (params.finish().0, plan.declaration)
}
