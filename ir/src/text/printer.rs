//! Prints the canonical text form.

use std::fmt::{self, Write};

use super::{CAST, PREFIX};
use crate::*;

/// A header longer than this is broken into lines.
const HEADER_WIDTH: usize = 110;

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, kernel) in self.kernels.iter().enumerate() {
            write!(f, "{}{kernel}", if at == 0 { "" } else { "\n" })?;
        }
        if !self.kernels.is_empty() && !self.comments.is_empty() {
            writeln!(f)?;
        }
        self.comments.iter().try_for_each(|text| writeln!(f, "//{text}"))
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.print(|printer| {
            printer.out.reserve(self.exprs.len() * 8);
            printer.header(self.header());
            printer.block(self.body());
            printer.comments(self.header(), HeaderPart::Body, true);
            printer.text("\n");
        }))
    }
}

impl Pool {
    /// An expression as source text.
    pub fn show(&self, expr: ExprId) -> String {
        self.print(|printer| printer.expr(expr))
    }

    fn print(&self, write: impl FnOnce(&mut Printer)) -> String {
        let mut printer = Printer { pool: self, out: String::new(), indent: 0 };
        write(&mut printer);
        printer.out
    }
}

struct Printer<'a> {
    pool: &'a Pool,
    out: String,
    indent: usize,
}

fn infix(op: Op) -> Option<(&'static str, u8)> {
    INFIX.iter().find(|(_, other, _)| *other == op).map(|&(text, _, binding)| (text, binding))
}

