//! Turns the requests and their hosts into the planner's input.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fairlead_model::{
    Backend, Binding, CloudResult, Desired, Host, Located, Port, Problem, Quotas, ServerId, Tags,
    WantedBackends, Writes,
};

use super::{
    context::Context,
    request::{Placement, Request},
    requester::{Hosts, PortHosts},
};
use crate::{
    backends::{NodeHealth, WeightedHost},
    policy::policy_problem,
};

pub fn desired(cx: &Context<'_>, bindings: Vec<Binding>, cluster_servers: BTreeSet<ServerId>) -> Desired {
    let (capabilities, provider) = (cx.capabilities(), &cx.provider.spec);
    let limits = provider.quotas();
    Desired {
        capabilities,
        bindings,
        quotas: Quotas {
            used_up: None,
            listeners: limits.listeners_per_instance.map(usize::from),
            backends: limits.backends_per_instance.map(usize::from),
        },
        policy_flaw: policy_problem(capabilities, cx.provider).map(|Problem { reason, message }| {
            reason.because(format!(
                "nothing is added until provider {} is mended: {message}",
                cx.provider_name()
            ))
        }),
        tags: if capabilities.tags { provider.tags.clone() } else { Tags::new() },
        enforced: provider.enforce.clone(),
        cluster_servers,
        is_anothers_instance: cx.requester.is_anothers_instance(),
        token_seed: String::new(),
        part_token_seed: 0,
    }
}

/// The result is read-only, and has no backends yet.
pub fn binding(request: &Request, hosts: &mut Hosts) -> Binding {
    Binding {
        owner: request.owner.clone(),
        instance_tag: request.instance_tag,
        spec: request.spec.clone(),
        goal: request.goal,
        writes: Writes::None,
        access: request.access,
        named: request.named.clone(),
        history: request.history.clone(),
        was_shown: request.was_shown,
        must_fit: request.placement == Placement::Tentative,
        mobility: request.mobility,
        basis: request.basis,
        is_restored: request.adoption.is_a_restore,
        undo: request.undo.clone(),
        refused_successors: request.last_pass.refused_successors.clone(),
        service_ports: request.service_ports.clone(),
        endpoints: hosts.endpoints.take(),
        backends: BTreeMap::new(),
    }
}

/// Asks the cloud what it calls each host.
pub async fn backends(
    cx: &Context<'_>,
    request: &Request,
    mut hosts: Hosts,
) -> CloudResult<BTreeMap<Port, Arc<WantedBackends>>> {
    let mut ports = BTreeMap::new();
    for listener in &request.spec.listeners {
        let Some(port) = hosts.ports.remove(&listener.key()) else { continue };
        let PortHosts { hosts, held_pods, unreachable, may_have_lost_nodes } = port;
        let by_address = cx.capabilities().traits(listener).by_address;
        let mut wanted = WantedBackends { held_pods, ..locate(cx, hosts, by_address).await? };
        wanted.unknown.extend(unreachable);
        if wanted.backends.is_empty() && may_have_lost_nodes {
            wanted.known_nodes = Some(node_servers(cx, by_address).await?);
        }
        ports.insert(listener.key(), Arc::new(wanted));
    }
    Ok(ports)
}

pub async fn node_servers(cx: &Context<'_>, by_address: bool) -> CloudResult<BTreeSet<ServerId>> {
    let located = servers(cx, &cx.requester.nodes(), by_address).await?;
    Ok(located.into_iter().flatten().map(|server| server.id).collect())
}

async fn servers(cx: &Context<'_>, hosts: &[Host], by_address: bool) -> CloudResult<Vec<Located>> {
    if by_address || hosts.is_empty() {
        Ok(hosts.iter().map(Host::by_address).collect())
    } else {
        cx.client.cloud.locate(hosts).await
    }
}

async fn locate(
    cx: &Context<'_>,
    weighted: Vec<WeightedHost>,
    by_address: bool,
) -> CloudResult<WantedBackends> {
    let hosts: Vec<_> = weighted.iter().map(|weighted| weighted.host.clone()).collect();
    let mut wanted = WantedBackends::default();
    for (WeightedHost { host, port, weight, health }, located) in
        weighted.into_iter().zip(servers(cx, &hosts, by_address).await?)
    {
        match (located, host) {
            (Ok(server), _) => {
                let backend = Backend { server, port };
                match health {
                    NodeHealth::Ready => drop(wanted.backends.insert(backend, weight)),
                    NodeHealth::Tolerated => drop(wanted.tolerated.insert(backend, weight)),
                    NodeHealth::Held => drop(wanted.held.insert(backend)),
                    NodeHealth::LastResort => drop(wanted.last_resort.insert(backend)),
                }
            }
            (Err(_), _) if health != NodeHealth::Ready => {}
            (Err(why), Host::Node(node)) => {
                wanted.unknown.push((None, format!("node {} cannot be a backend: {why}", node.name)));
            }
            (Err(why), Host::Pod(pod)) => {
                wanted.unknown.push((Some(pod.ip), format!("pod {} cannot be a backend: {why}", pod.ip)));
            }
        }
    }
    Ok(wanted)
}
