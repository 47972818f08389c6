//! The tests of the whole product, in one program so that it links once.

mod absence;
mod any_text;
mod assembly;
mod cli;
mod docs;
mod generator;
mod gpu;
mod language;
mod loops;
#[cfg(feature = "mlir")]
mod mlir;
mod mutation;
mod oracle;
mod promise;
mod snapshots;
mod support;
mod tiles;
mod tir;
mod ttir;
mod verdicts;
