//! An SPI controller that only wiggles pins, and leaves no gap between bytes.

use std::cell::RefCell;
use std::convert::Infallible;

use embedded_hal::spi::{ErrorType, Operation, SpiDevice};
use flatbridge_link::pins::{SPI_MOSI, SPI_SELECTS};

use crate::{Pin, Rig, US};

const MISO: u8 = SPI_MOSI + 1;
const CLOCK: u8 = SPI_MOSI + 2;
/// MISO must be valid this long before the edge, for the chip's output pad and the controller's own set-up time.
const SET_UP_TIME: u64 = 15;

#[derive(Clone, Copy)]
pub struct Spi<'a> {
    pub rig: &'a RefCell<Rig>,
    select: u8,
    mode: u8,
    half_period: u64,
    /// From chip select to the first half of a clock period, and from its release to the next.
    pub lead: u64,
    pub gap: u64,
    /// It ends its transfers after so many bits.
    pub abort_after: Option<usize>,
}

impl<'a> Spi<'a> {
    pub fn new(rig: &'a RefCell<Rig>, select: u8, mode: u8, hertz: u64) -> Self {
        let (select, half_period) = (SPI_SELECTS.start + select, 500_000_000 / hertz);
        Self { rig, select, mode, half_period, lead: 500, gap: 2 * US, abort_after: None }
    }

    fn set(&self, pin: u8, is_high: bool) {
        self.rig.borrow_mut().set(pin, if is_high { Pin::PulledUp } else { Pin::Low });
    }

    fn wait(&self, span: u64) {
        self.rig.borrow_mut().wait(span);
    }

    fn bit(&self, mosi: bool) -> bool {
        let (idle, is_late_phase) = (self.mode & 2 != 0, self.mode & 1 != 0);
        self.set(CLOCK, idle != is_late_phase);
        self.set(SPI_MOSI, mosi);
        self.wait(self.half_period - SET_UP_TIME);
        let miso = self.rig.borrow().chip.is_high(MISO);
        self.wait(SET_UP_TIME);
        self.set(CLOCK, idle == is_late_phase);
        self.wait(self.half_period);
        miso
    }

    fn byte(&self, mosi: u8, bits_left: &mut usize) -> u8 {
        let count = (*bits_left).min(8);
        *bits_left -= count;
        (0..count).fold(0, |miso, place| miso << 1 | u8::from(self.bit(mosi << place & 0x80 != 0)))
    }

    /// A whole transfer: `written`, and then so many zeros. Returns what came during those.
    pub fn ask(&mut self, written: &[u8], to_read: usize) -> Vec<u8> {
        let mut read = vec![0; to_read];
        let Ok(()) = self.transaction(&mut [Operation::Write(written), Operation::Read(&mut read)]);
        read
    }
}

impl ErrorType for Spi<'_> {
    type Error = Infallible;
}

impl SpiDevice for Spi<'_> {
    fn transaction(&mut self, operations: &mut [Operation<u8>]) -> Result<(), Infallible> {
        let left = &mut self.abort_after.unwrap_or(usize::MAX);
        self.set(CLOCK, self.mode & 2 != 0);
        self.set(self.select, false);
        self.wait(self.lead);
        for operation in operations {
            match operation {
                Operation::Read(bytes) => bytes.fill_with(|| self.byte(0, left)),
                Operation::Write(bytes) => bytes.iter().for_each(|&byte| _ = self.byte(byte, left)),
                Operation::TransferInPlace(bytes) => {
                    bytes.iter_mut().for_each(|byte| *byte = self.byte(*byte, left))
                }
                Operation::Transfer(read, written) => {
                    for place in 0..read.len().max(written.len()) {
                        let miso = self.byte(written.get(place).copied().unwrap_or(0), left);
                        read.get_mut(place).into_iter().for_each(|byte| *byte = miso);
                    }
                }
                Operation::DelayNs(span) => self.wait((*span).into()),
            }
        }
        self.set(CLOCK, self.mode & 2 != 0);
        self.set(self.select, true);
        self.wait(self.gap);
        Ok(())
    }
}
