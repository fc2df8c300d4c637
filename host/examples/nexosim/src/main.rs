//! NeXosim as a host: a thermal model that is told a unit's power, and gives back its temperature.
//!
//! NeXosim is stepped to the time of each frame, so the same program serves real time and lockstep.

mod mirror;

use std::error::Error;
use std::time::Duration;

use mirror::Mirror;
use nexosim::model::{Context, Model, schedulable};
use nexosim::ports::{EventSinkReader, EventSource, Output, SinkState, event_slot};
use nexosim::simulation::{Mailbox, SimInit};
use nexosim::time::MonotonicTime;
use serde::{Deserialize, Serialize};

const STEP: Duration = Duration::from_millis(100);
const AMBIENT: f64 = 20.0;
const KELVIN_PER_WATT: f64 = 8.0;
const TIME_CONSTANT: f64 = 30.0;

/// A housing that loses its heat to the bench.
#[derive(Default, Serialize, Deserialize)]
pub struct Housing {
    temperature: Output<f64>,
    watts: f64,
    rise: f64,
}

#[Model]
impl Housing {
    pub fn heat(&mut self, watts: f64) {
        self.watts = watts;
    }

    #[nexosim(init)]
    async fn init(&mut self, cx: &Context<Self>) {
        cx.schedule_periodic_event(STEP, STEP, schedulable!(Self::integrate), ()).expect("STEP is not zero");
    }

    #[nexosim(schedulable)]
    async fn integrate(&mut self) {
        let settled = self.watts * KELVIN_PER_WATT;
        self.rise = settled + (self.rise - settled) * (-STEP.as_secs_f64() / TIME_CONSTANT).exp();
        self.temperature.send(AMBIENT + self.rise).await;
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut mirror = Mirror::listen(&std::env::args().nth(1).unwrap_or("127.0.0.1:5555".into()))?;

    let (mut housing, mailbox, mut bench) =
        (Housing::default(), Mailbox::new(), SimInit::with_num_threads(1));
    let (sink, mut thermometer) = event_slot(SinkState::Enabled);
    housing.temperature.connect_sink(sink);
    let heat = EventSource::new().connect(Housing::heat, &mailbox).register(&mut bench);
    let mut simulation = bench.add_model(housing, mailbox, "housing").init(MonotonicTime::EPOCH)?;

    let (mut reached, mut temperature) = (Duration::ZERO, AMBIENT);
    while let Some(frame) = mirror.receive()? {
        let before = std::mem::replace(&mut reached, frame.time);
        if !frame.is_first && reached > before {
            simulation.step_until(reached - before)?;
        }
        simulation.process_event(&heat, frame.value)?;
        temperature = thermometer.try_read().unwrap_or(temperature);
        mirror.answer(temperature)?;
    }
    Ok(())
}
