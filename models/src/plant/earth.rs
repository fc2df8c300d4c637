//! The Earth: its shape, its gravity, and how it is turned in the inertial frame.
//!
//! IAU 1976 precession, the nine largest terms of IAU 1980 nutation, and UT1 taken as UTC.

use core::f64::consts::{PI, TAU};

use glam::{DQuat, DVec3};

use super::calendar;

/// The equatorial radius of WGS 84.
pub const RADIUS: f64 = 6_378_137.0;
pub const MU: f64 = 3.986_004_418e14;
pub const J2: f64 = 1.082_626_68e-3;
pub const ROTATION_RATE: f64 = 7.292_115_146_7e-5;
const FLATTENING: f64 = 1.0 / 298.257_223_563;
pub const POLAR_RADIUS: f64 = RADIUS * (1.0 - FLATTENING);
const ARCSECOND: f64 = PI / 648_000.0;

/// Multiples of the five Delaunay angles, then nutation in longitude and in obliquity, in arcseconds.
const NUTATION: [([f64; 5], f64, f64); 9] = [
    ([0.0, 0.0, 0.0, 0.0, 1.0], -17.1996, 9.2025),
    ([0.0, 0.0, 2.0, -2.0, 2.0], -1.3187, 0.5736),
    ([0.0, 0.0, 2.0, 0.0, 2.0], -0.2274, 0.0977),
    ([0.0, 0.0, 0.0, 0.0, 2.0], 0.2062, -0.0895),
    ([0.0, 1.0, 0.0, 0.0, 0.0], 0.1426, 0.0054),
    ([1.0, 0.0, 0.0, 0.0, 0.0], 0.0712, -0.0007),
    ([0.0, 1.0, 2.0, -2.0, 2.0], -0.0517, 0.0224),
    ([0.0, 0.0, 2.0, 0.0, 1.0], -0.0386, 0.0200),
    ([1.0, 0.0, 2.0, 0.0, 2.0], -0.0301, 0.0129),
];
/// Each angle at J2000 and its change in a century, in degrees.
const DELAUNAY: [(f64, f64); 5] = [
    (134.962_98, 477_198.867_4),
    (357.527_72, 35_999.050_34),
    (93.271_91, 483_202.017_54),
    (297.850_36, 445_267.111_48),
    (125.044_52, -1_934.136_261),
];

/// The rotations from three Earth frames to the inertial frame.
pub struct Frames {
    /// The mean ecliptic and equinox of date.
    pub ecliptic: DQuat,
    /// The true equator and mean equinox, in which SGP4 works.
    pub teme: DQuat,
    pub fixed: DQuat,
}

impl Frames {
    pub fn at(utc: f64) -> Self {
        let (x, y, z) = (DQuat::from_rotation_x, DQuat::from_rotation_y, DQuat::from_rotation_z);
        let t = calendar::centuries(utc);
        let cubic = |a: f64, b: f64, c: f64| t * (a + t * (b + t * c)) * ARCSECOND;
        let precession = z(-cubic(2306.2181, 0.301_88, 0.017_998))
            * y(cubic(2004.3109, -0.426_65, -0.041_833))
            * z(-cubic(2306.2181, 1.094_68, 0.018_203));
        let obliquity = 84_381.448 * ARCSECOND + cubic(-46.815, -0.000_59, 0.001_813);
        let (in_longitude, in_obliquity) = nutation(t);

        let ecliptic = precession * x(obliquity);
        let teme = ecliptic
            * z(-in_longitude)
            * x(-obliquity - in_obliquity)
            * z(in_longitude * libm::cos(obliquity));
        Self { ecliptic, teme, fixed: teme * z(sidereal_angle(utc)) }
    }
}

fn nutation(centuries: f64) -> (f64, f64) {
    let angles = DELAUNAY.map(|(start, rate)| (start + rate * centuries).to_radians());
    NUTATION.iter().fold((0.0, 0.0), |sum, (multiples, longitude, obliquity)| {
        let (sin, cos) = libm::sincos(multiples.iter().zip(angles).map(|(times, angle)| times * angle).sum());
        (sum.0 + longitude * sin * ARCSECOND, sum.1 + obliquity * cos * ARCSECOND)
    })
}

/// Greenwich mean sidereal time, IAU 1982.
fn sidereal_angle(utc: f64) -> f64 {
    let (days, t) = (calendar::days(utc), calendar::days(utc) / 36_525.0);
    let seconds = 67_310.548_41 + t * (8_640_184.812_866 + t * (0.093_104 - t * 6.2e-6));
    TAU * libm::fmod(libm::fmod(days, 1.0) + seconds / calendar::DAY, 1.0)
}

/// `j2` is [`J2`], or zero for a point mass.
pub fn gravity(position: DVec3, pole: DVec3, j2: f64) -> DVec3 {
    let (square, height) = (position.length_squared(), position.dot(pole));
    let bulge = position * (1.0 - 5.0 * height * height / square) + pole * (2.0 * height);
    (position + bulge * (1.5 * j2 * RADIUS * RADIUS / square)) * (-MU / (square * libm::sqrt(square)))
}

/// The Earth-fixed place at a latitude, longitude and height.
pub fn from_geodetic([latitude, longitude, height]: [f64; 3]) -> DVec3 {
    let [_, _, down] = north_east_down(latitude, longitude);
    let squash = (1.0 - FLATTENING) * (1.0 - FLATTENING);
    let prime_vertical = RADIUS / libm::sqrt(1.0 - (1.0 - squash) * down.z * down.z);
    -down * (DVec3::new(1.0, 1.0, squash) * prime_vertical + height)
}

/// The local axes, in the Earth-fixed frame.
pub fn north_east_down(latitude: f64, longitude: f64) -> [DVec3; 3] {
    let ((sin, cos), outward) = (libm::sincos(latitude), glam::DVec2::from_angle(longitude));
    [(outward * -sin).extend(cos), outward.perp().extend(0.0), (outward * -cos).extend(-sin)]
}

/// Latitude, longitude and height above the ellipsoid, by Bowring's formula.
pub fn geodetic(fixed: DVec3) -> [f64; 3] {
    let eccentricity_squared = FLATTENING * (2.0 - FLATTENING);
    let from_axis = fixed.truncate().length();
    let reduced = glam::dvec2(from_axis * POLAR_RADIUS, fixed.z * RADIUS).normalize_or_zero();
    let cubed = reduced * reduced * reduced;
    let up = glam::dvec2(
        from_axis - eccentricity_squared * RADIUS * cubed.x,
        fixed.z + eccentricity_squared * RADIUS * RADIUS / POLAR_RADIUS * cubed.y,
    )
    .normalize_or_zero();
    let surface = RADIUS * libm::sqrt(1.0 - eccentricity_squared * up.y * up.y);
    [libm::atan2(up.y, up.x), libm::atan2(fixed.y, fixed.x), from_axis * up.x + fixed.z * up.y - surface]
}
