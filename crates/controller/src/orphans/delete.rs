//! Deletes an orphan as the teardown of its Service would have: the planner says how.

use std::{collections::BTreeSet, sync::Arc};

use fairlead_api::LoadBalancerBinding;
use fairlead_model::{
    Access, Claim, Claimant, CloudResult, Desired, Goal, History, Instance, Intent, Mark, Observed, Reason,
    Resource, Setbacks, Step, Undo, plan,
};
use kube::Api;

use super::{Orphan, Orphans, Owners};
use crate::{
    Error,
    clients::CloudClient,
    cluster::{ObjectKey, list},
    steps,
};

impl Orphans {
    /// Deletes an orphan with all that bears its mark, and tells of each step that is done.
    pub async fn delete(&self, provider: &str, id: &str, mut done: impl FnMut(&Step)) -> Result<(), Error> {
        let not_one =
            || Reason::InstanceNotFound.because(format!("{id} is not an orphan of provider {provider}"));
        let orphans = self.of(provider);
        let orphan = orphans.iter().find(|orphan| orphan.id() == id).ok_or_else(not_one)?;
        if let Some(heir) = &orphan.heir {
            let advice = "set fairlead.dev/take-over on it, or delete it first";
            let message = format!("{id} may carry the traffic of Service {heir}; {advice}");
            return Err(Reason::PreviousOwner.because(message).into());
        }
        if self.cluster.providers.named(provider).is_some_and(|provider| provider.spec.paused) {
            return Err(Reason::Paused.because(format!("provider {provider} is paused")).into());
        }
        let client = self.clients.get(provider).map_err(|problem| problem.unwrap_or_else(not_one))?;
        let same_owner = orphans.iter().filter(|other| other.mark == orphan.mark);
        let place = std::iter::once(orphan).chain(same_owner).find(|it| it.resource.instance().is_some());
        let read =
            read(&client, place.unwrap_or(orphan)).await.map_err(|error| client.dialect.explain(&error))?;
        let (mut observed, marks) = read;
        if !is_still_there(orphan, &observed) {
            return Err(not_one().into());
        }
        self.refuse_if_owned(id, &marks).await?;

        let claims = marks.iter().map(|mark| leaving(*mark, orphan.mark)).collect();
        let plan = plan(&Desired::new(client.dialect, claims), &observed, &Setbacks::default());
        if let Some(problem) = plan.verdicts.into_values().find_map(|verdict| verdict.problem) {
            return Err(problem.into());
        }
        for step in &plan.steps {
            let outcome = steps::take(&*client.cloud, step, &mut observed).await;
            outcome.map_err(|error| client.dialect.explain_refusal(&step.change, &error))?;
            done(step);
        }
        Ok(())
    }

    /// A binding exists before anything is made for it. So a list that begins after the cloud was read shows
    /// whether a running operator has just made this.
    async fn refuse_if_owned(&self, id: &str, marks: &BTreeSet<Mark>) -> Result<(), Error> {
        let owning = |binding: LoadBalancerBinding| {
            let mut owners = Owners::default();
            owners.add_binding(&self.cluster, &binding);
            marks.iter().any(|mark| owners.has(*mark)).then(|| ObjectKey::service_of(&binding))
        };
        let found = match list(&Api::all(self.cluster.client.clone()), owning).await {
            Err(error) if error.status() == Some(404) => Vec::new(),
            found => found?,
        };
        found.first().map_or(Ok(()), |service| {
            Err(Reason::NotPermitted.because(format!("{id} is for Service {service}")).into())
        })
    }
}

/// All that is to go, and the marks that it bears. An instance goes with all that is on it.
async fn read(client: &CloudClient, orphan: &Orphan) -> CloudResult<(Observed, BTreeSet<Mark>)> {
    let (cloud, mut observed) = (&client.cloud, Observed::default());
    if let Some(id) = orphan.resource.instance()
        && let Some(head) = cloud.find(id).await?
    {
        observed.instance = Some(cloud.complete(head, &[]).await?);
    }
    let mut marks = BTreeSet::from([orphan.mark]);
    if let Some(instance) = observed.instance.as_ref().filter(|instance| instance.holder.is(orphan.mark)) {
        marks.extend(
            instance.marked_parts().map(|(mark, _)| mark).filter(|mark| mark.cluster == orphan.mark.cluster),
        );
    }
    if client.dialect.separate_address {
        observed.addresses = cloud.addresses(orphan.mark, observed.instance.as_ref(), None).await?;
    }
    for mark in &marks {
        observed.acls.extend(cloud.acls(&Claimant::known_only_by(*mark)).await?);
    }
    Ok((observed, marks))
}

fn is_still_there(orphan: &Orphan, observed: &Observed) -> bool {
    let (mark, resource) = (orphan.mark, &orphan.resource);
    if let Resource::Instance(id) = resource {
        return observed.instance_by_id(id).is_some_and(|instance| instance.holder.is(mark));
    }
    observed.separate_resources().any(|(holder, found)| holder.is(mark) && found == *resource)
        || observed
            .instance
            .iter()
            .flat_map(Instance::marked_parts)
            .any(|part| part == (mark, resource.clone()))
}

fn leaving(mark: Mark, home: Mark) -> Claim {
    Claim {
        who: Arc::new(Claimant::known_only_by(mark)),
        home,
        intent: Arc::new(Intent::default()),
        goal: Goal::Leave,
        held: false,
        access: Access::Basic,
        named: None,
        history: History::default(),
        undo: Undo::default(),
        backends: std::collections::BTreeMap::new(),
    }
}
