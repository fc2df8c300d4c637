//! The keys of a `radio` port.

use std::net::{Ipv4Addr, SocketAddr};

use flatbridge_models::{Bus, BusKind, Params};
use flatbridge_runtime::ports::{Options, Radio, Transport};

pub fn read(params: &mut Params) -> (Bus, Options) {
    let is_kiss = params.choice("transport", &[("udp", false), ("kiss", true)], "UDP, or KISS over TCP");
    let listen = read_address(params, "listen", "Where it listens").unwrap_or(Radio::ANY_LOCAL_PORT);
    let transport = if is_kiss { Transport::Kiss } else { read_udp(params, listen) };
    (Bus::new(BusKind::Radio, 0), Options::Radio(Radio { listen, transport }))
}

fn read_udp(params: &mut Params, listen: SocketAddr) -> Transport {
    let peer = read_address(params, "peer", "Where the downlink goes, and the only host that is heard");
    match peer {
        None if !listen.ip().is_loopback() => params.reject(
            "listen",
            "any host could then send commands and take the downlink",
            "name the ground system with `peer`",
        ),
        Some(peer) if peer.port() == 0 || peer.ip().is_unspecified() => {
            params.reject("peer", "nothing can be sent there", "write it like \"127.0.0.1:10015\"")
        }
        Some(peer) if peer == listen => params.reject(
            "peer",
            "the radio would hear itself",
            "give the port that the ground system listens on",
        ),
        Some(peer)
            if peer.is_ipv4() != listen.is_ipv4()
                || (listen.ip().is_loopback() && !peer.ip().is_loopback()) =>
        {
            params.reject(
                "peer",
                format!("it cannot be reached from {}", listen.ip()),
                "set `listen` to an address on its network",
            )
        }
        _ => {}
    }
    Transport::Udp { peer }
}

/// A bare port, or one after `localhost`, is on loopback.
fn read_address(params: &mut Params, key: &str, doc: &str) -> Option<SocketAddr> {
    let typed = Some(params.written(key, "", doc)).filter(|_| params.has(key))?;
    let port = typed.strip_prefix("localhost:").unwrap_or(&typed).parse::<u16>();
    let address = port.map(|port| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| typed.parse());
    if address.is_err() {
        params.reject(
            key,
            format!("`{typed}` is not an address and a port"),
            "write it like \"127.0.0.1:10015\"",
        );
    }
    address.ok()
}
