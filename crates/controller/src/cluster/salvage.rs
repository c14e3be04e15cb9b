//! Reads an object that the API server has stored although our types cannot hold all of it, as it may have under an
//! earlier schema. Such an object still exists: taking it for absent would freeze its ports and orphan its instance.

use std::{borrow::Cow, collections::BTreeMap};

use kube::{Resource, api::ObjectMeta};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};
use serde_json::Value;

/// An annotation on the cached object alone. It holds the error for each field that was left out, as JSON.
const UNREADABLE: &str = "fairlead.dev/unreadable";

#[derive(Clone, Debug)]
pub enum Salvaged<K> {
    /// The object, without any field of its spec or status that cannot be read.
    Read(K),
    /// Even that failed.
    Unreadable(Box<ObjectMeta>, String),
}

/// The path of each field that was left out of a cached object, with the reason.
pub fn unreadable_fields(meta: &ObjectMeta) -> BTreeMap<String, String> {
    let note = meta.annotations.as_ref().and_then(|annotations| annotations.get(UNREADABLE));
    note.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

impl<K: Resource + Clone> Salvaged<K> {
    /// For sending a cached object back.
    pub fn of(object: &K) -> Self {
        let mut object = object.clone();
        object.meta_mut().annotations.iter_mut().for_each(|annotations| drop(annotations.remove(UNREADABLE)));
        Self::Read(object)
    }

    pub fn into_result(self) -> kube::Result<K> {
        match self {
            Self::Read(object) => Ok(object),
            Self::Unreadable(_, error) => Err(kube::Error::SerdeError(serde::de::Error::custom(error))),
        }
    }
}

impl<'de, K: Resource + DeserializeOwned> Deserialize<'de> for Salvaged<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (mut json, mut left_out) = (Value::deserialize(deserializer)?, BTreeMap::new());
        loop {
            let error = match K::deserialize(&json) {
                Ok(object) if left_out.is_empty() => return Ok(Self::Read(object)),
                Ok(mut object) => {
                    let (meta, note) = (object.meta_mut(), serde_json::json!(left_out).to_string());
                    tracing::warn!(
                        meta.namespace,
                        meta.name,
                        fields = note,
                        "an object has fields that cannot be read"
                    );
                    meta.annotations.get_or_insert_default().insert(UNREADABLE.into(), note);
                    return Ok(Self::Read(object));
                }
                Err(error) => error.to_string(),
            };
            let Some((path, rest)) = without_the_cause_of::<K>(&error, &json) else {
                let meta = ObjectMeta::deserialize(&json["metadata"]).map_err(serde::de::Error::custom)?;
                return Ok(Self::Unreadable(meta.into(), error));
            };
            left_out.insert(path, error);
            json = rest;
        }
    }
}

/// Serde names no path inside a flattened struct, so this looks for the field whose removal ends the error.
fn without_the_cause_of<K: DeserializeOwned>(error: &str, json: &Value) -> Option<(String, Value)> {
    let fields_of =
        |part: &'static str| json[part].as_object().into_iter().flatten().map(move |(name, _)| (part, name));
    fields_of("spec").chain(fields_of("status")).find_map(|(part, name)| {
        let mut rest = json.clone();
        rest[part].as_object_mut()?.remove(name);
        let next = K::deserialize(&rest).err().map(|next| next.to_string());
        let helps = next.is_none_or(|next| next != error && next != format!("missing field `{name}`"));
        helps.then(|| (format!("{part}.{name}"), rest))
    })
}

impl<K: Serialize> Serialize for Salvaged<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Read(object) => object.serialize(serializer),
            Self::Unreadable(_, error) => Err(serde::ser::Error::custom(error)),
        }
    }
}

impl<K: Resource> Resource for Salvaged<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(of: &Self::DynamicType) -> Cow<'_, str> {
        K::kind(of)
    }

    fn group(of: &Self::DynamicType) -> Cow<'_, str> {
        K::group(of)
    }

    fn version(of: &Self::DynamicType) -> Cow<'_, str> {
        K::version(of)
    }

    fn plural(of: &Self::DynamicType) -> Cow<'_, str> {
        K::plural(of)
    }

    fn meta(&self) -> &ObjectMeta {
        match self {
            Self::Read(object) => object.meta(),
            Self::Unreadable(meta, _) => meta,
        }
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        match self {
            Self::Read(object) => object.meta_mut(),
            Self::Unreadable(meta, _) => meta,
        }
    }
}
