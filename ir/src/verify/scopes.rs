//! Copies a kernel into fresh arenas, so that every node has one use and every name means what its handle means.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::error::require;
use crate::text::is_name;
use crate::*;

pub(crate) fn unshare(builder: &Builder) -> Result<(Header, Block, Pool)> {
    let mut copier = Copier {
        old: builder,
        new: Pool::default(),
        symbols: vec![None; builder.symbols.len()],
        buffers: vec![None; builder.buffers.len()],
        scope: Vec::new(),
        innermost: FxHashMap::default(),
        taken: FxHashSet::default(),
        depth: 0,
    };
    let header = copier.header(&builder.header)?;
    let body = copier.block(&builder.body)?;
    Ok((header, body, copier.new))
}

#[derive(Clone, Copy)]
enum Declared {
    Symbol(SymbolId),
    Buffer(BufferId),
}

/// A declaration in scope.
struct Entry<'a> {
    name: &'a str,
    old: Declared,
    new: Declared,
    /// The entries of the same name just outside and just inside this one.
    hides: Option<usize>,
    hidden_by: Option<usize>,
    /// The entry that the old handle meant before, if it is declared twice.
    replaces: Option<usize>,
    is_renamed: bool,
}

struct Copier<'a> {
    old: &'a Pool,
    new: Pool,
    /// For each old handle, its entry in `scope`.
    symbols: Vec<Option<usize>>,
    buffers: Vec<Option<usize>>,
    scope: Vec<Entry<'a>>,
    innermost: FxHashMap<&'a str, usize>,
    /// Every name in use. Filled when a first one must be made up.
    taken: FxHashSet<Name>,
    depth: u64,
}

impl<'a> Copier<'a> {
    fn slot(&mut self, old: Declared) -> &mut Option<usize> {
        match old {
            Declared::Symbol(symbol) => &mut self.symbols[symbol.index()],
            Declared::Buffer(buffer) => &mut self.buffers[buffer.index()],
        }
    }

    fn describe(&self, old: Declared) -> (&'a str, Span) {
        match old {
            Declared::Symbol(symbol) => (&self.old[symbol].name, self.old.symbols.span(symbol)),
            Declared::Buffer(buffer) => (&self.old[buffer].name, self.old.buffers.span(buffer)),
        }
    }

    fn enter(&mut self, old: Declared, new: Declared) -> Result<()> {
        let ((name, span), at) = (self.describe(old), self.scope.len());
        require!(is_name(name), span, "`{name}` cannot be a name");
        let hides = self.innermost.insert(name, at);
        if let Some(outer) = hides {
            require!(self.depth > 0, span, "there are two parameters named `{name}`");
            self.scope[outer].hidden_by = Some(at);
        }
        let replaces = self.slot(old).replace(at);
        self.scope.push(Entry { name, old, new, hides, hidden_by: None, replaces, is_renamed: false });
        Ok(())
    }

    fn scoped<T>(&mut self, inside: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = self.scope.len();
        let result = inside(self);
        while self.scope.len() > outer
            && let Some(entry) = self.scope.pop()
        {
            *self.slot(entry.old) = entry.replaces;
            match entry.hides {
                Some(hidden) => {
                    self.scope[hidden].hidden_by = None;
                    self.innermost.insert(entry.name, hidden)
                }
                None => self.innermost.remove(entry.name),
            };
        }
        result
    }

    /// The copy of a declaration. Whatever hides its name here is renamed, so that the text means the same.
    fn resolve(&mut self, old: Declared, span: Span) -> Result<Declared> {
        let name = self.describe(old).0;
        let at = self.slot(old).ok_or_else(|| Error::invalid(span, format!("`{name}` is not in scope here")))?;
        let mut inner = self.scope[at].hidden_by.filter(|_| !self.scope[at].is_renamed);
        while let Some(hiding) = inner {
            self.rename(hiding);
            inner = self.scope[hiding].hidden_by;
        }
        Ok(self.scope[at].new)
    }

