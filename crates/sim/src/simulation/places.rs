//! Plays a history in which Services are placed in a share group that grows, and move between instances.

use std::{collections::BTreeMap, time::Duration};

use fairlead_cloud_client::Driver;
use fairlead_emulator::Quota;
use serde_json::json;

use super::{
    Scenario,
    act::{Act, Growth, Home, Name, Wish},
    faults,
};
use crate::{
    Json, Kind, SECOND_PROVIDER, Service, World,
    check::{
        places::{Checker, FIRST_AUTO_PORT, GROUP, Limits},
        violated,
    },
};

pub(super) struct Stage {
    pub world: World,
    pub checker: Checker,
    wishes: BTreeMap<Name, Wish>,
    /// The ID of the instance that a person made.
    existing: String,
    lasting_quotas: BTreeMap<Quota, Option<usize>>,
}

impl Stage {
    pub async fn set(scenario: &Scenario, growth: Growth, drivers: &'static [Driver]) -> Self {
        let world = World::start(scenario.setup(drivers));
        world.add_second_provider();
        let lasting_quotas = scenario.settings.quota_overrides.clone();
        let quota = |quota| lasting_quotas.get(&quota).copied().flatten();
        let limits = Limits {
            growth,
            listeners: quota(Quota::ListenersPerInstance),
            backends: quota(Quota::BackendsPerInstance),
        };
        let ports = format!("{FIRST_AUTO_PORT}-{}", FIRST_AUTO_PORT + growth.auto_ports - 1);
        world.edit_provider(json!({"shareGroups": [{"name": GROUP, "maxInstances": growth.max_instances, "autoPorts": ports}]}));
        if growth.states_quotas {
            let quotas =
                json!({"listenersPerInstance": limits.listeners, "backendsPerInstance": limits.backends});
            world.edit_provider(json!({"limits": {"quotas": quotas}}));
        }
        let existing = world.console().create_instance().expect("the cloud is empty");
        world.wait(Duration::from_secs(20)).await;
        let checker = Checker::watch(&world, limits, &existing);
        Self { world, checker, wishes: BTreeMap::new(), existing, lasting_quotas }
    }

    pub async fn play(&mut self, act: &Act) {
        let world = &self.world;
        let is_live = |name| world.get(Kind::Service, name).is_some_and(|service| !service.is_terminating());
        match *act {
            _ if faults::play(world, act).await => {}
            Act::Place(name, wish) => {
                let before = self.wishes.insert(name, wish);
                self.checker.note_wish(name, wish);
                world.apply(self.manifest(name, wish));
                if before.is_none() {
                    world.set_pods(name, ["node-1"]);
                }
            }
            Act::Replace(name) if is_live(name) => world.replace(self.manifest(name, self.wishes[name])),
            Act::SetPods(name, ref pods) if is_live(name) => world.set_pods(name, pods.clone()),
            Act::Delete(name) if is_live(name) => world.delete(name),
            Act::DeleteProjection(kind, index) => faults::delete_projection(world, kind, index),
            Act::Rest => {
                faults::end_all(world, &self.lasting_quotas);
                if let Err(unrest) = world.try_settle().await {
                    self.checker.report(violated!(Converges, "{unrest}"));
                }
                self.checker.note_rest(world);
            }
            Act::Recheck => {
                self.checker.report(faults::recheck(world, self.checker.expects_refusals()).await);
            }
            _ => {}
        }
    }

    fn manifest(&self, name: Name, wish: Wish) -> Service {
        let mut service =
            self.world.service(name).tcp(7777).portable("move", &format!("{}s", wish.drain_seconds));
        if wish.second_port {
            service = service.port(json!({"name": "second", "port": 7778, "targetPort": 8081}));
        }
        if wish.local {
            service = service.local();
        }
        if wish.source_ranges {
            service = service.spec("loadBalancerSourceRanges", json!(["192.0.2.0/24"]));
        }
        let public = service.clone().portable("exposure", "public");
        match wish.home {
            Home::Own => public,
            Home::Private => service.portable("exposure", "private"),
            Home::ShareGroup if wish.auto_ports => {
                public.portable("share-group", GROUP).portable("ports", "auto")
            }
            Home::ShareGroup => public.portable("share-group", GROUP),
            Home::Existing => public.reusing(&self.existing),
            Home::SecondProvider => public.portable("provider", SECOND_PROVIDER),
        }
    }
}
