//! `flatbridge dump`: a recording's frames, decoded, among its events and commands.
//!
//! The recording has only bytes. Its frames, and what faults did to them, come from replaying the span.

use std::collections::VecDeque;
use std::io::{self, BufWriter, Write};
use std::iter::Peekable;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread::ScopedJoinHandle;

use flatbridge_engine::{BusStatus, Event, Fate, FaultAct, Layout, Monitored, Output, PortId, UnitId};
use flatbridge_files::text::{duration, hex, printable, warn};
use flatbridge_models::{Direction, Registry, Time, Wire};
use flatbridge_record::replay::{self, Bench, Excerpt, Viewer};
use flatbridge_record::{EventNote, Note, Recordings, describe_event};
use flatbridge_runtime::realtime::link::{Content, Traffic};
use serde_json::{Value, json};

use super::Failure;
use super::ctl::ascii_json;
use super::recordings::Span;
use crate::config::Builder;
use crate::control::{Decoder, find_source};

const LINES_AHEAD: usize = 4096;
/// As much as a main thread has.
const REPLAY_STACK: usize = 8 << 20;

#[derive(clap::Args)]
pub struct Options {
    /// Files of a recording, or a run folder for all of its latest run. Those of a testbed's boards are merged
    #[arg(required = true, value_name = "REC")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    span: Span,
    /// Only the frames of these ports or units
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    only: Vec<String>,
    /// Only the frames that a fault touched, and the transfers that failed
    #[arg(long)]
    faulted: bool,
    /// Print a line of JSON for each
    #[arg(long)]
    json: bool,
}

/// What the engine did, while it waits to be confirmed.
enum Sighting {
    Frame(Traffic),
    Severed(Traffic),
    /// The fault, the frame, and what became of it.
    Spoiled(u32, Traffic, String),
    Act(u32, FaultAct<'static>),
    Event(Event),
    Abort(PortId, u32, BusStatus),
}

struct Printer<'a> {
    options: &'a Options,
    from: Time,
    sources: Vec<(PortId, Option<UnitId>)>,
    sightings: Vec<(Time, Sighting)>,
    notes: VecDeque<(Time, Note)>,
    decoder: Decoder,
    recordings: &'a Recordings,
    part: usize,
    restores: usize,
    out: mpsc::SyncSender<Line>,
    failure: Option<Failure>,
    is_closed: bool,
}

/// A line, and where it belongs among those of other boards: after how many restores, and at what time.
type Line = ((usize, Time), String);

/// Each board's recording is replayed on a thread of its own, and their lines are merged as they come.
pub fn dump(options: &Options, registry: &Registry) -> Result<(), Failure> {
    let recordings = &Recordings::of(Recordings::find(&options.paths).map_err(Failure::usage)?);
    let span = &options.span.times()?;
    let (written, excerpts) = std::thread::scope(|scope| {
        let start = |part| {
            let (sender, lines) = mpsc::sync_channel(LINES_AHEAD);
            let builder = std::thread::Builder::new().stack_size(REPLAY_STACK);
            let thread = builder.spawn_scoped(scope, move || {
                Printer::run(options, (recordings, part), span, registry, sender)
            });
            thread.map(|thread| (lines.into_iter().peekable(), thread))
        };
        let (streams, threads): (Vec<_>, Vec<_>) =
            (0..recordings.parts.len()).map(start).collect::<io::Result<_>>()?;
        let written = write_in_order(streams);
        let join = |thread: ScopedJoinHandle<_>| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        io::Result::Ok((written, threads.into_iter().map(join).collect::<Result<Vec<_>, Failure>>()))
    })?;
    let lines = match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => None,
        written => Some(written.map_err(|error| Failure::failed(format!("cannot write: {error}")))?),
    };
    let excerpts = excerpts?;
    let caveats = excerpts.iter().flat_map(|excerpt| excerpt.caveats.clone()).chain(recordings.caveat());
    caveats.for_each(|caveat| warn(&printable(&format!("note: {caveat}"))));
    let times = excerpts.iter().filter_map(|excerpt| excerpt.times);
    let (first, last) =
        times.reduce(|one, other| (one.0.min(other.0), one.1.max(other.1))).unwrap_or_default();
    if let Some(divergence) = excerpts.iter().find_map(|excerpt| excerpt.divergence.as_ref()) {
        Err(Failure::failed(format!(
            "from {:.6} s this flatbridge does not repeat the run, so its frames cannot be shown; `replay` says why, and `export --to pcapng` has the bytes",
            divergence.time.seconds()
        )))
    } else if excerpts.iter().any(|excerpt| excerpt.is_damaged) {
        Err(Failure::failed("the recording is damaged, so the dump may not be whole"))
    } else if *span.start() > last || *span.end() < first {
        Err(Failure::usage(format!(
            "that is not in this recording, which goes from {:.3} s to {:.3} s",
            first.seconds(),
            last.seconds()
        )))
    } else {
        if lines == Some(0) {
            warn("note: there is nothing to show in that span");
        }
        Ok(())
    }
}

