//! What must hold once changes and faults have stopped.

use std::{collections::BTreeSet, net::IpAddr};

use fairlead_emulator::snapshot::{Access, Instance, Listener};
use serde_json::Value;

use super::{
    Ledger, PROTOCOL, Verdict, Violation,
    backends::{Target, Wanted, targets},
    claims::{Claim, Home, Port, View, is_balanced, is_invalid, retains},
    marks::{Mark, Marked},
    require, violated,
};
use crate::{ACCEPTED, Json, READY, Report, world::addresses};

/// The reasons for which a valid Service may stay unready.
const CAUSES: [&str; 6] =
    ["PortConflict", "OptionConflict", "CloudRefused", "InstanceLost", "NotPermitted", "QuotaExceeded"];

impl Ledger {
    /// Returns the claims that are ready.
    pub(super) fn check_rest(&self, view: &View) -> Result<BTreeSet<Mark>, Violation> {
        self.check_things(view)?;
        let mut settled = BTreeSet::new();
        for service in &view.services {
            let name = service.name();
            if self.is_held_by_its_acl(service) {
                continue;
            }
            require!(
                !service.is_terminating(),
                Converges,
                "{name} is still being deleted: {}",
                service["status"]
            );
            if !is_balanced(service) {
                let is_free = service.finalizers().is_empty()
                    && Report::condition(service, READY).is_none_or(|ready| !ready.ok);
                require!(is_free, Converges, "{name} is no LoadBalancer, but is still held or ready");
            } else if self.check_service(service, view)? {
                settled.extend(view.claims_of(service).map(|claim| claim.mark.clone()));
            }
        }
        Ok(settled)
    }

    /// A person took an instance by removing its owner tag, and a listener there still uses the Service's ACL.
    pub(super) fn is_held_by_its_acl(&self, service: &Value) -> bool {
        let mut own = self.past_claims.iter().filter(|claim| claim.service.uid() == service.uid());
        Report::condition(service, READY).is_some_and(|ready| ready.reason == "CloudRefused")
            && own.any(|claim| self.guards_an_unmarked_instance(&claim.mark))
    }

    fn guards_an_unmarked_instance(&self, acl: &Mark) -> bool {
        let instances = self.unmarked.iter().filter_map(|(left, _)| self.cloud.instance(&left.id));
        let mut listeners = instances.flat_map(|instance| &instance.listeners);
        listeners.any(|listener| listener.bears(acl) && listener.access != Access::Everyone)
    }

    /// An instance that lost its owner tag may still have that tag as its name, so its successor goes first.
    fn instance_of(&self, claim: &Claim) -> Option<&Instance> {
        let instances = self.cloud.instances.iter().filter(|instance| claim.home.is(instance));
        instances.max_by_key(|instance| (!self.is_lost(&instance.id), instance.listeners.len()))
    }

    /// Returns whether it is ready.
    fn check_service(&self, service: &Value, view: &View) -> Result<bool, Violation> {
        let (name, claims) = (service.name(), view.claims_of(service).collect::<Vec<_>>());
        let [ready, accepted] =
            [READY, ACCEPTED].map(|kind| Report::condition(service, kind).unwrap_or_default());
        if claims.is_empty() {
            require!(!ready.ok, HonestStatus, "{name} selects no pool, and is ready");
            return Ok(false);
        }
        require!(
            accepted.ok != is_invalid(service),
            HonestStatus,
            "{name} has the wrong verdict: {accepted:?}"
        );
        let is_ready = ready.ok && accepted.ok;
        if !is_ready && accepted.ok {
            let has_cause = claims.iter().any(|claim| self.is_cause(&ready.reason, claim, view));
            require!(has_cause, Converges, "{name} is not ready, and nothing stands in its way: {ready:?}");
        }
        let mut reachable = BTreeSet::new();
        for claim in &claims {
            let instance = self.instance_of(claim).filter(|instance| !self.is_lost(&instance.id));
            // What stands in the way in one pool does not excuse another.
            let is_served =
                is_ready || (accepted.ok && !CAUSES.iter().any(|cause| self.is_cause(cause, claim, view)));
            require!(instance.is_some() || !is_ready, HonestStatus, "{claim} is ready, and has no instance");
            require!(
                instance.is_some() || !is_served,
                Isolation,
                "{claim} has no instance, for another's sake"
            );
            let Some(instance) = instance else { continue };
            reachable.extend(instance.public_address.or(instance.private_address));
            // One that is kept out by a conflict of options is neither served nor torn down.
            if is_served || !self.is_cause("OptionConflict", claim, view) {
                self.check_claim(claim, instance, view, is_served)?;
            }
        }
        let shown: BTreeSet<_> = addresses(service).into_iter().collect();
        let is_true = if is_ready { shown == reachable } else { shown.is_subset(&reachable) };
        let has_lost = !is_ready && claims.iter().any(|claim| self.has_lost(claim));
        require!(
            is_true || has_lost,
            HonestStatus,
            "{name} shows {shown:?}, and its instances have {reachable:?}"
        );
        if accepted.ok {
            self.check_serving(service, view, is_ready)?;
        }
        Ok(is_ready)
    }

