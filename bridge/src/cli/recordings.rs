//! `flatbridge replay` and `flatbridge export`.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Write};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use flatbridge_files::Source;
use flatbridge_files::text::{say, warn};
use flatbridge_models::{Registry, Time};
use flatbridge_record::export::{Export, Format};
use flatbridge_record::replay::{self, Divergence, Playback, Replay};
use flatbridge_record::{Journal, Recordings, find_segments};
use flatbridge_runtime::run_folder::RunFolder;

use super::{Failure, ctl};
use crate::bridge::Bridge;
use crate::config::{self, Bench, Overrides};
use crate::control::parse_duration;

#[derive(clap::Args)]
pub struct ReplayOptions {
    /// Files of a recording, or a run folder for all of its latest run
    #[arg(required = true, value_name = "REC")]
    paths: Vec<PathBuf>,
    /// A bench file, in place of the recorded one, to see where a change first shows
    #[arg(long, value_name = "FILE")]
    bench: Option<PathBuf>,
    /// Stop at this bench time, such as 12.5s
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    until: Option<Duration>,
    /// Open a shell where it stops, on a paused copy of the bench that touches no device
    #[arg(long)]
    shell: bool,
    /// That copy's run folder, to keep what `save` writes; a temporary one if not given
    #[arg(long, requires = "shell")]
    dir: Option<PathBuf>,
}

pub async fn replay(options: ReplayOptions, registry: &Registry) -> Result<(), Failure> {
    let bench = options.bench.map(|path| Source::read(&Bench::file_at(&path))).transpose()?;
    let until = options.until.map(|until| Time::ZERO + until);
    let paths = find_segments(&options.paths).map_err(Failure::usage)?;
    let request = replay::Options { bench, until };
    let mut replay = config::replay(&paths, &request, registry).map_err(Failure::usage)?;
    if let Some(until) = until.filter(|&until| until < replay.began && replay.bench.engine.now() > until) {
        return Err(Failure::usage(format!(
            "this recording begins at {:.3} s, so {:.3} s is not in it; a larger `max_size` under [record] keeps more of a run",
            replay.began.seconds(),
            until.seconds()
        )));
    }
    let Bench { mut settings, .. } = Bench::rebuild(&replay.bench.sources, request.bench.as_ref(), registry)?;
    let tuned = Overrides::of(&replay.bench.sources)?.tuned;
    for (name, value) in tuned.iter().filter(|_| request.bench.is_some()) {
        say(&format!(
            "note: the run had {name} = {value} by `vary` or `tune`, and that counts in place of your file's"
        ));
    }
    let verdict = report(&settings.name, &replay, until);
    if options.shell {
        let past = std::mem::replace(&mut replay.journal, Journal::new(Default::default()));
        let (engine, playback);
        (engine, settings.faults, playback) = replay.into_playback();
        inspect(Bench { settings, engine }, (&past, playback), options.dir.as_deref()).await?;
    }
    verdict
}

fn report(name: &str, replay: &Replay, until: Option<Time>) -> Result<(), Failure> {
    let (Replay { inputs, bytes, samples, began, .. }, now) = (replay, replay.bench.engine.now());
    replay.caveats.iter().for_each(|caveat| _ = say(&format!("note: {caveat}")));
    if let Some(until) = until.filter(|&until| until != now && replay.divergence.is_none()) {
        say(&format!("note: {:.3} s is not in this recording", until.seconds()));
    }
    if (*bytes, *samples) == (0, 0) && replay.divergence.is_none() {
        say("note: there was no traffic and no sample to compare");
    }
    say(&format!(
        "replayed bench {} from {:.3} s to {:.3} s: {inputs} inputs, {bytes} bytes of traffic, {samples} samples",
        name.replace('\n', " "),
        began.seconds(),
        now.seconds()
    ));
    for (what, found) in [("first divergence", &replay.divergence), ("signals first differ", &replay.drift)] {
        if let Some(Divergence { time, recorded, replayed, changed_units }) = found {
            say(&format!(
                "{what} at {:.6} s\n  recorded: {recorded}\n  replayed: {replayed}",
                time.seconds()
            ));
            if !changed_units.is_empty() {
                say(&format!("  changed since the recording: {}", changed_units.join(", ")));
            }
        }
    }
    match (&replay.divergence, &replay.drift) {
        (Some(_), _) => Err(Failure::failed("the replay diverges from the recording")),
        (None, Some(_)) => Err(Failure::failed("every output is the same, but the signals diverge")),
        (None, None) if replay.is_damaged => {
            Err(Failure::failed("no divergence, but the recording is damaged"))
        }
        (None, None) => {
            say("no divergence");
            Ok(())
        }
    }
}

