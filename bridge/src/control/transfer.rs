//! `transfer`: one SPI or I2C transaction, by hand.

use flatbridge_engine::Role;
use flatbridge_files::text::hex;
use flatbridge_models::BusKind;
use flatbridge_models::suggest::advice;
use flatbridge_runtime::ports::{self, Controller, MAX_TRANSFER_BYTES};
use serde::Serialize;

use super::{BenchInfo, Link, Report, ShellError};

#[derive(Debug, PartialEq)]
pub struct Transfer {
    pub port: String,
    pub address: Option<u8>,
    pub written: Vec<u8>,
    pub to_read: usize,
}

#[derive(Serialize)]
pub struct TransferReport {
    /// In hexadecimal.
    read: String,
}

impl Report for TransferReport {
    fn text(&self) -> String {
        if self.read.is_empty() { "done".into() } else { self.read.clone() }
    }
}

pub async fn transfer(
    info: &BenchInfo,
    link: &Link,
    Transfer { port: name, address, written, to_read }: Transfer,
) -> Result<TransferReport, ShellError> {
    let (layout, is_usable) = (&info.layout, |kind| matches!(kind, BusKind::Spi | BusKind::I2c));
    let port =
        layout.find_port(&name).filter(|&port| is_usable(layout.ports[port].bus.kind)).ok_or_else(|| {
            let clocked =
                layout.ports.iter().filter(|port| is_usable(port.bus.kind)).map(|port| port.name.as_str());
            ShellError::failed(format!("there is no SPI or I2C port `{name}`; {}", advice(&name, clocked)))
        })?;
    let config = info.settings.ports[port].clone();
    let address = match (config.bus.kind, address) {
        (BusKind::I2c, None | Some(0x80..)) => {
            return Err(ShellError::usage("I2C needs a 7-bit address, like address=0x20"));
        }
        (_, address) => address.unwrap_or(0),
    };
    if written.len().saturating_add(to_read) > MAX_TRANSFER_BYTES {
        return Err(ShellError::usage(format!("a transfer is at most {MAX_TRANSFER_BYTES} bytes")));
    }
    let is_controller = matches!(layout.ports[port].role, Role::Controller);
    if is_controller && link.observe().await?.view.truth[layout.ports[port].active.0] == 0.0 {
        return Err(ShellError::failed(format!("port `{name}` is held off by its `sense` line")));
    }

    let (is_unwired, path) =
        (is_controller && config.backing.device().is_none(), ports::location(&config, &info.ports_folder));
    let work = move || {
        if is_unwired {
            Ok(None)
        } else {
            Controller::open(&config, &path)?.transfer(address, &written, to_read)
        }
    };
    match tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(error.into())) {
        Ok(Some(read)) => Ok(TransferReport { read: hex(&read) }),
        Ok(None) => Err(ShellError::failed(format!("nobody answers at {address:#04X} on port `{name}`"))),
        Err(error) => {
            Err(ShellError::failed(format!("cannot transfer on port `{name}`: {}", ports::explain(&error))))
        }
    }
}
