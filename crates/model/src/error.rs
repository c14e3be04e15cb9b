//! What can go wrong in a cloud call, in classes that the core can act on.

/// A failed cloud call. Its text is shown to users, so it holds no secret and no request ID.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{action}: {code}: {message}")]
pub struct CloudError {
    pub fault: Fault,
    pub action: String,
    /// The vendor's error code, or a word of ours where there is none.
    pub code: String,
    pub message: String,
}

impl CloudError {
    pub fn new(fault: Fault, action: &str, code: &str, message: impl Into<String>) -> Self {
        Self { fault, action: action.to_owned(), code: code.to_owned(), message: message.into() }
    }

    /// Turns `NotFound` into `Busy`, for a read of a listener, backend group or ACL that was just listed. If that part has
    /// been deleted since, the read must be retried, and its instance must not be treated as deleted too.
    #[must_use]
    pub fn of_a_listed_part(self) -> Self {
        if self.fault == Fault::NotFound { Self { fault: Fault::Busy, ..self } } else { self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Over the call rate. The call had no effect.
    Throttled,
    /// An earlier change is still in progress. The call had no effect.
    Busy,
    /// A server error or an unreadable reply. The call may have had its effect.
    Uncertain,
    /// No reply. The call may have had its effect.
    Unreachable,
    /// The credentials are wrong or expired.
    Auth,
    /// The request's time is too far from the cloud's.
    ClockSkew,
    /// The thing that the call is about does not exist. A missing thing that it only refers to,
    /// such as a certificate or a backend, is `Refused`.
    NotFound,
    /// The cloud is not as we last saw it: the thing exists, is in use or bears another owner tag.
    Conflict,
    Quota(Quota),
    /// Someone else turned on delete protection.
    Protected,
    /// The same call will fail again until a person changes something: a value, a permission, a bill.
    Refused,
}

impl Fault {
    /// Whether the failure is about this very call rather than about the cloud's health.
    pub fn is_definite(self) -> bool {
        matches!(self, Self::NotFound | Self::Conflict | Self::Quota(_) | Self::Protected | Self::Refused)
    }

    /// A metric label.
    pub fn label(self) -> &'static str {
        match self {
            Self::Throttled => "throttled",
            Self::Busy => "busy",
            Self::Uncertain => "server_error",
            Self::Unreachable => "unreachable",
            Self::Auth | Self::ClockSkew => "auth",
            Self::NotFound => "not_found",
            Self::Conflict => "conflict",
            Self::Quota(_) => "quota",
            Self::Protected | Self::Refused => "refused",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quota {
    Instances,
    InstancesPerNamespace,
    /// The entries of an ACL, or the rules of a security group.
    SourceRanges,
    ListenersPerInstance,
    BackendsPerInstance,
    GroupsPerBackend,
    Other,
}

impl Quota {
    pub(crate) fn description(self) -> &'static str {
        match self {
            Self::Instances => "the quota of instances",
            Self::InstancesPerNamespace => "the namespace's quota of instances",
            Self::SourceRanges => "the quota of rules for source ranges",
            Self::ListenersPerInstance => "the quota of listeners per instance",
            Self::BackendsPerInstance => "the quota of backends per instance",
            Self::GroupsPerBackend => "the quota of groups per backend",
            Self::Other => "a quota",
        }
    }

    pub(crate) fn way_out(self) -> &'static str {
        match self {
            Self::Instances => "raise it, or share an instance",
            Self::InstancesPerNamespace => {
                "share an instance, end a drain, or have a retained instance deleted"
            }
            Self::SourceRanges => "raise it, or use fewer ranges; until then, some of them are not admitted",
            Self::ListenersPerInstance => "raise it, or use fewer ports",
            Self::BackendsPerInstance | Self::GroupsPerBackend => "raise it, or use fewer backends",
            Self::Other => "raise it",
        }
    }
}
