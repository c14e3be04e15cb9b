//! The error envelope, and the codes that mean the same for every product.

use fairlead_cloud_client::{
    Action, Response,
    wire::{loose, nullable, unreadable},
};
use fairlead_model::{CloudResult, Fault};
use serde::Deserialize;

#[derive(Debug, Default)]
pub struct Refusal {
    pub action: &'static str,
    pub status: u16,
    pub code: String,
    pub message: String,
}

/// What every reply has besides its result.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Envelope {
    request_id: Option<String>,
    #[serde(default, deserialize_with = "loose")]
    code: Option<String>,
    #[serde(default, deserialize_with = "nullable")]
    message: String,
}

/// Some actions of ENS put a code in every reply.
const SUCCESS_CODES: [&str; 4] = ["0", "200", "OK", "Success"];

/// Knows one product's own codes. It is asked after the gateway's codes are ruled out. With `None`,
/// the status decides: a client error is `Refused`, and any other is `Uncertain`.
pub type Classify = fn(&Refusal) -> Option<Fault>;

/// A missing permission is not among these: the keys are good, and its message says what to grant.
const BAD_CREDENTIALS: [&str; 6] = [
    "IncompleteSignature",
    "InvalidAccessKeyId",
    "InvalidAccessKeySecret",
    "InvalidSecurityToken",
    "MissingSecurityToken",
    "SignatureDoesNotMatch",
];

impl Refusal {
    pub fn fault(&self, classify: Classify) -> Fault {
        if self.code.contains("Throttling") || self.status == 429 {
            Fault::Throttled
        } else if BAD_CREDENTIALS.iter().any(|family| self.code.starts_with(family)) {
            Fault::Auth
        } else if self.code.starts_with("InvalidTimeStamp") {
            Fault::ClockSkew
        } else if self.code == "SignatureNonceUsed" {
            // Something on the way sent the request twice.
            Fault::Uncertain
        } else {
            classify(self).unwrap_or(if (400..500).contains(&self.status) {
                Fault::Refused
            } else {
                Fault::Uncertain
            })
        }
    }
}

/// Passes a reply only if it is the gateway's own and has no error code, whatever its status says. Its
/// fields may then be left out without the result being in doubt.
pub fn check(action: Action, reply: &Response, classify: Classify) -> CloudResult<()> {
    let status = reply.status();
    let Envelope { request_id, code, message } = serde_json::from_slice(reply.body()).unwrap_or_default();
    match code.filter(|code| !SUCCESS_CODES.iter().any(|success| success.eq_ignore_ascii_case(code))) {
        Some(code) => {
            let refusal = Refusal { action: action.name, status: status.as_u16(), code, message };
            Err(action.error(refusal.fault(classify), &refusal.code, &refusal.message))
        }
        None if status.is_success() && request_id.is_some() => Ok(()),
        None if status == http::StatusCode::TOO_MANY_REQUESTS => {
            Err(action.error(Fault::Throttled, status.as_str(), "too many requests"))
        }
        // A proxy's page says nothing about the resource, even with status 404.
        None => Err(unreadable(
            action,
            format!("HTTP {} with neither a result nor an error code", status.as_u16()),
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_gateways_codes_come_before_a_products() {
        let missing: Classify = |refusal| refusal.code.ends_with("NotFound").then_some(Fault::NotFound);
        for (status, body, fault) in [
            (400, r#"{"Code":"Rejected.Throttling"}"#, Fault::Throttled),
            (404, r#"{"Code":"InvalidAccessKeyId.NotFound"}"#, Fault::Auth),
            (404, r#"{"Code":"ListenerNotFound"}"#, Fault::NotFound),
            (403, r#"{"Code":"Forbidden.RAM"}"#, Fault::Refused),
            (500, r#"{"Code":"InternalError"}"#, Fault::Uncertain),
            (404, "<html>NotFound</html>", Fault::Uncertain),
            (200, r#"{"RequestId":"1","Code":"Throttling.User"}"#, Fault::Throttled),
            (200, r#"{"RequestId":"1","Code":50010}"#, Fault::Uncertain),
            (200, "{}", Fault::Uncertain),
        ] {
            let reply = http::Response::builder().status(status).body(body.into()).unwrap();
            assert_eq!(check(Action::read("Look"), &reply, missing).unwrap_err().fault, fault, "{body}");
        }
    }
}