/// Returns how many lines there were.
fn write_in_order(mut streams: Vec<Peekable<mpsc::IntoIter<Line>>>) -> io::Result<u64> {
    let (mut out, mut count) = (BufWriter::new(io::stdout().lock()), 0);
    loop {
        let heads = streams.iter_mut().enumerate().filter_map(|(index, it)| Some((it.peek()?.0, index)));
        let Some((_, line)) = heads.min().and_then(|(_, index)| streams[index].next()) else {
            return out.flush().map(|()| count);
        };
        writeln!(out, "{line}")?;
        count += 1;
    }
}

impl Output for Printer<'_> {
    fn transmit(&mut self, _: PortId, _: Wire) {}

    fn on_traffic(&mut self, time: Time, port: PortId, direction: Direction, seen: Monitored) {
        self.sightings.push((time, Sighting::Frame(Traffic { time, port, direction, content: seen.into() })));
    }

    fn on_severed(&mut self, time: Time, port: PortId, direction: Direction, seen: Monitored) {
        self.sightings
            .push((time, Sighting::Severed(Traffic { time, port, direction, content: seen.into() })));
    }

    /// Other events come from the recording. A fault's come from here, so that they keep their place among its acts.
    fn on_event(&mut self, time: Time, event: Event) {
        if matches!(event, Event::FaultStarted { .. } | Event::FaultEnded { .. }) {
            self.sightings.push((time, Sighting::Event(event)));
        }
    }

    fn on_abort(&mut self, time: Time, port: PortId, address: u32, status: BusStatus) {
        self.sightings.push((time, Sighting::Abort(port, address, status)));
    }

    fn on_fault_act(&mut self, time: Time, id: u32, act: FaultAct) {
        let sighting = match act {
            FaultAct::Frame { endpoint, direction, bytes, fate } => {
                let content = Content::Frame {
                    channel: 0,
                    endpoint: Some(endpoint),
                    bytes: bytes.into(),
                    damage: None,
                };
                // Its port is filled in once there is a layout.
                Sighting::Spoiled(
                    id,
                    Traffic { time, port: PortId(0), direction, content },
                    describe_fate(fate),
                )
            }
            FaultAct::Reading(signal) => Sighting::Act(id, FaultAct::Reading(signal)),
            FaultAct::Stretch(unit, span) => Sighting::Act(id, FaultAct::Stretch(unit, span)),
            FaultAct::Nack(unit, byte) => Sighting::Act(id, FaultAct::Nack(unit, byte)),
        };
        self.sightings.push((time, sighting));
    }
}

fn describe_fate(fate: Fate) -> String {
    match fate {
        Fate::Dropped => "dropped".into(),
        Fate::Changed(bytes) => format!("changed to [{}]", hex(bytes)),
        Fate::ChangedInPieces => "changed".into(),
        Fate::Delayed(delay) => format!("delayed {}", duration(delay)),
        Fate::Duplicated => "duplicated".into(),
        Fate::Reordered => "held back".into(),
    }
}

