//! Makes TVM's objects of the nodes that have changed. The others are the objects that they were read from.

use pyo3::prelude::*;
use rustc_hash::FxHashMap;
use tileguard::ir::deep;
use tileguard_adapters::tir::*;

use super::ffi::Argument::{self, DType, Float, Int, Text};
use super::ffi::{Calls, Object};
use super::operators::{CALLS, LOOPS, PAIRS, name_of};
use crate::failure;

const NONE: Argument = Argument::Object(None);

pub struct Exporter<'a> {
    calls: &'a Calls,
    vars: FxHashMap<Expr, Object<'a>>,
    buffers: FxHashMap<Buffer, Object<'a>>,
}

impl<'a> Exporter<'a> {
    /// `vars` are those that stand for other objects than their origins.
    ///
    /// # Safety
    /// The origins of all nodes that it is given last for `'a`.
    pub unsafe fn new(calls: &'a Calls, vars: impl IntoIterator<Item = (Expr, Object<'a>)>) -> Self {
        Self { calls, vars: vars.into_iter().collect(), buffers: FxHashMap::default() }
    }

    fn object(&self, handle: Handle) -> Object<'a> {
        // SAFETY: see `new`.
        unsafe { Object::from_handle(handle) }
    }

    fn template(&self, origin: Origin) -> Option<Object<'a>> {
        if let Origin::Same(handle) | Origin::Like(handle) = origin { Some(self.object(handle)) } else { None }
    }

    /// A field that the tree leaves out. A new node has none.
    fn inherited(&self, origin: Origin, name: &str) -> PyResult<Argument<'a>> {
        Ok(Argument::Object(self.template(origin).map(|node| node.optional(name)).transpose()?.flatten()))
    }

    fn array(&self, items: &[Argument]) -> PyResult<Argument<'a>> {
        Ok(self.calls.make("ffi.Array", items)?.into())
    }

    fn exprs(&mut self, nodes: &[Expr]) -> PyResult<Vec<Argument<'a>>> {
        nodes.iter().map(|node| Ok(deep(|| self.expr(node))?.into())).collect()
    }

    fn list(&mut self, nodes: &[Expr]) -> PyResult<Argument<'a>> {
        let items = self.exprs(nodes)?;
        self.array(&items)
    }

    fn buffer(&mut self, buffer: &Buffer) -> PyResult<Object<'a>> {
        if let Some(known) = self.template(buffer.origin).or_else(|| self.buffers.get(buffer).copied()) {
            return Ok(known);
        }
        let (data, offset) = (self.expr(&buffer.data)?.into(), self.expr(&buffer.offset)?.into());
        let (shape, strides) = (self.list(&buffer.shape)?, self.list(&buffer.strides)?);
        let defaults = [Int(-1), Int(0), Text(""), self.array(&[])?, NONE];
        let arguments = [&[data, DType(buffer.dtype), shape, strides, offset, Text(&buffer.name)][..], &defaults];
        let made = self.calls.make("tirx.Buffer", &arguments.concat())?;
        Ok(*self.buffers.entry(buffer.clone()).or_insert(made))
    }

    /// The buffer, the indices and the predicate of a load.
    fn element(&mut self, load: &Expr) -> PyResult<[Argument<'a>; 3]> {
        let (buffer, indices, predicate) = load.as_load().expect("an element is a load");
        let predicate = predicate.map(|predicate| self.expr(predicate)).transpose()?;
        Ok([self.buffer(buffer)?.into(), self.list(indices)?, Argument::Object(predicate)])
    }

    fn expr(&mut self, node: &Expr) -> PyResult<Object<'a>> {
        match (self.vars.get(node), node.origin, &node.kind) {
            (Some(&var), ..) => return Ok(var),
            (_, Origin::Same(handle), _) | (_, Origin::Like(handle), ExprKind::Text) => return Ok(self.object(handle)),
            _ => {}
        }
        let (dtype, lanes) = (DType(node.dtype), Int(node.dtype.lanes.into()));
        let is_element = matches!(node.kind, ExprKind::Load { .. });
        let parts = if is_element { self.element(node)?.into() } else { self.exprs(&node.operands)? };
        let call = |name: &str| {
            let own = self.template(node.origin).map(|call| call.child("op")).transpose()?;
            let op = match own.filter(|op| op.type_key() != "ir.Op") {
                Some(function) => function,
                None => self.calls.make("ir.GetOp", &[Text(name)])?,
            };
            PyResult::Ok(vec![dtype, op.into(), self.array(&parts)?, self.inherited(node.origin, "annotations")?])
        };
        let (constructor, mut arguments) = match &node.kind {
            &ExprKind::Int(number) => ("ir.IntImm", vec![dtype, Int(number)]),
            &ExprKind::Float(number) => ("ir.FloatImm", vec![dtype, Float(number)]),
            ExprKind::Var(name) => ("tirx.Var", vec![Text(name), dtype]),
            ExprKind::Not => ("tirx.Not", parts),
            ExprKind::Select => ("tirx.Select", parts),
            ExprKind::Load { .. } => ("tirx.BufferLoad", parts),
            ExprKind::Cast => ("tirx.Cast", vec![dtype, parts[0], self.inherited(node.origin, "annotations")?]),
            ExprKind::Ramp => ("tirx.Ramp", vec![parts[0], parts[1], lanes]),
            ExprKind::Broadcast => ("tirx.Broadcast", vec![parts[0], lanes]),
            &ExprKind::Shuffle(count) => {
                ("tirx.Shuffle", vec![self.array(&parts[..count])?, self.array(&parts[count..])?])
            }
            ExprKind::Let(var) => ("tirx.Let", vec![self.expr(var)?.into(), parts[0], parts[1]]),
            ExprKind::Call(callee) => ("tirx.Call", call(&callee.name)?),
            kind => match (name_of(&PAIRS, kind), name_of(&CALLS, kind)) {
                (Some(constructor), _) => (constructor, parts),
                (_, Some(name)) => ("tirx.Call", call(name)?),
                _ => return Err(failure(format!("TIR has no {kind:?}"))),
            },
        };
        arguments.push(self.inherited(node.origin, "span")?);
        let made = self.calls.make(constructor, &arguments)?;
        self.vars.extend(node.is_var().then(|| (node.clone(), made)));
        Ok(made)
    }

    pub fn statement(&mut self, node: &Stmt) -> PyResult<Object<'a>> {
        if let Origin::Same(handle) = node.origin {
            return Ok(self.object(handle));
        }
        let is_store = matches!(node.kind, StmtKind::Store);
        let exprs = self.exprs(&node.exprs[is_store.into()..])?;
        let children = node.children.iter().map(|child| Ok(deep(|| self.statement(child))?.into()));
        let children = children.collect::<PyResult<Vec<Argument>>>()?;
        let (second, template) = (children.get(1).copied().unwrap_or(NONE), self.template(node.origin));
        let template = || template.ok_or_else(|| failure("tileguard has made a statement that it cannot spell"));
        let field = |name| PyResult::Ok(Argument::Object(template()?.optional(name)?));
        let (constructor, mut arguments) = match &node.kind {
            StmtKind::Sequence => ("tirx.SeqStmt", vec![self.array(&children)?]),
            StmtKind::Store => {
                let [buffer, indices, predicate] = self.element(&node.exprs[0])?;
                ("tirx.BufferStore", vec![buffer, exprs[0], indices, predicate])
            }
            StmtKind::Evaluate => ("tirx.Evaluate", exprs),
            StmtKind::Bind(var) => ("tirx.Bind", vec![self.expr(var)?.into(), exprs[0]]),
            StmtKind::Assert => ("tirx.AssertStmt", vec![field("error_kind")?, exprs[0], field("message_parts")?]),
            StmtKind::If => ("tirx.IfThenElse", vec![exprs[0], children[0], second]),
            StmtKind::While => ("tirx.While", vec![exprs[0], children[0]]),
            StmtKind::For { var, kind } => {
                let kind = name_of(&LOOPS, kind).map_or_else(|| template()?.int("kind"), Ok)?;
                let [binding, annotations] =
                    ["thread_binding", "annotations"].map(|name| self.inherited(node.origin, name));
                let (var, step) = (self.expr(var)?.into(), exprs.get(2).copied().unwrap_or(NONE));
                ("tirx.For", vec![var, exprs[0], exprs[1], Int(kind.into()), children[0], binding?, annotations?, step])
            }
            StmtKind::Launch { .. } | StmtKind::Assume(_) | StmtKind::Attribute => {
                let [subject, key] = ["node", "attr_key"].map(|name| template()?.any(name).map(Argument::Any));
                let value = exprs.first().copied().map_or_else(|| field("value"), Ok)?;
                ("tirx.AttrStmt", vec![subject?, key?, value, children[0]])
            }
            StmtKind::Realize(_) => ("tirx.SBlockRealize", vec![self.array(&exprs[1..])?, exprs[0], children[0]]),
            StmtKind::Block(_) => {
                let before = ["iter_vars", "reads", "writes"].map(field);
                let own = [template()?.any("name_hint").map(Argument::Any), Ok(children[0]), Ok(second)];
                let after = ["alloc_buffers", "match_buffers", "annotations"].map(field);
                ("tirx.SBlock", itertools::chain!(before, own, after).collect::<PyResult<_>>()?)
            }
            StmtKind::Allocate(_) | StmtKind::Declare | StmtKind::Kernel(_) => return template(),
        };
        arguments.push(Argument::Object(node.span.as_ref().map(|&(span, _)| self.object(span))));
        self.calls.make(constructor, &arguments)
    }
}
