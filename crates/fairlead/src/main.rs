use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    fairlead::Cli::parse().execute().unwrap_or_else(|error| {
        eprintln!("fairlead: {error:#}");
        ExitCode::FAILURE
    })
}
