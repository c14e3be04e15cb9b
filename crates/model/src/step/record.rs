//! What each step does to the observed state. The planner and the cache both go by this.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr},
};

use crate::{
    Acl, AclId, Address, AddressId, BackendGroup, Backends, Change, Effect, Exposure, GroupId, Instance,
    InstanceState, Listener, NewBackendGroup, NewInstance, Observed, Owner, OwnerTag, Ownership,
    RegionalGroup, Reuse, Step,
};

impl Observed {
    /// Updates the state as a successful step has changed the cloud. While planning there is no ID from the
    /// cloud yet, so what the step creates gets a placeholder.
    pub fn record(&mut self, step: &Step, effect: Effect) {
        let name = if let Effect::Named(name) = &effect { Some(name.clone()) } else { None };
        self.record_apart(step, name.as_deref());
        self.record_on_group(step);
        if let Some(instance) = &mut self.instance {
            instance.record(step, name);
        }
        match effect {
            Effect::AsPlanned | Effect::Named(_) => {}
            Effect::Instance(instance) => self.instance = Some(*instance),
            Effect::Address(address) => {
                self.addresses.retain(|old| old.id != address.id && old.id.as_str() != NEW);
                self.addresses.push(address);
            }
            Effect::Group(group) => {
                if let Some(instance) = &mut self.instance {
                    instance.groups.retain(|old| old.id != group.id && !old.id.as_str().starts_with(NEW));
                    instance.groups.push(group);
                }
            }
        }
        // A new instance takes up the regional groups that an earlier one left.
        self.add_regional_groups([]);
    }

    fn record_on_group(&mut self, step: &Step) {
        let groups = self.instance.as_mut().map_or(&mut self.loose_groups, |instance| &mut instance.groups);
        let mut edit = |id: &GroupId, edit: &dyn Fn(&mut BackendGroup)| {
            groups.iter_mut().filter(|group| group.id == *id).for_each(edit);
        };
        match &step.change {
            Change::SetGroupOwner { group, ownership, label } => edit(group, &|group| {
                group.ownership = ownership.clone();
                group.label = label.clone();
            }),
            Change::UpdateGroup { group, changes } => {
                edit(group, &|group| group.options.extend(changes.clone()));
            }
            Change::AddBackends { group, backends } | Change::WeighBackends { group, backends } => {
                edit(group, &|group| group.weigh(backends, step.by.owner_tag));
            }
            Change::RemoveBackends { group, backends } => {
                edit(group, &|group| group.backends.retain(|backend, _| !backends.contains(backend)));
            }
            Change::DeleteGroup(id) => groups.retain(|group| group.id != *id),
            _ => {}
        }
    }

    fn record_apart(&mut self, step: &Step, name: Option<&str>) {
        let instance_id = self.instance.as_ref().map(|instance| instance.id.clone());
        match &step.change {
            Change::CreateInstance(new) => self.instance = Some(new.stand_in()),
            Change::DeleteInstance { id, .. } => {
                let mut deleted: Vec<_> =
                    self.duplicates.extract_if(.., |instance| instance.id == *id).collect();
                deleted.extend(self.instance.take_if(|instance| instance.id == *id));
                self.owner_tag_deleted |= self.instance.is_none();
                let groups = deleted.into_iter().flat_map(|instance| instance.groups);
                self.add_regional_groups(groups.filter(|group| group.regional.is_some()));
            }
            Change::DeleteOwnerTag(_) => self.owner_tag_deleted = true,
            Change::CreateAddress(new) => self.addresses.push(Address {
                id: NEW.into(),
                ownership: Ownership::Fairlead(new.owner_tag),
                ip: UNKNOWN_IP,
                bound_to: None,
                unusable: None,
                delete_locked: false,
                options: new.options.clone(),
            }),
            Change::UpdateAddress { id, changes } => {
                self.edit_address(id, |a| a.options.extend(changes.clone()));
            }
            Change::SetAddressOwner { id, ownership } => {
                self.edit_address(id, |a| a.ownership = ownership.clone());
            }
            Change::BindAddress(id) => self.edit_address(id, |a| a.bound_to = instance_id),
            Change::UnbindAddress(id) => self.edit_address(id, |a| a.bound_to = None),
            Change::DeleteAddress { id, .. } => self.addresses.retain(|address| address.id != *id),
            Change::CreateAcl { .. } => self.acls.push(Acl {
                id: name.map_or_else(|| format!("{NEW} for {}", step.by).into(), Into::into),
                ownership: Ownership::Fairlead(step.by.owner_tag),
                ranges: BTreeSet::new(),
            }),
            Change::AddRanges { acl, ranges } => self.edit_acl(acl, |acl| acl.ranges.extend(ranges)),
            Change::RemoveRanges { acl, ranges } => {
                self.edit_acl(acl, |acl| acl.ranges = &acl.ranges - ranges);
            }
            Change::SetAclOwner { acl, ownership } => {
                self.edit_acl(acl, |acl| acl.ownership = ownership.clone());
            }
            Change::DeleteAcl(id) => self.acls.retain(|acl| acl.id != *id),
            Change::SecurityGroup(change) => change.record(self, name.unwrap_or(NEW)),
            _ => {}
        }
    }

