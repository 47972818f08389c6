//! Copies TVM's objects into the tree.

use std::rc::Rc;
use std::sync::Arc;

use pyo3::prelude::*;
use rustc_hash::FxHashMap;
use tileguard::ir::deep;
use tileguard_adapters::Place;
use tileguard_adapters::tir::*;

use super::ffi::{Argument, Calls, Object};
use super::operators::{CALLS, LOOPS, PAIRS, meaning_of};
use crate::failure;

/// The greatest `CallEffectKind` of a call that only reads.
const READS_STATE: i64 = 2;

#[derive(Default)]
pub struct Importer<'a> {
    /// By their symbols: the device functions that stand in the place of their calls.
    pub kernels: FxHashMap<String, Object<'a>>,
    /// Those that have been met, in order.
    pub inlined: Vec<Object<'a>>,
    is_in_kernel: bool,
    vars: FxHashMap<Object<'a>, Expr>,
    buffers: FxHashMap<Object<'a>, Buffer>,
    callees: FxHashMap<Object<'a>, ExprKind>,
    files: FxHashMap<Object<'a>, Arc<str>>,
}

fn unknown(node: Object) -> PyErr {
    failure(format!("tileguard does not know TIR's {}", node.type_key()))
}

impl<'a> Importer<'a> {
    /// What the host works out has to be made again for a kernel, of that kernel's own variables.
    fn origin(&self, node: Object) -> Origin {
        if self.kernels.is_empty() || self.is_in_kernel {
            Origin::Same(node.handle())
        } else {
            Origin::Like(node.handle())
        }
    }

    fn var(&mut self, node: Object<'a>) -> PyResult<Expr> {
        if let Some(known) = self.vars.get(&node) {
            return Ok(known.clone());
        }
        let var = Expr::new(node.dtype()?, ExprKind::Var(node.text("name")?.into()), [], Origin::Same(node.handle()));
        Ok(self.vars.entry(node).or_insert(var).clone())
    }

    pub fn buffer(&mut self, node: Object<'a>) -> PyResult<Buffer> {
        if let Some(known) = self.buffers.get(&node) {
            return Ok(known.clone());
        }
        let scope = node.child("data")?.child("type_annotation")?.text("storage_scope")?;
        let (name, data) = (node.text("name")?, self.field(node, "data")?);
        let buffer = BufferNode {
            name: if name.is_empty() { data.name() } else { name }.into(),
            data,
            dtype: node.dtype()?,
            shape: self.list(node, "shape")?,
            strides: self.list(node, "strides")?,
            offset: self.field(node, "elem_offset")?,
            scope: if scope.is_empty() { "global" } else { scope }.into(),
            origin: Origin::Same(node.handle()),
        };
        Ok(self.buffers.entry(node).or_insert(buffer.into()).clone())
    }

    fn field(&mut self, node: Object<'a>, name: &str) -> PyResult<Expr> {
        let child = node.child(name)?;
        deep(|| self.expr(child))
    }

    fn list(&mut self, node: Object<'a>, name: &str) -> PyResult<Vec<Expr>> {
        node.children(name)?.map(|child| deep(|| self.expr(child))).collect()
    }

    fn callee(&mut self, op: Object<'a>) -> PyResult<ExprKind> {
        if let Some(known) = self.callees.get(&op) {
            return Ok(known.clone());
        }
        let kind = if op.type_key() == "ir.Op" {
            let (name, calls) = (op.text("name")?, Calls::default());
            let effect = calls.call("ir.OpGetAttr", &[op.into(), Argument::Text("TCallEffectKind")])?;
            let effect = effect.object().map(Object::literal).transpose()?.or(effect.int());
            let has_effect = effect.is_none_or(|effect| effect > READS_STATE);
            meaning_of(&CALLS, name).unwrap_or_else(|| ExprKind::Call(Callee { name: name.into(), has_effect }))
        } else {
            ExprKind::Call(Callee { name: op.text("name_hint")?.into(), has_effect: true })
        };
        Ok(self.callees.entry(op).or_insert(kind).clone())
    }

    /// Of a load or a store.
    fn element(&mut self, node: Object<'a>) -> PyResult<Expr> {
        let predicate = node.optional("predicate")?.map(|predicate| self.expr(predicate)).transpose()?;
        Ok(Expr::load(&self.buffer(node.child("buffer")?)?, self.list(node, "indices")?, predicate))
    }

