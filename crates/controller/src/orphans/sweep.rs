//! Looks for orphans where no pass looks: among all addresses and ACLs, and on instances that no Service uses.

use std::collections::BTreeSet;

use fairlead_cloud_client::in_background;
use fairlead_model::{CloudResult, Holder, Instance, Mark, Observed, Problem, Reuse};
use futures::future::join_all;
use tokio::time::{Duration, Instant};

use crate::{ledger::InstanceKey, operator::Context, providers::Link};

#[derive(Default)]
pub struct Sweeps {
    /// When the last one began.
    began: Option<Instant>,
    /// The instances that it has yet to read.
    unread: Vec<Instance>,
    /// Why it failed, so that orphans may be missing from the report.
    pub problem: Option<Problem>,
}

impl Sweeps {
    /// Until it ends, an orphan may lack its Service's name.
    pub fn is_under_way(&self) -> bool {
        self.began.is_none() || !self.unread.is_empty()
    }
}

/// The provider's other work, such as taking up new credentials, waits for no more than these.
const READS_AT_ONCE: usize = 10;
const RETRY: Duration = Duration::from_mins(1);

impl Context {
    /// Does the next part of a sweep, of which one follows each listing. Returns when to try again after a failure.
    pub(crate) async fn sweep(&self, provider: &str, link: &Link) -> Option<Instant> {
        let is_due = {
            let sweeps = link.sweeps.lock();
            let is_retry =
                sweeps.problem.is_some() && sweeps.began.is_some_and(|began| began.elapsed() >= RETRY);
            let is_news = sweeps.began.is_none()
                || (sweeps.began < link.inventory.listed() && self.is_resync_due(&sweeps));
            is_retry || is_news
        };
        if is_due {
            let began = Some(Instant::now());
            *link.sweeps.lock() = match in_background(self.begin_sweep(link)).await {
                Ok(unread) => Sweeps { began, unread, problem: None },
                Err(error) => {
                    tracing::warn!(%error, "cannot look for orphans");
                    Sweeps { began, unread: Vec::new(), problem: Some(link.dialect.explain(&error)) }
                }
            };
        }
        let next: Vec<_> =
            std::iter::from_fn(|| link.sweeps.lock().unread.pop()).take(READS_AT_ONCE).collect();
        in_background(join_all(next.into_iter().map(|head| self.read_unused(link, head)))).await;
        let sweeps = link.sweeps.lock();
        if !sweeps.unread.is_empty() {
            self.providers.add(provider.to_owned());
        }
        sweeps.problem.as_ref().and(sweeps.began).map(|began| began + RETRY)
    }

    /// Passes ask for listings too, far more often than orphans need.
    fn is_resync_due(&self, sweeps: &Sweeps) -> bool {
        self.config.resync.zip(sweeps.began).is_some_and(|(period, began)| began.elapsed() >= period / 2)
    }

    /// Returns the instances to read whole.
    async fn begin_sweep(&self, link: &Link) -> CloudResult<Vec<Instance>> {
        let cluster = self.identity().digest;
        // A teardown that ends during the sweep must not leave what it deleted in the report.
        let owners_before = self.owners();
        let found = link.cloud.sweep().await?;
        let owners = self.owners();
        let is_unowned =
            |mark: Mark| mark.cluster == cluster && !owners_before.has(mark) && !owners.has(mark);
        let separate = Observed { addresses: found.addresses, acls: found.acls, ..Observed::default() };
        link.holdings.note_sweep(is_unowned, &separate);

        let listed: BTreeSet<_> = found.instances.iter().map(|head| &head.id).collect();
        for gone in link.holdings.seen_instances().iter().filter(|id| !listed.contains(id)) {
            if link.holdings.parts_on(gone).iter().all(|(mark, _)| is_unowned(*mark)) {
                link.holdings.forget_instance(gone);
            }
        }
        // Only this cluster's leader writes its marks, so an instance that had no orphan needs no second read.
        let is_worth_a_read = |head: &Instance| {
            let has_orphans = link.holdings.parts_on(&head.id).iter().any(|(mark, _)| is_unowned(*mark));
            let could_have_ours = match &head.holder {
                Holder::Fairlead(mark) => is_unowned(*mark),
                Holder::Vendor(_) => false,
                Holder::Nobody | Holder::Untagged(_) | Holder::Retained { .. } => {
                    !matches!(head.reuse, Reuse::Refused(_))
                }
            };
            could_have_ours && (has_orphans || !link.holdings.has_seen(&head.id))
        };
        Ok(found.instances.into_iter().filter(is_worth_a_read).collect())
    }

    async fn read_unused(&self, link: &Link, head: Instance) {
        let (id, product) = (head.id.clone(), link.dialect.name);
        // A pass has read it, or is about to.
        let is_in_use =
            || !self.ledger.slots_on(&InstanceKey::Existing { product, id: id.clone() }).is_empty();
        if is_in_use() {
            return;
        }
        match link.cloud.complete(head, &[]).await {
            Ok(_) if is_in_use() => {}
            Ok(instance) => drop(link.holdings.note_instance(self.identity().digest, &instance)),
            // Keys that are kept from other teams' instances cannot have put anything on them.
            Err(error) if error.fault.is_definite() => tracing::debug!(%error, instance = %id),
            Err(error) => link.sweeps.lock().problem = Some(link.dialect.explain(&error)),
        }
    }
}
