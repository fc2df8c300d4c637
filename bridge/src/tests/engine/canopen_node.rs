//! The timing and routing of a node that is played from an EDS. tests/e2e/test_eds.py has it under a real client.

use flatbridge_files::text::{hex, parse_hex};

use super::*;

const CHARGER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../config/devices/charger.eds");
const PORTS: &str = "[ports]\nbus = { kind = 'can', pacing = false }\nfar = { kind = 'can', pacing = false }\n\
                     rail = { kind = 'gpio', direction = 'in' }\n";

fn unit(name: &str, lines: &str) -> String {
    format!("[units.{name}]\nmodel = '{CHARGER}'\nport = 'bus'\n{lines}\n")
}

/// A charger at node 5 that has just entered operational.
fn started(lines: &str) -> Rig {
    let mut rig = Rig::new(&(PORTS.to_owned() + &unit("u", &format!("autostart = true\n{lines}"))));
    rig.wait(ms(0)).take(0);
    rig
}

impl Rig {
    fn send(&mut self, port: usize, id: u32, data: &str) -> &mut Self {
        let data = parse_hex(data).unwrap().into_iter().collect();
        self.write_can(port, &CanFrame { id, data, ..CanFrame::default() })
    }

    /// The data of the frames with this identifier. Others are dropped.
    fn frames(&mut self, id: u32) -> Vec<String> {
        self.take(0).iter().filter_map(|frame| frame.strip_prefix(&id.to_be_bytes())).map(hex).collect()
    }
}

#[test]
fn a_change_waits_out_the_inhibit_time_and_restarts_the_event_timer() {
    let mut rig = started("");
    assert!(
        rig.set("u.output.voltage", 1.0).set("u.output.voltage", 2.0).wait(ms(49)).frames(0x185).is_empty()
    );
    assert_eq!(rig.wait(ms(1)).frames(0x185), ["02 00 88 FF"]);
    assert!(rig.wait(ms(999)).frames(0x185).is_empty());
    assert_eq!(rig.wait(ms(9001)).frames(0x185).len(), 10);
}

#[test]
fn syncs_are_counted_from_the_start_value() {
    let sent = |rig: &mut Rig| {
        ["01", "02", "03", "04", "05"].map(|count| rig.send(0, 0x80, count).frames(0x285).len())
    };
    assert_eq!(sent(&mut started("")), [0, 1, 0, 1, 0]);

    let mut rig = started("");
    for request in ["2301180185020080", "2F01180603000000", "2301180185020000"] {
        rig.send(0, 0x605, request);
    }
    assert_eq!(sent(&mut rig), [0, 0, 1, 0, 1]);

    let mut rig = started("initial = 'tpdo2.transmission_type = 0'");
    assert_eq!(sent(&mut rig), [1, 0, 0, 0, 0]);
    assert!(rig.set("u.output.temperature", 1.0).frames(0x285).is_empty());
    assert_eq!(sent(&mut rig), [1, 0, 0, 0, 0]);
}

#[test]
fn an_rpdo_is_taken_whole_within_its_limits_and_at_its_time() {
    let mut rig = started("");
    let mut limit_after = |id, data| rig.send(0, id, data).get("u.control.current_limit");
    assert_eq!(
        [limit_after(0x205, "E803"), limit_after(0x205, "FFFF01"), limit_after(0x206, "E80301")],
        [500.0; 3]
    );
    assert_eq!([limit_after(0x305, "E803"), limit_after(0x80, "")], [500.0, 1000.0]);
    assert_eq!([limit_after(0, "8005"), limit_after(0x205, "640001")], [1000.0; 2]);
}

#[test]
fn a_transfer_that_rests_is_aborted() {
    let mut rig = started("");
    assert_eq!(rig.send(0, 0x605, "C000210000000000").wait(ms(999)).frames(0x585).len(), 1);
    assert_eq!(rig.wait(ms(1)).frames(0x585), ["80 00 21 00 00 00 04 05"]);
}

#[test]
fn a_power_cycle_brings_back_the_initial_values_but_for_one_set_meanwhile() {
    let mut rig = started("power = 'rail'\ninitial = ['output.voltage = 0x1234', 'nmt_startup = 0']");
    assert_eq!(rig.set("port.rail", 1.0).wait(ms(1)).frames(0x185), ["34 12 88 FF"]);
    rig.set("u.output.voltage", 1.0).set("port.rail", 0.0).set("u.output.current", 2.0).take(0);
    assert_eq!(rig.set("port.rail", 1.0).wait(ms(1)).frames(0x185), ["34 12 02 00"]);
}

#[test]
fn the_startup_object_decides_unless_the_bench_does() {
    let state = |lines| Rig::new(&(PORTS.to_owned() + &unit("u", lines))).wait(ms(1)).get("u.network");
    let lines = ["", "initial = 'nmt_startup = 8'", "initial = 'nmt_startup = 8'\nautostart = false"];
    assert_eq!(lines.map(state), [0.0, 1.0, 0.0]);
}

#[test]
fn nodes_share_a_bus_with_the_wheel() {
    let wheel = "[units.wheel]\nmodel = 'canopen-wheel'\nport = 'bus'\n";
    let mut rig = Rig::new(&[PORTS, wheel, &unit("a", ""), &unit("b", "address = 6")].concat());
    rig.wait(ms(300)).send(0, 0, "0100").send(0, 0x206, "E80301");
    let signals = ["wheel.network", "a.network", "a.control.enable", "b.control.enable"];
    assert_eq!(signals.map(|name| rig.get(name)), [1.0, 1.0, 0.0, 1.0]);
}

#[test]
fn a_real_nodes_pdos_cross_the_bridge_whatever_their_identifiers() {
    let mut rig = started("mode = 'real'\nreal_port = 'far'");
    assert_eq!(rig.wait(ms(10)).send(1, 0x1C5, "E80301").wait(ms(1)).frames(0x1C5), ["E8 03 01"]);
    assert_eq!(rig.get("u.control.current_limit"), 1000.0);
    assert_eq!(rig.send(0, 0x205, "640000").wait(ms(1)).take(1), [[0, 0, 2, 5, 0x64, 0, 0]]);
}
