//! Guards that trap or count, and the suggested contract.

use itertools::Itertools;

use super::runner::{lowered_and_run, printed, upstream_tool};
use super::{REWRITTEN, on_text};

/// Of a list of 6, it loads `%at`, stores 4 lanes from there, and copies 4 elements from there.
const TOUCH: &str = r#"
func.func @touch(%A: memref<6xf32>, %at: index) {
  %one = memref.load %A[%at] : memref<6xf32>
  %lanes = vector.broadcast %one : f32 to vector<4xf32>
  vector.store %lanes, %A[%at] : memref<6xf32>, vector<4xf32>
  %part = memref.subview %A[%at] [4] [1] : memref<6xf32> to memref<4xf32, strided<[1], offset: ?>>
  %other = memref.alloca() : memref<4xf32>
  memref.copy %part, %other : memref<4xf32, strided<[1], offset: ?>> to memref<4xf32>
  return
}"#;

/// `TOUCH` legalized, with a `main` that calls it and then does `after`.
fn program(options: &[&str], at: i64, after: &str) -> String {
    let (code, output, errors) = on_text(&[&["legalize"], options].concat(), TOUCH);
    assert!(code == 0 && errors.is_empty(), "{errors}");
    let call = format!(
        "%A = memref.alloca() : memref<6xf32>\n%at = arith.constant {at} : index\ncall @touch(%A, %at) : (memref<6xf32>, index) -> ()"
    );
    format!("{}func.func @main() {{\n{call}\n{after}\nreturn\n}}\n}}", output.trim_end().strip_suffix('}').unwrap())
}

#[test]
fn a_trap_stops_only_a_call_that_goes_outside() {
    let stops = |at| !lowered_and_run(&program(&["--on-oob", "trap"], at, "")).status.success();
    assert_eq!([-1, 0, 2, 3, 6].map(stops), [true, false, false, true, true]);
}

#[test]
fn each_site_counts_its_elements_that_are_outside() {
    let print = |n| {
        format!(
            "%g{n} = memref.get_global @tileguard_dropped_{n} : memref<i64>\n%v{n} = memref.load %g{n}[] : memref<i64>\nvector.print %v{n} : i64\n"
        )
    };
    let counts = |at| printed(&program(&["--count-drops"], at, &(0..3).map(print).join(""))).concat();
    assert_eq!([2, 3, -3, 9].map(counts), [[0., 0., 0.], [0., 1., 1.], [1., 3., 3.], [1., 4., 4.]]);
}

#[test]
fn every_kind_of_guard_can_trap_and_count() {
    for (name, options) in REWRITTEN.iter().cartesian_product([&["--on-oob", "trap"][..], &["--count-drops"]]) {
        let source = std::fs::read_to_string(format!("tests/mlir/{name}.mlir")).unwrap();
        let (code, output, errors) = on_text(&[&["legalize"], options].concat(), &source);
        assert_eq!(code, 0, "{name} {options:?}: {errors}");
        upstream_tool("mlir-opt", &[], &output);
        assert_eq!(on_text(&["check"], &output).0, 0, "{name} {options:?}");
    }
}

#[test]
fn check_suggests_a_contract() {
    let report: serde_json::Value = serde_json::from_str(&on_text(&["check", "--json"], TOUCH).1).unwrap();
    assert_eq!(report["kernels"][0]["suggest"], "%at >= 0 && %at <= 2");
}
