//! What a user sees, in the cluster and in the cloud.

use std::net::{IpAddr, SocketAddr};

use fairlead_emulator::{
    Call, Snapshot,
    snapshot::{Instance, Listener, resolve},
};
use serde_json::Value;

use super::World;
use crate::{Json, Kind, Object};

/// A condition, or an Event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// A condition is true, or an Event is no warning.
    pub ok: bool,
    pub reason: String,
    pub message: String,
}

impl Report {
    pub fn condition(object: &Value, name: &str) -> Option<Self> {
        let found =
            object["status"]["conditions"].items().iter().find(|condition| condition["type"] == name)?;
        let [reason, message] = ["reason", "message"].map(|field| found[field].text().to_owned());
        Some(Self { ok: found["status"] == "True", reason, message })
    }

    /// Fails the test unless it has this reason, and all these words in its message.
    #[track_caller]
    pub fn assert(&self, reason: &str, words: &[&str]) {
        let fits = self.reason == reason && words.iter().all(|word| self.message.contains(word));
        assert!(fits, "expected {reason} with {words:?}, found {self:?}");
    }
}

/// A place in the call log.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bookmark(usize);

impl World {
    pub fn get(&self, kind: Kind, name: &str) -> Option<Object> {
        self.cluster.get(&kind.key(name))
    }

    pub fn exists(&self, service: &str) -> bool {
        self.get(Kind::Service, service).is_some()
    }

    #[track_caller]
    pub fn object(&self, kind: Kind, name: &str) -> Object {
        let Some(object) = self.get(kind, name) else { panic!("there is no {}", kind.key(name)) };
        object
    }

    /// Whether the Service's load balancer is ready, and if not, why. Blank if it does not say.
    #[track_caller]
    pub fn ready(&self, service: &str) -> Report {
        Report::condition(&self.object(Kind::Service, service), crate::READY).unwrap_or_default()
    }

    /// Whether the Service is valid, and if not, why. Blank if it does not say.
    #[track_caller]
    pub fn accepted(&self, service: &str) -> Report {
        Report::condition(&self.object(Kind::Service, service), crate::ACCEPTED).unwrap_or_default()
    }

    /// Whether a request can be answered on every port of the Service. Blank if it does not say.
    #[track_caller]
    pub fn serving(&self, service: &str) -> Report {
        Report::condition(&self.object(Kind::Service, service), crate::SERVING).unwrap_or_default()
    }

    /// Whether the world's first provider is ready, and if not, why.
    pub fn provider_ready(&self) -> Report {
        Report::condition(&self.object(Kind::LoadBalancerProvider, self.site.provider), "Ready")
            .unwrap_or_default()
    }

    /// The IDs in the status of the world's first provider, each with its Service's name if that is known.
    pub fn orphans(&self) -> Vec<(String, String)> {
        let status = &self.object(Kind::LoadBalancerProvider, self.site.provider)["status"];
        let named =
            |id: &Value| (id.text().to_owned(), status["orphanServices"][id.text()].text().to_owned());
        status["orphans"].items().iter().map(named).collect()
    }

    #[track_caller]
    pub fn assert_ready(&self, service: &str) {
        let (ready, accepted) = (self.ready(service), self.accepted(service));
        assert!(ready.ok && accepted.ok, "{service} is not ready: {ready:?}, {accepted:?}");
    }

    /// The Events about a Service, oldest first.
    pub fn events(&self, service: &str) -> Vec<Report> {
        self.events_about(Kind::Service, service)
    }

    pub fn events_about(&self, kind: Kind, name: &str) -> Vec<Report> {
        let key = kind.key(name);
        let mut events = self.cluster.list(Kind::Event);
        events.retain(|event| {
            let about = &event["regarding"];
            about["kind"] == kind.name()
                && kind.key_in(about["namespace"].text(), about["name"].text()) == key
        });
        events.sort_by_key(|event| event["metadata"]["resourceVersion"].text().parse::<usize>().ok());
        let report = |event: &Object| Report {
            ok: event["type"] != "Warning",
            reason: event["reason"].text().to_owned(),
            message: event["note"].text().to_owned(),
        };
        events.iter().map(report).collect()
    }

    /// The addresses in the Service's status.
    #[track_caller]
    pub fn addresses(&self, service: &str) -> Vec<IpAddr> {
        addresses(&self.object(Kind::Service, service))
    }

