//! Runs functions under `mlir-runner`, on windows of one larger buffer.

use std::fmt::Write as _;
use std::io::Write;
use std::process::{Command, Output};

use itertools::Itertools;

const LOWERING: &str = "--pass-pipeline=builtin.module(func.func(lower-vector-mask,lower-vector-multi-reduction),\
    convert-linalg-to-loops,convert-vector-to-scf,expand-strided-metadata,affine-expand-index-ops,lower-affine,\
    convert-scf-to-cf,arith-expand,convert-vector-to-llvm,\
    finalize-memref-to-llvm,convert-to-llvm,reconcile-unrealized-casts)";

fn prefix() -> String {
    std::env::var("MLIR_SYS_220_PREFIX").unwrap()
}

fn start(name: &str, arguments: &[&str], input: &str) -> Output {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(input.as_bytes()).unwrap();
    Command::new(format!("{}/bin/{name}", prefix())).args(arguments).arg(file.path()).output().unwrap()
}

fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).lines().take(12).join("\n"));
    String::from_utf8(output.stdout).unwrap()
}

pub fn upstream_tool(name: &str, arguments: &[&str], input: &str) -> String {
    succeeded(start(name, arguments, input))
}

/// A part of the buffer, whose last stride is 1.
#[derive(Clone, Debug)]
pub struct Window {
    pub offset: i64,
    pub sizes: Vec<i64>,
    pub strides: Vec<i64>,
}

impl Window {
    /// With a gap after each row.
    pub fn new(offset: i64, sizes: &[i64]) -> Self {
        let mut strides = vec![1; sizes.len()];
        (1..sizes.len()).rev().for_each(|axis| strides[axis - 1] = strides[axis] * (sizes[axis] + 2));
        Self { offset, sizes: sizes.into(), strides }
    }

    /// Where an element is in the buffer, if it is inside.
    pub fn at(&self, indices: &[i64]) -> Option<usize> {
        indices.iter().zip(&self.sizes).all(|(index, &size)| (0..size).contains(index)).then_some(())?;
        Some(
            (self.offset + indices.iter().zip(&self.strides).map(|(index, stride)| index * stride).sum::<i64>())
                as usize,
        )
    }

    pub fn ty(&self, is_dynamic: bool) -> String {
        let sizes = self.sizes.iter().map(|size| if is_dynamic { "?".into() } else { size.to_string() }).join("x");
        format!("memref<{sizes}xf32, strided<[{}1], offset: ?>>", "?, ".repeat(self.sizes.len() - 1))
    }
}

pub struct Call {
    pub function: String,
    pub windows: Vec<Window>,
    pub is_dynamic: bool,
    pub indices: Vec<i64>,
}

/// What the buffer holds before each call.
pub fn initial(len: usize) -> Vec<f32> {
    (0..len).map(|at| (at % 29 + 1) as f32).collect()
}

/// Gives for each call the numbers that it prints, and then the buffer. `module` is printed MLIR.
pub fn run(module: &str, len: usize, calls: &[Call]) -> Vec<Vec<f32>> {
    let all = format!("memref<{len}xf32>");
    let mut main = format!(
        "func.func @reset(%all: {all}) {{
           affine.for %i = 0 to {len} {{
             %n = affine.apply affine_map<(i) -> (i mod 29 + 1)>(%i)
             %m = arith.index_cast %n : index to i32
             %x = arith.sitofp %m : i32 to f32
             memref.store %x, %all[%i] : {all}
           }}
           return
         }}
         func.func @show(%all: {all}) {{
           affine.for %i = 0 to {len} {{
             %x = memref.load %all[%i] : {all}
             vector.print %x : f32
           }}
           vector.print str \"|\"
           return
         }}
         func.func @main() {{
           %all = memref.alloc() : {all}\n"
    );
    let mut count = 0;
    let mut name = |main: &mut String, definition: String| {
        count += 1;
        writeln!(main, "%v{count} = {definition}").unwrap();
        format!("%v{count}")
    };
    for call in calls {
        let mut arguments = Vec::new();
        for window in &call.windows {
            let mut list = |values: &[i64]| {
                values.iter().map(|it| name(&mut main, format!("arith.constant {it} : index"))).collect_vec()
            };
            let (offset, strides) = (list(&[window.offset]).remove(0), list(&window.strides[..window.sizes.len() - 1]));
            let sizes = if call.is_dynamic { list(&window.sizes).join(", ") } else { window.sizes.iter().join(", ") };
            let (strides, ty) = (strides.iter().map(|it| format!("{it}, ")).join(""), window.ty(call.is_dynamic));
            let cast = format!(
                "memref.reinterpret_cast %all to offset: [{offset}], sizes: [{sizes}], strides: [{strides}1] : {all} to {ty}"
            );
            arguments.push((name(&mut main, cast), ty));
        }
        arguments.extend(
            call.indices.iter().map(|it| (name(&mut main, format!("arith.constant {it} : index")), "index".into())),
        );
        let (values, types) =
            (arguments.iter().map(|it| &it.0).join(", "), arguments.iter().map(|it| &it.1).join(", "));
        writeln!(main, "call @reset(%all) : ({all}) -> ()\ncall @{}({values}) : ({types}) -> ()", call.function)
            .unwrap();
        writeln!(main, "call @show(%all) : ({all}) -> ()").unwrap();
    }
    let whole = format!("{}{main}return\n}}\n}}", module.trim_end().strip_suffix('}').unwrap());
    printed(&whole)
}

pub fn lowered_and_run(module: &str) -> Output {
    let libraries =
        format!("--shared-libs={0}/lib/libmlir_c_runner_utils.so.22.1,{0}/lib/libmlir_runner_utils.so.22.1", prefix());
    let lowered = upstream_tool("mlir-opt", &[LOWERING], module);
    start("mlir-runner", &["-e", "main", "--entry-point-result=void", &libraries], &lowered)
}

/// The numbers that `main` prints, in groups that a `|` ends.
pub fn printed(module: &str) -> Vec<Vec<f32>> {
    let output = succeeded(lowered_and_run(module));
    let numbers = |text: &str| {
        text.split(['(', ')', ',', ' ', '\n']).filter(|it| !it.is_empty()).map(|it| it.parse().unwrap()).collect()
    };
    output.trim_end().split_terminator('|').map(numbers).collect()
}
