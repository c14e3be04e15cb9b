//! How one cloud product differs from the others, as data.

use std::{collections::BTreeSet, time::Duration};

use crate::{
    Change, CloudError, Fault, ListenerSpec, NodeHost, Options, Port, Problem, Protocol, Quota, Reason,
    Rules, SecurityGroupId, Spec,
    options::{Part, Table, items},
};

#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is an independent fact about a cloud")]
pub struct Capabilities {
    /// The `type` of a LoadBalancerProvider.
    pub name: &'static str,
    /// The load balancer classes that the vendor's controller serves.
    pub classes: &'static [&'static str],
    pub table: Table,
    /// Checks and adjusts what spans several options.
    pub rules: fn(&mut Rules<'_>),
    /// What a listener with these options, defaults included, does.
    pub listener_traits: fn(Protocol, &Options) -> ListenerTraits,
    /// Whether two Services cannot have these ports on one instance. Ports that clash always share a number.
    pub ports_clash: fn(Port, Port) -> bool,

    pub layout: Layout,
    /// The most backends that one call may name.
    pub batch: usize,
    /// How long a created thing may stay invisible.
    pub settle_time: Duration,
    /// The vendor's names for its quotas.
    pub quota_names: &'static [(Quota, &'static str)],
    /// What the vendor documents for a new account. A share group that grows places its members by these.
    pub listeners_per_instance: Option<u16>,
    pub backends_per_instance: Option<u16>,
    /// Instance options that protect it, each with the value that lifts it. Those that a Service set
    /// are lifted when its instance is retained.
    pub protections: &'static [(&'static str, &'static str)],
    pub listeners_start_stopped: bool,
    /// The annotation for protocols can give a TCP port of the Service a UDP listener, and the reverse.
    pub overrides_transport: bool,
    /// A public address is a resource of its own, which we create and bind.
    pub separate_address: bool,
    /// `loadBalancerIP` may name an existing public address.
    pub requested_address: bool,
    /// The most source ranges of one Service; 0 if the cloud cannot filter clients.
    pub acl_entries: usize,
    /// Where a security group of the instance filters clients: the most rules that it holds. Where this is 0, an
    /// ACL on each listener does.
    pub security_group_rules: usize,
    /// An instance can go from public to private and back, and keeps its host name.
    pub exposure_is_editable: bool,
    pub tags: bool,
    pub pod_backends: bool,
    /// Pods on virtual nodes join a backend group of nodes directly.
    pub mixed_groups: bool,
    /// Under `Local`, a node's weight is its number of pods.
    pub weighs_local_nodes: bool,
    /// Serves node pools only.
    pub needs_pool: bool,
    /// On an existing instance, listeners are the user's unless the Service forces an override.
    pub reuse_needs_override: bool,

    /// An owner tag is an object of its own, which takes a further call to delete after its instance.
    pub separate_owner_tags: bool,

    /// Whether a node is clearly one of this product's. Other products then leave it out.
    pub is_own_node: fn(&NodeHost) -> bool,
    /// Labels that keep a node out, besides those of Kubernetes.
    pub exclusion_labels: &'static [&'static str],
    /// Beginnings of a providerID that keep a node out.
    pub excluded_provider_ids: &'static [&'static str],
    /// Labels that name a node's pool, besides OpenYurt's.
    pub pool_labels: &'static [&'static str],
    /// Node annotations that say that a NotReady node still serves, besides OpenYurt's.
    pub autonomy_annotations: &'static [&'static str],
    pub predecessor: Predecessor,
}

impl Capabilities {
    /// The plainest cloud. A real one states where it differs, and ends with `..Capabilities::PLAIN`.
    pub const PLAIN: Self = Self {
        name: "",
        classes: &[],
        table: Table { prefixes: &[], rows: &[] },
        rules: |_| {},
        listener_traits: |_, _| ListenerTraits::PLAIN,
        ports_clash: Port::overlaps,
        layout: Layout::PLAIN,
        batch: 20,
        settle_time: Duration::from_secs(10),
        quota_names: &[],
        listeners_per_instance: None,
        backends_per_instance: None,
        protections: &[],
        listeners_start_stopped: false,
        overrides_transport: false,
        separate_address: false,
        requested_address: false,
        acl_entries: 0,
        security_group_rules: 0,
        exposure_is_editable: false,
        tags: false,
        pod_backends: false,
        mixed_groups: false,
        weighs_local_nodes: false,
        needs_pool: false,
        reuse_needs_override: false,

        separate_owner_tags: false,
        is_own_node: |_| false,
        exclusion_labels: &[],
        excluded_provider_ids: &[],
        pool_labels: &[],
        autonomy_annotations: &[],
        predecessor: Predecessor::NONE,
    };

    pub fn traits(&self, listener: &ListenerSpec) -> ListenerTraits {
        let options = self.table.with_defaults(Part::Port(listener.protocol), &listener.options);
        (self.listener_traits)(listener.protocol, &options)
    }

