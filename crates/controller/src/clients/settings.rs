//! Checks a provider's account, network and rates. A provider that is read from a file has not been validated
//! by the CRD's schema.

use std::{path::Path, sync::Arc};

use async_trait::async_trait;
use fairlead_api::ProviderSpec;
use fairlead_cloud_client::{
    CallMetrics, Client, Connection, Credentials, Driver, Endpoint, Endpoints, Keys, Rates, Request,
    Response, SettingsError, Transport, TransportError,
};
use prometheus::Registry;

use crate::{Error, cluster::Identity};

const LEAST_RATE: f64 = 0.1;

/// All that is wrong with the settings and shows without a Secret or a call.
pub fn settings_flaws(drivers: &'static [Driver], spec: &ProviderSpec) -> Result<Vec<SettingsError>, Error> {
    let driver = driver(drivers, spec);
    let mut found = flaws(spec, driver.as_ref().ok().copied());
    match driver {
        Err(error) => found.push(error),
        Ok(driver) if found.is_empty() => {
            let client = Client::new(
                "",
                Arc::new(Offline),
                CallMetrics::register(&Registry::new())?,
                Rates::default(),
            );
            let credentials = role_credentials(&spec.credentials, "", Path::new(""));
            found.extend(
                connection(spec, &Identity::new("cluster".into()), credentials, client)
                    .and_then(driver.connect)
                    .err(),
            );
        }
        Ok(_) => {}
    }
    Ok(found)
}

struct Offline;

#[async_trait]
impl Transport for Offline {
    async fn send(&self, _: Request) -> Result<Response, TransportError> {
        Err(TransportError("settings are checked offline".into()))
    }
}

pub fn driver(drivers: &'static [Driver], spec: &ProviderSpec) -> Result<&'static Driver, SettingsError> {
    drivers.iter().find(|driver| driver.capabilities.name == spec.kind).ok_or_else(|| {
        let known: Vec<_> = drivers.iter().map(|driver| driver.capabilities.name).collect();
        SettingsError::new("type", format!("{:?} is not allowed; allowed: {}", spec.kind, known.join(", ")))
    })
}

/// The mistakes that can be found without building a client.
pub(super) fn flaws(spec: &ProviderSpec, driver: Option<&Driver>) -> Vec<SettingsError> {
    let mut flaws = Vec::new();
    let given = &spec.credentials;
    let sources =
        [given.secret_ref.is_some(), given.workload_identity.is_some(), given.instance_role.is_some()];
    if sources.into_iter().filter(|set| *set).count() != 1 {
        flaws.push(SettingsError::new(
            "credentials",
            "set exactly one of secretRef, workloadIdentity and instanceRole",
        ));
    }
    // The region becomes a part of host names.
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if spec.region.is_empty() || !spec.region.chars().all(is_plain) {
        let message =
            format!("{:?} is not allowed; allowed: lower-case letters, digits and dashes", spec.region);
        flaws.push(SettingsError::new("region", message));
    }
    flaws.extend(endpoints(spec).err());
    if let Some(Driver { hosts, .. }) = driver {
        for host in spec.endpoints.keys().filter(|host| !hosts.contains(&host.as_str())) {
            let message = format!("{host:?} is not allowed; allowed: {}", hosts.join(", "));
            flaws.push(SettingsError::new("endpoints", message));
        }
    }
    if spec.project.as_ref().is_some_and(|project| project.trim().is_empty()) {
        flaws.push(SettingsError::new("project", "must not be empty"));
    }
    let limits = spec.limits.clone().unwrap_or_default();
    if limits.calls_per_second.is_some_and(|rate| rate < LEAST_RATE) {
        flaws.push(SettingsError::new("limits.callsPerSecond", format!("must be at least {LEAST_RATE}")));
    }
    for (action, _) in limits.actions.iter().filter(|(_, rate)| **rate < LEAST_RATE) {
        flaws.push(SettingsError::new(
            "limits.actions",
            format!("the rate of {action:?} must be at least {LEAST_RATE}"),
        ));
    }
    flaws
}

fn endpoints(spec: &ProviderSpec) -> Result<Endpoints, SettingsError> {
    let single = spec.endpoints.iter().map(|(host, url)| match url.parse::<Endpoint>() {
        Ok(endpoint) => Ok((host.clone(), endpoint)),
        Err(error) => Err(SettingsError::new("endpoints", format!("{host:?} {}", error.message))),
    });
    Ok(Endpoints {
        single: single.collect::<Result<_, _>>()?,
        all: spec.endpoint.as_deref().map(str::parse).transpose()?,
        private: spec.private_endpoints,
    })
}

/// With no role, the keys are blank: a Secret has the real ones.
pub(super) fn role_credentials(
    given: &fairlead_api::Credentials,
    provider: &str,
    token_folder: &Path,
) -> Credentials {
    match (&given.workload_identity, &given.instance_role) {
        (Some(identity), _) => Credentials::WorkloadIdentity {
            role: identity.role.clone(),
            identity_provider: identity.identity_provider.clone(),
            token_file: token_folder.join(identity.token.as_deref().unwrap_or(provider)),
        },
        (None, Some(role)) => Credentials::InstanceRole { role: role.name.clone() },
        (None, None) => Credentials::Static(Keys::blank()),
    }
}

pub(super) fn connection(
    spec: &ProviderSpec,
    cluster: &Identity,
    credentials: Credentials,
    client: Client,
) -> Result<Connection, SettingsError> {
    Ok(Connection {
        cluster: cluster.digest,
        vendor_cluster_id: cluster.vendor_id(spec),
        region: spec.region.clone(),
        vpc_id: spec.network.as_ref().map(|network| network.vpc_id.clone()),
        subnet_ids: spec.network.as_ref().map(|network| network.subnet_ids.clone()).unwrap_or_default(),
        project: spec.project.clone(),
        endpoints: endpoints(spec)?,
        credentials,
        client,
    })
}
