//! Do no harm: a legal function prints the same, wherever in upstream's pipelines it is legalized.

use std::fmt::Write;

use fastrand::Rng;

use super::on_text;
use super::runner::{printed, upstream_tool};
use crate::support::seeds;

const FUNCTIONS: usize = 12;
const PIPELINES: [&[&str]; 5] = [
    &[
        "--convert-linalg-to-loops --canonicalize --cse",
        "--fold-memref-alias-ops",
        "--affine-expand-index-ops --lower-affine",
        "--canonicalize",
        "--convert-scf-to-cf",
    ],
    &[
        "--convert-linalg-to-affine-loops",
        "--expand-strided-metadata",
        "--canonicalize --cse --loop-invariant-code-motion",
        "--convert-vector-to-scf",
        "--lower-affine",
    ],
    &[
        "--inline --convert-linalg-to-parallel-loops",
        "--scf-parallel-loop-tiling=parallel-loop-tile-sizes=2,3",
        "--fold-memref-alias-ops --canonicalize",
        "--sccp",
    ],
    &[
        "--convert-linalg-to-loops --scf-for-loop-peeling",
        "--convert-vector-to-scf=full-unroll",
        "--scf-for-to-while",
        "--expand-strided-metadata --lower-affine --arith-expand",
    ],
    &[
        "--inline --convert-linalg-to-affine-loops",
        "--pass-pipeline=builtin.module(func.func(affine-loop-unroll{unroll-factor=2},affine-scalrep))",
        "--flatten-memref",
        "--canonicalize",
    ],
];

/// Writes a function whose accesses are all inside, and the call of it on a buffer of 24 x 5 numbers.
struct Writer<'a> {
    random: &'a mut Rng,
    text: String,
    /// The values of `%p0` and on. Some numbers come through these, so that they are not known.
    parameters: Vec<usize>,
    /// Upstream's `--flatten-memref` fails on a transfer with two axes.
    will_be_flattened: bool,
}

