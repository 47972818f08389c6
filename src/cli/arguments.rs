//! A launch's arguments, from a JSON file and from the command line.

use std::path::Path;

use rustc_hash::FxHashMap;
use serde_json::{Map, Value};
use tileguard::ir::*;
use tileguard::report::Source;

use super::npy::Array;
use super::{Result, files};

enum Given {
    Json(Value),
    Array(String, Array),
}

fn from_json(value: &Value, scalar: Scalar) -> Option<i64> {
    let number = match value {
        Value::String(text) if matches!(text.as_str(), "inf" | "-inf" | "nan") => Number::Float(text.parse().ok()?),
        _ => value.as_i64().map_or(Number::Float(value.as_f64()?), Number::Int),
    };
    number.convert(scalar)
}

/// A number, a list with or without its brackets, or the path of an array.
fn from_text(text: &str) -> Result<Given> {
    if text.ends_with(".npy") {
        let unreadable = |error| files::failure(format!("cannot read `{text}`: {error}"));
        return Ok(Given::Array(text.into(), Array::open(Path::new(text)).map_err(unreadable)?));
    }
    let item = |item: &str| match (item.parse::<i64>(), item.parse::<f64>()) {
        (Ok(int), _) => int.into(),
        (_, Ok(float)) if float.is_finite() => float.into(),
        _ => Value::from(item),
    };
    let items = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    Ok(Given::Json(match items {
        None if !text.contains(',') => item(text),
        _ => items.unwrap_or(text).trim().split_terminator(',').map(|it| item(it.trim())).collect(),
    }))
}

fn gather(path: Option<&Path>, assignments: &[String]) -> Result<FxHashMap<String, Given>> {
    let mut given = FxHashMap::default();
    if let Some(path) = path {
        let not_json =
            |error| files::failure(format!("`{}` is not a JSON object of arguments: {error}", path.display()));
        let object: Map<_, _> = serde_json::from_str(&files::read(path)?).map_err(not_json)?;
        given.extend(object.into_iter().map(|(name, value)| (name, Given::Json(value))));
    }
    for assignment in assignments {
        let malformed = || files::failure(format!("`{assignment}` is not NAME=VALUE, and `run` takes one file"));
        let (name, text) = assignment.split_once('=').ok_or_else(malformed)?;
        given.insert(name.into(), from_text(text)?);
    }
    Ok(given)
}

/// Reads the arguments for `kernel`, and gives the layout of each buffer. One that is left out holds zeros.
pub fn read(
    source: &Source,
    kernel: &Kernel,
    path: Option<&Path>,
    assignments: &[String],
) -> Result<(Arguments, Launch)> {
    let mut given = gather(path, assignments)?;
    let refused = |span, message: String| source.failure_at(span, Refusal { span, message });
    let is_known = |name: &str| kernel.header().params.iter().any(|&param| kernel.name_of(param) == name);
    if let Some(name) = given.keys().filter(|name| !is_known(name)).min() {
        return Err(refused(kernel.header().span, format!("the kernel has no parameter {name:?}")));
    }
    for id in kernel.header().buffer_params() {
        let name = &kernel[id].name;
        if let Some(Given::Json(one)) = given.get_mut(&**name).filter(|it| !matches!(it, Given::Json(Value::Array(_))))
        {
            let message = format!("`{name}` must be a list of its flattened storage, or a .npy file");
            from_json(one, Scalar::F64).ok_or_else(|| refused(kernel.buffers.span(id), message))?;
            *one = vec![one.take()].into();
        }
    }
    let sizes = |id: BufferId| match given.get(&*kernel[id].name) {
        Some(Given::Array(_, array)) => Some(array.shape()),
        Some(Given::Json(Value::Array(list))) if kernel[id].strides.is_none() => Some(vec![list.len() as i64]),
        _ => None,
    };
    let shapes = kernel.header().buffer_params().map(|id| sizes(id).filter(|it| it.len() == kernel[id].dims.len()));
    let (shapes, mut arguments) = (Vec::from_iter(shapes), Arguments::default());
    for (symbol, scalar) in kernel.header().scalar_params() {
        let (name, span) = (&kernel[symbol].name, kernel.symbols.span(symbol));
        let value = match given.remove(&**name) {
            Some(Given::Json(value)) => value,
            Some(Given::Array(path, _)) => path.into(),
            None => {
                let message = || {
                    format!(
                        "there is no value for `{name}`, and no array with its buffer's rank gives it: add `{name}=VALUE`"
                    )
                };
                let missing = || refused(span, message());
                kernel
                    .size_named(symbol, shapes.iter().map(|it| it.iter().flatten().copied()))
                    .ok_or_else(missing)?
                    .into()
            }
        };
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
            Some(Given::Json(Value::Array(list))) => {
                Elements::from_values(*element, &list.iter().enumerate().map(element_at).collect::<Result<Vec<_>>>()?)
            }
            Some(Given::Array(path, array)) => array
                .read(*element, layout)
                .map_err(|error| refused(span, format!("`{name}` cannot be read from `{path}`: {error}")))?,
            _ => Elements::zeros(*element, layout.extent as usize),
        });
    }
    Ok((arguments, launch))
}
