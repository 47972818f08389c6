//! The meaning of the language, with the right values written out.

use itertools::Itertools;
use tileguard::ir::interp::{self, FaultKind, Reading};
use tileguard::ir::*;

use crate::support::*;

/// Runs a body with `Out: i64[8]`, under the safe reading and legalized under the raw one.
fn results(threads: u32, body: &str) -> Vec<i64> {
    let original = kernel(&format!("kernel k(Out: i64[8]) grid(1) block({threads}) {{ {body} }}"));
    let launch = arguments(&original, &[], |_, _| 0).unwrap();
    let safe = interpret(&original, &launch, Reading::Safe);
    assert_eq!(interpret(&legal(&original), &launch, Reading::Raw), safe);
    safe.buffers[0].values().collect()
}

fn fault(threads: u32, body: &str) -> Option<(FaultKind, usize, u32)> {
    let source = format!("kernel k(A: i32[64] align(16)) grid(1) block({threads}) {{ shared S: i32[64];\n{body} }}");
    let kernel = kernel(&source);
    let options = interp::Options { max_steps: 100_000, ..Reading::Raw.into() };
    let fault = interp::run(&kernel, &mut arguments(&kernel, &[], |_, _| 0).unwrap(), options).unwrap().fault?;
    Some((fault.kind, line_of(&source, fault.span), fault.position.thread[0]))
}

#[test]
fn values() {
    for (text, wanted) in [
        ("-7 / 2", -4),
        ("-7 % 2", 1),
        ("7 % -2", -1),
        ("cdiv(-7, 2)", -3),
        ("tdiv(-7, 2) * 10 + tmod(-7, 2)", -31),
        ("7 / 0 + 7 % 0 + cdiv(7, 0)", 7),
        ("-9223372036854775808 / -1", i64::MIN),
        ("9223372036854775807 + 1", i64::MIN),
        ("1 << 65", 2),
        ("-8 >> 1", -4),
        ("1 + 2 * 3 << 1 & 15 ^ 1", 15),
        ("-1 as u8 + 200 as i8", 199),
        ("false ? 1 : true ? 2 : 3", 2),
        ("1.0e10 as i32", i32::MAX.into()),
        ("-3.9 as u8 + -3.9 as i8", -3),
        ("(0.0 / 0.0) as i64", 0),
        ("max(0.0 / 0.0, 2.0) as i32", 2),
        ("(2049 as f16) as i32", 2048),
        ("bitcast(-0.0, f16, u16)", 0x8000),
        ("bitcast(vec(1, 2, 3, 4), u4, u16)", 0x4321),
        ("lane(vec(5, 6, 7) * 2, 9)", 14),
        ("exact(4611686018427387904 * 4 - 4611686018427387904 * 3)", 1 << 62),
        ("exact(4611686018427387904 * -4)", i64::MIN),
        ("(let a = 3; let b = a * a; a + b)", 12),
    ] {
        assert_eq!(results(1, &format!("Out[0] = {text};"))[0], wanted, "{text}");
    }
}

#[test]
fn loops_evaluate_their_bounds_once_and_do_not_wrap() {
    let body = "var n = 3; for i in 0..n { n = 0; Out[0] = Out[0] + 1; }
        for i in 0..5 step 0 { Out[1] = 1; }
        for i in 9223372036854775800..9223372036854775807 step 5 { Out[2] = Out[2] + 1; }";
    assert_eq!(results(1, body)[..3], [3, 0, 2]);
}

#[test]
fn a_view_works_out_its_addresses_exactly() {
    let body = "local L: i32[4]; L[0 +: 4] = vec(1, 2, 3, 4);
        Out[7] = 4611686018427387904; let far = Out[7];
        view Wraps: i32[8] strides(far) fill(-1) = L;
        view Cancels: i32[8] strides(far) fill(-1) = L + (2 - far);
        view Nibbles: u4[3] fill(9) = L + far;
        view Empty: i32[2] strides(-1) fill(-1) = L + 2;
        Out[0] = Wraps[4]; Out[1] = Cancels[1]; Out[2] = Cancels[5]; Out[3] = Nibbles[0]; Out[4] = Empty[0];";
    assert_eq!(results(1, body)[..5], [-1, 3, -1, 9, -1]);
}

