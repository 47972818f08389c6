//! Launches a kernel on tensors, with its contract checked.

use std::collections::hash_map::Entry;
use std::sync::{LazyLock, Mutex, PoisonError};

use itertools::Itertools;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use rustc_hash::FxHashMap;
use tileguard::Proved;
use tileguard::access::analyze;
use tileguard::gpu::{self, Gpu, Loaded};
use tileguard::ir::*;

use crate::dlpack::{Device, Tensor};
use crate::text::{File, without_colours};
use crate::{ContractError, DeviceError, host_run};

/// By device and by the kernel's text. None is ever unloaded, since a CUDA graph may have captured it.
static LOADED: LazyLock<Mutex<FxHashMap<(usize, String), &'static Loaded>>> = LazyLock::new(Mutex::default);

/// A DLPack capsule, with the address and the size of its storage if those are known.
type Array<'py> = (Bound<'py, PyCapsule>, Option<(u64, u64)>);

#[derive(FromPyObject)]
enum Given {
    Int(i64),
    Float(f64),
}

#[pyclass(frozen, module = "tileguard._native")]
pub struct Launcher {
    file: File,
    kernel: Proved,
    /// By buffer parameter.
    is_written: Vec<bool>,
    can_trap: bool,
    /// By device.
    loaded: Mutex<FxHashMap<usize, &'static Loaded>>,
}

#[pymethods]
impl Launcher {
    #[new]
    fn new(py: Python, text: &str, name: String, on_oob: &str, kernel: Option<&str>) -> PyResult<Self> {
        let this = py.detach(|| {
            let mut file = File::parse(text, name)?;
            let candidates = file.module.kernels.iter().filter(|it| kernel.is_none_or(|wanted| it.name() == wanted));
            let Ok(chosen) = candidates.exactly_one() else {
                let names = file.module.kernels.iter().map(Kernel::name).join(", ");
                return Err(pyo3::exceptions::PyValueError::new_err(format!(
                    "`name` has to be one of the kernels: {names}"
                )));
            };
            let writes = analyze(chosen).sites.into_iter().filter(|site| site.usage.verb() != "read");
            let written = writes.map(|site| chosen.root(chosen[site.place].buffer)).collect_vec();
            let is_written = chosen.header().buffer_params().map(|id| written.contains(&id)).collect();
            let kernel = file.legalize(&chosen.clone(), on_oob)?;
            let can_trap = kernel.exprs.iter().any(|(_, node)| matches!(node, Expr::Apply(Op::Trap, _)));
            Ok(Self { kernel, file, is_written, can_trap, loaded: Mutex::default() })
        })?;
        this.file.warn(py).map(|()| this)
    }

    /// The name and the role of each.
    fn parameters(&self) -> Vec<(&str, &str)> {
        let role = |param| match param {
            Param::Scalar(..) => "scalar",
            Param::Buffer(id) if self.is_written[id.index()] => "written",
            Param::Buffer(_) => "read",
        };
        self.kernel.header().params.iter().map(|&param| (self.kernel.name_of(param), role(param))).collect()
    }

    /// The error for a complaint about the buffer at this position.
    fn refusal(&self, buffer: usize, complaint: &str) -> Option<PyErr> {
        self.kernel.header().buffer_params().nth(buffer).map(|id| self.refused(self.complaint(id, complaint)))
    }

    /// A scalar that is left out is read off a tensor. `stream` is a `CUstream`.
    fn launch(
        &self,
        py: Python,
        scalars: Vec<Option<Given>>,
        arrays: Vec<Array>,
        stream: usize,
        waits: bool,
    ) -> PyResult<()> {
        let tensors: Vec<Tensor> =
            arrays.iter().map(|(capsule, storage)| Tensor::of(capsule, *storage)).try_collect()?;
        let scalars = self.scalars(scalars, &tensors).map_err(|refusal| self.refused(refusal))?;
        let (launch, device) = self.admit(&scalars, &tensors).map_err(|refusal| self.refused(refusal))?;
        py.detach(|| match device {
            Device::Cuda(ordinal) => {
                self.on_gpu(ordinal, stream, waits, &scalars, &tensors).map_err(|error| match error {
                    gpu::Error::Kernel(error) => self.file.exception(&error),
                    gpu::Error::Refused(refusal) => self.refused(refusal),
                    other => DeviceError::new_err(other.to_string()),
                })
            }
            _ => self.interpret(&launch, scalars, &tensors),
        })
    }
}

fn memory(tensors: &[Tensor]) -> Vec<(u64, u64)> {
    tensors.iter().map(|tensor| (tensor.address, tensor.bytes())).collect()
}

impl Launcher {
    fn refused(&self, refusal: Refusal) -> PyErr {
        let (line, column) = self.file.source.position(refusal.span);
        ContractError::new_err((without_colours(&self.file.source.failure_at(refusal.span, &refusal).0), line, column))
    }

    fn complaint(&self, buffer: BufferId, complaint: &str) -> Refusal {
        Refusal {
            span: self.kernel.buffers.span(buffer),
            message: format!("`{}` {complaint}", self.kernel[buffer].name),
        }
    }

