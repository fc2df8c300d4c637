//! `flatbridge front-end test`. The front end's own lines play the flight side, with timed edges.

use std::io;
use std::time::Duration;

use flatbridge_files::text::{duration, say};
use flatbridge_link::pins::{I2C_SDA, LINES};
use flatbridge_link::{Counts, Drive, FromFrontEnd, I2cEvent, I2cTable, Pull, ToFrontEnd};

use super::client::Client;
use crate::cli::Failure;

/// In microseconds: how far ahead a waveform begins, a quarter of its I2C clock's period, and its pause for a read's answer.
const LEAD: u32 = 40_000;
const QUARTER: u32 = 25;
const ANSWER_TIME: u32 = 22_000;
/// An edge may be 2 µs late, and so may its stamp.
const MAX_EDGE_ERROR: u32 = 4;
const ADDRESS: u8 = 0x2A;
const WRITTEN: u8 = 0xC5;
const READ: u8 = 0x39;

#[derive(clap::Args)]
pub struct Options {
    /// Its serial port. Join GP0 to GP4, GP1 to GP5, GP2 to GP6, GP3 to GP7, GP8 to GP9, GP10 to GP11, GP12 to GP13
    /// and GP14 to GP15
    device: String,
}

/// What the front end reported while it played a waveform.
#[derive(Default)]
struct Capture {
    began: u32,
    levels: Vec<(u32, u32)>,
    events: Vec<I2cEvent>,
}

/// Edges, each with its time from the beginning.
#[derive(Default)]
struct Waveform {
    edges: Vec<(u32, u8, Drive)>,
    length: u32,
}

pub fn test(options: &Options) -> Result<(), Failure> {
    let failures =
        run(&options.device).map_err(|error| Failure::failed(format!("{}: {error}", options.device)))?;
    if failures > 0 {
        return Err(Failure::failed(format!("checks that failed: {failures}")));
    }
    say("passed. The I2C buses ran at 10 kHz, so this does not show how fast they can go");
    Ok(())
}

/// Returns how many checks failed.
fn run(device: &str) -> io::Result<usize> {
    let (client, mut failures) = (&mut Client::open(device)?, 0);
    let mut judge = |name: String, finding: Result<String, String>| {
        failures += usize::from(finding.is_err());
        say(&finding.map_or_else(|why| format!("FAIL  {name}: {why}"), |how| format!("ok    {name}: {how}")));
    };
    judge("link".into(), check_link(client)?);
    let mut pairs = LINES.step_by(2);
    for (bus, (sda, line)) in (0..).zip(I2C_SDA.into_iter().zip(pairs.by_ref())) {
        let jumpers =
            format!("check the jumpers from GP{sda} to GP{line}, and from GP{} to GP{}", sda + 1, line + 1);
        let finding = check_i2c(client, bus, line)?.map_err(|why| format!("{why}; {jumpers}"));
        judge(format!("i2c_{}", char::from(b'a' + bus)), finding);
    }
    for (output, input) in pairs.flat_map(|pin| [(pin, pin + 1), (pin + 1, pin)]) {
        judge(format!("gp{output} to gp{input}"), check_line(client, output, input)?);
    }
    Ok(failures)
}

/// The front end's time, the link's round trip, and its counts.
fn next_status(client: &mut Client) -> io::Result<(u32, u32, Counts)> {
    loop {
        if let FromFrontEnd::Status { sent_at, answered_at, counts, .. } = client.next()? {
            return Ok((answered_at, answered_at.wrapping_sub(sent_at), counts));
        }
    }
}

fn check_link(client: &mut Client) -> io::Result<Result<String, String>> {
    let statuses = (0..40).map(|_| next_status(client)).collect::<io::Result<Vec<_>>>()?;
    let slowest = Duration::from_micros(statuses.iter().map(|status| status.1.into()).max().unwrap_or(0));
    Ok(match statuses.last().map_or(0, |status| status.2.spoiled_frames) {
        0 => Ok(format!("the slowest of {} round trips took {}", statuses.len(), duration(slowest))),
        spoiled => Err(format!("{spoiled} frames were spoiled; try another cable")),
    })
}

fn play(client: &mut Client, waveform: &Waveform) -> io::Result<Capture> {
    let mut capture = Capture { began: next_status(client)?.0.wrapping_add(LEAD), ..Capture::default() };
    for &(time, pin, drive) in &waveform.edges {
        client.send(&ToFrontEnd::Edge { pin, drive, at: capture.began.wrapping_add(time) })?;
    }
    let end = capture.began.wrapping_add(waveform.length + 10_000);
    loop {
        match client.next()? {
            FromFrontEnd::Status { sent_at, .. } if sent_at.wrapping_sub(end) as i32 > 0 => {
                return Ok(capture);
            }
            FromFrontEnd::Levels { at, levels } if at.wrapping_sub(capture.began) as i32 >= 0 => {
                capture.levels.push((at.wrapping_sub(capture.began), levels));
            }
            FromFrontEnd::I2c { bus, events } => {
                for event in events {
                    match event {
                        I2cEvent::Ask(ask) => client.send(&ToFrontEnd::I2cAnswer {
                            bus,
                            ask,
                            is_acknowledged: true,
                            stretch: 0,
                            bytes: &[READ],
                        })?,
                        event => capture.events.push(event),
                    }
                }
            }
            _ => {}
        }
    }
}

