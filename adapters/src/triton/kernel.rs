//! One compiled form of a kernel.

use std::ops::Range;

use itertools::Itertools;

use super::amounts::{LoopTests, write_out_loop_tests};
use super::edit::Body;
use super::flow::{Flow, Ids, each_op};
use super::pointers::{Bases, Traced, bases};
use super::sites::{Site, may_touch_memory, sites};
use super::syntax::{self, SyntaxError, integer_bits, pointee_bytes, split};
use crate::host::{Interval, Verb};
use crate::ssa::Op;
use crate::{Counter, Place, ir};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("tileguard cannot read the IR that this Triton prints: {0}")]
    Syntax(#[from] SyntaxError),
    #[error("the module has no kernel")]
    NoKernel,
    #[error(
        "{}this {access} may leave the tensor `{buffer}` and stay in its storage. Choose what is meant: \
         `bounds=\"tensor\"` or `bounds=\"storage\"`, or a dict such as `bounds={{\"{buffer}\": \"storage\"}}`",
        prefix(.place)
    )]
    Ambiguous { place: Place, access: &'static str, buffer: String },
    #[error("{}no mask can tell the elements of `{buffer}` from its gaps: choose `bounds=\"storage\"`, or pass a copy", prefix(.place))]
    Interleaved { place: Place, buffer: String },
    #[error(
        "{}an index may be read before the start of `{buffer}`, which could mean 0 or no write: give the load a mask and an `other`",
        prefix(.place)
    )]
    IndexBeforeStart { place: Place, buffer: String },
    #[error("{}the address of `{buffer}` is not aligned to the {bytes} bytes of this access", prefix(.place))]
    Misaligned { place: Place, buffer: String, bytes: i64 },
    /// A passed limit, or a fault of tileguard.
    #[error(transparent)]
    Analysis(#[from] ir::Error),
}

pub(super) fn prefix(place: &Place) -> String {
    place.as_ref().map(|(file, line)| format!("{file}:{line}: ")).unwrap_or_default()
}

pub struct Ttir {
    /// The module as it was read, and the position of the kernel in it.
    module: Op,
    position: usize,
    /// Of the arguments.
    names: Vec<String>,
    pub(super) body: Body,
    pub(super) loops: Vec<LoopTests>,
    pub(super) bases: Bases,
    pub(super) traced: Traced,
    pub(super) sites: Vec<Site>,
    /// The values that have a say in which elements are touched.
    deciding: Ids,
    /// The name and the place of each operation that may touch memory in a way that is not known.
    pub unanalyzed: Vec<(String, Place)>,
}

impl Ttir {
    /// `text` is a module that Triton has verified, in MLIR's generic form. `names` are those of its kernel's arguments.
    pub fn parse(text: &str, names: Vec<String>) -> Result<Self, Error> {
        let (module, tables) = syntax::parse(text)?;
        let functions = &module.regions.first().and_then(|region| region.first()).ok_or(Error::NoKernel)?.ops;
        let is_kernel = |op: &Op| op.name == "tt.func" && tables.property(op, "sym_visibility") != Some("\"private\"");
        let position = functions.iter().position(is_kernel).ok_or(Error::NoKernel)?;
        let mut calls_touch_memory = false;
        for (_, callee) in functions.iter().enumerate().filter(|&(at, _)| at != position) {
            each_op(&callee.regions, &mut |op| calls_touch_memory |= may_touch_memory(op, &tables));
        }
        let mut body = Body { function: functions[position].clone(), tables };
        let loops = write_out_loop_tests(&mut body);
        let (flow, tables) = (Flow::of(&body.function), &body.tables);
        let bases = bases(&body, &flow);
        let sites = sites(&flow, tables, &bases);
        let is_unanalyzed = |op: &&&Op| match &op.name[..] {
            "tt.call" => calls_touch_memory,
            _ => may_touch_memory(op, tables) && !sites.iter().any(|site| site.handle == op.handle),
        };
        let unanalyzed =
            flow.ops.iter().filter(is_unanalyzed).map(|op| (op.name.clone(), tables.place(op.handle))).collect();
        let roots = sites.iter().flat_map(|site| [site.pointer].into_iter().chain(site.mask)).chain(flow.controls());
        let (deciding, traced) = (flow.backward(roots, |op| &op.operands), Traced::new(body.clone(), &bases));
        Ok(Self { module, position, names, body, loops, bases, traced, sites, deciding, unanalyzed })
    }

