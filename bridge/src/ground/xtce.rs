//! The dictionary of the telemetry and command packets, in XTCE 1.2.

use std::collections::HashSet;
use std::io;

use flatbridge_engine::Layout;
use flatbridge_models::{SignalKind, SignalSpec};
use quick_xml::events::BytesText;

use super::GroundConfig;
use super::packets::{OUTCOME_KIND, Outcome, TEXT_BYTES, groups};
use crate::token::TOKEN_BYTES;
use crate::xml::{XmlWriter, document, legal};

const NAMESPACE: &str = "http://www.omg.org/spec/XTCE/20180204";
const ROOT_CONTAINER: &str = "CCSDSPacket";
const OWN_CONTAINER: &str = "flatbridge_packet";
const HEADER_FIELDS: [(&str, usize); 7] = [
    ("ccsds_version", 3),
    ("ccsds_type", 1),
    ("ccsds_secondary_header", 1),
    ("ccsds_apid", 11),
    ("ccsds_sequence_flags", 2),
    ("ccsds_sequence_count", 14),
    ("ccsds_length", 16),
];

/// A command's primary header is three arguments with initial values, since OpenC3 ignores a `FixedValueEntry`.
const COMMAND_HEADER: [&str; 3] = ["packet_identity", "packet_sequence", "packet_length"];

enum ParameterType {
    Unsigned { bits: usize },
    Boolean,
    Enumerated(Vec<String>),
    Integer { unit: String },
    Float { unit: String },
    Text,
}

struct Parameter {
    name: String,
    doc: String,
    kind: ParameterType,
}

/// The container that another extends, and the parameter values for which it does.
type Base = (&'static str, Vec<(&'static str, u16)>);

struct Container {
    name: String,
    is_abstract: bool,
    parameters: Vec<Parameter>,
    base: Option<Base>,
}

#[derive(Default)]
struct Telemetry {
    containers: Vec<Container>,
    names: HashSet<String>,
}

impl Parameter {
    fn new(name: &str, doc: &str, kind: ParameterType) -> Self {
        Self { name: name.into(), doc: legal(doc), kind }
    }

    fn of_signal(spec: &SignalSpec) -> Self {
        let kind = match &spec.kind {
            SignalKind::Bool => ParameterType::Boolean,
            SignalKind::Choice(words) => ParameterType::Enumerated(words.clone()),
            SignalKind::Integer => ParameterType::Integer { unit: spec.unit.clone() },
            _ => ParameterType::Float { unit: spec.unit.clone() },
        };
        Self::new(&spec.name, &format!("{}: {}", spec.name, spec.doc), kind)
    }
}

impl Telemetry {
    fn of(layout: &Layout, config: &GroundConfig) -> Self {
        let unsigned = |name, bits, doc| Parameter::new(name, doc, ParameterType::Unsigned { bits });
        let of_kind = |kind| Some((OWN_CONTAINER, vec![("packet_kind", kind)]));
        let mut telemetry = Self::default();
        let header = HEADER_FIELDS.map(|(name, bits)| unsigned(name, bits, "Of the primary header"));
        telemetry.add(ROOT_CONTAINER, header.into(), None);
        let common = vec![
            unsigned("packet_kind", 16, "Which packet this is"),
            Parameter::of_signal(&SignalSpec::new(
                "bench_time",
                SignalKind::Real,
                "s",
                "Since the bench began",
            )),
        ];
        telemetry.add(
            OWN_CONTAINER,
            common,
            Some((ROOT_CONTAINER, vec![("ccsds_apid", config.apid), ("ccsds_type", 0)])),
        );
        let outcomes = ParameterType::Enumerated(Outcome::NAMES.map(String::from).into());
        let outcome = vec![
            unsigned("command_sequence_count", 16, "Of the command that this answers"),
            Parameter::new("command_outcome", "What became of it", outcomes),
            Parameter::new("command_reply", "The start of its reply", ParameterType::Text),
        ];
        telemetry.add("command_packet", outcome, of_kind(OUTCOME_KIND));
        for (kind, (unit, signals)) in (1..).zip(groups(layout, &config.signals)) {
            let parameters = signals.iter().map(|id| Parameter::of_signal(&layout.signals[id.0]));
            telemetry.add(&format!("{unit}_packet"), parameters.collect(), of_kind(kind));
        }
        telemetry
    }

    fn add(&mut self, name: &str, mut parameters: Vec<Parameter>, base: Option<Base>) {
        for parameter in &mut parameters {
            parameter.name = self.unique(&parameter.name);
        }
        let (is_abstract, name) = ([ROOT_CONTAINER, OWN_CONTAINER].contains(&name), self.unique(name));
        self.containers.push(Container { name, is_abstract, parameters, base });
    }

