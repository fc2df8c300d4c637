//! Outcomes as JUnit XML.

use flatbridge_files::text::markup;

use super::{Outcome, Verdict};

pub fn junit(outcomes: &[Outcome]) -> String {
    let count = |is_wanted: fn(&Verdict) -> bool| {
        outcomes.iter().filter(|outcome| is_wanted(&outcome.verdict)).count()
    };
    let failures = count(|verdict| matches!(verdict, Verdict::Failed(_) | Verdict::Mistimed(_)));
    let errors = count(|verdict| matches!(verdict, Verdict::Broken(_)));
    let seconds: f64 = outcomes.iter().map(|outcome| outcome.took.as_secs_f64()).sum();
    let totals = format!(
        r#"name="flatbridge" tests="{}" failures="{failures}" errors="{errors}" time="{seconds:.3}""#,
        outcomes.len()
    );
    let cases: String = outcomes.iter().map(case).collect();
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {totals}>\n<testsuite {totals}>\n{cases}</testsuite>\n</testsuites>\n"
    )
}

fn case(outcome: &Outcome) -> String {
    let problem = |element: &str, kind: &str, text: &str| {
        let summary = text.lines().take(4).flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ");
        format!(
            "  <{element} type=\"{kind}\" message=\"{}\">{}</{element}>\n",
            markup(&summary),
            markup(text)
        )
    };
    let problem = match &outcome.verdict {
        Verdict::Passed => String::new(),
        Verdict::Failed(text) => problem("failure", "check", text),
        Verdict::Mistimed(text) => problem("failure", "timing", text),
        Verdict::Broken(text) => problem("error", "bench", text),
    };
    let properties = [
        ("seed", outcome.seed.to_string()),
        ("bench_seconds", outcome.bench_seconds.to_string()),
        ("timing", outcome.timing.clone()),
        ("recording", outcome.folder.to_string_lossy().into()),
    ];
    let properties = properties
        .map(|(name, value)| format!("    <property name=\"{name}\" value=\"{}\"/>\n", markup(&value)))
        .concat();
    format!(
        "<testcase classname=\"flatbridge\" name=\"{}\" file=\"{}\" time=\"{:.3}\">\n  <properties>\n{properties}  </properties>\n\
         {problem}  <system-out>{}</system-out>\n</testcase>\n",
        markup(&outcome.name),
        markup(&outcome.file.to_string_lossy()),
        outcome.took.as_secs_f64(),
        markup(&outcome.transcript)
    )
}
