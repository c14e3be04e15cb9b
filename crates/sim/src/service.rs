//! A Service manifest, built step by step.

use serde_json::{Value, json};

use crate::{Json, Kind, Site};

/// Made by [`crate::World::service`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Service {
    site: &'static Site,
    manifest: Value,
}

impl Service {
    pub fn new(site: &'static Site, name: &str) -> Self {
        let key = Kind::Service.key(name);
        let manifest = json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"namespace": key.namespace, "name": key.name, "annotations": {}},
            "spec": {
                "type": "LoadBalancer",
                "loadBalancerClass": format!("fairlead.dev/{}", site.provider),
                "selector": {"app": key.name},
            },
        });
        let service = Self { site, manifest };
        if site.is_edge() { service.pools(&format!("cloud={}", site.provider)) } else { service }
    }

    /// A port named `tcp-<number>`, which leads to the pods' port 8080.
    pub fn tcp(self, port: u16) -> Self {
        self.port(json!({"name": format!("tcp-{port}"), "port": port, "targetPort": 8080}))
    }

    /// A port named `udp-<number>`, which leads to the pods' port 8080.
    pub fn udp(self, port: u16) -> Self {
        self.port(json!({"name": format!("udp-{port}"), "port": port, "targetPort": 8080, "protocol": "UDP"}))
    }

    /// Adds an entry to `spec.ports`.
    pub fn port(mut self, port: Value) -> Self {
        let mut ports = self.manifest["spec"]["ports"].items().to_vec();
        ports.push(port);
        self.manifest["spec"]["ports"] = ports.into();
        self
    }

    pub fn annotate(mut self, key: &str, value: &str) -> Self {
        self.manifest["metadata"]["annotations"][key] = value.into();
        self
    }

    /// An annotation under the vendor's prefix.
    pub fn vendor(self, suffix: &str, value: &str) -> Self {
        let key = self.site.key(suffix);
        self.annotate(&key, value)
    }

    /// An annotation under `fairlead.dev/`.
    pub fn portable(self, suffix: &str, value: &str) -> Self {
        self.annotate(&format!("fairlead.dev/{suffix}"), value)
    }

    /// One instance in each NodePool that the selector matches.
    pub fn pools(self, selector: &str) -> Self {
        self.annotate(crate::POOL_SELECTOR, selector)
    }

    /// Has its own listeners on an existing instance, by the vendor's rules.
    pub fn reusing(self, instance: &str) -> Self {
        let annotations = self.site.reuse_annotations.iter();
        annotations.fold(self.portable("instance-id", instance), |service, (key, value)| {
            service.annotate(key, value)
        })
    }

    pub fn local(self) -> Self {
        self.spec("externalTrafficPolicy", "Local")
    }

    pub fn class(self, class: &str) -> Self {
        self.spec("loadBalancerClass", class)
    }

    pub fn classless(self) -> Self {
        self.spec("loadBalancerClass", Value::Null)
    }

    /// As it would be written for the vendor's controller.
    pub fn for_the_vendor(self) -> Self {
        let site = self.site;
        let service = self.spec("loadBalancerClass", site.vendor_class);
        site.vendor_annotations.iter().fold(service, |service, (suffix, value)| service.vendor(suffix, value))
    }

    /// Sets a field of the spec. Null removes it.
    pub fn spec(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.manifest["spec"].put(field, value.into());
        self
    }
}

impl From<Service> for Value {
    fn from(service: Service) -> Self {
        service.manifest
    }
}