#[test]
fn a_guard_keeps_the_shape_that_a_view_was_declared_with() {
    let body = "var n = Out[0] + 2; view V: i64[n] = Out; n = 8; let Out = 1; for i in 0..n { V[i] = Out; }";
    assert_eq!(results(1, body), [1, 1, 0, 0, 0, 0, 0, 0]);
}

#[test]
fn a_transfer_can_have_any_size() {
    let original = kernel(
        "kernel k(n: i32, i: i32, A: u8[n] fill(7), Out: u8[9000]) grid(1) block(1) {
shared S: u8[9000];
cp.async &S[0], &A[i], 9003;
cp.async &S[0], &A[i], 0;
cp.commit; cp.wait 0;
for at in 0..9000 { Out[at] = S[at]; }
}",
    );
    let launch = arguments(&original, &[5000, 3], |_, at| at as i64 % 100).unwrap();
    let results = interpret(&legal(&original), &launch, Reading::Raw);
    assert!(results.buffers[1].values().eq((3..9003).map(|at| if at < 5000 { at % 100 } else { 7 })));
}

#[test]
fn keywords_can_be_names() {
    let body = "let step = 2; var copy = 1; let nan = 3; let block = 4; copy = copy + block.x + block; for view in 0..4 step step { Out[view] = copy * nan; }";
    assert_eq!(results(1, body)[..3], [15, 0, 15]);
}

#[test]
fn threads_meet_at_barriers_and_shuffles() {
    let body = "shared S: i32[8]; if thread.x >= 8 { return; } S[thread.x] = thread.x; barrier;
        var x = S[7 - thread.x];
        for i in 0..2 { if thread.x % 2 == i { x = shuffle(x, thread.x ^ 2); } x = x + shuffle(i, 32); }
        Out[thread.x] = x;";
    assert_eq!(results(40, body), [6, 5, 8, 7, 2, 1, 4, 3]);
}

#[test]
fn the_interpreter_names_the_line_and_the_thread_of_each_fault() {
    let name = || Name::from("S");
    let copy = "cp.async &S[thread.x], &A[0], 1; cp.commit;\n";
    assert!(matches!(fault(4, "\nA[thread.x * 30] = 1;"), Some((FaultKind::Illegal(_), 3, 3))));
    assert!(matches!(fault(4, "A[thread.x +: 2] = 1;"), Some((FaultKind::Illegal(_), 2, 1))));
    assert_eq!(fault(4, "assume thread.x < 2;"), Some((FaultKind::BrokenAssume, 2, 2)));
    assert_eq!(fault(2, "S[0] = 1; A[0] = S[thread.x];"), Some((FaultKind::Unwritten(name()), 2, 1)));
    assert_eq!(fault(1, &format!("{copy} cp.wait 1; A[0] = S[0];")), Some((FaultKind::BeforeWait(name()), 3, 0)));
    assert_eq!(fault(1, &format!("{copy} S[0] = 1;")), Some((FaultKind::BeforeWait(name()), 3, 0)));
    assert_eq!(fault(2, &format!("{copy} cp.wait 0; A[1] = S[0];")), Some((FaultKind::BeforeBarrier(name()), 3, 1)));
    assert_eq!(fault(2, &format!("{copy} cp.commit; cp.wait 1; barrier; A[1] = S[0];")), None);
    assert_eq!(
        fault(2, "if thread.x == 0 { barrier; }\n else { barrier; }"),
        Some((FaultKind::StuckBarrier([1, 0, 0]), 2, 0))
    );
    assert_eq!(fault(2, "if thread.x == 0 { A[0] = shuffle(1, 1); }"), Some((FaultKind::MissingLane(1), 2, 0)));
    assert_eq!(fault(1, "while true {}"), Some((FaultKind::StepLimit(100_000), 1, 0)));
    let product = "shared T: f16[64, 64] swizzle(128); local R: f32[4]; R[0 +: 4] = 0.0; T[thread.x / 2, thread.x % 2 * 16 +: 8] = 0.0;
        T[thread.x / 2, thread.x % 2 * 16 + 8 +: 8] = 0.0; barrier; wgmma R[0 +: 4], T[0 +: 64, 0 +: 16], T[0 +: 8, 0 +: 16];";
    assert_eq!(fault(128, &format!("{product} let r = R[0];")), Some((FaultKind::BeforeProduct("R".into()), 3, 0)));
    assert_eq!(fault(128, &format!("{product} T[0, 0] = 1.0;")), Some((FaultKind::BeforeProduct("T".into()), 3, 0)));
    assert_eq!(fault(128, &format!("{product} wgmma.wait 0; let r = R[0];")), None);
}

