//! Reads flattened parameters: `Name`, `List.1`, `List.1.Field`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde_json::{Map, Value};

use super::{ApiError, Refusal, Result, Rule};

#[derive(Clone)]
pub(crate) struct Params {
    values: BTreeMap<String, String>,
    /// Where these sit in the request, such as `Tag.2.`, for error messages.
    path: String,
    word: fn(Refusal) -> ApiError,
}

impl Params {
    pub fn new(values: BTreeMap<String, String>, word: fn(Refusal) -> ApiError) -> Self {
        Self { values, path: String::new(), word }
    }

    pub fn values(&self) -> &BTreeMap<String, String> {
        &self.values
    }

    /// The value as sent, even if it is empty.
    pub fn raw(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str)
    }

    /// An empty value counts as absent, here and in all that follows.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.raw(name).filter(|value| !value.is_empty())
    }

    pub fn required(&self, name: &str) -> Result<&str> {
        self.get(name).ok_or_else(|| self.missing(name))
    }

    /// Whether a filter is absent or has this value.
    pub fn admits(&self, filter: &str, value: &str) -> bool {
        self.get(filter).is_none_or(|wanted| wanted == value)
    }

    pub fn checked(&self, name: &str, rule: Rule) -> Result<Option<&str>> {
        match self.get(name) {
            Some(value) if !rule.allows(value) => Err(self.invalid(name, rule)),
            value => Ok(value),
        }
    }

    pub fn required_checked(&self, name: &str, rule: Rule) -> Result<&str> {
        self.checked(name, rule)?.ok_or_else(|| self.missing(name))
    }

    pub fn parsed<T: FromStr>(&self, name: &str, expected: &str) -> Result<Option<T>> {
        self.get(name).map(|value| value.parse().map_err(|_| self.invalid(name, expected))).transpose()
    }

    pub fn number<T>(&self, name: &str, range: RangeInclusive<T>) -> Result<Option<T>>
    where
        T: FromStr + PartialOrd + Display,
    {
        let out_of_range = || self.invalid(name, format!("from {} to {}", range.start(), range.end()));
        let read = |text: &str| text.parse().ok().filter(|n| range.contains(n)).ok_or_else(out_of_range);
        self.get(name).map(read).transpose()
    }

    pub fn port(&self, name: &str) -> Result<u16> {
        self.number(name, 1..=u16::MAX)?.ok_or_else(|| self.missing(name))
    }

    pub fn flag(&self, name: &str) -> Result<Option<bool>> {
        Ok(self.checked(name, Rule::Bool)?.map(|value| value.eq_ignore_ascii_case("true")))
    }

    /// `name=a,b`
    pub fn comma_list(&self, name: &str, limit: usize) -> Result<Vec<&str>> {
        self.at_most(name, limit, self.get(name).into_iter().flat_map(|list| list.split(',')).collect())
    }

    /// `name.1=a`, `name.2=b`
    pub fn list(&self, name: &str, limit: usize) -> Result<Vec<&str>> {
        let entries = self.indexed(name, limit)?;
        Ok(entries.into_iter().flatten().map(|(_, value)| value).collect())
    }

    /// `name.1.Field=a`, `name.2.Field=b`
    pub fn objects(&self, name: &str, limit: usize) -> Result<Vec<Self>> {
        let entries = self.indexed(name, limit)?.into_iter().zip(1..);
        let own = |(field, value): (&str, &str)| (field.to_owned(), value.to_owned());
        Ok(entries.map(|(fields, n)| self.entry(name, n, fields.into_iter().map(own).collect())).collect())
    }

    /// `name=[{"Field":"a"}]`. Numbers and booleans read as their text, and keys match `fields` in any case.
    pub fn json_objects(&self, name: &str, limit: usize, fields: &[&str]) -> Result<Vec<Self>> {
        let objects = self.json_array(name)?;
        let is_known = |key: &String| fields.iter().any(|field| field.eq_ignore_ascii_case(key));
        if !objects.iter().flat_map(Map::keys).all(is_known) {
            return Err(self.invalid(name, format!("objects with no keys but {}", fields.join(", "))));
        }
        self.json_entries(name, limit, fields, objects)
    }

    /// The same, but other keys are dropped.
    pub fn lax_json_objects(&self, name: &str, limit: usize, fields: &[&str]) -> Result<Vec<Self>> {
        self.json_entries(name, limit, fields, self.json_array(name)?)
    }

    fn json_array(&self, name: &str) -> Result<Vec<Map<String, Value>>> {
        serde_json::from_str(self.get(name).unwrap_or("[]"))
            .map_err(|_| self.invalid(name, "a JSON array of objects"))
    }

    fn json_entries(
        &self,
        name: &str,
        limit: usize,
        fields: &[&str],
        objects: Vec<Map<String, Value>>,
    ) -> Result<Vec<Self>> {
        let known = |(key, value): (String, String)| {
            let field = fields.iter().find(|field| field.eq_ignore_ascii_case(&key))?;
            Some(((*field).to_owned(), value))
        };
        let read = |(object, n)| {
            self.entry(
                name,
                n,
                super::wire::flatten(&Value::Object(object)).into_iter().filter_map(known).collect(),
            )
        };
        Ok(self.at_most(name, limit, objects)?.into_iter().zip(1..).map(read).collect())
    }

    /// Refuses an empty list.
    pub fn non_empty<T>(&self, name: &str, list: Vec<T>) -> Result<Vec<T>> {
        if list.is_empty() { Err(self.missing(name)) } else { Ok(list) }
    }

    pub fn missing(&self, name: &str) -> ApiError {
        (self.word)(Refusal::Missing(self.path_to(name)))
    }

    /// `expected` completes "must be ...".
    pub fn invalid(&self, name: &str, expected: impl Display) -> ApiError {
        (self.word)(Refusal::Invalid { name: self.path_to(name), expected: expected.to_string() })
    }

    /// Refuses any parameter that fits none of the patterns, in which `N` stands for an index.
    pub fn reject_unknown<'a>(&self, patterns: &(impl Iterator<Item = &'a str> + Clone)) -> Result<()> {
        match self.values.keys().find(|name| !patterns.clone().any(|pattern| fits(name, pattern))) {
            Some(name) => Err((self.word)(Refusal::UnknownParameter(self.path_to(name)))),
            None => Ok(()),
        }
    }

    fn indexed(&self, name: &str, limit: usize) -> Result<Vec<Vec<(&str, &str)>>> {
        let bad_index = || (self.word)(Refusal::BadIndex(self.path_to(name)));
        let mut entries = BTreeMap::<usize, Vec<_>>::new();
        for (key, value) in &self.values {
            let Some(rest) = key.strip_prefix(name).and_then(|rest| rest.strip_prefix('.')) else { continue };
            let (index, field) = rest.split_once('.').unwrap_or((rest, ""));
            entries.entry(index.parse().map_err(|_| bad_index())?).or_default().push((field, value.as_str()));
        }
        if !entries.keys().copied().eq(1..=entries.len()) {
            return Err(bad_index());
        }
        self.at_most(name, limit, entries.into_values().collect())
    }

    fn at_most<T>(&self, name: &str, limit: usize, list: Vec<T>) -> Result<Vec<T>> {
        if list.len() > limit {
            return Err((self.word)(Refusal::TooMany { name: self.path_to(name), limit }));
        }
        Ok(list)
    }

    fn entry(&self, name: &str, index: usize, values: BTreeMap<String, String>) -> Self {
        Self { values, path: format!("{}{name}.{index}.", self.path), word: self.word }
    }

    fn path_to(&self, name: &str) -> String {
        format!("{}{name}", self.path)
    }
}

fn fits(name: &str, pattern: &str) -> bool {
    let is_index = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    if !pattern.contains(".N") {
        return name == pattern;
    }
    let mut parts = name.split('.');
    let next_fits =
        |wanted| parts.next().is_some_and(|part| if wanted == "N" { is_index(part) } else { part == wanted });
    pattern.split('.').all(next_fits) && parts.next().is_none()
}