    fn rename(&mut self, at: usize) {
        if std::mem::replace(&mut self.scope[at].is_renamed, true) {
            return;
        }
        if self.taken.is_empty() {
            self.taken.extend(self.old.symbols.iter().map(|(_, symbol)| symbol.name.clone()));
            self.taken.extend(self.old.buffers.iter().map(|(_, buffer)| buffer.name.clone()));
        }
        let mut candidates = (at..).map(|suffix| Name::from(format!("{}_{suffix}", self.scope[at].name)));
        let fresh = candidates.find(|name| !self.taken.contains(name)).expect("the suffixes do not end");
        self.taken.insert(fresh.clone());
        match self.scope[at].new {
            Declared::Symbol(symbol) => self.new.symbols[symbol].name = fresh,
            Declared::Buffer(buffer) => self.new.buffers[buffer].name = fresh,
        }
    }

    fn symbol(&mut self, old: SymbolId, span: Span) -> Result<SymbolId> {
        let Declared::Symbol(new) = self.resolve(Declared::Symbol(old), span)? else { unreachable!() };
        Ok(new)
    }

    fn buffer(&mut self, old: BufferId, span: Span) -> Result<BufferId> {
        let Declared::Buffer(new) = self.resolve(Declared::Buffer(old), span)? else { unreachable!() };
        Ok(new)
    }

    fn declare_symbol(&mut self, old: SymbolId) -> Result<SymbolId> {
        if self.old[old].range.is_some() {
            return Err(only_in_models(self.old.symbols.span(old), "a range"));
        }
        let new = self.new.symbols.push(self.old[old].clone(), self.old.symbols.span(old));
        self.enter(Declared::Symbol(old), Declared::Symbol(new))?;
        Ok(new)
    }

    fn declare_buffer(&mut self, old: BufferId) -> Result<BufferId> {
        let (mut buffer, span) = (self.old[old].clone(), self.old.buffers.span(old));
        self.exprs(buffer.operands_mut())?;
        if let Storage::View { parent, .. } = &mut buffer.storage {
            *parent = self.buffer(*parent, span)?;
        }
        let new = self.new.buffers.push(buffer, span);
        self.enter(Declared::Buffer(old), Declared::Buffer(new))?;
        Ok(new)
    }

    fn header(&mut self, old: &Header) -> Result<Header> {
        let mut header = old.clone();
        require!(is_name(&header.name), header.span, "`{}` cannot be a name", header.name);
        for param in &mut header.params {
            if let Param::Scalar(symbol, _) = param {
                *symbol = self.declare_symbol(*symbol)?;
            }
        }
        for param in &mut header.params {
            if let Param::Buffer(buffer) = param {
                *buffer = self.declare_buffer(*buffer)?;
            }
        }
        self.exprs(header.grid.iter_mut().chain(&mut header.requires))?;
        Ok(header)
    }

