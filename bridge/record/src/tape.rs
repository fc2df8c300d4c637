//! The tape: every input of the engine, each preceded by the effects that it had. This is the real-time thread's end of it.

use std::borrow::Cow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use flatbridge_engine::{
    BusStatus, Drive, Engine, Event, FaultAct, Input, MAX_MIRRORED, Monitored, Output, PortId,
    SnapshotBuffer, StoredWire,
};
use flatbridge_models::program::MAX_ANSWER_LEN;
use flatbridge_models::{Direction, SignalId, Signals, Time, Wire};
use rtrb::{Consumer, Producer, RingBuffer};
use serde::{Deserialize, Serialize};

use super::RecordConfig;

/// Holds about a minute of a whole cubesat, to ride out a disk that stalls.
const RING_BYTES: usize = 2 << 20;
/// Off the wall clock the loop waits for the recorder, unless the recorder has been stuck for this long.
const TIMEOUT: Duration = Duration::from_secs(5);

/// A recording keeps the schema of this type, so fields and variants may be added anywhere in it. A new field reads as
/// zero from an old tape. None may be renamed or removed.
#[derive(Debug, Serialize, Deserialize)]
pub enum Entry<'a> {
    Input(Input<'a>),
    Effect(Time, Effect<'a>),
}

/// An output of the engine, which a replay must produce again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Effect<'a> {
    Traffic {
        port: PortId,
        direction: Direction,
        wire: StoredWire<'a>,
    },
    Drive {
        port: PortId,
        drive: Drive,
    },
    Image {
        port: PortId,
        wire: StoredWire<'a>,
    },
    Event(Event),
    /// The [`digest`] of a sample of the signals.
    Signals(u32),
}

impl Effect<'_> {
    pub fn into_owned(self) -> Effect<'static> {
        match self {
            Self::Traffic { port, direction, wire } => {
                Effect::Traffic { port, direction, wire: wire.into_owned() }
            }
            Self::Drive { port, drive } => Effect::Drive { port, drive },
            Self::Image { port, wire } => Effect::Image { port, wire: wire.into_owned() },
            Self::Event(event) => Effect::Event(event),
            Self::Signals(digest) => Effect::Signals(digest),
        }
    }

    pub fn port(&self) -> Option<PortId> {
        match *self {
            Self::Traffic { port, .. } | Self::Drive { port, .. } | Self::Image { port, .. } => Some(port),
            Self::Event(_) | Self::Signals(_) => None,
        }
    }

    pub fn byte_count(&self) -> u64 {
        match self {
            Self::Traffic { wire, .. } | Self::Image { wire, .. } => wire.wire().payload().len() as u64,
            _ => 0,
        }
    }
}