impl Writer<'_> {
    fn bind(&mut self, definition: impl AsRef<str>) -> String {
        let name = format!("%v{}", self.text.len());
        writeln!(self.text, "{name} = {}", definition.as_ref()).unwrap();
        name
    }

    fn number(&mut self, value: usize) -> String {
        if self.random.bool() {
            return self.bind(format!("arith.constant {value} : index"));
        }
        self.parameters.push(value);
        format!("%p{}", self.parameters.len() - 1)
    }

    /// A view with two axes: its name, its type and its sizes.
    fn view(&mut self, root: &str) -> (String, String, [usize; 2]) {
        let (mut name, mut ty, mut sizes) = ("%A".to_owned(), root.to_owned(), [24, 5]);
        if self.random.bool() {
            let flat = if root.contains('?') { "memref<?xf32>" } else { "memref<120xf32>" };
            let list = self.bind(format!("memref.collapse_shape %A [[0, 1]] : {root} into {flat}"));
            let (start, size) = (self.random.usize(..110), self.number(2));
            let at = self.number(start);
            let moved = self.bind(format!("vector.load {list}[{at}] : {flat}, vector<8xf32>"));
            writeln!(self.text, "vector.store {moved}, {list}[{size}] : {flat}, vector<8xf32>").unwrap();
            sizes = [[10, 12], [15, 8], [6, 20]][self.random.usize(..3)];
            let rows = if root.contains('?') { self.number(sizes[0]) } else { sizes[0].to_string() };
            ty = format!("memref<{}x{}xf32>", if root.contains('?') { "?" } else { &rows }, sizes[1]);
            name = self.bind(format!(
                "memref.expand_shape {list} [[0, 1]] output_shape [{rows}, {}] : {flat} into {ty}",
                sizes[1]
            ));
        }
        let any = "memref<?x?xf32, strided<[?, 1], offset: ?>>";
        for _ in 0..self.random.u8(..3) {
            let source = self.bind(format!("memref.cast {name} : {ty} to {any}"));
            let new = [self.random.usize(2..=sizes[0]), self.random.usize(4..=sizes[1])];
            let starts = [0, 1].map(|axis| self.random.usize(..=sizes[axis] - new[axis]));
            let [i, j, m, n] = [starts[0], starts[1], new[0], new[1]].map(|number| self.number(number));
            name = self.bind(format!("memref.subview {source}[{i}, {j}] [{m}, {n}] [1, 1] : {any} to {any}"));
            (ty, sizes) = (any.into(), new);
        }
        (name, ty, sizes)
    }

    fn access(&mut self, root: &str) {
        let (view, ty, [rows, columns]) = self.view(root);
        let ([zero, one, four], row) = ([0, 1, 4].map(|number| self.number(number)), self.random.usize(..rows));
        let ([m, n, row], pad) =
            ([rows, columns, row].map(|it| self.number(it)), self.bind("arith.constant 3.0 : f32"));
        let (id, pads) = (self.text.len(), self.bind(format!("vector.broadcast {pad} : f32 to vector<4xf32>")));
        let by_fours = |body: String| {
            format!(
                "scf.for %i{id} = {zero} to {m} step {one} {{ scf.for %j{id} = {zero} to {n} step {four} {{\n{body}\n}} }}"
            )
        };
        let place = format!("{view}[%i{id}, %j{id}]");
        let code = match self.random.u8(..6) {
            0 => format!("linalg.add ins({view}, {view} : {ty}, {ty}) outs({view} : {ty})"),
            1 => by_fours(format!(
                "%x{id} = vector.transfer_read {place}, {pad} : {ty}, vector<4xf32>
                 %y{id} = arith.mulf %x{id}, {pads} : vector<4xf32>
                 vector.transfer_write %y{id}, {place} : vector<4xf32>, {ty}"
            )),
            2 => by_fours(format!(
                "%r{id} = arith.subi {n}, %j{id} : index
                 %m{id} = vector.create_mask %r{id} : vector<4xi1>
                 %x{id} = vector.maskedload {place}, %m{id}, {pads} : {ty}, vector<4xi1>, vector<4xf32> into vector<4xf32>
                 %y{id} = arith.addf %x{id}, {pads} : vector<4xf32>
                 vector.maskedstore {place}, %m{id}, %y{id} : {ty}, vector<4xi1>, vector<4xf32>"
            )),
            3 if !self.will_be_flattened => format!(
                "%x{id} = vector.transfer_read {view}[{zero}, {zero}], {pad} {{in_bounds = [true, true]}} : {ty}, vector<2x4xf32>
                 vector.transfer_write %x{id}, {view}[{row}, {one}] : vector<2x4xf32>, {ty}"
            ),
            4 => format!(
                "%o{id} = arith.constant dense<[119, 0, 57, 6]> : vector<4xi32>
                 %m{id} = arith.constant dense<true> : vector<4xi1>
                 %x{id} = vector.gather %A[{zero}, {zero}] [%o{id}], %m{id}, {pads} : {root}, vector<4xi32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
                 vector.store %x{id}, {view}[{row}, {zero}] : {ty}, vector<4xf32>"
            ),
            // What outlining leaves of a decomposed memref.
            _ => format!(
                "%b{id}, %o{id}, %n{id}:2, %s{id}:2 = memref.extract_strided_metadata {view} : {ty} -> memref<f32>, index, index, index, index, index
                 func.call @outlined(%b{id}, %o{id}, %n{id}#1) : (memref<f32>, index, index) -> ()"
            ),
        };
        writeln!(self.text, "{code}").unwrap();
    }
}

