//! How the control threads of a testbed's boards reach each other. The loops' own link is in the runtime.
//!
//! ```text
//! lead's bridge ─ flatbridge-zenoh ═══ Zenoh ═══ flatbridge-zenoh ─ follower's bridge
//! ```

mod joining;
mod message;
mod network;

pub use joining::{Follower, Invitation};
pub use message::{Message, Request, Survey};
#[cfg(feature = "fuzzing")]
pub use network::parse_line;
pub use network::{Incoming, Network, Outgoing};
