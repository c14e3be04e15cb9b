//! Sorts annotations into options and roles, and lays them over the provider's policy.

use std::{collections::BTreeMap, str::FromStr};

use super::{Annotations, Policy, Reading, ServicePort, creation::is_fixed};
use crate::{
    Options, Reason,
    options::{NOT_PER_PORT, PORT_KEY_INFIX, PORTABLE, Part, Role, Row, Scope, Table},
    problem::quoted,
};

/// A value, and the key that users know it by.
#[derive(Clone, Debug)]
pub(super) struct Setting {
    pub key: String,
    pub value: String,
}

#[derive(Default)]
pub(super) struct Layer {
    /// Canonical and translated. `None`: set, but unreadable.
    pub roles: BTreeMap<Role, Option<Setting>>,
    /// As typed, since what is valid can depend on a listener's protocol.
    pub options: BTreeMap<&'static str, Setting>,
    /// By option name, and the port as typed.
    pub per_port: BTreeMap<(&'static str, String), Setting>,
}

pub(super) struct Settings {
    asked: Layer,
    enforced: Layer,
    defaults: Layer,
}

impl Settings {
    pub fn gather(
        table: &Table,
        annotations: &Annotations,
        policy: Policy<'_>,
        reading: &mut Reading,
    ) -> Self {
        let mut asked = Layer::read(table, annotations, reading);
        let overrides = Layer::read(table, policy.overrides, reading);
        asked.roles.extend(overrides.roles);
        asked.options.extend(overrides.options);
        asked.per_port.extend(overrides.per_port);
        Self::over(asked, table, policy, reading)
    }

    /// Lays what was asked over the provider's policy.
    pub fn over(mut asked: Layer, table: &Table, policy: Policy<'_>, reading: &mut Reading) -> Self {
        for row in table.rows.iter().filter(|row| row.from_pool) {
            asked
                .options
                .extend(winner(table, row, policy.pool_annotations).map(|setting| (row.name, setting)));
        }
        let enforced = Layer::read(table, policy.enforce, reading);
        for (role, rule) in &enforced.roles {
            if let (Some(rule), Some(Some(setting))) = (rule, asked.roles.get(role))
                && rule.value != setting.value
            {
                forbid(setting, rule, reading);
            }
        }
        let mut defaults = policy.defaults.clone();
        if let Some(pinned) = policy.creation_defaults {
            defaults.retain(|key, _| !is_fixed(table, key));
            defaults.extend(pinned.clone().into_iter().filter(|(key, _)| is_fixed(table, key)));
        }
        Self { asked, enforced, defaults: Layer::read(table, &defaults, reading) }
    }

    fn layers(&self) -> [&Layer; 3] {
        [&self.enforced, &self.asked, &self.defaults]
    }

    pub fn role(&self, role: Role) -> Option<&Setting> {
        self.layers().into_iter().find_map(|layer| layer.roles.get(&role))?.as_ref()
    }

    pub fn value(&self, role: Role) -> Option<&str> {
        self.role(role).map(|setting| setting.value.as_str())
    }

    pub fn number<T: FromStr>(&self, role: Role) -> Option<T> {
        self.value(role)?.parse().ok()
    }

    pub fn key(&self, role: Role) -> String {
        self.role(role).map(|setting| setting.key.clone()).unwrap_or_default()
    }

    /// Whether neither the Service nor the provider's `enforce` sets it.
    pub fn is_a_default(&self, role: Role) -> bool {
        !self.enforced.roles.contains_key(&role) && !self.asked.roles.contains_key(&role)
    }

    pub fn is_unreadable(&self, role: Role) -> bool {
        matches!(self.layers().into_iter().find_map(|layer| layer.roles.get(&role)), Some(None))
    }

    /// The Service's own options: `(port as typed, name, setting)`.
    pub fn asked(&self) -> impl Iterator<Item = (Option<&str>, &'static str, &Setting)> {
        let general = self.asked.options.iter().map(|(name, setting)| (None, *name, setting));
        let per_port =
            self.asked.per_port.iter().map(|((name, port), setting)| (Some(&**port), *name, setting));
        general.chain(per_port)
    }

    pub fn bytes_of_options(&self, table: &Table, part: Part, port: &ServicePort) -> usize {
        let settings = table.of(part).filter_map(|row| self.asked.option(row.name, Some(port)));
        settings.map(|setting| setting.value.len()).sum()
    }

