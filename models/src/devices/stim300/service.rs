//! Service Mode: commands for a person at a terminal. Each line is echoed, and its response ends with the prompt `>`.

use core::time::Duration;

use serde::{Deserialize, Serialize};

use super::listings::say;
use super::settings::*;
use super::{MAX_SAVES, Mode, Stim300, split_parameters};
use crate::Context;
use crate::protocols::stim300::{BACKSPACE, MAX_LINE_LEN, PROMPT};

/// The topics of `i` with no parameter.
const ALL_TOPICS: &str = "snxpumafgbdtrh";
const HOLD_TIME: Duration = Duration::from_secs(3);
/// Each command's syntax, and the numbers of parameters that it takes.
const COMMANDS: [(&str, &[usize]); 16] = [
    ("a", &[0]),
    ("b <BiasTrimOffset>[,<sens>[,<axis>]]", &[1, 2, 3]),
    ("c", &[0]),
    ("d <type>,<term>", &[2]),
    ("f <-3dBfreq>[,<sens>[,<axis>]]", &[1, 2, 3]),
    ("g <StdComp>[,<FilterCutoff>]", &[1, 2, 4, 5, 7, 8]),
    ("h <SystemConfig>,<setting>", &[2]),
    ("i [<cmd>]", &[0, 1]),
    ("m <sampl.rate>", &[1]),
    ("r <lineterm>", &[1]),
    ("s", &[0]),
    ("t <bit-rate code>[,<bit-rate>][,<stop-bits>,<parity>]", &[1, 2, 3, 4]),
    ("u <sens>,<unit>", &[2]),
    ("x <exit_to>", &[1]),
    ("z [s]", &[0, 1]),
    ("? [<hlp>]", &[0, 1]),
];
const NAMES: &str = "abcdfghimrstuxz?";

const UNKNOWN_COMMAND: &str = "E001 UNKNOWN COMMAND";
const INCORRECT_NUMBER: &str = "E002 INCORRECT NUMBER OF PARAMETERS";
const INVALID_PARAMETER: &str = "E003 INVALID PARAMETER";
const TOO_MANY_SAVES: &str = "E004 EXCEEDED MAXIMUM NUMBER OF SAVES";
const TOO_LONG: &str = "E007 DATAGRAM WILL BE TOO LONG TO TRANSMIT";
const TRIM_REDUCED: &str = "E008 BIAS TRIM OFFSET(S) SET TO MIN OR MAX";

/// What the unit waits to have confirmed with `Y`.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Question {
    Save,
    Exit { to_init: bool },
    Restore { saves: bool },
    RestoreTransmission { saves: bool },
}

impl Stim300 {
    pub(super) fn enter_service(&mut self, cx: &mut Context) {
        self.state.mode = Mode::Service;
        self.list(cx, ALL_TOPICS);
        cx.reply(self.link, PROMPT);
    }

    /// Takes a line without its CR.
    pub(super) fn serve_service(&mut self, cx: &mut Context, typed: &[u8]) {
        let mut line = heapless::String::<MAX_LINE_LEN>::new();
        for &byte in typed {
            match byte {
                BACKSPACE => _ = line.pop(),
                _ => _ = line.push(if byte.is_ascii_graphic() { byte.into() } else { ' ' }),
            }
        }
        if !line.is_empty() {
            say!(self, cx, "{line}");
        } else {
            cx.reply(self.link, b"\r");
        }
        let error = match core::mem::replace(&mut self.state.mode, Mode::Service) {
            Mode::Asking(question) => {
                self.answer(cx, question, line.trim()).is_none().then_some(INVALID_PARAMETER)
            }
            _ => self.interpret_line(cx, line.trim()).err(),
        };
        if let Some(error) = error {
            say!(self, cx, "{error}");
        }
        if self.state.mode == Mode::Service {
            cx.reply(self.link, PROMPT);
        }
    }