    /// XTCE allows no dot in a name. Two names may clash once dots are underscores, so the later gets a number.
    fn unique(&mut self, wanted: &str) -> String {
        let plain = wanted.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let mut candidates =
            (1..).map(|count| if count == 1 { plain.clone() } else { format!("{plain}_{count}") });
        candidates.find(|name| self.names.insert(name.clone())).unwrap_or_default()
    }

    fn write(&self, xml: &mut XmlWriter) -> io::Result<()> {
        let parameters = || self.containers.iter().flat_map(|container| &container.parameters);
        xml.create_element("ParameterTypeSet")
            .write_inner_content(|xml| parameters().try_for_each(|parameter| write_type(xml, parameter)))?;
        xml.create_element("ParameterSet").write_inner_content(|xml| {
            for Parameter { name, doc, .. } in parameters() {
                let attributes = [
                    ("name", &**name),
                    ("parameterTypeRef", &format!("{name}_type")),
                    ("shortDescription", doc),
                ];
                xml.create_element("Parameter").with_attributes(attributes).write_empty()?;
            }
            Ok(())
        })?;
        xml.create_element("ContainerSet").write_inner_content(|xml| {
            self.containers.iter().try_for_each(|container| write_container(xml, container))
        })?;
        Ok(())
    }
}

pub fn dictionary(layout: &Layout, config: &GroundConfig) -> io::Result<String> {
    let attributes = [
        ("name", "flatbridge"),
        ("xmlns", NAMESPACE),
        ("xmlns:xsi", "http://www.w3.org/2001/XMLSchema-instance"),
        (
            "xsi:schemaLocation",
            &format!("{NAMESPACE} https://www.omg.org/spec/XTCE/20180204/SpaceSystem.xsd"),
        ),
    ];
    let telemetry = Telemetry::of(layout, config);
    document(|xml| {
        xml.create_element("SpaceSystem").with_attributes(attributes).write_inner_content(|xml| {
            xml.create_element("TelemetryMetaData").write_inner_content(|xml| telemetry.write(xml))?;
            if config.commands.is_some() {
                xml.create_element("CommandMetaData")
                    .write_inner_content(|xml| write_commands(xml, config))?;
            }
            Ok(())
        })?;
        Ok(())
    })
}

fn write_type(xml: &mut XmlWriter, Parameter { name, kind, .. }: &Parameter) -> io::Result<()> {
    const WIDE: (&str, &str) = ("sizeInBits", "64");
    let (element, attribute) = match kind {
        ParameterType::Unsigned { .. } => ("IntegerParameterType", Some(("signed", "false"))),
        ParameterType::Boolean => ("BooleanParameterType", None),
        ParameterType::Enumerated(_) => ("EnumeratedParameterType", None),
        ParameterType::Integer { .. } => ("IntegerParameterType", Some(WIDE)),
        ParameterType::Float { .. } => ("FloatParameterType", Some(WIDE)),
        ParameterType::Text => ("StringParameterType", None),
    };
    let element = xml.create_element(element).with_attribute(("name", &*format!("{name}_type")));
    element.with_attributes(attribute).write_inner_content(|xml| match kind {
        ParameterType::Unsigned { bits } => write_integer_encoding(xml, *bits, "unsigned"),
        ParameterType::Boolean => write_integer_encoding(xml, 8, "unsigned"),
        ParameterType::Enumerated(words) => write_enumeration(xml, words),
        ParameterType::Integer { unit } => {
            write_unit(xml, unit)?;
            write_integer_encoding(xml, 64, "twosComplement")
        }
        ParameterType::Float { unit } => {
            write_unit(xml, unit)?;
            xml.create_element("FloatDataEncoding").with_attribute(WIDE).write_empty().map(drop)
        }
        ParameterType::Text => write_text_encoding(xml, TEXT_BYTES),
    })?;
    Ok(())
}

fn write_unit(xml: &mut XmlWriter, unit: &str) -> io::Result<()> {
    if !unit.is_empty() {
        xml.create_element("UnitSet").write_inner_content(|xml| {
            xml.create_element("Unit").write_text_content(BytesText::new(&legal(unit))).map(drop)
        })?;
    }
    Ok(())
}

fn write_integer_encoding(xml: &mut XmlWriter, bits: usize, encoding: &str) -> io::Result<()> {
    let attributes = [("sizeInBits", &*bits.to_string()), ("encoding", encoding)];
    xml.create_element("IntegerDataEncoding").with_attributes(attributes).write_empty().map(drop)
}

/// Text in a field of fixed size, up to the first zero.
fn write_text_encoding(xml: &mut XmlWriter, bytes: usize) -> io::Result<()> {
    let bits = (8 * bytes).to_string();
    xml.create_element("StringDataEncoding").with_attribute(("encoding", "UTF-8")).write_inner_content(
        |xml| {
            xml.create_element("SizeInBits").write_inner_content(|xml| {
                xml.create_element("Fixed").write_inner_content(|xml| {
                    xml.create_element("FixedValue").write_text_content(BytesText::new(&bits)).map(drop)
                })?;
                xml.create_element("TerminationChar").write_text_content(BytesText::new("00")).map(drop)
            })?;
            Ok(())
        },
    )?;
    Ok(())
}

