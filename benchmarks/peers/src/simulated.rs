//! The same jobs in NeXosim.

use std::fs::File;
use std::io::{Read, Write};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use nexosim::model::{Context, Model, schedulable};
use nexosim::ports::{EventSource, Output};
use nexosim::simulation::{Mailbox, SimInit};
use nexosim::time::{AutoSystemClock, MonotonicTime, PeriodicTicker};
use serde::{Deserialize, Serialize};

use crate::{Outcome, REPLY, REQUEST};

const TICK: Duration = Duration::from_millis(1);

static LINE: OnceLock<File> = OnceLock::new();

#[derive(Serialize, Deserialize)]
pub struct Wheel;

#[Model]
impl Wheel {
    pub fn ping(&mut self) {
        LINE.wait().write_all(REPLY).expect("the client is there");
    }
}

/// A thread reads each request and injects it, and the model writes the reply itself.
pub fn respond(line: File) -> Outcome {
    let mut line = LINE.get_or_init(|| line);
    let (mailbox, mut bench) = (Mailbox::new(), SimInit::with_num_threads(1));
    let ping = EventSource::new().connect(Wheel::ping, &mailbox).register(&mut bench);
    let mut simulation = bench
        .add_model(Wheel, mailbox, "wheel")
        .with_clock(AutoSystemClock::new(), PeriodicTicker::new(TICK))
        .init(MonotonicTime::EPOCH)?;
    let injector = simulation.injector();
    std::thread::spawn(move || {
        while line.read_exact(&mut [0; REQUEST.len()]).is_ok() {
            injector.inject_event(&ping, ());
        }
    });
    Ok(simulation.run()?)
}

/// As in bridge/examples/relay.rs.
#[derive(Default, Serialize, Deserialize)]
pub struct Relay {
    value: Output<f64>,
    heard: f64,
    steps: f64,
}

#[Model]
impl Relay {
    pub fn hear(&mut self, value: f64) {
        self.heard = value;
    }

    #[nexosim(init)]
    async fn init(&mut self, cx: &Context<Self>) {
        cx.schedule_periodic_event(TICK, TICK, schedulable!(Self::step), ()).expect("TICK is not zero");
    }

    #[nexosim(schedulable)]
    async fn step(&mut self) {
        self.steps += 1.0;
        self.value.send(self.heard / 2.0 + self.steps).await;
    }
}

/// Prints how many seconds a chain of relays took over its steps.
pub fn relay(models: usize, steps: u32, threads: usize) -> Outcome {
    let (mut bench, mut follower) = (SimInit::with_num_threads(threads), None);
    for number in 0..models {
        let (mut relay, mailbox) = (Relay::default(), Mailbox::new());
        if let Some(address) = follower.replace(mailbox.address()) {
            relay.value.connect(Relay::hear, address);
        }
        bench = bench.add_model(relay, mailbox, &format!("relay{number}"));
    }
    let (mut simulation, began) = (bench.init(MonotonicTime::EPOCH)?, Instant::now());
    simulation.step_until(TICK * steps)?;
    println!("{}", began.elapsed().as_secs_f64());
    Ok(())
}
