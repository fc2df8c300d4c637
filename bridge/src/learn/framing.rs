//! Finding the frames in a UART's two streams.
//!
//! Each framing is tried in turn. The first under which a checksum fits wins, or else the first that fits at all.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use flatbridge_files::device::decode_cobs;
use flatbridge_files::text::{duration, hex};
use flatbridge_models::protocols::slip;
use flatbridge_models::{BusKind, Frame};

use super::capture::{Packet, is_text};
use super::checksum::{self, Found};

/// Silences in seconds that may end a frame. A USB adapter can hold bytes back for 16 ms.
const GAPS: [f64; 4] = [0.02, 0.004, 0.001, 0.0];
const SLIP_END: u8 = 0xC0;
/// The bytes of each direction on which a length field is tried.
const SAMPLE_LEN: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq)]
pub struct LengthField {
    pub at: usize,
    pub width: usize,
    pub is_big_endian: bool,
    /// The bytes of a frame that it does not count.
    pub uncounted: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Line,
    Slip,
    Cobs,
    Length(LengthField),
    Fixed,
    Can,
}

pub struct Format {
    pub bus: BusKind,
    pub kind: Kind,
    pub address: Option<u32>,
    pub sync: Vec<u8>,
    pub checksum: Option<Found>,
    /// More lines for `[frame]`.
    pub keys: Vec<String>,
}

impl Format {
    pub fn plain(bus: BusKind) -> Self {
        let kind = if bus == BusKind::Can { Kind::Can } else { Kind::Fixed };
        Self { bus, kind, address: None, sync: Vec::new(), checksum: None, keys: Vec::new() }
    }

    pub fn tail_len(&self) -> usize {
        self.checksum.as_ref().map_or(0, Found::tail_len)
    }

    /// A frame without its checksum and trailer.
    pub fn content<'a>(&self, frame: &'a Packet) -> &'a [u8] {
        &frame.bytes[..frame.bytes.len().saturating_sub(self.tail_len())]
    }
}

/// The bytes of one direction.
#[derive(Default)]
struct Stream {
    bytes: Vec<u8>,
    /// Each packet's offset in `bytes`, and its place in the capture.
    starts: Vec<(usize, usize)>,
}

/// A frame's place in its stream, and its plain bytes if it is whole.
type Cut = (Range<usize>, Option<Vec<u8>>);

impl Stream {
    fn place_of(&self, offset: usize) -> usize {
        self.starts[self.starts.partition_point(|start| start.0 <= offset) - 1].1
    }

    /// The runs of bytes between silences. With `takes_turns`, traffic the other way also ends one.
    fn bursts(&self, packets: &[Packet], gap: f64, takes_turns: bool) -> Vec<Range<usize>> {
        let runs = self.starts.chunk_by(|a, b| {
            packets[b.1].time - packets[a.1].time <= gap && (!takes_turns || b.1 == a.1 + 1)
        });
        let end = |&(offset, place): &(usize, usize)| offset + packets[place].bytes.len();
        runs.map(|run| run[0].0..end(&run[run.len() - 1])).collect()
    }

    fn delimited(&self, ends: &[u8], decode: fn(&[u8]) -> Option<Vec<u8>>) -> Vec<Cut> {
        let (mut cuts, mut start) = (Vec::new(), 0);
        for piece in self.bytes.split(|byte| ends.contains(byte)) {
            let range = start..start + piece.len();
            start = range.end + 1;
            if !piece.is_empty() {
                cuts.push((range, decode(piece).filter(|_| start <= self.bytes.len())));
            }
        }
        cuts
    }

    fn whole(&self, range: Range<usize>) -> Cut {
        (range.clone(), Some(self.bytes[range].to_vec()))
    }

    /// The frames that `field` marks off in a burst, and what is left over.
    fn measure(&self, field: LengthField, mut burst: Range<usize>) -> (Vec<Range<usize>>, Range<usize>) {
        let mut frames = Vec::new();
        while let Some(bytes) = self.bytes[burst.clone()].get(field.at..field.at + field.width) {
            let value = match *bytes {
                [a, b] if field.is_big_endian => u16::from_be_bytes([a, b]),
                [a, b] => u16::from_le_bytes([a, b]),
                _ => bytes[0].into(),
            };
            let length = usize::from(value) + field.uncounted;
            if !(field.at + field.width..=burst.len()).contains(&length) {
                break;
            }
            frames.push(burst.start..burst.start + length);
            burst.start += length;
        }
        (frames, burst)
    }
}

