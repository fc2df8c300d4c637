use proptest::prelude::*;

use super::*;
use crate::device::eds::{listing, seeded};

const CHARGER: &str = include_str!("../../../../../../config/devices/charger.eds");
const BYTE: &str = "DataType=5\nAccessType=rw\n";

fn read(text: &str) -> Result<Dictionary, FileError> {
    parse(&Source::new("a.eds", text))
}

fn names(text: &str) -> Vec<String> {
    read(text).unwrap().entries.into_iter().map(|entry| entry.name).collect()
}

#[test]
fn a_parameter_value_goes_before_the_default() {
    let text = format!(
        "[DeviceComissioning]\nNodeID=0x10\n[2000]\n{BYTE}DefaultValue=1\nParameterValue=$NODEID+2\n\
         [2001]\n{BYTE}DefaultValue=3\nParameterValue="
    );
    let dictionary = read(&text).unwrap();
    assert_eq!((dictionary.node, dictionary.defaults(16)), (Some(16), vec![18, 3]));
}

#[test]
fn a_compact_array_has_its_names_and_values() {
    let text = format!(
        "[2000]\nParameterName=Cell\nObjectType=8\nCompactSubObj=3\n{BYTE}DefaultValue=7\n\
         [2000Name]\nNrOfEntries=1\n1=Top\n[2000Value]\nNrOfEntries=1\n3=9"
    );
    assert_eq!(names(&text), ["", "cell.top", "cell.sub2", "cell.sub3"]);
    assert_eq!(read(&text).unwrap().defaults(1), [3, 7, 7, 9]);
}

#[test]
fn names_are_plain_and_distinct() {
    let written = ["Bus Voltage (mV)", "bus_voltage_mv", "Powered", "°", "5 V rail"];
    let object = |(index, name)| format!("[{index}]\nParameterName={name}\n{BYTE}");
    let text: String = (2000..).zip(written).map(object).collect();
    assert_eq!(
        names(&text),
        ["bus_voltage_mv", "bus_voltage_mv_2001", "powered_2002", "object_2003", "_5_v_rail"]
    );
}

#[test]
fn a_mistake_is_refused_at_its_line() {
    let huge: String = (2000..2040).map(|index| format!("[{index}]\nCompactSubObj=254\n{BYTE}")).collect();
    for (text, line, cause) in [
        ("", 1, "no objects"),
        ("Title\n[1000]", 1, "in no section"),
        ("[1000\n", 1, "no section heading"),
        ("[1000]\nDataType 5", 2, "no `=`"),
        ("[1000]\nAccessType=rw", 1, "`DataType` is missing"),
        ("[1000]\nDataType=0x17\nAccessType=rw", 2, "`DataType` cannot be"),
        ("[1000]\nDataType=5\nAccessType=r", 3, "`AccessType` cannot be"),
        (&format!("[1000]\n{BYTE}DefaultValue=256"), 4, "does not fit in UNSIGNED8"),
        (&format!("[1000]\n{BYTE}datatype=6"), 4, "two values"),
        (&format!("[1000]\n{BYTE}[1000]"), 4, "here twice"),
        (&format!("[1000sub1]\n{BYTE}"), 1, "has no object"),
        ("[1000sub100]", 1, "no index and subindex"),
        ("[OptionalObjects]\n1=0x1017", 2, "has no section"),
        ("[DeviceComissioning]\nNodeID=128", 2, "cannot be `128`"),
        (&huge, 129, "more than 8192 entries"),
    ] {
        let error = read(text).unwrap_err().0;
        assert!(error.starts_with(&format!("a.eds:{line}:")) && error.contains(cause), "{error}");
    }
}

#[test]
fn what_is_not_played_is_listed() {
    let text = CHARGER.replace("0x20000320", "0x20070320") + &format!("[100C]\n{BYTE}");
    let listed = listing::list(&read(&text).unwrap());
    assert!(listed.contains("note: TPDO2 is not played: it maps an entry that the file lacks"), "{listed}");
    assert!(listed.contains("no node guarding: 0x100C"), "{listed}");
}

const PIECES: [&str; 16] = [
    "",
    "0",
    "-1",
    "255",
    "0x40",
    "0xFFFFFFFFFFFFFFFF",
    "$NODEID",
    "1e999",
    "é",
    "[",
    "]",
    "\n",
    "sub",
    "0x0009",
    "1A00",
    "\nCompactSubObj=254",
];

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn case_spacing_order_and_line_ends_change_nothing(
        gap in "[ \t]{0,2}", ending in "\n|\r\n|\r|\n\n; note\n", turn in 0..60usize, is_upper: bool,
    ) {
        let mut sections: Vec<_> = CHARGER.split("\n\n").collect();
        sections.rotate_left(turn);
        let fold = |text: &str| if is_upper { text.to_uppercase() } else { text.to_lowercase() };
        let respell = |line: &str| match line.split_once('=') {
            Some((key, value)) => format!("{gap}{}{gap}={gap}{value}{gap}{ending}", fold(key)),
            None => format!("{gap}{}{gap}{ending}", fold(line)),
        };
        let text: String = sections.iter().flat_map(|section| section.lines()).map(respell).collect();
        prop_assert_eq!(read(&format!("\u{feff}{text}")).unwrap(), read(CHARGER).unwrap());
    }

    #[test]
    fn a_spoiled_file_is_refused_with_a_fix_or_is_sound(
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..PIECES.len()), 1..4),
    ) {
        let mut words: Vec<_> = CHARGER.split_inclusive(['=', '\n', '[']).map(String::from).collect();
        for (place, piece) in edits {
            let word = place.get_mut(&mut words);
            word.replace_range(..word.trim_end_matches(['=', '\n', '[', ']']).len(), PIECES[piece]);
        }
        match read(&words.concat()) {
            Err(error) => prop_assert!(error.0.starts_with("a.eds:") && error.0.contains("fix: "), "{error}"),
            Ok(dictionary) => {
                prop_assert!(dictionary.entries.is_sorted_by(|a, b| (a.index, a.sub) < (b.index, b.sub)));
                prop_assert!(listing::list(&dictionary).starts_with("ok: "));
            }
        }
    }
}
