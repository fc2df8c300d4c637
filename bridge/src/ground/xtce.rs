//! The dictionary of those packets, in XTCE 1.2.

use std::collections::HashSet;

use flatbridge_engine::Layout;
use flatbridge_files::text::markup;
use flatbridge_models::{SignalKind, SignalSpec};

use super::GroundConfig;
use super::packets::{OUTCOME_KIND, Outcome, TEXT_BYTES, groups};
use crate::token::TOKEN_BYTES;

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

fn element(name: &str, attributes: &[(&str, &str)], children: &str) -> String {
    let attributes: String =
        attributes.iter().map(|(key, value)| format!(" {key}=\"{}\"", markup(value))).collect();
    match children {
        "" => format!("<{name}{attributes}/>\n"),
        text if !text.starts_with('<') => format!("<{name}{attributes}>{text}</{name}>\n"),
        _ => format!(
            "<{name}{attributes}>\n{}</{name}>\n",
            children.lines().map(|line| format!("  {line}\n")).collect::<String>()
        ),
    }
}

fn integer_encoding(bits: usize, encoding: &str) -> String {
    element("IntegerDataEncoding", &[("sizeInBits", &bits.to_string()), ("encoding", encoding)], "")
}

/// Text in a field of fixed size, up to the first zero.
fn text_encoding(bytes: usize) -> String {
    let size = element("Fixed", &[], &element("FixedValue", &[], &(8 * bytes).to_string()))
        + &element("TerminationChar", &[], "00");
    element("StringDataEncoding", &[("encoding", "UTF-8")], &element("SizeInBits", &[], &size))
}

fn enumeration(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let entry = |(value, word): (usize, _)| {
        element("Enumeration", &[("value", &value.to_string()), ("label", AsRef::<str>::as_ref(&word))], "")
    };
    integer_encoding(8, "unsigned")
        + &element("EnumerationList", &[], &words.into_iter().enumerate().map(entry).collect::<String>())
}

#[derive(Default)]
struct Telemetry {
    types: String,
    parameters: String,
    containers: String,
    names: HashSet<String>,
}

impl Telemetry {
    /// XTCE allows no dot in a name, and with underscores two may clash.
    fn unique(&mut self, wanted: &str) -> String {
        let plain = wanted.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let mut candidates =
            (1..).map(|count| if count == 1 { plain.clone() } else { format!("{plain}_{count}") });
        candidates.find(|name| self.names.insert(name.clone())).unwrap_or_default()
    }

    /// Returns its entry for a container.
    fn parameter(
        &mut self,
        name: &str,
        doc: &str,
        (kind, attributes): (&str, &[(&str, &str)]),
        encoding: &str,
    ) -> String {
        let name = self.unique(name);
        let type_name = format!("{name}_type");
        self.types += &element(
            &format!("{kind}ParameterType"),
            &[&[("name", &*type_name)], attributes].concat(),
            encoding,
        );
        self.parameters += &element(
            "Parameter",
            &[("name", &name), ("parameterTypeRef", &type_name), ("shortDescription", doc)],
            "",
        );
        element("ParameterRefEntry", &[("parameterRef", &name)], "")
    }

    fn unsigned(&mut self, name: &str, bits: usize, doc: &str) -> String {
        self.parameter(name, doc, ("Integer", &[("signed", "false")]), &integer_encoding(bits, "unsigned"))
    }

    fn signal(&mut self, spec: &SignalSpec) -> String {
        let (name, doc, wide) = (&spec.name, format!("{}: {}", spec.name, spec.doc), &[("sizeInBits", "64")]);
        let unit = if spec.unit.is_empty() {
            String::new()
        } else {
            element("UnitSet", &[], &element("Unit", &[], &markup(&spec.unit)))
        };
        match &spec.kind {
            SignalKind::Bool => {
                self.parameter(name, &doc, ("Boolean", &[]), &integer_encoding(8, "unsigned"))
            }
            SignalKind::Choice(words) => self.parameter(name, &doc, ("Enumerated", &[]), &enumeration(words)),
            SignalKind::Integer => self.parameter(
                name,
                &doc,
                ("Integer", wide),
                &(unit + &integer_encoding(64, "twosComplement")),
            ),
            _ => {
                self.parameter(name, &doc, ("Float", wide), &(unit + &element("FloatDataEncoding", wide, "")))
            }
        }
    }

