//! One epoll set for all that a thread waits on, so that a wait by the wall clock costs the same however many ports
//! there are. Before each wait, drivers say what they want of their descriptors, and the kernel is told of changes.

use std::io;
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use flatbridge_models::Time;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

use crate::linger::linger;
use crate::realtime::monotonic;

/// Enough for every port to have all of its clients.
const MAX_EVENTS: usize = 2048;
const EARLY_WAKE: Duration = Duration::from_millis(100);
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

/// A descriptor, and the events for which it is registered with epoll.
pub struct Watched<T: AsFd> {
    inner: T,
    /// These are thread-safe only so that a waker can be shared with the thread that wakes it.
    interest: AtomicU32,
    set: OnceLock<Arc<OwnedFd>>,
}

impl<T: AsFd> Watched<T> {
    pub fn new(inner: T) -> Self {
        Self { inner, interest: AtomicU32::new(0), set: OnceLock::new() }
    }
}

impl<T: AsFd> Drop for Watched<T> {
    /// Unregisters the descriptor. Closing alone would leave it in the set while a starting child has a copy.
    fn drop(&mut self) {
        if let Some(set) = self.set.get() {
            epoll::delete(set, &self.inner).ok();
        }
    }
}

impl<T: AsFd> Deref for Watched<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<T: AsFd> AsFd for Watched<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inner.as_fd()
    }
}

/// A set of owners of descriptors, such as ports.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Owners([u64; 5]);

impl Owners {
    pub const NONE: Self = Self([0; _]);

    pub fn has(&self, owner: usize) -> bool {
        self.0[owner / 64] >> (owner % 64) & 1 == 1
    }

    pub fn insert(&mut self, owner: usize) {
        self.0[owner / 64] |= 1 << (owner % 64);
    }

    pub fn remove(&mut self, owner: usize) {
        self.0[owner / 64] &= !(1 << (owner % 64));
    }

    /// In rising order.
    pub fn iter(self) -> impl Iterator<Item = usize> {
        self.0.into_iter().enumerate().flat_map(|(index, word)| {
            let rests = std::iter::successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            rests.take_while(|&rest| rest != 0).map(move |rest| 64 * index + rest.trailing_zeros() as usize)
        })
    }
}

/// What the deadline timer's events carry in place of an owner.
const TIMER_OWNER: u64 = u64::MAX;

pub struct PollSet {
    set: Arc<OwnedFd>,
    /// A timer in the set, and the time that it is set for.
    ///
    /// Input leaves it running, whereas a timeout is cancelled, which reprograms the hardware before the reply can
    /// go. PREEMPT_RT gets none, because there it would expire in a thread of low priority and a timeout does not.
    deadline_timer: Option<(OwnedFd, Time)>,
    owner: usize,
    /// The owners that are ready without a wait.
    ready: Owners,
    /// The owners that must retry something that raises no event, and the time of their next try.
    retrying: Owners,
    retry_at: Time,
    is_unregistering: bool,
    /// Whether to find even the input that is still on its way through the kernel, however long that takes.
    pub is_exhaustive: bool,
    /// Whether the next wait is to [linger](crate::linger) before it sleeps.
    pub expects_more: bool,
}

impl PollSet {
    pub fn new() -> io::Result<Self> {
        Self::with_timer(!rustix::system::uname().version().to_string_lossy().contains("PREEMPT_RT"))
    }

    fn with_timer(has_timer: bool) -> io::Result<Self> {
        let (set, mut deadline_timer) = (epoll::create(CreateFlags::CLOEXEC)?, None);
        if has_timer {
            let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
            epoll::add(&set, &timer, EventData::new_u64(TIMER_OWNER), EventFlags::IN)?;
            deadline_timer = Some((timer, Time::ZERO));
        }
        Ok(Self {
            set: set.into(),
            deadline_timer,
            owner: 0,
            ready: Owners::NONE,
            retrying: Owners::NONE,
            retry_at: Time::ZERO,
            is_unregistering: false,
            is_exhaustive: false,
            expects_more: false,
        })
    }

    /// Sets the owner of the descriptors that are added next.
    pub fn for_owner(&mut self, owner: usize) -> &mut Self {
        self.owner = owner;
        self
    }

    pub fn add(&mut self, fd: &Watched<impl AsFd>, readable: bool, writable: bool) {
        self.watch(fd, flag(EventFlags::IN, readable) | flag(EventFlags::OUT, writable));
    }

