//! YAML and JSON documents as kubectl reads them, with the line of everything in them.
//!
//! The tree is built from the parser's events. The library's deserializer does not tell how a scalar was spelt, which
//! decides whether kubectl takes it for a string, and its budget does not count the bytes that an alias expands to.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput};

use super::scalar;

const MAX_DEPTH: usize = 100;
/// How much a file's aliases may expand to, roughly in bytes.
const MAX_EXPANSION: usize = 32 << 20;

/// The most values in one file, counting each key. They take far more memory than their text.
const MAX_VALUES: usize = 1_000_000;
/// The most of those that are mappings or whole documents, which take the most.
const MAX_MAPPINGS: usize = 150_000;
/// Far more than any key in Kubernetes has.
const MAX_KEY_BYTES: usize = 1024;

/// What a file has used of its limits.
#[derive(Clone, Copy, Default)]
struct Usage {
    expansion: usize,
    values: usize,
    mappings: usize,
}

#[derive(Clone, Debug)]
pub struct Node {
    /// In a mapping, the line of its key.
    pub line: usize,
    /// The line of an earlier entry with the same key, which this one replaces.
    pub replaces: Option<usize>,
    pub body: Body,
}

#[derive(Clone, Debug)]
pub enum Body {
    Text(String),
    /// Its type depends on how it is spelt.
    Unquoted(String),
    List(Vec<Node>),
    Map(BTreeMap<String, Node>),
}

#[derive(Debug)]
pub struct SyntaxError {
    pub line: usize,
    pub message: String,
}

impl Node {
    pub fn get(&self, key: &str) -> Option<&Self> {
        match &self.body {
            Body::Map(entries) => entries.get(key),
            Body::List(items) => items.get(key.parse::<usize>().ok()?),
            Body::Text(_) | Body::Unquoted(_) => None,
        }
    }

    pub fn at(&self, path: &[&str]) -> Option<&Self> {
        path.iter().try_fold(self, |node, key| node.get(key))
    }

    /// The line of what is at `path`, or else of the closest thing above it.
    pub fn line_of(&self, path: &[&str]) -> usize {
        (0..=path.len()).rev().find_map(|depth| self.at(&path[..depth])).unwrap_or(self).line
    }

    pub fn entries(&self) -> impl Iterator<Item = (&String, &Self)> {
        if let Body::Map(entries) = &self.body { Some(entries) } else { None }.into_iter().flatten()
    }

    /// A scalar as it was spelt.
    pub fn text(&self) -> Option<&str> {
        if let Body::Text(text) | Body::Unquoted(text) = &self.body { Some(text) } else { None }
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.body, Body::Unquoted(word) if scalar::resolve(word).is_null())
    }

    pub fn json(&self) -> Value {
        match &self.body {
            Body::Text(text) => text.as_str().into(),
            Body::Unquoted(word) => scalar::resolve(word),
            Body::List(items) => items.iter().map(Self::json).collect(),
            Body::Map(entries) => entries.iter().map(|(key, node)| (key.clone(), node.json())).collect(),
        }
    }

    /// Its depth, and its size in the terms of [`MAX_EXPANSION`].
    fn extent(&self) -> (usize, usize) {
        let grow = |(depth, size): (usize, usize), (key, child): (usize, &Self)| {
            let (below, more) = child.extent();
            (depth.max(below + 1), size + key + more)
        };
        let room_for_entries = if matches!(self.body, Body::Map(_)) { 10 * size_of::<Self>() } else { 0 };
        let own = (0, room_for_entries + size_of::<Self>() + self.text().map_or(0, str::len));
        match &self.body {
            Body::List(items) => items.iter().map(|item| (0, item)).fold(own, grow),
            _ => self.entries().map(|(key, node)| (key.len(), node)).fold(own, grow),
        }
    }
}

