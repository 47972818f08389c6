//! Translates the operations of Triton's own dialect.

use std::rc::Rc;

use crate::host::{Form, Operand, Operation, Value, Verb, View};
use crate::ir::{Binary, Compare, limits};
use crate::prover::Interval;
use crate::ssa::{Dialects, Id, Importer, Op};
use rustc_hash::FxHashMap;

use super::offsets::{is_pointer, pointee_bytes};
use super::syntax::{Tables, shape_and_element};

/// What an access does, and where its mask is or would be.
pub fn access(name: &str) -> Option<(Verb, Option<usize>)> {
    Some(match name {
        "tt.load" => (Verb::Read, Some(1)),
        "tt.store" => (Verb::Write, Some(2)),
        "tt.atomic_rmw" => (Verb::Atomic, Some(2)),
        "tt.atomic_cas" => (Verb::Atomic, None),
        _ => return None,
    })
}

/// These take a pointer, and touch nothing through it.
const HARMLESS: [&str; 12] = [
    "tt.addptr",
    "tt.bitcast",
    "tt.broadcast",
    "tt.cat",
    "tt.expand_dims",
    "tt.join",
    "tt.print",
    "tt.ptr_to_int",
    "tt.reshape",
    "tt.splat",
    "tt.split",
    "tt.trans",
];

pub struct Site {
    pub handle: usize,
    pub argument: usize,
    pub verb: Verb,
    pub form: Form,
    pub operation: String,
}

pub struct Reader<'a> {
    pub tables: &'a Tables,
    pub bases: &'a FxHashMap<Id, usize>,
    pub offsets: &'a FxHashMap<Id, Id>,
    /// By the position of a pointer among the arguments.
    pub tensors: FxHashMap<usize, Rc<View>>,
    /// By axis: the id of the program, and their number.
    pub grid: [(Value, Value); 3],
    pub sites: Vec<Site>,
    /// The handle and the name of each.
    pub unanalyzed: Vec<(usize, String)>,
}

/// Enters the launch. An axis of `None` has any size.
pub fn open_grid(im: &mut Importer, sizes: [Option<i64>; 3]) -> [(Value, Value); 3] {
    [0, 1, 2].map(|axis| {
        let (name, most) = (format!("({axis})"), sizes[axis].unwrap_or(limits::GRID[axis]));
        let size = match sizes[axis] {
            Some(size) => im.p.int(size),
            None => im.p.input(&format!("num_programs{name}"), Interval::new(1, most.into())),
        };
        let id = im.p.input(&format!("program_id{name}"), Interval::new(0, i128::from(most.max(1)) - 1));
        im.p.note_position(id, size);
        let is_launched = im.p.compare(Compare::Lt, id, size);
        im.p.open_if(is_launched);
        (id, size)
    })
}

impl Reader<'_> {
    fn site(&mut self, im: &mut Importer, op: &Op, verb: Verb, mask: Option<usize>) -> Option<()> {
        let (pointer, ty) = (op.operands[0], &self.tables.types[op.operands[0]]);
        let argument = *self.bases.get(&pointer)?;
        let (mut bounds, offset, bits) = (Vec::new(), im.get(self.offsets[&pointer]), pointee_bytes(ty)? as u32 * 8);
        self.tensors.get(&argument)?.unit_bounds(&mut im.p, offset, bits, &mut bounds)?;
        let active = mask.and_then(|at| op.operands.get(at)).map(|&mask| im.get(mask));
        let form = match mask {
            Some(_) => Form::Predicated,
            None if shape_and_element(ty).0.is_empty() => Form::Plain,
            None => Form::Fixed,
        };
        let lanes = im.lanes(pointer);
        im.p.operation(Operation { form, lanes, operands: vec![Operand::new(argument, verb, active, bounds)] });
        self.sites.push(Site { handle: op.handle, argument, verb, form, operation: op.name.clone() });
        Some(())
    }

    fn integer(&self, im: &mut Importer, op: &Op) -> Option<()> {
        let (&[result], types) = (&op.results[..], im.types) else { return None };
        op.operands.iter().chain([&result]).all(|&id| types[id].bits.is_some()).then_some(())?;
        let value = match &op.name[..] {
            "tt.get_program_id" => self.grid.get(op.int("axis")? as usize)?.0,
            "tt.get_num_programs" => self.grid.get(op.int("axis")? as usize)?.1,
            "tt.make_range" => {
                let lane = im.lanes(result)[0];
                im.p.binary_int(Binary::Add, lane, op.int("start")?)
            }
            "tt.splat" | "tt.broadcast" => im.get(op.operands[0]),
            "tt.expand_dims" | "tt.reshape" if op.ints("allow_reorder").is_none() => {
                let source = im.get(op.operands[0]);
                im.p.reshape(source, &types[op.operands[0]].shape, &types[result].shape)
            }
            "tt.trans" => im.transposed(op, "order")?,
            _ => return None,
        };
        im.set(result, value);
        Some(())
    }
}

impl Dialects for Reader<'_> {
    fn translate(&mut self, im: &mut Importer, op: &Op) -> bool {
        // A launch may make it false, and would then prove everything.
        if op.name == "llvm.intr.assume" {
            return true;
        }
        let is_known = match access(&op.name) {
            Some((verb, mask)) => self.site(im, op, verb, mask),
            None => self.integer(im, op),
        };
        let reaches_memory =
            |&id: &Id| is_pointer(&self.tables.types[id]) || self.tables.types[id].starts_with("!tt.tensordesc");
        let is_harmless = op.only_forwards() || HARMLESS.contains(&&op.name[..]);
        if is_known.is_none() && !is_harmless && (op.name == "tt.call" || op.operands.iter().any(reaches_memory)) {
            self.unanalyzed.push((op.handle, op.name.clone()));
        }
        is_known.is_some()
    }
}
