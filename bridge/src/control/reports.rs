//! `status`, `units`, `ports` and `timing`.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::Duration;

use flatbridge_engine::{BusState, FaultPhase, HostPhase, Life, PortId, Role, UnitStatus, View};
use flatbridge_files::text::{duration, headed_table, number, quantity, size, table};
use flatbridge_models::Time;
use flatbridge_record::{Recorder, RecorderStatus};
use flatbridge_runtime::ports::location;
use flatbridge_runtime::realtime::Partner;
use hdrhistogram::Histogram;
use serde_json::{Map, Value, json};

use super::{Handle, Reply, ShellError, faults, time};

pub async fn status(bench: &Handle) -> Result<Reply, ShellError> {
    let (seen, timing) = (bench.observe().await?, bench.timing(false).await?);
    let (settings, layout, grants, view) = (&bench.settings, &bench.layout, &bench.grants, &seen.view);
    let devices = || view.units.iter().zip(&layout.units).filter(|unit| unit.1.is_device());
    let (units, running) = (devices().count(), devices().filter(|unit| unit.0.life == Life::Running).count());
    let lost: Vec<&str> = layout
        .ports
        .iter()
        .zip(&seen.health)
        .filter(|port| port.1.is_lost)
        .map(|port| &*port.0.name)
        .collect();

    let late: u64 = view.ports.iter().map(|port| port.late).sum();
    let dropped: u64 = seen.health.iter().map(|health| health.dropped + health.stale).sum();
    let overflows =
        view.ports.iter().map(|port| port.overflows).chain(view.units.iter().map(|unit| unit.overflows));
    let overflows =
        overflows.sum::<u64>() + view.lost_events + bench.shared.lost_events.load(Ordering::Relaxed);
    let unmonitored = bench.shared.lost_traffic.load(Ordering::Relaxed);

    let named = |is_wanted: &dyn Fn(&UnitStatus) -> bool| {
        devices().filter(|unit| is_wanted(unit.0)).map(|unit| unit.1.name.as_str()).collect::<Vec<_>>()
    };
    let (real, conflicts) = (named(&|unit| unit.mode.is_real()), named(&|unit| unit.conflicts > 0));
    let real_note = if real.is_empty() { String::new() } else { format!("; real: {}", real.join(", ")) };
    let unconfirmed = named(&|unit| unit.is_unconfirmed);
    let mut alarms = faults::banner(bench, &view.faults);
    alarms.extend(conflicts.iter().map(|name| format!("!!! TWO RESPONDERS have been heard as {name}\n")));
    alarms.extend(
        unconfirmed
            .iter()
            .map(|name| format!("!!! The real {name} did not answer the bridge, and may be running\n")),
    );
    let scheduling = [
        grants.priority.map_or("ordinary priority".into(), |priority| format!("SCHED_FIFO {priority}")),
        grants.cpu.map_or("not pinned".into(), |cpu| format!("on CPU {cpu}")),
        if grants.memory_locked { "memory locked" } else { "memory not locked" }.into(),
        format!("{} heap calls", seen.heap_calls),
    ];
    let lost_note = if lost.is_empty() { String::new() } else { format!(", LOST: {}", lost.join(", ")) };
    let mut rows = vec![
        ("bench", format!("{} on board {}, seed {}", settings.name, settings.board.name, layout.seed)),
        (
            "time",
            format!(
                "{:.3} s, {} ticks at {} Hz",
                view.now.seconds(),
                view.ticks,
                number(layout.tick.hertz())
            ),
        ),
        ("pace", time::describe(settings, &seen.motion)),
        ("loop", scheduling.join(", ")),
        ("overruns", format!("{} ({})", timing.overruns, settings.overrun.name())),
        ("units", format!("{running} of {units} running{real_note}")),
        ("ports", format!("{} of {} open{lost_note}", layout.ports.len() - lost.len(), layout.ports.len())),
        (
            "dropped",
            format!("{late} late, {dropped} not taken, {overflows} overflowed, {unmonitored} from dumps"),
        ),
    ];
    let host = host_summary(bench, view);
    rows.extend(host.iter().map(|host| ("host", host.1.clone())));
    let recording = bench.recorder.as_ref().map(Recorder::status);
    rows.push(("recording", recording.as_ref().map_or("off".into(), describe_recording)));
    if let Some(problem) = recording.as_ref().and_then(|recording| recording.problem.as_ref()) {
        alarms += &format!("!!! NOT RECORDING: {problem}\n");
    }
    let waiting_for = seen.motion.waiting_for.map(|who| if who == Partner::Host { "host" } else { "flight" });
    let data = json!({
        "paused": seen.motion.is_paused, "speed": time::speed_value(seen.motion.speed), "waiting_for": waiting_for,
        "host": host.map(|host| host.0), "recording": recording,
        "bench": settings.name, "board": settings.board.name, "seed": layout.seed,
        "time": view.now.seconds(), "ticks": view.ticks, "tick_rate": layout.tick.hertz(),
        "priority": grants.priority, "cpu": grants.cpu, "memory_locked": grants.memory_locked, "heap_calls": seen.heap_calls,
        "overruns": timing.overruns, "overrun_policy": settings.overrun.name(),
        "units": units, "units_running": running, "ports": layout.ports.len(), "ports_lost": lost,
        "real": real, "unconfirmed": unconfirmed, "conflicts": conflicts, "faults_active": view.faults.iter().filter(|fault| fault.phase == FaultPhase::Active).count(),
        "late": late, "dropped": dropped, "overflows": overflows, "dump_overflows": unmonitored,
    });
    Ok(Reply::new(alarms + &table(rows.into_iter().map(|(name, value)| [name.into(), value])), data))
}

