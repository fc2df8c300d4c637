//! Traffic as pcapng, with an interface for each port.

use std::io::{self, Write};
use std::time::Duration;

use flatbridge_models::{CanFrame, Time};
use pcap_file::pcapng::blocks::enhanced_packet::{EnhancedPacketBlock, EnhancedPacketOption};
use pcap_file::pcapng::blocks::interface_description::{
    InterfaceDescriptionBlock, InterfaceDescriptionOption, InterfaceTsResolution,
};
use pcap_file::pcapng::blocks::section_header::{SectionHeaderBlock, SectionHeaderOption};
use pcap_file::pcapng::{PcapNgWriteError, PcapNgWriter};
use pcap_file::{DataLink, Endianness};

use super::Export;
use crate::manifest::WRITTEN_BY;
use crate::topics::TrafficRecord;

/// The direction in a packet's flags.
const INBOUND: u32 = 1;
const OUTBOUND: u32 = 2;

/// Serial bytes, SPI, lines and radio packets have no link type at tcpdump.org, so they take those kept for private use.
fn link_type(kind: &str) -> DataLink {
    match kind {
        "can" => DataLink::CAN_SOCKETCAN,
        "i2c" => DataLink::from(209), // LINKTYPE_I2C_LINUX
        "uart" => DataLink::USER0,
        "spi" => DataLink::USER1,
        "radio" => DataLink::USER3,
        _ => DataLink::USER2,
    }
}

pub fn write(export: &mut Export, out: &mut dyn Write) -> io::Result<()> {
    let section = SectionHeaderBlock {
        endianness: Endianness::Little,
        options: vec![SectionHeaderOption::UserApplication(WRITTEN_BY.into())],
        ..SectionHeaderBlock::default()
    };
    let mut writer = PcapNgWriter::with_section_header(out, section).map_err(io_error)?;
    for port in export.ports.iter().map(|&port| &export.manifest.ports[port]) {
        let options = vec![
            InterfaceDescriptionOption::IfName(port.name.as_str().into()),
            InterfaceDescriptionOption::IfTsResol(InterfaceTsResolution::NANO),
        ];
        let interface = InterfaceDescriptionBlock { linktype: link_type(&port.kind), snaplen: 0, options };
        writer.write_pcapng_block(interface).map_err(io_error)?;
    }
    export.each_traffic_record(|Time(nanoseconds), port, traffic| {
        let (flags, data) = (if traffic.direction == "in" { INBOUND } else { OUTBOUND }, packet(&traffic));
        let block = EnhancedPacketBlock {
            interface_id: port as u32,
            timestamp: Duration::from_nanos(nanoseconds),
            original_len: data.len() as u32,
            data: data.into(),
            options: vec![EnhancedPacketOption::Flags(flags)],
        };
        writer.write_pcapng_block(block).map(drop).map_err(io_error)
    })
}

/// Keeps the kind of an I/O error, by which the caller knows a closed pipe.
fn io_error(error: PcapNgWriteError) -> io::Error {
    if let PcapNgWriteError::Io(error) = error { error } else { io::Error::other(error) }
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
