//! Traffic as pcapng, with an interface for each port.

use std::io::{self, Write};

use flatbridge_models::{CanFrame, Time};

use super::Export;
use crate::manifest::WRITTEN_BY;
use crate::topics::TrafficRecord;

const SECTION_HEADER: u32 = 0x0A0D_0D0A;
const INTERFACE: u32 = 1;
const ENHANCED_PACKET: u32 = 6;

const BYTE_ORDER_MARK: u32 = 0x1A2B_3C4D;
const APPLICATION: u16 = 4;
const INTERFACE_NAME: u16 = 2;
const TIME_RESOLUTION: u16 = 9;
const PACKET_FLAGS: u16 = 2;

/// tcpdump.org's link types. Serial bytes, SPI and lines have none, so they take those kept for private use.
fn link_type(kind: &str) -> u16 {
    match kind {
        "can" => 227,
        "i2c" => 209,
        "uart" => 147,
        "spi" => 148,
        _ => 149,
    }
}

fn padded(bytes: &[u8]) -> Vec<u8> {
    [bytes, &[0; 3][..bytes.len().wrapping_neg() % 4]].concat()
}

fn block(out: &mut dyn Write, kind: u32, fields: &[&[u8]], options: &[(u16, &[u8])]) -> io::Result<()> {
    let mut body = padded(&fields.concat());
    for &(code, value) in options.iter().chain(&[(0, &[][..])]) {
        body.extend([&code.to_le_bytes()[..], &(value.len() as u16).to_le_bytes(), &padded(value)].concat());
    }
    let length = (body.len() as u32 + 12).to_le_bytes();
    out.write_all(&[&kind.to_le_bytes()[..], &length, &body, &length].concat())
}

pub fn write(export: &mut Export, out: &mut dyn Write) -> io::Result<()> {
    let (version, unknown_length) = ([1, 0, 0, 0], [0xFF; 8]);
    block(
        out,
        SECTION_HEADER,
        &[&BYTE_ORDER_MARK.to_le_bytes(), &version, &unknown_length],
        &[(APPLICATION, WRITTEN_BY.as_bytes())],
    )?;
    for port in export.ports.iter().map(|&port| &export.manifest.ports[port]) {
        let options = [(INTERFACE_NAME, port.name.as_bytes()), (TIME_RESOLUTION, &[9])];
        block(out, INTERFACE, &[&link_type(&port.kind).to_le_bytes(), &[0; 6]], &options)?;
    }
    export.each_traffic_record(|Time(nanoseconds), port, traffic| {
        let (is_inbound, packet) = (traffic.direction == "in", packet(&traffic));
        let length = packet.len() as u32;
        let head = [port as u32, (nanoseconds >> 32) as u32, nanoseconds as u32, length, length]
            .map(u32::to_le_bytes);
        let flags: u32 = if is_inbound { 1 } else { 2 };
        block(out, ENHANCED_PACKET, &[head.as_flattened(), &packet], &[(PACKET_FLAGS, &flags.to_le_bytes())])
    })
}

fn packet(traffic: &TrafficRecord) -> Vec<u8> {
    match (traffic.can_frame(), traffic.address, traffic.level) {
        (Some(frame), ..) => socketcan_frame(&frame),
        (_, Some(address), _) => {
            // The bus, four bytes of flags, and then what the wire carries.
            let is_read = u8::from(traffic.direction == "out");
            [&[0, 0, 0, 0, is_read, (address as u8) << 1 | is_read], &traffic.data()[..]].concat()
        }
        (.., Some(level)) => vec![if traffic.released { b'z' } else { b'0' + level.min(1) }],
        _ => traffic.data(),
    }
}

fn socketcan_frame(frame: &CanFrame) -> Vec<u8> {
    let id = frame.id | u32::from(frame.extended) << 31 | u32::from(frame.remote) << 30;
    let flags = u8::from(frame.fd) << 2 | u8::from(frame.fast_data);
    let mut bytes = [&id.to_be_bytes()[..], &[frame.data.len() as u8, flags, 0, 0], &frame.data].concat();
    bytes.resize(if frame.fd { 72 } else { 16 }, 0);
    bytes
}
