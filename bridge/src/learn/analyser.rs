//! Reading a logic analyser's decoded I2C or SPI: Saleae Logic 2's data table, and sigrok-cli's annotations.

use flatbridge_files::Source;
use flatbridge_files::text::parse_hex;
use flatbridge_models::BusKind;

use super::Notes;
use super::capture::{Capture, Id, Mistake, Packet, PortNames, lines, mistake_at};
use crate::cli::Failure;

const SPI_FIX: &str = "decode with a chip select, and give sigrok-cli `-A spi=mosi-transfer:miso-transfer`";

/// Gathers single bytes into transfers.
struct Transfers {
    capture: Capture,
    /// The open transfer: one packet on I2C, or MOSI and MISO on SPI.
    open: Vec<Packet>,
    stray_bytes: usize,
    refused: usize,
}

impl Transfers {
    fn new() -> Self {
        Self { capture: Capture::new(BusKind::I2c, true), open: Vec::new(), stray_bytes: 0, refused: 0 }
    }

    fn close(&mut self) -> Result<(), Mistake> {
        self.open.drain(..).try_for_each(|packet| self.capture.push(packet))
    }

    fn address(&mut self, address: u8, is_read: bool) -> Result<(), Mistake> {
        if address > 0x7F {
            return Err(("this address has more than 7 bits".into(), "export addresses without the R/W bit"));
        }
        self.close()?;
        let id = Id { number: address.into(), ..Id::default() };
        self.open.push(Packet { id, is_from_unit: is_read, ..Packet::default() });
        Ok(())
    }

    fn select(&mut self) -> Result<(), Mistake> {
        self.close()?;
        self.capture.bus = BusKind::Spi;
        self.open.extend([false, true].map(|is_from_unit| Packet { is_from_unit, ..Packet::default() }));
        Ok(())
    }

    /// Adds a byte to each packet of the open transfer.
    fn data(&mut self, bytes: &[u8]) {
        self.stray_bytes += usize::from(self.open.is_empty());
        for (packet, &byte) in self.open.iter_mut().zip(bytes) {
            packet.bytes.push(byte);
        }
    }

    /// A NACK of the address, or of a written byte, voids the transfer. One of a read byte only ends it.
    fn nack(&mut self) {
        let refused = self.open.pop_if(|packet| !packet.is_from_unit || packet.bytes.is_empty());
        self.refused += usize::from(refused.is_some());
    }

    fn finish(mut self, source: &Source, notes: &mut Notes) -> Result<Capture, Failure> {
        self.close().map_err(|mistake| mistake_at(source, source.text.len(), mistake))?;
        if self.capture.packets.is_empty() && self.stray_bytes > 0 {
            return Err(Failure::usage(format!(
                "{} does not show where a transfer begins; export the addresses on I2C, or decode SPI with its chip select",
                source.path.display()
            )));
        }
        notes.left_out(self.stray_bytes, "bytes outside any transfer");
        notes.left_out(self.refused, "transfers that were not acknowledged");
        Ok(self.capture)
    }
}

fn byte(text: &str) -> Option<u8> {
    parse_hex(text).filter(|bytes| bytes.len() == 1).map(|bytes| bytes[0])
}

/// The offset of the data table's header, and its delimiter.
pub fn saleae_header(source: &Source) -> Option<(usize, u8)> {
    lines(source).take(20).find_map(|(offset, line)| {
        let line = line.to_lowercase();
        let delimiter = line.bytes().find(|byte| b",;\t".contains(byte))?;
        (line.contains("type") && line.contains("name")).then_some((offset, delimiter))
    })
}

fn saleae_row(transfers: &mut Transfers, cell: &dyn Fn(&str) -> Option<String>) -> Result<(), Mistake> {
    let hex_cell = |column: &str| {
        cell(column).filter(|text| text.starts_with("0x")).as_deref().and_then(byte).ok_or_else(|| {
            let fix = "export this column, with the analyser set to hexadecimal and 8 bits, like 0x4A";
            (format!("`{column}` is not a byte in hex"), fix)
        })
    };
    let flag = |column: &str| match cell(column).as_deref() {
        Some("true") => Ok(true),
        Some("false") => Ok(false),
        _ => Err((format!("`{column}` is not true or false"), "export the table with all its columns")),
    };
    match cell("type").unwrap_or_default().as_str() {
        "start" | "stop" | "disable" | "error" => return transfers.close(),
        "enable" => return transfers.select(),
        "result" => {
            transfers.data(&[hex_cell("mosi")?, hex_cell("miso")?]);
            return Ok(());
        }
        "address" => transfers.address(hex_cell("address")?, flag("read")?)?,
        "data" => transfers.data(&[hex_cell("data")?]),
        _ => return Err(("this row's `type` is not of I2C or SPI".into(), "name an I2C or SPI analyser")),
    }
    // The acknowledge is blank where the analyser missed it.
    if cell("ack").is_some_and(|ack| !ack.is_empty()) && !flag("ack")? {
        transfers.nack();
    }
    Ok(())
}

