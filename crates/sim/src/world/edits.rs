//! What a user does with kubectl. A request that the server refuses fails the test.

#![expect(clippy::needless_pass_by_value, reason = "callers write the JSON in place")]

use serde_json::{Value, json};

use super::World;
use crate::{Json, Key, Kind, Object, Service, cluster::Answer, json::overlay};

impl World {
    /// A manifest for the world's first provider, with no port yet. Here and elsewhere, `name` is
    /// `<namespace>/<name>`, or a bare name in the namespace `default`.
    pub fn service(&self, name: &str) -> Service {
        Service::new(self.site, name)
    }

    /// As `kubectl apply`, for any kind: what the last manifest had and this one lacks is removed.
    /// A missing namespace is created.
    pub fn apply(&self, manifest: impl Into<Value>) {
        let manifest = manifest.into();
        let key = Key::of(&manifest).unwrap_or_else(|| panic!("no known kind, or no name: {manifest}"));
        let earlier = self.notes.lock().applied.insert(key.clone(), manifest.clone());
        if self.cluster.get(&key).is_some() {
            self.patch(key.kind, &key.path(), overlay(&earlier.unwrap_or_default(), &manifest));
        } else {
            self.create(key.kind, &key.path(), manifest);
        }
    }

    /// As `kubectl replace`: the annotations and finalizers that the manifest lacks are lost.
    pub fn replace(&self, manifest: impl Into<Value>) {
        let manifest = manifest.into();
        let key = Key::of(&manifest).unwrap_or_else(|| panic!("no known kind, or no name: {manifest}"));
        self.notes.lock().applied.insert(key.clone(), manifest.clone());
        self.follow_up(&key, self.cluster.replace(&key, manifest));
    }

    /// Applies each document.
    pub fn apply_yaml(&self, text: &str) {
        for manifest in serde_saphyr::from_multiple::<Value>(text).expect("the YAML is valid") {
            self.apply(manifest);
        }
    }

    /// A JSON merge patch of a Service.
    pub fn edit(&self, service: &str, patch: Value) {
        self.patch(Kind::Service, service, patch);
    }

    pub fn annotate(&self, service: &str, key: &str, value: &str) {
        self.edit(service, json!({"metadata": {"annotations": {key: value}}}));
    }

    pub fn unannotate(&self, service: &str, key: &str) {
        self.edit(service, json!({"metadata": {"annotations": {key: null}}}));
    }

    pub fn delete(&self, service: &str) {
        self.remove(Kind::Service, service);
    }

    /// Stops the operator and makes a Service vanish with all that it owns, as a restore from an older backup does.
    pub fn erase(&self, service: &str) {
        self.stop();
        let uid = self.object(Kind::Service, service).uid().to_owned();
        for kind in [Kind::LoadBalancerBinding, Kind::PoolService, Kind::Service] {
            for object in self.cluster.list(kind).iter().filter(|object| object.to_string().contains(&uid)) {
                let name = format!("{}/{}", object["metadata"]["namespace"].text(), object.name());
                self.patch(kind, &name, json!({"metadata": {"finalizers": null}}));
                // Losing its finalizers may have been enough.
                let _ = self.cluster.delete(&kind.key(&name));
            }
        }
    }

    pub fn create(&self, kind: Kind, name: &str, object: Value) -> Object {
        let key = kind.key(name);
        if kind.is_namespaced() && self.cluster.get(&Kind::Namespace.key(&key.namespace)).is_none() {
            self.create(Kind::Namespace, &key.namespace, json!({}));
        }
        self.follow_up(&key, self.cluster.create(&key, object))
    }

    /// A JSON merge patch of any object, its status included.
    pub fn patch(&self, kind: Kind, name: &str, patch: Value) {
        let key = kind.key(name);
        self.follow_up(&key, self.cluster.patch(&key, &patch));
    }

    /// Deletes any object.
    pub fn remove(&self, kind: Kind, name: &str) {
        let key = kind.key(name);
        self.cluster.delete(&key).unwrap_or_else(|refusal| panic!("cannot delete {key}: {refusal}"));
    }

    /// Removes a binding's finalizer and deletes it, so that the operator has no chance to replace it first.
    pub fn lose_binding(&self, name: &str) {
        self.patch(Kind::LoadBalancerBinding, name, json!({"metadata": {"finalizers": null}}));
        // Losing its finalizer may have been enough.
        let _ = self.cluster.delete(&Kind::LoadBalancerBinding.key(name));
    }

    fn follow_up(&self, key: &Key, answer: Answer) -> Object {
        let object = answer.unwrap_or_else(|refusal| panic!("cannot write {key}: {refusal}"));
        if key.kind == Kind::Service {
            self.slices.follow(key);
        }
        object
    }
}
