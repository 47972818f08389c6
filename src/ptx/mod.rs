//! Emits PTX for sm_80 and later.

mod address;
mod atomics;
mod exprs;
mod floats;
mod ints;
mod matrix;
mod memory;
mod stmts;
mod target;
mod values;
mod writer;

use std::fmt::Write;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
pub use target::Arch;
use target::Version;
use tileguard_ir::*;
use tileguard_passes::access::analyze;
use tileguard_passes::analysis::Analysis;
use tileguard_passes::{Options, Proved, legalize, lower_tiles};
use values::Value;
use writer::{Class, Operand, Writer};

/// More shared memory than this has to be asked for at launch.
const STATIC_SHARED_BYTES: u64 = 48 << 10;

/// More bytes of parameters than this need PTX 8.1.
const SMALL_PARAMETER_BYTES: u64 = 4 << 10;

/// One kernel in PTX, and what a launcher has to know of it.
#[derive(Clone, Debug)]
pub struct Entry {
    /// The kernel's name, unless PTX cannot spell that.
    pub name: String,
    pub dynamic_shared_bytes: u32,
    /// The name of its [`Arch`], or `sm_90a` for a kernel that keeps a `wgmma`.
    pub target: &'static str,
    arch: Arch,
    version: Version,
    code: String,
}

/// A PTX file that holds `entries`, for the latest of their targets.
pub fn module(entries: &[Entry]) -> String {
    let target = entries.iter().max_by_key(|entry| (entry.arch, entry.target)).map_or("sm_80", |entry| entry.target);
    let (major, minor) = entries.iter().map(|entry| entry.version).max().unwrap_or(Arch::default().version());
    let mut text = format!(".version {major}.{minor}\n.target {target}\n.address_size 64\n");
    if entries.iter().any(|entry| entry.dynamic_shared_bytes > 0) {
        text += "\n.extern .shared .align 1024 .b8 $dynamic[];\n";
    }
    entries.iter().fold(text, |text, entry| text + "\n" + &entry.code)
}

pub fn emit(kernel: &Proved, arch: Arch) -> Result<Entry> {
    match lower_tiles(kernel, arch.has_wgmma())? {
        Some(lowered) => emit_threads(&legalize(&lowered, Options::default())?.kernel, arch),
        None => emit_threads(kernel, arch),
    }
}

/// Emits a kernel as it is written, with whatever illegal accesses it has. For baselines and for demonstrations.
pub fn emit_unproved(kernel: &Kernel, arch: Arch) -> Result<Entry> {
    emit_threads(lower_tiles(kernel, arch.has_wgmma())?.as_ref().unwrap_or(kernel), arch)
}

fn emit_threads(kernel: &Kernel, arch: Arch) -> Result<Entry> {
    let (mut analysis, uniformity) = (analyze(kernel), Uniformity::of(kernel));
    let (mut in_memory, mut assignments) = (FxHashSet::default(), FxHashMap::<_, Vec<_>>::default());
    each_stmt(kernel.body(), |stmt| {
        if let StmtKind::Assign(var, value) = stmt.kind {
            assignments.entry(var).or_default().push(value);
        }
    });
    loop {
        let mut emitter = Emitter {
            kernel,
            analysis: &mut analysis,
            uniformity: &uniformity,
            assignments: &assignments,
            w: Writer::default(),
            symbols: vec![None; kernel.symbols.len()],
            buffers: vec![None; kernel.buffers.len()],
            in_memory: in_memory.clone(),
            mask: Operand::Imm(-1),
            predicate: None,
            sums: FxHashMap::default(),
            is_narrow: vec![None; kernel.exprs.len()],
            has_wgmma: any_stmt(kernel.body(), &mut |stmt| matches!(stmt.kind, StmtKind::Wgmma(_))),
        };
        let entry = emitter.entry(arch)?;
        // A local array is first tried in registers, and moves to memory once an index of it is not a constant.
        if emitter.in_memory.len() == in_memory.len() {
            return Ok(entry);
        }
        in_memory = emitter.in_memory;
    }
}

struct Emitter<'a, 'k> {
    kernel: &'k Kernel,
    analysis: &'a mut Analysis<'k>,
    uniformity: &'a Uniformity<'k>,
    /// The values that each `var` is given after its first.
    assignments: &'a FxHashMap<SymbolId, Vec<ExprId>>,
    w: Writer,
    symbols: Vec<Option<Value>>,
    buffers: Vec<Option<address::Geometry>>,
    /// The local arrays that cannot be in registers.
    in_memory: FxHashSet<BufferId>,
    /// The lanes of the warp that run the current code.
    mask: Operand,
    /// If set, loads happen only where it is true.
    predicate: Option<Operand>,
    /// By expression: whether it is proved to fit in 32 bits.
    is_narrow: Vec<Option<bool>>,
    has_wgmma: bool,
    /// The registers that hold another register plus a literal.
    sums: FxHashMap<Operand, (Operand, i64)>,
}

/// ptxas gives such names to the routines and tables that it adds.
const RESERVED_PREFIXES: [&str; 4] = ["__cuda", "__nv", "__tcgen", "__U"];

/// A name that PTX accepts. No name of the IR holds a `$`, so two names never become one.
fn entry_name(name: &str) -> String {
    let plain: String =
        name.chars().map(|c| if c.is_ascii() { c.to_string() } else { format!("_${:x}$", u32::from(c)) }).collect();
    let is_reserved = matches!(name, "_" | "A7" | "WARP_SZ" | "function_name" | "inlined_at")
        || RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    if is_reserved { plain + "$" } else { plain }
}

