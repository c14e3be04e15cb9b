//! A restored object has a new UID, and its owner tags follow. To clients it is the same Service, and to the checker
//! too: it reads every later UID, in the cluster and in the cloud, as the first.

use std::{collections::BTreeMap, sync::Arc};

use fairlead_emulator::{
    Snapshot,
    snapshot::{Fields, Instance},
};
use serde_json::Value;
use tokio::time::Instant;

use super::{
    Checker, Ledger, Verdict,
    claims::{Claim, drain_time},
    client::same_listener,
    marks::{Mark, Marked, digest},
    require,
    seats::{Promise, front_address},
    view::View,
};
use crate::{Json, Object, World};

#[derive(Default)]
pub struct Identities {
    /// For the UID of each restored object, that of the first object of its name.
    first: BTreeMap<String, String>,
    /// The last form of each Service that has been wiped, until it is restored.
    pub wiped: Vec<Object>,
}

impl Identities {
    pub fn first_uid<'a>(&'a self, uid: &'a str) -> &'a str {
        self.first.get(uid).map_or(uid, String::as_str)
    }

    pub fn was_restored(&self, first_uid: &str) -> bool {
        self.first.values().any(|it| it == first_uid)
    }

    pub fn as_first(&self, object: &Object) -> Object {
        let Some(first) = self.first.get(object.uid()) else { return object.clone() };
        let mut object = Value::clone(object);
        object["metadata"]["uid"] = first.as_str().into();
        Arc::new(object)
    }

    pub fn rewrite_tags(&self, cloud: &mut Snapshot) {
        for (later, first) in &self.first {
            let (later, first) = (digest(&[later]), digest(&[first]));
            let rewrite = |tags: &mut Fields, texts: &mut [&mut String]| {
                for text in tags
                    .values_mut()
                    .chain(texts.iter_mut().map(|text| &mut **text))
                    .filter(|it| it.contains(&later))
                {
                    *text = text.replace(&later, &first);
                }
            };
            for it in &mut cloud.instances {
                rewrite(&mut it.tags, &mut [&mut it.name, &mut it.description]);
                it.listeners.iter_mut().for_each(|it| rewrite(&mut it.tags, &mut [&mut it.description]));
            }
            for it in cloud.instances.iter_mut().flat_map(|it| &mut it.groups).chain(&mut cloud.loose_groups)
            {
                rewrite(&mut it.tags, &mut [&mut it.name, &mut it.description]);
            }
            cloud
                .eips
                .iter_mut()
                .for_each(|it| rewrite(&mut it.tags, &mut [&mut it.name, &mut it.description]));
            cloud
                .acls
                .iter_mut()
                .for_each(|it| rewrite(&mut it.tags, &mut [&mut it.name, &mut it.description]));
        }
    }
}

impl Checker {
    /// Whether each thing in the cloud bears the name of a Service that still asks for it. A teardown that a restore
    /// cuts short leaves orphans, and an instance that a person took is known to the old cluster alone.
    pub fn can_all_be_restored(&self, world: &World) -> bool {
        self.judge(|ledger| ledger.look(&world.emulator));
        let ledger = self.0.lock();
        let (cloud, view) = (&ledger.cloud, ledger.view_of(world));
        let is_claimed =
            |mark: &Mark| mark.is_retained() || view.claims.iter().any(|claim| claim.has_mark(mark));
        let is_a_groups = |mark: &Mark| {
            let has_a_member =
                |it: &Instance| it.listeners.iter().filter_map(Marked::mark).any(|its| its != *mark);
            cloud.instances.iter().any(|it| it.mark().as_ref() == Some(mark) && has_a_member(it))
        };
        let parts = cloud
            .instances
            .iter()
            .flat_map(|it| it.listeners.iter().map(Marked::mark).chain(it.groups.iter().map(Marked::mark)));
        let mut marks = parts
            .chain(cloud.instances.iter().map(Marked::mark))
            .chain(cloud.loose_groups.iter().map(Marked::mark))
            .chain(cloud.eips.iter().map(Marked::mark))
            .chain(cloud.acls.iter().map(Marked::mark))
            .flatten();
        // An instance that has its listeners and is yet to get its EIP cannot be told from a private one.
        let is_half_made = |it: &Instance| {
            let is_made = it.mark().is_some() && !it.listeners.is_empty() && it.public_address.is_none();
            is_made && !ledger.ever_shown.iter().any(|(address, _)| it.addresses().any(|own| own == *address))
        };
        !cloud.instances.iter().any(is_half_made)
            && ledger.missed.is_empty()
            && ledger.window.tampered.is_empty()
            && marks.all(|mark| is_claimed(&mark) || is_a_groups(&mark))
    }

