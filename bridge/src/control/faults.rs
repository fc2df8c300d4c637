//! `fault add`, `fault list` and `fault clear`.

use flatbridge_engine::{Command, Effect, FaultPhase, FaultStatus, FrameFault, UnitId};
use flatbridge_files::text::headed_table;
use flatbridge_models::BusKind;
use flatbridge_record::AddedFault;
use serde_json::json;

use super::fault_syntax::parse_fault;
use super::{Handle, Reply, ShellError};

pub async fn add(bench: &Handle, text: &str) -> Result<Reply, ShellError> {
    let fault = parse_fault(&bench.layout, &bench.settings.ports, text)?;
    let is_on_can =
        |unit: UnitId| bench.layout.ports[bench.layout.units[unit].links[0].port].bus.kind == BusKind::Can;
    let note = match fault.effect {
        Effect::Frame(
            unit,
            FrameFault::Bit { repairs: false, .. } | FrameFault::BitErrors { repairs: false, .. },
        ) if is_on_can(unit) => {
            "\nnote: no controller can send a bad CAN frame CRC. Only a checksum inside the\npacket, if it has one, is left broken."
        }
        _ => "",
    };
    // Named first, since it may start before the answer is here.
    let _turn = bench.fault_turn.lock().await;
    bench.journal.name_fault(bench.observe().await?.view.faults_added + 1, text);
    let id = bench.order(Command::AddFault(fault)).await?;
    let added_fault = Some(AddedFault { id, text: text.into() });
    Ok(Reply { added_fault, ..Reply::new(format!("fault {id}: {text}{note}"), json!({"id": id})) })
}

fn phase_name(fault: &FaultStatus) -> &'static str {
    match fault.phase {
        FaultPhase::Waiting | FaultPhase::Armed => "waiting",
        FaultPhase::Active => "active",
        FaultPhase::Done => "done",
    }
}

pub async fn list(bench: &Handle) -> Result<Reply, ShellError> {
    let faults = bench.observe().await?.view.faults;
    let text = |fault: &FaultStatus| bench.journal.fault_text(fault.id);
    let rows = faults
        .iter()
        .map(|fault| [fault.id.to_string(), phase_name(fault).into(), fault.fired.to_string(), text(fault)]);
    let data = faults.iter().map(|fault| json!({"id": fault.id, "state": phase_name(fault), "fired": fault.fired, "fault": text(fault)}));
    let text = if faults.is_empty() {
        "no faults".into()
    } else {
        headed_table(["ID", "STATE", "FIRED", "FAULT"], rows)
    };
    Ok(Reply::new(text, data.collect()))
}

pub async fn clear(bench: &Handle, id: Option<u32>) -> Result<Reply, ShellError> {
    bench.order(Command::ClearFault(id)).await?;
    Ok(Reply::new(
        id.map_or("all faults are cleared".into(), |id| format!("fault {id} is cleared")),
        json!({"cleared": id}),
    ))
}

/// The lines with which `status` begins while any fault is in force or to come.
pub fn banner(bench: &Handle, faults: &[FaultStatus]) -> String {
    let live = faults.iter().filter(|fault| fault.phase != FaultPhase::Done);
    live.map(|fault| {
        format!(
            "!!! FAULT {} {}: {}\n",
            fault.id,
            phase_name(fault).to_uppercase(),
            bench.journal.fault_text(fault.id)
        )
    })
    .collect()
}
