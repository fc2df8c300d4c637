//! Each kind of mistake is reported at its line, with a cause and a fix.

use flatbridge_files::device::UNIT_KEYS;
use flatbridge_files::{FileError, Source};
use flatbridge_models::{Period, Registry};
use proptest::prelude::*;

use super::*;

const CUBESAT: &str = include_str!("../../../config/cubesat.toml");

fn parse(text: &str) -> Result<Bench, FileError> {
    Bench::parse(&Source::new("bench.toml", text), &Default::default(), &Registry::built_in())
}

/// Changes the example bench, and expects one complaint, at the last line of what was put in.
#[track_caller]
fn assert_refused(old: &str, new: &str, expected: &[&str]) {
    let at = CUBESAT.find(old).expect("the example has changed");
    let line = CUBESAT[..at].matches('\n').count() + new.lines().count();
    let message = parse(&CUBESAT.replacen(old, new, 1)).err().expect("it was accepted").0;
    assert!(message.starts_with(&format!("bench.toml:{line}:")), "not at line {line}: {message}");
    assert_eq!(message.matches("fix: ").count(), 1, "{message}");
    for part in expected {
        assert!(message.contains(part), "no `{part}` in: {message}");
    }
}

#[test]
fn unknown_names_get_the_nearest() {
    assert_refused("axis = [1", "axsi = [1", &["unknown key `axsi`", "did you mean `axis`?"]);
    assert_refused(
        "model = \"stim300\"",
        "model = \"stim3000\"",
        &["unknown model", "did you mean `stim300`?"],
    );
    assert_refused("port = \"imu\"", "port = \"imu1\"", &["no port `imu1`", "did you mean `imu`?"]);
    assert_refused(
        "power = \"eps.out3\"",
        "power = \"eps.out9\"",
        &["no signal `eps.out9`", "did you mean `eps.out0`?"],
    );
    assert_refused("kind = \"can\"", "kind = \"cann\"", &["did you mean `can`?"]);
    assert_refused("[plant]", "[plnat]", &["unknown table", "did you mean `plant`?"]);
    assert_refused("board = \"virtual\"", "board = \"virtaul\"", &["did you mean `virtual`?"]);
}

#[test]
fn clashes_name_the_other_party() {
    assert_refused("address = 0x21", "address = 32", &["0x20", "`wheel_x`"]);
    assert_refused(
        "connector = \"uart_b\"",
        "connector = \"UART_A\"",
        &["already used by port `wheels` on line"],
    );
    assert_refused("[units.wheel_y]", "[units.wheel_x]", &["used twice"]);
    assert_refused("[units.wheel_y]", "[units.WHEEL_X]", &["appears twice"]);
    assert_refused("port = \"wheels\"", "port = \"imu\"", &["already used by `imu`", "port to itself"]);
    assert_refused("csp_version = 1", "power = 'eps.out0'", &["eps -> eps"]);
}

#[test]
fn wrong_values_say_what_would_do() {
    assert_refused(
        "axis = [1, 0, 0]",
        "max_speed = '6000 ms'",
        &["is a time, but an angular rate is needed", "rpm"],
    );
    assert_refused("axis = [1, 0, 0]", "inertia = -1", &["from 0.000000001 to 100 kg m^2"]);
    assert_refused("axis = [1, 0, 0]", "inertia = nan", &["is not a moment of inertia"]);
    assert_refused("axis = [1, 0, 0]", "axis = [1, 0]", &["needs 3 values"]);
    assert_refused("axis = [1, 0, 0]", "axis = [0, 0, 0]", &["no direction"]);
    assert_refused("address = 2", "address = 31", &["from 0 to 30"]);
    assert_refused("tick = \"1 kHz\"", "tick = '5 V'", &["is a voltage"]);
    assert_refused("tick = \"1 kHz\"", "tick = 1 kHz", &["double quotes"]);
    assert_refused("inertia = [0.05, 0.04, 0.02]", "inertia = [0.05, 0, 0.02]", &["no body has"]);
    assert_refused("power = \"eps.out3\"", "power = 'eps.battery.voltage'", &["true-or-false"]);
    assert_refused("power = \"eps.out3\"", "rate_from = 'plant.momentum'", &["signal in rad/s"]);
    assert_refused("format = 1", "hologram = true\nformat = 2", &["format 2", "upgrade"]);
    assert_refused("[units.imu]", "[units.\"../imu\"]", &["cannot be a name"]);
}

