//! Which rules of a security group enforce one Service's source ranges, and in what order they are written.
//!
//! Rules that already do the job stay. New ones are as few as can be: one set for all ports of an instance that is
//! the Service's own, and elsewhere one for each run of adjacent ports.

use std::collections::BTreeSet;

use ipnet::IpNet;

use crate::{ClientFilter, Port, SecurityRule, security_group::runs};

type Rules = BTreeSet<SecurityRule>;

/// What one Service needs of the group.
pub(super) struct Filter<'a> {
    /// Empty: everyone may connect.
    pub ranges: &'a [IpNet],
    /// The ports that it has, or is about to open.
    pub ports: &'a BTreeSet<Port>,
    /// Those of them that have a listener.
    pub open: BTreeSet<Port>,
    /// The ports that its rules must not apply to.
    pub foreign: Vec<Port>,
    /// One set of rules may be for all ports.
    pub is_alone: bool,
}

impl Filter<'_> {
    /// Whether a rule belongs to one of the Service's listeners, or to one that it is about to open.
    pub fn owns(&self, rule: &SecurityRule, is_listened_on: impl Fn(&SecurityRule) -> bool) -> bool {
        self.open.iter().any(|port| rule.touches(*port))
            || (self.ports.iter().any(|port| rule.touches(*port)) && (self.is_alone || !is_listened_on(rule)))
    }

    /// The rules to end up with, if the Service has `present` and may have `budget`.
    pub fn target(&self, present: &Rules, budget: usize) -> Rules {
        let sound = || present.iter().copied().filter(|rule| self.is_sound(rule));
        // A rule that still covers a removed port would keep the next Service on that port waiting. It is replaced
        // now, unless the quota has no room for both rules.
        let exact = self.complete(sound().filter(|rule| !self.covers_a_removed_port(rule)).collect());
        if exact.union(present).count() <= budget {
            return exact;
        }
        let target = self.complete(sound().collect());
        if target.len() <= budget { target } else { self.fewest_rules(present, budget) }
    }

    /// Adds the rules that `target` lacks, and takes out those that others make idle.
    fn complete(&self, mut target: Rules) -> Rules {
        for filter in self.filters() {
            let uncovered = self.ports.iter().copied().filter(|port| !covers(&target, filter, *port));
            let scopes = self.scopes(uncovered.collect());
            target.extend(scopes.into_iter().map(|ports| SecurityRule { filter, ports }));
        }
        for rule in target.clone() {
            target.remove(&rule);
            if !self.is_made_idle_by(&target, &rule) {
                target.insert(rule);
            }
        }
        target
    }

    fn covers_a_removed_port(&self, rule: &SecurityRule) -> bool {
        let (Some(covered), false) = (rule.ports, self.is_alone) else { return false };
        let own = runs(self.ports.union(&self.open).copied());
        !own.into_iter().any(|ports| SecurityRule { ports: Some(ports), ..*rule }.covers(covered))
    }

    /// Whether these rules admit every range to every port.
    pub fn is_met_by(&self, rules: &Rules) -> bool {
        self.filters().all(|filter| self.ports.iter().all(|port| covers(rules, filter, *port)))
    }

    /// The rules to add in one step. A port that is still closed gets enough to open or none, since a part would
    /// only have to be removed again when the cloud refuses the rest.
    pub fn next_to_add(
        &self,
        missing: &Rules,
        present: &Rules,
        spare: usize,
        batch: usize,
    ) -> Vec<SecurityRule> {
        let count = spare.min(batch);
        let is_for_a_closed_port = |rule: &SecurityRule| !self.open.iter().any(|port| rule.touches(*port));
        let is_first = |rule: &SecurityRule| {
            is_for_a_closed_port(rule) && present.iter().all(|it| it.ports != rule.ports)
        };
        let (mut first, mut further): (Vec<_>, Vec<_>) = missing.iter().copied().partition(is_first);
        if missing.len() <= count {
            return Vec::from_iter(missing.clone());
        } else if !further.is_empty() {
            further.sort_by_key(|rule| !replaces_a_drop(rule, present));
            return further.into_iter().take(count).collect();
        }
        let (ports, least) = (first[0].ports, ClientFilter::drops().count() + 1);
        first.retain(|rule| rule.ports == ports);
        first.sort_by_key(|rule| !rule.filter.is_a_drop());
        first.truncate(if spare < least { 0 } else { count.max(least) });
        first
    }

    /// Of the rules that are to go, those that can go before all new ones are in place, the least harmful first.
    /// `kept` are the ones that stay. `is_at_the_quota`: the `missing` ones have no room unless something goes.
    pub fn removable(
        &self,
        leaving: &Rules,
        kept: &Rules,
        missing: &Rules,
        is_at_the_quota: bool,
    ) -> Vec<SecurityRule> {
        let admits_wanted_clients =
            |range: IpNet| self.ranges.iter().any(|it| it.contains(&range) || range.contains(it));
        let is_harmless = |rule: &SecurityRule| {
            self.is_made_idle_by(kept, rule)
                || matches!(rule.filter, ClientFilter::Accept(range) if !admits_wanted_clients(range))
        };
        let admits_too_many =
            |rule: &SecurityRule| matches!(rule.filter, ClientFilter::Accept(range) if !self.allows(range));
        let those = |chosen: &dyn Fn(&SecurityRule) -> bool| -> Vec<_> {
            leaving.iter().copied().filter(chosen).collect()
        };
        // One range is turned away from one port for a moment, so that a rule for several ports can take its place.
        let mut sacrifice = those(&|rule| is_at_the_quota && !rule.filter.is_a_drop());
        // A rule that drops cannot go before its successor is in, so one that stays lends its place meanwhile.
        if is_at_the_quota && missing.iter().any(|rule| replaces_a_drop(rule, leaving)) {
            sacrifice.extend(kept.iter().filter(|rule| !rule.filter.is_a_drop()));
        }
        sacrifice.truncate(1);
        [those(&is_harmless), those(&admits_too_many), sacrifice]
            .into_iter()
            .find(|it| !it.is_empty())
            .unwrap_or_default()
    }

    /// Whether the port admits no client outside the ranges.
    pub fn is_enforced(ranges: &[IpNet], rules: &Rules, port: Port) -> bool {
        let admits_others = |rule: &SecurityRule| match rule.filter {
            ClientFilter::Accept(range) => rule.touches(port) && !ranges.iter().any(|it| it.contains(&range)),
            ClientFilter::Drop(_) => false,
        };
        ClientFilter::drops().all(|drop| covers(rules, drop, port)) && !rules.iter().any(admits_others)
    }

    /// Whether removing a rule that drops would open a listener of the Service to clients that it does not allow.
    pub fn depends_on(&self, rule: &SecurityRule, kept: &Rules) -> bool {
        let is_needed = |port: &Port| rule.touches(*port) && !covers(kept, rule.filter, *port);
        !self.ranges.is_empty()
            && ClientFilter::drops().any(|it| it == rule.filter)
            && self.open.iter().any(is_needed)
    }

    /// Whether the rule lets allowed clients reach a listener that is about to be deleted. It goes after that listener.
    pub fn admits_to_a_closing_port(&self, rule: &SecurityRule, kept: &Rules) -> bool {
        let is_closing = |port: &&Port| !self.ports.contains(port);
        matches!(rule.filter, ClientFilter::Accept(range) if self.allows(range))
            && self
                .open
                .iter()
                .filter(is_closing)
                .any(|it| rule.touches(*it) && !covers(kept, rule.filter, *it))
    }

    fn allows(&self, range: IpNet) -> bool {
        self.ranges.iter().any(|it| it.contains(&range))
    }

    fn filters(&self) -> impl Iterator<Item = ClientFilter> {
        let drops = (!self.ranges.is_empty()).then(ClientFilter::drops).into_iter().flatten();
        drops.chain(self.ranges.iter().copied().map(ClientFilter::Accept))
    }

    fn is_sound(&self, rule: &SecurityRule) -> bool {
        self.filters().any(|filter| filter == rule.filter)
            && !self.foreign.iter().any(|port| rule.touches(*port))
    }

    /// Whether `others` do the same as the rule for each of the Service's ports.
    fn is_made_idle_by(&self, others: &Rules, rule: &SecurityRule) -> bool {
        self.ports.iter().filter(|port| rule.touches(**port)).all(|port| covers(others, rule.filter, *port))
    }

    fn scopes(&self, ports: Vec<Port>) -> Vec<Option<Port>> {
        if self.is_alone && !ports.is_empty() {
            vec![None]
        } else {
            runs(ports).into_iter().map(Some).collect()
        }
    }

    /// At the quota, every port gets about as many ranges as any other, and keeps those that it admits already.
    fn fewest_rules(&self, present: &Rules, budget: usize) -> Rules {
        let mut scopes = self.scopes(self.ports.iter().copied().collect());
        scopes.sort_by_key(|ports| !self.open.iter().any(|open| ports.is_none_or(|it| it.overlaps(*open))));
        // A port that could admit nobody stays closed.
        scopes.truncate(budget / (ClientFilter::drops().count() + 1));
        let mut ranked = Vec::new();
        for ports in scopes {
            let mut rules: Vec<_> = self.filters().map(|filter| SecurityRule { filter, ports }).collect();
            let is_admitted = |rule: &SecurityRule| {
                present
                    .iter()
                    .any(|it| it.filter == rule.filter && rule.ports.is_none_or(|ports| it.touches(ports)))
            };
            rules.sort_by_cached_key(|rule| {
                (!rule.filter.is_a_drop(), !present.contains(rule), !is_admitted(rule))
            });
            ranked.extend(rules.into_iter().enumerate());
        }
        ranked.sort_by_key(|(rank, rule)| (*rank, !present.contains(rule)));
        ranked.into_iter().take(budget).map(|(_, rule)| rule).collect()
    }
}

/// Whether `rule` drops only clients that one of `others` drops already.
fn replaces_a_drop(rule: &SecurityRule, others: &Rules) -> bool {
    rule.filter.is_a_drop() && rule.ports.is_some_and(|ports| covers(others, rule.filter, ports))
}

fn covers(rules: &Rules, filter: ClientFilter, port: Port) -> bool {
    let mut same_filter =
        rules.range(SecurityRule { filter, ports: None }..).take_while(|rule| rule.filter == filter);
    same_filter.any(|rule| rule.covers(port))
}
