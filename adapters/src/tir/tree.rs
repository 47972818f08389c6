//! The nodes of TIR. They are immutable and shared, and two are equal only if they are the same node.

use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::dtype::DType;
use crate::Place;
use crate::ir::{Binary, Compare, deep};

/// An object of the host, by a number of the caller's choice.
pub type Handle = usize;

/// What a node has to do with the host's objects.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    New,
    /// It is that object.
    Same(Handle),
    /// It takes from that object whatever this tree leaves out, such as annotations.
    Like(Handle),
}

impl Origin {
    pub(super) fn changed(self) -> Self {
        if let Self::Same(handle) = self { Self::Like(handle) } else { self }
    }
}

macro_rules! shared {
    ($name:ident, $node:ident) => {
        #[derive(Clone, Debug)]
        pub struct $name(Rc<$node>);

        impl From<$node> for $name {
            fn from(node: $node) -> Self {
                Self(Rc::new(node))
            }
        }

        impl Deref for $name {
            type Target = $node;

            fn deref(&self) -> &$node {
                &self.0
            }
        }

        impl PartialEq for $name {
            fn eq(&self, other: &Self) -> bool {
                Rc::ptr_eq(&self.0, &other.0)
            }
        }

        impl Eq for $name {}

        impl Hash for $name {
            fn hash<H: Hasher>(&self, state: &mut H) {
                Rc::as_ptr(&self.0).hash(state)
            }
        }
    };
}

shared!(Expr, ExprNode);
shared!(Stmt, StmtNode);
shared!(Buffer, BufferNode);

