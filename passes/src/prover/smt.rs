//! Writes a query as SMT-LIB, for an independent solver to check. It uses none of the prover's ranges or rules.

use itertools::Itertools;
use tileguard_ir::{Binary, Scalar};

use super::interval::INFINITE;
use super::{Context, Node, Prover, Term, Terms};

/// The IR's operators on unbounded integers. Send it once, before any query.
pub const PRELUDE: &str = "\
(define-fun wrap ((x Int) (lo Int) (size Int)) Int (ite (and (<= lo x) (< x (+ lo size))) x (+ lo (mod (- x lo) size))))
(define-fun floordiv ((a Int) (b Int)) Int (ite (> b 0) (div a b) (ite (= b 0) 0 (div (- a) (- b)))))
(define-fun floormod ((a Int) (b Int)) Int (ite (> b 0) (mod a b) (ite (= b 0) a (- (mod (- a) (- b))))))
(define-fun truncdiv ((a Int) (b Int)) Int (ite (= (< a 0) (< b 0)) (floordiv a b) (- (floordiv (- a) b))))
(define-fun bit ((x Int) (place Int)) Bool (= 1 (mod (div x place) 2)))
(define-fun signed ((x (_ BitVec 64))) Int (- (bv2nat (bvxor x #x8000000000000000)) 9223372036854775808))
";

/// A bit operator with an operand below this is spelled out bit by bit, which solvers handle far better.
const SMALL_BITS: u32 = 10;

fn number(value: i128) -> String {
    if value < 0 { format!("(- {})", -value) } else { value.to_string() }
}

fn name(terms: &Terms, term: Term) -> String {
    terms.as_constant(term).map_or_else(|| format!("t{}", term.index()), |value| number(value.into()))
}

fn wrapped(value: &str, to: Scalar) -> String {
    format!("(wrap {value} {} {})", number(to.range().0.into()), 1i128 << to.bits())
}

fn bit_and(a: &str, b: &str) -> String {
    let mut bits = (0..SMALL_BITS)
        .map(|at| 1 << at)
        .map(|place| format!("(ite (and (bit {a} {place}) (bit {b} {place})) {place} 0)"));
    let is_small = |x| format!("(and (<= 0 {x}) (< {x} {}))", 1 << SMALL_BITS);
    let general = format!("(signed (bvand ((_ int2bv 64) {a}) ((_ int2bv 64) {b})))");
    format!("(ite (or {} {}) (+ {}) {general})", is_small(a), is_small(b), bits.join(" "))
}

fn binary(op: Binary, a: &str, b: &str) -> String {
    let by_count = |shift: &dyn Fn(u128) -> String| {
        (0..63)
            .rfold(shift(1 << 63), |rest, count| format!("(ite (= (mod {b} 64) {count}) {} {rest})", shift(1 << count)))
    };
    match op {
        Binary::Add => format!("(+ {a} {b})"),
        Binary::Sub => format!("(- {a} {b})"),
        Binary::Mul => format!("(* {a} {b})"),
        Binary::Div => format!("(floordiv {a} {b})"),
        Binary::Rem => format!("(floormod {a} {b})"),
        Binary::CeilDiv => format!("(- (floordiv (- {a}) {b}))"),
        Binary::TruncDiv => format!("(truncdiv {a} {b})"),
        Binary::TruncRem => format!("(- {a} (* {b} (truncdiv {a} {b})))"),
        Binary::Min => format!("(ite (<= {a} {b}) {a} {b})"),
        Binary::Max => format!("(ite (<= {a} {b}) {b} {a})"),
        Binary::BitAnd => bit_and(a, b),
        Binary::BitOr => format!("(- (+ {a} {b}) {})", bit_and(a, b)),
        Binary::BitXor => format!("(- (+ {a} {b}) (* 2 {}))", bit_and(a, b)),
        Binary::Shl => by_count(&|power| format!("(* {a} {power})")),
        Binary::Shr => by_count(&|power| format!("(div {a} {power})")),
    }
}

/// Defines `term` and whatever it needs that `defined` lacks.
fn define(terms: &Terms, term: Term, defined: &mut rustc_hash::FxHashSet<Term>, out: &mut String) {
    if terms.as_constant(term).is_some() || !defined.insert(term) {
        return;
    }
    let operands = terms.operands(term);
    tileguard_ir::deep(|| operands.iter().for_each(|&operand| define(terms, operand, defined, out)));
    let (own, names) = (name(terms, term), operands.iter().map(|&operand| name(terms, operand)).collect_vec());
    let truth = |test: String| format!("(ite {test} 1 0)");
    let body = match terms.node(term) {
        Node::Const(_) | Node::Unknown(_) => {
            let known = terms.known(term);
            let upper = if known.range.hi == INFINITE { String::new() } else { number(known.range.hi) };
            *out += &format!("(declare-const {own} Int)\n(assert (<= {} {own} {upper}))\n", number(known.range.lo));
            *out += &format!("(assert (= 0 (mod {own} {})))\n", 1u64 << known.zeros);
            return;
        }
        Node::Wrapping(op, ..) => wrapped(&binary(op, &names[0], &names[1]), Scalar::I64),
        Node::Exact(op, ..) => binary(op, &names[0], &names[1]),
        Node::Cast(to, _) => wrapped(&names[0], to),
        Node::Choice(..) => format!("(ite (= 0 {}) {} {})", names[0], names[2], names[1]),
        Node::AtMost(..) => truth(format!("(<= {})", names.join(" "))),
        Node::Equal(..) => truth(format!("(= {})", names.join(" "))),
        Node::Not(_) => truth(format!("(= 0 {})", names[0])),
        Node::And(..) | Node::Deferred(_) => {
            truth(format!("(and true {})", names.iter().map(|part| format!("(= 1 {part})")).join(" ")))
        }
    };
    *out += &format!("(define-fun {own} () Int {body})\n");
}

impl Prover {
    /// Assertions that are unsatisfiable exactly if `goal` follows in `context`. They need [`PRELUDE`].
    pub fn to_smt(&self, context: Context, goal: Term) -> String {
        let (mut out, mut defined) = (String::new(), Default::default());
        for (term, value) in self.all_facts(context).into_iter().map(|fact| (fact, 1)).chain([(goal, 0)]) {
            define(&self.terms, term, &mut defined, &mut out);
            out += &format!("(assert (= {value} {}))\n", name(&self.terms, term));
        }
        out
    }
}
