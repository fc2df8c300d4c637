//! A real slcan adapter on a serial line.

use std::io;

use flatbridge_models::{Bus, BusKind, CanFrame};

use super::Transceiver;
use super::slcan::{self, Parsed, Parser};
use crate::ports::stream::Stream;
use crate::ports::uart::open_tty;
use crate::ports::{Health, Inbox, Lost, PollSet, READ_BUDGET};

/// Bit rates, indexed by their `S` code. Adapters disagree about code 7, so it is left out.
const BIT_RATES: [u32; 9] = [10_000, 20_000, 50_000, 100_000, 125_000, 250_000, 500_000, 0, 1_000_000];
const REFUSED: u8 = 0x07;

/// A rate for which slcan has no command. It displays as the fix.
#[derive(Debug, thiserror::Error)]
pub enum SlcanRateError {
    #[error("use 10k, 20k, 50k, 100k, 125k, 250k, 500k or 1M")]
    BitRate,
    #[error("use a `data_bitrate` of 2M or 5M")]
    DataBitRate,
}

/// The commands that put an adapter on this bus.
pub fn slcan_setup(bus: &Bus) -> Result<String, SlcanRateError> {
    let code = BIT_RATES.iter().position(|&rate| rate == bus.bit_rate).ok_or(SlcanRateError::BitRate)?;
    let data_phase = match bus.data_bit_rate {
        None => "",
        Some(2_000_000) => "Y2\r",
        Some(5_000_000) => "Y5\r",
        Some(_) => return Err(SlcanRateError::DataBitRate),
    };
    Ok(format!("C\rS{code}\r{data_phase}O\r"))
}

pub struct Adapter {
    stream: Stream,
    parser: Parser,
    /// Whether any byte has come. An adapter that was closed already refuses the first `C`, which is no error.
    has_answered: bool,
}

impl Adapter {
    pub fn open(device: &str, baud: u32, bus: &Bus) -> io::Result<Self> {
        let mut stream = open_tty(device, &Bus::new(BusKind::Uart, baud))?;
        stream.enqueue(slcan_setup(bus).map_err(io::Error::other)?.as_bytes())?;
        Ok(Self { stream, parser: Parser::default(), has_answered: false })
    }
}

impl Transceiver for Adapter {
    fn register(&self, wants_input: bool, poll_set: &mut PollSet) {
        self.stream.register(wants_input, poll_set);
    }

    fn receive(&mut self, inbox: Option<&mut Inbox>, health: &mut Health) -> Result<(), Lost> {
        self.stream.flush()?;
        let mut buffer = [0; READ_BUDGET];
        let length = self.stream.read(Inbox::room(&inbox, &mut buffer))?;
        let Some(inbox) = inbox else { return Ok(()) };
        for &byte in &buffer[..length] {
            let has_answered = std::mem::replace(&mut self.has_answered, true);
            if byte == REFUSED {
                health.errors += u64::from(has_answered);
                continue;
            }
            self.parser.feed(&[byte], |parsed| match parsed {
                Parsed::Frame { frame, after_noise } => {
                    health.errors += u64::from(after_noise | inbox.frames.push(frame).is_err())
                }
                Parsed::Other(b"" | b"z" | b"Z") => {}
                Parsed::Other(_) => health.errors += 1,
            });
        }
        Ok(())
    }

    fn send(&mut self, frame: &CanFrame, _: &mut Health) -> Result<bool, Lost> {
        self.stream.try_send(&slcan::format(frame))
    }
}

impl Drop for Adapter {
    /// Takes the adapter off the bus, so that it acknowledges no more frames.
    fn drop(&mut self) {
        self.stream.try_send(b"C\r").ok();
    }
}
