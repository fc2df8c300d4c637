//! One file per device, named as in bench files.

pub mod nsp_wheel;
pub mod p31u;
pub mod rm3100;
pub mod stim300;
pub mod timing_source;
