//! Random kernels with no races, full of accesses that are inside, outside, straddling and misaligned.

use std::fmt::Write;

use fastrand::Rng;
use itertools::Itertools;
use tileguard::ir::{Arguments, Kernel, Scalar};

use crate::support;

const TYPES: [Scalar; 14] = {
    use Scalar::*;
    [I4, U4, I8, U8, I16, U16, I32, U32, I64, F8E4M3, F16, F16, F32, F64]
};
/// Each thread records what it reads in a row of `Log` of this length.
const LOG: usize = 96;
const EXTREMES: [i64; 8] =
    [i64::MIN, i64::MIN + 1, -(1 << 62), -(1 << 31) - 1, 1 << 31, 1 << 61, 1 << 62, i64::MAX - 2];

#[derive(Clone)]
struct Buffer {
    name: String,
    element: Scalar,
    rank: usize,
    is_global: bool,
    is_shared: bool,
    is_writable: bool,
    is_view: bool,
}

pub struct Generator {
    pub random: Rng,
    /// With one thread, anything may be written.
    is_alone: bool,
    /// Whether all lanes of a warp are here.
    is_uniform: bool,
    buffers: Vec<Buffer>,
    ints: Vec<String>,
    vars: Vec<String>,
    names: usize,
    logged: usize,
    text: String,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let ints = ["n", "m", "n", "m", "w"].map(String::from).into();
        Self {
            is_alone: random.u8(..4) > 0,
            random,
            is_uniform: true,
            buffers: vec![],
            ints,
            vars: vec![],
            names: 0,
            logged: 0,
            text: String::new(),
        }
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    fn chance(&mut self, percent: u8) -> bool {
        self.random.u8(..100) < percent
    }

