//! Reading and setting a CAN interface's bit rates.

use std::io;

use flatbridge_models::Bus;
use socketcan::{CanCtrlMode, CanInterface};

/// How long a controller stays bus-off before the kernel restarts it. The default is for ever.
const RESTART_MS: u32 = 100;

/// How an interface's settings compare with what a port needs.
pub struct Inspection {
    pub is_up: bool,
    /// Whether its bit rates, if it has any, are the port's.
    pub has_right_rates: bool,
    pub restarts_by_itself: bool,
    /// The shell commands that configure the interface correctly.
    pub remedy: String,
    /// False for a virtual interface, which has no rates to set.
    is_controller: bool,
}

pub fn inspect_interface(name: &str, bus: &Bus) -> io::Result<Inspection> {
    let missing = |_| io::Error::new(io::ErrorKind::NotFound, "there is no such network interface");
    let interface = CanInterface::open(name).map_err(missing)?;
    let details = interface.details().map_err(io::Error::other)?;
    let can = details.can;
    // A controller's clock may not divide down to the rate exactly.
    let is_near = |set: Option<u32>, wanted: u32| set.is_some_and(|set| set.abs_diff(wanted) <= wanted / 200);
    let is_fd = can.ctrl_mode.is_some_and(|modes| modes.has_mode(CanCtrlMode::Fd));
    let data_rate = interface.data_bit_timing().ok().flatten().map(|timing| timing.bitrate).filter(|_| is_fd);
    let is_controller = can.bit_timing_const.is_some();

    let fd = bus.data_bit_rate.map(|rate| format!(" dbitrate {rate} fd on")).unwrap_or_default();
    let settings = format!(
        "sudo ip link set {name} down; sudo ip link set {name} type can restart-ms {RESTART_MS}; \
         sudo ip link set {name} up type can bitrate {}{fd}",
        bus.bit_rate
    );
    Ok(Inspection {
        is_up: details.is_up,
        has_right_rates: !is_controller
            || (is_near(can.bit_timing.map(|timing| timing.bitrate), bus.bit_rate)
                && bus.data_bit_rate.is_none_or(|rate| is_near(data_rate, rate))),
        restarts_by_itself: !is_controller || can.restart_ms.is_some_and(|delay| delay > 0),
        remedy: if is_controller { settings } else { format!("sudo ip link set {name} up") },
        is_controller,
    })
}

/// Configures the interface if that is needed and permitted. Fails if it stays at the wrong rate, which would disturb
/// the whole bus.
pub fn configure(name: &str, bus: &Bus) -> io::Result<()> {
    let found = inspect_interface(name, bus)?;
    let needs_settings = found.is_controller && !(found.has_right_rates && found.restarts_by_itself);
    let apply = || -> socketcan::Result<()> {
        let interface = CanInterface::open(name)?;
        if needs_settings {
            interface.bring_down()?;
            let timing = |bitrate| socketcan::nl::CanBitTiming { bitrate, ..Default::default() };
            interface.set_can_params(&socketcan::InterfaceCanParams {
                bit_timing: Some(timing(bus.bit_rate)),
                data_bit_timing: bus.data_bit_rate.map(timing),
                ctrl_mode: Some(socketcan::nl::CanCtrlModes::from_mode(
                    CanCtrlMode::Fd,
                    bus.data_bit_rate.is_some(),
                )),
                ..Default::default()
            })?;
            // Some drivers, such as gs_usb, refuse this.
            interface.set_restart_ms(RESTART_MS).ok();
        }
        if needs_settings || !found.is_up { interface.bring_up() } else { Ok(()) }
    };
    let Err(error) = apply() else { return Ok(()) };
    if found.is_up {
        CanInterface::open(name).and_then(|interface| interface.bring_up()).ok();
    }
    match inspect_interface(name, bus)? {
        Inspection { is_up: true, has_right_rates: true, .. } => Ok(()),
        Inspection { remedy, .. } => Err(io::Error::other(format!(
            "it is down or at another bit rate, and setting it failed ({error}); run: {remedy}"
        ))),
    }
}
