//! Makes a [`Kernel`] of its parts, or says what is wrong with it.

mod exprs;
mod scopes;
mod stmts;

use crate::{Block, Header, Kernel, Pool, Result, Type, Verified};

pub(crate) use scopes::unshare;

/// Checks a kernel in which every node has one use, every name means its innermost declaration, and the parameters
/// have the first handles.
pub(crate) fn verify(header: Header, body: Block, pool: Pool) -> Result<Kernel> {
    let mut checker = exprs::Checker {
        pool: &pool,
        header: &header,
        types: vec![Type::INT; pool.exprs.len()],
        is_open: vec![false; pool.exprs.len()],
        constants: vec![None; pool.exprs.len()],
        symbol_types: vec![Type::INT; pool.symbols.len()],
        symbol_constants: vec![None; pool.symbols.len()],
        memory: [0; 2],
        expr_depth: 0,
    };
    checker.header()?;
    checker.block(&body)?;
    let exprs::Checker { types, symbol_types, constants, .. } = checker;
    let kernel = Kernel(Verified { header, body, pool, expr_types: types, symbol_types, constants }.into());
    crate::uniformity::check_block_operations(&kernel)?;
    Ok(kernel)
}
