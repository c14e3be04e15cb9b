//! What a dry run found.

use std::{collections::BTreeSet, fmt};

use fairlead_model::{Goal, InstanceId, Problem, Step};

use crate::orphans::Orphan;

#[derive(Debug, Default)]
pub struct Report {
    pub providers: Vec<ProviderReport>,
    pub bindings: Vec<BindingReport>,
}

#[derive(Debug)]
pub struct ProviderReport {
    pub name: String,
    pub problem: Option<Problem>,
    pub orphans: Vec<Orphan>,
    /// The provider's `vendorClusterId`, or else the default for it.
    pub vendor_cluster_id: String,
    /// The cluster IDs in the vendor's tags on the instances of the provider's Services.
    pub found_cluster_ids: BTreeSet<String>,
}

/// A Service, a Service in one pool, or a binding that a person wrote.
#[derive(Clone, Debug, Default)]
pub struct BindingReport {
    /// Its kind, name and pool.
    pub title: String,
    pub provider: Option<String>,
    pub goal: Option<Goal>,
    pub instance: Option<InstanceId>,
    /// The clusters that the vendor's tags name.
    pub vendor_clusters: Vec<String>,
    /// The vendor's controller holds the Service.
    pub takes_over: bool,
    pub is_paused: bool,
    /// Its phase in a move, and the time left.
    pub move_status: Option<String>,
    /// What waits to be done.
    pub steps: Vec<Step>,
    /// What would still be wrong after that.
    pub problems: Vec<Problem>,
    pub warning: Option<String>,
}

impl fmt::Display for BindingReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.title)
    }
}
