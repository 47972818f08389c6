//! The interface for host compilers, which keep their own IR.
//!
//! An adapter describes the host's integers and control flow as a [`Program`], its buffers as [`View`]s, and its accesses
//! as [`Operation`]s, with opaque values for whatever else there is. [`Program::report`] gives the verdicts. To rewrite,
//! the adapter implements [`Adapter`], and [`legalize`] hands it a [`Plan`] for each operation that is not proved.
//!
//! ```
//! use tileguard_passes::{Options, host::*};
//!
//! // for i in 0..n step 4 { load A[i +: 4] }
//! let mut p = Program::default();
//! let (n, zero, four) = (p.input("n", Interval::new(0, 1 << 30)), p.int(0), p.int(4));
//! let list = View::row_major(&mut p, 0, 32, vec![n]);
//! let i = p.open_for(zero, n, four);
//! let lanes = p.lanes(&[4]);
//! let index = p.add(i, lanes[0]);
//! let bounds = list.element(&mut p, &[index]).unwrap();
//! p.operation(Operation { form: Form::Plain, lanes, operands: vec![Operand::new(0, Verb::Read, None, bounds)] });
//! p.close();
//!
//! assert_eq!(p.suggestion()?.unwrap(), "n % 4 == 0");
//! let Decision::Rewrite(Rewrite { plan, .. }) = p.decisions(Options::default())?.remove(0) else { unreachable!() };
//! // The vector load if its last lane is inside, and otherwise each lane under its own test.
//! assert!(matches!(plan.rungs[..], [Rung { action: Action::Whole, .. }, Rung { action: Action::Lanes(_), .. }]));
//! # Ok::<(), tileguard_ir::Error>(())
//! ```

mod corners;
mod findings;
mod judge;
mod legalize;
mod planning;
mod report;
mod undefined;
mod witness;

pub use findings::Finding;
pub use legalize::{Adapter, Outcome, legalize};
pub use planning::{Decision, Rewrite};
pub use report::{Report, Site, Verdict};
pub use witness::Counterexample;

pub use crate::access::{AsyncCopy, Mapping, Vector, View, row_major};
pub use crate::model::{
    Arithmetic, At, Bound, Cell, Check, Form, Node, Operand, Operation, Partiality, Predicate, Program, Role, Subject,
    Test, Value, Variable, Verb,
};
pub use crate::plan::{Action, Outside, Plan, Rung};
pub use crate::prover::Interval;
