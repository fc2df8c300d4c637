//! How long the I2C clock is stretched, and how long SPI needs. These times are the emulator's, so they repeat on any machine.

use flatbridge_rig::{BusError, Controller, Spi, US};

use super::*;

/// The bytes of a read's question, and of the first packet of its answer. Each takes a microsecond on the link.
const FRAMING_LEN: u64 = 96;

#[test]
fn thirty_addresses_answer_at_each_rate_and_a_write_is_never_stretched() {
    let addresses = (0x08..0x78).step_by(3).filter(|address| ![MONITOR, FRAM].contains(address)).take(28);
    let unit =
        |address| format!("at{address} = {{ model = \"ina226\", port = \"bus\", address = {address} }}\n");
    let rig = &mut Rig::start(&bench("", &addresses.clone().map(unit).collect::<String>()), DELAY / 5);
    for (value, rate) in (1..).zip(RATES) {
        let mut bus = Controller::new(rig, 0, rate);
        for address in 0x08..0x78 {
            let is_there = addresses.clone().chain([MONITOR, FRAM]).any(|it| it == address);
            let expected = if is_there { Ok(vec![]) } else { Err(BusError::AddressNack) };
            assert_eq!(
                (bus.transact(address, &[0x07, value, address], 0), bus.stretch),
                (expected, 0),
                "{address} at {rate} Hz"
            );
        }
        for address in addresses.clone() {
            assert_eq!(bus.transact(address, &[0x07], 2).unwrap(), [value, address]);
        }
    }
    finish(rig);
}

#[test]
fn a_read_is_stretched_for_one_round_trip() {
    for delay in [MS / 10, 5 * MS] {
        let rig = &mut Rig::start(&bench("", ""), delay);
        for (rate, length) in
            [(100_000, 2), (400_000, 2), (400_000, 256), (1_000_000, 2), (1_000_000, 32), (1_000_000, 256)]
        {
            let mut bus = Controller::new(rig, 0, rate);
            let stretches = [0; 4].map(|_| {
                bus.rig.wait(MS + 7 * US);
                bus.transact(FRAM, &[0, 0], length).unwrap();
                bus.stretch - 2 * delay
            });
            let worst = stretches.into_iter().max().unwrap();
            println!(
                "{length} bytes at {rate} Hz, with the link's delay {delay} ns: stretched {worst} ns past a round trip"
            );
            assert!(worst <= (FRAMING_LEN + length as u64 + 50) * US, "{stretches:?}");
        }
        finish(rig);
    }
}

#[test]
fn spi_needs_only_so_long_around_its_chip_select() {
    let rig = &spi_rig(0, "", r#"radio = { model = "sx1276", port = "spi" }"#);
    let usual = Spi::new(rig, 0, 0, 12_500_000);
    let is_right = |mut radio: Spi| {
        let stale = rig.borrow_mut().bridge.counter("spi", "stale");
        let is_read = (0..20).all(|phase| {
            rig.borrow_mut().wait(phase % 4 * 5);
            radio.ask(&[0xD0, phase as u8], 0);
            radio.ask(&[0x50], 1) == [phase as u8]
        });
        rig.borrow_mut().wait(5 * MS);
        let is_counted = rig.borrow_mut().bridge.counter("spi", "stale") > stale;
        assert!(
            is_read || is_counted,
            "a wrong byte was not counted, with lead {} and gap {}",
            radio.lead,
            radio.gap
        );
        is_read && !is_counted
    };
    let least = |usual_span: u64, set: fn(&mut Spi, u64)| {
        let spans = (0..=usual_span).rev().step_by(25);
        spans
            .take_while(|&span| {
                is_right({
                    let mut spi = usual;
                    set(&mut spi, span);
                    spi
                })
            })
            .last()
            .unwrap()
    };
    let (lead, gap) =
        (least(usual.lead, |spi, span| spi.lead = span), least(usual.gap, |spi, span| spi.gap = span));
    println!(
        "SPI at 12.5 MHz: right down to {lead} ns from chip select to the clock, and {gap} ns between transfers"
    );
}

#[test]
fn a_write_is_not_stretched_at_any_phase_of_the_main_loop() {
    let rig = &mut Rig::start(&bench("", ""), DELAY / 5);
    let (mut bus, mut rng) = (Controller::new(rig, 0, 1_000_000), fastrand::Rng::with_seed(1));
    for _ in 0..2000 {
        if rng.u8(0..20) == 0 {
            bus.transact(MONITOR, &[], 2).unwrap();
        }
        bus.rig.wait(rng.u64(0..50 * US));
        let address = [MONITOR, 0x41][rng.usize(0..2)];
        assert_eq!(
            (bus.transact(address, &[0x07, rng.u8(..), 0], 0).is_ok(), bus.stretch),
            (address == MONITOR, 0)
        );
    }
    finish(rig);
}
