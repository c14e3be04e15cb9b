//! One object in a file: from its text to its type, and back to the line of a mistake.

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use serde_path_to_error::Segment;

use super::{
    ANNOTATIONS, Finding, Manifest,
    tree::{Body, Node},
};

/// The mappings whose values must be text.
const TEXT_MAPS: [&[&str]; 6] = [
    &ANNOTATIONS,
    &["metadata", "labels"],
    &["spec", "selector"],
    &["spec", "defaults"],
    &["spec", "enforce"],
    &["spec", "tags"],
];

/// An object as it stands in its file.
#[derive(Clone)]
pub struct Source {
    pub(super) file: String,
    pub(super) api_version: String,
    pub(super) kind: String,
    pub(super) node: Node,
}

impl Source {
    /// Such as `Service shop/web`.
    pub fn title(&self) -> String {
        let meta =
            |field| self.node.at(&["metadata", field]).filter(|node| !node.is_null()).and_then(Node::text);
        let namespace =
            meta("namespace").map(|namespace| format!("{}/", shortened(namespace))).unwrap_or_default();
        format!("{} {namespace}{}", shortened(&self.kind), shortened(meta("name").unwrap_or("with no name")))
    }

    /// An error about `key`, on the line of `path`.
    pub fn error(&self, path: &[&str], key: &str, message: impl Into<String>) -> Finding {
        Finding {
            object: Some(self.title()),
            key: Some(shortened(key).to_owned()).filter(|key| !key.is_empty()),
            ..Finding::in_file(&self.file, Some(self.node.line_of(path)), message)
        }
    }

    pub fn field_error(&self, path: &[&str], message: impl Into<String>) -> Finding {
        self.error(path, &path.join("."), message)
    }

    pub(super) fn parse<K: Serialize + DeserializeOwned>(
        self,
        findings: &mut Vec<Finding>,
    ) -> Option<Manifest<K>> {
        let mut json = self.node.json();
        for path in TEXT_MAPS {
            self.require_text(path, &mut json, findings);
        }
        self.find_repeated_keys(&[], &self.node, findings);
        match serde_path_to_error::deserialize::<_, K>(&json) {
            Ok(object) => {
                let understood = serde_json::to_value(&object).unwrap_or_default();
                for (field, _) in self.node.entries().filter(|(field, _)| *field != "status") {
                    self.find_unknown_fields(&[field], &json[field], &understood[field], findings);
                }
                Some(Manifest { object, json, source: self })
            }
            Err(error) => {
                let path = error.path().iter().map(|segment| match segment {
                    Segment::Seq { index } => index.to_string(),
                    other => other.to_string(),
                });
                let path: Vec<_> = path.collect();
                let path: Vec<_> = path.iter().map(String::as_str).collect();
                // The error would quote a value, which may be a key to a cloud.
                let message =
                    if self.kind == "Secret" { "is malformed".to_owned() } else { error.inner().to_string() };
                findings.push(self.field_error(&path, message));
                None
            }
        }
    }

    /// Reports each value that is not text, and puts what was meant in its place, so that it is checked too.
    fn require_text(&self, path: &[&str], json: &mut Value, findings: &mut Vec<Finding>) {
        for (key, node) in self.node.at(path).into_iter().flat_map(Node::entries) {
            let error = |message: String| self.error(&[path, &[key]].concat(), key, message);
            let value = path.iter().fold(&mut *json, |json, field| &mut json[field]);
            let spelt = node.text().filter(|_| !node.is_null()).unwrap_or_default();
            let as_read = std::mem::replace(&mut value[key], spelt.into());
            let misread = match as_read {
                Value::String(_) | Value::Null => None,
                Value::Bool(_) => Some(format!("{spelt} is read as a boolean; quote it: \"{spelt}\"")),
                Value::Number(_) => Some(format!("{spelt} is read as a number; quote it: \"{spelt}\"")),
                Value::Array(_) | Value::Object(_) => Some("the value must be text; quote it".to_owned()),
            };
            findings.extend(misread.map(error));
        }
    }

    fn find_repeated_keys(&self, path: &[&str], node: &Node, findings: &mut Vec<Finding>) {
        let children: Vec<_> = match &node.body {
            Body::List(items) => items.iter().enumerate().map(|(at, item)| (at.to_string(), item)).collect(),
            _ => node.entries().map(|(key, child)| (key.clone(), child)).collect(),
        };
        for (key, child) in children {
            let below = [path, &[&key]].concat();
            // A second kind has been reported as a second object.
            if let Some(first) = child.replaces.filter(|_| below != ["kind"]) {
                let shown = if TEXT_MAPS.contains(&path) { key.clone() } else { below.join(".") };
                let message = format!("is set on line {first} too, which has no effect");
                findings.push(self.error(&below, &shown, message).into_warning());
            }
            self.find_repeated_keys(&below, child, findings);
        }
    }

    /// A field that says something, and is lost on the way through its type, is not one of the type's.
    fn find_unknown_fields(&self, path: &[&str], given: &Value, known: &Value, findings: &mut Vec<Finding>) {
        let mut descend = |key: &str, given, known| {
            self.find_unknown_fields(&[path, &[key]].concat(), given, known, findings);
        };
        match given {
            Value::Null | Value::Bool(false) => {}
            Value::Object(fields) if fields.is_empty() || !known.is_null() => {
                fields.iter().for_each(|(key, field)| descend(key, field, &known[key]));
            }
            Value::Array(items) if items.is_empty() || !known.is_null() => {
                items.iter().enumerate().for_each(|(at, item)| descend(&at.to_string(), item, &known[at]));
            }
            _ if known.is_null() => {
                findings.push(self.field_error(path, "is not a known field").into_warning());
            }
            _ => {}
        }
    }
}

/// No name in Kubernetes is longer than this, and every finding repeats its object's.
fn shortened(name: &str) -> &str {
    &name[..name.floor_char_boundary(317)]
}
