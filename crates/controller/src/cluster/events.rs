//! Kubernetes Events. One that repeats is counted on the first, so that a flapping failure floods nothing.

use std::{
    collections::{BTreeMap, VecDeque, btree_map::Entry},
    time::Duration,
};

use fairlead_api::names;
use fairlead_model::Reason;
use k8s_openapi::{api::events::v1::Event, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{
    Api, Client, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
    runtime::events::EventType,
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use super::{Writable, request};
use crate::conditions::{self, State};

pub struct Events {
    client: Client,
    recent: Mutex<Recent>,
}

/// The Events of the last few minutes.
#[derive(Default)]
struct Recent {
    /// By their object's UID, each object's oldest first.
    series: BTreeMap<String, VecDeque<Series>>,
    /// When each series began, and its object's UID, oldest first.
    beginnings: VecDeque<(Instant, String)>,
}

struct Series {
    name: String,
    state: State,
    count: i32,
}

const SERIES_TIME: Duration = Duration::from_mins(5);

impl Recent {
    fn forget_old(&mut self) {
        while let Some((_, uid)) = self.beginnings.pop_front_if(|(began, _)| began.elapsed() >= SERIES_TIME) {
            if let Entry::Occupied(mut series) = self.series.entry(uid) {
                series.get_mut().pop_front();
                if series.get().is_empty() {
                    series.remove();
                }
            }
        }
    }

    /// Returns the name of the Event, and how often it has now happened.
    fn count(&mut self, uid: String, state: &State, new_name: String) -> (String, i32) {
        self.forget_old();
        // A cloud words one failure differently each time, with a trace ID for instance.
        let varies = matches!(
            state.reason,
            Reason::CloudUnavailable | Reason::CloudRefused | Reason::ProviderNotReady
        );
        let is_the_same =
            |old: &State| old.reason == state.reason && (varies || old.message == state.message);
        let recent = self.series.entry(uid.clone()).or_default();
        if let Some(series) = recent.iter_mut().find(|series| is_the_same(&series.state)) {
            series.count = series.count.saturating_add(1);
            return (series.name.clone(), series.count);
        }
        recent.push_back(Series { name: new_name.clone(), state: state.clone(), count: 1 });
        self.beginnings.push_back((Instant::now(), uid));
        (new_name, 1)
    }
}

impl Events {
    pub fn new(client: Client) -> Self {
        Self { client, recent: Mutex::default() }
    }

    /// Logs the state, and records an Event if users should hear of it. A lost Event is not retried.
    pub async fn announce<K: Writable>(&self, object: &K, state: &State) {
        let Some(event_type) = state.event_type() else { return };
        tracing::info!(reason = %state.reason, detail = state.message, "status changed");
        let new_name = format!("{}.{:016x}", object.name_any(), fastrand::u64(..));
        let (name, count) = self.recent.lock().count(object.uid().unwrap_or_default(), state, new_name);
        let api =
            Api::namespaced(self.client.clone(), &object.namespace().unwrap_or_else(|| "default".into()));
        let now = MicroTime(jiff::Timestamp::now());
        let result = if count > 1 {
            let patch = Patch::Merge(json!({"series": {"count": count, "lastObservedTime": now}}));
            request("count an Event", api.patch(&name, &PatchParams::default(), &patch)).await
        } else {
            let event = Event {
                metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
                event_time: Some(now),
                regarding: Some(object.object_ref(&())),
                type_: Some(if event_type == EventType::Warning { "Warning" } else { "Normal" }.into()),
                reason: Some(state.reason.name().into()),
                note: Some(conditions::shortened(&state.message, 1024).into()),
                action: Some("Reconcile".into()),
                reporting_controller: Some("fairlead.dev/operator".into()),
                reporting_instance: Some(names::MANAGER.into()),
                ..Event::default()
            };
            request("record an Event", api.create(&PostParams::default(), &event)).await
        };
        if let Err(error) = result {
            tracing::debug!(%error);
        }
    }
}
