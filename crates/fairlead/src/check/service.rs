//! A Service as the operator would read it, less what only a cluster knows.

use std::{cmp::Reverse, sync::Arc};

use fairlead_api::{
    LoadBalancerProvider, ProviderSpec,
    names::{self, yurt::POOL_SELECTOR},
};
use fairlead_controller::{Choice, ServiceView, choose, choose_for_new, policy_flaws, service_facts};
use fairlead_model::{
    Capabilities, Complaint, Options, Placement, Policy, Selector, Spec, creation_defaults,
    options::{PORT_KEY_INFIX, PORTABLE, Role, Row, pairs},
    read,
};
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;

use super::sharing::Sharer;
use crate::{
    DRIVERS,
    cli::{all_capabilities, capabilities_named},
    manifests::{ANNOTATIONS, Finding, Manifest, Source, assign_node_ports},
};

/// Stands in when nothing tells the type. It refuses only what every cloud would.
pub static ANY_CLOUD: Capabilities = Capabilities {
    name: "Fairlead",
    pod_backends: true,
    requested_address: true,
    acl_entries: usize::MAX,
    ..Capabilities::PLAIN
};

pub struct Checker {
    pub providers: Vec<Arc<LoadBalancerProvider>>,
    /// For Services whose provider is not among them.
    pub fallback: Option<&'static Capabilities>,
}

impl Checker {
    /// `None` if the Service is not one that Fairlead could serve.
    pub fn check<'a>(
        &'a self,
        manifest: &'a Manifest<Service>,
        sharers: &mut Vec<Sharer<'a>>,
    ) -> Option<Vec<Finding>> {
        let (service, source) = (&manifest.object, &manifest.source);
        let case = Case { service, source };
        let refused = case.refusals();
        if !refused.is_empty() {
            return Some(refused);
        }
        let by_class = all_capabilities()
            .find(|capabilities| service.class().is_some_and(|c| capabilities.classes.contains(&c)));
        let choice = match choose_for_new(DRIVERS, &self.providers, None, service) {
            assigned @ (Choice::Provider(_) | Choice::Unclear(_)) if service.class().is_none() => assigned,
            _ => choose(DRIVERS, self.providers.clone(), service),
        };
        let provider = match choice {
            _ if !service.is_load_balancer() => return None,
            Choice::Unclear(problem) => return Some(vec![case.error(names::PROVIDER, problem.message)]),
            Choice::NotOurs(_) if service.class().is_some() && by_class.is_none() => return None,
            Choice::Provider(name) => self.providers.iter().find(|provider| provider.name_any() == name),
            Choice::ByPool | Choice::NotOurs(_) => None,
        };
        let spec = provider.map(|provider| &provider.spec);
        let stated = spec.and_then(|spec| capabilities_named(&spec.kind)).or(by_class).or(self.fallback);
        let mut all_capabilities =
            stated.map_or_else(|| case.carried_capabilities(), |capabilities| vec![capabilities]);
        if all_capabilities.is_empty() {
            all_capabilities.push(&ANY_CLOUD);
        }
        let mut findings = Vec::from_iter(case.selector_flaw(&all_capabilities));
        for capabilities in all_capabilities {
            let (found, valid) =
                case.read(capabilities, spec.filter(|spec| spec.kind == capabilities.name), stated.is_some());
            findings.extend(found);
            let by_name = service.class().and_then(|class| class.strip_prefix(names::CLASS_PREFIX));
            let by_name = by_name.or(service.annotations().get(names::PROVIDER).map(String::as_str));
            sharers.extend(valid.filter(|spec| spec.instance != Placement::default()).map(|spec| Sharer {
                source,
                namespace: service.namespace().unwrap_or_default(),
                provider_name:
                    provider.map_or_else(|| by_name.unwrap_or_default().to_owned(), |it| it.name_any()),
                provider: provider.map(AsRef::as_ref),
                capabilities,
                pools: service.pool_selector().map(Into::into),
                spec,
            }));
        }
        Some(findings)
    }
}

struct Case<'a> {
    service: &'a Service,
    source: &'a Source,
}

