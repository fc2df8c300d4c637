//! What the loops of two boards send each other: a header, and then entries to the end. Both are in postcard.
//!
//! It is private to one release, and boards of two releases refuse to join.

use flatbridge_engine::{Endpoint, Layout, MAX_CROSSING, Monitored, PortId, Sample};
use flatbridge_models::{CanFrame, Damage, Direction, SignalId, Time, Wire};
use serde::{Deserialize, Serialize};

/// Room for the edges and the traffic between two packets.
pub const MAX_EVENTS_LEN: usize = 32 << 10;
/// A sample takes at most 20 bytes.
pub const MAX_PACKET_LEN: usize = 4096 + MAX_EVENTS_LEN + 20 * MAX_CROSSING;

/// How time moves, as the lead has decided.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Mode {
    /// By the wall clock.
    #[default]
    Free,
    /// Up to the packet's time, and no further.
    Step,
    /// The same, and then the flight software has its turn.
    Turn,
    /// The sender's run is over.
    End,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Header {
    /// Tells one run of the lead from another.
    pub session: u32,
    pub own: Stamp,
    /// The newest packet that the sender has taken, and the nanoseconds since that came.
    pub echo: Stamp,
    pub held: u64,
    pub mode: Mode,
    /// The time of the sender's latest tick, or from a follower the time that it has reached.
    pub time: Time,
    pub wants_answer: bool,
    /// Whether it only hands the flight software a turn. Nothing new crosses then, since the number of turns at one
    /// instant may depend on a race.
    pub is_bare: bool,
    /// How often the two boards have lost each other.
    pub losses: u64,
    /// The sender's count of traffic, which shows the receiver how much it has missed.
    pub traffic: u64,
    /// From a follower: its clock against the lead's, in seconds.
    pub offset: f64,
    pub uncertainty: f64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Stamp {
    /// Tells one run of the sender from another. It is never zero.
    pub run: u32,
    pub sequence: u64,
    /// When it left: by the bench's clock on the lead, and by the monotonic clock on a follower.
    pub clock: Time,
}

#[derive(Serialize, Deserialize)]
pub enum Entry<'a> {
    Sample(Sample),
    /// A follower asks for a signal that one of its faults waits for.
    Want(SignalId),
    #[serde(borrow)]
    Traffic(Traffic<'a>),
}

#[derive(Serialize, Deserialize)]
pub struct Traffic<'a> {
    pub time: Time,
    pub port: PortId,
    pub direction: Direction,
    pub is_severed: bool,
    #[serde(borrow)]
    pub content: Content<'a>,
}

/// A [`Monitored`] that is read without allocating.
#[derive(Serialize, Deserialize)]
pub enum Content<'a> {
    Bytes { bytes: &'a [u8], is_foreign: bool },
    Can { frame: CanFrame, is_foreign: bool },
    Frame { channel: usize, endpoint: Option<Endpoint>, bytes: &'a [u8], damage: Option<Damage> },
}

impl<'a> From<Monitored<'a>> for Content<'a> {
    fn from(seen: Monitored<'a>) -> Self {
        let is_foreign = matches!(seen, Monitored::Foreign(_));
        match seen {
            Monitored::Wire(wire) | Monitored::Foreign(wire) => match wire {
                Wire::Bytes(bytes) => Self::Bytes { bytes, is_foreign },
                Wire::Can(frame) => Self::Can { frame: frame.clone(), is_foreign },
            },
            Monitored::Frame { channel, endpoint, bytes, damage } => {
                Self::Frame { channel, endpoint, bytes, damage }
            }
        }
    }
}

impl Traffic<'_> {
    /// `None` if it names what this bench does not have.
    pub fn seen(&self, layout: &Layout) -> Option<Monitored<'_>> {
        let on_wire =
            |wire, is_foreign| if is_foreign { Monitored::Foreign(wire) } else { Monitored::Wire(wire) };
        let port = layout.ports.get(self.port)?;
        match self.content {
            Content::Bytes { bytes, is_foreign } => Some(on_wire(Wire::Bytes(bytes), is_foreign)),
            Content::Can { ref frame, is_foreign } => Some(on_wire(Wire::Can(frame), is_foreign)),
            Content::Frame { channel, endpoint, bytes, damage } => {
                let exists =
                    |it: Endpoint| layout.units.get(it.unit).is_some_and(|unit| it.link.0 < unit.links.len());
                (channel < port.channels.len() && endpoint.is_none_or(exists)).then_some(Monitored::Frame {
                    channel,
                    endpoint,
                    bytes,
                    damage,
                })
            }
        }
    }
}

/// Appends `item` if `buffer` has room for it, since growing would allocate.
pub fn put(buffer: &mut Vec<u8>, item: &impl Serialize) -> bool {
    let size = postcard::experimental::serialized_size(item).unwrap_or(usize::MAX);
    let (start, fits) = (buffer.len(), size <= buffer.capacity() - buffer.len());
    if fits {
        buffer.resize(start + size, 0);
        postcard::to_slice(item, &mut buffer[start..]).ok();
    }
    fits
}

/// Returns the header and the entries' bytes.
pub fn split(packet: &[u8]) -> Option<(Header, &[u8])> {
    postcard::take_from_bytes(packet).ok()
}

/// It ends at the first entry that cannot be read.
pub fn entries(mut bytes: &[u8]) -> impl Iterator<Item = Entry<'_>> {
    std::iter::from_fn(move || {
        let entry;
        (entry, bytes) = postcard::take_from_bytes(bytes).ok()?;
        Some(entry)
    })
}
