//! Converting positional bytes from the schema that wrote them to this build's, by name.
//!
//! ```text
//! stored bytes + stored schema ─► decode ─► Value ─► (a migration) ─► encode ─► bytes of the current schema
//! ```

mod decode;
mod encode;
mod signals;
#[cfg(test)]
mod tests;

pub use decode::decode;
pub use encode::Encoder;
pub use signals::SignalMap;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ConvertError {
    #[error("its bytes do not match their schema")]
    Malformed,
    #[error("it has a field `{0}` that this flatbridge lacks")]
    UnknownField(String),
    #[error("it has a variant `{0}` that this flatbridge lacks")]
    UnknownVariant(String),
    #[error("it refers to the signal `{0}`, which this bench lacks")]
    UnknownSignal(String),
    #[error("it has another type now, which the model's `migrate` must convert")]
    OtherType,
    #[error("in `{0}`, {1}")]
    InField(String, Box<ConvertError>),
}
