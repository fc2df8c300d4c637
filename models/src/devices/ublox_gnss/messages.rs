//! One epoch's solution, encoded as each UBX message and NMEA sentence.

use core::f64::consts::TAU;
use core::fmt::{Display, from_fn};

use chrono::{DateTime, Datelike, Timelike, Utc};
use glam::DVec3;

use super::config::{GGA, GLL, GSA, GSV, RMC, VTG, ZDA};
use crate::Frame;
use crate::plant::{calendar, earth};
use crate::protocols::nmea::{Coordinate, sentence};
use crate::protocols::ubx::*;

/// The sky is made up: each satellite's number, elevation, azimuth and signal strength.
const SATELLITES: [[u16; 4]; 8] = [
    [2, 72, 30, 48],
    [5, 55, 120, 46],
    [9, 48, 215, 45],
    [12, 40, 300, 44],
    [17, 28, 75, 42],
    [21, 22, 165, 41],
    [25, 17, 255, 39],
    [29, 12, 345, 38],
];
/// Dilutions of precision, in hundredths: geometric, position, time, vertical, horizontal, northing and easting.
const DOPS: [u16; 7] = [200, 180, 90, 150, 100, 70, 70];
const KNOT: f64 = 1852.0 / 3600.0;
const TIME_ACCURACY_NS: u32 = 30;

pub struct Solution {
    pub has_fix: bool,
    pub utc_ms: u64,
    pub week: u16,
    pub week_ms: u32,
    /// Position and velocity are in the Earth-fixed frame.
    pub position: DVec3,
    pub velocity: DVec3,
    /// Latitude, longitude and height.
    pub geodetic: [f64; 3],
    /// The accuracy of the position, and of the velocity.
    pub accuracy: [f64; 2],
}

fn put_counts(payload: &mut Frame, values: impl IntoIterator<Item = f64>, step: f64) {
    for value in values {
        payload.put(&(libm::round(value / step) as i32).to_le_bytes());
    }
}

impl Solution {
    /// The velocity's north, east and down components.
    fn local_velocity(&self) -> DVec3 {
        earth::north_east_down(self.geodetic[0], self.geodetic[1]).map(|axis| axis.dot(self.velocity)).into()
    }

    /// Speed over the ground, and its course in degrees.
    fn track(&self) -> (f64, f64) {
        let velocity = self.local_velocity();
        let course = libm::atan2(velocity.y, velocity.x);
        (velocity.truncate().length(), (if course < 0.0 { course + TAU } else { course }).to_degrees())
    }

    fn utc(&self) -> DateTime<Utc> {
        DateTime::from_timestamp_millis(self.utc_ms as i64).unwrap_or_default()
    }

    /// Sends the message `id`, which for GSV is more than one. An unknown id sends nothing.
    pub fn emit(&self, id: Id, send: &mut dyn FnMut(&[u8])) {
        let (mut payload, fix) = (Frame::new(), u8::from(self.has_fix));
        payload.put(&self.week_ms.to_le_bytes());
        let [position_accuracy, speed_accuracy] = self.accuracy;
        match id {
            NAV_POSECEF => put_counts(&mut payload, self.position.extend(position_accuracy).to_array(), 0.01),
            NAV_VELECEF => put_counts(&mut payload, self.velocity.extend(speed_accuracy).to_array(), 0.01),
            NAV_DOP => {
                _ = payload
                    .put(DOPS.map(|dop| if self.has_fix { dop } else { 9999 }.to_le_bytes()).as_flattened())
            }
            NAV_TIMEGPS => {
                let leap_seconds = calendar::leap_seconds((self.utc_ms / 1000) as f64) as u8;
                payload.put(&[0; 4]).put(&self.week.to_le_bytes()).put(&[leap_seconds, 7 * fix]);
                payload.put(&TIME_ACCURACY_NS.to_le_bytes());
            }
            NAV_PVT => self.put_pvt(&mut payload),
            NAV_EOE => {}
            _ => return self.emit_sentences(id, send),
        }
        send(&message(id, &payload));
    }