    fn interpret_line(&mut self, cx: &mut Context, line: &str) -> Result<(), &'static str> {
        if line.is_empty() {
            return Ok(());
        }
        let (name, rest) = line.split_once([' ', ',']).unwrap_or((line, ""));
        let counts = COMMANDS[pick(name, NAMES).ok_or(UNKNOWN_COMMAND)?].1;
        let parameters = split_parameters(rest);
        if !counts.contains(&parameters.len()) || line[name.len()..].starts_with(',') {
            return Err(INCORRECT_NUMBER);
        }
        let before = self.state.settings;
        if self.run_command(cx, name, &parameters).is_none() {
            self.state.settings = before;
            return Err(INVALID_PARAMETER);
        }
        match name {
            "d" | "m" if self.state.settings.is_datagram_too_long() => Err(TOO_LONG),
            _ => Ok(()),
        }
    }

    /// `None` if a parameter is invalid.
    fn run_command(&mut self, cx: &mut Context, name: &str, parameters: &[&str]) -> Option<()> {
        let settings = &mut self.state.settings;
        match (name, parameters) {
            ("a", _) => {
                settings.hertz()?;
                self.list_measurement(cx);
            }
            ("b", [reference, "r"]) => {
                let reference = reference.parse().ok()?;
                settings.reference_info = reference;
                say!(self, cx, "BIAS TRIM OFFSET:");
                say!(self, cx, " REFERENCE INFO = {reference}");
            }
            ("b", [offset, place @ ..]) => self.change_trim(cx, number(offset)?, place)?,
            ("c", _) => self.list_diagnostic(cx),
            ("d", [format, termination]) => {
                settings.set_format(format, self.input)?;
                settings.crlf = switch(termination)?;
            }
            ("f", [code, place @ ..]) => {
                let code = digit(code, "01234")?;
                let (clusters, axes) = (selection(place.first(), "gaip")?, selection(place.get(1), "xyz")?);
                for cluster in clusters.clone() {
                    settings.filters[cluster][if cluster == PPS { 0..3 } else { axes.clone() }].fill(code);
                }
                self.list_filters(cx, clusters, axes);
            }
            ("g", _) => change_g_comp(settings, parameters)?,
            ("h", [name, value]) => {
                settings.set_system(name, value)?;
                self.list_system(cx, "", name);
            }
            ("i", []) => self.list(cx, ALL_TOPICS),
            ("i", [topic]) => {
                pick(topic, "abdefghmnprstux")?;
                self.list(cx, topic);
            }
            ("m", [code]) => settings.sample_rate = digit(code, "012345")?,
            ("r", [value]) => settings.line_termination = switch(value)?,
            ("s", _) => self.ask(cx, Question::Save),
            ("t", _) => {
                let mut wanted = *settings;
                change_transmission(&mut wanted.transmission, parameters)?;
                if wanted.is_datagram_too_long() {
                    say!(self, cx, "{TOO_LONG}");
                    return Some(());
                }
                *settings = wanted;
            }
            ("u", [cluster, unit]) => {
                let cluster = pick(cluster, "gaip")?;
                settings.set_output(cluster, unit)?;
                self.list_output(cx, cluster);
            }
            ("x", [to @ ("N" | "I")]) => self.exit(cx, *to == "I", false),
            ("x", [to @ ("n" | "i")]) if *settings == self.state.saved => self.exit(cx, *to == "i", true),
            ("x", [to @ ("n" | "i")]) => self.ask(cx, Question::Exit { to_init: *to == "i" }),
            ("z", [] | ["s"]) => {
                say!(self, cx, "RESTORE TO FACTORY SETTINGS.");
                self.ask(cx, Question::Restore { saves: !parameters.is_empty() });
            }
            ("?", _) => {
                for (syntax, _) in &COMMANDS[selection(parameters.first(), NAMES)?] {
                    say!(self, cx, "{syntax}");
                }
            }
            _ => return None,
        }
        // These respond as `i` does for the same letter.
        if matches!(name, "d" | "g" | "m" | "r" | "t") {
            self.list(cx, name);
        }
        Some(())
    }

    /// For a single axis, the offset is added to the present one.
    fn change_trim(&mut self, cx: &mut Context, offset: f64, place: &[&str]) -> Option<()> {
        let (clusters, axes) = (selection(place.first(), "gai")?, selection(place.get(1), "xyz")?);
        let (settings, mut is_reduced) = (&mut self.state.settings, false);
        for cluster in clusters.clone() {
            for axis in axes.clone() {
                let base = if axes.len() == 1 { settings.trim[cluster][axis] } else { 0.0 };
                is_reduced |= settings.set_trim(cluster, axis, base + offset);
            }
        }
        self.list_trim(cx, clusters, axes);
        if is_reduced {
            say!(self, cx, "{TRIM_REDUCED}");
        }
        Some(())
    }

    fn ask(&mut self, cx: &mut Context, question: Question) {
        let text = match question {
            Question::Save => "SYSTEM PARAMETERS WILL BE PERMANENTLY CHANGED. CONFIRM SAVE(Y/N): ",
            Question::Exit { .. } => {
                "CURRENT SYSTEM PARAMETERS DO NOT MATCH FLASH CONTENT. CONFIRM EXIT(Y/N): "
            }
            Question::Restore { saves: false } => "CONFIRM CHANGE TO FACTORY SETTINGS (Y/N): ",
            Question::Restore { saves: true } => "CONFIRM CHANGE TO FACTORY SETTINGS AND SAVING(Y/N): ",
            Question::RestoreTransmission { .. } => "PLEASE CONFIRM (Y/N): ",
        };
        self.state.mode = Mode::Asking(question);
        cx.reply(self.link, text.as_bytes());
    }

    /// `None` if the answer is neither `Y` nor `N`.
    fn answer(&mut self, cx: &mut Context, question: Question, answer: &str) -> Option<()> {
        match (question, answer) {
            (Question::Save, "Y") => {
                say!(self, cx, "SYSTEM PARAMETERS SUCCESSFULLY STORED IN FLASH.");
                self.save_and_count(cx);
            }
            (Question::Save, _) => {
                say!(self, cx, "SAVE COMMAND ABORTED.");
                self.state.settings.transmission = self.state.saved.transmission;
            }
            (Question::Exit { to_init }, "Y") => self.exit(cx, to_init, true),
            (Question::Restore { saves }, "Y")
                if self.state.settings.transmission != self.factory.transmission =>
            {
                say!(self, cx, "THE TRANSMISSION CONFIGURATION WILL BE CHANGED TO:");
                self.list_transmission(cx, self.factory.transmission);
                self.ask(cx, Question::RestoreTransmission { saves });
            }
            (Question::Restore { saves } | Question::RestoreTransmission { saves }, "Y") => {
                self.state.settings = self.factory;
                say!(self, cx, "APPLYING FACTORY SETTINGS");
                if saves {
                    say!(self, cx, "FACTORY SETTINGS APPLIED AND SAVED.");
                    self.save_and_count(cx);
                } else {
                    let advice = "TO PERMANENTLY STORE THE SETTINGS, USE THE SAVE OR 'z s' COMMAND.";
                    say!(self, cx, "FACTORY SETTINGS APPLIED. {advice}");
                }
            }
            _ => {}
        }
        pick(answer, "YN").map(|_| ())
    }

    fn save_and_count(&mut self, cx: &mut Context) {
        self.save();
        say!(self, cx, "NUMBER OF SAVES = {}", self.state.saves);
        if self.state.saves > MAX_SAVES {
            say!(self, cx, "{TOO_MANY_SAVES}");
        }
    }

    fn exit(&mut self, cx: &mut Context, to_init: bool, holds: bool) {
        say!(self, cx, "SYSTEM RETURNING TO {} MODE.", if to_init { "INIT" } else { "NORMAL" });
        self.state.mode = Mode::Leaving { to_init };
        match (holds, to_init) {
            (true, _) => cx.after(self.hold_timer, HOLD_TIME),
            (false, true) => cx.reboot_after_replying(),
            (false, false) => self.resume(cx),
        }
    }
}

