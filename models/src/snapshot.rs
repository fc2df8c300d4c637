//! Saving state into a buffer that already exists.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::schema::Schema;

/// Why a snapshot could not be written or read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SnapshotError {
    /// The buffer is too small.
    NoRoom,
    /// The bytes are not a snapshot of this bench.
    Mismatch,
}

/// State that can be saved and put back. Every serde type has it.
///
/// Both calls return the rest of the buffer, so that snapshots chain.
pub trait Snapshot {
    /// Writes to the front of `buffer`, without allocating.
    fn save<'a>(&self, buffer: &'a mut [u8]) -> Result<&'a mut [u8], SnapshotError>;

    /// Reads from the front of `bytes`.
    fn restore<'a>(&mut self, bytes: &'a [u8]) -> Result<&'a [u8], SnapshotError>;

    /// The layout of the saved bytes. Without one, they can be restored only by the same version of the model.
    fn schema(&self) -> Option<Schema> {
        None
    }
}

impl<T: Serialize + DeserializeOwned> Snapshot for T {
    fn save<'a>(&self, buffer: &'a mut [u8]) -> Result<&'a mut [u8], SnapshotError> {
        let used = postcard::to_slice(self, buffer).map_err(|_| SnapshotError::NoRoom)?.len();
        Ok(&mut buffer[used..])
    }

    fn restore<'a>(&mut self, bytes: &'a [u8]) -> Result<&'a [u8], SnapshotError> {
        let (state, rest) = postcard::take_from_bytes(bytes).map_err(|_| SnapshotError::Mismatch)?;
        *self = state;
        Ok(rest)
    }

    fn schema(&self) -> Option<Schema> {
        Schema::of::<T>()
    }
}
