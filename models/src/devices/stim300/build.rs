//! The unit's parameters, which stand for the settings that it left the factory with.

use alloc::format;
use alloc::sync::Arc;

use super::settings::*;
use super::{AccelerometerRange, Noise, State, Stim300};
use crate::protocols::stim300::{Content, Extra, Stim300Protocol};
use crate::quantity::*;
use crate::{Bus, BusKind, Mounting, Params, Parity, Period, Setup, Thermometer, Time};

pub fn build(unit: &mut Setup) -> Stim300 {
    let p = &mut *unit.params;
    let content = read_datagram(p);
    let (rate_code, period) = read_sample_rate(p);
    let range = read_accelerometer_range(p);
    let outputs = [
        ("rate", output::INSTANT),
        ("increment", output::INCREMENTAL),
        ("average", output::AVERAGE),
        ("integrated", output::INTEGRATED),
    ];
    let gyro_output = p.choice("gyro_output", &outputs, "What the gyro fields hold");
    let protocol = Stim300Protocol {
        crlf: p.flag("crlf", false, "End each datagram with CR LF"),
        gyro_gives_angle: matches!(gyro_output, output::INCREMENTAL | output::INTEGRATED),
        accelerometer_lsb: STANDARD_GRAVITY / f64::from(1 << range.fraction_bits),
    };
    let link = unit.link("port", &[BusKind::Uart], |_, _| (Arc::new(protocol), None));
    let bus = unit.bus(link).unwrap_or(Bus::new(BusKind::Uart, BIT_RATES[2]));
    if let Some(period) = period {
        unit.streams(link, "sample_rate", content.length() + 2 * usize::from(protocol.crlf), period);
    }
    let electrical = unit.electrical("300 ms", "500 us", "1.5 W");
    unit.reports(&["rate", "acceleration", "temperature"]);

    let factory = factory_settings(&bus, rate_code, content, protocol.crlf, gyro_output);
    let p = &mut *unit.params;
    let imu = Stim300 {
        link,
        protocol,
        factory,
        input: content.extra.unwrap_or(Extra::Pps),
        range,
        reply_delay: electrical.reply_delay,
        noise: read_noise(p),
        mounting: Mounting::read(p),
        start_up_time: p.duration(
            "start_up_time",
            "400 ms",
            "How long after booting the start-up flag stays set",
        ),
        latency_micros: libm::round(p.quantity("latency", "500 us", TIME, 0.0..=0.065, "As it reports") * 1e6)
            as u16,
        serial_number: p.integer(
            "serial_number",
            "25582000000001",
            0..=99_999_999_999_999,
            "Up to 14 digits",
        ),
        sample_timer: unit.timer(),
        hold_timer: unit.timer(),

        body_rate: unit.vector_input(
            "rate_from",
            "plant.rate",
            ANGULAR_RATE,
            "Vector signal that the gyros sense",
        ),
        body_acceleration: unit.vector_input(
            "acceleration_from",
            "plant.acceleration",
            ACCELERATION,
            "Likewise",
        ),
        aux: unit.input("aux_from", "", VOLTAGE, "Signal on the AUX input"),
        reset: unit.level("reset", "Boolean signal that resets it on going true"),
        trigger: unit
            .line("trigger", "Boolean signal that asks for each datagram, in place of `sample_rate`"),
        pps: unit.line("pps", "Boolean signal on the PPS input"),

        rate: unit.vector("rate", ANGULAR_RATE, "Rate in its own frame, at the last sample"),
        bias: unit.vector("bias", ANGULAR_RATE, "Gyro bias"),
        acceleration: unit.vector(
            "acceleration",
            ACCELERATION,
            "Acceleration in its own frame, at the last sample",
        ),
        temperature: Thermometer::declare(unit, &electrical, "25 degC", -100.0..=125.0),
        status_flags: unit.failure(
            "status",
            128.0,
            RATIO,
            "Failure: these bits are set in the gyro's status",
        ),
        state: State::at_boot(Time::ZERO, factory, 0),
    };
    // Six standard deviations of the difference between two units.
    let spread = 6.0 * core::f64::consts::SQRT_2;
    let root_rate = libm::sqrt(period.map_or(SAMPLE_RATES[4], Period::hertz));
    for axis in 0..3 {
        unit.tolerate(imu.rate[axis], spread * (imu.noise.gyro * root_rate + imu.noise.bias));
        unit.tolerate(imu.acceleration[axis], spread * imu.noise.accelerometer * root_rate);
    }
    imu
}

