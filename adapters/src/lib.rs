//! Each adapter describes a host's IR through [`tileguard_passes::host`], and writes the plans back in that IR.

#[cfg(feature = "mlir")]
pub mod mlir;
mod ssa;
pub mod tir;
pub mod triton;

use tileguard_ir as ir;
use tileguard_passes::{host, prover};

/// A file and a line of the user's source, if the host knows them.
pub type Place = Option<(std::sync::Arc<str>, u32)>;

/// What one count of dropped elements is of.
#[derive(Clone, Debug, PartialEq)]
pub struct Counter {
    pub buffer: String,
    /// `read`, `write` or `atomic`.
    pub access: &'static str,
    pub place: Place,
}
