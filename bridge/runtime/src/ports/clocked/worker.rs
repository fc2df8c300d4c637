//! A thread for a device that can only block, which trades fixed-size messages with the real-time thread.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use rtrb::{Consumer, Producer, RingBuffer};
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use crate::ports::{Lost, PollSet};
use crate::realtime::link::Waker;
use crate::sys;

/// Each side has at most a couple of messages out.
const SLOTS: usize = 8;

struct Shared {
    to_worker: Waker,
    to_driver: Waker,
    thread_id: AtomicI32,
    /// The errno that ended the worker, or zero.
    failure: AtomicI32,
}

/// The driver's end.
pub struct Worker<Command, Report> {
    orders: Option<Producer<Command>>,
    reports: Consumer<Report>,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

/// The worker's end.
pub struct WorkerEndpoint<Command, Report> {
    orders: Consumer<Command>,
    reports: Producer<Report>,
    shared: Arc<Shared>,
}

impl<Command: Send + 'static, Report: Send + 'static> Worker<Command, Report> {
    pub fn spawn(
        name: &str,
        priority: u8,
        work: impl FnOnce(&mut WorkerEndpoint<Command, Report>) -> io::Result<()> + Send + 'static,
    ) -> io::Result<Self> {
        sys::allow_interrupts()?;
        let shared = Arc::new(Shared {
            to_worker: Waker::new()?,
            to_driver: Waker::new()?,
            thread_id: 0.into(),
            failure: 0.into(),
        });
        let (orders, reports) = (RingBuffer::new(SLOTS), RingBuffer::new(SLOTS));
        let mut desk = WorkerEndpoint { orders: orders.1, reports: reports.0, shared: shared.clone() };
        let thread = std::thread::Builder::new().name(name.into()).stack_size(1 << 18).spawn(move || {
            desk.shared.thread_id.store(rustix::thread::gettid().as_raw_nonzero().get(), Ordering::Release);
            if priority > 0 {
                // The real-time thread reports it if this is not granted.
                sys::set_fifo_priority(priority).ok();
            }
            let errno = work(&mut desk).err().and_then(|error| error.raw_os_error());
            desk.shared.thread_id.store(0, Ordering::Release);
            desk.shared.failure.store(errno.unwrap_or(libc::EIO), Ordering::Release);
            desk.shared.to_driver.wake();
        })?;
        Ok(Self { orders: Some(orders.0), reports: reports.1, shared, thread: Some(thread) })
    }
}

impl<Command, Report> Worker<Command, Report> {
    pub fn waits(&self, waits: &mut PollSet) {
        waits.add(&self.shared.to_driver.0, true, false);
    }

    /// Call it when the bell has rung, before taking reports.
    pub fn acknowledge(&self) -> Result<(), Lost> {
        self.shared.to_driver.clear();
        match self.shared.failure.load(Ordering::Acquire) {
            0 => Ok(()),
            errno => Err(Errno::from_raw_os_error(errno)),
        }
    }

    pub fn order(&mut self, order: Command) {
        self.orders.as_mut().map(|orders| orders.push(order));
        self.shared.to_worker.wake();
    }

    pub fn next_report(&mut self) -> Option<Report> {
        self.reports.pop().ok()
    }

    /// Ends the system call that the worker is in. Closing its descriptor would not.
    pub fn interrupt(&self) {
        sys::interrupt(self.shared.thread_id.load(Ordering::Acquire));
    }
}

impl<Command, Report> Drop for Worker<Command, Report> {
    fn drop(&mut self) {
        self.orders = None;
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

impl<Command, Report> WorkerEndpoint<Command, Report> {
    /// Waits for an order. None when the driver has gone.
    pub fn next_order(&mut self) -> Option<Command> {
        while !self.orders.is_abandoned() {
            self.shared.to_worker.clear();
            if let Ok(order) = self.orders.pop() {
                return Some(order);
            }
            rustix::event::poll(&mut [PollFd::new(&self.shared.to_worker.0, PollFlags::IN)], None).ok();
        }
        None
    }

    pub fn report(&mut self, report: Report) {
        self.reports.push(report).ok();
        self.shared.to_driver.wake();
    }
}