impl Printer<'_> {
    #[inline(always)]
    fn text(&mut self, text: &str) -> &mut Self {
        self.out.push_str(text);
        self
    }

    fn show(&mut self, value: impl fmt::Display) -> &mut Self {
        write!(self.out, "{value}").expect("a String takes any text");
        self
    }

    fn new_line(&mut self) -> &mut Self {
        self.out.push('\n');
        self.out.extend(std::iter::repeat_n("  ", self.indent));
        self
    }

    fn list<T>(&mut self, items: impl IntoIterator<Item = T>, mut item: impl FnMut(&mut Self, T)) -> &mut Self {
        for (at, value) in items.into_iter().enumerate() {
            item(self.text(if at == 0 { "" } else { ", " }), value);
        }
        self
    }

    fn exprs(&mut self, exprs: &[ExprId]) -> &mut Self {
        self.list(exprs.iter().copied(), Self::expr)
    }

    /// One item a line, each with a comma.
    fn column<T>(&mut self, items: impl IntoIterator<Item = T>, mut item: impl FnMut(&mut Self, T)) -> &mut Self {
        self.indent += 1;
        for value in items {
            item(self.new_line(), value);
            self.text(",");
        }
        self.indent -= 1;
        self.new_line()
    }

    fn clause(&mut self, word: &str, value: Option<ExprId>) {
        if let Some(value) = value {
            self.text(word).expr(value);
        }
    }

    /// Those at the end of a part's line, or those that have lines of their own before it. Says if there are any.
    fn comments(&mut self, header: &Header, part: HeaderPart, trailing: bool) -> bool {
        let all = &header.part_comments;
        let own = all[all.partition_point(|it| it.part < part)..].iter().take_while(|it| it.part == part);
        let start = self.out.len();
        for comment in own.filter(|comment| comment.trailing == trailing) {
            if trailing { self.text(" ") } else { self.new_line() }.text("//").text(&comment.text);
        }
        self.out.len() > start
    }

    fn header(&mut self, header: &Header) {
        for (at, text) in header.comments.iter().enumerate() {
            self.text("//").text(text).text(if header.blank_lines.binary_search(&at).is_ok() { "\n\n" } else { "\n" });
        }
        let start = self.out.len();
        let has_comments = header.part_comments.iter().any(|it| (it.part, it.trailing) != (HeaderPart::Body, true));
        self.signature(header, has_comments);
        if !has_comments && self.out.len() - start > HEADER_WIDTH {
            self.out.truncate(start);
            self.signature(header, true);
        }
    }

    /// Broken, it has a line for each parameter and for each `requires`.
    fn signature(&mut self, header: &Header, is_broken: bool) {
        self.text("kernel ").text(&header.name).text("(").comments(header, HeaderPart::Name, true);
        self.indent += 1;
        for (at, &param) in header.params.iter().enumerate() {
            self.comments(header, HeaderPart::Param(at), false);
            if is_broken { self.new_line() } else { self.text(if at == 0 { "" } else { ", " }) }.param(param);
            self.text(if is_broken { "," } else { "" }).comments(header, HeaderPart::Param(at), true);
        }
        self.comments(header, HeaderPart::Grid, false);
        self.text(if is_broken { "\n" } else { "" }).text(") grid(").exprs(&header.grid).text(")");
        let ends_line = self.comments(header, HeaderPart::Grid, true) | self.comments(header, HeaderPart::Block, false);
        if ends_line { self.new_line() } else { self.text(" ") }.text("block(");
        self.list(&header.block, |printer, size| _ = printer.show(size)).text(")");
        let mut ends_line = self.comments(header, HeaderPart::Block, true);
        for (at, &condition) in header.requires.iter().enumerate() {
            self.comments(header, HeaderPart::Requires(at), false);
            if is_broken { self.new_line() } else { self.text(" ") }.text("requires ").expr(condition);
            self.comments(header, HeaderPart::Requires(at), true);
            ends_line = is_broken;
        }
        ends_line |= self.comments(header, HeaderPart::Body, false);
        self.indent -= 1;
        self.text(if ends_line { "\n" } else { " " });
    }

    fn param(&mut self, param: Param) {
        match param {
            Param::Scalar(symbol, scalar) => _ = self.name(symbol).text(": ").show(scalar),
            Param::Buffer(buffer) => self.buffer(buffer),
        }
    }

    fn name(&mut self, symbol: SymbolId) -> &mut Self {
        self.text(&self.pool[symbol].name)
    }

    fn buffer(&mut self, buffer: BufferId) {
        let buffer = &self.pool[buffer];
        self.text(&buffer.name).text(": ").show(buffer.element).text("[").exprs(&buffer.dims).text("]");
        if let Some(strides) = &buffer.strides {
            self.text(" strides(").exprs(strides).text(")");
        }
        if let Some(align) = buffer.align {
            self.show(format_args!(" align({align})"));
        }
        if let Some(bytes) = buffer.swizzle {
            self.show(format_args!(" swizzle({bytes})"));
        }
        if let Some(fill) = buffer.fill {
            self.show(format_args!(" fill({fill})"));
        }
        self.text(if buffer.readonly { " readonly" } else { "" });
        if let Storage::View { parent, offset } = buffer.storage {
            let parent = &self.pool[parent].name;
            self.text(" = ").text(parent).clause(" + ", offset);
        }
    }

    fn block(&mut self, block: &Block) {
        self.text("{").indent += 1;
        for stmt in block {
            match stmt.kind {
                StmtKind::Comment { trailing: true, .. } => self.text(" "),
                StmtKind::BlankLine => self.text("\n"),
                _ => self.new_line(),
            };
            deep(|| self.stmt(stmt));
        }
        self.indent -= 1;
        if !block.is_empty() {
            self.new_line();
        }
        self.text("}");
    }

    fn binding(&mut self, symbol: SymbolId, value: ExprId) {
        self.text(if self.pool[symbol].mutable { "var " } else { "let " }).name(symbol);
        match self.pool[symbol].annotation {
            Some(Annotation::Bool) => self.text(": bool"),
            Some(Annotation::Scalar(scalar)) => self.text(": ").show(scalar),
            None => self,
        };
        self.text(" = ").expr(value);
    }

    fn stmt(&mut self, stmt: &Stmt) {
        match &stmt.kind {
            StmtKind::Comment { text, .. } => {
                self.text("//").text(text);
                return;
            }
            StmtKind::BlankLine => return,
            StmtKind::If(condition, then, otherwise) => {
                self.text("if ").expr(*condition);
                self.text(" ").block(then);
                return match &otherwise[..] {
                    [] => {}
                    [only @ Stmt { kind: StmtKind::If(..), .. }] => deep(|| self.text(" else ").stmt(only)),
                    _ => self.text(" else ").block(otherwise),
                };
            }
            StmtKind::While(condition, body) => {
                self.text("while ").expr(*condition);
                return self.text(" ").block(body);
            }
            StmtKind::For(counter, body) => {
                self.text("for ").name(counter.symbol).text(" in ").expr(counter.start);
                self.text("..").expr(counter.end);
                self.clause(" step ", counter.step);
                return self.text(" ").block(body);
            }
            StmtKind::Declare(buffer) => match self.pool[*buffer].storage {
                Storage::Own(space) => self.show(space).text(" ").buffer(*buffer),
                Storage::View { .. } => self.text("view ").buffer(*buffer),
            },
            StmtKind::Let(symbol, value) => self.binding(*symbol, *value),
            StmtKind::Assign(symbol, value) => self.name(*symbol).text(" = ").expr(*value),
            StmtKind::Store(place, value) => self.place(*place).text(" = ").expr(*value),
            StmtKind::Eval(call) => self.expr(*call),
            StmtKind::Return => _ = self.text("return"),
            StmtKind::Barrier => _ = self.text("barrier"),
            StmtKind::Assume(condition) => self.text("assume ").expr(*condition),
            StmtKind::Check(check) => {
                self.show(format_args!("check#{} ", check.label));
                self.list(self.pool.stmt_operands(stmt), |printer, operand| printer.expr(operand));
            }
            StmtKind::Transfer(transfer) => self.transfer(transfer),
            StmtKind::Commit => _ = self.text("cp.commit"),
            StmtKind::Wait(groups) => _ = self.text("cp.wait ").show(groups),
            StmtKind::Tile(tile) => self.tile(tile),
            StmtKind::Wgmma(_) => {
                _ = self.text("wgmma ").list(stmt.places(), |printer, place| _ = printer.place(place))
            }
            StmtKind::WgmmaWait(pending) => _ = self.text("wgmma.wait ").show(pending),
        }
        self.text(";");
    }

    fn transfer(&mut self, transfer: &Transfer) {
        self.text("cp.async ");
        match transfer.form {
            TransferForm::Regions => self.place(transfer.destination).text(", ").place(transfer.source),
            TransferForm::Elements(count) | TransferForm::Bytes(count) => {
                self.text("&").base(transfer.destination).text(", &").base(transfer.source).text(", ").show(count);
                self.text(if transfer.form == TransferForm::Bytes(count) { " bytes" } else { "" })
            }
        };
        self.clause(" take ", transfer.take);
        self.clause(" zero_unless ", transfer.zero_unless);
    }

    fn tile(&mut self, tile: &Tile) {
        self.text(match tile.kind {
            TileKind::Copy => "copy ",
            TileKind::CopyAsync => "copy.async ",
            TileKind::Scan(_) => "scan ",
            TileKind::Reduce(_) => "reduce ",
        });
        self.place(tile.destination).text(", ").place(tile.source);
        if let Some(Operator { left, right, body }) = tile.operator() {
            self.text(" with (").name(left).text(", ").name(right).text(") => ").expr(body);
        }
    }

    fn subscript(&mut self, subscript: &Subscript) {
        self.expr(subscript.start);
        if let Some(len) = subscript.len {
            self.text(" +: ").show(len);
        }
    }

    /// A place without its run.
    fn base(&mut self, place: PlaceId) -> &mut Self {
        let place = &self.pool[place];
        self.text(&self.pool[place.buffer].name).text("[").list(&place.subscripts, Self::subscript).text("]")
    }

    fn place(&mut self, place: PlaceId) -> &mut Self {
        self.base(place);
        if let Some(run) = self.pool[place].run {
            self.text(".").show(run.lane).text("[").subscript(&run.at);
            self.text("]");
        }
        self
    }

    /// Prints `expr` under `parent`, in parentheses unless it binds at least as tightly as `least`.
    fn operand(&mut self, expr: ExprId, parent: Op, least: u8) -> &mut Self {
        let is_bit_level =
            |op| matches!(op, Op::Binary(op) if op.is_bitwise() || matches!(op, Binary::Shl | Binary::Shr));
        let needs_parentheses = match self.pool[expr] {
            Expr::Apply(Op::Cond, _) => true,
            Expr::Apply(Op::Cast(_), _) => CAST < least,
            // Few readers know how the bit operators bind, so those are always spelled out.
            Expr::Apply(op, _) => infix(op).is_some_and(|(_, binding)| {
                let is_unclear = is_bit_level(parent) || (is_bit_level(op) && matches!(parent, Op::Compare(_)));
                binding < least || (op != parent && is_unclear)
            }),
            // `-1` is a literal, and `-(1)` is not.
            Expr::Int(_) | Expr::Float(_) => parent == Op::Neg,
            _ => false,
        };
        if needs_parentheses { self.text("(").exprs(&[expr]).text(")") } else { self.node(expr) }
    }

    fn expr(&mut self, expr: ExprId) {
        self.node(expr);
    }

    fn node(&mut self, expr: ExprId) -> &mut Self {
        match &self.pool[expr] {
            Expr::Int(value) => match self.pool.spellings.get(&expr) {
                Some(spelling) => self.text(spelling),
                None => self.text(itoa::Buffer::new().format(*value)),
            },
            Expr::Float(value) => self.show(Number::Float(*value)),
            Expr::Bool(value) => self.show(value),
            Expr::Name(symbol) => self.name(*symbol),
            Expr::Opaque(Opaque { label, least, most }) => self.show(format_args!("opaque#{label}({least}, {most})")),
            Expr::Builtin(builtin, axis) => self.text(builtin.into()).text(".").text(axis.into()),
            Expr::Apply(op, operands) => deep(|| self.apply(*op, operands)),
            Expr::Access(access, place, values) => deep(|| self.access(*access, *place, values)),
            Expr::Let { .. } => deep(|| {
                let mut rest = expr;
                self.text("(");
                while let Expr::Let { symbol, value, body } = self.pool[rest] {
                    self.binding(symbol, value);
                    self.text("; ");
                    rest = body;
                }
                self.expr(rest);
                self.text(")")
            }),
        }
    }

    fn access(&mut self, access: Access, place: PlaceId, values: &[ExprId]) -> &mut Self {
        match access {
            Access::Load => return self.place(place),
            Access::Atomic(op) => self.text("atomic_").show(op).text("(").place(place).text(", ").exprs(values),
            Access::Aligned(bytes) => self.text("aligned(").place(place).text(", ").show(bytes),
            Access::Misalignment(bytes) => self.text("misalignment(").place(place).text(", ").show(bytes),
        }
        .text(")")
    }

    fn apply(&mut self, op: Op, operands: &[ExprId]) -> &mut Self {
        if let (Some((text, binding)), &[left, right]) = (infix(op), operands) {
            self.operand(left, op, binding + u8::from(matches!(op, Op::Compare(_))));
            return self.text(" ").text(text).text(" ").operand(right, op, binding + 1);
        }
        let is_choice = |&operand: &ExprId| matches!(self.pool[operand], Expr::Apply(Op::Cond, _));
        let is_access = |&operand: &ExprId| matches!(self.pool[operand], Expr::Access(..));
        match (op, operands) {
            (Op::Neg, &[operand]) => self.text("-").operand(operand, op, PREFIX),
            (Op::Not, &[operand]) => self.text("!").operand(operand, op, PREFIX),
            (Op::Cast(to), &[operand]) => self.operand(operand, op, CAST).text(" as ").show(to),
            (Op::Cond, &[condition, then, otherwise]) => {
                self.operand(condition, op, 0).text(" ? ").operand(then, op, 0).text(" : ").exprs(&[otherwise])
            }
            (Op::Bitcast(from, to), _) => self.text("bitcast(").exprs(operands).show(format_args!(", {from}, {to})")),
            (Op::Ldmatrix { count, transposed }, _) => self
                .text(if transposed { "ldmatrix_trans(" } else { "ldmatrix(" })
                .exprs(operands)
                .show(format_args!(", {count})")),
            (Op::Lanes(1), _) => self.text("lane(").exprs(operands).text(")"),
            (Op::Lanes(count), _) => self.text("lanes(").exprs(operands).show(format_args!(", {count})")),
            (Op::Vector, _)
                if operands.iter().any(is_choice) || (operands.len() > 4 && operands.iter().any(is_access)) =>
            {
                self.text("vec(").column(operands.iter().copied(), Self::expr).text(")")
            }
            _ => {
                let name = FUNCTIONS.iter().find(|(_, other)| *other == op).map_or("?", |(name, _)| name);
                self.text(name).text("(").exprs(operands).text(")")
            }
        }
    }
}