    /// These Services, or bindings that a person wrote, are about to vanish.
    pub fn note_wipe(&self, objects: &[Object]) {
        for object in objects {
            self.note_lost_binding(object.uid());
        }
        let ledger = &mut *self.0.lock();
        let uids: Vec<_> =
            objects.iter().map(|it| ledger.identities.first_uid(it.uid()).to_owned()).collect();
        let Some(view) = ledger.window.views.last() else { return };
        for service in view.services.iter().filter(|service| uids.iter().any(|uid| uid == service.uid())) {
            for claim in view.claims_of(service) {
                ledger.window.settled.remove(&claim.mark);
            }
            // Git does not tell how far a move had got, so it may count as done.
            let until = drain_time(service).map(|time| Instant::now() + time);
            for promise in ledger.promises.iter_mut().filter(|it| it.service_uid == service.uid()) {
                promise.until = promise.until.or(until);
            }
            // A gate rightly opens if the operator finds its Service gone.
            ledger
                .gated_pods
                .values_mut()
                .filter(|pod| pod.service_uid == service.uid())
                .for_each(|pod| pod.unreached.clear());
            ledger.identities.wiped.push(service.clone());
        }
        let awaiting = view.claims.iter().filter(|claim| uids.iter().any(|uid| uid == claim.service.uid()));
        let awaiting: Vec<_> =
            awaiting.filter(|claim| ledger.seats_of(claim).next().is_some()).cloned().collect();
        ledger.awaiting_take_over.extend(awaiting);
    }

    pub fn note_successor(&self, old_uid: &str, new_uid: &str) {
        let identities = &mut self.0.lock().identities;
        let first = identities.first_uid(old_uid).to_owned();
        identities.wiped.retain(|service| service.uid() != first);
        identities.first.insert(new_uid.to_owned(), first);
    }

    /// The cloud does not tell for how long an instance has drained, nor whether its address was ever shown, so each
    /// may drain for the whole time.
    pub fn note_lost_binding(&self, service_uid: &str) {
        let mut ledger = self.0.lock();
        let uid = ledger.identities.first_uid(service_uid).to_owned();
        ledger.recovered.insert(uid.clone());
        // A PoolService may have asked to retain its instance. If that has gone too, the instance is retained.
        let stranded = ledger.window.views.last().into_iter().flat_map(|view| ledger.stranded_claims(view));
        let claims = ledger.window.all_claims().chain(stranded);
        let pooled = claims.filter(|claim| claim.service.uid() == uid && claim.pool.is_some());
        let subjects: Vec<_> = pooled.flat_map(Claim::subjects_of_home).collect();
        ledger.retainable.extend(subjects);
        let claims = ledger.window.all_claims().filter(|claim| claim.service.uid() == uid);
        let addresses: Vec<_> =
            claims.flat_map(|claim| ledger.seats_of(claim)).filter_map(front_address).collect();
        ledger.window.recovered_addresses.extend(addresses.into_iter().map(|address| (address, uid.clone())));
        if let Some(view) = ledger.window.views.last().cloned() {
            ledger.note_possible_drains(&view);
        }
    }

    /// Whether the Service has never moved, and no instance is retained under its name.
    pub fn has_retained_nothing(&self, service_uid: &str) -> bool {
        let ledger = self.0.lock();
        let uid = ledger.identities.first_uid(service_uid);
        let mut own = ledger.past_claims.iter().filter(|claim| claim.service.uid() == uid);
        own.all(|claim| !ledger.is_mobile(claim) && ledger.retained_for(claim).next().is_none())
    }
}

impl Ledger {
    /// A recovered address may drain for the stated time, even if the Service allows a move only after the loss.
    pub(super) fn note_possible_drains(&mut self, view: &View) {
        for (address, uid) in &self.window.recovered_addresses {
            if let Some(time) = view.services.iter().find(|it| it.uid() == uid).and_then(|it| drain_time(it))
            {
                let until = Some(Instant::now() + time);
                self.near_promises.push(Promise { service_uid: uid.clone(), address: *address, until });
            }
        }
    }

    /// G4: until a restored Service asks for the take-over, it gets nothing, and what it had stays as it is.
    pub(super) fn check_what_awaits_a_take_over(&self, before: &Snapshot) -> Verdict {
        for claim in &self.awaiting_take_over {
            let count = |cloud: &Snapshot| {
                let things = |it: &Instance| usize::from(claim.owns(it)) + claim.listeners_on(it).count();
                cloud.instances.iter().map(things).sum::<usize>()
            };
            require!(
                count(before) == count(&self.cloud),
                HandsOff,
                "{claim} gained or lost something before its take-over"
            );
            for instance in &before.instances {
                for old in claim.listeners_on(instance) {
                    let now = same_listener(self.cloud.instance(&instance.id), old);
                    let is_kept =
                        now.is_none_or(|now| self.site.has_one_backend_list || now.backends == old.backends);
                    require!(
                        is_kept,
                        HandsOff,
                        "listener {} of {claim} was changed before its take-over",
                        old.port
                    );
                }
            }
        }
        Ok(())
    }

    /// The instances that are retained under the claim's name, from any move.
    pub(super) fn retained_for<'a>(&'a self, claim: &'a Claim) -> impl Iterator<Item = &'a Instance> {
        let subjects = claim.subjects_of_any_move();
        let is_its = move |mark: Mark| mark.is_retained() && subjects.contains(&mark.subject);
        self.cloud.instances.iter().filter(move |instance| instance.mark().is_some_and(&is_its))
    }
}
