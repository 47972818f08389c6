//! The operations that make memrefs, and those that ask about one.

use std::rc::Rc;

use itertools::Itertools;
use melior::ir::TypeLike;
use melior::ir::operation::OperationLike;

use super::affine::{map_of, results_of};
use super::memrefs::{FILL, Leaf, MOST, Memref, element_bits};
use super::reader::Reader;
use super::snapshot::{elements_of, int_of, name_of};
use super::types::MemrefType;
use crate::host::{self, Mapping, Value, row_major};
use crate::ir::{Binary, Compare};
use crate::prover::Interval;
use crate::ssa::{Importer, Op};

/// What `malloc`, the GPU's allocator and the lowering of dynamic shared memory give at least.
const ALLOCATION_ALIGNMENT: i64 = 16;

/// A view as its operation describes it. The result's type may say otherwise, and then counts.
struct View {
    sizes: Vec<Value>,
    /// The offset, then the strides, as far as they are known.
    layout: Vec<Option<Value>>,
    mapping: Mapping,
}

impl<'c> Reader<'c, '_> {
    pub fn memref_op(&mut self, im: &mut Importer, op: &Op) -> Option<()> {
        match &op.name[..] {
            "memref.alloc" => {
                let is_on_heap = MemrefType::of(self.type_of(op.results[0])).is_some_and(|ty| !ty.has_space);
                self.root_with(im, op.results[0], false, op.segment(0), is_on_heap.then_some(ALLOCATION_ALIGNMENT))
            }
            "memref.alloca" => self.root_with(im, op.results[0], false, op.segment(0), None),
            "gpu.alloc" => self.root_with(im, op.results[0], false, op.segment(1), Some(ALLOCATION_ALIGNMENT)),
            "gpu.dynamic_shared_memory" => {
                self.root_with(im, op.results[0], false, &[], Some(ALLOCATION_ALIGNMENT));
                self.spread_over_shared_memory(im, op);
            }
            "memref.get_global" => {
                let global = self.symbol(op, "name").filter(|&global| name_of(global) == "memref.global");
                let align = global.and_then(|global| int_of(global.attribute("alignment").ok()?));
                self.root_with(im, op.results[0], false, &[], align);
                let ty = &self.memrefs.get(&op.results[0])?.ty;
                if ty.is_shared && ty.sizes == [Some(0)] {
                    self.spread_over_shared_memory(im, op);
                }
            }
            name => {
                let (name, source) = (name.strip_prefix("memref.")?, self.memrefs.get(op.operands.first()?)?.clone());
                return self.question(im, op, name, &source).or_else(|| self.view(im, op, name, source));
            }
        }
        Some(())
    }

    fn question(&mut self, im: &mut Importer, op: &Op, name: &str, source: &Rc<Memref<'c>>) -> Option<()> {
        // The size that dynamic shared memory reports is not its real one.
        let has_sizes = !source.is_dynamic_shared;
        match name {
            "dim" if has_sizes => {
                let axis = im.get(op.operands[1]);
                let size = source.sizes.iter().zip(0..).fold(*source.sizes.first()?, |other, (&size, at)| {
                    let is_asked = im.p.compare_int(Compare::Eq, axis, at);
                    im.p.select(is_asked, size, other)
                });
                im.set(op.results[0], size);
            }
            "extract_aligned_pointer_as_index" => im.set(op.results[0], source.pointer),
            "extract_strided_metadata" => {
                let (offset, strides) = source.layout.as_ref()?.split_first()?;
                let parts = [offset].into_iter().chain(&source.sizes).chain(strides);
                op.results[1..].iter().zip(parts).filter(|_| has_sizes).for_each(|(&id, &part)| im.set(id, part));
                let base = View { sizes: Vec::new(), layout: vec![Some(im.p.int(0))], mapping: Mapping::Layout };
                self.add_view(im, op, source.clone(), base)?;
            }
            "assume_alignment" => {
                let zeros = vec![im.p.int(0); source.sizes.len()];
                if let Some(address) = source.address(&mut im.p, &zeros) {
                    let excess = im.p.binary_int(Binary::Rem, address, op.int("alignment")?);
                    let is_aligned = im.p.compare_int(Compare::Eq, excess, 0);
                    im.p.assume(is_aligned);
                }
                self.same(im, op, source.clone(), source.sizes.clone(), true)?;
            }
            "distinct_objects" => {
                let same =
                    op.results.iter().zip(&op.operands).map(|(&to, from)| Some((to, self.memrefs.get(from)?.clone())));
                self.memrefs.extend(same.collect::<Option<Vec<_>>>()?);
            }
            _ => return None,
        }
        Some(())
    }

    fn view(&mut self, im: &mut Importer, op: &Op, name: &str, source: Rc<Memref<'c>>) -> Option<()> {
        if name == "cast" && self.type_of(op.results[0]).is_unranked_mem_ref() {
            self.memrefs.insert(op.results[0], source);
            return Some(());
        }
        let ty = MemrefType::of(self.type_of(*op.results.first()?))?;
        let (zero, one) = (im.p.int(0), im.p.int(1));
        let old = layout_of(&source);
        let mut dynamic = op.operands[1..].iter().skip(usize::from(name == "view"));
        let groups =
            || Some(elements_of(self.attribute(op, "reassociation")?).map(|it| elements_of(it).count()).collect_vec());
        let view = match name {
            "cast" | "memory_space_cast" if ty.sizes.len() == source.sizes.len() => {
                let agrees = |known: &[Option<i64>], values: &[Value]| {
                    known.iter().zip(values).all(|(known, &value)| known.is_none() || *known == im.p.as_constant(value))
                };
                let keeps_layout = ty.layout.as_ref().zip(source.layout.as_ref()).is_some_and(|it| agrees(it.0, it.1));
                let states_nothing =
                    keeps_layout && agrees(&ty.sizes, &source.sizes) && (source.is_contiguous || !ty.is_row_major);
                let size = |(known, &size): (&Option<i64>, _)| known.map_or(size, |it| im.p.int(it));
                let sizes = ty.sizes.iter().zip(&source.sizes).map(size).collect();
                return self.same(im, op, source, sizes, states_nothing || name != "cast");
            }
            "subview" => slice(im, op, &ty, &old),
            "transpose" => {
                let order =
                    results_of(map_of(self.attribute(op, "permutation")?)?).map(|it| it.dim_position()).collect_vec();
                let axes = (0..order.len()).map(|axis| (zero, one, order.iter().position(|&it| it == axis))).collect();
                View {
                    sizes: order.iter().map(|&axis| source.sizes[axis]).collect(),
                    layout: [old[0]].into_iter().chain(order.iter().map(|&axis| old[1 + axis])).collect(),
                    mapping: Mapping::Axes(axes),
                }
            }
            "reinterpret_cast" => {
                let [offset, sizes, strides] = slice_lists(im, op);
                View { sizes, layout: offset.into_iter().chain(strides).map(Some).collect(), mapping: Mapping::Layout }
            }
            "view" => {
                let size =
                    |known: &Option<i64>| known.map(|it| im.p.int(it)).or_else(|| Some(im.get(*dynamic.next()?)));
                let sizes: Vec<Value> = ty.sizes.iter().map(size).collect::<Option<_>>()?;
                let layout = row_major(&mut im.p, &sizes).into_iter().map(Some).collect();
                View { sizes, layout, mapping: Mapping::Bytes(im.get(op.operands[1])) }
            }
            "collapse_shape" => collapse(im, &source, &old, groups()?),
            "expand_shape" => {
                let (sizes, groups) = (im.mixed(op, "static_output_shape", &op.operands[1..]), groups()?);
                let (mut layout, mut rest) = (vec![old[0]], &sizes[..]);
                for (&count, &stride) in groups.iter().zip(&old[1..]) {
                    let steps = row_major(&mut im.p, rest.split_off(..count)?);
                    layout.extend(steps[1..].iter().map(|&step| Some(im.p.binary(Binary::Mul, step, stride?))));
                }
                layout.resize(1 + sizes.len(), Some(one));
                View { sizes, layout, mapping: Mapping::Expand(groups) }
            }
            _ => return None,
        };
        self.add_view(im, op, source, view)
    }

    /// The same elements at the same indices. Unless its operation says something new, it is only another name.
    fn same(
        &mut self,
        im: &mut Importer,
        op: &Op,
        source: Rc<Memref<'c>>,
        sizes: Vec<Value>,
        is_plain: bool,
    ) -> Option<()> {
        if is_plain && self.attribute(op, FILL).is_none() {
            self.memrefs.insert(op.results[0], source);
            return Some(());
        }
        let axes = (0..sizes.len()).map(|axis| (im.p.int(0), im.p.int(1), Some(axis))).collect();
        self.add_view(im, op, source.clone(), View { sizes, layout: layout_of(&source), mapping: Mapping::Axes(axes) })
    }

    fn add_view(&mut self, im: &mut Importer, op: &Op, parent: Rc<Memref<'c>>, view: View) -> Option<()> {
        let (id, View { sizes, layout: described, mapping }) = (op.results[0], view);
        let ty = MemrefType::of(self.type_of(id))?;
        let integers = op.operands.iter().filter(|&&operand| im.types[operand].bits.is_some());
        let mut leaves = integers.map(|&operand| (im.get(operand), Leaf::Ssa(operand))).collect_vec();
        // The lowering takes what the type states on trust, and works out the rest.
        let mut may_stray = false;
        let part = |(at, (known, described)): (usize, (&Option<i64>, &Option<Value>))| {
            let value = known.map(|it| im.p.int(it)).or(*described);
            let moves = at == 0 || ty.sizes[at - 1] != Some(1);
            may_stray |= moves && (value.is_none() || value != *described);
            value.unwrap_or_else(|| {
                let unknown = im.p.opaque(Interval::new(-MOST, MOST), &[]);
                leaves.push((unknown, Leaf::Layout(id, at)));
                unknown
            })
        };
        let layout: Option<Vec<Value>> =
            ty.layout.as_ref().map(|known| known.iter().zip(&described).enumerate().map(part).collect());
        let pointer =
            if let Mapping::Bytes(start) = mapping { im.p.add(parent.pointer, start) } else { parent.pointer };
        let fill = self.promise(id, FILL).or(parent.fill.filter(|_| parent.ty.element == ty.element));
        let wanted = row_major(&mut im.p, &sizes);
        let is_in_order = |layout: &Vec<Value>| {
            (0..sizes.len()).all(|axis| ty.sizes[axis] == Some(1) || layout[1 + axis] == wanted[1 + axis])
        };
        let is_regrouped = matches!(mapping, Mapping::Collapse(_)) && parent.is_contiguous;
        let is_contiguous = is_regrouped || layout.as_ref().is_some_and(is_in_order);
        leaves.extend(&parent.leaves);
        let (parent, element_bits, is_open_ended, is_flat) =
            (Some((parent.view.clone(), mapping)), element_bits(ty.element), false, false);
        let view = host::View {
            label: id,
            element_bits,
            sizes,
            layout,
            pointer,
            parent,
            may_stray,
            is_contiguous,
            is_open_ended,
            is_flat,
        };
        self.memrefs.insert(id, Memref { view: view.into(), ty, fill, leaves, is_dynamic_shared: false }.into());
        Some(())
    }
}

