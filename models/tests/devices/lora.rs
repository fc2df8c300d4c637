//! The LoRa radios, driven by the crate lora-phy.

use std::convert::Infallible;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use embedded_hal::delay::DelayNs;
use embedded_hal::digital::{ErrorType, InputPin, OutputPin};
use embedded_hal::spi::{self, SpiDevice};
use embedded_hal_async::digital::Wait;
use flatbridge_models::hal::{Delay, Pin, Spi};
use lora_modulation::BaseBandModulationParams;
use lora_phy::iv::{GenericSx126xInterfaceVariant, GenericSx127xInterfaceVariant};
use lora_phy::mod_params::{Bandwidth, CodingRate, RadioError, SpreadingFactor};
use lora_phy::mod_traits::RadioKind;
use lora_phy::{LoRa, RxMode, sx126x, sx127x};

use super::*;

const FREQUENCY: u32 = 437_400_000;
const SETTINGS: &[(&str, &str)] =
    &[("air", "air"), ("frequency", "437.4 MHz"), ("rssi", "-110"), ("snr", "-5")];

/// A blocking peripheral as an async one. Simulated time passes inside each call, so no future ever has to wait.
struct Async<T>(T);

fn run<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => unreachable!(),
    }
}

impl spi::ErrorType for Async<Spi> {
    type Error = Infallible;
}

impl embedded_hal_async::spi::SpiDevice for Async<Spi> {
    async fn transaction(&mut self, operations: &mut [spi::Operation<'_, u8>]) -> Result<(), Infallible> {
        self.0.transaction(operations)
    }
}

impl embedded_hal_async::delay::DelayNs for Async<Delay> {
    async fn delay_ns(&mut self, nanoseconds: u32) {
        self.0.delay_ns(nanoseconds);
    }
}

impl ErrorType for Async<Pin> {
    type Error = Infallible;
}

impl Async<Pin> {
    fn wait_for(&mut self, level: bool) -> Result<(), Infallible> {
        assert!((0..500_000).any(|_| self.0.is_high() == Ok(level)), "the pin did not change in 5 s");
        Ok(())
    }
}

impl Wait for Async<Pin> {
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
        let is_high = self.0.is_high()?;
        self.wait_for(!is_high)
    }
}

struct ActiveLow(Pin);

impl ErrorType for ActiveLow {
    type Error = Infallible;
}

impl OutputPin for ActiveLow {
    fn set_low(&mut self) -> Result<(), Infallible> {
        self.0.set_high()
    }

    fn set_high(&mut self) -> Result<(), Infallible> {
        self.0.set_low()
    }
}

/// A chip, and the driver that has started it.
struct Radio<K: RadioKind> {
    chip: Device,
    driver: LoRa<K, Async<Delay>>,
}

fn sx1276(settings: &[(&str, &str)]) -> Radio<impl RadioKind + use<>> {
    let chip = Device::new("sx1276", BusKind::Spi, settings).unwrap();
    let pins =
        GenericSx127xInterfaceVariant::new(ActiveLow(chip.pin("reset")), Async(chip.pin("dio0")), None, None);
    let config = sx127x::Config { chip: sx127x::Sx1276, tcxo_used: false, tx_boost: true, rx_boost: false };
    Radio::start(sx127x::Sx127x::new(Async(chip.spi()), pins.unwrap(), config), chip)
}

fn sx1262(settings: &[(&str, &str)]) -> Radio<impl RadioKind + use<>> {
    let chip = Device::new("sx1262", BusKind::Spi, settings).unwrap();
    let [dio1, busy] = ["dio1", "busy"].map(|name| Async(chip.pin(name)));
    let pins = GenericSx126xInterfaceVariant::new(ActiveLow(chip.pin("reset")), dio1, busy, None, None);
    let tcxo_ctrl = Some(sx126x::TcxoCtrlVoltage::Ctrl1V8);
    let config = sx126x::Config { chip: sx126x::Sx1262, tcxo_ctrl, use_dcdc: true, rx_boost: true };
    Radio::start(sx126x::Sx126x::new(Async(chip.spi()), pins.unwrap(), config), chip)
}

