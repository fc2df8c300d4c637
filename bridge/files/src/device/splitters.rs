//! Finding frames in a stream of bytes.

use std::time::Duration;

use flatbridge_models::protocols::slip;
use flatbridge_models::schema::Schema;
use flatbridge_models::{Damage, Direction, Frame, Framer, Snapshot, SnapshotError, Wire};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub type Found<'a> = &'a mut dyn FnMut(&[u8], Option<Damage>);

/// A framer with fixed rules and a changing state, of which only the state is saved.
pub struct Splitter<S, F>(pub S, pub F);

impl<S: Serialize + DeserializeOwned, F> Snapshot for Splitter<S, F> {
    fn save<'a>(&self, buffer: &'a mut [u8]) -> Result<&'a mut [u8], SnapshotError> {
        self.0.save(buffer)
    }

    fn restore<'a>(&mut self, bytes: &'a [u8]) -> Result<&'a [u8], SnapshotError> {
        self.0.restore(bytes)
    }

    fn schema(&self) -> Option<Schema> {
        self.0.schema()
    }
}

impl<S, F> Framer for Splitter<S, F>
where
    S: Serialize + DeserializeOwned + Send,
    F: Fn(&mut S, Wire, Found) -> bool + Send,
{
    fn feed(&mut self, wire: Wire, found: Found) -> bool {
        self.1(&mut self.0, wire, found)
    }
}

pub fn of_bytes<S>(feed: impl Fn(&mut S, &[u8], Found) + Send + 'static) -> Box<dyn Framer>
where
    S: Default + Serialize + DeserializeOwned + Send + 'static,
{
    Box::new(Splitter(S::default(), move |state: &mut S, wire: Wire, found: Found| {
        let Wire::Bytes(bytes) = wire else { return false };
        feed(state, bytes, found);
        true
    }))
}

pub trait Judge: Fn(&[u8]) -> Option<Damage> + Send + 'static {}
impl<F: Fn(&[u8]) -> Option<Damage> + Send + 'static> Judge for F {}

pub fn slip(judge: impl Judge) -> Box<dyn Framer> {
    of_bytes(move |decoder: &mut slip::Decoder, bytes, found| {
        decoder.feed(bytes, |frame, damage| found(frame, damage.or_else(|| judge(frame))));
    })
}

/// What has come since the last delimiter.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename = "DelimitedFramer")]
struct Pending {
    bytes: heapless::Vec<u8, { Frame::CAPACITY + 16 }>,
    is_too_long: bool,
}

impl Pending {
    /// Calls `ended` with what comes before each `end`, and whether that was too long.
    fn feed(&mut self, bytes: impl Iterator<Item = u8>, end: &[u8], mut ended: impl FnMut(&[u8], bool)) {
        for byte in bytes {
            if self.bytes.is_full() {
                // Enough is kept to find a delimiter that has begun.
                self.bytes.drain(..Frame::CAPACITY);
                self.is_too_long = true;
            }
            self.bytes.push(byte).ok();
            if let Some(frame) = self.bytes.strip_suffix(end) {
                if !frame.is_empty() {
                    ended(frame, self.is_too_long);
                }
                (self.is_too_long, _) = (false, self.bytes.clear());
            }
        }
    }
}

pub fn delimited(end: Vec<u8>, is_line: bool, judge: impl Judge) -> Box<dyn Framer> {
    of_bytes(move |pending: &mut Pending, bytes, found| {
        let bytes = bytes.iter().map(|&byte| if is_line && byte == b'\r' { b'\n' } else { byte });
        pending.feed(bytes, if is_line { b"\n" } else { &end }, |frame, is_too_long| match is_too_long {
            false if frame.len() <= Frame::CAPACITY => found(frame, judge(frame)),
            _ => found(&Frame::from(frame), Some(Damage::TooLong)),
        });
    })
}

pub fn cobs(judge: impl Judge) -> Box<dyn Framer> {
    of_bytes(move |pending: &mut Pending, bytes, found| {
        pending.feed(bytes.iter().copied(), &[0], |stuffed, is_too_long| match unstuff(stuffed) {
            Ok(frame) if !is_too_long => found(&frame, judge(&frame)),
            other => {
                found(&Frame::from(stuffed), other.err().filter(|_| !is_too_long).or(Some(Damage::TooLong)))
            }
        });
    })
}

/// The frame in these COBS bytes, which hold no zero.
pub fn unstuff(mut stuffed: &[u8]) -> Result<Frame, Damage> {
    let mut frame = Frame::new();
    while let Some((&code, rest)) = stuffed.split_first() {
        let (block, rest) = rest.split_at_checked(usize::from(code) - 1).ok_or(Damage::Malformed)?;
        let zero = &[0][..usize::from(code < 0xFF && !rest.is_empty())];
        if block.len() + zero.len() > frame.room() {
            return Err(Damage::TooLong);
        }
        frame.put(block).put(zero);
        stuffed = rest;
    }
    Ok(frame)
}

/// `frame` in COBS, with its closing zero.
pub fn stuff(frame: &[u8], wire: &mut dyn FnMut(Wire)) {
    let mut stuffed = heapless::Vec::<u8, { Frame::CAPACITY + 16 }>::new();
    let mut runs = frame.split(|&byte| byte == 0).peekable();
    while let Some(run) = runs.next() {
        // A full block implies no zero, so an empty one stands for the zero after it.
        let needs_empty = run.len() % 254 == 0 && (run.is_empty() || runs.peek().is_some());
        for block in run.chunks(254).chain(needs_empty.then_some(&[][..])) {
            stuffed.push(block.len() as u8 + 1).ok();
            stuffed.extend_from_slice(block).ok();
        }
    }
    stuffed.push(0).ok();
    wire(Wire::Bytes(&stuffed));
}

/// The rules of a stream in which nothing marks the end of a frame.
pub trait Ruler: Send + 'static {
    /// Tells `each` how long a frame that begins so may be, likeliest first, until it returns true. `None` is too
    /// early to say.
    fn lengths(&self, front: &[u8], direction: Direction, each: &mut dyn FnMut(Option<usize>) -> bool);

    fn damage(&self, frame: &[u8], direction: Direction) -> Option<Damage>;

    /// The longest frame that is so unlikely to turn up inside another that it may cut that one short. This is what
    /// keeps a false start from swallowing the next request.
    fn longest_unmistakable(&self, direction: Direction) -> usize;

    /// Whether `front` may begin a frame of a length that no rule gives. Such a frame ends where the input pauses
    /// after a right checksum.
    fn is_open_ended(&self, _front: &[u8]) -> bool {
        false
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename = "MeasuredFramer")]
struct Window {
    bytes: Frame,
    /// Where a frame may begin. What lies before that is noise.
    start: usize,
    /// How many of them have been reported as part of a spoiled frame.
    reported: usize,
    /// Where the input went on after its latest pause.
    resumed: usize,
}

