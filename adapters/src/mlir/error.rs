//! Why a function could not be checked or legalized.

use melior::ir::Location;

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

    pub(super) fn internal(location: Location<'c>, message: String) -> Self {
        Self::Analysis { location, error: crate::ir::Error::Internal { span: Default::default(), message } }
    }
}
