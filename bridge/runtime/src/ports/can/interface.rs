//! CAN on a Linux network interface.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use flatbridge_engine::BusState;
use flatbridge_models::{Bus, CanFrame};
use libc::{CAN_EFF_FLAG, CAN_EFF_MASK, CAN_ERR_FLAG, CAN_RTR_FLAG, CANFD_BRS};
use rustix::io::Errno;
use socketcan::{CanFdSocket, Socket, SocketOptions};

use super::{Transceiver, netlink};
use crate::ports::{FRAME_BUDGET, Health, Inbox, Lost, PollSet, Watched};

/// The sizes of the kernel's `can_frame` and `canfd_frame`.
const CLASSIC_SIZE: usize = 16;
const FD_SIZE: usize = 72;

pub struct Interface(Watched<OwnedFd>);

impl Interface {
    pub fn open(name: &str, bus: &Bus, sample_points: [Option<u32>; 2]) -> io::Result<Self> {
        netlink::configure(name, bus, sample_points)?;
        let socket = CanFdSocket::open(name).map_err(io::Error::other)?;
        socket.set_nonblocking(true)?;
        socket.set_error_filter_accept_all()?;
        // The kernel retries an unacknowledged frame for ever. Keep its queue minimal, and expire the rest in ours.
        rustix::net::sockopt::set_socket_send_buffer_size(&socket, 0)?;
        Ok(Self(Watched::new(socket.as_fd().try_clone_to_owned()?)))
    }
}

fn enter(state: BusState, health: &mut Health) {
    if std::mem::replace(&mut health.state, state) != state {
        health.bus_offs += u64::from(state == BusState::BusOff);
        health.link_downs += u64::from(state == BusState::Down);
    }
}

/// The state that an error frame announces, if any.
fn announced_state(class: u32, data: &[u8]) -> Option<BusState> {
    let controller = if class & libc::CAN_ERR_CRTL == 0 { 0 } else { i32::from(*data.get(1)?) };
    [
        (class & libc::CAN_ERR_BUSOFF != 0, BusState::BusOff),
        (
            controller & (libc::CAN_ERR_CRTL_RX_PASSIVE | libc::CAN_ERR_CRTL_TX_PASSIVE) != 0,
            BusState::Passive,
        ),
        (
            controller & (libc::CAN_ERR_CRTL_RX_WARNING | libc::CAN_ERR_CRTL_TX_WARNING) != 0,
            BusState::Warning,
        ),
        (
            controller & libc::CAN_ERR_CRTL_ACTIVE != 0 || class & libc::CAN_ERR_RESTARTED != 0,
            BusState::Active,
        ),
    ]
    .into_iter()
    .find_map(|(holds, state)| holds.then_some(state))
}

fn parse(raw: &[u8], health: &mut Health) -> Option<CanFrame> {
    let &[a, b, c, d, length, flags, _, _, ref data @ ..] = raw else { return None };
    let (id, fd) = (u32::from_ne_bytes([a, b, c, d]), raw.len() == FD_SIZE);
    if id & CAN_ERR_FLAG != 0 {
        health.errors += 1;
        enter(announced_state(id, data)?, health);
        return None;
    }
    if matches!(health.state, BusState::Down | BusState::BusOff) {
        enter(BusState::Active, health);
    }
    Some(CanFrame {
        id: id & CAN_EFF_MASK,
        extended: id & CAN_EFF_FLAG != 0,
        remote: id & CAN_RTR_FLAG != 0,
        fd,
        fast_data: fd && flags & CANFD_BRS as u8 != 0,
        data: data.get(..length.into())?.try_into().ok()?,
    })
}

fn format(frame: &CanFrame) -> heapless::Vec<u8, FD_SIZE> {
    let flag = |is_set, flag| if is_set { flag } else { 0 };
    let id = frame.id | flag(frame.extended, CAN_EFF_FLAG) | flag(frame.remote, CAN_RTR_FLAG);
    let head = [frame.data.len() as u8, flag(frame.fast_data, CANFD_BRS as u32) as u8, 0, 0];
    let bytes = id.to_ne_bytes().into_iter().chain(head).chain(frame.data.iter().copied());
    bytes.chain(std::iter::repeat(0)).take(if frame.fd { FD_SIZE } else { CLASSIC_SIZE }).collect()
}

impl Transceiver for Interface {
    fn register(&self, wants_input: bool, poll_set: &mut PollSet) {
        poll_set.add(&self.0, wants_input, false);
    }

    fn receive(&mut self, inbox: Option<&mut Inbox>, health: &mut Health) -> Result<(), Lost> {
        let Some(inbox) = inbox else { return Ok(()) };
        let mut raw = [0; FD_SIZE];
        for _ in 0..FRAME_BUDGET {
            match rustix::io::read(&self.0, &mut raw) {
                Ok(size) => inbox.frames.extend(parse(&raw[..size], health)),
                Err(Errno::AGAIN | Errno::INTR) => break,
                // The socket stays bound, and works again when the link is up.
                Err(Errno::NETDOWN) => enter(BusState::Down, health),
                Err(errno) => return Err(errno),
            }
        }
        Ok(())
    }

