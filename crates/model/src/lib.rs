//! The vendor-neutral core. It does no I/O.
//!
//! ```text
//! ServiceFacts ─ read() ─▶ Spec ───▶ Desired ─┐
//!                                             ├─ plan() ─▶ Steps ─▶ Provider::apply
//!                      Provider ─▶ Observed ──┘
//! ```
//!
//! [`Capabilities`] states, as data, how one cloud differs from the others.

mod applied;
mod capabilities;
mod desired;
mod error;
mod ids;
mod net;
mod observed;
pub mod options;
mod owner_tag;
mod plan;
mod problem;
mod provider;
mod reading;
mod regional_group;
mod resource;
pub mod schema;
mod security_group;
mod selector;
mod spec;
mod step;
#[cfg(test)]
mod testing;

pub use applied::{Applied, Undo};
pub use capabilities::{AclKind, Capabilities, GroupPer, Layout, ListenerTraits, Predecessor};
pub use desired::{
    Access, Basis, Binding, Desired, Goal, History, InstanceLimit, Mobility, Quotas, WantedBackends, Writes,
};
pub use error::{CloudError, Fault, Quota};
pub use ids::{AccountId, AclId, AddressId, GroupId, GroupLabel, InstanceId, SecurityGroupId, ServerId};
pub use ipnet::IpNet;
pub use net::{Port, PortRange, Protocol, Transport};
pub use observed::{
    Acl, Address, Backend, BackendGroup, Backends, Instance, InstanceState, Listener, Observed, Registration,
    Reuse, Server, ServerKind, Zones,
};
pub use options::{Options, Tags};
pub use owner_tag::{
    Digest, Owner, OwnerTag, Ownership, ServiceName, VendorTag, placeholder_name, placeholder_subject,
    share_group_subject,
};
pub use plan::{KnownFailures, Outcome, Plan, Refusal, plan};
pub use problem::{Problem, Reason, grant_advice, some_of};
pub use provider::{CloudResult, Host, Located, NodeHost, PodHost, Provider, SearchDepth, Sweep};
pub use reading::{
    Annotations, Complaint, MAX_ANNOTATIONS, MAX_LIST_ITEMS, MAX_PORTS, Policy, Reading, Rules, ServiceFacts,
    ServicePort, creation_defaults, default_to_exposure, read, read_spec, role_value,
};
pub use regional_group::{GroupKind, RegionalGroup};
pub use resource::Resource;
pub use security_group::{ClientFilter, RULES_PER_STEP, SecurityGroup, SecurityGroupChange, SecurityRule};
pub use selector::{Selector, SelectorError};
pub use spec::{
    BackendMode, BackendRule, DeletionPolicy, Exposure, IpFamily, IpMode, ListenerSpec, Ordinal, Placement,
    Publish, PublishedAddresses, Spec, Weights,
};
pub use step::{Change, Effect, NewAddress, NewBackendGroup, NewInstance, Step};
