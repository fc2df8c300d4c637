//! For `flatbridge check`: how a front end differs from the real part, for each unit on it.

use flatbridge_engine::{Engine, PortId};
use flatbridge_files::text::{say, wrap};
use flatbridge_models::Nacks;
use flatbridge_runtime::front_end::{Connector, StoreLayout, spi_store_len};
use flatbridge_runtime::ports::Backing;

use crate::config::Settings;

const UNSTRETCHED: &str = "a plan answers, and the clock is never stretched. It has the first 8 bytes after each one-byte \
    register address. Any other read is exact only some three round trips of the link after the last write";

pub fn describe_units(settings: &Settings, engine: &mut Engine) {
    for (port, config) in settings.ports.entries() {
        let (heading, units) = match config.backing {
            Backing::FrontEnd { .. } if config.forbids_stretching() => {
                (UNSTRETCHED, on_unstretched_i2c(engine, port))
            }
            Backing::FrontEnd { connector: Connector::I2c { .. }, .. } => (
                "the whole model answers. The flight computer must allow clock stretching",
                on_i2c(engine, port),
            ),
            Backing::FrontEnd { connector: Connector::Spi, front_end, .. } => {
                let store_len =
                    spi_store_len(front_end, &settings.ports, engine.layout()).unwrap_or_default();
                (
                    "a plan answers. A change that the unit makes shows a round trip of the link later",
                    on_spi(engine, port, store_len),
                )
            }
            _ => continue,
        };
        say(&wrap(&format!("\non {}, {heading}:", config.connector.as_deref().unwrap_or_default())));
        for unit in units {
            say(&wrap(&unit));
        }
    }
}

fn on_i2c(engine: &mut Engine, port: PortId) -> Vec<String> {
    let layout = engine.layout().clone();
    let switched = layout.switches(port).1;
    let describe = |endpoint: flatbridge_engine::Endpoint| {
        let address = layout.link(endpoint).address.unwrap_or_default();
        let stretched = match engine.nacks(endpoint.unit) {
            Nacks::Bytes => "each address, and each byte that is written",
            Nacks::Address => "each address",
            Nacks::Never if switched.unbounded_shr(address) & 1 == 1 => {
                "reads, and its address just after a switch"
            }
            Nacks::Never => "reads",
        };
        format!("{} at {address:#04X}: exact; stretches {stretched}", layout.units[endpoint.unit].name)
    };
    layout.ports[port].endpoints().map(describe).collect()
}

fn on_unstretched_i2c(engine: &mut Engine, port: PortId) -> Vec<String> {
    let layout = engine.layout().clone();
    let describe = |endpoint: flatbridge_engine::Endpoint| {
        let address = layout.link(endpoint).address.unwrap_or_default();
        let acknowledged = match engine.nacks(endpoint.unit) {
            Nacks::Never => "acknowledges as the part does",
            Nacks::Address | Nacks::Bytes => "acknowledges even what the part would refuse",
        };
        format!("{} at {address:#04X}: {acknowledged}", layout.units[endpoint.unit].name)
    };
    layout.ports[port].endpoints().map(describe).collect()
}

fn on_spi(engine: &Engine, port: PortId, store_len: usize) -> Vec<String> {
    let Ok(store) = StoreLayout::new(engine, port, store_len) else { return Vec::new() };
    let describe = |target| {
        let inexact = store.inexact(target);
        let exceptions =
            if inexact.is_empty() { String::new() } else { format!(", except for {}", inexact.join("; ")) };
        format!(
            "{} on CS{}: exact{exceptions}",
            engine.layout().units[target.endpoint.unit].name,
            target.select
        )
    };
    store.targets.iter().map(describe).collect()
}
