//! The policy's variables for one option table.

use std::collections::{BTreeMap, BTreeSet};

use fairlead_model::options::{Mutability, PORT_KEY_INFIX, Role, Row, Table};

use super::{
    Variable,
    cel::{self, list, text},
};
use crate::cli::with_editable_exposure;

pub struct TableRules {
    pub id: String,
    pub table: &'static Table,
    /// Whether the table applies to the Service.
    pub applies: String,
    /// Whether `key` is an option of this table for one port.
    pub reads_ports: String,
    /// A key whose value the operator may replace.
    pub written_by_us: Option<&'static str>,
}

impl TableRules {
    pub fn new(name: &str, table: &'static Table) -> Self {
        let (applies, reads_ports) = ("true".to_owned(), "false".to_owned());
        Self { id: name.replace('-', "_"), table, applies, reads_ports, written_by_us: None }
    }

    pub fn variable(&self, name: &str) -> String {
        format!("variables.{}_{name}", self.id)
    }

    pub fn variables(&self) -> Vec<Variable> {
        let variables = [
            ("edits", self.edits()),
            ("allowed", self.allowed()),
            ("judged", self.judged()),
            ("invalid", self.invalid()),
            ("frozen", self.frozen()),
            ("complaints", self.complaints()),
        ];
        variables.map(|(name, expression)| (format!("{}_{name}", self.id), expression)).into()
    }

    /// The options whose values the operator reads from a Service.
    fn options(&self) -> impl Iterator<Item = &'static Row> {
        self.table.rows.iter().filter(|row| row.has_effect() && !row.from_pool)
    }

    /// The edited annotations that are this table's, each with the option's name as it is spelt.
    fn edits(&self) -> String {
        let Self { applies, reads_ports, table, .. } = self;
        let whole = list(table.rows.iter().flat_map(spellings).filter(|name| name.contains('/')));
        let suffixes = table.prefixes.iter().map(|prefix| {
            format!("\n    key.startsWith({}) ? key.substring({}) :", text(prefix), prefix.len())
        });
        format!(
            "!({applies}) ? [] : variables.edited.filter(key,\n  {}\n  || key in {whole}\n  || {reads_ports}\n\
             ).map(key, {{\n  \"key\": string(key),\n  \"value\": string(variables.now[key]).trim(),\n  \
             \"name\": string(\n    key.contains({infix}) ? key.split({infix}, 2)[1] :{} key)\n}})",
            has_prefix(table, "key"),
            suffixes.collect::<Vec<_>>().concat(),
            infix = text(PORT_KEY_INFIX),
        )
    }

    /// Every known name, with what it allows in words.
    fn allowed(&self) -> String {
        let rows = self.table.rows.iter().rev();
        let names: BTreeMap<_, _> =
            rows.flat_map(|row| spellings(row).map(move |name| (name, row))).collect();
        let entries =
            names.iter().map(|(name, row)| format!("  {}: {}", text(name), text(&row.kind.allowed())));
        format!("{{\n{}\n}}", entries.collect::<Vec<_>>().join(",\n"))
    }

    /// The edits that set an option: not empty, and not outranked by another spelling of the key.
    fn judged(&self) -> String {
        let prefixes = self.table.prefixes;
        let older = prefixes.iter().enumerate().skip(1).map(|(rank, prefix)| {
            let newer = list(&prefixes[..rank]);
            format!("e.key.startsWith({}) && {newer}.exists(p, p + e.name in variables.now)", text(prefix))
        });
        let aliases = self.options().flat_map(|row| {
            let keys = self.table.keys(row);
            let first_alias = keys.len() / (1 + row.aliases.len());
            (first_alias..keys.len()).map(move |rank| {
                format!(
                    "e.key == {} && {}.exists(k, k in variables.now)",
                    text(&keys[rank]),
                    list(&keys[..rank])
                )
            })
        });
        format!(
            "{}.filter(e, e.value != \"\" && e.name in {} && !(\n  {}\n))",
            self.variable("edits"),
            list(self.options().flat_map(spellings).collect::<BTreeSet<_>>()),
            any(older.chain(aliases)),
        )
    }

    /// A value is valid if any row of its name takes it, since the protocol decides which row applies.
    fn invalid(&self) -> String {
        let valid = by_name(self.options().map(|row| (row, cel::is_valid(row, "e.value"))));
        format!("{}.filter(e, !(\n  {valid}\n))", self.variable("judged"))
    }

    /// The valid edits that give an immutable option another value. With a move, they are for the new instance.
    fn frozen(&self) -> String {
        let is_ours = |row: &Row| self.written_by_us == Some(self.table.key(row.name).as_str());
        let immutable = self.options().filter(|row| row.mutability == Mutability::Immutable && !is_ours(row));
        let differs = immutable.map(|row| {
            let is_frozen = match row.role() {
                // A list of IDs by pool grows with the pools.
                Some(Role::InstanceId) => r#"!old.contains("=") && "#.to_owned(),
                Some(Role::Exposure) => {
                    format!("!(params.spec.type in {}) && ", list(with_editable_exposure()))
                }
                _ => String::new(),
            };
            let (was_valid, same) = (cel::is_valid(row, "old"), cel::are_same(row, "old", "e.value"));
            (row, format!("{is_frozen}{was_valid} && !({same})"))
        });
        format!(
            "!variables.wasReady || variables.mayMove ? [] : {}.filter(e, e.key in variables.before && !(e in {})\n\
             && [string(variables.before[e.key]).trim()].all(old,\n  {}\n))",
            self.variable("judged"),
            self.variable("invalid"),
            by_name(differs),
        )
    }

    fn complaints(&self) -> String {
        let [edits, allowed, invalid, frozen] =
            ["edits", "allowed", "invalid", "frozen"].map(|name| self.variable(name));
        let of_listeners = self.table.rows.iter().filter(|row| row.is_for_ports());
        let of_listeners = list(of_listeners.flat_map(spellings).collect::<BTreeSet<_>>());
        let infix = text(PORT_KEY_INFIX);
        format!(
            r#"{edits}.filter(e, !(e.name in {allowed}))
  .map(e, e.key + ": is not a known key; `fairlead explain` finds the nearest") +
{edits}.filter(e, e.key.contains({infix}) && e.name in {allowed} && !(e.name in {of_listeners}))
  .map(e, e.key + ": only listener options can be set for one port") +
{invalid}.map(e, e.key + ": the value is not allowed; allowed: " + {allowed}[e.name]) +
{frozen}.map(e, e.key + ": is fixed at creation; fairlead.dev/move lets a Service move to another instance")"#
        )
    }
}

pub fn has_prefix(table: &Table, key: &str) -> String {
    let tests = table.prefixes.iter().map(|prefix| format!("{key}.startsWith({})", text(prefix)));
    tests.collect::<Vec<_>>().join(" || ")
}

fn spellings(row: &Row) -> impl Iterator<Item = &'static str> + use<> {
    [row.name].into_iter().chain(row.aliases.iter().copied())
}

/// Whether the edit `e` passes the test of a row that has its name. Rows with the same test share a line.
fn by_name(tests: impl Iterator<Item = (&'static Row, String)>) -> String {
    let mut names = BTreeMap::<_, BTreeSet<_>>::new();
    for (row, test) in tests {
        names.entry(test).or_default().extend(spellings(row));
    }
    any(names.into_iter().map(|(test, names)| format!("e.name in {} && {test}", list(names))))
}

fn any(tests: impl Iterator<Item = String>) -> String {
    tests.reduce(|all, test| format!("{all}\n  || {test}")).unwrap_or_else(|| "false".to_owned())
}
