//! The kinds that the server knows, and how objects are named.

use std::fmt;

use serde_json::Value;

macro_rules! kinds {
    ($($name:ident: $version:literal, $plural:literal, $scope:ident;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize)]
        pub enum Kind {
            $($name,)*
        }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$name => stringify!($name),)* }
            }

            pub fn api_version(self) -> &'static str {
                match self { $(Self::$name => $version,)* }
            }

            pub fn plural(self) -> &'static str {
                match self { $(Self::$name => $plural,)* }
            }

            fn scope(self) -> Scope {
                match self { $(Self::$name => Scope::$scope,)* }
            }
        }
    };
}

kinds! {
    Namespace: "v1", "namespaces", Cluster;
    Node: "v1", "nodes", Cluster;
    Pod: "v1", "pods", Namespace;
    Secret: "v1", "secrets", Namespace;
    Service: "v1", "services", Namespace;
    EndpointSlice: "discovery.k8s.io/v1", "endpointslices", Namespace;
    Event: "events.k8s.io/v1", "events", Namespace;
    Lease: "coordination.k8s.io/v1", "leases", Namespace;
    CustomResourceDefinition: "apiextensions.k8s.io/v1", "customresourcedefinitions", Cluster;
    LoadBalancerProvider: "fairlead.dev/v1alpha1", "loadbalancerproviders", Cluster;
    LoadBalancerBinding: "fairlead.dev/v1alpha1", "loadbalancerbindings", Namespace;
    NodePool: "apps.openyurt.io/v1beta2", "nodepools", Cluster;
    PoolService: "network.openyurt.io/v1alpha1", "poolservices", Namespace;
}

#[derive(PartialEq)]
enum Scope {
    Cluster,
    Namespace,
}

impl Kind {
    pub const CUSTOM: [Self; 4] =
        [Self::LoadBalancerProvider, Self::LoadBalancerBinding, Self::NodePool, Self::PoolService];

    pub fn is_namespaced(self) -> bool {
        self.scope() == Scope::Namespace
    }

    pub(super) fn group(self) -> &'static str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    /// The definition that a custom kind needs in order to be served.
    pub fn definition(self) -> Option<Key> {
        let name = || format!("{}.{}", self.plural(), self.group());
        Self::CUSTOM.contains(&self).then(|| Self::CustomResourceDefinition.key(&name()))
    }

    /// A Service has none, so its conditions cannot say which edit they are about.
    pub(super) fn has_generation(self) -> bool {
        Self::CUSTOM.contains(&self) || matches!(self, Self::EndpointSlice | Self::CustomResourceDefinition)
    }

    /// `name` is `<namespace>/<name>`, or a bare name in the namespace `default`.
    pub fn key(self, name: &str) -> Key {
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        self.key_in(namespace, name)
    }

    pub fn key_in(self, namespace: &str, name: &str) -> Key {
        let namespace = if self.is_namespaced() { namespace } else { "" };
        Key { kind: self, namespace: namespace.to_owned(), name: name.to_owned() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub kind: Kind,
    /// Empty for a kind that has none.
    pub namespace: String,
    pub name: String,
}

impl Key {
    /// The key of a manifest, if its kind is known and it has a name.
    pub fn of(object: &Value) -> Option<Self> {
        let kind = Kind::ALL.iter().find(|kind| object["kind"] == kind.name())?;
        let metadata = &object["metadata"];
        Some(kind.key_in(metadata["namespace"].as_str().unwrap_or("default"), metadata["name"].as_str()?))
    }

    /// The inverse of [`Kind::key`].
    pub fn path(&self) -> String {
        if self.kind.is_namespaced() {
            format!("{}/{}", self.namespace, self.name)
        } else {
            self.name.clone()
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name(), self.path())
    }
}
