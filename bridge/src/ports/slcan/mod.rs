//! CAN as slcan text on a serial line.

mod codec;
mod virtual_adapter;

pub use virtual_adapter::VirtualAdapter;
