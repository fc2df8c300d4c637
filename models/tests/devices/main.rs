//! The devices through the `hal` module: with drivers that others wrote, and with published bytes.

mod flash;
mod i2c_chips;
mod imtq;
mod lora;
mod power;
mod sd_card;
mod serial_and_can;
mod stim300;
mod trxvu;

use std::time::Duration;

use embedded_hal::i2c::I2c;
use flatbridge_models::BusKind;
use flatbridge_models::hal::Device;

fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

fn hex(text: &str) -> Vec<u8> {
    text.split(' ').map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect()
}

fn booted(model: &str, bus: BusKind, settings: &[(&str, &str)]) -> Device {
    let device = Device::new(model, bus, settings).unwrap();
    device.wait(ms(600));
    device
}

fn set_vector(device: &Device, name: &str, values: [f64; 3]) {
    for (axis, value) in ["x", "y", "z"].into_iter().zip(values) {
        device.set(&format!("{name}.{axis}"), value);
    }
}

/// Writes, stops, waits and reads.
fn ask(device: &Device, address: u8, request: &str, length: usize) -> Vec<u8> {
    let mut reply = vec![0; length];
    device.i2c().write(address, &hex(request)).unwrap();
    device.wait(ms(1));
    device.i2c().read(address, &mut reply).unwrap();
    reply
}

#[test]
fn a_wrong_setting_is_explained() {
    let error = Device::new("ina226", BusKind::I2c, &[("shnut", "1")]).err();
    assert_eq!(error.as_deref(), Some("unknown key `shnut`; did you mean `shunt`?"));
    assert!(Device::new("ina226", BusKind::Spi, &[]).is_err());
}
