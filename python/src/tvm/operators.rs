//! TVM's names for the operators of the tree.

use tileguard::ir::{Binary, Compare};
use tileguard_adapters::tir::{ExprKind, LoopKind};

/// The nodes whose fields are `a` and `b`.
pub const PAIRS: [(&str, ExprKind); 17] = [
    ("tirx.Add", ExprKind::Binary(Binary::Add)),
    ("tirx.Mul", ExprKind::Binary(Binary::Mul)),
    ("tirx.FloorDiv", ExprKind::Binary(Binary::Div)),
    ("tirx.FloorMod", ExprKind::Binary(Binary::Rem)),
    ("tirx.Sub", ExprKind::Binary(Binary::Sub)),
    ("tirx.Div", ExprKind::Binary(Binary::TruncDiv)),
    ("tirx.Mod", ExprKind::Binary(Binary::TruncRem)),
    ("tirx.Min", ExprKind::Binary(Binary::Min)),
    ("tirx.Max", ExprKind::Binary(Binary::Max)),
    ("tirx.EQ", ExprKind::Compare(Compare::Eq)),
    ("tirx.NE", ExprKind::Compare(Compare::Ne)),
    ("tirx.LT", ExprKind::Compare(Compare::Lt)),
    ("tirx.LE", ExprKind::Compare(Compare::Le)),
    ("tirx.GT", ExprKind::Compare(Compare::Gt)),
    ("tirx.GE", ExprKind::Compare(Compare::Ge)),
    ("tirx.And", ExprKind::And),
    ("tirx.Or", ExprKind::Or),
];

/// The operators that are calls.
pub const CALLS: [(&str, ExprKind); 6] = [
    ("tirx.shift_right", ExprKind::Binary(Binary::Shr)),
    ("tirx.bitwise_and", ExprKind::Binary(Binary::BitAnd)),
    ("tirx.bitwise_or", ExprKind::Binary(Binary::BitOr)),
    ("tirx.bitwise_xor", ExprKind::Binary(Binary::BitXor)),
    ("tirx.shift_left", ExprKind::Binary(Binary::Shl)),
    ("tirx.bitwise_not", ExprKind::Complement),
];

/// By `ForKind`.
pub const LOOPS: [(i32, LoopKind); 3] = [(0, LoopKind::Serial), (2, LoopKind::Vectorized), (3, LoopKind::Unrolled)];

pub fn meaning_of<Name: PartialEq, Kind: Clone>(table: &[(Name, Kind)], name: Name) -> Option<Kind> {
    table.iter().find(|(own, _)| *own == name).map(|(_, kind)| kind.clone())
}

pub fn name_of<Name: Copy, Kind: PartialEq>(table: &[(Name, Kind)], kind: &Kind) -> Option<Name> {
    table.iter().find(|(_, own)| own == kind).map(|&(name, _)| name)
}