    /// The valid options of one part, and `(key, why)` for each that the Service sets in vain.
    pub fn options(
        &self,
        table: &Table,
        part: Part,
        port: Option<&ServicePort>,
        reading: &mut Reading,
    ) -> (Options, Vec<(String, String)>) {
        let mut options = Options::new();
        for row in table.of(part) {
            self.asked.refuse_two_values(row, port, reading);
            let [enforced, asked, default] = self.layers().map(|layer| layer.option(row.name, port));
            if let (Some(rule), Some(setting)) = (enforced, asked)
                && row.canonical(&rule.value) != row.canonical(&setting.value)
            {
                forbid(setting, rule, reading);
            }
            let value = enforced.or(asked).or(default).and_then(|setting| check(row, setting, reading));
            options.extend(value.map(|value| (row.name.to_owned(), value)));
        }
        let all = options.clone();
        let mut idle = Vec::new();
        for row in table.of(part) {
            let when = table.condition_of(row);
            let is_set = self.layers().iter().any(|layer| layer.option(row.name, port).is_some());
            if !table.applies(row, part, &all) && !table.is_up_to_the_instance(row, &all) {
                options.remove(row.name);
                let why = format!("has no effect unless {}", when.unwrap_or_default());
                idle.extend(self.asked.option(row.name, port).map(|setting| (setting.key.clone(), why)));
            } else if row.required && !is_set {
                let place = match part {
                    Part::Port(protocol) => format!(" for {protocol} listeners"),
                    _ if row.from_pool => " on the NodePool".to_owned(),
                    _ => String::new(),
                };
                let when = when.map(|when| format!(" when {when}")).unwrap_or_default();
                let message = format!("must be set{place}{when}; allowed: {}", row.kind.allowed());
                reading.refuse(Reason::InvalidAnnotation, &table.key(row.name), message);
            }
        }
        (options, idle)
    }
}

impl Layer {
    fn read(table: &Table, annotations: &Annotations, reading: &mut Reading) -> Self {
        let mut layer = Self::default();
        for (key, value) in annotations {
            if let Some((port, name)) = key.split_once(PORT_KEY_INFIX) {
                layer.add_for_port(
                    table,
                    port,
                    name,
                    Setting { key: key.clone(), value: value.clone() },
                    reading,
                );
                continue;
            }
            for table in [&PORTABLE, table] {
                match table.rows_for(key).next() {
                    Some(row) => layer.add(table, row, key, annotations, reading),
                    None if table.suffix(key).is_some() => unknown(key, || table.nearest(key), reading),
                    None => {
                        if let Some(meant) = table.with_prefix_mended(key) {
                            unknown(key, || Some(meant), reading);
                        }
                    }
                }
            }
        }
        layer
    }

    fn add(
        &mut self,
        table: &Table,
        row: &'static Row,
        key: &str,
        annotations: &Annotations,
        reading: &mut Reading,
    ) {
        if row.scope == Scope::Ignored {
            // Its aliases are other keys that have no effect for the same reason, so none wins over another.
            if annotations.get(key).is_some_and(|value| !value.trim().is_empty()) {
                reading.warn(key, format!("has no effect: {}", row.help));
            }
            return;
        }
        let Some(setting) = winner(table, row, annotations) else { return };
        if setting.key != key {
            if annotations.get(key).is_some_and(|value| value.trim() != setting.value.trim()) {
                reading.warn(key, format!("has no effect, since {} is set too", setting.key));
            }
            return;
        }
        match row.scope {
            Scope::Bookkeeping => {}
            Scope::Core(role, _) => {
                let value = check(row, &setting, reading).and_then(|value| role_value(row, &value));
                self.add_role(role, value.map(|value| Setting { value, ..setting }), reading);
            }
            _ if row.from_pool => reading.warn(key, "has no effect here: it belongs on the NodePool"),
            _ => drop(self.options.insert(row.name, setting)),
        }
    }

    fn add_role(&mut self, role: Role, new: Option<Setting>, reading: &mut Reading) {
        let agreed = match (self.roles.remove(&role), new) {
            (None, new) => new,
            (Some(Some(old)), Some(new)) if old.value == new.value => Some(old),
            (Some(Some(old)), Some(new)) => {
                let message = format!(
                    "{} contradicts {}, which means {}",
                    quoted(&old.value),
                    new.key,
                    quoted(&new.value)
                );
                reading.refuse(Reason::InvalidAnnotation, &old.key, message);
                None
            }
            _ => None,
        };
        self.roles.insert(role, agreed);
    }

