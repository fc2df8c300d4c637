//! Physical quantities as people type them: `"6000 rpm"`, `"1kHz"`, `"50 µs"`, or a bare SI number.

use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;
use core::f64::consts::{PI, TAU};

/// Standard gravity in m/s².
pub const STANDARD_GRAVITY: f64 = 9.806_65;
const DEGREE: f64 = PI / 180.0;
/// 0 °C in kelvin.
pub const ZERO_CELSIUS: f64 = 273.15;

/// A kind of quantity and the units that it may be written in.
#[derive(Debug, PartialEq)]
pub struct Dimension {
    /// Its name in messages, such as "a torque".
    pub name: &'static str,
    /// Each symbol with its size in the SI unit, which comes first.
    units: &'static [(&'static str, f64)],
}

macro_rules! dimensions {
    ($($constant:ident $name:literal: $($symbol:literal = $size:expr),+;)+) => {
        $(
            #[doc = concat!("The dimension of ", $name, ".")]
            pub const $constant: &Dimension = &Dimension { name: $name, units: &[$(($symbol, $size)),+] };
        )+
        /// Every dimension.
        pub const ALL: &[&Dimension] = &[$($constant),+];
    };
}

dimensions! {
    RATIO "a plain number": "" = 1.0, "%" = 0.01;
    TIME "a time": "s" = 1.0, "ms" = 1e-3, "us" = 1e-6, "ns" = 1e-9, "min" = 60.0, "h" = 3600.0,
        "d" = 86_400.0, "sec" = 1.0;
    FREQUENCY "a frequency": "Hz" = 1.0, "kHz" = 1e3, "MHz" = 1e6, "mHz" = 1e-3;
    LENGTH "a length": "m" = 1.0, "km" = 1e3, "cm" = 1e-2, "mm" = 1e-3;
    BIT_RATE "a bit rate": "bit/s" = 1.0, "kbit/s" = 1e3, "Mbit/s" = 1e6, "baud" = 1.0, "kbaud" = 1e3,
        "Mbaud" = 1e6, "bps" = 1.0, "kbps" = 1e3, "Mbps" = 1e6, "k" = 1e3, "M" = 1e6;
    DATA_SIZE "a size": "B" = 1.0, "kB" = 1e3, "MB" = 1e6, "GB" = 1e9, "KiB" = 1024.0, "MiB" = 1_048_576.0,
        "GiB" = 1_073_741_824.0;
    ANGULAR_RATE "an angular rate": "rad/s" = 1.0, "deg/s" = DEGREE, "rpm" = TAU / 60.0,
        "deg/h" = DEGREE / 3600.0, "rev/s" = TAU, "mrad/s" = 1e-3;
    ANGLE "an angle": "rad" = 1.0, "deg" = DEGREE, "arcsec" = DEGREE / 3600.0;
    ANGLE_WALK "an angle random walk": "rad/sqrt(s)" = 1.0, "deg/sqrt(h)" = DEGREE / 60.0;
    ACCELERATION "an acceleration": "m/s^2" = 1.0, "g" = STANDARD_GRAVITY, "mg" = STANDARD_GRAVITY * 1e-3;
    VELOCITY_WALK "a velocity random walk": "m/s/sqrt(s)" = 1.0, "m/s/sqrt(h)" = 1.0 / 60.0;
    INERTIA "a moment of inertia": "kg m^2" = 1.0, "g m^2" = 1e-3, "g cm^2" = 1e-7, "kg mm^2" = 1e-6;
    TORQUE "a torque": "N m" = 1.0, "mN m" = 1e-3, "uN m" = 1e-6;
    MOMENTUM "an angular momentum": "N m s" = 1.0, "mN m s" = 1e-3;
    DAMPING "a torque per speed": "N m s/rad" = 1.0, "uN m s/rad" = 1e-6;
    TORQUE_CONSTANT "a torque per current": "N m/A" = 1.0, "mN m/A" = 1e-3;
    VOLTAGE "a voltage": "V" = 1.0, "mV" = 1e-3, "uV" = 1e-6;
    CURRENT "a current": "A" = 1.0, "mA" = 1e-3;
    RESISTANCE "a resistance": "ohm" = 1.0, "mohm" = 1e-3;
    POWER "a power": "W" = 1.0, "mW" = 1e-3;
    ENERGY "an energy": "J" = 1.0, "Wh" = 3600.0, "kJ" = 1e3;
    MAGNETIC_FIELD "a magnetic field": "T" = 1.0, "uT" = 1e-6, "nT" = 1e-9, "mT" = 1e-3, "gauss" = 1e-4;
    TEMPERATURE "a temperature": "degC" = 1.0, "C" = 1.0, "K" = 1.0;
    AREA "an area": "m^2" = 1.0, "cm^2" = 1e-4, "mm^2" = 1e-6;
    SPEED "a speed": "m/s" = 1.0, "km/s" = 1e3;
    MASS "a mass": "kg" = 1.0, "g" = 1e-3;
    MASS_FLOW "a mass flow": "kg/s" = 1.0, "g/s" = 1e-3, "mg/s" = 1e-6;
    FORCE "a force": "N" = 1.0, "mN" = 1e-3, "uN" = 1e-6;
    IMPULSE "an impulse": "N s" = 1.0, "mN s" = 1e-3;
    PRESSURE "a pressure": "Pa" = 1.0, "kPa" = 1e3, "MPa" = 1e6, "bar" = 1e5;
    PRESSURE_PER_MASS "a pressure per mass": "Pa/kg" = 1.0, "bar/kg" = 1e5;
    DIPOLE "a magnetic dipole": "A m^2" = 1.0, "mA m^2" = 1e-3;
    FLUX "a power per area": "W/m^2" = 1.0;
    HEAT_CAPACITY "a heat capacity": "J/K" = 1.0, "kJ/K" = 1e3;
    CONDUCTANCE "a thermal conductance": "W/K" = 1.0, "mW/K" = 1e-3;
}

