//! The `tileguard` command.

mod cli;

// A run is short, and most of it would otherwise go to page faults and to the system allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

// Loading the unwinder as a shared library would take a twentieth of a short run.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

// The .npy reader's big integers are the one user of the system's maths library, which is as slow to load.
#[cfg(all(target_os = "linux", target_env = "gnu", not(feature = "mlir")))]
#[unsafe(no_mangle)]
extern "C" fn log2(value: f64) -> f64 {
    libm::log2(value)
}

fn main() -> std::process::ExitCode {
    cli::main()
}
