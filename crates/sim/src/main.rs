//! Long runs of the simulation, and replays of single seeds.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    time::Instant,
};

use clap::Parser;
use fairlead_sim::simulation::Scenario;

#[derive(Parser)]
#[command(about)]
enum Command {
    /// Runs a range of seeds on one thread, and lists those that break a guarantee.
    Run {
        #[arg(long, default_value_t = 0)]
        from: u64,
        #[arg(long, default_value_t = 20_000)]
        seeds: u64,
        /// Runs only the seeds that are on the cloud of the first.
        #[arg(long)]
        one_cloud: bool,
    },
    /// Prints the history of one seed.
    Replay {
        seed: u64,
        /// First leaves out the acts that its failure does not need.
        #[arg(long)]
        shrink: bool,
    },
    /// Prints a seed's story, shrunk if it fails, as a line for `fixtures/regressions.jsonl`.
    Story { seed: u64 },
    /// Runs the stories in a file, such as `fixtures/regressions.jsonl`, and prints the history of each that fails.
    Stories { file: PathBuf },
}

fn main() -> ExitCode {
    match Command::parse() {
        Command::Run { from, seeds, one_cloud } => {
            let is_chosen = |seed: &u64| !one_cloud || Scenario::cloud_of(*seed) == Scenario::cloud_of(from);
            run((from..from.saturating_add(seeds)).filter(is_chosen).map(Scenario::from_seed))
        }
        Command::Story { seed } => {
            println!("{}", serde_json::json!(Scenario::from_seed(seed).shrink()));
            ExitCode::SUCCESS
        }
        Command::Stories { file } => run_stories(&file).unwrap_or_else(|error| {
            eprintln!("{}: {error}", file.display());
            ExitCode::FAILURE
        }),
        Command::Replay { seed, shrink } => {
            let scenario = Scenario::from_seed(seed);
            let story = if shrink { scenario.shrink() } else { scenario }.narrate();
            let code = ExitCode::from(u8::from(story.is_err()));
            println!("{}", story.unwrap_or_else(|failure| format!("{failure:?}")));
            code
        }
    }
}

fn run(scenarios: impl Iterator<Item = Scenario>) -> ExitCode {
    let start = Instant::now();
    let (mut passed, mut failed, mut calls, mut writes, mut crashes) = (0, 0, 0, 0, 0);
    for scenario in scenarios {
        match scenario.run() {
            Ok(outcome) => {
                passed += 1;
                calls += outcome.cloud_calls;
                writes += outcome.cloud_writes;
                crashes += outcome.traps_sprung;
            }
            Err(failure) => {
                failed += 1;
                println!("{failure}");
            }
        }
    }
    let seconds = start.elapsed().as_secs();
    println!("{passed} seeds passed and {failed} failed in {seconds} s");
    println!(
        "those that passed had {calls} cloud calls, {writes} writes that took effect and {crashes} crashes"
    );
    ExitCode::from(u8::from(failed > 0))
}

fn run_stories(file: &Path) -> std::io::Result<ExitCode> {
    let mut code = ExitCode::SUCCESS;
    // A scenario borrows its names from the text.
    for story in std::fs::read_to_string(file)?.leak().lines() {
        if let Err(failure) = serde_json::from_str::<Scenario>(story)?.run() {
            println!("{failure:?}");
            code = ExitCode::FAILURE;
        }
    }
    Ok(code)
}
