//! Why something is not ready, as users read it in conditions and Events.

use std::fmt;

macro_rules! reasons {
    ($($name:ident: $advice:literal,)*) => {
        /// The `reason` of a condition or an Event.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Reason {
            $(#[doc = $advice] $name,)*
        }

        impl Reason {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                }
            }

            pub fn named(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|reason| reason.name() == name)
            }

            /// What it means and what to do, for the manual.
            pub fn advice(self) -> &'static str {
                match self {
                    $(Self::$name => $advice,)*
                }
            }
        }
    };
}

reasons! {
    Ready: "The cloud matches the Service.",
    Serving: "Every port has a listener with a backend that leads to a ready pod.",
    NoEndpoints: "No pod of the Service is ready. That is normal if it is scaled to zero or still starting. Otherwise check its selector and its pods.",
    NoTargetPort: "The Service has pods, but none has the port that its `targetPort` names, and no other port serves. Correct the name.",
    NoEligibleNodes: "The Service has ready pods, but every node that could lead to them is excluded or not Ready.",
    NoListener: "A port has no running listener. `Ready` says why, unless the listeners are yours to make.",
    NoAddress: "The listeners are there, but the instance has no address for the Service yet. `Ready` says why.",
    NoBackends: "None of a port's backends that lead to a ready pod is registered. `Ready` says why.",
    ZeroWeight: "Every backend has the weight 0, as asked.",
    BackendsUnhealthy: "Every backend of a port failed the cloud's health check when it was last read. Check the health check's options and the security groups.",
    Accepted: "The Service is valid.",
    Ignored: "The Service is valid, but a part of it has no effect. The message says which: correct or remove it.",
    Provisioning: "Work is in progress. Wait.",
    Moving: "The Service is moving to another instance, and keeps its address until that one serves. The message says what the move waits for.",
    MoveBlocked: "The Service asks for a move that cannot be made. Traffic goes on. The message says why: undo the edit.",
    Deleting: "What was made for the Service is being removed. Wait.",
    Deleted: "What was made for the Service is gone, or was retained or released as asked.",
    Paused: "The Service or its provider is paused. The message lists the steps that wait.",
    InvalidAnnotation: "A value is not allowed. The message names the key, the value and what is allowed. The last valid options stay in force.",
    InvalidBinding: "A field of a binding that a person wrote is not allowed. The message names it. The last valid spec stays in force.",
    ServiceNotFound: "The Service that a person's binding names does not exist. The address and the listeners stay, with no backends.",
    BindingNameConflict: "A binding that a person wrote has the name that the Service's binding needs. Delete that binding, or rename the Service.",
    NotInstalled: "The LoadBalancerBinding CRD is missing or out of date. Apply the CRDs. Until then instances keep serving, but are not updated or deleted.",
    Unsupported: "The provider cannot do what a field of the Service asks. Remove the field, or use another provider.",
    NotPermitted: "The provider's `namespaceSelector`, `enforce`, `reuse` or `shareGroups` forbids this. Ask the platform team.",
    NoProvider: "No LoadBalancerProvider serves the Service. Create one, or add the Service's class to `classes`.",
    AmbiguousProvider: "Several providers could serve the Service. Name one with `fairlead.dev/provider`.",
    ProviderNotReady: "The provider cannot reach its cloud. See `kubectl get lbproviders -o wide`.",
    ImmutableOption: "An option that is fixed at creation was edited. Traffic goes on. Undo the edit, on the Service or in the provider's `enforce`. For another provider, share group, instance ID or exposure, set `fairlead.dev/move`.",
    OptionConflict: "The Service disagrees with the instance, or with an earlier Service on it. Make them agree.",
    PortConflict: "Another holds the port. The Service takes it when it is freed.",
    AwaitingInstanceId: "The Service says that its instance is yours, but not which one. Annotate the ID.",
    InstanceNotFound: "No instance has the annotated ID in this account and region. Correct the ID.",
    ReuseRefused: "The instance cannot be reused: a controller holds it, or it is in another network. Use another.",
    InstanceUnusable: "The instance or its EIP is locked, stopped or failed. See the cloud's console.",
    InstanceLost: "The instance or its address vanished, or lost its owner tag. Set `fairlead.dev/recreate-if-lost` to get a new one, with a new address.",
    PreviousOwner: "An earlier Service of this name owns the instance, as after a restore from backup. Once that one is gone, set `fairlead.dev/take-over`. A newcomer to a share group reports it too, while none of the members has been taken over.",
    AmbiguousInstance: "Several instances were made for earlier Services of this name, and nothing tells which one is meant. Name one with `fairlead.dev/instance-id`, or delete the others.",
    Retained: "An earlier Service of this name retained an instance, and this Service got a new one. To have the old address, create the Service with `fairlead.dev/deletion-policy: retain` and the old exposure.",
    ClassNotInTerraform: "Terraform created the Service with no class, and the webhook gave it one. Add the `load_balancer_class` line from the message before the next apply, which would otherwise replace the Service and lose its address.",
    VendorControlled: "The vendor's controller holds the Service, or its instance was released. Set `fairlead.dev/take-over`; if its finalizer came back, stop that controller and remove the finalizer.",
    TakeOverBlocked: "Adopting the instance would interrupt traffic. The message lists the steps: make the Service match the cloud.",
    QuotaExceeded: "A quota is used up. The message names it and the ways out.",
    ShareGroupFull: "No instance of the share group can take the Service, and the group may add none. The message names the limit. The Service is placed as soon as a member leaves, or `maxInstances` or `autoPorts` is raised.",
    BackendsRefused: "Some backends could not be registered; the others serve. The message names them. To leave nodes out, use the backend label annotation, or label them `node.kubernetes.io/exclude-from-external-load-balancers`.",
    NoNodesMatch: "No eligible node has the labels that the backend label annotation asks for, so no request is answered. Correct it, or label nodes.",
    DeleteProtected: "Someone turned on delete protection. Turn it off, or set `fairlead.dev/deletion-policy` to `retain`.",
    CloudRefused: "The cloud refused a call. The message has its error.",
    CloudUnavailable: "The cloud does not answer, fails or throttles. It is retried.",
    NoPools: "The pool selector matches no NodePool, or pools cannot be read. Instances that exist are kept.",
    PoolNameConflict: "Another object has the PoolService name `<service>-<pool>`. Rename the Service or the pool.",
    InvalidProvider: "The provider's spec is wrong. The message names the field. Until a mistake in its policy is mended, no Service gets a new instance or port.",
    SecretMissing: "The provider's Secret, or a key in it, is missing from the operator's namespace.",
    CredentialsRejected: "The cloud rejects the provider's credentials.",
    ClockSkew: "The cloud refuses the time in the operator's requests. Set the clock of the node that the operator runs on.",
    WrongAccount: "The credentials are for another account than the one that holds the provider's instances. Restore the old account's.",
    WrongClusterId: "The provider's instances were tagged under another cluster ID, and would all seem to be gone. Pass the `--cluster-id` that the message names.",
    Orphaned: "An instance, listener, group, EIP, ACL or security group bears this cluster's owner tag and has no Service. See `fairlead orphans`.",
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}: {message}")]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
}

