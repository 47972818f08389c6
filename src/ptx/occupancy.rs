//! When to ask ptxas for two blocks in each multiprocessor.
//!
//! Left to itself it sizes the registers for the misaligned path, which halves the occupancy of aligned launches too.

use tileguard_ir::*;

use super::Arch;

/// About what a thread of a tiled kernel needs beside its local arrays.
const WORKING_REGISTERS: u64 = 48;
const REGISTER_FILE: u64 = 1 << 16;

/// Whether the kernel has large shared tiles, and they and the registers of its lightest path fit twice.
pub(super) fn fits_twice(kernel: &Kernel, arch: Arch, dynamic_shared_bytes: u32) -> bool {
    // The driver keeps 1 KiB for each block.
    let half_of_shared = if arch == Arch::Sm80 { 81 << 10 } else { 113 << 10 };
    let registers = || (local_words(kernel, kernel.body()) + WORKING_REGISTERS) * u64::from(kernel.header().threads());
    (1..=half_of_shared).contains(&dynamic_shared_bytes) && 2 * registers() <= REGISTER_FILE
}

/// The words of the local arrays that exist at one time. Of an `if` with an `else`, the lighter arm counts.
fn local_words(kernel: &Kernel, block: &Block) -> u64 {
    let own = |stmt: &Stmt| match stmt.kind {
        StmtKind::Declare(id) if kernel[id].storage == Storage::Own(Space::Local) => {
            kernel.fixed_layout(id).bytes(kernel[id].element).div_ceil(4)
        }
        _ => 0,
    };
    let inner = |stmt: &Stmt| {
        let arms = stmt.blocks().filter(|arm| !arm.is_empty());
        arms.map(|arm| deep(|| local_words(kernel, arm))).min()
    };
    block.iter().map(own).sum::<u64>() + block.iter().filter_map(inner).max().unwrap_or(0)
}
