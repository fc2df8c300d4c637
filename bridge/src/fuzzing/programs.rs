//! What a model that is a program sends: its description, and its answers. No process is started.

use std::time::Duration;

use flatbridge_engine::Engine;
use flatbridge_files::Source;
use flatbridge_models::Time;
use flatbridge_runtime::sys::heap_calls;

use super::{noise, parse, play};

/// It has each kind of handler, and of field that a program fills.
const DESCRIPTION: &str = "
    program = { protocol = 1, writes = ['level', 'rate'] }
    device = { bus = ['uart', 'i2c', 'spi'], address = 9 }
    frame.kind = 'fixed'
    signals = { level = 0, rate = { parts = 3 }, twice = '2 * level' }
    [messages]
    counted = { request = ['01', 'level: u8'], reply = ['n: u8', 'data: bytes[n]'], call = true }
    padded = { request = ['02'], reply = ['data: text[4]', 'level: i16'], call = true }
    plain = { request = ['03'], reply = ['twice: f32'] }
    silent = { request = ['04', 'data: bytes[2]'], call = true }
    often = { every = '1 ms', call = true }
    rule = { when = 'level > 3', call = true }
    later = { call = 'timer' }";

/// A description, and after a zero byte the actions of each answer, with their length before them.
pub fn programs(input: &[u8]) {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let (description, answers) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    run(&String::from_utf8_lossy(description), answers);
    run(DESCRIPTION, answers);
}

/// Returns how many calls were answered.
fn run(description: &str, answers: &[u8]) -> usize {
    let on_bus = |bus| {
        let bench = format!("ports.p.kind = '{bus}'\nunits.u = {{ port = 'p', model = 'a.model' }}");
        let files = [("a.model".into(), description.into())].into();
        parse(&Source::new("bench.toml", &bench).with_files(files))
    };
    let benches = ["uart", "can", "spi", "i2c"].into_iter().filter_map(on_bus);
    benches.map(|mut bench| answer_calls(&mut bench.engine, answers)).sum()
}

fn answer_calls(engine: &mut Engine, mut answers: &[u8]) -> usize {
    let unit = engine.layout().find_unit("u").expect("the bench has a unit");
    let (mut packet, mut answered) = (Vec::with_capacity(1 << 17), 0);
    engine.advance(Time::ZERO + Duration::from_millis(1), &mut ());
    for kind in [0, 1].into_iter().cycle().take(20) {
        play(engine, &[[kind, 0, 2, 1, 5].as_slice(), &[kind, 0, 1, 2], &noise(30)].concat());
        while let (true, Some((&length, rest))) = (engine.has_call(unit), answers.split_first()) {
            let (actions, before);
            ((actions, answers), before) = (rest.split_at(rest.len().min(length.into())), heap_calls());
            engine.write_call(unit, &mut packet);
            packet.truncate(4);
            packet.extend(actions);
            engine.take_answer(unit, &packet, &mut ());
            assert_eq!(heap_calls(), before, "the engine used the heap");
            answered += 1;
        }
    }
    answered
}

#[test]
fn answers_of_well_formed_actions_reach_the_model_on_each_bus() {
    let mut rng = flatbridge_models::Rng::new(1, "answers");
    let mut below = |limit: u64| rng.next_u64() % limit;
    let mut answered = 0;
    for _ in 0..100 {
        let mut answers = Vec::new();
        for _ in 0..20 {
            let (code, index) = (1 + below(6) as u8, below(7) as u8);
            let data = match code {
                2 | 3 => [-1e300, -1.0, 0.0, 1e-12, 5.0, 1e300f64][below(6) as usize].to_le_bytes().into(),
                _ => vec![b'a'; below(6) as usize],
            };
            let length = data.len() as u8;
            answers.extend([5 + length, code, index, 0, length, 0].into_iter().chain(data));
        }
        answered += run(DESCRIPTION, &answers);
    }
    assert!(answered > 300, "only {answered} calls were made");
}