    fn fresh(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    fn line(&mut self, text: impl AsRef<str>) {
        writeln!(self.text, "{}", text.as_ref()).unwrap();
    }

    fn int(&mut self, depth: u32) -> String {
        if depth == 0 || self.chance(25) {
            return match self.random.u8(..40) {
                0 => self.pick(&EXTREMES).to_string(),
                1..16 => self.random.i64(-1..10).to_string(),
                _ => self.pick(&[&self.ints[..], &self.vars[..]].concat()),
            };
        }
        let (a, b) = (self.int(depth - 1), self.int(depth - 1));
        let small = self.pick(&[2, 2, 3, 4, 4, 7, 8, 16]);
        match self.random.u8(..34) {
            0..4 => format!("({a} {} {b})", self.pick(&["+", "+", "-"])),
            4..7 => format!("({a} * {small})"),
            7..11 => format!("({a} {} {small})", self.pick(&["%", "%", "/", "&", "^"])),
            11..14 => format!("({a} {} {b})", self.pick(&["*", "/", "%", "&", "|", "^", "<<", ">>"])),
            14..17 => format!("{}({a}, {b})", self.pick(&["min", "max", "min", "max", "cdiv", "tdiv", "tmod"])),
            17 => format!("({a} as {})", self.pick(&["u4", "i8", "u8", "i32", "u32"])),
            18 => format!("{}({a})", self.pick(&["abs", "-", "!"])),
            19 => format!("({} ? {a} : {b})", self.test(depth - 1)),
            20 => format!("select({}, {a}, {b})", self.test(depth - 1)),
            21 if self.is_alone => format!("(atomic_add(Count[{a} % 3], 1) % 8)"),
            23 => self.pick(&[
                format!("(({a} as f32 * 0.5) as i32)"),
                format!("lane(vec({a}, {b}), 1)"),
                format!("bitcast({a}, u8, i8)"),
            ]),
            24 => format!("({a} {} {} * 4)", self.pick(&["+", "-"]), self.pick(&EXTREMES)),
            22 => format!("exact({a} * {b} + {small})"),
            // `Slots` has no fill, so its elements may be absent. One before its start has to have a loaded index.
            25 | 26 => format!("Slots[{a} & 15]"),
            27 => format!("Slots[Index[{a}]]"),
            28 => format!("lane(Slots[{a} & 15 +: 4] + 1, {b})"),
            29 => self.pick(&[
                format!("(lane(bitcast(Slots[{a} & 15 +: 4], i8, u16), {b}) % 9)"),
                format!("lane(select(Index[{a} +: 2] > 3, Slots[{b} & 15 +: 2], 1), 1)"),
                format!("(let held = Slots[{a} & 15]; held + {b} * held)"),
            ]),
            _ => format!("Index[{a}]"),
        }
    }

    fn test(&mut self, depth: u32) -> String {
        if depth > 0 && self.chance(30) {
            return format!("({} {} {})", self.test(depth - 1), self.pick(&["&&", "&&", "||"]), self.test(depth - 1));
        }
        format!(
            "({} {} {})",
            self.int(depth),
            self.pick(&["<", "<", "<=", ">=", ">", "==", "!="]),
            self.int(depth.min(1))
        )
    }

    fn index(&mut self) -> String {
        match self.random.u8(..10) {
            0..2 => self.pick(&[0, 0, 1, 2, 4, 8]).to_string(),
            2..5 => format!("{} % 3 * {}", self.int(1), self.pick(&[1, 2, 4, 8])),
            _ => self.int(2),
        }
    }

    fn lanes(&mut self) -> u32 {
        self.pick(&[1, 2, 2, 3, 4, 4, 4, 6, 8, 8, 8, 16, 19])
    }

    fn place(&mut self, buffer: &Buffer, lanes: Option<u32>) -> String {
        let sliced = if self.chance(85) { buffer.rank - 1 } else { 0 };
        let is_run = lanes.is_some() && self.chance(6);
        let subscript = |axis| {
            self.index()
                + &lanes.filter(|_| axis == sliced && !is_run).map_or(String::new(), |lanes| format!(" +: {lanes}"))
        };
        let base = format!("{}[{}]", buffer.name, (0..buffer.rank).map(subscript).join(", "));
        if is_run { format!("{base}.{}[{} % 9 - 3 +: {}]", buffer.element, self.int(1), lanes.unwrap()) } else { base }
    }

    fn buffer(&mut self, is_wanted: impl Fn(&Buffer) -> bool) -> Option<Buffer> {
        let choices = self.buffers.iter().filter(|buffer| is_wanted(buffer)).cloned().collect_vec();
        (!choices.is_empty()).then(|| self.pick(&choices))
    }

    fn fill(&mut self, element: Scalar) -> String {
        match self.chance(35) {
            false => String::new(),
            true if element.is_float() => format!(" fill({})", self.pick(&["3.0", "-0.0", "nan", "-inf", "0.0"])),
            true => format!(" fill({})", self.pick(&[-1, 5, 7, 0])),
        }
    }

    fn param(&mut self, name: &str, is_writable: bool) -> String {
        let (element, rank) = (self.pick(&TYPES), self.pick(&[1, 1, 2, 2, 3]));
        let dims = (0..rank)
            .map(|axis| {
                self.pick(if axis + 1 < rank {
                    &["m", "2", "3", "n % 4"]
                } else {
                    &["n", "n", "n * 4", "n + m", "9", "16", "32"]
                })
            })
            .join(", ");
        let strides = (0..rank)
            .map(|axis| {
                self.pick(if axis + 1 < rank { &["n", "16", "32", "0", "m * 8"] } else { &["1", "1", "1", "2", "m"] })
            })
            .join(", ");
        let strides = if self.chance(25) { format!(" strides({strides})") } else { String::new() };
        let align = self.pick(&["", " align(4)", " align(8)", " align(16)", " align(16)", " align(16)"]);
        self.buffers.push(Buffer {
            name: name.into(),
            element,
            rank,
            is_global: true,
            is_shared: false,
            is_writable,
            is_view: false,
        });
        let promise = if !is_writable && self.chance(50) { " readonly" } else { "" };
        format!("{name}: {element}[{dims}]{strides}{align}{}{promise}", self.fill(element))
    }

    /// Declares a buffer and writes all of it. Returns the statement that copies it to a row of `Dump`.
    fn scratch(&mut self, space: &str, row: usize) -> String {
        let (name, element, rank) = (self.fresh("S"), self.pick(&TYPES), self.pick(&[1, 2]));
        let (rows, columns) = (if rank == 1 { 1 } else { self.pick(&[2, 3]) }, self.pick(&[4, 8, 9, 16]));
        let dims = if rank == 1 { format!("{columns}") } else { format!("{rows}, {columns}") };
        let (fill, raw) = (self.fill(element), Scalar::raw(element.bits()));
        let swizzle = if space == "shared" && self.chance(20) { " swizzle(32)" } else { "" };
        self.line(format!("{space} {name}: {element}[{dims}]{fill}{swizzle};"));
        self.line(format!("view {name}_bits: {raw}[{}] = {name};", rows * columns));
        self.line(format!("for i in 0..{} {{ {name}_bits[i] = i * 37 + 11; }}", rows * columns));
        self.buffers.push(Buffer {
            name: name.clone(),
            element,
            rank,
            is_global: false,
            is_shared: space == "shared",
            is_writable: true,
            is_view: false,
        });
        format!("for i in 0..{} {{ Dump[id, {row}, i] = {name}_bits[i]; }}", rows * columns)
    }

    fn view(&mut self) {
        let parent = self.buffer(|_| true).unwrap();
        let (name, rank) = (self.fresh("V"), self.pick(&[1, 1, 2]));
        let element = if self.chance(50) { parent.element } else { self.pick(&TYPES) };
        let size =
            |this: &mut Self, usual: &[i64]| if this.chance(60) { this.pick(usual).to_string() } else { this.int(2) };
        let dims = (0..rank).map(|_| size(self, &[3, 8, 16, 40])).join(", ");
        let strides = if self.chance(25) {
            format!(" strides({})", (0..rank).map(|_| size(self, &[0, 1, 1, 4])).join(", "))
        } else {
            String::new()
        };
        let (fill, offset) = (
            self.fill(element),
            if self.chance(70) { format!(" + {}", size(self, &[-2, 1, 2, 4])) } else { String::new() },
        );
        self.line(format!("view {name}: {element}[{dims}]{strides}{fill} = {}{offset};", parent.name));
        self.buffers.push(Buffer { name, element, rank, is_view: true, ..parent });
    }

    /// Mixes the bits of a value into the log, so that every round of a loop counts.
    fn record(&mut self, value: &str, element: Scalar, lanes: u32) {
        let name = self.fresh("v");
        self.line(format!(
            "let {name} = {};",
            if element.is_float() {
                format!("bitcast({value}, {element}, {})", Scalar::raw(element.bits()))
            } else {
                value.into()
            }
        ));
        let slot = format!("Log[id, {} + at]", self.logged % (LOG - 20));
        self.line(format!("for at in 0..{lanes} {{ {slot} = {slot} * 31 + lane({name}, at) + 1; }}"));
        self.logged += lanes as usize;
    }

    fn value(&mut self, element: Scalar, lanes: Option<u32>) -> String {
        match self.buffer(|buffer| buffer.element == element).filter(|_| self.chance(60)) {
            Some(source) => self.place(&source, lanes),
            None if element.is_float() && self.chance(30) => "1.5".into(),
            None => format!("{} as {element}", self.int(2)),
        }
    }

    fn transfer(&mut self) {
        let (Some(to), Some(from)) = (self.buffer(|it| it.is_shared), self.buffer(|it| it.is_global)) else { return };
        let bits = if self.chance(75) {
            self.pick(&[32, 64, 128, 128])
        } else {
            self.pick(&[8, 16, 48, 96, 192, 256, 320, 0, 832])
        };
        let widest = to.element.bits().max(from.element.bits());
        let operands = match self.random.u8(..4) {
            0 | 1 => {
                let [a, b] = [&to, &from].map(|buffer| {
                    self.place(buffer, Some(u32::next_multiple_of(bits.max(8), widest) / buffer.element.bits()))
                });
                format!("{a}, {b}")
            }
            form => {
                let count = if form == 2 || bits == 0 {
                    format!("{} bytes", bits / 8)
                } else {
                    bits.div_ceil(from.element.bits()).to_string()
                };
                format!("&{}, &{}, {count}", self.place(&to, None), self.place(&from, None))
            }
        };
        let take = if self.chance(8) { format!(" take {}", self.int(1)) } else { String::new() };
        let live = if self.chance(25) { format!(" zero_unless {}", self.test(1)) } else { String::new() };
        self.line(format!("cp.async {operands}{take}{live}; cp.commit; cp.wait 0;"));
    }

    fn atomic(&mut self) {
        if !self.is_alone {
            let (at, value) = (self.index(), self.int(1));
            return self.line(format!("atomic_add(Count[{at}], {value});"));
        }
        let Some(buffer) = self.buffer(|it| it.is_writable && !it.is_view && !it.element.is_float()) else { return };
        let lanes = self.chance(25).then(|| self.lanes());
        let op = self.pick(&["add", "add", "min", "max", "and", "or", "xor", "exchange", "cas"]);
        let (place, values) = (
            self.place(&buffer, lanes),
            (0..1 + usize::from(op == "cas")).map(|_| self.value(buffer.element, lanes)).join(", "),
        );
        let call = format!("atomic_{op}({place}, {values})");
        if self.chance(50) { self.line(call + ";") } else { self.record(&call, buffer.element, lanes.unwrap_or(1)) }
    }

    fn block(&mut self, depth: u32, head: String, counter: Option<String>, tail: &str) {
        let outer =
            (self.buffers.len(), self.ints.len(), self.vars.len(), std::mem::replace(&mut self.is_uniform, false));
        self.ints.extend(counter.iter().cycle().take(3).cloned());
        self.line(head + " {");
        (0..self.random.u8(1..4)).for_each(|_| self.statement(depth - 1));
        self.line(format!("{tail} }}"));
        self.buffers.truncate(outer.0);
        self.ints.truncate(outer.1);
        self.vars.truncate(outer.2);
        self.is_uniform = outer.3;
    }

    fn statement(&mut self, depth: u32) {
        match self.random.u8(..if depth == 0 { 21 } else { 29 }) {
            0..4 => {
                let (buffer, lanes) = (self.buffer(|_| true).unwrap(), self.chance(60).then(|| self.lanes()));
                let place = self.place(&buffer, lanes);
                self.record(&place, buffer.element, lanes.unwrap_or(1));
            }
            4..8 => {
                let (buffer, lanes) =
                    (self.buffer(|it| it.is_writable).unwrap(), self.chance(60).then(|| self.lanes()));
                let (place, value) = (self.place(&buffer, lanes), self.value(buffer.element, lanes));
                self.line(format!("{place} = {value};"));
            }
            8..12 if self.is_alone => self.transfer(),
            8..10 => {
                // A lane may always ask itself, and with the whole warp here it may ask any other.
                let (value, lane) = (self.int(2), if self.is_uniform { self.int(1) } else { "thread.x".into() });
                let (other, votes, test) = (self.fresh("t"), self.fresh("t"), self.test(1));
                self.line(format!("let {other} = shuffle({value}, {lane}); let {votes} = ballot({test});"));
                self.record(&format!("{other} ^ {votes}"), Scalar::I64, 1);
                self.ints.push(other);
            }
            10..13 => self.atomic(),
            13..15 => self.view(),
            15..19 => {
                let is_var = self.chance(50);
                // Reusing a name hides it from the guards that need it.
                let (name, value) =
                    (if !is_var && self.chance(10) { "n".into() } else { self.fresh("x") }, self.int(2));
                self.line(format!("{} {name} = {value};", if is_var { "var" } else { "let" }));
                self.record(&name, Scalar::I64, 1);
                if is_var { self.vars.push(name) } else { self.ints.push(name) }
            }
            19..21 if !self.vars.is_empty() => {
                let var = self.pick(&self.vars.clone());
                if self.chance(20) {
                    // A test between two `var`s is what invariants are guessed from.
                    let (other, mask) = (self.pick(&self.vars.clone()), self.pick(&[3, 7]));
                    self.line(format!("if {var} > ({other} & {mask}) {{ let seen = Index[-1]; }}"));
                }
                let value =
                    if self.chance(60) { format!("{var} + {}", self.pick(&[1, 1, 2, 4, -1])) } else { self.int(2) };
                self.line(format!("{var} = {value};"));
            }
            19..21 => {}
            21..24 => {
                let (test, leaves) = (self.test(2), self.chance(10));
                let was_uniform = self.is_uniform;
                self.block(depth, format!("if {test}"), None, if leaves { "return;" } else { "" });
                if self.chance(40) {
                    self.block(depth, "else".into(), None, "");
                }
                self.is_uniform = was_uniform;
            }
            24..28 => {
                let (counter, start) =
                    (self.fresh("i"), if self.chance(60) { "0".into() } else { format!("{} % 5", self.int(1)) });
                let end = if self.chance(50) {
                    self.pick(&["3", "5", "min(n, 9)", "m % 7"]).to_owned()
                } else {
                    format!("min({}, 7)", self.int(1))
                };
                let step = if self.chance(30) { format!(" step {}", self.int(0)) } else { String::new() };
                self.block(depth, format!("for {counter} in {start}..{end}{step}"), Some(counter), "");
            }
            _ => {
                let (counter, test) = (self.fresh("c"), self.test(1));
                self.line(format!("var {counter} = 0;"));
                self.block(
                    depth,
                    format!("while {counter} < 4 && {test}"),
                    Some(counter.clone()),
                    &format!("{counter} = {counter} + 1;"),
                );
            }
        }
        self.is_uniform &= !self.text.contains("return;");
    }

    pub fn source(&mut self) -> String {
        let params = [self.param("A", false), self.param("B", self.is_alone)].join(", ");
        let (blocks, threads) = if self.is_alone { (1, 1) } else { (2, 32) };
        let requires =
            self.pick(&["", "", " requires n % 4 == 0", " requires n >= 8 && m >= 2", " requires w >= 0 && w < n"]);
        let total = blocks * threads;
        let results = format!("Count: i32[2], Log: i64[{total}, {LOG}], Dump: i64[{total}, 3, 48]");
        self.line(format!("kernel k(n: i32, m: u8, w: i64, Index: i8[n] fill(2), Slots: i8[n], {params}, {results}) grid({blocks}) block({threads}){requires} {{"));
        self.line("let id = block.x * block_dim.x + thread.x;");
        self.ints.extend(["id", "thread.x"].map(String::from).into_iter().filter(|_| threads > 1));
        let spaces: &[&str] = if self.is_alone { &["local", "shared", "shared"] } else { &["local"] };
        let dumps = spaces.iter().enumerate().map(|(row, space)| self.scratch(space, row)).join("\n");
        (0..self.random.u8(3..9)).for_each(|_| self.statement(2));
        self.line(dumps + "}");
        std::mem::take(&mut self.text)
    }

    /// `None` if the launch that was drawn breaks the contract.
    pub fn launch(&mut self, kernel: &Kernel) -> Option<Arguments> {
        let n = if self.chance(50) { self.random.i64(0..6) * 4 } else { self.random.i64(0..20) };
        let w = if self.chance(25) { self.pick(&EXTREMES) } else { self.random.i64(-3..12) };
        support::arguments(kernel, &[n, self.random.i64(0..6), w], |buffer, _| match &*buffer.name {
            "Index" | "Slots" => self.random.i64(-2..12),
            _ => self.random.i64(..),
        })
    }
}
