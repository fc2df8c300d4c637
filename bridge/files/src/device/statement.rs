//! What a device does: the statements of a `do`, and their parser.

use std::ops::Range;

use flatbridge_models::suggest::advice;

use super::buffer::BufferKind;
use super::expression::Expression;
use super::grammar::{MAX_EXPRESSION_LEN, Scope};
use super::scanner::{ParseError, Parsed, Scanner, parse_error};

/// As much of the text as the engine keeps.
const MAX_UNMODELLED_LEN: usize = 48;

pub struct Statement {
    pub guard: Option<Expression>,
    pub action: Action,
}

pub enum Action {
    Set { targets: Range<usize>, index: Expression, value: Expression },
    Store { buffer: usize, place: Expression, value: Expression },
    Push { buffer: usize, value: Expression },
    Pop { buffer: usize, count: Expression },
    Clear(usize),
    Unmodelled(String),
    Defaults,
    Reboot,
}

impl Scope {
    /// `[if CONDITION:] ACTION`.
    pub fn statement(&mut self, text: &str) -> Parsed<Statement> {
        let (mut scanner, mut guard) = (Scanner::new(text), None);
        if text.len() <= MAX_EXPRESSION_LEN && scanner.eat("if") {
            guard = Some(self.conditional(&mut scanner)?);
            scanner.expect(":")?;
        }
        let action = match scanner.name().filter(|_| text.len() <= MAX_EXPRESSION_LEN) {
            Some(word) if scanner.rest().is_empty() && word.eq_ignore_ascii_case("reboot") => Action::Reboot,
            Some(word) if scanner.rest().is_empty() && word.eq_ignore_ascii_case("defaults") => {
                Action::Defaults
            }
            Some(name) if scanner.eat("(") => self.procedure(&name.to_lowercase(), &mut scanner)?,
            Some(name) => self.assignment(name, &mut scanner)?,
            None => return scanner.unexpected("write `SIGNAL = VALUE`, `reboot` or `defaults`"),
        };
        Ok(Statement { guard, action })
    }

    fn assignment(&mut self, name: &str, scanner: &mut Scanner) -> Parsed<Action> {
        let (targets, index) = match (self.description.array(name), self.description.find(name)) {
            (Some(parts), _) => (parts.clone(), self.subscript(scanner, parts.len())?),
            (_, Some(signal)) => (signal..signal + 1, Expression::Number(0.0)),
            _ if self.description.buffer(name).is_some() => {
                let buffer = self.buffer(name, true)?;
                let place = self.subscript(scanner, self.description.buffers[buffer].size)?;
                scanner.expect("=")?;
                return Ok(Action::Store { buffer, place, value: self.expression(scanner.rest(), None)? });
            }
            _ => return Err(self.unknown(name)),
        };
        scanner.expect("=")?;
        for target in targets.clone() {
            self.description.mark_written(target)?;
        }
        let kind = self.description.variables[targets.start].kind.clone();
        Ok(Action::Set { targets, index, value: self.expression(scanner.rest(), Some(kind))? })
    }

    fn procedure(&mut self, name: &str, scanner: &mut Scanner) -> Parsed<Action> {
        let action = match name {
            "unmodelled" => match scanner.quoted() {
                Some(what) if (1..=MAX_UNMODELLED_LEN).contains(&what.len()) => {
                    Action::Unmodelled(what.replace(char::is_control, " "))
                }
                _ => {
                    let fix =
                        format!("write it like unmodelled('self-test'), in up to {MAX_UNMODELLED_LEN} bytes");
                    return parse_error("this does not say what is left out", fix);
                }
            },
            "clear" => Action::Clear(self.buffer(scanner.name().unwrap_or_default(), true)?),
            "push" | "pop" => {
                let buffer = self.buffer(scanner.name().unwrap_or_default(), true)?;
                if self.description.buffers[buffer].kind == BufferKind::Memory {
                    return parse_error(format!("a memory has no end to {name} at"), "use a queue or a file");
                }
                scanner.expect(",")?;
                let value = self.conditional(scanner)?;
                if name == "push" {
                    Action::Push { buffer, value }
                } else {
                    Action::Pop { buffer, count: value }
                }
            }
            _ => {
                let fix = advice(name, ["push", "pop", "clear", "unmodelled"]);
                return parse_error(format!("there is no statement `{name}`"), fix);
            }
        };
        scanner.expect(")")?;
        scanner.finish("give each statement a text of its own").map(|()| action)
    }

    /// Finds a buffer, and notes whether the device changes it.
    pub fn buffer(&mut self, name: &str, is_written: bool) -> Parsed<usize> {
        let buffers = &self.description.buffers;
        let buffer = self.description.buffer(name).ok_or_else(|| {
            let fix = match buffers.is_empty() {
                true => "add it under [buffers]".into(),
                false => advice(name, buffers.iter().map(|buffer| &*buffer.name)),
            };
            ParseError::new(format!("there is no buffer `{name}`"), fix)
        })?;
        self.description.buffers[buffer].is_written |= is_written;
        Ok(buffer)
    }
}