/// Hands over each document that is not empty, up to the first syntax error.
pub fn parse(text: &str, mut document: impl FnMut(Node)) -> Result<(), SyntaxError> {
    let (mut lines_before, mut usage) = (0, Usage::default());
    for piece in pieces(text) {
        let events = Parser::new_from_str(piece);
        let mut builder = Builder { events, lines_before, anchors: BTreeMap::new(), usage };
        while let Some(node) = builder.node(0)? {
            if !node.is_null() {
                document(node);
            }
        }
        lines_before += piece.matches('\n').count();
        usage = builder.usage;
    }
    Ok(())
}

/// JSON values that follow each other, as `jq` prints them, are not one YAML text.
fn pieces(text: &str) -> Vec<&str> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut pieces, mut start) = (Vec::new(), 0);
    while let Some(value) = values.next() {
        if value.is_err() {
            return vec![text];
        }
        pieces.push(&text[start..values.byte_offset()]);
        start = values.byte_offset();
    }
    pieces
}

struct Builder<'a> {
    events: Parser<'a, StrInput<'a>>,
    lines_before: usize,
    anchors: BTreeMap<usize, Node>,
    usage: Usage,
}

impl Builder<'_> {
    /// The next node, or `None` at the end of a collection or of the text.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, SyntaxError> {
        while let Some(event) = self.events.next() {
            let (event, span) = event.map_err(|error| SyntaxError {
                line: self.lines_before + error.marker().line(),
                message: format!("this is not valid YAML or JSON: {}", error.info()),
            })?;
            let line = self.lines_before + span.start.line();
            let (anchor, body) = match event {
                Event::SequenceEnd | Event::MappingEnd | Event::StreamEnd => break,
                _ if depth > MAX_DEPTH => return Err(too_deep(line)),
                Event::Scalar(text, style, anchor, tag) => {
                    let is_text = tag.map_or(style != ScalarStyle::Plain, |tag| {
                        !matches!(tag.core_suffix(), Some("bool" | "int" | "float" | "null"))
                    });
                    (anchor, if is_text { Body::Text(text.into()) } else { Body::Unquoted(text.into()) })
                }
                Event::SequenceStart(_, anchor, _) => {
                    let items = std::iter::from_fn(|| self.node(depth + 1).transpose());
                    (anchor, Body::List(items.collect::<Result<_, _>>()?))
                }
                Event::MappingStart(_, anchor, _) => (anchor, Body::Map(self.entries(depth + 1)?)),
                Event::Alias(anchor) => {
                    let inside = || SyntaxError { line, message: "an alias is inside its own anchor".into() };
                    let node = self.anchors.get(&anchor).ok_or_else(inside)?.clone();
                    self.charge(&node, depth, line)?;
                    (0, node.body)
                }
                _ => continue,
            };
            self.count(matches!(body, Body::Map(_)) || depth == 0, line)?;
            let node = Node { line, replaces: None, body };
            if anchor != 0 {
                self.charge(&node, depth, line)?;
                self.anchors.insert(anchor, node.clone());
            }
            return Ok(Some(node));
        }
        Ok(None)
    }

    fn entries(&mut self, depth: usize) -> Result<BTreeMap<String, Node>, SyntaxError> {
        let (mut entries, mut lines) = (BTreeMap::new(), BTreeMap::new());
        while let Some(Node { line, body: key, .. }) = self.node(depth)? {
            let Some(value) = self.node(depth)? else { break };
            match key {
                // As in kubectl, a merge replaces the entries before it, and the first of its sources wins.
                Body::Unquoted(key) if key == "<<" => {
                    let sources = if let Body::List(sources) = value.body { sources } else { vec![value] };
                    let merged = sources.iter().rev().flat_map(Node::entries);
                    entries.extend(merged.map(|(key, node)| (key.clone(), node.clone())));
                }
                Body::Text(key) | Body::Unquoted(key) if key.len() > MAX_KEY_BYTES => {
                    return Err(SyntaxError {
                        line,
                        message: format!("a key is longer than {MAX_KEY_BYTES} bytes"),
                    });
                }
                Body::Text(key) | Body::Unquoted(key) => {
                    let replaces = lines.insert(key.clone(), line);
                    entries.insert(key, Node { line, replaces, body: value.body });
                }
                Body::List(_) | Body::Map(_) => {
                    let message = "a key must be text; if this is a template, render it first".into();
                    return Err(SyntaxError { line, message });
                }
            }
        }
        Ok(entries)
    }

    fn count(&mut self, is_mapping: bool, line: usize) -> Result<(), SyntaxError> {
        self.usage.values += 1;
        self.usage.mappings += usize::from(is_mapping);
        if self.usage.values > MAX_VALUES || self.usage.mappings > MAX_MAPPINGS {
            let message = format!(
                "it has more than {MAX_VALUES} values, or {MAX_MAPPINGS} mappings and documents; split it"
            );
            return Err(SyntaxError { line, message });
        }
        Ok(())
    }

    /// Counts a copy of `node` against the limits.
    fn charge(&mut self, node: &Node, depth: usize, line: usize) -> Result<(), SyntaxError> {
        let (below, size) = node.extent();
        self.usage.expansion += size;
        if self.usage.expansion > MAX_EXPANSION {
            let message = format!("the aliases expand to more than {} MiB", MAX_EXPANSION >> 20);
            return Err(SyntaxError { line, message });
        }
        if depth + below > MAX_DEPTH { Err(too_deep(line)) } else { Ok(()) }
    }
}

