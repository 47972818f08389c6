//! Errors that are faults of tileguard.

use tileguard_ir::Error;

/// A rewrite of the pass itself has made a kernel that does not verify.
pub(crate) fn as_internal(error: Error) -> Error {
    match error {
        Error::Invalid { span, message, .. } => {
            Error::Internal { span, message: format!("a rewrite is invalid: {message}") }
        }
        other => other,
    }
}
