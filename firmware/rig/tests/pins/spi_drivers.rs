//! Unmodified drivers for a flash chip, an SD card and two radios, through the pins.

use std::convert::Infallible;
use std::task::{Context, Poll, Waker};

use embedded_hal::delay::DelayNs;
use embedded_hal::digital::{ErrorType, OutputPin};
use embedded_hal::spi::{self, SpiDevice};
use embedded_hal_async::digital::Wait;
use embedded_sdmmc::{Block, BlockDevice, BlockIdx, SdCard};
use flatbridge_rig::{Pin, Spi};
use lora_phy::iv::{GenericSx126xInterfaceVariant, GenericSx127xInterfaceVariant};
use lora_phy::mod_params::{Bandwidth, CodingRate, SpreadingFactor};
use lora_phy::mod_traits::RadioKind;
use lora_phy::{LoRa, RxMode, sx126x, sx127x};
use w25q32jv::W25q32jv;

use super::*;

/// One of the flight computer's pins, and its timer.
#[derive(Clone, Copy)]
struct Flight<'a>(&'a RefCell<Rig>, u8);

impl ErrorType for Flight<'_> {
    type Error = Infallible;
}

impl OutputPin for Flight<'_> {
    fn set_low(&mut self) -> Result<(), Infallible> {
        self.0.borrow_mut().set(self.1, Pin::Low);
        Ok(())
    }

    fn set_high(&mut self) -> Result<(), Infallible> {
        self.0.borrow_mut().set(self.1, Pin::PulledUp);
        Ok(())
    }
}

impl Flight<'_> {
    fn wait_for(&self, level: bool) -> Result<(), Infallible> {
        let rig = &mut self.0.borrow_mut();
        assert!(
            rig.wait_until(1000 * MS, |chip| chip.is_high(self.1) == level),
            "GP{}: {}",
            self.1,
            rig.bridge.events()
        );
        Ok(())
    }
}

impl Wait for Flight<'_> {
    async fn wait_for_high(&mut self) -> Result<(), Infallible> {
        self.wait_for(true)
    }

    async fn wait_for_low(&mut self) -> Result<(), Infallible> {
        self.wait_for(false)
    }

    async fn wait_for_rising_edge(&mut self) -> Result<(), Infallible> {
        self.wait_for(false).and(self.wait_for(true))
    }

    async fn wait_for_falling_edge(&mut self) -> Result<(), Infallible> {
        self.wait_for(true).and(self.wait_for(false))
    }

    async fn wait_for_any_edge(&mut self) -> Result<(), Infallible> {
        let is_high = self.0.borrow().chip.is_high(self.1);
        self.wait_for(!is_high)
    }
}

impl DelayNs for Flight<'_> {
    fn delay_ns(&mut self, span: u32) {
        self.0.borrow_mut().wait(span.into());
    }
}

impl embedded_hal_async::delay::DelayNs for Flight<'_> {
    async fn delay_ns(&mut self, span: u32) {
        DelayNs::delay_ns(self, span);
    }
}

struct AsyncSpi<'a>(Spi<'a>);

impl spi::ErrorType for AsyncSpi<'_> {
    type Error = Infallible;
}

impl embedded_hal_async::spi::SpiDevice for AsyncSpi<'_> {
    async fn transaction(&mut self, operations: &mut [spi::Operation<'_, u8>]) -> Result<(), Infallible> {
        self.0.transaction(operations)
    }
}

/// Time passes inside each call, so no future has to wait.
fn run<T>(future: impl Future<Output = T>) -> T {
    let Poll::Ready(output) = std::pin::pin!(future).poll(&mut Context::from_waker(Waker::noop())) else {
        unreachable!()
    };
    output
}