#[test]
fn a_model_must_fit_its_port() {
    assert_refused(
        "port = \"imu\"",
        "port = \"bus\"",
        &["cannot use `bus`, which is a can port", "uart port"],
    );
    assert_refused(
        "sample_rate = \"125 Hz\"",
        "datagram = 0xA7\nsample_rate = '2 kHz'",
        &["need 1180000 baud", "921600"],
    );
}

#[test]
fn lines_must_suit_their_jobs() {
    let with = |settings: &str| format!("[ports.line]\nkind = 'gpio'\n{settings}");
    let at = "# outputs_on = [0, 1, 2, 3]";
    assert_refused(at, &with("direction = 'out'\nsignal = 'wheel_x.speed'"), &["true-or-false"]);
    assert_refused(at, &with("direction = 'in'\ndrives = 'imu.powered'"), &["is computed"]);
    assert_refused(at, &with("direction = 'in'\nsafe = 'active'"), &["unknown key `safe`"]);
    assert_refused(at, &with("direction = 'out'\nenable = 'imu'"), &["not an output line"]);
    assert_refused("baud = 115200", "enable = 'nothing'", &["no other output line"]);
    assert_refused(
        at,
        "[ports.p]\nkind = 'i2c'\nrole = 'controller'\n[units.m]\nmodel = 'rm3100'\nport = 'p'",
        &["controller"],
    );
}

#[test]
fn every_mistake_is_reported_in_one_run() {
    let message = parse(&CUBESAT.replace("axis", "axle")).err().unwrap().0;
    assert_eq!(message.matches("unknown key `axle`").count(), 3);
}

#[test]
fn files_load_as_people_save_them() {
    let windows = format!("\u{feff}{}", CUBESAT.replace('\n', "\r\n"));
    for text in [
        windows,
        CUBESAT.replace('\n', "\r"),
        CUBESAT.to_uppercase().replace("0X", "0x"),
        CUBESAT.replace(" = ", "\t=\u{a0}"),
    ] {
        let bench = parse(&text).unwrap_or_else(|invalid| panic!("{invalid}"));
        assert_eq!(
            (bench.engine.layout().tick, bench.engine.layout().ports.len()),
            (Period::from_hertz(1000.0), 3)
        );
    }
}

#[test]
fn a_message_carries_no_escape_codes_from_the_file() {
    let message = parse("[units.a]\nmodel = \"\\u001b[2J\"").err().unwrap().0;
    assert!(message.contains("unknown model") && !message.contains('\x1b'));
}

#[test]
fn deep_nesting_is_refused() {
    assert!(parse(&format!("[plant]\nrate = {}", "[".repeat(100_000))).is_err());
    assert!(parse(&format!("[{}]", ["a"; 50_000].join("."))).is_err());
}

#[test]
fn every_model_works_with_its_defaults() {
    for model in Registry::built_in().iter() {
        let (_, declaration) = describe_model(model, None);
        let behind = declaration.controls.iter().map(|control| format!("{} = 'behind'\n", control.key));
        let port = declaration.links.first().map_or(String::new(), |link| {
            let behind: String = behind.take(1).collect();
            format!("{behind}port = 'p'\n[ports]\nbehind.kind = 'uart'\np.kind = '{}'", link.kinds[0].name())
        });
        parse(&format!(
            "[units.tank]\nmodel = 'cold-gas-tank'\n[units.u]\nmodel = '{}'\n{port}",
            model.name()
        ))
        .unwrap_or_else(|invalid| panic!("{invalid}"));
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_edit_loads_or_is_refused_at_a_line(
        at in 0..CUBESAT.len(), cut in 0..12usize, insert in "(-|0|1e99|inf|\\[|\\]|\"|=|\n|\\.|µ|\\{\\}|true){0,3}",
    ) {
        let text = format!("{}{insert}{}", &CUBESAT[..at], &CUBESAT[CUBESAT.len().min(at + cut)..]);
        if let Err(invalid) = parse(&text) {
            prop_assert!(invalid.0.starts_with("bench.toml:") && invalid.0.contains("fix: "), "{invalid}");
        }
    }
}

#[test]
fn the_keys_that_a_device_file_may_not_take_are_all_listed() {
    let registry = Registry::built_in();
    let keys_of = |name| {
        describe_model(registry.find(name).unwrap(), None)
            .0
            .into_iter()
            .map(|spec| spec.key)
            .collect::<Vec<_>>()
    };
    let (of_flash, of_wheel) = (keys_of("w25q32"), keys_of("nsp-wheel"));
    let missing: Vec<_> =
        of_flash.iter().filter(|key| of_wheel.contains(key) && !UNIT_KEYS.contains(&key.as_str())).collect();
    assert!(missing.is_empty() && of_wheel.len() > UNIT_KEYS.len(), "{missing:?}");
}
