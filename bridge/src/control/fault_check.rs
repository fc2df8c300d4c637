//! Refusing a fault that is well formed but could change nothing, and offering only those that could.
//!
//! The engine takes such faults, so that a recording that holds one still replays.

use flatbridge_engine::{Effect, Fault, Layout, Obstacle, Pattern, PerPort, SignalFault, View};
use flatbridge_models::suggest::advice;
use flatbridge_runtime::ports::PortConfig;

use super::fault_syntax::{kinds_for, parse_fault};
use super::vocabulary::Declared;
use super::{ShellError, fault_kinds};

/// Reads a fault that is to be added.
pub fn read_fault(layout: &Layout, ports: &PerPort<PortConfig>, text: &str) -> Result<Fault, ShellError> {
    let fault = parse_fault(layout, ports, text)?;
    check_match(layout, &fault)?;
    check_effect(layout, &fault)?;
    Ok(fault)
}

/// Refuses a word after `match=` that none of the unit's frames can have.
pub fn check_match(layout: &Layout, fault: &Fault) -> Result<(), ShellError> {
    let (Some(Pattern::Word(word)), Some(unit)) = (&fault.trigger.pattern, fault.effect.unit()) else {
        return Ok(());
    };
    let Some(link) = layout.units[unit].links.first() else { return Ok(()) };
    Declared::of(layout, link.port, Some(unit), Some(fault.trigger.direction)).check_word(word)
}

/// A size or chance of zero passes, since a sweep may begin there.
pub fn check_effect(layout: &Layout, fault: &Fault) -> Result<(), ShellError> {
    if matches!(fault.effect, Effect::Signal(.., SignalFault::Noise(deviation)) if deviation < 0.0) {
        return Err(ShellError::usage(
            "the `value` of `noise` is a standard deviation, so it cannot be below zero",
        ));
    }
    let Some(obstacle) = fault.obstacle(layout).filter(|&obstacle| obstacle != Obstacle::Zero) else {
        return Ok(());
    };
    let fix = match fault.effect {
        Effect::Signal(unit, ..) => {
            let reported = layout.units[unit].signals().filter(|&signal| layout.is_reported(signal));
            let names: Vec<_> = reported.map(|signal| layout.signals[signal.0].name.as_str()).collect();
            if names.is_empty() {
                "use a fault on the unit".into()
            } else {
                format!("these are: {}", names.join(", "))
            }
        }
        Effect::Unit(unit, _) | Effect::Frame(unit, _) => {
            format!("`fault kinds {}` lists what it can have", layout.units[unit].name)
        }
        Effect::Port(..) => "use `dead` or `hang` on a unit there".into(),
    };
    Err(ShellError::failed(format!("this fault would change nothing: {}; {fix}", describe(obstacle))))
}

pub fn describe(obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::NoElectronics => "the unit needs no power and does not boot",
        Obstacle::NoFrames => "the unit is on no bus",
        Obstacle::NotReported => "the signal is not reported in any frame",
        Obstacle::ControllerPort => "the bridge cannot cut a bus that it controls",
        Obstacle::Zero => "its size or chance makes no difference",
        Obstacle::OutOfReach => "the real unit is out of its reach",
        Obstacle::FramesTooShort => "every frame so far was too short for it",
        Obstacle::StretchUnfelt => "off the wall clock only a stretch past the port's `timeout` is felt",
    }
}

/// The kinds that `fault add` would now take for `target`, or else why it would refuse the first.
pub fn possible_kinds<'a>(
    layout: &'a Layout,
    ports: &PerPort<PortConfig>,
    view: &View,
    target: &str,
) -> Result<Vec<&'a str>, ShellError> {
    let (mut possible, mut refusal) = (Vec::new(), None);
    for kind in kinds_for(layout, target) {
        let example = format!("{target} {kind} {}", fault_kinds::example_options(kind));
        let outcome = read_fault(layout, ports, &example).and_then(|fault| {
            let permission = fault.check_permission(layout, |unit| view.units[unit].mode);
            permission.map(|()| fault).map_err(|error| ShellError::failed(super::explain(layout, error)))
        });
        match outcome {
            Ok(fault) if fault.obstacle(layout).is_none() => possible.push(kind),
            Ok(_) => {}
            Err(error) => _ = refusal.get_or_insert(error),
        }
    }
    match refusal {
        _ if !possible.is_empty() => Ok(possible),
        Some(error) => Err(ShellError::failed(format!("`{target}` can have no fault: {error}"))),
        None if !kinds_for(layout, target).is_empty() => {
            Err(ShellError::failed(format!("`{target}` can have no fault")))
        }
        None => {
            let fix = advice(target, possible_targets(layout, ports, view));
            Err(ShellError::failed(format!("there is no unit, port or signal `{target}`; {fix}")))
        }
    }
}

/// The units, ports and signals that can now have some fault.
pub fn possible_targets<'a>(layout: &'a Layout, ports: &PerPort<PortConfig>, view: &View) -> Vec<&'a str> {
    let can_have_one = |name: &&str| {
        !kinds_for(layout, name).is_empty() && possible_kinds(layout, ports, view, name).is_ok()
    };
    let devices = || layout.units.iter().filter(|unit| unit.is_device());
    // A unit and its port may have the same name.
    let port_names =
        layout.ports.iter().map(|port| port.name.as_str()).filter(|name| layout.find_unit(name).is_none());
    let mut targets: Vec<_> =
        devices().map(|unit| unit.name.as_str()).chain(port_names).filter(can_have_one).collect();
    for unit in devices() {
        let reported = unit.signals().filter(|&signal| layout.is_reported(signal));
        let mut names = reported.map(|signal| layout.signals[signal.0].name.as_str()).peekable();
        // One stands for all of its unit's, since trying each would take seconds on a large bench.
        if names.peek().is_some_and(can_have_one) {
            targets.extend(names);
        }
    }
    targets
}
