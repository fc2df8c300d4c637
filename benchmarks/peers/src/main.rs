//! What flatbridge is measured beside, and the client that measures them all.
//!
//! Terminals and sockets come ready to use, as standard input and output.

mod bare;
mod simulated;
mod sockets;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

type Outcome = Result<(), Box<dyn std::error::Error>>;

/// An NSP ping, and a wheel's answer to it.
const REQUEST: &[u8] = b"\xC0\x20\x11\x80\x49\x32\xC0";
const REPLY: &[u8] =
    b"\xC0\x11\x20\xA0Sinclair Interplanetary Bootloader 1.0.159 RW4-12 Reaction Wheel\xA3\x35\xC0";

fn unbuffered(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

fn main() -> Outcome {
    let (words, line): (Vec<String>, _) = (std::env::args().skip(1).collect(), unbuffered(io::stdin())?);
    match words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["ask", count] => bare::ask(line, count.parse()?),
        ["respond"] => bare::respond(line),
        ["copy"] => bare::copy([line, unbuffered(io::stdout())?]),
        ["echo"] => sockets::echo(line),
        ["ask-socket", whom, count] => sockets::ask(line, whom, count.parse()?),
        ["nexosim-respond"] => simulated::respond(line),
        ["nexosim-relay", models, steps, threads] => {
            simulated::relay(models.parse()?, steps.parse()?, threads.parse()?)
        }
        _ => Err("this is for benchmarks/run".into()),
    }
}
