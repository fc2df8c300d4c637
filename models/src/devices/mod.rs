//! One file per device, named as in bench files.

pub mod coil;
pub mod cold_gas;
pub mod nsp_wheel;
pub mod p31u;
pub mod rm3100;
pub mod stim300;
pub mod timing_source;
