//! What must hold between options.

use fairlead_model::{
    AclKind, BackendMode, Exposure, IpFamily, ListenerTraits, Options, Protocol, Rules, options::Role,
};

use super::options::{
    ACL_STATUS, ACL_TYPE, BANDWIDTH, CHARGE_TYPE, CHECK_FLAG, CHECK_SWITCH, INSTANCE_CHARGE_TYPE, IP,
    IP_VERSION, NETWORK_TYPE, PROXY_PROTOCOL, TABLE, VSWITCH,
};
use crate::ack;
pub use crate::ack::is;

pub fn listener_traits(protocol: Protocol, options: &Options) -> ListenerTraits {
    let check = if protocol.is_l7() { CHECK_FLAG } else { CHECK_SWITCH };
    ListenerTraits {
        health_checked: is(options, check, "on"),
        proxy_protocol: is(options, PROXY_PROTOCOL, "on"),
        own_acl: is(options, ACL_STATUS, "on")
            .then(|| if is(options, ACL_TYPE, "white") { AclKind::AllowList } else { AclKind::BlockList }),
        ..ListenerTraits::PLAIN
    }
}

pub fn check(rules: &mut Rules<'_>) {
    network(rules);
    billing(rules);
    ack::check(rules);
    backends(rules);
    source_ranges(rules);
}

fn drop_option(rules: &mut Rules<'_>, name: &str, why: &str) {
    if rules.spec_mut().options.remove(name).is_some() {
        rules.warn(name, format!("has no effect {why}"));
    }
}

fn network(rules: &mut Rules<'_>) {
    let spec = rules.spec();
    // An existing instance is whatever it is, unless the Service says.
    let exposure = spec.exposure.or(spec.instance.id.is_none().then_some(Exposure::Public));
    let placeless = match exposure {
        Some(Exposure::Public) => Some("on an internet instance"),
        _ => is(&spec.options, NETWORK_TYPE, "classic").then_some("in the classic network"),
    };
    if exposure == Some(Exposure::Private) && is(&spec.options, IP_VERSION, "ipv6") {
        rules.refuse(IP_VERSION, "\"ipv6\" is not allowed for an intranet instance; allowed: ipv4");
    }
    if let Some(place) = placeless {
        if let Some(ip) = rules.spec().options.get(IP) {
            rules
                .refuse(IP, format!("{ip:?} cannot be asked for {place}; allowed: an intranet one in a VPC"));
        }
        drop_option(rules, VSWITCH, place);
    }
}

fn billing(rules: &mut Rules<'_>) {
    let spec = rules.spec();
    if spec.exposure == Some(Exposure::Private) {
        drop_option(rules, CHARGE_TYPE, "on an intranet instance");
        drop_option(rules, BANDWIDTH, "on an intranet instance");
    } else if is(&spec.options, CHARGE_TYPE, "paybybandwidth")
        && is(&spec.options, INSTANCE_CHARGE_TYPE, "PayByCLCU")
    {
        rules.refuse(CHARGE_TYPE, needs_pay_by_spec());
    }
}

pub fn needs_pay_by_spec() -> String {
    format!("\"paybybandwidth\" needs {} to be PayBySpec", TABLE.key(INSTANCE_CHARGE_TYPE))
}

fn backends(rules: &mut Rules<'_>) {
    let spec = rules.spec();
    let nodes = spec.backends.mode == BackendMode::Nodes;

    if let Some(("ipv6", key)) = rules.role(Role::BackendFamily)
        && (nodes || !is(&spec.options, IP_VERSION, "ipv6"))
    {
        rules.refuse(key, format!("\"ipv6\" needs pod backends, and {} to be ipv6", TABLE.key(IP_VERSION)));
    }
}

/// A listener has one kind of ACL, of its instance's IP version.
fn source_ranges(rules: &mut Rules<'_>) {
    const KEY: &str = "spec.loadBalancerSourceRanges";
    let mut ranges = std::mem::take(&mut rules.spec_mut().source_ranges);
    if ranges.is_empty() {
        return;
    }
    rules.own_acls_beside_source_ranges(ACL_STATUS, listener_traits);
    let spec = rules.spec();
    let family = if is(&spec.options, IP_VERSION, "ipv6") { IpFamily::IPv6 } else { IpFamily::IPv4 };
    let family_is_a_guess = spec.instance.id.is_some() && !spec.options.contains_key(IP_VERSION);
    let ambiguous = family_is_a_guess && ranges.iter().any(|range| range.addr().is_ipv6());
    ranges.retain(|range| IpFamily::of(range.addr()) == family);
    if ambiguous {
        rules.refuse(
            IP_VERSION,
            format!("must be set for an existing instance, since {KEY} has an IPv6 range"),
        );
    } else if ranges.is_empty() {
        rules.refuse(IP_VERSION, format!("the address is {family:?}, but {KEY} has no {family:?} range"));
    }
    // A Service that is invalid for one of those reasons is narrowed all the same.
    if ranges.is_empty() {
        ranges.push(family.nobody());
    }
    if ranges.iter().all(|range| range.prefix_len() > 0) {
        rules.spec_mut().source_ranges = ranges;
    }
}