impl Emitter<'_, '_> {
    fn entry(&mut self, arch: Arch) -> Result<Entry> {
        let (kernel, header) = (self.kernel, self.kernel.header());
        let (mut params, mut param_bytes) = (Vec::new(), 0u64);
        for (at, param) in header.params.iter().enumerate() {
            if let Param::Scalar(symbol, scalar) = *param {
                let ty = format!("{}{}", if scalar.is_signed() { 's' } else { 'u' }, scalar.bits().max(8));
                let raw = self.w.op(Class::holding(scalar), format_args!("ld.param.{ty}"), &[Operand::Param(at)]);
                self.symbols[symbol.index()] = Some(Value::one(self.extract(raw, 0, scalar)));
            }
            let bits = if let Param::Scalar(_, scalar) = param { scalar.bits().max(8) } else { 64 };
            params.push(format!("\n  .param .u{bits} {}", Operand::Param(at)));
            param_bytes = param_bytes.next_multiple_of((bits / 8).into()) + u64::from(bits / 8);
        }
        Error::check_limit(header.span, "the size of the parameters, in bytes,", param_bytes, limits::PARAMETER_BYTES)?;
        for (at, param) in header.params.iter().enumerate() {
            if let Param::Buffer(buffer) = *param {
                let generic = self.w.op(Class::B64, "ld.param.u64", &[Operand::Param(at)]);
                let base = self.w.op(Class::B64, "cvta.to.global.u64", &[generic]);
                self.place_buffer(buffer, address::Home::Memory(base))?;
            }
        }
        let (declarations, dynamic_shared_bytes) = self.allocate(arch)?;
        let threads = header.threads();
        self.mask = self.whole_warp(threads);
        self.block(kernel.body())?;
        let (name, mut code) = (entry_name(kernel.name()), String::new());
        if dynamic_shared_bytes > 0 {
            _ = writeln!(code, "// Launch with {dynamic_shared_bytes} bytes of dynamic shared memory.");
        }
        let (params, block) = (params.join(","), header.block_dim().iter().join(", "));
        _ = writeln!(code, ".visible .entry {name}({params}\n)\n.reqntid {block}\n{{");
        _ = writeln!(code, "{}{declarations}\n{}  ret;\n}}", self.w.declarations(), self.w.code());
        let target = if self.has_wgmma { "sm_90a" } else { arch.into() };
        let version = arch.version().max((8, (param_bytes > SMALL_PARAMETER_BYTES).into()));
        Ok(Entry { name, dynamic_shared_bytes, target, arch, version, code })
    }

    /// Gives each shared and local buffer its storage. Returns the declarations, and the dynamic shared bytes.
    fn allocate(&mut self, arch: Arch) -> Result<(String, u32)> {
        let (kernel, mut declarations, mut dynamic_bytes) = (self.kernel, String::new(), 0);
        for space in [Space::Shared, Space::Local] {
            let (mut offsets, mut total, mut align) = (Vec::new(), 0u64, 16);
            for (id, buffer) in kernel.buffers.iter().filter(|(_, buffer)| buffer.storage == Storage::Own(space)) {
                let bytes = kernel.fixed_layout(id).bytes(buffer.element);
                if space == Space::Local && bytes <= address::MAX_REGISTER_BYTES && !self.in_memory.contains(&id) {
                    let words = (0..bytes.div_ceil(4)).map(|_| self.w.register(Class::B32)).collect();
                    self.place_buffer(id, address::Home::Registers(words))?;
                    continue;
                }
                // A swizzle permutes within rows of its width, and repeats after eight lines of 128 bytes.
                let own_align = buffer.alignment().max(if buffer.swizzle.is_some() { 1024 } else { 0 });
                align = align.max(own_align);
                offsets.push((id, total.next_multiple_of(own_align.into())));
                total = offsets[offsets.len() - 1].1 + bytes.next_multiple_of(buffer.swizzle.unwrap_or(4).into());
                let (limit, what) = match space {
                    Space::Shared => arch.shared_bytes(),
                    _ => (limits::LOCAL_BYTES, "the local memory of a thread, in bytes with padding,"),
                };
                Error::check_limit(kernel.buffers.span(id), what, total, limit)?;
            }
            if offsets.is_empty() {
                continue;
            }
            let is_dynamic = space == Space::Shared && total > STATIC_SHARED_BYTES;
            let array = if is_dynamic { "$dynamic".to_owned() } else { format!("${space}") };
            if is_dynamic {
                dynamic_bytes = total as u32;
            } else {
                _ = writeln!(declarations, "  .{space} .align {align} .b8 {array}[{}];", total.max(4));
            }
            let start = self.w.named(Class::B32, "mov.u32", &array);
            for (id, offset) in offsets {
                let base = self.int(Binary::Add, start, Operand::Imm(offset as i64), Class::B32);
                self.place_buffer(id, address::Home::Memory(base))?;
            }
        }
        Ok((declarations, dynamic_bytes))
    }

    /// The lanes that exist in this thread's warp. Only a last warp can lack some.
    fn whole_warp(&mut self, threads: u32) -> Operand {
        if threads.is_multiple_of(32) || !self.kernel.any_expr_in(self.kernel.body(), &mut Expr::is_collective) {
            return Operand::Imm(-1);
        }
        let [x, y, z] = Axis::ALL.map(|axis| self.builtin(Builtin::Thread, axis));
        let [width, height, _] = self.kernel.header().block_dim().map(|size| Operand::Imm(size.into()));
        let row = self.w.op(Class::B32, "mad.lo.s32", &[z, height, y]);
        let index = self.w.op(Class::B32, "mad.lo.s32", &[row, width, x]);
        let is_in_last = self.compare(Compare::Ge, index, Operand::Imm((threads / 32 * 32).into()));
        self.select(is_in_last, Operand::Imm((1 << (threads % 32)) - 1), Operand::Imm(-1), Class::B32)
    }
}
