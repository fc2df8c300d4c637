//! Network management: a node's states, and the commands that change them.

/// Each state's name, its code in the heartbeat, and the command that leads to it.
pub const NETWORK_STATES: [(&str, u8, u8); 3] =
    [("pre-operational", 0x7F, 0x80), ("operational", 0x05, 0x01), ("stopped", 0x04, 0x02)];
/// Indices into [`NETWORK_STATES`].
pub const OPERATIONAL: u32 = 1;
pub const STOPPED: u32 = 2;

pub const RESET_NODE: u8 = 0x81;
pub const RESET_COMMUNICATION: u8 = 0x82;

/// The state that a command leads to.
pub fn state_after(command: u8) -> Option<u32> {
    NETWORK_STATES.iter().position(|state| state.2 == command).map(|state| state as u32)
}

pub fn heartbeat_code(state: u32) -> u8 {
    NETWORK_STATES.get(state as usize).map_or(0, |state| state.1)
}
