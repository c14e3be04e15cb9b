//! The checker can fail: each provider is wrapped in a deliberate flaw, and random histories must expose it.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use async_trait::async_trait;
use fairlead_cloud_client::{Connection, Driver, SettingsError};
use fairlead_emulator::Cloud;
use fairlead_model::{
    AccountId, Acl, Address, AddressId, Backend, BackendGroup, Change, CloudResult, Effect, Host, Instance,
    InstanceId, Listener, Located, Observed, Owner, OwnerTag, Ownership, Provider, Registration, SearchDepth,
    SecurityGroup, SecurityGroupChange, SecurityGroupId, Spec, Step, Sweep,
};
use fairlead_sim::{
    Guarantee, Site,
    simulation::{Act, Edit, Feature, Placement, Scenario},
};
use parking_lot::Mutex;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Flaw {
    IgnoresEdits,
    CreatesWithoutALookUp,
    PretendsToDelete,
    TakesUntaggedListeners,
    DeletesWhatIsRetained,
    RemovesBeforeAdding,
    ClosesANeighboursPort,
    RunsOneStepAtATime,
    TakesAFailedReadForAbsence,
    MakesNoListener,
    LeadsToAnotherNodePort,
    ForgetsSourceRanges,
    PretendsToRegister,
}

thread_local! {
    /// A driver is a plain function, so it cannot be given these in another way.
    static UNDER_TEST: Cell<Option<(Flaw, &'static Driver)>> = const { Cell::new(None) };
}

macro_rules! caught {
    ($($test:ident: $flaw:ident breaks $guarantee:ident $($evidence:literal)?;)+) => {$(
        #[test]
        fn $test() {
            for (cloud, features) in Flaw::$flaw.settings() {
                assert_caught(cloud, features, Flaw::$flaw, Guarantee::$guarantee, concat!($($evidence)?));
            }
        }
    )+};
}

caught! {
    ignoring_an_edit_is_caught: IgnoresEdits breaks Converges "scheduler";
    creating_without_a_look_up_is_caught: CreatesWithoutALookUp breaks NoDuplicates;
    a_delete_that_does_nothing_is_caught: PretendsToDelete breaks NoLeaks;
    taking_what_is_not_ours_is_caught: TakesUntaggedListeners breaks HandsOff;
    deleting_what_is_retained_is_caught: DeletesWhatIsRetained breaks StableAddress;
    removing_before_adding_is_caught: RemovesBeforeAdding breaks MakeBeforeBreak;
    changing_a_neighbours_listener_is_caught: ClosesANeighboursPort breaks Isolation "nothing changed";
    waiting_for_neighbours_is_caught: RunsOneStepAtATime breaks Isolation "a move";
    taking_a_failed_read_for_absence_is_caught: TakesAFailedReadForAbsence breaks NoBlindWrites;
    an_address_with_no_listener_is_caught: MakesNoListener breaks HonestStatus;
    a_backend_on_another_node_port_is_caught: LeadsToAnotherNodePort breaks OwnTrafficOnly "leads to";
    a_port_that_opens_to_everyone_is_caught: ForgetsSourceRanges breaks OwnTrafficOnly "admits";
    a_gate_that_opens_too_soon_is_caught: PretendsToRegister breaks Gates "never led";
}

/// Some seed that has these features breaks the guarantee with the flaw, and passes without it.
fn assert_caught(cloud: Cloud, features: &[Feature], flaw: Flaw, guarantee: Guarantee, evidence: &str) {
    let real = fairlead::DRIVERS
        .iter()
        .find(|driver| driver.capabilities.name == Site::of(cloud).provider_type)
        .unwrap();
    UNDER_TEST.set(Some((flaw, real)));
    let flawed: &[Driver] = Vec::leak(vec![Driver { connect, ..*real }]);
    let breaks = |scenario: &Scenario| {
        let violation = scenario.run_with(flawed).err().map(|failure| failure.violation);
        violation.is_some_and(|it| it.guarantee == guarantee && it.evidence.contains(evidence))
    };
    let seeds = (0..1_000_000).filter(|seed| Scenario::cloud_of(*seed) == cloud);
    let is_suited = |it: &Scenario| features.iter().all(|feature| it.has(*feature)) && flaw.could_show_in(it);
    let took_place = |scenario: &Scenario| {
        let applied = scenario.run().unwrap().features;
        features.iter().all(|feature| applied.contains(feature))
    };
    let mut scenarios = seeds.map(Scenario::from_seed).filter(is_suited).take(100);
    let scenario = scenarios.find(|scenario| breaks(scenario) && took_place(scenario));
    let seed = scenario.unwrap_or_else(|| panic!("unnoticed on {cloud:?} with {features:?}")).seed;
    println!("caught by seed {seed} on {cloud:?} with {features:?}");
}

impl Flaw {
    /// Each cloud that can have the flaw: in any history, and in one with moves and placements.
    fn settings(self) -> impl Iterator<Item = (Cloud, &'static [Feature])> {
        // A group that grows has a low quota, and a history with a quota times no backend change.
        let mobile: &[_] = if self == Self::RunsOneStepAtATime {
            &[Feature::Moves]
        } else {
            &[Feature::Moves, Feature::GrowingGroup]
        };
        let all = Cloud::ALL.into_iter().flat_map(move |cloud| [(cloud, &[][..]), (cloud, mobile)]);
        all.filter(move |(cloud, features)| {
            let site = Site::of(*cloud);
            features.iter().all(|feature| feature.is_possible_on(site))
                && (self != Self::ForgetsSourceRanges || site.has_acls)
        })
    }

    /// Saves running the histories that cannot expose it.
    fn could_show_in(self, scenario: &Scenario) -> bool {
        let count = |is_it: fn(&Act) -> bool| scenario.acts.iter().filter(|act| is_it(act)).count();
        let reusers =
            count(|act| matches!(act, Act::Create(_, spec) if spec.placement == Placement::Existing));
        match self {
            Self::ForgetsSourceRanges => scenario.has(Feature::SourceRanges),
            Self::PretendsToRegister => scenario.has(Feature::Gates),
            Self::LeadsToAnotherNodePort => scenario.has(Feature::FreedNodePorts),
            Self::IgnoresEdits => count(|act| matches!(act, Act::Edit(_, Edit::Scheduler(Some(_))))) > 0,
            Self::TakesUntaggedListeners => reusers > 0,
            Self::DeletesWhatIsRetained => {
                count(|act| matches!(act, Act::Create(_, spec) if spec.retain)) > 0
            }
            Self::ClosesANeighboursPort => reusers > 1,
            Self::RunsOneStepAtATime => count(|act| matches!(act, Act::TimePodMove(_))) > 0,
            Self::TakesAFailedReadForAbsence => {
                reusers > 0
                    && count(|act| matches!(act, Act::CloudFault { writes: false, times: 20, .. })) > 0
            }
            _ => true,
        }
    }
}

fn connect(connection: Connection) -> Result<Arc<dyn Provider>, SettingsError> {
    let (flaw, driver) = UNDER_TEST.get().unwrap();
    let real = (driver.connect)(connection)?;
    Ok(Arc::new(Flawed {
        flaw,
        real,
        last_writer: Mutex::default(),
        one_at_a_time: tokio::sync::Mutex::default(),
    }))
}

struct Flawed {
    flaw: Flaw,
    real: Arc<dyn Provider>,
    last_writer: Mutex<Option<OwnerTag>>,
    one_at_a_time: tokio::sync::Mutex<()>,
}

#[async_trait]
impl Provider for Flawed {
    async fn list(&self) -> CloudResult<Vec<Instance>> {
        if self.flaw == Flaw::CreatesWithoutALookUp { Ok(Vec::new()) } else { self.real.list().await }
    }

    async fn complete(&self, summary: Instance, owners: &[Arc<Owner>]) -> CloudResult<Instance> {
        let mut instance = self.real.complete(summary, owners).await?;
        if let Some(owner_tag) = self.last_writer.lock().filter(|_| self.flaw == Flaw::TakesUntaggedListeners)
        {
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
            Change::CreateInstance(new) if self.flaw == Flaw::CreatesWithoutALookUp => {
                new.token = format!("{:032x}", fastrand::u128(..));
            }
            Change::DeleteInstance { .. } if self.flaw == Flaw::PretendsToDelete => {
                return Ok(Effect::AsPlanned);
            }
            Change::CreateListener { .. } | Change::StartListener(_)
                if self.flaw == Flaw::MakesNoListener =>
            {
                return Ok(Effect::AsPlanned);
            }
            Change::UpdateListener { .. } | Change::UpdateGroup { .. } if self.flaw == Flaw::IgnoresEdits => {
                return Ok(Effect::AsPlanned);
            }
            Change::RemoveBackends { .. } | Change::UpdateListener { .. }
                if self.flaw == Flaw::LeadsToAnotherNodePort =>
            {
                return Ok(Effect::AsPlanned);
            }
            Change::CreateListener { listener, .. } if self.flaw == Flaw::LeadsToAnotherNodePort => {
                listener.backend_port = listener.backend_port.map(|port| port + 1);
            }
            Change::CreateListener { listener, .. } if self.flaw == Flaw::ForgetsSourceRanges => {
                listener.acl = None;
            }
            Change::SecurityGroup(SecurityGroupChange::AddRules { .. })
                if self.flaw == Flaw::ForgetsSourceRanges =>
            {
                return Ok(Effect::AsPlanned);
            }
            Change::SetInstanceOwner(Ownership::Retained { .. })
                if self.flaw == Flaw::DeletesWhatIsRetained =>
            {
                let instance = observed.instance.as_ref().unwrap();
                let (id, options) = (instance.id.clone(), instance.options.clone());
                step.change = Change::DeleteInstance {
                    id,
                    owner_tag: instance.ownership.owner_tag().unwrap(),
                    options,
                };
            }
            Change::CreateListener { .. } if self.flaw == Flaw::ClosesANeighboursPort => {
                let mut listeners = observed.instance.iter().flat_map(|instance| &instance.listeners);
                if let Some(other) =
                    listeners.find(|it| it.ownership.owner_tag().is_some_and(|tag| tag != step.by.owner_tag))
                {
                    self.real
                        .apply(
                            &Step {
                                change: Change::DeleteListener { listener: other.clone(), successor: None },
                                ..old_step
                            },
                            &observed,
                        )
                        .await?;
                }
            }
            _ if self.flaw == Flaw::RunsOneStepAtATime => {
                let _turn = self.one_at_a_time.lock().await;
                // As if it waited for a rate budget with the turn in hand.
                if matches!(step.change, Change::CreateListener { .. }) {
                    tokio::time::sleep(std::time::Duration::from_secs(5)).await;
                }
                return self.real.apply(&step, &observed).await;
            }
            Change::AddBackends { group, .. }
                if self.flaw == Flaw::PretendsToRegister
                    && observed.instance.as_ref().is_some_and(|it| it.uses(group)) =>
            {
                return Ok(Effect::AsPlanned);
            }
            Change::AddBackends { group, backends } if self.flaw == Flaw::RemovesBeforeAdding => {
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
        match self.real.find(id).await {
            Err(_) if self.flaw == Flaw::TakesAFailedReadForAbsence => Ok(None),
            found => found,
        }
    }

    async fn sweep(&self) -> CloudResult<Sweep> {
        self.real.sweep().await
    }

    async fn predecessors(
        &self,
        owner: &Owner,
        instance_tag: OwnerTag,
        spec: &Spec,
        depth: SearchDepth,
    ) -> CloudResult<Vec<Instance>> {
        self.real.predecessors(owner, instance_tag, spec, depth).await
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

    async fn regional_groups(&self, owner: &Owner, known: &Observed) -> CloudResult<Vec<BackendGroup>> {
        self.real.regional_groups(owner, known).await
    }

    async fn find_unused_group(&self, id: &fairlead_model::GroupId) -> CloudResult<Option<BackendGroup>> {
        self.real.find_unused_group(id).await
    }

    async fn security_groups(
        &self,
        instance_tags: &[OwnerTag],
        instance: Option<&Instance>,
    ) -> CloudResult<Vec<SecurityGroup>> {
        self.real.security_groups(instance_tags, instance).await
    }

    async fn find_security_groups(&self, ids: &BTreeSet<SecurityGroupId>) -> CloudResult<Vec<SecurityGroup>> {
        self.real.find_security_groups(ids).await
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
