//! Random transactions, some cut short, over a link that is slow and spoils bytes. `RIG_TRANSACTIONS` says how many.

use flatbridge_rig::{BusError, Controller, Spi, US};

use super::*;

const MUX: u8 = 0x70;
const UNITS: &str = r#"
    mux = { model = "tca9548a", port = "bus", address = 0x70 }
    left = { model = "fm24cl64b", port = "bus", address = 0x51, behind = "mux.ch0" }
    right = { model = "fm24cl64b", port = "bus", address = 0x51, behind = "mux.ch1" }"#;

fn count() -> u64 {
    std::env::var("RIG_TRANSACTIONS").map_or(300, |count| count.parse().unwrap())
}

fn change_link(rig: &mut Rig, rng: &mut fastrand::Rng) {
    rig.set_link(rng.u64(100 * US..=5 * MS), [0.0, 0.01, 0.03][rng.usize(..3)]);
}

/// What the three memories must hold, where that is known, and the multiplexer's channel.
struct Expected {
    memories: [[Option<u8>; 96]; 3],
    channel: Option<usize>,
}

impl Expected {
    /// Runs one random transaction. Returns whether it went as it should, unless it was cut short.
    fn try_one(&mut self, bus: &mut Controller, rng: &mut fastrand::Rng) -> Option<bool> {
        let (place, length) = (rng.usize(..64), rng.usize(1..=12));
        let (address, memory) = match self.channel.filter(|_| rng.bool()) {
            Some(channel) => (FRAM + 1, &mut self.memories[channel]),
            None => (FRAM, &mut self.memories[2]),
        };
        let (pointer, cells) = ([0, place as u8], &mut memory[place..][..length]);
        let outcome = match rng.u8(..10) {
            0 => {
                let channel = rng.usize(..2);
                let outcome = bus.transact(MUX, &[1 << channel], 0);
                self.channel = outcome.is_ok().then_some(channel);
                outcome.map(|_| true)
            }
            1 => match bus.transact(0x33, &pointer, length) {
                Err(BusError::AddressNack) => Ok(true),
                other => other.map(|_| false),
            },
            2..6 => {
                let bytes: Vec<u8> = (0..length).map(|_| rng.u8(..)).collect();
                let outcome = bus.transact(address, &[&pointer, &bytes[..]].concat(), 0);
                for (cell, byte) in cells.iter_mut().zip(bytes) {
                    *cell = outcome.is_ok().then_some(byte);
                }
                outcome.map(|_| true)
            }
            _ => bus
                .transact(address, &pointer, length)
                .map(|read| cells.iter().zip(read).all(|(cell, byte)| cell.is_none_or(|cell| cell == byte))),
        };
        (outcome != Err(BusError::Aborted)).then_some(outcome == Ok(true))
    }
}

#[test]
fn each_i2c_transaction_is_right_or_counted_as_stale_and_none_hangs_the_bus() {
    let count = count();
    let (rig, rng) = (&mut Rig::start(&bench("", UNITS), DELAY), &mut fastrand::Rng::with_seed(1));
    let (mut expected, mut aborted, mut wrong) = (Expected { memories: [[None; _]; _], channel: None }, 0, 0);
    for number in 0..count {
        if number % 20 == 0 {
            change_link(rig, rng);
        }
        let stale = rig.bridge.counter("bus", "stale");
        let mut bus = Controller::new(rig, 0, [100_000, 400_000, 1_000_000, 1_000_000][rng.usize(..4)]);
        bus.abort_after = (rng.u8(..8) == 0).then(|| rng.u32(..60));
        let verdict = expected.try_one(&mut bus, rng);
        if verdict != Some(true) {
            assert!(bus.recover(10).is_some(), "transaction {number} hangs the bus");
        }
        aborted += u32::from(verdict.is_none());
        if verdict == Some(false) {
            wrong += 1;
            rig.wait(90 * MS);
            assert!(
                rig.bridge.counter("bus", "stale") > stale,
                "transaction {number} was wrong, and not counted"
            );
        }
    }
    rig.wait(90 * MS);
    let [stale, spoiled, losses] = ["stale", "errors", "losses"].map(|name| rig.bridge.counter("bus", name));
    println!(
        "{count} transactions: {aborted} cut short, {wrong} wrong, {stale} stale; {spoiled} spoiled frames"
    );
    assert!(aborted > 0 && spoiled > 0 && losses == 0 && stale < count / 20, "{}", rig.bridge.events());
    rig.bridge.stop_and_replay();
}

#[test]
fn each_spi_transfer_is_right_or_counted_as_stale() {
    let units = r#"radio = { model = "sx1276", port = "spi" }
        fram = { model = "mb85rs64v", port = "spi", address = 1 }"#;
    let (rig, rng, count) = (&spi_rig(0, "", units), &mut fastrand::Rng::with_seed(1), count());
    let counter = |name| rig.borrow_mut().bridge.counter("spi", name);
    let (mut memories, mut aborted, mut wrong) = ([[None; 48]; 2], 0, 0);
    for number in 0..count {
        if number % 20 == 0 {
            change_link(&mut rig.borrow_mut(), rng);
        }
        let (select, is_write, place, length) = (rng.u8(..2), rng.bool(), rng.u8(..36), rng.usize(1..=12));
        let mut spi =
            Spi::new(rig, select, 0, [1_000_000, 4_000_000, 10_000_000, 12_500_000][rng.usize(..4)]);
        // The radio's registers from 0x50 up are plain storage.
        let head = match (select, is_write) {
            (0, _) => vec![0x50 + place + 0x80 * u8::from(is_write)],
            (_, false) => vec![0x03, 0, place],
            (_, true) => [spi.ask(&[0x06], 0), vec![0x02, 0, place]].concat(),
        };
        let (cells, stale) = (&mut memories[usize::from(select)][place.into()..][..length], counter("stale"));
        spi.abort_after = (rng.u8(..8) == 0).then(|| rng.usize(..8 * (head.len() + length)));
        let (is_whole, bytes): (_, Vec<u8>) =
            (spi.abort_after.is_none(), (0..length).map(|_| rng.u8(..)).collect());
        aborted += u64::from(!is_whole);
        if is_write {
            spi.ask(&[head, bytes.clone()].concat(), 0);
            cells.iter_mut().zip(bytes).for_each(|(cell, byte)| *cell = is_whole.then_some(byte));
        } else if cells
            .iter()
            .zip(spi.ask(&head, length))
            .any(|(cell, byte)| is_whole && cell.is_some_and(|it| it != byte))
        {
            wrong += 1;
            rig.borrow_mut().wait(90 * MS);
            assert!(counter("stale") > stale, "transfer {number} was wrong, and not counted");
        }
        rig.borrow_mut().wait(rng.u64(..MS));
    }
    rig.borrow_mut().wait(90 * MS);
    let [stale, spoiled, losses] = ["stale", "errors", "losses"].map(counter);
    println!(
        "{count} transfers: {aborted} cut short, {wrong} wrong, {stale} stale; {spoiled} spoiled frames"
    );
    // A transfer that ends in mid-byte counts as stale.
    assert!(
        spoiled > 0 && losses == 0 && stale < aborted + count / 20,
        "{}",
        rig.borrow_mut().bridge.events()
    );
    rig.borrow_mut().bridge.stop_and_replay();
}
