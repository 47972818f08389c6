//! Tile operations and matrix instructions, lowered, against the interpreter's direct reading of them.

use fastrand::Rng;
use itertools::Itertools;
use tileguard::ir::interp::Reading;
use tileguard::ir::*;
use tileguard::ptx;

use crate::support::*;

/// A kernel of tile operations, and launches of it. Each operator is exact, so the order of combining cannot show.
pub fn generate(seed: u64) -> (Kernel, Vec<Arguments>) {
    let random = &mut Rng::with_seed(seed);
    let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
    let element = pick(&["i32", "i32", "f16", "f16", "u8", "i64", "f32", "u4", "i16"]);
    let threads = pick(&["1", "5", "32", "32", "48", "64", "128", "16, 4", "100", "256"]);
    let (rows, columns) =
        (pick(&["1", "2", "3", "8", "32"]), pick(&["1", "4", "7", "16", "24", "64", "64", "128", "200"]));
    let (align, fill) = (pick(&["", " align(16)", " align(16)"]), pick(&["", "", " fill(3)"]));
    let (strides, swizzle) = (pick(&["", "", " strides(p, 1)", " strides(1, m)"]), pick(&["", "", " swizzle(128)"]));
    let operator = match element {
        "f16" | "f32" => pick(&["max(a, b)", "b", "a", "b > 2.0 ? b : a"]),
        _ => pick(&["a + b", "a", "b != 0 ? b : a", "W[b % 8] > W[a % 8] ? b : a", "W[b] > W[a] ? b : a", "a * b"]),
    };
    let (a, b) = (
        format!("A[block.y * {rows} + r +: {rows}, i * {columns} + c +: {columns}]"),
        format!("B[block.y * {rows} +: {rows}, i * {columns} +: {columns}]"),
    );
    let s = format!("S[0 +: {rows}, 0 +: {columns}]");
    let body = match pick(&[
        "copy",
        "staged",
        "async",
        "pipelined",
        "pipelined",
        "scan",
        "scan in place",
        "reduce",
        "reduce staged",
    ]) {
        "copy" => format!("copy {b}, {a};"),
        "staged" => format!("copy {s}, {a}; copy {b}, {s};"),
        "async" => format!("copy.async {s}, {a}; cp.commit; cp.wait 0; barrier; copy {b}, {s};"),
        "pipelined" => format!(
            "copy.async P[i % 3, 0 +: {rows}, 0 +: {columns}], {a}; cp.commit; cp.wait 1; barrier;
if i == cdiv(n, {columns}) - 1 {{ cp.wait 0; copy {b}, P[i % 3, 0 +: {rows}, 0 +: {columns}]; }}
if i > 0 {{ copy {}, P[(i - 1) % 3, 0 +: {rows}, 0 +: {columns}]; }}",
            b.replace("i *", "(i - 1) *")
        ),
        "scan" => format!("scan {b}, {a} with (a, b) => {operator};"),
        "scan in place" => format!("copy {s}, {a}; scan {s}, {s} with (a, b) => {operator}; copy {b}, {s};"),
        "reduce" => format!("reduce B[block.y * {rows} +: {rows}, i], {a} with (a, b) => {operator};"),
        _ => format!("copy {s}, {a}; reduce B[block.y * {rows} +: {rows}, i], {s} with (a, b) => {operator};"),
    };
    let kernel = kernel(&format!(
        "kernel k(m: i32, n: i32, p: i32, r: i32, c: i32, W: i32[8], A: {element}[m, n]{strides}{align}{fill}, B: {element}[m, n]{align})
         grid(1, cdiv(m, {rows})) block({threads}) {{
           shared S: {element}[{rows}, {columns}]{swizzle};
           shared P: {element}[3, {rows}, {columns}];
           for i in 0..cdiv(n, {columns}) {{ {body} }}
         }}"
    ));
    let (rows, columns): (i64, i64) = (rows.parse().unwrap(), columns.parse().unwrap());
    let launch = |_| {
        let mut size = |tile: i64| random.i64(1..6) * tile + if random.bool() { 0 } else { random.i64(-tile..4) };
        let (m, n) = (size(rows).min(40), size(columns));
        let mut shift = || if random.u8(..3) == 0 { random.i64(-9..9) } else { 0 };
        let scalars = [m, n, n + shift().abs(), shift(), shift()];
        arguments(&kernel, &scalars, |buffer, _| Number::Int(random.i64(0..10)).encode(buffer.element).unwrap())
            .unwrap()
    };
    let launches = (0..4).map(launch).collect();
    (kernel, launches)
}

/// What the emitter is given.
fn threaded(kernel: &Kernel, keeps_wgmma: bool) -> Kernel {
    let proved = legal(kernel);
    assert_eq!(legal(&crate::support::kernel(&proved.to_string())).to_string(), proved.to_string());
    tileguard_passes::lower_tiles(&proved, keeps_wgmma).unwrap().map_or(proved, |lowered| legal(&lowered)).into()
}

#[test]
fn lowered_tile_operations_give_the_safe_results() {
    for seed in seeds(200) {
        let (original, launches) = generate(seed);
        let lowered = threaded(&original, true);
        for launch in launches {
            let (wanted, found) =
                (interpret(&original, &launch, Reading::Safe), interpret(&lowered, &launch, Reading::Raw));
            assert_eq!(
                difference(&original, &wanted, &found),
                None,
                "seed {seed} with {:?}:\n{original}",
                launch.scalars
            );
        }
    }
}

