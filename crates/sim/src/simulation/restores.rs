//! The acts in which a Service loses what Kubernetes had of it, and must find its load balancers in the cloud.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    Feature, Placement, Restore,
    act::{FORGER, Name, PERSONS},
    stage::Stage,
    users::kind_of,
};
use crate::{Json, Key, Kind, Object, check::violated, world::addresses};

impl Stage {
    pub(super) async fn restore(&mut self, restore: Restore) {
        let mut names: Vec<_> = self.specs.keys().copied().filter(|name| self.exists(name)).collect();
        names.retain(|name| restore.only.is_none_or(|only| only == *name));
        let is_going = |name: &Name| self.world.object(kind_of(name), name).is_terminating();
        // If a take-over is cut short between two instances, they bear the UIDs of two earlier Services, and are
        // rightly reported as ambiguous.
        let is_half_taken_over = |name: &Name| {
            self.restored.contains(name)
                && self.checker.is_draining(self.world.object(kind_of(name), name).uid())
        };
        if names.is_empty()
            || names.iter().any(|it| is_going(it) || is_half_taken_over(it))
            || self.has_released()
            || self.world.exists(FORGER)
        {
            return;
        }
        self.world.stop();
        // A call that was on its way may still take effect.
        self.world.wait(Duration::from_secs(3)).await;
        if !self.checker.can_all_be_restored(&self.world) {
            return self.world.start_operator();
        }
        // A Service without `take-over` is taken to be new, and does not wait until the cloud shows the last creates.
        if !restore.takes_over_at_once {
            self.world.wait(self.visibility_lag).await;
        }
        self.features.insert(Feature::Restores);
        self.restored.extend(&names);
        let originals: Vec<_> = names.iter().map(|name| self.world.object(kind_of(name), name)).collect();
        self.checker.note_wipe(&originals);
        let mut backups: Vec<_> = names.iter().map(|name| (*name, self.wipe(name))).collect();
        if restore.only.is_none() {
            self.replace_cluster();
        }

        let mut rng = Rng::with_seed(restore.order);
        rng.shuffle(&mut backups);
        let operators_turn = rng.usize(..=backups.len());
        for (turn, (name, backup)) in backups.into_iter().enumerate() {
            if turn == operators_turn {
                self.world.start_operator();
            }
            self.world
                .wait(Duration::from_millis(rng.choice([0, 0, 500, 5000, 40_000]).unwrap_or_default()))
                .await;
            self.specs.entry(name).or_default().takes_over = restore.takes_over_at_once;
            self.bring_back(name, if restore.from_backup { &backup } else { &[] }, &originals);
        }
        self.world.start_operator();
        if !restore.takes_over_at_once {
            self.world.wait(Duration::from_millis(rng.u64(..90_000))).await;
            for name in names {
                self.specs.entry(name).or_default().takes_over = true;
                self.apply(name);
                self.checker.note_edit(&self.world);
            }
        }
        self.note_node_ports();
    }

    /// Whether a restored Service may not have taken everything over yet. What it gives up before that is an orphan.
    pub(super) fn is_being_restored(&self, name: Name) -> bool {
        let is_ready = || self.world.get(Kind::Service, name).is_some() && self.world.ready(name).ok;
        self.restored.contains(name) && !is_ready()
    }

    /// Removes the Service, its bindings and its PoolServices at one stroke, and returns them.
    fn wipe(&self, name: Name) -> Vec<Object> {
        let (world, uid) = (&self.world, self.world.object(Kind::Service, name).uid().to_owned());
        let is_its = |object: &Object| {
            object.to_string().contains(&uid) || (name == PERSONS && object.name() == PERSONS)
        };
        let kinds = [Kind::LoadBalancerBinding, Kind::PoolService, Kind::Service];
        let objects: Vec<_> =
            kinds.into_iter().flat_map(|kind| world.cluster.list(kind)).filter(is_its).collect();
        for key in objects.iter().filter_map(|object| Key::of(object)) {
            let _ = world.cluster.patch(&key, &json!({"metadata": {"finalizers": null}}));
            let _ = world.cluster.delete(&key);
        }
        objects
    }