/// Why some text is not the quantity that was asked for.
#[derive(Debug, PartialEq)]
pub struct QuantityError {
    /// What is wrong.
    pub cause: String,
    /// What to write instead.
    pub fix: String,
}

impl Dimension {
    /// The dimension whose SI symbol this is.
    pub fn of_symbol(si: &str) -> Option<&'static Self> {
        ALL.iter().copied().find(|dimension| dimension.si() == si)
    }

    /// The SI symbol, in ASCII so that any serial terminal shows it.
    pub fn si(&self) -> &'static str {
        self.units[0].0
    }

    /// Every symbol that [`parse`](Self::parse) takes.
    pub fn symbols(&self) -> impl Iterator<Item = &'static str> {
        self.units.iter().map(|unit| unit.0).filter(|symbol| !symbol.is_empty())
    }

    /// The finite value of `text` in the SI unit.
    pub fn parse(&self, text: &str) -> Result<f64, QuantityError> {
        let text = text.trim();
        let example =
            || format!("write a number, then one of: {}", self.symbols().collect::<Vec<_>>().join(", "));
        let Some((number, symbol)) = split_number(text) else {
            return Err(QuantityError { cause: format!("`{text}` is not {}", self.name), fix: example() });
        };
        if symbol.starts_with(|c: char| c == ',' || c.is_ascii_digit()) {
            return Err(QuantityError {
                cause: format!("the number in `{text}` can be read in more than one way"),
                fix: "use a decimal point and no thousands separator, as in 1500.5".into(),
            });
        }
        let value = match self.unit(symbol) {
            Some(("K", _)) => number - ZERO_CELSIUS,
            Some((_, size)) => number * size,
            None => {
                let cause = match ALL.iter().find(|other| other.unit(symbol).is_some()) {
                    Some(other) => format!("`{text}` is {}, but {} is needed", other.name, self.name),
                    None => format!("`{symbol}` is not a unit of measure for {}", self.name),
                };
                return Err(QuantityError { cause, fix: example() });
            }
        };
        if value.is_finite() {
            Ok(value)
        } else {
            Err(QuantityError { cause: format!("`{text}` is too large"), fix: example() })
        }
    }

    /// Case is ignored where that leaves one reading: `khz` is clear, `mhz` is not.
    fn unit(&self, typed: &str) -> Option<(&'static str, f64)> {
        if typed.is_empty() {
            return Some(self.units[0]);
        }
        let typed = normalize_symbol(typed);
        let units = || self.units.iter().copied();
        units().find(|unit| normalize_symbol(unit.0) == typed).or_else(|| {
            let mut alike = units().filter(|unit| normalize_symbol(unit.0).eq_ignore_ascii_case(&typed));
            alike.next().filter(|_| alike.next().is_none())
        })
    }
}

/// The longest leading number, and what follows it.
fn split_number(text: &str) -> Option<(f64, &str)> {
    let numeric = |c: char| c.is_ascii_digit() || "+-−._eE".contains(c);
    let end = text.find(|c| !numeric(c)).unwrap_or(text.len());
    let digits = text[..end].trim_end_matches(['e', 'E']);
    let number = digits.replace('_', "").replace('−', "-").parse().ok()?;
    Some((number, text[digits.len()..].trim_start()))
}

/// One spelling for `N·m`, `N*m`, `N m` and `Nm`.
fn normalize_symbol(symbol: &str) -> String {
    let mut plain = String::new();
    for c in symbol.chars().filter(|&c| !c.is_whitespace() && !"*·⋅.-^()".contains(c)) {
        match c {
            'µ' | 'μ' => plain.push('u'),
            '²' => plain.push('2'),
            '°' | 'º' => plain.push_str("deg"),
            '√' => plain.push_str("sqrt"),
            'Ω' => plain.push_str("ohm"),
            _ => plain.push(c),
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn reads_what_people_type() {
        for (dimension, text, si) in [
            (ANGULAR_RATE, "6000 rpm", 628.318_530_717_958_6),
            (ANGULAR_RATE, "−180°/s", -PI),
            (FREQUENCY, "1kHz", 1e3),
            (FREQUENCY, " 1 KHZ ", 1e3),
            (TIME, "50\u{a0}µs", 50e-6),
            (TIME, "1e-3", 1e-3),
            (TORQUE, "2 mN·m", 2e-3),
            (INERTIA, "5e-5 kg*m²", 5e-5),
            (BIT_RATE, "500k", 5e5),
            (TEMPERATURE, "300 K", 26.85),
            (TEMPERATURE, "20 °C", 20.0),
            (RATIO, "80%", 0.8),
        ] {
            assert!((dimension.parse(text).unwrap() / si - 1.0).abs() < 1e-12, "{text}");
        }
    }

    #[test]
    fn refuses_to_guess() {
        assert_eq!(
            TIME.parse("5 rpm").unwrap_err().cause,
            "`5 rpm` is an angular rate, but a time is needed"
        );
        for text in ["1,5 Hz", "1 000 Hz", "1 mhz", "nan", "inf", "1e999", "", "Hz"] {
            assert!(FREQUENCY.parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn any_text_is_finite_or_refused(text in "[-−+0-9eE._, ]{0,8}\\PC{0,5}") {
            prop_assert!(ALL.iter().all(|dimension| dimension.parse(&text).map_or(true, f64::is_finite)));
        }
    }
}
