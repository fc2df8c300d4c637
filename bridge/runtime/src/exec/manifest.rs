//! What a flight computer has, as a program on it sees that.

use std::path::PathBuf;

use flatbridge_engine::PortId;
use flatbridge_models::SignalId;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub devices: Vec<Device>,
    pub files: Vec<File>,
    /// The signal that sets the calendar clock.
    pub utc: Option<SignalId>,
    pub is_in_lockstep: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Device {
    pub port: PortId,
    pub port_name: String,
    pub appearance: Appearance,
}

/// What a port's `appears_as` says, with the settings that its Linux driver would show.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Appearance {
    I2c { bus: u32 },
    Spi { bus: u32, chip_selects: Vec<u8>, mode: u8, clock: u32 },
    Line { chip: u32, offset: u32, name: String, wiring: LineWiring },
    Can { interface: String, bit_rate: u32, data_bit_rate: Option<u32> },
    Serial { path: PathBuf, baud: u32 },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LineWiring {
    pub is_driven_by_bench: bool,
    pub active_low: bool,
    pub open_drain: bool,
    /// The level to which a resistor pulls it.
    pub pull: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct File {
    pub path: PathBuf,
    pub text: FileText,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum FileText {
    Fixed(String),
    /// `(value - offset) / scale`, with so many decimal places, and kept within the limits.
    Number {
        signal: SignalId,
        scale: f64,
        offset: f64,
        places: usize,
        limits: [f64; 2],
    },
    Word {
        signal: SignalId,
        words: Vec<String>,
    },
}
