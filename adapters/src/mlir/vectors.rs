//! The operations of `vector` that make masks and indices.

use super::reader::Reader;
use crate::host::Value;
use crate::ir::Compare;
use crate::ssa::{Importer, Op};

impl Reader<'_, '_> {
    pub fn vector(&mut self, im: &mut Importer, op: &Op, name: &str) -> Option<()> {
        if name == "mask" {
            let outer = self.masking.replace(Op { regions: Vec::new(), ..op.clone() });
            im.block(&op.regions[0][0], self);
            self.masking = outer;
            return Some(());
        }
        let &[result] = &op.results[..] else { return None };
        let types = im.types;
        op.operands.iter().chain([&result]).all(|&id| types[id].bits.is_some()).then_some(())?;
        let (lanes, operands) = (im.lanes(result), im.get_all(&op.operands));
        let from = op.operands.first().map_or(&[][..], |&first| &types[first].shape);
        let value = match name {
            "broadcast" | "splat" => operands[0],
            "step" => lanes[0],
            "create_mask" => below(im, &lanes, &operands),
            "constant_mask" => {
                let ends = im.p.ints(op.ints("mask_dim_sizes")?);
                below(im, &lanes, &ends)
            }
            "shape_cast" => im.p.reshape(operands[0], from, &types[result].shape),
            "transpose" => im.transposed(op, "permutation")?,
            "extract" => {
                // The position -1 gives poison.
                op.ints("static_position")?.iter().all(|&at| at != -1).then_some(())?;
                let position = [im.mixed(op, "static_position", &op.operands[1..]), lanes].concat();
                let (sizes, mut ends) = (im.p.ints(from), Vec::new());
                for (&at, size) in position.iter().zip(sizes) {
                    ends.extend([im.p.compare_int(Compare::Ge, at, 0), im.p.compare(Compare::Lt, at, size)]);
                }
                // So does a computed one that is outside.
                let (exists, element) = (im.p.all(ends), im.p.element(operands[0], from, &position));
                let any = im.opaque(result);
                im.p.select(exists, element, any)
            }
            "extract_strided_slice" => {
                let starts = op.ints("offsets")?.iter().chain(std::iter::repeat(&0));
                let moved = |(&lane, &start)| im.p.binary_int(crate::ir::Binary::Add, lane, start);
                let position: Vec<Value> = lanes.iter().zip(starts).map(moved).collect();
                im.p.element(operands[0], from, &position)
            }
            "from_elements" if operands.len() <= 16 => {
                let sizes = im.p.ints(&types[result].shape);
                let flat = im.p.flatten(&lanes, &sizes);
                operands.iter().zip(0..).fold(operands[0], |before, (&element, at)| {
                    let has_begun = im.p.compare_int(Compare::Ge, flat, at);
                    im.p.select(has_begun, element, before)
                })
            }
            _ => return None,
        };
        im.set(result, value);
        Some(())
    }
}

/// Whether each lane is before its end. A vector of no axes has one end.
fn below(im: &mut Importer, lanes: &[Value], ends: &[Value]) -> Value {
    let lanes = lanes.iter().copied().chain([im.p.int(0)]);
    let is_on = |(lane, &end)| {
        // The lowering may cut an end to 32 bits, which turns lanes on if it is far below 0.
        let (is_far, cut) = (im.p.compare_int(Compare::Lt, end, i32::MIN.into()), im.p.wrap(32, end));
        let end = im.p.select(is_far, cut, end);
        im.p.compare(Compare::Lt, lane, end)
    };
    let tests: Vec<Value> = lanes.zip(ends).map(is_on).collect();
    im.p.all(tests)
}
