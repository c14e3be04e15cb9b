//! What must hold after every write to the cloud.

use std::{collections::BTreeSet, fmt::Debug, net::IpAddr};

use fairlead_emulator::{
    Snapshot,
    snapshot::{Access, Backend, Fields, Instance, Listener},
};

use super::{
    Ledger, PROTOCOL, Verdict,
    backends::{Wanted, targets},
    claims::{Backends, Claim, Port, retains},
    marks::{Mark, Marked},
    require, violated,
};
use crate::{Json, Object, VKE_CREATED_ID};

impl Ledger {
    pub(super) fn check_change(&self, before: &Snapshot) -> Verdict {
        self.check_foreign()?;
        for old in &before.instances {
            let new = self.cloud.instance(&old.id);
            if new == Some(old) || self.is_lost(&old.id) {
                continue;
            }
            self.check_addresses(old, new)?;
            if !self.window.tampered.contains(&old.id) {
                old.listeners.iter().try_for_each(|listener| self.check_listener(old, listener, new))?;
            }
        }
        self.cloud.instances.iter().try_for_each(|instance| {
            self.check_twins(instance)?;
            self.check_intruders(before.instance(&instance.id), instance)?;
            self.check_newcomers(before.instance(&instance.id), instance)?;
            self.check_new_listeners(before.instance(&instance.id), instance)
        })
    }

    /// G4: all that people made is as they left it.
    fn check_foreign(&self) -> Verdict {
        for made in self.foreign.instances.iter().filter(|made| !self.may_be_taken_over(made)) {
            let id = &made.id;
            let Some(now) = self.cloud.instance(id) else {
                return violated!(HandsOff, "the user's instance {id} was deleted");
            };

            require!(
                outline(made) == outline(now),
                HandsOff,
                "the user's instance {id} became {:?}",
                outline(now)
            );
            let one_list = self.site.has_one_backend_list;
            for listener in &made.listeners {
                let kept = now.listener(listener.protocol, listener.port).is_some_and(|now| {
                    same_settings(listener, now) && (one_list || listener.backends == now.backends)
                });
                require!(kept, HandsOff, "the user's listener {} on {id} was changed", listener.port);
            }
            for group in &made.groups {
                let kept = now.group(&group.id).is_some_and(|now| {
                    if one_list {
                        group.members.iter().all(|member| now.members.contains(member))
                    } else {
                        group == now
                    }
                });
                require!(kept, HandsOff, "the user's group {} on {id} was changed", group.id);
            }
        }
        for group in &self.foreign.loose_groups {
            require!(
                self.cloud.loose_groups.contains(group),
                HandsOff,
                "the user's group {} was changed",
                group.id
            );
        }
        for (left, _) in &self.unmarked {
            let now = self.cloud.instance(&left.id).map(outline);
            require!(
                now == Some(outline(left)),
                HandsOff,
                "{} bore no owner tag, and became {now:?}",
                left.id
            );
        }
        Ok(())
    }

    /// Whether a Service has asked for an instance as its own, and a person has nothing on it.
    fn may_be_taken_over(&self, made: &Instance) -> bool {
        let asks = |claim: &Claim| claim.service.annotation(VKE_CREATED_ID) == Some(&made.id);
        made.listeners.is_empty() && self.past_claims.iter().any(asks)
    }

    /// G4: what is made for Services gets no listener or backend group of a tenant who has no claim to it.
    fn check_intruders(&self, old: Option<&Instance>, new: &Instance) -> Verdict {
        let is_claimed = |it: &&Instance| {
            self.past_claims.iter().any(|claim| claim.home.mark().is_some() && claim.home.is(it))
        };
        let Some(old) = old.filter(is_claimed) else { return Ok(()) };
        let marks = |it: &Instance| -> BTreeSet<_> {
            let parts = it.listeners.iter().map(Marked::mark).chain(it.groups.iter().map(Marked::mark));
            parts.chain([it.mark()]).flatten().filter(|mark| !mark.is_retained()).collect()
        };
        let is_known = |mark: &Mark| {
            self.past_claims.iter().any(|claim| claim.mark == *mark || claim.home.mark() == Some(mark))
        };
        let is_intact = marks(new).difference(&marks(old)).all(is_known);
        require!(is_intact, HandsOff, "the forger has got onto {}", new.id);
        Ok(())
    }

