//! Where the engine's output goes in real time: to the drivers, the timing figures and any monitors.

use flatbridge_models::{Direction, Time, Wire};

use super::link::{EngineEnd, Notice};
use super::timing::{Clock, Timing};
use crate::engine::{Output, Seen};
use crate::ports::{Driver, Health, Inbox, Lost};

pub struct Slot {
    /// None while the port is lost and another thread tries to open it again.
    pub driver: Option<Box<dyn Driver>>,
    pub health: Health,
}

pub struct Outlet {
    pub ports: Vec<Slot>,
    pub link: EngineEnd,
    pub clock: Clock,
    pub timing: Box<Timing>,
}

impl Outlet {
    pub fn new(drivers: Vec<Box<dyn Driver>>, link: EngineEnd) -> Self {
        let ports =
            drivers.into_iter().map(|driver| Slot { driver: Some(driver), health: Health::default() });
        Self { ports: ports.collect(), link, clock: Clock::start(), timing: Box::default() }
    }

    pub fn service(&mut self, port: usize, inbox: Option<&mut Inbox>) {
        self.drive(port, |driver, health| driver.service(inbox, health));
    }

    pub fn attach(&mut self, port: usize, driver: Box<dyn Driver>) {
        let slot = &mut self.ports[port];
        (slot.driver, slot.health.is_lost) = (Some(driver), false);
    }

    fn drive(&mut self, port: usize, call: impl FnOnce(&mut dyn Driver, &mut Health) -> Result<(), Lost>) {
        let Slot { driver, health } = &mut self.ports[port];
        let Some(Err(cause)) = driver.as_mut().map(|driver| call(&mut **driver, health)) else { return };
        health.is_lost = true;
        health.losses += 1;
        if let Some(driver) = driver.take() {
            self.link.notify(Notice::PortLost { port, cause, driver });
        }
    }
}

impl Output for Outlet {
    fn transmit(&mut self, port: usize, wire: Wire) {
        self.drive(port, |driver, health| driver.transmit(wire, health));
        let health = &mut self.ports[port].health;
        health.dropped += u64::from(health.is_lost);
    }

    fn replied(&mut self, due: Time) {
        self.timing.record_reply(self.clock.now() - due);
    }

    fn saw(&mut self, time: Time, port: usize, direction: Direction, seen: Seen) {
        self.link.tap(time, port, direction, seen);
    }
}
