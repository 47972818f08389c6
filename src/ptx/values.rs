//! Vectors in registers. Narrow lanes stay packed in words until one of them is needed alone.

use itertools::Itertools;
use smallvec::SmallVec;
use tileguard_ir::{Binary, Compare, Scalar};

use super::Emitter;
use super::writer::Class::{B32, B64};
use super::writer::Operand::Imm;
use super::writer::{Class, Operand};

pub(super) type Operands = SmallVec<[Operand; 4]>;

#[derive(Clone, Debug)]
pub(super) enum Value {
    Lanes(Operands),
    /// Lanes of at most 32 bits, as they lie in memory. Bits past the last lane are not defined.
    Packed {
        scalar: Scalar,
        lanes: u32,
        words: Operands,
    },
}

impl Value {
    pub fn one(operand: Operand) -> Self {
        Self::Lanes(Operands::from_slice(&[operand]))
    }

    pub fn registers(&self) -> &Operands {
        let (Self::Lanes(registers) | Self::Packed { words: registers, .. }) = self;
        registers
    }

    pub fn map(mut self, mut change: impl FnMut(Operand) -> Operand) -> Self {
        let (Self::Lanes(registers) | Self::Packed { words: registers, .. }) = &mut self;
        registers.iter_mut().for_each(|register| *register = change(*register));
        self
    }

    pub fn len(&self) -> u32 {
        match self {
            Self::Lanes(lanes) => lanes.len() as u32,
            Self::Packed { lanes, .. } => *lanes,
        }
    }

    /// The packed lanes' type, if they fill whole words.
    pub fn whole_words(&self) -> Option<Scalar> {
        match *self {
            Self::Packed { scalar, lanes, .. } if lanes * scalar.bits() % 32 == 0 => Some(scalar),
            _ => None,
        }
    }
}

impl Emitter<'_, '_> {
    /// The lane of type `scalar` that starts at a bit of `word`.
    pub(super) fn extract(&mut self, word: Operand, bit: u32, scalar: Scalar) -> Operand {
        match (word, scalar) {
            (Imm(word), Scalar::F32) => Imm((word as i32).into()),
            (Imm(word), _) => Imm(scalar.wrap(word >> bit)),
            (_, Scalar::U32) => self.w.op(B64, "cvt.u64.u32", &[word]),
            _ if scalar.bits() >= 32 => word,
            _ => self.extract_at(word, Imm(bit.into()), scalar),
        }
    }

    /// A lane of less than 32 bits.
    pub(super) fn extract_at(&mut self, word: Operand, bit: Operand, scalar: Scalar) -> Operand {
        self.w.op(B32, if scalar.is_signed() { "bfe.s32" } else { "bfe.u32" }, &[word, bit, Imm(scalar.bits().into())])
    }

    /// `word` with so many bits from `bit` on replaced by the low bits of `value`.
    pub(super) fn insert(&mut self, word: Operand, bit: Operand, bits: u32, value: Operand) -> Operand {
        match (word, bit, self.resize(value, B32)) {
            (Imm(word), Imm(bit), Imm(value)) => {
                let mask = ((1 << bits) - 1) << bit;
                self.resize(Imm(word & !mask | value << bit & mask), B32)
            }
            (_, Imm(16), value) if bits == 16 => self.w.op(B32, "prmt.b32", &[word, value, Imm(0x5410)]),
            (_, _, value) => self.w.op(B32, "bfi.b32", &[value, word, bit, Imm(bits.into())]),
        }
    }

    /// One operand for each of `count` lanes. A scalar is repeated.
    pub(super) fn lanes(&mut self, value: &Value, count: u32) -> Operands {
        let mut lanes: Operands = (0..value.len()).map(|lane| self.lane(value, lane)).collect();
        lanes.resize(count as usize, lanes[0]);
        lanes
    }

    pub(super) fn lane(&mut self, value: &Value, lane: u32) -> Operand {
        match value {
            Value::Lanes(lanes) => lanes[lane as usize],
            Value::Packed { scalar, words, .. } => {
                let bit = lane * scalar.bits();
                self.extract(words[bit as usize / 32], bit % 32, *scalar)
            }
        }
    }

    /// The 32-bit words that storing `count` lanes as `scalar` writes.
    pub(super) fn words(&mut self, value: &Value, scalar: Scalar, count: u32) -> Operands {
        if let Value::Packed { scalar: own, lanes, words } = value
            && own.bits() == scalar.bits()
            && *lanes == count
        {
            return words.clone();
        }
        let (lanes, bits) = (self.lanes(value, count), scalar.bits());
        if bits == 64 {
            return lanes.into_iter().flat_map(|lane| self.halves(lane)).collect();
        }
        let word = |lanes: &[Operand]| {
            let first = self.resize(lanes[0], B32);
            (1..lanes.len())
                .fold(first, |word, at| self.insert(word, Imm(at as i64 * i64::from(bits)), bits, lanes[at]))
        };
        lanes.chunks(32 / bits as usize).map(word).collect()
    }

