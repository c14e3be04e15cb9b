//! Rollouts of Pods with readiness gates. This plays the Deployment controller and the kubelet, which act between two
//! acts of a history and so lag behind the operator.

use super::{act::Name, stage::Stage};
use crate::{Kind, Pod, Report, world::gate_of};

impl Stage {
    pub(super) fn set_pods(&mut self, name: Name, pods: Vec<Pod>) {
        self.world.set_pods(name, pods.clone());
        self.pods.insert(name, pods);
    }

    /// The webhook gives no gate to the Pods of a Service that has no selector or is no LoadBalancer.
    pub(super) fn roll_out(&mut self, name: Name, nodes: &[Name]) {
        let spec = &self.specs[name];
        if spec.selectorless || spec.selects_others || spec.cluster_ip {
            return;
        }
        self.revision += 1;
        let new_pod = |node: &Name| Pod { revision: Some(self.revision), ..Pod::on(node).unready() };
        let mut pods = self.pods.get(name).cloned().unwrap_or_default();
        pods.extend(nodes.iter().filter(|node| self.world.get(Kind::Node, node).is_some()).map(new_pod));
        self.set_pods(name, pods);
    }

    pub(super) fn is_rolling_out(&self, name: Name) -> bool {
        self.pods.get(name).is_some_and(|pods| pods.iter().any(is_waiting))
    }

    /// Makes each Pod ready whose gate has opened, and ends the rollouts that are done. Returns whether a Pod changed.
    pub(super) fn advance_rollouts(&mut self) -> bool {
        let mut has_changed = false;
        for (name, old) in self.pods.clone() {
            let (service, mut pods) = (Kind::Service.key(name), old.clone());
            for pod in pods.iter_mut().filter(|pod| is_waiting(pod)) {
                let object = self
                    .world
                    .object(Kind::Pod, &format!("{}/{}-0", service.namespace, pod.stem(&service.name)));
                pod.serving = Report::condition(&object, &gate_of(&service.name)).is_some_and(|gate| gate.ok);
            }
            if pods == old {
                continue;
            }
            self.set_pods(name, pods.clone());
            self.checker.note_edit(&self.world);
            let newest = pods.iter().map(|pod| pod.revision).max().unwrap_or_default();
            pods.retain(|pod| pod.revision == newest);
            if !pods.iter().any(is_waiting) {
                self.set_pods(name, pods);
                self.checker.note_edit(&self.world);
            }
            has_changed = true;
        }
        has_changed
    }
}

fn is_waiting(pod: &Pod) -> bool {
    pod.revision.is_some() && !pod.serving
}
