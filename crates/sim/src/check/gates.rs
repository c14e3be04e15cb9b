//! G11: a readiness gate opens only when traffic can reach its Pod, and does open once it can, or once nothing waits
//! for the Pod.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use fairlead_emulator::{Emulator, Quota};
use serde_json::Value;

use super::{
    Ledger, Verdict,
    backends::{is_ready, is_scaled_down, targets},
    claims::{Claim, Port, is_balanced},
    marks::{Mark, Marked},
    require,
    seats::port_of,
    view::View,
};
use crate::{
    Json, Key, Report,
    cluster::Revision,
    world::{gate_of, selects_its_pods},
};

pub struct GatedPod {
    pub service_uid: String,
    service: Key,
    /// Its entry in an EndpointSlice.
    endpoint: Value,
    /// The listeners that have had clients ever since the Pod started, each with the addresses that it has led to.
    pub unreached: BTreeMap<(String, Port, Mark), BTreeSet<IpAddr>>,
}

impl Ledger {
    /// To be called after each edit in the cluster.
    pub(super) fn note_gated_pods(&mut self, view: &View) {
        let waiting: BTreeMap<_, _> =
            view.gated_pods().map(|it| (it.1["targetRef"]["uid"].text(), it)).collect();
        self.gated_pods.retain(|uid, _| waiting.contains_key(uid.as_str()));
        let is_new = |uid: &str| {
            self.window
                .views
                .last()
                .is_none_or(|last| last.gated_pods().all(|(_, it)| it["targetRef"]["uid"] != uid))
        };
        let mut started = Vec::new();
        for (uid, (key, endpoint)) in waiting.into_iter().filter(|(uid, _)| is_new(uid)) {
            let Some(service) = view.service(key) else { continue };
            let mut unreached = BTreeMap::new();
            for claim in view.claims_of(service) {
                for instance in self.seats_of(claim).filter(|it| self.is_promised(claim, it)) {
                    let listeners =
                        claim.listeners_on(instance).filter_map(|it| Some((port_of(it), it.mark()?)));
                    unreached.extend(
                        listeners.map(|(port, mark)| ((instance.id.clone(), port, mark), BTreeSet::new())),
                    );
                }
            }
            let service_uid = service.uid().to_owned();
            started.push((
                uid.to_owned(),
                GatedPod { service_uid, service: key.clone(), endpoint: endpoint.clone(), unreached },
            ));
        }
        self.gated_pods.extend(started);
        self.note_reached_pods();
    }

    /// To be called after each change in the cloud. A gate does not wait for a port that has closed.
    pub(super) fn note_reached_pods(&mut self) {
        for pod in self.gated_pods.values_mut() {
            pod.unreached.retain(|(id, (protocol, port), _), reached| {
                let instance =
                    self.cloud.instance(id).filter(|it| it.serving && !self.window.tampered.contains(id));
                let listener = instance.and_then(|it| it.listener(*protocol, *port)).filter(|it| it.running);
                reached.extend(listener.into_iter().flat_map(targets).map(|(ip, _)| ip));
                listener.is_some()
            });
        }
    }

    /// To be called after each change to a Pod.
    pub(super) fn check_gate(&mut self, revision: &Revision, emulator: &Emulator) -> Verdict {
        let is_open = |pod: &GatedPod| {
            Report::condition(&revision.after, &gate_of(&pod.service.name)).is_some_and(|gate| gate.ok)
        };
        if !self.gated_pods.get(revision.after.uid()).is_some_and(is_open) {
            return Ok(());
        }
        self.look(emulator)?;
        let Some(pod) = self.gated_pods.remove(revision.after.uid()) else { return Ok(()) };
        for ((id, port, mark), reached) in &pod.unreached {
            require!(
                !self.must_lead_to(&pod, id, *port, mark, reached),
                Gates,
                "the gate of {} opened, and listener {} on {id} has never led to it",
                revision.key,
                port.1
            );
        }
        Ok(())
    }

    /// Whether the listener lacks a backend for the Pod, in every state that the operator may have seen.
    fn must_lead_to(
        &self,
        pod: &GatedPod,
        id: &str,
        port: Port,
        mark: &Mark,
        reached: &BTreeSet<IpAddr>,
    ) -> bool {
        let (Some(versions), Some(instance)) = (self.window.versions(mark), self.cloud.instance(id)) else {
            return false;
        };
        let is_unreached = |claim: &Claim| {
            let is_picked = self.has_picked_ports(claim, instance);
            let Some(entry) =
                claim.ports().find(|(key, _)| is_picked || *key == port).map(|(_, entry)| entry)
            else {
                return false;
            };
            let mut modes = self.modes(claim, entry, !claim.asks_for(instance)).into_iter();
            selects_its_pods(&claim.service, &pod.service.name)
                && self.is_promised(claim, instance)
                && modes.all(|mode| {
                    self.window.views.iter().all(|view| {
                        let endpoints = view.endpoints_of(&claim.service);
                        let way =
                            claim.way_to(&pod.endpoint, entry, mode, self.hosts(&view.nodes, &endpoints));
                        way.is_some_and(|(ip, _)| !reached.contains(&ip))
                    })
                })
        };
        versions.into_iter().all(is_unreached)
    }

    /// At rest, a gate is shut only for a reason that the manual gives. `settled` are the claims that are ready.
    pub(super) fn check_shut_gates(&self, view: &View, settled: &BTreeSet<Mark>) -> Verdict {
        for (key, pod) in view.gated_pods() {
            let name = pod["targetRef"]["name"].text();
            let Some(service) =
                view.service(key).filter(|it| is_balanced(it) && selects_its_pods(it, &key.name))
            else {
                return super::violated!(Gates, "the gate of {name} is shut, and no Service waits for it");
            };
            let claims: Vec<_> = view.claims_of(service).collect();
            let is_served = |claim: &&Claim| {
                // An address that drains may have no room for the Pod.
                let may_be_full =
                    self.seats_of(claim).count() > 1 && self.had_quota(Quota::BackendsPerInstance);
                settled.contains(&claim.mark) && !may_be_full
            };
            let node = view.nodes.iter().find(|node| pod["nodeName"] == node.name());
            let can_be_reached = !claims.is_empty()
                && claims.iter().all(is_served)
                && node.is_some_and(|it| is_ready(it) && !is_scaled_down(it));
            require!(!can_be_reached, Gates, "the gate of {name} is shut, although {key} is ready");
        }
        Ok(())
    }
}
