//! Checks and legalizes MLIR in place. `docs/mlir.md` lists the operations and what is trusted.

mod absent;
mod access;
mod accesses;
mod affine;
mod emit;
mod error;
mod gpu;
mod legalize;
mod matrices;
mod memrefs;
mod observe;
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

pub use error::Error;
use legalize::FunctionAdapter;
pub use melior;
use melior::Context;
use melior::dialect::{DialectHandle, DialectRegistry};
use melior::ir::OperationRef;
use melior::ir::attribute::StringAttribute;
use melior::ir::operation::{OperationLike, OperationRefMut};
use melior::ir::r#type::TypeId;
use melior::pass::{ExternalPass, Pass, create_external};
use reader::{Reading, read};
use report::sites;
pub use report::{Function, Site};
use snapshot::{Handle, is_function, name_of};
use text::Names;
pub use text::Text;
use tileguard_passes::{Options, OutOfBounds};

pub use crate::host::Verdict;
use crate::host::{self, Outcome};

#[derive(Clone, Debug, Default)]
pub struct Legalized<'c> {
    pub is_changed: bool,
    /// The sites that are not proved and cannot be rewritten. None of them is known to be unsafe.
    pub left: Vec<Site<'c>>,
    /// With [`Options::count_drops`], the names of the `memref.global`s that the guards count in.
    pub counters: Vec<String>,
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

/// The model of each function in `root`, for an oracle.
#[doc(hidden)]
pub fn models<'c>(root: OperationRef<'c, '_>) -> Result<Vec<host::Program>, Error<'c>> {
    let mut models = Vec::new();
    each_function(handle(root), |function| {
        let reading = read(function, &Names(None))?;
        models.push(reading.program);
        Ok(reading.snapshot.functions)
    })?;
    Ok(models)
}

fn check_named<'c>(root: Handle<'c>, names: &Names) -> Result<Vec<Function<'c>>, Error<'c>> {
    let mut functions = Vec::new();
    each_function(root, |function| {
        let mut reading = read(function, names)?;
        let (sites, kind) = (sites(&mut reading, names)?, name_of(function));
        let symbol = function.attribute("sym_name").ok().and_then(|it| StringAttribute::try_from(it).ok());
        if !sites.is_empty() || is_function(&kind) && reading.snapshot.ops.len() > 1 {
            let mut report =
                Function { name: symbol.map_or(kind, |symbol| symbol.value().into()), sites, suggestion: None };
            if !report.is_proved() {
                let location = function.location();
                report.suggestion =
                    reading.program.suggestion().map_err(|error| Error::Analysis { location, error })?;
            }
            functions.push(report);
        }
        Ok(reading.snapshot.functions)
    })?;
    Ok(functions)
}

/// Rewrites each access in `root` that is not proved, and fails for an unsafe one that cannot be. After an error, some may have been rewritten.
pub fn legalize<'c>(root: OperationRefMut<'c, '_>) -> Result<Legalized<'c>, Error<'c>> {
    legalize_with(root, Options::default())
}

/// [`legalize`], with guards that trap or count.
pub fn legalize_with<'c>(root: OperationRefMut<'c, '_>, options: Options) -> Result<Legalized<'c>, Error<'c>> {
    let context = root.context();
    // SAFETY: the reference points into the local before it, and no handle outlives this call.
    let (context, root) = unsafe { (context.to_ref(), OperationRef::from_raw(root.to_raw())) };
    load_dialects(context);
    legalize_named(root, &Names(None), options)
}

fn legalize_named<'c>(root: Handle<'c>, names: &Names, options: Options) -> Result<Legalized<'c>, Error<'c>> {
    let (mut legalized, context) = (Legalized::default(), root.context());
    // SAFETY: the reference points into the local before it, and does not leave this function.
    let context = unsafe { context.to_ref() };
    each_function(root, |function| {
        // A trap stops the program at the very read that would give an absent index.
        let may_have_absent = options.out_of_bounds == OutOfBounds::Fill;
        let mut adapter =
            FunctionAdapter { context, function, names, may_have_absent, counters: &mut legalized.counters };
        let Outcome { mut reading, is_changed, unproved } = host::legalize(&mut adapter, options)?;
        legalized.is_changed |= is_changed;
        if !reading.unanalyzed.is_empty() || !unproved.is_empty() {
            legalized.left.extend(left_over(&mut reading, names)?);
        }
        Ok(reading.snapshot.functions)
    })?;
    Ok(legalized)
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

/// [`legalize`] as a pass, for a module or for a function. `on_left` is told of each site that stays unproved.
pub fn pass(on_left: impl Fn(&Site) + Clone + Send + 'static) -> Pass {
    pass_with(OutOfBounds::Fill, on_left)
}

/// [`pass`], with guards that may trap. Counting adds globals, which a pass on a function may not do.
pub fn pass_with(out_of_bounds: OutOfBounds, on_left: impl Fn(&Site) + Clone + Send + 'static) -> Pass {
    let options = Options { out_of_bounds, ..Options::default() };
    #[repr(align(8))]
    struct Identity(#[expect(dead_code, reason = "it gives the static an address of its own")] u8);
    static IDENTITY: Identity = Identity(0);

    let run = move |root: OperationRef, pass: ExternalPass| match legalize_named(handle(root), &Names(None), options) {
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
