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
            Change::MarkInstance(holder) => {
                return self.mark_instance(instance()?, holder, by, observed).await;
            }
            Change::FlagReuse(on) => self.flag_reuse(blb()?, *on).await,
            Change::DeleteInstance { id, .. } => self.delete_instance(id, observed).await,
            Change::DeleteMark(mark) => self.delete_mark(*mark, by).await,

            Change::CreateAddress(new) => return self.create_address(new, instance()?).await,
            Change::UpdateAddress { id, changes } => self.resize_address(id, changes).await,
            Change::MarkAddress { id, holder } => self.mark_address(id, holder, by, observed).await,
            Change::BindAddress(id) => self.bind_address(id, blb()?).await,
            Change::UnbindAddress(id) => self.unbind_address(id, instance()?).await,
            Change::DeleteAddress { id, mark } => self.delete_address(id, *mark, by, observed).await,

            Change::CreateGroup(new) => return self.create_group(blb()?, new, by.mark).await,
            Change::MarkGroup { group, holder, label } => self.mark_group(blb()?, group, holder, label).await,
            Change::DeleteGroup(id) => self.delete_group(blb()?, id).await,
            Change::AddMembers { group, members } => self.add_members(blb()?, group, members).await,
            Change::WeighMembers { group: id, members } => {
                return self.weigh_members(blb()?, group(id)?, members).await;
            }
            Change::RemoveMembers { group: id, members } => {
                return self.remove_members(blb()?, group(id)?, members).await;
            }

            Change::CreateListener { listener, .. } => self.create_listener(instance()?, listener).await,
            Change::UpdateListener { listener, changes } => {
                self.update_listener(instance()?, listener, changes).await
            }
            Change::MarkListener(listener) => self.edit_listener(blb()?, listener).await,
            Change::DeleteListener { listener, .. } => {
                self.delete_listener(blb()?, listener.port, listener.protocol.name()).await
            }

            // There are no ACLs, and nothing is ever stopped.
            Change::StartInstance
            | Change::StartListener(_)
            | Change::CreateAcl { .. }
            | Change::AddRanges { .. }
            | Change::RemoveRanges { .. }
            | Change::MarkAcl { .. }
            | Change::DeleteAcl(_) => Err(impossible()),
        }?;
        Ok(Effect::AsPlanned)
    }
}
