//! The `tileguard` command.

mod cli;

// A run is short, and most of it would otherwise go to page faults and to the system allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    std::process::exit(cli::main())
}
