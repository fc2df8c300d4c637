//! Byte stuffing by a table: any escape, and any doubling.

use std::sync::Arc;
use std::time::Duration;

use flatbridge_models::schema::Schema;
use flatbridge_models::{Damage, Frame, Framer, Snapshot, SnapshotError, Wire};
use serde::{Deserialize, Serialize};

use super::splitters::{Found, Judge, of_bytes};

/// The most bytes in an escape, a sync word or a frame's end.
pub const MAX_TOKEN_LEN: usize = 16;

pub struct Stuffing {
    /// Each byte that cannot go as it is, and what goes in its place.
    pub escapes: Vec<(u8, Vec<u8>)>,
    /// These two are not stuffed. Either may be empty.
    pub sync: Vec<u8>,
    pub end: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Token {
    Byte(u8),
    /// A byte that should have been escaped, or an escape that is not in the table.
    Stray(u8),
    Sync,
    End,
}

/// The bytes that may yet become a longer token.
type Unread = heapless::Vec<u8, MAX_TOKEN_LEN>;

impl Stuffing {
    fn escape(&self, byte: u8) -> Option<&[u8]> {
        self.escapes.iter().find(|escape| escape.0 == byte).map(|escape| &*escape.1)
    }

    /// Whether the sync word cannot turn up in a frame's data, and so marks a start wherever it is.
    fn is_sync_a_mark(&self) -> bool {
        self.sync.first().is_some_and(|&first| self.escape(first).is_some())
    }

    fn tokens(&self) -> impl Iterator<Item = (&[u8], Token)> {
        let sync = self.is_sync_a_mark().then_some((&*self.sync, Token::Sync));
        let escapes = self.escapes.iter().map(|(byte, escape)| (&**escape, Token::Byte(*byte)));
        sync.into_iter().chain(escapes).chain((!self.end.is_empty()).then_some((&*self.end, Token::End)))
    }

    /// Of two tokens that fit, the longer wins, and then the later.
    fn take(&self, unread: &mut Unread, byte: u8, mut each: impl FnMut(Token)) {
        unread.push(byte).ok();
        while let Some(&first) = unread.first() {
            if self.tokens().any(|(bytes, _)| bytes.len() > unread.len() && bytes.starts_with(unread)) {
                return;
            }
            let plain = if self.escape(first).is_some() { Token::Stray(first) } else { Token::Byte(first) };
            let found = self.tokens().filter(|it| unread.starts_with(it.0)).max_by_key(|it| it.0.len());
            let (length, token) = found.map_or((1, plain), |(bytes, token)| (bytes.len(), token));
            unread.drain(..length);
            each(token);
        }
    }

    pub fn encode(&self, frame: &[u8], wire: &mut dyn FnMut(Wire)) {
        let (sync, body) = frame.split_at(self.sync.len().min(frame.len()));
        let body = body.iter().flat_map(|byte| self.escape(*byte).unwrap_or(std::slice::from_ref(byte)));
        let mut stuffed = heapless::Vec::<u8, { 2 * (Frame::CAPACITY + MAX_TOKEN_LEN) }>::new();
        for &byte in sync.iter().chain(body).chain(&self.end) {
            if stuffed.is_full() {
                wire(Wire::Bytes(&std::mem::take(&mut stuffed)));
            }
            stuffed.push(byte).ok();
        }
        wire(Wire::Bytes(&stuffed));
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Partial {
    frame: Frame,
    is_malformed: bool,
    is_too_long: bool,
}

/// For frames that `end` closes.
pub fn delimited(stuffing: Arc<Stuffing>, judge: impl Judge) -> Box<dyn Framer> {
    of_bytes(move |(unread, partial): &mut (Unread, Partial), bytes, found| {
        let mut take = |token| match token {
            Token::Byte(byte) | Token::Stray(byte) => {
                partial.is_malformed |= matches!(token, Token::Stray(_));
                partial.is_too_long |= partial.frame.room() == 0;
                partial.frame.put(&[byte]);
            }
            Token::Sync | Token::End => {
                let (Partial { frame, is_malformed, is_too_long }, is_cut) =
                    (std::mem::take(partial), matches!(token, Token::Sync));
                if !frame.is_empty() && *frame != *stuffing.sync {
                    let damage = (is_malformed || is_cut).then_some(Damage::Malformed);
                    found(
                        &frame,
                        is_too_long.then_some(Damage::TooLong).or(damage).or_else(|| judge(&frame)),
                    );
                }
                // Where one flag does both jobs, the end of a frame may be the start of the next.
                if is_cut || stuffing.sync == stuffing.end {
                    partial.frame.put(&stuffing.sync);
                }
            }
        };
        bytes.iter().for_each(|&byte| stuffing.take(unread, byte, &mut take));
    })
}

/// Takes the stuffing out, for a framer that finds a frame's end by its length.
pub struct Unstuffed {
    stuffing: Arc<Stuffing>,
    unread: Unread,
    inner: Box<dyn Framer>,
}

impl Unstuffed {
    pub fn new(stuffing: Arc<Stuffing>, inner: Box<dyn Framer>) -> Self {
        Self { stuffing, unread: Unread::new(), inner }
    }
}

impl Snapshot for Unstuffed {
    fn save<'a>(&self, buffer: &'a mut [u8]) -> Result<&'a mut [u8], SnapshotError> {
        self.inner.save(self.unread.save(buffer)?)
    }

