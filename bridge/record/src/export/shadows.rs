//! The part of the page about shadowed units: each one's verdict, and its signals against its twin's.

use std::collections::BTreeSet;
use std::fmt::{self, Write};

use super::html::{markup, owner};
use super::plot::{Axes, Line, Trace, draw};
use crate::manifest::SignalInfo;
use crate::{EventNote, SHADOW_FIELDS, SHADOW_MATCHES};

type Recorded<'a> = (&'a SignalInfo, &'a [Trace; 2]);

/// For a twin's signal, its name within the unit.
pub fn original(signal: &SignalInfo) -> Option<&str> {
    signal.name.split_once('.')?.1.strip_prefix("model.")
}

fn unit_of(verdict: &EventNote) -> &str {
    verdict.text.split(':').next().unwrap_or_default()
}

pub fn render(
    verdicts: &[EventNote],
    signals: &[Recorded],
    twins: &[Recorded],
    axes: &Axes,
    page: &mut String,
) -> fmt::Result {
    let has_run =
        |twin: &&Recorded| original(twin.0) == Some("powered") && twin.1[0].values().any(|it| it != 0.0);
    let units: BTreeSet<_> =
        verdicts.iter().map(unit_of).chain(twins.iter().filter(has_run).map(|twin| owner(twin.0))).collect();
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
        write!(page, r#"<h2>The real {} against its model</h2><div class="verdict {class}">"#, markup(unit))?;
        write!(page, r#"<b>{headline}</b><pre>{}</pre></div><div class="plots">"#, markup(details))?;
        // The unit's other signals are predictions, which must not be drawn as real.
        let reported = details.rsplit_once(SHADOW_FIELDS).unwrap_or_default().1;
        for field in reported.split(' ') {
            let find = |all: &[Recorded], name: String| all.iter().position(|it| it.0.name == name);
            let (real, model) =
                (find(signals, format!("{unit}.{field}")), find(twins, format!("{unit}.model.{field}")));
            if let Some((real, model)) = real.zip(model) {
                plot(signals[real], twins[model], axes, page)?;
            }
        }
        page.push_str(r#"</div><p class="dim">Between its reports the real unit's line is a prediction. "#);
        writeln!(page, "The model runs only in shadow mode.</p>")?;
    }
    Ok(())
}

fn plot(
    (signal, [real, _]): Recorded,
    (_, [model, _]): Recorded,
    axes: &Axes,
    page: &mut String,
) -> fmt::Result {
    write!(
        page,
        r#"<figure><figcaption>{}<span class="dim">{}</span>"#,
        markup(&signal.name),
        markup(&signal.unit)
    )?;
    page.push_str(r#"<span class="c0">real</span><span class="c1">model</span></figcaption>"#);
    let lines = [(real, 0), (model, 1)].map(|(trace, colour)| Line { trace, colour, is_reported: false });
    draw(page, &lines, &Axes { words: &signal.words, ..*axes })?;
    writeln!(page, "</figure>")
}
