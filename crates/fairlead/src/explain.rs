//! `fairlead explain`.

use std::{fmt::Write, process::ExitCode};

use anyhow::bail;
use clap::Args;
use fairlead_model::{
    Capabilities, Reason,
    options::{PORT_KEY_INFIX, PORTABLE, Row, Table},
};

use crate::{
    cli::{print, type_parser},
    reference::{facts, meaning, tables},
};

#[derive(Debug, Args)]
pub struct ExplainArgs {
    /// An annotation key or a part of one, such as `scheduler`, or a reason, such as `PortConflict` [default: list all keys]
    key: Option<String>,
    /// Only this provider type's annotations, and the portable ones
    #[arg(long = "type", value_name = "TYPE", value_parser = type_parser())]
    capabilities: Option<&'static Capabilities>,
}

struct Entry {
    page: &'static str,
    table: &'static Table,
    row: &'static Row,
}

impl ExplainArgs {
    pub fn execute(self) -> anyhow::Result<ExitCode> {
        let tables = tables().filter(|(page, table)| {
            table.prefixes == PORTABLE.prefixes
                || self.capabilities.is_none_or(|capabilities| capabilities.name == *page)
        });
        let entries: Vec<_> = tables
            .flat_map(|(page, table)| table.rows.iter().map(move |row| Entry { page, table, row }))
            .collect();
        print(&match &self.key {
            Some(key) => explain(&entries, key.trim())?,
            None => list(&entries),
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

fn list(entries: &[Entry]) -> String {
    let pages = entries.chunk_by(|a, b| a.page == b.page).map(|page| {
        let mut keys: Vec<_> = page.iter().filter(|entry| entry.row.has_effect()).map(Entry::key).collect();
        keys.sort();
        keys.dedup();
        format!("{}\n  {}\n", page[0].page, keys.join("\n  "))
    });
    pages.collect::<Vec<_>>().join("\n")
}

fn explain(entries: &[Entry], key: &str) -> anyhow::Result<String> {
    if let Some(reason) = Reason::ALL.iter().find(|reason| reason.name() == key) {
        return Ok(format!("{reason} (reason)\n  {}\n", reason.advice()));
    }
    let typed = key.split_once(PORT_KEY_INFIX).map_or(key, |(_, name)| name);
    let ends_in_it = |entry: &&Entry| {
        let is_end = |key: &String| key.strip_suffix(typed).is_some_and(|start| start.ends_with(['-', '/']));
        entry.table.keys(entry.row).iter().any(is_end)
    };
    let mut found: Vec<_> = entries.iter().filter(|entry| entry.goes_by(typed)).collect();
    if found.is_empty() {
        found = entries.iter().filter(ends_in_it).collect();
    }
    if found.is_empty() {
        found = entries.iter().filter(|entry| !typed.is_empty() && entry.row.name.contains(typed)).collect();
    }
    if found.is_empty() {
        let hint = nearest(entries, typed)
            .map_or("`fairlead explain` lists them".into(), |it| format!("the nearest is {it}"));
        bail!("{key:?} is not a known key; {hint}");
    }
    Ok(found.into_iter().map(Entry::describe).collect::<Vec<_>>().join("\n"))
}

/// Each table has its own best guess, if any.
fn nearest(entries: &[Entry], typed: &str) -> Option<String> {
    let guesses = entries.chunk_by(|a, b| a.page == b.page).filter_map(|page| page[0].table.nearest(typed));
    let likeness = |key: &String| {
        let end = key.get(key.len().saturating_sub(typed.len())..).unwrap_or(key);
        strsim::normalized_damerau_levenshtein(&typed.to_lowercase(), end)
    };
    guesses.rev().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

impl Entry {
    fn key(&self) -> String {
        self.table.key(self.row.name)
    }

    fn goes_by(&self, typed: &str) -> bool {
        self.table.keys(self.row).contains(&self.table.key(typed))
    }

    fn describe(&self) -> String {
        let mut text = format!("{} ({})\n  {}\n", self.key(), self.page, meaning(self.row));
        let other_keys = self.table.keys(self.row).into_iter().skip(1).map(|key| ("Also spelt", key));
        for (heading, fact) in facts(self.row).chain(other_keys).filter(|_| self.row.has_effect()) {
            let _ = writeln!(text, "  {heading:<12}{fact}");
        }
        text
    }
}
