//! Brings one instance in the cloud in line with what its bindings ask for. Only this module writes to a cloud.
//!
//! It reads no Kubernetes object. A `Request` says what one binding asks for, and a `Requester` answers the questions
//! that come up during a pass.
//!
//! ```text
//! round ─▶ pass ─▶ refresh ─▶ backend_sync ─▶ writer ─▶ planning ─▶ memory ─▶ cache, schedule, failures, lineage
//! ```

mod absence;
mod attempt;
mod backend_sync;
mod cache;
mod context;
mod created;
mod desired;
mod failures;
mod health;
mod lineage;
mod memory;
mod pass;
mod planning;
mod read;
mod refresh;
mod report;
mod request;
mod requester;
mod round;
mod schedule;
mod scope;
mod serving;
mod writer;

pub use context::Account;
pub use report::{Planned, Registration, Report};
pub use request::{Adoption, LastPass, Mode, NameTrust, Past, Placement, Request, RequestId};
pub use requester::{Abort, Hosts, PortHosts, Requester};
pub use round::Instances;
