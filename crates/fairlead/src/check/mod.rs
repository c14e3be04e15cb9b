//! `fairlead check`.

mod binding;
mod provider;
mod service;
mod sharing;

use std::{fmt::Write, path::PathBuf, process::ExitCode, sync::Arc};

use clap::{Args, ValueEnum};
use fairlead_api::{LoadBalancerBinding, LoadBalancerProvider};
use fairlead_controller::ServiceView;
use fairlead_model::Capabilities;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde::Serialize;
use service::Checker;

use crate::{
    cli::{counted, exit_code, print, type_parser},
    manifests::{Finding, Manifests},
};

const MAX_PROVIDERS: usize = 100;
const MAX_SERVICES_AND_PORTS: usize = 50_000;

#[derive(Debug, Args)]
pub struct CheckArgs {
    /// YAML or JSON files, folders of them, or - for standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The provider type for Services whose provider is not among the files [default: by their annotations]
    #[arg(long = "type", value_name = "TYPE", value_parser = type_parser())]
    capabilities: Option<&'static Capabilities>,
    /// Fail on warnings too, such as an unknown key
    #[arg(long)]
    strict: bool,
    /// How to print the findings
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Output {
    Text,
    Json,
}

#[derive(Serialize)]
struct Report {
    services: usize,
    /// LoadBalancer Services of a class that no provider among the files serves.
    skipped: usize,
    providers: usize,
    /// Those that a person wrote.
    bindings: usize,
    errors: usize,
    warnings: usize,
    findings: Vec<Finding>,
}

impl CheckArgs {
    pub fn execute(self) -> anyhow::Result<ExitCode> {
        let report = self.report()?;
        print(&match self.output {
            Output::Text => report.text(),
            Output::Json => serde_json::to_string_pretty(&report)? + "\n",
        })?;
        Ok(exit_code(report.errors == 0 && !(self.strict && report.warnings > 0)))
    }

    fn report(&self) -> anyhow::Result<Report> {
        let mut manifests = Manifests::read(&self.files);
        let (providers, services) = (manifests.take::<LoadBalancerProvider>(), manifests.take::<Service>());
        let mut bindings = manifests.take::<LoadBalancerBinding>();
        // An export of the cluster has the operator's own too.
        bindings.retain(|binding| !(binding.object.is_projected() && binding.object.metadata.uid.is_some()));
        let ports = services
            .iter()
            .filter_map(|it| it.object.spec.as_ref()?.ports.as_ref())
            .map(Vec::len)
            .sum::<usize>();
        anyhow::ensure!(
            providers.len() <= MAX_PROVIDERS
                && services.len() + bindings.len() + ports <= MAX_SERVICES_AND_PORTS,
            "there are more than {MAX_PROVIDERS} providers, or {MAX_SERVICES_AND_PORTS} Services, bindings and ports; check them in parts"
        );
        let mut findings = manifests.findings;
        for provider in &providers {
            findings.extend(provider::check(provider)?);
        }
        // Of several with one name, the last is the one that stays in the cluster.
        let mut last: Vec<_> = providers.iter().rev().map(|found| Arc::new(found.object.clone())).collect();
        last.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        last.dedup_by(|a, b| a.metadata.name == b.metadata.name);
        let checker = Checker { providers: last, fallback: self.capabilities };
        let mut sharers = Vec::new();
        let checked: Vec<_> =
            services.iter().filter_map(|service| checker.check(service, &mut sharers)).collect();
        let by_name =
            services.iter().map(|it| ((it.object.namespace(), it.object.name_any()), &it.object)).collect();
        findings.extend(
            bindings.iter().flat_map(|binding| checker.check_binding(binding, &by_name, &mut sharers)),
        );
        findings.extend(sharing::check(&sharers));
        let balancers = services.iter().filter(|service| service.object.is_load_balancer()).count();
        let (services, skipped) = (checked.len(), balancers.saturating_sub(checked.len()));
        findings.extend(checked.into_iter().flatten());
        findings.sort();
        findings.dedup();
        let errors = findings.iter().filter(|finding| finding.is_error()).count();
        Ok(Report {
            services,
            skipped,
            providers: providers.len(),
            bindings: bindings.len(),
            errors,
            warnings: findings.len() - errors,
            findings,
        })
    }
}

impl Report {
    fn text(&self) -> String {
        let mut text = String::new();
        for finding in &self.findings {
            let _ = writeln!(text, "{finding}");
        }
        if self.skipped > 0 {
            let services = counted(self.skipped, "Service");
            let _ = writeln!(text, "Skipped {services} of a class that no provider among the files serves.");
        }
        let bindings = if self.bindings > 0 {
            format!(", {}", counted(self.bindings, "binding"))
        } else {
            String::new()
        };
        let checked = [counted(self.services, "Service") + &bindings, counted(self.providers, "provider")];
        let found = [counted(self.errors, "error"), counted(self.warnings, "warning")];
        format!("{text}Checked {}: {}.\n", checked.join(" and "), found.join(", "))
    }
}
