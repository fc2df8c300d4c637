//! The program's threads, and what each is waiting for.

use std::collections::BTreeMap;
use std::time::Duration;

use rustix::io::Result;
use rustix::process::Pid;

use crate::call::{Call, Change, Watch};
use crate::procfs::{self, Activity, Rest};
use crate::sys::signals::SignalInfo;
use crate::syscalls::{PathCall, Syscall};
use crate::time::Deadline;

const MAX_PASSES: usize = 3;
/// The looks at a clock or a device that cost a thread no time, at one instant.
const FREE_POLLS: u32 = 256;
/// After those, one in so many costs a share of the time that it has spun, within the limits.
const POLLS_PER_STEP: u32 = 16;
const SPIN_SHARE: u32 = 16;
const SPIN_STEP: [Duration; 2] = [Duration::from_micros(10), Duration::from_millis(1)];

#[derive(Default)]
pub enum State {
    /// It runs, or waits in a call that is no concern of ours.
    #[default]
    Free,
    /// Its call came out of turn, or has to pay for spinning until this time.
    Held(Call, Option<Duration>),
    AwaitsLock(Call),
    /// Its call ends like this, at this time.
    Delayed(Call, Duration, Result<usize>),
    Watched {
        call: Call,
        watch: Watch,
        has_timed_out: bool,
    },
    Suspended,
}

pub struct Thread {
    pub id: Pid,
    pub process: Pid,
    pub state: State,
    /// The wait that a signal has cut short. If the same call comes again, it keeps its deadline.
    pub interrupted: Option<([usize; 6], Deadline)>,
    /// Signals that came just before a call was handed to us, and are held back until it has been.
    pub deferred: Vec<SignalInfo>,
    /// Those that have been sent again since.
    pub resent: Vec<SignalInfo>,
    pub was_awake: bool,
    /// The number of its latest call, if that was a write to our own standard output or error.
    pub output_call: Option<i64>,
    activity: Activity,
    polls: u32,
    spun: Duration,
    /// Its CPU time when it was first seen to be busy, in this spell.
    busy_since: Option<usize>,
}

impl Thread {
    fn deadline(&self) -> Option<Duration> {
        match &self.state {
            State::Held(_, until) => *until,
            State::Delayed(_, until, _) => Some(*until),
            State::Watched { watch, has_timed_out: false, .. } => watch.deadline.map(|deadline| deadline.at),
            _ => None,
        }
    }

    fn rest(&mut self) -> Rest {
        let rest = match &self.state {
            // Time must not run on because a terminal or a pager is slow to read.
            State::Free
                if self.output_call.is_some_and(|number| self.activity.call_number() == Some(number)) =>
            {
                Rest::Awake
            }
            State::Free => self.activity.rest(),
            State::Watched { has_timed_out: true, .. } => Rest::Awake,
            // Only a signal ends a plain sleep, so its mark can be trusted.
            State::Watched { watch: Watch { change: Change::Pause, .. }, .. }
                if self.activity.is_marked_asleep() =>
            {
                Rest::Still
            }
            State::Watched { .. } if !self.activity.is_asleep() => Rest::Awake,
            _ => Rest::Still,
        };
        self.was_awake = rest == Rest::Awake;
        rest
    }

    /// The time that a call costs, if the thread is spinning.
    pub fn cost_of(&mut self, call: &Call) -> Option<Duration> {
        // One that opens files is more likely loading than waiting, so its steps stay small.
        if call.syscall == Syscall::Path(PathCall::Open) {
            self.spun /= 2;
        }
        self.polls += u32::from(call.is_poll());
        if self.polls < FREE_POLLS + POLLS_PER_STEP {
            return None;
        }
        let cost = (self.spun / SPIN_SHARE).clamp(SPIN_STEP[0], SPIN_STEP[1]);
        (self.polls, self.spun) = (FREE_POLLS, self.spun + cost);
        Some(cost)
    }
}

#[derive(Default)]
pub struct Threads {
    /// By age, which is the order in which they wake at one instant.
    all: BTreeMap<u64, Thread>,
    ages: BTreeMap<i32, u64>,
    born: u64,
}

impl Threads {
    pub fn of(first: Pid) -> Self {
        let mut threads = Self::default();
        threads.get(first);
        threads
    }

