//! The space packets, after CCSDS 133.0-B. All share one APID, and a `kind` tells them apart.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use flatbridge_engine::{Layout, View};
use flatbridge_models::{SignalId, SignalKind, Time};

use super::GroundConfig;
use crate::token::{TOKEN_BYTES, Token};

/// APID 2047 is reserved for idle packets.
pub const MAX_APID: u16 = 2046;
pub const TEXT_BYTES: usize = 200;
pub const OUTCOME_KIND: u16 = 0;
/// The most values in a packet. At eight bytes each, they still fit in one Ethernet frame.
const MAX_VALUES: usize = 160;
const HEADER: usize = 6;
const IS_COMMAND: u16 = 0x1000;
const UNSEGMENTED: u16 = 0xC000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Done,
    Failed,
    Malformed,
    Denied,
}

impl Outcome {
    pub const NAMES: [&str; 4] = ["done", "failed", "malformed", "denied"];
}

/// The signals of each kind of packet, from kind 1 on. A packet holds those of one unit.
pub fn groups(layout: &Layout, signals: &[SignalId]) -> Vec<(String, Vec<SignalId>)> {
    let owner = |id: &SignalId| layout.signals[id.0].name.split('.').next().unwrap_or_default();
    let of_units = signals.chunk_by(|one, next| owner(one) == owner(next));
    of_units
        .flat_map(|signals| signals.chunks(MAX_VALUES))
        .map(|signals| (owner(&signals[0]).into(), signals.into()))
        .collect()
}

pub struct Packer {
    layout: Arc<Layout>,
    groups: Vec<(String, Vec<SignalId>)>,
    apid: u16,
    sequence: AtomicU16,
}

impl Packer {
    pub fn new(layout: &Arc<Layout>, config: &GroundConfig) -> Self {
        Self {
            groups: groups(layout, &config.signals),
            layout: layout.clone(),
            apid: config.apid,
            sequence: 0.into(),
        }
    }

    fn packet(&self, kind: u16, time: Time, fields: &[u8]) -> Vec<u8> {
        let data = [&kind.to_be_bytes()[..], &time.seconds().to_be_bytes(), fields].concat();
        let header =
            [self.apid, UNSEGMENTED | self.sequence.fetch_add(1, Ordering::Relaxed), data.len() as u16 - 1];
        [header.map(u16::to_be_bytes).as_flattened(), &data].concat()
    }

    pub fn telemetry(&self, view: &View) -> impl Iterator<Item = Vec<u8>> {
        (1..).zip(&self.groups).map(|(kind, (_, signals))| {
            let mut fields = Vec::new();
            for (value, spec) in signals.iter().map(|id| (view.truth[id.0], &self.layout.signals[id.0])) {
                match spec.kind {
                    SignalKind::Bool | SignalKind::Choice(_) => fields.push(value as u8),
                    SignalKind::Integer => fields.extend((value as i64).to_be_bytes()),
                    _ => fields.extend(value.to_be_bytes()),
                }
            }
            self.packet(kind, view.now, &fields)
        })
    }

    pub fn outcome(&self, time: Time, command: u16, outcome: Outcome, text: &str) -> Vec<u8> {
        let mut text = text.as_bytes()[..text.floor_char_boundary(TEXT_BYTES - 1)].to_vec();
        text.resize(TEXT_BYTES, 0);
        self.packet(OUTCOME_KIND, time, &[&command.to_be_bytes()[..], &[outcome as u8], &text].concat())
    }
}

#[derive(Debug, thiserror::Error)]
pub enum TelecommandError {
    #[error("its length is wrong, or it is a segment")]
    Incomplete,
    #[error("its token is wrong")]
    WrongToken,
    #[error("it holds no line of text")]
    NoText,
}

impl TelecommandError {
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Incomplete | Self::NoText => Outcome::Malformed,
            Self::WrongToken => Outcome::Denied,
        }
    }
}

pub struct Telecommand<'a> {
    pub sequence: u16,
    is_whole: bool,
    data: &'a [u8],
}

impl<'a> Telecommand<'a> {
    /// `None` if it is not a command with this APID.
    pub fn parse(datagram: &'a [u8], apid: u16) -> Option<Self> {
        let (header, data) = datagram.split_first_chunk::<HEADER>()?;
        let [identity, sequence, length] =
            [0, 2, 4].map(|at| u16::from_be_bytes([header[at], header[at + 1]]));
        let is_whole = sequence & UNSEGMENTED == UNSEGMENTED && usize::from(length) + 1 == data.len();
        (identity == IS_COMMAND | apid).then_some(Self { sequence: sequence & !UNSEGMENTED, is_whole, data })
    }

    pub fn line(&self, token: Option<&Token>) -> Result<&'a str, TelecommandError> {
        let mut data = Some(self.data).filter(|_| self.is_whole).ok_or(TelecommandError::Incomplete)?;
        if let Some(token) = token {
            data.split_off(..TOKEN_BYTES)
                .filter(|given| token.admits(given))
                .ok_or(TelecommandError::WrongToken)?;
        }
        let line =
            data.split(|&byte| byte == 0).next().and_then(|line| str::from_utf8(line).ok()).map(str::trim);
        line.filter(|line| !line.is_empty()).ok_or(TelecommandError::NoText)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn nothing_gets_past_the_token(length in 0u8..120, data in prop::collection::vec(any::<u8>(), 0..120)) {
            let datagram = [&[0x17, 0xD0, 0xC0, 0x01, 0, length], &data[..]].concat();
            let command = Telecommand::parse(&datagram, 2000).unwrap();
            prop_assert!(command.line(Token::new(&[7; 16]).as_ref()).is_err());
            prop_assert!(command.line(None).is_err() || usize::from(length) + 1 == data.len());
        }
    }
}
