//! How fast bench time may go, and where it must stop.

use std::time::{Duration, Instant};

use flatbridge_models::Time;

use super::Partner;

/// The most wall time that is made up after a slow machine or a slow partner has lost some.
const MAX_DEBT: Duration = Duration::from_millis(100);
/// At high speeds, work is done in batches about this far apart.
const MIN_SLEEP: Duration = Duration::from_micros(200);
pub const NEVER: Time = Time(u64::MAX);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Speed {
    Times(f64),
    Max,
}

/// Why a text is not a speed.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum SpeedError {
    #[error("the speed cannot be `{0}`; {SPEED_FIX}")]
    NotANumber(String),
    #[error("the speed cannot be `{0}`; {SPEED_FIX}")]
    OutOfRange(String),
}

const SPEED_FIX: &str = "use a factor from 0.001 to 1000000, or max";

impl Speed {
    pub const REAL_TIME: Self = Self::Times(1.0);

    pub fn parse(text: &str) -> Result<Self, SpeedError> {
        let typed = text.trim().to_lowercase();
        match typed.trim_end_matches(['x', '×']).parse() {
            _ if typed == "max" => Ok(Self::Max),
            Ok(factor) if (1e-3..=1e6).contains(&factor) => Ok(Self::Times(factor)),
            Ok(_) => Err(SpeedError::OutOfRange(text.into())),
            Err(_) => Err(SpeedError::NotANumber(text.into())),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TimeCommand {
    Pause,
    Resume,
    /// Runs so many ticks and pauses. With `is_hurried` it ignores the set speed and runs as fast as it can.
    Step {
        ticks: u64,
        is_hurried: bool,
    },
    Speed(Speed),
}

/// The pace, as `status` reports it.
#[derive(Clone, Copy, Debug)]
pub struct PaceStatus {
    pub speed: Speed,
    pub is_paused: bool,
    pub is_stepping: bool,
    /// Whose turn it is, in lockstep.
    pub waiting_for: Option<Partner>,
}

impl PaceStatus {
    pub fn is_standing(&self) -> bool {
        self.is_paused || self.waiting_for.is_some()
    }
}

pub struct Pace {
    pub speed: Speed,
    pub stop_at: Option<Time>,
    is_hurried: bool,
    /// A moment of the wall clock, and the bench time that goes with it.
    anchor: (Instant, Time),
}

impl Default for Pace {
    fn default() -> Self {
        Self::new(Speed::REAL_TIME, false)
    }
}

impl Pace {
    pub fn new(speed: Speed, is_paused: bool) -> Self {
        let anchor = (Instant::now(), Time::ZERO);
        Self { speed, stop_at: is_paused.then_some(Time::ZERO), is_hurried: false, anchor }
    }

    pub fn is_real_time(&self) -> bool {
        self.speed == Speed::REAL_TIME && self.stop_at.is_none()
    }

    /// Applies a command. `after_ticks` gives the time at which so many more ticks will have run.
    pub fn execute(&mut self, command: TimeCommand, now: Time, after_ticks: impl FnOnce(u64) -> Time) {
        match command {
            TimeCommand::Pause => (self.stop_at, self.is_hurried) = (Some(now), false),
            TimeCommand::Resume => (self.stop_at, self.is_hurried) = (None, false),
            TimeCommand::Step { ticks, is_hurried } => {
                (self.stop_at, self.is_hurried) = (Some(after_ticks(ticks)), is_hurried)
            }
            TimeCommand::Speed(speed) => self.speed = speed,
        }
        self.anchor_at(now);
    }

    /// Moves a pause or a step along with a jump in bench time.
    pub fn jump(&mut self, from: Time, to: Time) {
        self.stop_at = self.stop_at.map(|stop| if stop == NEVER { stop } else { to + (stop - from) });
        self.anchor_at(to);
    }

    pub fn anchor_at(&mut self, now: Time) {
        self.anchor = (Instant::now(), now);
    }

    fn factor(&self) -> Option<f64> {
        match self.speed {
            Speed::Times(factor) if !self.is_hurried => Some(factor),
            _ => None,
        }
    }

    fn reached(&self, factor: f64) -> Time {
        self.anchor.1 + self.anchor.0.elapsed().mul_f64(factor)
    }

    /// The latest bench time that the wall clock allows. `next` is the time of the engine's next event.
    pub fn allowance(&mut self, next: Time) -> Time {
        let Some(factor) = self.factor() else { return NEVER };
        let limit = next + MAX_DEBT.mul_f64(factor);
        if self.reached(factor) > limit {
            self.anchor_at(limit);
        }
        self.reached(factor)
    }

    /// How long to sleep before the wall clock allows `time`.
    pub fn sleep_before(&self, time: Time) -> Duration {
        match self.factor().map(|factor| (time - self.reached(factor)).div_f64(factor)) {
            None | Some(Duration::ZERO) => Duration::ZERO,
            Some(span) => span.max(MIN_SLEEP),
        }
    }
}
