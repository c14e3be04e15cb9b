//! The server's HTTP face.

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use bytes::Bytes;
use futures::StreamExt;
use http::{Method, Request, Response, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use serde_json::{Value, json};

use super::{Answer, Cluster, Key, Kind, Mishap, Object, Refusal, State, store::Part, watch::Filter};
use crate::Json;

pub(crate) type Reply = Response<UnsyncBoxBody<Bytes, Infallible>>;

#[derive(Debug, thiserror::Error)]
#[error("the connection to the API server was lost")]
pub(crate) struct ConnectionLost;

/// An extension of the reply that ends a list.
#[derive(Clone)]
pub(crate) struct Listed(pub Kind);

/// Without it, a loop of writes would keep the clock from ever moving.
const WRITE_TIME: Duration = Duration::from_millis(5);

struct Route {
    kind: Kind,
    namespace: Option<String>,
    name: Option<String>,
    part: Part,
    query: BTreeMap<String, String>,
}

impl Route {
    fn parse(uri: &http::Uri) -> Option<Self> {
        let segments: Vec<_> = uri.path().split('/').skip(1).collect();
        let (group, rest) = match &segments[..] {
            ["api", _, rest @ ..] => ("", rest),
            ["apis", group, _, rest @ ..] => (*group, rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some((*namespace).to_owned()), rest),
            _ => (None, rest),
        };
        let (plural, name, part) = match rest {
            [plural] => (plural, None, Part::AllButStatus),
            [plural, name] => (plural, Some(*name), Part::AllButStatus),
            [plural, name, "status"] => (plural, Some(*name), Part::Status),
            _ => return None,
        };
        let kind = *Kind::ALL.iter().find(|kind| (kind.group(), kind.plural()) == (group, plural))?;
        let query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        Some(Self { kind, namespace, name: name.map(str::to_owned), part, query })
    }

    fn key(&self, name: &str) -> Key {
        self.kind.key_in(self.namespace.as_deref().unwrap_or_default(), name)
    }

    fn param(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn number(&self, name: &str) -> Option<usize> {
        self.param(name)?.parse().ok()
    }

    fn filter(&self) -> Answer<Filter> {
        let name = self.param("fieldSelector").map(|selector| {
            selector.strip_prefix("metadata.name=").map(str::to_owned).ok_or_else(|| unsupported(selector))
        });
        let labels =
            self.param("labelSelector").map(|selector| selector.parse().map_err(|_| unsupported(selector)));
        let namespace = self.namespace.clone();
        Ok(Filter { kind: self.kind, namespace, name: name.transpose()?, labels: labels.transpose()? })
    }
}

impl Cluster {
    pub(crate) async fn serve(&self, request: Request<Bytes>) -> Result<Reply, ConnectionLost> {
        let Some(route) = Route::parse(request.uri()) else {
            return Ok(refuse(&unsupported(request.uri().path())));
        };
        let is_write = request.method() != Method::GET;
        let mishap = self
            .0
            .lock()
            .faults
            .iter_mut()
            .find_map(|fault| fault.strike(route.kind, route.name.as_deref(), is_write));
        match mishap {
            Some(Mishap::Fail) => return Ok(refuse(&Refusal::new(500, "InternalError", "etcd is unwell"))),
            Some(Mishap::Delay(delay)) => tokio::time::sleep(delay).await,
            Some(Mishap::LoseReply) | None if is_write => tokio::time::sleep(WRITE_TIME).await,
            Some(Mishap::LoseReply) | None => {}
        }
        let reply =
            self.write(|state| state.answer(&route, &request)).unwrap_or_else(|refusal| refuse(&refusal));
        if mishap == Some(Mishap::LoseReply) { Err(ConnectionLost) } else { Ok(reply) }
    }
}

impl State {
    fn answer(&mut self, route: &Route, request: &Request<Bytes>) -> Answer<Reply> {
        self.store.require_served(route.kind)?;
        let body: Value = serde_json::from_slice(request.body()).unwrap_or_default();
        let key = route.key(route.name.as_deref().unwrap_or(body.name()));
        let object = match (request.method(), &route.name) {
            (&Method::GET, None) if route.param("watch").is_some() => return self.watch(route),
            (&Method::GET, None) => return self.list(route),
            (&Method::GET, Some(_)) => self.store.get(&key),
            (&Method::POST, None) => self.store.create(key, body, route.part),
            (&Method::PUT, Some(_)) => self.store.replace(&key, body, route.part),
            (&Method::DELETE, Some(_)) => self.store.delete(&key, &body),
            (&Method::PATCH, Some(_)) => {
                match request.headers().get(CONTENT_TYPE).map(http::HeaderValue::as_bytes) {
                    Some(b"application/merge-patch+json") => self.store.merge(&key, &body, route.part),
                    Some(b"application/strategic-merge-patch+json") => {
                        let patch = keep_other_conditions(&*self.store.get(&key)?, body);
                        self.store.merge(&key, &patch, route.part)
                    }
                    _ => Err(unsupported("this type of patch")),
                }
            }
            (method, _) => Err(unsupported(method.as_str())),
        }?;
        Ok(reply(200, &object))
    }

    /// All pages show the revision of the first.
    fn list(&mut self, route: &Route) -> Answer<Reply> {
        let (revision, mut items) = if let Some(token) = route.param("continue") {
            self.pages
                .remove(token)
                .ok_or_else(|| Refusal::new(410, "Expired", "the continue token is too old"))?
        } else {
            let filter = route.filter()?;
            let matching = self.store.all(route.kind).filter(|(key, object)| filter.admits(key, object));
            (self.store.log.len(), matching.map(|(_, object)| object.clone()).collect::<Vec<Object>>())
        };
        let mut metadata = json!({"resourceVersion": revision.to_string()});
        if let Some(limit) = route.number("limit").filter(|limit| (1..items.len()).contains(limit)) {
            self.pages_cut += 1;
            metadata["continue"] = self.pages_cut.to_string().into();
            self.pages.insert(self.pages_cut.to_string(), (revision, items.split_off(limit)));
        }
        let kind = format!("{}List", route.kind.name());
        let mut page = reply(
            200,
            &json!({"apiVersion": route.kind.api_version(), "kind": kind, "metadata": metadata, "items": items}),
        );
        if metadata["continue"].is_null() {
            page.extensions_mut().insert(Listed(route.kind));
        }
        Ok(page)
    }

    fn watch(&mut self, route: &Route) -> Answer<Reply> {
        let since = route.number("resourceVersion").ok_or_else(|| unsupported("a watch without a list"))?;
        let patience = Duration::from_secs(route.number("timeoutSeconds").unwrap_or(1800) as u64);
        let lines = self.store.watches.open(route.filter()?, &self.store.log, since, patience);
        Ok(Response::new(StreamBody::new(lines.map(|line| Ok(Frame::data(line)))).boxed_unsync()))
    }
}

/// The one list that the operator patches strategically is merged by `type`.
fn keep_other_conditions(object: &Value, mut patch: Value) -> Value {
    if let Some(sent) = patch.pointer_mut("/status/conditions").and_then(Value::as_array_mut) {
        let mut others = object["status"]["conditions"].items().to_vec();
        others.retain(|old| !sent.iter().any(|new| new["type"] == old["type"]));
        sent.splice(..0, others);
    }
    patch
}

fn unsupported(what: &str) -> Refusal {
    Refusal::new(400, "BadRequest", format!("the in-memory API server does not support {what}"))
}

fn refuse(refusal: &Refusal) -> Reply {
    reply(refusal.code, &refusal.status())
}

fn reply(code: u16, body: &Value) -> Reply {
    let body = Full::from(serde_json::to_vec(body).expect("JSON can be written to memory"));
    Response::builder().status(code).body(body.boxed_unsync()).expect("the status code is valid")
}
