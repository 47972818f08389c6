//! Reads and prints MLIR's generic form as Triton prints it, with one operation on a line.
//!
//! That form is the same in every version, and Triton's bindings show neither attributes nor a way to edit.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::Place;
use crate::ir::{deep, limits};
use crate::ssa::{Block, Id, Op, Ty};
use itertools::Itertools;
use rustc_hash::FxHashMap;

/// What of an operation only has to be printed again.
#[derive(Clone, Default)]
pub struct Spelling {
    /// Both without their brackets.
    pub properties: String,
    pub attributes: String,
    pub location: String,
}

#[derive(Clone, Default)]
pub struct Tables {
    /// By [`Id`]: the type, and an argument's location.
    pub types: Vec<String>,
    locations: FxHashMap<Id, String>,
    /// By [`Op::handle`].
    pub spellings: Vec<Spelling>,
    /// The lines that define `#name`.
    aliases: Vec<String>,
}

/// Cuts at each `separator` that is outside all brackets and strings.
pub fn split(text: &str, separator: char) -> Vec<&str> {
    let (mut parts, mut start, mut depth, mut is_quoted, mut last) = (Vec::new(), 0, 0, false, ' ');
    for (at, c) in text.char_indices() {
        match c {
            // A quote in a string is printed as its code.
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            '(' | '[' | '{' | '<' => depth += 1,
            ')' | ']' | '}' => depth -= 1,
            '>' if last != '-' => depth -= 1,
            _ if c == separator && depth == 0 => parts.push(&text[std::mem::replace(&mut start, at + 1)..at]),
            _ => {}
        }
        last = c;
    }
    parts.into_iter().chain([&text[start..]]).map(str::trim).filter(|part| !part.is_empty()).collect()
}

fn inside<'a>(text: &'a str, open: &str, close: &str) -> Option<&'a str> {
    text.strip_prefix(open)?.strip_suffix(close)
}

fn ints(value: &str) -> Option<Vec<i64>> {
    let int = |text: &str| match text.trim() {
        "true" => Some(1),
        "false" => Some(0),
        number => number.parse().ok(),
    };
    let value = *split(value, ' ').first()?;
    match inside(value, "array<", ">") {
        Some(list) => list.split_once(':').map_or(Some(Vec::new()), |(_, list)| list.split(',').map(int).collect()),
        None => Some(vec![int(inside(value, "dense<", ">").unwrap_or(value))?]),
    }
}

/// The sizes and the element of a type. A scalar has no sizes.
pub fn shape_and_element(ty: &str) -> (Vec<u32>, &str) {
    let (mut shape, Some(mut rest)) = (Vec::new(), inside(ty, "tensor<", ">")) else { return (Vec::new(), ty) };
    while let Some((size, later)) = rest.split_once('x').and_then(|(size, later)| Some((size.parse().ok()?, later))) {
        shape.push(size);
        rest = later;
    }
    (shape, rest)
}

