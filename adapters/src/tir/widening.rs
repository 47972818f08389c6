//! Works indices and offsets out in 64 bits, as TileLang does where it sees that they might overflow.

use super::build::{IF_THEN_ELSE, brackets};
use super::dtype::DType;
use super::tree::{Buffer, BufferNode, Expr, ExprKind, Origin};
use crate::host::Interval;
use crate::ir::{Binary, deep};

impl Expr {
    /// Whether it is `+`, `-` or `*`.
    pub(super) fn is_ring(&self) -> bool {
        matches!(self.kind, ExprKind::Binary(op) if op.is_ring())
    }

    /// Whether each lane of it depends only on that lane of its operands, by an operator that exists in 64 bits.
    pub(super) fn is_elementwise(&self) -> bool {
        use ExprKind::*;
        matches!(self.kind, Binary(_) | Compare(_) | And | Or | Not | Complement | Select)
            || self.calls(IF_THEN_ELSE)
            || self.calls("tirx.likely")
    }

    /// The same index in 64 bits. Unsigned arithmetic, a cast and what is in one still wrap, as does all with `wraps`.
    /// That is spelled out, since the compilers take it that nothing overflows, and would remove a test that it does not.
    pub(super) fn widened(&self, wraps: bool) -> Self {
        let (own, wraps) = (self.dtype.range(), wraps || self.dtype.is_unsigned());
        let is_truth = own == Some(Interval::BOOL);
        let dtype = if is_truth { DType::BOOL } else { DType::I64 }.with_lanes(self.dtype.lane_count());
        let given = self.operands.first().and_then(|operand| operand.dtype.range());
        let widened = |operand: &Expr| deep(|| operand.widened(wraps));
        let wide = match (&self.kind, own, given) {
            (ExprKind::Cast, Some(own), Some(given)) if !is_truth => {
                let wide = deep(|| self.operands[0].widened(true)).cast(dtype);
                return if given.is_within(own) { wide } else { wide.wrapped_into(own) };
            }
            (&ExprKind::Shuffle(count), ..) if self.is_list() => {
                Self::shuffle(self.operands[..count].iter().map(widened).collect(), 0..count as u32)
            }
            (kind, Some(_), Some(_))
                if self.is_elementwise() || matches!(kind, ExprKind::Ramp | ExprKind::Broadcast) =>
            {
                Self::of(dtype, kind.clone(), self.operands.iter().map(widened))
            }
            _ => return self.cast(dtype),
        };
        let may_wrap = self.is_ring()
            || matches!(self.kind, ExprKind::Ramp | ExprKind::Complement | ExprKind::Binary(Binary::Shl));
        match own {
            Some(own) if wraps && may_wrap => wide.wrapped_into(own),
            _ => wide,
        }
    }

    /// A 64-bit value, as it would be in a narrower type with this range.
    pub(super) fn wrapped_into(self, range: Interval) -> Self {
        let (mask, least) = (range.hi - range.lo, range.lo as i64);
        if !(2..1 << 32).contains(&mask) {
            return self;
        }
        let moved = |value: Expr, by| if by == 0 { value } else { value.binary_int(Binary::Add, by) };
        moved(moved(self, -least).binary_int(Binary::BitAnd, mask as i64), least)
    }

    /// With each operand of its outermost `+`, `-` and `*` changed.
    pub(super) fn map_terms(&self, change: &mut impl FnMut(&Expr) -> Expr) -> Self {
        if !self.is_ring() {
            return change(self);
        }
        let [a, b] = [0, 1].map(|side| deep(|| self.operands[side].map_terms(change)));
        Self::of(a.dtype, self.kind.clone(), [a, b])
    }

    /// The same `int64`, with its outermost `+`, `-` and `*` made unsigned in C, so that they may overflow.
    pub(super) fn wrapping(&self) -> Self {
        if !self.is_ring() {
            return self.clone();
        }
        self.map_terms(&mut |term| term.clone().in_brackets(brackets::UNSIGNED)).in_brackets(brackets::SIGNED)
    }
}

impl Buffer {
    /// Whether an index of it is an offset from its data.
    pub(super) fn is_plain_list(&self) -> bool {
        self.shape.len() == 1
            && self.strides.iter().all(|stride| stride.as_int() == Some(1))
            && self.offset.as_int() == Some(0)
    }

    /// Whether the offset of an element has products in 32 bits, beside something of another type. TileLang widens an
    /// offset that might overflow only if all of it is `int32`.
    pub(super) fn has_mixed_offset(&self, indices: &[Expr]) -> bool {
        let factors = if self.strides.is_empty() { self.shape.get(1..).unwrap_or_default() } else { &self.strides };
        let is_wide = !factors.is_empty() && factors.iter().all(|factor| factor.dtype == DType::I64);
        let is_promoted = |dtype: DType| dtype.is_integer() && matches!(dtype.bits, 8 | 16) || dtype == DType::I32;
        !self.is_plain_list() && !is_wide && !factors.iter().chain(indices).all(|part| is_promoted(part.dtype.lane()))
    }

    /// The same buffer, with offsets in 64 bits. Wide indices would not do: TileLang narrows each that fits in 32.
    pub(super) fn with_wide_layout(&self) -> Self {
        let [shape, mut strides] = [&self.shape, &self.strides]
            .map(|amounts| Vec::from_iter(amounts.iter().map(|amount| amount.widened(false))));
        if strides.is_empty() && shape.len() == 1 {
            strides.push(Expr::constant(DType::I64, 1));
        }
        let offset = self.offset.widened(false);
        BufferNode { shape, strides, offset, origin: Origin::New, ..(**self).clone() }.into()
    }
}