/// Modbus's shortest silence between frames.
const PAUSE: Duration = Duration::from_micros(1750);

enum Verdict {
    Frame(usize),
    Spoiled(usize, Damage),
    Unfinished,
    Noise,
}

fn judge(ruler: &impl Ruler, front: &[u8], direction: Direction) -> Verdict {
    let mut verdict = Verdict::Noise;
    ruler.lengths(front, direction, &mut |length| {
        match length.map(|length| (length, front.get(..length))) {
            Some((length, _)) if length == 0 || length > Frame::CAPACITY => {}
            Some((length, Some(frame))) => match ruler.damage(frame, direction) {
                None => verdict = Verdict::Frame(length),
                Some(damage) if matches!(verdict, Verdict::Noise) => {
                    verdict = Verdict::Spoiled(length, damage)
                }
                Some(_) => {}
            },
            _ if front.len() < Frame::CAPACITY => verdict = Verdict::Unfinished,
            _ => {}
        }
        matches!(verdict, Verdict::Frame(_) | Verdict::Unfinished)
    });
    verdict
}

impl Window {
    /// Reports the noise, and forgets it and `more` bytes after it.
    fn drop_noise(&mut self, more: usize, found: Found) {
        if let Some(noise) = self.bytes.get(self.reported..self.start).filter(|noise| !noise.is_empty()) {
            found(noise, Some(Damage::Malformed));
        }
        if more > 0 {
            found(&self.bytes[self.start..][..more], None);
        }
        let gone = std::mem::take(&mut self.start) + more;
        self.bytes = Frame::from(&self.bytes[gone..]);
        self.reported = self.reported.saturating_sub(gone);
        self.resumed = self.resumed.saturating_sub(gone);
    }

    /// Where an open-ended frame may have begun.
    fn open_starts(&self, ruler: &impl Ruler) -> impl Iterator<Item = usize> {
        let is_open =
            |&start: &usize| self.bytes.get(start..).is_some_and(|front| ruler.is_open_ended(front));
        [0, self.resumed].into_iter().filter(is_open)
    }

