//! Reading BLBs.

use std::{collections::BTreeMap, sync::Arc};

use fairlead_cloud_client::{Batcher, wire::unreadable};
use fairlead_model::{
    BackendGroup, CloudResult, Fault, Instance, InstanceId, InstanceState, Listener, Owner, OwnerTag,
    Ownership, Reuse, options::Part,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    calls::{
        Call, GET_BLB, LIST_BLBS, LIST_CLASSIC_BLBS, LIST_LISTENERS, LIST_TCP_LISTENERS, LIST_UDP_LISTENERS,
    },
    checks,
    groups::GroupKind,
    options::{NAME, SCHEDULER, TABLE},
    owner_tags,
    provider::Baidu,
    wire::{self, Blb, BlbId, ListenerNote, Policy},
};

/// Concurrent reads of one list, each for one ID or, with `None`, for all.
pub type Listing<T> = Batcher<Option<String>, Arc<Vec<T>>>;

const CLASSIC: &str = "it is a classic BLB, and only application BLBs can be used";

impl Baidu {
    /// A list that has the item if it exists. The API filters by one ID at most, and by no tag, so
    /// readers that want different things share an unfiltered list.
    pub async fn listed<T: DeserializeOwned>(
        &self,
        listing: &Listing<T>,
        call: &'static Call,
        filter: Option<(&'static str, &str)>,
    ) -> CloudResult<Arc<Vec<T>>> {
        let fetch = |wanted: Vec<Option<String>>| async move {
            let request = match filter {
                Some((name, id)) if wanted.len() == 1 => self.api.call(call).query(name, id),
                _ => self.api.call(call),
            };
            let items = match request.list().await {
                // Some sources expect this for an unknown ID, and others an empty list.
                Err(error) if error.fault == Fault::NotFound => self.api.call(call).list().await,
                result => result,
            };
            let items = Arc::new(readable(call, items?, &wanted)?);
            Ok(wanted.into_iter().map(|key| (key, items.clone())).collect())
        };
        Ok(listing.get(filter.map(|(_, id)| id.to_owned()), fetch).await?.unwrap_or_default())
    }

    pub async fn blb(&self, id: &InstanceId) -> CloudResult<Option<Blb>> {
        let blbs = self.listed(&self.blbs, LIST_BLBS, Some(("blbId", id.as_str()))).await?;
        Ok(blbs.iter().find(|blb| blb.id == *id).cloned())
    }

    pub async fn summaries(&self, wanted: impl Fn(&Ownership) -> bool) -> CloudResult<Vec<Instance>> {
        let blbs = self.listed(&self.blbs, LIST_BLBS, None).await?;
        Ok(blbs.iter().map(|blb| self.summary(blb)).filter(|summary| wanted(&summary.ownership)).collect())
    }

    /// A BLB of a share group or a pool has none of CCE's tags, but its name is ours.
    pub async fn released_summaries(&self, instance_tag: OwnerTag) -> CloudResult<Vec<Instance>> {
        let mut summaries = self.summaries(|ownership| *ownership == Ownership::Nobody).await?;
        summaries.retain(|summary| {
            summary.reuse == Reuse::Unflagged && summary.options.get(NAME) == Some(&instance_tag.to_string())
        });
        Ok(summaries
            .into_iter()
            .map(|summary| Instance { ownership: Ownership::Untagged(instance_tag), ..summary })
            .collect())
    }

    /// A list that lacks the BLB looks just like one that was cut short, so the BLB itself is asked too.
    pub async fn confirm_absence(&self, id: &InstanceId) -> CloudResult<()> {
        match self.api.call(GET_BLB).on(id.as_str()).send().await {
            Err(error) if error.fault == Fault::NotFound => Ok(()),
            Err(error) => Err(error),
            Ok(()) => Err(LIST_BLBS.action.error(
                Fault::Busy,
                "NotListed",
                format!("{id} exists, but is not listed"),
            )),
        }
    }

    /// The clusters for which CCE made a BLB of this Service.
    pub async fn clusters_of(&self, owner: &Owner) -> CloudResult<Vec<String>> {
        let blbs = self.listed(&self.blbs, LIST_BLBS, None).await?;
        let made = blbs.iter().filter(|blb| owner_tags::made_for(&blb.tags, owner));
        Ok(made.filter_map(|blb| owner_tags::cce_cluster(&blb.tags)).collect())
    }

    pub fn summary(&self, blb: &Blb) -> Instance {
        let (mut ownership, mut reuse) = (self.cluster.ownership(&blb.tags), self.cluster.reuse(&blb.tags));
        if blb.vpc_id != self.vpc {
            reuse = Reuse::Refused(format!("it is in {}, and the cluster is in {}", blb.vpc_id, self.vpc));
            // Not even a BLB that CCE made for the very Service can be taken over from there.
            if matches!(ownership, Ownership::Vendor(_)) {
                ownership = Ownership::Nobody;
            }
        }
        let mut tags = blb.tags.clone();
        tags.retain(|key, _| !owner_tags::is_reserved(key));
        let mentioned = blb.name.as_deref().and_then(owner_tags::mentioned);
        // A Service's own BLB has the name that CCE would give it. If someone removes its tags, only that name tells
        // it from one that the Service merely uses, which would have the reuse flag.
        let has_lost_its_tags = ownership == Ownership::Nobody && reuse == Reuse::Unflagged;
        let founder = if has_lost_its_tags { mentioned.as_ref().map(|it| it.subject(None)) } else { None };
        Instance {
            id: blb.id.clone(),
            ownership,
            reuse,
            vendor_cluster: owner_tags::cce_cluster(&blb.tags),
            state: match blb.status.to_ascii_lowercase().as_str() {
                "available" | "updating" => InstanceState::Active,
                "creating" => InstanceState::Pending,
                other => InstanceState::Unusable(other.to_owned()),
            },
            private: blb.address.into_iter().collect(),
            options: TABLE.observe(Part::Instance, |field| match field {
                "name" => blb.name.clone(),
                "subnetId" => blb.subnet_id.clone(),
                _ => None,
            }),
            tags,
            subject_in_name: blb
                .name
                .as_deref()
                .and_then(Ownership::parse)
                .and_then(|it| it.subject())
                .or(founder),
            delete_locked: blb.allow_delete == Some(false),
            mentions: mentioned.into_iter().collect(),
            ..Instance::default()
        }
    }

    /// Both kinds of BLB have the same IDs. Only the path that lists one tells them apart.
    pub async fn classic(&self, id: &InstanceId) -> CloudResult<Option<Instance>> {
        let blbs: Vec<BlbId> = match self.api.call(LIST_CLASSIC_BLBS).query("blbId", id).list().await {
            Err(error) if error.fault == Fault::NotFound => Vec::new(),
            result => result?,
        };
        let summary =
            Instance { id: id.clone(), reuse: Reuse::Refused(CLASSIC.into()), ..Instance::default() };
        Ok(blbs.iter().any(|blb| blb.blb_id == *id).then_some(summary))
    }

    pub async fn with_parts(
        &self,
        mut summary: Instance,
        owners: &[std::sync::Arc<Owner>],
    ) -> CloudResult<Instance> {
        if matches!(&summary.reuse, Reuse::Refused(why) if why == CLASSIC) {
            return Ok(summary);
        }
        let mut listed = self.groups(&summary.id, GroupKind::Servers).await?;
        listed.extend(self.groups(&summary.id, GroupKind::Ips).await?);
        let released_ports;
        (summary.listeners, released_ports) = self.listeners(&summary.id, &listed).await?;
        summary.groups.clear();
        for wire::Group { id, name, desc, .. } in listed {
            let users: Vec<_> =
                summary.listeners.iter().filter(|it| it.group.as_ref() == Some(&id)).collect();
            let released = owners
                .iter()
                .find_map(|owner| owner_tags::released_group(&name, &desc, &users, owner.owner_tag));
            let (ownership, label) = released.unwrap_or_else(|| owner_tags::read_group(&desc));
            // A listener has no name, so a released one is known by its backend group.
            let is_its =
                |it: &&mut Listener| it.group.as_ref() == Some(&id) && it.ownership == Ownership::Nobody;
            if matches!(ownership, Ownership::Untagged(_)) {
                let is_released = |it: &&mut Listener| released_ports.contains(&it.key());
                summary
                    .listeners
                    .iter_mut()
                    .filter(is_its)
                    .filter(is_released)
                    .for_each(|it| it.ownership = ownership.clone());
            }
            summary.groups.push(BackendGroup {
                backends: self.backends_of(&summary.id, &id).await?,
                id,
                ownership,
                label,
                ..BackendGroup::default()
            });
        }
        Ok(summary)
    }

    /// Also returns the ports of those that we released.
    async fn listeners(
        &self,
        blb: &InstanceId,
        groups: &[wire::Group],
    ) -> CloudResult<(Vec<Listener>, Vec<fairlead_model::Port>)> {
        let listed: Vec<wire::Listener> = self.api.call(LIST_LISTENERS).on(blb.as_str()).list().await?;
        let mut descriptions = BTreeMap::new();
        for (kind, call) in [("TCP", LIST_TCP_LISTENERS), ("UDP", LIST_UDP_LISTENERS)] {
            if listed.iter().any(|listener| listener.kind.as_str() == kind) {
                let notes: Vec<ListenerNote> = self.api.call(call).on(blb.as_str()).list().await?;
                descriptions.extend(notes.into_iter().map(|note| ((kind, note.port), note.description)));
            }
        }
        let (mut listeners, mut released) = (Vec::new(), Vec::new());
        for wire::Listener { port, kind, scheduler } in listed {
            let description = match descriptions.get(&(kind.as_str(), port)) {
                Some(description) => description.as_str(),
                None if kind.protocol().is_l7() => "",
                None => {
                    return Err(LIST_LISTENERS.action.error(
                        Fault::Busy,
                        "ListChanged",
                        "the listeners are changing",
                    ));
                }
            };
            let mut listener = Listener::new(port, kind.protocol(), Ownership::Nobody);
            owner_tags::read_listener_description(description, &mut listener);
            if description == owner_tags::RELEASED || listener.subject_in_name.is_some() {
                released.push(listener.key());
            }
            let row = TABLE.row(Part::Listener(listener.protocol), SCHEDULER);
            let scheduler = row.zip(scheduler).map(|(row, value)| row.canonical(&value).unwrap_or(value));
            listener.options_mut().extend(scheduler.map(|value| (SCHEDULER.to_owned(), value)));
            follow(&mut listener, &self.policies(blb, port, kind.as_str()).await?, groups);
            listeners.push(listener);
        }
        Ok((listeners, released))
    }
}

/// The list has all of the account's. An item that cannot be read fails it only if it could be ours, or one
/// that was asked for.
fn readable<T: DeserializeOwned>(
    call: &Call,
    items: Vec<Value>,
    wanted: &[Option<String>],
) -> CloudResult<Vec<T>> {
    let is_foreign = |item: &Value| {
        let text = item.to_string();
        let is_asked_for = wanted.iter().flatten().any(|id| text.contains(id));
        item.as_object().is_some_and(|fields| !fields.is_empty())
            && !owner_tags::appears_in(&text)
            && !is_asked_for
    };
    let mut all = Vec::new();
    for item in items {
        match T::deserialize(&item) {
            Ok(item) => all.push(item),
            Err(_) if is_foreign(&item) => {}
            Err(_) => return Err(unreadable(call.action, "an item of the list is malformed")),
        }
    }
    Ok(all)
}

/// Gives a listener the target of its policy, and the health check there.
fn follow(listener: &mut Listener, policies: &[Policy], groups: &[wire::Group]) {
    let targets = policies.iter().map(Policy::target);
    let targets =
        targets.filter_map(|(id, port)| Some((groups.iter().find(|g| Some(&g.id) == id.as_ref())?, port)));
    // A user's HTTP listener has many policies. The one that matters keeps a backend group of ours in use.
    let target = targets.min_by_key(|(group, _)| owner_tags::read_group(&group.desc).0 == Ownership::Nobody);
    let Some((group, port)) = target else { return };
    match checks::find(group, listener.protocol, port) {
        Some(check) => {
            let options = checks::observe(check, listener.protocol);
            listener.options_mut().extend(options);
        }
        // It leads nowhere, so the next plan points it at its backend group again.
        None if listener.ownership.owner_tag().is_some() => return,
        None => {}
    }
    (listener.group, listener.backend_port) = (Some(group.id.clone()), port);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_odd_item_fails_a_list_only_if_it_could_matter() {
        let read = |item: Value, wanted: Option<&str>| {
            readable::<Blb>(LIST_BLBS, vec![item], &[wanted.map(str::to_owned)]).map(|blbs| blbs.len()).ok()
        };
        let odd = json!({"blbId": "lb-theirs", "status": {}});
        assert_eq!(read(odd.clone(), None), Some(0));
        assert_eq!(read(odd, Some("lb-theirs")), None);
        let owner_tag = "fl1-60fa1c1686ac7eba-7c3743ff1c95013a-29720ff21a12561e";
        assert_eq!(
            read(
                json!({"status": {}, "tags": [{"tagKey": "fairlead.dev/owner", "tagValue": owner_tag}]}),
                None
            ),
            None
        );
    }
}
