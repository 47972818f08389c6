//! MLIR, through the CLI and the pass. In `tests/mlir`, every site is proved but those that a line's comment names.

mod generated;
mod harm;
mod observed;
mod runner;
mod upstream;

use std::sync::{Arc, Mutex};

use itertools::Itertools;
use runner::upstream_tool;
use serde_json::Value;
use tileguard::mlir::melior::ir::Module;
use tileguard::mlir::melior::ir::operation::OperationLike;
use tileguard::mlir::melior::pass::PassManager;

use crate::cli::tileguard;
use crate::snapshots::snapshot;
use crate::support::files_ending_in;

const REWRITTEN: [&str; 6] = ["elements", "vectors", "views", "wrapping", "nvgpu", "undefined"];

fn on_text(command: &[&str], source: &str) -> (i32, String, String) {
    tileguard(&[command, &["-", "--format", "mlir"]].concat(), source)
}

fn sites(source: &str) -> Vec<Value> {
    let (_, output, errors) = on_text(&["check", "--json"], source);
    let report: Value = serde_json::from_str(&output).unwrap_or_else(|_| panic!("{errors}"));
    report["kernels"].as_array().unwrap().iter().flat_map(|it| it["sites"].as_array().unwrap().clone()).collect()
}

/// Legalizes, and checks that the result is valid, proved and final.
fn legalized(source: &str) -> String {
    let (code, output, errors) = on_text(&["legalize"], source);
    assert!(code == 0 && errors.is_empty(), "{errors}");
    upstream_tool("mlir-opt", &[], &output);
    let (code, _, errors) = on_text(&["check"], &output);
    assert_eq!(code, 0, "{errors}");
    assert_eq!(on_text(&["legalize"], &output).1, output);
    output
}

/// Of the files whose rewrites have snapshots, as they are written and as they are rewritten.
pub fn models() -> Vec<tileguard::host::Program> {
    let context = tileguard::mlir::context();
    let sources = REWRITTEN.map(|name| std::fs::read_to_string(format!("tests/mlir/{name}.mlir")).unwrap());
    let read =
        |source: String| tileguard::mlir::models(Module::parse(&context, &source).unwrap().as_operation()).unwrap();
    sources.into_iter().flat_map(|source| [legalized(&source), source]).flat_map(read).collect()
}

#[test]
fn each_site_has_the_verdict_that_its_line_says() {
    for (name, source) in files_ending_in("tests/mlir", "mlir") {
        let open = sites(&source).into_iter().filter(|site| site["verdict"] != "proved");
        let found = open.into_group_map_by(|site| site["line"].as_u64().unwrap() as usize);
        for (at, line) in source.lines().enumerate() {
            let word =
                |site: &Value| format!("{} {}", site["verdict"].as_str().unwrap(), site["buffer"].as_str().unwrap());
            let found = found.get(&(at + 1)).into_iter().flatten().map(word).join(", ");
            let found = found.trim_end();
            assert_eq!(found, line.split_once("// <- ").map_or("", |it| it.1), "{name}:{}", at + 1);
        }
    }
}

#[test]
fn rewrites() {
    for name in REWRITTEN {
        snapshot(
            &format!("mlir_{name}"),
            &legalized(&std::fs::read_to_string(format!("tests/mlir/{name}.mlir")).unwrap()),
        );
    }
}

/// Each `main` in `tests/mlir/printed` prints what its comments say, once it is legalized.
#[test]
fn results() {
    for (name, source) in files_ending_in("tests/mlir/printed", "mlir") {
        let numbers = |list: &str| list.split(", ").map(|number| number.parse().unwrap()).collect::<Vec<f32>>();
        let wanted = source.lines().filter_map(|line| line.split_once("// prints ")).flat_map(|line| numbers(line.1));
        assert_eq!(runner::printed(&legalized(&source)).concat(), wanted.collect_vec(), "{name}");
    }
}