async fn inspect(
    mut bench: Bench,
    (past, playback): (&Journal, Option<Playback>),
    folder: Option<&Path>,
) -> Result<(), Failure> {
    let temporary = RunFolder::default_path(&format!("replay-{}", std::process::id()))?;
    bench.settings.unplug();
    let mut bridge = Bridge::start_copy(bench, folder.unwrap_or(&temporary), playback).await?;
    bridge.handle.log.prepend(past);
    let (path, handle) = (bridge.folder.path.clone(), bridge.handle.clone());
    let (finish, finished) = tokio::sync::oneshot::channel();
    // A thread of its own, since nothing can interrupt a read of standard input.
    std::thread::spawn(move || {
        finish.send(ctl::shell(Some(&path))).ok();
        handle.link.request_stop();
    });
    let ended = bridge.ended().await;
    drop(bridge);
    fs::remove_dir_all(temporary).ok();
    ended.and({ finished }.try_recv().unwrap_or(Ok(())))
}

#[derive(clap::Args)]
pub struct ExportOptions {
    /// Files of a recording, or a run folder for all of its latest run. Those of a testbed's boards are merged
    #[arg(required = true, value_name = "REC")]
    paths: Vec<PathBuf>,
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    to: Format,
    /// The file to write; standard output if not given
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
    /// For csv and html: only these, as `get` takes them
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    signals: Vec<String>,
    /// For csv: what the flight computer was told, in place of the truth
    #[arg(long)]
    reported: bool,
    /// For candump, pcapng and ch10: only these
    #[arg(long, value_name = "PORT", value_delimiter = ',')]
    ports: Vec<String>,
    #[command(flatten)]
    span: Span,
}

#[derive(clap::Args)]
pub struct Span {
    /// Only from this bench time on, such as 12.5s
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    from: Option<Duration>,
    /// Only up to this bench time
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    until: Option<Duration>,
}

impl Span {
    pub fn times(&self) -> Result<RangeInclusive<Time>, Failure> {
        let (from, until) =
            (self.from.unwrap_or_default(), self.until.map_or(Time(u64::MAX), |it| Time::ZERO + it));
        Some(Time::ZERO + from..=until)
            .filter(|it| !it.is_empty())
            .ok_or(Failure::usage("--until is before --from"))
    }
}

pub fn export(options: ExportOptions) -> Result<(), Failure> {
    let has_signals = matches!(options.to, Format::Csv | Format::Html);
    let misfits = [
        ("--signals", !options.signals.is_empty() && !has_signals),
        ("--ports", !options.ports.is_empty() && (has_signals || options.to == Format::Mcap)),
        ("--from", options.span.from.is_some() && options.to == Format::Mcap),
        ("--until", options.span.until.is_some() && options.to == Format::Mcap),
        ("--reported", options.reported && options.to != Format::Csv),
    ];
    if let Some((option, _)) = misfits.into_iter().find(|misfit| misfit.1) {
        return Err(Failure::usage(format!("this format has no use for {option}; leave it out")));
    }
    let paths = Recordings::find(&options.paths).map_err(Failure::usage)?;
    let mut export = Export::new(paths, &options.signals, &options.ports).map_err(Failure::usage)?;
    (export.wants_reported, export.span) = (options.reported, options.span.times()?);
    export.check(options.to).map_err(Failure::usage)?;
    let mut write = |out: &mut dyn Write| export.write(options.to, &mut BufWriter::new(out));
    let written = match &options.out {
        Some(path)
            if path.extension().is_some_and(|extension| extension == "mcap")
                && (options.to != Format::Mcap || path.exists()) =>
        {
            return Err(Failure::usage("that is a recording's name; give --out another"));
        }
        Some(path) => replace(path, write),
        None if io::stdout().is_terminal()
            && matches!(options.to, Format::Pcapng | Format::Html | Format::Ch10 | Format::Mcap) =>
        {
            return Err(Failure::usage("that format is not for a terminal; add --out FILE"));
        }
        None => write(&mut io::stdout().lock()),
    };
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
        written => written.map_err(|error| Failure::failed(format!("cannot export: {error}")))?,
    }
    export.caveats.iter().for_each(|caveat| warn(&format!("note: {caveat}")));
    if export.is_damaged {
        Err(Failure::failed("the recording is damaged, so the export is not whole"))
    } else {
        Ok(())
    }
}

/// Leaves a file as it was unless all of its successor could be written. A pipe or a device is written to directly.
pub fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let named = |error| io::Error::other(format!("cannot write {}: {error}", path.display()));
    // What /dev/stdout leads to is the shell's, even when that is a file.
    let is_stream = path.starts_with("/dev") && !path.starts_with("/dev/shm");
    let existing = fs::metadata(path).ok();
    if is_stream || existing.as_ref().is_some_and(|existing| !existing.is_file()) {
        return write(&mut File::create(path).map_err(named)?);
    }
    let path = &path.canonicalize().unwrap_or(path.into());
    let draft = path.with_added_extension(format!("{}.part", std::process::id()));
    let mut file = File::create_new(&draft).map_err(named)?;
    existing.map(|existing| file.set_permissions(existing.permissions()));
    write(&mut file)
        .and_then(|()| fs::rename(&draft, path).map_err(named))
        .inspect_err(|_| _ = fs::remove_file(&draft))
}
