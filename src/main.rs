//! The `tileguard` command.

mod cli;

// A run is short, and most of it would otherwise go to page faults and to the system allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

// Loading the unwinder as a shared library would take a twentieth of a short run.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

fn main() -> std::process::ExitCode {
    cli::main()
}