    fn halves(&mut self, lane: Operand) -> [Operand; 2] {
        if let Operand::Reg(B64, _) = lane {
            let [low, high] = [B32; 2].map(|class| self.w.register(class));
            self.w.line(format_args!("mov.b64 {{{low}, {high}}}, {lane}"));
            return [low, high];
        }
        [self.resize(lane, B32), self.int(Binary::Shr, lane, Imm(32), B32)]
    }

    /// The value that loading these words as `lanes` of `scalar` gives.
    pub(super) fn unpacked(&mut self, words: Operands, scalar: Scalar, lanes: u32) -> Value {
        if scalar.bits() < 64 {
            return Value::Packed { scalar, lanes, words };
        }
        let join = |(low, high)| {
            let (low, high) = (self.w.in_register(B32, low), self.w.in_register(B32, high));
            self.w.named(B64, "mov.b64", format_args!("{{{low}, {high}}}"))
        };
        Value::Lanes(words.into_iter().tuples().map(join).collect())
    }

    /// Writes `value` to the registers of `target`, in whatever form those have.
    pub(super) fn assign(&mut self, target: &Value, value: &Value) {
        let sources = match target {
            Value::Lanes(lanes) => self.lanes(value, lanes.len() as u32),
            Value::Packed { scalar, lanes, .. } => self.words(value, *scalar, *lanes),
        };
        for (&to, from) in target.registers().iter().zip(sources) {
            let from = self.resize(from, to.class());
            self.w.copy(to, from);
        }
    }

    pub(super) fn join(&mut self, parts: &[Value]) -> Value {
        match parts.iter().map(Value::whole_words).all_equal_value() {
            Ok(Some(scalar)) => {
                let words = parts.iter().flat_map(|part| part.registers().iter().copied()).collect();
                Value::Packed { scalar, lanes: parts.iter().map(Value::len).sum(), words }
            }
            _ => Value::Lanes(parts.iter().flat_map(|part| self.lanes(part, part.len())).collect()),
        }
    }

    /// `count` lanes from `start`, which is within the vector. `class` holds any one of them.
    pub(super) fn window(&mut self, value: &Value, start: Operand, count: u32, class: Class) -> Value {
        let most = value.len() - count;
        let Value::Packed { scalar, words, .. } = value else {
            return Value::Lanes(self.slide(value.registers().clone(), start, most, count as usize, class));
        };
        let (bits, needed) = (scalar.bits(), (count * scalar.bits()).div_ceil(32) as usize);
        if let (Imm(lane), 1) = (start, count)
            && !(lane as u32 * bits).is_multiple_of(32)
        {
            return Value::one(self.lane(value, lane as u32));
        }
        let bit = self.int(Binary::Mul, start, Imm(bits.into()), B32);
        let (word, shift) = (self.int(Binary::Shr, bit, Imm(5), B32), self.int(Binary::BitAnd, bit, Imm(31), B32));
        let is_whole = bits == 32 || shift == Imm(0);
        let mut words = self.slide(words.clone(), word, most * bits / 32, needed + usize::from(!is_whole), B32);
        if !is_whole {
            words = words
                .into_iter()
                .tuple_windows()
                .map(|(low, high)| self.w.op(B32, "shf.r.wrap.b32", &[low, high, shift]))
                .collect();
        }
        Value::Packed { scalar: *scalar, lanes: count, words }
    }

    /// `count` registers from `start`, which is at most `most`: one round of selects for each bit of it.
    fn slide(&mut self, mut registers: Operands, start: Operand, most: u32, count: usize, class: Class) -> Operands {
        let at = |registers: &Operands, at: usize| registers[at.min(registers.len() - 1)];
        if let Imm(start) = start {
            return (0..count).map(|lane| at(&registers, start as usize + lane)).collect();
        }
        for distance in (0..u32::BITS - most.leading_zeros()).rev().map(|bit| 1usize << bit) {
            let bit = self.int(Binary::BitAnd, start, Imm(distance as i64), B32);
            let moves = self.compare(Compare::Ne, bit, Imm(0));
            let lane = |lane| self.select(moves, at(&registers, lane + distance), at(&registers, lane), class);
            registers = (0..count + distance - 1).map(lane).collect();
        }
        (0..count).map(|lane| at(&registers, lane)).collect()
    }
}
