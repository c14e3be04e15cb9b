//! The mutating webhook. Every replica serves it, from its own caches.
//!
//! The chart registers it with `failurePolicy: Ignore`, so a request that gets no answer goes through as it is.
//! The chart's admission policy then refuses just the Services that should have been given a class.

mod bundle;
mod certificates;
mod pods;
mod server;
mod services;
#[cfg(test)]
mod tests;

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use fairlead_api::names;
use fairlead_cloud_client::Driver;
use json_patch::{AddOperation, PatchOperation, jsonptr::PointerBuf};
use parking_lot::Mutex;
use prometheus::IntCounterVec;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::{Error, cluster::Cluster, metrics::Metrics};

pub struct Webhook {
    cluster: Arc<Cluster>,
    drivers: &'static [Driver],
    admissions: IntCounterVec,
    /// Has the certificate that new connections get.
    tls: Mutex<Option<TlsAcceptor>>,
    /// Set once the API server trusts this replica, or has no webhook to call.
    ready: OnceLock<()>,
}

/// What to do with a request.
#[derive(Debug, PartialEq)]
enum Answer {
    Patch(Vec<PatchOperation>),
    Refuse(String),
}

impl Answer {
    const UNCHANGED: Self = Self::Patch(Vec::new());
}

fn add<'a>(path: impl IntoIterator<Item = &'a str>, value: impl Into<Value>) -> PatchOperation {
    PatchOperation::Add(AddOperation { path: PointerBuf::from_tokens(path), value: value.into() })
}

impl Webhook {
    pub(crate) fn new(cluster: Arc<Cluster>, drivers: &'static [Driver], metrics: &Metrics) -> Arc<Self> {
        let admissions = metrics.admissions.clone();
        Arc::new(Self { cluster, drivers, admissions, tls: Mutex::default(), ready: OnceLock::new() })
    }

    pub fn is_ready(&self) -> bool {
        self.ready.get().is_some()
    }

    /// Ends only if no certificate can be made. `host` is the name of this replica's Pod.
    pub async fn run(
        self: Arc<Self>,
        listener: TcpListener,
        host: String,
        certificate_life: Duration,
    ) -> Error {
        let address: SocketAddr = match listener.local_addr() {
            Ok(address) => address,
            Err(error) => return Error::Webhook(error.into()),
        };
        let mut names = vec![format!("{}.{}.svc", names::WEBHOOK_SERVICE, self.cluster.config.namespace)];
        // Outside a cluster there is no Service, and the API server is given this address.
        if !address.ip().is_unspecified() {
            names.push(address.ip().to_string());
        }
        let certificates =
            certificates::Certificates::new(format!("{host}:{}", address.port()), names, certificate_life);
        tokio::select! {
            error = self.keep_trusted(certificates) => error,
            never = self.clone().serve(listener) => match never {},
        }
    }
}
