//! `flatbridge safe`: what a bridge would have done as it ended, for one that was killed.

use std::io;
use std::path::{Path, PathBuf};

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
    /// It would be on the flight computer's bus, and was not in use.
    NotInUse,
}

/// Rests every real unit and makes every port safe. One that fails does not stop the others from being tried.
pub fn safe(Bench { settings, mut engine }: Bench, folder: Option<&Path>) -> Result<(), Failure> {
    let layout = engine.layout().clone();
    let run_folder = folder.map(PathBuf::from).or_else(|| RunFolder::default_path(&settings.name).ok());
    let stored = StoredModes::new(&RunFolder::state_of(&run_folder.unwrap_or_default()), &engine);
    let loaded = match folder.filter(|folder| !folder.is_dir()) {
        Some(folder) => Err(io::Error::other(format!("there is no folder {}", folder.display()))),
        None => stored.load(&layout),
    };
    // If it is not known which units were real, any may have been.
    let was_real: PerUnit<bool> = match &loaded {
        Ok(units) => units.iter().map(|unit| unit.mode.is_real() || unit.is_live).collect(),
        Err(error) => {
            warn(&format!("warning: cannot read {}: {error}", stored.path.display()));
            let is_wired = |port: PortId| settings.ports[port].backing.device().is_some();
            layout.units.iter().map(|unit| unit.links.iter().any(|link| is_wired(link.port))).collect()
        }
    };
    let mut units = loaded.ok();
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
        let stays_off = layout.units[unit].real.as_ref().is_some_and(|real| real.is_off_when_stopped);
        let is_switched_off =
            stays_off && layout.switch_of(unit).is_some_and(|line| made_safe.contains(&line));
        let (is_settled, text) = match finding {
            Finding::Told(outcome) => (outcome <= Outcome::NoCommand, describe_outcome(outcome).into()),
            Finding::Unreachable(cause) => (false, format!("could not be told to rest: {cause}")),
            Finding::NotInUse => {
                (true, format!("was sent nothing, since {} does not have it as real", stored.path.display()))
            }
            Finding::Exempt => (true, "was sent nothing, as its `on_release` says".into()),
        };
        let verdict = match (is_settled, is_switched_off) {
            (_, true) => "; its power line is off",
            (true, false) => "",
            (false, false) => "; NOT CONFIRMED, it may still be running",
        };
        unconfirmed += usize::from(!is_settled && !is_switched_off);
        say(&format!("the real {} {text}{verdict}", layout.units[unit].name));
        if let Some(units) = &mut units {
            units[unit].is_live &= !is_settled;
        }
    }
    if let Some(Err(error)) =
        units.filter(|_| stored.path.exists()).map(|units| stored.store(&layout, &units))
    {
        warn(&format!("warning: cannot store the modes in {}: {error}", stored.path.display()));
    }
    say(&format!("ports made safe: {}", made_safe.len()));
    let counts =
        [("ports", failed_ports), ("real units", unconfirmed)].into_iter().filter(|count| count.1 > 0);
    let failures: Vec<_> =
        counts.map(|(what, count)| format!("{what} that are NOT known to be safe: {count}")).collect();
    if failures.is_empty() { Ok(()) } else { Err(Failure::failed(failures.join("; "))) }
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
        let is_unused = !(was_real[unit] || (is_device && real.port.is_some()));
        if is_unused && !(is_device && engine.has_safe_command(unit)) {
            continue;
        }
        let finding = if is_unused {
            Finding::NotInUse
        } else if !real.rests_at_end {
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
