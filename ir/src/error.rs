//! Places in the source, and what can be wrong there.

use std::ops::Range;

/// A range of bytes in the source text. An embedding compiler may give it any meaning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub fn to(self, last: Span) -> Span {
        Span { start: self.start, end: last.end }
    }

    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// Why a kernel was not accepted.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// The input breaks a rule of the language.
    #[error("{message}")]
    Invalid { span: Span, message: String, help: Option<String> },
    /// The input is past one of the stated [`limits`](crate::limits).
    #[error("{what} is past the limit of {limit}")]
    Limit { span: Span, what: &'static str, limit: u64 },
    /// A fault of tileguard itself.
    #[error("internal error, please report it: {message}")]
    Internal { span: Span, message: String },
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn invalid(span: Span, message: impl Into<String>) -> Self {
        Self::Invalid { span, message: message.into(), help: None }
    }

    pub fn with_help(mut self, text: impl Into<String>) -> Self {
        if let Self::Invalid { help, .. } = &mut self {
            *help = Some(text.into());
        }
        self
    }

    /// Refuses a `size` above `limit`.
    pub fn check_limit(span: Span, what: &'static str, size: u64, limit: u64) -> Result<()> {
        if size > limit { Err(Self::Limit { span, what, limit }) } else { Ok(()) }
    }

    pub fn span(&self) -> Span {
        let (Self::Invalid { span, .. } | Self::Limit { span, .. } | Self::Internal { span, .. }) = self;
        *span
    }

    pub fn help(&self) -> Option<&str> {
        match self {
            Self::Invalid { help, .. } => help.as_deref(),
            _ => None,
        }
    }
}

/// Returns an [`Error::Invalid`] unless the condition holds.
macro_rules! require {
    ($holds:expr, $span:expr, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err($crate::Error::invalid($span, format!($($message)+)));
        }
    };
}
pub(crate) use require;
