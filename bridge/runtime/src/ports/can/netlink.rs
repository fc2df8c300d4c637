//! Reading and setting a CAN interface's bit rates.

use std::io;

use flatbridge_models::Bus;
use socketcan::{CanCtrlMode, CanInterface};

/// How long a controller stays bus-off before the kernel restarts it. The default is for ever.
const RESTART_MS: u32 = 100;
/// A controller divides a bit into few steps, so it may miss a sample point by this many thousandths.
const SAMPLE_POINT_STEP: u32 = 35;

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
    sample_points: [u32; 2],
}

pub fn inspect_interface(name: &str, bus: &Bus) -> io::Result<Inspection> {
    let missing = |_| io::Error::new(io::ErrorKind::NotFound, "there is no such network interface");
    let interface = CanInterface::open(name).map_err(missing)?;
    let details = interface.details().map_err(io::Error::other)?;
    let can = details.can;
    // A controller's clock may not divide down to the rate exactly.
    let is_near = |set: Option<u32>, wanted: u32| set.is_some_and(|set| set.abs_diff(wanted) <= wanted / 200);
    let is_fd = can.ctrl_mode.is_some_and(|modes| modes.has_mode(CanCtrlMode::Fd));
    let data_timing = interface.data_bit_timing().ok().flatten().filter(|_| is_fd);
    let data_rate = data_timing.map(|timing| timing.bitrate);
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
        sample_points: [can.bit_timing, data_timing].map(|timing| timing.map_or(0, |it| it.sample_point)),
    })
}

/// Configures the interface if that is needed and permitted. Fails if it stays at the wrong rate, which would disturb
/// the whole bus. The sample points are in thousandths of a bit, and with none the interface keeps its own.
pub fn configure(name: &str, bus: &Bus, sample_points: [Option<u32>; 2]) -> io::Result<()> {
    let found = inspect_interface(name, bus)?;
    let has_timing = |found: &Inspection| {
        let is_met = |(set, wanted): (&u32, Option<u32>)| {
            wanted.is_none_or(|it| it.abs_diff(*set) <= SAMPLE_POINT_STEP)
        };
        found.has_right_rates
            && (!found.is_controller || found.sample_points.iter().zip(sample_points).all(is_met))
    };
    let needs_timing = !has_timing(&found);
    // gs_usb cannot restart by itself, and a running interface is not taken down again just to find that out.
    let is_left_alone = found.is_up && driver_of(name) == "gs_usb";
    let needs_restart = !found.restarts_by_itself && !is_left_alone;
    let apply = || -> socketcan::Result<()> {
        let interface = CanInterface::open(name)?;
        if needs_timing || needs_restart {
            interface.bring_down()?;
        }
        if needs_timing {
            let timing = |bitrate, point: Option<u32>| socketcan::nl::CanBitTiming {
                bitrate,
                sample_point: point.unwrap_or(0),
                ..Default::default()
            };
            interface.set_can_params(&socketcan::InterfaceCanParams {
                bit_timing: Some(timing(bus.bit_rate, sample_points[0])),
                data_bit_timing: bus.data_bit_rate.map(|rate| timing(rate, sample_points[1])),
                ctrl_mode: Some(socketcan::nl::CanCtrlModes::from_mode(
                    CanCtrlMode::Fd,
                    bus.data_bit_rate.is_some(),
                )),
                ..Default::default()
            })?;
        }
        if needs_restart {
            interface.set_restart_ms(RESTART_MS).ok();
        }
        if needs_timing || needs_restart || !found.is_up { interface.bring_up() } else { Ok(()) }
    };
    let outcome = apply();
    if outcome.is_err() && found.is_up {
        CanInterface::open(name).and_then(|interface| interface.bring_up()).ok();
    }
    let now = inspect_interface(name, bus)?;
    match outcome {
        _ if now.is_up && has_timing(&now) => Ok(()),
        Ok(()) if sample_points == [None; 2] => Ok(()),
        Err(error) if !now.is_up || !now.has_right_rates => Err(io::Error::other(format!(
            "it is down or at another bit rate, and setting it failed ({error}); run: {}",
            now.remedy
        ))),
        _ => Err(io::Error::other(format!(
            "it samples at {} % of a bit, and the port's sample points could not be set; choose ones that its clock \
             can make, or set them with `ip link`",
            f64::from(now.sample_points[0]) / 10.0
        ))),
    }
}

fn driver_of(interface: &str) -> std::ffi::OsString {
    let driver = std::fs::read_link(format!("/sys/class/net/{interface}/device/driver")).unwrap_or_default();
    driver.file_name().unwrap_or_default().into()
}
