//! The same image in a second emulator, rp2040js, which has USB but only one core. `NODE_PATH` says where that is.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use flatbridge_rig::{Bridge, Terminal};
use serde_json::json;

use super::*;

#[test]
fn the_image_enumerates_and_carries_the_link() {
    let (script, image) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/usb.js"), std::env::var("FLATBRIDGE_FIRMWARE").unwrap());
    let mut host = Command::new("node")
        .args([script, &image])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut input, mut output) =
        (host.stdin.take().unwrap(), BufReader::new(host.stdout.take().unwrap()).lines());
    let mut line = || output.next().expect("the host goes on").unwrap();
    let names = ["flatbridge", "front end", "pico"];
    let device: serde_json::Value = serde_json::from_str(&line()).unwrap();
    assert_eq!(device, json!({ "class": 2, "vendor": 0x2E8A, "product": 0x000A, "names": names }));

    let folder = tempfile::tempdir().unwrap();
    let terminal = Terminal::plug_in(&folder.path().join("pico"));
    // The I2C table is longer than a USB packet.
    let bench = bench(r#"flag = { kind = "gpio", direction = "out", connector = "pico.gp7" }"#, "");
    let bridge = &mut Bridge::start(folder, &(bench + "[front_ends.pico]\ndevice = \"PICO\""), "linux");
    let mut high_pins_after = |bridge: &mut Bridge, span| {
        let turns = (0..span / DELAY).map(|_| {
            writeln!(
                input,
                "{}",
                terminal.read().iter().map(|byte| format!("{byte:02x}")).collect::<String>()
            )
            .unwrap();
            let (high, bytes): (Vec<u8>, Vec<u8>) = serde_json::from_str(&line()).unwrap();
            terminal.write(&bytes);
            bridge.run_to(bridge.now + DELAY);
            high
        });
        turns.fold(Vec::new(), |_, high| high)
    };
    assert!(
        high_pins_after(bridge, 10 * MS).is_empty()
            && bridge.events().contains("front end `pico` has joined")
    );
    for (level, high) in [("on", &[7][..]), ("off", &[]), ("on", &[7])] {
        bridge.command(&format!("set port.flag {level}"));
        // In all this is longer than the link's timeout, so pings must cross in both directions.
        assert_eq!(high_pins_after(bridge, 40 * MS), high);
    }
    assert_eq!(["errors", "losses", "stale"].map(|name| bridge.counter("bus", name)), [0; 3]);
    bridge.stop_and_replay();
    drop(input);
    assert!(host.wait().unwrap().success());
}