    /// G2: of the instances with one owner tag, only one has listeners.
    fn check_twins(&self, instance: &Instance) -> Verdict {
        let Some(mark) = instance.mark().filter(|mark| !mark.is_retained()) else { return Ok(()) };
        let carries =
            |other: &Instance| other.serving && !other.listeners.is_empty() && !self.is_lost(&other.id);
        let twin = self
            .cloud
            .instances
            .iter()
            .find(|other| other.id != instance.id && carries(other) && other.bears(&mark));
        let twin = twin.filter(|_| carries(instance)).map(|twin| &twin.id);
        require!(
            twin.is_none(),
            NoDuplicates,
            "{} and {twin:?} bear one owner tag, and both have listeners",
            instance.id
        );
        Ok(())
    }

    /// G5: an address goes only with the last Service that showed it, and not if that retains it.
    fn check_addresses(&self, old: &Instance, new: Option<&Instance>) -> Verdict {
        for address in
            old.addresses().filter(|address| !new.is_some_and(|new| new.addresses().any(|a| a == *address)))
        {
            require!(
                !old.mark().is_some_and(|mark| mark.is_retained()),
                StableAddress,
                "the retained {address} was released"
            );
            let showed =
                |claim: &&Claim| self.window.shown.contains(&(address, claim.service.uid().to_owned()));
            let users: Vec<_> = self
                .window
                .all_claims()
                .filter(|claim| claim.home.is(old) && self.has_served(claim))
                .collect();
            for claim in users.iter().copied().filter(showed) {
                let lasts = self.window.versions(&claim.mark).is_some();
                require!(!lasts, StableAddress, "{address} was released while {claim} used it");
                require!(
                    !self.always_retained(&users),
                    StableAddress,
                    "{address} was released, although {claim} retains it"
                );
            }
        }
        Ok(())
    }

    fn has_served(&self, claim: &Claim) -> bool {
        self.window.held.contains(&claim.mark)
            || self.window.served.iter().any(|(mark, ..)| *mark == claim.mark)
    }

    /// G5: an instance that all its Services retain does not pass to one that would delete it.
    fn check_newcomers(&self, old: Option<&Instance>, new: &Instance) -> Verdict {
        let Some(old) = old.filter(|old| old.listeners.len() < new.listeners.len()) else { return Ok(()) };
        let on_it =
            self.window.all_claims().filter(|claim| claim.home.mark().is_some() && claim.home.is(old));
        // A Service that has joined since the last rest is a member like the others, and may stop retaining.
        let is_member =
            |claim: &&Claim| self.window.held.contains(&claim.mark) || claim.has_a_listener_on(old);
        let (members, newcomers): (Vec<_>, Vec<_>) = on_it.partition(is_member);
        let is_theirs = |(mark, address, _): &(Mark, IpAddr, Port)| {
            members.iter().any(|claim| claim.mark == *mark) && old.addresses().any(|own| own == *address)
        };
        if !self.window.served.iter().any(is_theirs)
            || !self.always_retained(&members)
            || self.window.tampered.contains(&new.id)
        {
            return Ok(());
        }
        let never_retains = |claim: &Claim| self.forms_of(&[claim]).all(|service| !retains(service));
        let heir = newcomers.into_iter().find(|claim| claim.has_a_listener_on(new) && never_retains(claim));
        require!(
            heir.is_none(),
            StableAddress,
            "{} is to be retained, and passed to {:?}",
            new.id,
            heir.map(Claim::to_string)
        );
        Ok(())
    }

    /// A Service can be edited after its claim has ended.
    fn always_retained(&self, users: &[&Claim]) -> bool {
        self.forms_of(users).all(|service| retains(service))
    }

    fn forms_of(&self, claims: &[&Claim]) -> impl Iterator<Item = &Object> {
        let services = self.window.views.iter().flat_map(|view| &view.services);
        services.filter(|service| claims.iter().any(|claim| claim.service.uid() == service.uid()))
    }