#[derive(Clone, Debug)]
pub struct BufferNode {
    pub name: Rc<str>,
    /// The variable that is its pointer. Views of one storage share it.
    pub data: Expr,
    pub dtype: DType,
    pub shape: Vec<Expr>,
    /// With none, it is row-major.
    pub strides: Vec<Expr>,
    pub offset: Expr,
    /// Such as `global` or `shared.dyn`.
    pub scope: Rc<str>,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Callee {
    pub name: Rc<str>,
    /// Whether it does more than read, as a shuffle does.
    pub has_effect: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ExprKind {
    Int(i64),
    Float(f64),
    /// A string, which only its origin has.
    Text,
    Var(Rc<str>),
    /// TIR spells the operators on bits as calls.
    Binary(Binary),
    Compare(Compare),
    And,
    Or,
    Not,
    Complement,
    Cast,
    Select,
    /// Of a base and a stride.
    Ramp,
    Broadcast,
    /// Of so many vectors, and then of the positions that it takes from them.
    Shuffle(usize),
    /// Binds a variable to its first operand, within its second.
    Let(Expr),
    /// Of its indices, and then of its predicate.
    Load {
        buffer: Buffer,
        has_predicate: bool,
    },
    Call(Callee),
}

pub(super) type Operands = SmallVec<[Expr; 2]>;

#[derive(Clone, Debug)]
pub struct ExprNode {
    pub dtype: DType,
    pub kind: ExprKind,
    pub operands: Operands,
    pub origin: Origin,
    /// Stays the same when its operands are replaced, so that what is found in a copy can be mended in the original.
    pub(super) lineage: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LoopKind {
    Serial,
    Vectorized,
    Unrolled,
    /// Its origin has the kind.
    Other,
}

#[derive(Debug, Default)]
pub struct Block {
    pub name: String,
    pub allocated: Vec<Buffer>,
    /// The buffers that are declared by `match_buffer`.
    pub matched: Vec<Buffer>,
    /// By data: what an element outside reads as.
    pub fills: Vec<(Expr, Expr)>,
    /// Whether it says that some parameters are not `restrict`.
    pub may_alias: bool,
}

/// The comments give a statement's expressions, and after `;` its children.
#[derive(Clone, Debug)]
pub enum StmtKind {
    Sequence,
    /// The element as a load, the value.
    Store,
    Evaluate,
    Bind(Expr),
    Assert,
    /// The condition; the first arm, any second.
    If,
    While,
    /// The start, the extent, any step; the body.
    For {
        var: Expr,
        kind: LoopKind,
    },
    /// The number of threads or blocks on the axis `tag`; the body.
    Launch {
        var: Expr,
        tag: Rc<str>,
    },
    Assume(Expr),
    /// Any other attribute of its child.
    Attribute,
    /// The predicate, a value for each variable; the block.
    Realize(Vec<Expr>),
    /// Nothing; the body, any initializer.
    Block(Rc<Block>),
    Allocate(Buffer),
    Declare,
    /// The call of a device function, with the host's variables that it is given; that function's body.
    Kernel(Vec<Expr>),
}

#[derive(Clone, Debug)]
pub struct StmtNode {
    pub kind: StmtKind,
    pub exprs: Operands,
    pub children: Vec<Stmt>,
    pub origin: Origin,
    /// The host's span, and what it says.
    pub span: Option<(Handle, Place)>,
}

impl Expr {
    pub fn new(dtype: DType, kind: ExprKind, operands: impl IntoIterator<Item = Expr>, origin: Origin) -> Self {
        static LINEAGES: AtomicUsize = AtomicUsize::new(0);
        let lineage = LINEAGES.fetch_add(1, Ordering::Relaxed);
        ExprNode { dtype, kind, operands: operands.into_iter().collect(), origin, lineage }.into()
    }

    pub fn as_int(&self) -> Option<i64> {
        if let ExprKind::Int(number) = self.kind { Some(number) } else { None }
    }

    pub fn is_var(&self) -> bool {
        matches!(self.kind, ExprKind::Var(_))
    }

    /// Of a variable, or of what a call calls. Any other node has an empty one.
    pub fn name(&self) -> &str {
        match &self.kind {
            ExprKind::Var(name) | ExprKind::Call(Callee { name, .. }) => name,
            _ => "",
        }
    }

    pub(super) fn calls(&self, name: &str) -> bool {
        matches!(&self.kind, ExprKind::Call(callee) if *callee.name == *name)
    }

    /// The buffer, the indices and the predicate.
    pub fn as_load(&self) -> Option<(&Buffer, &[Expr], Option<&Expr>)> {
        let ExprKind::Load { buffer, has_predicate } = &self.kind else { return None };
        let (indices, predicate) = self.operands.split_at(self.operands.len() - usize::from(*has_predicate));
        Some((buffer, indices, predicate.first()))
    }

    /// Whether `test` holds for it or for a node in it.
    pub(super) fn any(&self, test: &mut impl FnMut(&Expr) -> bool) -> bool {
        test(self) || self.operands.iter().any(|operand| deep(|| operand.any(test)))
    }

    pub(super) fn visit(&self, mut visit: impl FnMut(&Expr)) {
        self.any(&mut |node| {
            visit(node);
            false
        });
    }

    pub(super) fn has_effects(&self) -> bool {
        self.any(&mut |node| matches!(node.kind, ExprKind::Call(Callee { has_effect: true, .. })))
    }

    /// Whether both are written alike.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        self == other
            || !matches!(self.kind, ExprKind::Var(_) | ExprKind::Text)
                && (self.dtype, &self.kind, self.operands.len()) == (other.dtype, &other.kind, other.operands.len())
                && self.operands.iter().zip(&other.operands).all(|(own, theirs)| deep(|| own.is_like(theirs)))
    }

    pub(super) fn with_operands(&self, operands: impl IntoIterator<Item = Expr>) -> Self {
        let operands: Operands = operands.into_iter().collect();
        if operands == self.operands {
            return self.clone();
        }
        ExprNode { operands, kind: self.kind.clone(), origin: self.origin.changed(), ..**self }.into()
    }

    pub(super) fn map_operands(&self, mut change: impl FnMut(&Expr) -> Expr) -> Self {
        self.with_operands(self.operands.iter().map(|operand| deep(|| change(operand))))
    }

    pub(super) fn substitute(&self, values: &FxHashMap<Expr, Expr>) -> Self {
        match self.is_var().then(|| values.get(self)).flatten() {
            Some(value) => value.clone(),
            None if values.is_empty() => self.clone(),
            None => self.map_operands(|operand| operand.substitute(values)),
        }
    }

    fn unshared(&self) -> Self {
        if self.operands.is_empty() && !matches!(self.kind, ExprKind::Load { .. }) {
            return self.clone();
        }
        let operands = self.operands.iter().map(|operand| deep(|| operand.unshared()));
        Self::new(self.dtype, self.kind.clone(), operands, self.origin)
    }
}

impl Stmt {
    pub fn new(
        kind: StmtKind,
        exprs: impl IntoIterator<Item = Expr>,
        children: impl IntoIterator<Item = Stmt>,
    ) -> Self {
        let (exprs, children) = (exprs.into_iter().collect(), children.into_iter().collect());
        StmtNode { kind, exprs, children, origin: Origin::New, span: None }.into()
    }

    pub fn with_origin(mut self, origin: Origin, span: Option<(Handle, Place)>) -> Self {
        let node = Rc::make_mut(&mut self.0);
        (node.origin, node.span) = (origin, span);
        self
    }

    /// Calls `visit` for it and for each statement in it, in order.
    pub fn visit(&self, visit: &mut impl FnMut(&Stmt)) {
        visit(self);
        self.children.iter().for_each(|child| deep(|| child.visit(visit)));
    }

    pub(super) fn with_parts(&self, exprs: Operands, children: Vec<Stmt>) -> Self {
        if exprs == self.exprs && children == self.children {
            return self.clone();
        }
        let (kind, span) = (self.kind.clone(), self.span.clone());
        match kind {
            StmtKind::Sequence => Self::sequence(children),
            _ => StmtNode { kind, exprs, children, origin: self.origin.changed(), span }.into(),
        }
    }

    pub(super) fn map_children(&self, mut change: impl FnMut(&Stmt) -> Stmt) -> Self {
        self.with_parts(self.exprs.clone(), self.children.iter().map(|child| deep(|| change(child))).collect())
    }

    /// Changes each expression of it and of the statements in it.
    pub(super) fn map_exprs(&self, change: &mut impl FnMut(&Expr) -> Expr) -> Self {
        let exprs = self.exprs.iter().map(&mut *change).collect();
        self.with_parts(exprs, self.children.iter().map(|child| deep(|| child.map_exprs(change))).collect())
    }

    /// A copy in which no statement and no operation stands twice, so that a node tells which access it is.
    pub(super) fn unshared(&self) -> Self {
        let exprs = self.exprs.iter().map(Expr::unshared).collect();
        let children = self.children.iter().map(|child| deep(|| child.unshared())).collect();
        StmtNode { exprs, children, kind: self.kind.clone(), origin: self.origin, span: self.span.clone() }.into()
    }

    /// Gives its new statements the place of the one that they stand for.
    pub(super) fn located_as(&self, replaced: &Self) -> Self {
        if self.origin != Origin::New || self.span.is_some() {
            return self.clone();
        }
        self.map_children(|child| child.located_as(replaced)).with_origin(Origin::New, replaced.span.clone())
    }
}
