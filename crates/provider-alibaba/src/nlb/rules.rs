//! What must hold between options.

use fairlead_model::{
    BackendMode, Exposure, ListenerSpec, ListenerTraits, Options, Protocol, Rules,
    options::{Part, Role},
};

use super::{
    options::{
        ACL_SWITCH, CHECK_FLAG, CHECK_INTERVAL, CHECK_PORT, CHECK_TIMEOUT, CHECK_TYPE, GROUP_TYPE,
        IP_VERSION, IPV6_EXPOSURE, NO_ACLS, PACKAGE, PROXY_PROTOCOL, SECURITY_GROUPS, TABLE,
    },
    zones,
};
use crate::ack::{self, is};

pub fn listener_traits(_: Protocol, options: &Options) -> ListenerTraits {
    ListenerTraits {
        health_checked: is(options, CHECK_FLAG, "on"),
        proxy_protocol: is(options, PROXY_PROTOCOL, "on"),
        by_address: is(options, GROUP_TYPE, "Ip"),
        ..ListenerTraits::PLAIN
    }
}

pub fn check(rules: &mut Rules<'_>) {
    ack::check(rules);
    no_acls(rules);
    distinct_zones(rules);
    privacy(rules);
    families(rules);
    health_checks(rules);
    let spec = rules.spec();
    if spec.options.contains_key(SECURITY_GROUPS) && !spec.source_ranges.is_empty() {
        rules.warn(
            SECURITY_GROUPS,
            "their rules that accept at priority 1 admit clients outside spec.loadBalancerSourceRanges",
        );
    }
}

/// Alibaba's controller ignores the key, so a manifest that was written for SLB would lose its protection unnoticed.
fn no_acls(rules: &mut Rules<'_>) {
    let listeners = rules.spec_mut().listeners.iter_mut();
    let switches: Vec<_> = listeners.filter_map(|listener| listener.options.remove(ACL_SWITCH)).collect();
    if switches.iter().any(|switch| switch == "on") {
        rules.refuse(ACL_SWITCH, format!("\"on\" is not allowed: {NO_ACLS}; allowed: off"));
    }
}

fn distinct_zones(rules: &mut Rules<'_>) {
    let text = rules.spec().options.get(zones::OPTION).cloned().unwrap_or_default();
    let zones: Vec<_> = zones::parse(&text).map(|[zone, ..]| zone).collect();
    if let Some([zone, _]) = zones.windows(2).find(|pair| pair[0] == pair[1]) {
        rules.refuse(zones::OPTION, format!("{zone:?} is listed twice; allowed: each zone once"));
    }
}

/// No other option may put a private instance on the internet, not least where the provider enforces privacy.
fn privacy(rules: &mut Rules<'_>) {
    if rules.spec().exposure != Some(Exposure::Private) {
        return;
    }
    let options = rules.spec().options.clone();
    if is(&options, IPV6_EXPOSURE, "internet") {
        rules
            .refuse(IPV6_EXPOSURE, "\"internet\" is not allowed for an intranet instance; allowed: intranet");
    }
    if let Some(eip) = options.get(zones::OPTION).and_then(|text| zones::eips(text).pop()) {
        rules.refuse(
            zones::OPTION,
            format!("{eip:?} is not allowed for an intranet instance; allowed: no EIP"),
        );
    }
    if rules.spec_mut().options.remove(PACKAGE).is_some() {
        rules.warn(PACKAGE, "has no effect on an intranet instance");
    }
}

fn families(rules: &mut Rules<'_>) {
    let spec = rules.spec();
    let (is_dual_stack, has_pods) =
        (is(&spec.options, IP_VERSION, "DualStack"), spec.backends.mode == BackendMode::Pods);
    if is_dual_stack {
        rules.note_dual_stack();
    }
    if let Some(("ipv6" | "dual", key)) =
        rules.role(Role::BackendFamily).filter(|_| !(is_dual_stack && has_pods))
    {
        rules.refuse(
            key,
            format!("IPv6 backends must be pods, and need {} to be DualStack", TABLE.key(IP_VERSION)),
        );
    }
}

fn health_checks(rules: &mut Rules<'_>) {
    let mut flaws = Vec::new();
    for listener in &mut rules.spec_mut().listeners {
        flaws.extend(check_port_of_a_range(listener));
        let options = TABLE.with_defaults(Part::Group(listener.protocol), &listener.options);
        let seconds = |name| options.get(name).and_then(|value| value.parse::<u16>().ok());
        if let Some((interval, timeout)) = seconds(CHECK_INTERVAL).zip(seconds(CHECK_TIMEOUT)) {
            let allowed = if is(&options, CHECK_TYPE, "UDP") { timeout..=300 } else { 1..=50 };
            if !allowed.contains(&interval) {
                let (kind, least, most) = (&options[CHECK_TYPE], allowed.start(), allowed.end());
                flaws.push((
                    CHECK_INTERVAL,
                    format!(
                        "\"{interval}\" is not allowed for this {kind} check; allowed: {least} to {most}"
                    ),
                ));
            }
        }
    }
    for (name, flaw) in flaws {
        rules.refuse(name, flaw);
    }
}

/// The backends of a range have no port of their own to check, so the check goes to the target port.
fn check_port_of_a_range(listener: &mut ListenerSpec) -> Option<(&'static str, String)> {
    let has_a_port = listener.options.get(CHECK_PORT).is_some_and(|port| port != "0");
    if listener.port_range.is_none() || has_a_port || is(&listener.options, CHECK_FLAG, "off") {
        return None;
    }
    if listener.target_port.parse::<u16>().is_err() {
        let message = format!(
            "must be set for the range {}, since its targetPort is a name; allowed: 1 to 65535",
            listener.key()
        );
        return Some((CHECK_PORT, message));
    }
    listener.options.insert(CHECK_PORT.into(), listener.target_port.clone());
    None
}
