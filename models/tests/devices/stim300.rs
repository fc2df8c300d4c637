//! The STIM300's commands, against the examples in its data sheet, TS1524 revision 31.

use embedded_io::{Read, ReadReady, Write};

use super::*;

const SETTINGS: [(&str, &str); 3] =
    [("noise", "false"), ("start_up_time", "0"), ("serial_number", "25582405002002")];

/// What has come after so many milliseconds.
fn listen(device: &Device, milliseconds: u64) -> Vec<u8> {
    device.wait(ms(milliseconds));
    let (mut port, mut bytes, mut byte) = (device.serial(), Vec::new(), [0]);
    while port.read_ready().unwrap() {
        port.read_exact(&mut byte).unwrap();
        bytes.push(byte[0]);
    }
    bytes
}

fn command(device: &Device, line: &str) -> Vec<u8> {
    listen(device, 0);
    device.serial().write_all(format!("{line}\r").as_bytes()).unwrap();
    listen(device, 1)
}

fn text(device: &Device, line: &str) -> String {
    command(device, line).into_iter().map(char::from).collect()
}

/// It is between two measurements.
fn imu(settings: &[(&str, &str)]) -> Device {
    booted("stim300", BusKind::Uart, &[&SETTINGS, settings].concat())
}

fn configured(settings: &[(&str, &str)], lines: &[&str]) -> Device {
    let device = imu(settings);
    for line in [&["SERVICEMODE", "t 3"], lines, &["x N"]].concat() {
        assert!(!text(&device, line).contains("E00"), "{line}");
    }
    device
}

#[test]
fn utility_mode_gives_the_data_sheets_responses() {
    let device = imu(&[]);
    for (request, response) in [
        ("UTILITYMODE", "#UTILITYMODE,234"),
        ("ibto,160", "#,1,180"),
        ("$sbto,0.00123,12", "#,2,139"),
        ("$dbto,0.00123,0", "#,3,158"),
        ("$sbto,0.0123,g,y,0,2", "#sbto,4,136"),
        ("$sbto,0.0123,s,y, 60", "#sbto,5,157"),
        ("$isn,28", "#isn,0,N25582405002002,252"),
        ("$in,95", "#in,0,STIM300,247"),
        ("$ihw,184", "#ihw,0,M5728 REV 11,215"),
        ("$iax,65", "#iax,0,XYZ,XYZ,XYZ,212"),
        ("$irng,74", "#irng,0,400,400,400,10,10,10,1.7,1.7,1.7,NA,61"),
        ("$iaf,192", "#iaf,0,4,4,4,51"),
        ("$igf,189", "#igf,0,4,4,4,113"),
        // The data sheet prints a wrong CRC for this one.
        ("$saf,z,4,93", "#saf,0,Z,4,43"),
        ("$sgf,x,3,214", "#sgf,0,X,3,125"),
        ("$sif,y,0,217", "#sif,0,Y,0,132"),
        ("$spf,4,87", "#spf,0,4,62"),
        ("$ipf,9", "#ipf,0,4,183"),
        ("$sau,1,27", "#sau,0,1,150"),
        ("$iau,168", "#iau,0,1,31"),
        ("$sgu,2,111", "#sgu,0,2,101"),
        ("$siu,0,23", "#siu,0,0,105"),
        ("$iiu,249", "#iiu,0,0,224"),
        ("$sd,1,148", "#sd,0,1,242"),
        ("$sg,x,1,1,2,0,0.5,243", "#sg,0,X,1,1,2,0,0.500,79"),
        ("$ig,x,167", "#ig,0,X,1,1,2,0,0.500,150"),
        ("$sm,4,115", "#sm,0,4,213"),
        ("$im,96", "#im,0,4,85"),
        ("$srf,43638,122", "#srf,0,43638,69"),
        (
            "$sbto,0,165",
            "#sbto,0,0.00000,0.00000,0.00000,0.000000,0.000000,0.000000,0.0000000,0.0000000,0.0000000,177",
        ),
        ("$sfs,1,70", "#sfs,0,1,115"),
        ("$xn,150", "#xn,0,125"),
    ] {
        assert_eq!(text(&device, request), format!("{response}\r"), "{request}");
    }
    assert_eq!(listen(&device, 80).len(), 10 * 28);
}

