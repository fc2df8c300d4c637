//! The link's parser, and the bridge's session with a front end that says anything at all.

use std::time::Duration;

use flatbridge_engine::{Drive, Output, PortId};
use flatbridge_files::Source;
use flatbridge_link::{Channel, Deframer, End, FromFrontEnd, ToFrontEnd};
use flatbridge_models::{Time, Wire};
use flatbridge_runtime::front_end::{FrontEndEvent, Host, Session, Staleness};
use flatbridge_runtime::ports::Health;
use flatbridge_runtime::sys::heap_calls;

use crate::config::Bench;

const BENCH: &str = "
    bench.board = 'linux'
    front_ends.pico.device = '/dev/null'
    [ports]
    spi = { kind = 'spi', connector = 'pico.spi' }
    i2c = { kind = 'i2c', connector = 'pico.i2c_a' }
    plain = { kind = 'i2c', connector = 'pico.i2c_b', stretch = false }
    reset = { kind = 'gpio', direction = 'in', connector = 'pico.gp4' }
    done = { kind = 'gpio', direction = 'out', connector = 'pico.gp5', signal = 'radio.dio0' }
    [units]
    radio = { model = 'sx1276', port = 'spi', reset = 'reset' }
    fram = { model = 'mb85rs64v', port = 'spi', address = 1 }
    card = { model = 'sd-card', port = 'spi', address = 2, size = '1 MiB' }
    mux = { model = 'tca9548a', port = 'i2c', address = 0x70 }
    adc = { model = 'ads1115', port = 'i2c', behind = 'mux.ch0' }
    monitor = { model = 'ina226', port = 'plain' }
    eps = { model = 'p31u', port = 'i2c' }";

#[derive(Default)]
struct Deaf(Health);

impl Output for Deaf {
    fn transmit(&mut self, _: PortId, _: Wire) {}
}

impl Host for Deaf {
    fn health(&mut self, _: PortId) -> &mut Health {
        &mut self.0
    }

    fn next_line_change(&mut self, _: &[PortId]) -> Option<(PortId, Drive, Time)> {
        None
    }

    fn announce(&mut self, _: usize, _: FrontEndEvent, _: Time) {}

    fn count_stale(&mut self, _: PortId, _: u64, _: Staleness, _: Time) {}
}

/// Steps of a kind, a length and that many bytes. Most are taken as a message, and framed, to get past the CRC.
pub fn links(mut steps: &[u8]) {
    let Bench { settings, mut engine } =
        super::parse(&Source::new("bench.toml", BENCH)).expect("it is sound");
    let mut session = Session::new(0, &settings.ports, &engine, 0).expect("its plans fit");
    let (mut channel, mut deframer, host, buffer) =
        (Channel::new(End::FrontEnd), Deframer::EMPTY, &mut Deaf::default(), &mut [0; 512]);
    engine.advance(Time::ZERO + Duration::from_millis(600), &mut ());
    while let &[kind, length, ref rest @ ..] = steps {
        let (bytes, before, now);
        ((bytes, steps), before, now) =
            (rest.split_at(rest.len().min(length.into())), heap_calls(), engine.now());
        session.update(&mut engine, host, now);
        while let length @ 1.. = session.take_output(buffer) {
            let mut sent = &buffer[..length];
            while let Some(frame) = deframer.next(&mut sent) {
                let frame = frame.expect("the bridge's frames are whole");
                if frame.message() == Some(ToFrontEnd::Open) {
                    channel.begin(frame.session);
                }
                channel.accept(&frame);
            }
        }
        // The firmware's parser.
        postcard::from_bytes::<ToFrontEnd>(bytes).ok();
        match postcard::from_bytes::<FromFrontEnd>(bytes) {
            Ok(message) if kind % 8 != 0 => _ = channel.send(&message),
            _ => session.receive(bytes, &mut engine, host, now),
        }
        while let length @ 1.. = channel.take_output(buffer) {
            session.receive(&buffer[..length], &mut engine, host, now);
        }
        engine.advance(now + Duration::from_micros(100 << (kind >> 5)), &mut ());
        assert_eq!(heap_calls(), before, "the session used the heap");
    }
}

#[test]
fn a_session_survives_short_random_messages() {
    let mut rng = flatbridge_models::Rng::new(1, "links");
    let mut below = |limit: u64| (rng.next_u64() % limit) as u8;
    // Small numbers are most often a valid variant or length.
    let message =
        |_| [below(256), 16, 1 + below(7)].into_iter().chain([0; 15].map(|_| below(4))).collect::<Vec<_>>();
    links(&(0..5000).flat_map(message).collect::<Vec<_>>());
}
