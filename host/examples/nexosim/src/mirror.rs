//! The host's end of the mirror, for one bridge at a time and one signal each way.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

const VALUES: &[u8] = b"FBM\x01\x01";
const END: &[u8] = b"FBM\x01\x05";
const TRUTH: u8 = 2;
/// The header's six words, and then the value.
type Packet = [[u8; 8]; 7];

pub struct Mirror {
    socket: UdpSocket,
    newest: Option<(Packet, SocketAddr)>,
    sent: u64,
}

pub struct Frame {
    /// Whether the bridge has started or restarted.
    pub is_first: bool,
    pub time: Duration,
    pub value: f64,
}

impl Mirror {
    pub fn listen(address: &str) -> io::Result<Self> {
        let socket = UdpSocket::bind(address)?;
        println!("ready: listening at {}", socket.local_addr()?);
        Ok(Self { socket, newest: None, sent: 0 })
    }

    /// The next frame that is no older than the last, or `None` when the bench ends.
    pub fn receive(&mut self) -> io::Result<Option<Frame>> {
        loop {
            let mut packet = Packet::default();
            let (length, bridge) = self.socket.recv_from(packet.as_flattened_mut())?;
            if packet[0].starts_with(END) {
                return Ok(None);
            }
            let same_run = self.newest.map(|newest| newest.0).filter(|newest| newest[1] == packet[1]);
            let sequence = |packet: Packet| u64::from_le_bytes(packet[2]);
            if length == size_of::<Packet>()
                && packet[0].starts_with(VALUES)
                && same_run.is_none_or(|newest| sequence(packet) >= sequence(newest))
            {
                self.newest = Some((packet, bridge));
                let time = Duration::from_nanos(u64::from_le_bytes(packet[4]));
                return Ok(Some(Frame {
                    is_first: same_run.is_none(),
                    time,
                    value: f64::from_le_bytes(packet[6]),
                }));
            }
        }
    }

    pub fn answer(&mut self, value: f64) -> io::Result<()> {
        let Some(([mut title, ids, sequence, _, time, ..], bridge)) = self.newest else { return Ok(()) };
        title[4..].copy_from_slice(&[TRUTH, 0, 1, 0]);
        self.sent += 1;
        let packet = [title, ids, self.sent.to_le_bytes(), sequence, time, [0; 8], value.to_le_bytes()];
        self.socket.send_to(packet.as_flattened(), bridge).map(drop)
    }
}
