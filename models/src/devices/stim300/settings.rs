//! What Service Mode and Utility Mode can change, and the flash keeps.

use core::ops::{Range, RangeInclusive};

use serde::{Deserialize, Serialize};

use crate::Context;
use crate::protocols::stim300::{Content, Extra};

pub const SAMPLE_RATES: [f64; 5] = [125.0, 250.0, 500.0, 1000.0, 2000.0];
pub const EXTERNAL_TRIGGER: u8 = 5;
pub const BIT_RATES: [u32; 4] = [374_400, 460_800, 921_600, 1_843_200];
const USER_BIT_RATES: RangeInclusive<u32> = 1500..=5_184_000;
/// A user-defined bit rate is this, divided by a whole number.
const BIT_CLOCK: u32 = 82_944_000;
/// In the configuration datagram, for a bit rate or a g-compensation that is none of the standard ones.
const USER_DEFINED: u8 = 0x0F;
pub const FILTER_262_HZ: u8 = 4;
pub const STANDARD_CUTOFF: f64 = 0.01;

/// Indices of the clusters.
pub const GYRO: usize = 0;
pub const ACCELEROMETER: usize = 1;
pub const INCLINOMETER: usize = 2;
pub const PPS: usize = 3;

/// Output units. The gyro's may have `DELAYED` added.
pub mod output {
    pub const INSTANT: u8 = 0;
    pub const INCREMENTAL: u8 = 1;
    pub const AVERAGE: u8 = 2;
    /// In degrees, or in g s.
    pub const INTEGRATED: u8 = 3;
    pub const INTEGRATED_METRIC: u8 = 4;
    pub const DELAYED: u8 = 8;
    pub const TIME_SINCE_0: u8 = 2;
    pub const TIME_SINCE_1: u8 = 3;
}

/// Of each cluster, in °/s or g.
const MAX_TRIM: [f64; 3] = [1.0, 0.1, 0.02];
pub const TRIM_DECIMALS: [usize; 3] = [5, 6, 7];

/// One gyro's bias source and filter, and its scale source and filter.
pub type GComp = [u8; 4];
pub const STANDARD_G_COMPS: [GComp; 13] = [
    [0, 0, 0, 0],
    [0, 0, 1, 0],
    [0, 0, 1, 1],
    [1, 0, 0, 0],
    [1, 1, 0, 0],
    [2, 0, 0, 0],
    [2, 1, 0, 0],
    [1, 0, 1, 0],
    [1, 1, 1, 0],
    [2, 0, 1, 0],
    [2, 1, 1, 0],
    [1, 1, 1, 1],
    [2, 1, 2, 1],
];

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Transmission {
    pub bit_rate: u32,
    pub stop_bits: u8,
    /// 0 none, 1 even, 2 odd, as in the configuration datagram.
    pub parity: u8,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub content: Content,
    pub crlf: bool,
    /// An index into `SAMPLE_RATES`, or `EXTERNAL_TRIGGER`.
    pub sample_rate: u8,
    pub outputs: [u8; 4],
    /// By cluster and axis. The three of the PPS are alike.
    pub filters: [[u8; 3]; 4],
    pub g_comp: [GComp; 3],
    pub g_comp_cutoff: f64,
    pub transmission: Transmission,
    pub line_termination: bool,
    pub is_3_volt: bool,
    pub toggles_tov: bool,
    pub sends_trim_at_start: bool,
    /// By cluster and axis, in °/s or g.
    pub trim: [[f64; 3]; 3],
    pub reference_info: u32,
}

/// Where a parameter of one character is among `allowed`.
pub fn pick(parameter: &str, allowed: &str) -> Option<usize> {
    allowed.find(parameter).filter(|_| parameter.len() == 1)
}

/// A hexadecimal digit that is among `allowed`.
pub fn digit(parameter: &str, allowed: &str) -> Option<u8> {
    pick(parameter, allowed).and_then(|_| u8::from_str_radix(parameter, 16).ok())
}

pub fn switch(parameter: &str) -> Option<bool> {
    Some(pick(parameter, "01")? == 1)
}

pub fn number(parameter: &str) -> Option<f64> {
    parameter.parse().ok().filter(|value: &f64| value.is_finite())
}

pub fn cutoff(parameter: &str) -> Option<f64> {
    number(parameter).filter(|hertz| (0.001..=5.0).contains(hertz))
}

pub fn g_comp([bias, bias_filter, scale, scale_filter]: [&str; 4]) -> Option<GComp> {
    Some([digit(bias, "012")?, digit(bias_filter, "01")?, digit(scale, "012")?, digit(scale_filter, "01")?])
}

/// The nearest rate that the unit can make.
pub fn bit_rate(parameter: &str) -> Option<u32> {
    let wanted = parameter.parse().ok().filter(|rate| USER_BIT_RATES.contains(rate))?;
    Some(if BIT_RATES.contains(&wanted) { wanted } else { BIT_CLOCK / ((BIT_CLOCK + wanted / 2) / wanted) })
}

/// The one that an optional parameter names among `allowed`, or else all of them.
pub fn selection(parameter: Option<&&str>, allowed: &str) -> Option<Range<usize>> {
    match parameter {
        Some(name) => pick(name, allowed).map(|index| index..index + 1),
        None => Some(0..allowed.len()),
    }
}

