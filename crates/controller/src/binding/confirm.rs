//! Checks that a step is still wanted, just before it is sent. A plan is made from the bindings as they were when the
//! pass began, and a pass can last for minutes.

use std::collections::BTreeSet;

use fairlead_api::names;
use fairlead_cloud_client::Driver;
use fairlead_model::{Change, Digest, InstanceId, OwnerTag, Step};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use parking_lot::Mutex;

use super::{
    admission::{admit, awaits_an_edit},
    admitted::AdmittedBinding,
    life::Life,
    live::confirm_live,
};
use crate::{
    cluster::{Cluster, InstanceKey, ObjectKey, ServiceView, Witness},
    instance::{Abort, Account},
};

pub struct Confirmer<'a> {
    cluster: &'a Cluster,
    drivers: &'static [Driver],
    key: &'a InstanceKey,
    account: &'a Account,
    bindings: Vec<&'a AdmittedBinding>,
    /// The bindings whose Service was read live in this pass.
    confirmed: Mutex<BTreeSet<OwnerTag>>,
}

impl<'a> Confirmer<'a> {
    pub fn new(
        cluster: &'a Cluster,
        drivers: &'static [Driver],
        key: &'a InstanceKey,
        account: &'a Account,
        bindings: &'a [AdmittedBinding],
    ) -> Self {
        let product = account.client.capabilities.name;
        let bindings = bindings.iter().filter(|binding| binding.capabilities.name == product).collect();
        Self { cluster, drivers, key, account, bindings, confirmed: Mutex::default() }
    }

    pub async fn confirm(&self, step: &Step, instance: Option<&InstanceId>) -> Result<(), Abort> {
        let is_first_check = self.confirmed.lock().is_empty();
        if !step.change.is_about_backends()
            && (self.has_a_returned_member() || (is_first_check && self.has_an_unbound_member(instance)))
        {
            return Err(Abort::Superseded);
        }
        // Such a step affects every binding on the instance, so all are checked.
        let is_irreversible = step.change.takes_the_address_away();
        let tears_down = self.bindings.iter().any(|it| it.owner == step.by && it.life == Life::Deleting);
        let needs_a_live_read = tears_down || matches!(step.change, Change::CreateInstance(_));
        for binding in self.bindings.iter().filter(|binding| binding.owner == step.by || is_irreversible) {
            if !self.still_allows(binding, step) {
                return Err(Abort::Superseded);
            }
            let was_confirmed = self.confirmed.lock().contains(&binding.owner.owner_tag);
            if needs_a_live_read && (is_irreversible || !was_confirmed) {
                confirm_live(self.cluster, binding).await?;
                self.confirmed.lock().insert(binding.owner.owner_tag);
            }
        }
        Ok(())
    }

    /// Whether a member's binding was lost when the pass began, and is back. The plan ignored that member's options,
    /// such as its wish that the instance be retained.
    fn has_a_returned_member(&self) -> bool {
        self.cluster.bindings_on(self.key).iter().any(|object| {
            object.is_being_recovered()
                && Some(&object.spec.provider) == self.account.provider.metadata.name.as_ref()
                && self.bindings.iter().all(|known| known.object.metadata.uid != object.metadata.uid)
        })
    }

    /// Whether the last known members of a share group are leaving, while another member has lost its binding. That
    /// member's listeners would pass for a stranger's where the cloud hides their tags.
    fn has_an_unbound_member(&self, instance: Option<&InstanceId>) -> bool {
        let is_last =
            |it: &&AdmittedBinding| it.life != Life::Serving && it.spec.instance.share_group.is_some();
        if !self.bindings.iter().all(is_last) || self.bindings.iter().all(|it| it.life.goal().stays()) {
            return false;
        }
        let Some(record) = instance.and_then(|id| self.account.client.tagged_resources.instance(id)) else {
            return false;
        };
        let is_known = |tag: &OwnerTag| self.bindings.iter().any(|it| it.owner.owner_tag == *tag);
        let absent: Vec<_> = record.parts.iter().map(|(tag, _)| *tag).filter(|tag| !is_known(tag)).collect();
        let is_on_it = |service: &Service| {
            let owns = |tag: &OwnerTag| tag.owner == Digest::of(&[&service.uid().unwrap_or_default()]);
            let shows_it = Witness::of(service).shows(&record.addresses, record.hostname.as_ref());
            (shows_it && self.cluster.has_lost_its_bindings(service))
                || (service.has_finalizer(names::FINALIZER) && absent.iter().any(owns))
        };
        self.cluster.services.all().iter().any(|service| is_on_it(service))
    }

    /// Whether the binding, as it is cached now, allows a step that was planned from its earlier form.
    fn still_allows(&self, binding: &AdmittedBinding, step: &Step) -> bool {
        let cluster = self.cluster;
        let cached = cluster.bindings.get(&ObjectKey::of(&binding.object.metadata));
        let Some(now) = cached.filter(|now| now.metadata.uid == binding.object.metadata.uid) else {
            return false;
        };
        if !step.change.is_about_backends() && awaits_an_edit(&now, binding.capabilities, cluster) {
            return false;
        }
        let is_paused =
            cluster.providers.named(binding.provider()).is_none_or(|provider| provider.spec.paused);
        if now.metadata.generation == binding.object.metadata.generation && !is_paused {
            return true;
        }
        let life = Life::of(&now, cluster);
        admit(now, life, cluster, self.drivers).is_ok_and(|now| now.has_the_terms_of(binding))
    }
}