    /// The new cluster is installed with the old one's ID, for which its `kube-system` stands here.
    fn replace_cluster(&self) {
        let cluster = &self.world.cluster;
        let mut objects =
            [Kind::Namespace, Kind::LoadBalancerProvider].map(|kind| cluster.list(kind)).concat();
        objects.retain(|object| object.name() != "kube-system");
        for old in objects {
            let mut new = Value::clone(&old);
            new["metadata"]["uid"] = format!("{}-new", old.uid()).into();
            if old["kind"] == Kind::LoadBalancerProvider.name() {
                new.put("status", Value::Null);
            }
            self.checker.note_successor(old.uid(), new.uid());
            cluster.restore([&new].into_iter());
        }
    }

    /// A backup tool creates each object with its metadata and spec, and without its owners and its status.
    fn bring_back(&self, name: Name, backup: &[Object], originals: &[Object]) {
        for object in
            backup.iter().filter(|it| !it.is_terminating() && it["kind"] != Kind::PoolService.name())
        {
            let Some(key) = Key::of(object) else { continue };
            let mut metadata = json!({});
            for field in ["annotations", "labels", "finalizers"] {
                metadata.put(field, object["metadata"][field].clone());
            }
            self.world.create(key.kind, &key.path(), json!({"metadata": metadata, "spec": object["spec"]}));
        }
        if !self.specs[name].takes_over && name != PERSONS && self.world.exists(name) {
            self.world.unannotate(name, "fairlead.dev/take-over");
        }
        self.apply(name);
        let new = self.world.object(kind_of(name), name);
        if let Some(old) = originals.iter().find(|old| Key::of(old) == Key::of(&new)) {
            self.checker.note_successor(old.uid(), new.uid());
        }
        self.checker.note_edit(&self.world);
    }

    /// G5: a Service that retains the only instance that it has ever had gets that back.
    pub(super) async fn recreate(&mut self, name: Name) {
        if !self.is_ready_to_hand_over(name) {
            return;
        }
        let (old, spec) = (self.world.object(Kind::Service, name), &self.specs[name]);
        let is_due_back =
            spec.retain && spec.placement == Placement::Own && self.checker.has_retained_nothing(old.uid());
        self.world.delete(name);
        self.checker.note_edit(&self.world);
        self.rest().await;
        if self.exists(name) {
            return;
        }
        self.apply(name);
        self.note_node_ports();
        self.checker.note_edit(&self.world);
        self.rest().await;
        let (had, has) = (addresses(&old), self.world.addresses(name));
        if is_due_back && had != has {
            self.checker
                .report(violated!(StableAddress, "{name} retained {had:?}, and came back with {has:?}"));
        }
    }

    /// G1: Fairlead does not put its labels and annotations back without end.
    pub(super) async fn reset_metadata(&mut self, name: Name) {
        const MOST_RESETS: usize = 12;
        if !self.is_served(name) || name == PERSONS {
            return;
        }
        self.features.insert(Feature::Replace);
        let manifest = Value::from(self.specs[name].service(&self.world, name, &self.hand_made));
        let mut resets = 0;
        for _ in 0..150 {
            let Some(service) = self.world.get(Kind::Service, name) else { break };
            let strays = |field: &str| {
                let keys = service["metadata"][field].as_object().into_iter().flatten().map(|(key, _)| key);
                let strays = keys.filter(|key| manifest["metadata"][field][key].is_null());
                strays.map(|key| (key.clone(), Value::Null)).collect::<serde_json::Map<_, _>>()
            };
            let (labels, annotations) = (strays("labels"), strays("annotations"));
            if !labels.is_empty() || !annotations.is_empty() {
                self.world.edit(name, json!({"metadata": {"labels": labels, "annotations": annotations}}));
                resets += 1;
            }
            self.world.wait(Duration::from_millis(200)).await;
        }
        if resets > MOST_RESETS {
            self.checker
                .report(violated!(Converges, "the owner of {name} had to reset it {resets} times in 30 s"));
        }
    }
}
