//! The secret that a client on another machine must show.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

const MIN_TOKEN_LEN: usize = 16;
/// The size of a token once it is padded with zeros. There is always at least one zero.
pub const TOKEN_BYTES: usize = 72;

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("cannot use the token in {}: {cause}", .path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error(
        "cannot use the token in {}: it must be {MIN_TOKEN_LEN} to {} characters; try `openssl rand -hex 16`",
        .path.display(),
        TOKEN_BYTES - 1
    )]
    WrongLength { path: PathBuf },
}

pub struct Token([u8; TOKEN_BYTES]);

impl Token {
    pub fn read(path: &Path) -> Result<Self, TokenError> {
        let text = File::open(path)
            .and_then(|file| io::read_to_string(file.take(1024)))
            .map_err(|cause| TokenError::Unreadable { path: path.into(), cause })?;
        Self::new(text.trim_start_matches('\u{feff}').trim().as_bytes())
            .ok_or_else(|| TokenError::WrongLength { path: path.into() })
    }

    pub fn new(word: &[u8]) -> Option<Self> {
        (MIN_TOKEN_LEN..TOKEN_BYTES)
            .contains(&word.len())
            .then(|| Self(std::array::from_fn(|place| word.get(place).copied().unwrap_or(0))))
    }

    /// Compares in constant time, so that timing does not reveal how much of a guess was right.
    pub fn admits(&self, offered: &[u8]) -> bool {
        let padded = offered.iter().chain(&[0; TOKEN_BYTES]);
        offered.len() <= TOKEN_BYTES && self.0.iter().zip(padded).fold(0, |all, (a, b)| all | (a ^ b)) == 0
    }
}
