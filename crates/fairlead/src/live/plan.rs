//! `fairlead plan`.

use std::process::ExitCode;

use clap::Args;
use fairlead_controller::{BindingReport, ProviderReport, Report};
use fairlead_model::{Change, Goal, Ownership, Reason};

use super::{Assume, LiveArgs};
use crate::cli::{counted, exit_code, print};

#[derive(Debug, Args)]
pub struct PlanArgs {
    #[command(flatten)]
    live: LiveArgs,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Action {
    Create,
    Change,
    Adopt,
    Delete,
}

impl PlanArgs {
    pub async fn execute(self) -> anyhow::Result<ExitCode> {
        let (_, report) = self.live.look(Assume::Everything).await?;
        let providers = report.providers.iter().map(provider);
        let blocks = providers.chain(report.bindings.iter().map(binding)).map(|lines| lines.join("\n  "));
        print(&(blocks.chain([summary(&report)]).collect::<Vec<_>>().join("\n\n") + "\n"))?;
        Ok(exit_code(problems(&report) == 0))
    }
}

fn provider(provider: &ProviderReport) -> Vec<String> {
    let mut lines = vec![format!("Provider {}", provider.name)];
    for found in &provider.found_cluster_ids {
        lines.push(if *found == provider.vendor_cluster_id {
            format!("the vendor's tags name cluster {found:?}, as the provider does")
        } else {
            format!(
                "warning: the vendor's tags name cluster {found:?}, but the provider's vendorClusterId is {:?}; \
                 for a take-over, create the provider with vendorClusterId: {found:?}",
                provider.vendor_cluster_id
            )
        });
    }
    let orphans = provider.orphans.iter();
    lines.extend(orphans.map(|orphan| format!("warning: {orphan} has no Service; see `fairlead orphans`")));
    lines.extend(provider.problem.iter().map(|problem| format!("problem: {problem}")));
    if lines.len() == 1 {
        lines.push("the cloud accepts the credentials".into());
    }
    lines
}

fn binding(binding: &BindingReport) -> Vec<String> {
    let details = [
        binding.provider.as_ref().map(|provider| format!("provider {provider}")),
        binding.instance.as_ref().map(|instance| format!("instance {instance}")),
        binding.move_status.as_ref().map(|status| format!("move: {status}")),
        binding.takes_over.then(|| "take-over".to_owned()),
        (binding.goal == Some(Goal::Leave)).then(|| "teardown".to_owned()),
        (binding.goal == Some(Goal::Release)).then(|| "release".to_owned()),
        binding.is_paused.then(|| "paused, so its steps wait".to_owned()),
    ];
    let details = details.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let mut lines =
        vec![if details.is_empty() { binding.to_string() } else { format!("{binding} ({details})") }];
    lines.extend(binding.steps.iter().map(|step| format!("{} {step}", Action::of(&step.change).sign())));
    lines.extend(binding.problems.iter().map(|problem| {
        let label = match problem.reason {
            reason if is_routine(reason) => "note",
            reason if binding.takes_over && !reason.lets_take_over() => "blocks the take-over",
            _ => "problem",
        };
        format!("{label}: {problem}")
    }));
    if lines.len() == 1 {
        lines.push("no change".into());
    }
    lines.extend(binding.warning.iter().map(|warning| format!("warning: {warning}")));
    lines
}

fn summary(report: &Report) -> String {
    let steps = report.bindings.iter().flat_map(|binding| &binding.steps);
    let count = |action| steps.clone().filter(|step| Action::of(&step.change) == action).count();
    let [create, change, adopt, delete] =
        [Action::Create, Action::Change, Action::Adopt, Action::Delete].map(count);
    format!(
        "{create} to create, {change} to change, {adopt} to adopt, {delete} to delete. {} would interrupt traffic. {}.",
        counted(steps.clone().filter(|step| step.interrupts).count(), "step"),
        counted(problems(report), "problem"),
    )
}

fn problems(report: &Report) -> usize {
    let of_providers = report.providers.iter().flat_map(|provider| &provider.problem);
    let all = of_providers.chain(report.bindings.iter().flat_map(|binding| &binding.problems));
    all.filter(|problem| !is_routine(problem.reason)).count()
}

/// It passes with no one's help.
pub(super) fn is_routine(reason: Reason) -> bool {
    matches!(reason, Reason::Provisioning | Reason::Deleting)
}

impl Action {
    fn of(change: &Change) -> Self {
        match change {
            _ if change.creates_apart() => Self::Create,
            Change::CreateGroup(_) | Change::CreateListener { .. } => Self::Create,
            Change::SetInstanceOwner(Ownership::Fairlead(_))
            | Change::SetAddressOwner { ownership: Ownership::Fairlead(_), .. }
            | Change::SetAclOwner { ownership: Ownership::Fairlead(_), .. }
            | Change::SetGroupOwner { ownership: Ownership::Fairlead(_), .. } => Self::Adopt,
            Change::SetListenerOwner(listener) if listener.ownership.owner_tag().is_some() => Self::Adopt,
            Change::DeleteInstance { .. }
            | Change::DeleteAddress { .. }
            | Change::DeleteAcl(_)
            | Change::DeleteGroup(_)
            | Change::DeleteListener { .. } => Self::Delete,
            _ => Self::Change,
        }
    }

    fn sign(self) -> char {
        match self {
            Self::Create => '+',
            Self::Change => '~',
            Self::Adopt => '>',
            Self::Delete => '-',
        }
    }
}
