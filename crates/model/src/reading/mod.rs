//! From a Service's annotations and fields to its [`Spec`], with every complaint on the way.

mod binding;
mod creation;
mod fallback;
mod listeners;
mod restrictions;
mod rules;
mod settings;
#[cfg(test)]
mod tests;

use std::{borrow::Cow, collections::BTreeMap, fmt};

pub use binding::read_spec;
pub use creation::{creation_defaults, default_to_exposure};
use ipnet::IpNet;
pub use rules::Rules;
use settings::Settings;
pub use settings::role_value;

use crate::{
    BackendMode, BackendRule, Capabilities, DeletionPolicy, Exposure, InstanceId, IpFamily, IpMode,
    Ownership, Placement, Problem, Protocol, Publish, PublishedAddresses, Reason, Spec, Transport, Weights,
    options::{Part, Role, Scope, Table, pairs},
    problem::quoted,
    security_group::rules_needed,
};

/// The most ports of one Service.
pub const MAX_PORTS: usize = 1000;
/// The most items in one annotation's list.
pub const MAX_LIST_ITEMS: usize = 1000;

/// The most annotations of one Service.
pub const MAX_ANNOTATIONS: usize = 1000;
/// The most bytes in the values of all listeners' options. An annotation counts once for each port that it applies to.
pub const MAX_LISTENER_OPTION_BYTES: usize = 256 << 10;

pub type Annotations = BTreeMap<String, String>;

/// The parts of a Service that matter to a load balancer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServiceFacts {
    pub annotations: Annotations,
    pub ports: Vec<ServicePort>,
    pub local: bool,
    pub source_ranges: Vec<String>,
    /// `loadBalancerIP`.
    pub requested_address: Option<String>,
    /// The addresses in its status.
    pub addresses: Vec<String>,
    /// Empty means IPv4.
    pub families: Vec<IpFamily>,
    pub requires_dual_stack: bool,
    pub client_ip_affinity: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServicePort {
    pub name: String,
    pub number: u16,
    /// `None` for SCTP.
    pub transport: Option<Transport>,
    pub node_port: Option<u16>,
    pub target_port: String,
}

/// What surrounds a Service's own annotations.
#[derive(Clone, Copy, Debug)]
pub struct Policy<'a> {
    pub defaults: &'a Annotations,
    /// The [`creation_defaults`] that the Service's instance was made with. They replace those in `defaults`.
    pub creation_defaults: Option<&'a Annotations>,
    pub enforce: &'a Annotations,
    /// The annotations of all providers, for a warning about those that this one does not read.
    pub other_vendors: &'a [Table],
    /// Each of the Service's pools names its own provider, so the keys of several vendors are in order.
    pub spans_clouds: bool,
    pub pool: Option<&'a str>,
    /// The NodePool's annotations.
    pub pool_annotations: &'a Annotations,
    /// The PoolService's annotations, which win over the Service's.
    pub overrides: &'a Annotations,
}

impl Default for Policy<'_> {
    fn default() -> Self {
        const NONE: &Annotations = &Annotations::new();
        Self {
            defaults: NONE,
            creation_defaults: None,
            enforce: NONE,
            other_vendors: &[],
            spans_clouds: false,
            pool: None,
            pool_annotations: NONE,
            overrides: NONE,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Complaint {
    pub reason: Reason,
    /// The annotation key, or the path of a field such as `spec.ports`.
    pub key: String,
    pub message: String,
}

impl fmt::Display for Complaint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.key, self.message)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// With errors, only what could be read.
    pub spec: Spec,
    /// The instance is the user's, and no ID names it yet.
    pub awaits_id: bool,
    /// The instance that the Service asks for by its ID. An ID that a controller noted is no such request.
    pub named_instance: Option<InstanceId>,
    /// The instance is to have addresses of both IP families.
    pub is_dual_stack: bool,
    /// The Service asks to keep clients out, and `spec` does not, since the key is wrong or another product's.
    pub lacks_a_restriction: bool,
    pub errors: Vec<Complaint>,
    pub warnings: Vec<Complaint>,
}

impl Reading {
    /// All errors as one.
    pub fn problem(&self) -> Option<Problem> {
        let all = self.errors.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ");
        Some(self.errors.first()?.reason.because(all))
    }

    fn refuse(&mut self, reason: Reason, key: &str, message: impl Into<String>) {
        add(&mut self.errors, Complaint { reason, key: key.to_owned(), message: message.into() });
    }

    fn warn(&mut self, key: &str, message: impl Into<String>) {
        add(
            &mut self.warnings,
            Complaint { reason: Reason::Ignored, key: key.to_owned(), message: message.into() },
        );
    }
}