    fn edit_address(&mut self, id: &AddressId, edit: impl FnOnce(&mut Address)) {
        self.addresses.iter_mut().find(|address| address.id == *id).map(edit);
    }

    fn edit_acl(&mut self, id: &AclId, edit: impl FnOnce(&mut Acl)) {
        self.acls.iter_mut().find(|acl| acl.id == *id).map(edit);
    }
}

const NEW: &str = "(new)";
const UNKNOWN_IP: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

impl NewBackendGroup {
    /// The ID under which later steps of the same plan name the backend group.
    pub fn placeholder(&self, by: &Owner) -> GroupId {
        let protocol = self.kind.map(|kind| format!("/{}", kind.protocol)).unwrap_or_default();
        format!("{NEW} {}{protocol} for {by}", self.label).into()
    }
}

impl NewInstance {
    fn stand_in(&self) -> Instance {
        Instance {
            id: NEW.into(),
            ownership: Ownership::Fairlead(self.owner_tag),
            public: Vec::from_iter((self.exposure == Exposure::Public).then_some(UNKNOWN_IP)),
            options: self.options.clone(),
            tags: self.tags.clone(),
            ..Instance::default()
        }
    }
}

impl Instance {
    fn record(&mut self, step: &Step, name: Option<String>) {
        let own = Ownership::Fairlead(step.by.owner_tag);
        match &step.change {
            Change::StartInstance => self.state = InstanceState::Active,
            Change::UpdateInstance(changes) => self.options.extend(changes.clone()),
            Change::SetExposure(exposure) => self.exposure = Some(*exposure),
            Change::TagInstance { set, remove } => {
                self.tags.retain(|key, _| !remove.contains(key));
                self.tags.extend(set.clone());
            }
            // What loses its owner tag has the subject in its name.
            Change::SetInstanceOwner(ownership) => {
                self.subject_in_name = self.subject_in_name.or(self.ownership.subject());
                self.ownership = ownership.clone();
            }
            Change::SetListenerOwner(listener) => {
                let named = crate::ServiceName::new(&step.by.namespace, &step.by.name).subject(None);
                self.put(Listener {
                    subject_in_name: listener.subject_in_name.or(Some(named)),
                    ..listener.clone()
                });
            }
            Change::FlagReuse(on) => self.reuse = if *on { Reuse::Flagged } else { Reuse::Unflagged },
            Change::CreateGroup(new) => {
                let mut group = BackendGroup {
                    id: name.map_or_else(|| new.placeholder(&step.by), Into::into),
                    ownership: own,
                    label: new.label.clone(),
                    options: new.options.clone(),
                    regional: new.kind.map(|kind| RegionalGroup { kind, is_used_elsewhere: false }),
                    ..BackendGroup::default()
                };
                group.weigh(&new.backends, step.by.owner_tag);
                self.groups.push(group);
            }
            Change::CreateListener { listener, .. } => {
                self.listeners.push(Listener { handle: name, ..listener.clone() });
            }
            Change::UpdateListener { listener, .. } => self.put(listener.clone()),
            Change::StartListener(listener) => self.put(Listener { running: true, ..listener.clone() }),
            Change::DeleteListener { listener, .. } => {
                self.listeners.retain(|old| old.key() != listener.key());
            }
            _ => {}
        }
    }

    fn put(&mut self, listener: Listener) {
        if let Some(old) = self.listeners.iter_mut().find(|old| old.key() == listener.key()) {
            *old = listener;
        }
    }
}

impl BackendGroup {
    fn weigh(&mut self, backends: &Backends, by: OwnerTag) {
        let ownership = (self.ownership == Ownership::Nobody).then_some(Ownership::Fairlead(by));
        for (backend, weight) in backends {
            let registration = self.backends.entry(backend.clone()).or_default();
            registration.weight = *weight;
            if !matches!(registration.ownership.as_deref(), Some(Ownership::Vendor(_))) {
                registration.ownership = ownership.clone().map(Box::new);
            }
        }
    }
}