    fn exprs<'e>(&mut self, exprs: impl IntoIterator<Item = &'e mut ExprId>) -> Result<()> {
        for expr in exprs {
            *expr = self.expr(*expr)?;
        }
        Ok(())
    }

    fn expr(&mut self, old: ExprId) -> Result<ExprId> {
        let (mut expr, span) = (self.old[old].clone(), self.old.exprs.span(old));
        Error::check_limit(span, "the number of expressions", self.new.exprs.len() as u64, limits::EXPRESSIONS)?;
        match &mut expr {
            Expr::Name(symbol) => *symbol = self.symbol(*symbol, span)?,
            Expr::Apply(_, operands) => deep(|| self.exprs(operands))?,
            Expr::Access(_, place, values) => {
                *place = deep(|| self.place(*place))?;
                self.exprs(values)?;
            }
            Expr::Let { symbol, value, body } => deep(|| {
                self.scoped(|copier| {
                    (*value, *symbol) = (copier.expr(*value)?, copier.declare_symbol(*symbol)?);
                    copier.exprs([body])
                })
            })?,
            Expr::Int(_) | Expr::Float(_) | Expr::Bool(_) | Expr::Builtin(..) => {}
            Expr::Opaque(_) => return Err(only_in_models(span, "an opaque value")),
        }
        let new = self.new.exprs.push(expr, span);
        self.new.spellings.extend(self.old.spellings.get(&old).map(|spelling| (new, spelling.clone())));
        Ok(new)
    }

    fn place(&mut self, old: PlaceId) -> Result<PlaceId> {
        let (mut place, span) = (self.old[old].clone(), self.old.places.span(old));
        place.buffer = self.buffer(place.buffer, span)?;
        self.exprs(place.all_subscripts_mut().map(|subscript| &mut subscript.start))?;
        Ok(self.new.places.push(place, span))
    }

    fn block(&mut self, old: &Block) -> Result<Block> {
        self.depth += 1;
        let block = deep(|| self.scoped(|copier| old.iter().map(|stmt| copier.stmt(stmt)).collect()));
        self.depth -= 1;
        block
    }

    fn stmt(&mut self, old: &Stmt) -> Result<Stmt> {
        Error::check_limit(old.span, "the nesting of blocks", self.depth, limits::NESTING)?;
        let kind = match &old.kind {
            StmtKind::Declare(buffer) => StmtKind::Declare(self.declare_buffer(*buffer)?),
            StmtKind::Let(symbol, value) => {
                let value = self.expr(*value)?;
                StmtKind::Let(self.declare_symbol(*symbol)?, value)
            }
            StmtKind::Assign(symbol, value) => StmtKind::Assign(self.symbol(*symbol, old.span)?, self.expr(*value)?),
            StmtKind::Store(place, value) => StmtKind::Store(self.place(*place)?, self.expr(*value)?),
            StmtKind::Eval(call) => StmtKind::Eval(self.expr(*call)?),
            StmtKind::Check(_) => return Err(only_in_models(old.span, "a check")),
            StmtKind::Assume(condition) => StmtKind::Assume(self.expr(*condition)?),
            StmtKind::If(condition, then, otherwise) => {
                StmtKind::If(self.expr(*condition)?, self.block(then)?, self.block(otherwise)?)
            }
            StmtKind::While(condition, body) => StmtKind::While(self.expr(*condition)?, self.block(body)?),
            StmtKind::For(counter, body) => self.scoped(|copier| {
                let mut counter = *counter;
                copier.exprs([&mut counter.start, &mut counter.end].into_iter().chain(&mut counter.step))?;
                counter.symbol = copier.declare_symbol(counter.symbol)?;
                Ok(StmtKind::For(counter, copier.block(body)?))
            })?,
            &StmtKind::Transfer(mut transfer) => {
                (transfer.destination, transfer.source) =
                    (self.place(transfer.destination)?, self.place(transfer.source)?);
                self.exprs(transfer.take.iter_mut().chain(&mut transfer.zero_unless))?;
                StmtKind::Transfer(transfer)
            }
            &StmtKind::Tile(mut tile) => {
                (tile.destination, tile.source) = (self.place(tile.destination)?, self.place(tile.source)?);
                if let TileKind::Scan(Operator { left, right, body })
                | TileKind::Reduce(Operator { left, right, body }) = &mut tile.kind
                {
                    self.scoped(|copier| {
                        (*left, *right) = (copier.declare_symbol(*left)?, copier.declare_symbol(*right)?);
                        copier.exprs([body])
                    })?;
                }
                StmtKind::Tile(tile)
            }
            StmtKind::Wgmma(it) => StmtKind::Wgmma(Wgmma {
                accumulator: self.place(it.accumulator)?,
                a: self.place(it.a)?,
                b: self.place(it.b)?,
            }),
            StmtKind::WgmmaWait(_)
            | StmtKind::Comment { .. }
            | StmtKind::BlankLine
            | StmtKind::Return
            | StmtKind::Barrier
            | StmtKind::Commit
            | StmtKind::Wait(_) => old.kind.clone(),
        };
        Ok(Stmt { kind, span: old.span })
    }
}

fn only_in_models(span: Span, what: &str) -> Error {
    Error::invalid(span, format!("only the model of a host's function can have {what}"))
}
