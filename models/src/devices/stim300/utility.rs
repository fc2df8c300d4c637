//! Utility Mode: commands for a machine.
//!
//! ```text
//! $command,parameters,CRC-8 CR   ──►   #command,status,values,CRC-8 CR
//! ```

use core::fmt::{self, Write};

use super::settings::*;
use super::{FIRMWARE_CONFIG, HARDWARE_CONFIG, MAX_SAVES, Mode, PART, REVISION, Stim300, split_parameters};
use crate::protocols::stim300::{Text, UTILITY_CRC};
use crate::{Context, Frame};

#[derive(Clone, Copy)]
enum Status {
    Ok = 0,
    InvalidCommand = 1,
    IncorrectCrc = 2,
    UnknownCommand = 3,
    IncorrectNumber = 4,
    InvalidParameter = 5,
    TooManySaves = 6,
    TrimReduced = 8,
}

/// The values in a response, each with its comma.
struct Values(Frame);

impl Values {
    fn add(&mut self, value: impl fmt::Display) -> &mut Self {
        write!(Text(&mut self.0), "{value},").ok();
        self
    }

    fn add_all(&mut self, values: impl IntoIterator<Item: fmt::Display>) -> &mut Self {
        for value in values {
            self.add(value);
        }
        self
    }
}

/// The numbers of parameters that a command takes, or `None` if it is unknown.
fn parameter_counts(name: &str) -> Option<&'static [usize]> {
    Some(match name {
        "iaf" | "iau" | "iax" | "ibto" | "id" | "ie" | "ifw" | "igf" | "igu" | "ihw" | "iif" | "iiu"
        | "im" => &[0],
        "in" | "ipf" | "ipu" | "irf" | "irng" | "isn" | "isv" | "it" | "ix" | "save" | "xn" => &[0],
        "iconf" | "ig" | "sau" | "sd" | "sfs" | "sgu" | "siu" | "sm" | "spf" | "spu" | "srf" => &[1],
        "saf" | "sconf" | "sgf" | "sif" => &[2],
        "sbto" => &[1, 2, 3],
        "sg" | "st" => &[6],
        "sdbto" => &[9],
        _ => return None,
    })
}

/// The command and its parameters, from a line without its CR.
fn parse(line: &[u8]) -> Result<(&str, &str), Status> {
    let text =
        str::from_utf8(line).ok().and_then(|line| line.strip_prefix('$')).ok_or(Status::InvalidCommand)?;
    let (body, crc) = text.rsplit_once(',').ok_or(Status::IncorrectCrc)?;
    if crc.trim().parse() != Ok(UTILITY_CRC.checksum(&line[..line.len() - crc.len()])) {
        return Err(Status::IncorrectCrc);
    }
    Ok(body.split_once(',').unwrap_or((body, "")))
}

/// The cluster that the second letter of a command such as `sgf` names.
fn cluster_of(name: &str) -> Option<usize> {
    pick(name.get(1..2)?, "gaip")
}

impl Stim300 {
    pub(super) fn enter_utility(&mut self, cx: &mut Context) {
        self.state.mode = Mode::Utility;
        self.respond(cx, format_args!("UTILITYMODE"), &[]);
    }

    /// Takes a line without its CR.
    pub(super) fn serve_utility(&mut self, cx: &mut Context, line: &[u8]) {
        let mut values = Values(Frame::new());
        let (name, status) = match parse(line) {
            Ok((name, rest)) => match (parameter_counts(name), split_parameters(rest)) {
                (None, _) => ("", Status::UnknownCommand),
                (Some(counts), given) if !counts.contains(&given.len()) => (name, Status::IncorrectNumber),
                (_, given) => (name, self.execute(cx, name, &given, &mut values)),
            },
            Err(status) => ("", status),
        };
        self.respond(cx, format_args!("{name},{}", status as u8), &values.0);
    }

    fn respond(&self, cx: &mut Context, head: fmt::Arguments, values: &[u8]) {
        let mut frame = Frame::new();
        write!(Text(&mut frame), "#{head},").ok();
        let crc = UTILITY_CRC.checksum(frame.put(values));
        write!(Text(&mut frame), "{crc}\r").ok();
        cx.reply(self.link, &frame);
    }

    fn execute(&mut self, cx: &mut Context, name: &str, parameters: &[&str], values: &mut Values) -> Status {
        let before = self.state.settings;
        let status = self.change(cx, name, parameters);
        status.filter(|_| self.describe(cx, name, parameters, values).is_some()).unwrap_or_else(|| {
            self.state.settings = before;
            Status::InvalidParameter
        })
    }

