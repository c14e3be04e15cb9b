//! Developer commands. Each installs the tools that it needs, so a fresh machine needs no other set-up.

mod cargo;
mod command;
mod image;
mod node;
mod python;
mod tools;

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    process::{Command, ExitCode},
    thread::available_parallelism,
};

use anyhow::Result;
use clap::Parser;

use crate::{command::Run, image::Profile, tools::Toolbox};

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Developer commands")]
enum Task {
    /// Run the tests
    Test {
        /// Run the tests on a real node instead, which need root
        #[arg(long)]
        node: bool,
        /// Arguments for `cargo test`, such as a part of a test's name
        #[arg(last = true)]
        args: Vec<OsString>,
    },
    /// Run the operator on a local control plane, against the emulator
    Demo {
        /// Exit after the tour, instead of staying up until Ctrl-C
        #[arg(long)]
        once: bool,
    },
    /// Measure calls, time, CPU and memory, in a release build
    #[command(disable_help_flag = true)]
    Bench {
        /// Options for the benchmark, such as `--peer PATH` or `--help`
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        args: Vec<OsString>,
    },
    /// Make the operator's image without Docker, and print the path of its archive
    Image {
        #[arg(long, value_enum, default_value_t = Profile::Release)]
        profile: Profile,
        /// The certificates that the operator will trust
        #[arg(long, value_name = "FILE", default_value = image::CA_ROOTS)]
        ca_roots: PathBuf,
    },
    /// Write the CRDs and the other files that come from the code
    Generate,
    /// Install the test tools, and print the exports that a plain `cargo test --workspace` needs
    Env,
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Test { node: false, args } => test(&args),
        Task::Test { node: true, args } => test_on_node(&args),
        Task::Demo { once } => demo(once),
        Task::Bench { args } => bench(&args),
        Task::Image { profile, ca_roots } => make_image(profile, &ca_roots),
        Task::Generate => generate(),
        Task::Env => print_exports(),
    };
    if let Err(error) = outcome {
        eprintln!("error: {error:#}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn test(args: &[OsString]) -> Result<()> {
    let variables = test_variables()?;
    cargo::build().arg("--bins").run()?;
    // Tests on a control plane spend half their time waiting. `--test-threads` overrides this.
    let threads = 2 * available_parallelism()?.get();
    cargo::test().args(args).envs(variables).env("RUST_TEST_THREADS", threads.to_string()).hand_over()
}

fn test_on_node(args: &[OsString]) -> Result<()> {
    node::check_machine()?;
    let path = Toolbox::open()?.provide(&[tools::CONTROL_PLANE, tools::NODE, tools::DEPLOYMENT])?;
    node::prepare()?.args(args).env("PATH", path).hand_over()
}

fn demo(once: bool) -> Result<()> {
    let path = Toolbox::open()?.provide(&[tools::CONTROL_PLANE])?;
    cargo::build().arg("--bins").run()?;
    let demo = cargo::target_folder()?.join("debug/demo");
    Command::new(demo).args(once.then_some("--once")).env("PATH", path).hand_over()
}

fn bench(args: &[OsString]) -> Result<()> {
    let path = Toolbox::open()?.provide(&[tools::CONTROL_PLANE, tools::DEPLOYMENT])?;
    cargo::command().args(["build", "--workspace", "--release", "--bin=fairlead", "--bin=bench"]).run()?;
    Command::new(cargo::target_folder()?.join("release/bench")).args(args).env("PATH", path).hand_over()
}

fn make_image(profile: Profile, ca_roots: &Path) -> Result<()> {
    let archive = image::operator(profile, ca_roots, &cargo::target_folder()?.join("images"))?;
    println!("{}", archive.display());
    Ok(())
}

/// The test that finds stale files is also the one that knows how to write them.
fn generate() -> Result<()> {
    cargo::test().args(["--test", "cli", "generated"]).env("FAIRLEAD_GENERATE", "1").hand_over()
}

fn print_exports() -> Result<()> {
    for (name, value) in test_variables()? {
        println!("export {name}='{}'", value.to_string_lossy().replace('\'', r"'\''"));
    }
    Ok(())
}

fn test_variables() -> Result<[(&'static str, OsString); 3]> {
    let toolbox = Toolbox::open()?;
    Ok([
        ("PATH", toolbox.provide(&[tools::CONTROL_PLANE, tools::DEPLOYMENT, tools::OPENTOFU])?),
        ("FAIRLEAD_TERRAFORM_PROVIDER", toolbox.terraform_provider()?.into()),
        ("FAIRLEAD_PYTHON", python::with_vendor_sdks(&toolbox)?.into()),
    ])
}
