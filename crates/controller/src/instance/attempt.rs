//! Sends one step to the cloud.

use std::sync::Arc;

use fairlead_model::{Change, CloudError, CloudResult, Effect, Fault, Observed, Provider, Step};

use crate::steps;

/// A removal that would leave fewer backends than this reads the backend group first: someone may have removed those
/// few in the cloud's console, and the removal would then empty the group.
const FEW_BACKENDS: usize = 4;

/// If one pass plans the same step more often than this, the cloud is not keeping the change.
const MOST_TRIES: u8 = 3;

/// An attempt holds a snapshot of the cached state, so that the pass can change backends while it waits for the cloud.
pub struct Attempt<'a> {
    pub step: &'a Step,
    /// How often the pass has tried the step, counting this attempt.
    pub tries: u8,
    /// Someone may have edited the step's backend group since it was cached.
    pub may_be_stale: bool,
    pub observed: Arc<Observed>,
}

impl Attempt<'_> {
    pub async fn send(&mut self, cloud: &dyn Provider) -> CloudResult<Effect> {
        if self.tries > MOST_TRIES {
            let message = "the cloud does not keep the change";
            return Err(CloudError::new(Fault::Refused, "reconcile", "NoProgress", message));
        }
        if self.may_be_stale {
            self.check_that_a_backend_stays(cloud).await?;
        }
        steps::take(cloud, self.step, &mut self.observed).await
    }

    /// Before a removal that leaves few backends, makes sure that the backend group is as it was cached.
    async fn check_that_a_backend_stays(&mut self, cloud: &dyn Provider) -> CloudResult<()> {
        let (Change::RemoveBackends { group: id, backends }, Some(instance)) =
            (&self.step.change, &self.observed.instance)
        else {
            return Ok(());
        };
        let Some(group) = instance.group(id) else { return Ok(()) };
        let staying = group.backends.keys().filter(|backend| !backends.contains(backend)).count();
        if staying == 0 || staying >= FEW_BACKENDS {
            return Ok(());
        }
        let actual = cloud.backends(instance, group).await?;
        if !actual.keys().eq(group.backends.keys()) {
            let message = format!("{id} was edited");
            return Err(CloudError::new(Fault::Conflict, "reconcile", "ChangedMeanwhile", message));
        }
        let mut groups = Arc::make_mut(&mut self.observed).instance.iter_mut().flat_map(|it| &mut it.groups);
        if let Some(group) = groups.find(|group| group.id == *id) {
            group.backends = actual;
        }
        Ok(())
    }
}
