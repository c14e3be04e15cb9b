//! What spans several annotations.

use std::net::Ipv4Addr;

use fairlead_model::{
    AclKind, Exposure, ListenerTraits, Options, Protocol, Rules,
    options::{Mutability, Part, Role, Row},
};

use crate::{
    options::{
        ACL_STATUS, ACL_TYPE, CHECK, CHECK_DOMAIN, CHECK_INTERVAL, CHECK_TIMEOUT, EIP_BANDWIDTH, EIP_BILLING,
        EIP_FIELDS, ENI_ADDRESS, ENI_COUNT, MASTER_ZONE, PROXY_PROTOCOL, SLAVE_ZONE, TABLE, UDP_EXPECT,
        UDP_REQUEST,
    },
    owner_tags,
};

pub fn check(rules: &mut Rules<'_>) {
    drop_what_does_not_apply(rules);
    eip_bandwidth(rules);
    zones(rules);
    private_addresses(rules);
    tags(rules);
    weight(rules);
    health_checks(rules);
    access_control(rules);
}

pub fn listener_traits(_: Protocol, options: &Options) -> ListenerTraits {
    ListenerTraits {
        health_checked: is(options, CHECK, "on"),
        proxy_protocol: is(options, PROXY_PROTOCOL, "standard"),
        own_acl: is(options, ACL_STATUS, "on")
            .then(|| if is(options, ACL_TYPE, "white") { AclKind::AllowList } else { AclKind::BlockList }),
        ..ListenerTraits::PLAIN
    }
}

pub fn is(options: &Options, name: &str, value: &str) -> bool {
    options.get(name).is_some_and(|actual| actual == value)
}

fn number(options: &Options, name: &str) -> Option<i64> {
    options.get(name)?.parse().ok()
}

fn reuses(rules: &Rules<'_>) -> bool {
    let instance = &rules.spec().instance;
    instance.id.is_some() && !instance.inherited
}

/// VKE writes its defaults back onto Services, where they apply and where they do not.
fn drop_what_does_not_apply(rules: &mut Rules<'_>) {
    if rules.spec().exposure == Some(Exposure::Private) {
        ignore(rules, |row| row.field.starts_with(EIP_FIELDS), "on a private instance");
    }
    if reuses(rules) {
        ignore(rules, |row| row.mutability == Mutability::Immutable, "on an existing instance");
    }
}

fn ignore(rules: &mut Rules<'_>, which: fn(&Row) -> bool, place: &str) {
    for row in TABLE.of(Part::Instance).filter(|row| which(row)) {
        if rules.spec_mut().options.remove(row.name).is_some() {
            rules.warn(row.name, format!("has no effect {place}"));
        }
    }
}

fn eip_bandwidth(rules: &mut Rules<'_>) {
    const MOST_BY_TRAFFIC: i64 = 200;
    let options = &rules.spec().options;
    if let Some(mbps) = number(options, EIP_BANDWIDTH).filter(|mbps| *mbps > MOST_BY_TRAFFIC)
        && !is(options, EIP_BILLING, "2")
    {
        let allowed = format!("1 to {MOST_BY_TRAFFIC}, unless {} is 2", TABLE.key(EIP_BILLING));
        rules.refuse(EIP_BANDWIDTH, format!("\"{mbps}\" is not allowed; allowed: {allowed}"));
    }
}

fn zones(rules: &mut Rules<'_>) {
    let options = &rules.spec().options;
    if let Some(slave) = options.get(SLAVE_ZONE)
        && options.get(MASTER_ZONE).is_none_or(|master| master == slave)
    {
        let message = format!("{slave:?} needs another zone in {}", TABLE.key(MASTER_ZONE));
        rules.refuse(SLAVE_ZONE, message);
    }
}

fn private_addresses(rules: &mut Rules<'_>) {
    let spec = rules.spec();
    let (address, count) = (spec.options.get(ENI_ADDRESS), spec.options.get(ENI_COUNT));
    let (name, message) = match (address, count) {
        (Some(address), _) if address.parse::<Ipv4Addr>().is_err() => {
            (ENI_ADDRESS, format!("{address:?} is not allowed; allowed: an IPv4 address"))
        }
        (Some(_), Some(count)) => {
            (ENI_COUNT, format!("{count:?} cannot be combined with {}", TABLE.key(ENI_ADDRESS)))
        }
        (None, Some(count)) if spec.exposure != Some(Exposure::Private) => {
            (ENI_COUNT, format!("{count:?} needs {} to be PRIVATE", TABLE.key("address-type")))
        }
        _ => return,
    };
    rules.refuse(name, message);
}

fn tags(rules: &mut Rules<'_>) {
    let Some((_, key)) = rules.role(Role::Tags) else { return };
    let tags = &rules.spec().tags;
    let flaw = if reuses(rules) {
        Some("cannot tag an existing instance".to_owned())
    } else if tags.len() > owner_tags::MAX_OTHER_TAGS {
        Some(format!("has {} tags; allowed: {}", tags.len(), owner_tags::MAX_OTHER_TAGS))
    } else {
        owner_tags::flaw_in(tags)
    };
    if let Some(flaw) = flaw {
        rules.refuse(key, flaw);
    }
}

fn weight(rules: &mut Rules<'_>) {
    if let (Some((_, key)), None) = (rules.role(Role::Weight), rules.role(Role::JoinGroups)) {
        rules.spec_mut().backends.weights.each = None;
        rules.warn(key, format!("has no effect without {}", TABLE.key("server-group-id")));
    }
}

fn health_checks(rules: &mut Rules<'_>) {
    let mut flaws = Vec::new();
    for listener in &mut rules.spec_mut().listeners {
        let in_force = TABLE.with_defaults(Part::Listener(listener.protocol), &listener.options);
        let options = &mut listener.options;
        if let Some((interval, timeout)) =
            number(&in_force, CHECK_INTERVAL).zip(number(&in_force, CHECK_TIMEOUT))
            && timeout > interval
        {
            if options.contains_key(CHECK_TIMEOUT) {
                let allowed = format!("at most {}, which is {interval}", TABLE.key(CHECK_INTERVAL));
                flaws.push((CHECK_TIMEOUT, format!("\"{timeout}\" is not allowed; allowed: {allowed}")));
            } else {
                options.insert(CHECK_TIMEOUT.to_owned(), interval.to_string());
            }
        }
        for (one, other) in [(UDP_REQUEST, UDP_EXPECT), (UDP_EXPECT, UDP_REQUEST)] {
            if let (Some(value), None) = (options.get(one), options.get(other)) {
                flaws.push((one, format!("{value:?} needs {} too", TABLE.key(other))));
            }
        }
        if let Some(domain) = options.get(CHECK_DOMAIN).filter(|domain| !domain.contains('.')) {
            flaws.push((CHECK_DOMAIN, format!("{domain:?} is not allowed; allowed: a host name with a dot")));
        }
    }
    for (name, message) in flaws {
        rules.refuse(name, message);
    }
}

/// A listener has one ACL setting: the user's, or the one that enforces the source ranges.
fn access_control(rules: &mut Rules<'_>) {
    let spec = rules.spec_mut();
    if !spec.source_ranges.is_empty() {
        rules.own_acls_beside_source_ranges(ACL_STATUS, listener_traits);
    }
}
