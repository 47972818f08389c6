//! Random accesses through random views, legalized and run, against the safe reading as it is worked out here.

use std::rc::Rc;

use fastrand::Rng;
use itertools::{Itertools, iproduct};

use super::runner::*;
use super::{legalized, sites};
use crate::support::seeds;

const LEN: usize = 160;
const FUNCTIONS: usize = 150;
const PADDING: f32 = -7.0;

/// The values of `%p0` and on.
type Parameters = [i64; 4];
type Formula<T> = Rc<dyn Fn(&Window, &Parameters) -> T>;
type Locate = Rc<dyn Fn(&Window, &Parameters, [i64; 2]) -> Option<usize>>;
/// Does the access on the buffer, and gives what it prints.
type Meaning = Box<dyn Fn(&Window, &Parameters, &mut [f32]) -> Vec<f32>>;

/// A memref of rank 2, and where its elements are.
#[derive(Clone)]
struct View {
    name: String,
    ty: String,
    is_contiguous: bool,
    locate: Locate,
    /// Its rows, its columns, and how far apart its rows are, if its last stride is 1.
    grid: Formula<[i64; 3]>,
}

struct Writer<'a> {
    random: &'a mut Rng,
    lines: Vec<String>,
}

impl Writer<'_> {
    fn bind(&mut self, definition: String) -> String {
        self.lines.push(format!("%{} = {definition}", self.lines.len()));
        format!("%{}", self.lines.len() - 1)
    }

    fn index(&mut self) -> (String, Formula<i64>) {
        let (at, size) = (self.random.usize(..4), self.random.i64(1..5));
        let constant = self.bind(format!("arith.constant {size} : index"));
        let (name, meaning): (&str, fn(i64, i64) -> i64) = match self.random.u8(..9) {
            0 | 1 => return (constant, Rc::new(move |_, _| size)),
            2 => ("remui", |a, b| (a as u64 % b as u64) as i64),
            3 => ("remsi", |a, b| a % b),
            4 => ("andi", |a, b| a & b),
            5 => ("minsi", i64::min),
            6 => ("muli", i64::wrapping_mul),
            _ => return (format!("%p{at}"), Rc::new(move |_, values| values[at])),
        };
        (
            self.bind(format!("arith.{name} %p{at}, {constant} : index")),
            Rc::new(move |_, values| meaning(values[at], size)),
        )
    }

    fn view(&mut self, parent: View, is_first: bool) -> View {
        let (View { name, ty, locate, .. }, sizes) = (parent.clone(), [0; 2].map(|_| self.random.i64(4..8)));
        let is_within = move |at: [i64; 2]| (0..2).all(|axis| (0..sizes[axis]).contains(&at[axis]));
        let ((a, first), (b, second), [rows, columns]) = (self.index(), self.index(), sizes);
        let typed = |sizes: &str, last| format!("memref<{sizes}xf32, strided<[?, {last}], offset: ?>>");
        match self.random.u8(..4) {
            0 | 1 => {
                let step = if self.random.u8(..4) == 0 { 2 } else { 1 };
                let is_contiguous = parent.is_contiguous && step == 1;
                let own = typed(&format!("{rows}x{columns}"), if is_contiguous { "1" } else { "?" });
                let step_text =
                    if is_contiguous { "1".into() } else { self.bind(format!("arith.constant {step} : index")) };
                let name = self.bind(format!(
                    "memref.subview {name}[{a}, {b}] [{rows}, {columns}] [1, {step_text}] : {ty} to {own}"
                ));
                let locate = move |window: &Window, values: &Parameters, at: [i64; 2]| {
                    is_within(at).then_some(())?;
                    locate(
                        window,
                        values,
                        [first(window, values).wrapping_add(at[0]), second(window, values).wrapping_add(at[1] * step)],
                    )
                };
                let grid =
                    move |window: &Window, values: &Parameters| [rows, columns, (parent.grid)(window, values)[2]];
                View { name, ty: own, is_contiguous, locate: Rc::new(locate), grid: Rc::new(grid) }
            }
            2 if is_first => {
                let own = typed(&format!("{rows}x{columns}"), "1");
                let lists = format!("offset: [{a}], sizes: [{rows}, {columns}], strides: [{b}, 1]");
                let name = self.bind(format!("memref.reinterpret_cast {name} to {lists} : {ty} to {own}"));
                let pitch = second.clone();
                let grid = Rc::new(move |window: &Window, values: &Parameters| [rows, columns, pitch(window, values)]);
                let locate = move |window: &Window, values: &Parameters, at: [i64; 2]| {
                    let flat = first(window, values)
                        .wrapping_add(at[0].wrapping_mul(second(window, values)))
                        .wrapping_add(at[1]);
                    let last = window.at(&[window.sizes[0] - 1, window.sizes[1] - 1])? as i64;
                    (is_within(at) && (window.offset..=last).contains(&flat)).then_some(flat as usize)
                };
                View { name, ty: own, is_contiguous: true, locate: Rc::new(locate), grid }
            }
            _ => {
                let any = typed("?x?", "?");
                let cast = if ty == any { name } else { self.bind(format!("memref.cast {name} : {ty} to {any}")) };
                let name = self.bind(format!("memref.transpose {cast} (i, j) -> (j, i) : {any} to {any}"));
                View {
                    name,
                    ty: any,
                    is_contiguous: false,
                    locate: Rc::new(move |window, values, [i, j]| locate(window, values, [j, i])),
                    grid: parent.grid,
                }
            }
        }
    }

    /// A mask over so many rows and columns, with the columns that it leaves on.
    fn mask(&mut self, shape: &[i64]) -> (String, Formula<i64>) {
        let ((end, columns), all) = (self.index(), self.bind("arith.constant 9 : index".into()));
        // The lowering of a mask cuts its end to 32 bits.
        let (zero, end) =
            (self.bind("arith.constant 0 : index".into()), self.bind(format!("arith.minsi {end}, {all} : index")));
        let end = self.bind(format!("arith.maxsi {end}, {zero} : index"));
        let ends = if shape.len() == 2 { format!("{all}, {end}") } else { end };
        (self.bind(format!("vector.create_mask {ends} : vector<{}xi1>", shape.iter().join("x"))), columns)
    }

    fn access(&mut self, view: View) -> Meaning {
        let (View { name, ty, locate, is_contiguous, grid }, (i, row), (j, column)) =
            (view, self.index(), self.index());
        let (place, writes) = (format!("{name}[{i}, {j}]"), self.random.bool());
        let kind = self.random.u8(..if is_contiguous { 8 } else { 3 });
        let shape = match kind {
            0 => vec![],
            // Upstream cannot lower a plain load or store of two axes.
            1..=3 if self.random.bool() => vec![2, 3],
            _ => vec![4],
        };
        // Where each lane is from the start, and its column in the mask.
        let mut lanes = match shape[..] {
            [] => vec![([0, 0], 0)],
            [count] => (0..count).map(|at| ([0, at], at)).collect(),
            _ => iproduct!(0..2, 0..3).map(|(i, j)| ([i, j], j)).collect(),
        };
        let numbers = (100..100 + lanes.len()).map(|it| format!("{it}.0")).collect_vec();
        let vector = format!("vector<{}xf32>", shape.iter().join("x"));
        let (moved, list) = match shape[..] {
            [] => ("f32".into(), numbers[0].clone()),
            [_] => (vector.clone(), format!("dense<[{}]>", numbers.join(", "))),
            _ => (vector.clone(), format!("dense<[[{}], [{}]]>", numbers[..3].join(", "), numbers[3..].join(", "))),
        };
        let (value, padding) = (
            self.bind(format!("arith.constant {list} : {moved}")),
            self.bind(format!("arith.constant {PADDING:?} : f32")),
        );
        let (mut fill, mut end, mut is_atomic) = (PADDING, None, false);
        let [read, write] = match kind {
            0 => {
                (fill, is_atomic) = (0.0, !writes && self.random.bool());
                let atomic = format!("memref.atomic_rmw addf {value}, {place} : (f32, {ty}) -> f32");
                [
                    if is_atomic { atomic } else { format!("memref.load {place} : {ty}") },
                    format!("memref.store {value}, {place} : {ty}"),
                ]
            }
            1 => {
                let (local, own) = (
                    format!("memref<{}x{}xf32>", 1.max(shape.len() as i64), shape[shape.len() - 1]),
                    ty.replace("1]", "?]"),
                );
                let (sizes, zero) = (local[7..10].replace('x', ", "), self.bind("arith.constant 0 : index".into()));
                let own = format!("memref<{}{}", &local[7..11], &own[own.find("f32").unwrap()..]);
                let (buffer, one) =
                    (self.bind(format!("memref.alloca() : {local}")), self.bind("arith.constant 1 : index".into()));
                let tile = self.bind(format!("memref.subview {place} [{sizes}] [1, {one}] : {ty} to {own}"));
                self.lines.push(format!("vector.transfer_write {value}, {buffer}[{zero}, {zero}] : {vector}, {local}"));
                self.lines.extend((!writes).then(|| format!("memref.copy {tile}, {buffer} : {own} to {local}")));
                fill = 0.0;
                [
                    format!("vector.transfer_read {buffer}[{zero}, {zero}], {padding} : {local}, {vector}"),
                    format!("memref.copy {buffer}, {tile} : {local} to {own}"),
                ]
            }
            2 | 3 => {
                let is_turned = self.random.u8(..3) == 0;
                let results = [["j", "i"], ["i, j", "j, i"]][shape.len() - 1][usize::from(is_turned)];
                let flags = shape.iter().map(|_| self.random.bool()).join(", ");
                let attributes =
                    format!("{{in_bounds = [{flags}], permutation_map = affine_map<(i, j) -> ({results})>}}");
                let mask_shape = if is_turned { shape.iter().rev().copied().collect() } else { shape.clone() };
                for (at, column) in lanes.iter_mut().filter(|_| is_turned) {
                    (*at, *column) = ([at[1], at[0]], if shape.len() == 2 { at[0] } else { *column });
                }
                let (mask, is_wrapped) = (self.random.bool().then(|| self.mask(&mask_shape)), self.random.bool());
                let operand =
                    mask.as_ref().filter(|_| !is_wrapped).map_or(String::new(), |mask| format!(", {}", mask.0));
                let read = format!("vector.transfer_read {place}, {padding}{operand} {attributes} : {ty}, {vector}");
                let write = format!("vector.transfer_write {value}, {place}{operand} {attributes} : {vector}, {ty}");
                end = mask.as_ref().map(|mask| mask.1.clone());
                match mask.filter(|_| is_wrapped) {
                    Some((mask, _)) => [(read, format!(" -> {vector}")), (write, String::new())].map(|(op, result)| {
                        format!("vector.mask {mask} {{ {op} }} : vector<{}xi1>{result}", mask_shape.iter().join("x"))
                    }),
                    None => [read, write],
                }
            }
            4 | 5 => {
                fill = 0.0;
                [
                    format!("vector.load {place} : {ty}, {vector}"),
                    format!("vector.store {value}, {place} : {ty}, {vector}"),
                ]
            }
            _ => {
                let ((mask, columns), padding) =
                    (self.mask(&shape), self.bind(format!("vector.broadcast {padding} : f32 to {vector}")));
                let (mut names, mut place, mut types) = (["maskedload", "maskedstore"], place, format!("{ty}, "));
                if kind == 7 {
                    let offsets = self.random.choose_multiple(-3..6i64, 4);
                    lanes.iter_mut().zip(&offsets).for_each(|(lane, &offset)| lane.0[1] = offset);
                    let list = self.bind(format!("arith.constant dense<{offsets:?}> : vector<4xi32>"));
                    (names, place, types) =
                        (["gather", "scatter"], format!("{place} [{list}]"), format!("{ty}, vector<4xi32>, "));
                }
                end = Some(columns);
                let types = format!("{types}vector<4xi1>, {vector}");
                [
                    format!("vector.{} {place}, {mask}, {padding} : {types} into {vector}", names[0]),
                    format!("vector.{} {place}, {mask}, {value} : {types}", names[1]),
                ]
            }
        };
        if writes {
            self.lines.push(write);
        } else {
            let result = self.bind(read);
            self.lines.push(format!("vector.print {result} : {moved}"));
        }
        Box::new(move |window, values, buffer| {
            let (start, mut printed) = ([row(window, values), column(window, values)], Vec::new());
            for (&(step, column), value) in lanes.iter().zip(100..) {
                let is_on = end.as_ref().is_none_or(|end| column < end(window, values));
                let (mut at, [rows, columns, pitch]) =
                    ([0, 1].map(|axis| start[axis].wrapping_add(step[axis])), grid(window, values));
                // An offset counts in memory, and may lead into another row.
                if kind == 7 && (0..rows).contains(&at[0]) && !(0..columns).contains(&at[1]) {
                    let flat = at[0].wrapping_mul(pitch).wrapping_add(at[1]);
                    let row = flat / pitch.max(1);
                    at = [row, flat.wrapping_sub(row.wrapping_mul(pitch))];
                }
                let at = locate(window, values, at).filter(|_| is_on);
                printed.extend((!writes).then(|| at.map_or(fill, |at| buffer[at])));
                at.filter(|_| writes).into_iter().for_each(|at| buffer[at] = value as f32);
                at.filter(|_| is_atomic).into_iter().for_each(|at| buffer[at] += value as f32);
            }
            printed
        })
    }
}

