//! The traits of embedded-hal, embedded-io and embedded-can, on a [`Device`].

use alloc::string::String;
use alloc::vec::Vec;
use core::convert::Infallible;
use core::fmt;
use core::time::Duration;

use embedded_can::{ExtendedId, Id, StandardId};
use embedded_hal::{delay, digital, i2c, spi};

use super::Device;
use super::rig::Rig;
use crate::{CanFrame, Transfer, Wire};

/// The simulated time that reading a pin or an empty queue takes, so that a polling loop makes progress.
const POLL_TIME: Duration = Duration::from_micros(10);
/// A blocking read gives up after this much simulated time.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a peripheral failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// Nobody acknowledged the I2C address.
    NoAnswer,
    /// Nothing came in ten simulated seconds.
    TimedOut,
    /// A byte that was written on I2C was not acknowledged.
    Nack,
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::NoAnswer => "nobody answers at that address",
            Self::TimedOut => "nothing came",
            Self::Nack => "a byte was not acknowledged",
        })
    }
}

impl core::error::Error for Error {}

impl i2c::Error for Error {
    fn kind(&self) -> i2c::ErrorKind {
        i2c::ErrorKind::NoAcknowledge(match self {
            Self::Nack => i2c::NoAcknowledgeSource::Data,
            Self::NoAnswer | Self::TimedOut => i2c::NoAcknowledgeSource::Address,
        })
    }
}

impl embedded_io::Error for Error {
    fn kind(&self) -> embedded_io::ErrorKind {
        embedded_io::ErrorKind::TimedOut
    }
}

impl embedded_can::Error for Error {
    fn kind(&self) -> embedded_can::ErrorKind {
        embedded_can::ErrorKind::Other
    }
}

impl Device {
    fn poll<T>(&self, try_read: impl FnOnce(&mut Rig) -> Option<T>) -> Option<T> {
        let rig = &mut *self.0.borrow_mut();
        try_read(rig).or_else(|| {
            rig.wait(POLL_TIME);
            None
        })
    }

    fn block<T>(&self, mut try_read: impl FnMut(&mut Rig) -> Option<T>) -> Result<T, Error> {
        (0..READ_TIMEOUT.as_micros() / POLL_TIME.as_micros())
            .find_map(|_| self.poll(&mut try_read))
            .ok_or(Error::TimedOut)
    }
}

/// See [`Device::delay`].
pub struct Delay(pub(super) Device);

impl delay::DelayNs for Delay {
    fn delay_ns(&mut self, nanoseconds: u32) {
        self.0.wait(Duration::from_nanos(nanoseconds.into()));
    }
}

/// See [`Device::pin`].
pub struct Pin(pub(super) Device, pub(super) String);

impl digital::ErrorType for Pin {
    type Error = Infallible;
}

impl digital::InputPin for Pin {
    fn is_high(&mut self) -> Result<bool, Infallible> {
        self.0.wait(POLL_TIME);
        Ok(self.0.get(&self.1) != 0.0)
    }

    fn is_low(&mut self) -> Result<bool, Infallible> {
        self.is_high().map(|is_high| !is_high)
    }
}

impl digital::OutputPin for Pin {
    fn set_low(&mut self) -> Result<(), Infallible> {
        self.0.set(&self.1, 0.0);
        Ok(())
    }

    fn set_high(&mut self) -> Result<(), Infallible> {
        self.0.set(&self.1, 1.0);
        Ok(())
    }
}

/// See [`Device::spi`].
pub struct Spi(pub(super) Device);

impl spi::ErrorType for Spi {
    type Error = Infallible;
}

/// Clocks a model's target operation by operation, so that time can pass under chip select.
fn stream_spi(rig: &mut Rig, operations: &mut [spi::Operation<u8>]) {
    rig.select(None, Transfer::Spi);
    for operation in operations {
        match operation {
            spi::Operation::Read(into) => {
                into.fill(0);
                rig.exchange(into);
            }
            spi::Operation::Write(bytes) => rig.exchange(&mut bytes.to_vec()),
            spi::Operation::Transfer(into, bytes) => {
                let mut both = bytes.to_vec();
                both.resize(bytes.len().max(into.len()), 0);
                rig.exchange(&mut both);
                into.copy_from_slice(&both[..into.len()]);
            }
            spi::Operation::TransferInPlace(both) => rig.exchange(both),
            spi::Operation::DelayNs(nanoseconds) => rig.wait(Duration::from_nanos((*nanoseconds).into())),
        }
    }
    rig.deselect();
}

impl spi::SpiDevice for Spi {
    fn transaction(&mut self, operations: &mut [spi::Operation<u8>]) -> Result<(), Infallible> {
        if self.0.0.borrow_mut().has_target() {
            stream_spi(&mut self.0.0.borrow_mut(), operations);
            return Ok(());
        }
        let (mut written, mut destinations) = (Vec::new(), Vec::new());
        for operation in operations {
            let start = written.len();
            let into: &mut [u8] = match operation {
                spi::Operation::Read(into) => into,
                spi::Operation::Write(bytes) => {
                    written.extend(*bytes);
                    &mut []
                }
                spi::Operation::Transfer(into, bytes) => {
                    written.extend(*bytes);
                    into
                }
                spi::Operation::TransferInPlace(both) => {
                    written.extend(&**both);
                    both
                }
                spi::Operation::DelayNs(nanoseconds) => {
                    self.0.wait(Duration::from_nanos((*nanoseconds).into()));
                    &mut []
                }
            };
            written.resize(written.len().max(start + into.len()), 0);
            destinations.push((start, into));
        }
        let mut read = written.clone();
        self.0.0.borrow_mut().transact(None, &written, &mut read);
        for (start, into) in destinations {
            into.copy_from_slice(&read[start..][..into.len()]);
        }
        Ok(())
    }
}

