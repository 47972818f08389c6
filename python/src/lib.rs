//! The native part of the Python package. `tileguard/_native.pyi` has its types.

mod dlpack;
mod host_run;
mod launch;
mod program;
mod text;
mod tir;
mod triton;

use pyo3::prelude::*;

pyo3::import_exception!(tileguard.errors, Error);
pyo3::import_exception!(tileguard.errors, SourceError);
pyo3::import_exception!(tileguard.errors, ContractError);
pyo3::import_exception!(tileguard.errors, DeviceError);
pyo3::import_exception!(tileguard.errors, UnprovedWarning);

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::launch::Launcher;
    #[pymodule_export]
    use super::program::Program;
    #[pymodule_export]
    use super::text::{check, emit, legalize};
    #[pymodule_export]
    use super::triton::Ttir;

    #[pymodule_export]
    const UNDEFINED: &str = tileguard::host::Finding::UNDEFINED;
    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
