//! The ELB itself. Of all its settings, only the name and the status can change.

use fairlead_cloud_client::{poll, wire::Params};
use fairlead_model::{
    CloudResult, Effect, Instance, InstanceId, InstanceState, NewInstance, Owner, Ownership, options::Part,
};

use super::{
    Elb, about,
    api::{CREATE_INSTANCE, RELEASE_INSTANCE, RENAME_INSTANCE, SET_STATUS},
    apply::unless_gone,
    options::TABLE,
    wire,
};

impl Elb {
    pub(super) async fn create_instance(&self, new: &NewInstance) -> CloudResult<Effect> {
        let params = Params::new().all(TABLE.fields(Part::Instance, &new.options));
        let params = params.set("LoadBalancerName", new.owner_tag).set("ClientToken", &new.token);
        let made: wire::LoadBalancer = self.api.call(CREATE_INSTANCE, &params).await?;
        let summary = self.instance_at_rest(&made.id).await?;
        Ok(Effect::Instance(Box::new(self.whole(summary).await?)))
    }

    pub(super) async fn instance_at_rest(&self, id: &InstanceId) -> CloudResult<Instance> {
        let look = || async {
            Ok(self.polled_summary(id).await?.filter(|summary| summary.state != InstanceState::Pending))
        };
        poll(&format!("{id} to be ready"), look).await
    }

    pub(super) async fn start_instance(&self, id: &InstanceId) -> CloudResult<()> {
        self.api.write(SET_STATUS, &about(id).set("LoadBalancerStatus", "Active")).await?;
        let look = || async {
            Ok(self.polled_summary(id).await?.filter(|summary| summary.state == InstanceState::Active))
        };
        poll(&format!("{id} to start"), look).await.map(drop)
    }

    pub(super) async fn set_instance_owner(
        &self,
        id: &InstanceId,
        ownership: &Ownership,
        by: &Owner,
    ) -> CloudResult<()> {
        self.api
            .write(
                RENAME_INSTANCE,
                &about(id).set("LoadBalancerName", self.owner_tags.rename(id.as_str(), ownership, by)),
            )
            .await
    }

    /// The call releases anything by its ID, servers too. The core has just read this one as our ELB.
    pub(super) async fn delete_instance(&self, instance: &Instance) -> CloudResult<()> {
        let id = &instance.id;
        // By some accounts, a listener blocks the release.
        for listener in &instance.listeners {
            self.delete_listener(id, listener).await?;
        }
        unless_gone(self.api.write(RELEASE_INSTANCE, &Params::new().set("InstanceId", id)).await)?;
        let look = || async { Ok(self.polled_summary(id).await?.is_none().then_some(())) };
        poll(&format!("{id} to go"), look).await
    }
}
