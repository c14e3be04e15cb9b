//! Keeps this replica's certificates in the MutatingWebhookConfiguration.

use std::{pin::pin, sync::OnceLock, time::Duration};

use fairlead_api::names::WEBHOOK_CONFIGURATION;
use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::admissionregistration::v1::MutatingWebhookConfiguration};
use kube::{
    Api, ResourceExt,
    api::Patch,
    runtime::{WatchStreamExt, watcher::watch_object},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::{bundle::Bundle, certificates::Certificates};
use crate::{
    Error,
    cluster::{patch_params, request},
};

#[derive(Default)]
pub struct Trust {
    /// Has the certificate that new connections get.
    tls: Mutex<Option<TlsAcceptor>>,
    /// Set once the API server trusts this replica, or has no webhook to call.
    ready: OnceLock<()>,
}

impl Trust {
    pub fn is_established(&self) -> bool {
        self.ready.get().is_some()
    }

    pub fn acceptor(&self) -> Option<TlsAcceptor> {
        self.tls.lock().clone()
    }

    /// Ends only if no certificate can be made.
    pub async fn maintain(&self, client: kube::Client, mut certificates: Certificates) -> Error {
        let api = Api::<MutatingWebhookConfiguration>::all(client);
        let mut changes = pin!(watch_object(api.clone(), WEBHOOK_CONFIGURATION).default_backoff());
        let mut configuration = None;
        loop {
            match timeout(Duration::from_secs(1), changes.next()).await {
                Ok(Some(Ok(None))) => {
                    configuration = None;
                    self.ready.get_or_init(|| tracing::warn!("there is no MutatingWebhookConfiguration yet"));
                }
                Ok(Some(Ok(current))) => configuration = current,
                Ok(Some(Err(error))) => {
                    tracing::warn!(%error, "cannot watch the MutatingWebhookConfiguration");
                }
                Ok(None) | Err(_) => {}
            }
            let Some(configuration) = &configuration else { continue };
            let (listed, now) = (bundles(configuration), Timestamp::now());
            let wanted = match certificates.advance(listed.first().unwrap_or(&Bundle::default()), now) {
                Ok(wanted) => wanted,
                Err(error) => return error,
            };
            *self.tls.lock() = certificates.in_use(now).map(|(_, tls)| tls.clone());
            if listed.is_empty() || certificates.is_any_propagated(now) {
                self.ready.get_or_init(|| ());
            }
            if listed.iter().any(|bundle| *bundle != wanted)
                && let Err(error) = publish(&api, configuration, &wanted).await
                && !error.is_race()
            {
                tracing::warn!(%error, "will retry");
                sleep(Duration::from_secs(5)).await;
            }
        }
    }
}

/// One for each webhook.
fn bundles(configuration: &MutatingWebhookConfiguration) -> Vec<Bundle> {
    let webhooks = configuration.webhooks.iter().flatten();
    let bytes = webhooks.map(|webhook| webhook.client_config.ca_bundle.clone().unwrap_or_default());
    bytes.map(|bytes| Bundle::parse(&String::from_utf8_lossy(&bytes.0))).collect()
}

/// Fails if another replica has written since the configuration was read.
async fn publish(
    api: &Api<MutatingWebhookConfiguration>,
    configuration: &MutatingWebhookConfiguration,
    bundle: &Bundle,
) -> Result<(), Error> {
    let bundle = ByteString(bundle.to_string().into_bytes());
    let webhooks = configuration.webhooks.iter().flatten();
    let webhooks: Vec<_> =
        webhooks.map(|it| json!({"name": it.name, "clientConfig": {"caBundle": bundle}})).collect();
    let patch =
        json!({"metadata": {"resourceVersion": configuration.resource_version()}, "webhooks": webhooks});
    let (params, patch) = (patch_params(), Patch::Strategic(patch));
    request("publish the webhook's certificate", api.patch(WEBHOOK_CONFIGURATION, &params, &patch))
        .await
        .map(drop)
}
