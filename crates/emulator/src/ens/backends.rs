//! The actions on an ELB's one backend list.

use std::net::IpAddr;

use serde::Serialize;
use serde_json::{Value, json};

use super::state::Member;
use super::{Ens, errors};
use crate::kit::{Action, Context, Params, Reply, Result, Rule};
use crate::{Quota, Switch};

const PARAMS: &str = "LoadBalancerId BackendServers";

pub(super) const ACTIONS: &[Action<Ens>] = &[
    Action::write("AddBackendServers", PARAMS, |ens, params, cx| run_batch(ens, add, params, cx)),
    Action::write("SetBackendServers", PARAMS, |ens, params, cx| run_batch(ens, reweigh, params, cx)),
    Action::write("RemoveBackendServers", PARAMS, |ens, params, cx| run_batch(ens, remove, params, cx)),
];

/// An item of `BackendServers`.
struct Entry<'a> {
    params: &'a Params,
    server_id: &'a str,
    kind: Option<&'a str>,
    ip: Option<IpAddr>,
    port: Option<u16>,
    weight: Option<u32>,
}

impl<'a> Entry<'a> {
    fn read(params: &'a Params) -> Result<Self> {
        Ok(Self {
            params,
            server_id: params.required("ServerId")?,
            kind: params.checked("Type", Rule::OneOf(&["ens", "eni"]))?,
            ip: params.parsed("Ip", "an IP address")?,
            // Alibaba's own controller sends port 0.
            port: params.number("Port", 0..=u16::MAX)?,
            weight: params.number("Weight", 0..=100)?,
        })
    }

    /// Only what the entry gives is compared.
    fn names(&self, member: &Member) -> bool {
        self.server_id == member.server_id
            && self.kind.is_none_or(|kind| kind == member.kind)
            && self.ip.is_none_or(|ip| ip == member.ip)
            && self.port.is_none_or(|port| port == member.port)
    }

    /// The address of the running server, or of the interface, that the entry names.
    fn address_in(&self, network: &str, cx: &Context) -> Result<IpAddr> {
        let fits = |id: &str, vpc: &str, ip| {
            id == self.server_id && vpc == network && self.ip.is_none_or(|given| given == ip)
        };
        let address = if self.kind == Some("eni") {
            cx.inventory.pod_enis.iter().find(|eni| fits(&eni.id, &eni.vpc, eni.ip)).map(|eni| eni.ip)
        } else {
            let server = cx.inventory.servers.iter().find(|server| fits(&server.id, &server.vpc, server.ip));
            if server.is_some_and(|server| !server.running) {
                let message = format!("The server {} is not running.", self.server_id);
                return Err(errors::refused("IncorrectInstanceStatus", message));
            }
            server.map(|server| server.ip)
        };
        address.ok_or_else(|| self.invalid("in the load balancer's network, at the address given"))
    }

    fn invalid(&self, expected: &str) -> crate::ApiError {
        self.params.invalid("ServerId", format!("{expected}, which {} is not", self.server_id))
    }
}

/// The backend list while a batch is applied to it.
struct Draft<'a> {
    network: &'a str,
    members: Vec<Member>,
}

/// Applies one entry, and returns the member that it changed, if any.
type Edit = fn(&mut Draft, &Entry, &Context) -> Result<Option<Member>>;

fn run_batch(ens: &mut Ens, edit: Edit, params: &Params, cx: &mut Context) -> Reply {
    let fields = ["ServerId", "Type", "Ip", "Port", "Weight"];
    let most = cx.members_per_call(if cx.is_on(Switch::ElbSmallBatches) { 19 } else { 20 });
    let items = params.json_objects("BackendServers", most, &fields)?;
    let entries =
        params.non_empty("BackendServers", items.iter().map(Entry::read).collect::<Result<_>>()?)?;
    ens.change_elb(params, cx, |elb, cx| {
        let mut draft = Draft { network: elb.attributes.text("NetworkId"), members: elb.members.clone() };
        let (mut changed, mut failure) = (Vec::new(), None);
        for entry in &entries {
            match edit(&mut draft, entry, cx) {
                Ok(member) => changed.extend(member),
                Err(error) if cx.is_on(Switch::ElbPartialBatches) => failure = failure.or(Some(error)),
                Err(error) => return Err(error),
            }
        }
        elb.members = draft.members;
        if let Some(error) = failure {
            if !changed.is_empty() {
                cx.changed(&elb.id);
            }
            return Err(error);
        }
        let listed = if cx.is_on(Switch::ElbRepliesListTheBatch) { &changed } else { &elb.members };
        let listed: Vec<_> = listed.iter().map(|member| to_json(member, member.port)).collect();
        Ok(json!({"BackendServers": {"BackendServer": listed}}))
    })
}

fn add(draft: &mut Draft, entry: &Entry, cx: &Context) -> Result<Option<Member>> {
    let ip = entry.address_in(draft.network, cx)?;
    if draft.members.iter().any(|member| member.server_id == entry.server_id && member.ip == ip) {
        return redundant(entry, "a backend already", cx);
    }
    errors::check_quota(Quota::BackendsPerInstance, draft.members.len() + 1, cx)?;
    let member = Member {
        server_id: entry.server_id.to_owned(),
        kind: entry.kind.unwrap_or("ens").to_owned(),
        ip,
        port: entry.port.unwrap_or(0),
        weight: entry.weight.unwrap_or(100),
    };
    draft.members.push(member.clone());
    Ok(Some(member))
}

fn reweigh(draft: &mut Draft, entry: &Entry, _: &Context) -> Result<Option<Member>> {
    let weight = entry.weight.ok_or_else(|| entry.params.missing("Weight"))?;
    let member = draft.members.iter_mut().find(|member| entry.names(member));
    let member = member.ok_or_else(|| entry.invalid("a backend of the load balancer"))?;
    member.weight = weight;
    Ok(Some(member.clone()))
}

fn remove(draft: &mut Draft, entry: &Entry, cx: &Context) -> Result<Option<Member>> {
    if cx.is_on(Switch::ElbRemovalNeedsWeight) {
        entry.params.required("Weight")?;
    }
    match draft.members.iter().position(|member| entry.names(member)) {
        Some(index) => Ok(Some(draft.members.remove(index))),
        None => redundant(entry, "not a backend", cx),
    }
}

fn redundant(entry: &Entry, reason: &str, cx: &Context) -> Result<Option<Member>> {
    if cx.is_on(Switch::ElbRedundantMembersFail) {
        return Err(errors::opaque(format!("The server {} is {reason}.", entry.server_id)));
    }
    Ok(None)
}

/// The port is text in some replies and a number in others.
pub(super) fn to_json(member: &Member, port: impl Serialize) -> Value {
    json!({
        "ServerId": member.server_id, "Type": member.kind, "Ip": member.ip, "Port": port, "Weight": member.weight,
    })
}
