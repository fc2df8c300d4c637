//! The `[record]`, `[ground]` and `[web]` tables, which are read once the engine is built.

use std::net::SocketAddr;

use flatbridge_engine::{Engine, Layout, RealSide};
use flatbridge_files::Source;
use flatbridge_models::quantity::DATA_SIZE;
use flatbridge_models::{Params, SignalId};
use flatbridge_record::RecordConfig;

use super::partners::read_address;
use crate::ground::{GroundConfig, MAX_APID};
use crate::web::{WebConfig, parse_listen};

fn read_signals(params: &mut Params, layout: &Layout, doc: &str) -> Vec<SignalId> {
    let patterns = params.texts("signals", doc);
    let mut chosen = layout
        .select(&if params.has("signals") { patterns } else { vec!["*".into()] })
        .unwrap_or_else(|error| {
            params.reject("signals", error.cause(), error.fix());
            Vec::new()
        });
    chosen.sort();
    chosen
}

pub fn read_record(params: &mut Params, engine: &Engine) -> Option<RecordConfig> {
    let layout = engine.layout();
    let is_enabled = params.flag("enabled", true, "Whether to record");
    let rate = params.period("rate", "10 Hz", 1e-3..=100e3, "How often signals are recorded");
    let mut size =
        |key, default, least, doc| params.quantity(key, default, DATA_SIZE, least..=1e13, doc) as u64;
    let max_size = size("max_size", "256 MB", 1e6, "The most that one run keeps");
    let mut file_size = size("file_size", "32 MB", 1e5, "The size at which a file ends");
    if !params.has("file_size") {
        file_size = file_size.min(max_size / 8);
    } else if file_size > max_size / 2 {
        params.reject(
            "file_size",
            "two such files would pass `max_size`",
            "make it at most half of `max_size`",
        );
    }
    let every = (layout.tick.hertz() / rate.hertz()).round().max(1.0) as u64;
    let mut signals = read_signals(params, layout, "Signals to record");
    // Any unit on a bus has a twin. Recording those that no real unit is wired for would double every recording.
    for (unit, plan) in layout.units.entries().filter(|_| !params.has("signals")) {
        let is_wired =
            |real: &&RealSide| real.port.is_some() || real.power.is_some() || engine.mode(unit).is_real();
        signals.extend(
            plan.real
                .as_ref()
                .filter(is_wired)
                .into_iter()
                .flat_map(|real| layout.units[real.twin].signals()),
        );
    }
    signals.sort();
    // The lead records every board's signals, and a follower only its own.
    if let Some(testbed) = layout.testbed.as_ref().filter(|testbed| testbed.is_follower()) {
        signals.retain(|&signal| testbed.signals[signal] == testbed.here);
    }
    is_enabled.then_some(RecordConfig { signals, every, max_size, file_size })
}

pub fn read_ground(params: &mut Params, layout: &Layout, source: &Source) -> GroundConfig {
    let peer = read_address(params, "peer", "Where telemetry goes").unwrap_or_else(|| {
        params.reject(
            "peer",
            "`peer` is missing",
            "add the ground system's address, like peer = \"127.0.0.1:10015\"",
        );
        String::new()
    });
    let commands = read_address(params, "commands", "Where to listen for commands");
    let token_file = params.text("token_file", "A file that holds the word with which commands must come");
    let is_loopback = |address: &String| {
        address.starts_with("localhost:")
            || address.parse().is_ok_and(|address: SocketAddr| address.ip().is_loopback())
    };
    if token_file.is_none() && !commands.iter().all(is_loopback) {
        let fix = "add token_file = \"ground.token\", or listen on 127.0.0.1";
        params.reject("commands", "commands from beyond this machine need a token", fix);
    }
    GroundConfig {
        peer,
        commands,
        token_file: token_file.map(|file| source.resolve(&file)),
        period: params.period("rate", "1 Hz", 0.01..=100.0, "How often telemetry goes out"),
        apid: params.integer("apid", "2000", 0..=MAX_APID.into(), "The APID of all its packets") as u16,
        signals: read_signals(params, layout, "Signals to send"),
    }
}

pub fn read_web(params: &mut Params, source: &Source) -> WebConfig {
    let listen = params
        .has("listen")
        .then(|| parse_listen(&params.written("listen", "", "Where the dashboard is served")));
    WebConfig {
        listen: listen.and_then(|listen| {
            listen
                .map_err(|fix| params.reject("listen", "this is no address to listen at", fix.to_string()))
                .ok()
        }),
        token_file: params
            .text("token_file", "A file that holds its token")
            .map(|file| source.resolve(&file)),
        is_read_only: params.flag("read_only", false, "Whether it may only look"),
        hosts: params.texts("hosts", "Other names by which browsers reach this machine"),
    }
}