    fn send(&mut self, frame: &CanFrame, health: &mut Health) -> Result<bool, Lost> {
        if health.state == BusState::BusOff {
            return Ok(false);
        }
        match rustix::io::write(&self.0, &format(frame)) {
            Ok(_) if health.state == BusState::Down => enter(BusState::Active, health),
            Ok(_) => {}
            Err(Errno::AGAIN | Errno::NOBUFS | Errno::INTR) => return Ok(false),
            Err(errno @ (Errno::NETDOWN | Errno::INVAL)) => {
                // EINVAL means an FD frame on a classic controller.
                enter(if errno == Errno::NETDOWN { BusState::Down } else { health.state }, health);
                health.dropped += 1;
            }
            Err(errno) => return Err(errno),
        }
        Ok(true)
    }
}

/// Failures that no emulated controller produces, fed in as the kernel would deliver them.
#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixDatagram;
    use std::time::Duration;

    use flatbridge_models::{Time, Wire};

    use super::*;
    use crate::ports::Driver;
    use crate::ports::can::{MAX_QUEUED, Queued};

    struct Port {
        driver: Queued<Interface>,
        kernel: UnixDatagram,
        health: Health,
    }

    impl Port {
        fn new() -> Self {
            let (ours, kernel) = UnixDatagram::pair().unwrap();
            ours.set_nonblocking(true).unwrap();
            kernel.set_nonblocking(true).unwrap();
            rustix::net::sockopt::set_socket_send_buffer_size(&ours, 0).unwrap();
            Self {
                driver: Queued::new(Interface(Watched::new(ours.into())), Duration::from_millis(100)),
                kernel,
                health: Health::default(),
            }
        }

        fn service(&mut self, milliseconds: u64) {
            let mut inbox = Inbox::default();
            self.driver.service(Some(&mut inbox), Time(milliseconds * 1_000_000), &mut self.health).unwrap();
            assert!(!inbox.has_traffic());
        }

        /// The numbers are those of linux/can/error.h.
        fn error_frame(&mut self, class: u32, controller: u8, milliseconds: u64) -> BusState {
            self.kernel
                .send(
                    &[
                        &(0x2000_0000 | class).to_ne_bytes()[..],
                        &[8, 0, 0, 0, 0, controller, 0, 0, 0, 0, 0, 0],
                    ]
                    .concat(),
                )
                .unwrap();
            self.service(milliseconds);
            self.health.state
        }

        fn transmit(&mut self, id: u32, milliseconds: u64) {
            let frame = CanFrame { id, ..CanFrame::default() };
            self.driver
                .transmit(Wire::Can(&frame), Time(milliseconds * 1_000_000), &mut self.health)
                .unwrap();
        }

        fn sent(&mut self) -> Vec<u32> {
            let mut id = [0; 4];
            std::iter::from_fn(|| self.kernel.recv(&mut id).ok().map(|_| u32::from_ne_bytes(id))).collect()
        }
    }

    #[test]
    fn error_frames_are_counted_and_set_the_state() {
        let mut port = Port::new();
        assert_eq!(port.error_frame(0x20, 0, 0), BusState::Active);
        assert_eq!(port.error_frame(0x04, 0x08, 0), BusState::Warning);
        assert_eq!(port.error_frame(0x04, 0x10, 0), BusState::Passive);
        assert_eq!(port.error_frame(0x88, 0x40, 0), BusState::Passive);
        assert_eq!(port.error_frame(0x04, 0x40, 0), BusState::Active);
        assert_eq!(port.health.errors, 5);
    }

    #[test]
    fn after_bus_off_only_fresh_frames_go_out() {
        let mut port = Port::new();
        assert_eq!(port.error_frame(0x40, 0, 0), BusState::BusOff);
        port.transmit(1, 10);
        port.transmit(2, 90);
        assert_eq!(port.sent(), [0; 0]);
        assert_eq!(port.error_frame(0x100, 0, 120), BusState::Active);
        assert_eq!((port.sent(), port.health.stale, port.health.bus_offs), (vec![2], 1, 1));
        assert_eq!(port.driver.deadline(), None);
    }

    #[test]
    fn a_burst_past_the_kernels_queue_arrives_whole_and_in_order() {
        let (mut port, mut sent) = (Port::new(), Vec::new());
        for id in 0..200 {
            port.transmit(id, 0);
        }
        while port.driver.deadline().is_some() {
            sent.extend(port.sent());
            port.service(1);
        }
        sent.extend(port.sent());
        assert_eq!((sent, port.health.queue_full), ((0..200).collect(), 1));
    }

    #[test]
    fn when_nobody_acknowledges_every_frame_is_accounted_for() {
        let mut port = Port::new();
        for id in 0..1000 {
            port.transmit(id, 0);
        }
        port.service(101);
        assert_eq!(port.health.stale, MAX_QUEUED as u64);
        assert_eq!(port.sent().len() as u64 + port.health.stale + port.health.dropped, 1000);
    }
}
