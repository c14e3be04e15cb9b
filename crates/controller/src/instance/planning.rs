//! Keeps the desired state of one pass current, and plans from it and the cache.

use std::{collections::BTreeMap, sync::Arc};

use fairlead_cloud_client::urgently;
use fairlead_model::{
    Binding, CloudError, CloudResult, Desired, Fault, OwnerTag, Plan, Port, WantedBackends, Writes, plan,
};
use tokio::time::Instant;

use super::{
    cache::Trust, context::Context, desired, failures::Failed, memory::Memory, request::Request,
    requester::Hosts,
};
use crate::{Error, cluster::InstanceKey};

pub struct Planning<'a> {
    pub cx: &'a Context<'a>,
    pub memory: &'a mut Memory,
    desired: Desired,
    /// How often the desired state has been worked out.
    version: usize,
    /// The last call that failed with no clear answer.
    failure: Option<Error>,
}

impl<'a> Planning<'a> {
    pub fn new(cx: &'a Context<'a>, memory: &'a mut Memory) -> Self {
        Self { cx, memory, desired: Desired::new(cx.capabilities(), Vec::new()), version: 0, failure: None }
    }

    pub fn version(&self) -> usize {
        self.version
    }

    pub fn binding(&self, request: &Request) -> Option<&Binding> {
        self.desired.bindings.iter().find(|binding| binding.owner == request.owner)
    }

    pub async fn update_desired(&mut self) {
        let changed_at = self.cx.requester.take_endpoint_change();
        self.memory.endpoints_changed_at = self.memory.endpoints_changed_at.or(changed_at);
        self.version += 1;
        let is_urgent = self.memory.endpoints_changed_at.is_some();
        let bindings = Box::pin(self.bindings_with_backends());
        let bindings = if is_urgent { urgently(bindings).await } else { bindings.await };
        self.desired = desired::desired(self.cx, bindings, self.memory.cluster_servers.clone());
    }

    /// A binding whose hosts cannot be looked up gets no backends, and its failure makes it read-only.
    async fn bindings_with_backends(&mut self) -> Vec<Binding> {
        let (cx, mut bindings) = (self.cx, Vec::new());
        for request in &cx.requests {
            let mut hosts = cx.requester.hosts(request.id);
            let mut binding = desired::binding(request, &mut hosts);
            if self.memory.failures.of(request.tag()).is_none_or(|it| it.failed != Failed::Lookup) {
                match self.backends(request, hosts).await {
                    Ok(backends) => binding.backends = backends,
                    Err(error) => self.fail(request.tag(), Failed::Lookup, &error),
                }
            }
            bindings.push(binding);
        }
        bindings
    }

    async fn backends(
        &mut self,
        request: &Request,
        hosts: Hosts,
    ) -> CloudResult<BTreeMap<Port, Arc<WantedBackends>>> {
        let cx = self.cx;
        if cx.capabilities().layout.has_one_list() && matches!(cx.key, InstanceKey::Existing(_)) {
            self.memory.cluster_servers.extend(desired::node_servers(cx, false).await?);
        }
        desired::backends(cx, request, hosts).await
    }

    /// Returns `None` if the cache is trusted less than `least`.
    pub fn plan(&mut self, least: Trust) -> Option<Plan> {
        let (cx, memory) = (self.cx, &mut *self.memory);
        for (request, binding) in cx.requests.iter().zip(&mut self.desired.bindings) {
            binding.writes = match memory.failures.of(request.tag()) {
                _ if request.is_read_only() || !cx.is_own(request) => Writes::None,
                _ if memory.cache.doubted().contains(&request.tag()) => Writes::None,
                None => Writes::All,
                Some(failure) if failure.failed == Failed::Other => Writes::BackendsOnly,
                Some(_) => Writes::None,
            };
        }
        let observed = &memory.cache.observation().filter(|it| it.trust >= least)?.observed;
        let founder = cx.requests.iter().find(|request| request.goal.stays());
        self.desired.token_seed = memory.lineage.instance_seed(founder.map_or("", |request| &request.uid));
        if cx.capabilities().layout.regional_groups || cx.capabilities().filters_by_security_group() {
            self.desired.part_token_seed = memory.lineage.part_seed();
        }
        self.desired.quotas.used_up = match observed.instance {
            None => cx.client.inventory.reserve(&cx.requester.instance_quota()).err(),
            Some(_) => None,
        };
        Some(plan(&self.desired, observed, &memory.known_failures))
    }

    /// Returns what would be done if no binding were read-only, or `None` if none is.
    pub fn forecast(&self) -> Option<Plan> {
        if !self.cx.own_requests().any(Request::is_read_only) {
            return None;
        }
        let mut unhindered = self.desired.clone();
        unhindered.bindings.iter_mut().for_each(|binding| binding.writes = Writes::All);
        Some(plan(&unhindered, self.memory.cache.observed()?, &self.memory.known_failures))
    }

    /// Pauses one binding after a cloud call has failed. The pass goes on for the others.
    pub fn fail(&mut self, owner: OwnerTag, failed: Failed, error: &CloudError) {
        self.fail_together(&[owner], failed, error);
    }

    /// The same for a call that several bindings needed.
    pub fn fail_together(&mut self, owners: &[OwnerTag], failed: Failed, error: &CloudError) {
        if owners.is_empty() {
            return;
        }
        if matches!(error.fault, Fault::Auth | Fault::ClockSkew | Fault::Unreachable) {
            self.cx.clients.suspect(self.cx.provider_name());
        }
        let problem = self.cx.capabilities().explain(error);
        self.memory.failures.note(owners, failed, Some(&problem));
        self.failure = Some(problem.into());
    }

    /// The same after a request to the API server has failed. The binding's status stays as it is.
    pub fn fail_in_kubernetes(&mut self, owner: OwnerTag, failed: Failed, error: Error) {
        self.failure = Some(error);
        self.memory.failures.note(&[owner], failed, None);
    }

    pub fn take_failure(&mut self) -> Option<Error> {
        self.failure.take()
    }

    /// Returns when all that this process or an earlier leader created has become visible.
    pub fn visible_by(&self) -> Option<Instant> {
        self.earlier_leaders_work_visible_by().max(self.memory.cache.creates_visible_by())
    }

    pub fn earlier_leaders_work_visible_by(&self) -> Option<Instant> {
        let cx = self.cx;
        // A member that has lost its binding since may have made the share group's instance.
        let may_have_a_founder = || {
            matches!(cx.key, InstanceKey::Shared { .. })
                && self.memory.lineage.current().is_none()
                && cx.requester.has_lost_a_binding()
        };
        if !cx.requests.iter().any(|request| request.past.is_resumed) && !may_have_a_founder() {
            return None;
        }
        Some(cx.client.inventory.first_listed()? + cx.capabilities().settle_time)
    }
}
