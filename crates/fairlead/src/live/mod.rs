//! The commands that run the operator for a moment, against a live cluster and its clouds.

mod merge;
mod orphans;
mod plan;
mod release;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, bail, ensure};
use clap::Args;
use fairlead_api::{LoadBalancerBinding, LoadBalancerProvider};
use fairlead_controller::{Cluster, Config, Operator, Report};
use k8s_openapi::{
    ByteString, NamespaceResourceScope,
    api::core::v1::{Namespace, Secret, Service},
};
use kube::{Api, Client, Resource, ResourceExt};
pub use orphans::OrphansArgs;
pub use plan::PlanArgs;
use prometheus::Registry;
pub use release::ReleaseArgs;
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::timeout;
use tracing_subscriber::EnvFilter;

use crate::{
    connect::{ClusterArgs, operator},
    manifests::{Manifest, Manifests, assign_node_ports},
};

#[derive(Debug, Args)]
struct LiveArgs {
    #[command(flatten)]
    cluster: ClusterArgs,
    /// Manifests to use in place of the cluster's objects: a file, a folder, or - for standard input
    #[arg(short, long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Give up after this many seconds
    #[arg(long, value_name = "SECONDS", default_value_t = 600)]
    timeout: u32,
}

/// What is taken from the files.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Assume {
    /// Providers and Secrets.
    Access,
    /// Namespaces, Services and bindings too.
    Everything,
}

impl LiveArgs {
    fn config(&self) -> Config {
        Config { resync: None, ..self.cluster.config() }
    }

    fn patience(&self) -> Duration {
        Duration::from_secs(self.timeout.into())
    }

    /// An operator that has not started, on a cluster that is known to answer.
    async fn operator(&self, config: Config, assume: Assume) -> anyhow::Result<Operator> {
        if let Ok(filter) = EnvFilter::try_from_default_env() {
            tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).init();
        }
        let files = Files::read(&self.files, assume)?;
        let operator = operator(config, &Registry::new()).await?;
        fairlead_controller::probe(&operator.cluster().client, &operator.cluster().config).await?;
        timeout(self.patience(), files.assume(operator.cluster()))
            .await
            .context("the cluster is too slow")??;
        Ok(operator)
    }

    /// Reads everything once, and writes nothing.
    async fn look(&self, assume: Assume) -> anyhow::Result<(Operator, Report)> {
        let operator = self.operator(self.config(), assume).await?;
        let late =
            || format!("the cluster and its clouds were not read in {} s; see --timeout", self.timeout);
        let report = timeout(self.patience(), operator.dry_run().once()).await.with_context(late)??;
        ensure!(!report.providers.is_empty(), "the cluster has no LoadBalancerProvider; give one with -f");
        Ok((operator, report))
    }
}

#[derive(Default)]
struct Files {
    providers: Vec<Manifest<LoadBalancerProvider>>,
    secrets: Vec<Manifest<Secret>>,
    namespaces: Vec<Manifest<Namespace>>,
    services: Vec<Manifest<Service>>,
    bindings: Vec<Manifest<LoadBalancerBinding>>,
}

impl Files {
    fn read(paths: &[PathBuf], assume: Assume) -> anyhow::Result<Self> {
        let mut manifests = Manifests::read(paths);
        let mut files = Self { providers: manifests.take(), secrets: manifests.take(), ..Self::default() };
        if assume == Assume::Everything {
            files.namespaces = manifests.take();
            files.services = manifests.take();
            files.bindings = manifests.take();
            files.bindings.retain(|binding| !binding.object.is_projected());
        }
        manifests.findings.iter().for_each(|finding| eprintln!("{finding}"));
        ensure!(!manifests.findings.iter().any(crate::manifests::Finding::is_error), "the files have errors");
        Ok(files)
    }

    /// Puts the objects into the caches, in the place of the cluster's.
    async fn assume(self, cluster: &Cluster) -> anyhow::Result<()> {
        let client = &cluster.client;
        for manifest in &self.providers {
            let mut provider = applied(&Api::all(client.clone()), manifest).await?;
            provider.metadata.namespace = None;
            cluster.providers.pin(provider);
        }
        for Manifest { object: mut secret, .. } in self.secrets {
            secret.metadata.namespace.get_or_insert_with(|| cluster.config.namespace.clone());
            let texts = secret.string_data.take().into_iter().flatten();
            secret
                .data
                .get_or_insert_default()
                .extend(texts.map(|(key, text)| (key, ByteString(text.into()))));
            cluster.secrets.pin(secret);
        }
        for namespace in &self.namespaces {
            cluster.namespaces.pin(applied(&Api::all(client.clone()), namespace).await?);
        }
        for manifest in &self.services {
            let mut service = applied_in_namespace(cluster, manifest).await?;
            assign_node_ports(&mut service);
            cluster.services.pin(service);
        }
        for manifest in &self.bindings {
            cluster.bindings.pin(applied_in_namespace(cluster, manifest).await?);
        }
        Ok(())
    }
}

async fn applied_in_namespace<K>(cluster: &Cluster, manifest: &Manifest<K>) -> anyhow::Result<K>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
        + Clone
        + Serialize
        + DeserializeOwned
        + std::fmt::Debug,
{
    let client = &cluster.client;
    let namespace = manifest.object.namespace().unwrap_or_else(|| client.default_namespace().to_owned());
    if cluster.namespaces.named(&namespace).is_none() {
        require_namespace(client, &namespace).await?;
    }
    let mut object = applied(&Api::namespaced(client.clone(), &namespace), manifest).await?;
    object.meta_mut().namespace = Some(namespace);
    Ok(object)
}

/// The object that `kubectl apply` would leave in the cluster.
async fn applied<K>(api: &Api<K>, manifest: &Manifest<K>) -> anyhow::Result<K>
where
    K: Resource + Clone + Serialize + DeserializeOwned + std::fmt::Debug,
{
    let Some(name) = &manifest.object.meta().name else {
        bail!("{}", manifest.source.field_error(&["metadata", "name"], "must be set"));
    };
    let live = match api.get(name).await {
        Ok(live) => Some(serde_json::to_value(live)?),
        Err(kube::Error::Api(status)) if status.code == 404 => None,
        Err(error) => return Err(error).with_context(|| format!("cannot read {name}")),
    };
    Ok(serde_json::from_value(merge::apply(live, &manifest.json))?)
}

async fn require_namespace(client: &Client, name: &str) -> anyhow::Result<()> {
    let found =
        Api::<Namespace>::all(client.clone()).get_opt(name).await.context("cannot read a namespace")?;
    found.map(drop).with_context(|| format!("namespace {name} does not exist"))
}