fn describe_act(layout: &Layout, act: FaultAct) -> Option<(UnitId, String)> {
    Some(match act {
        FaultAct::Reading(signal) => {
            (layout.owner(signal)?, format!("{} is misreported", layout.signals[signal.0].name))
        }
        FaultAct::Stretch(unit, span) => {
            (unit, format!("{} is made to stretch the clock for {}", layout.units[unit].name, duration(span)))
        }
        FaultAct::Nack(unit, byte) => {
            (unit, format!("{} is made to refuse byte {byte}", layout.units[unit].name))
        }
        FaultAct::Frame { .. } => return None,
    })
}

impl Viewer for Printer<'_> {
    fn begin(&mut self, bench: &Bench, mut notes: Vec<(Time, Note)>) -> bool {
        match self.options.only.iter().map(|name| find_source(bench.engine.layout(), name)).collect() {
            Ok(sources) => self.sources = sources,
            Err(error) => self.failure = Some(Failure::usage(error)),
        }
        notes.retain(|(_, note)| !matches!(note, Note::Event(event) if event.kind == "fault"));
        (self.notes, self.sightings) = (notes.into(), Vec::new());
        self.goes_on()
    }

    fn confirm(&mut self, bench: &Bench) -> bool {
        for (time, sighting) in std::mem::take(&mut self.sightings) {
            match &sighting {
                Sighting::Frame(traffic) if time < self.from => _ = self.decoder.note(traffic),
                _ if time < self.from => {}
                _ => self.print_sighting(bench, time, sighting),
            }
        }
        self.goes_on()
    }

    fn end(&mut self, time: Time) {
        self.print_notes(|at, _| at <= time);
    }
}