fn module(seed: u64, will_be_flattened: bool) -> String {
    let random = &mut Rng::with_seed(seed);
    let mut text = String::from(
        "func.func @outlined(%base: memref<f32>, %offset: index, %count: index) attributes {no_inline} {
           %row = memref.reinterpret_cast %base to offset: [%offset], sizes: [%count], strides: [1] : memref<f32> to memref<?xf32, strided<[1], offset: ?>>
           %x = arith.constant 7.0 : f32
           affine.for %i = 0 to %count { memref.store %x, %row[%i] : memref<?xf32, strided<[1], offset: ?>> }
           return
         }\n",
    );
    let mut main = String::from("func.func @main() {\n%A = memref.alloc() : memref<24x5xf32>\n");
    for at in 0..FUNCTIONS {
        let root = if random.bool() { "memref<24x5xf32>" } else { "memref<?x?xf32>" };
        let mut writer = Writer { random, text: String::new(), parameters: Vec::new(), will_be_flattened };
        (0..2).for_each(|_| writer.access(root));
        let (mut declared, mut values, mut types) = (format!("%A: {root}"), format!("%A{at}"), root.to_owned());
        for (position, value) in writer.parameters.iter().enumerate() {
            writeln!(main, "%c{at}_{position} = arith.constant {value} : index").unwrap();
            declared += &format!(", %p{position}: index");
            (values, types) = (format!("{values}, %c{at}_{position}"), types + ", index");
        }
        writeln!(text, "func.func @f{at}({declared}) {{\n{}return\n}}", writer.text).unwrap();
        let each = |body: &str| format!("affine.for %i = 0 to 24 {{ affine.for %j = 0 to 5 {{\n{body}\n}} }}\n");
        main += &each(
            "%n = affine.apply affine_map<(i, j) -> (i * 5 + j + 1)>(%i, %j)\n%w = arith.index_cast %n : index to i32
             %x = arith.sitofp %w : i32 to f32\nmemref.store %x, %A[%i, %j] : memref<24x5xf32>",
        );
        writeln!(main, "%A{at} = memref.cast %A : memref<24x5xf32> to {root}\ncall @f{at}({values}) : ({types}) -> ()")
            .unwrap();
        main += &each("%x = memref.load %A[%i, %j] : memref<24x5xf32>\nvector.print %x : f32");
        main += "vector.print str \"|\"\n";
    }
    text + &main + "return\n}"
}

#[test]
fn legalizing_after_any_stage_changes_no_result() {
    for seed in seeds(PIPELINES.len() as u64) {
        let pipeline = PIPELINES[seed as usize % PIPELINES.len()];
        let mut text = module(seed, pipeline.contains(&"--flatten-memref"));
        for stage in ["--cse"].iter().chain(pipeline) {
            text = upstream_tool("mlir-opt", &stage.split(' ').collect::<Vec<_>>(), &text);
            let (code, legal, errors) = on_text(&["legalize"], &text);
            assert_eq!(code, 0, "seed {seed} after {stage}: {errors}");
            let (wanted, found) = (printed(&text), printed(&legal));
            assert_eq!((wanted.len(), found.len()), (FUNCTIONS, FUNCTIONS));
            let differs = (0..FUNCTIONS).find(|&at| wanted[at] != found[at]);
            assert_eq!(differs, None, "seed {seed} after {stage}:\n{text}");
        }
    }
}

#[test]
fn an_outlined_kernel_keeps_its_stores() {
    let source = "func.func @fill(%A: memref<4x8xf32>, %x: f32) {
      %c1 = arith.constant 1 : index
      %c4 = arith.constant 4 : index
      %c8 = arith.constant 8 : index
      gpu.launch blocks(%bx, %by, %bz) in (%gx = %c4, %gy = %c1, %gz = %c1) threads(%tx, %ty, %tz) in (%sx = %c8, %sy = %c1, %sz = %c1) {
        memref.store %x, %A[%bx, %tx] : memref<4x8xf32>
        gpu.terminator
      }
      return
    }";
    let outlined = upstream_tool("mlir-opt", &["--gpu-decompose-memrefs", "--gpu-kernel-outlining"], source);
    assert_eq!(on_text(&["legalize"], &outlined).1, outlined);
    assert_eq!(on_text(&["check"], &outlined).0, 1, "nothing in the kernel says how far its base buffer goes");
}
