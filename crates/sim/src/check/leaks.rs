//! G2 and G3 at rest: each thing in the cloud is the user's, or retained, or the only one for a live Service.

use std::collections::BTreeSet;

use fairlead_emulator::snapshot::{Access, Instance};
use serde_json::Value;

use super::{
    Ledger, Verdict,
    causes::MOST_INSTANCES,
    claims::{Claim, is_balanced},
    marks::{Mark, Marked},
    require,
    view::View,
    violated,
};
use crate::{Json, READY, Report, SERVING};

impl Ledger {
    pub(super) fn check_things(&self, view: &View) -> Verdict {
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
        let acls = self
            .cloud
            .acls
            .iter()
            .filter(|acl| !self.foreign.acls.contains(acl))
            .map(|acl| ("ACL", acl.id.clone(), acl.mark()));
        things.extend(acls.filter(|(.., mark)| {
            !mark.as_ref().is_some_and(|mark| self.guards_an_unmarked_instance(|it| it == mark))
        }));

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

    /// A Service that moves, or is placed again, leaves nothing on an instance that it is done with.
    pub(super) fn check_seats(&self, view: &View) -> Verdict {
        let claims = || view.claims.iter().filter(|claim| self.is_mobile(claim));
        for claim in claims() {
            let count = self.seats_of(claim).count();
            require!(count <= MOST_INSTANCES, NoLeaks, "{claim} is on {count} instances");
            let left = self.seats_of(claim).find(|instance| !self.may_keep(claim, instance)).map(|it| &it.id);
            require!(left.is_none(), NoLeaks, "{claim} is done with {left:?}, and is still on it");
        }
        for instance in
            self.cloud.instances.iter().filter(|it| it.listeners.is_empty() && !self.is_lost(&it.id))
        {
            let Some(mark) = instance.mark() else { continue };
            let has_asked = |claim: &&Claim| self.past_homes(claim).any(|past| past.may_live_under(&mark));
            let mut users = view.claims.iter().chain(self.stranded_claims(view)).filter(has_asked).peekable();
            let is_idle = users.peek().is_some()
                && users.all(|claim| self.is_mobile(claim) && !self.may_keep(claim, instance));
            require!(!is_idle, NoLeaks, "every Service is done with {}", instance.id);
        }
        Ok(())
    }

    /// No drain ends before the Service is ready and the new instance serves, or has no pods.
    fn may_keep(&self, claim: &Claim, instance: &Instance) -> bool {
        let [ready, serving] =
            [READY, SERVING].map(|it| Report::condition(&claim.service, it).unwrap_or_default());
        self.instance_of(claim).is_some_and(|own| own.id == instance.id)
            || self.is_promised(claim, instance)
            || self.was_nearly_promised(claim, instance)
            || !ready.ok
            || claim.is_invalid
            || (!serving.ok
                && serving.reason != "NoEndpoints"
                && claim.service.annotation("fairlead.dev/move").is_some())
    }

    pub(super) fn is_wanted(&self, mark: &Mark, view: &View) -> bool {
        let mut claims = view.claims.iter().chain(self.stranded_claims(view));
        claims
            .any(|claim| claim.has_mark(mark) || self.past_homes(claim).any(|past| past.may_live_under(mark)))
    }

    /// The past claims of each Service whose selector matches no pool. Such a Service keeps what it has.
    pub(super) fn stranded_claims<'a>(&'a self, view: &'a View) -> impl Iterator<Item = &'a Claim> {
        self.past_claims.iter().filter(|claim| {
            let service = view.services.iter().find(|service| service.uid() == claim.service.uid());
            service.is_some_and(|service| is_balanced(service) && view.claims_of(service).next().is_none())
        })
    }

    /// A person took an instance by removing its owner tag, and a listener there still uses the Service's ACL.
    pub(super) fn is_held_by_its_acl(&self, service: &Value) -> bool {
        let mut own = self.past_claims.iter().filter(|claim| claim.service.uid() == service.uid());
        Report::condition(service, READY).is_some_and(|ready| ready.reason == "CloudRefused")
            && own.any(|claim| self.guards_an_unmarked_instance(|mark| claim.has_mark(mark)))
    }

    fn guards_an_unmarked_instance(&self, is_the_acls: impl Fn(&Mark) -> bool) -> bool {
        let instances = self.unmarked.iter().filter_map(|(left, _)| self.cloud.instance(&left.id));
        let mut listeners = instances.flat_map(|instance| &instance.listeners);
        listeners.any(|listener| {
            listener.mark().is_some_and(|mark| is_the_acls(&mark)) && listener.access != Access::Everyone
        })
    }
}
