//! `fairlead release`.

use std::{collections::BTreeSet, process::ExitCode, time::Duration};

use anyhow::{Context, bail, ensure};
use clap::Args;
use fairlead_api::{LoadBalancerProvider, names};
use fairlead_controller::{Config, Election, Operator, Unreleased, unreleased_objects};
use fairlead_model::Reason;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{Assume, LiveArgs, plan::is_routine, require_namespace};
use crate::cli::{counted, print};

/// Long enough for a leader to renew its Lease twice.
const RENEWAL: Duration = Duration::from_secs(5);

#[derive(Debug, Args)]
pub struct ReleaseArgs {
    #[command(flatten)]
    live: LiveArgs,
}

impl ReleaseArgs {
    pub async fn execute(self) -> anyhow::Result<ExitCode> {
        let election = Election { identity: format!("fairlead-release_{:08x}", fastrand::u32(..)) };
        let config = Config { election: Some(election), ..self.live.config() };
        let namespace = config.namespace.clone();
        let operator = self.live.operator(config, Assume::Access).await?;
        let cluster = operator.cluster();
        let client = cluster.client.clone();
        refuse_a_running_operator(&client).await?;
        require_namespace(&client, &namespace).await.context("the Lease needs the operator's --namespace")?;

        let mut before = Vec::new();
        let work = async {
            while !cluster.is_ready() {
                sleep(Duration::from_millis(10)).await;
            }
            before = unreleased_objects(cluster);
            if !before.is_empty() {
                eprintln!(
                    "Releasing. This can wait up to 30 s, for the operator's last writes to show in the cloud."
                );
            }
            until_done_or_stuck(&operator).await;
        };
        let mut late = false;
        let done = async { late = timeout(self.live.patience(), work).await.is_err() };
        operator.release(Box::pin(done)).await?;

        ensure!(cluster.is_ready(), "the cluster could not be read in time");
        let unreleased = unreleased_objects(cluster);
        let (before, after) = (names_of(&before), names_of(&unreleased));
        for object in before.difference(&after) {
            print(&format!("released {object}\n"))?;
        }
        if !unreleased.is_empty() {
            for Unreleased { object, obstacle } in &unreleased {
                if let Some(problem) = obstacle {
                    eprintln!("{object}: {problem}");
                }
            }
            let why = if late { "the time is up" } else { "mend that and run it again" };
            bail!(
                "{} still held ({why}): {}",
                counted(after.len(), "object"),
                Vec::from_iter(after).join(", ")
            );
        }
        release_providers(&client).await.context("cannot release the providers")?;
        print("Fairlead holds no Service and no provider.\n")?;
        Ok(ExitCode::SUCCESS)
    }
}

/// The election keeps us from working beside it, but would wait in silence.
async fn refuse_a_running_operator(client: &Client) -> anyhow::Result<()> {
    let held_leases = async || {
        let ours = ListParams::default().fields(&format!("metadata.name={}", names::MANAGER));
        let leases = Api::<Lease>::all(client.clone()).list(&ours).await.context("cannot read the Lease")?;
        anyhow::Ok(leases.into_iter().filter(|lease| leader(lease).is_some()).collect::<Vec<_>>())
    };
    let before = held_leases().await?;
    if before.is_empty() {
        return Ok(());
    }
    sleep(RENEWAL).await;
    if let Some(renewed) = held_leases().await?.iter().find(|lease| !before.contains(lease)) {
        bail!(
            "the operator is running: {} holds the Lease in namespace {}. Stop it first, or it would bind the \
             Services again. To release one Service, set fairlead.dev/release on it",
            leader(renewed).unwrap_or_default(),
            renewed.namespace().unwrap_or_default(),
        );
    }
    eprintln!("Waiting for the Lease of a stopped operator to expire.");
    Ok(())
}

fn leader(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|leader| !leader.is_empty())
}

fn names_of(unreleased: &[Unreleased]) -> BTreeSet<&str> {
    unreleased.iter().map(|unreleased| unreleased.object.as_str()).collect()
}

async fn until_done_or_stuck(operator: &Operator) {
    let is_stuck = |unreleased: &Unreleased| {
        unreleased
            .obstacle
            .as_ref()
            .is_some_and(|problem| !is_routine(problem.reason) && problem.reason != Reason::CloudUnavailable)
    };
    // Between one controller's write and the next one's pass, all are idle for a moment.
    let mut quiet_looks = 0;
    while quiet_looks < 2 {
        sleep(Duration::from_millis(50)).await;
        let is_quiet = operator.is_idle() && unreleased_objects(operator.cluster()).iter().all(is_stuck);
        quiet_looks = if is_quiet { quiet_looks + 1 } else { 0 };
    }
}

/// The controllers write to no provider here, since a file may stand in for it.
async fn release_providers(client: &Client) -> anyhow::Result<()> {
    let api = Api::<LoadBalancerProvider>::all(client.clone());
    let providers = match api.list_metadata(&ListParams::default()).await {
        Err(kube::Error::Api(status)) if status.code == 404 => return Ok(()),
        providers => providers?,
    };
    for provider in providers {
        let others: Vec<_> = provider.finalizers().iter().filter(|name| *name != names::FINALIZER).collect();
        if others.len() < provider.finalizers().len() {
            let patch =
                json!({"metadata": {"finalizers": others, "resourceVersion": provider.resource_version()}});
            api.patch_metadata(&provider.name_any(), &PatchParams::default(), &Patch::Merge(patch)).await?;
            print(&format!("released provider {}\n", provider.name_any()))?;
        }
    }
    Ok(())
}