#[test]
fn what_cannot_be_mended_is_refused() {
    let function = |arguments: &str, body: &str| format!("func.func @f({arguments}, %i: index) {{\n{body}\nreturn\n}}");
    let before_start = "%at = memref.load %Ends[%i] : memref<4xindex>\nmemref.store %i, %Ends[%at] : memref<4xindex>";
    let odd_atomic = "%c2 = arith.constant 2 : index\n%odd = memref.view %bytes[%c2][] : memref<8xi8> to memref<i32>
        %old = memref.atomic_rmw addi %x, %odd[] : (i32, memref<i32>) -> i32";
    let narrow = "module attributes {dlti.dl_spec = #dlti.dl_spec<index = 32 : i32>} { func.func @f() { return } }";
    for (source, wanted) in [
        (function("%A: memref<4xmemref<f32>>", "%x = memref.load %A[%i] : memref<4xmemref<f32>>"), "cannot be guarded"),
        (function("%Ends: memref<4xindex>", before_start), "give it a `tileguard.fill`"),
        (
            function("%bytes: memref<8xi8> {llvm.align = 4 : i64}, %x: i32", odd_atomic),
            "is not aligned to 4 bytes: it is off by 2",
        ),
        (narrow.into(), "`index` has 32 bits"),
    ] {
        let (code, output, errors) = on_text(&["legalize"], &source);
        assert!(code == 2 && output.is_empty() && errors.contains(wanted), "{errors}");
    }
    legalized(&function("%Ends: memref<4xindex> {tileguard.fill = 0 : index}", before_start));
}

#[test]
fn a_proved_file_comes_out_unchanged() {
    let source = std::fs::read_to_string("tests/mlir/proved.mlir").unwrap();
    assert!(sites(&source).len() >= 18);
    assert_eq!(legalized(&source), source);
}

#[test]
fn diagnostics_point_into_the_file() {
    let (code, output, errors) = tileguard(&["check", "tests/mlir/views.mlir"], "");
    assert_eq!(code, 1);
    snapshot("mlir_check", &(errors + &output));
}

#[test]
fn what_is_not_known_stays_and_is_reported() {
    let (code, output, errors) = tileguard(&["legalize", "tests/mlir/foreign.mlir"], "");
    assert_eq!(code, 0);
    upstream_tool("mlir-opt", &["--allow-unregistered-dialect"], &output);
    snapshot("mlir_foreign", &(errors + &output));
    assert_eq!(sites(&output).iter().filter(|site| site["verdict"] != "proved").count(), 10);
}

#[test]
fn bad_input_gets_an_error_at_its_place() {
    let wrong_fill = "func.func @f(%A: memref<4xf32> {tileguard.fill = 1 : i32}, %i: index) {\n  %x = memref.load %A[%i] : memref<4xf32> loc(\"a.py\":9:9)\n  return\n}";
    let deep = format!("{}{}", "module {".repeat(100_000), "}".repeat(100_000));
    let cases = [
        ("func.func @f() {\n  %x = arith.addi %y, %y : i32\n  return\n}", "<stdin>:2:19"),
        ("func.func @f() -> f32 {\n  return\n}", "<stdin>:2:3"),
        (wrong_fill, "<stdin>:2:8"),
        ("func.func @f(", "expected"),
        ("\0", "NUL"),
        (&deep, "past the limit"),
    ];
    for ((source, wanted), command) in cases.into_iter().cartesian_product(["check", "legalize"]) {
        let (code, output, errors) = on_text(&[command], source);
        assert!(code == 2 && output.is_empty() && errors.contains(wanted), "{errors}");
    }
    assert!(on_text(&["emit"], "").2.contains("only `check` and `legalize`"));
}

#[test]
fn a_file_as_people_save_it_gives_the_same_result() {
    let source = std::fs::read_to_string("tests/mlir/views.mlir").unwrap();
    let saved = format!("\u{feff}{}", source.trim_end().replace('\n', " // größe 大小 loc(\r\n"));
    assert_eq!(sites(&saved), sites(&source));
    assert_eq!(legalized(&saved), legalized(&source));
}

#[test]
fn the_pass_runs_on_a_module_or_on_each_function() {
    let source = std::fs::read_to_string("tests/mlir/foreign.mlir").unwrap();
    for is_nested in [false, true] {
        let (context, left) = (tileguard::mlir::context(), Arc::new(Mutex::new(Vec::new())));
        let (mut module, manager, seen) =
            (Module::parse(&context, &source).unwrap(), PassManager::new(&context), left.clone());
        let pass = tileguard::mlir::pass(move |site| seen.lock().unwrap().push(site.operation.clone()));
        if is_nested {
            manager.nested_under("func.func").add_pass(pass)
        } else {
            manager.add_pass(pass)
        }
        manager.run(&mut module).unwrap();
        assert!(module.as_operation().verify() && module.as_operation().to_string().contains("scf.if"));
        assert_eq!(
            *left.lock().unwrap(),
            [
                "my.touch",
                "linalg.fill",
                "llvm.store",
                "func.call",
                "func.return",
                "vector.maskedload",
                "my.store",
                "tensor.extract",
                "tensor.insert",
                "memref.store"
            ]
        );
    }
}