    pub fn argument_count(&self) -> usize {
        self.body.arguments().len()
    }

    pub fn name(&self, argument: usize) -> &str {
        self.names.get(argument).map_or("", |name| name)
    }

    fn type_of(&self, argument: usize) -> &str {
        &self.body.tables.types[self.body.arguments()[argument]]
    }

    pub(super) fn range_of(&self, argument: usize) -> Interval {
        Interval::of_width(integer_bits(self.type_of(argument)).unwrap_or(64))
    }

    /// `None` for an argument that is no pointer.
    pub fn pointee_bytes(&self, argument: usize) -> Option<i64> {
        pointee_bytes(self.type_of(argument))
    }

    /// Whether a proof may need to know an argument.
    pub fn is_deciding(&self, argument: usize) -> bool {
        self.deciding.contains(&self.body.arguments()[argument])
            && (self.pointee_bytes(argument).is_some() || integer_bits(self.type_of(argument)).is_some())
    }

    /// What the kernel was compiled to take an integer or an address for a multiple of.
    pub fn divisibility(&self, argument: usize) -> i64 {
        let promises = self.promises();
        let after = promises.get(argument).and_then(|promise| promise.split_once("tt.divisibility = "));
        after.and_then(|(_, rest)| rest.split(' ').next()?.parse().ok()).unwrap_or(1)
    }

    /// The bytes of the widest element that is accessed through an argument.
    pub fn widest_access(&self, argument: usize) -> i64 {
        self.sites.iter().filter(|site| site.argument == argument).map(|site| site.bytes).max().unwrap_or(1)
    }

    /// The attributes of each argument, in their brackets.
    pub(super) fn promises(&self) -> Vec<&str> {
        let list = self.body.tables.property(&self.body.function, "arg_attrs");
        list.map_or_else(|| vec!["{}"; self.argument_count()], |list| split(&list[1..list.len() - 1], ','))
    }

    /// The tensors of integers that the kernel only reads, and whose values have a say in which elements it touches.
    pub fn index_tensors(&self) -> Vec<usize> {
        let flow = Flow::of(&self.body.function);
        let is_index = |op: &&&Op| {
            op.name == "tt.load"
                && self.deciding.contains(&op.results[0])
                && integer_bits(&self.body.tables.types[op.results[0]]).is_some()
        };
        let read =
            flow.ops.iter().filter(is_index).flat_map(|op| &self.sites[self.sites_of(op)]).map(|site| site.argument);
        read.filter(|argument| !self.written_tensors().contains(argument)).unique().collect()
    }

    pub fn written_tensors(&self) -> Vec<usize> {
        self.sites.iter().filter(|site| site.verb != Verb::Read).map(|site| site.argument).unique().collect()
    }

    /// The numbers of the sites of an operation.
    pub(super) fn sites_of(&self, op: &Op) -> Range<usize> {
        let first = self.sites.iter().position(|site| site.handle == op.handle).unwrap_or(0);
        first..first + self.sites[first..].iter().take_while(|site| site.handle == op.handle).count()
    }

    pub(super) fn place_of(&self, site: &Site) -> Place {
        self.body.tables.place(site.handle)
    }

    /// What each count of a kernel with masks that count is of.
    pub fn counters(&self) -> Vec<Counter> {
        let counter = |site: &Site| Counter {
            buffer: self.name(site.argument).into(),
            access: site.verb.into(),
            place: self.place_of(site),
        };
        self.sites.iter().map(counter).collect()
    }

    /// The module, with `body` as its kernel.
    pub(super) fn print(&self, Body { function, mut tables }: Body) -> String {
        let mut module = self.module.clone();
        module.regions[0][0].ops[self.position] = function;
        tables.spellings[module.handle].attributes.clear();
        tables.print(&module)
    }
}
