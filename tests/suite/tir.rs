//! The adapter for TileLang, on trees that are made here. The Python tests run its output through TileLang.

use itertools::Itertools;
use tileguard::host::Program;
use tileguard::ir::{Binary, Compare};
use tileguard::{Options, OutOfBounds};
use tileguard_adapters::tir::*;

fn int(number: i64) -> Expr {
    Expr::constant(DType::I32, number)
}

fn function(stage: Stage, buffers: &[&Buffer], body: Stmt) -> Function {
    let parameter = |&buffer: &&Buffer| Parameter { buffer: buffer.clone(), alignment: 64, overlaps: false };
    let parameters = buffers.iter().map(parameter).collect();
    Function { stage, parameters, may_alias: false, capability: Some(90), counts: None, body }
}

fn threads(count: i64, body: impl FnOnce(&Expr) -> Stmt) -> Stmt {
    let var = Expr::var("thread", DType::I32);
    let body = body(&var);
    Stmt::new(StmtKind::Launch { var, tag: "threadIdx.x".into() }, [int(count)], [body])
}

fn clear(buffer: &Buffer, indices: impl IntoIterator<Item = Expr>) -> Stmt {
    let element = Expr::load(buffer, indices, None);
    Stmt::store(element.clone(), Expr::constant(element.dtype, 0))
}

fn verdicts(function: &Function) -> Vec<&'static str> {
    function.report().unwrap().sites.iter().map(|site| site.verdict.word()).collect()
}

/// Also checks that the result is proved and final.
fn legalized(function: &Function, options: Options) -> Function {
    let result = Function { body: function.legalize(options).unwrap().body.unwrap(), ..function.clone() };
    assert!(result.report().unwrap().is_proved() && result.legalize(options).unwrap().body.is_none());
    result
}

/// The loops and branches of a body, and the calls that are statements.
fn outline(function: &Function) -> String {
    let mut words = Vec::new();
    function.body.visit(&mut |node| match &node.kind {
        StmtKind::For { kind, .. } => words.push(format!("{kind:?}")),
        StmtKind::If | StmtKind::Store | StmtKind::Bind(_) => {
            words.push(format!("{:?}", node.kind).split('(').next().unwrap().into())
        }
        StmtKind::Evaluate => words.push(node.exprs[0].name().into()),
        _ => {}
    });
    words.join(" ")
}

/// 32 threads clear four elements each, of `size`.
fn vectorized(size: Expr) -> Function {
    let (list, lane) = (Buffer::new("A", DType::F32, vec![size], "global"), Expr::var("lane", DType::I32));
    let index = |thread: &Expr| thread.clone().binary_int(Binary::Mul, 4).binary(Binary::Add, lane.clone());
    let body = threads(32, |thread| Stmt::repeat(&lane, 4, LoopKind::Vectorized, clear(&list, [index(thread)])));
    function(Stage::Loops, &[&list], body)
}

fn gather() -> Function {
    let keys = Buffer::new("Keys", DType::I32, vec![int(32)], "global");
    let table = Buffer::new("Table", DType::F32, vec![int(100), Expr::var("n", DType::I32)], "global");
    let body = threads(32, |thread| clear(&table, [Expr::load(&keys, [thread.clone()], None), thread.clone()]));
    function(Stage::Loops, &[&keys, &table], body)
}

/// 32 threads copy 16 bytes each, from `offset` elements on.
fn copy(size: i64, offset: Expr) -> Function {
    let from = Buffer::new("A", DType::F32, vec![int(size)], "global");
    let to = Buffer::new("S", DType::F32, vec![int(128)], "shared");
    let pointer = |buffer, index| Expr::call(DType::HANDLE, "tirx.address_of", [Expr::load(buffer, [index], None)]);
    let body = threads(32, |thread| {
        let first = thread.clone().binary_int(Binary::Mul, 4);
        let operands = [pointer(&to, first.clone()), pointer(&from, first.binary(Binary::Add, offset)), int(4)];
        let copy = Stmt::evaluate(Expr::call(DType::HANDLE, "tl.ptx_cp_async", operands));
        Stmt::sequence([Stmt::new(StmtKind::Allocate(to.clone()), [], []), copy])
    });
    function(Stage::Loops, &[&from], body)
}

