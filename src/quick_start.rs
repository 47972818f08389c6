//! Start-up with glibc. Each item here saves 3 to 5% of a short run.

// In place of the unwinder's shared library.
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

/// In place of the maths library, which only the .npy reader's big integers would load.
#[cfg(not(feature = "mlir"))]
#[unsafe(no_mangle)]
extern "C" fn log2(value: f64) -> f64 {
    libm::log2(value)
}

/// In place of Rust's entry point, which reads the memory map for the sake of its stack overflow message.
#[unsafe(no_mangle)]
extern "C" fn main() {
    // SAFETY: there is one thread, and no handler is installed. A closed pipe becomes an error of `write`.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_IGN) };
    crate::main()
}