/// `ty` with another element.
pub fn like(ty: &str, element: &str) -> String {
    match shape_and_element(ty).0 {
        shape if shape.is_empty() => element.into(),
        shape => format!("tensor<{}x{element}>", shape.iter().join("x")),
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line}: expected {expected}, found `{found}`")]
pub struct SyntaxError {
    /// From 1.
    pub line: usize,
    pub expected: &'static str,
    /// The start of that line.
    pub found: String,
}

const MAX_QUOTED: usize = 80;

struct Parser<'a> {
    /// Each with its number.
    lines: std::iter::Peekable<std::vec::IntoIter<(usize, &'a str)>>,
    /// The line that is being read, and what has to come next in it.
    line: (usize, &'a str),
    expected: &'static str,
    tables: Tables,
    /// The names in scope, outermost region first.
    scopes: Vec<FxHashMap<String, Id>>,
    /// The first use of each value that has not been defined yet.
    undefined: BTreeMap<Id, (usize, &'a str)>,
}

pub fn parse(text: &str) -> Result<(Op, Tables), SyntaxError> {
    let lines = (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty());
    let (aliases, lines): (Vec<_>, Vec<_>) = lines.partition(|(_, line)| line.starts_with('#'));
    let tables = Tables { aliases: aliases.into_iter().map(|(_, line)| line.into()).collect(), ..Tables::default() };
    let (lines, scopes) = (lines.into_iter().peekable(), vec![FxHashMap::default()]);
    let mut parser = Parser { lines, line: (1, ""), expected: "", tables, scopes, undefined: BTreeMap::new() };
    match parser.module() {
        Some(module) => Ok((module, parser.tables)),
        None => {
            let (line, text) = parser.line;
            Err(SyntaxError { line, expected: parser.expected, found: text.chars().take(MAX_QUOTED).collect() })
        }
    }
}

/// The module as tileguard would hand it back with no change.
pub fn reprint(text: &str) -> Result<String, SyntaxError> {
    parse(text).map(|(module, tables)| tables.print(&module))
}

/// Each method gives `None` where the text is not as `expected` says.
impl<'a> Parser<'a> {
    fn module(&mut self) -> Option<Op> {
        let module = self.op()?;
        (self.line, self.expected) = match (self.lines.next(), self.undefined.first_key_value()) {
            (Some(extra), _) => (extra, "the end of the text"),
            (None, Some((_, &first_use))) => (first_use, "operands that are defined"),
            (None, None) => return Some(module),
        };
        None
    }

    fn next_line(&mut self, expected: &'static str) -> Option<&'a str> {
        let next = self.lines.next();
        (self.line, self.expected) = (next.unwrap_or((self.line.0, "the end of the text")), expected);
        Some(next?.1)
    }

    /// A value may be used in a block that is printed before the one that defines it.
    fn id(&mut self, name: &str, ty: Option<&str>) -> Id {
        let known = self.scopes.iter().find_map(|scope| scope.get(name).copied());
        let id = known.unwrap_or_else(|| {
            let scope = if ty.is_some() { self.scopes.len() - 1 } else { 2.min(self.scopes.len() - 1) };
            *self.scopes[scope].entry(name.into()).or_insert(self.tables.value(String::new()))
        });
        match ty {
            Some(ty) => {
                self.tables.types[id] = ty.into();
                self.undefined.remove(&id);
            }
            None if known.is_none() => _ = self.undefined.insert(id, self.line),
            None => {}
        }
        id
    }

    fn op(&mut self) -> Option<Op> {
        let line = self.next_line("an operation in the generic form")?;
        let (results, line) = line.split_once('"')?;
        let (name, line) = line.split_once("\"(")?;
        let (operands, line) = line.split_once(')')?;
        let (successors, line) = line.strip_prefix('[').and_then(|line| line.split_once(']')).unwrap_or(("", line));
        let mut op = Op { name: name.into(), ..Op::default() };
        op.operands = split(operands, ',').into_iter().map(|name| self.id(name, None)).collect();
        op.successors =
            split(successors, ',').into_iter().map(|it| it.strip_prefix("^bb")?.parse().ok()).collect::<Option<_>>()?;
        let mut rest = line.to_owned();
        if let Some(head) = line.strip_suffix("({") {
            let tail = loop {
                op.regions.push(deep(|| self.region())?);
                if let Some(tail) = self.next_line("the end of a region")?.strip_prefix("})") {
                    break tail;
                }
            };
            rest = format!("{head}{tail}");
        }
        self.expected = "attributes, a `:` and a type";
        let (words, mut spelling) = (split(&rest, ' '), Spelling::default());
        let colon = words.iter().position(|&word| word == ":")?;
        for word in &words[..colon] {
            match inside(word, "<{", "}>") {
                Some(properties) => spelling.properties = properties.into(),
                None => spelling.attributes = inside(word, "{", "}")?.into(),
            }
        }
        spelling.location = words.get(colon + 4).copied().unwrap_or_default().into();
        for entry in split(&spelling.properties, ',') {
            let (name, values) =
                entry.split_once(" = ").map_or((entry, Some(Vec::new())), |(name, value)| (name, ints(value)));
            op.attributes.extend(values.map(|values| (name.into(), values)));
        }
        let types = words.get(colon + 3)?;
        let types = split(inside(types, "(", ")").unwrap_or(types), ',');
        let names =
            split(results.trim_end_matches([' ', '=']), ',').into_iter().flat_map(|name| match name.split_once(':') {
                Some((name, count)) => {
                    (0..count.parse().unwrap_or(0).min(types.len())).map(|at| format!("{name}#{at}")).collect()
                }
                None => vec![name.to_owned()],
            });
        let names = names.collect_vec();
        self.expected = "a type for each result";
        (names.len() == types.len()).then_some(())?;
        op.results = names.into_iter().zip(types).map(|(name, ty)| self.id(&name, Some(ty))).collect();
        op.handle = self.tables.spellings.len();
        self.tables.spellings.push(spelling);
        Some(op)
    }

    /// Blocks are numbered in the order that they are printed in.
    fn region(&mut self) -> Option<Vec<Block>> {
        let mut blocks: Vec<Block> = Vec::new();
        self.scopes.push(FxHashMap::default());
        self.expected = "regions that nest less deeply";
        (self.scopes.len() as u64 <= limits::NESTING).then_some(())?;
        while self.lines.peek().is_some_and(|(_, line)| !line.starts_with('}')) {
            let is_label = self.lines.peek()?.1.starts_with('^');
            let label = if is_label { self.next_line("a label and its arguments") } else { None };
            blocks.extend((label.is_some() || blocks.is_empty()).then(Block::default));
            let Some(label) = label else {
                let op = self.op()?;
                blocks.last_mut()?.ops.push(op);
                continue;
            };
            let list = split(label, ':')[0].split_once('(').map_or(Some(""), |(_, list)| list.strip_suffix(')'))?;
            for argument in split(list, ',') {
                let words = split(argument, ' ');
                let id = self.id(words[0].strip_suffix(':')?, Some(words.get(1)?));
                self.tables.locations.extend(words.get(2).map(|&location| (id, location.into())));
                blocks.last_mut()?.arguments.push(id);
            }
        }
        self.scopes.pop();
        Some(blocks)
    }
}

impl Tables {
    pub fn value(&mut self, ty: String) -> Id {
        self.types.push(ty);
        self.types.len() - 1
    }

    /// A new operation at the place in the source of the one with the handle `at`.
    pub fn op(&mut self, at: usize, name: &str, operands: &[Id], ty: Option<String>, properties: String) -> Op {
        let attributes = split(&properties, ',').into_iter().filter_map(|entry| {
            let (name, value) = entry.split_once(" = ")?;
            Some((name.into(), ints(value)?))
        });
        let (attributes, results) = (attributes.collect(), Vec::from_iter(ty.map(|ty| self.value(ty))));
        self.spellings.push(Spelling {
            properties,
            attributes: String::new(),
            location: self.spellings[at].location.clone(),
        });
        Op {
            handle: self.spellings.len() - 1,
            name: name.into(),
            operands: operands.into(),
            results,
            attributes,
            ..Op::default()
        }
    }

    pub fn property(&self, op: &Op, name: &str) -> Option<&str> {
        split(&self.spellings[op.handle].properties, ',')
            .into_iter()
            .find_map(|it| it.strip_prefix(name)?.strip_prefix(" = "))
    }

    pub fn set_property(&mut self, op: &Op, name: &str, value: &str) {
        let properties = &mut self.spellings[op.handle].properties;
        let others = split(properties, ',').into_iter().filter(|entry| entry.split(' ').next() != Some(name));
        *properties = others.map(|entry| format!("{entry}, ")).join("") + &format!("{name} = {value}");
    }

    pub fn integer_types(&self) -> Vec<Ty> {
        let describe = |ty: &String| Ty { bits: integer_bits(ty), shape: shape_and_element(ty).0 };
        self.types.iter().map(describe).collect()
    }

    /// The file and the line of an operation. In a function that was inlined, that is its own line.
    pub fn place(&self, handle: usize) -> Place {
        let mut location = &self.spellings[handle].location[..];
        while let Some(start) = location.find("#loc").filter(|_| !location.contains("\":")) {
            let alias = location[start..].split([')', ' ', ',', ']']).next()?;
            location = self.aliases.iter().find_map(|line| line.strip_prefix(alias)?.strip_prefix(" = "))?;
        }
        let (before, after) = location.rsplit_once("\":")?;
        Some((unescape(before.rsplit_once('"')?.1).into(), after.split(':').next()?.parse().ok()?))
    }

    pub fn print(&self, module: &Op) -> String {
        let mut text = self.aliases.iter().map(|line| format!("{line}\n")).collect();
        self.print_op(module, &mut text).map(|()| text).unwrap_or_default()
    }

    fn print_op(&self, op: &Op, text: &mut String) -> std::fmt::Result {
        let names = |ids: &[Id]| ids.iter().map(|id| format!("%{id}")).join(", ");
        let types = |ids: &[Id]| ids.iter().map(|&id| &self.types[id]).join(", ");
        let around = |open: &str, list: &str, close: &str| {
            if list.is_empty() { String::new() } else { format!("{open}{list}{close}") }
        };
        let Spelling { properties, attributes, location } = &self.spellings[op.handle];
        let successors = around("[", &op.successors.iter().map(|at| format!("^bb{at}")).join(", "), "]");
        write!(text, "{}\"{}\"({}){successors}", around("", &names(&op.results), " = "), op.name, names(&op.operands))?;
        *text += &around(" <{", properties, "}>");
        for (at, region) in op.regions.iter().enumerate() {
            *text += if at == 0 { " ({\n" } else { "}, {\n" };
            for (at, block) in region.iter().enumerate() {
                let argument =
                    |&id: &Id| format!("%{id}: {} {}", self.types[id], self.locations.get(&id).map_or("", |it| it));
                writeln!(text, "^bb{at}({}):", block.arguments.iter().map(argument).join(", "))?;
                block.ops.iter().try_for_each(|op| deep(|| self.print_op(op, text)))?;
            }
        }
        *text += if op.regions.is_empty() { "" } else { "})" };
        writeln!(
            text,
            "{} : ({}) -> ({}) {location}",
            around(" {", attributes, "}"),
            types(&op.operands),
            types(&op.results)
        )
    }
}

/// MLIR prints each byte that is not plain ASCII as `\` and two hex digits.
fn unescape(text: &str) -> String {
    let (mut bytes, mut rest) = (Vec::new(), text);
    while let Some((plain, escaped)) = rest.split_once('\\') {
        let code = escaped.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok());
        bytes.extend(plain.bytes().chain([code.unwrap_or(b'\\')]));
        rest = escaped.get(if code.is_some() { 2 } else { 1 }..).unwrap_or_default();
    }
    String::from_utf8_lossy(&bytes).into_owned() + rest
}

pub fn is_pointer(ty: &str) -> bool {
    shape_and_element(ty).1.starts_with("!tt.ptr<")
}

/// Of an integer or a float that `ty` points to.
pub fn pointee_bytes(ty: &str) -> Option<i64> {
    let pointee = shape_and_element(ty).1.strip_prefix("!tt.ptr<")?.split([',', '>']).next()?;
    let digits = pointee.trim_start_matches('b').strip_prefix(['i', 'f'])?.split('E').next()?;
    Some((digits.parse::<i64>().ok()? + 7) / 8)
}

/// Of an integer, or of the lanes of a tensor of them.
pub fn integer_bits(ty: &str) -> Option<u32> {
    shape_and_element(ty).1.strip_prefix('i')?.parse().ok().filter(|&bits| bits <= 64)
}
