//! The mirror's datagrams. docs/mirror.md is their specification.

use flatbridge_models::Time;

pub const VERSION: u8 = 1;
pub const HEADER: usize = 48;
const MAGIC: &[u8; 3] = b"FBM";
const AWAITS_ANSWER: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// To the host: the signals going out.
    Values = 1,
    /// From the host: the signals coming in.
    Truth = 2,
    /// From the host: send the list.
    Ask = 3,
    /// To the host: the names of the signals, as text.
    List = 4,
    /// To the host: the bench has stopped.
    End = 5,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Header {
    pub kind: Kind,
    /// Lockstep: time stands still until the host answers.
    pub awaits_answer: bool,
    pub count: u16,
    /// A checksum of the list, so that both sides know that they mean the same signals.
    pub list: u32,
    /// Different for each run of the bridge.
    pub session: u32,
    pub sequence: u64,
    /// The newest sequence number that the sender has received from the other side.
    pub echo: u64,
    pub time: Time,
    /// The bench time of the sender's next packet.
    pub until: Time,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unreadable {
    Malformed,
    Version(u8),
}

impl Header {
    pub fn to_bytes(self) -> [u8; HEADER] {
        let mut bytes = [0; HEADER];
        bytes[..3].copy_from_slice(MAGIC);
        bytes[3..6].copy_from_slice(&[
            VERSION,
            self.kind as u8,
            AWAITS_ANSWER * u8::from(self.awaits_answer),
        ]);
        bytes[6..8].copy_from_slice(&self.count.to_le_bytes());
        bytes[8..16].copy_from_slice([self.list, self.session].map(u32::to_le_bytes).as_flattened());
        let words = [self.sequence, self.echo, self.time.0, self.until.0];
        bytes[16..].copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        bytes
    }

    /// Splits a host's datagram into its header and its values.
    pub fn parse(datagram: &[u8]) -> Result<(Self, impl Iterator<Item = f64>), Unreadable> {
        match datagram.strip_prefix(MAGIC) {
            Some([VERSION, ..]) => {}
            Some(&[version, ..]) => return Err(Unreadable::Version(version)),
            _ => return Err(Unreadable::Malformed),
        }
        let (bytes, body) = datagram.split_first_chunk::<HEADER>().ok_or(Unreadable::Malformed)?;
        let (halves, words) = (bytes.as_chunks().0, bytes.as_chunks().0);
        let header = Self {
            kind: [Kind::Truth, Kind::Ask]
                .into_iter()
                .find(|&kind| kind as u8 == bytes[4])
                .ok_or(Unreadable::Malformed)?,
            awaits_answer: false,
            count: u16::from_le_bytes([bytes[6], bytes[7]]),
            list: u32::from_le_bytes(halves[2]),
            session: u32::from_le_bytes(halves[3]),
            sequence: u64::from_le_bytes(words[2]),
            echo: u64::from_le_bytes(words[3]),
            time: Time(u64::from_le_bytes(words[4])),
            until: Time(u64::from_le_bytes(words[5])),
        };
        let values = body.as_chunks().0.iter().map(|&value| f64::from_le_bytes(value));
        (body.len() == 8 * usize::from(header.count)).then_some((header, values)).ok_or(Unreadable::Malformed)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_datagram_is_whole_or_refused(kind in 1..5u8, count in 0..4u8, rest in prop::collection::vec(any::<u8>(), 30..70)) {
            let datagram = [&[b'F', b'B', b'M', VERSION, kind, 0, count, 0][..], &rest].concat();
            let is_whole = [2, 3].contains(&kind) && datagram.len() == HEADER + 8 * usize::from(count);
            let parsed = Header::parse(&datagram).map(|(header, values)| (header.to_bytes().to_vec(), values.count()));
            prop_assert_eq!(parsed.ok(), is_whole.then(|| (datagram[..HEADER].to_vec(), count.into())));
        }
    }
}
