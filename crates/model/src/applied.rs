//! What has been sent to the cloud for a binding. It is stored in the binding's status, so that an option
//! that is taken out of the spec can be reset, even after a restart.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Not,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ListenerSpec, Options, Port, Spec, Tags};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Applied {
    /// The last valid spec that work began on, with the provider's defaults.
    pub spec: Spec,
    /// The provider's tags at that time.
    #[serde(default, skip_serializing_if = "Tags::is_empty")]
    pub provider_tags: Tags,
    /// What earlier specs asked for, and is yet to be undone.
    #[serde(default, skip_serializing_if = "Undo::is_empty")]
    pub undo: Undo,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Undo {
    /// Options of the instance and its address, to reset to their default.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub options: BTreeSet<String>,
    /// Tags to remove from the instance.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub tags: BTreeSet<String>,
    /// Options of each port, to reset to their default.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(with = "BTreeMap<String, Vec<String>>")]
    pub listener_options: BTreeMap<String, BTreeSet<String>>,
    /// Listeners that are being replaced. One comes back if the cloud refuses its successor.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaced_listeners: Vec<ListenerSpec>,
    /// Listeners whose port has another number now. Each stays until the new one serves.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub renumbered_listeners: Vec<ListenerSpec>,
    /// There were source ranges, so an ACL may be left.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub source_ranges: bool,
}

impl Undo {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn options_of(&self, port: Port) -> BTreeSet<String> {
        self.listener_options.get(&port.to_string()).cloned().unwrap_or_default()
    }

    pub fn replaced_listener(&self, port: Port) -> Option<&ListenerSpec> {
        self.replaced_listeners.iter().find(|listener| listener.key() == port)
    }
}

impl Applied {
    /// The record for when work on `spec` begins.
    pub fn followed_by(&self, spec: &Spec, provider_tags: &Tags) -> Self {
        let (mut old_tags, mut new_tags) = (self.spec.tags.clone(), spec.tags.clone());
        old_tags.extend(self.provider_tags.clone());
        new_tags.extend(provider_tags.clone());
        let had_ranges = self.undo.source_ranges || !self.spec.source_ranges.is_empty();
        let mut undo = Undo {
            options: dropped(&self.spec.options, &self.undo.options, &spec.options),
            tags: dropped(&old_tags, &self.undo.tags, &new_tags),
            source_ranges: had_ranges && spec.source_ranges.is_empty(),
            ..Undo::default()
        };
        for new in &spec.listeners {
            let Some(old) = self.spec.listener(new.key()) else { continue };
            let options = dropped(&old.options, &self.undo.options_of(new.key()), &new.options);
            if !options.is_empty() {
                undo.listener_options.insert(new.key().to_string(), options);
            }
            let last_working = self.undo.replaced_listener(new.key()).unwrap_or(old);
            if (last_working.protocol, last_working.redirect_to) != (new.protocol, new.redirect_to) {
                undo.replaced_listeners.push(last_working.clone());
            }
        }
        // A listener that was kept follows its successor, which has its name, through further edits.
        let kept = self.undo.renumbered_listeners.iter().filter_map(|old| {
            let mut listeners = self.spec.listeners.iter();
            Some((
                old,
                listeners.find(|it| it.name == old.name && it.key().transport == old.key().transport)?,
            ))
        });
        for (old, last) in kept.chain(self.spec.listeners.iter().map(|it| (it, it))) {
            if spec.listener(old.key()).is_none()
                && let Some(new) = self.spec.counterpart(last, spec)
            {
                undo.renumbered_listeners.push(old.leading_like(new));
            }
        }
        Self { spec: spec.clone(), provider_tags: provider_tags.clone(), undo }
    }
}

fn dropped(before: &Options, pending: &BTreeSet<String>, now: &Options) -> BTreeSet<String> {
    before.keys().chain(pending).filter(|name| !now.contains_key(*name)).cloned().collect()
}
