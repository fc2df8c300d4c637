//! A radio's air side: a socket on which ground software sends and receives whole packets.
//!
//! The engine takes each read as one packet, so a driver here gives it at most one in a pass.

mod kiss;
mod udp;

use std::io;
use std::path::Path;

use flatbridge_models::protocols::air::MAX_PACKET_LEN;

use super::{Driver, READ_BUDGET, Radio, Transport};

#[cfg(feature = "fuzzing")]
pub use kiss::Parser as KissParser;

const _: () = assert!(MAX_PACKET_LEN <= READ_BUDGET, "a packet must fit in the inbox");

/// Opens the socket, and writes its transport and address to `path`, since the kernel may have chosen the port.
pub fn open(radio: &Radio, path: &Path) -> io::Result<Box<dyn Driver>> {
    let explain = |error: io::Error| io::Error::other(format!("cannot listen on {}: {error}", radio.listen));
    let (driver, word, address): (Box<dyn Driver>, _, _) = match radio.transport {
        Transport::Udp { peer } => {
            let (driver, address) = udp::Datagrams::bind(radio.listen, peer).map_err(explain)?;
            (Box::new(driver), "udp", address)
        }
        Transport::Kiss => {
            let (driver, address) = kiss::Tnc::bind(radio.listen).map_err(explain)?;
            (Box::new(driver), "kiss", address)
        }
    };
    std::fs::write(path, format!("{word} {address}\n"))?;
    Ok(driver)
}
