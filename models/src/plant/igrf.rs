//! The Earth's magnetic field: IGRF-14 to degree 13.
//!
//! It is summed from solid harmonics in Cartesian form, which needs no angles and has no trouble at the poles.

use alloc::vec::Vec;

use glam::{DVec2, DVec3};

use super::calendar;

const DEGREE: usize = 13;
const REFERENCE_RADIUS: f64 = 6_371_200.0;
const FIRST_YEAR: i32 = 2000;
const EPOCHS: usize = 7;

struct Term {
    degree: usize,
    order: usize,
    /// g and h at each epoch, in tesla, with the normalisation taken out.
    by_epoch: [DVec2; EPOCHS],
}

pub struct Igrf(Vec<Term>);

impl Igrf {
    pub fn new() -> Self {
        let term = |line: &str| {
            let numbers: Vec<f64> = line.split(' ').filter_map(|word| word.parse().ok()).collect();
            let (degree, order) = (numbers[0] as usize, numbers[1] as usize);
            let factorials: f64 = (degree - order + 1..=degree + order).map(|factor| factor as f64).product();
            let scale = 1e-9 * if order == 0 { 1.0 } else { libm::sqrt(2.0 / factorials) };
            let by_epoch = core::array::from_fn(|epoch| DVec2::from_slice(&numbers[2 + 2 * epoch..]) * scale);
            Term { degree, order, by_epoch }
        };
        Self(include_str!("igrf14.txt").lines().filter(|line| !line.starts_with('#')).map(term).collect())
    }

    /// The field at a place, both in the Earth-fixed frame. It stops changing in 2030, where the model ends.
    pub fn field(&self, utc: f64, place: DVec3) -> DVec3 {
        let start = |epoch: usize| calendar::start_of_month(FIRST_YEAR + 5 * epoch as i32, 1);
        let epoch = (1..EPOCHS - 1).take_while(|&epoch| start(epoch) <= utc).count();
        let progress = ((utc - start(epoch)) / (start(epoch + 1) - start(epoch))).clamp(0.0, 1.0);

        let harmonics = solid_harmonics(place);
        let term_field = |term: &Term| {
            let gh = term.by_epoch[epoch].lerp(term.by_epoch[epoch + 1], progress);
            let (next, m, rest) =
                (&harmonics[term.degree + 1], term.order, (term.degree - term.order) as f64);
            let across = |harmonic: DVec2| DVec2::new(gh.dot(harmonic), gh.perp_dot(harmonic));
            let sideways = match m {
                0 => across(next[1]),
                _ => {
                    let lower = across(next[m - 1]) * DVec2::new(-1.0, 1.0);
                    (across(next[m + 1]) + lower * ((rest + 2.0) * (rest + 1.0))) / 2.0
                }
            };
            sideways.extend((rest + 1.0) * gh.dot(next[m]))
        };
        self.0.iter().map(term_field).sum()
    }
}

/// The solid harmonics by degree and order, each as its cosine and its sine part.
fn solid_harmonics(place: DVec3) -> [[DVec2; DEGREE + 2]; DEGREE + 2] {
    let scaled = place * (REFERENCE_RADIUS / place.length_squared());
    let mut harmonics = [[DVec2::ZERO; DEGREE + 2]; DEGREE + 2];
    for m in 0..DEGREE + 2 {
        harmonics[m][m] = match m {
            0 => DVec2::new(scaled.length(), 0.0),
            _ => scaled.truncate().rotate(harmonics[m - 1][m - 1]) * (2 * m - 1) as f64,
        };
        for n in m + 1..DEGREE + 2 {
            let two_below = if n >= 2 { harmonics[n - 2][m] } else { DVec2::ZERO };
            harmonics[n][m] = (harmonics[n - 1][m] * ((2 * n - 1) as f64 * scaled.z)
                - two_below * ((n + m - 1) as f64 * scaled.length_squared()))
                / (n - m) as f64;
        }
    }
    harmonics
}
