//! Where a unit whose model is a program may go.

use flatbridge_engine::{Layout, PerPort};
use flatbridge_files::{Diagnostics, Table};
use flatbridge_runtime::ports::PortConfig;
use flatbridge_runtime::programs::MAX_PROGRAMS;

pub fn check(layout: &Layout, ports: &PerPort<PortConfig>, tables: &[Table], report: &mut Diagnostics) {
    let units = layout
        .units
        .iter()
        .zip(tables)
        .filter_map(|(unit, table)| Some((unit, unit.program.as_ref()?, table)));
    for (count, (unit, program, table)) in (1..).zip(units) {
        if count == MAX_PROGRAMS + 1 {
            report.add(
                table.locate("model"),
                format!("more than {MAX_PROGRAMS} models are programs"),
                "use device files for some",
            );
        }
        let is_wired = |port: &&PortConfig| port.bus.kind.is_clocked() && port.backing.device().is_some();
        if let Some(port) =
            unit.links.iter().map(|link| &ports[link.port]).find(is_wired).filter(|_| program.takes_requests)
        {
            report.add(
                table.locate("port"),
                format!("on real {} wires nothing can wait for `{}` to answer a request", port.bus.kind.name(), unit.model),
                "keep the port virtual, or leave the requests to a borrowed device file and use only timers and rules",
            );
        }
    }
}