fn describe_recording(status: &RecorderStatus) -> String {
    let file =
        status.file.as_deref().and_then(|file| Path::new(file).file_name()).unwrap_or("stopped".as_ref());
    format!(
        "{}, {} of {} kept, {} gaps",
        file.display(),
        size(status.bytes),
        size(status.max_bytes),
        status.gaps
    )
}

/// The state of the host link in a word, and in a line.
fn host_summary(bench: &Handle, view: &View) -> Option<(&'static str, String)> {
    let (mirror, host) = bench.settings.mirror.as_ref().zip(bench.layout.host.as_ref())?;
    let get = |name: &str| bench.layout.find_signal(name).map_or(0.0, |id| view.truth[id.0]);
    let (state, span) =
        (HostPhase::NAMES[get("host.state") as usize], |name| duration(Duration::from_secs_f64(get(name))));
    let detail = match state {
        "connected" => {
            format!(", round trip {}, {:.0} % lost", span("host.round_trip"), get("host.loss") * 100.0)
        }
        "quiet" => format!(" for {} ({})", span("host.age"), host.policy.when_quiet.name()),
        _ => String::new(),
    };
    Some((state, format!("{} {state}{detail}, {} rejected", mirror.peer, get("host.rejected"))))
}

pub async fn units(bench: &Handle) -> Result<Reply, ShellError> {
    let (view, layout) = (bench.observe().await?.view, &bench.layout);
    let (mut rows, mut data) = (Vec::new(), Map::new());
    for (unit, status) in layout.units.iter().zip(&view.units) {
        if !unit.is_device() {
            continue;
        }
        let draw = unit
            .electrical
            .map_or(0.0, |electrical| view.truth[electrical.power_draw.id(unit.wiring.first_signal).0]);
        let port = unit.links.first().map(|link| &layout.ports[link.port].name);
        let address = unit.links.first().and_then(|link| link.address);
        rows.push([
            unit.name.clone(),
            unit.model.clone(),
            port.map_or("-".into(), |port| {
                address.map_or(port.clone(), |address| format!("{port} {address:#04X}"))
            }),
            status.mode.name().into(),
            if status.mode.is_real() { "-" } else { status.life.name() }.into(),
            format!("{draw:.2} W"),
            status.frames_in.to_string(),
            status.frames_out.to_string(),
        ]);
        let name_of = |port: PortId| &layout.ports[port].name;
        let behind = layout
            .ports
            .iter()
            .filter(|port| port.card.is_some_and(|board| layout.units[board.0].name == unit.name));
        let entry = json!({
            "ports": unit.links.iter().map(|link| name_of(link.port)).collect::<Vec<_>>(),
            "real_port": unit.real.as_ref().and_then(|real| real.port).map(name_of),
            "behind": behind.map(|port| &port.name).collect::<Vec<_>>(),
            "model": unit.model, "port": port, "address": address, "mode": status.mode.name(), "state": status.life.name(),
            "power": unit.supply().map(|supply| &layout.signals[supply.0].name), "power_draw": draw,
            "frames_in": status.frames_in, "frames_out": status.frames_out, "overflows": status.overflows, "conflicts": status.conflicts,
        });
        data.insert(unit.name.clone(), entry);
    }
    Ok(Reply::new(
        headed_table(["UNIT", "MODEL", "PORT", "MODE", "STATE", "DRAW", "IN", "OUT"], rows),
        data.into(),
    ))
}

