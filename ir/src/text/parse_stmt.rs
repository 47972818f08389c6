//! Parses kernels and statements.

use itertools::Itertools;

use super::lexer::{TokenKind, Tokens};
use super::parser::{Named, Parser};
use crate::error::require;
use crate::*;

impl Parser<'_> {
    pub(super) fn kernel(&mut self) -> Result<Kernel> {
        self.expect("kernel")?;
        let span = self.token.span;
        self.b = Builder::new(self.new_name()?);
        self.b.header.span = span;
        self.comments_above(span);
        let mut parts = vec![(HeaderPart::Name, span)];
        self.names.clear();
        self.hidden.clear();
        self.expect("(")?;
        // Growing by doubling would cost a long kernel a good part of its parsing time.
        let rest = &self.source[span.end as usize..];
        let bytes = rest.find("kernel").unwrap_or(rest.len()).min(1 << 20);
        self.b.exprs.reserve(bytes / 4);
        self.b.places.reserve(bytes / 48);
        self.declare_scalar_params();
        self.b.header.params =
            self.list(")", |parser| parser.part(HeaderPart::Param(parts.len() - 1), &mut parts, Self::param))?;
        self.b.header.grid = self.part(HeaderPart::Grid, &mut parts, |parser| parser.sizes("grid", Self::expr))?;
        self.b.header.block = self.part(HeaderPart::Block, &mut parts, |parser| parser.sizes("block", Self::count))?;
        while self.token.text == "requires" {
            let part = HeaderPart::Requires(self.b.header.requires.len());
            let condition =
                self.part(part, &mut parts, |parser| parser.expect("requires").and_then(|()| parser.expr()))?;
            self.b.header.requires.push(condition);
        }
        self.comments_on(&parts);
        self.b.body = self.block()?;
        self.comment_after_body();
        std::mem::replace(&mut self.b, Builder::new("")).finish_parsed()
    }

    /// Parses a part of the header, and notes where it is.
    fn part<T>(
        &mut self,
        part: HeaderPart,
        parts: &mut Vec<(HeaderPart, Span)>,
        parse: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let start = self.token.span;
        parse(self).inspect(|_| parts.push((part, start.to(self.last_span))))
    }

    /// `word(a, b)`
    fn sizes<T, C: Default + Extend<T>>(&mut self, word: &str, size: impl FnMut(&mut Self) -> Result<T>) -> Result<C> {
        self.expect(word)?;
        self.expect("(")?;
        self.list(")", size)
    }

    /// Looks ahead through the parameters, so that a buffer's shape may use a scalar that follows it.
    fn declare_scalar_params(&mut self) {
        let mut tokens = Tokens::starting_at(self.source, self.last_span.end);
        let mut depth = 1;
        for (token, colon, _, bracket) in std::iter::repeat_with(|| tokens.next()).tuple_windows() {
            match token.text {
                "(" | "[" => depth += 1,
                ")" | "]" if depth > 1 => depth -= 1,
                ")" | "]" | "" => return,
                name if depth == 1 && colon.text == ":" && bracket.text != "[" => {
                    self.b.span = token.span;
                    let symbol = self.b.symbol(name, false, None);
                    self.declare(name, Named::Value(symbol));
                }
                _ => {}
            }
        }
    }

    fn param(&mut self) -> Result<Param> {
        let span = self.token.span;
        let name = self.new_name()?;
        self.expect(":")?;
        if self.following.text == "[" {
            let buffer = self.buffer(name, Storage::Own(Space::Global))?;
            require!(!self.names.contains_key(name), span, "there are two parameters named `{name}`");
            let buffer = self.b.buffers.push(buffer, span);
            self.declare(name, Named::Buffer(buffer));
            return Ok(Param::Buffer(buffer));
        }
        match (self.scalar()?, self.names.get(name)) {
            (scalar, Some(&Named::Value(symbol))) if self.b.symbols.span(symbol) == span => {
                Ok(Param::Scalar(symbol, scalar))
            }
            _ => Err(Error::invalid(span, format!("there are two parameters named `{name}`"))),
        }
    }

    fn buffer(&mut self, name: &str, storage: Storage) -> Result<Buffer> {
        let mut buffer = Buffer::new(name, storage, self.scalar()?, &[]);
        self.expect("[")?;
        buffer.dims = self.list("]", Self::expr)?;
        loop {
            if buffer.strides.is_none() && self.attribute("strides")? {
                buffer.strides = Some(self.list(")", Self::expr)?);
                continue;
            } else if !buffer.readonly && self.eat("readonly") {
                buffer.readonly = true;
                continue;
            } else if buffer.align.is_none() && self.attribute("align")? {
                buffer.align = Some(self.count()?);
            } else if buffer.swizzle.is_none() && self.attribute("swizzle")? {
                buffer.swizzle = Some(self.count()?);
            } else if buffer.fill.is_none() && self.attribute("fill")? {
                let negative = self.eat("-");
                buffer.fill = Some(self.number(negative)?);
            } else {
                return Ok(buffer);
            }
            self.expect(")")?;
        }
    }

    fn nested(&mut self, inside: impl FnOnce(&mut Self) -> Result<()>) -> Result<Block> {
        self.depth += 1;
        Error::check_limit(self.token.span, "the nesting of blocks", self.depth, limits::NESTING)?;
        let outer = std::mem::take(&mut self.b.body);
        deep(|| self.scoped(inside))?;
        self.depth -= 1;
        Ok(std::mem::replace(&mut self.b.body, outer))
    }

    fn block(&mut self) -> Result<Block> {
        self.expect("{")?;
        self.nested(|parser| {
            loop {
                parser.trivia();
                if parser.eat("}") {
                    return Ok(());
                }
                parser.stmt()?;
            }
        })
    }

    fn stmt(&mut self) -> Result<()> {
        let start = self.token.span;
        if self.token.kind != TokenKind::Word {
            return Err(self.unexpected("a statement or `}`"));
        }
        let kind = match (self.token.text, self.following.text) {
            (_, "=") => {
                let symbol = self.value_name()?;
                self.advance();
                StmtKind::Assign(symbol, self.expr()?)
            }
            (_, "[") => {
                let place = self.place()?;
                self.expect("=")?;
                StmtKind::Store(place, self.expr()?)
            }
            ("if" | "while" | "for", _) => {
                let kind = self.control()?;
                self.b.body.push(Stmt { kind, span: start });
                return Ok(());
            }
            (word, "(") if !matches!(word, "assume" | "barrier" | "return") => StmtKind::Eval(self.expr()?),
            _ => self.keyword_stmt()?,
        };
        self.expect(";")?;
        self.since(start).push(kind);
        Ok(())
    }

    fn control(&mut self) -> Result<StmtKind> {
        match self.advance() {
            "if" => {
                let (condition, then) = (self.expr()?, self.block()?);
                let otherwise = match self.eat("else") {
                    true if self.token.text == "if" => self.nested(Self::stmt)?,
                    true => self.block()?,
                    false => Block::new(),
                };
                Ok(StmtKind::If(condition, then, otherwise))
            }
            "while" => Ok(StmtKind::While(self.expr()?, self.block()?)),
            _ => self.scoped(|parser| {
                let (name, symbol) = parser.new_symbol(false, false)?;
                parser.expect("in")?;
                let start = parser.expr()?;
                parser.expect("..")?;
                let (end, step) = (parser.expr()?, parser.clause("step")?);
                parser.declare(name, Named::Value(symbol));
                Ok(StmtKind::For(Counter { symbol, start, end, step }, parser.block()?))
            }),
        }
    }

    /// `word expr`, if it is there.
    fn clause(&mut self, word: &str) -> Result<Option<ExprId>> {
        self.eat(word).then(|| self.expr()).transpose()
    }

    fn keyword_stmt(&mut self) -> Result<StmtKind> {
        let first = self.token;
        Ok(match self.advance() {
            word @ ("let" | "var") => {
                let (name, symbol) = self.new_symbol(word == "var", true)?;
                self.expect("=")?;
                let value = self.expr()?;
                self.declare(name, Named::Value(symbol));
                StmtKind::Let(symbol, value)
            }
            word @ ("shared" | "local" | "view") => self.declaration(word)?,
            "return" => StmtKind::Return,
            "barrier" => StmtKind::Barrier,
            "assume" => StmtKind::Assume(self.expr()?),
            word @ ("copy" | "scan" | "reduce") => self.tile(word)?,
            "wgmma" if self.eat(".") => StmtKind::WgmmaWait(self.expect("wait").and_then(|()| self.count())?),
            "wgmma" => StmtKind::Wgmma(Wgmma {
                accumulator: self.place()?,
                a: self.after_comma(Self::place)?,
                b: self.after_comma(Self::place)?,
            }),
            "cp" if self.eat(".") => match self.token.text {
                _ if self.eat("async") => self.transfer()?,
                _ if self.eat("commit") => StmtKind::Commit,
                _ if self.eat("wait") => StmtKind::Wait(self.count()?),
                _ => return Err(self.unexpected("`async`, `commit` or `wait`")),
            },
            _ => return Err(first.unexpected("a statement")),
        })
    }

    fn declaration(&mut self, word: &str) -> Result<StmtKind> {
        let span = self.token.span;
        let name = self.new_name()?;
        self.expect(":")?;
        let mut buffer = self.buffer(name, Storage::Own(if word == "local" { Space::Local } else { Space::Shared }))?;
        if word == "view" {
            self.expect("=")?;
            buffer.storage = Storage::View { parent: self.buffer_name()?, offset: self.clause("+")? };
        }
        let buffer = self.b.buffers.push(buffer, span);
        self.declare(name, Named::Buffer(buffer));
        Ok(StmtKind::Declare(buffer))
    }

    fn transfer(&mut self) -> Result<StmtKind> {
        let is_pointers = self.eat("&");
        let destination = self.place()?;
        self.expect(",")?;
        if is_pointers {
            self.expect("&")?;
        }
        let source = self.place()?;
        let mut form = TransferForm::Regions;
        if is_pointers {
            for place in [destination, source] {
                require!(self.b[place].run.is_none(), self.b.places.span(place), "a pointer names one element");
            }
            self.expect(",")?;
            let count = self.count()?;
            form = if self.eat("bytes") { TransferForm::Bytes(count) } else { TransferForm::Elements(count) };
        }
        let (take, zero_unless) = (self.clause("take")?, self.clause("zero_unless")?);
        Ok(StmtKind::Transfer(Transfer { take, zero_unless, ..self.b.transfer(destination, source, form) }))
    }

    fn tile(&mut self, word: &str) -> Result<StmtKind> {
        let is_async = word == "copy" && self.eat(".");
        if is_async {
            self.expect("async")?;
        }
        let destination = self.place()?;
        self.expect(",")?;
        let source = self.place()?;
        let kind = match word {
            "scan" => TileKind::Scan(self.scoped(Self::operator)?),
            "reduce" => TileKind::Reduce(self.scoped(Self::operator)?),
            _ if is_async => TileKind::CopyAsync,
            _ => TileKind::Copy,
        };
        Ok(StmtKind::Tile(Tile { kind, destination, source }))
    }

    fn operator(&mut self) -> Result<Operator> {
        self.expect("with")?;
        self.expect("(")?;
        let span = self.token.span;
        let operands: Vec<_> = self.list(")", |parser| parser.new_symbol(false, false))?;
        let [(left_name, left), (right_name, right)] = operands[..] else {
            return Err(Error::invalid(span, "an operator takes two operands"));
        };
        require!(left_name != right_name, span, "both operands are named `{left_name}`");
        self.declare(left_name, Named::Value(left));
        self.declare(right_name, Named::Value(right));
        self.expect("=>")?;
        Ok(Operator { left, right, body: self.expr()? })
    }
}
