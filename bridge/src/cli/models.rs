//! `flatbridge models`: each model's manual, from its own declaration.

use flatbridge_models::suggest::advice;
use flatbridge_models::{Declaration, ModelType, Registry, SignalKind, SignalSpec};

use super::Failure;
use crate::config::describe_model;
use crate::text::{headed_table, say};

pub fn show(name: Option<&str>, registry: &Registry) -> Result<(), Failure> {
    let Some(name) = name else {
        let row = |model: &ModelType| {
            [model.name().into(), buses(&describe_model(model).1), model.summary().into()]
        };
        say(&headed_table(["MODEL", "BUS", "WHAT IT IS"], registry.iter().map(row)));
        return Ok(());
    };
    let model = registry.find(name).ok_or_else(|| {
        Failure::usage(format!(
            "unknown model `{name}`; {}",
            advice(name, registry.iter().map(ModelType::name))
        ))
    })?;
    let (params, declaration) = describe_model(model);
    let params = params.into_iter().map(|param| [param.key, param.default, param.doc]);
    let signals = declaration.signals.iter().map(|signal| {
        [
            signal.name.clone(),
            type_of(signal),
            if signal.settable.is_some() { "yes" } else { "" }.into(),
            signal.doc.clone(),
        ]
    });
    say(&format!("{}: {}\n", model.name(), model.summary()));
    say(&(headed_table(["PARAMETER", "DEFAULT", "MEANING"], params) + "\n"));
    say(&headed_table(["SIGNAL", "TYPE", "SET", "MEANING"], signals));
    Ok(())
}

fn buses(declaration: &Declaration) -> String {
    let kinds = declaration.links.first().map_or(&[][..], |link| &link.kinds);
    kinds.iter().map(|kind| kind.name()).collect::<Vec<_>>().join(", ")
}

fn type_of(signal: &SignalSpec) -> String {
    match &signal.kind {
        SignalKind::Bool => "boolean".into(),
        SignalKind::Integer => "count".into(),
        SignalKind::Choice(words) => words.join("|"),
        _ if signal.unit.is_empty() => "number".into(),
        _ => signal.unit.clone(),
    }
}
