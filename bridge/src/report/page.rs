//! A campaign as one page, with no script and nothing to fetch.

use std::fmt::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use flatbridge_files::text::{number, quantity};
use flatbridge_record::WRITTEN_BY;
use flatbridge_record::export::html::{date, head, markup};

use super::campaign::{Campaign, Run, Suite, Verdict};
use crate::scenario::results::{PlannedCheck, RUN_PAGE, RunVerdict};

/// For each scenario. The counts, margins and verdicts are of all.
const MAX_DETAILED_RUNS: usize = 100;
const MAX_LISTED_RUNS: usize = 2000;

/// `home` is the folder that the page goes in, from which its links lead.
pub fn render(campaign: &Campaign, home: &Path) -> Result<String, fmt::Error> {
    let (mut page, requirements) = (head("Test report"), campaign.requirements());
    let [passed, runs, missing] = campaign.counts();
    let met = requirements.iter().filter(|it| it.verdict == Verdict::Passed).count();
    let is_clean = passed == runs && runs > 0 && missing == 0 && met == requirements.len();
    let dates = || campaign.calls.iter().map(|call| call.plan.began);
    let [first, last] = [dates().min(), dates().max()].map(|it| date(it.unwrap_or_default()));
    let until = if first == last { String::new() } else { format!(" to {last}") };
    write!(page, r#"<p class="dim">Tests begun on {first}{until}.</p>"#)?;
    write!(
        page,
        r#"<p class="verdict {}"><b>{}</b>"#,
        if is_clean { "met" } else { "missed" },
        campaign.headline()
    )?;
    if !requirements.is_empty() {
        write!(page, " {met} of {} requirements passed.", requirements.len())?;
    }
    page.push_str(r##"</p><nav aria-label="Index"><a href="#requirements">Requirements</a> "##);
    for (place, suite) in campaign.suites.iter().enumerate() {
        write!(page, r##"<a href="#suite-{place}">{}</a> "##, markup(&suite.title))?;
    }
    page.push_str(r##"<a href="#versions">Versions</a></nav>"##);
    page.push_str(
        r#"<p class="dim">A margin is how far a check stayed from its limit, or the time that an <code>expect</code> had left.
Each mark on a strip is a run: a <span class="bad">cross</span> for a failure, and otherwise a <span class="good">dot</span>.
A requirement is inconclusive if none of its checks failed, but a run is missing, did not pass, or gave a check nothing to judge.</p>
<h2 id="requirements">Requirements</h2>"#,
    );
    if requirements.is_empty() {
        page.push_str(r#"<p class="dim">No check names one. Add <code>verifies ID</code> to a check.</p>"#);
    } else {
        page.push_str(r#"<table class="cards"><tr><th>Requirement<th>Verdict<th>Checked by"#);
        for it in &requirements {
            write!(
                page,
                "<tr><td><b>{}</b> {}<td>{}<td>",
                markup(it.id),
                markup(&it.texts.join(" / ")),
                badge(it.verdict)
            )?;
            for &(place, check) in &it.checks {
                let (title, text) = (markup(&campaign.suites[place].title), markup(&check.text));
                write!(
                    page,
                    r##"<div><a href="#check-{place}-{0}">{title}:{0}</a> <code>{text}</code></div>"##,
                    check.line
                )?;
            }
        }
        page.push_str("</table>");
    }
    for (place, suite) in campaign.suites.iter().enumerate() {
        render_suite(&mut page, place, suite, home)?;
    }
    page.push_str(r#"<h2 id="versions">Versions</h2><table class="cards"><tr><th>Results<th>Begun<th>Run by<th>Under test<th>Runs"#);
    for call in &campaign.calls {
        let [folder, release] = [&call.folder.to_string_lossy(), &*call.plan.written_by].map(markup);
        let label = markup(call.plan.label.as_deref().unwrap_or("not stated"));
        let shard =
            call.plan.shard.as_ref().map_or(String::new(), |shard| format!(", as shard {}", markup(shard)));
        write!(
            page,
            r#"<tr><td>{folder}<td>{}<td>{release}<td data-label="Under test">{label}"#,
            date(call.plan.began)
        )?;
        write!(page, r#"<td data-label="Runs">{}{shard}"#, call.runs)?;
    }
    write!(page, r#"</table><p class="dim">This page was made by {WRITTEN_BY}.</p></html>"#).map(|()| page)
}

fn badge(verdict: Verdict) -> String {
    let class = match verdict {
        Verdict::Passed => "good",
        Verdict::Failed => "bad",
        Verdict::Inconclusive | Verdict::NotChecked => "warn",
    };
    format!(r#"<b class="{class}">{}</b>"#, verdict.name())
}

/// A run's name, as a link to its page or else its folder.
fn link(run: &Run, text: &str, home: &Path) -> String {
    let found =
        [run.folder.join(RUN_PAGE), run.folder.clone()].into_iter().find_map(|it| it.canonicalize().ok());
    let Some(target) = found else { return markup(text) };
    let shared = target.iter().zip(home).take_while(|(one, other)| one == other).count();
    let path: PathBuf =
        home.iter().skip(shared).map(|_| "..".as_ref()).chain(target.iter().skip(shared)).collect();
    let escape = |&byte: &u8| match byte {
        b'/' | b'.' | b'-' | b'_' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(byte).into(),
        _ => format!("%{byte:02X}"),
    };
    format!(
        r#"<a href="./{}">{}</a>"#,
        path.as_os_str().as_bytes().iter().map(escape).collect::<String>(),
        markup(text)
    )
}

/// Values along a line, each with whether it is bad. Marks that would overlap are drawn once.
fn strip(values: &[(f64, bool)], shows_zero: bool) -> String {
    let ends = || values.iter().map(|it| it.0).chain(shows_zero.then_some(0.0));
    let (least, most) = (ends().fold(f64::NAN, f64::min), ends().fold(f64::NAN, f64::max));
    let x = |value: f64| {
        if most > least { (6.0 + 188.0 * (value - least) / (most - least)).round() as i32 } else { 100 }
    };
    let marks: std::collections::BTreeSet<_> =
        values.iter().map(|&(value, is_bad)| (is_bad, x(value))).collect();
    let mark = |(is_bad, x): (bool, i32)| match is_bad {
        true => format!(r#"<path class="bad" d="M{} 5l8 8m0-8l-8 8"/>"#, x - 4),
        false => format!(r#"<circle class="good" cx="{x}" cy="9" r="3"/>"#),
    };
    let limit = if shows_zero { format!("M{} 0v18", x(0.0)) } else { String::new() };
    format!(
        r#"<svg class="strip" viewBox="0 0 200 30" role="img" aria-label="From {0} to {1}"><path class="dim" d="M6 9H194{limit}"/>{2}<text x="2" y="28">{0}</text><text x="198" y="28" text-anchor="end">{1}</text></svg>"#,
        number(least),
        number(most),
        marks.into_iter().map(mark).collect::<String>()
    )
}

fn render_check(
    page: &mut String,
    place: usize,
    suite: &Suite,
    check: &PlannedCheck,
    home: &Path,
) -> fmt::Result {
    let outcomes: Vec<_> = suite.runs.iter().filter_map(|run| Some((run, run.outcome(check)?))).collect();
    let held = outcomes.iter().filter(|it| it.1.has_held).count();
    let counts = [
        (held, "held"),
        (outcomes.len() - held, "failed"),
        (suite.runs.len() - outcomes.len(), "not judged"),
    ];
    let counts: Vec<_> =
        counts.iter().filter(|it| it.0 > 0).map(|(count, what)| format!("{count} {what}")).collect();
    write!(
        page,
        r#"<tr id="check-{place}-{0}"><td><span class="dim">{0}</span> <code>{1}</code>"#,
        check.line,
        markup(&check.text)
    )?;
    write!(page, r#"<td>{}<div class="dim">{}</div>"#, badge(suite.verdict(check)), counts.join(", "))?;

    let mut margins: Vec<_> =
        outcomes.iter().filter_map(|&(run, it)| Some((it.margin.as_ref()?, it.has_held, run))).collect();
    let unit = margins.first().map_or("", |it| &it.0.unit);
    // A variable may have given the limit in another unit, and such margins cannot be ranked.
    if margins.is_empty() || margins.iter().any(|it| it.0.unit != unit) {
        return write!(page, r#"<td class="dim">no margin<td>"#);
    }
    margins.sort_by(|one, other| one.0.value.total_cmp(&other.0.value));
    let shown = |place: usize| markup(&quantity(margins[place].0.value, unit));
    let worst = link(margins[0].2, &format!("seed {}", margins[0].2.result.seed), home);
    let of =
        if margins.len() < outcomes.len() { "<div class=\"dim\">of those that have one</div>" } else { "" };
    write!(page, r#"<td data-label="Worst margin">{}, in {worst}{of}<td>"#, shown(0))?;
    if margins.len() > 1 {
        let values: Vec<_> = margins.iter().map(|it| (it.0.value, !it.1)).collect();
        let (median, best) = (shown((margins.len() - 1) / 2), shown(margins.len() - 1));
        write!(page, r#"{}<div class="dim">median {median}, best {best}</div>"#, strip(&values, true))?;
    }
    Ok(())
}

fn values_of(run: &Run) -> String {
    markup(
        &run.result
            .values
            .iter()
            .map(|it| format!("{} = {}", it.name, it.text))
            .collect::<Vec<_>>()
            .join(", "),
    )
}

fn render_suite(page: &mut String, place: usize, suite: &Suite, home: &Path) -> fmt::Result {
    let (plan, unpassed) = (&suite.plan, suite.unpassed().count());
    let flight = plan.flight.as_deref().filter(|it| !it.trim().is_empty());
    write!(
        page,
        r#"<h2 id="suite-{place}">{}</h2><p>{} of {} runs passed. <span class="dim">On {}, with {}{}.</span></p>"#,
        markup(&suite.title),
        suite.runs.len() - unpassed,
        suite.runs.len(),
        markup(&plan.bench),
        flight.map_or("no flight command".into(), |it| format!("<code>{}</code>", markup(it))),
        suite.label.as_ref().map_or(String::new(), |label| format!(" ({})", markup(label)))
    )?;
    if let missing @ [first, ..] = &suite.missing_seeds()[..] {
        let count = missing.len();
        write!(
            page,
            r#"<p class="verdict missed">{count} planned runs are missing, from seed {first}. A shard or a seed was left out, or a call was cut short.</p>"#
        )?;
    }
    for doubt in suite.doubts() {
        write!(page, r#"<p class="verdict missed">{}</p>"#, markup(&doubt))?;
    }
    page.push_str(r#"<table class="cards"><tr><th>Check<th>Verdict<th>Worst margin<th>Spread"#);
    plan.checks.iter().try_for_each(|check| render_check(page, place, suite, check, home))?;
    page.push_str("</table>");

    if let influences @ [_, ..] = &suite.influences()[..] {
        page.push_str(r#"<h3>What was varied</h3><table class="cards">"#);
        for it in influences {
            let numbers: Option<Vec<_>> = it.runs.iter().map(|run| Some((run.0.number?, run.1))).collect();
            let strip =
                numbers.filter(|it| !it.is_empty()).map_or(String::new(), |numbers| strip(&numbers, false));
            let class = if it.is_significant { "bad" } else { "dim" };
            write!(
                page,
                r#"<tr><td><code>{}</code><td class="{class}">{}<td>{strip}"#,
                markup(it.name),
                markup(&it.finding)
            )?;
        }
        page.push_str("</table>");
    }
    if unpassed > 0 {
        page.push_str("<h3>Runs that did not pass</h3>");
    }
    for run in suite.unpassed().take(MAX_DETAILED_RUNS) {
        let (name, steps) = (link(run, &run.result.name, home), markup(&suite.next_steps(run).join("\n")));
        let cause = markup(&run.result.cause);
        write!(
            page,
            r#"<div class="verdict missed">{name} {}<pre>{cause}</pre><pre class="dim">{steps}</pre></div>"#,
            values_of(run)
        )?;
    }
    if unpassed > MAX_DETAILED_RUNS {
        write!(page, "<p>{} more are in <code>results.jsonl</code>.</p>", unpassed - MAX_DETAILED_RUNS)?;
    }
    render_runs(page, suite, home)?;
    write!(
        page,
        "<details><summary>The scenario</summary><pre>{}</pre></details>",
        markup(&plan.text.replace('\t', " "))
    )
}

fn render_runs(page: &mut String, suite: &Suite, home: &Path) -> fmt::Result {
    if let count @ 1.. = suite.runs.iter().filter(|run| !run.result.notes.is_empty()).count() {
        let first =
            suite.runs.iter().find_map(|run| run.result.notes.first()).map_or(String::new(), |it| markup(it));
        write!(page, r#"<p class="verdict">{count} runs have notes, such as: {first}</p>"#)?;
    }
    let which = if suite.runs.len() > MAX_LISTED_RUNS {
        format!("The first {MAX_LISTED_RUNS} runs")
    } else {
        "All runs".into()
    };
    write!(page, r#"<details><summary>{which}</summary><table class="cards">"#)?;
    for run in suite.runs.iter().take(MAX_LISTED_RUNS) {
        let (class, verdict) = match run.result.verdict {
            RunVerdict::Passed => ("good", "passed"),
            RunVerdict::Failed => ("bad", "failed"),
            RunVerdict::Mistimed => ("bad", "missed its timing budget"),
            RunVerdict::Error => ("bad", "could not be run"),
        };
        write!(
            page,
            r#"<tr><td>{}<td class="{class}">{verdict}<td>{}"#,
            link(run, &run.result.name, home),
            values_of(run)
        )?;
        run.result
            .notes
            .iter()
            .try_for_each(|note| write!(page, r#"<div class="dim">{}</div>"#, markup(note)))?;
    }
    page.write_str("</table></details>")
}
