//! A function of TileLang, and the verdicts on it.

use std::rc::Rc;

use super::read::read;
use super::tree::{Buffer, Stmt};
use crate::host::{Program, Report, Site, Verdict};
use crate::{Place, ir};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("`legalize` takes a module after `LowerTileOp`. For a kernel as it is written, use `install()`")]
    NotLowered,
    #[error("tileguard cannot follow the size of `{0}`: bind it to a variable of a signed type")]
    Size(String),
    #[error("`{buffer}` is used in elements of {bytes} bytes, and its address is only aligned to {alignment}")]
    Misaligned { buffer: String, bytes: u32, alignment: u32 },
    /// A passed limit, or a fault of tileguard.
    #[error(transparent)]
    Analysis(#[from] ir::Error),
}

/// How far TileLang has lowered a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum Stage {
    /// It has tile operations such as `T.copy`, and only their regions are judged.
    Tiles,
    /// It is as `LegalizeSafeMemoryAccess` gets it: buffers have shapes, and simplifiers are still to come.
    Loops,
    /// It is the host's function around the kernels that are about to be printed. Their indices are offsets, and are
    /// held to the storage.
    Device,
}

#[derive(Clone)]
pub struct Parameter {
    pub buffer: Buffer,
    /// What its address is a multiple of, in bytes.
    pub alignment: u32,
    /// Whether a launch has found it to share memory with another.
    pub overlaps: bool,
}

#[derive(Clone)]
pub struct Function {
    pub stage: Stage,
    pub parameters: Vec<Parameter>,
    /// Whether some parameters are not `restrict`.
    pub may_alias: bool,
    /// Of the GPU, such as 90. `None` is a target that has no CUDA.
    pub capability: Option<u32>,
    /// The parameter of `int64`s in which guards count what they drop.
    pub counts: Option<Buffer>,
    pub body: Stmt,
}

impl Function {
    /// The model of it, for an oracle.
    #[doc(hidden)]
    pub fn model(&self) -> Result<Program, Error> {
        Ok(read(self)?.program)
    }

    pub fn report(&self) -> Result<Report<Place>, Error> {
        let mut reading = read(self)?;
        let describe = |at: usize| (reading.accesses[at].place.clone(), reading.accesses[at].operation().into());
        let name_of = |label: usize| reading.buffers[label].name.to_string();
        let mut report = reading.program.report(String::new(), describe, name_of)?;
        if self.stage == Stage::Tiles {
            // What may only be outside is clipped, and so does no harm to memory.
            report.sites.retain(|site| matches!(site.verdict, Verdict::Unsafe { .. }));
        } else {
            let site = |(name, place): (Rc<str>, _)| Site::not_analyzed(place, name.to_string(), String::new());
            report.sites.extend(reading.unanalyzed.into_iter().map(site));
        }
        Ok(report)
    }
}
