//! Which of a Pico's GPIOs does what.

use core::ops::Range;

/// Each I2C bus's SDA. Its SCL is the next GPIO.
pub const I2C_SDA: [u8; 2] = [0, 2];
pub const LINES: Range<u8> = 4..16;
/// MISO and the clock are the next two GPIOs.
pub const SPI_MOSI: u8 = 16;
pub const SPI_SELECTS: Range<u8> = 19..23;
pub const CHIP_SELECTS: usize = (SPI_SELECTS.end - SPI_SELECTS.start) as usize;

/// The place on a Pico's header of GP0 to GP22. Every fifth pin from the third is ground.
pub const fn header_pin(gpio: u8) -> u8 {
    1 + gpio + (gpio + 2) / 4
}
