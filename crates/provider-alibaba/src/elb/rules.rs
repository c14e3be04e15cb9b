//! What must hold between options.

use fairlead_model::{
    Exposure, ListenerSpec, Protocol, Rules,
    options::{Part, Role, items},
};

use super::options::{CHECK_INTERVAL, CHECK_TIMEOUT, PERSISTENCE, SCHEDULER, TABLE, VSWITCH};

const RESERVED_UDP_PORTS: [u16; 3] = [250, 4789, 4790];

pub fn check(rules: &mut Rules<'_>) {
    vswitch(rules);
    eip(rules);
    ports(rules);
    balancing(rules);
    check_timeout(rules);
}

/// A user's instance may be in any vSwitch of the pool's network.
fn vswitch(rules: &mut Rules<'_>) {
    let spec = rules.spec_mut();
    let list = spec.options.remove(VSWITCH).filter(|_| spec.instance.id.is_none());
    let first = list.as_deref().and_then(|list| items(list).next());
    spec.options.extend(first.map(|id| (VSWITCH.to_owned(), id.to_owned())));
}

fn eip(rules: &mut Rules<'_>) {
    let why = if rules.spec().instance.id.is_some() {
        "on an existing instance, whose EIP is yours to manage"
    } else if rules.spec().exposure == Some(Exposure::Private) {
        "on an intranet instance"
    } else {
        return;
    };
    for row in TABLE.of(Part::Address) {
        if rules.spec_mut().options.remove(row.name).is_some() {
            rules.warn(row.name, format!("has no effect {why}"));
        }
    }
}

fn ports(rules: &mut Rules<'_>) {
    let udp = rules.spec().listeners.iter().filter(|listener| listener.protocol == Protocol::Udp);
    if let Some(port) = udp.map(|listener| listener.port).find(|port| RESERVED_UDP_PORTS.contains(port)) {
        rules.unsupported("spec.ports", format!("an ELB cannot listen on UDP port {port}"));
    }
}

/// An option's value on a listener, or its default.
fn value(listener: &ListenerSpec, name: &str) -> Option<String> {
    TABLE.with_defaults(Part::Listener(listener.protocol), &listener.options).remove(name)
}

fn balancing(rules: &mut Rules<'_>) {
    let spec = rules.spec();
    let any_but = |name, plain| {
        spec.listeners.iter().any(|listener| value(listener, name).is_some_and(|value| value != plain))
    };
    let (weighs, persists) = (any_but(SCHEDULER, "rr"), any_but(PERSISTENCE, "0"));
    if persists && !spec.backends.local {
        rules.warn(PERSISTENCE, "keeps a client on one node, but under policy Cluster not on one pod");
    }
    if let Some((_, key)) = rules.role(Role::NodeWeights).filter(|_| !weighs) {
        rules.warn(key, format!("only a weight of 0 has an effect while {} is rr", TABLE.key(SCHEDULER)));
    }
}

/// The cloud raises a timeout to the interval. Asking for the same keeps the two from differing.
fn check_timeout(rules: &mut Rules<'_>) {
    let seconds = |text: &str| text.parse::<u16>().ok();
    let mut raised = None;
    for listener in &mut rules.spec_mut().listeners {
        let interval = value(listener, CHECK_INTERVAL).unwrap_or_default();
        if let Some(timeout) = listener.options.get_mut(CHECK_TIMEOUT)
            && seconds(timeout) < seconds(&interval)
        {
            timeout.clone_from(&interval);
            raised = Some(interval);
        }
    }
    if let Some(interval) = raised {
        rules.warn(CHECK_TIMEOUT, format!("is below the interval, so {interval} is used"));
    }
}
