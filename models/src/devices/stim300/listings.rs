//! What Service Mode prints, in the data sheet's formats.

use core::fmt::{self, Write};
use core::ops::Range;

use super::datagrams::PPS_OVERFLOW;
use super::settings::{GYRO, PPS, TRIM_DECIMALS, Transmission, output};
use super::{FIRMWARE_CONFIG, HARDWARE_CONFIG, PART, REVISION, Stim300};
use crate::protocols::stim300::{Extra, Text};
use crate::quantity::STANDARD_GRAVITY;
use crate::{Context, Frame, Link};

const CLUSTERS: [&str; 4] = ["GYRO", "ACCELEROMETER", "INCLINOMETER", "PPS"];
const AXES: [&str; 3] = ["X-AXIS", "Y-AXIS", "Z-AXIS"];
const UNITS: [&str; 3] = ["°/s", "g", "g"];
const FILTER_HERTZ: [u16; 5] = [16, 33, 66, 131, 262];

/// Sends one line as one frame.
pub fn print(cx: &mut Context, link: Link, text: fmt::Arguments) {
    let mut frame = Frame::new();
    write!(Text(&mut frame), "{text}\r").ok();
    cx.reply(link, &frame);
}

macro_rules! say {
    ($imu:expr, $cx:expr, $($text:tt)*) => {
        super::listings::print($cx, $imu.link, format_args!($($text)*))
    };
}
pub(super) use say;

fn on_off(is_on: bool) -> &'static str {
    if is_on { "ON" } else { "OFF" }
}

impl Stim300 {
    /// Prints what `i` gives for each of these letters.
    pub(super) fn list(&mut self, cx: &mut Context, topics: &str) {
        let settings = self.state.settings;
        for topic in topics.chars() {
            match topic {
                'a' => self.list_axes(cx),
                'b' => {
                    self.list_trim(cx, 0..3, 0..3);
                    say!(self, cx, " REFERENCE INFO = {}", settings.reference_info);
                }
                'd' => self.list_datagram(cx),
                'e' => self.list_errors(cx),
                'f' => self.list_filters(cx, 0..4, 0..3),
                'g' => self.list_g_comp(cx),
                'h' => {
                    say!(self, cx, "SYSTEM CONFIGURATIONS:");
                    for name in ["v", "t", "b"] {
                        self.list_system(cx, " ", name);
                    }
                }
                'm' => match settings.hertz() {
                    Some(hertz) => say!(self, cx, "SAMPLE RATE [samples/s] = {hertz}"),
                    None => say!(self, cx, "SAMPLE RATE = EXTERNAL TRIGGER"),
                },
                'n' => say!(self, cx, "PRODUCT = STIM300"),
                'p' => say!(self, cx, "FW CONFIG = {FIRMWARE_CONFIG}"),
                'r' => say!(self, cx, "LINE TERMINATION = {}", on_off(settings.line_termination)),
                's' => say!(self, cx, "SERIAL NUMBER = N{:014}", self.serial_number),
                't' => self.list_transmission(cx, settings.transmission),
                'u' => {
                    for cluster in 0..4 {
                        self.list_output(cx, cluster);
                    }
                }
                _ => say!(self, cx, "PART NUMBER = {PART} REV {}", char::from(REVISION)),
            }
        }
    }

    fn list_axes(&self, cx: &mut Context) {
        for cluster in &CLUSTERS[..3] {
            say!(self, cx, "{cluster} CONFIG = XYZ");
        }
        for (cluster, range) in [400.0, self.range.g, 1.7].into_iter().enumerate() {
            say!(self, cx, "{} RANGE:", CLUSTERS[cluster]);
            for axis in AXES {
                say!(self, cx, " {axis}: ± {range}{}", UNITS[cluster]);
            }
        }
    }

    pub(super) fn list_trim(&self, cx: &mut Context, clusters: Range<usize>, axes: Range<usize>) {
        say!(self, cx, "BIAS TRIM OFFSET:");
        for cluster in clusters {
            let (name, unit, decimals) = (CLUSTERS[cluster], UNITS[cluster], TRIM_DECIMALS[cluster]);
            for axis in axes.clone() {
                let offset = self.state.settings.trim[cluster][axis];
                say!(self, cx, " {name} {} [{unit}] = {offset:.decimals$}", AXES[axis]);
            }
        }
    }

