//! A launch's arguments, from JSON.

use std::path::Path;

use serde_json::{Map, Value};
use tileguard::ir::*;

use super::{Result, files};
use tileguard::report::Source;

fn from_json(value: &Value, scalar: Scalar) -> Option<i64> {
    let number = match value {
        Value::String(text) if matches!(text.as_str(), "inf" | "-inf" | "nan") => Number::Float(text.parse().ok()?),
        _ => match (value.as_i64(), value.as_f64()?) {
            (Some(int), _) => Number::Int(int),
            // Many JSON writers print every number with a point.
            (None, float) if !scalar.is_float() && float.fract() == 0.0 && float.abs() < 9e15 => {
                Number::Int(float as i64)
            }
            (None, float) => Number::Float(float),
        },
    };
    number.encode(scalar)
}

/// Reads the arguments for `kernel`. A buffer that is left out holds zeros.
pub fn read(source: &Source, kernel: &Kernel, path: Option<&Path>) -> Result<Arguments> {
    let mut given = Map::new();
    if let Some(path) = path {
        let not_json =
            |error| files::failure(format!("`{}` is not a JSON object of arguments: {error}", path.display()));
        given = serde_json::from_str(&files::read(path)?).map_err(not_json)?;
    }
    let refused = |span, message: String| source.failure_at(span, Refusal { span, message });
    let mut arguments = Arguments::default();
    for (symbol, scalar) in kernel.header().scalar_params() {
        let (name, span) = (&kernel[symbol].name, kernel.symbols.span(symbol));
        let value =
            given.remove(&**name).ok_or_else(|| refused(span, format!("`--args` gives no value for `{name}`")))?;
        let fitting = from_json(&value, scalar)
            .ok_or_else(|| refused(span, format!("`{name}` is {value}, which does not fit in {scalar}")));
        arguments.scalars.push(fitting?);
    }
    let launch = Launch::new(kernel, &arguments.scalars).map_err(|refusal| source.failure_at(refusal.span, refusal))?;
    let mut total = 0;
    for (id, layout) in kernel.header().buffer_params().zip(&launch.layouts) {
        let (Buffer { name, element, .. }, span) = (&kernel[id], kernel.buffers.span(id));
        total += layout.bytes(*element);
        Error::check_limit(span, "the bytes of all buffers", total, limits::HOST_BYTES)
            .map_err(|error| source.failure(&error))?;
        let element_at = |(at, value): (usize, &Value)| {
            from_json(value, *element)
                .ok_or_else(|| refused(span, format!("`{name}[{at}]` is {value}, which does not fit in {element}")))
        };
        arguments.buffers.push(match given.remove(&**name) {
            None => Elements::zeros(*element, layout.extent as usize),
            Some(Value::Array(list)) => {
                Elements::from_values(*element, &list.iter().enumerate().map(element_at).collect::<Result<Vec<_>>>()?)
            }
            Some(_) => return Err(refused(span, format!("`{name}` must be a list: its flattened storage"))),
        });
    }
    match given.keys().next() {
        Some(name) => Err(refused(kernel.header().span, format!("the kernel has no parameter {name:?}"))),
        None => Ok(arguments),
    }
}