type Modulation = (SpreadingFactor, Bandwidth, CodingRate);
const USUAL: Modulation = (SpreadingFactor::_8, Bandwidth::_125KHz, CodingRate::_4_5);

impl<K: RadioKind> Radio<K> {
    fn start(kind: K, chip: Device) -> Self {
        Self { driver: run(LoRa::new(kind, false, Async(chip.delay()))).unwrap(), chip }
    }

    /// Returns how long the driver waited for it.
    fn send(&mut self, (factor, bandwidth, rate): Modulation, frequency: u32, packet: &[u8]) -> Duration {
        let modulation = self.driver.create_modulation_params(factor, bandwidth, rate, frequency).unwrap();
        let mut format = self.driver.create_tx_packet_params(8, false, true, false, &modulation).unwrap();
        run(self.driver.prepare_for_tx(&modulation, &mut format, 17, packet)).unwrap();
        let began = self.chip.now();
        run(self.driver.tx()).unwrap();
        self.chip.now() - began
    }

    /// The ground sends `packet`, if there is one, just before the driver listens.
    fn receive(&mut self, mode: RxMode, packet: Option<&[u8]>) -> Result<(Vec<u8>, i16, i16), RadioError> {
        let modulation = self.driver.create_modulation_params(USUAL.0, USUAL.1, USUAL.2, FREQUENCY).unwrap();
        let format = self.driver.create_rx_packet_params(8, false, 255, true, false, &modulation).unwrap();
        run(self.driver.prepare_for_rx(mode, &modulation, &format)).unwrap();
        if let Some(packet) = packet {
            self.chip.send("uplink", packet).unwrap();
        }
        let mut buffer = [0; 255];
        let (length, status) = run(self.driver.rx(&format, &mut buffer))?;
        Ok((buffer[..length.into()].to_vec(), status.rssi, status.snr))
    }

    fn detects_activity(&mut self) -> bool {
        let modulation = self.driver.create_modulation_params(USUAL.0, USUAL.1, USUAL.2, FREQUENCY).unwrap();
        run(self.driver.prepare_for_cad(&modulation)).unwrap();
        run(self.driver.cad(&modulation)).unwrap()
    }

    fn counts(&self) -> [f64; 4] {
        ["sent", "received", "lost", "missed"].map(|name| self.chip.get(&format!("packets.{name}")))
    }

    fn run_from_first_call_to_last(&mut self) {
        let longest: Vec<u8> = (0..255).collect();
        self.send(USUAL, FREQUENCY, b"hello");
        self.send(USUAL, FREQUENCY, &longest);
        assert_eq!(self.chip.take_packets(), [b"hello".to_vec(), longest.clone()]);
        assert_eq!(self.chip.get("tx_power"), 17.0);

        assert_eq!(self.receive(RxMode::Single(20), Some(b"ping")), Ok((b"ping".to_vec(), -110, -5)));
        for packet in [&b"one"[..], &longest, b"three"] {
            assert_eq!(self.receive(RxMode::Continuous, Some(packet)).unwrap().0, packet);
        }
        let listening = self.chip.get("power_draw");
        assert!((0.01..0.05).contains(&listening), "{listening} W");

        assert!(!self.detects_activity());
        self.chip.send("uplink", b"busy").unwrap();
        assert!(self.detects_activity());

        for is_warm in [true, false] {
            run(self.driver.sleep(is_warm)).unwrap();
            assert!(self.chip.get("power_draw") < 1e-5);
            self.chip.wait(ms(100));
            self.send(USUAL, FREQUENCY, b"awake");
            assert_eq!(self.chip.take_packets(), [b"awake"]);
        }
        assert_eq!(self.counts(), [4.0, 4.0, 0.0, 1.0]);
    }

