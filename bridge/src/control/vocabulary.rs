//! Checking a typed word against the fields and words that protocols declare.

use flatbridge_engine::{Layout, PortId, UnitId};
use flatbridge_models::suggest::advice;
use flatbridge_models::{Direction, FieldKind, Vocabulary};

use super::ShellError;

/// What the frames of one unit, or of every unit on a port, can say.
pub struct Declared<'a> {
    layout: &'a Layout,
    port: PortId,
    unit: Option<UnitId>,
    direction: Option<Direction>,
    /// One entry for each link and direction. It has `None` if that protocol declares nothing.
    vocabularies: Vec<(UnitId, Option<Vocabulary>)>,
}

impl<'a> Declared<'a> {
    /// Takes `unit` on all of its links, or else all of `port`. With no `direction` it takes both.
    pub fn of(layout: &'a Layout, port: PortId, unit: Option<UnitId>, direction: Option<Direction>) -> Self {
        let links: Vec<_> = match unit {
            Some(unit) => layout.units[unit].links.iter().map(|link| (unit, link)).collect(),
            None => layout.ports[port].endpoints().map(|end| (end.unit, layout.link(end))).collect(),
        };
        let directions = direction.map_or(vec![Direction::ToUnit, Direction::FromUnit], |one| vec![one]);
        let vocabularies = links
            .iter()
            .flat_map(|&(unit, link)| {
                directions.iter().map(move |&way| (unit, link.protocol.vocabulary(way)))
            })
            .collect();
        Self { layout, port, unit, direction, vocabularies }
    }

    /// Whether every protocol declares its words, so that any other word is a mistake.
    pub fn is_complete(&self) -> bool {
        self.vocabularies.iter().all(|(_, vocabulary)| vocabulary.is_some())
    }

    /// Each declared field with its unit, once for each kind that it has.
    pub fn fields(&self) -> impl Iterator<Item = (UnitId, &str, &FieldKind)> {
        self.vocabularies.iter().flat_map(|(unit, vocabulary)| {
            vocabulary.iter().flat_map(Vocabulary::iter).map(|(name, kind)| (*unit, name, kind))
        })
    }

    /// The words that fields can hold, and then the fields' names.
    fn words(&self) -> impl Iterator<Item = &str> {
        let held = self.fields().filter_map(|(.., kind)| match kind {
            FieldKind::Word(word, _) => Some(word.as_str()),
            _ => None,
        });
        held.chain(self.fields().map(|(_, name, _)| name))
    }

    /// Whether `word` is declared, as the name of a field or as a word that one holds.
    pub fn has(&self, word: &str) -> bool {
        self.words().any(|known| known.eq_ignore_ascii_case(word))
    }

    /// Refuses a word that no frame can have. Any word passes if a protocol declares nothing.
    pub fn check_word(&self, word: &str) -> Result<(), ShellError> {
        if self.has(word) || !self.is_complete() {
            return Ok(());
        }
        Err(self.unknown("word or field", word, self.words()))
    }

    /// The error for a `typed` name that is none of `known`.
    pub fn unknown<'k>(&self, what: &str, typed: &str, known: impl Iterator<Item = &'k str>) -> ShellError {
        let Self { layout, port, unit, .. } = *self;
        let source = unit.map_or(&layout.ports[port].name, |unit| &layout.units[unit].name);
        let (way, other_way) = match self.direction {
            Some(Direction::ToUnit) => ("to", "`out`"),
            Some(Direction::FromUnit) => ("from", "`in`"),
            None => ("of", ""),
        };
        let fix = if !self.has(typed) && Self::of(layout, port, unit, None).has(typed) {
            format!("only frames that go {other_way} have it")
        } else {
            advice(typed, distinct(known))
        };
        ShellError::usage(format!("no frame {way} `{source}` has the {what} `{typed}`; {fix}"))
    }
}

/// The first of each of `items`, in their order.
pub fn distinct<T: Copy + Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = std::collections::BTreeSet::new();
    items.filter(|&item| seen.insert(item)).collect()
}
