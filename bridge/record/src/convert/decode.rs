//! Reading bytes by a schema. Both come from a file, so neither is trusted.

use flatbridge_models::schema::{Schema, Value};
use serde::Deserialize;

use super::ConvertError;

/// Bytes of memory that the result may take for each byte read, and in all. Without a limit, a list of empty items
/// could fill the memory from a few bytes.
const MAX_GROWTH: usize = 4096;
const MAX_MEMORY: usize = 1 << 30;

/// Reads one value from the front of `bytes`, and moves `bytes` past it.
pub fn decode(schema: &Schema, bytes: &mut &[u8]) -> Result<Value, ConvertError> {
    let budget = (bytes.len() + 256).saturating_mul(MAX_GROWTH).min(MAX_MEMORY);
    let mut decoder = Decoder { rest: bytes, budget };
    let value = decoder.value(schema).ok_or(ConvertError::Malformed)?;
    *bytes = decoder.rest;
    Ok(value)
}

struct Decoder<'a> {
    rest: &'a [u8],
    budget: usize,
}

impl<'a> Decoder<'a> {
    fn take<T: Deserialize<'a>>(&mut self) -> Option<T> {
        let (value, rest) = postcard::take_from_bytes(self.rest).ok()?;
        self.rest = rest;
        Some(value)
    }

    fn spend(&mut self, bytes: usize) -> Option<()> {
        self.budget = self.budget.checked_sub(bytes)?;
        Some(())
    }

    fn named(&mut self, (name, schema): &(String, Schema)) -> Option<(String, Value)> {
        self.spend(size_of::<String>() + name.len())?;
        Some((name.clone(), self.value(schema)?))
    }

    fn value(&mut self, schema: &Schema) -> Option<Value> {
        self.spend(size_of::<Value>())?;
        Some(match schema {
            Schema::Unit => Value::Unit,
            Schema::Bool => Value::Bool(self.take()?),
            Schema::U8 => Value::Integer(self.take::<u8>()?.into()),
            Schema::I8 => Value::Integer(self.take::<i8>()?.into()),
            Schema::Unsigned => Value::Integer(self.take::<u128>()?.try_into().ok()?),
            Schema::Signed => Value::Integer(self.take()?),
            Schema::F32 => Value::Real(self.take::<f32>()?.into()),
            Schema::F64 => Value::Real(self.take()?),
            Schema::Text => Value::Text(self.take()?),
            Schema::Option(inner) if self.take()? => Value::Option(Some(Box::new(self.value(inner)?))),
            Schema::Option(_) => Value::Option(None),
            Schema::List(item) => {
                Value::List((0..self.take::<u32>()?).map(|_| self.value(item)).collect::<Option<_>>()?)
            }
            Schema::Tuple(items) => {
                Value::List(items.iter().map(|item| self.value(item)).collect::<Option<_>>()?)
            }
            Schema::Struct(fields) => {
                Value::Struct(fields.iter().map(|field| self.named(field)).collect::<Option<_>>()?)
            }
            Schema::Enum(variants) => {
                let variant = variants.get(self.take::<usize>()?)?;
                let (name, contents) = self.named(variant)?;
                Value::Variant(name, Box::new(contents))
            }
            Schema::Named(_, inner) => self.value(inner)?,
        })
    }
}
