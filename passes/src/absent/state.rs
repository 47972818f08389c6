//! What the search for absent indices keeps as it goes.

use rustc_hash::{FxHashMap, FxHashSet};
use tileguard_ir::*;

use crate::access::Rule;
use crate::analysis::Analysis;

/// Pure conditions that all have to hold. Each may rely on those before it.
pub(super) type Tests = Exprs;

/// The tests for each lane. One list stands for all lanes.
#[derive(Clone)]
pub(super) struct Presence(pub Vec<Tests>);

impl Presence {
    pub fn always() -> Self {
        Self(vec![Tests::new()])
    }

    pub fn lane(&self, lane: u32) -> &Tests {
        &self.0[lane as usize % self.0.len()]
    }

    pub fn is_certain(&self) -> bool {
        self.0.iter().all(Tests::is_empty)
    }
}

/// The `let`s that go before a statement or an expression.
pub(super) struct Prelude {
    pub lets: Vec<(SymbolId, ExprId)>,
    /// Where the operand at hand is evaluated, if that is not everywhere.
    pub path: Option<ExprId>,
    /// Whether there is an effect among the operands. Every access then gets a name, so that their order stays.
    pub keeps_order: bool,
}

impl Prelude {
    pub fn before(kernel: &Kernel, operands: &[ExprId]) -> Self {
        Self { lets: Vec::new(), path: None, keeps_order: operands.iter().any(|&operand| kernel.has_effects(operand)) }
    }
}

pub(super) struct WriteGuards<'k, 'f> {
    pub analysis: Analysis<'k>,
    pub flow: &'f IndexFlow,
    /// The bounds of a read that decide whether its value is present.
    pub is_tested: fn(Rule) -> bool,
    /// By the value of a `let`, or the offset of a view.
    pub bound: FxHashMap<ExprId, Presence>,
    pub writes: FxHashSet<PlaceId>,
    pub evaluates_all: bool,
    pub has_guard: bool,
}