    fn end_burst(&mut self, ruler: &impl Ruler, direction: Direction, found: Found) {
        let is_whole = |&start: &usize| ruler.damage(&self.bytes[start..], direction).is_none();
        let whole = self.open_starts(ruler).find(is_whole);
        if let Some(start) = whole {
            self.start = start;
            self.drop_noise(self.bytes.len() - start, found);
        } else if self.open_starts(ruler).next().is_none() {
            self.drop_noise(0, found);
        }
    }

    fn take(&mut self, byte: u8, ruler: &impl Ruler, direction: Direction, found: Found) {
        if self.bytes.room() == 0 {
            self.drop_noise(0, found);
        }
        self.bytes.put(&[byte]);
        while self.start < self.bytes.len() {
            match judge(ruler, &self.bytes[self.start..], direction) {
                Verdict::Frame(length) => self.drop_noise(length, found),
                Verdict::Spoiled(length, damage)
                    if self.reported <= self.start && self.open_starts(ruler).next().is_none() =>
                {
                    self.drop_noise(0, found);
                    found(&self.bytes[..length], Some(damage));
                    (self.start, self.reported) = (1, length);
                }
                Verdict::Spoiled(..) | Verdict::Noise => self.start += 1,
                Verdict::Unfinished => match self.later_frame(ruler, direction) {
                    Some(start) => self.start = start,
                    None => break,
                },
            }
        }
    }

    /// Where a frame begins that ends with the latest byte.
    fn later_frame(&self, ruler: &impl Ruler, direction: Direction) -> Option<usize> {
        let first =
            self.bytes.len().saturating_sub(ruler.longest_unmistakable(direction)).max(self.start + 1);
        (first..self.bytes.len()).find(|&start| {
            let (front, mut is_whole) = (&self.bytes[start..], false);
            ruler.lengths(front, direction, &mut |length| {
                is_whole = length == Some(front.len());
                true
            });
            is_whole && ruler.damage(front, direction).is_none()
        })
    }
}

/// It gives up on a frame after a silence of this long.
struct Measured<R>(Window, R, Direction, Duration);

impl<R> Snapshot for Measured<R> {
    fn save<'a>(&self, buffer: &'a mut [u8]) -> Result<&'a mut [u8], SnapshotError> {
        self.0.save(buffer)
    }

    fn restore<'a>(&mut self, bytes: &'a [u8]) -> Result<&'a [u8], SnapshotError> {
        self.0.restore(bytes)
    }

    fn schema(&self) -> Option<Schema> {
        self.0.schema()
    }
}

impl<R: Ruler> Framer for Measured<R> {
    fn feed(&mut self, wire: Wire, found: Found) -> bool {
        let (Self(window, ruler, direction, _), Wire::Bytes(bytes)) = (self, wire) else { return false };
        bytes.iter().for_each(|&byte| window.take(byte, ruler, *direction, found));
        window.end_burst(ruler, *direction, found);
        true
    }

    fn rest(&mut self, silence: Duration, found: Found) {
        if silence >= self.3 {
            self.0.start = self.0.bytes.len();
            self.0.drop_noise(0, found);
        } else if silence >= PAUSE {
            self.0.resumed = self.0.bytes.len();
        }
    }
}

pub fn measured(ruler: impl Ruler, direction: Direction, gap: Duration) -> Box<dyn Framer> {
    Box::new(Measured(Window::default(), ruler, direction, gap))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cobs_matches_the_published_examples() {
        let counting = |from: u8, to: u8| (from..=to).collect::<Vec<u8>>();
        for (frame, expected) in [
            (vec![0], vec![1, 1, 0]),
            (vec![0x11, 0x22, 0, 0x33], vec![3, 0x11, 0x22, 2, 0x33, 0]),
            (vec![0x11, 0, 0, 0], vec![2, 0x11, 1, 1, 1, 0]),
            (counting(1, 0xFE), [vec![0xFF], counting(1, 0xFE), vec![0]].concat()),
            (counting(1, 0xFF), [vec![0xFF], counting(1, 0xFE), vec![2, 0xFF, 0]].concat()),
            ([counting(2, 0xFF), vec![0]].concat(), [vec![0xFF], counting(2, 0xFF), vec![1, 1, 0]].concat()),
        ] {
            stuff(&frame, &mut |wire| assert_eq!(wire.payload(), expected));
            assert_eq!(*unstuff(&expected[..expected.len() - 1]).unwrap(), frame);
        }
    }
}
