//! What a provider is built from.

use std::{collections::BTreeMap, fmt, str::FromStr, sync::Arc};

use fairlead_model::{Capabilities, Digest, Provider};

use crate::{Client, Credentials};

/// One cloud product.
#[derive(Clone, Copy, Debug)]
pub struct Driver {
    pub capabilities: &'static Capabilities,
    /// The names that a provider's `endpoints` may use.
    pub hosts: &'static [&'static str],
    /// Checks the settings, and makes no call.
    pub connect: fn(Connection) -> Result<Arc<dyn Provider>, SettingsError>,
}

pub struct Connection {
    /// The first part of every owner tag.
    pub cluster: Digest,
    /// The vendor's ID for the cluster, for the vendor's own tags.
    pub vendor_cluster_id: String,
    /// Lower-case letters, digits and dashes.
    pub region: String,
    pub vpc_id: Option<String>,
    pub subnet_ids: Vec<String>,
    /// The project or resource group for all that is created.
    pub project: Option<String>,
    pub endpoints: Endpoints,
    pub credentials: Credentials,
    pub client: Client,
}

/// Where calls go, other than to the vendor's public hosts.
#[derive(Clone, Debug, Default)]
pub struct Endpoints {
    /// By the names in [`Driver::hosts`].
    pub single: BTreeMap<String, Endpoint>,
    /// Replaces every other host, those for tokens and metadata too.
    pub all: Option<Endpoint>,
    /// The vendor's hosts inside the VPC are to be used.
    pub private: bool,
}

impl Endpoints {
    pub fn configured(&self, host: &str) -> Option<Endpoint> {
        self.single.get(host).or(self.all.as_ref()).cloned()
    }

    /// The endpoint that is configured for the host of this name, else `default`.
    pub fn or(&self, host: &str, default: &str) -> Result<Endpoint, SettingsError> {
        self.configured(host).map_or_else(|| default.parse(), Ok)
    }
}

impl Connection {
    pub fn required_vpc(&self) -> Result<String, SettingsError> {
        self.vpc_id.clone().ok_or_else(|| SettingsError::new("network.vpcId", "must be set"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("spec.{field}: {message}")]
pub struct SettingsError {
    pub field: &'static str,
    pub message: String,
}

impl SettingsError {
    pub fn new(field: &'static str, message: impl Into<String>) -> Self {
        Self { field, message: message.into() }
    }
}

/// A scheme and a host, with no path. It prints without a final slash.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    scheme: String,
    host: String,
}

impl Endpoint {
    /// The `Host` header: with the port, unless that is the scheme's own.
    pub fn host(&self) -> &str {
        &self.host
    }
}

impl FromStr for Endpoint {
    type Err = SettingsError;

    fn from_str(text: &str) -> Result<Self, SettingsError> {
        let url = reqwest::Url::parse(text.trim()).ok().filter(|url| {
            let bare = url.path() == "/" && url.query().is_none() && !url.authority().contains('@');
            bare && matches!(url.scheme(), "http" | "https")
        });
        let url = url.ok_or_else(|| {
            SettingsError::new("endpoint", "must be http(s)://host[:port], with nothing after it")
        })?;
        Ok(Self { scheme: url.scheme().to_owned(), host: url.authority().to_owned() })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme, self.host)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_is_a_scheme_and_a_host() {
        assert_eq!(
            "http://127.0.0.1:9000/".parse::<Endpoint>().unwrap().to_string(),
            "http://127.0.0.1:9000"
        );
        assert_eq!("https://API.example:443".parse::<Endpoint>().unwrap().host(), "api.example");
        for text in
            ["api.example", "ftp://api.example", "https://api.example/v1", "https://me:pw@api.example"]
        {
            assert!(text.parse::<Endpoint>().is_err(), "{text}");
        }
    }
}
