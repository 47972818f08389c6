//! Leaves a thread's current context as it was. cudarc makes its own current in most calls and drops, and other
//! libraries take the current context for the device to work on.

use std::mem::ManuallyDrop;
use std::ops::Deref;

use cudarc::driver::result::ctx;
use cudarc::driver::sys::CUcontext;

/// When it is dropped, the context that was current when it was made is so again.
pub(super) struct RestoresCurrent(Option<CUcontext>);

impl RestoresCurrent {
    pub fn new() -> Self {
        Self(ctx::get_current().ok().flatten())
    }
}

impl Drop for RestoresCurrent {
    fn drop(&mut self) {
        if ctx::get_current().is_ok_and(|current| current != self.0) {
            // SAFETY: it was this thread's context, or null for none.
            _ = unsafe { ctx::set_current(self.0.unwrap_or_default()) };
        }
    }
}

/// An object of cudarc, whose drop changes no context.
pub(super) struct KeepsCurrent<T>(ManuallyDrop<T>);

impl<T> KeepsCurrent<T> {
    pub fn new(object: T) -> Self {
        Self(ManuallyDrop::new(object))
    }
}

impl<T> Deref for KeepsCurrent<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Drop for KeepsCurrent<T> {
    fn drop(&mut self) {
        let _current = RestoresCurrent::new();
        // SAFETY: nothing uses it afterwards.
        unsafe { ManuallyDrop::drop(&mut self.0) }
    }
}
