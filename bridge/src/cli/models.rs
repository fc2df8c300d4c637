//! `flatbridge models`: each model's manual, from its own declaration.

use flatbridge_files::device::parts;
use flatbridge_files::text::{headed_table, say};
use flatbridge_files::{Source, device};
use flatbridge_models::suggest::advice;
use flatbridge_models::{BusKind, ModelType, Registry, SignalKind, SignalSpec};

use super::Failure;
use crate::config::{answer_plan, describe_model};

#[derive(clap::Args)]
pub struct Options {
    /// A model, or a device file
    name: Option<String>,
    /// Print its tables as Markdown
    #[arg(long, requires = "name")]
    markdown: bool,
    /// Print its CANopen electronic data sheet
    #[arg(long, requires = "name", conflicts_with = "markdown")]
    eds: bool,
    /// Print the device file of a built-in part, to copy and change
    #[arg(long, requires = "name", conflicts_with_all = ["markdown", "eds"])]
    source: bool,
}

/// What a model can be on one kind of port.
struct BusSupport {
    bus: BusKind,
    /// How well it runs on real wires: in a word, and in full.
    verdict: (&'static str, String),
    real_unit: &'static str,
}

/// How well it runs there, if it does.
fn on_front_end(model: &ModelType, bus: BusKind) -> Option<String> {
    if bus == BusKind::I2c {
        return Some("complete".into());
    }
    let inexact = answer_plan(model)?.inexact;
    let exceptions = if inexact.is_empty() {
        String::new()
    } else {
        format!(", which is not exact for {}", inexact.join("; "))
    };
    Some(format!("an answer plan{exceptions}"))
}

fn supported_buses(model: &ModelType) -> Vec<BusSupport> {
    let first_link = |bus| describe_model(model, bus).1.links.into_iter().next();
    let support = |bus: BusKind| {
        let link = first_link(Some(bus))?;
        let verdict = match link.image {
            _ if !bus.is_clocked() => ("complete", "complete".into()),
            _ if bus == BusKind::Pci => ("over spi", "a stand-in, over SPI".into()),
            _ => match (on_front_end(model, bus), link.image) {
                (Some(how), None) => ("front end", format!("on a front end, {how}")),
                (Some(how), Some(_)) => (
                    "front end or image",
                    format!("on a front end, {how}. From Linux alone, an image: {}", link.image_lacks),
                ),
                (None, Some(_)) => ("image", format!("an image: {}", link.image_lacks)),
                (None, None) => ("cannot run", "cannot run: it has no answer plan for a front end".into()),
            },
        };
        let real_unit = match bus.is_clocked() {
            true if link.poll.is_empty() => "not shadowed",
            true => "polled",
            false => "forwarded",
        };
        Some(BusSupport { bus, verdict, real_unit })
    };
    first_link(None).into_iter().flat_map(|link| link.kinds).filter_map(support).collect()
}

pub fn show(options: &Options, registry: &Registry) -> Result<(), Failure> {
    let part = options.name.as_deref().filter(|name| registry.find(name).is_none()).and_then(parts::find);
    let registry = &mut registry.clone();
    match part {
        Some(part) => registry.insert(part.model()),
        None => parts::add_parts(registry),
    }
    let Some(name) = &options.name else {
        let row = |model: &ModelType| {
            let supported_buses: Vec<_> = supported_buses(model)
                .iter()
                .map(|support| format!("{} {}", support.bus.name(), support.verdict.0))
                .collect();
            [model.name().into(), model.summary().into(), supported_buses.join(", ")]
        };
        say(&headed_table(["MODEL", "WHAT IT IS", "ON REAL WIRES"], registry.iter().map(row)));
        say(
            "\nA virtual port carries all that a model does, which may be less than its device does. `flatbridge models NAME` says more.",
        );
        return Ok(());
    };
    let unknown = || {
        Failure::usage(format!(
            "unknown model `{name}`; {}",
            advice(name, registry.iter().map(ModelType::name))
        ))
    };
    let model = &match device::is_path(name) {
        true if device::program::is_path(name.as_ref()) => {
            device::program::load(&crate::programs::read(name.as_ref())?, name)?
        }
        true => device::load(&Source::read(name.as_ref())?)?,
        false => registry.find(name).ok_or_else(unknown)?.clone(),
    };
    if options.source {
        let names: Vec<_> = parts::ALL.iter().map(|part| part.name).collect();
        let refusal =
            || Failure::usage(format!("`{name}` is no built-in device file; those are {}", names.join(", ")));
        say(part.ok_or_else(refusal)?.text.trim_end());
        return Ok(());
    }
    let (params, declaration) = describe_model(model, None);
    if options.eds {
        say(declaration
            .eds
            .ok_or_else(|| Failure::usage(format!("`{name}` is no CANopen device")))?
            .trim_end());
        return Ok(());
    }

    let ports = supported_buses(model).into_iter().map(|support| {
        [support.bus.name().into(), "complete".into(), support.real_unit.into(), support.verdict.1]
    });
    let params = params.into_iter().map(|param| [param.key, param.default, param.doc]);
    let signals = declaration.signals.iter().map(|signal| {
        let settable = if signal.settable.is_some() { "yes" } else { "" };
        [signal.name.clone(), type_of(signal), settable.into(), signal.doc.clone()]
    });
    let buffers =
        declaration.buffers.iter().map(|it| [it.name.clone(), it.capacity.to_string(), it.doc.clone()]);
    let sections = [
        options.table(["Port", "Virtual", "A real unit is", "On real wires"], ports.collect()),
        options.table(["Parameter", "Default", "Meaning"], params.collect()),
        options.table(["Signal", "Type", "Set", "Meaning"], signals.collect()),
        options.table(["Buffer", "Bytes", "What `send` puts there"], buffers.collect()),
    ];
    let title = (!options.markdown).then(|| format!("{}: {}", model.name(), model.summary()));
    say(&title.into_iter().chain(sections.into_iter().flatten()).collect::<Vec<_>>().join("\n\n"));
    Ok(())
}

impl Options {
    fn table<const N: usize>(&self, heads: [&str; N], rows: Vec<[String; N]>) -> Option<String> {
        if rows.is_empty() {
            return None;
        }
        if !self.markdown {
            return Some(headed_table(heads.map(str::to_uppercase).each_ref().map(String::as_str), rows));
        }
        let line = |mut row: [String; N]| {
            row[0] = format!("`{}`", row[0]);
            format!("\n| {} |", row.map(|cell| cell.replace('|', ", ")).join(" | "))
        };
        Some(
            format!("| {} |\n|{}", heads.join(" | "), "---|".repeat(N))
                + &rows.into_iter().map(line).collect::<String>(),
        )
    }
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
