//! Kubernetes Events. One that repeats is counted on the first, so that a flapping failure floods nothing.

use std::{collections::BTreeMap, time::Duration};

use fairlead_api::names;
use fairlead_model::Reason;
use k8s_openapi::{api::events::v1::Event, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{
    Api, ResourceExt,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
    runtime::events::EventType,
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use super::{Cluster, Writable, request};
use crate::conditions::{self, State};

/// Each object's Events of the last few minutes, by its UID.
#[derive(Default)]
pub struct RecentEvents(Mutex<BTreeMap<String, Vec<Series>>>);

struct Series {
    name: String,
    state: State,
    count: i32,
    began: Instant,
}

const SERIES_TIME: Duration = Duration::from_mins(5);

impl RecentEvents {
    /// Returns the name of the Event, and how often it has now happened.
    fn count(&self, uid: String, state: &State, new_name: String) -> (String, i32) {
        let mut all = self.0.lock();
        all.retain(|_, recent| {
            recent.retain(|series| series.began.elapsed() < SERIES_TIME);
            !recent.is_empty()
        });
        // A cloud words one failure differently each time, with a trace ID for instance.
        let varies = matches!(
            state.reason,
            Reason::CloudUnavailable | Reason::CloudRefused | Reason::ProviderNotReady
        );
        let is_the_same =
            |old: &State| old.reason == state.reason && (varies || old.message == state.message);
        let recent = all.entry(uid).or_default();
        if let Some(series) = recent.iter_mut().find(|series| is_the_same(&series.state)) {
            series.count = series.count.saturating_add(1);
            return (series.name.clone(), series.count);
        }
        recent.push(Series { name: new_name.clone(), state: state.clone(), count: 1, began: Instant::now() });
        (new_name, 1)
    }
}

impl Cluster {
    /// Logs the state, and records an Event if users should hear of it. A lost Event is not retried.
    pub async fn announce<K: Writable>(&self, object: &K, state: &State) {
        let Some(event_type) = state.event_type() else { return };
        tracing::info!(reason = %state.reason, detail = state.message, "status changed");
        let new_name = format!("{}.{:016x}", object.name_any(), fastrand::u64(..));
        let (name, count) = self.recent_events.count(object.uid().unwrap_or_default(), state, new_name);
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
