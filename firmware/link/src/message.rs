//! What the two ends say to each other. A variant is known by its place, so a new one goes last.
//!
//! Times are microseconds of the front end's clock, which wraps around every 71 minutes.

use serde::{Deserialize, Serialize};

use crate::plan::{Node, Plan};

/// The front end pings this often, in microseconds.
pub const PING_INTERVAL: u32 = 5_000;
/// It releases every pin once it has heard nothing for this long.
pub const LINK_TIMEOUT: u32 = 100_000;
/// It stretches an I2C clock for no longer than this while it waits for an answer. SMBus allows 25 ms.
pub const ANSWER_TIMEOUT: u32 = 20_000;
/// The bytes that the bridge offers for an I2C read at a time.
pub const READ_AHEAD_LEN: usize = 256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ToFrontEnd<'a> {
    /// Begins the frame's session, with every pin released. This and the next two are not numbered.
    Open,
    Close,
    Pong(u8),
    I2cTable {
        bus: u8,
        table: I2cTable,
    },
    /// The answer to an [`I2cEvent::Ask`]: an acknowledgement or not, after a further stretch, and the first bytes of a read.
    I2cAnswer {
        bus: u8,
        ask: u8,
        is_acknowledged: bool,
        stretch: u32,
        bytes: &'a [u8],
    },
    /// More of the [`READ_AHEAD_LEN`] bytes.
    I2cMore {
        bus: u8,
        ask: u8,
        bytes: &'a [u8],
    },
    /// Puts a line's pin into use. The front end reports the levels of those that are watched.
    Line {
        pin: u8,
        pull: Pull,
        is_watched: bool,
    },
    /// Drives a line now, and cancels its timed edges.
    Drive {
        pin: u8,
        drive: Drive,
    },
    Edge {
        pin: u8,
        drive: Drive,
        at: u32,
    },
    /// These two come once in a session, before the first `SpiPins`.
    SpiNode {
        index: u8,
        node: Node,
    },
    SpiPlan {
        select: u8,
        plan: Plan,
    },
    SpiPins {
        mode: u8,
        miso: Miso,
    },
    /// A part of the next commit.
    SpiPatches(&'a [u8]),
    /// Applies the patches between transfers. They allow for this many transfers that changed a unit. `busy` has a bit
    /// for each chip select whose busy line is to be held in any case.
    SpiCommit {
        changes: u16,
        busy: u8,
    },
    /// From now on reads at this address are answered from the [page](crate::cells) that begins at this cell.
    I2cPage {
        bus: u8,
        address: u8,
        cell: u16,
    },
    /// They take effect between reads. No more come until [`I2cEvent::Patched`] has said so.
    I2cCells {
        bus: u8,
        patches: &'a [u8],
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(clippy::large_enum_variant, reason = "neither end may allocate")]
pub enum FromFrontEnd<'a> {
    /// The frame's session is not open. This and the next two are not numbered.
    Closed(Closure),
    Ping(u8),
    /// When a ping left and when its pong came, and what has gone wrong since the link opened.
    Status {
        ping: u8,
        sent_at: u32,
        answered_at: u32,
        counts: Counts,
    },
    I2c {
        bus: u8,
        events: I2cEvents,
    },
    /// A bit for each watched pin that is high.
    Levels {
        at: u32,
        levels: u32,
    },
    /// What the SPI pins carried. `select` begins a transfer. There are two bytes for each on the wires, which [`unweave`]
    /// parts, and the last came `run` times more.
    Spi {
        select: Option<u8>,
        woven: &'a [u8],
        run: u16,
        end: SpiEnd,
    },
    /// The last message, which was a whole transfer, came so many times more.
    SpiAgain(u16),
    SpiCommitted,
}

impl FromFrontEnd<'_> {
    /// The same message, unless it borrows from its frame.
    pub fn without_spi(self) -> Option<FromFrontEnd<'static>> {
        Some(match self {
            Self::Closed(closure) => FromFrontEnd::Closed(closure),
            Self::Ping(ping) => FromFrontEnd::Ping(ping),
            Self::Status { ping, sent_at, answered_at, counts } => {
                FromFrontEnd::Status { ping, sent_at, answered_at, counts }
            }
            Self::I2c { bus, events } => FromFrontEnd::I2c { bus, events },
            Self::Levels { at, levels } => FromFrontEnd::Levels { at, levels },
            Self::Spi { .. } | Self::SpiAgain(_) | Self::SpiCommitted => return None,
        })
    }
}

