//! The physical truth that sensors read and actuators drive.

pub mod rigid_body;