impl Reason {
    /// Whether it says that a Service is not serving for a cause that its owner may well intend.
    pub fn is_idle(self) -> bool {
        matches!(self, Self::NoEndpoints | Self::ZeroWeight)
    }

    pub fn is_about_capacity(self) -> bool {
        matches!(self, Self::PortConflict | Self::QuotaExceeded)
    }

    /// Whether a binding that has nothing on its instance yet is denied a place there.
    pub fn keeps_a_newcomer_out(self) -> bool {
        matches!(self, Self::NotPermitted | Self::PortConflict | Self::OptionConflict)
    }

    /// Whether another instance of a share group might take a Service that was refused for this.
    pub fn is_about_the_instance(self) -> bool {
        self.is_about_capacity()
            || matches!(
                self,
                Self::OptionConflict
                    | Self::InstanceUnusable
                    | Self::InstanceLost
                    | Self::PreviousOwner
                    | Self::ShareGroupFull
            )
    }

    /// Whether a take-over goes ahead although this would remain.
    pub fn lets_take_over(self) -> bool {
        matches!(self, Self::BackendsRefused | Self::ImmutableOption)
    }

    pub fn because(self, message: impl Into<String>) -> Problem {
        Problem { reason: self, message: message.into() }
    }
}

/// The first few items, and how many more there are.
pub fn some_of<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(5).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Ends the message for a missing grant, with the line that the platform team can paste.
pub fn grant_advice(namespace: &str, instance: impl fmt::Display) -> String {
    let selector = format!("{{matchLabels: {{kubernetes.io/metadata.name: {namespace:?}}}}}");
    format!(
        "add to the provider's spec.reuse: - {{instanceIds: [\"{instance}\"], namespaceSelector: {selector}}}"
    )
}

/// A user's text, escaped and cut short for a message.
pub(crate) fn quoted(text: &str) -> String {
    let start: String = text.chars().take(80).collect();
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}
