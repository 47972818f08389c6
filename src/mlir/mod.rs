//! Checks and legalizes MLIR in place. `docs/mlir.md` lists the operations and what is trusted.
//!
//! ```
//! use tileguard::mlir::{self, melior::{ir::Module, pass::PassManager}};
//!
//! let context = mlir::context();
//! let source = "func.func @get(%A: memref<?xf32>, %i: index) -> f32 {
//!     %x = memref.load %A[%i] : memref<?xf32>
//!     return %x : f32
//! }";
//! let mut module = Module::parse(&context, source).unwrap();
//! assert!(!mlir::check(module.as_operation()).unwrap()[0].is_proved());
//!
//! let manager = PassManager::new(&context);
//! manager.add_pass(mlir::pass(|site| eprintln!("{}: `{}` stays unproved", site.location, site.operation)));
//! manager.run(&mut module).unwrap();
//! assert!(mlir::check(module.as_operation()).unwrap()[0].is_proved());
//! ```

mod absent;
mod access;
mod accesses;
mod affine;
mod emit;
mod gpu;
mod matrices;
mod memrefs;
mod ops;
mod presence;
mod reader;
mod report;
mod rewrite;
mod snapshot;
mod text;
mod total;
mod types;
mod vectors;
mod views;

use access::Kind;
use itertools::Itertools;
pub use melior;
use melior::Context;
use melior::dialect::{DialectHandle, DialectRegistry};
use melior::ir::attribute::StringAttribute;
use melior::ir::operation::{OperationLike, OperationRefMut};
use melior::ir::r#type::TypeId;
use melior::ir::{Location, OperationRef};
use melior::pass::{ExternalPass, Pass, create_external};
use reader::{Reading, read};
pub use report::{Function, Site, Verdict};
use rustc_hash::FxHashSet;
use snapshot::{Handle, is_function, name_of};
use text::Names;
pub use text::Text;

use crate::host::{Decision, Effort};

/// A rewritten function is read again until nothing is left to rewrite. Later rounds spell out every check, which
/// needs no search to prove, so they end.
const SEARCHING_ROUNDS: usize = 2;
const MAX_ROUNDS: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum Error<'c> {
    #[error("{message}")]
    Invalid { location: Location<'c>, message: String },
    /// A function is past one of the [limits](crate::ir::limits), or tileguard has a fault.
    #[error("{error}")]
    Analysis { location: Location<'c>, error: crate::ir::Error },
}

impl<'c> Error<'c> {
    pub fn location(&self) -> Location<'c> {
        let (Self::Invalid { location, .. } | Self::Analysis { location, .. }) = self;
        *location
    }

    fn internal(location: Location<'c>, message: String) -> Self {
        Self::Analysis { location, error: crate::ir::Error::Internal { span: Default::default(), message } }
    }

    /// The model of a function is always valid, so a complaint about it is not the user's to mend.
    fn of_model(location: Location<'c>, error: crate::ir::Error) -> Self {
        match error {
            crate::ir::Error::Invalid { message, .. } => Self::internal(location, message),
            error => Self::Analysis { location, error },
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Legalized<'c> {
    pub is_changed: bool,
    /// The sites that are not proved and cannot be rewritten. None of them is known to be unsafe.
    pub left: Vec<Site<'c>>,
}

/// A context that knows every upstream dialect, and allows others.
pub fn context() -> Context {
    let registry = DialectRegistry::new();
    melior::utility::register_all_dialects(&registry);
    let context = Context::new_with_registry(&registry, false);
    context.set_allow_unregistered_dialects(true);
    context
}

/// Those that guards are written in.
fn dialects() -> [DialectHandle; 10] {
    use mlir_sys::*;
    // SAFETY: these only give the address of a table.
    unsafe {
        [
            mlirGetDialectHandle__affine__(),
            mlirGetDialectHandle__arith__(),
            mlirGetDialectHandle__cf__(),
            mlirGetDialectHandle__complex__(),
            mlirGetDialectHandle__gpu__(),
            mlirGetDialectHandle__memref__(),
            mlirGetDialectHandle__nvvm__(),
            mlirGetDialectHandle__scf__(),
            mlirGetDialectHandle__ub__(),
            mlirGetDialectHandle__vector__(),
        ]
        .map(|handle| DialectHandle::from_raw(handle))
    }
}

fn load_dialects(context: &Context) {
    dialects().iter().for_each(|dialect| _ = dialect.load_dialect(context));
}

fn handle<'c>(op: OperationRef<'c, '_>) -> Handle<'c> {
    // SAFETY: no handle outlives the call that the operation was lent to.
    unsafe { OperationRef::from_raw(op.to_raw()) }
}

/// Calls `visit` on `root` and on each function in it, outermost first. `visit` gives the functions inside.
fn each_function<'c>(
    root: Handle<'c>,
    mut visit: impl FnMut(Handle<'c>) -> Result<Vec<Handle<'c>>, Error<'c>>,
) -> Result<(), Error<'c>> {
    let mut pending = vec![root];
    while let Some(function) = pending.pop() {
        pending.extend(visit(function)?.into_iter().rev());
    }
    Ok(())
}

/// Gives a verdict on each site of each function in `root`, which must have been verified.
pub fn check<'c>(root: OperationRef<'c, '_>) -> Result<Vec<Function<'c>>, Error<'c>> {
    check_named(handle(root), &Names(None))
}