impl<'a> Printer<'a> {
    fn run(
        options: &'a Options,
        (recordings, part): (&'a Recordings, usize),
        span: &RangeInclusive<Time>,
        registry: &Registry,
        out: mpsc::SyncSender<Line>,
    ) -> Result<Excerpt, Failure> {
        let mut printer = Self {
            options,
            from: *span.start(),
            sources: Vec::new(),
            sightings: Vec::new(),
            notes: VecDeque::new(),
            decoder: Decoder::default(),
            recordings,
            part,
            restores: 0,
            out,
            failure: None,
            is_closed: false,
        };
        let loader = Builder { registry, pinned: None };
        let excerpt = replay::excerpt(&recordings.parts[part].0, span.clone(), &loader, &mut printer);
        printer.failure.map_or(excerpt.map_err(Failure::usage), Err)
    }

    fn goes_on(&self) -> bool {
        self.failure.is_none() && !self.is_closed
    }

    fn print(&mut self, time: Time, text: &str, data: impl FnOnce() -> Value) {
        let line = if self.options.json { ascii_json(&data()) } else { printable(&text.replace('\n', " ")) };
        self.is_closed |= self.out.send(((self.restores, time), line)).is_err();
    }

    fn print_event(&mut self, at: Time, event: EventNote) {
        self.restores += usize::from(event.kind == "restore" && !event.text.starts_with("on "));
        let Some(Note::Event(EventNote { kind, text })) =
            self.recordings.retell(self.part, Note::Event(event))
        else {
            return;
        };
        let time = at.seconds();
        self.print(
            at,
            &format!("{time:12.6} * {text}"),
            || json!({"time": time, "event": kind, "text": text}),
        );
    }

    fn print_notes(&mut self, is_due: impl Fn(Time, &Note) -> bool) {
        while let Some((time, note)) = self.notes.pop_front_if(|(time, note)| is_due(*time, note)) {
            match note {
                Note::Event(event) => self.print_event(time, event),
                Note::Command(note) => {
                    let Some(Note::Command(note)) = self.recordings.retell(self.part, Note::Command(note))
                    else {
                        continue;
                    };
                    let refusal = if note.was_refused() {
                        format!("  (refused: {})", note.text)
                    } else {
                        String::new()
                    };
                    let (at, time) = (time, time.seconds());
                    self.print(
                        at,
                        &format!("{time:12.6} $ {}{refusal}", note.command),
                        || json!({"time": time, "command": note.command, "ok": note.ok, "text": note.text}),
                    );
                }
                Note::Timing(_) => {}
            }
        }
    }

    fn is_wanted(&self, port: Option<PortId>, unit: Option<UnitId>) -> bool {
        let is_its = |source: &(PortId, Option<UnitId>)| {
            source.1.map_or(port == Some(source.0), |it| unit == Some(it))
        };
        self.sources.is_empty() || self.sources.iter().any(is_its)
    }

    fn print_sighting(&mut self, bench: &Bench, time: Time, sighting: Sighting) {
        let (layout, is_event) = (&**bench.engine.layout(), matches!(sighting, Sighting::Event(_)));
        self.print_notes(|at, note| {
            at < time || (at == time && is_event && matches!(note, Note::Command(_)))
        });
        let blame = |id: u32, what: &str| {
            let fault = bench.fault_texts.get(&id).map_or("", String::as_str);
            (format!("{what} by fault {id}: {fault}"), json!({"id": id, "text": fault, "effect": what}))
        };
        let (traffic, mark) = match sighting {
            Sighting::Event(event) => {
                return self.print_event(time, describe_event(layout, &event, &bench.fault_texts));
            }
            Sighting::Act(id, act) => {
                let Some((unit, what)) = describe_act(layout, act) else { return };
                if self.is_wanted(layout.units[unit].links.first().map(|link| link.port), Some(unit)) {
                    let (at, time, (text, fault)) = (time, time.seconds(), blame(id, &what));
                    self.print(
                        at,
                        &format!("{time:12.6} !! {text}"),
                        || json!({"time": time, "unit": layout.units[unit].name, "fault": fault}),
                    );
                }
                return;
            }
            Sighting::Abort(port, address, status) => {
                return self.print_abort(layout, time, (port, address), status);
            }
            Sighting::Frame(traffic) => (traffic, None),
            Sighting::Severed(traffic) => {
                (traffic, Some(("lost, since the port is cut".into(), json!({"effect": "cut"}))))
            }
            Sighting::Spoiled(id, traffic, what) => (traffic, Some(blame(id, &what))),
        };
        self.print_frame(layout, traffic, mark);
    }

    fn print_abort(
        &mut self,
        layout: &Layout,
        time: Time,
        (port, address): (PortId, u32),
        status: BusStatus,
    ) {
        let cause = match status {
            BusStatus::Done | BusStatus::NoAnswer => "no unit answered",
            BusStatus::Nack => "a byte was not acknowledged",
            BusStatus::Stuck => "the bus is stuck",
            BusStatus::TimedOut => "the clock was held past the timeout",
            BusStatus::TooLong => "it was too long",
        };
        let there = layout.ports[port].endpoints().filter(|&it| layout.link(it).answers_at(address));
        let units: Vec<_> = there.map(|endpoint| endpoint.unit).collect();
        if self.is_wanted(Some(port), None) || units.iter().any(|&unit| self.is_wanted(None, Some(unit))) {
            let names: Vec<_> = units.iter().map(|&unit| layout.units[unit].name.as_str()).collect();
            let (at, time, port) = (time, time.seconds(), &layout.ports[port].name);
            let whose = if names.is_empty() { "nobody's".into() } else { names.join(", ") };
            self.print(
                at,
                &format!("{time:12.6} {port} ! the transfer with {address:#04X} ({whose}) failed: {cause}"),
                || json!({"time": time, "port": port, "address": address, "units": names, "failure": cause}),
            );
        }
    }

    fn print_frame(&mut self, layout: &Layout, mut traffic: Traffic, mark: Option<(String, Value)>) {
        let endpoint = if let Content::Frame { endpoint, .. } = traffic.content { endpoint } else { None };
        if let Some(endpoint) = endpoint.filter(|_| mark.is_some()) {
            traffic.port = layout.link(endpoint).port;
        }
        if !self.is_wanted(Some(traffic.port), endpoint.map(|it| it.unit))
            || (self.options.faulted && mark.is_none())
        {
            self.decoder.note(&traffic);
            return;
        }
        let (entry, (text, fault)) = (self.decoder.describe(layout, &traffic), mark.unzip());
        self.print(
            traffic.time,
            &(entry.text_with_port() + &text.map_or(String::new(), |text| format!("  !! {text}"))),
            || {
                let mut data = json!(entry);
                if let Some(fault) = fault {
                    data["fault"] = fault;
                }
                data
            },
        );
    }
}
