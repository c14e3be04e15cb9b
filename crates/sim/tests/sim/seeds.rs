//! Random histories. `cargo run -p fairlead-sim -- replay <seed> --shrink` explains a failure.

use fairlead_emulator::Cloud;
use fairlead_sim::{on_clouds, simulation::Scenario};

on_clouds! { blocking: the_first_200_seeds_pass }

fn the_first_200_seeds_pass(cloud: Cloud) {
    for seed in (0..200).filter(|seed| Scenario::cloud_of(*seed) == cloud) {
        Scenario::from_seed(seed).run().unwrap();
    }
}

/// Each has shown a fault, in the operator or in the checker. `fairlead-sim story <seed>` prints a new line.
#[test]
fn the_stories_that_once_failed_pass() {
    for story in include_str!("../../fixtures/regressions.jsonl").lines() {
        serde_json::from_str::<Scenario>(story).unwrap().run().unwrap();
    }
}

#[test]
fn a_seed_replays_exactly() {
    for scenario in (0..12).map(Scenario::from_seed) {
        let (first, second) = (scenario.narrate().unwrap(), scenario.narrate().unwrap());
        let difference = first.lines().zip(second.lines()).find(|(first, second)| first != second);
        assert!(first == second, "seed {} went another way at {difference:#?}", scenario.seed);
    }
}
