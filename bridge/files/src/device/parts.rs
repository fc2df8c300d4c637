//! The device files that are built in, from `models/parts`.

use flatbridge_models::ModelType;

use crate::Source;

pub struct Part {
    pub name: &'static str,
    pub text: &'static str,
    /// It goes up when an edit of the file would give other bytes, or moves a timer or a rule.
    version: u32,
}

macro_rules! parts {
    ($($name:literal $version:literal,)+) => {
        pub const ALL: &[Part] = &[$(Part {
            name: $name,
            text: include_str!(concat!("../../../../models/parts/", $name, ".toml")),
            version: $version,
        }),+];
    };
}

parts! {
    "drv2605" 1,
    "ds3231" 1,
    "fm24cl64b" 1,
    "ina219" 1,
    "isis-ants" 1,
    "lis2mdl" 1,
    "lsm6dso" 1,
    "max7310" 1,
    "mb85rs64v" 1,
    "mcp23017" 1,
    "mcp9808" 1,
    "rv3028" 1,
    "tca9548a" 1,
    "tmp112" 1,
    "veml6031" 1,
    "veml7700" 1,
}

pub fn find(name: &str) -> Option<&'static Part> {
    ALL.iter().find(|part| part.name.eq_ignore_ascii_case(name))
}

impl Part {
    pub fn source(&self) -> Source {
        Source::new(format!("{}.toml", self.name), self.text)
    }

    /// Compiles it, so that only the parts that a bench uses cost any time.
    pub fn model(&self) -> ModelType {
        super::file::load(&self.source(), self.name, Some(self.version)).expect("the tests check every part")
    }
}

/// Adds the built-in parts to `registry`, apart from any whose name it has already.
pub fn add_parts(registry: &mut flatbridge_models::Registry) {
    for part in ALL {
        if registry.find(part.name).is_none() {
            registry.insert(part.model());
        }
    }
}
