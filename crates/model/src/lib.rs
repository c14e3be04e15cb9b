//! The vendor-neutral core. It does no I/O.
//!
//! ```text
//! ServiceFacts ─ read() ─▶ Intent ─▶ Desired ─┐
//!                                             ├─ plan() ─▶ Steps ─▶ Provider::apply
//!                      Provider ─▶ Observed ──┘
//! ```
//!
//! A [`Dialect`] states, as data, how one cloud differs from the others.

mod applied;
mod desired;
mod dialect;
mod error;
mod ids;
mod intent;
mod mark;
mod net;
mod observed;
pub mod options;
mod plan;
mod problem;
mod provider;
mod reading;
mod resource;
mod selector;
mod step;
#[cfg(test)]
mod testing;

pub use applied::{Applied, Undo};
pub use desired::{Access, Claim, Desired, Goal, History, Quotas, Wanted};
pub use dialect::{AclKind, Dialect, Layout, ListenerTraits, Predecessor};
pub use error::{CloudError, Fault, Quota};
pub use ids::{AccountId, AclId, AddressId, GroupId, GroupLabel, InstanceId, ServerId};
pub use intent::{
    BackendMode, BackendRule, DeletionPolicy, Exposure, Intent, IpFamily, IpMode, ListenerIntent, Placement,
    Publish, Shown, Weights,
};
pub use ipnet::IpNet;
pub use mark::{Claimant, Digest, Holder, Mark, ServiceName, VendorMark};
pub use net::{Port, Protocol, Transport};
pub use observed::{
    Acl, Address, Group, Instance, InstanceState, Listener, Member, Members, Observed, Registration, Reuse,
    Server, ServerKind,
};
pub use options::{Options, Tags};
pub use plan::{Plan, Setbacks, Verdict, plan};
pub use problem::{Problem, Reason, some_of};
pub use provider::{CloudResult, Host, Located, NodeHost, PodHost, Provider, Sweep};
pub use reading::{
    Annotations, Complaint, MAX_LIST_ITEMS, MAX_PORTS, Policy, Reading, Rules, ServiceFacts, ServicePort,
    creation_defaults, read, read_spec,
};
pub use resource::Resource;
pub use selector::{Selector, SelectorError};
pub use step::{Change, Effect, NewAddress, NewGroup, NewInstance, Step};
