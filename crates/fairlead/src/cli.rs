//! The commands.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::{
    CommandFactory, Parser, Subcommand,
    builder::{PossibleValuesParser, TypedValueParser},
};
use clap_complete::Shell;
use fairlead_model::Capabilities;

use crate::{
    DRIVERS,
    check::CheckArgs,
    explain::ExplainArgs,
    live::{OrphansArgs, PlanArgs, ReleaseArgs},
    run::RunArgs,
};

/// Gives Kubernetes Services their load balancers on Alibaba, Volcengine and Baidu clouds.
#[derive(Debug, Parser)]
#[command(name = "fairlead", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run the operator
    Run(RunArgs),
    /// Find the mistakes in manifests, offline
    Check(CheckArgs),
    /// Print what the operator would do, and write nothing
    Plan(PlanArgs),
    /// Print an annotation's meaning, values and default
    Explain(ExplainArgs),
    /// List the instances that bear this cluster's owner tag and have no Service, or delete one
    Orphans(OrphansArgs),
    /// Remove Fairlead's owner tags and finalizers from all Services, and leave their instances serving
    Release(ReleaseArgs),
    /// Print a shell's completion script
    Completions { shell: Shell },
}

impl Cli {
    // The work is waiting, not computing, so one thread does.
    #[tokio::main(flavor = "current_thread")]
    pub async fn execute(self) -> anyhow::Result<ExitCode> {
        match self.command {
            Command::Run(run) => run.execute().await,
            Command::Check(check) => check.execute(),
            Command::Plan(plan) => plan.execute().await,
            Command::Explain(explain) => explain.execute(),
            Command::Orphans(orphans) => orphans.execute().await,
            Command::Release(release) => release.execute().await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "fairlead", &mut script);
                print(&String::from_utf8(script)?)?;
                Ok(ExitCode::SUCCESS)
            }
        }
    }
}

pub(crate) fn capabilities_named(name: &str) -> Option<&'static Capabilities> {
    all_capabilities().find(|capabilities| capabilities.name == name)
}

pub(crate) fn all_capabilities() -> impl Iterator<Item = &'static Capabilities> + Clone {
    DRIVERS.iter().map(|driver| driver.capabilities)
}

/// The provider types whose instances can go from public to private in place.
pub(crate) fn with_editable_exposure() -> impl Iterator<Item = &'static str> {
    all_capabilities().filter(|it| it.exposure_is_editable).map(|it| it.name)
}

pub(crate) fn type_parser() -> impl TypedValueParser<Value = &'static Capabilities> {
    PossibleValuesParser::new(all_capabilities().map(|capabilities| capabilities.name))
        .try_map(|name| capabilities_named(&name).ok_or("there is no such type"))
}

/// Writes to standard output. A reader that has seen enough, such as head(1), is no error.
pub(crate) fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

pub(crate) fn exit_code(success: bool) -> ExitCode {
    if success { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
