//! A binding's addresses, as the entries of a Service's status.

use std::net::IpAddr;

use fairlead_api::{
    BindingStatus, LoadBalancerBinding, Phase,
    names::{READY, SERVING},
};
use fairlead_model::{IpMode, ListenerSpec, Protocol, Reason, Spec};
use k8s_openapi::api::core::v1::{LoadBalancerIngress, PortStatus};

use crate::conditions;

/// Returns `None` if the binding cannot tell, so that the addresses in the status stay as they are.
pub fn ingress_of(binding: &LoadBalancerBinding) -> Option<Vec<LoadBalancerIngress>> {
    let status = binding.own_status()?;
    // A recovered binding's first status is a guess, until a pass has read the cloud.
    if binding.is_being_recovered()
        && conditions::find(&status.conditions, SERVING).is_none_or(|it| it.status != "True")
    {
        return None;
    }
    // A pass that began before the binding was given up may still report an address, which will not be retained.
    let is_never_shown = binding.spec.projection.as_ref().is_some_and(|it| it.never_shown)
        || binding.assignment().is_given_up();
    let ready = conditions::find(&status.conditions, READY).and_then(|it| Reason::named(&it.reason));
    let is_refused = ready.is_some_and(Reason::keeps_a_newcomer_out);
    match status.phase? {
        Phase::Deleting | Phase::Deleted => Some(Vec::new()),
        Phase::Bound if is_never_shown => Some(Vec::new()),
        Phase::Bound if status.instance_id.is_some() => Some(entries(status, &status.applied.as_ref()?.spec)),
        // A pool whose binding and PoolService were both lost may have left its address in the Service's status.
        Phase::Unbound
            if binding.spec.pool.is_some() && is_refused && !binding.spec.load_balancer.take_over =>
        {
            Some(Vec::new())
        }
        // An address that another controller published is not ours to take away.
        Phase::Unbound | Phase::Adoptable | Phase::Bound | Phase::Released => None,
    }
}

/// An API server without `ipMode` drops the field, so a missing value is no difference.
pub fn is_the_same_ingress(new: &[LoadBalancerIngress], old: &[LoadBalancerIngress]) -> bool {
    let is_same = |(new, old): (&LoadBalancerIngress, &LoadBalancerIngress)| {
        (&new.ip, &new.hostname, &new.ports) == (&old.ip, &old.hostname, &old.ports)
            && (old.ip_mode.is_none() || new.ip_mode == old.ip_mode)
    };
    new.len() == old.len() && new.iter().zip(old).all(is_same)
}

fn entries(status: &BindingStatus, spec: &Spec) -> Vec<LoadBalancerIngress> {
    let publish = &spec.publish;
    let port = |listener: &ListenerSpec| PortStatus {
        port: listener.port.into(),
        protocol: if listener.protocol == Protocol::Udp { "UDP" } else { "TCP" }.into(),
        error: None,
    };
    let is_open = |it: &&ListenerSpec| {
        status.open_ports.as_ref().is_none_or(|open| open.contains(&it.key().to_string()))
    };
    let ports =
        publish.auto_ports.then(|| spec.listeners.iter().filter(is_open).map(port).collect::<Vec<_>>());
    if !status.has_an_open_address() {
        return Vec::new();
    }
    let annotated = if status.addresses.is_empty() { None } else { publish.hostname.as_ref() };
    if let Some(hostname) = annotated.or(status.hostname.as_ref()) {
        return vec![LoadBalancerIngress {
            hostname: Some(hostname.clone()),
            ports,
            ..LoadBalancerIngress::default()
        }];
    }
    let mode = if publish.ip_mode == IpMode::Proxy { "Proxy" } else { "VIP" };
    let entry = |ip: &IpAddr| LoadBalancerIngress {
        ip: Some(ip.to_string()),
        ip_mode: Some(mode.into()),
        ports: ports.clone(),
        ..LoadBalancerIngress::default()
    };
    status.addresses.iter().map(entry).collect()
}
