//! The annotations that mean the same on every cloud.

use super::{Kind, Role, Row, Table};

/// `<port><infix><option>` sets a listener option for one port, given by number or by name.
pub const PORT_KEY_INFIX: &str = ".port.fairlead.dev/";
pub const NOT_PER_PORT: &str = "only listener options can be set for one port";

const INSTANCE_IDS: Kind = Kind::text(
    r"[A-Za-z0-9][\w.-]{0,127}|([a-z0-9.-]+\s*=\s*[A-Za-z0-9][\w.-]{0,127}\s*(,\s*|$))+",
    "an instance ID, or <pool>=<ID>,...",
);

const DURATION: Kind = Kind::text(
    "([0-9]{1,3}h)([0-9]{1,4}m)?([0-9]{1,5}s)?|([0-9]{1,4}m)([0-9]{1,5}s)?|[0-9]{1,5}s|never",
    "a time of under 1000 hours, such as 90s, 10m or 1h30m; or never",
);

pub const PORTABLE: Table = Table {
    prefixes: &["fairlead.dev/"],
    rows: &[
        Row::core("provider", Role::Provider, Kind::NAME, "The provider for a Service that has no class. It outranks a class of Fairlead's.")
            .immutable(),
        Row::core(
            "exposure",
            Role::Exposure,
            Kind::Choice(&["public", "private"]),
            "Whether the address is on the internet.",
        )
        .default("public")
        .immutable(),
        Row::core(
            "backends",
            Role::Backends,
            Kind::Choice(&["nodes", "pods"]),
            "Whether traffic goes to nodePorts or straight to pods.",
        )
        .default("nodes"),
        Row::core(
            "instance-id",
            Role::InstanceId,
            INSTANCE_IDS,
            "An existing instance to use. It is never deleted.",
        )
        .immutable(),
        Row::core(
            "share-group",
            Role::ShareGroup,
            Kind::NAME,
            "Services with the same group share an instance, made for the first and deleted after the last.",
        )
        .immutable(),
        Row::core(
            "ports",
            Role::Ports,
            Kind::Choice(&["auto", "fixed"]),
            "With auto, in a share group that has autoPorts, Fairlead picks each listener's port. The status shows it.",
        )
        .default("fixed")
        .immutable(),
        Row::core(
            "move",
            Role::Move,
            DURATION,
            "Lets an edit to the provider, share group, instance ID or exposure move the Service to another instance. The old address serves for this long after the new one is shown. In a provider's enforce, never forbids moves.",
        ),
        Row::core(
            "deletion-policy",
            Role::DeletionPolicy,
            Kind::Choice(&["delete", "retain"]),
            "With retain, the instance and its address outlive the Service. One of the same name can reuse it by ID; any other needs a grant.",
        )
        .default("delete"),
        Row::core(
            "ip-mode",
            Role::IpMode,
            Kind::Choice(&["VIP", "Proxy"]),
            "The ipMode in the Service's status. Unset: Proxy if a listener is L7, adds PROXY protocol or has an automatic port.",
        ),
        Row::core(
            "paused",
            Role::Paused,
            Kind::BOOL,
            "Make no cloud write for this Service, teardown included.",
        )
        .default("false"),
        Row::core(
            "take-over",
            Role::TakeOver,
            Kind::BOOL,
            "Adopt the instance of the vendor's controller, or of an earlier Service of this name.",
        )
        .default("false"),
        Row::core(
            "release",
            Role::Release,
            Kind::BOOL,
            "Remove Fairlead's owner tags and finalizer, and leave the instance serving.",
        )
        .default("false"),
        Row::core(
            "recreate-if-lost",
            Role::RecreateIfLost,
            Kind::BOOL,
            "Make a new instance, with a new address, if the old one vanishes.",
        )
        .default("false"),
        Row::bookkeeping("bound", "Written by releases before 0.3.0. It has no effect, and Fairlead removes it."),
    ],
};