    fn put_pvt(&self, payload: &mut Frame) {
        let (utc, fix) = (self.utc(), u8::from(self.has_fix));
        let ([latitude, longitude, height], [position_accuracy, speed_accuracy]) =
            (self.geodetic, self.accuracy);
        let (speed, course) = self.track();
        payload.put(&(utc.year() as u16).to_le_bytes()).put(&[
            utc.month() as u8,
            utc.day() as u8,
            utc.hour() as u8,
            utc.minute() as u8,
            utc.second() as u8,
            7 * fix,
        ]);
        payload
            .put(&TIME_ACCURACY_NS.to_le_bytes())
            .put(&((self.utc_ms % 1000) as u32 * 1_000_000).to_le_bytes());
        payload.put(&[3 * fix, fix, 0, SATELLITES.len() as u8 * fix]);
        put_counts(payload, [longitude.to_degrees(), latitude.to_degrees()], 1e-7);
        put_counts(payload, [height, height, position_accuracy, position_accuracy], 1e-3);
        put_counts(payload, self.local_velocity().extend(speed).to_array(), 1e-3);
        put_counts(payload, [course], 1e-5);
        put_counts(payload, [speed_accuracy], 1e-3);
        put_counts(payload, [libm::atan2(speed_accuracy, speed).to_degrees()], 1e-5);
        payload.put(&DOPS[1].to_le_bytes()).put(&[0; 14]);
    }

    /// A field that is empty, but for its commas, until there is a fix.
    fn if_fixed(&self, field: impl Display, commas: &'static str) -> impl Display {
        from_fn(move |out| if self.has_fix { field.fmt(out) } else { out.write_str(commas) })
    }

    fn emit_sentences(&self, id: Id, send: &mut dyn FnMut(&[u8])) {
        let (utc, (speed, course)) = (self.utc(), self.track());
        let (year, month, day) = (utc.year(), utc.month(), utc.day());
        let (hour, minute, second) = (utc.hour(), utc.minute(), utc.second());
        let [latitude, longitude, height] = self.geodetic;
        let latitude = Coordinate { radians: latitude, degree_digits: 2, hemispheres: ['N', 'S'] };
        let longitude = Coordinate { radians: longitude, degree_digits: 3, hemispheres: ['E', 'W'] };
        let (hundredths, knots, kph, short_year) =
            (self.utc_ms % 1000 / 10, speed / KNOT, speed * 3.6, year % 100);
        let time =
            self.if_fixed(from_fn(|out| write!(out, "{hour:02}{minute:02}{second:02}.{hundredths:02}")), "");
        let place = self.if_fixed(from_fn(|out| write!(out, "{latitude},{longitude}")), ",,,");
        let (status, mode) = if self.has_fix { ('A', 'A') } else { ('V', 'N') };
        let mut send_sentence = |body: core::fmt::Arguments| send(&sentence(body));
        match (id, self.has_fix) {
            (RMC, _) => {
                let rest = self.if_fixed(
                    from_fn(|out| write!(out, "{knots:.3},{course:.2},{day:02}{month:02}{short_year:02}")),
                    ",,",
                );
                send_sentence(format_args!("GPRMC,{time},{status},{place},{rest},,,{mode}"))
            }
            (GLL, _) => send_sentence(format_args!("GPGLL,{place},{time},{status},{mode}")),
            (VTG, true) => send_sentence(format_args!("GPVTG,{course:.2},T,,M,{knots:.3},N,{kph:.3},K,A")),
            (VTG, false) => send_sentence(format_args!("GPVTG,,,,,,,,,N")),
            (GGA, true) => {
                send_sentence(format_args!("GPGGA,{time},{place},1,08,1.00,{height:.1},M,0.0,M,,"))
            }
            (GGA, false) => send_sentence(format_args!("GPGGA,,,,,,0,00,99.99,,,,,,")),
            (GSA, true) => {
                let numbers =
                    from_fn(|out| SATELLITES.iter().try_for_each(|[number, ..]| write!(out, "{number:02},")));
                send_sentence(format_args!("GPGSA,A,3,{numbers},,,,1.80,1.00,1.50"))
            }
            (GSA, false) => send_sentence(format_args!("GPGSA,A,1,,,,,,,,,,,,,99.99,99.99,99.99")),
            (GSV, true) => {
                for (part, four) in (1..).zip(SATELLITES.chunks(4)) {
                    let seen = from_fn(|out| {
                        four.iter().try_for_each(|[n, up, around, db]| {
                            write!(out, ",{n:02},{up:02},{around:03},{db}")
                        })
                    });
                    send_sentence(format_args!("GPGSV,2,{part},08{seen}"));
                }
            }
            (GSV, false) => send_sentence(format_args!("GPGSV,1,1,00")),
            (ZDA, true) => send_sentence(format_args!("GPZDA,{time},{day:02},{month:02},{year},00,00")),
            (ZDA, false) => send_sentence(format_args!("GPZDA,,,,,00,00")),
            _ => {}
        }
    }
}