    /// Whether the reason that a Service gives for not being ready is real.
    pub(super) fn is_cause(&self, reason: &str, claim: &Claim, view: &View) -> bool {
        let instance = self.instance_of(claim);
        let clashes = |listener: &Listener, (protocol, port): Port| {
            let by_number = self.site.one_protocol_per_port.is_some();
            listener.port == port
                && (by_number || listener.protocol == protocol)
                && !listener.bears(&claim.mark)
        };
        match reason {
            "PortConflict" => instance.is_some_and(|instance| {
                claim
                    .ports()
                    .any(|(port, _)| instance.listeners.iter().any(|listener| clashes(listener, port)))
            }),
            "OptionConflict" => {
                let has_a_listener = |claim: &Claim| instance.is_some_and(|it| claim.has_a_listener_on(it));
                let stranded = self.stranded_claims(view).filter(|other| has_a_listener(other));
                !has_a_listener(claim)
                    && matches!(claim.home, Home::Made(_))
                    && view.claims.iter().chain(stranded).any(|other| {
                        other.home == claim.home && retains(&other.service) != retains(&claim.service)
                    })
            }
            "CloudRefused" => {
                let numbers: BTreeSet<_> = claim.ports().map(|((_, number), _)| number).collect();
                let is_picky =
                    self.site.one_protocol_per_port.is_some_and(|switch| self.switches.contains(&switch));
                is_picky && numbers.len() < claim.ports().count()
            }
            "NotPermitted" => view.forbids(claim),
            "QuotaExceeded" => instance.is_some_and(|instance| self.is_full(instance)),
            // Without our tags, the name that we gave it reads as that of the vendor's controller.
            "InstanceLost" | "VendorControlled" => self.has_lost(claim),
            _ => false,
        }
    }

    /// G1: the listeners that a claim has are as it asks, and if it is ready, it has them all.
    fn check_claim(&self, claim: &Claim, instance: &Instance, view: &View, is_ready: bool) -> Verdict {
        for listener in instance.listeners.iter().filter(|listener| listener.bears(&claim.mark)) {
            let (number, has) = (listener.port, targets(listener));
            let Some(entry) = claim.port((listener.protocol, number)) else {
                return violated!(NoLeaks, "{claim} has listener {number}, and no such port");
            };
            let has = has.into_iter().filter(|(ip, _)| !self.may_be_the_users(instance, *ip, view)).collect();
            let wishes: Vec<_> = claim
                .modes
                .iter()
                .map(|mode| claim.wanted(entry, *mode, self.hosts(&view.nodes, &view.slices)))
                .collect();
            let is_content = |wish: &Wanted| wish.is_met_by(&has) || self.is_fair_share(instance, wish, &has);
            let is_met = wishes.iter().any(is_content) && listener.running && instance.serving;
            require!(is_met, Converges, "listener {number} of {claim} leads to {has:?}, not to {wishes:?}");
            self.check_options(claim, listener, view)?;
        }
        for group in
            instance.groups.iter().chain(&self.cloud.loose_groups).filter(|group| group.bears(&claim.mark))
        {
            let in_use =
                instance.listeners.iter().any(|listener| listener.group_id.as_ref() == Some(&group.id));
            require!(in_use || !is_ready, NoDuplicates, "{claim} has the spare group {}", group.id);
        }
        if is_ready {
            let missing =
                claim.ports().map(|(port, _)| port).find(|port| claim.listener(instance, *port).is_none());
            require!(missing.is_none(), HonestStatus, "{claim} is ready without a listener for {missing:?}");
            let is_private = claim.service.annotation("fairlead.dev/exposure") == Some("private");
            let as_asked =
                matches!(claim.home, Home::Existing(_)) || is_private == instance.public_address.is_none();
            require!(as_asked, Converges, "{claim} has the wrong exposure");
            let team = instance.tags.get("team").map(String::as_str);
            let has_our_tags = self.site.has_tags && claim.home.mark().is_some();
            require!(team == view.team() || !has_our_tags, Converges, "{claim} has the tag team={team:?}");
        }
        Ok(())
    }

    fn is_full(&self, instance: &Instance) -> bool {
        let members: usize = instance.groups.iter().map(|group| group.members.len()).sum();
        self.backend_quota.is_some_and(|quota| members >= quota)
    }

    /// On a full instance, a listener that lacks backends has about as many as any other of ours.
    fn is_fair_share(&self, instance: &Instance, wish: &Wanted, has: &BTreeSet<Target>) -> bool {
        let mut ours =
            instance.groups.iter().filter(|group| group.mark().is_some() || group.id == instance.id);
        self.is_full(instance)
            && has.is_subset(&wish.allowed)
            && ours.all(|group| group.members.len() <= has.len() + 1)
    }

    /// The members of a reused ELB bear no owner tag, so one that is no node of the cluster may be anybody's.
    fn may_be_the_users(&self, instance: &Instance, ip: IpAddr, view: &View) -> bool {
        let is_node =
            view.nodes.iter().any(|node| node["status"]["addresses"][0]["address"] == ip.to_string());
        self.site.has_one_backend_list && self.foreign.instance(&instance.id).is_some() && !is_node
    }

