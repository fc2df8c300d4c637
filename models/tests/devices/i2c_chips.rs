//! The ADS1115 and the INA226 under their crates, and the iMTQ and the RM3100 against published bytes.

use ads1x1x::{Ads1x1x, ComparatorLatching, ComparatorQueue, FullScaleRange, TargetAddr, channel};
use embedded_hal::delay::DelayNs;
use embedded_hal::digital::InputPin;
use flatbridge_models::hal::Error;
use ina226::{INA226, MaskEnableFlags};

use super::*;

fn adc() -> Device {
    let device = booted("ads1115", BusKind::I2c, &[("noise", "0")]);
    for (pin, volts) in [("ain0", 1.0), ("ain1", 2.5), ("ain3", 9.0)] {
        device.set(pin, volts);
    }
    device
}

#[test]
fn the_adc_gives_the_published_bytes() {
    let device = adc();
    assert_eq!(ask(&device, 0x48, "01", 2), hex("85 83"));
    assert_eq!(ask(&device, 0x48, "01 C3 83", 2), hex("43 83"), "still converting");
    device.wait(ms(8));
    assert_eq!(ask(&device, 0x48, "00", 2), hex("1F 40"));
    assert_eq!(device.i2c().write(0x49, &[0]), Err(Error::NoAnswer));
}

#[test]
fn the_adcs_driver_reads_each_kind_of_channel() {
    let mut driver = Ads1x1x::new_ads1115(adc().i2c(), TargetAddr::default());
    assert_eq!(nb::block!(driver.read(channel::SingleA0)).unwrap(), 16_000);
    assert_eq!(nb::block!(driver.read(channel::SingleA1)).unwrap(), i16::MAX, "past the range");
    assert_eq!(nb::block!(driver.read(channel::DifferentialA0A1)).unwrap(), -24_000);
    driver.set_full_scale_range(FullScaleRange::Within4_096V).unwrap();
    assert_eq!(nb::block!(driver.read(channel::SingleA3)).unwrap(), 28_800, "past the supply");
}

#[test]
fn the_adcs_comparator_latches_and_its_pin_marks_conversions() {
    let device = adc();
    let (mut pin, one_shot) =
        (device.pin("alert_pin"), Ads1x1x::new_ads1115(device.i2c(), TargetAddr::default()));
    let mut driver = one_shot.into_continuous().ok().unwrap();
    driver.select_channel(channel::SingleA0).unwrap();
    driver.set_high_threshold_raw(20_000).unwrap();
    driver.set_comparator_latching(ComparatorLatching::Latching).unwrap();
    driver.set_comparator_queue(ComparatorQueue::Two).unwrap();
    let levels = [1.0, 1.5, 0.5].map(|volts| {
        device.set("ain0", volts);
        device.delay().delay_ms(20);
        pin.is_high().unwrap()
    });
    assert_eq!((levels, driver.read().unwrap(), pin.is_high().unwrap()), ([true, false, false], 8000, true));

    driver.use_alert_rdy_pin_as_ready().unwrap();
    let began = device.now();
    while pin.is_high().unwrap() {
        assert!(device.now() - began < ms(100));
    }
}

#[test]
fn the_monitors_driver_gets_the_published_values() {
    let device = booted("ina226", BusKind::I2c, &[("noise", "0")]);
    let mut driver = INA226::new(device.i2c(), 0x40);
    device.set("voltage", 8.0);
    device.set("current", 1.0);
    device.wait(ms(5));
    assert_eq!(
        (driver.manufacturer_id(), driver.die_id(), driver.current_raw()),
        (Ok(0x5449), Ok(0x2260), Ok(0))
    );
    driver.set_callibration_raw(512).unwrap();
    let registers = ["01", "02", "03", "04"].map(|register| ask(&device, 0x40, register, 2));
    assert_eq!(registers.concat(), hex("0F A0 19 00 01 40 03 E8"));

    driver.set_alert_limit(4800).unwrap();
    driver.set_mask_enable(MaskEnableFlags::BUL).unwrap();
    device.set("voltage", 5.0);
    device.set("current", -100.0);
    device.wait(ms(5));
    assert_eq!((device.get("alert_pin"), driver.shunt_voltage_raw()), (0.0, Ok(i16::MIN)));
    assert!(driver.mask_enable().unwrap().contains(MaskEnableFlags::AFF | MaskEnableFlags::CVRF));
    assert_eq!(ask(&device, 0x40, "00 80 00", 2), hex("41 27"));
}

#[test]
fn the_magnetometer_feels_the_torquers() {
    let device = booted("rm3100", BusKind::I2c, &[("noise", "0"), ("offset", "[0, 0, 0.1]")]);
    set_vector(&device, "plant.field", [20e-6 + 10e-6, -10e-6, 45e-6 - 40e-6]);
    set_vector(&device, "plant.dipole", [0.1, 0.0, 0.2]);
    device.i2c().write(0x20, &[0x00, 0x70]).unwrap();
    while device.pin("data_ready").is_low().unwrap() {}
    assert_eq!(ask(&device, 0x20, "24", 9), hex("00 05 DC FF FD 12 00 0D 2F"));
}
