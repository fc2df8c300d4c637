//! What carries the link: USB serial, or the mailbox if bytes last came from there.

use rp2040_hal::usb::UsbBus;
use usb_device::bus::UsbBusAllocator;
use usb_device::device::{StringDescriptors, UsbDevice, UsbDeviceBuilder, UsbDeviceState, UsbVidPid};
use usbd_serial::{CdcAcmClass, USB_CLASS_CDC};

use crate::{boot, mailbox};

pub const PACKET_LEN: usize = 64;
/// Raspberry Pi's numbers for a plain serial port on an RP2040. The strings tell products apart.
const IDENTITY: UsbVidPid = UsbVidPid(0x2E8A, 0x000A);

pub struct Transport<'a> {
    serial: CdcAcmClass<'a, UsbBus>,
    device: UsbDevice<'a, UsbBus>,
    uses_mailbox: bool,
}

impl<'a> Transport<'a> {
    pub fn new(bus: &'a UsbBusAllocator<UsbBus>) -> Self {
        mailbox::clear();
        let serial = CdcAcmClass::new(bus, PACKET_LEN as u16);
        let names = StringDescriptors::default()
            .manufacturer("flatbridge")
            .product("front end")
            .serial_number(boot::name());
        let builder = UsbDeviceBuilder::new(bus, IDENTITY).device_class(USB_CLASS_CDC).strings(&[names]);
        let device = builder.and_then(|builder| builder.max_packet_size_0(64)).unwrap().build();
        Self { serial, device, uses_mailbox: false }
    }

    pub fn read(&mut self, packet: &mut [u8; PACKET_LEN]) -> usize {
        if let length @ 1.. = mailbox::read(packet) {
            self.uses_mailbox = true;
            return length;
        }
        if !self.device.poll(&mut [&mut self.serial]) {
            return 0;
        }
        let length = self.serial.read_packet(packet).unwrap_or(0);
        self.uses_mailbox &= length == 0;
        length
    }

    /// Sends all of `packet`, or returns false.
    pub fn write(&mut self, packet: &[u8]) -> bool {
        match self.uses_mailbox {
            true => mailbox::write(packet),
            false => {
                self.device.state() == UsbDeviceState::Configured && self.serial.write_packet(packet).is_ok()
            }
        }
    }
}
