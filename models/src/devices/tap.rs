//! A stand-in for a unit of which nothing is known. It has no behaviour, so that the real unit's traffic passes as it is.

use alloc::sync::Arc;

use crate::protocols::raw::Raw;
use crate::{BusKind, Model, Setup, Snapshot};

pub const NAME: &str = "tap";

pub struct Tap(());

pub fn build(unit: &mut Setup) -> Tap {
    unit.link("port", &[BusKind::Uart, BusKind::Can], |_, bus| (Arc::new(Raw(bus.kind)), None));
    unit.electrical("0 s", "0 s", "0 W");
    Tap(())
}

impl Model for Tap {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.0
    }
}
