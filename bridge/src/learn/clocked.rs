//! Requests and replies in the transfers of I2C and SPI.

use std::collections::{BTreeMap, BTreeSet};

use flatbridge_models::Frame;

use super::Notes;
use super::capture::Packet;
use super::framing::Format;
use super::pairing::{Exchange, Traffic};
use crate::cli::Failure;

fn within_limits(mut exchanges: Vec<Exchange>, notes: &mut Notes) -> Traffic {
    let count = exchanges.len();
    exchanges.retain(|it| {
        [&it.request].into_iter().chain(&it.replies).all(|it| it.bytes.len() <= Frame::CAPACITY)
    });
    notes.left_out(count - exchanges.len(), "transfers of more than 1,024 bytes");
    Traffic { exchanges, periodic: Vec::new() }
}

/// A write is a request, and the reads after it get its reply.
pub fn i2c(
    mut packets: Vec<Packet>,
    address: Option<u32>,
    format: &mut Format,
    notes: &mut Notes,
) -> Result<Traffic, Failure> {
    packets.retain(|packet| !packet.bytes.is_empty());
    let answered: BTreeSet<u32> =
        packets.iter().filter(|it| it.is_from_unit).map(|it| it.id.number).collect();
    format.address = address.or(answered.first().copied().filter(|_| answered.len() == 1));
    if !answered.is_empty() && !format.address.is_some_and(|address| answered.contains(&address)) {
        let all: Vec<_> = answered.iter().map(|address| format!("0x{address:02X}")).collect();
        return Err(Failure::usage(format!(
            "units were read at {}; choose one with --address",
            all.join(", ")
        )));
    }
    let (mut exchanges, mut early, mut changed) = (Vec::<Exchange>::new(), 0, 0);
    for packet in packets.into_iter().filter(|packet| Some(packet.id.number) == format.address) {
        match exchanges.last_mut().map(|exchange| &mut exchange.replies) {
            _ if !packet.is_from_unit => exchanges.push(Exchange { request: packet, replies: Vec::new() }),
            None => early += 1,
            Some(replies) if replies.first().is_none_or(|first| packet.bytes.starts_with(&first.bytes)) => {
                *replies = vec![packet]
            }
            Some(replies) => changed += usize::from(!replies[0].bytes.starts_with(&packet.bytes)),
        }
    }
    notes.left_out(early, "reads before the first write");
    notes.left_out(changed, "reads that differed from the first one after the same write");
    Ok(within_limits(exchanges, notes))
}

/// A request lasts for as long as MISO is idle in every transfer that begins with the same byte.
pub fn spi(packets: &[Packet], format: &mut Format, notes: &mut Notes) -> Traffic {
    let is_transfer = |[mosi, miso]: &&[Packet; 2]| {
        !mosi.is_from_unit
            && miso.is_from_unit
            && !mosi.bytes.is_empty()
            && mosi.bytes.len() == miso.bytes.len()
    };
    let transfers: Vec<_> = packets.array_windows().filter(is_transfer).collect();
    let mut first_bytes = [0; 256];
    for [_, miso] in &transfers {
        first_bytes[usize::from(miso.bytes[0])] += 1;
    }
    let idle = (0..=u8::MAX).max_by_key(|&byte| first_bytes[usize::from(byte)]).unwrap_or(0xFF);
    format
        .keys
        .push(format!("idle = 0x{idle:02X}  # guess: a request ends where MISO first differs from this"));

    let mut request_lens = BTreeMap::new();
    for [mosi, miso] in &transfers {
        if let Some(place) = miso.bytes[1..].iter().position(|&byte| byte != idle) {
            let shortest = request_lens.entry(mosi.bytes[0]).or_insert(usize::MAX);
            *shortest = (place + 1).min(*shortest);
        }
    }
    let mut duplex = 0;
    let exchanges = transfers.iter().map(|[mosi, miso]| {
        let length =
            request_lens.get(&mosi.bytes[0]).map_or(mosi.bytes.len(), |&it| it.min(mosi.bytes.len()));
        duplex += usize::from(mosi.bytes[length..].windows(2).any(|pair| pair[0] != pair[1]));
        let reply = Packet { bytes: miso.bytes[length..].to_vec(), ..miso.clone() };
        Exchange {
            request: Packet { bytes: mosi.bytes[..length].to_vec(), ..mosi.clone() },
            replies: if reply.bytes.is_empty() { Vec::new() } else { vec![reply] },
        }
    });
    let exchanges = exchanges.collect();
    let unanswered =
        packets.iter().filter(|it| !it.is_from_unit && !it.bytes.is_empty()).count() - transfers.len();
    notes.left_out(unanswered, "transfers with nothing on MISO");
    notes.left_out(
        transfers.len() - first_bytes[usize::from(idle)],
        "first bytes on MISO that were not `idle`",
    );
    notes.left_out(duplex, "data on MOSI during a reply, in transfers");
    within_limits(exchanges, notes)
}
