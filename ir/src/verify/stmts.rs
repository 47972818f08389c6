//! The rules for the header, for buffers and for statements.

use itertools::Itertools;

use super::exprs::{Checker, is_half};
use crate::error::require;
use crate::*;

impl Checker<'_> {
    pub(super) fn header(&mut self) -> Result<()> {
        let (header, span) = (self.header, self.header.span);
        require!((1..=3).contains(&header.grid.len()), span, "a grid has one to three dimensions");
        require!((1..=3).contains(&header.block.len()), span, "a block has one to three dimensions");
        require!(!header.block.contains(&0), span, "a block needs at least one thread");
        for (&size, limit) in header.block.iter().zip(limits::BLOCK) {
            Error::check_limit(span, "a dimension of the block", size.into(), limit)?;
        }
        Error::check_limit(span, "the number of threads in a block", header.threads().into(), limits::BLOCK_THREADS)?;
        header.comments.iter().try_for_each(|text| one_line(text, span))?;
        for (symbol, scalar) in header.scalar_params() {
            require!(!self.pool[symbol].mutable, span, "a parameter cannot be a `var`");
            self.symbol_types[symbol.index()] = Type { kind: scalar.kind(), lanes: 1 };
        }
        for &size in &header.grid {
            self.expect(size, Type::INT)?;
            self.known_to_host(size, false)?;
            self.exact_on_device(size)?;
        }
        for &condition in &header.requires {
            self.expect(condition, Type::BOOL)?;
            self.known_to_host(condition, true)?;
        }
        for buffer in header.buffer_params() {
            require!(self.pool[buffer].storage == Storage::Own(Space::Global), span, "a parameter is in global memory");
            self.buffer(buffer)?;
            self.pool[buffer]
                .operands()
                .try_for_each(|size| self.known_to_host(size, true).and(self.exact_on_device(size)))?;
        }
        Ok(())
    }

    fn known_to_host(&self, expr: ExprId, knows_grid: bool) -> Result<()> {
        let needs_device = self.pool.any_expr(expr, &mut |node| match node {
            Expr::Builtin(Builtin::GridDim, _) => !knows_grid,
            Expr::Builtin(builtin, _) => *builtin != Builtin::BlockDim,
            Expr::Apply(op, _) => !op.is_lanewise(),
            Expr::Access(..) | Expr::Let { .. } | Expr::Opaque(_) => true,
            Expr::Int(_) | Expr::Float(_) | Expr::Bool(_) | Expr::Name(_) => false,
        });
        require!(
            !needs_device,
            self.pool.exprs.span(expr),
            "the header can only apply plain operators to scalar parameters and literals"
        );
        Ok(())
    }

    /// The host checks a size, and the device works it out again. Only with floats could the two differ.
    fn exact_on_device(&self, size: ExprId) -> Result<()> {
        let is_computed_float = |operand: &ExprId| {
            matches!(self.types[operand.index()].kind, Kind::Float(_)) && matches!(self.pool[*operand], Expr::Apply(..))
        };
        let has_floats = self.pool.any_expr(
            size,
            &mut |node| matches!(node, Expr::Apply(_, operands) if operands.iter().any(is_computed_float)),
        );
        require!(
            !has_floats,
            self.pool.exprs.span(size),
            "a size cannot come from float arithmetic: pass it as a parameter"
        );
        Ok(())
    }

    fn buffer(&mut self, id: BufferId) -> Result<()> {
        let (buffer, span) = (&self.pool[id], self.pool.buffers.span(id));
        let (name, element, rank) = (&buffer.name, buffer.element, buffer.dims.len());
        require!(rank > 0, span, "`{name}` needs at least one dimension");
        Error::check_limit(span, "the rank of a buffer", rank as u64, limits::RANK)?;
        Error::check_limit(span, "the depth of views", self.pool.ancestry(id).count() as u64 - 1, limits::VIEW_DEPTH)?;
        let strides = buffer.strides.as_ref().map_or(rank, Exprs::len);
        require!(strides == rank, span, "`{name}` has {rank} dimensions and {strides} strides");
        buffer.operands().try_for_each(|size| self.expect(size, Type::INT))?;
        if let Some(align) = buffer.align {
            require!(matches!(buffer.storage, Storage::Own(_)), span, "a view takes no `align`: it has its parent's");
            require!(align.is_power_of_two(), span, "`align({align})` is not a power of two");
            Error::check_limit(span, "an alignment", align.into(), limits::ALIGN)?;
        }
        require!(
            !buffer.readonly || buffer.storage == Storage::Own(Space::Global),
            span,
            "only a parameter can be `readonly`"
        );
        if let Some(bytes) = buffer.swizzle {
            require!(buffer.storage == Storage::Own(Space::Shared), span, "only a `shared` buffer takes a `swizzle`");
            require!(matches!(bytes, 32 | 64 | 128), span, "a swizzle spans 32, 64 or 128 bytes");
        }
        // A fill is a bit pattern, so an integer may be written signed or unsigned.
        if let Some(fill) = buffer.fill {
            let is_pattern = matches!(fill, Number::Int(value) if matches!(value >> (element.bits() - 1), -1..=1));
            require!(is_pattern || element.is_float(), span, "the fill {fill} does not fit in {element}");
        }
        if let Storage::Own(space @ (Space::Shared | Space::Local)) = buffer.storage {
            for size in buffer.operands() {
                let is_fixed = self.constants[size.index()].is_some_and(|size| size >= 0);
                require!(
                    is_fixed,
                    self.pool.exprs.span(size),
                    "the shape of a {space} buffer must be constant and not negative"
                );
            }
            let bytes = Layout::of(buffer, |size| self.constants[size.index()].unwrap_or(0)).bytes(element);
            let (what, limit) = match space {
                Space::Shared => ("the bytes of shared memory", limits::SHARED_BYTES),
                _ => ("the bytes of local memory", limits::LOCAL_BYTES),
            };
            let total = &mut self.memory[usize::from(space == Space::Local)];
            *total = total.saturating_add(bytes);
            Error::check_limit(span, what, *total, limit)?;
        }
        Ok(())
    }

    pub(super) fn block(&mut self, block: &Block) -> Result<()> {
        deep(|| block.iter().try_for_each(|stmt| self.stmt(stmt)))
    }

    fn stmt(&mut self, stmt: &Stmt) -> Result<()> {
        let span = stmt.span;
        stmt.places().first().map_or(Ok(()), |&written| self.writable(written))?;
        match &stmt.kind {
            StmtKind::Comment { text, .. } => one_line(text, span)?,
            StmtKind::Declare(buffer) => {
                require!(
                    self.pool[*buffer].storage != Storage::Own(Space::Global),
                    span,
                    "a global buffer is a parameter"
                );
                self.buffer(*buffer)?;
            }
            StmtKind::Let(symbol, value) => self.bind(*symbol, *value)?,
            StmtKind::Assign(symbol, value) => {
                let Symbol { name, mutable, .. } = &self.pool[*symbol];
                require!(*mutable, span, "`{name}` cannot change: only a `var` can");
                self.expect(*value, self.symbol_types[symbol.index()])?;
            }
            StmtKind::Store(place, value) => {
                let ty = self.vector_place(*place)?;
                self.expect(*value, ty)?;
            }
            StmtKind::Eval(call) => {
                self.expr(*call)?;
                let is_call = match self.pool[*call] {
                    Expr::Access(access, ..) => access != Access::Load,
                    Expr::Apply(op, _) => FUNCTIONS.iter().any(|(_, function)| *function == op),
                    _ => false,
                };
                require!(is_call, span, "only a call can stand as a statement");
            }
            StmtKind::If(condition, ..) | StmtKind::While(condition, _) | StmtKind::Assume(condition) => {
                self.expect(*condition, Type::BOOL)?;
            }
            StmtKind::For(counter, _) => {
                require!(!self.pool[counter.symbol].mutable, span, "a loop counter cannot be a `var`");
                self.pool.stmt_operands(stmt).into_iter().try_for_each(|bound| self.expect(bound, Type::INT))?;
            }
            StmtKind::Transfer(transfer) => self.transfer(transfer, span)?,
            StmtKind::Tile(tile) => self.tile(tile, span)?,
            StmtKind::Check(check) => {
                self.expect(check.active, Type::BOOL)?;
                check.bounds.as_flattened().iter().try_for_each(|&side| self.expect(side, Type::INT))?;
            }
            StmtKind::Wgmma(wgmma) => self.wgmma(wgmma, span)?,
            StmtKind::WgmmaWait(_) => self.whole_warpgroups(span)?,
            StmtKind::BlankLine | StmtKind::Return | StmtKind::Barrier | StmtKind::Commit | StmtKind::Wait(_) => {}
        }
        stmt.blocks().try_for_each(|block| self.block(block))
    }

    fn global_to_shared(&self, what: &str, destination: PlaceId, source: PlaceId) -> Result<()> {
        for (place, wanted) in [(destination, Space::Shared), (source, Space::Global)] {
            let buffer = self.pool[place].buffer;
            let (name, found) = (&self.pool[buffer].name, self.pool.space(buffer));
            let span = self.pool.places.span(place);
            require!(found == wanted, span, "`{what}` copies from global to shared memory, and `{name}` is {found}");
        }
        Ok(())
    }

    fn transfer(&mut self, transfer: &Transfer, span: Span) -> Result<()> {
        let most = if transfer.take.is_some() { limits::LANES } else { limits::TRANSFER_LANES };
        self.one_slice(transfer.destination, most)?;
        self.one_slice(transfer.source, most)?;
        self.global_to_shared("cp.async", transfer.destination, transfer.source)?;
        let [to, from] = [transfer.destination, transfer.source].map(|place| self.pool.bits(&self.pool[place]));
        require!(to == from, span, "the destination has {to} bits and the source has {from}");
        transfer.take.map_or(Ok(()), |lanes| self.expect(lanes, Type::INT))?;
        transfer.zero_unless.map_or(Ok(()), |condition| self.expect(condition, Type::BOOL))
    }

    fn whole_warpgroups(&self, span: Span) -> Result<()> {
        require!(
            self.header.threads().is_multiple_of(Wgmma::THREADS),
            span,
            "`wgmma` needs a block of a multiple of 128 threads"
        );
        Ok(())
    }

    fn wgmma(&mut self, wgmma: &Wgmma, span: Span) -> Result<()> {
        self.whole_warpgroups(span)?;
        let [(a_kind, rows, depth), (b_kind, columns, b_depth)] = [self.matrix(wgmma.a)?, self.matrix(wgmma.b)?];
        let fits = a_kind == b_kind && rows == Wgmma::ROWS && depth == b_depth && columns % 8 == 0 && columns <= 256;
        require!(fits, span, "`wgmma` multiplies 64 x K by N x K of one type, where N is a multiple of 8 up to 256");
        let (found, place) = (self.vector_place(wgmma.accumulator)?, &self.pool[wgmma.accumulator]);
        let Buffer { storage, dims, strides, .. } = &self.pool[place.buffer];
        let is_plain = *storage == Storage::Own(Space::Local)
            && strides.is_none()
            && place.run.is_none()
            && place.subscripts[dims.len() - 1].len.is_some();
        let wanted = Type { kind: Kind::Float(Scalar::F32), lanes: columns / 2 };
        require!(
            is_plain && found == wanted,
            self.pool.places.span(wgmma.accumulator),
            "the accumulator must be {wanted} of a row of a `local` buffer"
        );
        Ok(())
    }

    /// The element kind, the rows and the columns of an operand of `wgmma`.
    fn matrix(&mut self, id: PlaceId) -> Result<(Kind, u32, u32)> {
        let (kind, place, span) = (self.place(id)?.kind, &self.pool[id], self.pool.places.span(id));
        let Buffer { dims, strides, swizzle, .. } = &self.pool[place.buffer];
        let sizes = dims.iter().map(|dim| self.constants[dim.index()].unwrap_or(0)).collect_vec();
        let is_laid_out =
            *swizzle == Some(128) && strides.is_none() && matches!(sizes[..], [.., rows, 64] if rows % 8 == 0);
        require!(
            is_half(kind) && is_laid_out,
            span,
            "`wgmma` reads a `shared` f16 or bf16 buffer of the shape [..., 8 * n, 64] with `swizzle(128)`"
        );
        match place.subscripts[..] {
            [.., Subscript { len: Some(rows), .. }, Subscript { len: Some(depth @ (16 | 32 | 48 | 64)), .. }]
                if place.shape().count() == 2 && rows > 0 =>
            {
                Ok((kind, rows, depth))
            }
            _ => Err(Error::invalid(
                span,
                "`wgmma` takes slices of the last two axes, the last of 16, 32, 48 or 64 elements",
            )),
        }
    }

    fn tile(&mut self, tile: &Tile, span: Span) -> Result<()> {
        for id in [tile.destination, tile.source] {
            let (lanes, span) = (self.place(id)?.lanes, self.pool.places.span(id));
            Error::check_limit(span, "the number of elements in a tile", lanes.into(), limits::TILE_ELEMENTS)?;
            require!(lanes > 0, span, "a tile needs at least one element");
            require!(self.pool[id].run.is_none(), span, "a tile operation takes regions, not runs");
            let is_local = self.pool.space(self.pool[id].buffer) == Space::Local;
            require!(!is_local, span, "the whole block runs a tile operation, so it cannot take a `local` buffer");
        }
        let (destination, source) = (&self.pool[tile.destination], &self.pool[tile.source]);
        let (to, from) = (self.pool.lane_type(destination), self.pool.lane_type(source));
        require!(to == from, span, "the destination holds {to} and the source holds {from}");
        let mut wanted = source.shape().collect_vec();
        if let Some(Operator { left, right, body }) = tile.operator() {
            require!(source.is_sliced(), span, "the source needs a slice to work along");
            let ty = Type { kind: from.kind(), lanes: 1 };
            (self.symbol_types[left.index()], self.symbol_types[right.index()]) = (ty, ty);
            self.expect(body, ty)?;
            // How often it runs, and in which threads, is not fixed.
            let has_effects = self.pool.any_expr(body, &mut |node| {
                node.is_collective() || matches!(node, Expr::Access(Access::Atomic(_), ..))
            });
            require!(!has_effects, self.pool.exprs.span(body), "an operator cannot hold an atomic or a warp operation");
        }
        match tile.kind {
            TileKind::Reduce(_) => _ = wanted.pop(),
            TileKind::CopyAsync => self.global_to_shared("copy.async", tile.destination, tile.source)?,
            TileKind::Copy | TileKind::Scan(_) => {}
        }
        // Slices of one element do not change which elements pair up.
        let found = destination.shape().collect_vec();
        let is_same = found.iter().filter(|&&len| len > 1).eq(wanted.iter().filter(|&&len| len > 1));
        require!(is_same, span, "the destination has the shape {found:?}, and needs {wanted:?}");
        Ok(())
    }
}

fn one_line(comment: &str, span: Span) -> Result<()> {
    require!(!comment.contains(['\n', '\r']), span, "a comment cannot hold a line break");
    Ok(())
}
