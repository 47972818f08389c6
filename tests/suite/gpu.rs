//! The GPU against the interpreter. Run these with `cargo test --test suite gpu:: -- --ignored`.

use cudarc::driver::DevicePtr;
use fastrand::Rng;
use itertools::Itertools;
use tileguard::gpu::{Error, Gpu};
use tileguard::ir::interp::Reading;
use tileguard::ir::*;

use crate::generator::Generator;
use crate::support::*;
use crate::tiles;

/// Gives a line for each launch whose results differ.
fn compare(gpu: &Gpu, name: &str, original: &Kernel, launches: impl IntoIterator<Item = Arguments>) -> Vec<String> {
    let proved = legal(original);
    let loaded = gpu.load(&proved).unwrap_or_else(|error| panic!("{name}: {error}"));
    let differs = |(at, mut launch): (usize, Arguments)| {
        let wanted = interpret(original, &launch, Reading::Safe);
        loaded
            .run(&mut launch, at % 2 == 0)
            .unwrap_or_else(|error| panic!("{name} with {:?}: {error}", launch.scalars));
        Some(format!("{name} with {:?}: {}", launch.scalars, difference(original, &wanted, &launch)?))
    };
    launches.into_iter().enumerate().filter_map(differs).take(1).collect()
}

fn each_seed(seeds: std::ops::Range<u64>, test: impl Fn(&Gpu, u64) -> Vec<String>) {
    let gpu = Gpu::open().unwrap();
    let failures = seeds.flat_map(|seed| test(&gpu, seed)).collect_vec();
    assert!(failures.is_empty(), "{} failures:\n{}", failures.len(), failures.iter().take(30).join("\n"));
}

#[test]
#[ignore = "needs a GPU"]
fn generated_kernels_match_bit_for_bit() {
    each_seed(seeds(2000), |gpu, seed| {
        let mut generator = Generator::new(seed);
        let original = kernel(&generator.source());
        compare(gpu, &format!("seed {seed}"), &original, (0..6).filter_map(|_| generator.launch(&original)))
    });
}

#[test]
#[ignore = "needs a GPU"]
fn tile_operations_match_bit_for_bit() {
    each_seed(seeds(400), |gpu, seed| {
        let (original, launches) = tiles::generate(seed);
        compare(gpu, &format!("seed {seed}"), &original, launches)
    });
}

#[test]
#[ignore = "needs a GPU"]
fn matrix_instructions_match() {
    let (gpu, original) = (Gpu::open().unwrap(), kernel(tiles::UNPROVED_MATRICES));
    assert_eq!(compare(&gpu, "unproved", &original, tiles::matrix_launches(&original)), [""; 0]);
    for name in ["gemm", "gemm_mma"] {
        let proved = legal(&example(name));
        let loaded = gpu.load(&proved).unwrap();
        for shape in
            [[256, 512, 448], [256, 256, 440], [130, 300, 444], [257, 255, 442], [200, 513, 447], [1, 1, 1], [5, 9, 0]]
        {
            let (mut launch, wanted) = tiles::product(&proved, shape);
            loaded.run(&mut launch, true).unwrap();
            assert!(launch.buffers[2].values().eq(wanted), "{name} at {shape:?}");
        }
    }
}

/// Every exact float operator and conversion. NaNs count as equal.
pub fn float_kernel(from: Scalar) -> Kernel {
    let types = ["f4e2m1", "f8e4m3", "f8e5m2", "f16", "bf16", "f32", "f64", "i4", "u8", "i16", "i32", "u32", "i64"];
    let mut values = types.map(|to| format!("(x as {to})")).to_vec();
    if from.is_float() {
        values.extend(
            [
                "x + y",
                "x - y",
                "x * y",
                "x / y",
                "min(x, y)",
                "max(x, y)",
                "-x",
                "abs(x)",
                "sqrt(x)",
                "x < y",
                "x != y",
                "x >= y",
            ]
            .map(|it| format!("({it})")),
        );
    }
    let record = |(at, value): (usize, &String)| match types.get(at) {
        Some(&"i64") => format!("Out[i, {at}] = {value};"),
        _ => format!("let v = {value} as f64; Out[i, {at}] = v != v ? 1 : bitcast(v, f64, i64);"),
    };
    kernel(&format!(
        "kernel k(X: {from}[4096], Y: {from}[4096], Out: i64[4096, {}]) grid(32) block(128) {{
           let i = block.x * 128 + thread.x; let x = X[i]; let y = Y[i]; {} }}",
        values.len(),
        values.iter().enumerate().map(record).join("\n")
    ))
}

pub const NUMERIC_TYPES: [Scalar; 10] = {
    use Scalar::*;
    [F4E2M1, F8E4M3, F8E5M2, F16, BF16, F32, F64, I32, U32, I64]
};

#[test]
#[ignore = "needs a GPU"]
fn floats_round_as_in_the_interpreter() {
    each_seed(0..NUMERIC_TYPES.len() as u64, |gpu, seed| {
        let (from, random) = (NUMERIC_TYPES[seed as usize], &mut Rng::with_seed(seed));
        let original = float_kernel(from);
        let mut value = || match random.u8(..3) {
            0 => random.i64(..),
            // Near a tie of a narrower type.
            _ if from.is_float() => Number::Float(f64::from(random.i32(-600..600)) * 2f64.powi(random.i32(-24..12)))
                .encode(from)
                .unwrap()
                .wrapping_add(random.i64(-1..2)),
            _ => (random.i64(-600..600) << random.u32(..56)).wrapping_add(random.i64(-1..2)),
        };
        compare(gpu, &from.to_string(), &original, [(); 4].map(|()| arguments(&original, &[], |_, _| value()).unwrap()))
    });
}

