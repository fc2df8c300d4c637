//! What the pins did, as a logic analyser would keep it.

use std::fmt::Write;

/// Each time at which the levels changed, with a bit for each pin that was then high.
#[derive(Default)]
pub struct Waveform(Vec<(u64, u32)>);

impl Waveform {
    pub fn note(&mut self, time: u64, levels: u32) {
        self.0.pop_if(|last| last.0 == time);
        if self.0.last().is_none_or(|last| last.1 != levels) {
            self.0.push((time, levels));
        }
    }

    /// The times at which a pin went high, or low.
    pub fn edges(&self, pin: u8, to_high: bool) -> Vec<u64> {
        let is_there = |levels: u32| (levels >> pin & 1 == 1) == to_high;
        self.0
            .windows(2)
            .filter(|pair| !is_there(pair[0].1) && is_there(pair[1].1))
            .map(|pair| pair[1].0)
            .collect()
    }

    /// These pins as a value change dump, under these names.
    pub fn vcd(&self, pins: &[(u8, &str)]) -> String {
        let mut text = String::from("$timescale 1 ns $end\n");
        for (pin, name) in pins {
            writeln!(text, "$var wire 1 p{pin} {name} $end").unwrap();
        }
        text += "$enddefinitions $end\n";
        for &(time, levels) in &self.0 {
            writeln!(text, "#{time}").unwrap();
            for (pin, _) in pins {
                writeln!(text, "{}p{pin}", levels >> pin & 1).unwrap();
            }
        }
        text + &format!("#{}\n", self.0.last().map_or(0, |last| last.0 + 1000))
    }
}