fn sites<'c>(reading: &mut Reading<'c>, names: &Names) -> Result<Vec<Site<'c>>, Error<'c>> {
    let location = reading.snapshot.ops[0].location();
    let findings = reading.program.findings(true).map_err(|error| Error::of_model(location, error))?;
    Ok(report::sites(reading, findings, names))
}

fn check_named<'c>(root: Handle<'c>, names: &Names) -> Result<Vec<Function<'c>>, Error<'c>> {
    let mut functions = Vec::new();
    each_function(root, |function| {
        let mut reading = read(function, names)?;
        let (sites, kind) = (sites(&mut reading, names)?, name_of(function));
        let symbol = function.attribute("sym_name").ok().and_then(|it| StringAttribute::try_from(it).ok());
        if !sites.is_empty() || is_function(&kind) && reading.snapshot.ops.len() > 1 {
            functions.push(Function { name: symbol.map_or(kind, |symbol| symbol.value().into()), sites });
        }
        Ok(reading.snapshot.functions)
    })?;
    Ok(functions)
}

/// Rewrites each access in `root` that is not proved, and fails for an unsafe one that cannot be. After an error, some may have been rewritten.
pub fn legalize<'c>(root: OperationRefMut<'c, '_>) -> Result<Legalized<'c>, Error<'c>> {
    let context = root.context();
    // SAFETY: the reference points into the local before it, and no handle outlives this call.
    let (context, root) = unsafe { (context.to_ref(), OperationRef::from_raw(root.to_raw())) };
    load_dialects(context);
    legalize_named(root, &Names(None))
}

fn legalize_named<'c>(root: Handle<'c>, names: &Names) -> Result<Legalized<'c>, Error<'c>> {
    let (mut legalized, context) = (Legalized::default(), root.context());
    // SAFETY: the reference points into the local before it, and does not leave this function.
    let context = unsafe { context.to_ref() };
    each_function(root, |function| {
        let location = function.location();
        let (mut guard_rounds, mut may_have_absent) = (0, true);
        for _ in 0..MAX_ROUNDS {
            let mut reading = read(function, names)?;
            let effort = if guard_rounds < SEARCHING_ROUNDS { Effort::Search } else { Effort::Cautious };
            let decisions = decide(&mut reading, effort)?;
            if decisions.iter().all(|it| matches!(it, Decision::Keep | Decision::Unproved)) {
                if !reading.unanalyzed.is_empty() || decisions.contains(&Decision::Unproved) {
                    legalized.left.extend(left_over(&mut reading, names)?);
                }
                return Ok(reading.snapshot.functions);
            }
            legalized.is_changed = true;
            let undefined = decisions.iter().flat_map(Decision::undefined).copied().sorted().dedup().collect_vec();
            let written = if !undefined.is_empty() {
                total::define(context, &mut reading, &undefined)
            // A guarded load gives an ordinary 0, so this comes before any guard.
            } else if std::mem::take(&mut may_have_absent) && absent::guard_writes(context, &mut reading, names)? {
                Ok(())
            } else {
                write(context, &mut reading, &decisions).map(|has_guards| guard_rounds += usize::from(has_guards))
            };
            written.map_err(|message| Error::internal(location, message))?;
        }
        Err(Error::internal(location, "the rewritten function is not proved".into()))
    })?;
    Ok(legalized)
}

