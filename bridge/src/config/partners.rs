//! The `[host]` and `[lockstep]` tables.

use std::time::Duration;

use flatbridge_engine::{HostPlan, QuietPolicy, WhenQuiet};
use flatbridge_models::Params;
use flatbridge_models::suggest::advice;
use flatbridge_runtime::mirror::MirrorConfig;
use flatbridge_runtime::realtime::{Lockstep, Partner, WhenLost};

use super::Overrides;

/// The signals that go to the host by default: the state to start from, and what the actuators have done since.
const DEFAULT_OUT: [&str; 14] = [
    "plant.rate",
    "plant.attitude",
    "plant.inertia",
    "plant.mass",
    "plant.propellant",
    "plant.disturbance",
    "plant.utc",
    "plant.position",
    "plant.velocity",
    "plant.wheel_momentum",
    "plant.impulse",
    "plant.angular_impulse",
    "plant.magnetic_impulse",
    "plant.gravity_gradient",
];
const DEFAULT_IN: [&str; 2] = ["plant.rate", "plant.attitude"];
const DEFAULT_TIMEOUT: Duration = Duration::from_millis(500);
const RATES: std::ops::RangeInclusive<f64> = 0.01..=10e3;

#[derive(Debug, thiserror::Error)]
#[error("{advice}")]
pub struct UnknownPartner {
    advice: String,
}

#[derive(Debug, thiserror::Error)]
#[error("write an address and a port, like 127.0.0.1:5555")]
pub struct InvalidAddress;

pub fn parse_partner(word: &str) -> Result<Partner, UnknownPartner> {
    match word.trim().to_lowercase().as_str() {
        "flight" => Ok(Partner::Flight),
        "host" => Ok(Partner::Host),
        _ => Err(UnknownPartner { advice: advice(word, ["flight", "host"]) }),
    }
}

/// Checks only the form of an address. A host name is resolved when the bench starts.
pub fn parse_address(text: &str) -> Result<String, InvalidAddress> {
    let is_plain =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
    let is_named =
        text.rsplit_once(':').is_some_and(|(name, port)| is_plain(name) && port.parse::<u16>().is_ok());
    let is_good = (is_named || text.parse::<std::net::SocketAddr>().is_ok()) && !text.ends_with(":0");
    is_good.then(|| text.into()).ok_or(InvalidAddress)
}

pub fn read_address(params: &mut Params, key: &str, doc: &str) -> Option<String> {
    let text = params.text(key, doc)?;
    parse_address(&text)
        .map_err(|fix| params.reject(key, format!("`{key}` cannot be `{text}`"), fix.to_string()))
        .ok()
}

pub fn read_lockstep(
    params: &mut Params,
    overrides: &Overrides,
    is_present: bool,
    has_host: bool,
) -> Option<Lockstep> {
    let mut partners = Vec::new();
    for word in params.texts("with", "Who takes turns: flight, host or both") {
        match parse_partner(&word) {
            Ok(partner) => partners.push(partner),
            Err(fix) => params.reject("with", format!("`{word}` cannot take turns"), fix.to_string()),
        }
    }
    partners.extend(&overrides.lockstep);
    if is_present && !params.has("with") && partners.is_empty() {
        params.reject(
            "with",
            "`with` is missing",
            "add with = [\"flight\"], [\"host\"], both, or [] for neither",
        );
    }
    let choices = [("stop", WhenLost::Stop), ("wait", WhenLost::Wait), ("continue", WhenLost::Continue)];
    let lockstep = Lockstep {
        with_host: partners.contains(&Partner::Host),
        with_flight: partners.contains(&Partner::Flight),
        slice: params.period("slice", "10 ms", RATES, "The bench time between turns"),
        turn_timeout: params.duration("patience", "10 s", "The wall time that one turn may take"),
        when_lost: params.choice("when_lost", &choices, "When the flight software has gone"),
    };
    if lockstep.turn_timeout < Duration::from_millis(10) {
        params.reject("patience", "no turn is as short as this `patience`", "allow 10 ms or more");
    }
    if lockstep.with_host && !has_host {
        params.reject(
            "with",
            "this bench has no host to take turns with",
            "add a [host] table, or give --host",
        );
    }
    (!partners.is_empty()).then_some(lockstep)
}

pub fn read_host(
    params: &mut Params,
    overrides: &Overrides,
    lockstep: Option<Lockstep>,
) -> (MirrorConfig, HostPlan) {
    let peer = read_address(params, "peer", "Where the host listens");
    let listen = read_address(params, "listen", "Our own address");
    let peer = overrides.host.clone().or(peer).unwrap_or_else(|| {
        params.reject("peer", "`peer` is missing", "add the host's address, like peer = \"127.0.0.1:5555\"");
        String::new()
    });
    let slice = lockstep.filter(|lockstep| lockstep.with_host).map(|lockstep| lockstep.slice);
    let rate = params.period("rate", "100 Hz", RATES, "How often signals go out");
    let period = slice.filter(|_| !params.has("rate")).unwrap_or(rate);

    let mut timeout =
        params.duration("timeout", "500 ms", "After this long with no truth, the host is quiet");
    if !params.has("timeout") {
        timeout = DEFAULT_TIMEOUT.max(period.times(5));
    } else if timeout <= period.times(1) {
        params.reject(
            "timeout",
            "this `timeout` passes between two packets",
            "make it several periods of `rate`",
        );
    }
    let policy = QuietPolicy {
        when_quiet: params.choice("when_quiet", &WhenQuiet::NAMED, "What to do then"),
        horizon: params.duration("horizon", "2 s", "How long extrapolation goes on"),
        timeout,
    };
    let mut patterns = |key, default: &[&str], doc| {
        let given = params.texts(key, doc);
        if params.has(key) { given } else { default.iter().map(|&name| name.into()).collect() }
    };
    let (outs, ins) = (
        patterns("out", &DEFAULT_OUT, "Signals to send"),
        patterns("in", &DEFAULT_IN, "Signals that it sets"),
    );
    (MirrorConfig { peer, listen, period, is_in_lockstep: slice.is_some() }, HostPlan { outs, ins, policy })
}
