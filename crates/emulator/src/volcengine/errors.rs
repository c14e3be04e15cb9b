//! Volcengine's error codes.

use crate::Quota;
use crate::kit::{ApiError, Context, Refusal, Result};

pub(super) fn word(refusal: &Refusal) -> ApiError {
    let (status, code) = match refusal {
        Refusal::Missing(_) => (400, "MissingParameter"),
        Refusal::Invalid { name, .. } => return malformed(name, refusal),
        Refusal::TooMany { name, .. } => match name.as_str() {
            "Servers" | "ServerIds" => (400, "LimitExceeded.ServerNumber"),
            "Tags" | "TagKeys" => (400, "LimitExceeded.TagOperation"),
            "ResourceIds" => (400, "LimitExceeded.Resource"),
            "TagFilters" => (400, "LimitExceeded.TagFilterKey"),
            _ if name.starts_with("TagFilters.") => (400, "LimitExceeded.TagFilterValues"),
            _ => return malformed(name, refusal),
        },
        Refusal::UnknownParameter(_) => (400, "InvalidParameter.Unknown"),
        Refusal::BadIndex(_) => (400, "InvalidIncorrectOrder.Malformed"),
        Refusal::UnknownApi(_) => (404, "ServiceNotFound"),
        Refusal::UnknownAction(_) => (404, "InvalidActionOrVersion"),
        Refusal::Throttled => (429, "AccountFlowLimitExceeded"),
        Refusal::OutsideProject => (403, "AccessDenied"),
        Refusal::Internal => (500, "InternalError"),
        Refusal::Unavailable => (503, "ServiceUnavailableTemp"),
    };
    ApiError::new(status, code, refusal.to_string())
}

fn malformed(name: &str, refusal: &Refusal) -> ApiError {
    let field: Vec<_> = name.split('.').filter(|part| part.parse::<usize>().is_err()).collect();
    refused(&format!("Invalid{}.Malformed", field.join(".")), refusal.to_string())
}

pub(super) fn refused(code: &str, message: impl Into<String>) -> ApiError {
    ApiError::new(400, code, message)
}

pub(super) fn not_found(kind: &str, id: &str) -> ApiError {
    ApiError::new(404, format!("Invalid{kind}.NotFound"), format!("The {kind} {id} does not exist."))
}

pub(super) fn conflict(kind: &str, message: &str) -> ApiError {
    ApiError::new(409, format!("Invalid{kind}.Conflict"), message)
}

pub(super) fn forbidden(message: &str) -> ApiError {
    ApiError::new(403, "Forbidden", message)
}

pub(super) fn check_quota(quota: Quota, total: usize, cx: &Context) -> Result<()> {
    let (documented, code) = match quota {
        Quota::Instances => (Some(60), "QuotaExceed.InstanceNumber"),
        Quota::ListenersPerInstance => (Some(50), "QuotaExceed.ListenerNumberEachInstance"),
        Quota::GroupsPerInstance => (Some(200), "QuotaExceed.ServerGroupNumberEachInstance"),
        Quota::BackendsPerInstance => (Some(200), "QuotaExceed.ServerNumberEachInstance"),
        Quota::TagsPerResource => (Some(50), "QuotaExceeded.ResourceCustomTags"),
        Quota::Eips => (None, "QuotaExceed.Eip"),
        Quota::Acls => (None, "QuotaExceed.AclNumber"),
        Quota::EntriesPerAcl => (Some(300), "QuotaExceed.EntryNumberEachAcl"),
        Quota::ListenersPerAcl => (Some(50), "QuotaExceed.ListenerNumberEachAcl"),
        _ => return Ok(()),
    };
    if cx.exceeds(quota, documented, total) {
        return Err(refused(code, format!("A total of {total} would exceed the quota.")));
    }
    Ok(())
}