fn too_deep(line: usize) -> SyntaxError {
    SyntaxError { line, message: format!("this is nested more than {MAX_DEPTH} levels deep") }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn documents(text: &str) -> Result<Vec<Node>, SyntaxError> {
        let mut all = Vec::new();
        parse(text, |node| all.push(node)).map(|()| all)
    }

    #[test]
    fn anchors_merges_and_tags_are_resolved() {
        let text = "base: &base {a: 1, b: 2}\nuse:\n  <<: *base\n  b: !!str 3\n  c: 'on'\n";
        let node = &documents(text).unwrap()[0];
        assert_eq!(node.json()["use"], json!({"a": 1, "b": "3", "c": "on"}));
        assert_eq!((node.line_of(&["use", "a"]), node.line_of(&["use", "c", "absent"])), (1, 5));
        assert_eq!(node.at(&["use", "b"]).unwrap().replaces, None);
    }

    #[test]
    fn json_values_in_a_row_keep_their_lines() {
        let all = documents("{\"a\": 1}\n{\n\t\"b\":\"\\ud83d\\ude00\\/\"\n}\n").unwrap();
        assert_eq!((all[1].json(), all[1].line_of(&["b"])), (json!({"b": "😀/"}), 3));
    }

    #[test]
    fn aliases_and_nesting_have_limits() {
        let levels = (1..40).map(|n| format!("- &a{n} [*a{0}, *a{0}]\n", n - 1));
        let doubling: String = ["- &a0 x\n".to_owned()].into_iter().chain(levels).collect();
        for (text, complaint) in [
            (doubling, "expand to more than 32 MiB"),
            ("- ".repeat(200), "more than 100 levels"),
            ("&a [*a]".to_owned(), "inside its own anchor"),
            ("---\na\n".repeat(MAX_MAPPINGS + 1), "split it"),
            (format!("{{\"{}\": 1}}", "k".repeat(2 << 20)), "a key is longer"),
        ] {
            assert!(documents(&text).unwrap_err().message.contains(complaint), "{complaint}");
        }
    }

    #[test]
    fn no_text_panics() {
        let pieces =
            ["a", ": ", "\n", "  ", "- ", "[", "]", "{", "}", "&a ", "*a", "<<", "\"", "---", "é", "1"];
        let mut rng = fastrand::Rng::with_seed(1);
        let texts = (0..3000)
            .map(|_| (0..rng.usize(..12)).map(|_| pieces[rng.usize(..pieces.len())]).collect::<String>());
        let valid = texts.filter(|text| documents(text).is_ok()).count();
        assert!((1..3000).contains(&valid));
    }
}
