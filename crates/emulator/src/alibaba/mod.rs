//! Alibaba Cloud's RPC gateway, which fronts SLB, NLB and ENS, and its sources of temporary keys.

pub(crate) mod metadata;
mod signature;
pub(crate) mod sts;

use bytes::Bytes;
use http::{Method, Request, Response};
use serde_json::json;
use tokio::time::Instant;

use crate::Cloud;
use crate::accounts::Accounts;
use crate::kit::wire::{self, header};
use crate::kit::{ApiError, Decoded, Gateway, Refusal, Reply, Result};

pub(crate) const ENS_VERSION: &str = "2017-11-10";

/// What a V1 request carries besides its action's parameters.
const SYSTEM_PARAMS: [&str; 11] = [
    "AccessKeyId",
    "Action",
    "Format",
    "SecurityToken",
    "Signature",
    "SignatureMethod",
    "SignatureNonce",
    "SignatureType",
    "SignatureVersion",
    "Timestamp",
    "Version",
];

pub(crate) struct AlibabaGateway;

impl Gateway for AlibabaGateway {
    fn decode(&self, request: &Request<Bytes>) -> Option<Decoded> {
        if request.uri().path() != "/" {
            return metadata::decode(request);
        }
        let mut params = wire::query_and_form(request);
        // Volcengine has `Action` and `Version` too, but none of these.
        let is_ours = header(request, "x-acs-action").is_some()
            || ["Signature", "RoleArn", "Format"].iter().any(|name| params.contains_key(*name));
        if !is_ours {
            return None;
        }
        let field = |param: &str, name| {
            params.get(param).map(String::as_str).or(header(request, name)).unwrap_or_default().to_owned()
        };
        let (action, api) = (field("Action", "x-acs-action"), field("Version", "x-acs-version"));
        let malformed = if ![Method::GET, Method::POST].contains(request.method()) {
            Some(ApiError::new(400, "UnsupportedHTTPMethod", "Only GET and POST are supported."))
        } else if !field("Format", "accept").to_ascii_lowercase().contains("json") {
            let message = "The cloud would answer in XML. Send Format=JSON, or accept application/json.";
            Some(ApiError::new(400, "InvalidParameter.Format", message))
        } else {
            None
        };
        params.retain(|name, _| !SYSTEM_PARAMS.contains(&name.as_str()));
        let cloud = match api.as_str() {
            ENS_VERSION => Cloud::AlibabaElb,
            _ if crate::nlb::serves(&api, &action) => Cloud::AlibabaNlb,
            _ => Cloud::AlibabaSlb,
        };
        Some(Decoded { cloud, api, action, params, malformed })
    }

    fn authenticate(
        &self,
        request: &Request<Bytes>,
        accounts: &mut Accounts,
        now: Instant,
    ) -> Result<String> {
        signature::Signed::read(request)?.verify(accounts, now)
    }

    fn encode(&self, call: &Decoded, request_id: &str, reply: Reply) -> Response<Bytes> {
        if call.api == metadata::NAME {
            return metadata::encode(reply);
        }
        let error = match reply {
            Ok(payload) => {
                return wire::json_response(200, &wire::merge(json!({"RequestId": request_id}), payload));
            }
            Err(error) => error,
        };
        let body = json!({
            "RequestId": request_id, "HostId": "emulator", "Code": error.code, "Message": error.message,
            "Recommend": "",
        });
        let mut response = wire::json_response(error.status, &body);
        if let Some(wait) = error.retry_after {
            let milliseconds = u64::try_from(wait.as_millis()).unwrap_or(u64::MAX).max(1);
            response.headers_mut().insert("x-acs-retry-after", milliseconds.into());
        }
        response
    }
}

/// The gateway's codes. A product passes on the refusals for which it has none of its own.
pub(crate) fn word(refusal: &Refusal) -> ApiError {
    let (status, code) = match refusal {
        Refusal::Missing(_) => (400, "MissingParameter"),
        Refusal::Invalid { .. } | Refusal::TooMany { .. } | Refusal::BadIndex(_) => (400, "InvalidParameter"),
        Refusal::UnknownParameter(_) => (400, "InvalidParameter.Unknown"),
        Refusal::UnknownApi(_) => (400, "InvalidVersion"),
        Refusal::UnknownAction(_) => (404, "InvalidAction.NotFound"),
        Refusal::Throttled => (400, "Throttling.User"),
        Refusal::OutsideProject => (403, "Forbidden.RAM"),
        Refusal::Internal => (500, "InternalError"),
        Refusal::Unavailable => (503, "ServiceUnavailable"),
    };
    ApiError::new(status, code, refusal.to_string())
}
