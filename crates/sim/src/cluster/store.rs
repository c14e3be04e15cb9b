//! The objects, and the rules that every write goes by.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::Instant;

use super::{Key, Kind, services::NodePorts, watch::Watches};
use crate::Json;

pub(crate) const EPOCH: Timestamp = Timestamp::constant(1_767_225_600, 0);

pub type Object = Arc<Value>;

/// A request that the server turned down.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{code} {reason}: {message}")]
pub struct Refusal {
    pub code: u16,
    pub reason: &'static str,
    pub message: String,
}

impl Refusal {
    pub(super) fn new(code: u16, reason: &'static str, message: impl Into<String>) -> Self {
        Self { code, reason, message: message.into() }
    }

    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self::new(422, "Invalid", message)
    }

    pub(super) fn status(&self) -> Value {
        let Self { code, reason, message } = self;
        json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message})
    }
}

pub type Answer<T = Object> = Result<T, Refusal>;

/// One entry of the log. Its place there, counted from 1, is its resourceVersion.
#[derive(Clone, Debug)]
pub struct Revision {
    pub at: Instant,
    pub key: Key,
    pub before: Option<Object>,
    /// Its last state, if it is gone.
    pub after: Object,
    pub gone: bool,
}

/// What a write may change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    AllButStatus,
    Status,
    /// For a test that plays a part of Kubernetes itself.
    All,
}

pub(super) struct Store {
    pub objects: BTreeMap<Key, Object>,
    pub log: Vec<Revision>,
    pub watches: Watches,
    node_ports: NodePorts,
    seed: u64,
    /// How many objects have had each key.
    incarnations: BTreeMap<Key, u32>,
    started: Instant,
}

impl Store {
    pub fn new(seed: u64) -> Self {
        Self {
            objects: BTreeMap::new(),
            log: Vec::new(),
            watches: Watches::default(),
            node_ports: NodePorts::default(),
            seed,
            incarnations: BTreeMap::new(),
            started: Instant::now(),
        }
    }

    pub fn require_served(&self, kind: Kind) -> Answer<()> {
        if kind.definition().is_some_and(|definition| !self.objects.contains_key(&definition)) {
            return Err(Refusal::new(404, "NotFound", "the server could not find the requested resource"));
        }
        Ok(())
    }

