//! What spans several options.

use fairlead_model::{
    BackendMode, DeletionPolicy, Exposure, Rules,
    options::{Part, Role},
};

use crate::options::{BACKEND_LABEL, BILLING_METHOD, EXIST_ID, MAX_NODES, PAYMENT_TIMING, PREPAID, TABLE};

pub fn check(rules: &mut Rules<'_>) {
    if rules.role(Role::InstanceId).is_some_and(|(_, key)| key == TABLE.key(EXIST_ID)) {
        rules.spec_mut().deletion_policy = DeletionPolicy::Retain;
    }
    node_choice(rules);
    eip(rules);
}

fn node_choice(rules: &mut Rules<'_>) {
    const FOR_NODES: &str = "has no effect, since traffic goes straight to pods";
    let backends = &mut rules.spec_mut().backends;
    let pods = backends.mode == BackendMode::Pods;
    let idle_limit = backends.max_nodes.take_if(|_| pods).is_some();
    if (pods || backends.local) && !backends.node_labels.is_empty() {
        backends.node_labels.clear();
        rules.warn(
            BACKEND_LABEL,
            if pods { FOR_NODES } else { "has no effect with externalTrafficPolicy Local" },
        );
    }
    if idle_limit {
        rules.warn(MAX_NODES, FOR_NODES);
    }
}

fn eip(rules: &mut Rules<'_>) {
    let spec = rules.spec();
    let (private, requested) = (spec.exposure == Some(Exposure::Private), spec.requested_address.is_some());
    let prepaid = spec.options.get(PAYMENT_TIMING).is_some_and(|timing| timing == PREPAID);
    let set: Vec<_> =
        TABLE.of(Part::Address).map(|row| row.name).filter(|name| spec.options.contains_key(*name)).collect();
    if prepaid && set.contains(&BILLING_METHOD) {
        rules
            .refuse(BILLING_METHOD, format!("cannot be set when {} is {PREPAID}", TABLE.key(PAYMENT_TIMING)));
    }
    if let Some((_, key)) = rules.role(Role::Exposure).filter(|_| private && requested) {
        rules.refuse(key, "asks for a private address, but spec.loadBalancerIP names an EIP");
    }
    for name in set.into_iter().filter(|_| private || requested) {
        rules.warn(name, "has no effect, since no EIP is created for this Service");
    }
}
