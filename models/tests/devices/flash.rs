//! The W25Q32 under the crate w25q32jv.

use embedded_hal::digital::OutputPin;
use embedded_hal::spi::SpiDevice;
use flatbridge_models::hal::{Pin, Spi};
use w25q32jv::{Error, W25q32jv};

use super::*;

fn flash(settings: &[(&str, &str)]) -> (Device, W25q32jv<Spi, Pin, Pin>) {
    let device = booted("w25q32", BusKind::Spi, settings);
    (device.clone(), W25q32jv::new(device.spi(), device.unused_pin(), device.unused_pin()).unwrap())
}

fn read(driver: &mut W25q32jv<Spi, Pin, Pin>, address: u32, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    driver.read(address, &mut bytes).unwrap();
    bytes
}

fn transfer(device: &Device, request: &str) -> Vec<u8> {
    let mut bytes = hex(request);
    device.spi().transfer_in_place(&mut bytes).unwrap();
    bytes
}

fn zeros(bytes: &[u8]) -> u32 {
    bytes.iter().map(|byte| byte.count_zeros()).sum()
}

#[test]
fn the_driver_writes_reads_and_erases() {
    let (device, mut driver) = flash(&[]);
    assert_eq!(driver.device_id().unwrap(), *hex("01 23 45 67 89 AB CD EF"));
    assert_eq!(transfer(&device, "9F 00 00 00"), hex("FF EF 40 16"));
    let data: Vec<u8> = (0..70_000u32).map(|index| (index * 7 / 3) as u8).collect();
    driver.write_blocking(0x0FF80, &data).unwrap();
    assert!(read(&mut driver, 0x0FF80, data.len()) == data);
    assert!(matches!(driver.write_blocking(0x0FF80, &[0xAA]), Err(Error::ReadbackFail)), "bits only clear");

    let began = device.now();
    driver.erase_sector(0x10).unwrap();
    assert!(device.now() - began > ms(45));
    assert_eq!(read(&mut driver, 0x0FFFF, 2), [data[0x7F], 0xFF]);
    driver.erase_block_32k(2).unwrap();
    driver.erase_block_64k(1).unwrap();
    driver.erase_chip().unwrap();
    assert_eq!((zeros(&read(&mut driver, 0, 1 << 18)), device.get("most_wear")), (0, 4.0));
}

#[test]
fn it_ignores_what_the_chip_ignores() {
    let (device, mut driver) = flash(&[]);
    transfer(&device, "02 00 00 00 00");
    assert_eq!(read(&mut driver, 0, 1), [0xFF], "no write enable");
    transfer(&device, "06");
    transfer(&device, "02 00 00 FF 11 22");
    assert_eq!((transfer(&device, "05 00")[1], transfer(&device, "9F 00")[1]), (0x03, 0xFF), "busy");
    device.wait(ms(1));
    assert_eq!(
        transfer(&device, "0B 3F FF FF 00 00 00")[5..],
        [0xFF, 0x22],
        "a page wraps, and so does the array"
    );
    driver.enable_power_down_mode().unwrap();
    assert_eq!(read(&mut driver, 0, 1), [0xFF]);
    driver.disable_power_down_mode().unwrap();
    assert_eq!(read(&mut driver, 0, 1), [0x22]);
}

#[test]
fn losing_power_leaves_a_write_or_an_erase_half_done() {
    let (device, mut driver) = flash(&[]);
    let cut_power_after = |request: &str, time| {
        transfer(&device, "06");
        transfer(&device, request);
        device.wait(time);
        device.pin("power").set_low().unwrap();
        device.pin("power").set_high().unwrap();
        device.wait(ms(10));
    };
    cut_power_after(&("02 00 01 00".to_owned() + &" 00".repeat(256)), Duration::from_micros(200));
    assert!((900..1150).contains(&zeros(&read(&mut driver, 0, 4096))));
    cut_power_after("20 00 00 00", Duration::from_micros(22_500));
    assert!((400..620).contains(&zeros(&read(&mut driver, 0, 4096))));
}

#[test]
fn a_sector_wears_out_and_bits_stick() {
    let (device, mut driver) = flash(&[("endurance", "3")]);
    assert_eq!([(); 3].map(|()| driver.erase_sector(5).is_ok()), [true, true, false]);
    assert_eq!([4, 5].map(|sector| zeros(&read(&mut driver, sector * 4096, 4096))), [0, 1]);
    device.set("fault.stuck_bits", 3.0);
    assert_eq!(zeros(&read(&mut driver, 0, 8192)), 6);
}