#[test]
fn legalized_functions_give_the_safe_reading_and_touch_nothing_else() {
    for seed in seeds(1) {
        let (mut random, mut functions, mut calls, mut wanted) =
            (Rng::with_seed(seed), Vec::new(), Vec::new(), Vec::new());
        for at in 0..FUNCTIONS {
            let mut writer = Writer { random: &mut random, lines: Vec::new() };
            let (is_dynamic, depth) = (writer.random.bool(), writer.random.usize(..3));
            let ty = Window::new(0, &[8, 9]).ty(is_dynamic);
            let root = View {
                name: "%A".into(),
                ty: ty.clone(),
                is_contiguous: true,
                locate: Rc::new(|window, _, at| window.at(&at)),
                grid: Rc::new(|window, _| [window.sizes[0], window.sizes[1], window.strides[0]]),
            };
            let view = (0..depth).fold(root, |view, level| writer.view(view, level == 0));
            let meaning = writer.access(view);
            let body = writer.lines.join("\n");
            functions.push(format!(
                "func.func @f{at}(%A: {ty}, %p0: index, %p1: index, %p2: index, %p3: index) {{\n{body}\nreturn\n}}"
            ));
            for _ in 0..6 {
                let window = Window::new(30, &if is_dynamic { [random.i64(0..9), random.i64(0..10)] } else { [8, 9] });
                let values = [0; 4].map(|_| match random.u8(..16) {
                    0 => [i64::MAX - 1, i64::MIN, 1 << 32, -(1 << 32)][random.usize(..4)],
                    1..5 => random.i64(-3..12),
                    5 => random.i64(28..60),
                    _ => random.i64(0..4),
                });
                let mut buffer = initial(LEN);
                wanted.push((at, [meaning(&window, &values, &mut buffer), buffer].concat()));
                calls.push(Call {
                    function: format!("f{at}"),
                    windows: vec![window],
                    is_dynamic,
                    indices: values.into(),
                });
            }
        }
        let source = functions.join("\n");
        let verdicts = sites(&source).iter().map(|site| site["verdict"].to_string()).counts();
        assert!(verdicts.len() >= 2 && verdicts["\"proved\""] > FUNCTIONS / 20, "{verdicts:?}");
        for (call, (at, wanted), found) in itertools::izip!(&calls, wanted, run(&legalized(&source), LEN, &calls)) {
            let differences = wanted.iter().zip_eq(&found).enumerate().filter(|(_, (a, b))| a != b).collect_vec();
            assert!(
                differences.is_empty(),
                "seed {seed}: {differences:?} with {:?} {:?} in\n{}",
                call.windows,
                call.indices,
                functions[at]
            );
        }
    }
}
