//! Whatever `emit` prints assembles, and what does not fit the hardware is refused.

use itertools::Itertools;
use strum::VariantArray;
use tileguard::ir::Result;
use tileguard::ptx::{self, Arch, Entry};

use crate::gpu;
use crate::support::*;

fn emit(source: &str, arch: Arch) -> Result<Entry> {
    ptx::emit(&legal(&kernel(source)), arch)
}

/// Two products in flight, and a branch that needs no registers.
pub fn wide_wgmma(threads: u32, columns: u32) -> String {
    let (sums, left) = (format!("[0 +: {}]", columns / 2), "S[thread.x / 128 % 4 * 64 +: 64, 0 +: 64]");
    format!(
        "kernel k(rounds: i32, A: f16[256, 64] align(16), C: f32[{threads}, 128]) grid(1) block({threads}) {{
           shared S: f16[400, 64] swizzle(128);
           copy S[0 +: 256, 0 +: 64], A[0 +: 256, 0 +: 64];
           if rounds == 0 {{ C[thread.x, 0] = 0.0; }} else {{
             local X: f32[128];
             local Y: f32[128];
             for i in 0..128 {{ X[i] = 0.0; Y[i] = 1.0; }}
             for round in 0..rounds {{
               wgmma X{sums}, {left}, S[0 +: {columns}, 0 +: 64];
               wgmma Y{sums}, S[64 +: 64, 0 +: 64], S[0 +: {columns}, 0 +: 64];
               wgmma.wait 1;
             }}
             wgmma.wait 0;
             for i in 0..128 {{ C[thread.x, i] = X[i] + Y[i] * 2.0; }}
           }}
         }}"
    )
}

pub fn with_buffers(count: usize) -> String {
    let params = (0..count).map(|at| format!("A{at}: i32[1]")).join(", ");
    format!("kernel k({params}) grid(1) block(1) {{ A{}[0] = 7; }}", count - 1)
}

fn with_shared(kib: u32) -> String {
    format!("kernel k(i: i32) grid(1) block(1) {{ shared S: u8[{}]; S[i] = 1; }}", kib << 10)
}

/// The major and minor compute capability, and the KiB of shared memory that a block may have.
const DEVICES: [(i32, i32, u32); 9] = [
    (8, 0, 163),
    (8, 6, 99),
    (8, 7, 163),
    (8, 9, 99),
    (9, 0, 227),
    (10, 0, 227),
    (10, 3, 227),
    (12, 0, 99),
    (12, 1, 99),
];

#[test]
#[ignore = "needs ptxas: run tools/test"]
fn the_widest_wgmma_fits_the_registers_of_any_block() {
    for threads in (128..=1024).step_by(128) {
        let entry = emit(&wide_wgmma(threads, 256), Arch::Sm90).unwrap();
        assert_eq!(entry.target, "sm_90a");
        ptxas(&[entry], &[]);
    }
}

#[test]
#[ignore = "needs ptxas: run tools/test"]
fn the_example_for_mma_does_not_spill() {
    let printed = ptxas(&[ptx::emit(&legal(&example("gemm_mma")), Arch::Sm90).unwrap()], &["-v"]);
    assert!(printed.contains(" 0 bytes spill stores"), "{printed}");
}

#[test]
fn each_device_gets_only_the_instructions_and_the_shared_memory_that_it_has() {
    for (major, minor, kib) in DEVICES {
        let arch = Arch::of_device(major, minor).unwrap();
        assert_eq!(ptx::module(&[emit(&wide_wgmma(128, 16), arch).unwrap()]).contains("wgmma"), major == 9);
        assert!(emit(&with_shared(kib), arch).is_ok());
        if kib < 227 {
            let error = emit(&with_shared(kib + 1), arch).unwrap_err().to_string();
            assert!(error.contains("shared memory") && error.contains(&(kib << 10).to_string()), "{error}");
        }
    }
    assert_eq!(Arch::of_device(7, 5), None);
}

#[test]
#[ignore = "needs ptxas: run tools/test"]
fn each_device_gets_code_that_it_can_load_and_that_fits() {
    for (major, minor, kib) in DEVICES {
        let (arch, device) = (Arch::of_device(major, minor).unwrap(), if major == 9 { "a" } else { "" });
        ptxas(&[emit(&wide_wgmma(128, 16), arch).unwrap()], &["-O0", "-arch", &format!("sm_{major}{minor}{device}")]);
        assemble(&[emit(&with_shared(kib), arch).unwrap()]);
    }
}

#[test]
#[ignore = "needs ptxas: run tools/test"]
fn parameters_assemble_up_to_their_limit() {
    for (count, &arch) in [512, 513, 560, 4095].into_iter().cartesian_product(Arch::VARIANTS) {
        assemble(&[emit(&with_buffers(count), arch).unwrap()]);
    }
}

#[test]
fn parameters_past_their_limit_are_refused() {
    assert!(emit(&with_buffers(4096), Arch::Sm80).unwrap_err().to_string().contains("size of the parameters"));
}

#[test]
#[ignore = "needs ptxas: run tools/test"]
fn any_name_makes_a_valid_entry() {
    let names = ["_", "größe", "add", "WARP_SZ", "shared", "A7", "inlined_at", "__tcgen05_tmem_max_col_size", "__UDT"];
    let source = |name| format!("kernel {name}(A: i32[1]) grid(1) block(1) {{ shared S: i32[1]; S[0] = 1; }}");
    assemble(&names.map(|name| emit(&source(name), Arch::Sm90).unwrap()));
}

#[test]
#[ignore = "needs ptxas: run tools/test"]
fn ptxas_accepts_the_kernels_of_the_gpu_tests() {
    for original in gpu::NUMERIC_TYPES.map(gpu::float_kernel).into_iter().chain([kernel(gpu::APPROXIMATE)]) {
        assemble_legalized(&original, Arch::Sm80);
    }
}
