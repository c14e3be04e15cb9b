//! What the cloud's errors mean. The code decides: some 404s are not "gone", and some 400s are "auth".

use fairlead_cloud_client::{Action, Response, wire::loose};
use fairlead_model::{CloudError, CloudResult, Fault, Quota};
use serde::Deserialize;

use crate::calls::{ADD_IP_MEMBERS, ADD_SERVERS, CREATE_BLB, CREATE_IP_GROUP, CREATE_SERVER_GROUP};

/// Refusals that no change to a resource would mend.
pub const ABOUT_THE_ACCOUNT: [&str; 5] =
    ["AccessDenied", "OptInRequired", "RealNameAuthenticationRequired", "QualifyNotPass", "ServiceBlocked"];

#[derive(Default, Deserialize)]
struct Failure {
    #[serde(default, deserialize_with = "loose")]
    code: Option<String>,
    message: Option<String>,
}

pub fn check(action: Action, reply: &Response) -> CloudResult<()> {
    let status = reply.status();
    let Failure { code, message } = serde_json::from_slice(reply.body()).unwrap_or_default();
    // No result has a code, so one means an error, whatever the status says.
    if status.is_success() && code.is_none() {
        return Ok(());
    }
    let fault = classify(action, status.as_u16(), code.as_deref().unwrap_or_default());
    let code = code.unwrap_or_else(|| format!("HTTP {}", status.as_u16()));
    let message = message.unwrap_or_else(|| status.canonical_reason().unwrap_or_default().to_owned());
    Err(action.error(fault, &code, message))
}

fn classify(action: Action, status: u16, code: &str) -> Fault {
    match code {
        _ if code.contains("RateLimit") => Fault::Throttled,
        // Each attempt is signed anew, which mends a request that expired on its way.
        "LastOperationNotFinished" | "EipUnbindFailed" => Fault::Busy,
        "RequestExpired" => Fault::ClockSkew,
        "InternalError" | "Http400" => Fault::Uncertain,
        "InstanceNotFound"
        | "ListenerNotFound"
        | "BackendServerNotFound"
        | "NoSuchObject"
        | "BlbNotFound"
        | "EipNotFound"
        | "ResourceNotExist"
        | "InstanceNotExist"
        | "ResourceNotFound"
        | "NotFound" => Fault::NotFound,
        "ListenerAlreadyExist" | "BackendServerAlreadyExist" => Fault::Conflict,
        "ListenerExceeded" => Fault::Quota(Quota::ListenersPerInstance),
        "QuotaExceeded" => Fault::Quota(quota_of(action)),
        "InstanceCreationFailed" => Fault::Quota(Quota::Other),
        "InvalidAccessKeyId" | "SignatureDoesNotMatch" | "InvalidHTTPAuthHeader" => Fault::Auth,
        _ if ABOUT_THE_ACCOUNT.contains(&code) => Fault::Refused,
        "IdempotentParameterMismatch" => Fault::Refused,
        _ => match status {
            421 | 429 => Fault::Throttled,
            // No code is known for an expired token.
            401 | 403 => Fault::Auth,
            413 => Fault::Quota(Quota::Other),
            // With no code, it may be a proxy that answered.
            400..500 if !code.is_empty() => Fault::Refused,
            _ => Fault::Uncertain,
        },
    }
}

/// One code serves for most quotas.
fn quota_of(action: Action) -> Quota {
    let adds_backends = [ADD_SERVERS, ADD_IP_MEMBERS, CREATE_SERVER_GROUP, CREATE_IP_GROUP];
    if action.name == CREATE_BLB.action.name {
        Quota::Instances
    } else if adds_backends.iter().any(|call| call.action.name == action.name) {
        Quota::BackendsPerInstance
    } else {
        Quota::Other
    }
}

/// For a deletion: a thing that is gone already is as good as deleted.
pub fn unless_gone(error: CloudError) -> CloudResult<()> {
    if error.fault == Fault::NotFound { Ok(()) } else { Err(error) }
}

/// For a call whose "not found" is about something that it only refers to.
pub fn missing_reference(error: CloudError) -> CloudError {
    if error.fault == Fault::NotFound { CloudError { fault: Fault::Refused, ..error } } else { error }
}

/// A fresh read contradicts what the step was planned from.
pub fn outdated(action: Action, what: impl Into<String>) -> CloudError {
    action.error(Fault::Conflict, "ChangedMeanwhile", what)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fault(status: u16, body: &str) -> Fault {
        let reply = http::Response::builder().status(status).body(body.to_owned().into()).unwrap();
        check(CREATE_BLB.action, &reply).unwrap_err().fault
    }

    #[test]
    fn the_code_decides_before_the_status() {
        for (status, code, expected) in [
            (404, "InstanceNotFound", Fault::NotFound),
            (404, "ServerRequired", Fault::Refused),
            (400, "SignatureDoesNotMatch", Fault::Auth),
            (403, "AccessDenied", Fault::Refused),
            (403, "IdempotentParameterMismatch", Fault::Refused),
            (400, "RateLimitExceeded", Fault::Throttled),
            (400, "Http400", Fault::Uncertain),
            (200, "LastOperationNotFinished", Fault::Busy),
            (200, "Unheard", Fault::Uncertain),
            (409, "LastOperationNotFinished", Fault::Busy),
            (400, "ListenerAlreadyExist", Fault::Conflict),
            (413, "QuotaExceeded", Fault::Quota(Quota::Instances)),
            (413, "TagExceptions.LimitExceeded", Fault::Quota(Quota::Other)),
        ] {
            assert_eq!(fault(status, &format!(r#"{{"code":"{code}","message":"m"}}"#)), expected, "{code}");
        }
    }

    #[test]
    fn a_reply_with_no_code_is_never_an_absence() {
        assert_eq!(fault(404, "<html>Not Found</html>"), Fault::Uncertain);
        assert_eq!(fault(429, ""), Fault::Throttled);
        assert_eq!(fault(302, ""), Fault::Uncertain);
        assert_eq!(fault(502, "Bad Gateway"), Fault::Uncertain);
    }
}
