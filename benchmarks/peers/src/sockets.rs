//! Round trips on a Unix socket: a virtual I2C read, a lockstep turn, and the bare echo that both are measured beside.

use std::fs::File;
use std::io::{Read, Write};
use std::time::Instant;

use crate::Outcome;

/// Two bytes of register 0, at address 0x48.
const I2C_READ: &[u8] = &[0x48, 0, 1, 0, 2, 0, 0];
const I2C_ANSWERED: &[u8] = &[0, 2, 0];

pub fn echo(mut socket: File) -> Outcome {
    let mut buffer = [0; 64];
    loop {
        let length = socket.read(&mut buffer)?;
        socket.write_all(&buffer[..length])?;
    }
}

/// Prints each round trip, in seconds. One follows another with no pause, as a driver's do.
pub fn ask(mut socket: File, whom: &str, count: u64) -> Outcome {
    let (request, start_of_reply): (&[u8], &[u8]) = match whom {
        "i2c" => (I2C_READ, I2C_ANSWERED),
        "lockstep" => (b"done\n", b"go "),
        _ => (I2C_READ, I2C_READ),
    };
    let (mut reply, mut trips) = ([0; 64], Vec::with_capacity(count as usize));
    for _ in 0..count {
        let asked = Instant::now();
        socket.write_all(request)?;
        let length = socket.read(&mut reply)?;
        trips.push(asked.elapsed());
        if !reply[..length].starts_with(start_of_reply) {
            return Err(format!("a wrong reply: {:02X?}", &reply[..length]).into());
        }
    }
    trips.iter().for_each(|trip| println!("{}", trip.as_secs_f64()));
    Ok(())
}
