//! A tachometer line on a hardware PWM channel. It is set through sysfs, so the control thread does it.

use std::io;

use rppal::pwm::Pwm;

use super::find_pwm_channel;

/// Below this frequency in hertz, the line rests low.
const MIN_FREQUENCY: f64 = 1.0;
/// The smallest relative change of frequency that is applied, since each change disturbs one pulse.
const RESOLUTION: f64 = 0.002;

/// A PWM channel, which is turned off when this is dropped.
pub struct Tachometer {
    channel: Pwm,
    hertz: f64,
}

impl Tachometer {
    pub fn open(device: &str) -> io::Result<Self> {
        let (chip, index) = find_pwm_channel(device)?;
        Ok(Self { channel: Pwm::with_pwmchip(chip, index).map_err(io_error)?, hertz: 0.0 })
    }

    pub fn show(&mut self, hertz: f64) -> io::Result<()> {
        let hertz = if hertz < MIN_FREQUENCY { 0.0 } else { hertz };
        if (hertz - self.hertz).abs() <= RESOLUTION * self.hertz {
            return Ok(());
        }
        match hertz {
            0.0 => self.channel.disable(),
            _ => self.channel.set_frequency(hertz, 0.5).and_then(|()| self.channel.enable()),
        }
        .map_err(io_error)?;
        self.hertz = hertz;
        Ok(())
    }
}

fn io_error(error: rppal::pwm::Error) -> io::Error {
    if let rppal::pwm::Error::Io(error) = error { error } else { io::Error::other(error) }
}