fn read_datagram(params: &mut Params) -> Content {
    const IDS: &str = "0x90-0x94, 0xA5-0xA7; with AUX 0x98-0x9C, 0xAD-0xAF; with PPS 0xF0-0xF7";
    let id = params.integer("datagram", "0x91", 0..=0xFF, &format!("Datagram id: {IDS}")) as u8;
    Content::of_id(id).unwrap_or_else(|| {
        params.reject("datagram", format!("there is no datagram {id:#04X}"), format!("use one of {IDS}"));
        Content { accelerometer: false, inclinometer: false, temperature: false, extra: None }
    })
}

fn read_sample_rate(params: &mut Params) -> (u8, Option<Period>) {
    const RATES: &str = "125, 250, 500, 1000 or 2000 Hz";
    let period = params.period("sample_rate", "125 Hz", 125.0..=2000.0, RATES);
    let code = SAMPLE_RATES.iter().position(|&hertz| hertz == period.hertz()).unwrap_or_else(|| {
        params.reject(
            "sample_rate",
            format!("it cannot sample at {} Hz", period.hertz()),
            format!("use {RATES}"),
        );
        0
    });
    if params.has("trigger") { (EXTERNAL_TRIGGER, None) } else { (code as u8, Some(period)) }
}

fn read_accelerometer_range(params: &mut Params) -> AccelerometerRange {
    let range = |g, code, fraction_bits| AccelerometerRange { g, code, fraction_bits };
    let ranges = [
        ("10 g", range(10.0, 0, 19)),
        ("5 g", range(5.0, 3, 20)),
        ("30 g", range(30.0, 4, 18)),
        ("80 g", range(80.0, 6, 16)),
    ];
    params.choice("accel_range", &ranges, "Accelerometer range")
}

fn read_noise(p: &mut Params) -> Noise {
    let scale = f64::from(p.flag("noise", true, "False turns off all noise and bias"));
    Noise {
        gyro: scale
            * p.quantity("gyro_noise", "0.15 deg/sqrt(h)", ANGLE_WALK, 0.0..=1.0, "Angle random walk"),
        bias: scale
            * p.quantity(
                "gyro_bias",
                "0.3 deg/h",
                ANGULAR_RATE,
                0.0..=1.0,
                "Standard deviation of the bias walk",
            ),
        bias_time: p.quantity(
            "gyro_bias_time",
            "1000 s",
            TIME,
            1e-3..=1e9,
            "Correlation time of the bias walk",
        ),
        accelerometer: scale
            * p.quantity(
                "accel_noise",
                "0.024 m/s/sqrt(h)",
                VELOCITY_WALK,
                0.0..=1.0,
                "Velocity random walk",
            ),
    }
}

fn factory_settings(bus: &Bus, sample_rate: u8, content: Content, crlf: bool, gyro_output: u8) -> Settings {
    let parity = match bus.parity {
        Parity::None => 0,
        Parity::Even => 1,
        Parity::Odd => 2,
    };
    let pps_output = if content.extra == Some(Extra::Pps) { output::TIME_SINCE_1 } else { 0 };
    Settings {
        content,
        crlf,
        sample_rate,
        outputs: [gyro_output, output::INSTANT, output::INSTANT, pps_output],
        filters: [[FILTER_262_HZ; 3], [FILTER_262_HZ; 3], [FILTER_262_HZ; 3], [0; 3]],
        g_comp: Default::default(),
        g_comp_cutoff: STANDARD_CUTOFF,
        transmission: Transmission { bit_rate: bus.bit_rate, stop_bits: bus.stop_bits, parity },
        line_termination: true,
        is_3_volt: false,
        toggles_tov: false,
        sends_trim_at_start: false,
        trim: Default::default(),
        reference_info: 0,
    }
}
