//! A thread for a device that can only block, which trades fixed-size messages with the real-time thread.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use rtrb::{Consumer, Producer, RingBuffer};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use crate::ports::{Lost, PollSet};
use crate::realtime::link::Waker;
use crate::sys;

/// The capacity of each ring. Each side has at most a couple of messages in flight.
const SLOTS: usize = 8;

struct Shared {
    to_worker: Waker,
    to_driver: Waker,
    thread_id: AtomicI32,
    was_interrupted: AtomicBool,
    /// The errno that ended the worker, or zero.
    failure: AtomicI32,
}

/// The driver's end.
pub struct Worker<Command, Response> {
    commands: Option<Producer<Command>>,
    responses: Consumer<Response>,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

/// The worker's end.
pub struct WorkerEndpoint<Command, Response> {
    commands: Consumer<Command>,
    responses: Producer<Response>,
    shared: Arc<Shared>,
}

impl<Command: Send + 'static, Response: Send + 'static> Worker<Command, Response> {
    pub fn spawn(
        name: &str,
        priority: u8,
        work: impl FnOnce(&mut WorkerEndpoint<Command, Response>) -> io::Result<()> + Send + 'static,
    ) -> io::Result<Self> {
        sys::allow_interrupts()?;
        let shared = Arc::new(Shared {
            to_worker: Waker::new()?,
            to_driver: Waker::new()?,
            thread_id: 0.into(),
            was_interrupted: false.into(),
            failure: 0.into(),
        });
        let (commands, responses) = (RingBuffer::new(SLOTS), RingBuffer::new(SLOTS));
        let mut endpoint =
            WorkerEndpoint { commands: commands.1, responses: responses.0, shared: shared.clone() };
        let thread = std::thread::Builder::new().name(name.into()).stack_size(1 << 18).spawn(move || {
            endpoint
                .shared
                .thread_id
                .store(rustix::thread::gettid().as_raw_nonzero().get(), Ordering::Release);
            if priority > 0 {
                // The real-time thread reports it if this is not granted.
                sys::set_fifo_priority(priority).ok();
            }
            let errno = work(&mut endpoint).err().and_then(|error| error.raw_os_error());
            endpoint.shared.thread_id.store(0, Ordering::Release);
            endpoint.shared.failure.store(errno.unwrap_or(libc::EIO), Ordering::Release);
            endpoint.shared.to_driver.wake();
        })?;
        Ok(Self { commands: Some(commands.0), responses: responses.1, shared, thread: Some(thread) })
    }
}

impl<Command, Response> Worker<Command, Response> {
    pub fn register(&self, poll_set: &mut PollSet) {
        poll_set.add(&self.shared.to_driver.0, true, false);
    }

    /// Clears the waker, and fails if the worker has ended. Call it before taking responses.
    pub fn acknowledge(&self) -> Result<(), Lost> {
        self.shared.to_driver.clear();
        match self.shared.failure.load(Ordering::Acquire) {
            0 => Ok(()),
            errno => Err(Errno::from_raw_os_error(errno)),
        }
    }

    pub fn send(&mut self, command: Command) {
        if let Some(commands) = &mut self.commands {
            commands.push(command).ok();
        }
        self.shared.to_worker.wake();
    }

    pub fn next_response(&mut self) -> Option<Response> {
        self.responses.pop().ok()
    }

    /// Interrupts the worker's blocking system call, which closing its descriptor would not do.
    pub fn interrupt(&self) {
        self.shared.was_interrupted.store(true, Ordering::Release);
        sys::interrupt(self.shared.thread_id.load(Ordering::Acquire));
    }
}

impl<Command, Response> Drop for Worker<Command, Response> {
    fn drop(&mut self) {
        self.commands = None;
        self.shared.to_worker.wake();
        let Some(thread) = self.thread.take() else { return };
        thread.thread().unpark();
        // A signal that lands just before the call begins is lost, so keep sending them.
        while !thread.is_finished() {
            self.interrupt();
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

impl<Command, Response> WorkerEndpoint<Command, Response> {
    /// Waits for a command. Returns `None` once the driver has been dropped.
    pub fn next_command(&mut self) -> Option<Command> {
        while !self.commands.is_abandoned() {
            self.shared.to_worker.clear();
            if let Ok(command) = self.commands.pop() {
                self.shared.was_interrupted.store(false, Ordering::Release);
                return Some(command);
            }
            rustix::event::poll(&mut [PollFd::new(&self.shared.to_worker.0, PollFlags::IN)], None).ok();
        }
        None
    }

    /// Whether an error is the driver's interruption. Linux 6.1 gives `EIO` for that, and later ones `EINTR`.
    pub fn is_interruption(&self, error: &io::Error) -> bool {
        let was_asked_for = self.shared.was_interrupted.load(Ordering::Acquire);
        error.kind() == io::ErrorKind::Interrupted
            || (was_asked_for && error.raw_os_error() == Some(libc::EIO))
    }

    pub fn respond(&mut self, response: Response) {
        self.responses.push(response).ok();
        self.shared.to_driver.wake();
    }
}