fn layout_of(memref: &Memref) -> Vec<Option<Value>> {
    (0..=memref.sizes.len()).map(|at| Some(memref.layout.as_ref()?[at])).collect()
}

fn slice_lists(im: &mut Importer, op: &Op) -> [Vec<Value>; 3] {
    [(1, "static_offsets"), (2, "static_sizes"), (3, "static_strides")]
        .map(|(at, name)| im.mixed(op, name, op.segment(at)))
}

fn slice(im: &mut Importer, op: &Op, ty: &MemrefType, old: &[Option<Value>]) -> View {
    let ([starts, all_sizes, steps], stated) = (slice_lists(im, op), op.ints("static_sizes").unwrap_or_default());
    let (mut sizes, mut layout, mut axes) = (Vec::new(), vec![old[0]], Vec::new());
    for (axis, &stride) in old[1..].iter().enumerate() {
        layout[0] = layout[0].zip(stride).map(|(offset, stride)| im.p.advance(offset, starts[axis], stride));
        // Which axis of size 1 is dropped changes no element, but it does change that axis's stride.
        let is_kept = stated[axis] != 1 || ty.sizes.get(sizes.len()) == Some(&Some(1));
        let is_certain = stated[axis] != 1 || stated.len() == ty.sizes.len();
        axes.push((starts[axis], steps[axis], is_kept.then_some(sizes.len())));
        if is_kept {
            sizes.push(all_sizes[axis]);
            layout.push(stride.filter(|_| is_certain).map(|stride| im.p.binary(Binary::Mul, stride, steps[axis])));
        }
    }
    View { sizes, layout, mapping: Mapping::Axes(axes) }
}

fn collapse(im: &mut Importer, source: &Memref, old: &[Option<Value>], groups: Vec<usize>) -> View {
    let (mut sizes, mut layout, mut first, one) = (Vec::new(), vec![old[0]], 0, im.p.int(1));
    for &count in &groups {
        let long = (first..first + count).filter(|&axis| source.ty.sizes[axis] != Some(1)).collect_vec();
        sizes.push(long.iter().fold(one, |size, &axis| im.p.binary(Binary::Mul, size, source.sizes[axis])));
        let mut follows = |pair: &[usize]| {
            let wanted = old[1 + pair[1]].map(|stride| im.p.binary(Binary::Mul, source.sizes[pair[1]], stride));
            wanted.is_some() && wanted == old[1 + pair[0]]
        };
        let is_contiguous = source.is_contiguous || long.windows(2).all(&mut follows);
        layout.push(long.last().filter(|_| is_contiguous).and_then(|&axis| old[1 + axis]));
        first += count;
    }
    View { sizes, layout, mapping: Mapping::Collapse(groups) }
}
