//! What a provider's policy allows, and mistakes in that policy.

use fairlead_api::{Assignment, LoadBalancerProvider, ProviderSpec, ShareGroup, names};
use fairlead_model::{
    Access, Capabilities, Problem, Quotas, Reason, Spec, grant_advice,
    options::{NOT_PER_PORT, PORT_KEY_INFIX, PORTABLE, Part, Role, Table},
    role_value,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};

use crate::cluster::{Labels, unreadable_fields};

/// A mistake in the provider's policy. Until it is mended, what exists is kept up, and nothing is added.
#[derive(Debug)]
pub struct PolicyFlaw {
    /// The field of the provider's spec.
    pub field: &'static str,
    /// The annotation key, in a field that holds annotations.
    pub key: Option<String>,
    pub message: String,
}

impl From<PolicyFlaw> for Problem {
    fn from(PolicyFlaw { field, key, message }: PolicyFlaw) -> Self {
        let key = key.map(|key| format!("{key}: ")).unwrap_or_default();
        Reason::InvalidProvider.because(format!("spec.{field}: {key}{message}"))
    }
}

/// The first mistake in a stored provider. A field that cannot be read may have been a limit or a selector.
pub fn policy_problem(capabilities: &Capabilities, provider: &LoadBalancerProvider) -> Option<Problem> {
    let mut unreadable = unreadable_fields(&provider.metadata).into_iter();
    match unreadable.find(|(field, _)| field.starts_with("spec.")) {
        Some((field, why)) => Some(Reason::InvalidProvider.because(format!("{field}: {why}"))),
        None => policy_flaws(capabilities, &provider.spec).next().map(Problem::from),
    }
}

pub fn policy_flaws(capabilities: &Capabilities, spec: &ProviderSpec) -> impl Iterator<Item = PolicyFlaw> {
    let grants = spec.reuse.iter().flatten().map(|grant| ("reuse", &grant.namespace_selector));
    let groups = spec.share_groups.iter().map(|group| ("shareGroups", &group.namespace_selector));
    let selectors = grants.chain(groups).chain([("namespaceSelector", &spec.namespace_selector)]);
    let in_selectors = selectors.filter_map(|(field, selector)| {
        let message = Selector::try_from(selector.clone()?).err()?.to_string();
        Some(PolicyFlaw { field, key: None, message })
    });
    let (defaults, enforce) = (spec.defaults.iter(), spec.enforce.iter());
    let annotations = defaults.map(|pair| ("defaults", pair)).chain(enforce.map(|pair| ("enforce", pair)));
    in_selectors.chain(annotations.filter_map(|(field, (key, value))| {
        if field == "enforce" && key == names::MOVE && forbids_moves(spec) {
            return None;
        }
        let message = annotation_flaw(&capabilities.table, key, value)?;
        Some(PolicyFlaw { field, key: Some(key.clone()), message })
    }))
}

fn annotation_flaw(table: &Table, key: &str, value: &str) -> Option<String> {
    if key == names::MOVE {
        return Some(
            "belongs on the Service that is to move; in spec.enforce, \"never\" forbids moves".into(),
        );
    }
    let for_port = key.split_once(PORT_KEY_INFIX).map(|(_, name)| table.key(name));
    let key = for_port.clone().unwrap_or_else(|| key.to_owned());
    let rows: Vec<_> = table.rows_for(&key).chain(PORTABLE.rows_for(&key)).collect();
    let Some(first) = rows.first() else {
        let nearest = if PORTABLE.suffix(&key).is_some() { &PORTABLE } else { table }.nearest(&key);
        return Some(format!(
            "is not a known key{}",
            nearest.map(|key| format!("; the nearest is {key}")).unwrap_or_default()
        ));
    };
    if for_port.is_some() && !first.is_for_ports() {
        return Some(NOT_PER_PORT.into());
    }
    let valid = value.trim().is_empty() || rows.iter().any(|row| row.canonical(value).is_some());
    (!valid).then(|| first.refusal(value))
}

pub fn forbids_moves(spec: &ProviderSpec) -> bool {
    spec.enforce.get(names::MOVE).is_some_and(|value| value.trim() == "never")
}

/// Returns the annotation key with which the provider enforces the deletion policy `delete`, if it does.
pub fn enforced_deletion<'a>(table: &Table, spec: &'a ProviderSpec) -> Option<&'a str> {
    enforced(table, spec, Role::DeletionPolicy, "delete")
}

pub fn enforces_privacy(table: &Table, spec: &ProviderSpec) -> bool {
    enforced(table, spec, Role::Exposure, "private").is_some()
}

/// Returns the annotation key with which the provider enforces this value.
fn enforced<'a>(table: &Table, spec: &'a ProviderSpec, role: Role, meaning: &str) -> Option<&'a str> {
    let means_it = |(key, value): &(&String, &String)| {
        let mut rows = table.rows_for(key).chain(PORTABLE.rows_for(key));
        rows.any(|row| row.role() == Some(role) && role_value(row, value).as_deref() == Some(meaning))
    };
    spec.enforce.iter().find(means_it).map(|(key, _)| key.as_str())
}

/// A released instance outlives its Service as a retained one does, and is counted nowhere. So a provider that
/// enforces deletion allows neither.
pub fn forbidden_release(table: &Table, spec: &ProviderSpec) -> Option<Problem> {
    let key = enforced_deletion(table, spec)?;
    Some(Reason::NotPermitted.because(format!(
        "the instance cannot be released, since the provider enforces its deletion with {key}"
    )))
}

