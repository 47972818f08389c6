//! `nvgpu.ldmatrix` where a row is not proved. Each thread names one row, and gets parts of the rows of others.

use melior::ir::*;

use super::emit::Emitter;
use super::ops::Written;
use super::snapshot::Ssa;
use super::types::{lane_type, vector_of};
use crate::host::Check;

/// The 32-bit words of a row, and the rows of a matrix.
const WORDS: u32 = 4;
const ROWS: i64 = 8;

impl<'c> Emitter<'c, '_> {
    /// The thread's own test stays a part of it, so that the next analysis knows it.
    pub fn in_whole_warp(&mut self, own: Ssa<'c>) -> Written<Ssa<'c>> {
        let (members, all) = (self.number(-1, self.integer(32))?, self.parse("#nvvm<vote_sync_kind all>")?);
        let others = self.op_with("nvvm.vote.sync", &[members, own], &[own.r#type()], &[("kind", all)])?[0];
        self.arith("andi", &[own, others])
    }

    /// Each thread loads its row under a mask, and shuffles deal the elements out as `ldmatrix` would.
    pub fn shuffled_matrices(&mut self, checks: &[Check], count: u32, is_transposed: bool) -> Written<Ssa<'c>> {
        let result = self.result_types()[0];
        let (element, per_word) = (lane_type(result), self.access.shape[0] / WORDS);
        let row_type = vector_of(&self.access.shape, element);
        let operands = [self.place(0)?, vec![self.mask(None, checks)?, self.fill(row_type)?]].concat();
        let row = self.op("vector.maskedload", &operands, row_type)?;
        let words = self.op("vector.bitcast", &[row], vector_of(&[WORDS], self.integer(32)))?;
        let (lane, four) = (self.op("gpu.lane_id", &[], self.index())?, self.int(WORDS.into())?);
        let (group, member) = (self.arith("divui", &[lane, four])?, self.arith("remui", &[lane, four])?);
        let scale = self.int(per_word.into())?;
        let first = self.arith("muli", &[member, scale])?;
        let mut fragments = self.fill(result)?;
        for matrix in 0..i64::from(count) {
            let (first_row, mut fetched) = (self.int(matrix * ROWS)?, None);
            for at in 0..i64::from(per_word) {
                let step = self.int(at)?;
                let moving = self.arith("addi", &[first, step])?;
                let (row, column) = if is_transposed { (moving, group) } else { (group, moving) };
                let owner = self.arith("addi", &[first_row, row])?;
                let row = match fetched.filter(|_| !is_transposed) {
                    Some(row) => row,
                    None => *fetched.insert(self.row_of(owner, words, row_type)?),
                };
                let anywhere = self.parse(&format!("array<i64: {}>", i64::MIN))?;
                let value =
                    self.op_with("vector.extract", &[row, column], &[element], &[("static_position", anywhere)])?;
                fragments = self.inserted(value[0], fragments, &format!("{matrix}, {at}"))?;
            }
        }
        Ok(fragments)
    }

    fn inserted(&mut self, value: Ssa<'c>, vector: Ssa<'c>, position: &str) -> Written<Ssa<'c>> {
        let position = [("static_position", self.parse(&format!("array<i64: {position}>"))?)];
        Ok(self.op_with("vector.insert", &[value, vector], &[vector.r#type()], &position)?[0])
    }

    /// The row that the thread `owner` has loaded.
    fn row_of(&mut self, owner: Ssa<'c>, words: Ssa<'c>, row_type: Type<'c>) -> Written<Ssa<'c>> {
        let word_type = self.integer(32);
        let (owner, width, mut row) = (self.cast(owner, word_type)?, self.number(32, word_type)?, words);
        for at in 0..WORDS {
            let position = [("static_position", self.parse(&format!("array<i64: {at}>"))?)];
            let word = self.op_with("vector.extract", &[words], &[word_type], &position)?[0];
            let mode = [("mode", self.parse("#gpu<shuffle_mode idx>")?)];
            let shuffled = self.op_with("gpu.shuffle", &[word, owner, width], &[word_type, self.integer(1)], &mode)?;
            row = self.inserted(shuffled[0], row, &at.to_string())?;
        }
        self.op("vector.bitcast", &[row], row_type)
    }
}
