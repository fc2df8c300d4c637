//! The physical truth that sensors read and actuators drive. docs/plant.md defines its frames.

mod body;
pub mod calendar;
pub mod earth;
mod elements;
pub mod face;
pub mod ground_station;
mod igrf;
pub mod light;
mod orbit;
pub mod spacecraft;
mod sun;
mod surroundings;
pub mod thermal;
mod tle;

/// The step period of the models of light and heat.
const SLOW_STEP: core::time::Duration = core::time::Duration::from_millis(100);
