//! One file per device, named as in bench files.

pub mod nsp_wheel;
pub mod p31u;
pub mod stim300;
