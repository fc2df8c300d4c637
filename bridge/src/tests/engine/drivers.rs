//! Drivers that others wrote, on the full bench, against the plant.

use ads1x1x::{Ads1x1x, FullScaleRange, TargetAddr, channel};
use embedded_hal::i2c::{ErrorKind, ErrorType, I2c, Operation};
use ina226::INA226;

use super::*;

const FULL: &str = include_str!("../../../../config/full.toml");

impl ErrorType for Rig {
    type Error = ErrorKind;
}

impl I2c for Rig {
    fn transaction(&mut self, address: u8, operations: &mut [Operation]) -> Result<(), ErrorKind> {
        let (written, read): (&[u8], &mut [u8]) = match operations {
            [Operation::Write(written)] => (written, &mut []),
            [Operation::Read(read)] => (&[], read),
            [Operation::Write(written), Operation::Read(read)] => (written, read),
            _ => unreachable!("these drivers do nothing else"),
        };
        let port = self.engine.layout().find_port("i2c").unwrap();
        let is_answered = self.wait(Duration::from_micros(300)).engine.transact(
            port,
            address.into(),
            written,
            read,
            &mut (),
        );
        is_answered.then_some(()).ok_or(ErrorKind::Other)
    }
}

#[test]
fn the_adcs_driver_finds_the_sun() {
    let mut rig = Rig::new(&FULL.replace("[plant]", "[plant]\nalbedo = 0"));
    for _ in 0..10 {
        let sun = rig.wait(ms(7000)).vector("plant.sun");
        let [along, against] = [TargetAddr::Gnd, TargetAddr::Vdd].map(|address| {
            let mut adc = Ads1x1x::new_ads1115(&mut rig, address);
            adc.set_full_scale_range(FullScaleRange::Within4_096V).unwrap();
            let x = std::iter::repeat_with(|| adc.read(channel::SingleA0)).take(99).find_map(Result::ok);
            let z = std::iter::repeat_with(|| adc.read(channel::SingleA2)).take(99).find_map(Result::ok);
            [x, z].map(|counts| f64::from(counts.unwrap()) * 125e-6 / 3.0)
        });
        assert_near(along[0] - against[0], sun[0], 0.02);
        assert_near(along[1] - against[1], sun[2], 0.02);
    }
}

#[test]
fn the_monitors_driver_sees_the_rail() {
    let bench = FULL.replace("eps.battery\"", "eps.out1\"").replace("outputs_safe", "outputs_on");
    let mut rig = Rig::new(&bench.replace("outputs_on = [3]", "outputs_on = [1]"));
    let mut monitor = INA226::new(rig.wait(ms(1000)), 0x40);
    monitor.callibrate(0.01, 2.0).unwrap();
    assert_eq!(monitor.bus_voltage_millivolts(), Ok(5000.0));
    assert_near(monitor.current_amps().unwrap().unwrap(), 1.5 / 5.0, 2e-3);
    assert_near(monitor.power_watts().unwrap().unwrap(), 1.5, 1e-2);
}
