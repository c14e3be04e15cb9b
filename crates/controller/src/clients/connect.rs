//! From a LoadBalancerProvider to a client for its cloud.

use std::sync::Arc;

use fairlead_api::{LoadBalancerProvider, ProviderSpec};
use fairlead_cloud_client::{
    CallMetrics, Client, Credentials, Driver, Keys, Rates, SettingsError, Transport,
};
use fairlead_model::{Problem, Provider, Reason};
use kube::ResourceExt;

use super::{
    client::{Basis, CloudClient},
    settings,
};
use crate::cluster::{Cluster, ObjectKey};

pub(super) struct Connector {
    pub cluster: Arc<Cluster>,
    pub drivers: &'static [Driver],
    pub transport: Arc<dyn Transport>,
    pub call_metrics: CallMetrics,
}

impl Connector {
    pub(super) fn basis(&self, spec: &ProviderSpec) -> Basis {
        let secret = spec.credentials.secret_ref.as_ref();
        let secret = secret.and_then(|secret| {
            self.cluster.secrets.get(&ObjectKey::new(&self.cluster.config.namespace, &secret.name))
        });
        let spec = ProviderSpec {
            kind: spec.kind.clone(),
            region: spec.region.clone(),
            network: spec.network.clone(),
            credentials: spec.credentials.clone(),
            endpoint: spec.endpoint.clone(),
            endpoints: spec.endpoints.clone(),
            private_endpoints: spec.private_endpoints,
            project: spec.project.clone(),
            vendor_cluster_id: spec.vendor_cluster_id.clone(),
            limits: spec.limits.clone(),
            ..ProviderSpec::default()
        };
        Basis { spec, secret }
    }

    pub(super) async fn open(
        &self,
        provider: &LoadBalancerProvider,
        basis: Basis,
        old: Option<&CloudClient>,
    ) -> Result<CloudClient, Problem> {
        let capabilities =
            settings::driver(self.drivers, &provider.spec).map_err(|error| invalid(&error))?.capabilities;
        self.check_cluster_id(provider)?;
        let cloud = self.connect(provider, &basis)?;
        let account = cloud.account().await.map_err(|error| capabilities.explain(&error))?;
        let recorded = provider.status.as_ref().and_then(|status| status.account.as_ref());
        if let Some(known) = old.map(|client| &client.account).or(recorded)
            && *known != account
            && self.cluster.uses_provider(&provider.name_any())
        {
            let message = format!(
                "the credentials are for account {account}, but this provider's instances are in {known}"
            );
            return Err(Reason::WrongAccount.because(message));
        }
        // Only before the first binding, while the VPC can still be corrected. Later, a failure here would just
        // stop backends from following.
        if !provider.has_connected() && !self.cluster.uses_provider(&provider.name_any()) {
            cloud.check_network().await.map_err(|error| capabilities.explain(&error))?;
        }
        let same_account = old.filter(|old| old.account == account);
        let (inventory, tagged_resources, coverage) = same_account
            .map(|old| (old.inventory.clone(), old.tagged_resources.clone(), old.coverage.clone()))
            .unwrap_or_default();
        Ok(CloudClient { cloud, capabilities, inventory, tagged_resources, coverage, account, basis })
    }

    /// Owner tags contain the cluster ID. If it has changed, a teardown or a release would find none of the
    /// provider's resources, and leave them all behind.
    fn check_cluster_id(&self, provider: &LoadBalancerProvider) -> Result<(), Problem> {
        let id = &self.cluster.identity().id;
        match provider.status.as_ref().and_then(|status| status.cluster_id.as_ref()) {
            Some(recorded) if recorded != id && self.cluster.uses_provider(&provider.name_any()) => {
                let message = format!(
                    "the cluster ID is {id}, but this provider's instances are tagged for {recorded}; pass --cluster-id={recorded}"
                );
                Err(Reason::WrongClusterId.because(message))
            }
            _ => Ok(()),
        }
    }

    /// Builds the client without calling the cloud.
    fn connect(&self, provider: &LoadBalancerProvider, basis: &Basis) -> Result<Arc<dyn Provider>, Problem> {
        let (name, spec) = (provider.name_any(), &provider.spec);
        let driver = settings::driver(self.drivers, spec).map_err(|error| invalid(&error))?;
        if let Some(flaw) = settings::flaws(spec, Some(driver)).first() {
            return Err(invalid(flaw));
        }
        let limits = spec.limits.clone().unwrap_or_default();
        let rates = Rates { all: limits.calls_per_second, by_action: limits.actions };
        let client = Client::new(&name, self.transport.clone(), self.call_metrics.clone(), rates);
        let credentials = self.credentials(&name, basis)?;
        settings::connection(spec, self.cluster.identity(), credentials, client)
            .and_then(driver.connect)
            .map_err(|error| invalid(&error))
    }

    fn credentials(&self, provider: &str, basis: &Basis) -> Result<Credentials, Problem> {
        let given = &basis.spec.credentials;
        let Some(reference) = &given.secret_ref else {
            return Ok(settings::role_credentials(given, provider, &self.cluster.config.token_folder));
        };
        let missing = |what: &str| {
            Reason::SecretMissing
                .because(format!("Secret {}/{} {what}", self.cluster.config.namespace, reference.name))
        };
        let secret = basis.secret.as_ref().ok_or_else(|| missing("does not exist"))?;
        Ok(Credentials::Static(Keys {
            id: secret.id.clone().ok_or_else(|| missing("has no accessKeyId"))?,
            secret: secret.key.clone().ok_or_else(|| missing("has no secretAccessKey"))?.into(),
            token: secret.token.clone().map(Into::into),
        }))
    }
}

fn invalid(error: &SettingsError) -> Problem {
    Reason::InvalidProvider.because(error.to_string())
}
