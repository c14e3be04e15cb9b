//! The seam between providers and the network.

use std::{error::Error, time::Duration};

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};

pub type Request = http::Request<Bytes>;
pub type Response = http::Response<Bytes>;

/// Far above the largest page that any of the clouds sends.
pub const MAX_REPLY_BYTES: usize = 16 << 20;

/// No reply came. The text holds no URL, since a query can hold a token.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct TransportError(pub String);

#[async_trait]
pub trait Transport: Send + Sync {
    async fn send(&self, request: Request) -> Result<Response, TransportError>;
}

/// The real network. It follows no redirect, since that would carry a signed request elsewhere.
pub struct Https {
    /// Follows `HTTP_PROXY` and its like.
    proxied: reqwest::Client,
    direct: reqwest::Client,
}

/// An extension that keeps a request away from any proxy. Through one, a metadata service would be out of
/// reach, or would be that of the proxy's machine and hand out that machine's keys.
#[derive(Clone, Copy)]
pub struct Direct;

impl Https {
    pub fn new() -> Result<Self, TransportError> {
        let builder = || {
            reqwest::Client::builder()
                .redirect(reqwest::redirect::Policy::none())
                .connect_timeout(Duration::from_secs(5))
        };
        Ok(Self { proxied: builder().build()?, direct: builder().no_proxy().build()? })
    }
}

#[async_trait]
impl Transport for Https {
    async fn send(&self, mut request: Request) -> Result<Response, TransportError> {
        // Gateways can refuse a write that states no length, and hyper states none for an empty body.
        if request.body().is_empty() && request.method() != http::Method::GET {
            request.headers_mut().insert(http::header::CONTENT_LENGTH, 0.into());
        }
        let client =
            if request.extensions().get::<Direct>().is_some() { &self.direct } else { &self.proxied };
        let mut reply = client.execute(request.try_into()?).await?;
        let mut body = BytesMut::new();
        while let Some(chunk) = reply.chunk().await? {
            if body.len() + chunk.len() > MAX_REPLY_BYTES {
                return Err(TransportError(format!("the reply is longer than {MAX_REPLY_BYTES} bytes")));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Response::from_parts(http::Response::from(reply).into_parts().0, body.freeze()))
    }
}

impl From<reqwest::Error> for TransportError {
    fn from(error: reqwest::Error) -> Self {
        let host = error.url().and_then(|url| url.host_str()).unwrap_or("the endpoint").to_owned();
        let error = error.without_url();
        let root = std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
        Self(format!("{host}: {}", root.unwrap_or(&error)))
    }
}
