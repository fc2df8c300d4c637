//! Link layers and frame layouts, apart from any device's behaviour.

pub mod csp;
pub mod nsp;
pub mod nsp_wheel;
pub mod p31u;
pub mod registers;
pub mod slip;
pub mod stim300;