#[test]
fn a_launch_that_breaks_the_contract_is_refused() {
    let kernel = kernel(
        "kernel k(n: i64, s: i8, A: u4[n, n + 1] readonly, B: i32[2] strides(s) align(8)) grid(1, s * 600) block(1) requires n != 5 {}",
    );
    let refusal = |scalars: &[i64], buffers: &[(u64, u64)]| {
        Launch::new(&kernel, scalars).and_then(|it| it.check_memory(&kernel, buffers)).err().map(|it| it.message)
    };
    let good = [(4, 4), (16, 8)];
    assert_eq!(refusal(&[1, 1], &good), None);
    for (scalars, buffers, cause) in [
        ([1, 128], good, "does not fit in i8"),
        ([1, 120], good, "at most 65535"),
        ([5, 1], good, "`n != 5` does not hold"),
        ([1, -1], good, "stride of `B` is -1"),
        ([i64::MAX, 1], good, "`n + 1` overflows"),
        ([1 << 25, 1], good, "2^48 bytes"),
        ([1, 1], [(4, 1), (16, 8)], "`A` needs 4 bytes"),
        ([1, 1], [(4, 4), (20, 8)], "not aligned to 8"),
        ([1, 1], [(20, 4), (16, 8)], "overlaps `B`"),
    ] {
        assert!(refusal(&scalars, &buffers).is_some_and(|message| message.contains(cause)), "{cause}");
    }
    assert_eq!(Launch::new(&kernel, &[1, 0]).unwrap().grid, [0; 3]);
}

#[test]
fn comments_and_blank_lines_are_kept() {
    let source = "// a\nkernel k(n: i32, // b\n A: f32[n]) grid(1) block(1) { // c\n\n\n  A[0] = // d\n 1.0;   // e\n\n\n  // f\n  if n > 0 { // g\n } }\n// h";
    let wanted = "// a\nkernel k(\n  n: i32, // b\n  A: f32[n],\n) grid(1) block(1) { // c\n\n  A[0] = 1.0; // d\n  // e\n\n  // f\n  if n > 0 { // g\n  }\n}\n\n// h\n";
    assert_eq!(parse(source).unwrap().to_string(), wanted);
    assert_eq!(parse(wanted).unwrap().to_string(), wanted);
}

#[test]
fn a_comment_in_the_header_stays_beside_its_part() {
    let source = "// The file.

// The kernel.
kernel k( // its name
  // Sizes.
  n: i32, // rows
  A: f32[n], // the input
  // More to come.
) grid(n) // one block a row
  block(32) // one warp
  // For the vectors.
  requires n % 4 == 0 // aligned
  requires n > 0
  // The body.
{
  A[block.x] = 0.0;
} // of k

kernel other() grid(1) block(1) {} // of other
";
    assert_eq!(parse(source).unwrap().to_string(), source);
    // A comment after any token, on its line or on the next, is kept and then stays where it is.
    let tokens = "kernel k ( n : i32 , A : f32 [ n ] ) grid ( n ) block ( 1 ) requires n > 0 { } kernel l ( ) grid ( 1 ) block ( 1 ) { }";
    let mut random = fastrand::Rng::with_seed(0);
    for _ in 0..500 {
        let mut gap =
            |at| [" ".into(), " ".into(), format!(" // {at}\n"), format!("\n// {at}\n\n")][random.usize(..4)].clone();
        let source = tokens.split(' ').enumerate().map(|(at, token)| format!("{token}{}", gap(at))).join("");
        let printed = parse(&source).unwrap().to_string();
        let comments =
            |text: &str| text.lines().filter_map(|line| Some(line.split_once("//")?.1.to_owned())).collect_vec();
        assert_eq!(comments(&printed), comments(&source), "{source}\n{printed}");
        assert_eq!(parse(&printed).unwrap().to_string(), printed, "{source}");
    }
}

