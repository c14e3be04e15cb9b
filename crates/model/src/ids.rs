//! Identifiers, each its own type so that one cannot stand in for another.

use std::{fmt, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! identifiers {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, JsonSchema)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    )*};
}

identifiers! {
    /// The cloud's ID of a load balancer instance.
    InstanceId;
    /// The cloud's ID of a backend group.
    GroupId;
    /// Tells the backend groups of one Service apart. At most 32 letters, digits and dashes.
    GroupLabel;
    /// The cloud's ID of a machine or a network interface.
    ServerId;
    /// The cloud's ID of a public address that is a resource of its own.
    AddressId;
    /// The cloud's ID of an access control list.
    AclId;
    /// The cloud's ID of a security group.
    SecurityGroupId;
    /// The same for all credentials of one cloud account.
    AccountId;
}