    fn scalars(&self, given: Vec<Option<Given>>, tensors: &[Tensor]) -> Result<Vec<i64>, Refusal> {
        let kernel = &self.kernel;
        let read_off = |symbol: SymbolId| {
            let buffers = kernel.header().buffer_params().map(|id| &kernel[id]).zip(tensors);
            let known = buffers.map(|(buffer, it)| {
                let is_alike = buffer.dims.len() == it.shape.len() && it.element == Some(buffer.element);
                it.shape.iter().chain(&it.strides).copied().filter(move |_| is_alike)
            });
            kernel.size_named(symbol, known).map(Given::Int)
        };
        let value = |((symbol, scalar), given): ((SymbolId, Scalar), Option<Given>)| {
            let refusal = |what| Refusal {
                span: kernel.symbols.span(symbol),
                message: format!("`{}` {what}", kernel[symbol].name),
            };
            let number = match given.or_else(|| read_off(symbol)) {
                Some(Given::Int(value)) => Number::Int(value),
                Some(Given::Float(value)) => Number::Float(value),
                None => return Err(refusal("is not given, and is no size or stride of a tensor".into())),
            };
            number.encode(scalar).ok_or_else(|| refusal(format!("is {number}, which does not fit in {scalar}")))
        };
        kernel.header().scalar_params().zip(given).map(value).collect()
    }

    fn admit(&self, scalars: &[i64], tensors: &[Tensor]) -> Result<(Launch, Device), Refusal> {
        let (kernel, launch) = (&self.kernel, Launch::new(&self.kernel, scalars)?);
        let device = tensors.first().map_or(Device::Host, |first| first.device);
        for (at, (id, layout, tensor)) in
            itertools::izip!(kernel.header().buffer_params(), &launch.layouts, tensors).enumerate()
        {
            let shares_memory =
                |other: &Tensor| tensor.address.max(other.address) < tensor.span().end.min(other.span().end);
            let complaint = match mismatch(kernel[id].element, layout, tensor) {
                Some(complaint) => complaint,
                None if tensor.device == Device::Other => "is neither on the host nor on a CUDA device".into(),
                None if tensor.device != device => "is on another device than the first tensor".into(),
                None if !tensor.has_memory() => "has no memory behind its elements".into(),
                None if !self.is_written[at] => continue,
                None if tensor.is_read_only => "is written, and its tensor is read-only".into(),
                None if device == Device::Host && tensors.iter().filter(|it| shares_memory(it)).count() > 1 => {
                    "is written and overlaps another tensor, which the interpreter cannot follow".into()
                }
                None => continue,
            };
            return Err(self.complaint(id, &complaint));
        }
        launch.check_memory(kernel, &memory(tensors))?;
        Ok((launch, device))
    }

    fn load(&self, ordinal: usize) -> Result<&'static Loaded, gpu::Error> {
        let mut own = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(loaded) = own.get(&ordinal) {
            return Ok(loaded);
        }
        let loaded =
            match LOADED.lock().unwrap_or_else(PoisonError::into_inner).entry((ordinal, self.kernel.to_string())) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(place) => {
                    *place.insert(Box::leak(Box::new(Gpu::open_device(ordinal)?.load(&self.kernel)?)))
                }
            };
        Ok(own.entry(ordinal).or_insert(loaded))
    }

    fn on_gpu(
        &self,
        ordinal: usize,
        stream: usize,
        waits: bool,
        scalars: &[i64],
        tensors: &[Tensor],
    ) -> Result<(), gpu::Error> {
        let loaded = self.load(ordinal)?;
        // SAFETY: each tensor is memory of this device. Its owner orders its use on the stream, or this call waits.
        unsafe {
            loaded.launch_on(stream, scalars, &memory(tensors))?;
            if waits || self.can_trap { loaded.wait_on(stream) } else { Ok(()) }
        }
    }

    fn interpret(&self, launch: &Launch, scalars: Vec<i64>, tensors: &[Tensor]) -> PyResult<()> {
        // SAFETY: the launch was admitted.
        let fault = unsafe { host_run::run(&self.kernel, launch, scalars, tensors, &self.is_written) };
        fault.map_err(|refusal| self.refused(refusal))?.map_or(Ok(()), |fault| {
            Err(DeviceError::new_err(without_colours(&self.file.source.failure_at(fault.span, &fault).0)))
        })
    }
}

/// A tensor has the buffer's shape and strides, or is its storage as one list. Elements of 4 bits come packed in bytes.
fn mismatch(element: Scalar, layout: &Layout, tensor: &Tensor) -> Option<String> {
    let is_packed = element.bits() < 8 && matches!(tensor.element, Some(Scalar::U8 | Scalar::I8));
    if tensor.element != Some(element) && !is_packed {
        return Some(format!(
            "holds {element}, and its tensor {}",
            tensor.element.map_or("another type".into(), |it| it.to_string())
        ));
    }
    let has_stride = |(size, wanted, found): (&i64, &i128, &i64)| *size <= 1 || *wanted == i128::from(*found);
    let is_alike = !is_packed
        && tensor.shape[..] == layout.dims[..]
        && (layout.extent == 0 || itertools::izip!(&tensor.shape, &layout.strides, &tensor.strides).all(has_stride));
    let is_storage =
        tensor.is_contiguous() && (is_packed || tensor.shape.len() <= 1 && tensor.bytes() == layout.bytes(element));
    let (Layout { dims, strides, .. }, Tensor { shape, strides: found, .. }) = (layout, tensor);
    (!is_alike && !is_storage)
        .then(|| format!("has the shape {dims:?} and the strides {strides:?}, and its tensor {shape:?} and {found:?}"))
}
