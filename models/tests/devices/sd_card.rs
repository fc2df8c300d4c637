//! The SD card under the crate embedded-sdmmc.

use embedded_hal::spi::SpiDevice;
use embedded_sdmmc::sdcard::spi::Error;
use embedded_sdmmc::{
    Block, BlockDevice, BlockIdx, Mode, SdCard, TimeSource, Timestamp, VolumeIdx, VolumeManager,
};
use flatbridge_models::hal::{Delay, Spi};

use super::*;

struct Clock;

impl TimeSource for Clock {
    fn get_timestamp(&self) -> Timestamp {
        Timestamp::from_calendar(2025, 1, 1, 0, 0, 0).unwrap()
    }
}

fn driver(device: &Device) -> SdCard<Spi, Delay> {
    SdCard::new(device.spi(), device.delay())
}

fn filled(byte: u8) -> Block {
    Block { contents: [byte; 512] }
}

fn read(driver: &SdCard<Spi, Delay>, block: u32) -> [u8; 512] {
    let mut blocks = [filled(0x55)];
    driver.read(&mut blocks, BlockIdx(block)).unwrap();
    blocks[0].contents
}

/// Sends a command, and returns so many bytes from the response on.
fn command(device: &Device, request: &str, length: usize) -> Vec<u8> {
    let mut bytes = [hex(request), vec![0xFF; 1 + length]].concat();
    device.spi().transfer_in_place(&mut bytes).unwrap();
    bytes.split_off(7)
}

fn power_cycle(device: &Device) {
    device.set("power", 0.0);
    device.set("power", 1.0);
    device.wait(ms(5));
}

/// One empty FAT16 volume of 8,000 blocks, from block 1.
fn format(driver: &SdCard<Spi, Delay>) {
    let block = |at: usize, bytes: &str| {
        let (mut block, bytes) = (filled(0), hex(bytes));
        block.contents[at..][..bytes.len()].copy_from_slice(&bytes);
        block.contents[510..].copy_from_slice(&[0x55, 0xAA]);
        block
    };
    let partitions = block(446, "00 00 00 00 06 00 00 00 01 00 00 00 40 1F 00 00");
    let boot_sector = block(11, "00 02 01 01 00 01 00 02 40 1F F8 20 00");
    let mut table = filled(0);
    table.contents[..4].copy_from_slice(&hex("F8 FF FF FF"));
    driver.write(&[partitions, boot_sector, table], BlockIdx(0)).unwrap();
}

#[test]
fn a_file_on_a_fat_volume_outlasts_a_power_cycle() {
    let device = booted("sd-card", BusKind::Spi, &[("size", "4 MiB")]);
    assert_eq!(driver(&device).num_bytes().unwrap(), 4 << 20);
    format(&driver(&device));
    let log: Vec<u8> = (0..3000u32).map(|count| (count % 251) as u8).collect();
    for half in log.chunks(1500) {
        let volumes = VolumeManager::new(driver(&device), Clock);
        let volume = volumes.open_volume(VolumeIdx(0)).unwrap();
        let root = volume.open_root_dir().unwrap();
        let file = root.open_file_in_dir("LOG.BIN", Mode::ReadWriteCreateOrAppend).unwrap();
        file.write(half).unwrap();
        file.close().unwrap();
        power_cycle(&device);
    }
    let volumes = VolumeManager::new(driver(&device), Clock);
    let volume = volumes.open_volume(VolumeIdx(0)).unwrap();
    let (root, mut stored) = (volume.open_root_dir().unwrap(), [0; 4000]);
    let length = root.open_file_in_dir("LOG.BIN", Mode::ReadOnly).unwrap().read(&mut stored).unwrap();
    assert_eq!(stored[..length], log);
}

