//! A launch's arguments, from a JSON file and from the command line.

use std::path::Path;

use npyz::Order;
use rustc_hash::FxHashMap;
use tileguard::ir::*;
use tileguard::report::Source;

use super::json::{self, Value};
use super::npy::{self, Array};
use super::{Result, files};

enum Given {
    Json(Value),
    /// JSON for a buffer, with its shape.
    Numbers(Vec<i64>, Vec<Number>),
    Array(String, Array),
}

/// The file that an argument such as `A=a.npy` names.
pub fn file_of(assignment: &str) -> Option<&Path> {
    assignment.split_once('=').map(|(_, text)| text).filter(|text| text.ends_with(".npy")).map(Path::new)
}

/// JSON, or numbers with commas between them.
fn from_text(text: &str) -> Value {
    let item = |item: &str| match (item.parse(), item.parse()) {
        (Ok(int), _) => Value::Int(int),
        (_, Ok(float)) => Value::Float(float),
        _ => Value::Str(item.to_owned().into()),
    };
    let items = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    json::parse(text).unwrap_or_else(|_| match items {
        None if !text.contains(',') => item(text),
        _ => Value::Array(
            Vec::from_iter(items.unwrap_or(text).trim().split_terminator(',').map(str::trim).map(item)).into(),
        ),
    })
}

fn gather(path: Option<&Path>, assignments: &[String]) -> Result<FxHashMap<String, Given>> {
    let mut given = FxHashMap::default();
    if let Some(path) = path {
        let not_json = |why| files::failure(format!("`{}` is not a JSON object of arguments: {why}", path.display()));
        match json::parse(&files::read(path)?).map_err(not_json)? {
            Value::Object(object) => {
                given.extend(object.iter().map(|(name, value)| (name.to_string(), Given::Json(value.clone()))))
            }
            other => return Err(not_json(format!("it is {}", json::describe(&other)))),
        }
    }
    for assignment in assignments {
        let malformed = || files::failure(format!("`{assignment}` is not NAME=VALUE, and `run` takes one file"));
        let (name, text) = assignment.split_once('=').ok_or_else(malformed)?;
        let unreadable = |error| files::failure(format!("cannot read `{text}`: {error}"));
        let value = match file_of(assignment) {
            Some(path) => Given::Array(text.into(), Array::open(path).map_err(unreadable)?),
            None => Given::Json(from_text(text)),
        };
        given.insert(name.into(), value);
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
        let (name, span) = (&kernel[id].name, kernel.buffers.span(id));
        let Some(Given::Json(value)) = given.get(&**name) else { continue };
        if !matches!(value, Value::Array(_)) && json::number(value).is_none() {
            return Err(refused(span, format!("`{name}` must be a list, or a .npy file")));
        }
        let (shape, numbers) = json::array(value).map_err(|rest| refused(span, format!("`{name}{rest}")))?;
        given.insert(name.to_string(), Given::Numbers(shape, numbers));
    }
    let sizes = |id: BufferId| match given.get(&*kernel[id].name) {
        Some(Given::Array(_, array)) => Some(array.shape()),
        // A flat list has the gaps that strides leave.
        Some(Given::Numbers(shape, _)) if shape.len() > 1 || kernel[id].strides.is_none() => Some(shape.clone()),
        _ => None,
    };
    let shapes = kernel.header().buffer_params().map(|id| sizes(id).filter(|it| it.len() == kernel[id].dims.len()));
    let (shapes, mut arguments) = (Vec::from_iter(shapes), Arguments::default());
    for (symbol, scalar) in kernel.header().scalar_params() {
        let (name, span) = (&kernel[symbol].name, kernel.symbols.span(symbol));
        let value = match given.remove(&**name) {
            Some(Given::Json(value)) => value,
            Some(Given::Array(path, _)) => Value::Str(path.into()),
            _ => {
                let message = || {
                    format!(
                        "there is no value for `{name}`, and no array with its buffer's rank gives it: add `{name}=VALUE`"
                    )
                };
                let missing = || refused(span, message());
                let size = kernel.size_named(symbol, shapes.iter().map(|it| it.iter().flatten().copied()));
                Value::Int(size.ok_or_else(missing)?)
            }
        };
        let misfit =
            || refused(span, format!("`{name}` is {}, which does not fit in {scalar}", json::describe(&value)));
        arguments.scalars.push(json::number(&value).and_then(|number| number.convert(scalar)).ok_or_else(misfit)?);
    }
    let launch = Launch::new(kernel, &arguments.scalars).map_err(|refusal| source.failure_at(refusal.span, refusal))?;
    let mut total = 0;
    for (id, layout) in kernel.header().buffer_params().zip(&launch.layouts) {
        let (Buffer { name, element, .. }, span) = (&kernel[id], kernel.buffers.span(id));
        total += layout.bytes(*element);
        Error::check_limit(span, "the bytes of all buffers", total, limits::HOST_BYTES)
            .map_err(|error| source.failure(&error))?;
        arguments.buffers.push(match given.remove(&**name) {
            Some(Given::Numbers(shape, numbers)) => {
                npy::lay_out(&shape, Order::C, numbers.into_iter().map(Ok), *element, layout)
                    .map_err(|error| refused(span, format!("`{name}` cannot be read from its list: {error}")))?
            }
            Some(Given::Array(path, array)) => array
                .read(*element, layout)
                .map_err(|error| refused(span, format!("`{name}` cannot be read from `{path}`: {error}")))?,
            _ => Elements::zeros(*element, layout.extent as usize),
        });
    }
    Ok((arguments, launch))
}
