//! The keys of a unit that say how its real counterpart, and any backup bus, are wired.

use std::time::Duration;

use flatbridge_engine::{PortId, RealSide, Tolerances, UnitId};
use flatbridge_models::quantity::{Dimension, RATIO, TIME};
use flatbridge_models::suggest::advice;
use flatbridge_models::{Bus, BusKind, Params, SignalKind, SignalSpec};

/// Reads `key` as the name of another port, of the same kind as the unit's own.
pub fn read_other_port(
    params: &mut Params,
    key: &str,
    doc: &str,
    own: Option<PortId>,
    buses: &[(String, Bus)],
) -> Option<PortId> {
    let (name, PortId(own)) = (params.text(key, doc)?, own?);
    let kind: BusKind = buses[own].1.kind;
    let others = || buses.iter().enumerate().filter(|&(port, bus)| port != own && bus.1.kind == kind);
    let found = others().find(|(_, bus)| bus.0.eq_ignore_ascii_case(&name)).map(|(port, _)| PortId(port));
    if found.is_none() {
        let cause = format!("there is no other {} port `{name}`", kind.name());
        params.reject(key, cause, advice(&name, others().map(|(_, bus)| bus.0.as_str())));
    }
    found
}

/// Reads the keys about the real unit. The caller fills in what depends on its power line, the tolerances and the twin.
pub fn read(
    params: &mut Params,
    own_port: Option<PortId>,
    buses: &[(String, Bus)],
    longest_work: Duration,
) -> RealSide {
    let default_timeout = format!("{} ms", 100 + longest_work.as_millis().min(50_000));
    let port = read_other_port(
        params,
        "real_port",
        "On a split bus, the port that the real unit is wired to",
        own_port,
        buses,
    );
    let releases = [("auto", None), ("safe", Some(true)), ("power-off", Some(false)), ("none", Some(false))];
    let rests = params.choice("on_release", &releases, "For a real unit that is swapped out");
    let (has_line, is_shared) = (params.has("real_power"), !params.has("real_port"));
    let typed = params.text("on_release", "").unwrap_or_default().to_lowercase();
    let has_on_release_none = typed.trim() == "none";
    if typed.starts_with("power") && !has_line {
        params.reject(
            "on_release",
            "nothing can switch the real unit off",
            "name an output line with `real_power`",
        );
    }
    let mut span =
        |key, default, doc| Duration::from_secs_f64(params.quantity(key, default, TIME, 1e-4..=60.0, doc));
    RealSide {
        port,
        power: None,
        is_line_a_transceiver: rests == Some(true),
        // On a shared bus the flight computer would hear the reply to a safe command, so switching off is preferred.
        rests_on_release: rests.unwrap_or(!(is_shared && has_line)),
        is_off_when_stopped: false,
        rests_at_end: !has_on_release_none,
        reply_timeout: span("real_timeout", &default_timeout, "How long the real unit may take to reply"),
        break_time: span(
            "break_time",
            "10 ms",
            "On a shared bus, the gap between one responder and the next",
        ),
        poll_period: span("real_poll", "10 ms", "On SPI and I2C, how often the real unit is read"),
        failover: params
            .optional_integer("failover", "", 1..=1000, "The model takes over after so many silences")
            .map(|limit| limit as u32),
        allows_faults: params.flag(
            "allow_real_faults",
            false,
            "Faults may alter the real unit's commands and power",
        ),
        tolerances: Tolerances::default(),
        twin: UnitId(0),
    }
}

/// A unit's `tolerance` table. A vector's name stands for its three axes.
pub fn read_tolerances(params: &mut Params, signals: &[SignalSpec]) -> Tolerances {
    let mut absolute = Vec::new();
    for signal in signals {
        let keys = signal
            .name
            .rsplit_once('.')
            .filter(|(_, axis)| axis.len() == 1)
            .map(|(vector, _)| vector)
            .into_iter()
            .chain([&*signal.name]);
        let mut tolerance = signal.tolerance;
        for key in keys.filter(|_| signal.kind == SignalKind::Real && signal.failure.is_none()) {
            let dimension = Dimension::of_symbol(&signal.unit).unwrap_or(RATIO);
            let key = &key.to_lowercase();
            let given = params.quantity(key, "0", dimension, 0.0..=1e12, "A difference that does not count");
            tolerance = if params.has(key) { given } else { tolerance };
        }
        absolute.push(tolerance);
    }
    Tolerances {
        relative: params.quantity(
            "relative",
            "1 %",
            RATIO,
            0.0..=1.0,
            "Of the largest value that a field has had",
        ),
        time: params.duration("time", "20 ms", "How far the two may be out of step"),
        latency: params.duration("latency", "5 ms", "How far the reply delay may differ"),
        rate: params.quantity(
            "frame_rate",
            "0.1 %",
            RATIO,
            0.0..=1.0,
            "How far the rate of unprompted frames may differ",
        ),
        absolute,
    }
}
