//! The checker can fail: each provider is wrapped in a deliberate flaw, and random histories must expose it.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use async_trait::async_trait;
use fairlead_cloud_client::{Connection, Driver, SettingsError};
use fairlead_model::{
    AccountId, Acl, Address, AddressId, Backend, BackendGroup, Change, CloudResult, Effect, Host, Instance,
    InstanceId, Listener, Located, Observed, Owner, OwnerTag, Ownership, Provider, Registration, Spec, Step,
    Sweep,
};
use fairlead_sim::{Guarantee, simulation::Scenario};
use parking_lot::Mutex;

const NO_LOOK_UP: u8 = 0;
const REMOVE_BEFORE_ADD: u8 = 1;
const NO_OWNERSHIP_TEST: u8 = 2;
const NO_DELETE: u8 = 3;
const NO_LISTENER: u8 = 4;

#[test]
fn creating_without_a_look_up_is_caught() {
    assert_caught::<NO_LOOK_UP>(Guarantee::NoDuplicates);
}

#[test]
fn removing_before_adding_is_caught() {
    assert_caught::<REMOVE_BEFORE_ADD>(Guarantee::MakeBeforeBreak);
}

#[test]
fn taking_what_is_not_ours_is_caught() {
    assert_caught::<NO_OWNERSHIP_TEST>(Guarantee::HandsOff);
}

#[test]
fn a_delete_that_does_nothing_is_caught() {
    assert_caught::<NO_DELETE>(Guarantee::NoLeaks);
}

#[test]
fn an_address_with_no_listener_is_caught() {
    assert_caught::<NO_LISTENER>(Guarantee::HonestStatus);
}

/// On each cloud, some seed breaks the guarantee with the flaw and passes without it.
fn assert_caught<const FLAW: u8>(guarantee: Guarantee) {
    let connects = [connect::<FLAW, 0>, connect::<FLAW, 1>, connect::<FLAW, 2>, connect::<FLAW, 3>];
    let flawed =
        fairlead::DRIVERS.iter().zip(connects).map(|(driver, connect)| Driver { connect, ..*driver });
    let flawed: &[Driver] = Vec::leak(flawed.collect());
    for first in 0..4 {
        let breaks = |scenario: &Scenario| {
            scenario.run_with(flawed).is_err_and(|f| f.violation.guarantee == guarantee)
        };
        let caught = (first..400).step_by(4).map(Scenario::from_seed).find(breaks);
        let scenario =
            caught.unwrap_or_else(|| panic!("unnoticed on {:?}", Scenario::from_seed(first).cloud));
        println!("caught by seed {} on {:?}", scenario.seed, scenario.cloud);
        scenario.run().unwrap();
    }
}

/// A driver is a plain function, so what it wraps has to be a part of its type.
fn connect<const FLAW: u8, const DRIVER: usize>(
    connection: Connection,
) -> Result<Arc<dyn Provider>, SettingsError> {
    let real = (fairlead::DRIVERS[DRIVER].connect)(connection)?;
    Ok(Arc::new(Flawed { flaw: FLAW, real, last_writer: Mutex::default() }))
}

struct Flawed {
    flaw: u8,
    real: Arc<dyn Provider>,
    last_writer: Mutex<Option<OwnerTag>>,
}

#[async_trait]
impl Provider for Flawed {
    async fn list(&self) -> CloudResult<Vec<Instance>> {
        if self.flaw == NO_LOOK_UP { Ok(Vec::new()) } else { self.real.list().await }
    }

    async fn complete(&self, summary: Instance, owners: &[Arc<Owner>]) -> CloudResult<Instance> {
        let mut instance = self.real.complete(summary, owners).await?;
        if let Some(owner_tag) = self.last_writer.lock().filter(|_| self.flaw == NO_OWNERSHIP_TEST) {
            let unmarked =
                instance.listeners.iter_mut().filter(|listener| listener.ownership == Ownership::Nobody);
            unmarked.for_each(|listener| listener.ownership = Ownership::Fairlead(owner_tag));
        }
        Ok(instance)
    }

    async fn apply(&self, step: &Step, observed: &Observed) -> CloudResult<Effect> {
        *self.last_writer.lock() = Some(step.by.owner_tag);
        let (mut step, mut observed) = (step.clone(), observed.clone());
        let old_step = step.clone();
        match &mut step.change {
            // An idempotency token would stand in for the look-up.
            Change::CreateInstance(new) if self.flaw == NO_LOOK_UP => {
                new.token = format!("{:032x}", fastrand::u128(..));
            }
            Change::DeleteInstance { .. } if self.flaw == NO_DELETE => return Ok(Effect::AsPlanned),
            Change::CreateListener { .. } | Change::StartListener(_) if self.flaw == NO_LISTENER => {
                return Ok(Effect::AsPlanned);
            }
            Change::AddBackends { group, backends } if self.flaw == REMOVE_BEFORE_ADD => {
                let present = observed.instance.as_ref().and_then(|instance| instance.group(group));
                let present =
                    present.filter(|group| !group.backends.is_empty()).map(|group| group.backends.clone());
                if let Some(present) = present {
                    let change = Change::RemoveBackends {
                        group: group.clone(),
                        backends: present.keys().cloned().collect(),
                    };
                    let removal = Step { change, ..old_step };
                    observed.record(&removal, self.real.apply(&removal, &observed).await?);
                    backends.extend(present.into_iter().map(|(backend, was)| (backend, was.weight)));
                }
            }
            _ => {}
        }
        self.real.apply(&step, &observed).await
    }

    async fn account(&self) -> CloudResult<AccountId> {
        self.real.account().await
    }

    async fn find(&self, id: &InstanceId) -> CloudResult<Option<Instance>> {
        self.real.find(id).await
    }

    async fn sweep(&self) -> CloudResult<Sweep> {
        self.real.sweep().await
    }

    async fn predecessors(
        &self,
        owner: &Owner,
        instance_tag: OwnerTag,
        spec: &Spec,
    ) -> CloudResult<Vec<Instance>> {
        self.real.predecessors(owner, instance_tag, spec).await
    }

    async fn backends(
        &self,
        instance: &Instance,
        group: &BackendGroup,
    ) -> CloudResult<BTreeMap<Backend, Registration>> {
        self.real.backends(instance, group).await
    }

    async fn find_address(&self, id: &AddressId) -> CloudResult<Option<Address>> {
        self.real.find_address(id).await
    }

    async fn addresses(
        &self,
        instance_tag: OwnerTag,
        instance: Option<&Instance>,
        requested: Option<IpAddr>,
    ) -> CloudResult<Vec<Address>> {
        self.real.addresses(instance_tag, instance, requested).await
    }

    async fn acls(&self, owner: &Owner) -> CloudResult<Vec<Acl>> {
        self.real.acls(owner).await
    }

    async fn locate(&self, hosts: &[Host]) -> CloudResult<Vec<Located>> {
        self.real.locate(hosts).await
    }

    async fn healthy(
        &self,
        instance: &Instance,
        listener: &Listener,
    ) -> CloudResult<Option<BTreeSet<Backend>>> {
        self.real.healthy(instance, listener).await
    }
}