/// See [`Device::i2c`].
pub struct I2c(pub(super) Device);

impl i2c::ErrorType for I2c {
    type Error = Error;
}

/// Clocks a model's target, with a start wherever the direction changes. The caller sends the stop.
fn stream_i2c(rig: &mut Rig, address: u8, operations: &mut [i2c::Operation]) -> Result<(), Error> {
    let mut direction = None;
    for operation in operations {
        let wanted =
            if let i2c::Operation::Read(_) = operation { Transfer::I2cRead } else { Transfer::I2cWrite };
        if direction.replace(wanted) != Some(wanted) && !rig.select(Some(address.into()), wanted) {
            return Err(Error::NoAnswer);
        }
        match operation {
            i2c::Operation::Read(into) => rig.read(into),
            i2c::Operation::Write(bytes) if rig.write(bytes) => {}
            i2c::Operation::Write(_) => return Err(Error::Nack),
        }
    }
    Ok(())
}

impl i2c::I2c for I2c {
    fn transaction(&mut self, address: u8, operations: &mut [i2c::Operation]) -> Result<(), Error> {
        if self.0.0.borrow_mut().has_target() {
            let rig = &mut *self.0.0.borrow_mut();
            let outcome = stream_i2c(rig, address, operations);
            rig.deselect();
            return outcome;
        }
        // `Model::transact` takes writes followed by reads, so a write after a read starts another call.
        for exchange in operations
            .chunk_by_mut(|a, b| !matches!((a, b), (i2c::Operation::Read(_), i2c::Operation::Write(_))))
        {
            let (mut written, mut destinations) = (Vec::new(), Vec::new());
            for operation in exchange {
                match operation {
                    i2c::Operation::Write(bytes) => written.extend(*bytes),
                    i2c::Operation::Read(into) => destinations.extend(into.iter_mut()),
                }
            }
            let mut read = alloc::vec![0; destinations.len()];
            if !self.0.0.borrow_mut().transact(Some(address.into()), &written, &mut read) {
                return Err(Error::NoAnswer);
            }
            for (place, byte) in destinations.into_iter().zip(read) {
                *place = byte;
            }
        }
        Ok(())
    }
}

/// See [`Device::serial`].
pub struct Serial(pub(super) Device);

impl embedded_io::ErrorType for Serial {
    type Error = Error;
}

impl embedded_io::Read for Serial {
    fn read(&mut self, into: &mut [u8]) -> Result<usize, Error> {
        self.0.block(|rig| {
            let length = into.len().min(rig.bytes.len());
            for (place, byte) in into.iter_mut().zip(rig.bytes.drain(..length)) {
                *place = byte;
            }
            (length > 0 || into.is_empty()).then_some(length)
        })
    }
}

impl embedded_io::ReadReady for Serial {
    fn read_ready(&mut self) -> Result<bool, Error> {
        Ok(self.0.poll(|rig| rig.bytes.front().copied()).is_some())
    }
}

impl embedded_io::Write for Serial {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Error> {
        self.0.0.borrow_mut().receive(Wire::Bytes(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> Result<(), Error> {
        Ok(())
    }
}

impl embedded_io::WriteReady for Serial {
    fn write_ready(&mut self) -> Result<bool, Error> {
        Ok(true)
    }
}

/// See [`Device::can`].
pub struct Can(pub(super) Device);

impl embedded_can::blocking::Can for Can {
    type Frame = CanFrame;
    type Error = Error;

    fn transmit(&mut self, frame: &CanFrame) -> Result<(), Error> {
        self.0.0.borrow_mut().receive(Wire::Can(frame));
        Ok(())
    }

    fn receive(&mut self) -> Result<CanFrame, Error> {
        self.0.block(|rig| rig.frames.pop_front())
    }
}

impl embedded_can::nb::Can for Can {
    type Frame = CanFrame;
    type Error = Error;

    fn transmit(&mut self, frame: &CanFrame) -> nb::Result<Option<CanFrame>, Error> {
        self.0.0.borrow_mut().receive(Wire::Can(frame));
        Ok(None)
    }

    fn receive(&mut self) -> nb::Result<CanFrame, Error> {
        self.0.poll(|rig| rig.frames.pop_front()).ok_or(nb::Error::WouldBlock)
    }
}

impl embedded_can::Frame for CanFrame {
    fn new(id: impl Into<Id>, data: &[u8]) -> Option<Self> {
        let (id, extended) = match id.into() {
            Id::Standard(id) => (id.as_raw().into(), false),
            Id::Extended(id) => (id.as_raw(), true),
        };
        (data.len() <= 8).then(|| Self {
            id,
            extended,
            data: data.iter().copied().collect(),
            ..Self::default()
        })
    }

    fn new_remote(id: impl Into<Id>, length: usize) -> Option<Self> {
        Self::new(id, [0; 8].get(..length)?).map(|frame| Self { remote: true, ..frame })
    }

    fn is_extended(&self) -> bool {
        self.extended
    }

    fn is_remote_frame(&self) -> bool {
        self.remote
    }

    fn id(&self) -> Id {
        match self.extended {
            true => ExtendedId::new(self.id).unwrap_or(ExtendedId::MAX).into(),
            false => StandardId::new(self.id as u16).unwrap_or(StandardId::MAX).into(),
        }
    }

    fn dlc(&self) -> usize {
        self.data.len()
    }

    fn data(&self) -> &[u8] {
        if self.remote { &[] } else { &self.data }
    }
}
