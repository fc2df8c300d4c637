//! `flatbridge safe`: what a bridge would have done as it ended, for one that was killed.

use std::path::Path;

use flatbridge_engine::{Command, Engine, Event, Outcome, Output, PerUnit, PortId, TransferData, UnitId};
use flatbridge_files::text::{say, warn};
use flatbridge_models::{Time, Wire};
use flatbridge_record::{StoredModes, describe_outcome};
use flatbridge_runtime::ports;
use flatbridge_runtime::realtime::{Loop, LoopConfig, link};
use flatbridge_runtime::run_folder::RunFolder;

use super::Failure;
use crate::config::{Bench, Settings};
use crate::control::PolledUnit;

/// What became of one real unit.
#[derive(Clone)]
enum Finding {
    Told(Outcome),
    /// Why it could not be told.
    Unreachable(String),
    /// Its `on_release` sends no command.
    Exempt,
}

/// Rests every real unit and makes every port safe. One that fails does not stop the others from being tried.
pub fn safe(Bench { settings, mut engine }: Bench, folder: Option<&Path>) -> Result<(), Failure> {
    let layout = engine.layout().clone();
    let was_real = modes_as_left(&settings, &engine, folder);
    engine.execute(Command::ClearFault(None), &mut ()).ok();
    // The safe commands go first, since a unit cannot hear one once its power or its transceiver is off.
    let findings = rest_real_units(&settings, engine, &was_real);

    let (mut made_safe, mut failed_ports) = (Vec::new(), 0);
    for (index, port) in settings.ports.entries() {
        match ports::make_safe(port, &layout, index) {
            Ok(has_outputs) => made_safe.extend(has_outputs.then_some(index)),
            Err(error) => {
                failed_ports += 1;
                warn(&format!("port `{}`: {}", port.name, ports::explain(&error)));
            }
        }
    }
    let mut unconfirmed = 0;
    for (unit, finding) in findings {
        let is_switched_off = layout.switch_of(unit).is_some_and(|line| made_safe.contains(&line));
        let (is_settled, text) = match finding {
            Finding::Told(outcome) => (outcome <= Outcome::NoCommand, describe_outcome(outcome).into()),
            Finding::Unreachable(cause) => (false, format!("could not be told to rest: {cause}")),
            Finding::Exempt => (true, "was sent nothing, as its `on_release` says".into()),
        };
        let verdict = match (is_settled, is_switched_off) {
            (_, true) => "; its power line is off",
            (true, false) => "",
            (false, false) => "; NOT CONFIRMED, it may still be running",
        };
        unconfirmed += usize::from(!is_settled && !is_switched_off);
        say(&format!("the real {} {text}{verdict}", layout.units[unit].name));
    }
    say(&format!("ports made safe: {}", made_safe.len()));
    let counts =
        [("ports", failed_ports), ("real units", unconfirmed)].into_iter().filter(|count| count.1 > 0);
    let failures: Vec<_> =
        counts.map(|(what, count)| format!("{what} that are NOT known to be safe: {count}")).collect();
    if failures.is_empty() { Ok(()) } else { Err(Failure::failed(failures.join("; "))) }
}

/// Which units were real when the bridge died. If the stored modes cannot be read, any may have been.
fn modes_as_left(settings: &Settings, engine: &Engine, folder: Option<&Path>) -> PerUnit<bool> {
    let layout = engine.layout();
    let mut was_real: PerUnit<_> = layout.units.ids().map(|unit| engine.mode(unit).is_real()).collect();
    let Some(folder) = folder.map(Into::into).or_else(|| RunFolder::default_path(&settings.name).ok()) else {
        return was_real;
    };
    let stored = StoredModes::new(&RunFolder::state_of(&folder), engine);
    match stored.load(layout) {
        Ok(swaps) => swaps.into_iter().for_each(|(unit, mode)| was_real[unit] = mode.is_real()),
        Err(error) => {
            warn(&format!("warning: cannot read {}: {error}", stored.path.display()));
            was_real.fill(true);
        }
    }
    was_real
}

/// A unit with a real port of its own is told whatever its mode, since it may never have confirmed its release. On the
/// flight computer's bus only one that was real is told.
fn rest_real_units(
    settings: &Settings,
    mut engine: Engine,
    was_real: &PerUnit<bool>,
) -> Vec<(UnitId, Finding)> {
    let (layout, mut findings) = (engine.layout().clone(), Vec::new());
    let mut drivers: Vec<_> = layout.ports.ids().map(|_| None).collect();
    let mut on_open_ports = Vec::new();
    for (unit, plan) in layout.units.entries() {
        let Some(real) = &plan.real else { continue };
        let port = real.port.unwrap_or(plan.links[0].port);
        let (config, is_device) = (&settings.ports[port], settings.ports[port].backing.device().is_some());
        if !was_real[unit] && !(is_device && real.port.is_some()) {
            continue;
        }
        let finding = if !real.rests_on_release {
            Finding::Exempt
        } else if !engine.has_safe_command(unit) {
            Finding::Told(Outcome::NoCommand)
        } else if !is_device {
            Finding::Unreachable(format!("port `{}` is virtual, and went with its bridge", config.name))
        } else if config.bus.kind.is_clocked() {
            Finding::Told(rest_polled_unit(settings, &mut engine, unit))
        } else {
            let open = || ports::open(config, &layout, port, Path::new(""), settings.scheduling.priority);
            match drivers[port.0].get_or_insert_with(open) {
                Ok(_) => {
                    on_open_ports.push(unit);
                    continue;
                }
                Err(error) => {
                    Finding::Unreachable(format!("port `{}`: {}", config.name, ports::explain(error)))
                }
            }
        };
        findings.push((unit, finding));
    }

    // With no flight computer to answer and no power to follow, the models have nothing to do.
    engine.freeze_models();
    let drivers =
        drivers.into_iter().map(|opened| opened.and_then(Result::ok).unwrap_or_else(ports::null_driver));
    let started =
        link::pair().and_then(|ends| Loop::new(engine, drivers.collect(), ends.1, LoopConfig::default()));
    match started {
        Ok(mut realtime) => {
            realtime.release(|_, unit| on_open_ports.contains(&unit));
            let outcome = |unit| realtime.engine().status(unit).outcome.unwrap_or(Outcome::NotSent);
            findings.extend(
                on_open_ports
                    .iter()
                    .copied()
                    .zip(on_open_ports.iter().copied().map(outcome).map(Finding::Told)),
            );
        }
        Err(error) => {
            findings.extend(on_open_ports.iter().map(|&unit| (unit, Finding::Unreachable(error.to_string()))))
        }
    }
    findings.sort_by_key(|finding| finding.0.0);
    findings
}

fn rest_polled_unit(settings: &Settings, engine: &mut Engine, unit: UnitId) -> Outcome {
    struct Writes(Vec<TransferData>);

    impl Output for Writes {
        fn transmit(&mut self, _: PortId, _: Wire) {}

        fn on_event(&mut self, _: Time, event: Event) {
            if let Event::WriteForReal { bytes, .. } = event {
                self.0.push(bytes);
            }
        }
    }

    let mut writes = Writes(Vec::new());
    engine.execute(Command::Release { unit }, &mut writes).ok();
    if let Some(mut bus) = PolledUnit::new(settings, engine.layout(), unit) {
        let (delivery, answer) = (bus.write(&writes.0), bus.poll());
        engine.execute(Command::Delivered { unit, delivery, answer }, &mut ()).ok();
    }
    engine.status(unit).outcome.unwrap_or(Outcome::NotSent)
}
