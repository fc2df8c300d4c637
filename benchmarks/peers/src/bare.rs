//! The floor: programs that make the system calls that the job needs, and do nothing else.

use std::fs::File;
use std::io::{Read, Write};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};

use crate::{Outcome, REPLY, REQUEST};

/// Prints each round trip, in seconds.
pub fn ask(mut line: File, count: u64) -> Outcome {
    let (mut reply, mut trips) = ([0; REPLY.len()], Vec::new());
    for turn in 0..count {
        // These pauses fall evenly on every phase of a 1 ms tick.
        std::thread::sleep(Duration::from_micros(100 + turn * 617 % 1000));
        let asked = Instant::now();
        line.write_all(REQUEST)?;
        line.read_exact(&mut reply)?;
        trips.push(asked.elapsed());
        if reply != REPLY {
            return Err(format!("a wrong reply: {reply:02X?}").into());
        }
    }
    trips.iter().for_each(|trip| println!("{}", trip.as_secs_f64()));
    Ok(())
}

pub fn respond(mut line: File) -> Outcome {
    loop {
        line.read_exact(&mut [0; REQUEST.len()])?;
        line.write_all(REPLY)?;
    }
}

pub fn copy(lines: [File; 2]) -> Outcome {
    let mut buffer = [0; 256];
    loop {
        let mut waits = lines.each_ref().map(|line| PollFd::new(line, PollFlags::IN));
        poll(&mut waits, None)?;
        let from = usize::from(waits[0].revents().is_empty());
        let length = (&lines[from]).read(&mut buffer)?;
        (&lines[1 - from]).write_all(&buffer[..length])?;
    }
}
