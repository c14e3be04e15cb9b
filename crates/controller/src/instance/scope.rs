//! Works out what a read must cover besides the instance.

use std::collections::BTreeSet;

use fairlead_model::{Digest, Listener, OwnerTag};

use super::{
    cache::{Cache, Scope},
    context::Context,
    memory::Memory,
    request::Request,
};

pub fn needed_scope(cx: &Context<'_>, memory: &Memory) -> Scope {
    let (requests, capabilities) = (|| cx.requests.iter().copied(), cx.capabilities());
    // What only a pausing binding needs is not read, since that read may be the very call that fails.
    let active = || requests().filter(|request| memory.failures.of(request.tag()).is_none());
    let with_addresses: Vec<_> = if capabilities.separate_address {
        requests().collect()
    } else {
        active().filter(|request| request.publishes_bound_addresses()).collect()
    };
    Scope {
        provider_uid: cx.provider.metadata.uid.clone(),
        addresses: with_addresses.iter().map(|it| (it.instance_tag, it.spec.requested_address)).collect(),
        acls: active().filter(|request| may_have_an_acl(request, &memory.cache)).map(Request::tag).collect(),
        security_groups: active()
            .filter(|request| request.goal.stays())
            .flat_map(|request| capabilities.named_security_groups(&request.spec.options))
            .collect(),
        owners: requests().map(Request::tag).collect(),
        earlier_owners: requests().flat_map(|request| earlier_owners(cx, request, &memory.cache)).collect(),
        predecessors: requests().any(|request| request.spec.take_over),
    }
}

fn may_have_an_acl(request: &Request, cache: &Cache) -> bool {
    let has_had_ranges = !request.spec.source_ranges.is_empty() || request.undo.source_ranges;
    // Any member may have made a share group's security group, and may have lost its binding since.
    let leaves_a_share_group = request.capabilities.filters_by_security_group()
        && request.spec.instance.share_group.is_some()
        && !request.goal.stays();
    // A take-over may find an ACL that we made before a release.
    request.capabilities.acl_entries > 0
        && (has_had_ranges || request.spec.take_over || leaves_a_share_group || shows_an_acl(request, cache))
}

/// A binding that was rolled back to an earlier state has no record of source ranges that were applied since.
fn shows_an_acl(request: &Request, cache: &Cache) -> bool {
    let Some(observed) = cache.observed() else { return false };
    let is_unexplained = |listener: &Listener| {
        let wanted = request.spec.listener(listener.key());
        listener.acl.is_some() && wanted.is_some_and(|it| request.capabilities.traits(it).own_acl.is_none())
    };
    let listeners = observed.instance.iter().flat_map(|instance| &instance.listeners);
    observed.acls.iter().any(|acl| acl.ownership.is(request.tag()))
        || listeners.filter(|it| it.ownership.is(request.tag())).any(is_unexplained)
}

fn earlier_owners(cx: &Context<'_>, request: &Request, cache: &Cache) -> Vec<OwnerTag> {
    let own = request.tag();
    let recorded = request.adoption.predecessor.filter(|owner| *owner != Digest::MIN);
    let mut all = Vec::from_iter(recorded.map(|owner| OwnerTag { owner, ..own }));
    // Once read, a regional group counts among its instance's groups.
    let groups = cache.instance().into_iter().flat_map(|instance| &instance.groups);
    let regional = groups.filter(|group| group.regional.is_some());
    all.extend(regional.filter_map(|group| group.ownership.owner_tag()).filter(|tag| own.succeeds(*tag)));
    for tag in BTreeSet::from([own, request.instance_tag]) {
        let known = cx.client.tagged_resources.separate_tags(tag.cluster, tag.subject);
        all.extend(known.into_iter().filter(|earlier| tag.succeeds(*earlier)));
    }
    all
}