fn decide<'c>(reading: &mut Reading<'c>, effort: Effort) -> Result<Vec<Decision>, Error<'c>> {
    let location = reading.snapshot.ops[0].location();
    let mut decisions = reading.program.decisions(effort).map_err(|error| Error::of_model(location, error))?;
    let mut is_proved_as_run = FxHashSet::default();
    for (access, decision) in reading.accesses.iter().zip(&mut decisions) {
        *decision = match (&access.kind, &*decision) {
            (Kind::Run, decision) => {
                is_proved_as_run.extend((*decision == Decision::Keep).then_some(access.op.handle));
                Decision::Keep
            }
            // It is never aligned, and cannot be done otherwise.
            (Kind::Alignment, Decision::Rewrite(plan)) if plan.rungs.len() == 1 && access.needs_alignment() => {
                Decision::Unproved
            }
            _ if access.is_real() && is_proved_as_run.contains(&access.op.handle) => Decision::Keep,
            _ => continue,
        };
    }
    Ok(decisions)
}

/// The sites that stay unproved. One that is known to be unsafe is an error.
fn left_over<'c>(reading: &mut Reading<'c>, names: &Names) -> Result<Vec<Site<'c>>, Error<'c>> {
    let mut sites = sites(reading, names)?;
    sites.retain(|site| site.verdict != Verdict::Proved);
    let failure = sites.iter().find_map(|Site { location, operation, verdict, .. }| match verdict {
        Verdict::Unsafe { failure, .. } => {
            let message = format!("this `{operation}` is unsafe, and cannot be guarded: {failure}");
            Some(Error::Invalid { location: *location, message })
        }
        _ => None,
    });
    failure.map_or(Ok(sites), Err)
}

/// An operation is rewritten once for each reading, so alignments get a round of their own. Says if this was no such one.
fn write<'c>(context: &'c Context, reading: &mut Reading<'c>, decisions: &[Decision]) -> Result<bool, String> {
    let plans = decisions
        .iter()
        .enumerate()
        .filter_map(|(at, it)| if let Decision::Rewrite(plan) = it { Some((at, plan)) } else { None });
    let (alignments, guards): (Vec<_>, Vec<_>) =
        plans.partition(|&(at, _)| matches!(reading.accesses[at].kind, Kind::Alignment));
    let has_guards = alignments.is_empty();
    for (at, plan) in if has_guards { guards } else { alignments } {
        rewrite::apply(context, reading, at, plan)?;
    }
    Ok(has_guards)
}

/// [`legalize`] as a pass, for a module or for a function. `on_left` is told of each site that stays unproved.
pub fn pass(on_left: impl Fn(&Site) + Clone + Send + 'static) -> Pass {
    #[repr(align(8))]
    struct Identity(#[expect(dead_code, reason = "it gives the static an address of its own")] u8);
    static IDENTITY: Identity = Identity(0);

    let run = move |root: OperationRef, pass: ExternalPass| match legalize_named(handle(root), &Names(None)) {
        Ok(legalized) => legalized.left.iter().for_each(&on_left),
        Err(error) => {
            let message = std::ffi::CString::new(error.to_string()).unwrap_or_default();
            // SAFETY: the message is copied before the call returns.
            unsafe { mlir_sys::mlirEmitError(error.location().to_raw(), message.as_ptr()) };
            pass.signal_failure();
        }
    };
    let description = "Proves memory accesses legal, and guards the rest";
    create_external(
        run,
        TypeId::create(&IDENTITY),
        "TileguardLegalize",
        "tileguard-legalize",
        description,
        "",
        &dialects(),
    )
}