    fn check_options(&self, claim: &Claim, listener: &Listener, view: &View) -> Verdict {
        let admitted = match &listener.access {
            Access::Everyone => Some(BTreeSet::new()),
            Access::Only(ranges) if !ranges.is_empty() => Some(ranges.iter().map(String::as_str).collect()),
            Access::Only(_) | Access::AllBut(_) => None,
        };
        let asked = claim.source_ranges();
        // A Service that is refused follows no edit but those that narrow it.
        if is_invalid(&claim.service) || view.forbids(claim) {
            let is_within = admitted.is_some_and(|ranges| !ranges.is_empty() && ranges.is_subset(&asked));
            require!(
                asked.is_empty() || is_within,
                Converges,
                "{claim} is refused, and admits {:?}",
                listener.access
            );
            return Ok(());
        }
        require!(admitted == Some(asked), Converges, "{claim} admits {:?}", listener.access);
        let is_http = listener.attributes.get(PROTOCOL).is_some_and(|protocol| protocol == "http");
        let wants_http = claim.wants_http(self.site, (listener.protocol, listener.port));
        require!(
            is_http == wants_http,
            Converges,
            "listener {} of {claim} has the wrong protocol",
            listener.port
        );
        let scheduler = listener.attributes.iter().find(|(name, _)| name.eq_ignore_ascii_case("scheduler"));
        let (has, wanted) = (
            scheduler.map(|(_, value)| value.as_str()),
            claim.service.annotation(&self.site.key("scheduler")),
        );
        require!(
            wanted.is_none() || has == wanted,
            Converges,
            "{claim} has the scheduler {has:?}, not {wanted:?}"
        );
        Ok(())
    }

    /// G2 and G3: each thing in the cloud is the user's, or retained, or the only one for a live Service.
    fn check_things(&self, view: &View) -> Verdict {
        let mut things = Vec::new();
        for instance in self.cloud.instances.iter().filter(|instance| !self.is_lost(&instance.id)) {
            let made = self.foreign.instance(&instance.id);
            things.extend(made.is_none().then(|| ("instance", instance.id.clone(), instance.mark())));
            for listener in &instance.listeners {
                if made.is_none_or(|made| made.listener(listener.protocol, listener.port).is_none()) {
                    things.push((
                        "listener",
                        format!("{} on {}", listener.port, instance.id),
                        listener.mark(),
                    ));
                }
            }
            for group in instance.groups.iter().filter(|group| group.id != instance.id) {
                if made.is_none_or(|made| made.group(&group.id).is_none()) {
                    things.push(("group", group.id.clone(), group.mark()));
                }
            }
        }
        let is_foreign = |id: &String| self.foreign.loose_groups.iter().any(|group| group.id == *id);
        let loose = self.cloud.loose_groups.iter().filter(|group| !is_foreign(&group.id));
        things.extend(loose.map(|group| ("group", group.id.clone(), group.mark())));
        for eip in &self.cloud.eips {
            let instance = eip.instance_id.as_ref().and_then(|id| self.cloud.instance(id));
            if !instance.is_some_and(|instance| self.is_lost(&instance.id)) {
                things.push(("EIP", eip.id.clone(), eip.mark()));
            }
        }
        let acls = self.cloud.acls.iter().map(|acl| ("ACL", acl.id.clone(), acl.mark()));
        things.extend(
            acls.filter(|(.., mark)| {
                !mark.as_ref().is_some_and(|mark| self.guards_an_unmarked_instance(mark))
            }),
        );

        let mut seen = BTreeSet::new();
        for (kind, id, mark) in things {
            let Some(mark) = mark else {
                return violated!(NoLeaks, "{kind} {id} bears no owner tag");
            };
            if mark.is_retained() {
                require!(
                    self.retainable.contains(&mark.subject),
                    NoLeaks,
                    "{kind} {id} was retained unasked"
                );
                continue;
            }
            require!(self.is_wanted(&mark, view), NoLeaks, "{kind} {id} has outlived its Service");
            let is_single = matches!(kind, "listener" | "group") || seen.insert((kind, mark));
            require!(is_single, NoDuplicates, "{kind} {id} is the second with its owner tag");
        }
        Ok(())
    }

    pub(super) fn is_wanted(&self, mark: &Mark, view: &View) -> bool {
        let mut claims = view.claims.iter().chain(self.stranded_claims(view));
        claims.any(|claim| claim.mark == *mark || claim.home.mark() == Some(mark))
    }

    /// The past claims of each Service whose selector matches no pool. Such a Service keeps what it has.
    fn stranded_claims<'a>(&'a self, view: &'a View) -> impl Iterator<Item = &'a Claim> {
        self.past_claims.iter().filter(|claim| {
            let service = view.services.iter().find(|service| service.uid() == claim.service.uid());
            service.is_some_and(|service| is_balanced(service) && view.claims_of(service).next().is_none())
        })
    }
}
