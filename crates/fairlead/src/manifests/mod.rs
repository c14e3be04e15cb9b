//! Kubernetes objects from files, read as `kubectl apply` reads them.

mod files;
mod finding;
mod node_ports;
mod scalar;
mod source;
mod tree;

use std::path::{Path, PathBuf};

pub use finding::Finding;
use kube::Resource;
pub use node_ports::assign_node_ports;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
pub use source::Source;
use tree::{Body, Node};

pub const ANNOTATIONS: [&str; 2] = ["metadata", "annotations"];

#[derive(Default)]
pub struct Manifests {
    objects: Vec<Source>,
    has_documents: bool,
    pub findings: Vec<Finding>,
}

pub struct Manifest<K> {
    pub object: K,
    /// Just what the file says.
    pub json: Value,
    pub source: Source,
}

impl Manifests {
    pub fn read(paths: &[PathBuf]) -> Self {
        let mut manifests = Self::default();
        for path in paths {
            manifests.has_documents = false;
            let findings = manifests.findings.len();
            match files::expand(path) {
                Ok(files) => files.iter().for_each(|file| manifests.read_file(file)),
                Err(error) => manifests.refuse(path, None, format!("cannot be read: {error}")),
            }
            // A step before this one that failed leaves an empty file or pipe.
            if !manifests.has_documents && manifests.findings.len() == findings {
                manifests.refuse(path, None, "holds no manifest".into());
            }
        }
        manifests
    }

    fn read_file(&mut self, path: &Path) {
        let file = files::name(path);
        match files::read(path).map(|text| tree::parse(&text, |node| self.add(&file, node, ("", "")))) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => self.refuse(path, Some(error.line), error.message),
            Err(error) => self.refuse(path, None, format!("cannot be read: {error}")),
        }
    }

    fn refuse(&mut self, path: &Path, line: Option<usize>, message: String) {
        self.findings.push(Finding::in_file(&files::name(path), line, message));
    }

    /// The items of a list such as `ServiceList` may leave their version and kind to be `implied`.
    fn add(&mut self, file: &str, mut node: Node, implied: (&str, &str)) {
        self.has_documents = true;
        let field = |key, implied: &str| node.get(key).and_then(Node::text).unwrap_or(implied).to_owned();
        let (api_version, kind) = (field("apiVersion", implied.0), field("kind", implied.1));
        if api_version.is_empty() || kind.is_empty() {
            let message = "this is not a Kubernetes object: it lacks apiVersion or kind";
            let finding = Finding::in_file(file, Some(node.line), message);
            // A folder may hold other YAML, such as a chart's values or a JSON patch.
            let is_other_yaml = (node.entries().next().is_some() && node.get("metadata").is_none())
                || node.at(&["0", "op"]).is_some();
            return self.findings.push(if is_other_yaml { finding.into_warning() } else { finding });
        }
        if !(api_version.is_ascii() && kind.is_ascii()) {
            let message = "apiVersion and kind must be in ASCII letters";
            return self.findings.push(Finding::in_file(file, Some(node.line_of(&["kind"])), message));
        }
        // Two objects with no `---` between them read as one, in which the second hides the first.
        if let Some(first) = node.get("kind").and_then(|kind| kind.replaces) {
            let message = format!("kind is set on line {first} too; put --- between objects");
            self.findings.push(Finding::in_file(file, Some(node.line_of(&["kind"])), message));
        }
        match (kind.strip_suffix("List"), &mut node.body) {
            (Some(item_kind), Body::Map(entries)) => {
                if let Some(Body::List(items)) = entries.remove("items").map(|items| items.body) {
                    for item in items {
                        self.add(file, item, (&api_version, item_kind));
                    }
                }
            }
            _ => self.objects.push(Source { file: file.to_owned(), api_version, kind, node }),
        }
    }

    /// Takes out the objects of one kind. What is wrong with their form joins the findings.
    pub fn take<K>(&mut self) -> Vec<Manifest<K>>
    where
        K: Resource<DynamicType = ()> + Serialize + DeserializeOwned,
    {
        let expected = [("apiVersion", K::api_version(&())), ("kind", K::kind(&()))];
        let is_near = |typed: &str, meant: &str| {
            typed.len() <= meant.len() + 2
                && strsim::osa_distance(&typed.to_lowercase(), &meant.to_lowercase()) <= 2
        };
        let is_meant = |source: &mut Source| {
            let group = source.api_version.split_once('/').map_or("", |(group, _)| group);
            is_near(group, &K::group(&())) && is_near(&source.kind, &expected[1].1)
        };
        let parse = |source: Source| {
            for ((field, meant), typed) in expected.iter().zip([&source.api_version, &source.kind]) {
                if typed != meant {
                    self.findings.push(
                        source
                            .field_error(&[field], format!("{typed:?} is not known; the nearest is {meant}")),
                    );
                    return None;
                }
            }
            source.parse(&mut self.findings)
        };
        self.objects.extract_if(.., is_meant).filter_map(parse).collect()
    }
}