    fn list_datagram(&self, cx: &mut Context) {
        let (content, crlf) = (self.state.settings.content, self.state.settings.crlf);
        let [a, b, c, d, e] = [
            (content.accelerometer, ", ACCELERATION"),
            (content.inclinometer, ", INCLINATION"),
            (content.temperature, ", TEMPERATURE"),
            (content.extra == Some(Extra::Pps), ", PPS"),
            (content.extra == Some(Extra::Aux), ", AUX"),
        ]
        .map(|(is_sent, name)| if is_sent { name } else { "" });
        say!(self, cx, "DATAGRAM = RATE{a}{b}{c}{d}{e}");
        say!(self, cx, "DATAGRAM TERMINATION = {}", if crlf { "<CR><LF>" } else { "NONE" });
    }

    fn list_errors(&mut self, cx: &mut Context) {
        let errors = core::mem::take(&mut self.state.errors);
        for bit in (0..9).filter(|bit| errors >> bit & 1 == 1) {
            say!(self, cx, "{} {} NO OVERLOAD DETECTED = FAIL", CLUSTERS[bit / 3], AXES[bit % 3]);
        }
        if errors & PPS_OVERFLOW != 0 {
            say!(self, cx, "PPS TIME = FAIL");
        }
        say!(
            self,
            cx,
            "{}",
            if errors == 0 { "NO ERRORS DETECTED" } else { "LAST ERROR HISTORY IS NOW CLEARED" }
        );
    }

    pub(super) fn list_filters(&self, cx: &mut Context, clusters: Range<usize>, axes: Range<usize>) {
        for cluster in clusters {
            let hertz = self.state.settings.filters[cluster].map(|code| FILTER_HERTZ[usize::from(code)]);
            if cluster == PPS {
                say!(self, cx, "PPS LP FILTER -3dB FREQUENCY [Hz] = {}", hertz[0]);
                continue;
            }
            for axis in axes.clone() {
                let name = CLUSTERS[cluster];
                say!(self, cx, "{name} LP FILTER -3dB FREQUENCY, {} [Hz] = {}", AXES[axis], hertz[axis]);
            }
        }
    }

    fn list_g_comp(&self, cx: &mut Context) {
        say!(self, cx, "GYRO G-COMPENSATION:");
        for (axis, [bias, bias_filter, scale, scale_filter]) in
            AXES.into_iter().zip(self.state.settings.g_comp)
        {
            for (name, source, filter) in [("BIAS", bias, bias_filter), ("SCALE", scale, scale_filter)] {
                let filter = if source == 0 { "NA" } else { on_off(filter != 0) };
                say!(self, cx, " {name} SOURCE, {axis} = {}", ["OFF", "ACC", "INC"][usize::from(source)]);
                say!(self, cx, " {name} G-COMP LP-FILTER, {axis} = {filter}");
            }
        }
        say!(self, cx, " G-COMP LP-FILTER CUTOFF = {:.3} HZ", self.state.settings.g_comp_cutoff);
    }

    pub(super) fn list_system(&self, cx: &mut Context, indent: &str, name: &str) {
        let settings = &self.state.settings;
        let (what, value) = match name {
            "v" => {
                ("VOLTAGE-LEVEL OF DIGITAL OUTPUT SIGNALS", if settings.is_3_volt { "3.3V" } else { "5V" })
            }
            "t" => ("TOV ACTIVE FOR SPECIAL DATAGRAMS AFTER POWER-ON/RESET", on_off(settings.toggles_tov)),
            _ => ("BTO-DATAGRAM TRANSMISSION AFTER POWER-ON/RESET", on_off(settings.sends_trim_at_start)),
        };
        say!(self, cx, "{indent}{what}: {value}");
    }

    pub(super) fn list_transmission(&self, cx: &mut Context, transmission: Transmission) {
        say!(self, cx, "BIT-RATE [bits/s] = {}", transmission.bit_rate);
        say!(self, cx, "DATA LENGTH = 8");
        say!(self, cx, "STOP BITS = {}", transmission.stop_bits);
        say!(self, cx, "PARITY = {}", ["NONE", "EVEN", "ODD"][usize::from(transmission.parity)]);
    }