#[test]
fn service_mode_gives_the_data_sheets_responses() {
    let device = imu(&[]);
    let listing = text(&device, "SERVICEMODE");
    assert!(
        listing.starts_with("SERIAL NUMBER = N25582405002002\rPRODUCT = STIM300\r")
            && listing.ends_with("OFF\r>")
    );
    for (line, response) in [
        ("", ""),
        ("t 2,1,2", "BIT-RATE [bits/s] = 921600\rDATA LENGTH = 8\rSTOP BITS = 1\rPARITY = EVEN\r"),
        ("d 3,1", "DATAGRAM = RATE, ACCELERATION, INCLINATION\rDATAGRAM TERMINATION = <CR><LF>\r"),
        ("f 2,a,x", "ACCELEROMETER LP FILTER -3dB FREQUENCY, X-AXIS [Hz] = 66\r"),
        ("h b,1", "BTO-DATAGRAM TRANSMISSION AFTER POWER-ON/RESET: ON\r"),
        ("m 5", "SAMPLE RATE = EXTERNAL TRIGGER\r"),
        ("m 4", "SAMPLE RATE [samples/s] = 2000\rE007 DATAGRAM WILL BE TOO LONG TO TRANSMIT\r"),
        ("t 0", "E007 DATAGRAM WILL BE TOO LONG TO TRANSMIT\r"),
        ("r 0", "LINE TERMINATION = OFF\r"),
        ("i e", "NO ERRORS DETECTED\r"),
        ("b 43639,r", "BIAS TRIM OFFSET:\r REFERENCE INFO = 43639\r"),
        (
            "b 2.3,i,x",
            "BIAS TRIM OFFSET:\r INCLINOMETER X-AXIS [g] = 0.0200000\rE008 BIAS TRIM OFFSET(S) SET TO MIN OR MAX\r",
        ),
        ("R", "E001 UNKNOWN COMMAND\r"),
        ("m,2", "E002 INCORRECT NUMBER OF PARAMETERS\r"),
        ("d 0,7", "E003 INVALID PARAMETER\r"),
        ("i d", "DATAGRAM = RATE, ACCELERATION, INCLINATION\rDATAGRAM TERMINATION = <CR><LF>\r"),
    ] {
        assert_eq!(text(&device, line), format!("{line}\r{response}>"));
    }
    for line in
        ["a", "c", "g 8,0.3", "g 2,1,1,0,0.5", "g 0,0,1,2,1,1,0", "i", "?", "? m", "u g,b", "k\x08i m"]
    {
        let response = text(&device, line);
        assert!(response.ends_with("\r>") && !response.contains("E00"), "{response}");
    }
    assert_eq!(listen(&device, 100), []);
}

#[test]
fn settings_shape_the_stream() {
    let device = configured(&[("crlf", "true")], &["m 2", "d 3,0", "u a,1", "u i,3", "b 0.5,g,y", "g 8"]);
    device.set("plant.acceleration.z", 9.80665);
    let configuration = command(&device, "C");
    let at = configuration.iter().position(|&byte| byte == 0xBC).unwrap();
    assert_eq!(configuration[at + 3..at + 14], hex("46 31 70 44 48 71 44 40 73 44 40"));
    let stream = listen(&device, 4);
    assert_eq!((stream.len(), &stream[..11]), (2 * 38, &hex("93 00 00 00 00 20 00 00 00 00 00")[..]));
    let z = |at: usize| i32::from_be_bytes([0, stream[at], stream[at + 1], stream[at + 2]]);
    // Over 2 ms: in 2^-22 m/s, and summed in 2^-25 g s.
    assert!((z(17) - 82_264).abs() <= 1 && (z(38 + 27) - z(27) - 67_109).abs() <= 1);
}

#[test]
fn only_saved_settings_outlast_a_reset() {
    for (lines, start_up) in
        [(&["h b,1", "d 0,1"][..], 20 + 20 + 26), (&["h b,1", "d 0,1", "s", "Y"], 22 + 22 + 28 + 42)]
    {
        let device = configured(&[], lines);
        command(&device, "R");
        assert_eq!(listen(&device, 202).len(), start_up);
    }
}

#[test]
fn a_slow_exit_asks_and_then_holds_for_three_seconds() {
    let device = imu(&[]);
    command(&device, "SERVICEMODE");
    command(&device, "r 0");
    assert!(text(&device, "x n").ends_with("CONFIRM EXIT(Y/N): "));
    assert_eq!(text(&device, "Y"), "Y\rSYSTEM RETURNING TO NORMAL MODE.\r");
    assert!(listen(&device, 2990).is_empty() && !listen(&device, 30).is_empty());
}

#[test]
fn datagrams_that_the_bit_rate_cannot_carry_are_lost() {
    let device = imu(&[]);
    for line in ["SERVICEMODE", "t 0", "m 4", "x N"] {
        command(&device, line);
    }
    assert_eq!(listen(&device, 100).len(), 100 * 28);
}

#[test]
fn the_trim_and_error_datagrams_have_the_data_sheets_layout() {
    let device = configured(&[], &["b -1,g,x", "b 0.0625,a,z", "b 43639,r", "s", "Y"]);
    let special = |line, id, length: usize| {
        let bytes = command(&device, line);
        bytes[bytes.iter().position(|&byte| byte == id).unwrap()..][..length].to_vec()
    };
    let trim = special("T", 0xD1, 40);
    assert_eq!(
        [&trim[1..4], &trim[16..19], &trim[28..36]].concat(),
        hex("FF C0 00 00 80 00 00 00 AA 77 27 0F 00 00")
    );

    for rate in [8.0, 0.0] {
        device.set("plant.rate.z", rate);
        device.wait(ms(16));
    }
    // E103, which reading clears.
    assert_eq!(special("E", 0xBE, 21)[1..17], (1u128 << 103).to_be_bytes());
    assert_eq!(special("E", 0xBE, 21)[1..17], [0; 16]);
}