    fn restore<'a>(&mut self, bytes: &'a [u8]) -> Result<&'a [u8], SnapshotError> {
        self.inner.restore(self.unread.restore(bytes)?)
    }

    fn schema(&self) -> Option<Schema> {
        Some(Schema::Struct(vec![
            ("unread".into(), self.unread.schema()?),
            ("inner".into(), self.inner.schema()?),
        ]))
    }
}

impl Framer for Unstuffed {
    fn feed(&mut self, wire: Wire, found: Found) -> bool {
        let (Self { stuffing, unread, inner }, Wire::Bytes(bytes)) = (self, wire) else { return false };
        let mut take = |token| match token {
            Token::Byte(byte) | Token::Stray(byte) => _ = inner.feed(Wire::Bytes(&[byte]), found),
            // A sync word that cannot be data ends whatever was unfinished.
            Token::Sync | Token::End => {
                inner.rest(Duration::MAX, found);
                inner.feed(Wire::Bytes(&stuffing.sync), found);
            }
        };
        bytes.iter().for_each(|&byte| stuffing.take(unread, byte, &mut take));
        true
    }

    fn rest(&mut self, silence: Duration, found: Found) {
        self.inner.rest(silence, found);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The asynchronous HDLC of RFC 1662, Trimble's TSIP, and CubeADCS's UART.
    fn known() -> [Stuffing; 3] {
        let stuffing = |escapes: &[(u8, [u8; 2])], sync: &[u8], end: &[u8]| Stuffing {
            escapes: escapes.iter().map(|(byte, escape)| (*byte, escape.to_vec())).collect(),
            sync: sync.into(),
            end: end.into(),
        };
        [
            stuffing(&[(0x7E, [0x7D, 0x5E]), (0x7D, [0x7D, 0x5D])], &[0x7E], &[0x7E]),
            stuffing(&[(0x10, [0x10, 0x10])], &[0x10], &[0x10, 0x03]),
            stuffing(&[(0x1F, [0x1F, 0x1F])], &[0x1F, 0x7F], &[0x1F, 0xFF]),
        ]
    }

    #[test]
    fn it_stuffs_as_the_protocols_say() {
        let cases: [(&[u8], &[u8]); 3] = [
            (&[0x7E, 1, 0x7E, 0x7D], &[0x7E, 1, 0x7D, 0x5E, 0x7D, 0x5D, 0x7E]),
            (&[0x10, 0x8F, 0x10, 3], &[0x10, 0x8F, 0x10, 0x10, 3, 0x10, 3]),
            (&[0x1F, 0x7F, 0x11, 0x1F, 0xFF], &[0x1F, 0x7F, 0x11, 0x1F, 0x1F, 0xFF, 0x1F, 0xFF]),
        ];
        for (stuffing, (frame, expected)) in known().into_iter().zip(cases) {
            let mut sent = Vec::<u8>::new();
            stuffing.encode(frame, &mut |wire| sent.extend(wire.payload()));
            assert_eq!(sent, expected);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_data_comes_through_after_any_noise(
            protocol in 0..3usize,
            [noise, data] in prop::array::uniform2(prop::collection::vec(
                prop::sample::select(&[0x7E, 0x7D, 0x5E, 0x10, 0x03, 0x1F, 0x7F, 0xFF, 0u8][..]), 0..20)),
        ) {
            let stuffing = Arc::new(known().into_iter().nth(protocol).unwrap());
            let frame = [&stuffing.sync, &[0x42][..], &data].concat();
            // Noise that ends in half an escape takes the next byte with it, so a plain byte comes between.
            let (mut wire, mut last) = ([&noise[..], &[0]].concat(), None);
            stuffing.encode(&frame, &mut |piece| wire.extend(piece.payload()));
            let mut framer = delimited(stuffing, |_: &[u8]| None);
            for byte in wire {
                framer.feed(Wire::Bytes(&[byte]), &mut |bytes, damage| last = Some((bytes.to_vec(), damage)));
            }
            prop_assert_eq!(last, Some((frame, None)));
        }
    }
}
