//! All the options of one provider.

use std::collections::BTreeSet;

use super::{Mutability, Options, Part, Role, Row};

#[derive(Clone, Copy, Debug)]
pub struct Table {
    /// The current prefix of annotation keys, then older ones.
    pub prefixes: &'static [&'static str],
    pub rows: &'static [Row],
}

/// Makes one constant list of rows from several, so that a long table can be split by subject.
#[macro_export]
macro_rules! join_rows {
    ($($rows:expr),+) => {
        &$crate::options::Table::join::<{ 0 $(+ $rows.len())+ }>(&[$($rows),+])
    };
}

impl Table {
    /// For [`join_rows`].
    #[doc(hidden)]
    pub const fn join<const N: usize>(lists: &[&[Row]]) -> [Row; N] {
        let (mut all, mut list, mut filled) = ([lists[0][0]; N], 0, 0);
        while list < lists.len() {
            let rows = lists[list];
            all.split_at_mut(filled).1.split_at_mut(rows.len()).0.copy_from_slice(rows);
            (list, filled) = (list + 1, filled + rows.len());
        }
        all
    }

    /// The whole annotation key for an option's name.
    pub fn key(&self, name: &str) -> String {
        let prefix = if name.contains('/') { None } else { self.prefixes.first() };
        format!("{}{name}", prefix.unwrap_or(&""))
    }

    /// Every key that sets `row`, the one that wins first.
    pub fn keys(&self, row: &Row) -> Vec<String> {
        let spellings = std::iter::once(&row.name).chain(row.aliases);
        let keys = spellings.flat_map(|name| {
            let prefixes = if name.contains('/') { &[""] } else { self.prefixes };
            prefixes.iter().map(move |prefix| format!("{prefix}{name}"))
        });
        keys.collect()
    }

