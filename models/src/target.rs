//! A unit on SPI or I2C as the wires show it: selected, clocked byte by byte, and deselected.

use crate::context::Context;
use crate::declaration::Link;

/// How a controller reaches a unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transfer {
    /// Chip select has gone active. Each byte is then a [`read`](Target::read) followed by a [`write`](Target::write).
    Spi,
    /// An I2C start, or a repeated start, for writing.
    I2cWrite,
    /// The same for reading.
    I2cRead,
}

/// What a running unit may leave unacknowledged on I2C.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Nacks {
    /// Nothing.
    Never,
    /// Its address.
    Address,
    /// Its address, or any byte.
    Bytes,
}

/// A model that is clocked byte by byte, and so cannot know how long a read will be. See [`Model::target`](crate::Model::target).
///
/// Time may pass between calls. A unit that stops running is not deselected, so it must forget its transfer in
/// [`halt`](crate::Model::halt).
pub trait Target {
    /// A transfer begins at one of the unit's addresses. Returns whether I2C's address is acknowledged.
    ///
    /// A repeated start at any of its addresses comes with no [`deselect`](Self::deselect) before it.
    fn select(&mut self, cx: &mut Context, link: Link, address: u32, transfer: Transfer) -> bool;

    /// The next byte that the unit drives.
    fn read(&mut self, cx: &mut Context) -> u8;

    /// A byte from the controller. Returns whether it is acknowledged, which counts only on I2C.
    fn write(&mut self, cx: &mut Context, byte: u8) -> bool;

    /// Chip select has gone inactive, or I2C has had a stop or a start for another unit.
    fn deselect(&mut self, cx: &mut Context);

    /// A front end holds the clock and asks the model about these. It acknowledges all else at once.
    fn nacks(&self) -> Nacks {
        Nacks::Never
    }
}

impl dyn Target + '_ {
    /// A whole SPI transfer, with `written` and `read` as in [`Model::transact`](crate::Model::transact).
    pub fn transact_spi(
        &mut self,
        cx: &mut Context,
        link: Link,
        address: u32,
        written: &[u8],
        read: &mut [u8],
    ) {
        self.select(cx, link, address, Transfer::Spi);
        for (place, &byte) in written.iter().enumerate() {
            let driven = self.read(cx);
            if let Some(slot) = read.get_mut(place) {
                *slot = driven;
            }
            self.write(cx, byte);
        }
        self.deselect(cx);
    }

    /// A whole I2C transaction: a write, and then a read after a repeated start. Returns false at the first NACK.
    pub fn transact_i2c(
        &mut self,
        cx: &mut Context,
        link: Link,
        address: u32,
        written: &[u8],
        read: &mut [u8],
    ) -> bool {
        let mut is_acknowledged = true;
        if !written.is_empty() || read.is_empty() {
            is_acknowledged = self.select(cx, link, address, Transfer::I2cWrite)
                && written.iter().all(|&byte| self.write(cx, byte));
        }
        if is_acknowledged && !read.is_empty() {
            is_acknowledged = self.select(cx, link, address, Transfer::I2cRead);
            if is_acknowledged {
                read.fill_with(|| self.read(cx));
            }
        }
        self.deselect(cx);
        is_acknowledged
    }
}
