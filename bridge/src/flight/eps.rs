//! A driver for a P31u at node 2, over CSP version 1 on CAN.

use std::io;

use socketcan::{CanFrame, CanSocket, EmbeddedFrame, ExtendedId, Frame, Socket};

use super::{REPLY_TIMEOUT, Uart, garbled};

const OWN_NODE: u32 = 1;
const EPS_NODE: u32 = 2;
const OWN_PORT: u32 = 32;
const HOUSEKEEPING: u32 = 8;
const SET_OUTPUTS: u32 = 9;
const NOT_FIRST: u32 = 1 << 18;

pub enum Eps {
    Adapter(Uart),
    Interface(CanSocket),
}

impl Eps {
    pub fn on_adapter(mut port: Uart) -> io::Result<Self> {
        port.send(b"C\rS8\rO\r")?;
        Ok(Self::Adapter(port))
    }

    pub fn on_interface(name: &str) -> io::Result<Self> {
        let socket = CanSocket::open(name)
            .map_err(|error| io::Error::other(format!("cannot open {name}: {error}")))?;
        socket.set_read_timeout(REPLY_TIMEOUT)?;
        Ok(Self::Interface(socket))
    }

    pub fn battery_voltage(&mut self) -> io::Result<f64> {
        match self.housekeeping(1)?.get(6..8) {
            Some(&[high, low]) => Ok(f64::from(u16::from_be_bytes([high, low])) / 1000.0),
            _ => Err(garbled()),
        }
    }

    /// Switches the outputs, and reads their states back, since the command has no reply.
    pub fn switch_outputs(&mut self, mask: u8) -> io::Result<()> {
        self.request(SET_OUTPUTS, mask)?;
        let wanted: [u8; 8] = std::array::from_fn(|output| mask >> output & 1);
        if self.housekeeping(2)?.get(12..20) == Some(&wanted) { Ok(()) } else { Err(garbled()) }
    }

    fn housekeeping(&mut self, part: u8) -> io::Result<Vec<u8>> {
        self.request(HOUSEKEEPING, part)?;
        let mut packet = Vec::new();
        loop {
            let (id, data) = self.receive()?;
            if id >> 19 != EPS_NODE << 5 | OWN_NODE {
                continue;
            }
            if id & NOT_FIRST == 0 {
                packet.clear();
            }
            packet.extend(data);
            if id >> 10 & 0xFF == 0 {
                return match packet[..] {
                    [_, _, _, _, 0, length, ref payload @ ..] if payload.len() == usize::from(length) => {
                        Ok(payload.to_vec())
                    }
                    _ => Err(garbled()),
                };
            }
        }
    }

    /// Sends a packet with one byte of payload, which fits in one CAN frame.
    fn request(&mut self, port: u32, argument: u8) -> io::Result<()> {
        let header = 2 << 30 | OWN_NODE << 25 | EPS_NODE << 20 | port << 14 | OWN_PORT << 8;
        let (id, data) =
            (OWN_NODE << 24 | EPS_NODE << 19, [&header.to_be_bytes()[..], &[0, 1, argument]].concat());
        match self {
            Self::Adapter(port) => {
                let digits: String = data.iter().map(|byte| format!("{byte:02X}")).collect();
                port.send(format!("T{id:08X}{}{digits}\r", data.len()).as_bytes())
            }
            Self::Interface(socket) => socket.write_frame(
                &ExtendedId::new(id).and_then(|id| CanFrame::new(id, &data)).ok_or_else(garbled)?,
            ),
        }
    }

    fn receive(&mut self) -> io::Result<(u32, Vec<u8>)> {
        match self {
            Self::Interface(socket) => {
                socket.read_frame().map(|frame| (frame.raw_id(), frame.data().to_vec()))
            }
            Self::Adapter(port) => loop {
                let line = String::from_utf8_lossy(&port.read_until(b'\r')?).into_owned();
                let number = |start: usize, digits: usize| {
                    u32::from_str_radix(line.get(start..start + digits)?, 16).ok()
                };
                if let (true, Some(id)) = (line.starts_with('T'), number(1, 8)) {
                    return Ok((
                        id,
                        (10..).step_by(2).map_while(|at| number(at, 2).map(|byte| byte as u8)).collect(),
                    ));
                }
            },
        }
    }
}