    /// G6 and G7: a listener keeps what its Service has wanted all along.
    fn check_listener(&self, instance: &Instance, old: &Listener, new: Option<&Instance>) -> Verdict {
        let (port, id) = ((old.protocol, old.port), &instance.id);
        let now = new.filter(|new| new.serving).and_then(|new| new.listener(old.protocol, old.port));
        let versions = old.mark().and_then(|mark| self.window.versions(&mark));
        let Some(versions) = versions.filter(|_| instance.serving && now != Some(old)) else { return Ok(()) };
        let Some(wishes) = self.wishes(&versions, port) else { return Ok(()) };
        let claim = versions[0];
        let (had, has) = (targets(old), now.map(targets).unwrap_or_default());

        if now.zip(new).is_some_and(|(now, new)| self.gave_way(new, old, now)) {
            return Ok(());
        }
        let unedited = versions.iter().all(|version| same_request(version, claim));
        let undisturbed = wishes.iter().all(|wish| *wish == wishes[0] && wish.required == wish.allowed);
        if unedited && undisturbed && self.window.settled.contains(&claim.mark) {
            let is_refilled =
                self.had_backend_quota() && had.is_subset(&has) && has.is_subset(&wishes[0].required);
            let kept = (has == had || is_refilled) && now.is_some_and(|now| same_settings(old, now));
            require!(
                kept,
                Isolation,
                "listener {} on {id} was changed, though nothing changed for {claim}",
                old.port
            );
        }
        if has.is_empty() && self.cloud_forces_gap(&versions, port, old) {
            return Ok(());
        }
        let evicted =
            had.difference(&has).find(|target| wishes.iter().all(|wish| wish.required.contains(target)));
        require!(
            evicted.is_none(),
            MakeBeforeBreak,
            "listener {} on {id} lost {evicted:?}, which {claim} wants",
            old.port
        );
        let made_room =
            self.had_backend_quota() && old.backends.iter().all(|it| leads_nowhere(it, &versions, port));
        let starved = has.is_empty()
            && !had.is_empty()
            && !made_room
            && wishes.iter().all(|wish| wish.forbids_emptying(&had));
        require!(
            !starved,
            MakeBeforeBreak,
            "listener {} on {id}, of {claim}, was left without a backend",
            old.port
        );
        Ok(())
    }

    /// At a backend quota, a listener may lose backends to another that has fewer than it keeps, or only ones that
    /// are no longer wanted.
    fn gave_way(&self, instance: &Instance, old: &Listener, now: &Listener) -> bool {
        let mut others = instance.groups.iter().filter(|group| Some(&group.id) != now.group_id.as_ref());
        self.had_backend_quota()
            && same_settings(old, now)
            && now.backends.iter().all(|backend| old.backends.contains(backend))
            && (others.any(|group| group.mark().is_some() && group.members.len() < now.backends.len())
                || (now.backends.len() + 1 == old.backends.len()
                    && !now.backends.is_empty()
                    && instance.listeners.iter().any(|other| other != now && self.is_stranded(other))))
    }

    fn is_stranded(&self, listener: &Listener) -> bool {
        let port = (listener.protocol, listener.port);
        let mut versions = listener.mark().and_then(|mark| self.window.versions(&mark)).unwrap_or_default();
        versions.retain(|claim| claim.port(port).is_some());
        let wishes = self.wishes(&versions, port);
        let has = targets(listener);
        wishes.iter().flatten().any(|wish| !wish.allowed.is_empty() && wish.required.is_disjoint(&has))
    }

    /// What a port may have been seen to want, or `None` if it may have been seen as removed.
    fn wishes(&self, versions: &[&Claim], port: Port) -> Option<Vec<Wanted>> {
        let views = &self.window.views;
        let (node_lists, slice_lists) =
            (distinct(views.iter().map(|v| &v.nodes)), distinct(views.iter().map(|v| &v.slices)));
        let mut versions = versions.to_vec();
        versions.dedup_by(|a, b| same_request(a, b));
        let mut wishes = Vec::new();
        for claim in versions {
            let entry = claim.port(port)?;
            for (mode, nodes) in
                claim.modes.iter().flat_map(|mode| node_lists.iter().map(move |nodes| (*mode, nodes)))
            {
                wishes.extend(
                    slice_lists.iter().map(|slices| claim.wanted(entry, mode, self.hosts(nodes, slices))),
                );
            }
        }
        Some(wishes)
    }

