//! `flatbridge diff`.

use std::path::PathBuf;
use std::time::Duration;

use flatbridge_files::text::{duration, headed_table, printable, quantity, say};
use flatbridge_record::diff::{self, Diff, Parting, SignalDifference};
use flatbridge_record::find_segments;

use super::Failure;
use super::ctl::ascii_json;
use crate::control::parse_duration;

#[derive(clap::Args)]
pub struct Options {
    /// A file of a recording, or a run folder for all of its latest run
    a: PathBuf,
    /// Another
    b: PathBuf,
    /// How far apart traffic, events and commands may be, and still count as being at the same time
    #[arg(long, value_name = "TIME", default_value = "2ms", value_parser = parse_duration)]
    slack: Duration,
    /// Print all of it as JSON
    #[arg(long)]
    json: bool,
}

pub fn diff(options: &Options) -> Result<(), Failure> {
    let [a, b] = [&options.a, &options.b]
        .map(|path| find_segments(std::slice::from_ref(path)).map_err(Failure::usage));
    let diff = diff::diff([&a?, &b?], options.slack).map_err(Failure::usage)?;
    say(&if options.json {
        ascii_json(&serde_json::json!(diff))
    } else {
        printable(&text(&diff, options.slack))
    });
    if diff.samples_compared + diff.bytes_compared == 0 && diff.partings.is_empty() {
        Err(Failure::usage(
            "the runs have no sample and no traffic at the same time, so nothing was compared",
        ))
    } else if !diff.partings.is_empty() {
        Err(Failure::failed("the runs differ"))
    } else if diff.is_damaged {
        Err(Failure::failed("no difference was found, but a recording is damaged"))
    } else {
        Ok(())
    }
}

fn when(parting: &Parting) -> String {
    let restores =
        if parting.restores > 0 { format!(" after restore {}", parting.restores) } else { String::new() };
    format!("{:.6} s{restores}", parting.time)
}

fn section(heading: &str, partings: &[Parting]) -> Option<String> {
    let entry = |it: &Parting| format!("\n  {} at {}\n    A: {}\n    B: {}", it.place, when(it), it.a, it.b);
    (!partings.is_empty()).then(|| format!("\n{heading}{}", partings.iter().map(entry).collect::<String>()))
}

fn signal_row(signal: &SignalDifference) -> [String; 5] {
    [
        signal.name.clone(),
        format!("{:.3} s", signal.from),
        signal.largest.map_or("-".into(), |largest| quantity(largest, &signal.unit)),
        signal.at.map_or("-".into(), |at| format!("{at:.3} s")),
        format!("{} of {}", signal.differing, signal.samples),
    ]
}

fn text(diff: &Diff, slack: Duration) -> String {
    let Diff { from, until, signals_compared, samples_compared, bytes_compared, .. } = diff;
    let mut lines: Vec<_> =
        diff.notes.iter().chain(&diff.setup).map(|note| format!("note: {note}")).collect();
    lines.push(match diff.partings.first() {
        Some(first) => format!("the runs first part at {}, in {}", when(first), first.place),
        None if samples_compared + bytes_compared == 0 => return lines.join("\n"),
        None => format!(
            "no difference from {from:.3} s to {until:.3} s in {samples_compared} samples of {signals_compared} signals, {bytes_compared} bytes, the events and the commands; times agree within {}",
            duration(slack)
        ),
    });
    lines.extend(section("The first difference in each:", &diff.partings));
    lines.extend(section(
        "Where requests and replies first fall out of step, whatever they hold:",
        &diff.out_of_step,
    ));
    if !diff.signals.is_empty() {
        lines.push(format!(
            "\n{} of {signals_compared} signals differ from {from:.3} s to {until:.3} s:",
            diff.signals.len()
        ));
        lines.push(headed_table(
            ["SIGNAL", "FROM", "LARGEST B - A", "AT", "SAMPLES"],
            diff.signals.iter().map(signal_row),
        ));
    }
    lines.join("\n")
}