pub const APPROXIMATE: &str =
    "kernel k(X: f64[256], Out: f64[256, 4], Sums: f16[2], Wide: bf16[2], Peak: f32[1]) grid(1) block(256) {
    let x = X[thread.x];
    Out[thread.x, 0 +: 4] = vec(exp(x), rsqrt(abs(x)), exp((x / 16.0) as f32) as f64, rsqrt(abs(x) as f32) as f64);
    atomic_add(Sums[thread.x % 2], 1.0);
    atomic_add(Wide[thread.x % 2], 1.0);
    atomic_max(Peak[0], thread.x as f32);
}";

#[test]
#[ignore = "needs a GPU"]
fn approximate_functions_are_close_and_float_atomics_lose_nothing() {
    let proved = legal(&kernel(APPROXIMATE));
    let input =
        |buffer: &Buffer, at: usize| if &*buffer.name == "X" { (at as f64 * 5.37 - 700.0).to_bits() as i64 } else { 0 };
    let mut found = arguments(&proved, &[], input).unwrap();
    let wanted = interpret(&proved, &found, Reading::Raw);
    Gpu::open().unwrap().load(&proved).unwrap().run(&mut found, false).unwrap();
    for (at, (a, b)) in wanted.buffers[1].values().zip(found.buffers[1].values()).enumerate() {
        let error = (f64::from_bits(b as u64) / f64::from_bits(a as u64) - 1.0).abs();
        assert!(error < [1e-15, 1e-15, 5e-6, 3e-7][at % 4], "value {at} is off by {error}");
    }
    assert_eq!(wanted.buffers[2..], found.buffers[2..]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_float_atomic_keeps_subnormals() {
    let original = kernel(
        "kernel k(X: f32[4096], Sums: f32[4096], Old: f32[4096], All: f32[1]) grid(32) block(128) {
           let i = block.x * 128 + thread.x;
           Old[i] = atomic_add(Sums[i], X[i]);
           atomic_add(All[0], bitcast(i % 3, u32, f32));
         }",
    );
    let random = &mut Rng::with_seed(0);
    let mut tiny = || {
        (random.i64(0..1 << 23) >> random.u32(..48).saturating_sub(24))
            | random.i64(-9..32).max(0) << 23
            | random.i64(0..2) << 31
    };
    let launch = arguments(&original, &[], |buffer, _| if &*buffer.name == "All" { 0 } else { tiny() });
    assert_eq!(compare(&Gpu::open().unwrap(), "subnormals", &original, launch), [""; 0]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_wgmma_that_is_done_in_parts_matches() {
    let gpu = Gpu::open().unwrap();
    for (threads, columns) in [(384, 256), (512, 256), (640, 200), (1024, 248)] {
        let original = kernel(&crate::assembly::wide_wgmma(threads, columns));
        let launch = arguments(&original, &[2], |it, at| Number::Int(at as i64 * 7 % 11).encode(it.element).unwrap());
        assert_eq!(compare(&gpu, &format!("{threads} threads"), &original, launch), [""; 0]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_can_have_many_parameters() {
    let original = kernel(&crate::assembly::with_buffers(600));
    assert_eq!(compare(&Gpu::open().unwrap(), "many", &original, arguments(&original, &[], |_, _| 0)), [""; 0]);
}

#[test]
#[ignore = "needs a GPU"]
fn shared_memory_goes_past_48_kb() {
    let original = kernel(
        "kernel k(Out: i32[256]) grid(1) block(256) {
           shared S: i32[40000];
           for i in thread.x..40000 step 256 { S[i] = i; }
           barrier;
           Out[thread.x] = S[40010 - thread.x * 150];
         }",
    );
    assert_eq!(compare(&Gpu::open().unwrap(), "large", &original, arguments(&original, &[], |_, _| 0)), [""; 0]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_buffer_can_have_more_than_2_to_the_32_elements() {
    // Each thread writes a hash of its index, and reads it back through a view with two axes.
    let proved = legal(&kernel(
        "kernel k(n: i64, A: u8[n] align(16), Counts: i64[2]) grid(cdiv(n, 65536)) block(256) {
           view Rows: u8[cdiv(n, 65536), 65536] = A;
           var same = 0;
           for c in thread.x..65536 step 256 { A[block.x * 65536 + c] = (block.x * 65536 + c) % 251 + 1; }
           for c in thread.x..65536 step 256 { same = same + (Rows[block.x, c] == (block.x * 65536 + c) % 251 + 1) as i32; }
           atomic_add(Counts[0], same);
         }",
    ));
    let (gpu, n) = (Gpu::open().unwrap(), (1usize << 32) + (1 << 20) + 3);
    let (stream, loaded) = (gpu.stream(), gpu.load(&proved).unwrap());
    let (data, counts) = (stream.alloc_zeros::<u8>(n).unwrap(), stream.alloc_zeros::<i64>(2).unwrap());
    let buffers = [(data.device_ptr(stream).0, n as u64), (counts.device_ptr(stream).0, 16)];
    assert!(matches!(unsafe { loaded.launch(&[n as i64 + 1], &buffers) }, Err(Error::Refused(_))));
    unsafe { loaded.launch(&[n as i64], &buffers) }.unwrap();
    assert_eq!(stream.clone_dtoh(&counts).unwrap()[0], n as i64);
    assert!(stream.clone_dtoh(&data).unwrap().iter().enumerate().all(|(at, &byte)| usize::from(byte) == at % 251 + 1));
}
