//! The recorder and the replay together, with the test in the place of the loop.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use flatbridge_engine::{Engine, Output, PortId};
use flatbridge_files::Source;
use flatbridge_models::{Registry, Rng, Wire};
use flatbridge_record::export::{Export, Format};
use flatbridge_record::replay::{Options, Replay};
use flatbridge_record::{Checkpoint, Journal, Recorder, Tape, find_segments};
use flatbridge_runtime::sys::heap_calls;

use super::engine::purity::{play, script};
use crate::config::Bench;

const CUBESAT: &str = include_str!("../../../config/cubesat.toml");
const FAULTS: &str = "seed = 1\nfaults = ['wheel_y babble time=7ms at=2s for=3s', 'imu ber rate=0.001']";

struct Run {
    folder: PathBuf,
    engine: Engine,
    recorder: Recorder,
    tape: Tape,
}

impl Run {
    fn start(name: &str, text: &str) -> Self {
        let folder = std::env::temp_dir().join(format!("flatbridge-{name}-{}", std::process::id()));
        fs::create_dir_all(&folder).unwrap();
        let Bench { settings, mut engine } =
            Bench::parse(&Source::new("bench.toml", text), &Default::default(), &Registry::built_in())
                .unwrap();
        let journal = Arc::new(Journal::new(settings.faults.clone()));
        let (recorder, tape) = Recorder::start(
            settings.record.as_ref().unwrap(),
            settings.run_info(),
            &mut engine,
            &folder,
            journal,
            || (),
        )
        .unwrap();
        Self { folder, engine, recorder, tape }
    }

    /// As a loop that is free to wait for the recorder.
    fn play(&mut self, seed: u64, length: usize) {
        for inputs in script(seed, length).chunks(5) {
            let before = heap_calls();
            play(&mut self.engine, inputs, &mut self.tape);
            self.tape.sink.attend(&mut self.engine);
            assert_eq!(heap_calls(), before);
            while self.tape.sink.is_backed_up() {
                std::thread::yield_now();
            }
        }
    }

    fn close(&self) -> Vec<PathBuf> {
        self.recorder.close();
        find_segments(std::slice::from_ref(&self.folder)).unwrap()
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        fs::remove_dir_all(&self.folder).ok();
    }
}

fn replay(paths: &[PathBuf]) -> Result<Replay, String> {
    crate::config::replay(paths, &Options::default(), &Registry::built_in())
        .map_err(|error| error.to_string())
}

fn is_clean(replay: &Replay) -> bool {
    replay.divergence.is_none() && replay.drift.is_none()
}

#[test]
fn noise_floods_and_stalls_replay_to_the_same_state_across_files() {
    for seed in 0..3 {
        let mut run =
            Run::start("stalls", &(CUBESAT.replace("seed = 1", FAULTS) + "[record]\nfile_size = '100 kB'"));
        run.play(seed, 1500);
        let parts = run.close();
        assert!(parts.len() > 3);
        for from in [0, parts.len() - 2] {
            let mut replay = replay(&parts[from..]).unwrap();
            assert!(is_clean(&replay) && replay.bytes > 1000, "seed {seed}");
            let lacks_its_start = format!("this begins with file {} of its run", from + 1);
            assert_eq!(replay.caveats.len(), usize::from(from > 0));
            assert!(replay.caveats.iter().all(|caveat| caveat.starts_with(&lacks_its_start)));
            assert!(replay.bench.engine.snapshot() == run.engine.snapshot(), "seed {seed}");
        }
    }
}

#[test]
fn a_recorder_that_falls_behind_leaves_a_marked_gap_between_sound_files() {
    let mut run = Run::start("gap", CUBESAT);
    run.play(1, 100);
    // More than the ring has room for at once, as after a long stall of the disk.
    run.tape.on_traffic(
        run.engine.now(),
        PortId(1),
        flatbridge_models::Direction::ToUnit,
        flatbridge_engine::Monitored::Wire(Wire::Bytes(&vec![0; 4 << 20])),
    );
    while run.recorder.status().gaps == 0 || run.recorder.status().problem.is_some() {
        run.play(2, 5);
    }
    run.play(3, 100);
    let mut replay = replay(&run.close()).unwrap();
    assert!(is_clean(&replay) && replay.bench.engine.snapshot() == run.engine.snapshot());
    assert!(
        matches!(&replay.caveats[..], [gap] if gap.contains("nothing was recorded from") && gap.contains("did not keep up"))
    );
}

#[test]
fn no_cut_or_spoiled_file_panics_or_passes_for_whole() {
    let mut run =
        Run::start("spoiled", &format!("{CUBESAT}[record]\nfile_size = '100 kB'\nsignals = ['plant.rate']"));
    run.play(4, 60);
    let (paths, mut rng) = (run.close()[..1].to_vec(), Rng::new(1, "cuts"));
    let (whole, inputs) = (fs::read(&paths[0]).unwrap(), replay(&paths).unwrap().inputs);
    for round in 0..120 {
        let (mut bytes, place) = (whole.clone(), rng.next_u64() as usize % whole.len());
        match round % 3 {
            0 => bytes.truncate(place),
            1 => bytes[place..].fill(0),
            _ => bytes[place] ^= 1 << (round % 8),
        }
        fs::write(&paths[0], bytes).unwrap();
        match replay(&paths) {
            Ok(replay) => assert!(
                is_clean(&replay) && (replay.inputs == inputs || !replay.caveats.is_empty()),
                "{round}"
            ),
            Err(message) => assert!(message.contains("run0001-001.mcap"), "{message}"),
        }
        if let Ok(mut export) = Export::new(paths.clone(), &[], &[]) {
            export
                .write(
                    [Format::Csv, Format::Html, Format::Pcapng, Format::Candump][round % 4],
                    &mut Vec::new(),
                )
                .unwrap();
        }
    }
}

#[test]
fn a_checkpoint_that_is_cut_spoiled_or_too_new_says_which() {
    let mut run = Run::start("checkpoint", CUBESAT);
    run.close();
    let snapshot = run.engine.snapshot();
    let mut bytes = Checkpoint::new(run.engine.layout(), snapshot.clone(), Default::default()).encode();
    assert!(Checkpoint::decode(&bytes).unwrap().snapshot == snapshot);
    let refusal = |bytes: &[u8]| Checkpoint::decode(bytes).err().unwrap().to_string();
    assert!(
        refusal(&bytes[..bytes.len() - 1]).contains("damaged") && refusal(b"").contains("not a checkpoint")
    );
    bytes["flatbridge checkpoint ".len()] = b'3';
    assert!(refusal(&bytes).contains("upgrade"));
}