    /// The rows that an annotation key sets.
    pub fn rows_for(&self, key: &str) -> impl Iterator<Item = &'static Row> {
        let name = self.suffix(key).unwrap_or(key);
        let whole = name.contains('/') || name.len() < key.len();
        let rows = if whole { self.rows } else { &[] };
        rows.iter().filter(move |row| row.name == name || row.aliases.contains(&name))
    }

    /// What follows one of the table's prefixes.
    pub fn suffix<'k>(&self, key: &'k str) -> Option<&'k str> {
        self.prefixes.iter().find_map(|prefix| key.strip_prefix(prefix))
    }

    /// The key that was meant, if `key` is an option's name after a misspelt prefix.
    pub fn with_prefix_mended(&self, key: &str) -> Option<String> {
        const MOST_SLIPS: usize = 3;
        let is_near = |typed: &str| {
            let mut prefixes =
                self.prefixes.iter().filter(|prefix| prefix.len().abs_diff(typed.len()) <= MOST_SLIPS);
            prefixes.any(|prefix| strsim::osa_distance(typed, prefix) <= MOST_SLIPS)
        };
        let mut rows = self.rows.iter().filter(|row| row.has_effect());
        rows.find(|row| key.strip_suffix(row.name).is_some_and(is_near)).map(|row| self.key(row.name))
    }

    /// Whether a key could be meant for either table.
    pub fn shares_keys_with(&self, other: &Self) -> bool {
        self.prefixes.iter().any(|prefix| other.prefixes.contains(prefix))
    }

    /// The known key that is most like `key`, unless none is like it.
    pub fn nearest(&self, key: &str) -> Option<String> {
        // With half its letters wrong, a key is another one and not a misspelling.
        const LEAST_LIKENESS: f64 = 0.5;
        let typed = self.suffix(key).unwrap_or(key).to_lowercase();
        let likeness = |name: &str| match name.to_lowercase() {
            name if typed.len() > 3 && name.contains(&typed) => {
                LEAST_LIKENESS.max(strsim::normalized_damerau_levenshtein(&typed, &name))
            }
            name if name.len().abs_diff(typed.len()) * 2 > name.len().max(typed.len()) => 0.0,
            name => strsim::normalized_damerau_levenshtein(&typed, &name),
        };
        let rows = self.rows.iter().filter(|row| row.has_effect()).map(|row| (likeness(row.name), row));
        let (likeness, row) = rows.max_by(|a, b| a.0.total_cmp(&b.0))?;
        (likeness >= LEAST_LIKENESS).then(|| self.key(row.name))
    }

    pub fn of(&self, part: Part) -> impl Iterator<Item = &'static Row> + use<> {
        self.rows.iter().filter(move |row| row.belongs_to(part))
    }

    pub fn row(&self, part: Part, name: &str) -> Option<&'static Row> {
        self.of(part).find(|row| row.name == name)
    }

    pub fn playing(&self, role: Role) -> Option<&'static Row> {
        self.rows.iter().find(|row| row.role() == Some(role))
    }

    /// The rows of one part that can keep clients out, such as an ACL or a security group.
    pub fn guards(&self, part: Part) -> impl Iterator<Item = &'static Row> + use<> {
        self.of(part).filter(|row| row.guards)
    }

    /// Whether these options of one part keep clients out.
    pub fn restricts(&self, part: Part, options: &Options) -> bool {
        self.guards(part).any(|row| options.get(row.name).is_some_and(|it| row.restricts(it)))
    }

    /// `(API field, value)` for each of `options` that has a field.
    pub fn fields<'o>(
        &self,
        part: Part,
        options: &'o Options,
    ) -> impl Iterator<Item = (&'static str, &'o str)> {
        let rows = self.of(part).filter(|row| !row.field.is_empty());
        rows.filter_map(|row| Some((row.field, options.get(row.name)?.as_str())))
    }

    /// The options that the cloud reports. `field` looks up an API field in its reply.
    pub fn observe(&self, part: Part, field: impl Fn(&str) -> Option<String>) -> Options {
        let reported = self.of(part).filter(|row| !row.field.is_empty()).filter_map(|row| {
            let value = field(row.field).filter(|value| !value.is_empty())?;
            Some((row.name.to_owned(), row.canonical(&value).unwrap_or(value)))
        });
        reported.collect()
    }

    /// Those of `options` that belong to `part`, and the defaults of the rest that apply.
    pub fn with_defaults(&self, part: Part, options: &Options) -> Options {
        let rows = self.of(part).filter(|row| self.applies(row, part, options));
        rows.filter_map(|row| Some((row.name.to_owned(), value(row, options)?.to_owned()))).collect()
    }

    /// Whether the options that `row` depends on have the values that it needs.
    pub(crate) fn applies(&self, row: &Row, part: Part, options: &Options) -> bool {
        let Some((name, values)) = row.only_when else { return true };
        self.row(part, name).is_none_or(|prerequisite| {
            value(prerequisite, options).is_some_and(|value| values.contains(&value))
                && self.applies(prerequisite, part, options)
        })
    }

    /// Whether `row` is set, and depends on an option that is not set and has no default to go back to. The
    /// instance may have any value for that one, so only the instance can tell whether `row` applies.
    pub(crate) fn is_up_to_the_instance(&self, row: &Row, options: &Options) -> bool {
        let prerequisite = row.only_when.and_then(|(name, _)| self.row(Part::Instance, name));
        options.contains_key(row.name)
            && prerequisite.is_some_and(|it| it.keep_on_removal && !options.contains_key(it.name))
    }

    /// `(key, why)` for each of the wanted options that has no effect on an instance with the `actual` ones.
    pub fn idle_on(&self, wanted: &Options, actual: &Options) -> Vec<(String, String)> {
        let is_idle = |row: &&Row| {
            self.is_up_to_the_instance(row, wanted) && !self.applies(row, Part::Instance, actual)
        };
        let explain = |row: &Row| {
            Some((self.key(row.name), format!("has no effect unless {}", self.condition_of(row)?)))
        };
        self.of(Part::Instance).filter(is_idle).filter_map(explain).collect()
    }

    /// When `row` applies, in words.
    pub(crate) fn condition_of(&self, row: &Row) -> Option<String> {
        let (prerequisite, values) = row.only_when?;
        Some(format!("{} is {}", self.key(prerequisite), values.join(" or ")))
    }

    /// What must be sent to make `actual` agree with the annotated options and the pending resets.
    pub(crate) fn changes(
        &self,
        part: Part,
        wanted: &Options,
        reset: &BTreeSet<String>,
        actual: &Options,
    ) -> Options {
        let mut changes = Options::new();
        // Skip an option whose prerequisite is off in the cloud, unless this change turns it on.
        let mut planned = actual.clone();
        let is_kept = |name: &str| self.row(part, name).is_some_and(|row| row.keep_on_removal);
        planned.retain(|name, _| !reset.contains(name) || is_kept(name));
        planned.extend(wanted.clone());
        let in_force = |row: &&Row| {
            (self.applies(row, part, wanted) || self.is_up_to_the_instance(row, wanted))
                && self.applies(row, part, &planned)
        };
        // When a prerequisite is turned on, the options that depend on it start from their defaults, not from
        // whatever values the cloud kept while it was off.
        let revived = |row: &Row| !self.applies(row, part, actual);
        let prerequisite_is_wanted = |row: &Row| {
            row.only_when.is_some_and(|(prerequisite, _)| {
                wanted.contains_key(prerequisite) || reset.contains(prerequisite)
            })
        };
        for row in self.of(part).filter(in_force) {
            let editable = match row.mutability {
                Mutability::InPlace => true,
                Mutability::Immutable => false,
                Mutability::EditableWith(prerequisite) => wanted.contains_key(prerequisite),
            };
            let revived =
                revived(row) && prerequisite_is_wanted(row) && row.mutability != Mutability::Immutable;
            let resets = revived || (reset.contains(row.name) && !row.keep_on_removal);
            let value = wanted.get(row.name).map(String::as_str).or(if resets { row.default } else { None });
            let now = actual.get(row.name).map_or("", String::as_str);
            let differs =
                |value: &&str| row.is_met_by.map_or(*value != now, |is_met_by| !is_met_by(value, now));
            if let Some(value) = value.filter(|value| revived || (editable && differs(value))) {
                changes.insert(row.name.to_owned(), value.to_owned());
            }
        }
        changes
    }

    /// The immutable options whose annotation differs from the cloud: `(row, wanted, actual)`.
    pub(crate) fn edited_immutables<'o>(
        &self,
        part: Part,
        wanted: &'o Options,
        actual: &'o Options,
    ) -> impl Iterator<Item = (&'static Row, &'o str, &'o str)> {
        self.of(part).filter(|row| row.mutability == Mutability::Immutable).filter_map(|row| {
            let (wanted, actual) = (wanted.get(row.name)?, actual.get(row.name)?);
            (wanted != actual).then_some((row, wanted.as_str(), actual.as_str()))
        })
    }

    /// Mistakes in the table itself, for a provider's tests.
    pub fn flaws(&self) -> Vec<String> {
        let flaw = |row: &Row| {
            let named = |name: &str| self.rows.iter().any(|other| other.name == name);
            let odd_default =
                |value: &str| !value.is_empty() && row.canonical(value).as_deref() != Some(value);
            if !row.kind.compiles() {
                Some("its pattern does not compile")
            } else if row.default.is_some_and(odd_default) {
                Some("its default is not canonical")
            } else if row.only_when.is_some_and(|(prerequisite, _)| !named(prerequisite)) {
                Some("it depends on an unknown option")
            } else {
                row.help.is_empty().then_some("it has no help")
            }
        };
        self.rows.iter().filter_map(|row| Some(format!("{}: {}", row.name, flaw(row)?))).collect()
    }
}

fn value<'o>(row: &Row, options: &'o Options) -> Option<&'o str> {
    options.get(row.name).map(String::as_str).or(row.default)
}