    /// Linux hands input to a terminal from a worker thread of ordinary priority, and polling an empty terminal
    /// waits for that thread: milliseconds, on a busy machine. So a terminal is watched for arrivals alone, wanted
    /// or not, and its owner keeps track of what it has left unread.
    pub fn add_terminal(
        &mut self,
        fd: &Watched<impl AsFd>,
        readable: bool,
        writable: bool,
        has_unread: bool,
    ) {
        self.watch(fd, EventFlags::IN | EventFlags::ET | flag(EventFlags::OUT, writable));
        if readable && !self.is_unregistering && (has_unread || self.is_exhaustive) {
            // An exhaustive wait counts only a terminal that really has input, or the ports would never be drained.
            if !self.is_exhaustive || is_readable(fd.as_fd(), Duration::ZERO) {
                self.ready.insert(self.owner);
            }
        }
    }

    /// Makes the owner ready at once.
    pub fn mark_ready(&mut self) {
        if !self.is_unregistering {
            self.ready.insert(self.owner);
        }
    }

    /// Makes the owner ready after the retry interval, whatever its descriptors do.
    pub fn retry(&mut self) {
        self.retrying.insert(self.owner);
    }

    /// Unregisters the descriptors that `list` adds, which will be dropped later or by another thread.
    pub fn unregister(&mut self, list: impl FnOnce(&mut Self)) {
        self.is_unregistering = true;
        list(self);
        self.is_unregistering = false;
    }

    fn watch(&mut self, fd: &Watched<impl AsFd>, wanted: EventFlags) {
        let (wanted, owner) = (flag(wanted, !self.is_unregistering), EventData::new_u64(self.owner as u64));
        let outcome = match fd.interest.load(Ordering::Relaxed) {
            interest if interest == wanted.bits() => return,
            0 => epoll::add(fd.set.get_or_init(|| self.set.clone()), fd, owner, wanted),
            // Even with no flags a hang-up would wake the loop, which could then not read to learn of it.
            _ if wanted.is_empty() => epoll::delete(&self.set, fd),
            _ => epoll::modify(&self.set, fd, owner, wanted),
        };
        match outcome {
            Ok(()) => fd.interest.store(wanted.bits(), Ordering::Relaxed),
            Err(_) => self.retry(),
        }
    }

    /// Sleeps until an owner is ready, or until `deadline` on the monotonic clock. A signal may cut it short.
    pub fn sleep_until(&mut self, mut deadline: Time) -> Owners {
        let (now, mut ready) = (monotonic(), std::mem::take(&mut self.ready));
        match std::mem::take(&mut self.retrying) {
            Owners::NONE => {}
            _ if now < self.retry_at => deadline = deadline.min(self.retry_at),
            retrying => {
                retrying.iter().for_each(|owner| ready.insert(owner));
                self.retry_at = now + RETRY_INTERVAL;
            }
        }
        if std::mem::take(&mut self.expects_more) && ready == Owners::NONE {
            let mut look = || self.gather(Some(Timespec::default()), &mut ready).then_some(());
            if linger(|| look().or((monotonic() >= deadline).then_some(()))).is_some() {
                return ready;
            }
        }
        let now = monotonic();
        let left = if ready == Owners::NONE { deadline - now } else { Duration::ZERO };
        let is_timer_set = !left.is_zero() && self.set_timer(deadline, now);
        // epoll's own timeout is in milliseconds before Linux 5.11.
        if is_timer_set || left.is_zero() || is_readable(self.set.as_fd(), left) {
            self.gather((!is_timer_set).then_some(Timespec::default()), &mut ready);
        }
        ready
    }

    /// Adds the owners that epoll names, and returns whether there were any.
    fn gather(&self, timeout: Option<Timespec>, ready: &mut Owners) -> bool {
        let mut room = [MaybeUninit::uninit(); MAX_EVENTS];
        // SIGSTOP interrupts the call. Retry, so that input that came meanwhile is seen before a partner times out.
        retry_on_intr(|| {
            let (events, _) = epoll::wait(&self.set, &mut room, timeout.as_ref())?;
            for owner in events.iter().map(|event| event.data.u64()).filter(|&it| it != TIMER_OWNER) {
                ready.insert(owner as usize);
            }
            Ok(())
        })
        .ok();
        *ready != Owners::NONE
    }

    fn set_timer(&mut self, deadline: Time, now: Time) -> bool {
        let Some((timer, set_for)) = &mut self.deadline_timer else { return false };
        // A partner's timeout moves on with each turn. Waking early now and then costs less than following it.
        if self.is_exhaustive && (now + EARLY_WAKE..deadline).contains(set_for) {
            return true;
        }
        let once = Itimerspec { it_interval: Timespec::default(), it_value: timespec(deadline - Time::ZERO) };
        if *set_for != deadline && timerfd_settime(timer, TimerfdTimerFlags::ABSTIME, &once).is_ok() {
            *set_for = deadline;
        }
        *set_for == deadline
    }
}