    /// Does what a command does besides responding. `None` if a parameter is invalid.
    fn change(&mut self, cx: &Context, name: &str, parameters: &[&str]) -> Option<Status> {
        let (settings, mut is_reduced) = (&mut self.state.settings, false);
        match (name, parameters) {
            ("saf" | "sgf" | "sif", [axis, code]) => {
                settings.filters[cluster_of(name)?][pick(axis, "xyz")?] = digit(code, "01234")?
            }
            ("spf", [code]) => settings.filters[PPS] = [digit(code, "01234")?; 3],
            ("sau" | "sgu" | "siu" | "spu", [unit]) => settings.set_output(cluster_of(name)?, unit)?,
            ("sconf", [which, value]) => settings.set_system(which, value)?,
            ("sd", [format]) => settings.set_format(format, self.input)?,
            ("sg", &[axis, scale, scale_filter, bias, bias_filter, frequency]) => {
                settings.g_comp[pick(axis, "xyz")?] = g_comp([bias, bias_filter, scale, scale_filter])?;
                settings.g_comp_cutoff = cutoff(frequency)?;
            }
            ("sm", [code]) => settings.sample_rate = digit(code, "012345")?,
            ("st", [rate, stop_bits, parity, termination, crlf, _]) => {
                settings.transmission = Transmission {
                    bit_rate: bit_rate(rate)?,
                    stop_bits: digit(stop_bits, "12")?,
                    parity: pick(parity, "neo")? as u8,
                };
                (settings.line_termination, settings.crlf) = (switch(termination)?, switch(crlf)?);
            }
            ("sbto", [offset, place @ ..]) => {
                for cluster in selection(place.first(), "gai")? {
                    for axis in selection(place.get(1), "xyz")? {
                        is_reduced |= settings.set_trim(cluster, axis, number(offset)?);
                    }
                }
            }
            ("sdbto", changes) => {
                for (index, change) in changes.iter().enumerate() {
                    let (cluster, axis) = (index / 3, index % 3);
                    is_reduced |=
                        settings.set_trim(cluster, axis, settings.trim[cluster][axis] + number(change)?);
                }
            }
            ("srf", [reference]) => settings.reference_info = reference.parse().ok()?,
            ("sfs", ["0"]) => *settings = self.factory,
            ("sfs", ["1"]) | ("save", _) => {
                if name == "sfs" {
                    *settings = self.factory;
                }
                self.save();
                return Some(if self.state.saves > MAX_SAVES { Status::TooManySaves } else { Status::Ok });
            }
            ("sfs", _) => return None,
            ("xn", _) => self.resume(cx),
            _ => {}
        }
        Some(if is_reduced { Status::TrimReduced } else { Status::Ok })
    }

    /// Gives the values of a response. `None` if a parameter is invalid.
    fn describe(&mut self, cx: &Context, name: &str, parameters: &[&str], values: &mut Values) -> Option<()> {
        let settings = self.state.settings;
        let first = parameters.first().copied().unwrap_or_default();
        let capital = first.chars().next().unwrap_or_default().to_ascii_uppercase();
        match name {
            "iaf" | "igf" | "iif" => values.add_all(settings.filters[cluster_of(name)?]),
            "saf" | "sgf" | "sif" => {
                values.add(capital).add(settings.filters[cluster_of(name)?][pick(first, "xyz")?])
            }
            "ipf" | "spf" => values.add(settings.filters[PPS][0]),
            "iau" | "igu" | "iiu" | "ipu" | "sau" | "sgu" | "siu" | "spu" => {
                values.add(format_args!("{:x}", settings.outputs[cluster_of(name)?]))
            }
            "iax" => values.add_all(["XYZ"; 3]),
            "iconf" | "sconf" => {
                let volts = if settings.is_3_volt { 3 } else { 5 };
                let all = [volts, u8::from(settings.toggles_tov), u8::from(settings.sends_trim_at_start)];
                let value = all[pick(first, "vtb")?];
                values.add(capital).add(value)
            }
            "id" | "sd" => values.add(settings.format_code()),
            "ie" => values.add_all(self.take_errors(cx)),
            "ifw" => values.add(FIRMWARE_CONFIG),
            "ig" | "sg" => {
                let [bias, bias_filter, scale, scale_filter] = settings.g_comp[pick(first, "xyz")?];
                values.add(capital).add_all([scale, scale_filter, bias, bias_filter]);
                values.add(format_args!("{:.3}", settings.g_comp_cutoff))
            }
            "ihw" => values.add(HARDWARE_CONFIG),
            "im" | "sm" => values.add(settings.sample_rate),
            "in" => values.add("STIM300"),
            "irng" => values.add_all([400; 3]).add_all([self.range.g; 3]).add_all(["1.7"; 3]).add("NA"),
            "isn" => values.add(format_args!("N{:014}", self.serial_number)),
            "isv" | "save" => values.add(self.remaining_saves()),
            "it" | "st" => {
                let Transmission { bit_rate, stop_bits, parity } = settings.transmission;
                values.add(bit_rate).add(stop_bits).add(["N", "E", "O"][usize::from(parity)]);
                values.add_all([settings.line_termination, settings.crlf].map(u8::from));
                values.add_all((name == "st").then_some(0))
            }
            "ix" => values.add(PART).add(char::from(REVISION)),
            "ibto" | "sbto" | "sdbto" => {
                for (offsets, decimals) in settings.trim.into_iter().zip(TRIM_DECIMALS) {
                    for offset in offsets {
                        values.add(format_args!("{offset:.decimals$}"));
                    }
                }
                values
            }
            "irf" | "srf" => values.add(settings.reference_info),
            "sfs" => values.add(first),
            _ => values,
        };
        Some(())
    }
}
