//! The engine's reasons for refusing a bench, in words.

use flatbridge_engine::{AssemblyError, Candidates, Diagnostic, MAX_CROSSING, MAX_MIRRORED};
use flatbridge_models::suggest::advice;

fn suggest(typed: &str, candidates: &Candidates) -> String {
    candidates.as_ref().map_or("name another".into(), |names| advice(typed, names.iter().map(String::as_str)))
}

pub fn cause(Diagnostic { key, error, .. }: &Diagnostic) -> String {
    use AssemblyError::*;
    match error {
        TooMuchStorage { max_bytes } => {
            format!("the units have more than {} MiB of storage", max_bytes >> 20)
        }
        NoSuchSignal { name, .. } => format!("there is no signal `{name}`"),
        WrongSignalType { name, unit: None, .. } => {
            format!("`{key}` needs a true-or-false signal, which `{name}` is not")
        }
        WrongSignalType { name, unit: Some(unit), .. } => {
            format!("`{key}` needs a signal in {unit}, which `{name}` is not")
        }
        SumInOtherUnit { term, sum, unit } => format!("`{term}` cannot add to `{sum}`, which is in {unit}"),
        NoSuchSum { owner, part, .. } => {
            format!("there is no unit `{owner}` whose `{part}` this one could add to")
        }
        Cycle(names) => format!("these units depend on each other: {}", names.join(" -> ")),
        NotDrivable { signal, .. } => format!("`{signal}` is computed, so no line can drive it"),
        RealPortFacesFlight { port } => format!("port `{port}` faces the flight computer"),
        RealPortIsTarget { port } => format!("the bridge must be the controller on `{port}`"),
        CannotPoll => "this model cannot poll a real unit".into(),
        AddressTaken { address, port, owner } => {
            format!("address {address:#04X} on port `{port}` already belongs to `{owner}`")
        }
        PortTaken { port, other, .. } => format!("port `{port}` is already used by `{other}`"),
        BaudTooLow { port, baud, needed, bytes, hertz, .. } => {
            format!("{bytes} bytes at {hertz} Hz need {needed:.0} baud, but port `{port}` runs at {baud}")
        }
        ModelOnController { port } => {
            format!("the bridge is the controller on port `{port}`, so no model can answer there")
        }
        NoImage => {
            "Linux must hold a reply before the controller asks, and this model has no image that would do"
                .into()
        }
        OneChipSelect { port } => {
            format!("port `{port}` has a unit already, and an SPI target has one chip select")
        }
        BehindOtherCard { port, card } => format!("port `{port}` is behind `{card}` already"),
        RealPortBehindCard { port } => format!("port `{port}` is behind a board, so it is inside the bridge"),
        HostSetsInternalSignal(name) => format!("`{name}` is the bridge's own to set"),
        HostSetsPartOfDirection(name) => format!("`{name}` makes sense only as a whole"),
        HostPattern(error) => error.cause(),
        TooManyMirrored => format!("`{key}` names more than {MAX_MIRRORED} signals"),
        PortOnOtherBoard { port, its_board, own_board } => {
            format!("this unit is on board `{own_board}`, but port `{port}` is on `{its_board}`")
        }
        WrittenFromOtherBoard { signal, its_board, own_board } => {
            format!("`{signal}` is on board `{its_board}`, so it cannot be set from `{own_board}`")
        }
        TooManyCrossing => format!("this board has, or reads, more than {MAX_CROSSING} signals"),
    }
}

pub fn fix(error: &AssemblyError) -> String {
    use AssemblyError::*;
    match error {
        TooMuchStorage { .. } => "split the bench".into(),
        NoSuchSignal { name, candidates } | WrongSignalType { name, candidates, .. } => {
            suggest(name, candidates)
        }
        SumInOtherUnit { .. } => "give it that unit, or name another sum".into(),
        NoSuchSum { owner, candidates, .. } => suggest(owner, candidates),
        Cycle(_) => "take one link out of the cycle".into(),
        NotDrivable { port, .. } => {
            format!("name a signal that `set` takes, or have a unit read `port.{port}`")
        }
        RealPortFacesFlight { .. } => {
            "give real units a port of their own, or leave `real_port` out for a shared bus".into()
        }
        RealPortIsTarget { .. } => "give that port role = \"controller\"".into(),
        CannotPoll => "remove `real_port`".into(),
        AddressTaken { .. } => "give each unit on a port its own `address`, or on a virtual port put them `behind` different signals".into(),
        PortTaken { unaddressed, .. } => {
            format!("`{unaddressed}` has no address, so it needs a port to itself")
        }
        BaudTooLow { rate_key, .. } => format!("raise the port's `baud`, or lower `{rate_key}`"),
        ModelOnController { .. } => "put the unit on a port with role = \"target\"".into(),
        NoImage => "use a front end (a Raspberry Pi Pico; see docs/front-end.md), or keep the port virtual".into(),
        OneChipSelect { .. } => "use another port, or a front end, which has four".into(),
        BehindOtherCard { .. } => "give each a port of its own".into(),
        RealPortBehindCard { .. } => {
            "give it connector = \"virtual\"; a real unit goes on a `real_port` of its own".into()
        }
        HostSetsInternalSignal(_) => "name signals of the plant or of units".into(),
        HostSetsPartOfDirection(_) => "name all of its parts, one after another".into(),
        HostPattern(error) => error.fix(),
        TooManyMirrored => "name fewer".into(),
        PortOnOtherBoard { .. } => "put all of a unit's ports on one board".into(),
        WrittenFromOtherBoard { own_board, .. } => format!("move its unit to `{own_board}`"),
        TooManyCrossing => "move some of its units to another board".into(),
    }
}
