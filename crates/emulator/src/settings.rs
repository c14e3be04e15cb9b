//! How strict and how slow the clouds are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Deserializer};

use crate::Switch;

/// In JSON, durations are milliseconds.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    /// Passes before each call takes effect.
    #[serde(deserialize_with = "milliseconds")]
    pub latency: Duration,
    pub quotas: Quotas,
    /// Replaces single quotas on every cloud, whatever `quotas` says. `None` lifts one.
    pub quota_overrides: BTreeMap<Quota, Option<usize>>,
    pub rates: Rates,
    /// Replaces each cloud's documented number of members per call.
    pub members_per_call: Option<usize>,
    /// How long a resource stays in a transitional state after a write.
    #[serde(deserialize_with = "milliseconds")]
    pub busy: Duration,
    /// How long an asynchronous create or delete takes.
    #[serde(deserialize_with = "milliseconds")]
    pub settle: Duration,
    /// How long reads miss a new instance.
    #[serde(deserialize_with = "milliseconds")]
    pub visibility_lag: Duration,
    /// No temporary key lives longer, whatever the caller asked for.
    #[serde(deserialize_with = "milliseconds")]
    pub max_key_lifetime: Duration,
    pub switches: BTreeSet<Switch>,
    /// The actions whose jobs are accepted and then change nothing.
    pub doomed_jobs: BTreeMap<String, JobEnd>,
    /// If there are any, requests to other hosts are lost, as in a VPC with no way to the internet.
    pub reachable_hosts: BTreeSet<String>,
    /// The keys may create only in this project or resource group.
    pub project: Option<String>,
    /// Whether a served emulator forwards traffic. Read once, by [`crate::Emulator::serve`].
    pub data_plane: bool,
    /// How long the data plane keeps to a listener's old members after a change.
    #[serde(deserialize_with = "milliseconds")]
    pub member_delay: Duration,
    /// How long one second of a health check's interval really lasts.
    #[serde(deserialize_with = "milliseconds")]
    pub health_check_second: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            latency: Duration::ZERO,
            quotas: Quotas::Documented,
            quota_overrides: BTreeMap::new(),
            rates: Rates::Off,
            members_per_call: None,
            busy: Duration::from_millis(20),
            settle: Duration::from_millis(40),
            visibility_lag: Duration::ZERO,
            max_key_lifetime: Duration::from_hours(12),
            switches: BTreeSet::new(),
            doomed_jobs: BTreeMap::new(),
            reachable_hosts: BTreeSet::new(),
            project: None,
            data_plane: true,
            member_delay: Duration::ZERO,
            health_check_second: Duration::from_secs(1),
        }
    }
}

impl Settings {
    pub fn is_on(&self, switch: Switch) -> bool {
        self.switches.contains(&switch)
    }

    pub(crate) fn reaches(&self, request: &http::Request<bytes::Bytes>) -> bool {
        let host = request.uri().host().or_else(|| request.headers().get(http::header::HOST)?.to_str().ok());
        self.reachable_hosts.is_empty() || host.is_some_and(|host| self.reachable_hosts.contains(host))
    }

    /// The limit in force, given the one that the cloud documents.
    pub(crate) fn quota(&self, quota: Quota, documented: Option<usize>) -> Option<usize> {
        let standard = documented.filter(|_| self.quotas == Quotas::Documented);
        self.quota_overrides.get(&quota).copied().unwrap_or(standard)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Quotas {
    Documented,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Quota {
    Instances,
    ListenersPerInstance,
    GroupsPerInstance,
    GroupsPerRegion,
    BackendsPerInstance,
    AttachmentsPerServer,
    TagsPerResource,
    /// The keys and values that a Baidu account has defined.
    TagPairs,
    DomainsPerListener,
    Eips,
    Acls,
    EntriesPerAcl,
    ListenersPerAcl,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum JobEnd {
    Fails,
    Never,
}

/// Rates are counted per account and action, over a sliding window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Rates {
    Off,
    /// The vendor's figure, and 10 a second where it gives none.
    Documented,
    /// The same for every action.
    PerSecond(usize),
}

fn milliseconds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    u32::deserialize(deserializer).map(|count| Duration::from_millis(count.into()))
}
