//! Built-in parts under the Rust drivers that others wrote.

use embedded_hal::i2c::I2c;
use embedded_hal_0_2::blocking::i2c as old;
use flatbridge_models::hal::{self, Device};
use flatbridge_models::{Bus, BusKind};
use rv3028c7_rtc::{DateTimeAccess, NaiveDate, RV3028};
use tmp1x2::{FaultQueue, SlaveAddr, Tmp1x2};

use super::*;

fn part(name: &str, settings: &[(&str, &str)]) -> Device {
    let mut registry = Registry::default();
    registry.insert(flatbridge_files::device::parts::find(name).unwrap().model());
    let device = Device::from_registry(&registry, name, Bus::new(BusKind::I2c, 100_000), settings).unwrap();
    device.wait(ms(100));
    device
}

#[test]
fn tmp1x2_reads_the_thermometer_in_each_of_its_modes() {
    let chip = part("tmp112", &[("noise", "0")]);
    let mut driver = Tmp1x2::new(chip.i2c(), SlaveAddr::default());
    assert_eq!(driver.read_temperature().unwrap(), 20.0);

    driver.set_high_temperature_threshold(30.0).unwrap();
    driver.set_low_temperature_threshold(25.0).unwrap();
    driver.set_fault_queue(FaultQueue::_2).unwrap();
    let alerts = [31.0, 31.0, 27.0, 24.0, 24.0].map(|temperature| {
        chip.set("temperature", temperature);
        chip.wait(ms(250));
        assert_eq!(driver.is_comparator_mode_alert_active().unwrap(), chip.get("alert") == 0.0);
        chip.get("alert") == 0.0
    });
    assert_eq!(alerts, [false, true, true, true, false]);

    driver.enable_extended_mode().unwrap();
    let mut driver = driver.into_one_shot().ok().unwrap();
    chip.wait(ms(300));
    for temperature in [140.25, -40.0625] {
        chip.set("temperature", temperature);
        let started = chip.now();
        let reading = std::iter::repeat_with(|| driver.read_temperature()).take(999).find_map(Result::ok);
        assert_eq!(reading, Some(temperature as f32));
        assert!((ms(26)..ms(29)).contains(&(chip.now() - started)));
    }
}

/// The clock's driver is written for embedded-hal 0.2.
struct OldI2c(hal::I2c);

impl old::Write for OldI2c {
    type Error = hal::Error;

    fn write(&mut self, address: u8, written: &[u8]) -> Result<(), hal::Error> {
        self.0.write(address, written)
    }
}

impl old::Read for OldI2c {
    type Error = hal::Error;

    fn read(&mut self, address: u8, read: &mut [u8]) -> Result<(), hal::Error> {
        self.0.read(address, read)
    }
}

impl old::WriteRead for OldI2c {
    type Error = hal::Error;

    fn write_read(&mut self, address: u8, written: &[u8], read: &mut [u8]) -> Result<(), hal::Error> {
        self.0.write_read(address, written, read)
    }
}

#[test]
fn rv3028c7_rtc_sets_the_clock_its_alarm_and_its_timer() {
    let chip = part("rv3028", &[("preset", "false")]);
    let mut driver = RV3028::new(OldI2c(chip.i2c()));
    assert!(driver.check_and_clear_power_on_reset().unwrap());
    assert!(!driver.check_and_clear_power_on_reset().unwrap());

    let at = |day, hour, minute, second| {
        NaiveDate::from_ymd_opt(2028, 2, day).unwrap().and_hms_opt(hour, minute, second).unwrap()
    };
    driver.set_datetime(&at(28, 23, 59, 58)).unwrap();
    driver.set_alarm(&at(29, 0, 0, 0), None, true, true, true).unwrap();
    driver.toggle_alarm_int_enable(true).unwrap();
    driver.config_countdown_timer(&rv3028c7_rtc::Duration::seconds(3), false, true).unwrap();
    chip.wait(ms(1500));
    assert!(!driver.check_and_clear_alarm().unwrap());
    chip.wait(ms(1000));
    assert_eq!(chip.get("interrupt"), 0.0);
    assert!(driver.check_and_clear_alarm().unwrap() && !driver.check_and_clear_countdown().unwrap());
    assert_eq!((driver.get_ymd().unwrap(), driver.datetime().unwrap()), ((2028, 2, 29), at(29, 0, 0, 0)));
    chip.wait(ms(1000));
    assert!(driver.check_and_clear_countdown().unwrap());

    // It keeps its time on the battery only once the switchover is enabled, which it is not from the factory.
    for (switches_over, time) in [(true, (0, 0, 11)), (false, (0, 0, 0))] {
        assert_eq!(driver.toggle_backup_switchover(switches_over).unwrap(), switches_over);
        chip.set("power", 0.0);
        chip.wait(ms(10_000));
        chip.set("power", 1.0);
        chip.wait(ms(100));
        assert_eq!(driver.get_hms().unwrap(), time);
        assert_eq!(driver.check_and_clear_power_on_reset().unwrap(), !switches_over);
    }
}
