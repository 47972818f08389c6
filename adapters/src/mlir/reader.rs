//! Translates one function into a [`Program`], and notes how to write each access again.

use std::rc::Rc;

use melior::ir::attribute::{AttributeLike, DictionaryAttribute};
use melior::ir::operation::OperationLike;
use melior::ir::*;
use rustc_hash::FxHashMap;

use super::access::Access;
use super::affine::Divisors;
use super::gpu::Launch;
use super::memrefs::Memref;
use super::snapshot::{Handle, Snapshot, Ssa, elements_of, is_function, name_of, ops_of};
use super::types::reaches_memory;
use super::{Error, Names};
use crate::host::Program;
use crate::prover::Interval;
use crate::ssa::{Dialects, Id, Importer, Op};

/// The operations that take a memref, a tensor or a pointer and touch nothing of what it holds.
const HARMLESS: &[&str] = &[
    "affine.prefetch",
    "gpu.dealloc",
    "llvm.addrspacecast",
    "llvm.bitcast",
    "llvm.extractvalue",
    "llvm.getelementptr",
    "llvm.icmp",
    "llvm.insertvalue",
    "llvm.ptrtoint",
    "memref.dealloc",
    "memref.dim",
    "memref.extract_aligned_pointer_as_index",
    "memref.prefetch",
    "memref.rank",
    "tensor.dim",
    "tensor.rank",
];

/// These let other code use a memref, which then takes all of it to be there.
const HANDING_OVER: &[&str] = &[
    "gpu.host_register",
    "gpu.host_unregister",
    "gpu.launch_func",
    "memref.alloca_scope.return",
    "memref.memory_space_cast",
];

/// An operation that may touch memory through an operand, in a way that is not known.
pub struct Unanalyzed {
    pub handle: usize,
    pub operand: Option<Id>,
}

pub struct Reader<'c, 'a> {
    pub snapshot: &'a Snapshot<'c>,
    pub names: &'a Names<'a>,
    pub memrefs: FxHashMap<Id, Rc<Memref<'c>>>,
    /// The launches that the walk is in. The first is that of the function.
    pub launches: Vec<Launch>,
    /// The `vector.mask` that the walk is in.
    pub masking: Option<Op>,
    /// The attributes of the function's arguments.
    pub promises: FxHashMap<Id, DictionaryAttribute<'c>>,
    pub accesses: Vec<Access<'c>>,
    pub unanalyzed: Vec<Unanalyzed>,
    pub divisors: Divisors<'c>,
    pub error: Option<Error<'c>>,
    /// By the address of a module, and a name.
    symbols: FxHashMap<(usize, &'c str), Option<Handle<'c>>>,
}

/// A function, as it is given to the prover.
pub struct Reading<'c> {
    pub snapshot: Snapshot<'c>,
    pub program: Program,
    /// One for each operation of the program.
    pub accesses: Vec<Access<'c>>,
    pub unanalyzed: Vec<Unanalyzed>,
    pub divisors: Divisors<'c>,
}

/// `root` is a function, or any operation with regions, whose functions are then left for later.
pub fn read<'c>(root: Handle<'c>, names: &Names) -> Result<Reading<'c>, Error<'c>> {
    require_wide_index(root)?;
    let mut snapshot = Snapshot::default();
    let op = snapshot.copy(root, &FxHashMap::default());
    let mut im = Importer::new(&snapshot.types);
    let mut reader = Reader {
        snapshot: &snapshot,
        names,
        memrefs: FxHashMap::default(),
        launches: vec![Launch::of_function(&op)],
        masking: None,
        promises: FxHashMap::default(),
        accesses: Vec::new(),
        unanalyzed: Vec::new(),
        divisors: Divisors::default(),
        error: None,
        symbols: FxHashMap::default(),
    };
    if let Some(entry) = op.regions.iter().flatten().next().filter(|_| is_function(&op.name)) {
        reader.arguments(&mut im, &op, &entry.arguments);
    }
    match &op.regions[..] {
        [only] => im.region(only, &mut reader),
        _ => im.unknown_regions(&op, &mut reader),
    }
    let (Reader { accesses, unanalyzed, divisors, error, .. }, program) = (reader, im.p);
    error.map_or(Ok(Reading { snapshot, program, accesses, unanalyzed, divisors }), Err)
}

/// Proofs and guards work in 64 bits, and a data layout can ask the lowering for fewer.
fn require_wide_index<'c>(function: Handle<'c>) -> Result<(), Error<'c>> {
    for scope in std::iter::successors(Some(function), OperationLike::parent_operation) {
        let layout = scope.attribute("dlti.dl_spec").map(|layout| layout.to_string()).unwrap_or_default();
        if let Some((_, width)) = layout.split_once("index = ").filter(|(_, width)| !width.starts_with("64 ")) {
            let message = format!(
                "`index` has {} bits here, and tileguard needs 64",
                width.split(' ').next().unwrap_or_default()
            );
            return Err(Error::Invalid { location: scope.location(), message });
        }
    }
    Ok(())
}