    fn compare_air_times(&mut self) {
        for modulation @ (factor, bandwidth, rate) in [
            (SpreadingFactor::_7, Bandwidth::_500KHz, CodingRate::_4_5),
            (SpreadingFactor::_9, Bandwidth::_125KHz, CodingRate::_4_7),
            (SpreadingFactor::_12, Bandwidth::_125KHz, CodingRate::_4_8),
        ] {
            for length in [1, 12, 51] {
                let theirs = BaseBandModulationParams::new(factor, bandwidth, rate).time_on_air_us(
                    Some(8),
                    true,
                    length,
                );
                let ours = self.send(modulation, FREQUENCY, &vec![0x55; length.into()]).as_micros() as u32;
                // The driver's own transfers take the rest.
                assert!(
                    (theirs..theirs + 300).contains(&ours),
                    "{factor:?}, {length} bytes: {ours} and {theirs} us"
                );
            }
        }
    }

    fn miss_what_it_cannot_hear(&mut self) {
        self.send(USUAL, FREQUENCY + 100_000, b"off tune");
        assert_eq!((self.chip.take_packets().len(), self.counts()), (0, [1.0, 0.0, 1.0, 0.0]));

        self.chip.send("uplink", b"in standby").unwrap();
        self.chip.wait(ms(200));
        self.chip.send("uplink", b"while it sends").unwrap();
        self.send(USUAL, FREQUENCY, &[0; 100]);
        self.chip.send("uplink", &[0; 100]).unwrap();
        // It begins to listen after that packet's preamble, and so gets only the next.
        self.chip.wait(ms(30));
        assert_eq!(self.receive(RxMode::Continuous, Some(b"at last")).unwrap().0, b"at last");
        assert_eq!(self.counts(), [2.0, 1.0, 1.0, 3.0]);
    }
}

#[test]
fn lora_phy_runs_each_chip_from_first_call_to_last() {
    sx1276(SETTINGS).run_from_first_call_to_last();
    let mut radio = sx1262(SETTINGS);
    radio.run_from_first_call_to_last();
    assert_eq!(radio.chip.get("ignored_commands"), 0.0);
}

#[test]
fn air_times_are_those_of_the_crate_lora_modulation() {
    sx1276(SETTINGS).compare_air_times();
    sx1262(SETTINGS).compare_air_times();
}

#[test]
fn a_chip_hears_only_while_it_listens_and_is_heard_only_in_tune() {
    sx1276(SETTINGS).miss_what_it_cannot_hear();
    sx1262(SETTINGS).miss_what_it_cannot_hear();
}

#[test]
fn the_sx1262_times_out_and_ignores_a_driver_that_does_not_wait_for_busy() {
    let mut radio = sx1262(SETTINGS);
    assert_eq!(radio.receive(RxMode::Single(20), None), Err(RadioError::ReceiveTimeout));

    let status = || {
        let mut bytes = [0xC0, 0];
        radio.chip.spi().transfer_in_place(&mut bytes).unwrap();
        bytes[1]
    };
    assert_eq!(status(), 0x22);
    radio.chip.spi().write(&hex("89 7F")).unwrap();
    radio.chip.spi().write(&hex("82 FF FF FF")).unwrap();
    radio.chip.wait(ms(4));
    assert_eq!((status(), radio.chip.get("ignored_commands")), (0x22, 1.0));
    radio.chip.spi().write(&hex("77")).unwrap();
    assert_eq!(status(), 0x28, "an unknown command is a processing error");
}

#[test]
fn the_sx1276_times_out_on_dio1_and_forgets_everything_in_a_reset() {
    let chip = sx1276(SETTINGS).chip;
    let read = |register| {
        let mut bytes = [register, 0];
        chip.spi().transfer_in_place(&mut bytes).unwrap();
        bytes[1]
    };
    chip.spi().write(&hex("91 00")).unwrap();
    chip.spi().write(&hex("81 86")).unwrap();
    // 100 symbols of 1.024 ms.
    chip.wait(ms(102));
    assert_eq!((chip.get("dio1"), read(0x01)), (0.0, 0x86));
    chip.wait(ms(1));
    assert_eq!((chip.get("dio1"), read(0x12), read(0x01)), (1.0, 0x80, 0x81));

    chip.set("reset", 1.0);
    assert_eq!((chip.get("dio1"), read(0x42)), (0.0, 0xFF));
    chip.set("reset", 0.0);
    assert_eq!([0x01, 0x12, 0x42].map(read), [0x09, 0x00, 0x12]);
}