/// A missing selector admits every namespace, and a malformed selector admits none.
pub fn admits(selector: Option<&LabelSelector>, namespace: &Labels) -> bool {
    selector.is_none_or(|selector| {
        Selector::try_from(selector.clone()).is_ok_and(|selector| selector.matches(namespace))
    })
}

/// Why the namespace may not use the provider, or a share group that the provider declares.
pub fn prohibition(spec: &ProviderSpec, assignment: &Assignment, namespace: &Labels) -> Option<Problem> {
    let forbid = |what: String| {
        Some(
            Reason::NotPermitted
                .because(format!("provider {} does not let this namespace {what}", assignment.provider)),
        )
    };
    if !admits(spec.namespace_selector.as_ref(), namespace) {
        return forbid("use it: see its namespaceSelector".into());
    }
    if !assignment.spans_namespaces {
        return None;
    }
    let group = assignment.instance.share_group.as_ref()?;
    let mut declared = spec.share_groups.iter().filter(|declared| declared.name == *group);
    if declared.any(|declared| admits(declared.namespace_selector.as_ref(), namespace)) {
        return None;
    }
    forbid(format!("join share group {group}: see its shareGroups"))
}

/// The share group that chooses the binding's instance. In a node pool, a group has only one.
pub fn placing_group<'a>(spec: &'a ProviderSpec, assignment: &Assignment) -> Option<&'a ShareGroup> {
    let group = spec.placing_group(assignment.instance.share_group.as_ref()?)?;
    (assignment.spans_namespaces && assignment.pool.is_none()).then_some(group)
}

/// The quotas by which a share group fills an instance: those that the provider states, or else the documented ones.
pub fn assumed_quotas(capabilities: &Capabilities, spec: &ProviderSpec) -> Quotas {
    let stated = spec.quotas();
    Quotas {
        listeners: stated.listeners_per_instance.or(capabilities.listeners_per_instance).map(usize::from),
        backends: stated.backends_per_instance.or(capabilities.backends_per_instance).map(usize::from),
        ..Quotas::default()
    }
}

/// Stands for an automatic port that has not been picked yet. It is never a listener's.
pub const UNPICKED: u16 = 0;

/// Why the share group would not have given this instance, or these ports. A person's binding may name any.
pub fn forbidden_place(spec: &ProviderSpec, assignment: &Assignment) -> Option<Problem> {
    let group = placing_group(spec, assignment);
    let (ordinal, most) = (assignment.instance.ordinal.0, group.map_or(1, ShareGroup::most_instances));
    if ordinal >= most {
        let message = format!("instance.ordinal is {ordinal}, but the share group's maxInstances is {most}");
        return Some(Reason::NotPermitted.because(message));
    }
    let range = group.and_then(|group| group.port_range().ok().flatten());
    let mut picked = assignment.auto_ports.iter().filter(|it| it.port != UNPICKED);
    let stray = picked.find(|it| !range.is_some_and(|range| range.contains(it.port)))?;
    Some(
        Reason::NotPermitted.because(format!("port {} is not among the share group's autoPorts", stray.port)),
    )
}

/// The access that the provider's `reuse` grants to the existing instance that a binding names or, if it
/// names none, to the address that it requests.
pub fn access(provider: &ProviderSpec, spec: &Spec, namespace: &Labels) -> Access {
    let instance = spec.instance.id.as_ref().map(ToString::to_string);
    let named = instance.or_else(|| spec.requested_address.map(|ip| ip.to_string()));
    named.map_or(Access::Basic, |id| access_to(&id, provider, namespace))
}

fn access_to(id: &str, provider: &ProviderSpec, namespace: &Labels) -> Access {
    let Some(grants) = &provider.reuse else { return Access::Basic };
    let grants = grants.iter().filter(|grant| admits(grant.namespace_selector.as_ref(), namespace));
    let levels = grants.flat_map(|grant| &grant.instance_ids).map(|granted| match granted.as_str() {
        "*" => Access::Granted,
        named if named == id => Access::Named,
        _ => Access::Denied,
    });
    levels.max().unwrap_or(Access::Denied)
}

/// Why the namespace may not have an existing public address that one of the instance's options names.
pub fn ungranted_address(
    table: &Table,
    provider: &ProviderSpec,
    spec: &Spec,
    namespace: &str,
    labels: &Labels,
) -> Option<Problem> {
    table.of(Part::Instance).find_map(|row| {
        let claimed = (row.claimed_addresses)(spec.options.get(row.name)?);
        let id = claimed.into_iter().find(|id| access_to(id, provider, labels) == Access::Denied)?;
        let (key, advice) = (table.key(row.name), grant_advice(namespace, id));
        let message =
            format!("{key}: the provider's reuse list does not grant {id} to this namespace; {advice}");
        Some(Reason::NotPermitted.because(message))
    })
}

/// A warning for a binding that joined a share group before the provider declared it.
pub fn late_declaration(spec: &ProviderSpec, assignment: &Assignment) -> Option<String> {
    let group = assignment.instance.share_group.as_deref()?;
    (spec.declares(Some(group)) && !assignment.spans_namespaces).then(|| {
        format!("share group {group} was declared after this joined it, so this stays on its namespace's own instance")
    })
}