    fn expr(&mut self, node: Object<'a>) -> PyResult<Expr> {
        let origin = self.origin(node);
        let (kind, fields): (_, &[&str]) = match node.type_key() {
            "tirx.Var" | "tirx.SizeVar" => return self.var(node),
            "ir.IntImm" => (ExprKind::Int(node.literal()?), &[]),
            "ir.FloatImm" => (ExprKind::Float(f64::from_bits(node.literal()? as u64)), &[]),
            "tirx.StringImm" => (ExprKind::Text, &[]),
            "tirx.Not" => (ExprKind::Not, &["a"]),
            "tirx.Cast" => (ExprKind::Cast, &["value"]),
            "tirx.Broadcast" => (ExprKind::Broadcast, &["value"]),
            "tirx.Ramp" => (ExprKind::Ramp, &["base", "stride"]),
            "tirx.Select" => (ExprKind::Select, &["condition", "true_value", "false_value"]),
            "tirx.Let" => (ExprKind::Let(self.field(node, "var")?), &["value", "body"]),
            "tirx.Call" => {
                return Ok(Expr::new(node.dtype()?, self.callee(node.child("op")?)?, self.list(node, "args")?, origin));
            }
            "tirx.BufferLoad" => {
                let load = self.element(node)?;
                return Ok(Expr::new(node.dtype()?, load.kind.clone(), load.operands.clone(), origin));
            }
            "tirx.Shuffle" => {
                let (vectors, positions) = (self.list(node, "vectors")?, self.list(node, "indices")?);
                let kind = ExprKind::Shuffle(vectors.len());
                return Ok(Expr::new(node.dtype()?, kind, vectors.into_iter().chain(positions), origin));
            }
            key => (meaning_of(&PAIRS, key).ok_or_else(|| unknown(node))?, &["a", "b"]),
        };
        let dtype = node.dtype()?;
        itertools::process_results(fields.iter().map(|name| self.field(node, name)), |operands| {
            Expr::new(dtype, kind, operands, origin)
        })
    }

    fn span(&mut self, node: Object<'a>) -> PyResult<Option<(Handle, Place)>> {
        let Some(span) = node.optional("span")? else { return Ok(None) };
        let Some(source) = span.optional("source_name")? else { return Ok(None) };
        let name = source.text("name")?;
        let file = self.files.entry(source).or_insert_with(|| name.into()).clone();
        Ok(Some((span.handle(), Some((file, span.int("line")? as u32)))))
    }

    fn block(&mut self, node: Object<'a>) -> PyResult<Block> {
        let (mut block, calls) = (Block { name: node.text("name_hint")?.into(), ..Block::default() }, Calls::default());
        block.allocated = node.children("alloc_buffers")?.map(|buffer| self.buffer(buffer)).collect::<PyResult<_>>()?;
        let matched = node.children("match_buffers")?.map(|region| self.buffer(region.child("buffer")?));
        block.matched = matched.collect::<PyResult<_>>()?;
        let annotation = |key| {
            let arguments = [node.child("annotations")?.into(), Argument::Text(key)];
            let is_there = calls.call("ffi.MapCount", &arguments)?.int() == Some(1);
            is_there.then(|| calls.make("ffi.MapGetItem", &arguments)).transpose()
        };
        block.may_alias = annotation("tl.non_restrict_params")?.is_some_and(|listed| !listed.items().is_empty());
        if let Some(fills) = annotation("safe_value_map")? {
            // The iterator gives the key for 0 and the value for 1, and moves on for 2.
            let iterator = calls.make("ffi.MapForwardIterFunctor", &[fills.into()])?;
            let step = |command| calls.apply(iterator, &[Argument::Int(command)]);
            for _ in 0..calls.call("ffi.MapSize", &[fills.into()])?.int().unwrap_or(0) {
                let mut entry = |part| {
                    let object = calls.kept(step(part)?).ok_or_else(|| failure("a safe value is no expression"))?;
                    // SAFETY: the map has it too, and the block has the map.
                    self.expr(unsafe { Object::from_handle(object.handle()) })
                };
                block.fills.push((entry(0)?, entry(1)?));
                step(2)?;
            }
        }
        Ok(block)
    }

