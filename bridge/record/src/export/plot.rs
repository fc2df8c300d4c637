//! Line plots as SVG. However long the run, a trace keeps only the minimum and maximum of each bucket of time.

use std::fmt::Write;

use flatbridge_files::text::number;

use super::html::markup;

pub const BUCKETS: usize = 300;
const WIDTH: f64 = 440.0;
const HEIGHT: f64 = 150.0;
const LEFT: f64 = 62.0;
const TOP: f64 = 8.0;
const COLOURS: usize = 6;

/// For each bucket, its minimum and maximum, in the order in which they came.
#[derive(Clone, Default)]
pub struct Trace(Vec<Option<[f64; 2]>>);

impl Trace {
    /// Adds a sample at `place`, which runs from 0 to 1 along the time axis.
    pub fn add(&mut self, place: f64, value: f64) {
        self.0.resize(BUCKETS + 1, None);
        let [first, second] =
            self.0[((place * BUCKETS as f64).round() as usize).min(BUCKETS)].get_or_insert([value; 2]);
        let (min, max) = (first.min(*second), first.max(*second));
        if value > max {
            (*first, *second) = (min, value);
        } else if value < min {
            (*first, *second) = (max, value);
        }
    }

    pub fn values(&self) -> impl Iterator<Item = f64> {
        self.0.iter().flatten().flatten().copied()
    }

    pub fn is_constant(&self) -> bool {
        self.values().zip(self.values().skip(1)).all(|(one, next)| one == next)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

pub struct Line<'a> {
    pub trace: &'a Trace,
    pub colour: usize,
    pub is_reported: bool,
}

pub struct Axes<'a> {
    pub seconds: (f64, f64),
    /// The labels of the value axis, for a signal that holds a word.
    pub words: &'a [String],
    /// The time and the text of each event to mark.
    pub marks: &'a [(f64, String)],
}

/// About `wanted` round numbers within a range, for an axis.
fn ticks(min: f64, max: f64, wanted: f64) -> impl Iterator<Item = f64> {
    let rough = (max - min) / wanted;
    let decade = 10f64.powf(rough.log10().floor());
    let step = [1.0, 2.0, 5.0]
        .into_iter()
        .map(|factor| factor * decade)
        .find(|&step| step >= rough)
        .unwrap_or(10.0 * decade);
    (0..12)
        .map(move |index| ((min / step).ceil() + f64::from(index)) * step)
        .take_while(move |&value| value <= max)
}

pub fn colour_class(index: usize) -> String {
    format!("c{}", index % COLOURS)
}

pub fn draw(svg: &mut String, lines: &[Line], axes: &Axes) -> std::fmt::Result {
    let values = lines.iter().flat_map(|line| line.trace.values());
    let (min, max) = values.fold((f64::MAX, f64::MIN), |(min, max), value| (min.min(value), max.max(value)));
    let margin = (0.06 * (max - min)).max(1e-5 * max.abs().max(min.abs())).max(1e-30);
    let (min, max, (start, end)) = (min - margin, max + margin, axes.seconds);
    let x = |seconds: f64| LEFT + (seconds - start) / (end - start) * (WIDTH - LEFT - 10.0);
    let y = |value: f64| TOP + (max - value) / (max - min) * (HEIGHT - TOP - 20.0);

    write!(svg, r#"<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img">"#)?;
    let levels: Vec<(f64, String)> = match axes.words {
        [] => ticks(min, max, 4.0).map(|value| (value, number(value))).collect(),
        words => {
            (0..).map(f64::from).zip(words.to_vec()).filter(|level| (min..max).contains(&level.0)).collect()
        }
    };
    for (value, label) in levels {
        write!(svg, r#"<path class="grid" d="M{LEFT} {:.1}H{:.1}"/>"#, y(value), x(end))?;
        write!(
            svg,
            r#"<text x="{}" y="{:.1}" text-anchor="end">{}</text>"#,
            LEFT - 5.0,
            y(value) + 3.5,
            markup(&label)
        )?;
    }
    for seconds in ticks(start, end, 6.0) {
        write!(
            svg,
            r#"<text x="{:.1}" y="{}" text-anchor="middle">{} s</text>"#,
            x(seconds),
            HEIGHT - 5.0,
            number(seconds)
        )?;
    }
    for (seconds, text) in axes.marks.iter().filter(|mark| (start..=end).contains(&mark.0)) {
        write!(
            svg,
            r#"<path class="mark" d="M{:.1} {TOP}V{:.1}"><title>{}</title></path>"#,
            x(*seconds),
            y(min),
            markup(text)
        )?;
    }
    for Line { trace, colour, is_reported } in lines {
        write!(
            svg,
            r#"<polyline class="{}{}" points=""#,
            colour_class(*colour),
            if *is_reported { " reported" } else { "" }
        )?;
        for (bucket, [first, second]) in
            trace.0.iter().enumerate().filter_map(|(bucket, pair)| Some((bucket, (*pair)?)))
        {
            let across = x(start + (end - start) * bucket as f64 / BUCKETS as f64);
            write!(svg, "{across:.1},{:.1} ", y(first))?;
            if (y(first) - y(second)).abs() > 0.2 {
                write!(svg, "{across:.1},{:.1} ", y(second))?;
            }
        }
        svg.push_str(r#""/>"#);
    }
    svg.write_str("</svg>")
}
