//! The native part of the Python package. `tileguard/_native.pyi` has its types.

mod dlpack;
mod host_run;
mod launch;
mod report;
mod text;
mod tir;
mod triton;
mod tvm;

use pyo3::prelude::*;

pyo3::import_exception!(tileguard.errors, Error);
pyo3::import_exception!(tileguard.errors, SourceError);
pyo3::import_exception!(tileguard.errors, ContractError);
pyo3::import_exception!(tileguard.errors, DeviceError);
pyo3::import_exception!(tileguard.errors, UnprovedWarning);

/// A proof makes many small values, and spends a fifth of its time in the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn failure(error: impl std::fmt::Display) -> PyErr {
    Error::new_err(error.to_string())
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::launch::Launcher;
    #[pymodule_export]
    use super::text::{check, emit, legalize};
    #[pymodule_export]
    use super::tir::{Guarded, Tir, load_tvm, widest_vector_bytes};
    #[pymodule_export]
    use super::triton::Judge;
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
