//! What must hold between the options that SLB and NLB share.

use fairlead_model::{
    BackendMode, Options, Rules, Tags,
    options::{Role, items},
};

use super::{
    options::{NAME, PREFIXES},
    tags,
};

pub fn is(options: &Options, name: &str, value: &str) -> bool {
    options.get(name).is_some_and(|actual| actual == value)
}

pub fn check(rules: &mut Rules<'_>) {
    name(rules);
    tags(rules);
    weights(rules);
}

/// A take-over finds old, untagged instances by name, so a guest must not plant such a name.
fn name(rules: &mut Rules<'_>) {
    let spec = rules.spec();
    let planted = spec.options.get(NAME).filter(|name| tags::is_vendor_name(name));
    if let Some(name) = planted.filter(|_| spec.instance.id.is_some()) {
        let message =
            format!("{name:?} would tag an existing instance as made for a Service; use another name");
        rules.refuse(NAME, message);
    }
}

/// Unlike the core's form, this one allows a key with no `=`.
fn tags(rules: &mut Rules<'_>) {
    let Some((list, annotation)) = rules.role(Role::Tags) else { return };
    let mut tags = Tags::new();
    for item in items(list) {
        let (key, value) = item.split_once('=').unwrap_or((item, ""));
        let (key, value) = (key.trim(), value.trim());
        if let Some(flaw) = tags::tag_flaw(key, value) {
            rules.refuse(annotation, format!("{item:?} is not allowed: {flaw}"));
        } else if tags.insert(key.to_owned(), value.to_owned()).is_some_and(|earlier| earlier != value) {
            rules.refuse(annotation, format!("{key:?} has two values; allowed: each key once"));
        }
    }
    rules.spec_mut().tags = tags;
}

fn weights(rules: &mut Rules<'_>) {
    let spec = rules.spec();
    let counts_pods = spec.backends.mode == BackendMode::Nodes && spec.backends.local;
    let joins = spec.listeners.iter().any(|listener| listener.join_group.is_some());
    if let Some((_, key)) = rules.role(Role::TotalWeight).filter(|_| !joins) {
        rules.spec_mut().backends.weights.total = None;
        rules.warn(key, format!("has no effect without {}vgroup-port", PREFIXES[0]));
    }
    if let Some((_, key)) = rules.role(Role::Weight).filter(|_| counts_pods) {
        rules.spec_mut().backends.weights.each = None;
        rules.warn(key, "has no effect under externalTrafficPolicy Local, where pods are counted");
    }
}