/// A kernel as it is printed: it clears a vector in a matrix of `n` by 4 where `thread op n`.
fn flattened(op: Compare) -> Function {
    let n = Expr::var("n", DType::I32);
    let matrix = Buffer::new("A", DType::F32, vec![n.clone(), int(4)], "global");
    let flat = Buffer::from(BufferNode { shape: vec![int(1)], ..(*matrix).clone() });
    let body = threads(32, |thread| {
        let store = clear(&flat, [thread.clone().binary_int(Binary::Mul, 4).ramp(int(1), 4)]);
        Stmt::branch(thread.clone().compare(op, n.clone()), store, None)
    });
    function(Stage::Device, &[&matrix], Stmt::new(StmtKind::Kernel(vec![matrix.data.clone(), n.clone()]), [], [body]))
}

pub fn models() -> Vec<Program> {
    let [n, offset] = ["n", "offset"].map(|name| Expr::var(name, DType::I32));
    let functions = [vectorized(n), gather(), copy(126, offset), flattened(Compare::Le)];
    functions.iter().map(|function| legalized(function, Options::default()).model().unwrap()).collect()
}

#[test]
fn a_vector_stays_where_it_fits() {
    assert_eq!(verdicts(&vectorized(int(128))), ["proved"]);
    assert_eq!(outline(&legalized(&vectorized(int(100)), Options::default())), "Vectorized If Store");
    assert_eq!(outline(&legalized(&vectorized(int(101)), Options::default())), "If Vectorized Store Unrolled If Store");
}

#[test]
fn each_lane_of_a_ramp_is_judged() {
    let verdict = |size| {
        let list = Buffer::new("A", DType::F32, vec![int(size)], "global");
        let body = threads(32, |thread| clear(&list, [thread.clone().binary_int(Binary::Mul, 4).ramp(int(1), 4)]));
        verdicts(&function(Stage::Loops, &[&list], body))[0]
    };
    assert_eq!([128, 127, 125].map(verdict), ["proved", "unsafe", "unsafe"]);
}

#[test]
fn a_loaded_index_is_evaluated_once() {
    assert_eq!(verdicts(&gather()), ["proved", "unknown"]);
    assert_eq!(outline(&legalized(&gather(), Options::default())), "Bind If Store");
}

#[test]
fn a_copy_goes_down_the_ladder() {
    let steps = |size, offset| {
        let words = outline(&legalized(&copy(size, int(offset)), Options::default()));
        ["tl.ptx_cp_async", "Store"].map(|word| words.matches(word).count())
    };
    assert_eq!(verdicts(&copy(128, int(0))), ["proved"; 2]);
    assert_eq!([steps(100, 0), steps(101, 0), steps(130, 2)], [[1, 0], [1, 4], [2, 0]]);
}

#[test]
fn a_report_suggests_a_contract() {
    assert_eq!(vectorized(Expr::var("n", DType::I32)).report().unwrap().suggestion.unwrap(), "n >= 128");
}

#[test]
fn a_guard_may_trap_or_count() {
    let trap = Options { out_of_bounds: OutOfBounds::Trap, ..Options::default() };
    assert_eq!(outline(&legalized(&gather(), trap)), "Bind If Store tileguard.observe_trap_cuda");
    let counts = Some(Buffer::new("counts", DType::I64, vec![int(8)], "global"));
    let counters = Function { counts, ..gather() }.legalize(Options::default()).unwrap().counters;
    assert_eq!(
        counters.iter().map(|counter| (&counter.buffer[..], counter.access)).collect_vec(),
        [("Table", "write")]
    );
}

#[test]
fn the_last_form_is_held_to_the_storage_of_the_hosts_buffers() {
    assert_eq!(verdicts(&flattened(Compare::Lt)), ["proved"]);
    assert_eq!(verdicts(&flattened(Compare::Le)), ["unknown"]);
    assert_eq!(outline(&legalized(&flattened(Compare::Le), Options::default())), "If If Store");
}

#[test]
fn hoisting_is_harmful_only_beside_other_code() {
    let (list, step) = (Buffer::new("A", DType::F32, vec![int(8)], "global"), Expr::var("step", DType::I32));
    let [fixed, moving] = [Expr::var("n", DType::I32), step.clone()].map(|value| value.compare_int(Compare::Lt, 4));
    let store = clear(&list, [step.clone()]);
    let under = |condition: &Expr| Stmt::branch(condition.clone(), store.clone(), None);
    let loses =
        |body| function(Stage::Loops, &[&list], Stmt::repeat(&step, 8, LoopKind::Serial, body)).hoisting_loses_code();
    assert!(loses(Stmt::branch(moving.clone(), under(&fixed), Some(store.clone()))));
    assert!(!loses(Stmt::branch(fixed.clone(), under(&moving), Some(store.clone()))));
    assert!(!loses(under(&fixed)) && !loses(Stmt::sequence([under(&fixed), store.clone()])));
}
