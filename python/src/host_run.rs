//! Runs a launch on tensors in host memory, through the interpreter.

use std::ops::Range;
use std::sync::{Condvar, Mutex, PoisonError};

use tileguard::ir::interp::{self, Fault, Reading};
use tileguard::ir::*;

use crate::dlpack::Tensor;

/// The addresses that running launches write.
static CLAIMED: Mutex<Vec<Range<u64>>> = Mutex::new(Vec::new());
static RELEASED: Condvar = Condvar::new();

/// The interpreter works on copies, so launches that write the same memory take turns, or atomics would be lost.
struct Claim(Vec<Range<u64>>);

impl Claim {
    fn wait_for(wanted: Vec<Range<u64>>) -> Self {
        let is_taken = |claimed: &mut Vec<Range<u64>>| {
            itertools::iproduct!(&*claimed, &wanted).any(|(a, b)| a.start.max(b.start) < a.end.min(b.end))
        };
        let claimed = CLAIMED.lock().unwrap_or_else(PoisonError::into_inner);
        RELEASED.wait_while(claimed, is_taken).unwrap_or_else(PoisonError::into_inner).extend(wanted.iter().cloned());
        Self(wanted)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        CLAIMED.lock().unwrap_or_else(PoisonError::into_inner).retain(|range| !self.0.contains(range));
        RELEASED.notify_all();
    }
}

/// After a fault, no tensor has changed.
///
/// # Safety
/// The tensors must be host memory that meets the contract of `launch`, and writable where `is_written` says so.
pub unsafe fn run(
    kernel: &Kernel,
    launch: &Launch,
    scalars: Vec<i64>,
    tensors: &[Tensor],
    is_written: &[bool],
) -> Result<Option<Fault>, Refusal> {
    let written = (0..tensors.len()).filter(|&at| is_written[at]);
    let _claim = Claim::wait_for(written.clone().map(|at| tensors[at].span()).collect());
    let mut arguments = Arguments { scalars, buffers: Vec::new() };
    for (id, layout, tensor) in itertools::izip!(kernel.header().buffer_params(), &launch.layouts, tensors) {
        let mut elements = Elements::zeros(kernel[id].element, layout.extent as usize);
        let bytes = elements.bytes_mut();
        // SAFETY: the contract says that the tensor has so many bytes.
        unsafe { bytes.as_mut_ptr().copy_from(tensor.address as *const u8, bytes.len()) };
        arguments.buffers.push(elements);
    }
    let before: Vec<Elements> = written.clone().map(|at| arguments.buffers[at].clone()).collect();
    if let Some(fault) = interp::run(kernel, &mut arguments, Reading::Raw)?.fault {
        return Ok(Some(fault));
    }
    // Whatever the kernel left alone, such as the gaps of a strided array, may be another thread's to write.
    for (at, before) in written.zip(before) {
        let size = before.element().bits().div_ceil(8) as usize;
        let pairs = before.bytes().chunks(size).zip(arguments.buffers[at].bytes().chunks(size));
        for (position, (_, new)) in pairs.enumerate().filter(|(_, (old, new))| old != new) {
            // SAFETY: as above, and the tensor is writable.
            unsafe { (tensors[at].address as *mut u8).add(position * size).copy_from(new.as_ptr(), new.len()) };
        }
    }
    Ok(None)
}