#[test]
fn an_operator_never_sees_an_element_from_outside() {
    let source = "kernel k(n: i32, c: i32, X: i32[n] fill(-7), Y: i32[n], Total: i32[1]) grid(1) block(64) {
        scan Y[c +: 256], X[c +: 256] with (a, b) => a < 0 || b < 0 ? trap() : a + b;
        reduce Total[0], X[c +: 256] with (a, b) => a < 0 || b < 0 ? trap() : a + b;
    }";
    let lowered = threaded(&kernel(source), true);
    for (n, c) in [(0, 0), (1, 0), (100, -37), (255, 0), (300, 0), (300, 290)] {
        let results = interpret(&lowered, &arguments(&lowered, &[n, c], |_, _| 1).unwrap(), Reading::Raw);
        let inside = (c + 256).min(n) - c.max(0);
        assert_eq!(results.buffers[2].values().collect_vec(), [if inside > 0 { inside } else { -7 }]);
    }
}

#[test]
fn threads_may_return_after_a_tile_operation_in_a_versioned_kernel() {
    let original = kernel(
        "kernel k(n: i32, A: i32[n], O: i32[n]) grid(1) block(32) {
        shared S: i32[32];
        copy S[0 +: 32], A[0 +: 32];
        if thread.x >= n { return; }
        for i in 0..4 { O[thread.x * 4 + i] = S[thread.x]; }
    }",
    );
    for n in [0, 5, 32, 200] {
        let launch = || arguments(&original, &[n], |_, at| at as i64).unwrap();
        let results = interpret(&legal(&original), &launch(), Reading::Raw);
        assert_eq!(results.buffers, interpret(&original, &launch(), Reading::Safe).buffers);
    }
}

#[test]
fn a_view_that_fits_its_parent_gets_no_test_of_that() {
    let join = kernel(&std::fs::read_to_string("examples/join.tile").unwrap());
    assert!(!legal(&join).to_string().contains("(m - 1) * pitch"));
}

/// A launch of a GEMM on small integers, and its exact result.
pub fn product(kernel: &Kernel, [m, n, k]: [usize; 3]) -> (Arguments, Vec<i64>) {
    let random = &mut Rng::with_seed(0);
    let half = |value| Number::Int(value).encode(Scalar::F16).unwrap();
    let (a, b) =
        ((0..m * k).map(|_| random.i64(-2..3)).collect_vec(), (0..n * k).map(|_| random.i64(-2..3)).collect_vec());
    let launch = arguments(kernel, &[m as i64, n as i64, k as i64], |buffer, at| match &*buffer.name {
        "A" => half(a[at]),
        "B" => half(b[at]),
        _ => half(999),
    });
    let dot = |at: usize| half((0..k).map(|d| a[at / n * k + d] * b[at % n * k + d]).sum());
    (launch.unwrap(), (0..m * n).map(dot).collect())
}

#[test]
fn the_gemms_multiply_at_aligned_and_ragged_shapes() {
    for name in ["gemm", "gemm_mma"] {
        let lowered = threaded(&example(name), true);
        for shape in [[128, 256, 320], [9, 20, 200], [130, 7, 202], [128, 256, 265], [3, 5, 1]] {
            let (launch, wanted) = product(&lowered, shape);
            assert!(interpret(&lowered, &launch, Reading::Raw).buffers[2].values().eq(wanted), "{name} at {shape:?}");
        }
    }
}

pub const UNPROVED_MATRICES: &str = "kernel k(r: i32, c: i32, X: f16[72, 64], Out: f32[128, 20]) grid(1) block(128) {
    shared S: f16[72, 64] swizzle(128);
    local Sums: f32[8];
    copy S[0 +: 72, 0 +: 64], X[0 +: 72, 0 +: 64];
    Sums[0 +: 8] = 1.0;
    wgmma Sums[0 +: 8], S[r +: 64, c +: 32], S[8 +: 16, 16 +: 32];
    wgmma.wait 0;
    Out[thread.x, 0 +: 8] = Sums[0 +: 8];
    Out[thread.x, 8 +: 8] = ldmatrix(S[r + thread.x, c +: 8], 4) as f32;
    Out[thread.x, 16 +: 4] = ldmatrix_trans(S[r + thread.x, c +: 8], 2) as f32;
}";

pub fn matrix_launches(kernel: &Kernel) -> [Arguments; 4] {
    [[0, 0], [8, 16], [13, 3], [-2, 50]]
        .map(|at| arguments(kernel, &at, |it, at| Number::Int(at as i64 * 7 % 5).encode(it.element).unwrap()).unwrap())
}

#[test]
fn matrix_operands_that_are_not_proved_read_safely() {
    let original = kernel(UNPROVED_MATRICES);
    let lowered = threaded(&original, true);
    for launch in matrix_launches(&original) {
        assert_eq!(
            difference(
                &original,
                &interpret(&original, &launch, Reading::Safe),
                &interpret(&lowered, &launch, Reading::Raw)
            ),
            None
        );
    }
}

#[test]
#[ignore = "needs ptxas: run tools/test"]
fn ptxas_accepts_tile_operations_and_unproved_matrices() {
    for original in seeds(30).map(|seed| generate(seed).0).chain([kernel(UNPROVED_MATRICES)]) {
        assemble_legalized(&original, ptx::Arch::Sm80);
    }
}