    /// A new thread may report before its parent does, so this adds one that is not known.
    pub fn get(&mut self, id: Pid) -> &mut Thread {
        let age = *self.ages.entry(id.as_raw_pid()).or_insert_with(|| {
            self.born += 1;
            self.born
        });
        self.all.entry(age).or_insert_with(|| Thread {
            id,
            process: procfs::process_of(id),
            state: State::Free,
            interrupted: None,
            deferred: Vec::new(),
            resent: Vec::new(),
            was_awake: true,
            output_call: None,
            activity: Activity::of(id),
            polls: 0,
            spun: Duration::ZERO,
            busy_since: None,
        })
    }

    pub fn remove(&mut self, id: Pid) {
        self.ages.remove(&id.as_raw_pid()).map(|age| self.all.remove(&age));
    }

    pub fn processes(&self) -> impl Iterator<Item = Pid> {
        self.all.values().map(|thread| thread.process)
    }

    /// Bench time has moved. A thread that was not spinning meanwhile has really waited.
    pub fn pass_time(&mut self, span: Duration) {
        for thread in self.all.values_mut().filter(|_| !span.is_zero()) {
            if !matches!(thread.state, State::Held(_, Some(_))) {
                (thread.polls, thread.spun) = (0, Duration::ZERO);
            }
        }
    }

    pub fn follow_calendar(&mut self, step: i128) {
        for thread in self.all.values_mut() {
            if let State::Watched { watch: Watch { deadline: Some(deadline), .. }, .. } = &mut thread.state {
                deadline.follow_calendar(step);
            }
        }
    }

    pub fn out_of_turn(&self) -> Option<Pid> {
        self.all.values().find(|thread| matches!(thread.state, State::Held(_, None))).map(|thread| thread.id)
    }

    pub fn awaiting_locks(&self) -> Vec<Pid> {
        self.all
            .values()
            .filter(|thread| matches!(thread.state, State::AwaitsLock(_)))
            .map(|thread| thread.id)
            .collect()
    }

    /// The thread with the earliest deadline.
    pub fn next_due(&self) -> Option<(Duration, Pid)> {
        self.all.values().filter_map(|thread| Some((thread.deadline()?, thread.id))).min_by_key(|due| due.0)
    }

    pub fn has_waiter(&self) -> bool {
        self.all.values().any(|thread| matches!(thread.state, State::Watched { .. }))
    }

    /// Whether a thread was last seen awake, or has been let go since.
    pub fn has_runner(&self) -> bool {
        self.all.values().any(|thread| match thread.state {
            State::Free => thread.was_awake,
            State::Watched { has_timed_out, .. } => has_timed_out,
            _ => false,
        })
    }

    /// Whether there was an instant at which every thread waited. The caller must then look for calls and stops again.
    pub fn are_idle(&mut self) -> bool {
        // The likely ones go first, which saves reading the files of all the others in vain.
        if self.all.values_mut().any(|thread| thread.was_awake && thread.rest() == Rest::Awake) {
            return false;
        }
        // A free thread can wake another and go back to sleep, so only a pass in which none has run proves anything.
        for _ in 0..MAX_PASSES {
            let mut has_changed = false;
            for thread in self.all.values_mut().filter(|thread| matches!(thread.state, State::Free)) {
                match thread.rest() {
                    Rest::Awake => return false,
                    rest => has_changed |= rest == Rest::Newly,
                }
            }
            if !has_changed {
                // A watched thread cannot leave its call without us, so one look at each will do.
                let mut others = self.all.values_mut().filter(|thread| !matches!(thread.state, State::Free));
                let is_idle = others.all(|thread| thread.rest() != Rest::Awake);
                self.all.values_mut().filter(|_| is_idle).for_each(|thread| thread.busy_since = None);
                return is_idle;
            }
        }
        false
    }

    /// The most CPU time that a thread has used since all last waited, leaving out what it used before the first look.
    pub fn longest_spell(&mut self) -> Duration {
        let spells = self.all.values_mut().map(|thread| {
            let ticks = thread.activity.cpu_ticks();
            ticks.saturating_sub(*thread.busy_since.get_or_insert(ticks))
        });
        Duration::from_millis(10 * spells.max().unwrap_or(0) as u64)
    }
}
