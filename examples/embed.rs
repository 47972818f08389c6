//! What a DSL compiler does with tileguard: `cargo run --example embed`.

use tileguard::ir::*;
use tileguard::{Options, Verdict, ptx};

/// `B[i] = A[i]`, with no mask.
fn build() -> Result<Kernel, Error> {
    let mut b = Builder::new("copy_rows");
    let n = b.scalar_param("n", Scalar::I32);
    let [from, to] =
        ["A", "B"].map(|name| b.buffer_param(Buffer::new(name, Storage::Own(Space::Global), Scalar::F32, &[n])));
    let threads = b.int(128);
    let blocks = b.binary(Binary::CeilDiv, n, threads);
    b.launch(&[blocks], &[128]);

    let [block, thread] = [Builtin::Block, Builtin::Thread].map(|id| b.builtin(id, Axis::X));
    let start = b.binary(Binary::Mul, block, threads);
    let index = b.binary(Binary::Add, start, thread);
    let (source, target) = (b.element(from, &[index]), b.element(to, &[index]));
    let value = b.load(source);
    b.push(StmtKind::Store(target, value));
    b.finish()
}

fn main() -> Result<(), Error> {
    let kernel = build()?;
    let report = tileguard::check(&kernel)?;
    for site in report.sites.iter().filter(|site| !matches!(site.verdict, Verdict::Proved)) {
        println!("// The {} of {} gets a guard.", site.usage.verb(), kernel[kernel[site.place].buffer].name);
    }
    if let Some(suggestion) = &report.suggestion {
        println!("// A launch with {suggestion} needs none.");
    }
    let legal = tileguard::legalize(&kernel, Options::default())?.kernel;
    println!("{}", ptx::module(&[ptx::emit(&legal, ptx::Arch::Sm90)?]));
    Ok(())
}
