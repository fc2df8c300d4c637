//! Reads the sections of an EDS or DCF into a dictionary.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::dictionary::{DataType, Dictionary, Entry, Literal, Number};
use super::ini::{self, Section, Sections, Value};
use super::literal;
use super::names::{Names, is_structure};
use crate::device::scanner::ParseError;
use crate::{Diagnostics, FileError, Source};

const MAX_ENTRIES: usize = 8192;
/// For all defaults together, since a compact array repeats its own.
const MAX_DEFAULTS_LEN: usize = 1 << 20;

/// Object types.
const DOMAIN: usize = 2;
const VAR: usize = 7;
const ARRAY: usize = 8;
const RECORD: usize = 9;

/// The sections of each object: its own under `None`, and then those of its subindices.
type Objects<'a> = BTreeMap<u16, BTreeMap<Option<u8>, &'a Section<'a>>>;

struct Parser<'a> {
    sections: &'a Sections<'a>,
    report: Diagnostics<'a>,
    dictionary: Dictionary,
    names: Names,
    defaults_len: usize,
}

pub fn parse(source: &Source) -> Result<Dictionary, FileError> {
    let mut report = Diagnostics::new(source);
    let sections = &ini::parse(&source.text, &mut report);
    report.checkpoint()?;
    let mut parser = Parser {
        sections,
        report,
        dictionary: Dictionary::default(),
        names: Names::of_objects(),
        defaults_len: 0,
    };
    let objects = parser.group_objects();
    parser.check_lists(&objects);
    parser.read_head();
    for (&index, sections) in &objects {
        parser.read_object(index, sections);
        if parser.is_full() {
            let span = sections.values().next().map(|section| section.span.clone()).unwrap_or_default();
            let cause = format!("the file has more than {MAX_ENTRIES} entries, or 1 MiB of default values");
            parser.report.add(span, cause, "remove the objects that the bench does not need");
            break;
        }
    }
    if parser.dictionary.entries.is_empty() && parser.report.count() == 0 {
        parser.report.add(
            0..0,
            "the file has no objects",
            "name an EDS or DCF, with sections such as [1000]",
        );
    }
    parser.report.checkpoint().map(|()| parser.dictionary)
}

impl<'a> Parser<'a> {
    fn is_full(&self) -> bool {
        self.dictionary.entries.len() > MAX_ENTRIES || self.defaults_len > MAX_DEFAULTS_LEN
    }

