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

use flatbridge_files::text::say;

use clock::Clock;
use uart::Uart;

/// The moments of inertia that the controller assumes, in kg m².
const BODY_INERTIA: [f64; 3] = [0.05, 0.04, 0.02];
const ROTOR_INERTIA: f64 = 5e-5;
const WHEEL_ADDRESSES: [u8; 3] = [0x20, 0x21, 0x22];
/// The EPS output that powers the IMU. The wheels are on outputs 0 to 2.
const IMU_OUTPUT: u8 = 3;
const IMU_AND_WHEEL_OUTPUTS: u8 = 0b1111;

const CONTROL_PERIOD: Duration = Duration::from_millis(50);
/// The share of the body's momentum that each cycle asks the wheels to take.
const GAIN: f64 = 0.04;
const REPLY_TIMEOUT: Duration = Duration::from_millis(250);
const ATTEMPTS: usize = 40;
/// After this many failures in a row, a unit is power-cycled.
const ATTEMPTS_IN_FLIGHT: usize = 8;
const POWER_OFF_TIME: Duration = Duration::from_millis(100);
const MAX_POWER_CYCLES: usize = 4;
/// A wheel that was given up is asked once in so many cycles.
const CYCLES_BETWEEN_CALLS: u32 = 20;

#[derive(clap::Args)]
pub struct Options {
    /// The bench's run folder, whose ports `wheels`, `imu` and `bus` it uses, and `wheels_backup` if there is one
    #[arg(long)]
    dir: PathBuf,
    /// A SocketCAN interface to use in place of the port `bus`
    #[arg(long, value_name = "INTERFACE")]
    can: Option<String>,
    /// Only ever ask again, to see a scenario fail: no backup bus, no restart of a wheel, no power cycle
    #[arg(long)]
    no_recovery: bool,
    /// Never give up: fly on without a wheel that does not answer, and take it up again when it does
    #[arg(long)]
    keep_trying: bool,
}

struct Computer {
    clock: Rc<Clock>,
    eps: eps::Eps,
    imu: imu::Imu,
    wheels: wheels::Wheels,
    recovers: bool,
    /// For each wheel that was given up: the cycles since.
    given_up: [Option<u32>; 3],
}

/// A unit that has stopped answering, with the EPS output that powers it.
struct Silent(u8);

/// Flies until it has run out of remedies or the process is stopped.
pub fn fly(options: &Options) -> io::Result<()> {
    let (clock, recovers) = (Rc::new(Clock::of_bench(&options.dir)?), !options.no_recovery);
    let open = |name: &str, baud| Uart::open(&options.dir.join("ports").join(name), baud, clock.clone());
    let eps = match &options.can {
        Some(interface) => eps::Eps::on_interface(interface)?,
        None => eps::Eps::on_adapter(open("bus", 115_200)?)?,
    };
    let wheels = wheels::Wheels::new(open("wheels", 115_200)?, open("wheels_backup", 115_200).ok(), recovers);
    let imu = imu::Imu::new(open("imu", 921_600)?);
    let mut computer = Computer { eps, wheels, imu, clock, recovers, given_up: [None; 3] };
    while let Err(error) = computer.start_up() {
        if !options.keep_trying || error.kind() != io::ErrorKind::HostUnreachable {
            return Err(error);
        }
    }
    let mut power_cycles = 0;
    loop {
        match computer.control()? {
            Ok(()) => power_cycles = 0,
            Err(_) if !computer.recovers => {}
            Err(Silent(wheel @ ..IMU_OUTPUT)) if options.keep_trying && power_cycles > 0 => {
                say(&format!("the wheel on output {wheel} stays silent; flying on without it"));
                (computer.given_up[usize::from(wheel)], power_cycles) = (Some(0), 0);
            }
            Err(_) if power_cycles == MAX_POWER_CYCLES && !options.keep_trying => {
                return Err(io::Error::other("a unit does not answer"));
            }
            Err(Silent(output)) => {
                power_cycles += 1;
                match computer.cycle_power(output) {
                    Err(error) if options.keep_trying && error.kind() == io::ErrorKind::HostUnreachable => {}
                    outcome => outcome?,
                }
            }
        }
        computer.clock.wait(CONTROL_PERIOD)?;
    }
}

impl Computer {
    fn start_up(&mut self) -> io::Result<()> {
        let battery = retry_or_fail("the EPS", || self.eps.battery_voltage())?;
        say(&format!("EPS answers on CAN, battery at {battery:.2} V"));
        retry_or_fail("the EPS", || self.eps.switch_outputs(IMU_AND_WHEEL_OUTPUTS))?;
        say("switched on the IMU and the wheels");
        for address in WHEEL_ADDRESSES {
            retry_or_fail("a wheel", || self.wheels.start_application(address))?;
        }
        say("three wheels are out of their bootloaders");
        retry_or_fail("the IMU", || self.imu.latest_rate())?;
        say("IMU has warmed up; stopping the tumble");
        Ok(())
    }

    /// Runs one cycle of the controller.
    fn control(&mut self) -> io::Result<Result<(), Silent>> {
        let Some(rate) = retry(ATTEMPTS_IN_FLIGHT, || self.imu.latest_rate())? else {
            return Ok(Err(Silent(IMU_OUTPUT)));
        };
        for (axis, address) in WHEEL_ADDRESSES.into_iter().enumerate() {
            if let Some(cycles) = &mut self.given_up[axis] {
                *cycles += 1;
                if *cycles % CYCLES_BETWEEN_CALLS == 0 && retry(1, || self.wheels.speed(address))?.is_some() {
                    say(&format!("the wheel on output {axis} answers again"));
                    self.given_up[axis] = None;
                }
                continue;
            }
            let steered = retry(ATTEMPTS_IN_FLIGHT, || {
                let speed = self.wheels.speed(address)?;
                self.wheels.set_speed(address, speed + GAIN * BODY_INERTIA[axis] * rate[axis] / ROTOR_INERTIA)
            })?;
            if steered.is_none() {
                return Ok(Err(Silent(axis as u8)));
            }
        }
        Ok(Ok(()))
    }

    /// Switches `output` off and on. That also restores any other output that the EPS has dropped.
    fn cycle_power(&mut self, output: u8) -> io::Result<()> {
        say(&format!("the unit on output {output} is silent; cycling its power"));
        retry_or_fail("the EPS", || self.eps.switch_outputs(IMU_AND_WHEEL_OUTPUTS & !(1 << output)))?;
        self.clock.wait(POWER_OFF_TIME)?;
        retry_or_fail("the EPS", || self.eps.switch_outputs(IMU_AND_WHEEL_OUTPUTS))
    }
}

/// Tries again after silence or a garbled answer, but not after a port has gone.
fn retry<T>(times: usize, mut work: impl FnMut() -> io::Result<T>) -> io::Result<Option<T>> {
    for _ in 0..times {
        match work() {
            Err(error) if is_transient(&error) => {}
            outcome => return outcome.map(Some),
        }
    }
    Ok(None)
}

fn is_transient(error: &io::Error) -> bool {
    use io::ErrorKind::{Interrupted, InvalidData, TimedOut, WouldBlock};
    [Interrupted, InvalidData, TimedOut, WouldBlock].contains(&error.kind())
}

fn retry_or_fail<T>(who: &str, work: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    retry(ATTEMPTS, work)?
        .ok_or_else(|| io::Error::new(io::ErrorKind::HostUnreachable, format!("{who} does not answer")))
}

fn garbled() -> io::Error {
    io::ErrorKind::InvalidData.into()
}