#[test]
fn runs_of_blocks_reach_the_last_one_and_no_further() {
    let device = booted("sd-card", BusKind::Spi, &[("size", "512 KiB")]);
    let (card, mut blocks) = (driver(&device), [filled(9), filled(9), filled(9)]);
    card.write(&[filled(0x40), filled(0xFD)], BlockIdx(1022)).unwrap();
    card.read(&mut blocks, BlockIdx(1021)).unwrap();
    assert_eq!(blocks.each_ref().map(|block| block.contents), [[0; 512], [0x40; 512], [0xFD; 512]]);
    assert!(matches!(card.read(&mut blocks, BlockIdx(1022)), Err(Error::ReadError)));
    assert!(matches!(card.write(&blocks, BlockIdx(1023)), Err(Error::WriteError)));
    assert_eq!((read(&card, 0), device.get("blocks_written")), ([0; 512], 3.0));
}

#[test]
fn failures_reach_the_driver() {
    let device = booted("sd-card", BusKind::Spi, &[]);
    let card = driver(&device);
    device.set("fault.write_error", 1.0);
    assert!(matches!(card.write(&[filled(1)], BlockIdx(0)), Err(Error::WriteError)));
    assert_eq!(read(&card, 0), [0; 512]);
    device.set("fault.read_error", 1.0);
    assert!(matches!(card.read(&mut [filled(1)], BlockIdx(0)), Err(Error::ReadError)));
}

#[test]
fn a_write_that_loses_power_is_torn() {
    let device = booted("sd-card", BusKind::Spi, &[("write_time", "100 ms")]);
    driver(&device).write(&[filled(1)], BlockIdx(0)).unwrap();
    assert_eq!(command(&device, "58 00 00 00 00 6F", 1), [0]);
    // The CRC of 512 bytes of FF is an example in the specification.
    device.spi().write(&[&[0xFE][..], &[0xFF; 512], &[0x7F, 0xA1]].concat()).unwrap();
    device.wait(ms(50));
    power_cycle(&device);
    assert_eq!(read(&driver(&device), 0)[..], [[0xFF; 256], [1; 256]].concat());
}

#[test]
fn it_answers_only_what_its_state_allows() {
    let device = booted("sd-card", BusKind::Spi, &[]);
    assert_eq!(command(&device, "40 00 00 00 00 01", 1), [0xFF], "it is in SD mode, and the CRC is wrong");
    assert_eq!(command(&device, "40 00 00 00 00 95", 1), [0x01]);
    assert_eq!(command(&device, "51 00 00 00 00 55", 1), [0x05]);
    assert_eq!(command(&device, "48 00 00 01 AA 01", 1), [0x09]);
    assert_eq!(command(&device, "48 00 00 01 AA 87", 5), hex("01 00 00 01 AA"));
    for (argument, response) in [("00", 1), ("00", 1), ("40", 1), ("40", 0)] {
        command(&device, "77 00 00 00 00 01", 1);
        assert_eq!(command(&device, &format!("69 {argument} 00 00 00 01"), 1), [response]);
        device.wait(ms(30));
    }
    assert_eq!(command(&device, "51 00 00 40 00 01", 1), [0x40]);
}

#[test]
fn an_erase_clears_its_range_and_nothing_else() {
    let device = booted("sd-card", BusKind::Spi, &[]);
    for block in [0, 1, 300, 301] {
        driver(&device).write(&[filled(7)], BlockIdx(block)).unwrap();
    }
    command(&device, "7B 00 00 00 00 91", 1);
    assert_eq!(command(&device, "66 00 00 00 00 01", 1), [0x10]);
    for request in ["60 00 00 00 01 01", "61 00 00 01 2C 01"] {
        assert_eq!(command(&device, request, 2), [0, 0xFF]);
    }
    assert_eq!(command(&device, "66 00 00 00 00 01", 2), [0, 0]);
    device.wait(ms(4));
    assert_eq!([0, 1, 300, 301].map(|block| read(&driver(&device), block)[511]), [7, 0, 0, 7]);
}
