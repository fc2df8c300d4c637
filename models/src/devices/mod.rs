//! One file or folder for each device, and the parts that several share.

pub mod ads1115;
pub mod canopen_wheel;
pub mod coil;
pub mod cold_gas;
pub mod flight_computer;
pub mod imtq;
pub mod ina226;
pub mod load_switch;
mod nsp_memory;
pub mod nsp_wheel;
pub mod p31u;
pub mod propulsion_terminal;
pub mod radio;
pub mod rm3100;
mod rotor;
pub mod sd_card;
pub mod st16;
pub mod stim300;
pub mod sun_sensor;
pub mod tap;
pub mod timing_source;
mod torquers;
pub mod ublox_gnss;
pub mod w25q32;