impl Case<'_> {
    /// The API server refuses these. Read as they are, they would pass for some other kind of Service.
    fn refusals(&self) -> Vec<Finding> {
        let flaw = |path: &[&str], typed: Option<String>, allowed: &[&str]| {
            let typed = typed.filter(|typed| !typed.is_empty() && !allowed.contains(&typed.as_str()))?;
            let message = format!("{typed:?} is not allowed; allowed: {}", allowed.join(", "));
            Some(self.source.field_error(&[&["spec"], path].concat(), message))
        };
        let spec = self.service.spec.clone().unwrap_or_default();
        let fields = [
            flaw(&["type"], spec.type_, &["ClusterIP", "NodePort", "LoadBalancer", "ExternalName"]),
            flaw(&["externalTrafficPolicy"], spec.external_traffic_policy, &["Cluster", "Local"]),
        ];
        let in_ports = spec.ports.into_iter().flatten().enumerate().flat_map(|(at, port)| {
            let at = at.to_string();
            let message = format!("{} is not allowed; allowed: 1 to 65535", port.port);
            let number = self.source.field_error(&["spec", "ports", &at, "port"], message);
            let number = Some(number).filter(|_| !(1..=65535).contains(&port.port));
            [number, flaw(&["ports", &at, "protocol"], port.protocol, &["TCP", "UDP", "SCTP"])]
        });
        fields.into_iter().chain(in_ports).flatten().collect()
    }

    /// Those whose annotations the Service has. Of several with one prefix, the pool selector picks one, then
    /// the number of the Service's keys that have an effect there, and then their order.
    fn carried_capabilities(&self) -> Vec<&'static Capabilities> {
        let carries = |capabilities: &&Capabilities| {
            let is_its = |key: &String| {
                let table = &capabilities.table;
                table.suffix(key).is_some()
                    || table.rows_for(key).next().is_some()
                    || table.with_prefix_mended(key).is_some()
            };
            self.service.annotations().keys().any(is_its)
        };
        let fits =
            |capabilities: &Capabilities| capabilities.needs_pool == self.service.pool_selector().is_some();
        let rank = |capabilities: &Capabilities| {
            let has_effect = |key: &&String| capabilities.table.rows_for(key).any(Row::has_effect);
            Reverse((fits(capabilities), self.service.annotations().keys().filter(has_effect).count()))
        };
        let mut ranked: Vec<_> = all_capabilities().filter(carries).collect();
        ranked.sort_by_cached_key(|capabilities| rank(capabilities));
        let mut chosen = Vec::<&'static Capabilities>::new();
        for capabilities in ranked {
            if !chosen.iter().any(|better| better.table.shares_keys_with(&capabilities.table)) {
                chosen.push(capabilities);
            }
        }
        chosen
    }

    fn selector_flaw(&self, all_capabilities: &[&Capabilities]) -> Option<Finding> {
        let needed = self.service.class() == Some(names::POOLS_CLASS)
            || all_capabilities.iter().any(|capabilities| capabilities.needs_pool);
        let flaw = match self.service.pool_selector() {
            Some(text) => text.parse::<Selector>().err()?.to_string(),
            None => needed.then(|| "must be set".to_owned())?,
        };
        Some(self.error(POOL_SELECTOR, flaw))
    }

    /// Unless the provider's type `is_certain`, no key can be called another vendor's.
    fn read(
        &self,
        capabilities: &Capabilities,
        spec: Option<&ProviderSpec>,
        is_certain: bool,
    ) -> (Vec<Finding>, Option<Spec>) {
        let mut service = self.service.clone();
        assign_node_ports(&mut service);
        let mut facts = service_facts(&service);
        let mut findings = Vec::new();
        if capabilities.table.rows.is_empty() {
            let unchecked = facts.annotations.extract_if(.., |key, _| key.contains(PORT_KEY_INFIX));
            let advice = "was not checked, since nothing tells the provider's type; pass --type";
            findings.extend(unchecked.map(|(key, _)| self.error(&key, advice).into_warning()));
        }
        let mut policy = Policy { pool: self.some_pool(), ..Policy::default() };
        if let Some(spec) = spec {
            (policy.defaults, policy.enforce) = (&spec.defaults, &spec.enforce);
        }
        let tables: Vec<_> = all_capabilities().map(|capabilities| capabilities.table).collect();
        let fixed = creation_defaults(&capabilities.table, &tables, policy.defaults, &facts.annotations);
        if is_certain {
            policy.other_vendors = &tables;
            policy.creation_defaults = Some(&fixed);
            policy.spans_clouds = service.class() == Some(names::POOLS_CLASS);
        }
        let reading = read(capabilities, &facts, policy);
        let providers_keys: Vec<_> = spec
            .into_iter()
            .flat_map(|spec| policy_flaws(capabilities, spec))
            .filter_map(|flaw| flaw.key)
            .collect();
        let is_on_pool = |key: &str| capabilities.table.rows_for(key).any(|row| row.from_pool);
        let is_own = |complaint: &Complaint| {
            facts.annotations.contains_key(&complaint.key) || !providers_keys.contains(&complaint.key)
        };
        let errors = reading.errors.into_iter().filter(|error| is_own(error) && !is_on_pool(&error.key));
        findings.extend(errors.map(|error| self.error(&error.key, error.message)));
        let warnings = reading.warnings.into_iter().filter(is_own);
        findings.extend(warnings.map(|warning| self.error(&warning.key, warning.message).into_warning()));
        if reading.spec.instance.id.is_none() && !reading.spec.take_over {
            let idle = capabilities.table.idle_on(&reading.spec.options, &Options::new()).into_iter();
            findings.extend(
                idle.map(|(key, why)| {
                    self.error(&key, format!("on a new instance, it {why}")).into_warning()
                }),
            );
        }
        let is_valid = !findings.iter().any(Finding::is_error);
        (findings, is_valid.then_some(reading.spec))
    }

    /// The pools are not known offline, so this is one that has an instance ID, if any has.
    fn some_pool(&self) -> Option<&str> {
        let ids = PORTABLE.playing(Role::InstanceId).map(|row| PORTABLE.key(row.name));
        let ids = ids.and_then(|key| self.service.annotations().get(&key)).map_or("", String::as_str);
        self.service.pool_selector().map(|_| pairs(ids, '=').next().map_or("", |(pool, _)| pool.trim()))
    }

    fn error(&self, key: &str, message: impl Into<String>) -> Finding {
        let path = match key.strip_prefix("spec.") {
            Some(field) => vec!["spec", field],
            None => [&ANNOTATIONS[..], &[key]].concat(),
        };
        self.source.error(&path, key, message)
    }
}
