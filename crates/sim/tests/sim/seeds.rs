//! Random histories. `cargo run -p fairlead-sim -- replay <seed> --shrink` explains a failure.

use fairlead_emulator::Cloud;
use fairlead_sim::simulation::Scenario;

const SEEDS: u64 = 500;

/// Every seed that has shown a fault, in the operator or in the checker.
const REGRESSIONS: &[u64] = &[
    142, 200, 274, 359, 418, 470, 949, 1398, 1646, 1785, 1843, 2173, 2309, 2658, 2659, 2801, 3063, 3655,
    4361, 4782, 4997, 5165, 5854, 6044, 7727, 7736, 9043, 10660, 11042, 11044, 12108, 14990, 15548, 15911,
    16152, 17466, 17667, 18059,
];

fn run_all_on(cloud: Cloud) {
    for scenario in (0..SEEDS).map(Scenario::from_seed).filter(|scenario| scenario.cloud == cloud) {
        scenario.run().unwrap();
    }
}

#[test]
fn slb() {
    run_all_on(Cloud::AlibabaSlb);
}

#[test]
fn elb() {
    run_all_on(Cloud::AlibabaElb);
}

#[test]
fn clb() {
    run_all_on(Cloud::VolcengineClb);
}

#[test]
fn blb() {
    run_all_on(Cloud::BaiduBlb);
}

#[test]
fn those_that_once_failed() {
    for seed in REGRESSIONS {
        Scenario::from_seed(*seed).run().unwrap();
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
