//! Writing a stored value in the layout of a current type.

use flatbridge_models::schema::{Schema, Value};
use serde::Serialize;

use super::{ConvertError, SignalMap};

#[derive(Clone, Copy, Default)]
pub struct Encoder<'a> {
    /// For a value whose signals are numbered as they were when it was stored.
    pub signals: Option<&'a SignalMap>,
    /// Whether fields that the type no longer has are dropped. Otherwise they are an error.
    pub drops_fields: bool,
}

impl Encoder<'_> {
    /// A part that `value` lacks comes from the same place in `default`. If that has none either, as inside an
    /// `Option` that was `None`, it is zero, empty or the first variant.
    pub fn encode(
        self,
        schema: &Schema,
        value: &Value,
        default: Option<&Value>,
    ) -> Result<Vec<u8>, ConvertError> {
        let mut out = Vec::new();
        self.write(schema, Some(value), default, &mut out)?;
        Ok(out)
    }

    fn write(
        self,
        schema: &Schema,
        value: Option<&Value>,
        default: Option<&Value>,
        out: &mut Vec<u8>,
    ) -> Result<(), ConvertError> {
        let Some(value) = value else {
            return match default {
                Some(default) => Self::default().write(schema, Some(default), None, out),
                None => write_zero(schema, out),
            };
        };
        let default_item =
            |index: usize| if let Some(Value::List(items)) = default { items.get(index) } else { None };
        match (schema, value) {
            (Schema::Named(name, inner), _) => match (name.as_str(), &**inner, value, self.signals) {
                ("SignalId", _, &Value::Integer(stored), Some(map)) => put(map.current_of(stored)?, out),
                ("PerSignal", Schema::List(item), Value::List(items), Some(map)) => {
                    put(map.stored_places().len(), out)?;
                    for (index, stored) in map.stored_places().iter().enumerate() {
                        let value = stored.map(|stored| items.get(stored).ok_or(ConvertError::Malformed));
                        self.write(item, value.transpose()?, default_item(index), out)?;
                    }
                    Ok(())
                }
                _ => self.write(inner, Some(value), default, out),
            },
            (Schema::Unit, Value::Unit) => Ok(()),
            (_, Value::Unit) => self.write(schema, None, default, out),
            (Schema::Bool, Value::Bool(flag)) => put(flag, out),
            (Schema::U8, &Value::Integer(number)) => put(narrow::<u8>(number)?, out),
            (Schema::I8, &Value::Integer(number)) => put(narrow::<i8>(number)?, out),
            (Schema::Unsigned, &Value::Integer(number)) => put(narrow::<u128>(number)?, out),
            (Schema::Signed, Value::Integer(number)) => put(number, out),
            (Schema::F32, &Value::Real(number)) => put(number as f32, out),
            (Schema::F64, Value::Real(number)) => put(number, out),
            (Schema::Text, Value::Text(text)) => put(text, out),
            (Schema::Option(_), Value::Option(None)) => put(false, out),
            (Schema::Option(inner), _) => {
                put(true, out)?;
                self.write(inner, inside_option(value), default.and_then(inside_option), out)
            }
            (Schema::List(item), Value::List(items)) => {
                put(items.len(), out)?;
                let mut items = items.iter().enumerate();
                items.try_for_each(|(index, value)| self.write(item, Some(value), default_item(index), out))
            }
            (Schema::Tuple(schemas), Value::List(items))
                if items.len() <= schemas.len() || self.drops_fields =>
            {
                let mut schemas = schemas.iter().enumerate();
                schemas.try_for_each(|(index, item)| {
                    self.write(item, items.get(index), default_item(index), out)
                })
            }
            (Schema::Struct(fields), Value::Struct(stored)) => {
                let unknown = stored.iter().find(|(name, _)| fields.iter().all(|field| field.0 != *name));
                if let Some((name, _)) = unknown.filter(|_| !self.drops_fields) {
                    return Err(ConvertError::UnknownField(name.clone()));
                }
                fields.iter().try_for_each(|(name, field)| {
                    self.write(field, value.field(name), default.and_then(|default| default.field(name)), out)
                        .map_err(|error| ConvertError::InField(name.clone(), Box::new(error)))
                })
            }
            (Schema::Enum(variants), Value::Variant(name, contents)) => {
                let index = variants.iter().position(|variant| variant.0 == *name);
                let index = index.ok_or_else(|| ConvertError::UnknownVariant(name.clone()))?;
                let default = match default {
                    Some(Value::Variant(other, contents)) if other == name => Some(&**contents),
                    _ => None,
                };
                put(index, out)?;
                self.write(&variants[index].1, Some(contents), default, out)
            }
            _ => Err(ConvertError::OtherType),
        }
    }
}

/// A value that is no `Option` counts as `Some`, so a field may become optional.
fn inside_option(value: &Value) -> Option<&Value> {
    if let Value::Option(inner) = value { inner.as_deref() } else { Some(value) }
}

fn narrow<T: TryFrom<i128>>(number: i128) -> Result<T, ConvertError> {
    number.try_into().map_err(|_| ConvertError::OtherType)
}

fn put(value: impl Serialize, out: &mut Vec<u8>) -> Result<(), ConvertError> {
    *out = postcard::to_extend(&value, std::mem::take(out)).map_err(|_| ConvertError::OtherType)?;
    Ok(())
}

fn write_zero(schema: &Schema, out: &mut Vec<u8>) -> Result<(), ConvertError> {
    match schema {
        Schema::Unit => Ok(()),
        Schema::Bool
        | Schema::U8
        | Schema::I8
        | Schema::Unsigned
        | Schema::Signed
        | Schema::Text
        | Schema::Option(_)
        | Schema::List(_) => put(0u8, out),
        Schema::F32 => put(0f32, out),
        Schema::F64 => put(0f64, out),
        Schema::Tuple(items) => items.iter().try_for_each(|item| write_zero(item, out)),
        Schema::Struct(fields) => fields.iter().try_for_each(|field| write_zero(&field.1, out)),
        Schema::Enum(variants) => {
            put(0u8, out)?;
            write_zero(&variants.first().ok_or(ConvertError::OtherType)?.1, out)
        }
        Schema::Named(_, inner) => write_zero(inner, out),
    }
}
