//! Asking Linux for real-time treatment, and saying what was refused.

use std::fs::File;
use std::io::Write;
use std::num::NonZeroU64;

use rustix::mm::{MlockAllFlags, mlockall};
use rustix::thread::{CpuSet, sched_setaffinity, set_current_timer_slack};

use crate::sys;

#[derive(Clone, Copy, Debug)]
pub struct Scheduling {
    /// Zero for ordinary scheduling.
    pub priority: u8,
    pub cpu: Option<usize>,
    pub lock_memory: bool,
    /// Whether to keep the CPUs out of idle states that are slow to leave. It wastes power, so it is for real boards
    /// only.
    pub keep_awake: bool,
}

#[derive(Debug, Default)]
pub struct Grants {
    /// `/dev/cpu_dma_latency`, whose limit holds for as long as it is open.
    awake: Option<File>,
    pub priority: Option<u8>,
    pub cpu: Option<usize>,
    pub memory_locked: bool,
    /// For each refusal: what is missing, and how to grant it.
    pub missing: Vec<String>,
}

impl Scheduling {
    /// Applies to the calling thread. Call it last, when all that the loop will touch is allocated.
    pub fn request(self) -> Grants {
        let mut grants = Grants::default();
        // Without SCHED_FIFO, sleeps would otherwise run 50 µs long.
        set_current_timer_slack(NonZeroU64::new(1)).ok();
        if self.keep_awake {
            match File::options().write(true).open("/dev/cpu_dma_latency") {
                Ok(mut file) => grants.awake = file.write_all(&0i32.to_ne_bytes()).ok().map(|()| file),
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
                Err(_) => grants.missing.push(
                    "no deep idle: allow writing /dev/cpu_dma_latency, as the package's udev rules do".into(),
                ),
            }
        }
        if self.lock_memory {
            grants.memory_locked = mlockall(MlockAllFlags::CURRENT).is_ok();
            if !grants.memory_locked {
                grants.missing.push(
                    "locked memory: add `USER - memlock unlimited` to /etc/security/limits.conf".into(),
                );
            }
        }
        if let Some(cpu) = self.cpu {
            let mut cpus = CpuSet::new();
            cpus.set(cpu);
            grants.cpu = sched_setaffinity(None, &cpus).is_ok().then_some(cpu);
            if grants.cpu.is_none() {
                grants.missing.push(format!(
                    "pinning to CPU {cpu}: set `cpu` under [realtime] to a core that we may use"
                ));
            }
        }
        if let priority @ 1.. = self.priority {
            grants.priority = sys::set_fifo_priority(priority).is_ok().then_some(priority);
            if grants.priority.is_none() {
                grants
                    .missing
                    .push(format!("SCHED_FIFO: add `USER - rtprio {priority}` to /etc/security/limits.conf"));
            }
        }
        grants
    }
}
