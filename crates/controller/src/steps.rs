//! Takes one step in the cloud. Every write goes through here, and so does the one check before a delete.

use std::sync::Arc;

use fairlead_model::{
    Address, AddressId, Change, CloudError, CloudResult, Effect, Fault, InstanceId, Observed, OwnerTag,
    Ownership, Provider, SecurityGroupChange, Step,
};

/// The caller must record the effect in `observed`. A check before a delete may bring `observed` up to date, which
/// copies it if it is shared.
pub async fn take(cloud: &dyn Provider, step: &Step, observed: &mut Arc<Observed>) -> CloudResult<Effect> {
    check_ownership(cloud, step, observed).await?;
    cloud.apply(step, observed).await
}

/// A deleted instance or address cannot be restored, so its owner tag is read again just before the delete. A
/// listener, a backend group, an ACL or a security group is checked against `observed`, which this pass has read.
async fn check_ownership(cloud: &dyn Provider, step: &Step, observed: &mut Arc<Observed>) -> CloudResult<()> {
    let instance = observed.instance.as_ref();
    let ownership = match &step.change {
        Change::DeleteInstance { id, owner_tag, .. } => {
            return check_instance(cloud, id, *owner_tag, Arc::make_mut(observed)).await;
        }
        Change::DeleteAddress { id, owner_tag } => {
            let address = reread_address(cloud, id, Arc::make_mut(observed)).await?;
            require(address.ownership.is(*owner_tag) && address.bound_to.is_none(), || {
                format!("EIP {id} is in use, or no longer bears its owner tag")
            })?;
            return refuse_if_locked(address.delete_locked, || format!("EIP {id}"));
        }
        // The unbind call names no instance. If someone has moved the EIP, the call would unbind it from its
        // new instance.
        Change::UnbindAddress(id) => {
            let from = instance.map(|instance| instance.id.clone());
            let address = reread_address(cloud, id, Arc::make_mut(observed)).await?;
            return require(address.bound_to == from, || {
                format!("EIP {id} is no longer bound to the instance")
            });
        }
        Change::DeleteListener { listener, .. } => {
            instance.and_then(|it| it.listener(listener.key())).map(|it| &it.ownership)
        }
        Change::DeleteGroup(id) => observed.group(id).map(|it| &it.ownership),
        // It bears the tag of its instance, which for a share group is not the Service's.
        Change::SecurityGroup(SecurityGroupChange::Delete(id)) => {
            let cluster = observed.security_group(id).and_then(|it| Some(it.ownership.owner_tag()?.cluster));
            return require(cluster == Some(step.by.owner_tag.cluster), || {
                format!("{id} bears no owner tag of this cluster")
            });
        }
        Change::DeleteAcl(id) => observed.acls.iter().find(|acl| acl.id == *id).map(|it| &it.ownership),
        _ => return Ok(()),
    };
    let is_its = |ownership: &Ownership| {
        ownership.is(step.by.owner_tag) || ownership.precedes(step.by.owner_tag, &step.by)
    };
    require(ownership.is_some_and(is_its), || format!("it was not made for {}", step.by))
}

async fn check_instance(
    cloud: &dyn Provider,
    id: &InstanceId,
    owner_tag: OwnerTag,
    observed: &mut Observed,
) -> CloudResult<()> {
    let summary = cloud.find_before_delete(id).await?.ok_or_else(|| not_listed(&format!("instance {id}")))?;
    require(summary.ownership.is(owner_tag), || {
        format!("instance {id} is now held by {}", summary.ownership)
    })?;
    refuse_if_locked(summary.delete_locked, || format!("instance {id}"))?;
    // Delete protection that the provider may lift is one of the options, so pass on their current values.
    let mut known = observed.instance.iter_mut().chain(&mut observed.duplicates);
    if let Some(instance) = known.find(|instance| instance.id == *id) {
        instance.options.extend(summary.options);
    }
    Ok(())
}

async fn reread_address(
    cloud: &dyn Provider,
    id: &AddressId,
    observed: &mut Observed,
) -> CloudResult<Address> {
    let address = cloud.find_address(id).await?.ok_or_else(|| not_listed(&format!("EIP {id}")))?;
    if let Some(known) = observed.addresses.iter_mut().find(|known| known.id == *id) {
        known.options.clone_from(&address.options);
    }
    Ok(address)
}

const CHECK: &str = "ownership check";

/// One read cannot prove that a resource is gone, so its delete fails rather than counting as done.
fn not_listed(what: &str) -> CloudError {
    CloudError::new(Fault::NotFound, CHECK, "NotListed", format!("{what} is not listed"))
}

fn require(is_true: bool, otherwise: impl FnOnce() -> String) -> CloudResult<()> {
    if is_true {
        Ok(())
    } else {
        Err(CloudError::new(Fault::Conflict, CHECK, "ChangedMeanwhile", otherwise()))
    }
}

fn refuse_if_locked(is_locked: bool, what: impl FnOnce() -> String) -> CloudResult<()> {
    if is_locked {
        return Err(CloudError::new(
            Fault::Protected,
            CHECK,
            "DeleteProtected",
            format!("{} has delete protection", what()),
        ));
    }
    Ok(())
}
