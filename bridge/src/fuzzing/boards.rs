//! A lead and a follower whose peer sends anything at all.

use flatbridge_files::Source;
use flatbridge_models::Registry;
use flatbridge_runtime::ports::null_driver;
use flatbridge_runtime::realtime::{Loop, LoopConfig, link};
use flatbridge_runtime::sys::heap_calls;
use flatbridge_runtime::testbed::Testbed;
use flatbridge_runtime::testbed::packet::{Header, Mode, Stamp, put};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

use crate::config::{Bench, Overrides};
use crate::testbed::{Message, parse_line};

const BENCH: &str = include_str!("../../../config/testbed.toml");

/// Steps of a kind, a length and that many bytes. Most are taken as entries, and given a sound header.
pub fn boards(input: &[u8]) {
    for name in ["main", "power"] {
        play(name, input);
    }
}

fn play(name: &str, mut steps: &[u8]) {
    let overrides = Overrides { played_as: Some(name.into()), ..Overrides::default() };
    let Bench { settings, engine } =
        Bench::parse(&Source::new("bench.toml", BENCH), &overrides, &Registry::built_in())
            .expect("it is sound");
    let (layout, policy) = (engine.layout().clone(), settings.testbed.expect("it has boards").policy);
    if let Some((_, Message::Answer { result: Ok(value), .. })) = parse_line(&String::from_utf8_lossy(steps))
        && let Ok(survey) = serde_json::from_value::<crate::testbed::Survey>(value)
        && survey.fits(&layout)
    {
        let mut seen = link::Observation::new(&layout);
        engine.observe(&mut seen.view);
        seen.health.resize(layout.ports.len(), Default::default());
        survey.add_to(&mut seen);
    }

    let (own_end, peer) =
        net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::NONBLOCK, None)
            .expect("there are descriptors left");
    let testbed = layout.testbed.as_ref().map(|boards| Testbed::new(own_end, boards, policy, 0));
    let (drivers, (_control, engine_end)) = (
        layout.ports.iter().map(|_| null_driver()).collect(),
        link::pair().expect("there are descriptors left"),
    );
    let mut realtime =
        Loop::new(engine, drivers, engine_end, LoopConfig { testbed, ..LoopConfig::default() })
            .expect("it starts");
    realtime.pass_at_once().ok();
    let mut sequence = 0;
    while let &[kind, length, ref rest @ ..] = steps {
        let (bytes, mut packet) = (rest.get(..length.into()).unwrap_or(rest), Vec::with_capacity(512));
        (steps, sequence) = (&rest[bytes.len()..], sequence + 1);
        packet.push(if name == "main" { 1 + kind % 2 } else { 0 });
        if kind % 8 != 0 {
            let (own, mode) = (
                Stamp { run: 1, sequence, ..Stamp::default() },
                [Mode::Step, Mode::Turn][usize::from(kind >> 7)],
            );
            let (echo, time) = (Stamp { sequence, ..Stamp::default() }, layout.time_of_tick(20 * sequence));
            put(&mut packet, &Header { own, echo, mode, time, wants_answer: true, ..Header::default() });
        }
        packet.extend(bytes);
        net::send(&peer, &packet, SendFlags::empty()).ok();
        let before = heap_calls();
        if (0..6).any(|_| realtime.pass_at_once().is_err()) {
            return;
        }
        assert_eq!(heap_calls(), before, "the loop used the heap");
        while net::recv(&peer, &mut [0], RecvFlags::empty()).is_ok() {}
    }
}

#[test]
fn the_loops_survive_any_value_of_any_signal_and_short_random_entries() {
    let mut rng = flatbridge_models::Rng::new(1, "boards");
    let mut step = |_| {
        let [kind, signal, choice] = [(); 3].map(|()| rng.next_u64() as u8);
        let value = [f64::NAN, f64::INFINITY, -1e300, 0.5, 1.0, 0.0][usize::from(choice % 6)].to_le_bytes();
        let sample = [&[0, signal | 0x80, choice >> 7][..], &value, &value].concat();
        // Small numbers are most often a valid variant, id or length.
        [vec![kind, 35], sample, (0..16).map(|_| (rng.next_u64() % 3) as u8).collect()].concat()
    };
    boards(&(0..3000).flat_map(&mut step).collect::<Vec<_>>());
}
