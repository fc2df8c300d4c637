//! When time moves. In lockstep that is once every thread waits, and what is due then happens one thing at a time.

use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{WaitId, WaitIdOptions, waitid};

use super::{Program, Supervisor};
use crate::bench::Bench;
use crate::notes::note;

/// Nothing tells us when a thread goes to sleep in a call that is not intercepted, so we look, less and less often.
const LOOK_AGAIN: [Duration; 2] = [Duration::from_micros(50), Duration::from_millis(1)];
/// A thread that has just begun a wait is asleep almost at once, so it is worth this many looks in a row.
const QUICK_LOOKS: u32 = 8;
/// A thread that uses this much CPU time at one instant may be spinning on memory, for another that waits for time.
const STALL: Duration = Duration::from_secs(1);
const STALL_LOOK: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Pacing {
    pub has_seen_call: bool,
    /// The looks that have found a thread awake since the last call.
    looks: u32,
    /// How many times in a row the program has come to rest in an intercepted call, and so needed no looking.
    announced_rests: u32,
    /// When the program was last idle, or its CPU time was last looked at.
    since: Option<Instant>,
    /// While time goes at the wall clock's rate: how far it has gone.
    stalled: Option<Instant>,
}

impl Program {
    fn next_deadline(&self) -> Option<Duration> {
        self.threads.next_due().map(|(at, _)| at).into_iter().chain(self.machine.next_deadline()).min()
    }

    /// Does the first thing that is due, and returns whether there was one.
    fn fire_one(&mut self, bench: &mut Bench) -> bool {
        let now = self.machine.clock.now();
        let Some(first) = self.next_deadline().filter(|&at| at <= now) else { return false };
        match self.threads.next_due() {
            Some((_, thread)) if self.machine.next_deadline() != Some(first) => self.wake(thread, bench),
            _ => self.machine.expire_one(bench),
        }
        true
    }

    /// Whether a thread that looks asleep is waiting for us: with a call, or to be reaped.
    fn has_caller(&mut self) -> bool {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        self.has_stops |= matches!(waitid(WaitId::All, peek), Ok(Some(_)));
        let mut listener = [PollFd::new(&*self.listener, PollFlags::IN)];
        self.has_stops || poll(&mut listener, Some(&Timespec::default())) != Ok(0)
    }
}

impl Supervisor<'_> {
    /// Returns whether the loop may now block.
    pub(super) fn keep_time(&mut self, has_rung: bool) -> bool {
        let Some(turns) = &mut self.turns else { return self.keep_wall_time() };
        if !turns.is_ours {
            return true;
        }
        let Some(program) = &mut self.program else {
            turns.end(None);
            return true;
        };
        let pacing = &mut self.pacing;
        let has_seen_call = std::mem::take(&mut pacing.has_seen_call);
        if has_seen_call {
            pacing.looks = 0;
        }
        if program.has_stops {
            return false;
        }
        // A thread that has just been let go is sure to be awake.
        let had_runner = program.threads.has_runner();
        let may_be_idle = (has_rung && !has_seen_call) || !had_runner;
        if !(may_be_idle && program.threads.are_idle()) {
            pacing.looks += u32::from(may_be_idle);
            if may_be_idle && pacing.looks <= QUICK_LOOKS && !program.threads.has_runner() {
                std::thread::yield_now();
                return false;
            }
            if has_rung && let Some(span) = pacing.stalled_for(program) {
                while program.fire_one(&mut self.bench) {}
                let left = program.next_deadline().map(|at| at.saturating_sub(program.machine.clock.now()));
                turns.end(Some(left.map_or(span, |left| left.min(span))));
            }
            let doublings = pacing.looks.saturating_sub(1).max(pacing.announced_rests);
            let backoff = LOOK_AGAIN[0] * (1 << doublings.min(5));
            self.alarm.ring_within(backoff.min(LOOK_AGAIN[1]));
            return true;
        }
        if program.has_caller() {
            return false;
        }
        pacing.announced_rests = if has_rung && had_runner { 0 } else { pacing.announced_rests.min(4) + 1 };
        (pacing.looks, pacing.since, pacing.stalled) = (0, None, None);
        let has_news = program.machine.settle(&mut self.bench);
        if has_news
            || self.followed_power != Some(self.bench.power_changes)
            || program.fire_one(&mut self.bench)
        {
            return false;
        }
        turns.end(program.next_deadline().map(|at| at - program.machine.clock.now()));
        true
    }

    fn keep_wall_time(&mut self) -> bool {
        let Some(program) = &mut self.program else { return true };
        if let Some(span) = program.machine.retry_in() {
            self.alarm.ring_within(span);
        }
        let Some(deadline) = program.next_deadline() else { return true };
        if program.fire_one(&mut self.bench) {
            return false;
        }
        self.alarm.ring_within(deadline.saturating_sub(program.machine.clock.now()));
        true
    }
}

impl Pacing {
    /// If time is to move though a thread is busy: by how much.
    fn stalled_for(&mut self, program: &mut Program) -> Option<Duration> {
        let now = Instant::now();
        if self.stalled.is_none() && now - *self.since.get_or_insert(now) >= STALL_LOOK {
            self.since = Some(now);
            let has_waiter = program.threads.has_waiter() || program.next_deadline().is_some();
            if program.threads.longest_spell() >= STALL && has_waiter {
                note(
                    "a thread has been busy for a second while others wait, so time goes at the wall clock's rate \
                     until it rests; this run will not repeat exactly",
                );
                self.stalled = Some(now);
            }
        }
        self.stalled.as_mut().map(|since| now - std::mem::replace(since, now))
    }
}
