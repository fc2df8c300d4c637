//! The wires and the recording, each read by a program that we did not write.

use std::process::Command;

use flatbridge_rig::{Bridge, Controller};

use super::*;

fn run(command: &mut Command) -> String {
    let output = command.output().expect("it is installed");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn sigrok_decodes_the_wires_to_the_bytes_of_the_recording() {
    let rig = &mut Rig::start(&bench("", ""), DELAY / 5);
    rig.bridge.command("set monitor.voltage 7.3");
    rig.bridge.command("fault add fram garbage nth=2 count=1");
    rig.wait(5 * MS);
    for rate in RATES {
        let mut bus = Controller::new(rig, 0, rate);
        for (address, written, to_read) in
            [(MONITOR, &[2][..], 2), (FRAM, &[0, 0, 0x5A, 0, 0xFF], 0), (FRAM, &[0, 0], 4), (MONITOR, &[], 3)]
        {
            bus.transact(address, written, to_read).unwrap();
        }
    }
    finish(rig);

    let [vcd, capture] = ["wires.vcd", "bus.pcapng"].map(|name| rig.bridge.folder.path().join(name));
    std::fs::write(&vcd, rig.waveform.vcd(&[(0, "sda"), (1, "scl")])).unwrap();
    let decoder =
        ["-I", "vcd:downsample=20:compress=100000", "-P", "i2c:scl=scl:sda=sda:address_format=unshifted"];
    let rows = ["-A", "i2c=address-read:address-write:data-read:data-write"];
    let decoded = run(Command::new("sigrok-cli").args(decoder).args(rows).arg("-i").arg(vcd));
    let mut on_wires: Vec<String> = Vec::new();
    for (what, byte) in decoded.lines().filter_map(|line| line.strip_prefix("i2c-1: ")?.split_once(": ")) {
        on_wires.extend(what.starts_with("Address").then(String::new));
        *on_wires.last_mut().unwrap() += &byte.to_lowercase();
    }

    std::fs::write(&capture, Bridge::tool("export", &rig.bridge.path(), &["--to", "pcapng"])).unwrap();
    let packets = run(Command::new("tshark").args(["-T", "fields", "-e", "data.data", "-r"]).arg(capture));
    // A recording begins a bare read with a write of nothing.
    let recorded: Vec<&str> = packets.lines().filter(|packet| packet.len() > 2).collect();
    assert_eq!(on_wires.len(), 6 * RATES.len());
    assert_eq!(on_wires, recorded);
}
