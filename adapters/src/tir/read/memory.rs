//! What is known of each storage: who owns it, how it is aligned, and whether its integers are followed.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::host::{Cell, Value, Variable};
use crate::tir::tree::{Buffer, Expr};

/// What earlier walks have found cannot be followed. Each load of it is opaque.
#[derive(Clone, Default)]
pub struct Unfollowed {
    pub data: FxHashSet<Expr>,
    /// Every `T.alloc_var`, as the function has a jump.
    pub variables: bool,
}

/// Each map is by the data of a buffer.
#[derive(Default)]
pub struct Memory {
    /// The buffer that owns the storage.
    pub roots: FxHashMap<Expr, Buffer>,
    pub fills: FxHashMap<Expr, Expr>,
    /// Of each `T.alloc_var` that is followed.
    pub variables: FxHashMap<Expr, Variable>,
    /// Of each parameter: what stands for its contents, once a load has taken them to be constant.
    pub contents: FxHashMap<Expr, Option<Value>>,
    /// The bytes that an address is a multiple of, if that is too few for the widest vector.
    pub alignments: FxHashMap<Expr, u32>,
    /// The address in those units.
    pub addresses: FxHashMap<Expr, Value>,
    /// The parameters that share memory.
    pub overlapping: Vec<Expr>,
    /// The variables that an assumption has named.
    pub assumed: FxHashSet<Expr>,
    /// What this statement has loaded from the thread's own memory, by the buffer and the indices. TileLang lowers
    /// `a % 3` to a formula that loads `a` twice.
    pub private_loads: FxHashMap<(Buffer, Vec<Value>), Value>,
    /// The data of which two such loads have been taken as equal.
    pub reloaded: FxHashSet<Expr>,
    pub unfollowed: Unfollowed,
    /// Whether something that was taken to be followed has turned out not to be, so that the walk has to start again.
    pub is_stale: bool,
}

/// For a variable, or for the data of a buffer. Two that share a cell cost precision only.
pub fn cell(var: &Expr) -> Cell {
    Cell::Memory(FxBuildHasher.hash_one(var) as usize)
}

impl Memory {
    /// Something other than a plain store may write it, or any store writes one that may be taken as constant.
    pub fn give_up_on(&mut self, data: &Expr) {
        let all = if self.overlapping.contains(data) { &self.overlapping } else { std::slice::from_ref(data) };
        let is_constant = |data| matches!(self.contents.get(data), Some(Some(_)));
        self.is_stale |=
            self.variables.contains_key(data) || self.reloaded.contains(data) || all.iter().any(is_constant);
        self.unfollowed.data.extend(all.iter().cloned());
    }

    pub fn give_up_on_variables(&mut self) {
        self.is_stale |= !self.variables.is_empty();
        self.unfollowed.variables = true;
    }

    /// Parameters are `restrict` unless some are listed, so only then can a write to one change another.
    pub fn give_up_on_parameters(&mut self) {
        Vec::from_iter(self.contents.keys().cloned()).iter().for_each(|data| self.give_up_on(data));
    }

    pub fn note_write(&mut self, data: &Expr) {
        if self.contents.contains_key(data) {
            self.give_up_on(data);
        }
    }

    /// Whether it is a parameter that nothing writes.
    pub fn is_constant(&self, data: &Expr) -> bool {
        self.contents.contains_key(data) && !self.unfollowed.data.contains(data)
    }

    /// In bytes, if it may be less than the widest vector's. Of a pointer that the kernel loads, nothing is known.
    pub fn alignment(&self, data: &Expr) -> Option<u32> {
        if self.roots.contains_key(data) { self.alignments.get(data).copied() } else { Some(1) }
    }
}
