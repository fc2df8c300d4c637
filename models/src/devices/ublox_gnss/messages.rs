//! One epoch's solution, encoded as each UBX message and NMEA sentence.

use core::f64::consts::TAU;
use core::fmt::{Display, from_fn};

use chrono::{DateTime, Datelike, Timelike, Utc};
use glam::DVec3;

use super::outputs::{GGA, GLL, GSA, GST, GSV, RMC, VTG, ZDA};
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
const CLOCK_ACCURACY_PS: u32 = 300;
const WEEK_MS: u32 = 604_800_000;

pub struct Solution {
    pub has_fix: bool,
    pub is_jammed: bool,
    /// From its boot until its fix, and until now.
    pub first_fix_ms: u32,
    pub uptime_ms: u32,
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
            NAV_STATUS => {
                payload.put(&[3 * fix, 0x0D * fix, 0, 8 * fix]);
                payload
                    .put(&(self.first_fix_ms * u32::from(fix)).to_le_bytes())
                    .put(&self.uptime_ms.to_le_bytes());
            }
            NAV_POSLLH => self.put_place(&mut payload),
            NAV_VELNED => {
                let (velocity, (speed, course)) = (self.local_velocity(), self.track());
                put_counts(
                    &mut payload,
                    velocity.to_array().into_iter().chain([velocity.length(), speed]),
                    0.01,
                );
                put_counts(&mut payload, [course], 1e-5);
                put_counts(&mut payload, [speed_accuracy], 0.01);
                put_counts(&mut payload, [libm::atan2(speed_accuracy, speed).to_degrees()], 1e-5);
            }
            NAV_SOL => {
                payload.put(&[0; 4]).put(&self.week.to_le_bytes()).put(&[3 * fix, 0x0D * fix]);
                put_counts(&mut payload, self.position.extend(position_accuracy).to_array(), 0.01);
                put_counts(&mut payload, self.velocity.extend(speed_accuracy).to_array(), 0.01);
                payload.put(&DOPS[1].to_le_bytes()).put(&[0, self.satellites().len() as u8, 0, 0, 0, 0]);
            }
            NAV_TIMEUTC => {
                self.put_fine_time(&mut payload);
                self.put_date(&mut payload);
            }
            NAV_CLOCK => {
                _ = payload
                    .put([0, 0, TIME_ACCURACY_NS, CLOCK_ACCURACY_PS].map(u32::to_le_bytes).as_flattened())
            }
            NAV_SAT | NAV_SVINFO => self.put_sky(id, &mut payload),
            TIM_TP => payload = self.next_pulse(),
            MON_HW | MON_RF => payload = self.radio_state(id),
            _ => return self.emit_sentences(id, send),
        }
        send(&message(id, &payload));
    }

    fn put_pvt(&self, payload: &mut Frame) {
        let (fix, speed_accuracy, (speed, course)) = (u8::from(self.has_fix), self.accuracy[1], self.track());
        self.put_date(payload);
        self.put_fine_time(payload);
        payload.put(&[3 * fix, fix, 0, self.satellites().len() as u8]);
        self.put_place(payload);
        put_counts(payload, self.local_velocity().extend(speed).to_array(), 1e-3);
        put_counts(payload, [course], 1e-5);
        put_counts(payload, [speed_accuracy], 1e-3);
        put_counts(payload, [libm::atan2(speed_accuracy, speed).to_degrees()], 1e-5);
        payload.put(&DOPS[1].to_le_bytes()).put(&[0; 14]);
    }

    fn put_date(&self, payload: &mut Frame) {
        let (utc, fix) = (self.utc(), u8::from(self.has_fix));
        payload.put(&(utc.year() as u16).to_le_bytes()).put(&[
            utc.month() as u8,
            utc.day() as u8,
            utc.hour() as u8,
            utc.minute() as u8,
            utc.second() as u8,
            7 * fix,
        ]);
    }

    fn put_fine_time(&self, payload: &mut Frame) {
        payload
            .put(&TIME_ACCURACY_NS.to_le_bytes())
            .put(&((self.utc_ms % 1000) as u32 * 1_000_000).to_le_bytes());
    }

    fn put_place(&self, payload: &mut Frame) {
        let ([latitude, longitude, height], position_accuracy) = (self.geodetic, self.accuracy[0]);
        put_counts(payload, [longitude.to_degrees(), latitude.to_degrees()], 1e-7);
        put_counts(payload, [height, height, position_accuracy, position_accuracy], 1e-3);
    }

    fn satellites(&self) -> &'static [[u16; 4]] {
        if self.has_fix { &SATELLITES } else { &[] }
    }

    /// Each satellite is healthy, locked and used, and has its ephemeris.
    fn put_sky(&self, id: Id, payload: &mut Frame) {
        let count = self.satellites().len() as u8;
        payload.put(&if id == NAV_SAT { [1, count, 0, 0] } else { [count, 4, 0, 0] });
        for (channel, &[number, elevation, azimuth, strength]) in (0..).zip(self.satellites()) {
            match id {
                NAV_SAT => payload.put(&[0, number as u8]),
                _ => payload.put(&[channel, number as u8, 0x0D, 7]),
            };
            payload.put(&[strength as u8, elevation as u8]).put(&azimuth.to_le_bytes());
            payload.put(if id == NAV_SAT { &[0, 0, 0x1F, 0x09, 0, 0] } else { &[0; 4] });
        }
    }

    fn next_pulse(&self) -> Frame {
        let (mut payload, next_ms) = (Frame::new(), (self.week_ms / 1000 + 1) * 1000);
        let week = self.week.wrapping_add((next_ms / WEEK_MS) as u16);
        payload.put(&(next_ms % WEEK_MS).to_le_bytes()).put(&[0; 8]).put(&week.to_le_bytes());
        payload.put(&[2 * u8::from(self.has_fix), 0]);
        payload
    }

    /// The antenna is good and has power. The noise and the gain are made up.
    fn radio_state(&self, id: Id) -> Frame {
        let (state, indicator, noise, gain) =
            if self.is_jammed { (3, 255, 250, 800) } else { (1, 8, 85, 5000) };
        let (mut payload, levels) = (Frame::new(), [noise, gain].map(u16::to_le_bytes));
        match id {
            MON_RF => payload.put(&[0, 1, 0, 0, 0, state, 2, 1]).put(&[0; 8]).put(levels.as_flattened()),
            _ => payload.put(&[0; 16]).put(levels.as_flattened()).put(&[2, 1, 1 | state << 2]).put(&[0; 22]),
        };
        payload.put(&[indicator]).put(&[0; 14][..if id == MON_RF { 7 } else { 14 }]);
        payload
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
            (GST, true) => {
                let deviation = self.accuracy[0] / 2.0;
                send_sentence(format_args!(
                    "GPGST,{time},{deviation:.1},,,,{deviation:.1},{deviation:.1},{deviation:.1}"
                ))
            }
            (GST, false) => send_sentence(format_args!("GPGST,,,,,,,,")),
            (ZDA, true) => send_sentence(format_args!("GPZDA,{time},{day:02},{month:02},{year},00,00")),
            (ZDA, false) => send_sentence(format_args!("GPZDA,,,,,00,00")),
            _ => {}
        }
    }
}
