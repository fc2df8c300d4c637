//! `flatbridge report`: one page for a review board, from the results of `test`.

mod campaign;
mod page;
mod statistics;

use std::fs;
use std::path::{Path, PathBuf};

use flatbridge_files::text::{headed_table, printable, say};

use self::campaign::Campaign;
use crate::cli::{Failure, replace};
use crate::scenario::results;

/// How many of the runs that did not pass are listed on the terminal.
const MAX_LISTED: usize = 5;

#[derive(clap::Args)]
pub struct Options {
    /// Numbered folders that `test` wrote. The folder that holds them stands for the latest
    #[arg(value_name = "RESULTS", default_value = "flatbridge-results")]
    folders: Vec<PathBuf>,
    /// The page to write; report.html in the first folder if not given
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
}

fn find_results(folder: &Path) -> Result<PathBuf, Failure> {
    let folder =
        if folder.ends_with(results::FILE_NAME) { folder.parent().unwrap_or(folder) } else { folder };
    let has_results = |folder: &PathBuf| folder.join(results::FILE_NAME).is_file();
    let number = |path: &PathBuf| path.file_name()?.to_str()?.parse::<u64>().ok();
    let inside = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let latest = inside.filter(|it| number(it).is_some()).max_by_key(number);
    [folder.into()].into_iter().chain(latest).find(has_results).ok_or_else(|| {
        Failure::usage(format!(
            "{} has no {}; name a folder that `flatbridge test` wrote",
            folder.display(),
            results::FILE_NAME
        ))
    })
}

pub fn report(options: &Options) -> Result<(), Failure> {
    let (mut campaign, mut seen) = (Campaign::default(), Vec::new());
    for folder in &options.folders {
        let folder = find_results(folder)?;
        if !seen.contains(&folder.join(".").canonicalize()?) {
            seen.push(folder.join(".").canonicalize()?);
            let (plan, runs) = results::read(&folder.join(results::FILE_NAME))?;
            campaign.add(folder, plan, runs);
        }
    }
    let out = options.out.clone().unwrap_or_else(|| campaign.calls[0].folder.join("report.html"));
    let home = Path::new(".").join(&out).parent().and_then(|it| it.canonicalize().ok()).unwrap_or_default();
    let page = page::render(&campaign, &home).map_err(Failure::failed)?;
    replace(&out, |file| file.write_all(page.as_bytes()))?;
    say(&printable(&format!("{}\nwrote {}", summary(&campaign), out.display())));
    Ok(())
}

fn summary(campaign: &Campaign) -> String {
    let (mut lines, requirements) = (vec![campaign.headline()], campaign.requirements());
    if !requirements.is_empty() {
        let rows =
            requirements.iter().map(|it| [it.id.into(), it.verdict.name().into(), it.texts.join(" / ")]);
        lines.push(headed_table(["REQUIREMENT", "VERDICT", "TEXT"], rows));
    }
    for suite in &campaign.suites {
        lines.extend(suite.doubts().into_iter().map(|doubt| format!("{}: {doubt}", suite.title)));
        let links = suite.influences().into_iter().filter(|it| it.is_significant);
        lines.extend(links.map(|it| format!("{}: {}: {}", suite.title, it.name, it.finding)));
    }
    let mut unpassed = campaign.suites.iter().flat_map(|suite| suite.unpassed().map(move |run| (suite, run)));
    for (suite, run) in unpassed.by_ref().take(MAX_LISTED) {
        lines.push(format!("{}: {}", run.result.name, run.result.cause.lines().next().unwrap_or_default()));
        lines.extend(suite.next_steps(run).into_iter().map(|command| format!("  {command}")));
    }
    if let count @ 1.. = unpassed.count() {
        lines.push(format!("and {count} more"));
    }
    lines.join("\n")
}

/// For fuzzing: a report of whatever reads as results.
#[cfg(feature = "fuzzing")]
pub fn report_on_anything(text: &[u8]) {
    if let Ok((plan, runs)) = results::parse(text) {
        let mut campaign = Campaign::default();
        campaign.add("results".into(), plan, runs);
        (summary(&campaign), page::render(&campaign, Path::new("/"))).1.ok();
    }
}
