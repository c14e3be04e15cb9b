//! Hands each step to the module that takes it.

use fairlead_model::{Change, CloudError, CloudResult, Effect, Fault, Observed, Step};

use crate::provider::Baidu;

impl Baidu {
    pub async fn take(&self, step: &Step, observed: &Observed) -> CloudResult<Effect> {
        let impossible =
            || CloudError::new(Fault::Refused, "plan", "ImpossibleStep", step.change.to_string());
        let instance = || observed.instance.as_ref().ok_or_else(impossible);
        let blb = || instance().map(|instance| &instance.id);
        let group = |id| instance()?.group(id).ok_or_else(impossible);
        let by = &step.by;
        match &step.change {
            Change::CreateInstance(new) => return self.create_instance(new, by).await,
            Change::UpdateInstance(changes) => self.rename(instance()?, changes, by).await,
            Change::TagInstance { set, remove } => self.tag_instance(blb()?, set, remove).await,
            Change::SetInstanceOwner(ownership) => {
                return self.set_instance_owner(instance()?, ownership, by, observed).await;
            }
            Change::FlagReuse(on) => self.flag_reuse(blb()?, *on).await,
            Change::DeleteInstance { id, .. } => self.delete_instance(id, observed).await,
            Change::DeleteOwnerTag(owner_tag) => self.delete_owner_tag(*owner_tag, by).await,

            Change::CreateAddress(new) => return self.create_address(new, instance()?).await,
            Change::UpdateAddress { id, changes } => self.resize_address(id, changes).await,
            Change::SetAddressOwner { id, ownership } => {
                self.set_address_owner(id, ownership, by, observed).await
            }
            Change::BindAddress(id) => self.bind_address(id, blb()?).await,
            Change::UnbindAddress(id) => self.unbind_address(id, instance()?).await,
            Change::DeleteAddress { id, owner_tag } => {
                self.delete_address(id, *owner_tag, by, observed).await
            }

            Change::CreateGroup(new) => return self.create_group(blb()?, new, by.owner_tag).await,
            Change::SetGroupOwner { group, ownership, label } => {
                self.set_group_owner(blb()?, group, ownership, label).await
            }
            Change::DeleteGroup(id) => self.delete_group(blb()?, id).await,
            Change::AddBackends { group, backends } => self.add_backends(blb()?, group, backends).await,
            Change::WeighBackends { group: id, backends } => {
                return self.weigh_backends(blb()?, group(id)?, backends).await;
            }
            Change::RemoveBackends { group: id, backends } => {
                return self.remove_backends(blb()?, group(id)?, backends).await;
            }

            Change::CreateListener { listener, .. } => self.create_listener(instance()?, listener, by).await,
            Change::UpdateListener { listener, changes } => {
                self.update_listener(instance()?, listener, changes, by).await
            }
            Change::SetListenerOwner(listener) => self.edit_listener(blb()?, listener, by).await,
            Change::DeleteListener { listener, .. } => {
                self.delete_listener(blb()?, listener.port, listener.protocol.name()).await
            }

            // There are no ACLs, and nothing is ever stopped.
            Change::StartInstance
            | Change::StartListener(_)
            | Change::CreateAcl { .. }
            | Change::AddRanges { .. }
            | Change::RemoveRanges { .. }
            | Change::SetAclOwner { .. }
            | Change::DeleteAcl(_)
            | Change::SetExposure(_)
            | Change::SecurityGroup(_)
            | Change::UpdateGroup { .. } => Err(impossible()),
        }?;
        Ok(Effect::AsPlanned)
    }
}