impl Settings {
    pub fn set_output(&mut self, cluster: usize, parameter: &str) -> Option<()> {
        self.outputs[cluster] = digit(parameter, ["012389ab", "01234", "01234", "0123"][cluster])?;
        Some(())
    }

    /// Sets an offset, within its limits. Returns whether it had to be reduced.
    pub fn set_trim(&mut self, cluster: usize, axis: usize, offset: f64) -> bool {
        self.trim[cluster][axis] = offset.clamp(-MAX_TRIM[cluster], MAX_TRIM[cluster]);
        self.trim[cluster][axis] != offset
    }

    /// Sets `v`, `t` or `b`.
    pub fn set_system(&mut self, name: &str, value: &str) -> Option<()> {
        match name {
            "v" => self.is_3_volt = pick(value, "53")? == 1,
            "t" => self.toggles_tov = switch(value)?,
            "b" => self.sends_trim_at_start = switch(value)?,
            _ => return None,
        }
        Some(())
    }

    /// `input` is the one that the unit was made with.
    pub fn set_format(&mut self, parameter: &str, input: Extra) -> Option<()> {
        let index = pick(parameter, input.format_codes())?;
        self.content = Content::of_bits(index as u8, (index >= 8).then_some(input));
        Some(())
    }

    pub fn format_code(&self) -> char {
        let codes = self.content.extra.unwrap_or(Extra::Pps).format_codes().as_bytes();
        codes[usize::from(self.content.bits()) + 8 * usize::from(self.content.extra.is_some())].into()
    }

    pub fn hertz(&self) -> Option<f64> {
        SAMPLE_RATES.get(usize::from(self.sample_rate)).copied()
    }

    /// How long one datagram takes on the wire, in seconds.
    pub fn datagram_time(&self) -> f64 {
        let Transmission { bit_rate, stop_bits, parity } = self.transmission;
        let bytes = self.content.length() + 2 * usize::from(self.crlf);
        bytes as f64 * f64::from(9 + stop_bits + u8::from(parity != 0)) / f64::from(bit_rate)
    }

    /// Whether the bit rate is under the data sheet's least, which has a margin of a tenth.
    pub fn is_datagram_too_long(&self) -> bool {
        self.hertz().is_some_and(|hertz| 1.1 * hertz * self.datagram_time() > 1.0)
    }

    /// Reports each change from `before` that is kept and read back, but has no effect.
    pub fn report_unmodelled(&self, before: &Self, cx: &mut Context) {
        let delays = |settings: &Self| (settings.outputs[GYRO] & output::DELAYED, settings.outputs[PPS] == 1);
        let framing = |settings: &Self| (settings.transmission.stop_bits, settings.transmission.parity);
        for (has_changed, what) in [
            (self.filters != before.filters, "a low-pass filter"),
            ((self.g_comp, self.g_comp_cutoff) != (before.g_comp, before.g_comp_cutoff), "g-compensation"),
            (delays(self) != delays(before), "the delay of an output"),
            (framing(self) != framing(before), "a change of parity or stop bits"),
            (self.line_termination != before.line_termination, "line termination"),
            (self.is_3_volt != before.is_3_volt, "the level of digital outputs"),
            (self.toggles_tov != before.toggles_tov, "the toggling of TOV"),
        ] {
            if has_changed {
                cx.report_unmodelled(what, None);
            }
        }
    }

    /// Bytes 3 to 21 of the configuration datagram.
    pub fn configuration(&self, input: Extra, range_code: u8) -> [u8; 19] {
        const ALL_AXES: u8 = 0x70;
        let pack =
            |start: u8, flags: &[bool]| flags.iter().fold(start, |byte, &flag| byte << 1 | u8::from(flag));
        let code = |found: Option<usize>| found.map_or(USER_DEFINED, |code| code as u8);
        let Content { accelerometer, inclinometer, temperature, extra } = self.content;
        let Transmission { bit_rate, stop_bits, parity } = self.transmission;
        let bit_rate = code(BIT_RATES.iter().position(|&standard| standard == bit_rate));
        let g_comp = STANDARD_G_COMPS.iter().position(|&standard| self.g_comp == [standard; 3]);

        let mut bytes = [0; 19];
        bytes[0] =
            pack(self.sample_rate, &[extra.is_some(), temperature, inclinometer, accelerometer, self.crlf]);
        bytes[1] =
            bit_rate << 4 | u8::from(stop_bits == 2) << 3 | parity << 1 | u8::from(self.line_termination);
        for (cluster, place) in bytes[2..11].chunks_mut(3).enumerate() {
            let [x, y, z] = self.filters[cluster];
            place.copy_from_slice(&[ALL_AXES | self.outputs[cluster], x << 4 | y, z << 4]);
        }
        bytes[4] |= code(g_comp.filter(|_| self.g_comp_cutoff == STANDARD_CUTOFF));
        bytes[10] |= self.outputs[PPS];
        bytes[11] = u8::from(input == Extra::Pps) << 3 | self.filters[PPS][0];
        bytes[14..16].copy_from_slice(&[range_code << 4 | range_code, range_code << 4]);
        bytes[18] = pack(0, &[self.is_3_volt, self.toggles_tov, self.sends_trim_at_start, false]);
        bytes
    }
}