    /// The gaps that `docs/guarantees.md` lists.
    fn cloud_forces_gap(&self, versions: &[&Claim], port: Port, old: &Listener) -> bool {
        let node_port = |claim: &Claim| claim.port(port).and_then(|entry| entry["nodePort"].port());
        let to_nodes = old.backends.first().filter(|backend| backend.server_id.starts_with("i-"));
        let retargets = versions.iter().any(|claim| {
            let differs = |mode: &Backends| {
                node_port(claim).filter(|_| *mode == Backends::Nodes) != to_nodes.map(|backend| backend.port)
            };
            claim.modes.iter().any(differs)
        });
        // A release or a take-over rewrites the listener's description, which holds its owner tag.
        let edits = [&self.site.key("scheduler"), "fairlead.dev/release", "fairlead.dev/take-over"];
        let is_edited = |key: &&str| {
            versions.iter().any(|it| it.service.annotation(key) != versions[0].service.annotation(key))
        };
        let reconfigures = !self.window.settled.contains(&versions[0].mark) || edits.iter().any(is_edited);
        let is_http = old.attributes.get(PROTOCOL).is_some_and(|protocol| protocol == "http");
        let gaps = &self.site.gaps;
        versions.iter().any(|claim| claim.wants_http(self.site, port) != is_http)
            || (retargets && gaps.on_retarget)
            || (reconfigures && gaps.on_edit.is_some_and(|switch| self.switches.contains(&switch)))
    }

    /// G1: a listener never opens to more clients than its Service allows.
    fn check_new_listeners(&self, old: Option<&Instance>, new: &Instance) -> Verdict {
        let is_open = |listener: &Listener| listener.running && listener.access == Access::Everyone;
        for listener in new.listeners.iter().filter(|listener| is_open(listener)) {
            if !old.and_then(|old| old.listener(listener.protocol, listener.port)).is_some_and(is_open) {
                let mut versions =
                    self.window.all_claims().filter(|claim| listener.bears(&claim.mark)).peekable();
                let restricted =
                    versions.peek().is_some() && versions.all(|claim| !claim.source_ranges().is_empty());
                require!(
                    !restricted,
                    Converges,
                    "listener {} on {} opened to everyone",
                    listener.port,
                    new.id
                );
            }
        }
        Ok(())
    }
}

/// For a backend that is no longer wanted: whether its pod or its nodePort may be gone.
fn leads_nowhere(backend: &Backend, versions: &[&Claim], port: Port) -> bool {
    versions.iter().any(|claim| {
        if backend.server_id.starts_with("i-") {
            let node_port = claim.port(port).and_then(|entry| entry["nodePort"].port());
            claim.service["spec"]["externalTrafficPolicy"] == "Local" || node_port != Some(backend.port)
        } else {
            claim.modes.contains(&Backends::Pods)
        }
    })
}

/// An instance without what hangs on it.
fn outline(instance: &Instance) -> impl Debug + PartialEq + use<> {
    // Baidu's own rules ask for this tag on a reused instance.
    let tags = without(&instance.tags, "cce-resource-name");
    (instance.name.clone(), tags, lasting(&instance.attributes), instance.addresses().collect::<Vec<_>>())
}

fn same_request(a: &Claim, b: &Claim) -> bool {
    let mut keys =
        [a, b].into_iter().filter_map(|claim| claim.service["metadata"]["annotations"].as_object()).flatten();
    a.service["spec"] == b.service["spec"]
        && keys.all(|(key, _)| {
            key == "fairlead.dev/bound" || a.service.annotation(key) == b.service.annotation(key)
        })
}

fn same_settings(a: &Listener, b: &Listener) -> bool {
    (a.running, &a.description, &a.tags, &a.group_id, &a.access)
        == (b.running, &b.description, &b.tags, &b.group_id, &b.access)
        && lasting(&a.attributes) == lasting(&b.attributes)
}

/// Without the status, which shows the cloud at work.
fn lasting(attributes: &Fields) -> BTreeSet<(String, String)> {
    attributes.clone().into_iter().filter(|(name, _)| !name.to_lowercase().ends_with("status")).collect()
}

fn without(fields: &Fields, key: &str) -> Fields {
    fields.clone().into_iter().filter(|(name, _)| name != key).collect()
}

fn distinct<'a>(lists: impl Iterator<Item = &'a Vec<Object>>) -> Vec<&'a Vec<Object>> {
    let mut lists: Vec<_> = lists.collect();
    lists.dedup();
    lists
}
