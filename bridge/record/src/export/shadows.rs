//! The part of the page about shadowed units: each one's verdict, and its signals against its twin's.

use std::collections::BTreeSet;
use std::fmt::{self, Write};

use super::html::{Body, Plotted, markup, owner};
use crate::manifest::SignalInfo;
use crate::{EventNote, SHADOW_FIELDS, SHADOW_MATCHES};

/// For a twin's signal, its name within the unit.
pub fn original(signal: &SignalInfo) -> Option<&str> {
    signal.name.split_once('.')?.1.strip_prefix("model.")
}

fn unit_of(verdict: &EventNote) -> &str {
    verdict.text.split(':').next().unwrap_or_default()
}

pub fn render<'a>(
    verdicts: &[EventNote],
    signals: &[Plotted<'a>],
    twins: &[Plotted<'a>],
    body: &mut Body<'a>,
) -> fmt::Result {
    let has_run = |twin: &&Plotted| original(twin.signal) == Some("powered") && twin.trace.range().1 > 0.0;
    let units: BTreeSet<_> = verdicts
        .iter()
        .map(unit_of)
        .chain(twins.iter().filter(has_run).map(|twin| owner(twin.signal)))
        .collect();
    for unit in units {
        let (class, headline, details) = match verdicts.iter().find(|it| unit_of(it) == unit) {
            Some(verdict) if verdict.kind == SHADOW_MATCHES => {
                ("met", "It matches its model.", &*verdict.text)
            }
            Some(verdict) => ("missed", "It departs from its model.", &*verdict.text),
            None => (
                "unknown",
                "There is no verdict.",
                "Nothing was compared, or the run's end is not in these files.",
            ),
        };
        body.heading(&format!("The real {unit} against its model"))?;
        write!(
            body.html,
            r#"<div class="verdict {class}"><b>{headline}</b><pre>{}</pre></div>"#,
            markup(details)
        )?;
        body.html.push_str(r#"<div class="plots">"#);
        let find = |all: &[Plotted<'a>], name: String| all.iter().find(|it| it.signal.name == name).cloned();
        let powered = find(twins, format!("{unit}.model.powered")).map(|it| it.trace.truth);
        // The unit's other signals are predictions, which must not be drawn as real.
        for field in details.rsplit_once(SHADOW_FIELDS).unwrap_or_default().1.split(' ') {
            let (real, model) =
                (find(signals, format!("{unit}.{field}")), find(twins, format!("{unit}.model.{field}")));
            let Some((mut real, model)) = real.zip(model) else { continue };
            real.trace.model = model.trace.truth;
            for (value, _) in
                real.trace.model.iter_mut().zip(powered.iter().flatten()).filter(|it| *it.1 == 0.0)
            {
                *value = f64::NAN;
            }
            body.plot(vec![real])?;
        }
        body.html.push_str(
            r#"</div><p class="dim">The solid line is the real unit, and between its reports a prediction. "#,
        );
        writeln!(body.html, "The dotted one is the model, which runs only in shadow mode.</p>")?;
    }
    Ok(())
}
