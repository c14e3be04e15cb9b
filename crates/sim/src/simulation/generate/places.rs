//! Histories of placements and moves.

use fairlead_emulator::Quota;

use super::Dice;
use crate::{
    Pod,
    simulation::{
        Scenario,
        act::{Act, Growth, Home, Name, Wish},
        stage::NODES,
    },
};

impl Dice {
    /// Services join a small share group that grows, and move in and out of it.
    pub(super) fn placements_and_moves(&mut self, mut scenario: Scenario) -> Scenario {
        const NAMES: [Name; 8] = ["a", "b", "c", "d", "red/a", "red/b", "blue/a", "blue/b"];
        let (listeners, backends) = (self.rng.usize(2..=4), self.one_in(3).then(|| self.rng.usize(6..=10)));
        scenario.settings.quota_overrides =
            [(Quota::ListenersPerInstance, Some(listeners)), (Quota::BackendsPerInstance, backends)].into();
        scenario.growth = Some(Growth {
            max_instances: self.rng.u16(1..=4),
            auto_ports: self.pick(&[2, 3, 100]),
            states_quotas: self.one_in(3),
        });
        // A Service that loses its hint and its binding at once has nothing left that says where it is.
        let loses_bindings = self.rng.bool();
        let (mut unborn, mut wishes) = (NAMES.to_vec(), Vec::<(Name, Wish)>::new());
        let acts = &mut scenario.acts;
        for _ in 0..2 {
            for _ in 0..self.rng.usize(4..=10) {
                while self.one_in(2) {
                    acts.extend(Some(self.fault()).filter(|fault| match fault {
                        Act::Quota(quota, _) => *quota == Quota::Instances,
                        Act::DeleteProjection(..) => loses_bindings,
                        _ => true,
                    }));
                }
                if let Some(name) = unborn.pop_if(|_| wishes.is_empty() || self.rng.u8(..5) < 2) {
                    // At a full quota, a backend may have to go before its successor comes.
                    let wish = self.wish(backends.is_none());
                    wishes.push((name, wish));
                    acts.push(Act::Place(name, wish));
                } else if !wishes.is_empty() {
                    let index = if self.rng.bool() { 0 } else { self.rng.usize(..wishes.len()) };
                    let (name, wish) = &mut wishes[index];
                    acts.push(match self.rng.u8(..12) {
                        0 | 1 => Act::Delete(wishes.remove(index).0),
                        2 if !loses_bindings => Act::Replace(name),
                        3 => Act::SetPods(name, vec![Pod::on(self.pick(&NODES[..3]).0)]),
                        4 => {
                            wish.second_port ^= true;
                            Act::Place(name, *wish)
                        }
                        _ => {
                            wish.home = self.home();
                            Act::Place(name, *wish)
                        }
                    });
                }
                acts.extend(self.pause());
            }
            acts.extend([Act::Wait(self.millis(40_000)), Act::Rest]);
        }
        acts.push(Act::Recheck);
        acts.extend(NAMES.map(Act::Delete));
        scenario
    }

    fn home(&mut self) -> Home {
        use Home::{Existing, Own, Private, SecondProvider, ShareGroup};
        self.pick(&[Own, Private, ShareGroup, ShareGroup, ShareGroup, Existing, SecondProvider])
    }

    fn wish(&mut self, may_be_local: bool) -> Wish {
        Wish {
            home: if self.rng.bool() { Home::ShareGroup } else { self.home() },
            auto_ports: !self.one_in(4),
            second_port: self.one_in(4),
            local: may_be_local && self.rng.bool(),
            source_ranges: self.site.has_acls && self.one_in(6),
            drain_seconds: self.pick(&[0, 5, 30, 120]),
        }
    }
}