/// Skips repeats: a listener option is checked for each port, so one mistake can be found many times.
fn add(complaints: &mut Vec<Complaint>, complaint: Complaint) {
    const MOST: usize = 100;
    if complaints.len() < MOST && !complaints.contains(&complaint) {
        complaints.push(complaint);
    }
}

pub fn read(capabilities: &Capabilities, service: &ServiceFacts, policy: Policy<'_>) -> Reading {
    let mut reading = Reading::default();
    let mut service = Cow::Borrowed(service);
    if service.annotations.len() > MAX_ANNOTATIONS {
        reading.refuse(
            Reason::InvalidAnnotation,
            "metadata.annotations",
            format!("there are more than {MAX_ANNOTATIONS}"),
        );
        // The known keys are still read, since `paused` and the deletion policy hold for an invalid Service too.
        let tables = [&capabilities.table, &crate::options::PORTABLE];
        let keys = tables.into_iter().flat_map(|table| table.rows.iter().flat_map(|row| table.keys(row)));
        let known = keys.filter_map(|key| Some((service.annotations.get(&key)?.clone(), key)));
        service.to_mut().annotations = known.map(|(value, key)| (key, value)).collect();
    }
    let service = &*service;
    let settings = Settings::gather(&capabilities.table, &service.annotations, policy, &mut reading);
    Reader { capabilities, service, settings: &settings, reading }.run(policy, false)
}

struct Reader<'a> {
    capabilities: &'a Capabilities,
    service: &'a ServiceFacts,
    settings: &'a Settings,
    reading: Reading,
}

