//! The demo's flight computer.
//!
//! It stands for someone else's flight software: it sees only ports, and its drivers share no code with the
//! models. It switches the units on, then hands the body's momentum to the wheels.

mod clock;
mod eps;
mod imu;
mod uart;
mod wheels;

use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use clock::Clock;
use uart::Uart;

use crate::text::say;

/// What it was told about its spacecraft.
const BODY_INERTIA: [f64; 3] = [0.05, 0.04, 0.02];
const ROTOR_INERTIA: f64 = 5e-5;
const WHEEL_ADDRESSES: [u8; 3] = [0x20, 0x21, 0x22];
const IMU_AND_WHEEL_OUTPUTS: u8 = 0b1111;

const CONTROL_PERIOD: Duration = Duration::from_millis(50);
/// The share of the body's momentum that each cycle asks the wheels to take.
const GAIN: f64 = 0.04;
const REPLY_TIMEOUT: Duration = Duration::from_millis(250);
const ATTEMPTS: usize = 40;

#[derive(clap::Args)]
pub struct Options {
    /// The bench's run folder, whose ports `wheels`, `imu` and `bus` it uses, and `wheels_backup` if there is one
    #[arg(long)]
    dir: PathBuf,
    /// A SocketCAN interface to use in place of the port `bus`
    #[arg(long, value_name = "INTERFACE")]
    can: Option<String>,
}

/// Flies until a unit stops answering or the process is stopped.
pub fn fly(options: &Options) -> io::Result<()> {
    let clock = Rc::new(Clock::of_bench(&options.dir)?);
    let open = |name: &str, baud| Uart::open(&options.dir.join("ports").join(name), baud, clock.clone());
    let mut eps = match &options.can {
        Some(interface) => eps::Eps::on_interface(interface)?,
        None => eps::Eps::on_adapter(open("bus", 115_200)?)?,
    };
    let mut wheels = wheels::Wheels::new(open("wheels", 115_200)?, open("wheels_backup", 115_200).ok());
    let mut imu = imu::Imu::new(open("imu", 921_600)?);

    let battery = persist("the EPS", || eps.battery_voltage())?;
    say(&format!("EPS answers on CAN, battery at {battery:.2} V"));
    persist("the EPS", || eps.switch_outputs(IMU_AND_WHEEL_OUTPUTS))?;
    say("switched on the IMU and the wheels");
    for address in WHEEL_ADDRESSES {
        persist("a wheel", || wheels.start_application(address))?;
    }
    say("three wheels are out of their bootloaders");
    persist("the IMU", || imu.latest_rate())?;
    say("IMU has warmed up; stopping the tumble");

    loop {
        let rate = persist("the IMU", || imu.latest_rate())?;
        for (axis, address) in WHEEL_ADDRESSES.into_iter().enumerate() {
            persist("a wheel", || {
                let speed = wheels.speed(address)?;
                wheels.set_speed(address, speed + GAIN * BODY_INERTIA[axis] * rate[axis] / ROTOR_INERTIA)
            })?;
        }
        clock.wait(CONTROL_PERIOD)?;
    }
}

/// Tries again after silence or a garbled answer, but not after a port has gone.
fn persist<T>(who: &str, mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    use io::ErrorKind::{Interrupted, InvalidData, TimedOut, WouldBlock};
    for _ in 0..ATTEMPTS {
        match attempt() {
            Err(error) if [Interrupted, InvalidData, TimedOut, WouldBlock].contains(&error.kind()) => {}
            outcome => return outcome,
        }
    }
    Err(io::Error::other(format!("{who} does not answer")))
}

fn garbled() -> io::Error {
    io::ErrorKind::InvalidData.into()
}
