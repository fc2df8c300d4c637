//! The frames that carry PCI accesses, and the sequence numbers that keep a retry from doing anything twice.

use flatbridge_models::Frame;
use flatbridge_models::protocols::pci::{self, Burst, MAX_BURST_LEN};

use crate::ports::Units;

const HEADER: usize = 12;
pub const FRAME: usize = HEADER + MAX_BURST_LEN + 4;
/// The first byte of a request and of a reply. The low nibble is the protocol's version.
const REQUEST: u8 = 0xA1;
const REPLY: u8 = 0xB1;
/// The operation that does nothing, and so may always be repeated. A client begins with it.
const POLL: u8 = 0;

const DONE: u8 = 0;
const NO_ANSWER: u8 = 1;
const MALFORMED: u8 = 2;
const FOR_HOST: u8 = 3;
const FROM_HOST: u8 = 4;

pub type Packet = [u8; FRAME];

pub struct Tunnel {
    pub reply: Packet,
    /// Requests that failed their CRC or format check.
    pub corrupt_requests: u64,
}

impl Default for Tunnel {
    fn default() -> Self {
        Self { reply: [0; FRAME], corrupt_requests: 0 }
    }
}

impl Tunnel {
    /// Carries out a request, unless it is the one that the present reply answers.
    pub fn take(&mut self, request: &[u8], cards: &mut dyn Units) {
        let has_valid_crc =
            |(covered, crc): (&[u8], &[u8; 4])| crc32fast::hash(covered).to_le_bytes() == *crc;
        let (&[REQUEST, sequence, operation, slot, length, ..], FRAME, true) =
            (request, request.len(), request.split_last_chunk().is_some_and(has_valid_crc))
        else {
            // With nothing connected every byte is the same, which is not an error.
            self.corrupt_requests += u64::from(request.windows(2).any(|pair| pair[0] != pair[1]));
            return;
        };
        if operation != POLL && self.reply[..2] == [REPLY, sequence] {
            return;
        }
        let (address, data) = request[8..HEADER + MAX_BURST_LEN].split_at(4);
        let (mut written, mut read) = (Frame::from(&[operation][..]), [0; Burst::SIZE + MAX_BURST_LEN]);
        let to_read = match (operation, data.get(..length.into())) {
            (pci::CONFIG_READ | pci::READ, _) => Some((written.put(address), 4)),
            (pci::CONFIG_WRITE | pci::WRITE, _) => Some((written.put(address).put(&data[..4]), 0)),
            (pci::DMA_FETCH, _) => Some((&mut written, read.len())),
            (pci::DMA_DELIVER, Some(data)) => Some((written.put(data), 0)),
            _ => None,
        };
        let read = &mut read[..to_read.as_ref().map_or(0, |transaction| transaction.1)];
        let is_answered = to_read.map(|(written, _)| cards.transact(slot.into(), written, read));
        let (status, burst, data) = match (is_answered, Burst::parse(read)) {
            (None, _) => (if operation == POLL { DONE } else { MALFORMED }, Burst::default(), &[][..]),
            (Some(true), Some((burst, data))) if burst.length > 0 => {
                (if burst.is_to_host { FOR_HOST } else { FROM_HOST }, burst, data)
            }
            (Some(is_answered), _) => {
                let value = read.get(..4).filter(|_| operation != pci::DMA_FETCH).unwrap_or_default();
                (
                    if is_answered { DONE } else { NO_ANSWER },
                    Burst { length: value.len(), ..Burst::default() },
                    value,
                )
            }
        };

        let [interrupts, dma] = cards.requests().map(u16::to_le_bytes);
        let mut reply = Frame::from(&[REPLY, sequence, status, burst.length as u8][..]);
        reply.put(&interrupts).put(&dma).put(&burst.address.to_le_bytes()).put(data).put(&[0; MAX_BURST_LEN]);
        self.reply[..FRAME - 4].copy_from_slice(&reply[..FRAME - 4]);
        self.reply[FRAME - 4..].copy_from_slice(&crc32fast::hash(&reply[..FRAME - 4]).to_le_bytes());
    }
}
