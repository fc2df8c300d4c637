//! The words, numbers, units and bytes that a device file's texts are made of.

use std::ops::RangeInclusive;

use flatbridge_models::quantity::ALL as DIMENSIONS;

const MAX_UNIT_LEN: usize = 16;

/// An error's cause and its fix. The caller adds the position.
#[derive(Debug)]
pub struct ParseError {
    pub cause: String,
    pub fix: String,
}

impl ParseError {
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: fix.into() }
    }
}

pub type Parsed<T> = Result<T, ParseError>;

pub fn parse_error<T>(cause: impl Into<String>, fix: impl Into<String>) -> Parsed<T> {
    Err(ParseError::new(cause, fix))
}

/// A unit of measure. A value in it is `value * size + zero` in the unit `si`.
#[derive(Clone, Debug, PartialEq)]
pub struct Measure {
    pub si: String,
    pub size: f64,
    pub zero: f64,
}

impl Measure {
    /// A unit that is never converted, such as dBm.
    pub fn own(symbol: &str) -> Self {
        Self { si: symbol.into(), size: 1.0, zero: 0.0 }
    }

    /// Looks up a unit, case-sensitively so that `MW` is not `mW`. `wanted` decides a symbol with two meanings, like
    /// `g`.
    pub fn known(typed: &str, wanted: &str) -> Option<Self> {
        let plain = |symbol: &str| {
            let spellings = [
                ("µ", "u"),
                ("μ", "u"),
                ("°", "deg"),
                ("²", "2"),
                ("Ω", "ohm"),
                ("Ohm", "ohm"),
                ("RPM", "rpm"),
            ];
            spellings
                .iter()
                .fold(symbol.replace([' ', '^', '·'], ""), |text, (from, to)| text.replace(from, to))
        };
        let typed = plain(typed);
        let found = DIMENSIONS.iter().filter_map(|dimension| {
            let symbol = dimension.symbols().find(|symbol| plain(symbol) == typed)?;
            let [zero, one] = [0, 1].map(|number| dimension.parse(&format!("{number} {symbol}")).ok());
            Some(Self { si: dimension.si().into(), size: if zero? == 0.0 { one? } else { 1.0 }, zero: zero? })
        });
        let mut found: Vec<Self> = found.collect();
        if found.len() > 1 {
            found.retain(|measure| measure.si == wanted);
        }
        found.pop()
    }
}

#[derive(Clone, Copy)]
pub struct Scanner<'a>(&'a str);

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '.'
}

impl<'a> Scanner<'a> {
    pub fn new(text: &'a str) -> Self {
        Self(text.trim())
    }

