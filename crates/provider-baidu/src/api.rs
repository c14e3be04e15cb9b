//! Signed requests to the BLB, EIP, tag and VPC services.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use fairlead_cloud_client::{Client, Connection, Endpoint, Keys, Request, Response, SettingsError, wire};
use fairlead_model::CloudResult;
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use crate::{
    calls::{Call, Service},
    credentials, faults,
    sign::Signed,
    wire::Page,
};

/// A BLB refuses a write that follows another at once. Waiting costs no call; if this is too short,
/// the client's retries take over.
const PAUSE_AFTER_WRITE: Duration = Duration::from_millis(100);

pub struct Api {
    client: Client,
    blb: Endpoint,
    eip: Endpoint,
    tag: Endpoint,
    vpc: Endpoint,
    /// When each BLB that was just written to may be written to again.
    resting: Mutex<BTreeMap<String, Instant>>,
}

impl Api {
    pub fn new(connection: &Connection) -> Result<Self, SettingsError> {
        if connection.endpoints.private {
            let message = "is not available for baidu-blb, which publishes no hosts for VPCs; set endpoints";
            return Err(SettingsError::new("privateEndpoints", message));
        }
        let regional = |host, service| {
            connection.endpoints.or(host, &format!("https://{service}.{}.baidubce.com", connection.region))
        };
        Ok(Self {
            client: credentials::client(connection)?,
            blb: regional("blb", "blb")?,
            eip: regional("eip", "eip")?,
            tag: connection.endpoints.or("tag", "https://tag.baidubce.com")?,
            vpc: regional("vpc", "bcc")?,
            resting: Mutex::default(),
        })
    }

    pub fn call<'a>(&'a self, call: &'static Call) -> Draft<'a> {
        let query = call.flag().map(|flag| (flag, String::new())).into_iter().collect();
        Draft { api: self, call, subject: "", query, token: None, body: Bytes::new() }
    }

    pub async fn await_turn(&self, blb: &str) {
        let until = self.resting.lock().remove(blb);
        if let Some(until) = until {
            sleep_until(until).await;
        }
    }

    fn note_write(&self, blb: &str) {
        let (mut resting, now) = (self.resting.lock(), Instant::now());
        resting.retain(|_, until| *until > now);
        resting.insert(blb.to_owned(), now + PAUSE_AFTER_WRITE);
    }

    fn endpoint(&self, service: Service) -> &Endpoint {
        match service {
            Service::Blb => &self.blb,
            Service::Eip => &self.eip,
            Service::Tag => &self.tag,
            Service::Vpc => &self.vpc,
        }
    }
}

/// A request in the making.
#[derive(Clone)]
#[must_use]
pub struct Draft<'a> {
    api: &'a Api,
    call: &'static Call,
    subject: &'a str,
    query: Vec<(&'static str, String)>,
    token: Option<String>,
    body: Bytes,
}

impl<'a> Draft<'a> {
    /// The BLB, EIP or VPC in the path.
    pub fn on(self, subject: &'a str) -> Self {
        Self { subject, ..self }
    }

    pub fn query(mut self, name: &'static str, value: &(impl ToString + ?Sized)) -> Self {
        self.query.push((name, value.to_string()));
        self
    }

    pub fn body(self, body: &Value) -> Self {
        Self { body: body.to_string().into(), ..self }
    }

    /// An idempotency token that outlives this call. Other writes get a random one.
    pub fn token(self, token: String) -> Self {
        Self { token: Some(token), ..self }
    }

    /// For a call with no result.
    pub async fn send(self) -> CloudResult<()> {
        let action = self.call.action;
        self.exchange(|reply| {
            if reply.body().is_empty() { Ok(()) } else { wire::json::<IgnoredAny>(action, reply).map(drop) }
        })
        .await
    }

    pub async fn fetch<T: DeserializeOwned>(self) -> CloudResult<T> {
        let action = self.call.action;
        self.exchange(|reply| wire::json(action, reply)).await
    }

    /// The items of all pages.
    pub async fn list<T: DeserializeOwned>(self) -> CloudResult<Vec<T>> {
        let action = self.call.action;
        wire::pages(action, |marker: Option<String>| {
            let draft = marker.iter().fold(self.clone(), |draft, marker| draft.query("marker", marker));
            async move {
                let page: Page<T> = draft.fetch().await?;
                if page.items.is_none() && page.is_truncated.is_none() {
                    return Err(wire::unreadable(action, "the reply is no page of a list"));
                }
                match (
                    page.is_truncated.unwrap_or(false),
                    page.next_marker.filter(|marker| !marker.is_empty()),
                ) {
                    (true, None) => Err(wire::unreadable(action, "a truncated list has no nextMarker")),
                    (more, marker) => Ok((page.items.unwrap_or_default(), marker.filter(|_| more))),
                }
            }
        })
        .await
    }

    async fn exchange<T>(mut self, decode: impl Fn(&Response) -> CloudResult<T> + Sync) -> CloudResult<T> {
        let action = self.call.action;
        if action.writes && self.call.service != Service::Tag {
            let token = self.token.take().unwrap_or_else(|| format!("{:032x}", fastrand::u128(..)));
            self.query.push(("clientToken", token));
        }
        let decode = |reply: &Response| faults::check(action, reply).and_then(|()| decode(reply));
        let changes_blb = action.writes && self.call.service == Service::Blb && !self.subject.is_empty();
        if changes_blb {
            self.api.await_turn(self.subject).await;
        }
        let result = self.api.client.call(action, |keys| self.sign(keys), decode).await?;
        if changes_blb {
            self.api.note_write(self.subject);
        }
        Ok(result)
    }

    fn sign(&self, keys: &Keys) -> Result<Request, http::Error> {
        let endpoint = self.api.endpoint(self.call.service);
        let date = format!("{:.0}", jiff::Timestamp::now());
        let mut headers = vec![("host", endpoint.host()), ("x-bce-date", &date)];
        headers.extend(keys.token.iter().map(|token| ("x-bce-security-token", token.expose_secret())));
        let query: Vec<_> = self.query.iter().map(|(name, value)| (*name, value.as_str())).collect();
        let signed = Signed {
            method: self.call.method.as_str(),
            path: &self.call.path(self.subject),
            query: &query,
            headers: &headers,
            date: &date,
            valid_seconds: 1800,
        };
        let request = http::Request::builder()
            .method(&self.call.method)
            .uri(format!("{endpoint}{}", signed.target()))
            .header("authorization", signed.authorization(keys))
            .header("content-type", "application/json;charset=utf-8");
        headers
            .iter()
            .fold(request, |request, (name, value)| request.header(*name, *value))
            .body(self.body.clone())
    }
}
