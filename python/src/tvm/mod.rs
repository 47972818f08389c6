//! Copies TIR between TVM's objects and the tree of the adapter, with no Python in between.

mod export;
mod ffi;
mod import;
mod operators;

pub use export::Exporter;
pub use ffi::{Calls, Object, Runtime};
pub use import::Importer;