#[test]
fn the_flash_driver_writes_reads_and_erases() {
    let rig = &spi_rig(0, "", r#"flash = { model = "w25q32", port = "spi" }"#);
    let mut driver =
        W25q32jv::new(Spi::new(rig, 0, 0, 10_000_000), Flight(rig, 14), Flight(rig, 15)).unwrap();
    assert_eq!(driver.device_id().unwrap(), 0x0123_4567_89AB_CDEF_u64.to_be_bytes());
    let (data, mut read): (Vec<u8>, _) = ((0..1500).map(|place| (place * 7 / 3) as u8).collect(), [0; 1500]);
    driver.write_blocking(0x0FE80, &data).unwrap();
    driver.read(0x0FE80, &mut read).unwrap();
    assert!(read == *data);
    driver.erase_sector(0x10).unwrap();
    driver.read(0x0FFFF, &mut read[..2]).unwrap();
    assert_eq!(read[..2], [data[0x17F], 0xFF]);
    finish(&mut rig.borrow_mut());
}

#[test]
fn the_card_driver_writes_and_reads_blocks() {
    let rig = &spi_rig(0, "", r#"card = { model = "sd-card", port = "spi" }"#);
    let driver = SdCard::new(Spi::new(rig, 0, 0, 400_000), Flight(rig, 0));
    assert_eq!(driver.num_bytes().unwrap(), 8 << 20);
    driver.spi(|spi| *spi = Spi::new(rig, 0, 0, 10_000_000));
    let blocks = [3, 5, 0xFF]
        .map(|step: u8| Block { contents: std::array::from_fn(|place| (place as u8).wrapping_mul(step)) });
    driver.write(&blocks[..1], BlockIdx(100)).unwrap();
    driver.write(&blocks[1..], BlockIdx(101)).unwrap();
    let mut read = [0; 3].map(|_| Block::new());
    driver.read(&mut read, BlockIdx(100)).unwrap();
    assert!(read.iter().zip(&blocks).all(|(read, written)| read.contents == written.contents));
    for (index, expected) in [(102, blocks[2].contents), (7, [0; 512])] {
        driver.read(&mut read[..1], BlockIdx(index)).unwrap();
        assert!(read[0].contents == expected);
    }
    driver.mark_card_uninit();
    driver.spi(|spi| *spi = Spi::new(rig, 0, 0, 400_000));
    assert_eq!(driver.num_bytes().unwrap(), 8 << 20);
    finish(&mut rig.borrow_mut());
}

/// Its reset is GP4, its interrupt GP5, and its BUSY GP6.
fn radio_rig(model: &str, interrupt: &str, more_ports: &str) -> RefCell<Rig> {
    let ports = format!(
        r#"reset = {{ kind = "gpio", direction = "in", connector = "pico.gp4", active_low = true, bias = "pull-up" }}
        interrupt = {{ kind = "gpio", direction = "out", connector = "pico.gp5", signal = "radio.{interrupt}" }}
        {more_ports}"#
    );
    let unit = format!(
        r#"radio = {{ model = "{model}", port = "spi", reset = "reset", frequency = "437.4 MHz", rssi = -110, snr = -5 }}"#
    );
    spi_rig(0, &ports, &unit)
}

fn send_and_receive(rig: &RefCell<Rig>, kind: impl RadioKind) {
    let mut radio = run(LoRa::new(kind, false, Flight(rig, 0))).unwrap();
    let modulation = radio
        .create_modulation_params(SpreadingFactor::_8, Bandwidth::_125KHz, CodingRate::_4_5, 437_400_000)
        .unwrap();
    for packet in [&b"hello"[..], &[0xA5; 90]] {
        let mut format = radio.create_tx_packet_params(8, false, true, false, &modulation).unwrap();
        run(radio.prepare_for_tx(&modulation, &mut format, 17, packet)).unwrap();
        run(radio.tx()).unwrap();

        let (format, mut buffer) =
            (radio.create_rx_packet_params(8, false, 255, true, false, &modulation).unwrap(), [0; 255]);
        run(radio.prepare_for_rx(RxMode::Continuous, &modulation, &format)).unwrap();
        let hex: String = packet.iter().map(|byte| format!("{byte:02X}")).collect();
        rig.borrow_mut().bridge.command(&format!("send radio.uplink {hex}"));
        let (length, status) = run(radio.rx(&format, &mut buffer)).unwrap();
        assert_eq!((&buffer[..length.into()], status.rssi, status.snr), (packet, -110, -5));
    }
    run(radio.sleep(false)).unwrap();
    let rig = &mut rig.borrow_mut();
    assert_eq!(["sent", "received"].map(|name| rig.bridge.get(&format!("radio.packets.{name}"))), [2.0; 2]);
    finish(rig);
}

#[test]
fn lora_phy_sends_and_receives_with_the_sx1276() {
    let rig = &radio_rig("sx1276", "dio0", "");
    let pins = GenericSx127xInterfaceVariant::new(Flight(rig, 4), Flight(rig, 5), None, None).unwrap();
    let config = sx127x::Config { chip: sx127x::Sx1276, tcxo_used: false, tx_boost: true, rx_boost: false };
    send_and_receive(rig, sx127x::Sx127x::new(AsyncSpi(Spi::new(rig, 0, 0, 10_000_000)), pins, config));
}

#[test]
fn lora_phy_sends_and_receives_with_the_sx1262() {
    let busy =
        r#"busy = { kind = "gpio", direction = "out", connector = "pico.gp6", signal = "radio.busy" }"#;
    let rig = &radio_rig("sx1262", "dio1", busy);
    let pins = GenericSx126xInterfaceVariant::new(Flight(rig, 4), Flight(rig, 5), Flight(rig, 6), None, None)
        .unwrap();
    let config = sx126x::Config { chip: sx126x::Sx1262, tcxo_ctrl: None, use_dcdc: true, rx_boost: true };
    send_and_receive(rig, sx126x::Sx126x::new(AsyncSpi(Spi::new(rig, 0, 0, 10_000_000)), pins, config));
}
