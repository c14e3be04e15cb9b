//! One option.

use super::Kind;
use crate::{Protocol, problem::quoted};

#[derive(Clone, Copy, Debug)]
#[expect(clippy::struct_excessive_bools, reason = "each is a fact of its own")]
pub struct Row {
    /// The annotation key after the table's prefix, or a whole key if it has a slash. Two rows may
    /// share a name if they are for different listener protocols.
    pub name: &'static str,
    /// Other spellings. If several are set, `name` wins.
    pub aliases: &'static [&'static str],
    pub kind: Kind,
    /// Other spellings of values: `(accepted, canonical)`.
    pub synonyms: &'static [(&'static str, &'static str)],
    /// Sent at creation, and once when the annotation is removed.
    pub default: Option<&'static str>,
    pub scope: Scope,
    pub mutability: Mutability,
    /// Removing the annotation leaves the cloud's value as it is.
    pub keep_on_removal: bool,
    /// Applies only while another option of its part has one of these values.
    pub only_when: Option<(&'static str, &'static [&'static str])>,
    /// Must be set whenever it applies.
    pub required: bool,
    /// Read from the NodePool's annotations, and never from the Service's.
    pub from_pool: bool,
    /// It restricts who may connect, so a port is open only while it is in force.
    pub guards: bool,
    /// It changes who can connect to every port of the instance, so all the Services there must agree on it.
    pub needs_consent: bool,
    /// The API field. Empty if the provider handles the option by hand.
    pub field: &'static str,
    pub help: &'static str,
    /// Whether a wanted value is met by the one in the cloud, where that takes less than being equal.
    pub is_met_by: Option<fn(&str, &str) -> bool>,
    /// The IDs of the existing public addresses that a value claims. The provider's `reuse` list governs them.
    pub claimed_addresses: fn(&str) -> Vec<&str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Instance,
    /// A separate public address.
    Address,
    Listener(&'static [Protocol]),
    /// The backend group behind a listener.
    Group(&'static [Protocol]),
    /// The core acts on it. The pairs translate the vendor's values into the role's, where they differ.
    Core(Role, &'static [(&'static str, &'static str)]),
    /// Known, but of no effect here. The row's help says why.
    Ignored,
    /// Written by the vendor's controller for itself, and passed over in silence.
    Bookkeeping,
}

/// What a set of options belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Instance,
    Address,
    Listener(Protocol),
    /// The backend group behind such a listener.
    Group(Protocol),
    /// Both of those. A spec has their options together.
    Port(Protocol),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mutability {
    InPlace,
    /// An edit is reported, and changes nothing.
    Immutable,
    /// Used at creation. Later it is enforced only while the named option is set.
    EditableWith(&'static str),
}

/// A meaning that the core knows, whichever key carries it. Each lists its values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    /// A provider's name.
    Provider,
    /// `public`, `private`.
    Exposure,
    /// `nodes`, `pods`.
    Backends,
    /// An ID, or `<pool>=<id>,...`.
    InstanceId,
    /// The ID of the instance that the vendor's controller made. Used only to take it over.
    InheritedId,
    /// `true`: wait for an instance ID rather than create an instance.
    UserManaged,
    /// A name.
    ShareGroup,
    /// `auto`, `fixed`.
    Ports,
    /// A duration, such as `1h30m`, or `never`.
    Move,
    /// `delete`, `retain`.
    DeletionPolicy,
    /// `VIP`, `Proxy`.
    IpMode,
    /// `true`, `false`; so are the next six.
    Paused,
    TakeOver,
    Release,
    RecreateIfLost,
    ForceOverride,
    RemoveCordoned,
    FreezeWeights,
    /// [`Kind::PROTOCOL_PORTS`].
    Protocols,
    /// `<HTTP port>:<HTTPS port>,...`.
    Redirects,
    /// `<first>-<last>:<port>,...`.
    PortRanges,
    /// [`Kind::GROUP_PORTS`].
    JoinGroups,
    /// [`Kind::LABELS`].
    NodeLabels,
    /// A number.
    MaxNodes,
    /// `ipv4`, `ipv6`, `dual`.
    BackendFamily,
    /// [`Kind::WEIGHT`] of each backend.
    Weight,
    /// [`Kind::WEIGHT`] of all backends together.
    TotalWeight,
    /// `base=<weight>,<node>=<weight>,...`.
    NodeWeights,
    /// `<key>=<value>,...`. If the row is immutable, tags can only be removed, and only all at once.
    Tags,
    /// A host name.
    Hostname,
    /// `main`, `all`, `bound`.
    PublishedAddresses,
}

impl Row {
    pub const fn new(name: &'static str, scope: Scope, kind: Kind, help: &'static str) -> Self {
        Self {
            name,
            aliases: &[],
            kind,
            synonyms: &[],
            default: None,
            scope,
            mutability: Mutability::InPlace,
            keep_on_removal: false,
            only_when: None,
            required: false,
            from_pool: false,
            guards: false,
            needs_consent: false,
            field: "",
            help,
            is_met_by: None,
            claimed_addresses: |_| Vec::new(),
        }
    }

    pub const fn instance(name: &'static str, kind: Kind, help: &'static str) -> Self {
        Self::new(name, Scope::Instance, kind, help)
    }

    pub const fn address(name: &'static str, kind: Kind, help: &'static str) -> Self {
        Self::new(name, Scope::Address, kind, help)
    }

    pub const fn listener(
        name: &'static str,
        on: &'static [Protocol],
        kind: Kind,
        help: &'static str,
    ) -> Self {
        Self::new(name, Scope::Listener(on), kind, help)
    }

    pub const fn group(
        name: &'static str,
        behind: &'static [Protocol],
        kind: Kind,
        help: &'static str,
    ) -> Self {
        Self::new(name, Scope::Group(behind), kind, help)
    }

    pub const fn core(name: &'static str, role: Role, kind: Kind, help: &'static str) -> Self {
        Self::new(name, Scope::Core(role, &[]), kind, help)
    }

    /// `why` ends the sentence "it has no effect: ...".
    pub const fn ignored(name: &'static str, why: &'static str) -> Self {
        Self::new(name, Scope::Ignored, Self::ANYTHING, why)
    }

    pub const fn bookkeeping(name: &'static str, help: &'static str) -> Self {
        Self::new(name, Scope::Bookkeeping, Self::ANYTHING, help)
    }

    const ANYTHING: Kind = Kind::text("(?s).*", "anything");

    /// Translates a core option's values: `(the vendor's, the role's)`.
    pub const fn meaning(mut self, values: &'static [(&'static str, &'static str)]) -> Self {
        if let Scope::Core(role, _) = self.scope {
            self.scope = Scope::Core(role, values);
        }
        self
    }

    pub const fn aliases(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    pub const fn synonyms(self, synonyms: &'static [(&'static str, &'static str)]) -> Self {
        Self { synonyms, ..self }
    }

    pub const fn default(self, value: &'static str) -> Self {
        Self { default: Some(value), ..self }
    }

    pub const fn field(self, field: &'static str) -> Self {
        Self { field, ..self }
    }

    pub const fn immutable(self) -> Self {
        Self { mutability: Mutability::Immutable, ..self }
    }

    pub const fn editable_with(self, option: &'static str) -> Self {
        Self { mutability: Mutability::EditableWith(option), ..self }
    }

    pub const fn keep_on_removal(self) -> Self {
        Self { keep_on_removal: true, ..self }
    }

    pub const fn only_when(self, option: &'static str, values: &'static [&'static str]) -> Self {
        Self { only_when: Some((option, values)), ..self }
    }

    pub const fn required(self) -> Self {
        Self { required: true, ..self }
    }

    pub const fn on_pool(self) -> Self {
        Self { from_pool: true, ..self }
    }

    pub const fn guarding(self) -> Self {
        Self { guards: true, ..self }
    }

    pub const fn by_consent(self) -> Self {
        Self { needs_consent: true, ..self }
    }

    pub const fn met_by(self, is_met_by: fn(&str, &str) -> bool) -> Self {
        Self { is_met_by: Some(is_met_by), ..self }
    }

    pub const fn claiming(self, claimed_addresses: fn(&str) -> Vec<&str>) -> Self {
        Self { claimed_addresses, ..self }
    }

    /// Whether it can be set for each port.
    pub fn is_for_ports(&self) -> bool {
        matches!(self.scope, Scope::Listener(_) | Scope::Group(_))
    }

    pub fn role(&self) -> Option<Role> {
        if let Scope::Core(role, _) = self.scope { Some(role) } else { None }
    }

    pub fn has_effect(&self) -> bool {
        !matches!(self.scope, Scope::Ignored | Scope::Bookkeeping)
    }

    /// Whether this value asks to keep clients out. One that cannot be read counts too.
    pub fn restricts(&self, value: &str) -> bool {
        self.guards
            && self.only_when.is_none()
            && !value.trim().is_empty()
            && self.canonical(value).is_none_or(|value| Some(value.as_str()) != self.default)
    }

    /// Tells users why `value` is wrong.
    pub fn refusal(&self, value: &str) -> String {
        format!("{} is not allowed; allowed: {}", quoted(value), self.kind.allowed())
    }

    pub fn belongs_to(&self, part: Part) -> bool {
        match (self.scope, part) {
            (Scope::Instance, Part::Instance) | (Scope::Address, Part::Address) => true,
            (Scope::Listener(protocols), Part::Listener(protocol) | Part::Port(protocol))
            | (Scope::Group(protocols), Part::Group(protocol) | Part::Port(protocol)) => {
                protocols.contains(&protocol)
            }
            _ => false,
        }
    }

    /// The canonical form of a valid value.
    pub fn canonical(&self, text: &str) -> Option<String> {
        let synonym = self.synonyms.iter().find(|(accepted, _)| accepted.eq_ignore_ascii_case(text.trim()));
        self.kind.canonical(synonym.map_or(text, |(_, canonical)| canonical))
    }
}
