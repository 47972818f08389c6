//! Diagnostics and JSON, as the command line prints them.

pub mod picture;
mod sites;
pub mod source;

use serde_json::Value;
pub use sites::{counts, evaluated, false_assume, findings, kernel_json, summary};
pub use source::{Failure, Source};

use crate::ir::{Elements, Number, Scalar};

pub fn to_json(value: i64, scalar: Scalar) -> Value {
    match Number::decode(value, scalar) {
        Number::Int(value) => value.into(),
        Number::Float(value) if value.is_finite() => value.into(),
        Number::Float(value) => value.to_string().to_lowercase().into(),
    }
}

pub fn list_to_json(elements: &Elements) -> Value {
    elements.values().map(|value| to_json(value, elements.element())).collect()
}