    pub fn filters_by_security_group(&self) -> bool {
        self.security_group_rules > 0
    }

    /// The user's security groups that these options of an instance name.
    pub fn named_security_groups(&self, options: &Options) -> BTreeSet<SecurityGroupId> {
        let values = self.table.guards(Part::Instance).filter_map(|row| options.get(row.name));
        values.flat_map(|value| items(value)).map(Into::into).collect()
    }

    /// Whether the listener is ours to make, rather than the user's.
    pub fn manages(&self, spec: &Spec, listener: &ListenerSpec) -> bool {
        let reuses = spec.instance.id.is_some() && !spec.instance.inherited;
        let leaves_it_to_the_user = reuses && self.reuse_needs_override && !spec.makes_listeners;
        spec.force_override || !(listener.join_group.is_some() || leaves_it_to_the_user)
    }

    /// Words a failed call for users.
    pub fn explain(&self, error: &CloudError) -> Problem {
        match error.fault {
            Fault::Quota(quota) => self.over_quota(quota, &error.to_string()),
            Fault::Protected => Reason::DeleteProtected.because(error.to_string()),
            Fault::Auth => Reason::CredentialsRejected.because(error.to_string()),
            Fault::ClockSkew => Reason::ClockSkew.because(error.to_string()),
            fault if fault.is_definite() => Reason::CloudRefused.because(error.to_string()),
            _ => Reason::CloudUnavailable.because(error.to_string()),
        }
    }

    /// Words a refused step for users.
    pub fn explain_refusal(&self, change: &Change, error: &CloudError) -> Problem {
        let Problem { reason, message } = self.explain(error);
        reason.because(match change {
            Change::DeleteListener { listener, successor: Some(_) } => {
                format!("cannot replace {listener}: {message}")
            }
            _ => format!("cannot {change}: {message}"),
        })
    }

    pub(crate) fn over_quota(&self, quota: Quota, evidence: &str) -> Problem {
        let name = self.quota_names.iter().find(|(known, _)| *known == quota);
        let name = name.map(|(_, name)| format!(" ({name})")).unwrap_or_default();
        let (what, way_out) = (quota.description(), quota.way_out());
        Reason::QuotaExceeded.because(format!("{what}{name} is used up: {way_out} [{evidence}]"))
    }
}

/// How a cloud connects listeners to their backends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub group_per: GroupPer,
    /// Each node backend has the nodePort. Otherwise the listener has it.
    pub backends_have_node_port: bool,
    /// A listener can move to another backend group with no gap in traffic.
    pub switches_without_gap: bool,
    /// Backend groups belong to the region, and outlive an instance. Each is of one
    /// [`GroupKind`](crate::GroupKind) for life, and is created empty.
    pub regional_groups: bool,
}

/// What has a backend group of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupPer {
    /// A backend port. The listeners that lead to it share the group.
    Target,
    Listener,
    /// The instance has one list of nodes, observed as a single backend group with no owner. A listener is
    /// replaced to change its backend port.
    Instance,
}

impl Layout {
    /// The most common one. Another states where it differs, and ends with `..Layout::PLAIN`.
    pub const PLAIN: Self = Self {
        group_per: GroupPer::Target,
        backends_have_node_port: true,
        switches_without_gap: true,
        regional_groups: false,
    };

    pub fn has_one_list(self) -> bool {
        self.group_per == GroupPer::Instance
    }

    /// The port that the node backends of this listener have.
    pub fn port_of_nodes(self, listener: &ListenerSpec) -> Option<u16> {
        if self.backends_have_node_port { listener.node_port } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListenerTraits {
    pub health_checked: bool,
    pub proxy_protocol: bool,
    /// An ACL of the user's own. It takes the listener's one place for an ACL.
    pub own_acl: Option<AclKind>,
    /// Its backends are registered by their address alone, so the cloud need not know their servers.
    pub by_address: bool,
}

impl ListenerTraits {
    pub const PLAIN: Self =
        Self { health_checked: true, proxy_protocol: false, own_acl: None, by_address: false };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AclKind {
    AllowList,
    BlockList,
}

/// The traces that the vendor's own controller leaves in Kubernetes.
#[derive(Debug)]
pub struct Predecessor {
    pub finalizers: &'static [&'static str],
    /// An annotation that makes it skip a Service.
    pub skip_annotation: Option<&'static str>,
    /// An annotation in which it notes the instance that it made. We go on writing it.
    pub id_annotation: Option<&'static str>,
    /// A label in which it shows the Service's instance. Other tools select by it, so we write it too.
    pub id_label: Option<&'static str>,
    /// The prefix of its pod readiness gate, which ends in the Service's name.
    pub readiness_gate: Option<&'static str>,
}

impl Predecessor {
    pub const NONE: Self = Self {
        finalizers: &[],
        skip_annotation: None,
        id_annotation: None,
        id_label: None,
        readiness_gate: None,
    };
}
