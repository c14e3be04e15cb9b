//! Deletes an orphan as the teardown of its Service would have: the planner says how.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fairlead_api::LoadBalancerBinding;
use fairlead_model::{
    Access, Binding, CloudResult, Desired, Goal, History, Instance, KnownFailures, Observed, Owner, OwnerTag,
    Reason, Resource, Spec, Step, Undo, plan,
};
use kube::Api;

use super::{orphan::Orphan, owners::Owners};
use crate::{
    Error,
    clients::CloudClient,
    cluster::{Cluster, ObjectKey, list},
    steps,
};

/// Deletes the orphan and all else that bears its owner tag. `place` is one of those that names its instance, if
/// any does.
pub async fn delete(
    cluster: &Cluster,
    client: &CloudClient,
    orphan: &Orphan,
    place: Option<&Orphan>,
    mut done: impl FnMut(&Step),
) -> Result<(), Error> {
    let read =
        read(client, place.unwrap_or(orphan)).await.map_err(|error| client.capabilities.explain(&error))?;
    let (mut observed, owner_tags) = (Arc::new(read.0), read.1);
    if !is_still_there(orphan, &observed) {
        return Err(Reason::InstanceNotFound
            .because(format!("{} is no longer an orphan", orphan.id()))
            .into());
    }
    refuse_if_owned(cluster, &orphan.id(), &owner_tags).await?;

    let bindings = owner_tags.iter().map(|owner_tag| leaving(*owner_tag, orphan.owner_tag)).collect();
    let plan = plan(&Desired::new(client.capabilities, bindings), &observed, &KnownFailures::default());
    if let Some(problem) = plan.outcomes.into_values().find_map(|outcome| outcome.problem) {
        return Err(problem.into());
    }
    for step in &plan.steps {
        let result = steps::take(&*client.cloud, step, &mut observed).await;
        let effect = result.map_err(|error| client.capabilities.explain_refusal(&step.change, &error))?;
        Arc::make_mut(&mut observed).record(step, effect);
        done(step);
    }
    Ok(())
}

/// A running operator may have just created this resource for a binding that our cache lacks. A binding
/// exists before its resources do, so a live list that begins after the cloud was read would show it.
async fn refuse_if_owned(cluster: &Cluster, id: &str, owner_tags: &BTreeSet<OwnerTag>) -> Result<(), Error> {
    let owning = |binding: LoadBalancerBinding| {
        let mut owners = Owners::default();
        owners.add_binding(cluster, &binding);
        owner_tags.iter().any(|owner_tag| owners.has(*owner_tag)).then(|| ObjectKey::service_of(&binding))
    };
    let found = match list(&Api::all(cluster.client.clone()), owning).await {
        Err(error) if error.status() == Some(404) => Vec::new(),
        found => found?,
    };
    found.first().map_or(Ok(()), |service| {
        Err(Reason::NotPermitted.because(format!("{id} is for Service {service}")).into())
    })
}

/// All that is to go, and the owner tags that it bears. An instance goes with all that is on it.
async fn read(client: &CloudClient, orphan: &Orphan) -> CloudResult<(Observed, BTreeSet<OwnerTag>)> {
    let (cloud, mut observed) = (&client.cloud, Observed::default());
    if let Some(id) = orphan.resource.instance()
        && let Some(summary) = cloud.find(id).await?
    {
        observed.instance = Some(cloud.complete(summary, &[]).await?);
    }
    let mut owner_tags = BTreeSet::from([orphan.owner_tag]);
    if let Some(instance) =
        observed.instance.as_ref().filter(|instance| instance.ownership.is(orphan.owner_tag))
    {
        owner_tags.extend(
            instance
                .tagged_parts()
                .map(|(owner_tag, _)| owner_tag)
                .filter(|owner_tag| owner_tag.cluster == orphan.owner_tag.cluster),
        );
    }
    if client.capabilities.separate_address {
        observed.addresses = cloud.addresses(orphan.owner_tag, observed.instance.as_ref(), None).await?;
    }
    for owner_tag in &owner_tags {
        let owner = Owner::known_only_by(*owner_tag);
        observed.acls.extend(cloud.acls(&owner).await?);
        let groups = cloud.regional_groups(&owner, &observed).await?;
        observed.add_regional_groups(groups);
    }
    observed.security_groups = cloud.security_groups(&[orphan.owner_tag], observed.instance.as_ref()).await?;
    Ok((observed, owner_tags))
}

fn is_still_there(orphan: &Orphan, observed: &Observed) -> bool {
    let (owner_tag, resource) = (orphan.owner_tag, &orphan.resource);
    if let Resource::Instance(id) = resource {
        return observed.instance_by_id(id).is_some_and(|instance| instance.ownership.is(owner_tag));
    }
    if let Resource::LooseGroup(id) = resource {
        return observed.group(id).is_some_and(|group| group.ownership.is(owner_tag));
    }
    observed.separate_resources().any(|(ownership, found)| ownership.is(owner_tag) && found == *resource)
        || observed
            .instance
            .iter()
            .flat_map(Instance::tagged_parts)
            .any(|part| part == (owner_tag, resource.clone()))
}

fn leaving(owner_tag: OwnerTag, instance_tag: OwnerTag) -> Binding {
    Binding {
        owner: Arc::new(Owner::known_only_by(owner_tag)),
        instance_tag,
        spec: Arc::new(Spec::default()),
        goal: Goal::Leave,
        writes: fairlead_model::Writes::All,
        access: Access::Basic,
        named: None,
        history: History::default(),
        was_shown: true,
        must_fit: false,
        mobility: fairlead_model::Mobility::Stays,
        basis: fairlead_model::Basis::Recorded,
        is_restored: false,
        refused_successors: BTreeMap::new(),
        service_ports: BTreeMap::new(),
        undo: Undo::default(),
        backends: BTreeMap::new(),
        endpoints: Some(BTreeSet::new()),
    }
}
