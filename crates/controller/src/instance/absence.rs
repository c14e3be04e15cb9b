//! Compares a read with the resources that are known to exist, and keeps that knowledge current.

use std::{collections::BTreeSet, net::IpAddr};

use fairlead_model::{InstanceId, Observed, Resource};

use super::{
    cache::{Expected, Observation},
    context::Context,
};
use crate::clients::InstanceRecord;

/// `instances` are the known instances that the read did not find, or found without their owner tag.
pub fn omissions(
    cx: &Context<'_>,
    observation: &Observation,
    instances: &[InstanceId],
) -> BTreeSet<Expected> {
    let resources =
        instances.iter().cloned().map(Resource::Instance).chain(omitted_resources(cx, observation));
    let addresses = omitted_addresses(cx, &observation.observed);
    resources.map(Expected::Resource).chain(addresses.into_iter().map(Expected::Address)).collect()
}

/// A missing listener or backend group counts only if its binding is leaving, since the teardown would leave it
/// behind. For a binding that stays, creating it again is harmless and should not wait.
fn omitted_resources(cx: &Context<'_>, observation: &Observation) -> BTreeSet<Resource> {
    let (tagged_resources, observed) = (&cx.client.tagged_resources, &observation.observed);
    let owners = observation.scope.owners_of_separate_resources();
    let mut omitted: BTreeSet<_> = owners.flat_map(|owner| tagged_resources.separate_of(owner)).collect();
    for (_, seen) in observed.separate_resources() {
        omitted.remove(&seen);
    }
    omitted.retain(|it| !matches!(it, Resource::LooseGroup(id) if observed.group(id).is_some()));
    if let Some(instance) = &observed.instance {
        let is_leaving =
            |tag| cx.requests.iter().any(|request| request.tag() == tag && !request.goal.stays());
        let seen: BTreeSet<_> = instance.tagged_parts().collect();
        let known = tagged_resources.parts_on(&instance.id).into_iter();
        omitted.extend(known.filter(|part| is_leaving(part.0) && !seen.contains(part)).map(|(_, part)| part));
    }
    omitted
}

fn omitted_addresses(cx: &Context<'_>, observed: &Observed) -> Vec<IpAddr> {
    let (Some(instance), true) = (&observed.instance, cx.capabilities().separate_address) else {
        return Vec::new();
    };
    let is_seen =
        |ip: &IpAddr| instance.private.contains(ip) || observed.addresses.iter().any(|it| it.ip == *ip);
    cx.requests
        .iter()
        .flat_map(|request| request.history.addresses.iter().copied())
        .filter(|ip| !is_seen(ip))
        .collect()
}

/// Records the tagged resources that were seen, for recovery, for the provider's orphan report and for the next read.
pub fn note_tagged_resources(cx: &Context<'_>, observation: &Observation) {
    let Observation { observed, scope, began, .. } = observation;
    let mut owners: Vec<_> = scope.owners_of_separate_resources().collect();
    // A binding's regional groups are read with every instance.
    if cx.capabilities().layout.regional_groups {
        owners.extend(cx.requests.iter().map(|request| request.tag()));
    }
    // A share group's security group has the group's tag, and is read for any member that may have source ranges.
    if cx.capabilities().filters_by_security_group() {
        let filtering = cx.requests.iter().filter(|request| scope.acls.contains(&request.tag()));
        owners.extend(filtering.map(|request| request.instance_tag).collect::<BTreeSet<_>>());
    }
    for owner in owners {
        cx.clients.note_separate(cx.provider_name(), owner, &scope.earlier_owners, observed);
    }
    let Some(cluster) = cx.requests.first().map(|request| request.tag().cluster) else { return };
    let Some(record) = InstanceRecord::new(cluster, observed, cx.capabilities().separate_address, *began)
    else {
        return;
    };
    let is_in_this_pass = |tag| cx.requests.iter().any(|it| [it.tag(), it.instance_tag].contains(tag));
    if !cx.client.tagged_resources.note_instance(record).iter().all(is_in_this_pass) {
        cx.clients.want_check(cx.provider_name());
        cx.clients.announce_inventory(cx.provider_name());
    }
}
