//! A unit that changes its baud rate.

use std::sync::Arc;

use flatbridge_models::protocols::ubx::Ublox;
use flatbridge_models::{BusKind, Context, Link, Model, Setup, Snapshot};

use super::*;

/// MON-VER.
const REQUEST: [u8; 8] = [0xB5, 0x62, 0x0A, 0x04, 0, 0, 0x0E, 0x34];

/// It echoes a request, and then goes to ten times the rate.
struct Modem(());

impl Modem {
    fn build(unit: &mut Setup) -> Self {
        let address = unit.params.integer("address", "1", 1..=2, "") as u32;
        unit.link("port", &[BusKind::Uart], |_, _| (Arc::new(Ublox), Some(address)));
        unit.electrical("0 s", "1 ms", "0 W");
        Self(())
    }
}

impl Model for Modem {
    fn state(&mut self) -> &mut dyn Snapshot {
        &mut self.0
    }

    fn receive(&mut self, cx: &mut Context, link: Link, frame: &[u8]) {
        cx.reply(link, frame);
        cx.set_baud(10_000);
    }
}

fn rig(more: &str) -> Rig {
    let mut registry = Registry::built_in();
    registry.add("modem", 1, "", Modem::build);
    let text = format!(
        "ports.p = {{ kind = 'uart', baud = 1000 }}\nunits.a = {{ model = 'modem', port = 'p' }}\n{more}"
    );
    let bench = Bench::parse(&Source::new("test.toml", &text), &Default::default(), &registry);
    let mut rig = Rig { engine: bench.unwrap_or_else(|it| panic!("{it}")).engine, sent: Sent::default() };
    rig.wait(ms(10));
    rig
}

#[test]
fn the_reply_leaves_at_the_old_rate_and_the_next_at_the_new() {
    let mut rig = rig("");
    for wire_time in [80, 8] {
        assert!(rig.write(0, &REQUEST).wait(ms(2 * wire_time)).take(0).is_empty());
        assert_eq!(rig.wait(ms(2)).take(0), [REQUEST]);
        assert_eq!(rig.engine.changed_baud(PortId(0)), Some(10_000));
    }
}

#[test]
fn a_shared_port_keeps_its_rate() {
    let mut rig = rig("units.b = { model = 'modem', port = 'p', address = 2 }");
    assert_eq!(rig.write(0, &REQUEST).wait(ms(500)).take(0).len(), 2);
    assert_eq!(rig.engine.changed_baud(PortId(0)), None);
}
