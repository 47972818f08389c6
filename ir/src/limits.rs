//! The sizes past which input is refused.

pub const SOURCE_BYTES: u64 = 1 << 26;
/// Expression nodes in one kernel, or in one file.
pub const EXPRESSIONS: u64 = 1 << 22;
/// Operators or brackets inside one another. Each term of a sum is one level.
pub const EXPRESSION_NESTING: u64 = 1 << 17;
/// Blocks inside one another.
pub const NESTING: u64 = 1000;
/// Views of views.
pub const VIEW_DEPTH: u64 = 16;
pub const RANK: u64 = 8;
/// Lanes of a vector.
pub const LANES: u64 = 4096;
/// Elements of one `cp.async`. Shared memory holds fewer.
pub const TRANSFER_LANES: u64 = 1 << 20;
/// Elements of one tile operation.
pub const TILE_ELEMENTS: u64 = 1 << 24;
pub const BLOCK_THREADS: u64 = 1024;
pub const BLOCK: [u64; 3] = [1024, 1024, 64];
pub const GRID: [i64; 3] = [(1 << 31) - 1, 65535, 65535];
/// The most that an sm_90 block can have.
pub const SHARED_BYTES: u64 = 227 << 10;
pub const LOCAL_BYTES: u64 = 512 << 10;
/// All parameters of a kernel that is emitted. A buffer takes 8.
pub const PARAMETER_BYTES: u64 = 32764;
pub const ALIGN: u64 = 1 << 16;
/// The most that `aligned` and `misalignment` can ask of an address in global memory.
pub const TESTED_ALIGN: u64 = 128;
/// A parameter's storage is smaller than this.
pub const BUFFER_BYTES: u64 = 1 << 48;
/// Operations in one run of the interpreter.
pub const INTERPRETER_STEPS: u64 = 1 << 35;
/// The bytes of all buffers that are made on the host for one run.
pub const HOST_BYTES: u64 = 1 << 32;
