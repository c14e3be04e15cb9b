//! `fairlead plan`.

use std::process::ExitCode;

use clap::Args;
use fairlead_controller::{ClaimSurvey, ProviderSurvey, Survey};
use fairlead_model::{Change, Goal, Holder, Reason};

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
        let (operator, mut survey) = self.live.look(Assume::Everything).await?;
        operator.trace_vendor_clusters(&mut survey).await;
        let providers = survey.providers.iter().map(provider);
        let blocks = providers.chain(survey.claims.iter().map(claim)).map(|lines| lines.join("\n  "));
        print(&(blocks.chain([summary(&survey)]).collect::<Vec<_>>().join("\n\n") + "\n"))?;
        Ok(exit_code(problems(&survey) == 0))
    }
}

fn provider(provider: &ProviderSurvey) -> Vec<String> {
    let mut lines = vec![format!("Provider {}", provider.name)];
    for found in &provider.found_cluster_ids {
        lines.push(if *found == provider.vendor_cluster_id {
            format!("the vendor's marks name cluster {found:?}, as the provider does")
        } else {
            format!(
                "warning: the vendor's marks name cluster {found:?}, but the provider's vendorClusterId is {:?}; \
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

fn claim(claim: &ClaimSurvey) -> Vec<String> {
    let details = [
        claim.provider.as_ref().map(|provider| format!("provider {provider}")),
        claim.instance.as_ref().map(|instance| format!("instance {instance}")),
        claim.takes_over.then(|| "take-over".to_owned()),
        (claim.goal == Some(Goal::Leave)).then(|| "teardown".to_owned()),
        (claim.goal == Some(Goal::Release)).then(|| "release".to_owned()),
        claim.paused.then(|| "paused, so its steps wait".to_owned()),
    ];
    let details = details.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let mut lines = vec![if details.is_empty() { claim.to_string() } else { format!("{claim} ({details})") }];
    lines.extend(claim.steps.iter().map(|step| format!("{} {step}", Action::of(&step.change).sign())));
    lines.extend(claim.problems.iter().map(|problem| {
        let label = match problem.reason {
            reason if is_routine(reason) => "note",
            reason if claim.takes_over && !reason.lets_take_over() => "blocks the take-over",
            _ => "problem",
        };
        format!("{label}: {problem}")
    }));
    if lines.len() == 1 {
        lines.push("no change".into());
    }
    lines.extend(claim.warnings.iter().map(|warning| format!("warning: {warning}")));
    lines
}

fn summary(survey: &Survey) -> String {
    let steps = survey.claims.iter().flat_map(|claim| &claim.steps);
    let count = |action| steps.clone().filter(|step| Action::of(&step.change) == action).count();
    let [create, change, adopt, delete] =
        [Action::Create, Action::Change, Action::Adopt, Action::Delete].map(count);
    format!(
        "{create} to create, {change} to change, {adopt} to adopt, {delete} to delete. {} would interrupt traffic. {}.",
        counted(steps.clone().filter(|step| step.interrupts).count(), "step"),
        counted(problems(survey), "problem"),
    )
}

fn problems(survey: &Survey) -> usize {
    let of_providers = survey.providers.iter().flat_map(|provider| &provider.problem);
    let all = of_providers.chain(survey.claims.iter().flat_map(|claim| &claim.problems));
    all.filter(|problem| !is_routine(problem.reason)).count()
}

/// It passes with no one's help.
pub(super) fn is_routine(reason: Reason) -> bool {
    matches!(reason, Reason::Provisioning | Reason::Deleting)
}

impl Action {
    fn of(change: &Change) -> Self {
        match change {
            _ if change.creates() => Self::Create,
            Change::MarkInstance(Holder::Fairlead(_))
            | Change::MarkAddress { holder: Holder::Fairlead(_), .. }
            | Change::MarkAcl { holder: Holder::Fairlead(_), .. }
            | Change::MarkGroup { holder: Holder::Fairlead(_), .. } => Self::Adopt,
            Change::MarkListener(listener) if listener.holder.mark().is_some() => Self::Adopt,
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
