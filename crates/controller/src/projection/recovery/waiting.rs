//! Which inventories a Service must wait for before it concludes that the cloud has nothing else of it.

use std::{collections::BTreeSet, time::Duration};

use fairlead_api::names;
use fairlead_model::OwnerTag;
use kube::ResourceExt;

use super::{Recovery, Trace};
use crate::{
    clients::Wait,
    cluster::ServiceView,
    projection::{Target, view::View},
};

impl Recovery<'_> {
    /// For what bears the Service's own UID. A Service in pools cannot move, so only its targets' providers can have
    /// anything. Any other may have been served by any provider.
    pub fn wait_for_own(&self, targets: &[Target]) -> Option<Wait> {
        self.wait_beside(targets, None)
    }

    /// The same where `current` is known to be what clients use. Its backends must not wait for another provider that
    /// is broken. That provider can only have what drains, which is found when it works again.
    pub fn wait_beside(&self, targets: &[Target], current: Option<&Trace>) -> Option<Wait> {
        let age = self.service.creation_timestamp().map_or(Duration::ZERO, |created| {
            self.around.now.duration_since(created.0).try_into().unwrap_or_default()
        });
        let bound: BTreeSet<_> =
            targets.iter().filter(|it| it.binding.is_some()).map(|it| self.subject_of(it)).collect();
        let is_lost = |tag: OwnerTag| tag.owner == self.inventories.owner && !bound.contains(&tag.subject);
        let is_pooled = targets.iter().any(|target| target.pool.is_some());
        let uses = |target: &Target, name: &String| {
            target.assignment.as_ref().map(|it| &it.provider).or(target.provider.as_ref()) == Some(name)
        };
        let mut providers =
            self.providers().filter(|name| !is_pooled || targets.iter().any(|target| uses(target, name)));
        providers.find_map(|name| {
            let wait = self.around.clients.as_ref()?.wait_for_past(&name, age, is_lost)?;
            (wait.problem().is_none() || current.is_none_or(|it| it.providers.contains(&name)))
                .then_some(wait)
        })
    }

    /// For what bears its name. `view` is the Service as the provider that it asks for reads it.
    pub(super) fn wait_for_namesakes(&self, view: &View<'_>) -> Option<Wait> {
        let (clients, spec, asked) =
            (self.around.clients.as_ref()?, &view.reading.spec, view.provider.name_any());
        let is_restored = spec.take_over && !view.is_held_by_vendor();
        let may_have_moved =
            view.target.pool.is_none() && (is_restored || self.service.annotation(names::MOVE).is_some());
        let others = self.providers().filter(|name| may_have_moved && *name != asked);
        [asked.clone()].into_iter().chain(others).find_map(|name| {
            if is_restored {
                let wait = clients.wait_for_past(&name, Duration::MAX, |_| false)?;
                let is_needless =
                    name != asked && wait.problem().is_some() && self.asks_for_a_namesakes(view);
                (!is_needless).then_some(wait)
            } else {
                let mut existing = Vec::from_iter(spec.instance.id.clone());
                if may_have_moved {
                    let bindings =
                        clients.cluster.bindings.all().into_iter().filter(|it| it.spec.provider == name);
                    existing.extend(bindings.filter_map(|it| it.spec.load_balancer.instance.id.clone()));
                }
                clients.wait_for_new_service(&name, &existing)
            }
        })
    }

    /// For a Service that is to be placed again, which needs to know what its share group's instances have.
    pub fn wait_for_instances(&self, provider: &str) -> Option<Wait> {
        self.around.clients.as_ref()?.wait_for_new_service(provider, &[])
    }

    /// A provider that has been tried, and has never connected, has made nothing.
    fn providers(&self) -> impl Iterator<Item = String> {
        let is_untried = |it: &fairlead_api::LoadBalancerProvider| {
            it.status.as_ref().is_none_or(|status| status.conditions.is_empty())
        };
        self.around
            .providers
            .iter()
            .filter(move |it| it.has_connected() || is_untried(it))
            .map(|it| it.name_any())
    }
}
