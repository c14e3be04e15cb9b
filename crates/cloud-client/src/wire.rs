//! Parameters and replies as the clouds' APIs have them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Display,
    str::FromStr,
};

use fairlead_model::{CloudError, CloudResult, Fault, options::Kind};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::Value;

use crate::{Action, Response};

/// The most pages that one listing follows, so that a faulty cursor cannot go on for ever.
pub const MAX_PAGES: usize = 1000;

/// Flattened query parameters, sorted by name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Params(BTreeMap<String, String>);

impl Params {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn set(mut self, name: impl Into<String>, value: impl Display) -> Self {
        self.0.insert(name.into(), value.to_string());
        self
    }

    pub fn maybe(self, name: &str, value: Option<impl Display>) -> Self {
        value.into_iter().fold(self, |params, value| params.set(name, value))
    }

    pub fn all<N: Into<String>>(self, pairs: impl IntoIterator<Item = (N, impl Display)>) -> Self {
        pairs.into_iter().fold(self, |params, (name, value)| params.set(name, value))
    }

    /// `name.1`, `name.2`, ...
    pub fn list(self, name: &str, items: impl IntoIterator<Item = impl Display>) -> Self {
        self.all(items.into_iter().zip(1..).map(|(item, n)| (format!("{name}.{n}"), item)))
    }

    /// `name.1.Field`, `name.2.Field`, ...
    pub fn objects(self, name: &str, items: impl IntoIterator<Item = Self>) -> Self {
        items.into_iter().zip(1..).fold(self, |params, (item, n)| {
            params.all(item.0.into_iter().map(|(field, value)| (format!("{name}.{n}.{field}"), value)))
        })
    }

    /// `name.1.Key`, `name.1.Value`, ...
    pub fn tags(self, name: &str, tags: &BTreeMap<String, String>) -> Self {
        self.objects(name, tags.iter().map(|(key, value)| Self::new().set("Key", key).set("Value", value)))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }
}

/// A reply that cannot be read leaves the outcome unknown.
pub fn json<T: DeserializeOwned>(action: Action, reply: &Response) -> CloudResult<T> {
    // The parser's own message would quote the reply, which can hold keys.
    serde_json::from_slice(reply.body()).map_err(|error| {
        unreadable(
            action,
            format!(
                "HTTP {}, {:?} error at column {}",
                reply.status().as_u16(),
                error.classify(),
                error.column()
            ),
        )
    })
}

pub fn unreadable(action: Action, what: impl Into<String>) -> CloudError {
    action.error(Fault::Uncertain, "UnreadableReply", what)
}

pub fn no_such_vpc(action: Action, vpc: &str, region: &str) -> CloudError {
    let message =
        format!("the account of these credentials has no {vpc} in {region}; correct spec.network.vpcId");
    action.error(Fault::Refused, "NoSuchVpc", message)
}

/// The text of a string, a number or a boolean.
pub fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

/// For `deserialize_with`: a value that may come quoted or bare. Null and `""` are `None`.
pub fn loose<'de, D: Deserializer<'de>, T: FromStr>(deserializer: D) -> Result<Option<T>, D::Error> {
    let text = scalar(&Value::deserialize(deserializer)?).filter(|text| !text.is_empty());
    text.map(|text| text.parse().map_err(|_| serde::de::Error::custom("a malformed value"))).transpose()
}

/// For `deserialize_with`: the ID of something. A garbled one would make that thing seem gone.
pub fn id<'de, D: Deserializer<'de>, T: From<String>>(deserializer: D) -> Result<T, D::Error> {
    let id = Kind::ID.canonical(&String::deserialize(deserializer)?);
    id.map(T::from).ok_or_else(|| serde::de::Error::custom("a malformed ID"))
}

/// For `deserialize_with`: null reads as the default.
pub fn nullable<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// Follows a cursor to the end. `page` gets `None` first, and returns items with the next cursor.
pub async fn pages<T, F>(action: Action, mut page: impl FnMut(Option<String>) -> F) -> CloudResult<Vec<T>>
where
    F: Future<Output = CloudResult<(Vec<T>, Option<String>)>>,
{
    let (mut all, mut cursor, mut followed) = (Vec::new(), None, BTreeSet::new());
    for _ in 0..MAX_PAGES {
        let (items, next) = page(cursor).await?;
        all.extend(items);
        if next.as_ref().is_some_and(|next| !followed.insert(next.clone())) {
            return Err(unreadable(action, "the list leads back to a page that was read"));
        }
        cursor = next;
        if cursor.is_none() {
            return Ok(all);
        }
    }
    Err(unreadable(action, format!("the list has more than {MAX_PAGES} pages")))
}

/// Reads numbered pages. `page` gets the number, from 1, and returns items with the total count.
///
/// A deletion between two pages shifts an item out of sight, so a total that falls is an error.
pub async fn numbered_pages<T, F>(action: Action, mut page: impl FnMut(usize) -> F) -> CloudResult<Vec<T>>
where
    F: Future<Output = CloudResult<(Vec<T>, usize)>>,
{
    let (mut all, mut last_total) = (Vec::new(), 0);
    for number in 1..=MAX_PAGES {
        let (items, total) = page(number).await?;
        if total < last_total || (items.is_empty() && all.len() < total) {
            return Err(action.error(Fault::Busy, "ListChanged", "the list shrank while it was read"));
        }
        last_total = total;
        all.extend(items);
        if all.len() >= total {
            return Ok(all);
        }
    }
    Err(unreadable(action, format!("the list has more than {MAX_PAGES} pages")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_page_token_that_comes_again_ends_the_list_with_an_error() {
        let mut calls = 0;
        let page = |_| {
            calls += 1;
            std::future::ready(Ok((vec![calls], Some(format!("token-{}", calls % 2)))))
        };
        assert!(pages(Action::read("List"), page).await.is_err());
        assert_eq!(calls, 3);
    }
}
