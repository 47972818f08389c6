//! Proves the memory accesses of a GPU kernel legal, rewrites the rest, emits PTX and runs it.
//!
//! | To | Use |
//! |---|---|
//! | Make a kernel | [`ir::parse`] or [`ir::Builder`] |
//! | Make it legal | [`legalize`], which gives a [`Proved`] |
//! | Explain what is not proved | [`check`], which gives a [`Report`] |
//! | Compile and run it | [`ptx`], [`gpu`] and [`ir::interp`] |
//! | Judge the accesses of another IR | [`host`] |
//!
//! ```
//! use tileguard::{Options, ir, legalize, ptx};
//!
//! let source = "kernel clear(n: i32, A: f32[n]) grid(cdiv(n, 64)) block(64) { A[block.x * 64 + thread.x] = 0.0; }";
//! let kernel = &ir::parse(source)?.kernels[0];
//! assert_eq!(tileguard::check(kernel)?.suggestion.unwrap().to_string(), "n % 64 == 0");
//!
//! let legal = legalize(kernel, Options::default())?.kernel;
//! assert!(legal.to_string().contains("if block.x * 64 + thread.x < n"));
//! assert!(ptx::module(&[ptx::emit(&legal, ptx::Arch::Sm80)?]).contains(".entry clear"));
//! # Ok::<(), ir::Error>(())
//! ```

pub mod gpu;
pub mod ptx;

/// ```
/// use tileguard::mlir::{self, melior::{ir::Module, pass::PassManager}};
///
/// let context = mlir::context();
/// let source = "func.func @get(%A: memref<?xf32>, %i: index) -> f32 {
///     %x = memref.load %A[%i] : memref<?xf32>
///     return %x : f32
/// }";
/// let mut module = Module::parse(&context, source).unwrap();
/// assert!(!mlir::check(module.as_operation()).unwrap()[0].is_proved());
///
/// let manager = PassManager::new(&context);
/// manager.add_pass(mlir::pass(|site| eprintln!("{}: `{}` stays unproved", site.location, site.operation)));
/// manager.run(&mut module).unwrap();
/// assert!(mlir::check(module.as_operation()).unwrap()[0].is_proved());
/// ```
#[cfg(feature = "mlir")]
pub use tileguard_adapters::mlir;
pub use tileguard_ir as ir;
pub use tileguard_passes::{
    Dropped, Drops, Legalized, Options, OutOfBounds, Proved, Report, Rule, SiteReport, Suggestion, Usage, Verdict,
    Witness, check, host, legalize,
};

// For the command, the Python package and the tests. These change with no notice.
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub use tileguard_passes::{access, analysis, prover};
