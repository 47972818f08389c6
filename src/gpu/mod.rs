//! Runs kernels through the CUDA driver, which is loaded when it is first needed.
//!
//! No call or drop changes the calling thread's current device.

mod current;

use std::ffi::c_void;
use std::sync::Arc;

use cudarc::driver::sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
use cudarc::driver::sys::{self, CUfunction_attribute, CUresult};
use cudarc::driver::{CudaContext, CudaFunction, CudaSlice, CudaStream, DevicePtr, DriverError, result};
use current::{KeepsCurrent, RestoresCurrent};
use tileguard_ir::{Arguments, Kernel, Launch, Param, Refusal};
use tileguard_passes::Proved;

use crate::ptx::{self, Arch, Entry};

/// What the driver aligns every allocation to.
const DRIVER_ALIGNMENT: u32 = 256;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no GPU can be used: {0}")]
    Unavailable(String),
    #[error(transparent)]
    Kernel(#[from] tileguard_ir::Error),
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// After this the process cannot use the GPU again.
    #[error("the kernel trapped or made an illegal access on the GPU ({0:?})")]
    Fault(CUresult),
    #[error("the CUDA driver failed: {0:?}")]
    Driver(CUresult),
}

impl From<DriverError> for Error {
    fn from(DriverError(code): DriverError) -> Self {
        match code {
            CUresult::CUDA_ERROR_ILLEGAL_ADDRESS
            | CUresult::CUDA_ERROR_MISALIGNED_ADDRESS
            | CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION
            | CUresult::CUDA_ERROR_LAUNCH_FAILED => Self::Fault(code),
            _ => Self::Driver(code),
        }
    }
}

/// A CUDA device.
pub struct Gpu {
    stream: KeepsCurrent<Arc<CudaStream>>,
    arch: Arch,
}

impl Gpu {
    /// The first device.
    pub fn open() -> Result<Self, Error> {
        Self::open_device(0)
    }

    pub fn open_device(ordinal: usize) -> Result<Self, Error> {
        // SAFETY: this only tries to load the driver's library. Any other call would panic without it.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::Unavailable("the CUDA driver is not installed".into()));
        }
        let unavailable = |error: DriverError| Error::Unavailable(format!("{:?}", error.0));
        result::init().map_err(unavailable)?;
        let _current = RestoresCurrent::new();
        let context = CudaContext::new(ordinal).map_err(unavailable)?;
        let (major, minor) = context.compute_capability()?;
        let too_old = || Error::Unavailable(format!("the device is sm_{major}{minor}, and sm_80 is needed"));
        let arch = Arch::of_device(major, minor).ok_or_else(too_old)?;
        Ok(Self { stream: KeepsCurrent::new(context.default_stream()), arch })
    }

    /// The stream that kernels are launched on.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }

    pub fn load(&self, kernel: &Proved) -> Result<Loaded, Error> {
        self.load_entry(kernel, ptx::emit(kernel, self.arch)?)
    }

    /// Loads a kernel as it is written.
    ///
    /// # Safety
    /// An illegal access of the kernel may overwrite any memory of the process on the device.
    pub unsafe fn load_unproved(&self, kernel: &Kernel) -> Result<Loaded, Error> {
        self.load_entry(kernel, ptx::emit_unproved(kernel, self.arch)?)
    }

    fn load_entry(&self, kernel: &Kernel, entry: Entry) -> Result<Loaded, Error> {
        let _current = RestoresCurrent::new();
        let module = self.stream.context().load_module(ptx::module(std::slice::from_ref(&entry)).into())?;
        let (function, shared_bytes) = (module.load_function(&entry.name)?, entry.dynamic_shared_bytes);
        function.set_attribute(
            CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            shared_bytes as i32,
        )?;
        let (function, stream) = (KeepsCurrent::new(function), KeepsCurrent::new(Arc::clone(&self.stream)));
        Ok(Loaded { kernel: kernel.clone(), function, shared_bytes, stream })
    }
}

/// A kernel that is ready to launch. It has to outlive any CUDA graph that captures a launch of it.
pub struct Loaded {
    kernel: Kernel,
    function: KeepsCurrent<CudaFunction>,
    shared_bytes: u32,
    stream: KeepsCurrent<Arc<CudaStream>>,
}

