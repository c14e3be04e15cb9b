//! Which inventories a Service must wait for before it concludes that the cloud has nothing else of it.

use std::{collections::BTreeSet, time::Duration};

use fairlead_model::OwnerTag;
use kube::ResourceExt;

use super::search::Recovery;
use crate::{
    clients::{Wait, Waits},
    projection::{target::Target, trace::Trace},
};

/// For what bears the Service's own UID. A Service in pools cannot move, so only its targets' providers can have
/// anything. Any other may have been served by any provider.
pub fn wait_for_own(recovery: &Recovery<'_>, targets: &[Target]) -> Option<Wait> {
    wait_beside(recovery, targets, None)
}

/// The same where `current` is known to be what clients use. Its backends must not wait for another provider that
/// is broken. That provider can only have what drains, which is found when it works again.
pub fn wait_beside(recovery: &Recovery<'_>, targets: &[Target], current: Option<&Trace>) -> Option<Wait> {
    let age = recovery.service.creation_timestamp().map_or(Duration::ZERO, |created| {
        recovery.around.now.duration_since(created.0).try_into().unwrap_or_default()
    });
    let bound: BTreeSet<_> =
        targets.iter().filter(|it| it.binding.is_some()).map(|it| recovery.subject_of(it)).collect();
    let is_lost = |tag: OwnerTag| tag.owner == recovery.inventories.owner && !bound.contains(&tag.subject);
    let is_pooled = targets.iter().any(|target| target.pool.is_some());
    let uses = |target: &Target, name: &String| {
        target.assignment.as_ref().map(|it| &it.provider).or(target.provider.as_ref()) == Some(name)
    };
    let mut providers = providers_with_an_inventory(recovery)
        .filter(|name| !is_pooled || targets.iter().any(|target| uses(target, name)));
    providers.find_map(|name| {
        let wait = Waits::of(recovery.around.clients.as_ref()?).for_past(&name, age, is_lost)?;
        (wait.problem().is_none() || current.is_none_or(|it| it.providers.contains(&name))).then_some(wait)
    })
}

/// For a Service that is to be placed again, which needs to know what its share group's instances have.
pub fn wait_for_instances(recovery: &Recovery<'_>, provider: &str) -> Option<Wait> {
    Waits::of(recovery.around.clients.as_ref()?).for_new_service(provider, &[])
}

/// A provider that has been tried, and has never connected, has made nothing.
pub(super) fn providers_with_an_inventory(recovery: &Recovery<'_>) -> impl Iterator<Item = String> {
    let is_untried = |it: &fairlead_api::LoadBalancerProvider| {
        it.status.as_ref().is_none_or(|status| status.conditions.is_empty())
    };
    recovery
        .around
        .providers
        .iter()
        .filter(move |it| it.has_connected() || is_untried(it))
        .map(|it| it.name_any())
}