pub fn read_saleae(
    source: &Source,
    (start, delimiter): (usize, u8),
    analyser: &str,
    notes: &mut Notes,
) -> Result<Capture, Failure> {
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .flexible(true)
        .from_reader(&source.text.as_bytes()[start..]);
    let plain = |cell: &str| cell.trim().trim_matches('"').trim().to_lowercase();
    let columns: Vec<String> =
        reader.headers().map_err(Failure::usage)?.iter().take(256).map(plain).collect();
    let (mut transfers, mut names, mut is_found) = (Transfers::new(), PortNames::default(), false);
    for row in reader.records() {
        let row = row.map_err(Failure::usage)?;
        let cell = |name: &str| row.get(columns.iter().position(|column| column == name)?).map(plain);
        match cell("name").unwrap_or_default() {
            name if name == analyser.to_lowercase() => {
                is_found = true;
                saleae_row(&mut transfers, &cell).map_err(|mistake| {
                    let offset = start + row.position().map_or(0, |position| position.byte() as usize);
                    let blank = source.text.bytes().skip(offset).take_while(|&byte| byte == b'\n').count();
                    mistake_at(source, offset + blank, mistake)
                })?;
            }
            name if name.is_empty() => {}
            name => names.add(&name),
        }
    }
    if is_found { transfers.finish(source, notes) } else { Err(names.missing(source, analyser)) }
}

/// Splits `120-200 i2c-1: Data read: 4A` into its decoder and its text. The sample numbers are optional.
fn annotation(line: &str) -> Option<(&str, &str)> {
    let (front, text) = line.split_once(':')?;
    let decoder = front.split_whitespace().last()?;
    decoder.rsplit_once('-')?.1.parse::<u32>().ok().map(|_| (decoder, text.trim()))
}

pub fn is_sigrok_line(line: &str) -> bool {
    annotation(line).is_some_and(|(decoder, _)| decoder.starts_with(char::is_alphabetic))
}

fn sigrok_i2c(transfers: &mut Transfers, text: &str) -> Result<(), Mistake> {
    let text = text.to_lowercase();
    let (what, value) = text.split_once(':').unwrap_or((&text, ""));
    let value = || byte(value.trim()).ok_or(("this is not a byte in hex".into(), "write it like 4A"));
    match what.split_whitespace().collect::<Vec<_>>()[..] {
        ["address", way @ ("read" | "write")] => transfers.address(value()?, way == "read")?,
        ["data", "read" | "write"] => transfers.data(&[value()?]),
        ["nack"] => transfers.nack(),
        ["start" | "stop"] | ["start", "repeat"] => transfers.close()?,
        ["ack" | "read" | "write" | "0" | "1"] => {}
        _ => {
            return Err((
                "this is no annotation of the I2C decoder".into(),
                "give sigrok-cli `-A i2c=addr-data`",
            ));
        }
    }
    Ok(())
}

/// sigrok-cli does not label a transfer's two lines. MISO comes first.
fn sigrok_spi(transfers: &mut Transfers, miso: &mut Option<Vec<u8>>, text: &str) -> Result<(), Mistake> {
    let bytes: Option<Vec<u8>> = text.split_whitespace().map(byte).collect();
    let bytes = bytes.ok_or(("this is not the bytes of a transfer".into(), SPI_FIX))?;
    match miso.take() {
        None => *miso = Some(bytes),
        Some(miso) if miso.len() == bytes.len() => {
            transfers.select()?;
            bytes.into_iter().zip(miso).for_each(|(mosi, miso)| transfers.data(&[mosi, miso]));
        }
        Some(_) => return Err(("this MOSI is not as long as the MISO before it".into(), SPI_FIX)),
    }
    Ok(())
}

pub fn read_sigrok(source: &Source, decoder: &str, notes: &mut Notes) -> Result<Capture, Failure> {
    let (mut transfers, mut names, mut miso, mut last) = (Transfers::new(), PortNames::default(), None, None);
    let wanted = decoder.to_lowercase() + if decoder.contains('-') { "" } else { "-1" };
    for (offset, line) in lines(source) {
        let outcome = match annotation(line) {
            None => Err(("this is no annotation of sigrok-cli".into(), "remove the line")),
            Some((name, _)) if !name.eq_ignore_ascii_case(&wanted) => {
                names.add(name);
                continue;
            }
            Some((_, text)) if wanted.starts_with("i2c-") => sigrok_i2c(&mut transfers, text),
            Some((_, text)) if wanted.starts_with("spi-") => sigrok_spi(&mut transfers, &mut miso, text),
            Some(_) => Err(("this decoder is not `i2c` or `spi`".into(), "name one that is")),
        };
        outcome.map_err(|mistake| mistake_at(source, offset, mistake))?;
        last = Some(offset);
    }
    let last = last.ok_or_else(|| names.missing(source, decoder))?;
    let capture = transfers.finish(source, notes)?;
    let is_bytewise =
        capture.bus == BusKind::Spi && capture.packets.iter().all(|packet| packet.bytes.len() < 2);
    match miso.is_some() || is_bytewise {
        true => Err(mistake_at(source, last, ("these are not whole transfers both ways".into(), SPI_FIX))),
        false => Ok(capture),
    }
}