impl Loaded {
    /// Checks the contract and starts the kernel. Each buffer is a device address and a size in bytes.
    ///
    /// # Safety
    /// Each buffer must be device memory of its size until the kernel has finished, and no `assume` may be false.
    pub unsafe fn launch(&self, scalars: &[i64], buffers: &[(u64, u64)]) -> Result<(), Error> {
        // SAFETY: the stream is the device's own, and the caller answers for the rest.
        unsafe { self.launch_on(self.stream.cu_stream() as usize, scalars, buffers) }
    }

    /// [`Self::launch`] on a stream that something else has made, given as its `CUstream`.
    ///
    /// # Safety
    /// As for [`Self::launch`], and the stream must be one of this device.
    pub unsafe fn launch_on(&self, stream: usize, scalars: &[i64], buffers: &[(u64, u64)]) -> Result<(), Error> {
        let launch = Launch::new(&self.kernel, scalars)?;
        launch.check_memory(&self.kernel, buffers)?;
        if launch.grid.contains(&0) {
            return Ok(());
        }
        // The driver reads as many low bytes of each value as its parameter has.
        let value = |param: &Param| match param {
            Param::Scalar(symbol, _) => scalars[symbol.index()] as u64,
            Param::Buffer(buffer) => buffers[buffer.index()].0,
        };
        let values: Vec<u64> = self.kernel.header().params.iter().map(value).collect();
        let mut pointers: Vec<*mut c_void> = values.iter().map(|value| (&raw const *value).cast_mut().cast()).collect();
        let (grid, block) = (launch.grid.into(), self.kernel.header().block_dim().into());
        let _current = self.make_current()?;
        // SAFETY: the contract holds, the driver only reads the values, and the caller answers for the memory.
        Ok(unsafe {
            result::launch_kernel(
                self.function.cu_function(),
                grid,
                block,
                self.shared_bytes,
                stream as _,
                &mut pointers,
            )
        }?)
    }

    /// Waits for the work on a stream, and so reports a trap. On one that is capturing a graph, nothing has run.
    ///
    /// # Safety
    /// The stream must be a `CUstream` of this device.
    pub unsafe fn wait_on(&self, stream: usize) -> Result<(), Error> {
        let _current = self.make_current()?;
        // SAFETY: the caller answers for the stream.
        unsafe {
            // The default stream never captures, and asking it fails while another does.
            if stream == 0 || result::stream::is_capturing(stream as _)? == CU_STREAM_CAPTURE_STATUS_NONE {
                result::stream::synchronize(stream as _)?;
            }
        }
        Ok(())
    }

    fn make_current(&self) -> Result<RestoresCurrent, Error> {
        let current = RestoresCurrent::new();
        self.stream.context().bind_to_thread()?;
        Ok(current)
    }

    /// Copies the buffers to the device, runs the kernel and copies them back.
    ///
    /// Each allocation ends where its buffer does, so that `compute-sanitizer` sees any access past it. With
    /// `least_aligned`, each buffer starts at the least aligned address that it may have, as in the interpreter.
    pub fn run(&self, arguments: &mut Arguments, least_aligned: bool) -> Result<(), Error> {
        let launch = Launch::with_arguments(&self.kernel, arguments)?;
        let _current = self.make_current()?;
        let (mut allocations, mut buffers) = (Vec::new(), Vec::new());
        for (id, elements) in self.kernel.header().buffer_params().zip(&arguments.buffers) {
            let (bytes, align) = (launch.storage_bytes(&self.kernel, id.index()), self.kernel[id].alignment());
            let room = if least_aligned || align > DRIVER_ALIGNMENT { u64::from(align) } else { 0 };
            let mut allocation: CudaSlice<u8> = self.stream.alloc_zeros((room + bytes).max(1) as usize)?;
            let base = allocation.device_ptr(&self.stream).0;
            let start = ((base + room) / u64::from(align) * u64::from(align) - base) as usize;
            let contents = start..start + elements.bytes().len();
            if !contents.is_empty() {
                self.stream.memcpy_htod(elements.bytes(), &mut allocation.slice_mut(contents.clone()))?;
            }
            buffers.push((base + start as u64, bytes));
            allocations.push((allocation, contents));
        }
        // SAFETY: the allocations live until after the wait below.
        unsafe { self.launch(&arguments.scalars, &buffers) }?;
        self.stream.synchronize()?;
        for ((allocation, contents), elements) in
            allocations.iter().zip(&mut arguments.buffers).filter(|(_, it)| !it.is_empty())
        {
            self.stream.memcpy_dtoh(&allocation.slice(contents.clone()), elements.bytes_mut())?;
        }
        Ok(self.stream.synchronize()?)
    }
}