pub async fn ports(bench: &Handle) -> Result<Reply, ShellError> {
    let seen = bench.observe().await?;
    let (mut rows, mut data) = (Vec::new(), Map::new());
    for (port, (config, layout)) in
        bench.layout.ports.ids().zip(bench.settings.ports.iter().zip(&bench.layout.ports))
    {
        let (counters, health) = (seen.view.ports[port], seen.health[port]);
        let place = location(config, &bench.ports_folder).display().to_string();
        let is_active = seen.view.truth[layout.active.0] != 0.0;
        let state = match health.state {
            _ if health.is_lost => "lost",
            BusState::Active if health.clients == Some(0) => "unused",
            BusState::Active => "open",
            other => BusState::NAMES[other as usize],
        };
        let rate = Some(config.bus.bit_rate).filter(|&rate| rate > 0);
        rows.push([
            config.name.clone(),
            format!("{} {}", config.bus.kind.name(), rate.map_or(String::new(), |rate| rate.to_string())),
            if is_active { state.into() } else { format!("{state}, quiet") },
            counters.frames_in.to_string(),
            counters.frames_out.to_string(),
            (counters.damaged + health.errors).to_string(),
            (counters.late + counters.overflows + health.dropped + health.stale).to_string(),
            layout.card.map_or(place.clone(), |board| format!("behind {}", bench.layout.units[board.0].name)),
        ]);
        let load =
            if let Role::Traffic { load, .. } = layout.role { Some(seen.view.truth[load.0]) } else { None };
        let entry = json!({
            "load": load,
            "kind": config.bus.kind.name(), "bit_rate": rate, "path": layout.card.is_none().then_some(place), "virtual": config.backing.device().is_none(),
            "state": state, "clients": health.clients, "losses": health.losses, "active": is_active,
            "frames_in": counters.frames_in, "frames_out": counters.frames_out,
            "bytes_in": counters.bytes_in, "bytes_out": counters.bytes_out,
            "damaged": counters.damaged, "errors": health.errors, "unanswered": counters.unanswered,
            "late": counters.late, "overflows": counters.overflows, "dropped": health.dropped, "unheard": health.unheard,
            "muted": counters.muted, "severed": counters.severed, "queue_full": health.queue_full, "stale": health.stale,
            "bus_offs": health.bus_offs, "link_downs": health.link_downs, "reloads": health.reloads,
        });
        data.insert(config.name.clone(), entry);
    }
    Ok(Reply::new(
        headed_table(["PORT", "BUS", "STATE", "IN", "OUT", "BAD", "DROPPED", "AT"], rows),
        data.into(),
    ))
}

pub async fn timing(bench: &Handle, reset: bool) -> Result<Reply, ShellError> {
    let timing = bench.timing(reset).await?;
    let measures = [
        ("tick lateness", &timing.lateness),
        ("cycle time", &timing.cycle),
        ("reply latency", &timing.reply),
    ];
    let (mut rows, mut data) = (Vec::new(), Map::new());
    for (name, histogram) in measures {
        let figures = percentiles(histogram);
        let [p50, p99, p999, max] = figures.map(|figure| figure.map_or("-".into(), duration));
        rows.push([name.into(), p50, p99, p999, max, histogram.len().to_string()]);
        let [p50, p99, p999, max] = figures.map(|figure| figure.map(|span| span.as_secs_f64()));
        data.insert(
            name.replace(' ', "_"),
            json!({"p50": p50, "p99": p99, "p99.9": p999, "max": max, "count": histogram.len(), "histogram": buckets(histogram)}),
        );
    }
    data.insert("overruns".into(), timing.overruns.into());
    let figures = headed_table(["", "p50", "p99", "p99.9", "max", "count"], rows);
    let tick = quantity(bench.layout.tick.hertz(), "Hz");
    let text =
        format!("{figures}\noverruns: {} at {tick} ({})", timing.overruns, bench.settings.overrun.name());
    Ok(Reply::new(text, Value::Object(data)))
}

/// How many are below 1 µs, from there to 2 µs, to 4 µs, and so on. The last has all that are left.
fn buckets(histogram: &Histogram<u64>) -> [u64; 18] {
    let mut buckets = [0; 18];
    for step in histogram.iter_recorded() {
        let doublings = (step.value_iterated_to() / 1000).checked_ilog2().map_or(0, |log| log as usize + 1);
        buckets[doublings.min(17)] += step.count_at_value();
    }
    buckets
}

fn percentiles(histogram: &Histogram<u64>) -> [Option<Duration>; 4] {
    [0.5, 0.99, 0.999, 1.0].map(|quantile| {
        (!histogram.is_empty()).then(|| Time(histogram.value_at_quantile(quantile)) - Time::ZERO)
    })
}