fn write_enumeration(xml: &mut XmlWriter, words: &[String]) -> io::Result<()> {
    write_integer_encoding(xml, 8, "unsigned")?;
    xml.create_element("EnumerationList").write_inner_content(|xml| {
        for (value, word) in words.iter().enumerate() {
            let attributes = [("value", &*value.to_string()), ("label", &legal(word))];
            xml.create_element("Enumeration").with_attributes(attributes).write_empty()?;
        }
        Ok(())
    })?;
    Ok(())
}

fn write_container(xml: &mut XmlWriter, container: &Container) -> io::Result<()> {
    let attributes = [("name", &*container.name), ("abstract", &container.is_abstract.to_string())];
    xml.create_element("SequenceContainer").with_attributes(attributes).write_inner_content(|xml| {
        xml.create_element("EntryList").write_inner_content(|xml| {
            for Parameter { name, .. } in &container.parameters {
                xml.create_element("ParameterRefEntry")
                    .with_attribute(("parameterRef", &**name))
                    .write_empty()?;
            }
            Ok(())
        })?;
        if let Some((base, conditions)) = &container.base {
            xml.create_element("BaseContainer")
                .with_attribute(("containerRef", *base))
                .write_inner_content(|xml| write_criteria(xml, conditions))?;
        }
        Ok(())
    })?;
    Ok(())
}

fn write_criteria(xml: &mut XmlWriter, conditions: &[(&str, u16)]) -> io::Result<()> {
    xml.create_element("RestrictionCriteria").write_inner_content(|xml| {
        xml.create_element("ComparisonList").write_inner_content(|xml| {
            for &(name, value) in conditions {
                let attributes = [("parameterRef", name), ("value", &value.to_string())];
                xml.create_element("Comparison").with_attributes(attributes).write_empty()?;
            }
            Ok(())
        })?;
        Ok(())
    })?;
    Ok(())
}

/// There is one command, whose argument is a line for the shell.
fn write_commands(xml: &mut XmlWriter, config: &GroundConfig) -> io::Result<()> {
    let token = config.token_file.as_ref().map(|_| ("token", TOKEN_BYTES));
    let arguments: Vec<(&str, usize)> = token.into_iter().chain([("line", TEXT_BYTES)]).collect();
    let length = arguments.iter().map(|(_, bytes)| bytes).sum::<usize>() as u16;
    xml.create_element("ArgumentTypeSet").write_inner_content(|xml| {
        for (name, value) in COMMAND_HEADER.into_iter().zip([0x1000 | config.apid, 0xC000, length - 1]) {
            let (name, value) = (format!("{name}_type"), value.to_string());
            xml.create_element("IntegerArgumentType")
                .with_attributes([("name", &*name), ("signed", "false"), ("initialValue", &value)])
                .write_inner_content(|xml| write_integer_encoding(xml, 16, "unsigned"))?;
        }
        for &(name, bytes) in &arguments {
            xml.create_element("StringArgumentType")
                .with_attribute(("name", &*format!("{name}_type")))
                .write_inner_content(|xml| write_text_encoding(xml, bytes))?;
        }
        Ok(())
    })?;
    let attributes = [("name", "shell"), ("shortDescription", "Runs a line of the flatbridge shell")];
    xml.create_element("MetaCommandSet").write_inner_content(|xml| {
        xml.create_element("MetaCommand")
            .with_attributes(attributes)
            .write_inner_content(|xml| write_command(xml, &arguments))?;
        Ok(())
    })?;
    Ok(())
}

/// `arguments` are names and sizes in bytes. Their sizes are fixed, so that the primary header can be a constant.
fn write_command(xml: &mut XmlWriter, arguments: &[(&str, usize)]) -> io::Result<()> {
    let names = || COMMAND_HEADER.into_iter().chain(arguments.iter().map(|argument| argument.0));
    xml.create_element("ArgumentList").write_inner_content(|xml| {
        for name in names() {
            let attributes = [("name", name), ("argumentTypeRef", &format!("{name}_type"))];
            xml.create_element("Argument").with_attributes(attributes).write_empty()?;
        }
        Ok(())
    })?;
    xml.create_element("CommandContainer").with_attribute(("name", "shell_packet")).write_inner_content(
        |xml| {
            xml.create_element("EntryList").write_inner_content(|xml| {
                for name in names() {
                    xml.create_element("ArgumentRefEntry")
                        .with_attribute(("argumentRef", name))
                        .write_empty()?;
                }
                Ok(())
            })?;
            Ok(())
        },
    )?;
    Ok(())
}
