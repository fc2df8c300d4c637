//! An I2C controller that only wiggles pins, with the shortest times that the I2C specification allows.

use embedded_hal::i2c::{self, ErrorKind, ErrorType, I2c, NoAcknowledgeSource, Operation};
use flatbridge_link::pins::I2C_SDA;

use crate::{MS, Pin, Rig};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BusError {
    AddressNack,
    DataNack,
    /// SDA was low where it should have been free.
    Stuck,
    /// The clock was stretched past the controller's timeout.
    TimedOut,
    /// The test cut the transfer short.
    Aborted,
}

impl i2c::Error for BusError {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::AddressNack => ErrorKind::NoAcknowledge(NoAcknowledgeSource::Address),
            Self::DataNack => ErrorKind::NoAcknowledge(NoAcknowledgeSource::Data),
            Self::Stuck | Self::TimedOut | Self::Aborted => ErrorKind::Bus,
        }
    }
}

pub struct Controller<'a> {
    pub rig: &'a mut Rig,
    sda: u8,
    scl: u8,
    low_time: u64,
    high_time: u64,
    /// The set-up and hold time of a start or a stop.
    condition_time: u64,
    pub timeout: u64,
    /// For how long the clock was stretched in the last transaction.
    pub stretch: u64,
    /// After so many more clock pulses it lets go of both wires, as a controller does that is reset.
    pub abort_after: Option<u32>,
}

impl<'a> Controller<'a> {
    pub fn new(rig: &'a mut Rig, bus: usize, hertz: u64) -> Self {
        let (low_time, condition_time) = match hertz {
            ..=100_000 => (4700, 4000),
            100_001..=400_000 => (1300, 600),
            _ => (500, 260),
        };
        let (sda, scl, high_time) = (I2C_SDA[bus], I2C_SDA[bus] + 1, 1_000_000_000 / hertz - low_time);
        Self {
            rig,
            sda,
            scl,
            low_time,
            high_time,
            condition_time,
            timeout: 25 * MS,
            stretch: 0,
            abort_after: None,
        }
    }

    fn set(&mut self, pin: u8, is_high: bool) {
        self.rig.set(pin, if is_high { Pin::PulledUp } else { Pin::Low });
    }

    fn is_sda_high(&self) -> bool {
        self.rig.chip.is_high(self.sda)
    }

    /// From the fall of SCL, to when it is high again. SDA moves with no hold time.
    fn rise(&mut self, sda: bool) -> Result<(), BusError> {
        self.set(self.sda, sda);
        self.rig.wait(self.low_time);
        self.set(self.scl, true);
        let (scl, began) = (self.scl, self.rig.now());
        let has_risen = self.rig.wait_until(self.timeout, |chip| chip.is_high(scl));
        self.stretch += self.rig.now() - began;
        has_risen.then_some(()).ok_or(BusError::TimedOut)
    }

    fn pulse(&mut self, sda: bool) -> Result<bool, BusError> {
        self.abort_after =
            self.abort_after.map(|left| left.checked_sub(1).ok_or(BusError::Aborted)).transpose()?;
        self.rise(sda)?;
        let (pin, sampled) = (self.sda, self.is_sda_high());
        let has_moved = self.rig.wait_until(self.high_time, |chip| chip.is_high(pin) != sampled);
        self.set(self.scl, false);
        if has_moved { Err(BusError::Stuck) } else { Ok(sampled) }
    }

    fn start(&mut self, is_repeated: bool) -> Result<(), BusError> {
        if is_repeated {
            self.rise(true)?;
            self.rig.wait(self.condition_time);
        }
        if !self.is_sda_high() || !self.rig.chip.is_high(self.scl) {
            return Err(BusError::Stuck);
        }
        self.set(self.sda, false);
        self.rig.wait(self.condition_time);
        self.set(self.scl, false);
        Ok(())
    }

    fn stop(&mut self) -> Result<(), BusError> {
        self.rise(false)?;
        self.rig.wait(self.condition_time);
        self.set(self.sda, true);
        self.rig.wait(self.low_time);
        Ok(())
    }

    /// Nine clock pulses. Returns what SDA showed: a byte, and whether it was acknowledged.
    fn exchange(&mut self, byte: u8, acknowledges: bool) -> Result<(u8, bool), BusError> {
        let seen = (0..8)
            .rev()
            .try_fold(0, |seen, place| Ok(seen << 1 | u8::from(self.pulse(byte >> place & 1 == 1)?)))?;
        Ok((seen, !self.pulse(!acknowledges)?))
    }

    fn send(&mut self, byte: u8, refusal: BusError) -> Result<(), BusError> {
        match self.exchange(byte, false)? {
            (seen, _) if seen != byte => Err(BusError::Stuck),
            (_, is_acknowledged) => is_acknowledged.then_some(()).ok_or(refusal),
        }
    }

    fn run(&mut self, address: u8, operations: &mut [Operation]) -> Result<(), BusError> {
        let directions: Vec<bool> = operations.iter().map(|it| matches!(it, Operation::Read(_))).collect();
        for (index, operation) in operations.iter_mut().enumerate() {
            if index == 0 || directions[index - 1] != directions[index] {
                self.start(index > 0)?;
                self.send(address << 1 | u8::from(directions[index]), BusError::AddressNack)?;
            }
            match operation {
                Operation::Write(bytes) => {
                    bytes.iter().try_for_each(|&byte| self.send(byte, BusError::DataNack))?
                }
                Operation::Read(bytes) => {
                    let acknowledged = bytes.len() - usize::from(directions.get(index + 1) != Some(&true));
                    for (place, byte) in bytes.iter_mut().enumerate() {
                        *byte = self.exchange(0xFF, place < acknowledged)?.0;
                    }
                }
            }
        }
        Ok(())
    }

    /// The usual recovery: it pulses the clock until a stop can be sent. Returns how many pulses that took.
    pub fn recover(&mut self, most: u32) -> Option<u32> {
        for pulses in 1..=most {
            self.set(self.scl, false);
            self.stop().ok()?;
            if self.is_sda_high() {
                return Some(pulses);
            }
        }
        None
    }

    /// A write, and a read after a repeated start. Either may be empty.
    pub fn transact(&mut self, address: u8, written: &[u8], to_read: usize) -> Result<Vec<u8>, BusError> {
        let mut read = vec![0; to_read];
        match (written, to_read) {
            (_, 0) => self.write(address, written)?,
            ([], _) => self.read(address, &mut read)?,
            _ => self.write_read(address, written, &mut read)?,
        }
        Ok(read)
    }
}

impl ErrorType for Controller<'_> {
    type Error = BusError;
}

impl I2c for Controller<'_> {
    fn transaction(&mut self, address: u8, operations: &mut [Operation]) -> Result<(), BusError> {
        self.stretch = 0;
        let outcome = self.run(address, operations);
        self.abort_after = None;
        if matches!(outcome, Ok(()) | Err(BusError::AddressNack | BusError::DataNack)) {
            return self.stop().and(outcome);
        }
        self.set(self.sda, true);
        self.rig.wait(self.low_time);
        self.set(self.scl, true);
        self.rig.wait(self.high_time);
        outcome
    }
}