    fn add_for_port(
        &mut self,
        table: &Table,
        port: &str,
        name: &str,
        setting: Setting,
        reading: &mut Reading,
    ) {
        let key = table.key(name);
        match table.rows_for(&key).next() {
            Some(row) if !row.is_for_ports() => {
                reading.refuse(Reason::InvalidAnnotation, &setting.key, NOT_PER_PORT);
            }
            Some(_) if setting.value.trim().is_empty() => {}
            Some(row) => drop(self.per_port.insert((row.name, port.to_owned()), setting)),
            None => {
                let nearest =
                    || Some(format!("{port}{PORT_KEY_INFIX}{}", table.suffix(&table.nearest(&key)?)?));
                unknown(&setting.key, nearest, reading);
            }
        }
    }

    fn option(&self, name: &'static str, port: Option<&ServicePort>) -> Option<&Setting> {
        self.for_port(name, port).next().or_else(|| self.options.get(name))
    }

    fn for_port<'a>(
        &'a self,
        name: &'static str,
        port: Option<&ServicePort>,
    ) -> impl Iterator<Item = &'a Setting> {
        let is_meant = move |typed: &str| port.is_some_and(|port| port.goes_by(typed));
        let of_option =
            self.per_port.range((name, String::new())..).take_while(move |((option, _), _)| *option == name);
        of_option.filter(move |((_, typed), _)| is_meant(typed)).map(|(_, setting)| setting)
    }

    /// A per-port annotation can name the port by number or by name. Refuses two that disagree.
    fn refuse_two_values(&self, row: &Row, port: Option<&ServicePort>, reading: &mut Reading) {
        let mut settings = self.for_port(row.name, port);
        let Some(first) = settings.next() else { return };
        for other in settings.filter(|other| row.canonical(&other.value) != row.canonical(&first.value)) {
            let message =
                format!("{} contradicts {}, which is for the same port", quoted(&other.value), first.key);
            reading.refuse(Reason::InvalidAnnotation, &other.key, message);
        }
    }
}

impl ServicePort {
    pub(super) fn goes_by(&self, typed: &str) -> bool {
        self.name == typed || typed.parse() == Ok(self.number)
    }
}

/// The first of the row's keys that is present decides, and an empty value means unset.
fn winner(table: &Table, row: &Row, annotations: &Annotations) -> Option<Setting> {
    let (key, value) = table.keys(row).iter().find_map(|key| annotations.get_key_value(key))?;
    (!value.trim().is_empty()).then(|| Setting { key: key.clone(), value: value.clone() })
}

/// A valid value of a core option, translated from the vendor's word to the role's.
pub fn role_value(row: &Row, text: &str) -> Option<String> {
    let value = row.canonical(text)?;
    let Scope::Core(_, meanings) = row.scope else { return Some(value) };
    Some(meanings.iter().find(|(theirs, _)| *theirs == value).map_or(value, |(_, ours)| (*ours).to_owned()))
}

pub(super) fn check(row: &Row, setting: &Setting, reading: &mut Reading) -> Option<String> {
    let value = row.canonical(&setting.value);
    if value.is_none() {
        reading.refuse(Reason::InvalidAnnotation, &setting.key, row.refusal(&setting.value));
    }
    value
}

fn forbid(setting: &Setting, rule: &Setting, reading: &mut Reading) {
    let message =
        format!("asks for {}, but the provider enforces {}", quoted(&setting.value), quoted(&rule.value));
    reading.refuse(Reason::NotPermitted, &setting.key, message);
}

fn unknown(key: &str, nearest: impl FnOnce() -> Option<String>, reading: &mut Reading) {
    // Finding the nearest key is slow, and nobody reads hundreds of suggestions.
    const MOST_SUGGESTIONS: usize = 10;
    let nearest = if reading.warnings.len() < MOST_SUGGESTIONS { nearest() } else { None };
    let hint = nearest.map(|nearest| format!("; the nearest is {nearest}")).unwrap_or_default();
    reading.warn(key, format!("is not a known key{hint}"));
}
