//! `ldmatrix`, `mma` and `wgmma`.

use itertools::Itertools;
use tileguard_ir::*;

use super::Emitter;
use super::address::Address;
use super::target::registers_per_thread;
use super::values::{Operands, Value};
use super::writer::Class::{B32, B64, Pred};
use super::writer::Operand::Imm;
use super::writer::{Operand, tuple};

/// The part of a matrix descriptor that says: rows of 128 swizzled bytes, and 1024 bytes from 8 rows to the next 8.
const SWIZZLED_ROWS: i64 = 1 << 62 | (1024 >> 4) << 32 | 1 << 16;

/// What ptxas needs beside the accumulator of one `wgmma`, which it cannot spill.
const WGMMA_REGISTERS: u32 = 32;

fn float_type(kind: Kind) -> Scalar {
    if let Kind::Float(scalar) = kind { scalar } else { Scalar::F16 }
}

impl Emitter<'_, '_> {
    fn words_in_registers(&mut self, value: &Value, scalar: Scalar, lanes: u32) -> Operands {
        self.words(value, scalar, lanes).into_iter().map(|word| self.w.in_register(B32, word)).collect()
    }

    pub(super) fn ldmatrix(&mut self, rows: ExprId, count: u32, transposed: bool) -> Result<Value> {
        let scalar = float_type(self.kernel.type_of(rows).kind);
        if let Expr::Access(Access::Load, place, _) = self.kernel[rows]
            && self.kernel.space(self.kernel[place].buffer) == Space::Shared
        {
            let (address, words) =
                (self.address(place)?, (0..count).map(|_| self.w.register(B32)).collect::<Operands>());
            let name =
                format!("ldmatrix.sync.aligned.m8n8.x{count}{}.shared.b16", if transposed { ".trans" } else { "" });
            self.w.line(format_args!("{name} {{{}}}, {address}", words.iter().join(", ")));
            return Ok(self.unpacked(words, scalar, 2 * count));
        }
        // The rows are guarded, or are not in shared memory, so the lanes trade them by shuffles.
        let rows = self.expr(rows)?;
        let (row, lane) = (self.words(&rows, scalar, 8), self.w.named(B32, "mov.u32", "%laneid"));
        let (owner, column) = (self.int(Binary::Shr, lane, Imm(2), B32), self.int(Binary::BitAnd, lane, Imm(3), B32));
        let fragment = |matrix: u32| {
            let owner = self.int(Binary::Add, owner, Imm((8 * matrix).into()), B32);
            let words = Value::Lanes(row.iter().map(|&word| self.shuffle(word, owner)).collect());
            let word = self.window(&words, column, 1, B32).registers()[0];
            let word = self.w.in_register(B32, word);
            if transposed { self.w.op(B32, "movmatrix.sync.aligned.m8n8.trans.b16", &[word]) } else { word }
        };
        let words = (0..count).map(fragment).collect();
        Ok(self.unpacked(words, scalar, 2 * count))
    }

    pub(super) fn mma(&mut self, kind: Kind, operands: &[Value]) -> Value {
        let shapes = [(float_type(kind), 8), (float_type(kind), 4), (Scalar::F32, 4)];
        let inputs = operands
            .iter()
            .zip(shapes)
            .map(|(value, (scalar, lanes))| tuple(&self.words_in_registers(value, scalar, lanes)))
            .join(", ");
        let sums: Operands = (0..4).map(|_| self.w.register(B32)).collect();
        self.w.line(format_args!("mma.sync.aligned.m16n8k16.row.col.f32.{kind}.{kind}.f32 {}, {inputs}", tuple(&sums)));
        Value::Lanes(sums)
    }

    fn descriptor(&mut self, matrix: PlaceId) -> Result<Operand> {
        let address = self.logical_address(matrix)?;
        let byte = self.int(Binary::Add, address.base(), Imm(address.displacement), B32);
        let field = self.w.op(B32, "bfe.u32", &[byte, Imm(4), Imm(14)]);
        let field = self.w.op(B64, "cvt.u64.u32", &[field]);
        Ok(self.int(Binary::BitOr, field, Imm(SWIZZLED_ROWS), B64))
    }

    /// One that is too wide for the registers of a thread is done in parts, each with some rows of `b`.
    pub(super) fn wgmma(&mut self, wgmma: &Wgmma) -> Result<()> {
        let (home, lanes) = (self.address(wgmma.accumulator)?, self.kernel[wgmma.accumulator].lanes());
        let (a, b) = (self.descriptor(wgmma.a)?, self.descriptor(wgmma.b)?);
        let most_lanes = registers_per_thread(self.kernel.header().threads()) - WGMMA_REGISTERS;
        for first in (0..lanes).step_by(most_lanes as usize) {
            // A lane is two rows on, which is 256 bytes, and a descriptor counts in 16s.
            let b = self.int(Binary::Add, b, Imm((16 * first).into()), B64);
            let home = Address { displacement: home.displacement + i64::from(4 * first), ..home.clone() };
            self.wgmma_part(wgmma, &home, most_lanes.min(lanes - first), [a, b]);
        }
        Ok(())
    }

    fn wgmma_part(&mut self, wgmma: &Wgmma, home: &Address, lanes: u32, descriptors: [Operand; 2]) {
        let slot = |lane: u32| Address { displacement: home.displacement + i64::from(4 * lane), ..home.clone() };
        let resident = self.registers(home, 32 * lanes).map(|(registers, _)| registers);
        let sums = resident.clone().unwrap_or_else(|| {
            (0..lanes).map(|lane| self.load_from(&slot(lane), Scalar::F32, 32).registers()[0]).collect()
        });
        let (element, adds) = (self.kernel.lane_type(&self.kernel[wgmma.a]), self.w.copied(Pred, Imm(1)));
        let steps = (0..self.kernel[wgmma.a].lanes() / Wgmma::ROWS / 16).map(|step| {
            // 16 columns on is 32 bytes on.
            descriptors.map(|descriptor| self.int(Binary::Add, descriptor, Imm((2 * step).into()), B64))
        });
        let steps = steps.collect_vec();
        self.w.line("wgmma.fence.sync.aligned");
        for [a, b] in steps {
            let name = format!("wgmma.mma_async.sync.aligned.m64n{}k16.f32.{element}.{element}", 2 * lanes);
            self.w.line(format_args!("{name} {}, {a}, {b}, {adds}, 1, 1, 0, 0", tuple(&sums)));
        }
        self.w.line("wgmma.commit_group.sync.aligned");
        // The registers of a part are needed for the next.
        if resident.is_none() || lanes < self.kernel[wgmma.accumulator].lanes() {
            self.w.line("wgmma.wait_group.sync.aligned 0");
        }
        if resident.is_none() {
            (0..lanes).zip(sums).for_each(|(lane, sum)| self.store_to(&slot(lane), Scalar::F32, 32, &Value::one(sum)));
        }
    }
}
