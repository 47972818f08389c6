//! IR that upstream's tiling and vectorization made. Run with `--nocapture` to see the sites.

use itertools::{Itertools, iproduct};

use super::runner::*;
use super::{legalized, sites};

const LEN: usize = 3000;

/// Runs the two functions of an example, the one of any sizes also on operands whose sizes do not agree.
fn compare(name: &str, ragged: [&[i64]; 3], others: &[[&[i64]; 3]], reference: impl Fn(&[Window], &mut [f32])) {
    let source = std::fs::read_to_string(format!("examples/mlir/{name}.mlir")).unwrap();
    let flags = ["--transform-interpreter", "--test-transform-dialect-erase-schedule", "--canonicalize", "--cse"];
    let vectorized = upstream_tool("mlir-opt", &flags, &source);
    assert!(vectorized.contains("vector.transfer_read") && !vectorized.contains("linalg."));
    let verdicts = sites(&vectorized).iter().map(|site| site["verdict"].as_str().unwrap().to_owned()).collect_vec();
    println!("{name}: {verdicts:?}");
    assert_eq!(verdicts[4..], ["proved"; 4], "fixed sizes need no guard");
    let call = |sizes: &[&[i64]; 3], is_dynamic| Call {
        function: format!("{name}{}", if is_dynamic { "" } else { "_ragged" }),
        windows: sizes.iter().zip([5, 1000, 2000]).map(|(sizes, offset)| Window::new(offset, sizes)).collect(),
        is_dynamic,
        indices: Vec::new(),
    };
    let calls =
        others.iter().chain([&ragged]).map(|sizes| call(sizes, true)).chain([call(&ragged, false)]).collect_vec();
    for (call, found) in calls.iter().zip_eq(run(&legalized(&vectorized), LEN, &calls)) {
        let mut wanted = initial(LEN);
        reference(&call.windows, &mut wanted);
        assert!(found == wanted, "{:?}", call.windows);
    }
}

/// `out += a * b` under the safe reading.
fn add_product(buffer: &mut [f32], [a, b, out]: [Option<usize>; 3]) {
    let [a, b] = [a, b].map(|at| at.map_or(0.0, |at| buffer[at]));
    out.into_iter().for_each(|out| buffer[out] += a * b);
}

#[test]
fn matmul() {
    let others: [[&[i64]; 3]; 4] = [
        [&[1, 1], &[1, 1], &[1, 1]],
        [&[8, 8], &[8, 16], &[8, 16]],
        [&[9, 10], &[6, 11], &[9, 11]],
        [&[9, 5], &[5, 11], &[6, 9]],
    ];
    compare("matmul", [&[13, 7], &[7, 19], &[13, 19]], &others, |it, buffer| {
        for (i, j, k) in iproduct!(0..it[0].sizes[0], 0..it[1].sizes[1], 0..it[0].sizes[1]) {
            add_product(buffer, [it[0].at(&[i, k]), it[1].at(&[k, j]), it[2].at(&[i, j])]);
        }
    });
}

#[test]
fn convolution() {
    let others: [[&[i64]; 3]; 3] =
        [[&[1, 5, 8], &[2, 8], &[1, 4, 8]], [&[2, 9, 11], &[3, 11], &[2, 9, 11]], [&[3, 6, 13], &[2, 10], &[2, 5, 9]]];
    compare("convolution", [&[2, 13, 19], &[3, 19], &[2, 11, 19]], &others, |it, buffer| {
        for (n, w, c, k) in iproduct!(0..it[0].sizes[0], 0..it[2].sizes[1], 0..it[0].sizes[2], 0..it[1].sizes[0]) {
            add_product(buffer, [it[0].at(&[n, w + k, c]), it[1].at(&[k, c]), it[2].at(&[n, w, c])]);
        }
    });
}
