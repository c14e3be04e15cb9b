//! Hands each step to the module that knows its subject.

use fairlead_model::{Change, CloudError, CloudResult, Effect, Fault, Observed, Options, Step};

use super::Elb;

impl Elb {
    pub(super) async fn take(&self, step: &Step, observed: &Observed) -> CloudResult<Effect> {
        let by = &*step.by;
        let unexpected =
            |why| CloudError::new(Fault::Refused, "plan", "Unexpected", format!("{why}: {}", step.change));
        let instance = || observed.instance.as_ref().ok_or_else(|| unexpected("there is no instance"));
        match &step.change {
            Change::CreateInstance(new) => return self.create_instance(new).await,
            Change::StartInstance => self.start_instance(&instance()?.id).await,
            Change::SetInstanceOwner(ownership) => {
                self.set_instance_owner(&instance()?.id, ownership, by).await
            }
            Change::DeleteInstance { id, .. } => {
                let doomed =
                    observed.instance_by_id(id).ok_or_else(|| unexpected("there is no such instance"))?;
                self.delete_instance(doomed).await
            }

            Change::CreateAddress(new) => return self.create_eip(instance()?, new).await,
            Change::UpdateAddress { id, changes } => self.update_eip(id, changes).await,
            Change::SetAddressOwner { id, ownership } => self.set_eip_owner(id, ownership, by).await,
            Change::BindAddress(id) => self.bind_eip(id, &instance()?.id).await,
            Change::UnbindAddress(id) => self.unbind_eip(id).await,
            Change::DeleteAddress { id, .. } => self.delete_eip(id).await,

            Change::AddBackends { backends, .. } => self.add_backends(&instance()?.id, backends).await,
            Change::WeighBackends { backends, .. } => self.weigh_backends(&instance()?.id, backends).await,
            Change::RemoveBackends { backends, .. } => self.remove_backends(instance()?, backends).await,

            Change::CreateListener { listener, .. } => {
                self.create_listener(&instance()?.id, listener, by).await
            }
            Change::UpdateListener { listener, changes } => {
                self.update_listener(&instance()?.id, listener, changes, by).await
            }
            Change::SetListenerOwner(listener) => {
                self.update_listener(&instance()?.id, listener, &Options::new(), by).await
            }
            Change::StartListener(listener) => self.start_listener(&instance()?.id, listener).await,
            Change::DeleteListener { listener, .. } => self.delete_listener(&instance()?.id, listener).await,

            Change::UpdateInstance(_)
            | Change::TagInstance { .. }
            | Change::FlagReuse(_)
            | Change::DeleteOwnerTag(_)
            | Change::CreateAcl { .. }
            | Change::AddRanges { .. }
            | Change::RemoveRanges { .. }
            | Change::SetAclOwner { .. }
            | Change::DeleteAcl(_)
            | Change::SetExposure(_)
            | Change::SecurityGroup(_)
            | Change::UpdateGroup { .. }
            | Change::CreateGroup(_)
            | Change::SetGroupOwner { .. }
            | Change::DeleteGroup(_) => Err(unexpected("ELB has no such step")),
        }?;
        Ok(Effect::AsPlanned)
    }
}

/// For a delete: what is gone already needs no more.
pub fn unless_gone(result: CloudResult<()>) -> CloudResult<()> {
    result.or_else(|error| if error.fault == Fault::NotFound { Ok(()) } else { Err(error) })
}