impl<'c> Reader<'c, '_> {
    pub fn handle(&self, op: &Op) -> Handle<'c> {
        self.snapshot.ops[op.handle]
    }

    pub fn attribute(&self, op: &Op, name: &str) -> Option<Attribute<'c>> {
        self.handle(op).attribute(name).ok()
    }

    pub fn value(&self, id: Id) -> Ssa<'c> {
        self.snapshot.values[id]
    }

    pub fn type_of(&self, id: Id) -> Type<'c> {
        self.value(id).r#type()
    }

    pub fn name(&self, id: Id) -> String {
        self.names.of(self.value(id))
    }

    /// Notes the attributes in an array of dictionaries, one for each of `ids`.
    pub fn note_promises(&mut self, op: &Op, attribute: &str, ids: &[Id]) {
        let lists = self.attribute(op, attribute).into_iter().flat_map(elements_of).zip(ids);
        self.promises.extend(lists.filter_map(|(list, &id)| Some((id, list.try_into().ok()?))));
    }

    fn arguments(&mut self, im: &mut Importer, function: &Op, ids: &[Id]) {
        self.note_promises(function, "arg_attrs", ids);
        if let Some(count) = function.int("workgroup_attributions").filter(|&count| count > 0) {
            // SAFETY: a `gpu.func` has a function type.
            let inputs = self.attribute(function, "function_type").map_or(0, |it| unsafe {
                mlir_sys::mlirFunctionTypeGetNumInputs(mlir_sys::mlirTypeAttrGetValue(it.to_raw()))
            });
            self.note_promises(function, "workgroup_attrib_attrs", &ids[inputs as usize..][..count as usize]);
        }
        for &id in ids {
            match im.types[id].bits.filter(|_| im.types[id].shape.is_empty()) {
                Some(bits) => {
                    let input = im.p.input(&self.name(id), Interval::of_width(bits));
                    im.set(id, input);
                }
                None => self.root(im, id, true),
            }
        }
    }

    /// What a symbol in an attribute means there.
    pub fn symbol(&mut self, op: &Op, attribute: &str) -> Option<Handle<'c>> {
        let name = attribute::FlatSymbolRefAttribute::try_from(self.attribute(op, attribute)?).ok()?.value();
        let mut scopes = std::iter::successors(Some(self.handle(op)), OperationLike::parent_operation);
        let module = scopes.find(|&scope| matches!(&name_of(scope)[..], "builtin.module" | "gpu.module"))?;
        let is_named = |op: &Handle| {
            let own = op.attribute("sym_name").ok().and_then(|it| attribute::StringAttribute::try_from(it).ok());
            own.is_some_and(|own| own.value() == name)
        };
        let find = || ops_of(RegionLike::first_block(&OperationLike::first_region(&module)?)?).find(is_named);
        *self.symbols.entry((module.to_raw().ptr as usize, name)).or_insert_with(find)
    }

    /// Whether the callee has a body in the module, where its own accesses are judged.
    fn calls_known_function(&mut self, op: &Op) -> bool {
        let callee = (op.name == "func.call").then(|| self.symbol(op, "callee")).flatten();
        callee.and_then(|function| function.first_region()?.first_block()).is_some()
    }

    fn report_unknown(&mut self, im: &mut Importer, op: &Op) {
        let is_memory = |&id: &Id| im.types[id].bits.is_none() && reaches_memory(self.type_of(id));
        let operands: Vec<Id> = op.operands.iter().copied().filter(is_memory).collect();
        // An address may be a plain integer, and then only the name tells.
        let is_telling =
            ["load", "store", "atomic", "inline_asm", "inline_ptx"].iter().any(|word| op.name.contains(word));
        if is_telling && operands.is_empty() {
            return self.unanalyzed.push(Unanalyzed { handle: op.handle, operand: None });
        }
        if operands.is_empty() || HARMLESS.contains(&&op.name[..]) {
            return;
        }
        if op.only_forwards() || HANDING_OVER.contains(&&op.name[..]) || self.calls_known_function(op) {
            return operands.into_iter().for_each(|id| self.hand_over(im, op, id));
        }
        self.unanalyzed.extend(operands.into_iter().map(|id| Unanalyzed { handle: op.handle, operand: Some(id) }));
    }
}

impl Dialects for Reader<'_, '_> {
    fn translate(&mut self, im: &mut Importer, op: &Op) -> bool {
        let is_known = self.access(im, op).or_else(|| self.memref_op(im, op)).is_some();
        if !is_known {
            self.report_unknown(im, op);
        }
        is_known
            || match op.name.split_once('.') {
                Some(("affine", name)) => self.affine(im, op, name),
                Some(("vector", name)) => self.vector(im, op, name),
                Some(("gpu" | "nvvm", name)) => self.gpu(im, op, name),
                _ => None,
            }
            .is_some()
    }

    fn define(&mut self, im: &mut Importer, id: Id) {
        if !self.memrefs.contains_key(&id) {
            self.root(im, id, false);
        }
    }
}