/// The most bytes of a transfer in one message, apart from its run.
pub const SPI_PIECE_LEN: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum SpiEnd {
    GoesOn,
    /// The last byte ended a wait.
    EndsWait,
    Deselected,
    /// It was deselected in mid-byte, or came too fast to be sure of.
    Broken,
    /// Transfers came faster than the link could carry them, and some were lost.
    Overflow,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Miso {
    /// All of the bus's pins are.
    Released,
    Answering,
    StuckLow,
    StuckHigh,
}

/// MOSI's byte and MISO's, from two bytes in which their bits alternate.
pub fn unweave(woven: [u8; 2]) -> [u8; 2] {
    [0, 1].map(|lane| {
        let bits = u16::from_le_bytes(woven) >> lane & 0x5555;
        let pairs = (bits | bits >> 1) & 0x3333;
        let nibbles = (pairs | pairs >> 2) & 0x0F0F;
        (nibbles | nibbles >> 4) as u8
    })
}

/// Why the front end has no session.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Closure {
    PowerUp,
    Watchdog,
    Crash,
    LinkTimeout,
    Asked,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub spoiled_frames: u32,
    /// Transactions, edges and levels that found a queue full.
    pub overflows: u32,
    /// Timed edges that came after their time.
    pub late_edges: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Drive {
    Low,
    High,
    Released,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Pull {
    None,
    Up,
    Down,
}

/// A set of 7-bit addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Addresses([u8; 16]);

impl Addresses {
    pub const NONE: Self = Self([0; 16]);

    pub fn has(&self, address: u8) -> bool {
        self.0[usize::from(address & 0x7F) / 8] >> (address % 8) & 1 == 1
    }
}

impl From<u128> for Addresses {
    fn from(bits: u128) -> Self {
        Self(bits.to_le_bytes())
    }
}

/// How the front end acknowledges on one bus.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct I2cTable {
    /// If not, the bus's pins are released.
    pub is_active: bool,
    pub present: Addresses,
    /// For these it asks the bridge first: about the address, and about each byte that is written.
    pub ask_address: Addresses,
    pub ask_bytes: Addresses,
    /// A write to one of the `switches` can make the `switched` come and go. The front end then asks about those, until
    /// it has a table whose `switch_writes` counts that write.
    pub switches: Addresses,
    pub switched: Addresses,
    pub switch_writes: u16,
    pub stuck_sda: Option<StuckSda>,
}

impl I2cTable {
    pub const INACTIVE: Self = Self {
        is_active: false,
        present: Addresses::NONE,
        ask_address: Addresses::NONE,
        ask_bytes: Addresses::NONE,
        switches: Addresses::NONE,
        switched: Addresses::NONE,
        switch_writes: 0,
        stuck_sda: None,
    };
}

/// SDA is to be held low, from when the bus is next idle.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StuckSda {
    /// It tells a new fault from a table that was already on its way when the last was clocked free.
    pub serial: u8,
    /// The clock pulses that free it, if any do.
    pub pulses: Option<u16>,
}

pub type I2cEvents = heapless::Vec<I2cEvent, 64>;

/// What happened on a bus. Transfers that another target answers are left out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum I2cEvent {
    /// A start or a repeated start, and the address.
    Start {
        address: u8,
        is_read: bool,
    },
    Written(u8),
    /// The clock is held until this is answered. On a read it asks for bytes too.
    Ask(u8),
    /// The address, or the last byte written, was not acknowledged.
    Nack,
    /// So many bytes of the latest answer went out.
    Read(u16),
    Stop,
    /// The answer took too long, or the controller stopped clocking. The front end let go of the bus.
    GaveUp,
    /// SDA is being held low, and has had so many more clock pulses.
    Stuck {
        pulses: u16,
    },
    /// A byte of a read came from a page.
    Sent(u8),
    Patched,
}