fn unslip(escaped: &[u8]) -> Option<Vec<u8>> {
    let (mut decoder, mut plain) = (slip::Decoder::default(), None);
    decoder.feed(&[escaped, &[SLIP_END]].concat(), |frame, damage| {
        plain = damage.is_none().then(|| frame.to_vec())
    });
    plain
}

struct Streams<'a> {
    packets: &'a [Packet],
    ways: [Stream; 2],
}

impl Streams<'_> {
    /// Both directions' frames in order. A request counts from its end, and a frame of the unit's from its start.
    fn frames(&self, cut: impl Fn(&Stream) -> Vec<Cut>) -> Vec<Packet> {
        let mut frames = Vec::new();
        for (stream, is_from_unit) in self.ways.iter().zip([false, true]) {
            for (range, bytes) in cut(stream) {
                let place = stream.place_of(if is_from_unit { range.start } else { range.end - 1 });
                let bytes = bytes.filter(|bytes| (1..=Frame::CAPACITY).contains(&bytes.len()));
                let (time, is_unusable) = (self.packets[place].time, bytes.is_none());
                let bytes = bytes.unwrap_or_else(|| stream.bytes[range].to_vec());
                frames.push((place, Packet { time, is_from_unit, bytes, is_unusable, ..Packet::default() }));
            }
        }
        frames.sort_by_key(|frame| frame.0);
        frames.into_iter().map(|frame| frame.1).collect()
    }

    /// Whether most bursts of each direction end with one of `ends`.
    fn end_with(&self, ends: &[u8]) -> bool {
        self.ways.iter().all(|stream| {
            let bursts = stream.bursts(self.packets, GAPS[0], false);
            let ended = bursts.iter().filter(|burst| ends.contains(&stream.bytes[burst.end - 1])).count();
            // A stream with no pauses may be cut off anywhere.
            let is_endless = bursts.len() == 1 && stream.bytes.len() > 4 * Frame::CAPACITY;
            3 * ended >= 2 * bursts.len() || is_endless
        })
    }

    /// The length field that divides nine tenths of the bursts, into the fewest frames.
    fn length_field(&self, gap: f64) -> Option<LengthField> {
        let samples = self.ways.each_ref().map(|stream| {
            let mut bursts = stream.bursts(self.packets, gap, false);
            bursts.retain(|burst| burst.len() <= SAMPLE_LEN);
            let step = stream.bytes.len() / SAMPLE_LEN + 1;
            bursts.into_iter().step_by(step).collect::<Vec<_>>()
        });
        let score = |field: LengthField| {
            let (mut lengths, mut count, mut misses) = (BTreeSet::new(), 0, 0);
            for (stream, bursts) in self.ways.iter().zip(&samples) {
                let measured = bursts.iter().map(|burst| stream.measure(field, burst.clone()));
                let measured: Vec<_> = measured.filter(|it| it.1.is_empty()).map(|it| it.0).collect();
                if 10 * measured.len() < 9 * bursts.len().saturating_sub(1)
                    || measured.is_empty() != stream.bytes.is_empty()
                {
                    return None;
                }
                misses += bursts.len() - measured.len();
                count += measured.iter().flatten().count();
                lengths.extend(measured.iter().flatten().map(Range::len));
            }
            // Any constant byte would pass for the length of frames that are all alike.
            (lengths.len() > 1).then_some((misses, count))
        };
        let fields = (0..8).flat_map(|at| [(at, 2, true), (at, 2, false), (at, 1, true)]).flat_map(
            |(at, width, is_big_endian)| {
                (0..=16).map(move |uncounted| LengthField { at, width, is_big_endian, uncounted })
            },
        );
        fields.filter_map(|field| Some((score(field)?, field))).min_by_key(|it| it.0).map(|it| it.1)
    }

    fn by_length(&self, gap: f64) -> Option<(Kind, Vec<Packet>)> {
        let field = self.length_field(gap)?;
        let frames = self.frames(|stream| {
            let cut = |burst: Range<usize>| {
                let (frames, rest) = stream.measure(field, burst.clone());
                // Only the end of the capture explains a burst that stops within a frame.
                if !rest.is_empty() && burst.end < stream.bytes.len() {
                    return vec![(burst, None)];
                }
                let rest = (!rest.is_empty()).then_some((rest, None));
                frames.into_iter().map(|frame| stream.whole(frame)).chain(rest).collect()
            };
            stream.bursts(self.packets, gap, false).into_iter().flat_map(cut).collect()
        });
        Some((Kind::Length(field), frames))
    }

    fn by_delimiter(&self, kind: Kind) -> Option<(Kind, Vec<Packet>)> {
        let (ends, decode): (&[u8], fn(&[u8]) -> _) = match kind {
            Kind::Slip => (&[SLIP_END], unslip),
            Kind::Cobs => (&[0], |stuffed| decode_cobs(stuffed).ok().map(|frame| frame.to_vec())),
            _ => (b"\r\n", |line| line.iter().all(|&byte| is_text(byte)).then(|| line.to_vec())),
        };
        self.end_with(ends).then(|| (kind, self.frames(|stream| stream.delimited(ends, decode))))
    }

    fn by_silence(&self, gap: f64) -> Vec<Packet> {
        self.frames(|stream| {
            stream.bursts(self.packets, gap, true).into_iter().map(|it| stream.whole(it)).collect()
        })
    }
}