fn change_g_comp(settings: &mut Settings, parameters: &[&str]) -> Option<()> {
    let frequency = match *parameters {
        [a, b, c, d, ref rest @ ..] if rest.len() < 2 => {
            settings.g_comp = [g_comp([a, b, c, d])?; 3];
            rest.first()
        }
        [x, y, z, a, b, c, d, ref rest @ ..] => {
            for (axis, is_on) in settings.g_comp.iter_mut().zip([x, y, z]) {
                let wanted = g_comp([a, b, c, d])?;
                *axis = if switch(is_on)? { wanted } else { GComp::default() };
            }
            rest.first()
        }
        _ => {
            settings.g_comp = [STANDARD_G_COMPS[pick(parameters.first()?, "0123456789abc")?]; 3];
            settings.g_comp_cutoff = STANDARD_CUTOFF;
            parameters.get(1)
        }
    };
    if let Some(frequency) = frequency {
        settings.g_comp_cutoff = cutoff(frequency)?;
    }
    Some(())
}

fn change_transmission(transmission: &mut Transmission, parameters: &[&str]) -> Option<()> {
    let framing;
    (transmission.bit_rate, framing) = match parameters {
        ["f", rate, framing @ ..] => (bit_rate(rate)?, framing),
        [code, framing @ ..] => (BIT_RATES[pick(code, "0123")?], framing),
        [] => return None,
    };
    match framing {
        [] => {}
        [stop_bits, parity] => {
            transmission.stop_bits = digit(stop_bits, "12")?;
            // This command has 1 for odd and 2 for even, and the configuration datagram the reverse.
            transmission.parity = pick(parity, "021")? as u8;
        }
        _ => return None,
    }
    Some(())
}