    pub fn rest(&self) -> &'a str {
        self.0
    }

    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.0.split_at(length);
        self.0 = rest.trim_start();
        taken
    }

    /// Consumes `token` if it is next: an operator, or a whole word in any case.
    pub fn eat(&mut self, token: &str) -> bool {
        let is_next = self.0.split_at_checked(token.len()).is_some_and(|(front, rest)| {
            front.eq_ignore_ascii_case(token)
                && !(token.ends_with(is_name_char) && rest.starts_with(is_name_char))
        });
        self.take(if is_next { token.len() } else { 0 });
        is_next
    }

    /// Parses `FIRST..LAST`. Without one, the range is from zero to `max`.
    pub fn range(&mut self, max: u64) -> Parsed<RangeInclusive<u64>> {
        let Some(first) = self.integer() else { return Ok(0..=max) };
        let last = self.0.starts_with("..").then(|| self.take(2)).and_then(|_| self.integer());
        match last.filter(|last| (first..=max).contains(last)) {
            Some(last) => Ok(first..=last),
            None => parse_error(
                "it cannot count like that",
                format!("write its first and last value, within 0..{max}"),
            ),
        }
    }

    pub fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.eat(token) { Ok(()) } else { self.unexpected(format!("put `{token}` there")) }
    }

    pub fn finish(&self, fix: &str) -> Parsed<()> {
        if self.0.is_empty() { Ok(()) } else { self.unexpected(fix) }
    }

    pub fn unexpected<T>(&self, fix: impl Into<String>) -> Parsed<T> {
        match self.0 {
            "" => parse_error("it ends too soon", fix),
            rest => {
                parse_error(format!("`{}` cannot be read", rest.chars().take(30).collect::<String>()), fix)
            }
        }
    }

    /// Parses a name. One that contains a `-` goes between backticks.
    pub fn name(&mut self) -> Option<&'a str> {
        let length = self.0.find(|c| !is_name_char(c)).unwrap_or(self.0.len());
        let is_name = self.0.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        is_name.then(|| self.take(length)).or_else(|| self.between('`', '`'))
    }

    pub fn quoted(&mut self) -> Option<&'a str> {
        self.between('\'', '\'').or_else(|| self.between('"', '"'))
    }

    pub fn between(&mut self, open: char, close: char) -> Option<&'a str> {
        let inside = self.0.strip_prefix(open)?.split_once(close)?.0;
        self.take(inside.len() + 2);
        Some(inside)
    }

    /// Parses an integer in decimal, `0x` or `0b` form.
    pub fn integer(&mut self) -> Option<u64> {
        let prefix = self.0.get(..2).unwrap_or_default().to_ascii_lowercase();
        let (skip, radix) = match prefix.as_str() {
            "0x" => (2, 16),
            "0b" => (2, 2),
            _ => (0, 10),
        };
        let digits = self.0[skip..].split(|c: char| !c.is_digit(radix) && c != '_').next()?;
        let number =
            u64::from_str_radix(&digits.replace('_', ""), radix).ok().filter(|_| !digits.starts_with('_'))?;
        self.take(skip + digits.len());
        Some(number)
    }

    pub fn number(&mut self) -> Option<f64> {
        if ["0x", "0X", "0b", "0B"].iter().any(|prefix| self.0.starts_with(prefix)) {
            return self.integer().map(|number| number as f64);
        }
        if !self.0.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
            return None;
        }
        let longest = self.0.bytes().take(40).take_while(|byte| b"0123456789._eE+-".contains(byte)).count();
        let read = |length: usize| Some((self.0[..length].replace('_', "").parse::<f64>().ok()?, length));
        let (number, length) = (1..=longest).rev().find_map(read).filter(|found| found.0.is_finite())?;
        self.take(length);
        Some(number)
    }

    /// Parses the unit after a number, if there is one. `own` lists the units that the file has declared.
    pub fn measure(&mut self, wanted: &str, own: &[String]) -> Option<Measure> {
        let is_remainder = |rest: &str| rest.trim_start().starts_with(|c: char| is_name_char(c) || c == '(');
        if !self.0.starts_with(|c: char| c.is_alphabetic() || "%°".contains(c)) {
            return None;
        }
        let (measure, length) = (1..=MAX_UNIT_LEN).rev().find_map(|length| {
            let (symbol, rest) = self.0.split_at_checked(length)?;
            if rest.starts_with(is_name_char) || (symbol.starts_with('%') && is_remainder(rest)) {
                return None;
            }
            let own = own.iter().find(|own| *own == symbol).map(|own| Measure::own(own));
            Some((own.or_else(|| Measure::known(symbol, wanted))?, length))
        })?;
        self.take(length);
        Some(measure)
    }
}

/// What follows the number that `text` begins with.
pub fn after_number(text: &str) -> Option<Scanner<'_>> {
    let mut scanner = Scanner::new(text);
    _ = scanner.eat("-") || scanner.eat("+");
    scanner.number().map(|_| scanner)
}

/// The unit of a text that is only a number and a unit.
pub fn lone_measure(text: &str, wanted: &str, own: &[String]) -> Option<Measure> {
    let mut scanner = after_number(text)?;
    scanner.measure(wanted, own).filter(|_| scanner.0.is_empty())
}

/// Pairs of hexadecimal digits and quoted text, in any mix. `??` is any byte.
pub fn byte_pattern(text: &str) -> Option<Vec<Option<u8>>> {
    let (mut scanner, mut bytes) = (Scanner::new(text), Vec::new());
    while !scanner.0.is_empty() {
        if let Some(quoted) = scanner.quoted() {
            bytes.extend(quoted.bytes().map(Some));
        } else if scanner.eat("??") {
            bytes.push(None);
        } else if !scanner.eat(",") {
            let skip = if scanner.0.starts_with("0x") { 2 } else { 0 };
            let pair =
                scanner.0.get(skip..skip + 2).filter(|pair| pair.bytes().all(|c| c.is_ascii_hexdigit()))?;
            bytes.push(u8::from_str_radix(pair, 16).ok());
            scanner.take(skip + 2);
        }
    }
    Some(bytes)
}

pub fn bytes(text: &str) -> Parsed<Vec<u8>> {
    match byte_pattern(text).and_then(|pattern| pattern.into_iter().collect()) {
        Some(bytes) => Ok(bytes),
        None => {
            parse_error(format!("`{text}` is not bytes"), "write them like \"AA 55\", and text like \"'OK'\"")
        }
    }
}