    pub(super) fn list_output(&self, cx: &mut Context, cluster: usize) {
        let names: &[&str] = match cluster {
            GYRO => &[
                "[°/s] - ANGULAR RATE",
                "[°/sample] - INCREMENTAL ANGLE",
                "[°/s] - AVERAGE ANGULAR RATE",
                "[°] - INTEGRATED ANGLE",
            ],
            PPS => &[
                "[ ] - FILTERED PPS",
                "[ ] - FILTERED PPS - DELAYED",
                "[us] - TIME SINCE DETECTION OF 0",
                "[us] - TIME SINCE DETECTION OF 1",
            ],
            _ => &[
                "[g] - ACCELERATION",
                "[m/s/sample] - INCREMENTAL VELOCITY",
                "[g] - AVERAGE ACCELERATION",
                "[gs] - INTEGRATED VELOCITY",
                "[m/s] - INTEGRATED VELOCITY",
            ],
        };
        let code = self.state.settings.outputs[cluster];
        let delayed = if code & output::DELAYED != 0 { " DELAYED" } else { "" };
        let name = names[usize::from(code & !output::DELAYED)];
        say!(self, cx, "{} OUTPUT UNIT = {name}{delayed}", CLUSTERS[cluster]);
    }

    fn list_status(&self, cx: &mut Context, name: &str, status: u8) {
        say!(self, cx, "{name} STATUS = {status:08b} = {}", if status == 0 { "OK" } else { "NOT OK" });
    }

    pub(super) fn list_measurement(&self, cx: &mut Context) {
        for cluster in 0..3 {
            let (values, status) = self.reading(cx, cluster);
            let (name, unit, decimals) = (CLUSTERS[cluster], UNITS[cluster], TRIM_DECIMALS[cluster]);
            for (axis, value) in AXES.into_iter().zip(values) {
                let value = if cluster == GYRO { value.to_degrees() } else { value / STANDARD_GRAVITY };
                say!(self, cx, "{name} {axis} = {:.decimals$} {unit}", value.clamp(-512.0, 512.0));
            }
            self.list_status(cx, name, status);
        }
        let celsius = cx.reported(self.temperature.signal).clamp(-128.0, 128.0);
        for name in ["GYRO", "ACC", "INC"] {
            for axis in AXES {
                say!(self, cx, "TEMPERATURE {name} {axis} = {celsius:.3} °C");
            }
            self.list_status(cx, "TEMPERATURE", self.common_status(cx));
        }
        if self.input == Extra::Pps {
            let (counts, status) = self.extra_reading(cx);
            if self.state.settings.outputs[PPS] >= output::TIME_SINCE_0 {
                say!(self, cx, "PPS = {counts} us");
            } else {
                say!(self, cx, "PPS = {}", counts.signum());
            }
            self.list_status(cx, "PPS", status);
        }
        let counter = self.counter(cx);
        say!(self, cx, "COUNTER = {counter}");
        say!(self, cx, "LATENCY = {} us", self.latency_micros);
    }

    /// Only the checks that the model can fail.
    pub(super) fn list_diagnostic(&mut self, cx: &mut Context) {
        cx.report_unmodelled("a diagnostic of its hardware", None);
        self.list(cx, "snx");
        say!(self, cx, "HW CONFIG = {HARDWARE_CONFIG}");
        self.list(cx, "p");
        say!(self, cx, "SYSTEM STATUS:");
        let phase = if self.is_starting_up(cx) { "ACTIVE" } else { "NOT ACTIVE" };
        say!(self, cx, " START-UP PHASE = {phase}");
        for (cluster, name) in CLUSTERS[..3].iter().enumerate() {
            let status = self.reading(cx, cluster).1;
            for (bit, axis) in AXES.into_iter().enumerate() {
                say!(self, cx, "{name} {axis}:");
                let verdict = if status >> bit & 1 == 0 { "OK" } else { "FAIL" };
                say!(self, cx, " {name} {axis} NO OVERLOAD DETECTED = {verdict}");
            }
        }
    }
}
