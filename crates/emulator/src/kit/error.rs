//! Errors, in a vendor's words and in nobody's.

use std::time::Duration;

pub(crate) type Result<T, E = ApiError> = std::result::Result<T, E>;

/// An error as a cloud reports it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{status} {code}: {message}")]
pub struct ApiError {
    pub status: u16,
    pub code: String,
    pub message: String,
    pub retry_after: Option<Duration>,
}

impl ApiError {
    pub fn new(status: u16, code: impl Into<String>, message: impl Into<String>) -> Self {
        Self { status, code: code.into(), message: message.into(), retry_after: None }
    }
}

/// What the shared parts refuse. Each cloud has its own codes for these, and can use the text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("The parameter {0} is required.")]
    Missing(String),
    #[error("The parameter {name} must be {expected}.")]
    Invalid { name: String, expected: String },
    #[error("The action has no parameter {0}.")]
    UnknownParameter(String),
    #[error("The parameter {name} may have at most {limit} entries.")]
    TooMany { name: String, limit: usize },
    #[error("The indexes of {0} must count up from 1.")]
    BadIndex(String),
    #[error("There is no API {0}.")]
    UnknownApi(String),
    #[error("There is no action {0}.")]
    UnknownAction(String),
    #[error("The keys have no permission in this project.")]
    OutsideProject,
    #[error("The request was denied by flow control.")]
    Throttled,
    #[error("The request failed because of an internal error.")]
    Internal,
    #[error("The service is unavailable for now.")]
    Unavailable,
}