    /// With a `base`, it is that container when each of those parameters has its value.
    fn container(&mut self, name: &str, entries: &str, base: Option<(&str, &[(&str, u16)])>) {
        let inheritance = base.map(|(base, conditions)| {
            let compare = |(name, value): &(&str, u16)| {
                element("Comparison", &[("parameterRef", name), ("value", &value.to_string())], "")
            };
            let list = element("ComparisonList", &[], &conditions.iter().map(compare).collect::<String>());
            element("BaseContainer", &[("containerRef", base)], &element("RestrictionCriteria", &[], &list))
        });
        let is_abstract = [ROOT_CONTAINER, OWN_CONTAINER].contains(&name).to_string();
        let children = element("EntryList", &[], entries) + &inheritance.unwrap_or_default();
        let name = self.unique(name);
        self.containers +=
            &element("SequenceContainer", &[("name", &name), ("abstract", &is_abstract)], &children);
    }
}

pub fn dictionary(layout: &Layout, config: &GroundConfig) -> String {
    let mut all = Telemetry::default();
    let header = HEADER_FIELDS.map(|(name, bits)| all.unsigned(name, bits, "Of the primary header")).concat();
    all.container(ROOT_CONTAINER, &header, None);
    let common = all.unsigned("packet_kind", 16, "Which packet this is")
        + &all.signal(&SignalSpec::new("bench_time", SignalKind::Real, "s", "Since the bench began"));
    all.container(
        OWN_CONTAINER,
        &common,
        Some((ROOT_CONTAINER, &[("ccsds_apid", config.apid), ("ccsds_type", 0)])),
    );
    let outcome = all.unsigned("command_sequence_count", 16, "Of the command that this answers")
        + &all.parameter(
            "command_outcome",
            "What became of it",
            ("Enumerated", &[]),
            &enumeration(Outcome::NAMES),
        )
        + &all.parameter(
            "command_reply",
            "The start of its reply",
            ("String", &[]),
            &text_encoding(TEXT_BYTES),
        );
    all.container("command_packet", &outcome, Some((OWN_CONTAINER, &[("packet_kind", OUTCOME_KIND)])));
    for (kind, (unit, signals)) in (1..).zip(groups(layout, &config.signals)) {
        let entries: String = signals.iter().map(|id| all.signal(&layout.signals[id.0])).collect();
        all.container(&format!("{unit}_packet"), &entries, Some((OWN_CONTAINER, &[("packet_kind", kind)])));
    }

    let sets =
        [("ParameterTypeSet", all.types), ("ParameterSet", all.parameters), ("ContainerSet", all.containers)];
    let telemetry = element(
        "TelemetryMetaData",
        &[],
        &sets.map(|(name, endpoints)| element(name, &[], &endpoints)).concat(),
    );
    let commands = if config.commands.is_some() { commands(config) } else { String::new() };
    let location = format!("{NAMESPACE} https://www.omg.org/spec/XTCE/20180204/SpaceSystem.xsd");
    let attributes = [
        ("name", "flatbridge"),
        ("xmlns", NAMESPACE),
        ("xmlns:xsi", "http://www.w3.org/2001/XMLSchema-instance"),
        ("xsi:schemaLocation", &location),
    ];
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{}",
        element("SpaceSystem", &attributes, &(telemetry + &commands))
    )
}

/// One command, whose argument is a line for the shell. Its size is fixed, so that its header can be.
fn commands(config: &GroundConfig) -> String {
    let token = config.token_file.as_ref().map(|_| ("token", TOKEN_BYTES));
    let fields: Vec<(&str, usize)> = token.into_iter().chain([("line", TEXT_BYTES)]).collect();
    let each = |write: &dyn Fn(&str, usize) -> String| {
        fields.iter().map(|&(name, bytes)| write(name, bytes)).collect::<String>()
    };
    let header = format!(
        "{:04X}C000{:04X}",
        0x1000 | config.apid,
        fields.iter().map(|field| field.1).sum::<usize>() - 1
    );

    let types = each(&|name, bytes| {
        element("StringArgumentType", &[("name", &format!("{name}_type"))], &text_encoding(bytes))
    });
    let arguments = each(&|name, _| {
        element("Argument", &[("name", name), ("argumentTypeRef", &format!("{name}_type"))], "")
    });
    let entries =
        element("FixedValueEntry", &[("name", "header"), ("binaryValue", &header), ("sizeInBits", "48")], "")
            + &each(&|name, _| element("ArgumentRefEntry", &[("argumentRef", name)], ""));
    let container =
        element("CommandContainer", &[("name", "shell_packet")], &element("EntryList", &[], &entries));
    let attributes = [("name", "shell"), ("shortDescription", "Runs a line of the flatbridge shell")];
    let command =
        element("MetaCommand", &attributes, &(element("ArgumentList", &[], &arguments) + &container));
    element(
        "CommandMetaData",
        &[],
        &(element("ArgumentTypeSet", &[], &types) + &element("MetaCommandSet", &[], &command)),
    )
}
