//! What the XTCE dictionary and the JUnit results share.

use std::io;

use flatbridge_files::text::printable;
use quick_xml::events::{BytesDecl, Event};

pub type XmlWriter = quick_xml::Writer<Vec<u8>>;

/// An indented document with its declaration, whose root element `write` writes.
pub fn document(write: impl FnOnce(&mut XmlWriter) -> io::Result<()>) -> io::Result<String> {
    let mut xml = XmlWriter::new_with_indent(Vec::new(), ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    write(&mut xml)?;
    Ok(String::from_utf8(xml.into_inner()).map_err(io::Error::other)? + "\n")
}

/// Replaces the characters that XML 1.0 cannot hold even when they are escaped.
pub fn legal(text: &str) -> String {
    printable(text).replace(['\u{FFFE}', '\u{FFFF}'], "\u{FFFD}")
}
