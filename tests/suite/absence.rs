//! An index that was never there names nothing.

use tileguard::ir::interp::{self, FaultKind, Reading};
use tileguard::ir::*;
use tileguard::{Options, OutOfBounds, ptx};

use crate::support::*;

/// `Index` is [3, 1, 2], and `Map[i]` is `7 - i`.
fn with_body(body: &str) -> Kernel {
    let params = "n: i32, Index: i32[n], Filled: i32[n] fill(0), Map: i32[8] align(16), Out: i32[8]";
    kernel(&format!("kernel k({params}) grid(1) block(32) {{ let i = thread.x;\n{body} }}"))
}

fn launch(kernel: &Kernel) -> Arguments {
    let value = |buffer: &Buffer, at: usize| match &*buffer.name {
        "Map" => 7 - at as i64,
        "Out" => 0,
        _ => [3, 1, 2][at],
    };
    arguments(kernel, &[3], value).unwrap()
}

/// Kernels that write at a loaded index, each with what `Out` holds afterwards.
fn indexed_writes() -> Vec<(Kernel, [i64; 8])> {
    let staged = "shared S: i32[8]; S[i] = 0; barrier;";
    [
        ("Out[Index[i]] = i + 1;", [0, 2, 3, 1, 0, 0, 0, 0]),
        ("let at = Index[i]; let next = at + 1; atomic_add(Out[next], 1);", [0, 0, 1, 1, 1, 0, 0, 0]),
        ("atomic_add(Out[(Index[i] as f32 * 2.0) as i32], 1);", [0, 0, 1, 0, 1, 0, 1, 0]),
        ("atomic_add(Out[Index[i] > 1 ? 4 : 5], 1);", [0, 0, 0, 0, 2, 1, 0, 0]),
        ("atomic_add(Out[exact(Index[i] * 2 + 1)], 1);", [0, 0, 0, 1, 0, 1, 0, 1]),
        ("atomic_add(Out[Map[Index[i]]], 1);", [0, 0, 0, 0, 1, 1, 1, 0]),
        ("atomic_add(Out[Index[Map[i % 8] - 5]], 1);", [0, 4, 4, 4, 0, 0, 0, 0]),
        ("let four = Index[0 +: 4]; for k in 0..4 { atomic_add(Out[lane(four, k)], 1); }", [0, 32, 32, 32, 0, 0, 0, 0]),
        ("atomic_add(Out[shuffle(Index[i], i % 4)], 1);", [0, 8, 8, 8, 0, 0, 0, 0]),
        ("view Row: i32[2] = Out + Index[i] * 2; atomic_add(Row[1], 1);", [0, 0, 0, 1, 0, 1, 0, 1]),
        ("Out[Index[i] * 2 +: 2] = 5;", [0, 0, 5, 5, 5, 5, 5, 5]),
        // The atomic is dropped, so the slot that it gives is absent too.
        ("atomic_add(Out[atomic_add(Map[Index[i]], 1)], 1);", [0, 0, 0, 0, 1, 1, 1, 0]),
        // The value of a dropped write is still evaluated.
        ("Out[Index[i]] = min(atomic_add(Out[7], 1), 0) + 9;", [0, 9, 9, 9, 0, 0, 0, 32]),
        ("for k in 0..5 { copy Out[Index[k] * 2 +: 2], Map[0 +: 2]; }", [0, 0, 7, 6, 7, 6, 7, 6]),
        ("reduce Out[Index[3]], Map[0 +: 8] with (a, b) => a + b;", [0; 8]),
        (
            &format!("{staged} cp.async &S[Index[i]], &Map[0], 1; cp.commit; cp.wait 0; barrier; Out[i] = S[i];"),
            [0, 7, 7, 7, 0, 0, 0, 0],
        ),
        // None of these indices is absent.
        ("atomic_add(Out[Filled[i]], 1);", [29, 1, 1, 1, 0, 0, 0, 0]),
        ("atomic_add(Out[Filled[i - 1]], 1);", [29, 1, 1, 1, 0, 0, 0, 0]),
        ("atomic_add(Out[i < n ? Index[i] : 6], 1);", [0, 1, 1, 1, 0, 0, 29, 0]),
        ("atomic_add(Out[select(i < n, Index[i], 6)], 1);", [0, 1, 1, 1, 0, 0, 29, 0]),
        ("atomic_add(Out[ballot(Index[i] > 1)], 1);", [0, 0, 0, 0, 0, 32, 0, 0]),
        ("var sum = 0; for k in 0..8 { sum = sum + Index[k]; } atomic_add(Out[sum], 1);", [0, 0, 0, 0, 0, 0, 32, 0]),
        ("Out[i] = Map[Index[i]];", [4, 6, 5, 7, 7, 7, 7, 7]),
    ]
    .map(|(body, wanted)| (with_body(body), wanted))
    .into()
}

