//! Baidu's error codes.

use crate::Switch;
use crate::kit::{ApiError, Context, Refusal};

pub(super) fn word(refusal: &Refusal) -> ApiError {
    let (status, code) = match refusal {
        Refusal::Missing(_) => (400, "MissingParameter"),
        Refusal::Invalid { .. }
        | Refusal::TooMany { .. }
        | Refusal::BadIndex(_)
        | Refusal::UnknownParameter(_) => (400, "InvalidParameter"),
        Refusal::UnknownApi(_) => (404, "InvalidVersion"),
        Refusal::UnknownAction(_) => (400, "InvalidURI"),
        Refusal::Throttled => (429, "RateLimit"),
        Refusal::OutsideProject => (403, "AccessDenied"),
        Refusal::Internal => (500, "InternalError"),
        Refusal::Unavailable => (503, "ServiceUnavailable"),
    };
    ApiError::new(status, code, refusal.to_string())
}

/// For a balancer or an EIP.
pub(super) fn no_instance(id: &str, cx: &Context) -> ApiError {
    let code = if cx.is_on(Switch::BlbOtherErrorCodes) { "NoSuchObject" } else { "InstanceNotFound" };
    ApiError::new(404, code, format!("The instance {id} does not exist."))
}

/// For anything else that is missing and has no known code.
pub(super) fn no_such(kind: &str, id: &str, cx: &Context) -> ApiError {
    let (status, code) =
        if cx.is_on(Switch::BlbOtherErrorCodes) { (400, "InvalidParameter") } else { (404, "NoSuchObject") };
    ApiError::new(status, code, format!("The {kind} {id} does not exist."))
}

/// For a request that the present state rules out, and that has no known code.
pub(super) fn conflict(message: impl Into<String>, cx: &Context) -> ApiError {
    let (status, code) =
        if cx.is_on(Switch::BlbOtherErrorCodes) { (409, "Conflict") } else { (400, "InvalidParameter") };
    ApiError::new(status, code, message)
}

pub(super) fn busy(id: &str) -> ApiError {
    ApiError::new(409, "LastOperationNotFinished", format!("The last operation on {id} has not finished."))
}

pub(super) fn over_quota(things: &str) -> ApiError {
    ApiError::new(413, "QuotaExceeded", format!("The quota of {things} is used up."))
}

pub(super) fn token_reused() -> ApiError {
    ApiError::new(403, "IdempotentParameterMismatch", "The client token was used for another request.")
}
