//! Turns a [`Builder`] into a [`Kernel`], or says what is wrong with it.

mod exprs;
mod scopes;
mod stmts;

use crate::{Builder, Kernel, Result, Type};

pub(crate) fn verify(builder: &Builder) -> Result<Kernel> {
    let (header, body, pool) = scopes::unshare(builder)?;
    let mut checker = exprs::Checker {
        pool: &pool,
        header: &header,
        types: vec![Type::INT; pool.exprs.len()],
        is_open: vec![false; pool.exprs.len()],
        constants: vec![None; pool.exprs.len()],
        symbol_types: vec![Type::INT; pool.symbols.len()],
        symbol_constants: vec![None; pool.symbols.len()],
        memory: [0; 2],
    };
    checker.header()?;
    checker.block(&body)?;
    let exprs::Checker { types, symbol_types, constants, .. } = checker;
    let kernel = Kernel { header, body, pool, expr_types: types, symbol_types, constants };
    crate::uniformity::check_block_operations(&kernel)?;
    Ok(kernel)
}
