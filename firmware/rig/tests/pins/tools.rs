//! The commands that talk to a front end with no bench.

use std::process::Stdio;
use std::time::Duration;

use flatbridge_link::{Deframer, FromFrontEnd};
use flatbridge_rig::{Chip, Terminal, US, flatbridge};

/// Runs `flatbridge` beside a chip with these jumpers. `PICO` in an argument or in `bench` stands for its serial port.
fn run(arguments: &[&str], bench: &str, jumpers: &[(u8, u8)]) -> (Option<i32>, String) {
    let (folder, mut chip, mut deframer) = (tempfile::tempdir().unwrap(), Chip::boot(), Deframer::EMPTY);
    let device = folder.path().join("pico");
    let (terminal, fill) =
        (Terminal::plug_in(&device), |text: &str| text.replace("PICO", device.to_str().unwrap()));
    std::fs::write(folder.path().join("bench.toml"), fill(bench)).unwrap();
    for &(one, other) in jumpers {
        chip.join(one, other);
    }
    let mut command = flatbridge();
    command.args(arguments.iter().map(|argument| fill(argument))).current_dir(&folder);
    let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
    let (mut unsent, mut is_awaited) = (Vec::new(), true);
    while process.try_wait().unwrap().is_none() {
        let bytes = terminal.read();
        // The chip's time stands still until each ping is answered, so a slow machine cannot make the link time out.
        is_awaited &= bytes.is_empty();
        if is_awaited {
            std::thread::sleep(Duration::from_micros(100));
            continue;
        }
        unsent.extend(bytes);
        let length = unsent.len().min(64);
        if length > 0 && chip.give(&unsent[..length]) {
            unsent.drain(..length);
        }
        chip.run(chip.now() + if unsent.is_empty() { 500 * US } else { 64 * US });
        let mut sent = &chip.take()[..];
        terminal.write(sent);
        while let Some(frame) = deframer.next(&mut sent) {
            is_awaited |=
                matches!(frame.unwrap().message(), Some(FromFrontEnd::Ping(_) | FromFrontEnd::Closed(_)));
        }
    }
    let output = process.wait_with_output().unwrap();
    (output.status.code(), String::from_utf8(output.stdout).unwrap())
}

const JUMPERS: [(u8, u8); 8] = [(0, 4), (1, 5), (2, 6), (3, 7), (8, 9), (10, 11), (12, 13), (14, 15)];

#[test]
fn the_self_test_passes_with_its_jumpers() {
    let (status, said) = run(&["front-end", "test", "PICO"], "", &JUMPERS);
    assert_eq!((status, said.matches("ok    ").count()), (Some(0), 11), "{said}");
}

#[test]
fn the_self_test_names_what_a_missing_jumper_breaks() {
    let jumpers: Vec<_> = JUMPERS.into_iter().filter(|jumper| ![2, 10].contains(&jumper.0)).collect();
    let (status, said) = run(&["front-end", "test", "PICO"], "", &jumpers);
    let failed: Vec<_> =
        said.lines().filter_map(|line| line.strip_prefix("FAIL  ")?.split(':').next()).collect();
    assert_eq!((status, failed), (Some(1), vec!["i2c_b", "gp10 to gp11", "gp11 to gp10"]), "{said}");
}

#[test]
fn the_doctor_hears_the_firmware() {
    let bench = super::bench("", "") + "[front_ends.pico]\ndevice = \"PICO\"\n[realtime]\npriority = 0";
    let (status, said) = run(&["doctor", ".", "--board", "linux"], &bench, &[]);
    assert!(status == Some(0) && said.contains("ok    pico: its firmware answers"), "{said}");
}

#[test]
fn flash_writes_the_image_with_its_name_and_claims_no_more() {
    let (drive, image) = (tempfile::tempdir().unwrap(), std::env::var("FLATBRIDGE_FIRMWARE").unwrap());
    let flash = || {
        let options = ["front-end", "flash", "--name", "rig-only", "--image", &image, "--drive"];
        let output = flatbridge().args(options).arg(drive.path()).output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };
    assert_eq!(flash().0, Some(2));
    std::fs::write(drive.path().join("INFO_UF2.TXT"), "UF2 Bootloader v3.0\nBoard-ID: RPI-RP2\n").unwrap();
    let (status, said) = flash();
    assert!(status == Some(1) && said.contains("NOT known to run"), "{said}");
    let written = std::fs::read(drive.path().join("front-end.uf2")).unwrap();
    assert_eq!(written.len(), std::fs::read(&image).unwrap().len());
    assert!(written.windows(9).any(|bytes| bytes == b"rig-only\0"));
}