    fn group_objects(&mut self) -> Objects<'a> {
        let mut objects = Objects::new();
        for (name, section) in self.sections {
            let name = name.strip_prefix("0x").unwrap_or(name);
            let (index, sub) = name.split_once("sub").map_or((name, None), |(index, sub)| (index, Some(sub)));
            if index.is_empty() || !index.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                continue;
            }
            let sub = sub.map(|sub| u8::from_str_radix(sub, 16)).transpose();
            let (Ok(index), Ok(sub)) = (u16::from_str_radix(index, 16), sub) else {
                let fix = "write both in hexadecimal, up to [FFFFsubFF]";
                self.report.add(section.span.clone(), "this is no index and subindex", fix);
                continue;
            };
            if objects.entry(index).or_default().insert(sub, section).is_some() {
                self.report.add(section.span.clone(), "this entry is here twice", "remove one");
            }
        }
        objects
    }

    /// An object that is listed but missing shows that the file was cut short.
    fn check_lists(&mut self, objects: &Objects) {
        let lists = ["mandatoryobjects", "optionalobjects", "manufacturerobjects"];
        let keys = lists.iter().filter_map(|list| self.sections.get(*list)).flat_map(|list| &list.keys);
        for (_, value) in keys.filter(|(key, value)| *key != "supportedobjects" && !value.word().is_empty()) {
            if let Some(index) = self.integer(value, 0..=0xFFFF)
                && !objects.contains_key(&(index as u16))
            {
                let cause = format!("object 0x{index:04X} is listed, but has no section");
                self.report.add(value.span.clone(), cause, format!("add [{index:04X}], or remove this line"));
            }
        }
    }

    fn read_head(&mut self) {
        let sections = self.sections;
        let get = |section: &str, key| sections.get(section).and_then(|section| section.get(key));
        // The standard spells it with one m, and some tools with two.
        let node = get("devicecomissioning", "NodeID").or(get("devicecommissioning", "NodeID"));
        // 0 and 255 mark a node that is not configured.
        let node = node.filter(|value| !matches!(literal::integer(value.word()), Some(0 | 255)));
        self.dictionary.node = node.and_then(|value| self.integer(value, 1..=127)).map(|node| node as u8);
        for (section, key, what) in [
            ("deviceinfo", "CompactPDO", "a PDO with no sections of its own is left out"),
            ("deviceinfo", "LSS_Supported", "LSS is not played"),
            ("deviceinfo", "DynamicChannelsSupported", "dynamic channels are left out"),
            ("supportedmodules", "NrOfEntries", "the objects of modules are left out"),
        ] {
            if get(section, key).is_some_and(|value| literal::integer(value.word()) != Some(0)) {
                self.dictionary.notes.push(format!("{key}: {what}"));
            }
        }
    }

    fn integer(&mut self, value: &Value, range: RangeInclusive<usize>) -> Option<usize> {
        let number = literal::integer(value.word()).and_then(|number| number.try_into().ok());
        number.filter(|number| range.contains(number)).or_else(|| {
            let fix = format!("use a whole number from {} to {}", range.start(), range.end());
            self.report.add(value.span.clone(), format!("this cannot be `{}`", value.word()), fix);
            None
        })
    }

    fn integer_at(&mut self, section: &Section, key: &str, max: usize) -> Option<usize> {
        self.integer(section.get(key)?, 0..=max)
    }

    fn read_object(&mut self, index: u16, sections: &BTreeMap<Option<u8>, &Section>) {
        let members: Vec<_> = sections.iter().filter_map(|(&sub, &section)| Some((sub?, section))).collect();
        let Some(head) = sections.get(&None) else {
            let (cause, fix) =
                ("this subindex has no object", format!("add [{index:04X}] with ObjectType=0x9"));
            return self.report.add(members[0].1.span.clone(), cause, fix);
        };
        let compact = self.integer_at(head, "CompactSubObj", 254).unwrap_or(0) as u8;
        let implied = if members.is_empty() && compact == 0 { VAR } else { RECORD };
        let object_type = self.integer_at(head, "ObjectType", RECORD).unwrap_or(implied);
        if index < 0x1000 || !matches!(object_type, DOMAIN | VAR | ARRAY | RECORD) {
            return self
                .dictionary
                .notes
                .push(format!("0x{index:04X} is left out: it defines a type, or is empty"));
        }
        let name = self.names.object(index, parameter_name(head));
        match (object_type, members.first()) {
            (DOMAIN | VAR, None) if compact == 0 => {
                let name = if is_structure(index) { String::new() } else { name };
                if let Some(entry) = self.read_entry(head, index, object_type == DOMAIN) {
                    self.add(Entry { name, ..entry });
                }
            }
            (DOMAIN | VAR, _) => self.report.add(
                head.span.clone(),
                "a variable has no subindices",
                "give it ObjectType=0x8 or 0x9",
            ),
            (_, None) if compact > 0 => _ = self.read_compact(head, index, compact, &name),
            (_, Some((_, member))) if compact > 0 => {
                let cause = "an object with CompactSubObj has no sections for its subindices";
                self.report.add(member.span.clone(), cause, "remove the one or the other");
            }
            _ => self.read_members(head, index, &members, &name),
        }
    }

    fn read_members(&mut self, head: &Section, index: u16, members: &[(u8, &Section)], object: &str) {
        let (found, mut names) = (members.len(), Names::default());
        if let Some(stated) = self.integer_at(head, "SubNumber", 256).filter(|&stated| stated > found) {
            self.dictionary
                .notes
                .push(format!("0x{index:04X} has SubNumber={stated}, but only {found} subindices"));
        }
        for &(sub, section) in members {
            if let Some(entry) = self.read_entry(section, index, false) {
                self.add(Entry {
                    sub,
                    name: names.member(object, index, sub, parameter_name(section)),
                    ..entry
                });
            }
        }
    }

    /// An array whose members all follow `head`, but for the names and values in two sections of their own.
    fn read_compact(&mut self, head: &Section, index: u16, count: u8, object: &str) -> Option<()> {
        let (template, mut names) = (self.read_entry(head, index, false)?, Names::default());
        let [written_names, values] = ["name", "value"].map(|kind| self.by_subindex(index, kind, count));
        self.add(Entry {
            data_type: DataType::UNSIGNED8,
            is_readable: true,
            is_writable: false,
            is_mappable: false,
            default: Literal { number: Number { raw: count.into(), adds_node: false }, bytes: Vec::new() },
            low_limit: None,
            high_limit: None,
            ..template.clone()
        });
        for sub in 1..=count {
            let name = names.member(object, index, sub, written_names.get(&sub).map_or("", |name| name.text));
            let value = values.get(&sub).and_then(|value| self.literal(value, template.data_type));
            let mut entry = Entry { sub, name, ..template.clone() };
            entry.default = value.unwrap_or(entry.default);
            self.add(entry);
        }
        Some(())
    }

    fn by_subindex(&mut self, index: u16, kind: &str, count: u8) -> BTreeMap<u8, Value<'a>> {
        let keys =
            self.sections.get(&format!("{index:04x}{kind}")).into_iter().flat_map(|section| &section.keys);
        let place = |(key, value): (&String, &Value<'a>)| {
            let sub = self.integer(&Value { text: key, span: value.span.clone() }, 1..=count.into())?;
            Some((sub as u8, value.clone()))
        };
        keys.filter(|(key, value)| *key != "nrofentries" && !value.text.is_empty())
            .filter_map(place)
            .collect()
    }

    fn add(&mut self, entry: Entry) {
        self.defaults_len += entry.default.bytes.len();
        self.dictionary.entries.push(entry);
    }

    fn literal(&mut self, value: &Value, data_type: DataType) -> Option<Literal> {
        let parsed = literal::parse(value.text, data_type);
        parsed.map_err(|ParseError { cause, fix }| self.report.add(value.span.clone(), cause, fix)).ok()
    }

    /// Reads a key that must be there, and have one of the meanings that `fix` lists.
    fn required<T>(
        &mut self,
        section: &Section,
        key: &str,
        fix: &str,
        read: fn(&str) -> Option<T>,
    ) -> Option<T> {
        let Some(value) = section.get(key) else {
            self.report.add(
                section.span.clone(),
                format!("`{key}` is missing"),
                format!("add it, with {fix}"),
            );
            return None;
        };
        read(&value.word().to_ascii_lowercase()).or_else(|| {
            let cause = format!("`{key}` cannot be `{}`", value.word());
            self.report.add(value.span.clone(), cause, format!("use {fix}"));
            None
        })
    }

    /// The entry at subindex 0, with no name.
    fn read_entry(&mut self, section: &Section, index: u16, is_domain: bool) -> Option<Entry> {
        let data_type = match section.get("DataType") {
            None if is_domain => Some(DataType::Octets),
            _ => self.required(
                section,
                "DataType",
                "a basic type of CiA 301, such as 0x0007 for UNSIGNED32",
                |word| DataType::from_code(literal::integer(word)?.try_into().ok()?),
            ),
        };
        let access = match section.get("AccessType") {
            None if is_domain => Some((true, true)),
            _ => self.required(section, "AccessType", "ro, wo, rw, rwr, rww or const", |word| match word {
                "ro" | "const" => Some((true, false)),
                "wo" => Some((false, true)),
                "rw" | "rwr" | "rww" => Some((true, true)),
                _ => None,
            }),
        };
        let (data_type, (is_readable, is_writable)) = (data_type?, access?);
        if section.get("UploadFile").or(section.get("DownloadFile")).is_some() {
            self.dictionary.notes.push(format!("0x{index:04X}: its UploadFile or DownloadFile is not used"));
        }
        let default = section.get("ParameterValue").or(section.get("DefaultValue"));
        let [low_limit, high_limit] = ["LowLimit", "HighLimit"].map(|key| {
            let value =
                section.get(key).filter(|value| data_type.bits().is_some() && !value.word().is_empty())?;
            Some(self.literal(value, data_type)?.number)
        });
        Some(Entry {
            index,
            sub: 0,
            name: String::new(),
            about: about(section),
            data_type,
            is_readable,
            is_writable,
            is_mappable: self.integer_at(section, "PDOMapping", 1) == Some(1),
            default: default.and_then(|value| self.literal(value, data_type)).unwrap_or_default(),
            low_limit,
            high_limit,
        })
    }
}

fn parameter_name<'a>(section: &Section<'a>) -> &'a str {
    section.get("ParameterName").map_or("", |name| name.text)
}

fn about(section: &Section) -> String {
    let parts = [("Description", ", "), ("Factor", ", times "), ("Unit", ", in ")];
    let parts = parts.iter().filter_map(|(key, lead)| Some([*lead, section.get(key)?.text]));
    crate::text::printable(&parts.flatten().flat_map(str::chars).take(200).collect::<String>())
}

#[cfg(test)]
mod tests;
