//! The front end and the bridge, judged at the pins.

mod drivers;
mod faults;
mod lines;
mod link;
mod random;
mod real_units;
mod spi;
mod spi_drivers;
mod timing;
mod tools;
mod unstretched;
mod usb;
mod waveforms;

use std::cell::RefCell;

use flatbridge_rig::{MS, Rig};

const MONITOR: u8 = 0x40;
const FRAM: u8 = 0x50;
const RATES: [u64; 3] = [100_000, 400_000, 1_000_000];
const COUNTER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/pins/counter.toml");
const DELAY: u64 = MS / 2;

/// A power monitor and an FRAM on the port `bus`. `ports` and `units` are more rows of those tables.
fn bench(ports: &str, units: &str) -> String {
    format!(
        r#"
        [ports]
        bus = {{ kind = "i2c", connector = "pico.i2c_a" }}
        {ports}
        [units]
        monitor = {{ model = "ina226", port = "bus" }}
        fram = {{ model = "fm24cl64b", port = "bus" }}
        {units}
        "#
    )
}

/// Ends a run in which nothing may have been stale.
fn finish(rig: &mut Rig) {
    rig.settle();
    let ports = rig.bridge.command("ports");
    assert!(ports.as_object().unwrap().values().all(|port| port["stale"] == 0), "{}", rig.bridge.events());
    rig.bridge.stop_and_replay();
}

/// A rig with these units on the port `spi`, once the front end has their plans. `ports` is more rows of that table.
fn spi_rig(mode: u8, ports: &str, units: &str) -> RefCell<Rig> {
    let port = format!(r#"spi = {{ kind = "spi", connector = "pico.spi", mode = {mode} }}"#);
    RefCell::new(Rig::start(&format!("[ports]\n{port}\n{ports}\n[units]\n{units}\n"), DELAY))
}
