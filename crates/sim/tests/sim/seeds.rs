//! Random histories. `cargo run -p fairlead-sim -- replay <seed> --shrink` explains a failure.

use std::collections::BTreeSet;

use fairlead_sim::simulation::{Feature, Scenario};

/// A feature counts only if one of its acts applied when its turn came.
#[test]
fn the_first_400_seeds_pass_and_any_two_features_meet_in_one() {
    let features = [Feature::CHANGES, Feature::FAULTS].concat();
    let pairs = features.iter().flat_map(|a| features.iter().map(move |b| (a, b)));
    let mut unmet: BTreeSet<_> = pairs.filter(|(a, b)| a < b).collect();
    for scenario in (0..400).map(Scenario::from_seed) {
        let applied = scenario.run().unwrap().features;
        unmet.retain(|(a, b)| !(applied.contains(a) && applied.contains(b)));
    }
    assert!(unmet.is_empty(), "these never met: {unmet:?}");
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
