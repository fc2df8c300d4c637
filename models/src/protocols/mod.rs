//! Link layers and frame layouts, apart from any device's behaviour.

pub mod air;
pub mod canopen;
pub mod clocked;
pub mod csp;
pub mod imtq;
pub mod mil1553;
pub mod nmea;
pub mod nsp;
pub mod nsp_wheel;
pub mod p31u;
pub mod pci;
pub(crate) mod raw;
pub mod slip;
pub mod st16;
pub mod stim300;
pub mod ubx;

use crate::{Direction, Vocabulary};

/// Adds what one product's decoder can give to the vocabulary of the protocol that carries it.
pub type Declare = fn(Direction, &mut Vocabulary);