/// Whether two thirds of each direction's bytes are in whole frames.
fn is_plausible(frames: &[Packet]) -> bool {
    [false, true].into_iter().all(|way| {
        let own = frames.iter().filter(|frame| frame.is_from_unit == way);
        let lost: usize = own.clone().filter(|frame| frame.is_unusable).map(|frame| frame.bytes.len()).sum();
        3 * lost <= own.map(|frame| frame.bytes.len()).sum()
    })
}

pub fn find(packets: &[Packet], gap: Option<Duration>) -> (Format, Vec<Packet>) {
    let mut streams = Streams { packets, ways: Default::default() };
    for (place, packet) in packets.iter().enumerate().filter(|(_, packet)| !packet.bytes.is_empty()) {
        let stream = &mut streams.ways[usize::from(packet.is_from_unit)];
        stream.starts.push((stream.bytes.len(), place));
        stream.bytes.extend(&packet.bytes);
    }
    let gaps = gap.map_or(GAPS.to_vec(), |gap| vec![gap.as_secs_f64()]);
    let delimited =
        [Kind::Line, Kind::Slip, Kind::Cobs].into_iter().map(|kind| (0.0, streams.by_delimiter(kind)));
    let candidates = delimited
        .chain(gaps.iter().map(|&gap| (gap, streams.by_length(gap))))
        .chain(gaps.iter().map(|&gap| (gap, Some((Kind::Fixed, streams.by_silence(gap))))))
        .filter_map(|(gap, found)| found.map(|(kind, frames)| (kind, gap, frames)))
        .filter(|candidate| is_plausible(&candidate.2));
    let (mut best, mut checksum) = (None, None);
    for candidate in candidates {
        let kind = candidate.0;
        checksum = checksum::of_frames(&candidate.2, kind == Kind::Line);
        if checksum.is_some() || best.is_none() {
            best = Some(candidate);
        }
        if checksum.is_some() || kind == Kind::Line {
            break;
        }
    }
    let (kind, gap, mut frames) = best.unwrap_or_else(|| (Kind::Fixed, gaps[0], streams.by_silence(gaps[0])));
    let mut format = Format { kind, checksum, ..Format::plain(BusKind::Uart) };
    let header_len = if let Kind::Length(field) = kind { field.at + field.width } else { 1 };
    for frame in &mut frames {
        frame.is_unusable |= format.content(frame).len() < header_len
            || format.checksum.as_ref().is_some_and(|checksum| !checksum.accepts(&frame.bytes));
    }
    match kind {
        Kind::Length(field) => {
            let mut whole = frames.iter().filter(|frame| !frame.is_unusable);
            format.sync = whole.next().map(|first| first.bytes[..field.at].to_vec()).unwrap_or_default();
            for frame in whole {
                let shared = format.sync.iter().zip(&frame.bytes).take_while(|(a, b)| a == b).count();
                format.sync.truncate(shared);
            }
        }
        Kind::Line => {
            let sent = &streams.ways[1].bytes;
            let has = |end: &&[u8]| sent.windows(end.len()).any(|window| window == *end);
            let end = [&b"\r\n"[..], b"\n\r", b"\n", b"\r"].into_iter().find(has).unwrap_or(b"\r\n");
            format.keys.push(format!("end = \"{}\"", hex(end)));
        }
        Kind::Fixed => format.keys.push(format!(
            "# guess: no framing was found, so a frame is what came with no pause of over {}",
            duration(Duration::from_secs_f64(gap.min(1e6)))
        )),
        _ => {}
    }
    (format, frames)
}
