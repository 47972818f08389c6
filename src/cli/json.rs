//! Arguments as JSON, with the `NaN` and `Infinity` that Python writes.

use jiter::{JsonValue, PartialMode};
use tileguard::ir::Number;

pub type Value = JsonValue<'static>;

pub fn parse(text: &str) -> Result<Value, String> {
    JsonValue::parse_owned(text.as_bytes(), true, PartialMode::Off).map_err(|error| error.description(text.as_bytes()))
}

pub fn number(value: &Value) -> Option<Number> {
    match *value {
        Value::Int(int) => Some(Number::Int(int)),
        Value::Float(float) => Some(Number::Float(float)),
        Value::BigInt(ref int) => int.to_string().parse().ok().map(Number::Float),
        Value::Bool(truth) => Some(Number::Int(truth.into())),
        Value::Str(ref text) if matches!(&**text, "inf" | "-inf" | "nan") => text.parse().ok().map(Number::Float),
        _ => None,
    }
}

/// For an error message.
pub fn describe(value: &Value) -> String {
    match value {
        Value::Str(text) => format!("{text:?}"),
        Value::Array(_) => "a list".into(),
        Value::Object(_) => "an object".into(),
        other => number(other).map_or("null".into(), |number| number.to_string()),
    }
}

/// The shape of a list of lists, and its numbers in row-major order. One number is a list of one. An error says what
/// is wrong, after the subscripts of the place.
pub fn array(value: &Value) -> Result<(Vec<i64>, Vec<Number>), String> {
    fn list(value: &Value) -> Option<&[Value]> {
        if let Value::Array(items) = value { Some(items) } else { None }
    }
    let levels = std::iter::successors(list(value), |items| list(items.first()?));
    let (shape, mut numbers) = (Vec::from_iter(levels.map(|items| items.len() as i64)), Vec::new());
    flatten(value, &shape, &mut numbers)?;
    Ok((if shape.is_empty() { vec![1] } else { shape }, numbers))
}

fn flatten(value: &Value, shape: &[i64], numbers: &mut Vec<Number>) -> Result<(), String> {
    match (value, shape) {
        (_, []) => numbers.push(number(value).ok_or_else(|| format!("` is {}, which is no number", describe(value)))?),
        (Value::Array(items), [len, inner @ ..]) if items.len() as i64 == *len => {
            for (at, item) in items.iter().enumerate() {
                flatten(item, inner, numbers).map_err(|rest| format!("[{at}]{rest}"))?;
            }
        }
        (_, [len, ..]) => return Err(format!("` is no list of {len}, as the first of its level is")),
    }
    Ok(())
}