    pub fn get(&self, key: &Key) -> Answer {
        self.objects
            .get(key)
            .cloned()
            .ok_or_else(|| Refusal::new(404, "NotFound", format!("{key} not found")))
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = (&Key, &Object)> {
        self.objects.range(kind.key_in("", "")..).take_while(move |(key, _)| key.kind == kind)
    }

    pub fn create(&mut self, mut key: Key, mut object: Value, part: Part) -> Answer {
        self.require_served(key.kind)?;
        if key.name.is_empty() {
            key.name = format!("{}{:05x}", object["metadata"]["generateName"].text(), self.log.len());
        }
        if key.kind.is_namespaced() && self.get(&Kind::Namespace.key(&key.namespace))?.is_terminating() {
            return Err(Refusal::new(
                403,
                "Forbidden",
                format!("namespace {} is being terminated", key.namespace),
            ));
        }
        if key.kind.definition().is_some_and(|definition| self.objects[&definition].is_terminating()) {
            return Err(Refusal::new(
                405,
                "MethodNotAllowed",
                "the custom resource definition is terminating",
            ));
        }
        if self.objects.contains_key(&key) {
            return Err(Refusal::new(409, "AlreadyExists", format!("{key} already exists")));
        }
        if part == Part::AllButStatus {
            object.put("status", Value::Null);
        }
        object["apiVersion"] = key.kind.api_version().into();
        object["kind"] = key.kind.name().into();
        let metadata = &mut object["metadata"];
        metadata["name"] = key.name.as_str().into();
        metadata["uid"] = self.new_uid(&key).into();
        metadata["creationTimestamp"] = self.timestamp();
        metadata.put("namespace", key.kind.is_namespaced().then_some(key.namespace.as_str()).into());
        metadata.put("generation", key.kind.has_generation().then_some(1).into());
        metadata.put("deletionTimestamp", Value::Null);
        self.admit(&key, &Value::Null, &mut object)?;
        Ok(self.commit(key, object, false))
    }

    pub fn replace(&mut self, key: &Key, sent: Value, part: Part) -> Answer {
        let old = self.get(key)?;
        check_preconditions(key, &old, &sent["metadata"])?;
        let metadata = sent["metadata"].clone();
        let (mut new, status) = match part {
            Part::AllButStatus => (sent, Some(old["status"].clone())),
            Part::Status => (Value::clone(&old), Some(sent["status"].clone())),
            Part::All => (sent, None),
        };
        // Unlike that of a custom resource, the status of a Service takes labels and finalizers along.
        if part == Part::Status && key.kind == Kind::Service {
            for field in ["labels", "finalizers"] {
                new["metadata"].put(field, metadata[field].clone());
            }
        }
        if let Some(status) = status {
            new.put("status", status);
        }
        for field in ["apiVersion", "kind"] {
            new[field] = old[field].clone();
        }
        for field in
            "name namespace uid resourceVersion generation creationTimestamp deletionTimestamp".split(' ')
        {
            new["metadata"].put(field, old["metadata"][field].clone());
        }
        if old.is_terminating() && new.finalizers().iter().any(|added| !old.finalizers().contains(added)) {
            return Err(Refusal::invalid("no new finalizers can be added if the object is being deleted"));
        }
        self.admit(key, &old, &mut new)?;
        if new == *old {
            return Ok(old);
        }
        if content(&new).ne(content(&old)) {
            next_generation(&mut new);
        }
        let gone = new.is_terminating() && new.finalizers().is_empty();
        Ok(self.commit(key.clone(), new, gone))
    }

    pub fn merge(&mut self, key: &Key, patch: &Value, part: Part) -> Answer {
        let mut object = Value::clone(&*self.get(key)?);
        json_patch::merge(&mut object, patch);
        self.replace(key, object, part)
    }

    /// `options` are the API's `DeleteOptions`.
    pub fn delete(&mut self, key: &Key, options: &Value) -> Answer {
        let old = self.get(key)?;
        check_preconditions(key, &old, &options["preconditions"])?;
        if old.is_terminating() {
            return Ok(old);
        }
        let mut new = Value::clone(&old);
        if super::collector::waits_for_dependents(key.kind, options) {
            new["metadata"]["finalizers"] =
                [old.finalizers(), &[super::collector::FINALIZER.into()]].concat().into();
        }
        let gone = new.finalizers().is_empty();
        if !gone {
            new["metadata"]["deletionTimestamp"] = self.timestamp();
            next_generation(&mut new);
        }
        Ok(self.commit(key.clone(), new, gone))
    }

    fn admit(&mut self, key: &Key, old: &Value, new: &mut Value) -> Answer<()> {
        if let Some(metadata) = new["metadata"].as_object_mut() {
            metadata.retain(|_, value| !value.is_null() && *value != json!([]) && *value != json!({}));
        }
        match key.kind {
            Kind::Service => super::services::admit(old, new, &mut self.node_ports),
            Kind::Namespace => {
                new["metadata"]["labels"]["kubernetes.io/metadata.name"] = key.name.as_str().into();
                Ok(())
            }
            Kind::Event if new["note"].text().len() > 1024 => {
                Err(Refusal::invalid("note: can have at most 1024 characters"))
            }
            _ => Ok(()),
        }
    }

    pub fn commit(&mut self, key: Key, mut object: Value, gone: bool) -> Object {
        object["metadata"]["resourceVersion"] = (self.log.len() + 1).to_string().into();
        let after = Arc::new(object);
        let before =
            if gone { self.objects.remove(&key) } else { self.objects.insert(key.clone(), after.clone()) };
        let revision = Revision { at: Instant::now(), key, before, after: after.clone(), gone };
        self.watches.announce(&revision);
        self.log.push(revision);
        after
    }

    /// It does not depend on what else was created, so that runs can be compared.
    fn new_uid(&mut self, key: &Key) -> String {
        let count = self.incarnations.entry(key.clone()).and_modify(|count| *count += 1).or_default();
        let hex = hex::encode(&Sha256::digest(format!("{} {key} {count}", self.seed))[..16]);
        [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
    }

    /// In whole seconds, as Kubernetes has them, so that ages can tie.
    fn timestamp(&self) -> Value {
        (EPOCH + self.started.elapsed()).strftime("%Y-%m-%dT%H:%M:%SZ").to_string().into()
    }
}

fn check_preconditions(key: &Key, stored: &Value, expected: &Value) -> Answer<()> {
    for field in ["uid", "resourceVersion"] {
        if !expected[field].text().is_empty() && expected[field] != stored["metadata"][field] {
            return Err(Refusal::new(409, "Conflict", format!("{key} has another {field} by now")));
        }
    }
    Ok(())
}

fn content(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| !matches!(name.as_str(), "metadata" | "status"))
}

fn next_generation(object: &mut Value) {
    let next = object["metadata"]["generation"].as_u64().map(|generation| generation + 1);
    object["metadata"].put("generation", next.into());
}
