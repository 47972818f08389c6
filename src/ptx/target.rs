//! The GPUs that code is emitted for, and what each has room for.

/// Code for one also runs on later ones that have the shared memory, unless it keeps a `wgmma`.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
    strum::VariantNames,
)]
pub enum Arch {
    #[default]
    #[strum(serialize = "sm_80")]
    Sm80,
    #[strum(serialize = "sm_86")]
    Sm86,
    #[strum(serialize = "sm_89")]
    Sm89,
    #[strum(serialize = "sm_90")]
    Sm90,
    #[strum(serialize = "sm_100")]
    Sm100,
    #[strum(serialize = "sm_120")]
    Sm120,
}

/// A version of PTX, as its major and minor number.
pub(super) type Version = (u32, u32);

impl Arch {
    /// For a device of this compute capability. `None` before 8.0.
    pub fn of_device(major: i32, minor: i32) -> Option<Self> {
        Some(match (major, minor) {
            (..8, _) => return None,
            (8, 0 | 7) => Self::Sm80,
            (8, 9) => Self::Sm89,
            (8, _) => Self::Sm86,
            (9, _) => Self::Sm90,
            (10 | 11, _) => Self::Sm100,
            (12.., _) => Self::Sm120,
        })
    }

    /// The most shared memory that a block can have, and how an error names that limit.
    pub(super) fn shared_bytes(self) -> (u64, &'static str) {
        match self {
            Self::Sm80 => (163 << 10, "the shared memory of a block on sm_80, in bytes with padding,"),
            Self::Sm86 => (99 << 10, "the shared memory of a block on sm_86, in bytes with padding,"),
            Self::Sm89 => (99 << 10, "the shared memory of a block on sm_89, in bytes with padding,"),
            Self::Sm90 => (227 << 10, "the shared memory of a block on sm_90, in bytes with padding,"),
            Self::Sm100 => (227 << 10, "the shared memory of a block on sm_100, in bytes with padding,"),
            Self::Sm120 => (99 << 10, "the shared memory of a block on sm_120, in bytes with padding,"),
        }
    }

    /// Later GPUs dropped the instruction.
    pub(super) fn has_wgmma(self) -> bool {
        self == Self::Sm90
    }

    /// The oldest that has the target and every instruction, so that older drivers load the code.
    pub(super) fn version(self) -> Version {
        match self {
            Self::Sm100 => (8, 6),
            Self::Sm120 => (8, 7),
            _ => (8, 0),
        }
    }
}

/// The registers that each thread of a block can have. They are handed out in eights, and by groups of four warps.
pub(super) fn registers_per_thread(threads: u32) -> u32 {
    ((1 << 16) / threads.next_multiple_of(128) / 8 * 8).min(255)
}
