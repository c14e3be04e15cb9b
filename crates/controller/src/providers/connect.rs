//! From a LoadBalancerProvider to a client for its cloud.

use std::sync::Arc;

use fairlead_api::{LoadBalancerProvider, ProviderSpec};
use fairlead_cloud_client::{Client, Credentials, Driver, Keys, Rates, SettingsError};
use fairlead_model::{Problem, Provider, Reason};
use kube::ResourceExt;

use super::settings;
use crate::{
    cluster::{ObjectKey, Secret},
    operator::Context,
};

/// All that a client is built from. While it stays the same, so does the client.
#[derive(PartialEq)]
pub struct Basis {
    spec: ProviderSpec,
    secret: Option<Arc<Secret>>,
}

impl Context {
    pub(super) fn basis(&self, spec: &ProviderSpec) -> Basis {
        let secret = spec.credentials.secret_ref.as_ref();
        let secret = secret.and_then(|secret| {
            self.cluster.secrets.get(&ObjectKey::new(&self.config.namespace, &secret.name))
        });
        let ProviderSpec { kind, region, network, credentials, endpoint, vendor_cluster_id, limits, .. } =
            spec.clone();
        let spec = ProviderSpec {
            kind,
            region,
            network,
            credentials,
            endpoint,
            vendor_cluster_id,
            limits,
            ..ProviderSpec::default()
        };
        Basis { spec, secret }
    }

    pub(crate) fn driver_of(&self, provider: &LoadBalancerProvider) -> Result<&'static Driver, Problem> {
        settings::driver(self.drivers, &provider.spec).map_err(|error| invalid(&error))
    }

    /// Makes no call.
    pub(super) fn connect(
        &self,
        provider: &LoadBalancerProvider,
        basis: &Basis,
    ) -> Result<Arc<dyn Provider>, Problem> {
        let (name, spec) = (provider.name_any(), &provider.spec);
        let driver = self.driver_of(provider)?;
        if let Some(flaw) = settings::flaws(spec).first() {
            return Err(invalid(flaw));
        }
        let limits = spec.limits.clone().unwrap_or_default();
        let rates = Rates { all: limits.calls_per_second, by_action: limits.actions };
        let client = Client::new(&name, self.transport.clone(), self.call_metrics.clone(), rates);
        let credentials = self.credentials(&name, basis)?;
        settings::connection(spec, self.identity(), credentials, client)
            .and_then(driver.connect)
            .map_err(|error| invalid(&error))
    }

    fn credentials(&self, provider: &str, basis: &Basis) -> Result<Credentials, Problem> {
        let given = &basis.spec.credentials;
        let Some(reference) = &given.secret_ref else {
            return Ok(settings::role_credentials(given, provider, &self.config.token_folder));
        };
        let missing = |what: &str| {
            Reason::SecretMissing
                .because(format!("Secret {}/{} {what}", self.config.namespace, reference.name))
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
