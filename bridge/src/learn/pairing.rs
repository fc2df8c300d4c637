//! Telling a unit's periodic frames from its replies, and pairing those with their requests.

use std::collections::BTreeMap;

use super::Notes;
use super::capture::Packet;

/// The longest time in seconds from a request to a frame of its reply.
const MAX_DELAY: f64 = 2.0;
const MIN_PERIODIC_FRAMES: usize = 4;
/// How many of a frame's first bytes may tell which message it is.
const MAX_KEY_LEN: usize = 12;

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

/// For each frame of the unit's, the place of the latest request, unless more frames than usual followed that.
fn likely_requests(frames: &[Packet]) -> Vec<Option<usize>> {
    let requests = || {
        let runs = frames.chunk_by(|_, next| next.is_from_unit);
        runs.map(|run| (&run[0], run.len()))
    };
    // A request that is seldom repeated, as with a sequence number, is compared with others of its length.
    let mut counts: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (request, count) in requests() {
        for bytes in [None, Some(&request.bytes)] {
            counts.entry((request.id, request.bytes.len(), bytes)).or_default().push(count);
        }
    }
    counts.values_mut().for_each(|counts| counts.sort_unstable());
    let mut likely = Vec::new();
    for (request, count) in requests() {
        let [own, alike] =
            [Some(&request.bytes), None].map(|it| &counts[&(request.id, request.bytes.len(), it)]);
        let usual = if own.len() > 2 { own } else { alike };
        let place = (!request.is_from_unit && count <= usual[usual.len() / 2]).then_some(likely.len());
        likely.resize(likely.len() + count, place);
    }
    likely
}

struct Search<'a> {
    frames: &'a [Packet],
    duration: f64,
    likely_requests: Vec<Option<usize>>,
    found: Vec<(f64, Vec<usize>)>,
}

impl Search<'_> {
    /// Whether these frames are periodic only because their requests are.
    fn is_polled(&self, places: &[usize]) -> bool {
        let mut pairs: Vec<_> =
            places.iter().filter_map(|&place| Some((self.likely_requests[place]?, place))).collect();
        pairs.dedup_by_key(|pair| pair.0);
        if 2 * pairs.len() < places.len() {
            return false;
        }
        let between = |earlier: usize, later: usize| self.frames[later].time - self.frames[earlier].time;
        let [soon, _, late] = quartiles(pairs.iter().map(|pair| between(pair.0, pair.1)).collect());
        let [short, _, long] = quartiles(places.windows(2).map(|pair| between(pair[0], pair[1])).collect());
        // A frame that goes by the unit's own clock drifts against the requests.
        late < MAX_DELAY && late - soon < 4.0 * (long - short) + 0.01
    }

    /// Takes `places` as one periodic message, or else divides them by the byte at `depth`.
    fn divide(&mut self, places: Vec<usize>, depth: usize) {
        let times: Vec<f64> = places.iter().map(|&place| self.frames[place].time).collect();
        if let Some(period) = period(&times, self.duration).filter(|_| self.is_one_message(&places)) {
            if !self.is_polled(&places) {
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
    let mut search = Search { frames, duration, likely_requests: likely_requests(frames), found: Vec::new() };
    let mut groups: BTreeMap<_, Vec<usize>> = BTreeMap::new();
    for (place, frame) in frames.iter().enumerate().filter(|(_, it)| it.is_from_unit && !it.is_unusable) {
        // A line of text changes its length with its numbers.
        let length = if frame.is_text() && frame.id == Default::default() { 0 } else { frame.bytes.len() };
        groups.entry((frame.id, length)).or_default().push(place);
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
    let unusable = || frames.iter().filter(|frame| frame.is_unusable);
    let lost: usize = unusable().map(|frame| frame.bytes.len()).sum();
    let what = "pieces that are damaged, cut off, run together, too long, remote or of another framing";
    notes.left_out(unusable().count(), &format!("{what} ({lost} bytes), with any exchange that they spoil"));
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
    traffic.exchanges.retain_mut(|Exchange { request, replies }| {
        let is_spoiled = request.is_unusable || replies.first().is_some_and(|reply| reply.is_unusable);
        replies.retain(|reply| !reply.is_unusable);
        !is_spoiled
    });
    notes.left_out(unprompted, "frames from the unit with no request before them and no period");
    traffic
}
