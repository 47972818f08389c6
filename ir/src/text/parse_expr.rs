//! Parses expressions and places.

use std::borrow::Cow;

use super::lexer::TokenKind;
use super::parser::{Named, Parser};
use super::{CAST, PREFIX};
use crate::error::require;
use crate::*;

/// The known name that `name` is most likely a slip for.
fn with_nearest<'a>(error: Error, name: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let nearest = known.map(|other| (strsim::damerau_levenshtein(name, other), other)).min();
    match nearest {
        Some((distance, other)) if distance <= name.len() / 3 => error.with_help(format!("did you mean `{other}`?")),
        _ => error,
    }
}

impl Parser<'_> {
    pub(super) fn expr(&mut self) -> Result<ExprId> {
        let start = self.token.span;
        let condition = self.operators(1)?;
        if !self.eat("?") {
            return Ok(condition);
        }
        let then = self.inner(|this| this.expr())?;
        self.expect(":")?;
        let otherwise = self.inner(|this| this.expr())?;
        Ok(self.since(start).apply(Op::Cond, &[condition, then, otherwise]))
    }

    /// Brackets make no node, so their depth needs a limit of its own.
    fn inner<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expr_depth += 1;
        Error::check_limit(
            self.token.span,
            "the nesting of an expression",
            self.expr_depth,
            limits::EXPRESSION_NESTING,
        )?;
        let parsed = deep(|| parse(self));
        self.expr_depth -= 1;
        parsed
    }

    /// An expression whose operators bind at least as tightly as `least`.
    fn operators(&mut self, least: u8) -> Result<ExprId> {
        let start = self.token.span;
        self.b.check_size(start)?;
        let mut left = self.prefixed()?;
        let mut has_compared = false;
        loop {
            if self.token.kind == TokenKind::Word && least <= CAST && self.eat("as") {
                let to = self.scalar()?;
                left = self.since(start).apply(Op::Cast(to), &[left]);
                continue;
            }
            let TokenKind::Infix(at) = self.token.kind else { return Ok(left) };
            let (_, op, binding) = INFIX[usize::from(at)];
            if binding < least {
                return Ok(left);
            }
            let compares = matches!(op, Op::Compare(_));
            require!(!(compares && has_compared), self.token.span, "comparisons do not chain: join them with `&&`");
            has_compared = compares;
            self.advance();
            let right = self.operators(binding + 1)?;
            left = self.since(start).apply(op, &[left, right]);
        }
    }

    fn is_at_number(&self) -> bool {
        matches!(self.token.kind, TokenKind::Int | TokenKind::Float)
            || match self.token.text {
                "nan" => !self.names.contains_key("nan"),
                word => word == "inf",
            }
    }

    fn prefixed(&mut self) -> Result<ExprId> {
        let start = self.token.span;
        // Most literals are plain, and need none of the general reading below.
        if self.token.kind == TokenKind::Int
            && let Ok(value) = self.token.text.parse()
        {
            self.advance();
            return Ok(self.b.exprs.push(Expr::Int(value), start));
        }
        let negative = self.eat("-");
        if self.is_at_number() {
            let spelling = Some(self.token.text).filter(|text| text.contains(['x', '_']));
            let (literal, spelling) = match self.number(negative)? {
                Number::Int(value) => (Expr::Int(value), spelling),
                Number::Float(value) => (Expr::Float(value), None),
            };
            let literal = self.since(start).expr(literal);
            let sign = if negative { "-" } else { "" };
            self.b.spellings.extend(spelling.map(|text| (literal, format!("{sign}{text}").into())));
            return Ok(literal);
        }
        if negative || self.eat("!") {
            let operand = self.inner(|this| this.operators(PREFIX))?;
            return Ok(self.since(start).apply(if negative { Op::Neg } else { Op::Not }, &[operand]));
        }
        if self.eat("(") {
            let inner = self.inner(|this| this.scoped(Self::bindings))?;
            self.expect(")")?;
            return Ok(inner);
        }
        if self.token.kind != TokenKind::Word {
            return Err(self.unexpected("an expression"));
        }
        let expr = match (self.token.text, self.following.text) {
            ("true" | "false", _) => Expr::Bool(self.advance() == "true"),
            (_, "[") => Expr::Access(Access::Load, self.inner(|this| this.place())?, Exprs::new()),
            (_, "(") => self.inner(|this| this.call())?,
            (_, ".") => {
                let builtin = self.keyword("`thread`, `block`, `block_dim` or `grid_dim`")?;
                self.advance();
                Expr::Builtin(builtin, self.keyword("`x`, `y` or `z`")?)
            }
            _ => Expr::Name(self.value_name()?),
        };
        Ok(self.since(start).expr(expr))
    }

    /// What stands between parentheses: any `let`s, then an expression.
    fn bindings(&mut self) -> Result<ExprId> {
        let start = self.token.span;
        if !self.eat("let") {
            return self.expr();
        }
        let (name, symbol) = self.new_symbol(false, true)?;
        self.expect("=")?;
        let value = self.expr()?;
        self.expect(";")?;
        self.declare(name, Named::Value(symbol));
        let body = self.inner(|this| this.bindings())?;
        Ok(self.since(start).expr(Expr::Let { symbol, value, body }))
    }

    fn call(&mut self) -> Result<Expr> {
        let span = self.token.span;
        let name = self.advance();
        self.advance();
        if let Some(&(_, op)) = FUNCTIONS.iter().find(|(text, _)| *text == name) {
            return Ok(Expr::Apply(op, self.list(")", Self::expr)?));
        }
        if let Some(atomic) = name.strip_prefix("atomic_").and_then(|rest| rest.parse().ok()) {
            let place = self.place()?;
            self.expect(",")?;
            return Ok(Expr::Access(Access::Atomic(atomic), place, self.list(")", Self::expr)?));
        }
        let call = match name {
            "aligned" | "misalignment" => {
                let (place, bytes) = (self.place()?, self.after_comma(Self::count)?);
                let access = if name == "aligned" { Access::Aligned(bytes) } else { Access::Misalignment(bytes) };
                Expr::Access(access, place, Exprs::new())
            }
            "bitcast" => {
                let operand = Exprs::from_slice(&[self.expr()?]);
                Expr::Apply(Op::Bitcast(self.after_comma(Self::scalar)?, self.after_comma(Self::scalar)?), operand)
            }
            "ldmatrix" | "ldmatrix_trans" => {
                let rows = Exprs::from_slice(&[self.expr()?]);
                Expr::Apply(
                    Op::Ldmatrix { count: self.after_comma(Self::count)?, transposed: name != "ldmatrix" },
                    rows,
                )
            }
            "lane" | "lanes" => {
                let operands = Exprs::from_slice(&[self.expr()?, self.after_comma(Self::expr)?]);
                Expr::Apply(Op::Lanes(if name == "lane" { 1 } else { self.after_comma(Self::count)? }), operands)
            }
            _ => {
                let error = Error::invalid(span, format!("unknown function `{name}`"));
                return Err(with_nearest(error, name, FUNCTIONS.iter().map(|(text, _)| *text).chain(["atomic_add"])));
            }
        };
        self.eat(",");
        self.expect(")")?;
        Ok(call)
    }

    pub(super) fn after_comma<T>(&mut self, item: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect(",")?;
        item(self)
    }

    pub(super) fn number(&mut self, negative: bool) -> Result<Number> {
        let (token, text) = (self.token, self.token.text);
        let digits = if text.contains('_') { Cow::Owned(text.replace('_', "")) } else { Cow::Borrowed(text) };
        let number = if token.kind == TokenKind::Int {
            // Hexadecimal spells bits, so it may fill all 64.
            let value = match digits.strip_prefix("0x") {
                Some(hex) => u64::from_str_radix(hex, 16).ok().map(|bits| i128::from(bits as i64)),
                None => digits.parse::<i128>().ok(),
            };
            let value = value.and_then(|value| i64::try_from(if negative { -value } else { value }).ok());
            Number::Int(value.ok_or_else(|| Error::invalid(token.span, "this integer does not fit in 64 bits"))?)
        } else {
            let value: f64 = digits.parse().map_err(|_| self.unexpected("a number"))?;
            Number::Float(if negative { -value } else { value })
        };
        self.advance();
        Ok(number)
    }

    /// A literal size.
    pub(super) fn count(&mut self) -> Result<u32> {
        let token = self.token;
        if token.kind != TokenKind::Int {
            return Err(self.unexpected("an integer literal"));
        }
        let too_large = Error::Limit { span: token.span, what: "this size", limit: u32::MAX.into() };
        match self.number(false)? {
            Number::Int(value) => value.try_into().map_err(|_| too_large),
            Number::Float(_) => Err(too_large),
        }
    }

    fn named(&mut self) -> Result<(Span, &str, Named)> {
        let span = self.token.span;
        let name = self.word()?;
        let unknown = || Error::invalid(span, format!("unknown name `{name}`"));
        let named = self.names.get(name).ok_or_else(|| with_nearest(unknown(), name, self.names.keys().copied()))?;
        Ok((span, name, *named))
    }

    pub(super) fn value_name(&mut self) -> Result<SymbolId> {
        match self.named()? {
            (_, _, Named::Value(symbol)) => Ok(symbol),
            (span, name, _) => Err(Error::invalid(span, format!("`{name}` is a buffer, and needs an index here"))),
        }
    }

    pub(super) fn buffer_name(&mut self) -> Result<BufferId> {
        match self.named()? {
            (_, _, Named::Buffer(buffer)) => Ok(buffer),
            (span, name, _) => Err(Error::invalid(span, format!("`{name}` is not a buffer"))),
        }
    }

    fn subscript(&mut self) -> Result<Subscript> {
        Ok(Subscript { start: self.expr()?, len: self.eat("+:").then(|| self.count()).transpose()? })
    }

    pub(super) fn place(&mut self) -> Result<PlaceId> {
        let start = self.token.span;
        let buffer = self.buffer_name()?;
        self.expect("[")?;
        let mut place = Place { buffer, subscripts: self.list("]", Self::subscript)?, run: None };
        if self.eat(".") {
            let lane = self.scalar()?;
            self.expect("[")?;
            place.run = Some(Run { lane, at: self.subscript()? });
            self.expect("]")?;
        }
        Ok(self.since(start).place(place))
    }
}
