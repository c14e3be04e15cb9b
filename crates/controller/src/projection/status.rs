//! What users see: conditions, addresses and Events.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use fairlead_api::{
    BackendCounts, BindingSpec, LoadBalancerBinding, PoolService, ServiceRef,
    names::{ACCEPTED, READY},
};
use fairlead_model::{Goal, IpMode, Problem, Reason, some_of};
use k8s_openapi::{
    api::core::v1::{LoadBalancerIngress, Service},
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{Resource, ResourceExt, runtime::events::EventType};
use serde_json::json;

use super::site::Projected;
use crate::{
    Error,
    cluster::{ServiceView, Writable},
    conditions::{self, State, qualified},
    ledger::{Report, Slot},
    operator::Context,
};

/// Work that ends sooner than this is not worth a status of its own.
pub const PATIENCE: Duration = Duration::from_secs(2);

/// A status. Where a part is `None`, what is shown stands.
#[derive(Default)]
pub struct Shown {
    pub accepted: Option<State>,
    pub ready: Option<State>,
    pub ingress: Option<Vec<LoadBalancerIngress>>,
}

impl Projected {
    pub fn shown(&self) -> Shown {
        let accepted = match (&self.problem, self.warnings.join("; ")) {
            (Some(problem), _) if problem.reason != Reason::Provisioning => problem.clone().into(),
            (_, warnings) if warnings.is_empty() => State::yes(Reason::Accepted, "the Service is valid"),
            (_, warnings) => State::yes(Reason::Ignored, warnings),
        };
        let ready = self.problem.clone().map(Into::into).or_else(|| self.slot.as_ref().and_then(readiness));
        // The first status is written whole.
        let stays = self.slot.as_ref().is_none_or(|slot| slot.ask.goal.stays());
        let accepted = Some(accepted).filter(|_| ready.is_some() && stays);
        Shown { accepted, ready, ingress: self.slot.as_ref().and_then(ingress) }
    }
}

fn readiness(slot: &Slot) -> Option<State> {
    let ask = &slot.ask;
    let (verdict, withheld, forecast) = match slot.report.as_deref() {
        Some(Report::Planned { verdict, withheld, forecast, .. }) => (verdict, withheld, forecast),
        Some(Report::Failed(problem)) => return Some(problem.clone().into()),
        None if !slot.is_news || slot.since.elapsed() < PATIENCE => return None,
        None if ask.goal.stays() => {
            return Some(Reason::Provisioning.because("the cloud is being configured").into());
        }
        None => {
            return Some(Reason::Deleting.because("what was made for the Service is being removed").into());
        }
    };
    let problem = if ask.held { forecast } else { &verdict.problem };
    Some(match problem {
        _ if ask.held && ask.bound && !withheld.is_empty() => {
            Reason::Paused.because(format!("paused; waiting to {}", some_of(withheld))).into()
        }
        Some(Problem { reason: Reason::BackendsRefused, message })
            if verdict.registered > 0 && !verdict.addresses.is_empty() =>
        {
            State::yes(Reason::BackendsRefused, message)
        }
        Some(problem) => problem.clone().into(),
        None if !ask.bound => {
            Reason::Paused.because("the take-over is possible, and waits for the pause to end").into()
        }
        None if ask.held && !ask.goal.stays() => Reason::Paused.because("paused; the teardown waits").into(),
        None if !ask.goal.stays() => return None,
        None if ask.held => State::yes(Reason::Paused, "paused; the cloud matches the Service"),
        None if verdict.wanted == 0 && ask.intent.backends.chooses_nodes_by_label_alone() => {
            let labels = ask.intent.backends.node_labels.iter().map(|(key, value)| format!("{key}={value}"));
            State::yes(Reason::NoNodesMatch, format!("no eligible node has the labels {}", some_of(labels)))
        }
        None => State::yes(
            Reason::Ready,
            format!("instance {} serves at {}", some_of(&verdict.instance), some_of(&verdict.addresses)),
        ),
    })
}

fn reported_addresses(slot: &Slot) -> Option<&[IpAddr]> {
    let Report::Planned { verdict, .. } = slot.report.as_deref()? else { return None };
    let leaves_it = match slot.ask.goal {
        Goal::Release => true,
        Goal::Leave => slot.ask.held || verdict.problem.is_some(),
        // An address that another controller published is not ours to take away.
        Goal::Serve | Goal::Maintain => {
            verdict.addresses.is_empty() && (slot.ask.held || slot.history.instance.is_none())
        }
    };
    (slot.ask.bound && !leaves_it).then_some(&verdict.addresses)
}

fn ingress(slot: &Slot) -> Option<Vec<LoadBalancerIngress>> {
    let (addresses, publish) = (reported_addresses(slot)?, &slot.ask.intent.publish);
    if publish.hostname.is_some() && !addresses.is_empty() {
        return Some(vec![LoadBalancerIngress {
            hostname: publish.hostname.clone(),
            ..LoadBalancerIngress::default()
        }]);
    }
    let mode = if publish.ip_mode == IpMode::Proxy { "Proxy" } else { "VIP" };
    let entry = |ip: &IpAddr| LoadBalancerIngress {
        ip: Some(ip.to_string()),
        ip_mode: Some(mode.into()),
        ..LoadBalancerIngress::default()
    };
    Some(addresses.iter().map(entry).collect())
}

pub fn pool_ingress(pool_service: Option<&PoolService>) -> &[LoadBalancerIngress] {
    let status = pool_service.and_then(|found| found.status.as_ref()?.load_balancer.as_ref());
    status.and_then(|status| status.ingress.as_deref()).unwrap_or_default()
}

/// What the Service shows for a site whose PoolService shows nothing, as when it was just made again.
fn part_of(service: &Service, site: &Projected, sites: &[&Projected]) -> Vec<LoadBalancerIngress> {
    let has_shown = |site: &Projected, entry: &LoadBalancerIngress| {
        let mut addresses = site.slot.iter().flat_map(|slot| &slot.history.addresses);
        addresses.any(|ip| entry.ip == Some(ip.to_string()))
    };
    // If its binding went too, then until the cloud has been read it may have had any address.
    let is_unknown = site.slot.as_ref().is_some_and(|slot| {
        let is_read = matches!(slot.report.as_deref(), Some(Report::Planned { .. }));
        slot.inherited && slot.history.addresses.is_empty() && (site.blind || !is_read)
    });
    let is_its = |entry: &&LoadBalancerIngress| {
        has_shown(site, entry) || (is_unknown && !sites.iter().any(|other| has_shown(other, entry)))
    };
    service.ingress().iter().filter(is_its).cloned().collect()
}

impl Shown {
    /// The worst of the sites, and all their addresses.
    pub fn of_service(service: &Service, sites: &[&Projected], problem: Option<&Problem>) -> Self {
        let each: Vec<_> = sites.iter().map(|site| (site, site.shown())).collect();
        let worst = |part: fn(&Shown) -> &Option<State>| {
            let states =
                each.iter().filter_map(|(site, shown)| Some((site.pool.as_ref(), part(shown).as_ref()?)));
            let rank = |state: &State| {
                (state.holds, state.event_type() != Some(EventType::Warning), state.reason == Reason::Ready)
            };
            let (pool, state) = states.clone().min_by_key(|(_, state)| rank(state))?;
            let message = match pool {
                Some(_) if state.reason == Reason::Ready => {
                    format!("every pool serves: {}", some_of(states.clone().filter_map(|(pool, _)| pool)))
                }
                Some(pool) if state.reason != Reason::Accepted => format!("pool {pool}: {}", state.message),
                _ => state.message.clone(),
            };
            // All is well only when every site says so.
            (!state.holds || states.count() == each.len()).then(|| State { message, ..state.clone() })
        };
        let stated = problem.cloned().map(State::from);
        let ingress = each.iter().map(|(site, shown)| match (&shown.ingress, &site.pool_service) {
            (None, Some(found)) => Some(match pool_ingress(Some(found)) {
                [] => part_of(service, site, sites),
                entries => entries.to_vec(),
            }),
            (None, None) if site.pool.is_some() && site.seat.is_none() => Some(Vec::new()),
            (ingress, _) => ingress.clone(),
        });
        Self {
            accepted: stated.clone().or_else(|| worst(|shown| &shown.accepted)),
            ready: stated.or_else(|| worst(|shown| &shown.ready)),
            ingress: ingress.collect::<Option<Vec<_>>>().filter(|_| !sites.is_empty()).map(|lists| {
                let mut entries = lists.concat();
                let mut seen = BTreeSet::new();
                entries.retain(|entry| seen.insert((entry.ip.clone(), entry.hostname.clone())));
                entries
            }),
        }
    }

    /// Returns the states that are news.
    fn apply(
        &self,
        conditions: &mut Vec<Condition>,
        name: fn(&str) -> String,
        generation: Option<i64>,
    ) -> Vec<&State> {
        let states = [(ACCEPTED, &self.accepted), (READY, &self.ready)];
        let states = states.into_iter().filter_map(|(kind, state)| Some((kind, state.as_ref()?)));
        let changed =
            states.filter(|(kind, state)| conditions::set(conditions, &name(kind), state, generation));
        let mut news: Vec<_> = changed.map(|(_, state)| state).collect();
        news.dedup();
        news
    }
}

impl Context {
    pub(super) async fn write_binding(&self, service: &Service, site: &Projected) -> Result<(), Error> {
        let Some(slot) = site
            .slot
            .as_ref()
            .filter(|slot| slot.ask.bound && !site.blind && self.cluster.bindings.is_served())
        else {
            return Ok(());
        };
        let (ask, who) = (&slot.ask, &slot.ask.who);
        let spec = BindingSpec {
            service: ServiceRef { name: who.name.clone(), uid: who.uid.clone() },
            pool: who.pool.clone(),
            provider: ask.seat.provider.clone(),
            intent: (*ask.intent).clone(),
        };
        let owners = Some(Vec::from_iter(service.controller_owner_ref(&())));
        let mut binding = match site.binding.as_deref() {
            None if !ask.goal.stays() => return Ok(()),
            None => {
                let mut new = LoadBalancerBinding::new(
                    &LoadBalancerBinding::name_for(&who.name, who.pool.as_deref()),
                    spec,
                );
                (new.metadata.namespace, new.metadata.owner_references) = (service.namespace(), owners);
                self.cluster.create(&new).await?
            }
            Some(old) if !ask.goal.stays() || old.spec == spec => old.clone(),
            Some(old) => {
                let mut new = LoadBalancerBinding { spec, ..old.clone() };
                new.metadata.owner_references = owners;
                self.cluster.replace(&new).await?
            }
        };
        let before = binding
            .status
            .clone()
            .filter(|_| site.binding.as_ref().is_some_and(|old| old.spec.service.uid == who.uid));
        let mut status = before.unwrap_or_default();
        site.shown().apply(&mut status.conditions, str::to_owned, binding.metadata.generation);
        if service.metadata.deletion_timestamp.is_none() {
            status.instance_id.clone_from(&slot.history.instance);
            status.addresses = reported_addresses(slot).unwrap_or(&status.addresses).to_vec();
            status.addresses.retain(|_| !slot.history.is_empty());
            status.former_addresses =
                if status.addresses.is_empty() { slot.history.addresses.clone() } else { Vec::new() };
        }
        if let Some(Report::Planned { verdict, .. }) = slot.report.as_deref().filter(|_| ask.goal.stays()) {
            let count = |count: usize| count.try_into().unwrap_or(i32::MAX);
            status.backends =
                Some(BackendCounts { wanted: count(verdict.wanted), registered: count(verdict.registered) });
            status.groups =
                verdict.groups.iter().map(|(port, group)| (port.to_string(), group.clone())).collect();
        }
        if !status.conditions.is_empty() {
            let ports = binding
                .spec
                .intent
                .listeners
                .iter()
                .map(|listener| format!("{}/{}", listener.port, listener.protocol));
            status.ports = ports.collect::<Vec<_>>().join(",");
        }
        if status != binding.status.replace(status.clone()).unwrap_or_default() {
            self.cluster.replace_status(&binding).await?;
        }
        Ok(())
    }

    pub(super) async fn write_pool_status(&self, site: &Projected) -> Result<(), Error> {
        let Some(found) = site.pool_service.as_deref() else { return Ok(()) };
        let conditions = found.status.as_ref().map_or(&[][..], |status| &status.conditions);
        self.show(found, conditions, pool_ingress(Some(found)), &site.shown()).await.map(drop)
    }

    pub(super) async fn write_service_status(&self, service: &Service, shown: &Shown) -> Result<(), Error> {
        for state in self.show(service, service.conditions(), service.ingress(), shown).await? {
            self.cluster.announce(service, state).await;
        }
        Ok(())
    }

    /// Takes our conditions off a Service that is no longer ours, and returns it if that changed it.
    pub(super) async fn clear_status(&self, service: &Service) -> Result<Option<Service>, Error> {
        let others: Vec<_> =
            service.conditions().iter().filter(|condition| !conditions::is_ours(condition)).collect();
        if others.len() == service.conditions().len() || service.metadata.deletion_timestamp.is_some() {
            return Ok(None);
        }
        self.cluster.patch(service, json!({"status": {"conditions": others}})).await.map(Some)
    }

    async fn show<'s, K: Writable>(
        &self,
        object: &K,
        old: &[Condition],
        old_ingress: &[LoadBalancerIngress],
        shown: &'s Shown,
    ) -> Result<Vec<&'s State>, Error> {
        let mut conditions = old.to_vec();
        let news = shown.apply(&mut conditions, qualified, object.meta().generation);
        // Clusters that do not know ipMode drop it.
        let same = |(new, old): (&LoadBalancerIngress, &LoadBalancerIngress)| {
            (&new.ip, &new.hostname) == (&old.ip, &old.hostname)
                && (old.ip_mode.is_none() || new.ip_mode == old.ip_mode)
        };
        let ingress = shown
            .ingress
            .as_ref()
            .filter(|new| new.len() != old_ingress.len() || !new.iter().zip(old_ingress).all(same));
        if conditions != old || ingress.is_some() {
            let mut patch = json!({"status": {"conditions": conditions}});
            if let Some(ingress) = ingress {
                patch["status"]["loadBalancer"] = json!({"ingress": ingress});
            }
            self.cluster.patch(object, patch).await?;
        }
        Ok(news)
    }
}
