//! Reads the loosely typed values of replies.

use fairlead_cloud_client::wire::{loose, nullable, scalar};
use fairlead_model::Protocol;
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::{Map, Value};

/// A list that is left out, or is an empty object, when it has no items.
pub fn optional<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    let list: std::collections::BTreeMap<String, Option<Vec<T>>> = nullable(deserializer)?;
    Ok(list.into_values().flatten().flatten().collect())
}

pub fn number<'de, D: Deserializer<'de>, T: std::str::FromStr>(deserializer: D) -> Result<T, D::Error> {
    loose(deserializer)?.ok_or_else(|| D::Error::custom("an empty value"))
}

pub fn protocol<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Protocol, D::Error> {
    Protocol::parse(&String::deserialize(deserializer)?)
        .ok_or_else(|| D::Error::custom("an unknown protocol"))
}

/// The fields that the option table looks up by name.
#[derive(Clone, Default, Deserialize)]
pub struct Fields(pub Map<String, Value>);

impl Fields {
    pub fn get(&self, name: &str) -> Option<String> {
        self.0.get(name).and_then(scalar).filter(|value| !value.is_empty())
    }

    /// The value at a path such as `HealthCheck.HealthCheckType`. A list is joined by commas.
    pub fn at(&self, path: &str) -> Option<String> {
        let value = match path.split_once('.') {
            Some((object, field)) => self.0.get(object)?.get(field)?,
            None => self.0.get(path)?,
        };
        match value {
            Value::Array(items) => Some(items.iter().filter_map(scalar).collect::<Vec<_>>().join(",")),
            value => scalar(value),
        }
    }
}