    /// Where clients reach the Service's first port.
    #[track_caller]
    pub fn endpoint(&self, service: &str) -> SocketAddr {
        let Some(endpoint) = endpoint(&self.object(Kind::Service, service)) else {
            panic!("{service} shows no address: {:?}", self.ready(service))
        };
        endpoint
    }

    /// The names of the nodes and pods that get what is sent there over TCP, sorted.
    pub fn backends_at(&self, endpoint: SocketAddr) -> Vec<String> {
        let mut names: Vec<_> =
            self.snapshot().backends_at(endpoint).iter().map(|it| self.host_at(it.ip)).collect();
        names.sort();
        names
    }

    /// The nodePort of the Service's first port with this number.
    #[track_caller]
    pub fn node_port(&self, service: &str, port: u16) -> u16 {
        let object = self.object(Kind::Service, service);
        let entry = object["spec"]["ports"].items().iter().find(|entry| entry["port"] == port);
        entry.and_then(|entry| entry["nodePort"].port()).expect("the port has a nodePort")
    }

    pub fn snapshot(&self) -> Snapshot {
        self.emulator.snapshot()
    }

    /// The instance at the Service's first address.
    #[track_caller]
    pub fn instance(&self, service: &str) -> Instance {
        let found = self.addresses(service).first().and_then(|ip| self.snapshot().instance_at(*ip).cloned());
        let Some(instance) = found else {
            panic!(
                "{service} shows no instance's address: {:?}, {:?}",
                self.ready(service),
                self.accepted(service)
            )
        };
        instance
    }

    /// The first listener with this number on the Service's instance.
    #[track_caller]
    pub fn listener(&self, service: &str, port: u16) -> Listener {
        let found = self.instance(service).listeners.into_iter().find(|listener| listener.port == port);
        let Some(listener) = found else {
            panic!("{service} has no listener {port}: {:?}", self.ready(service))
        };
        listener
    }

    /// The names of the nodes and pods behind that listener, sorted.
    #[track_caller]
    pub fn backends(&self, service: &str, port: u16) -> Vec<String> {
        let mut names: Vec<_> =
            self.listener(service, port).backends.iter().map(|b| self.host_at(b.ip)).collect();
        names.sort();
        names
    }

    /// The name of a node or a pod, else the address itself.
    pub fn host_at(&self, ip: IpAddr) -> String {
        self.notes.lock().hosts.get(&ip).cloned().unwrap_or_else(|| ip.to_string())
    }

    #[track_caller]
    pub fn assert_cloud_is_empty(&self) {
        assert_eq!(self.snapshot(), Snapshot::default());
    }

    pub fn bookmark(&self) -> Bookmark {
        Bookmark(self.emulator.call_count())
    }

    pub fn has_no_calls_since(&self, bookmark: Bookmark) -> bool {
        self.emulator.call_count() == bookmark.0
    }

    pub fn calls_since(&self, bookmark: Bookmark) -> Vec<Call> {
        self.emulator.calls().split_off(bookmark.0)
    }

    /// The actions of the writes that were tried, whatever came of them.
    pub fn writes_since(&self, bookmark: Bookmark) -> Vec<String> {
        self.calls_since(bookmark).into_iter().filter(|call| call.is_write).map(|call| call.action).collect()
    }

    #[track_caller]
    pub fn assert_no_writes_since(&self, bookmark: Bookmark) {
        assert_eq!(self.writes_since(bookmark), [""; 0], "the cloud was written to");
    }
}

/// Those in the status of a Service or a PoolService. A host name stands for the address of its first zone.
pub fn addresses(service: &Value) -> Vec<IpAddr> {
    let ingress = service["status"]["loadBalancer"]["ingress"].items();
    ingress
        .iter()
        .filter_map(|entry| entry["ip"].text().parse().ok().or_else(|| resolve(entry["hostname"].text())))
        .collect()
}

/// Where a Service's status sends the clients of its first port.
pub fn endpoint(service: &Value) -> Option<SocketAddr> {
    let picked = service["status"]["loadBalancer"]["ingress"][0]["ports"][0]["port"].port();
    Some(SocketAddr::new(
        *addresses(service).first()?,
        picked.or(service["spec"]["ports"][0]["port"].port())?,
    ))
}