/// What the ring carries.
#[derive(Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "the real-time thread cannot box an entry")]
pub enum Message<'a> {
    Entry(Entry<'a>),
    Sample(Time, Cow<'a, [f64]>),
    /// The state was captured here, or was replaced by the checkpoint with that serial.
    Snapshot {
        restored: Option<u64>,
        follows_gap: bool,
    },
}

pub fn digest(sample: &[f64]) -> u32 {
    // Processors differ in which NaN they make.
    let bytes = sample.iter().flat_map(|&value| if value.is_nan() { f64::NAN } else { value }.to_le_bytes());
    crc32fast::hash(&bytes.collect::<Vec<_>>())
}

/// Receives what a [`Tap`] picks out.
pub trait Sink {
    fn effect(&mut self, time: Time, effect: Effect);
    /// Each recorded signal's true value, and then its reported one.
    fn sample(&mut self, time: Time, values: &[f64]);
    fn input(&mut self, _input: &Input) {}

    /// What is to see the frames and the faults' acts, which are not recorded.
    fn viewer(&mut self) -> Option<&mut dyn Output> {
        None
    }
}

/// Picks out what is recorded, in the same way for a run and for its replay.
pub struct Tap<S> {
    pub sink: S,
    signals: Vec<SignalId>,
    every: u64,
    values: Vec<f64>,
}

impl<S> Tap<S> {
    pub fn new(sink: S, signals: &[SignalId], every: u64) -> Self {
        Self { sink, signals: signals.into(), every, values: vec![0.0; 2 * signals.len()] }
    }

    pub fn sample(&mut self, signals: &Signals) -> &[f64] {
        for (&id, pair) in self.signals.iter().zip(self.values.as_chunks_mut().0) {
            *pair = [signals.get(id), signals.reported(id)];
        }
        &self.values
    }
}

impl<S: Sink> Output for Tap<S> {
    /// Ignored here, since `on_traffic` reports the same bytes with their time.
    fn transmit(&mut self, _: PortId, _: Wire) {}

    fn drive(&mut self, port: PortId, drive: Drive, time: Time) {
        self.sink.effect(time, Effect::Drive { port, drive });
    }

    fn on_event(&mut self, time: Time, event: Event) {
        if let Some(viewer) = self.sink.viewer() {
            viewer.on_event(time, event.clone());
        }
        self.sink.effect(time, Effect::Event(event));
    }

    fn on_traffic(&mut self, time: Time, port: PortId, direction: Direction, seen: Monitored) {
        if let Monitored::Wire(wire) = seen {
            self.sink.effect(time, Effect::Traffic { port, direction, wire: wire.into() });
        } else if let Some(viewer) = self.sink.viewer() {
            viewer.on_traffic(time, port, direction, seen);
        }
    }

    fn on_severed(&mut self, time: Time, port: PortId, direction: Direction, seen: Monitored) {
        if let Some(viewer) = self.sink.viewer() {
            viewer.on_severed(time, port, direction, seen);
        }
    }

    fn on_fault_act(&mut self, time: Time, fault: u32, act: FaultAct) {
        if let Some(viewer) = self.sink.viewer() {
            viewer.on_fault_act(time, fault, act);
        }
    }

    fn on_abort(&mut self, time: Time, port: PortId, address: u32, status: BusStatus) {
        if let Some(viewer) = self.sink.viewer() {
            viewer.on_abort(time, port, address, status);
        }
    }

    fn on_image(&mut self, time: Time, port: PortId, image: &[u8]) {
        self.sink.effect(time, Effect::Image { port, wire: Wire::Bytes(image).into() });
    }

    fn on_tick(&mut self, time: Time, ticks: u64, signals: &Signals) {
        if ticks.is_multiple_of(self.every) {
            self.sample(signals);
            self.sink.sample(time, &self.values);
        }
    }

    fn on_input(&mut self, input: &Input) {
        self.sink.input(input);
    }
}

pub type Tape = Tap<RingProducer>;

pub struct RingProducer {
    ring: Producer<u8>,
    scratch: Vec<u8>,
    /// Set when the ring overflows. Nothing after a gap can be replayed, so nothing is written until the next snapshot.
    is_broken: Arc<AtomicBool>,
    empty_buffers: Consumer<Box<SnapshotBuffer>>,
    current_buffer: Option<Box<SnapshotBuffer>>,
    filled_buffers: Producer<Box<SnapshotBuffer>>,
    max_backlog: usize,
    backed_up_since: Option<Instant>,
}

/// The recorder's end of the ring.
pub struct RingConsumer {
    pub ring: Consumer<u8>,
    pub is_broken: Arc<AtomicBool>,
    pub empty_buffers: Producer<Box<SnapshotBuffer>>,
    pub filled_buffers: Consumer<Box<SnapshotBuffer>>,
    pub max_backlog: usize,
}

pub fn pair(config: &RecordConfig) -> (Tape, RingConsumer) {
    let max_message_len = 2048 + (8 * MAX_MIRRORED).max(MAX_ANSWER_LEN).max(16 * config.signals.len());
    let capacity = RING_BYTES.max(16 * max_message_len);
    let (mut ring, empty_buffers, filled_buffers) =
        (RingBuffer::new(capacity), RingBuffer::new(1), RingBuffer::new(1));
    // Touches every page now, so that the real-time thread never faults on one.
    ring.0.write_chunk(capacity).map(|chunk| chunk.commit_all()).ok();
    ring.1.read_chunk(capacity).map(|chunk| chunk.commit_all()).ok();

    // What is in the ring when a file is full still goes into that file.
    let max_backlog = (capacity / 4).min(config.file_size as usize / 8);
    let is_broken = Arc::<AtomicBool>::default();
    let producer = RingProducer {
        ring: ring.0,
        scratch: vec![u8::MAX; max_message_len],
        is_broken: is_broken.clone(),
        empty_buffers: empty_buffers.1,
        current_buffer: None,
        filled_buffers: filled_buffers.0,
        max_backlog,
        backed_up_since: None,
    };
    let consumer = RingConsumer {
        ring: ring.1,
        is_broken,
        empty_buffers: empty_buffers.0,
        filled_buffers: filled_buffers.1,
        max_backlog,
    };
    (Tap::new(producer, &config.signals, config.every), consumer)
}

impl RingProducer {
    fn write(&mut self, message: &Message) -> bool {
        let bytes = postcard::to_slice(message, &mut self.scratch);
        let is_written = bytes.is_ok_and(|bytes| self.ring.push_entire_slice(bytes).is_ok());
        self.is_broken.store(!is_written, Ordering::Release);
        is_written
    }

    fn append(&mut self, message: &Message) {
        if !self.is_broken.load(Ordering::Relaxed) {
            self.write(message);
        }
    }

    /// Marks the place on the tape where a snapshot was taken or restored.
    pub fn begin_afresh(&mut self, restored: Option<u64>) -> bool {
        self.write(&Message::Snapshot { restored, follows_gap: self.is_broken.load(Ordering::Relaxed) })
    }

    /// Works on the snapshot that the recorder has asked for. Call it between two inputs.
    /// Returns whether more is left to do.
    pub fn attend(&mut self, engine: &mut Engine) -> bool {
        self.current_buffer = self.current_buffer.take().or_else(|| self.empty_buffers.pop().ok());
        let Some(capture) = &mut self.current_buffer else { return false };
        if !engine.capture(capture) {
            return true;
        }
        // The capture goes first, so that it is there when the recorder comes to the mark.
        if self.ring.slots() >= self.scratch.len() {
            if let Some(capture) = self.current_buffer.take() {
                self.filled_buffers.push(capture).ok();
            }
            self.begin_afresh(None);
        }
        false
    }

    /// Whether the loop should wait for the recorder, if it is not bound to the wall clock.
    pub fn is_backed_up(&mut self) -> bool {
        if self.ring.buffer().capacity() - self.ring.slots() <= self.max_backlog {
            self.backed_up_since = None;
            return false;
        }
        self.backed_up_since.get_or_insert_with(Instant::now).elapsed() < TIMEOUT
    }
}

impl Sink for RingProducer {
    fn effect(&mut self, time: Time, effect: Effect) {
        self.append(&Message::Entry(Entry::Effect(time, effect)));
    }

    fn sample(&mut self, time: Time, values: &[f64]) {
        self.append(&Message::Sample(time, values.into()));
    }

    fn input(&mut self, input: &Input) {
        self.append(&Message::Entry(Entry::Input(input.clone())));
    }
}
