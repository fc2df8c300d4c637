//! Telling a unit's periodic frames from its replies, and pairing those with their requests.

use std::collections::BTreeMap;

use super::Notes;
use super::capture::Packet;

/// The longest time in seconds from a request to a frame of its reply.
const MAX_DELAY: f64 = 2.0;
const MIN_PERIODIC_FRAMES: usize = 4;
/// How many of a frame's first bytes may tell which message it is.
const MAX_KEY_LEN: usize = 8;

pub struct Exchange {
    pub request: Packet,
    pub replies: Vec<Packet>,
}

pub struct Series {
    /// In seconds.
    pub period: f64,
    pub frames: Vec<Packet>,
    /// Whether it began late, paused, or ended early.
    pub is_partial: bool,
}

#[derive(Default)]
pub struct Traffic {
    pub exchanges: Vec<Exchange>,
    pub periodic: Vec<Series>,
}

fn quartiles(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| values[values.len() * quarter / 4])
}

/// The period of `times`, if they have one. `duration` is that of the capture.
pub fn period(times: &[f64], duration: f64) -> Option<f64> {
    let span = times.last()? - times[0];
    // The frames of one long reply are evenly spaced too, but not for long.
    if times.len() < MIN_PERIODIC_FRAMES || span < f64::min(0.25, duration / 2.0) {
        return None;
    }
    let mean = span / (times.len() - 1) as f64;
    let [low, median, high] = quartiles(times.windows(2).map(|pair| pair[1] - pair[0]).collect());
    // An adapter delivers fast frames in bunches, which still keep close to an even grid.
    let offsets = times.iter().zip(0..).map(|(time, index)| time - times[0] - mean * f64::from(index));
    let [early, _, late] = quartiles(offsets.collect());
    let period = if late - early < f64::max(mean / 4.0, f64::min(0.02, span / 50.0))
        && (high < 1.5 * mean || mean < 0.02)
    {
        mean
    } else if high - low < median / 4.0 && median > mean / 4.0 {
        median
    } else {
        return None;
    };
    (1e-4..1e6).contains(&period).then_some(period)
}

struct Search<'a> {
    frames: &'a [Packet],
    duration: f64,
    /// For each frame, the place of the latest request.
    latest_request: Vec<Option<usize>>,
    /// How often each request was made.
    request_counts: BTreeMap<(u32, &'a [u8]), usize>,
    found: Vec<(f64, Vec<usize>)>,
}

impl Search<'_> {
    /// Whether these frames are periodic only because their requests are.
    fn is_polled(&self, places: &[usize], period: f64) -> bool {
        let mut pairs: Vec<_> =
            places.iter().filter_map(|&place| Some((self.latest_request[place]?, place))).collect();
        pairs.dedup_by_key(|pair| pair.0);
        if 10 * pairs.len() < 9 * (places.len() - 1) {
            return false;
        }
        let requests = pairs.iter().map(|pair| &self.frames[pair.0]);
        let kinds: BTreeMap<_, _> = requests
            .filter_map(|it| self.request_counts.get_key_value(&(it.id.number, &it.bytes[..])))
            .collect();
        let delays = pairs.iter().map(|pair| self.frames[pair.1].time - self.frames[pair.0].time);
        let [low, _, high] = quartiles(delays.collect());
        // Fast polling puts a request before any frame, but most of those requests then lack this one.
        let asked: usize = kinds.into_values().sum();
        let is_every_request =
            places[places.len() - 1] - places[0] < 3 * places.len() && asked <= places.len() + 1;
        2 * asked <= 3 * places.len() && high < MAX_DELAY && (high - low < period / 4.0 || is_every_request)
    }

    /// Takes `places` as one periodic message, or else divides them by the byte at `depth`.
    fn divide(&mut self, places: Vec<usize>, depth: usize) {
        let times: Vec<f64> = places.iter().map(|&place| self.frames[place].time).collect();
        if let Some(period) = period(&times, self.duration).filter(|_| self.is_one_message(&places)) {
            if !self.is_polled(&places, period) {
                self.found.push((period, places));
            }
        } else if depth < MAX_KEY_LEN && places.len() >= MIN_PERIODIC_FRAMES {
            let mut groups: BTreeMap<_, Vec<usize>> = BTreeMap::new();
            for place in places {
                groups.entry(self.frames[place].bytes.get(depth)).or_default().push(place);
            }
            groups.into_values().for_each(|group| self.divide(group, depth + 1));
        }
    }

    /// Lines of text that begin with different words are different messages, however evenly they are spaced.
    fn is_one_message(&self, places: &[usize]) -> bool {
        let word = |place: &usize| {
            let bytes = self.frames[*place].bytes.iter().take(MAX_KEY_LEN);
            bytes.take_while(|byte| byte.is_ascii_alphabetic() || **byte == b'$')
        };
        let is_text = |place: &usize| self.frames[*place].is_text();
        !places.iter().all(is_text) || places.iter().all(|place| word(place).eq(word(&places[0])))
    }
}

fn find_periodic(frames: &[Packet], duration: f64) -> Vec<(f64, Vec<usize>)> {
    let (latest_request, request_counts, found) = Default::default();
    let mut search = Search { frames, duration, latest_request, request_counts, found };
    let (mut groups, mut latest) = (BTreeMap::<_, Vec<usize>>::new(), None);
    for (place, frame) in frames.iter().enumerate() {
        if !frame.is_from_unit {
            latest = Some(place);
            *search.request_counts.entry((frame.id.number, &frame.bytes)).or_default() += 1;
        } else if !frame.is_unusable {
            // A line of text changes its length with its numbers.
            let length =
                if frame.is_text() && frame.id == Default::default() { 0 } else { frame.bytes.len() };
            groups.entry((frame.id, length)).or_default().push(place);
        }
        search.latest_request.push(latest);
    }
    groups.into_values().for_each(|group| search.divide(group, 0));
    search.found.sort_by_key(|series| series.1[0]);
    search.found
}

/// Each frame of the unit's that is not periodic is a reply to the latest request.
pub fn pair(frames: Vec<Packet>, notes: &mut Notes) -> Traffic {
    let duration = frames.last().map_or(0.0, |last| last.time - frames[0].time);
    let periodic = find_periodic(&frames, duration);
    let (mut traffic, mut unprompted) = (Traffic::default(), 0);
    let unusable = frames.iter().filter(|frame| frame.is_unusable).count();
    let mut frames: Vec<_> = frames.into_iter().map(Some).collect();
    for (period, places) in periodic {
        let is_partial = ((places.len() + 2) as f64) * period < 0.8 * duration;
        let frames = places.into_iter().filter_map(|place| frames[place].take()).collect();
        traffic.periodic.push(Series { period, frames, is_partial });
    }
    for frame in frames.into_iter().flatten() {
        match traffic.exchanges.last_mut() {
            _ if !frame.is_from_unit => {
                traffic.exchanges.push(Exchange { request: frame, replies: Vec::new() })
            }
            Some(exchange) if frame.time - exchange.request.time <= MAX_DELAY => exchange.replies.push(frame),
            _ => unprompted += usize::from(!frame.is_unusable),
        }
    }
    traffic
        .exchanges
        .retain(|it| !it.request.is_unusable && it.replies.iter().all(|reply| !reply.is_unusable));
    notes.left_out(
        unusable,
        "frames that are damaged, too long, remote or of another framing, each with its exchange",
    );
    notes.left_out(unprompted, "frames from the unit with no request before them and no period");
    traffic
}