fn check_line(client: &mut Client, output: u8, input: u8) -> io::Result<Result<String, String>> {
    client.send(&ToFrontEnd::Line { pin: output, pull: Pull::None, is_watched: false })?;
    client.send(&ToFrontEnd::Line { pin: input, pull: Pull::Down, is_watched: true })?;
    let edges = [(0, Drive::High), (1000, Drive::Low), (2000, Drive::Released)];
    let capture =
        play(client, &Waveform { edges: edges.map(|(at, drive)| (at, output, drive)).into(), length: 2000 })?;
    client.send(&ToFrontEnd::Line { pin: input, pull: Pull::None, is_watched: false })?;
    Ok(match capture.levels[..] {
        [(rise, high), (fall, 0)] if high == 1 << input => match rise.max(fall.abs_diff(1000)) {
            error @ ..=MAX_EDGE_ERROR => {
                Ok(format!("two timed edges were stamped within {error} us of their times"))
            }
            error => Err(format!("a timed edge was stamped {error} us from its time")),
        },
        _ => Err(format!(
            "one pulse was sent, and {} edges were seen; check their jumper",
            capture.levels.len()
        )),
    })
}

impl Waveform {
    /// Pulls a pin low or releases it, a quarter of a clock period after the last step.
    fn step(&mut self, pin: u8, is_high: bool) {
        let drive = if is_high { Drive::Released } else { Drive::Low };
        if self.edges.iter().rfind(|edge| edge.1 == pin).map_or(Drive::Released, |edge| edge.2) != drive {
            self.edges.push((self.length, pin, drive));
        }
        self.length += QUARTER;
    }

    /// An I2C write of one byte, and a read of one after a repeated start. SCL is the pin after `sda`.
    fn of_transaction(sda: u8) -> Self {
        let (mut own, scl) = (Self::default(), sda + 1);
        for (index, byte) in [ADDRESS << 1, WRITTEN, ADDRESS << 1 | 1, 0xFF].into_iter().enumerate() {
            match index {
                0 | 2 => [(sda, true), (scl, true), (sda, false), (scl, false)]
                    .into_iter()
                    .for_each(|(pin, level)| own.step(pin, level)),
                3 => own.length += ANSWER_TIME,
                _ => {}
            }
            for bit in (0..8).rev().map(|place| byte >> place & 1 == 1).chain([true]) {
                for (pin, level) in [(sda, bit), (scl, true), (scl, true), (scl, false)] {
                    own.step(pin, level);
                }
            }
        }
        for (pin, level) in [(sda, false), (scl, true), (sda, true)] {
            own.step(pin, level);
        }
        own
    }
}

/// `sda` and the pin after it are the lines that are joined to the bus.
fn check_i2c(client: &mut Client, bus: u8, sda: u8) -> io::Result<Result<String, String>> {
    for pin in [sda, sda + 1] {
        client.send(&ToFrontEnd::Line { pin, pull: Pull::Up, is_watched: true })?;
    }
    let table = I2cTable { is_active: true, present: (1 << ADDRESS).into(), ..I2cTable::INACTIVE };
    client.send(&ToFrontEnd::I2cTable { bus, table })?;
    let capture = play(client, &Waveform::of_transaction(sda))?;
    client.send(&ToFrontEnd::I2cTable { bus, table: I2cTable::INACTIVE })?;
    for pin in [sda, sda + 1] {
        client.send(&ToFrontEnd::Line { pin, pull: Pull::None, is_watched: false })?;
    }

    let start = |is_read| I2cEvent::Start { address: ADDRESS, is_read };
    let expected = [start(false), I2cEvent::Written(WRITTEN), start(true), I2cEvent::Read(1), I2cEvent::Stop];
    let rises = capture.levels.windows(2).filter(|pair| (!pair[0].1 & pair[1].1) >> (sda + 1) & 1 == 1);
    let bits = rises.fold(0u64, |bits, pair| bits << 1 | u64::from(pair[1].1 >> sda & 1));
    // The last pulses are the acknowledgement of the address, the byte, its NACK and the stop's.
    Ok(match (capture.events == expected, bits >> 2 & 0x1FF == u64::from(READ)) {
        (true, true) => Ok("it took a write, and answered a read".into()),
        (true, false) => Err("it took a write, but its answer did not show on SDA".into()),
        (false, _) => Err("it did not hear the transaction that was played to it".into()),
    })
}