#[test]
fn a_write_at_an_absent_index_is_dropped() {
    for (original, wanted) in indexed_writes() {
        let (launch, legal) = (launch(&original), legal(&original));
        for (kernel, reading) in [(&original, Reading::Safe), (&legal, Reading::Raw)] {
            assert_eq!(interpret(kernel, &launch, reading).buffers[3].values().collect::<Vec<_>>(), wanted, "{kernel}");
        }
    }
}

#[test]
#[ignore = "needs ptxas: run tools/test"]
fn ptxas_accepts_writes_at_absent_indices() {
    for (original, _) in indexed_writes() {
        assemble_legalized(&original, ptx::Arch::Sm80);
    }
}

#[test]
fn an_element_before_the_start_needs_a_fill_or_a_branch() {
    for (body, culprit) in [
        ("Out[Index[i - 1]] = 1;", Some("Index[i - 1]")),
        ("let start = Index[i - 1]; atomic_add(Out[Index[i] - start], 1);", Some("Index[i - 1]")),
        ("view Before: i32[n] = Index + -1; Out[Before[i]] = 1;", Some("Before[i]")),
        ("Out[select(i > 0, Map[i - 1], 0) + Index[i - 2]] = 1;", Some("Index[i - 2]")),
        ("let start = Index[i - 1]; if i > 0 { Out[start] = 1; }", None),
        ("Out[select(i > 0, Index[i - 1], 0)] = 1;", None),
        ("Out[Index[Map[i] - 1]] = 1;", None),
        ("for k in Map[0]..Map[1] { Out[Index[k]] = 1; }", None),
        ("Out[i] = Index[i - 1];", None),
    ] {
        let original = with_body(body);
        let error = tileguard::legalize(&original, Options::default()).err();
        let place =
            |error: &Error| original.exprs.iter().find(|it| original.exprs.span(it.0) == error.span()).unwrap().0;
        assert_eq!(error.as_ref().map(|error| original.show(place(error))).as_deref(), culprit, "{body}");
        assert!(error.is_none_or(|error| error.help().unwrap().contains("fill(0)")));
    }
}

#[test]
fn the_read_of_an_absent_index_traps_and_counts() {
    let original = with_body("Out[Index[i]] = Map[i];");
    let with = |options| tileguard::legalize(&original, options).unwrap();
    let trapping = with(Options { out_of_bounds: OutOfBounds::Trap, ..Options::default() }).kernel;
    let fault = interp::run(&trapping, &mut launch(&original), Reading::Raw).unwrap().fault;
    assert_eq!(fault.map(|fault| fault.kind), Some(FaultKind::Trap));

    let (counting, mut launch) = (with(Options { count_drops: true, ..Options::default() }), launch(&original));
    let drops = counting.drops.unwrap();
    launch.buffers.push(drops.counters());
    let dropped = drops.read(interpret(&counting.kernel, &launch, Reading::Raw).buffers.last().unwrap());
    let counts: Vec<_> = dropped.iter().map(|site| (&*site.buffer, site.elements)).collect();
    assert_eq!(counts, [("Out", 29), ("Index", 29), ("Map", 24)]);
}