fn timespec(span: Duration) -> Timespec {
    Timespec::try_from(span).unwrap_or_default()
}

fn flag(flags: EventFlags, is_set: bool) -> EventFlags {
    if is_set { flags } else { EventFlags::empty() }
}

fn is_readable(fd: BorrowedFd, timeout: Duration) -> bool {
    poll(&mut [PollFd::from_borrowed_fd(fd, PollFlags::IN)], Some(&timespec(timeout))) != Ok(0)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use super::*;
    use crate::ports::{Health, Pty};

    const NEVER: Time = Time(u64::MAX);
    const NOBODY: [usize; 0] = [];

    fn woken(poll_set: &mut PollSet, deadline: Time) -> Vec<usize> {
        poll_set.sleep_until(deadline).iter().collect()
    }

    fn both_kinds() -> [PollSet; 2] {
        [true, false].map(|has_timer| PollSet::with_timer(has_timer).unwrap())
    }

    fn socket_with_input() -> (Watched<UnixStream>, UnixStream) {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        theirs.write_all(b"!").unwrap();
        (Watched::new(ours), theirs)
    }

    #[test]
    fn a_sleep_lasts_until_its_deadline_even_after_an_earlier_one_has_passed() {
        for mut poll_set in both_kinds() {
            for _ in 0..3 {
                let deadline = monotonic() + Duration::from_millis(2);
                assert_eq!(woken(&mut poll_set, deadline), NOBODY);
                assert!(monotonic() >= deadline);
            }
        }
    }

    #[test]
    fn an_owner_is_ready_only_while_it_wants_what_is_there() {
        for mut poll_set in both_kinds() {
            let (socket, peer) = socket_with_input();
            poll_set.for_owner(270).add(&socket, true, false);
            assert_eq!(woken(&mut poll_set, NEVER), [270]);
            drop(peer);
            poll_set.for_owner(270).add(&socket, false, false);
            assert_eq!(
                woken(&mut poll_set, Time::ZERO),
                NOBODY,
                "a hang-up that it cannot read must not spin the loop"
            );
            poll_set.for_owner(270).add(&socket, true, false);
            assert_eq!(woken(&mut poll_set, NEVER), [270]);
            poll_set.unregister(|poll_set| poll_set.add(&socket, true, false));
            assert_eq!(woken(&mut poll_set, Time::ZERO), NOBODY);
        }
    }

    #[test]
    fn a_dropped_descriptor_is_not_watched_even_if_a_copy_lives_on() {
        for mut poll_set in both_kinds() {
            let (socket, _peer) = socket_with_input();
            let _copy = socket.try_clone().unwrap();
            poll_set.add(&socket, true, false);
            drop(socket);
            assert_eq!(woken(&mut poll_set, Time::ZERO), NOBODY);
        }
    }

    #[test]
    fn a_descriptor_that_the_kernel_refuses_is_attended_to_at_intervals() {
        let (mut poll_set, file) =
            (PollSet::new().unwrap(), Watched::new(std::fs::File::open("/dev/null").unwrap()));
        let (began, mut turns) = (monotonic(), 0);
        while turns < 3 {
            poll_set.for_owner(3).add(&file, true, false);
            turns += u32::from(poll_set.sleep_until(NEVER).has(3));
        }
        assert!(monotonic() - began >= 2 * RETRY_INTERVAL);
    }

    #[test]
    fn a_terminal_gives_all_of_one_arrival_however_late_and_in_however_many_reads() {
        let link = std::env::temp_dir().join(format!("flatbridge-waits-{}", std::process::id()));
        for mut poll_set in both_kinds() {
            let (mut pty, health) = (Pty::create(&link).unwrap(), &mut Health::default());
            let mut client = std::fs::File::options().write(true).open(&link).unwrap();
            client.write_all(&[7; 100]).unwrap();
            // This makes the kernel deliver the input, and consumes its one event while no input is wanted.
            assert!(is_readable(pty.descriptors()[0], Duration::from_secs(60)));
            pty.register(false, poll_set.for_owner(0));
            assert_eq!(woken(&mut poll_set, NEVER), [0]);
            pty.exchange(&mut [], health).unwrap();

            let mut read = 0;
            for _ in 0..4 {
                pty.register(true, poll_set.for_owner(0));
                assert_eq!(woken(&mut poll_set, Time::ZERO), [0]);
                read += pty.exchange(&mut [0; 32], health).unwrap();
            }
            assert_eq!(read, 100);
        }
    }
}