    /// The device function that `call` calls, with its parameters read as the host's arguments.
    fn kernel(&mut self, call: &Expr) -> PyResult<Option<Stmt>> {
        let Some(&function) = self.kernels.get(call.name()).filter(|_| !call.is_var()) else { return Ok(None) };
        let (mut body, mut passed) = (Vec::new(), Vec::new());
        if function.children("params")?.count() != call.operands.len() {
            return Err(failure(format!("`{}` has other parameters than the host passes", call.name())));
        }
        for (parameter, argument) in function.children("params")?.zip(&call.operands) {
            if argument.is_var() {
                self.vars.insert(parameter, argument.clone());
            } else {
                body.push(Stmt::bind(&self.var(parameter)?, argument.clone()));
            }
            passed.push(self.var(parameter)?);
        }
        self.is_in_kernel = true;
        body.push(Stmt::new(StmtKind::Kernel(passed), [], [self.statement(function.child("body")?)?]));
        self.is_in_kernel = false;
        self.inlined.push(function);
        Ok(Some(Stmt::sequence(body)))
    }

    pub fn statement(&mut self, node: Object<'a>) -> PyResult<Stmt> {
        let (mut exprs, mut children) = (Vec::new(), Vec::new());
        // These are the fields that may be empty too.
        let (kind, expr_fields, child_fields): (_, &[&str], &[&str]) = match node.type_key() {
            "tirx.SeqStmt" => {
                children = node.children("seq")?.collect();
                (StmtKind::Sequence, &[], &[])
            }
            "tirx.BufferStore" => {
                exprs.push(self.element(node)?);
                (StmtKind::Store, &["value"], &[])
            }
            "tirx.Evaluate" => (StmtKind::Evaluate, &["value"], &[]),
            "tirx.Bind" => (StmtKind::Bind(self.field(node, "var")?), &["value"], &[]),
            "tirx.AssertStmt" => (StmtKind::Assert, &["condition"], &[]),
            "tirx.IfThenElse" => (StmtKind::If, &["condition"], &["then_case", "else_case"]),
            "tirx.While" => (StmtKind::While, &["condition"], &["body"]),
            "tirx.For" => {
                let kind = meaning_of(&LOOPS, node.int("kind")?).unwrap_or(LoopKind::Other);
                (StmtKind::For { var: self.field(node, "loop_var")?, kind }, &["min", "extent", "step"], &["body"])
            }
            "tirx.AttrStmt" => match (node.text("attr_key")?, node.any("node")?.object()) {
                ("thread_extent" | "virtual_thread", Some(axis)) => {
                    let (var, tag) = (self.field(axis, "var")?, axis.text("thread_tag")?.into());
                    (StmtKind::Launch { var, tag }, &["value"], &["body"])
                }
                ("tl.assume", Some(fact)) => (StmtKind::Assume(self.expr(fact)?), &[], &["body"]),
                _ => (StmtKind::Attribute, &[], &["body"]),
            },
            "tirx.SBlockRealize" => {
                exprs.push(self.field(node, "predicate")?);
                exprs.extend(self.list(node, "iter_values")?);
                let vars = node.child("block")?.children("iter_vars")?.map(|axis| self.field(axis, "var"));
                (StmtKind::Realize(vars.collect::<PyResult<_>>()?), &[], &["block"])
            }
            "tirx.SBlock" => (StmtKind::Block(Rc::new(self.block(node)?)), &[], &["body", "init"]),
            "tirx.AllocBuffer" => (StmtKind::Allocate(self.buffer(node.child("buffer")?)?), &[], &[]),
            "tirx.DeclBuffer" => (StmtKind::Declare, &[], &[]),
            _ => return Err(unknown(node)),
        };
        for name in expr_fields {
            exprs.extend(node.optional(name)?.map(|expr| self.expr(expr)).transpose()?);
        }
        if let (StmtKind::Evaluate | StmtKind::Bind(_), false) = (&kind, self.is_in_kernel)
            && let Some(kernel) = self.kernel(&exprs[0])?
        {
            return Ok(kernel);
        }
        for name in child_fields {
            children.extend(node.optional(name)?);
        }
        let children =
            children.into_iter().map(|child| deep(|| self.statement(child))).collect::<PyResult<Vec<_>>>()?;
        Ok(Stmt::new(kind, exprs, children).with_origin(Origin::Same(node.handle()), self.span(node)?))
    }
}