#[test]
fn an_integer_keeps_its_spelling_through_a_rewrite() {
    let source = "kernel k(A: i64[4]) grid(1) block(8) { A[thread.x] = thread.x * -1_000_000 & 0xffff_0000; }";
    assert!(legal(&kernel(source)).to_string().contains("(thread.x * -1_000_000) & 0xffff_0000"));
}

#[test]
fn threads_that_meet_from_different_rounds_stay_in_one_loop() {
    let original = kernel(
        "kernel skew(n: i32, A: i32[n], B: i32[64]) grid(1) block(64) {
           let warp = thread.x / 32;
           var sum = 0;
           for t in 0..cdiv(n, 64) + 1 {
             sum = sum + A[t * 64 + thread.x];
             if t >= warp && t < cdiv(n, 64) + warp { barrier; }
           }
           B[thread.x] = sum;
         }",
    );
    let launch = arguments(&original, &[100], |_, _| 1).unwrap();
    assert_eq!(interpret(&legal(&original), &launch, Reading::Raw), interpret(&original, &launch, Reading::Safe));
}

#[test]
fn huge_and_hard_indices_end_as_guards() {
    let products = (0..200).map(|at| format!("let x{} = x{at} * x{at} + n;", at + 1)).join("");
    let mixes = (0..300)
        .map(|at| format!("let x{} = (x{at} ^ (x{at} * n)) / (n % 7 + x{at} % 5) + min(x{at}, n);", at + 1))
        .join("");
    let hashes = (0..1000).map(|at| format!("let x{} = x{at} * 3 + 1 ^ n;", at + 1)).join("");
    for (lets, index) in [
        (String::new(), vec!["n"; 100_000].join(" + ")),
        (String::new(), format!("{}n{}", "(".repeat(20_000), ")".repeat(20_000))),
        (String::new(), format!("{}n{}", "A[".repeat(40), "]".repeat(40))),
        (products, "x200".into()),
        (mixes, "x300".into()),
        (hashes, "x1000".into()),
    ] {
        let original = kernel(&format!(
            "kernel k(n: i32, A: i32[n]) grid(1) block(4) {{ let x0 = thread.x; {lets} A[{index}] = 1; }}"
        ));
        let (proved, launch) = (legal(&original), arguments(&original, &[3], |_, _| 0).unwrap());
        assert_ne!(proved.to_string(), original.to_string());
        assert_eq!(interpret(&proved, &launch, Reading::Raw), interpret(&original, &launch, Reading::Safe));
        tileguard::ptx::emit(&proved, tileguard::ptx::Arch::Sm80).unwrap();
    }
}

#[test]
fn a_host_can_test_the_suggested_contract() {
    let suggestion = tileguard::check(&example("tail")).unwrap().suggestion.unwrap();
    assert!(suggestion.admits(&[2048]) && !suggestion.admits(&[2047]));
    assert_eq!(legal(&suggestion.kernel).to_string(), suggestion.kernel.to_string());
}

#[test]
fn a_long_run_tells_how_far_it_is() {
    let long = kernel("kernel k(A: i32[1]) grid(4) block(1) { for i in 0..200000 { A[0] = A[0] + i; } }");
    let (mut launch, mut seen) = (arguments(&long, &[], |_, _| 0).unwrap(), Vec::new());
    interp::run_watched(&long, &mut launch, Reading::Raw.into(), &mut |it| seen.push((it.blocks_done, it.blocks)))
        .unwrap();
    assert!(seen.is_sorted() && seen.last() == Some(&(3, 4)) && seen[0] < (3, 4), "{seen:?}");
}

#[test]
fn an_expression_that_is_nested_past_the_limit_is_refused() {
    for opening in ["(", "-", "A[", "min(1, ", "true ? 1 : "] {
        let source =
            format!("kernel k(A: i32[1]) grid(1) block(1) {{ A[0] = {}", format!("{opening} ").repeat(140_000));
        assert!(matches!(parse(&source), Err(Error::Limit { .. })), "{opening}");
    }
    let sum = format!("kernel k(A: i32[1]) grid(1) block(1) {{ A[0] = {}; }}", vec!["1"; 140_000].join(" + "));
    assert!(matches!(parse(&sum), Err(Error::Limit { .. })));
}
