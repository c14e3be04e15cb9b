//! The calls that get a role's keys, as far as the clouds agree on them.

use std::path::Path;

use bytes::Bytes;
use fairlead_model::{CloudError, CloudResult, Fault};
use http::{Method, StatusCode};

use crate::{Action, Client, Direct, Keys, Response};

/// It changes nothing that matters, so it may be repeated like a read.
pub const METADATA: Action = Action::read("InstanceMetadata");

impl Client {
    /// A client whose secret is a projected ServiceAccount token, which keeps that out of errors. The
    /// kubelet replaces the file from time to time.
    pub fn with_token_file(&self, file: &Path) -> CloudResult<Self> {
        let token = std::fs::read_to_string(file).map_err(|error| {
            CloudError::new(
                Fault::Auth,
                "workload identity",
                "NoToken",
                format!("{}: {error}", file.display()),
            )
        })?;
        Ok(self.with_keys(Keys { secret: token.trim().into(), ..Keys::blank() }))
    }

    /// Asks a machine's metadata service.
    pub async fn metadata(
        &self,
        method: Method,
        url: &str,
        (name, value): (&str, &str),
    ) -> CloudResult<Response> {
        let request = |_: &Keys| {
            http::Request::builder()
                .method(&method)
                .uri(url)
                .header(name, value)
                .extension(Direct)
                .body(Bytes::new())
        };
        let decode = |reply: &Response| {
            let (fault, advice) = match reply.status() {
                status if status.is_success() => return Ok(reply.clone()),
                StatusCode::TOO_MANY_REQUESTS => (Fault::Throttled, ""),
                status if status.is_server_error() => (Fault::Uncertain, ""),
                _ => (Fault::Refused, "; is the role attached to this machine?"),
            };
            Err(METADATA.error(fault, "NoRole", format!("HTTP {} for {url}{advice}", reply.status())))
        };
        self.call(METADATA, request, decode).await
    }
}