impl Reader<'_> {
    fn run(mut self, policy: Policy<'_>, makes_listeners: bool) -> Reading {
        self.roles();
        self.reading.spec.makes_listeners = makes_listeners;
        self.placement(policy.pool);
        self.instance_options();
        self.listeners();
        self.source_ranges();
        self.other_fields();
        self.ip_mode();
        self.auto_ports();
        self.foreign_keys(policy);
        (self.capabilities.rules)(&mut Rules::new(
            &self.capabilities.table,
            self.settings,
            &mut self.reading,
        ));
        self.ip_families();
        self.restrictions(policy);
        self.reading
    }

    fn roles(&mut self) {
        let settings = self.settings;
        let is = |role, value| settings.value(role) == Some(value);
        let map = |role| {
            pairs(settings.value(role).unwrap_or_default(), '=').map(|(k, v)| (k.to_owned(), v.to_owned()))
        };
        let mut by_node: BTreeMap<_, _> =
            map(Role::NodeWeights).filter_map(|(node, weight)| Some((node, weight.parse().ok()?))).collect();
        let retains = is(Role::DeletionPolicy, "retain") || settings.is_unreadable(Role::DeletionPolicy);
        let exposure = match settings.value(Role::Exposure) {
            // Unset means public for a new instance. A default must not put an existing one on the internet.
            Some("public")
                if self.capabilities.exposure_is_editable && settings.is_a_default(Role::Exposure) =>
            {
                None
            }
            Some("public") => Some(Exposure::Public),
            Some(_) => Some(Exposure::Private),
            None => None,
        };
        self.reading.spec = Spec {
            exposure,
            tags: map(Role::Tags).collect(),
            force_override: is(Role::ForceOverride, "true"),
            backends: BackendRule {
                mode: if is(Role::Backends, "pods") { BackendMode::Pods } else { BackendMode::Nodes },
                local: self.service.local,
                family: if is(Role::BackendFamily, "ipv6") { IpFamily::IPv6 } else { IpFamily::IPv4 },
                dual_stack: is(Role::BackendFamily, "dual"),
                node_labels: map(Role::NodeLabels).collect(),
                remove_cordoned: is(Role::RemoveCordoned, "true"),
                max_nodes: settings.number(Role::MaxNodes),
                weights: Weights {
                    each: by_node.remove("base").or(settings.number(Role::Weight)),
                    total: settings.number(Role::TotalWeight),
                    by_node,
                    frozen: is(Role::FreezeWeights, "true"),
                },
            },
            publish: Publish {
                addresses: match settings.value(Role::PublishedAddresses) {
                    Some("all") => PublishedAddresses::All,
                    Some("bound") => PublishedAddresses::Bound,
                    _ => PublishedAddresses::Main,
                },
                hostname: settings.value(Role::Hostname).map(str::to_owned),
                ..Publish::default()
            },
            deletion_policy: if retains { DeletionPolicy::Retain } else { DeletionPolicy::Delete },
            paused: is(Role::Paused, "true") || settings.is_unreadable(Role::Paused),
            take_over: is(Role::TakeOver, "true"),
            release: is(Role::Release, "true"),
            recreate_if_lost: is(Role::RecreateIfLost, "true"),
            ..Spec::default()
        };
        if is(Role::Backends, "pods") && !self.capabilities.pod_backends {
            self.unsupported(&settings.key(Role::Backends), "send traffic straight to pods");
        }
    }

    fn placement(&mut self, pool: Option<&str>) {
        let settings = self.settings;
        let id_key = settings.key(Role::InstanceId);
        let id = settings.value(Role::InstanceId).and_then(|value| {
            if !value.contains('=') {
                return Some(value);
            }
            if pool.is_none() {
                self.reading.refuse(
                    Reason::InvalidAnnotation,
                    &id_key,
                    "names pools, but the Service selects none",
                );
            }
            pairs(value, '=').find(|(name, _)| Some(name.trim()) == pool).map(|(_, id)| id.trim())
        });
        let share_group = settings.value(Role::ShareGroup);
        let inherited = if self.reading.spec.take_over && id.is_none() {
            settings.value(Role::InheritedId)
        } else {
            None
        };
        if share_group.is_some() {
            let key = settings.key(Role::ShareGroup);
            if self.capabilities.layout.has_one_list() {
                self.unsupported(&key, "form share groups, since an instance has one backend list");
            } else if id.or(inherited).is_some() {
                self.reading.refuse(
                    Reason::InvalidAnnotation,
                    &key,
                    "cannot be combined with an existing instance",
                );
            }
        }
        self.reading.awaits_id = id.is_none() && settings.value(Role::UserManaged) == Some("true");
        let is_note = self.capabilities.predecessor.id_annotation == Some(&id_key);
        self.reading.named_instance = if is_note { None } else { id.map(Into::into) };
        self.reading.spec.instance = Placement {
            id: id.or(inherited).map(Into::into),
            share_group: share_group.map(str::to_owned),
            inherited: inherited.is_some(),
            ..Placement::default()
        };
    }

    fn instance_options(&mut self) {
        for part in [Part::Instance, Part::Address] {
            let (options, idle) =
                self.settings.options(&self.capabilities.table, part, None, &mut self.reading);
            self.reading.spec.options.extend(options);
            for (key, why) in idle {
                self.reading.warn(&key, why);
            }
        }
        // A take-over recognises a released instance by a name in the form of an owner tag. A Service that
        // only uses an existing instance must not give it such a name, or it could then take it over.
        let spec = &self.reading.spec;
        let planted = spec.options.iter().find(|(_, value)| Ownership::parse(value).is_some());
        if let Some((name, value)) = planted
            && spec.instance.id.is_some()
        {
            let message = format!("{value:?} would tag an existing instance as Fairlead's; use another name");
            self.reading.refuse(Reason::InvalidAnnotation, &self.capabilities.table.key(name), message);
        }
    }

    fn foreign_keys(&mut self, policy: Policy<'_>) {
        let (table, provider) = (&self.capabilities.table, self.capabilities.name);
        let is_private = self.reading.spec.exposure == Some(Exposure::Private);
        for (key, value) in &self.service.annotations {
            let Some(other) =
                policy.other_vendors.iter().find(|other| creation::is_foreign(table, other, key))
            else {
                continue;
            };
            if policy.spans_clouds || other.rows_for(key).any(|row| row.scope == Scope::Bookkeeping) {
                continue;
            }
            let wants_privacy =
                creation::is_foreign_wish_for_privacy(table, policy.other_vendors, key, value);
            let message = if wants_privacy && is_private {
                format!(
                    "is another vendor's key, which keeps the address private on {provider} too; say so with fairlead.dev/exposure"
                )
            } else {
                format!("has no effect: it is another vendor's key, and the provider is {provider}")
            };
            self.reading.warn(key, message);
        }
    }

    fn source_ranges(&mut self) {
        const KEY: &str = "spec.loadBalancerSourceRanges";
        let (texts, most) = (&self.service.source_ranges, self.capabilities.acl_entries);
        let mut ranges = Vec::new();
        for text in texts.iter().take(MAX_LIST_ITEMS) {
            match text.trim().parse::<IpNet>() {
                Ok(range) => ranges.push(range.trunc()),
                Err(_) => self.reading.refuse(
                    Reason::InvalidAnnotation,
                    KEY,
                    format!("{} is not a range such as 192.0.2.0/24", quoted(text)),
                ),
            }
        }
        let (v4, v6): (Vec<_>, Vec<_>) = ranges.iter().partition(|range| range.addr().is_ipv4());
        let everyone = |ranges: &[&IpNet]| ranges.iter().any(|range| range.prefix_len() == 0);
        if texts.is_empty() || (everyone(&v4) && (v6.is_empty() || everyone(&v6))) {
            return;
        }
        let spec = &self.reading.spec;
        if most == 0 {
            self.unsupported(
                KEY,
                "restrict clients, since it has no ACLs; no port is open while there are ranges",
            );
        } else if texts.len() > most {
            self.unsupported(KEY, &format!("hold more than {most} ranges"));
        } else if spec.listeners.iter().any(|listener| !self.capabilities.manages(spec, listener)) {
            self.unsupported(KEY, "restrict clients on listeners that are the user's");
        }
        // Source ranges apply even while the Service is invalid, so keep as many as the cloud can hold.
        ranges.truncate(most.max(1));
        ranges.sort();
        ranges.dedup();
        self.reading.spec.source_ranges =
            if ranges.is_empty() { vec![IpFamily::IPv4.nobody()] } else { ranges };
        let (needed, most) = (rules_needed(&self.reading.spec), self.capabilities.security_group_rules);
        if most > 0 && needed > most {
            let message = format!(
                "these ranges and ports need {needed} rules in the instance's security group, which holds {most}, \
                 so some ranges will be left out; use fewer ranges, adjacent ports, or an instance of the Service's own"
            );
            self.reading.warn(KEY, message);
        }
    }

    fn other_fields(&mut self) {
        let service = self.service;
        if let Some(text) = &service.requested_address {
            match text.trim().parse() {
                // Manifests often name the address that the Service already has.
                _ if !self.capabilities.requested_address && service.addresses.contains(text) => {}
                _ if !self.capabilities.requested_address => {
                    self.unsupported("spec.loadBalancerIP", "use a given address");
                }
                Ok(ip) => self.reading.spec.requested_address = Some(ip),
                Err(_) => self.reading.refuse(
                    Reason::InvalidAnnotation,
                    "spec.loadBalancerIP",
                    format!("{} is not an IP address", quoted(text)),
                ),
            }
        }
        if service.client_ip_affinity {
            let message =
                "the load balancer does not follow it; use the vendor's persistence or scheduler option";
            self.reading.warn("spec.sessionAffinity", message);
        }
    }

    fn ip_families(&mut self) {
        let (service, family) = (self.service, self.reading.spec.backends.family);
        let families = if service.families.is_empty() { &[IpFamily::IPv4][..] } else { &service.families };
        if service.requires_dual_stack && !self.reading.is_dual_stack {
            self.unsupported("spec.ipFamilyPolicy", "give one Service addresses of both IP families");
        } else if !families.contains(&family) {
            self.unsupported(
                "spec.ipFamilies",
                &format!("serve a Service without {family:?} from {family:?} backends"),
            );
        } else if families.len() > 1 && !self.reading.is_dual_stack {
            self.reading.warn("spec.ipFamilies", "the load balancer has an address of one IP family only");
        }
    }

    fn ip_mode(&mut self) {
        let spec = &mut self.reading.spec;
        let proxies = match self.settings.value(Role::IpMode) {
            Some(mode) => mode == "Proxy",
            None => spec
                .listeners
                .iter()
                .any(|l| !Protocol::L4.contains(&l.protocol) || self.capabilities.traits(l).proxy_protocol),
        };
        spec.publish.ip_mode = if proxies { IpMode::Proxy } else { IpMode::Vip };
    }

    fn auto_ports(&mut self) {
        let (key, spec) = (self.settings.key(Role::Ports), &mut self.reading.spec);
        if self.settings.value(Role::Ports) != Some("auto") {
            return;
        }
        let flaw = if spec.instance.share_group.is_none() {
            // In a provider's `defaults` or `enforce`, the key is meant for the members of share groups.
            self.service.annotations.contains_key(&key).then_some("needs a share group that has autoPorts")
        } else if spec.listeners.iter().any(|listener| listener.port_range.is_some()) {
            Some("cannot be combined with port ranges")
        } else if self.settings.value(Role::IpMode) == Some("VIP") {
            Some(
                "needs the ipMode Proxy: with VIP, nodes would take the Service's own port on the shared address",
            )
        } else {
            spec.publish.auto_ports = true;
            spec.publish.ip_mode = IpMode::Proxy;
            None
        };
        if let Some(flaw) = flaw {
            self.reading.refuse(Reason::InvalidAnnotation, &key, format!("\"auto\" {flaw}"));
        }
    }

    fn unsupported(&mut self, key: &str, what: &str) {
        self.reading.refuse(Reason::Unsupported, key, format!("{} cannot {what}", self.capabilities.name));
    }
}
