//! The envelope of every reply, and what its error codes mean.

use fairlead_cloud_client::{
    Action, Response,
    wire::{json, unreadable},
};
use fairlead_model::{CloudResult, Fault, Quota};
use http::StatusCode;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::api;

pub const QUOTA_NAMES: &[(Quota, &str)] = &[
    (Quota::Instances, "InstanceNumber"),
    (Quota::ListenersPerInstance, "ListenerNumberEachInstance"),
    (Quota::BackendsPerInstance, "ServerNumberEachInstance"),
];

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Envelope {
    response_metadata: Metadata,
    #[serde(default)]
    result: Value,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Metadata {
    error: Option<Failure>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Failure {
    code: String,
    #[serde(default)]
    message: String,
}

pub fn decode<T: DeserializeOwned>(action: Action, response: &Response) -> CloudResult<T> {
    let status = response.status();
    match json::<Envelope>(action, response) {
        Ok(Envelope { response_metadata: Metadata { error: Some(Failure { code, message }) }, .. }) => {
            Err(action.error(classify(action, &code).unwrap_or(fault_of_status(status)), &code, message))
        }
        Ok(Envelope { result, .. }) if status.is_success() => T::deserialize(result)
            .map_err(|_| unreadable(action, "a field of the result is missing or malformed")),
        _ if status == StatusCode::TOO_MANY_REQUESTS => {
            Err(action.error(Fault::Throttled, status.as_str(), "too many requests"))
        }
        Ok(_) => Err(unreadable(action, format!("HTTP {} with no error code", status.as_u16()))),
        Err(error) => Err(error),
    }
}

/// For a failure whose code tells nothing. A 404 can mean an unknown action, so it is no absence.
fn fault_of_status(status: StatusCode) -> Fault {
    match status {
        StatusCode::TOO_MANY_REQUESTS => Fault::Throttled,
        StatusCode::UNAUTHORIZED => Fault::Auth,
        _ if status.is_client_error() => Fault::Refused,
        _ => Fault::Uncertain,
    }
}

fn classify(action: Action, code: &str) -> Option<Fault> {
    let is = |api: api::Api| api.action().name == action.name;
    let edits_backends = is(api::REMOVE_BACKENDS) || is(api::MODIFY_GROUP);
    Some(match code.split_once('.').unwrap_or((code, "")) {
        ("FlowLimitExceeded" | "AccountFlowLimitExceeded", _) => Fault::Throttled,
        (_, "InvalidStatus")
        | ("InvalidLoadBalancerOrAcl" | "InvalidLoadBalancerOrPodEni", "UnSupportAction")
        | ("InvalidEip", "InUse")
        | ("OperationFailed", "QueryCertificateService" | "QueryPcaService")
        | ("InvalidOperation", "Conflict") => Fault::Busy,
        ("IdempotentProcessing", _) => Fault::Uncertain,
        (
            "InvalidLoadBalancer" | "InvalidListener" | "InvalidServerGroup" | "InvalidResource",
            "NotFound",
        ) => Fault::NotFound,
        ("InvalidAcl", "NotFound") if action.name.contains("Acl") => Fault::NotFound,
        ("InvalidServer", "NotFound") | ("InvalidServerGroup", "ServerMismatch") if edits_backends => {
            Fault::Conflict
        }
        (_, "Conflict" | "InUse") => Fault::Conflict,
        ("QuotaExceed" | "QuotaExceeded", name) => Fault::Quota(
            QUOTA_NAMES.iter().find(|(_, known)| *known == name).map_or(Quota::Other, |(quota, _)| *quota),
        ),
        ("InvalidAuthorization" | "InvalidCredential", _) => Fault::Auth,
        ("InvalidTimestamp", _) => Fault::ClockSkew,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::wire::{Instances, Page};

    fn answer<T: DeserializeOwned>(api: api::Api, status: u16, body: &str) -> Result<T, Fault> {
        let response = http::Response::builder().status(status).body(body.to_owned().into()).unwrap();
        decode(api.action(), &response).map_err(|error| error.fault)
    }

    #[test]
    fn the_code_and_the_action_decide_the_class() {
        for (api, status, code, fault) in [
            (api::CREATE_LISTENER, 429, "AccountFlowLimitExceeded", Fault::Throttled),
            (api::CREATE_LISTENER, 400, "InvalidLoadBalancer.InvalidStatus", Fault::Busy),
            (api::CREATE_LISTENER, 409, "InvalidOperation.Conflict", Fault::Busy),
            (api::CREATE_LISTENER, 409, "InvalidPort.Conflict", Fault::Conflict),
            (api::CREATE_LISTENER, 404, "InvalidCertificate.NotFound", Fault::Refused),
            (api::CREATE_LISTENER, 404, "InvalidAcl.NotFound", Fault::Refused),
            (api::DELETE_ACL, 404, "InvalidAcl.NotFound", Fault::NotFound),
            (api::ADD_BACKENDS, 404, "InvalidServer.NotFound", Fault::Refused),
            (api::ADD_BACKENDS, 400, "LimitExceeded.ServerNumber", Fault::Refused),
            (
                api::ADD_BACKENDS,
                400,
                "QuotaExceed.ServerNumberEachInstance",
                Fault::Quota(Quota::BackendsPerInstance),
            ),
            (api::REMOVE_BACKENDS, 400, "InvalidServerGroup.ServerMismatch", Fault::Conflict),
            (api::TAG, 400, "QuotaExceeded.ResourceCustomTags", Fault::Quota(Quota::Other)),
            (api::DESCRIBE_INSTANCE, 404, "InvalidLoadBalancer.NotFound", Fault::NotFound),
            (api::DESCRIBE_INSTANCE, 404, "InvalidActionOrVersion", Fault::Refused),
            (api::DESCRIBE_INSTANCE, 401, "InvalidSecretToken", Fault::Auth),
            (api::DESCRIBE_INSTANCE, 403, "AccessDenied", Fault::Refused),
            (api::DELETE_INSTANCE, 504, "InternalServiceTimeout", Fault::Uncertain),
            (api::DELETE_INSTANCE, 200, "UndefinedError", Fault::Uncertain),
        ] {
            let body = json!({"ResponseMetadata": {"Error": {"Code": code, "Message": "no"}}});
            assert_eq!(answer::<Value>(api, status, &body.to_string()), Err(fault), "{code}");
        }
    }

    #[test]
    fn an_odd_reply_is_not_an_empty_list() {
        let total =
            |status, body| answer::<Instances>(api::LIST_INSTANCES, status, body).map(|page| page.split().1);
        assert_eq!(
            total(200, r#"{"ResponseMetadata":{},"Result":{"LoadBalancers":null,"TotalCount":0}}"#),
            Ok(0)
        );
        for (status, body) in [
            (200, ""),
            (200, "{}"),
            (200, r#"{"ResponseMetadata":{}}"#),
            (200, r#"{"ResponseMetadata":{},"Result":{}}"#),
            (200, r#"{"ResponseMetadata":{},"Result":{"LoadBalancers":[{}],"TotalCount":1}}"#),
            (404, "<html>"),
            (500, r#"{"ResponseMetadata":{},"Result":{"TotalCount":0}}"#),
        ] {
            assert_eq!(total(status, body), Err(Fault::Uncertain), "{body}");
        }
    }
}
