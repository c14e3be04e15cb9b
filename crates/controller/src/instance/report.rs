//! What a pass finds out for each binding.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use fairlead_model::{Backend, Instance, Listener, Outcome, Problem, Server, Step};

use crate::conditions::State;

/// Where a part is `None`, the binding's status stays as it is.
#[derive(Default)]
pub struct Report {
    /// An error means that the work for the binding did not finish.
    pub result: Option<Result<Planned, Problem>>,
    pub serving: Option<State>,
}

/// The state of a binding that has no step left.
pub struct Planned {
    pub outcome: Outcome,
    /// For a read-only binding: the steps that would be applied if it were writable.
    pub withheld: Vec<Step>,
    /// What is wrong. For a read-only binding: what would still be wrong after the withheld steps.
    pub problem: Option<Problem>,
}

/// Which of a binding's wanted backends the cloud has, on the ports that are open.
pub struct Registration {
    pub instance: Arc<Instance>,
    pub has_an_open_port: bool,
    /// The servers that some port wants.
    pub wanted: BTreeSet<Server>,
    /// The servers that some port wants and does not have.
    pub missing: BTreeSet<Server>,
    /// The addresses of the pods that cannot be backends.
    pub unknown: BTreeSet<IpAddr>,
    /// Each listener that forwards to the binding's backends, with those backends.
    pub listeners: Vec<(Listener, BTreeSet<Backend>)>,
}
