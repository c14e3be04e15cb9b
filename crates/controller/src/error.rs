//! Why a pass failed.

use fairlead_cloud_client::Urgency;
use fairlead_model::Problem;
use tokio::time::Instant;

/// When a key is to come up again without an event.
pub type Requeue = Option<(Instant, Urgency)>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {doing}: {}", describe(source))]
    Kubernetes { doing: &'static str, source: Box<kube::Error> },
    #[error("cannot {doing}: the API server did not answer in time")]
    Timeout { doing: &'static str },
    #[error("the cluster has moved on since it was cached")]
    Outdated,
    #[error(transparent)]
    Problem(#[from] Problem),
    /// The pass has set its own back-off for what failed, and `requeue` includes it.
    #[error("{cause}")]
    Pausing { cause: Box<Error>, requeue: Requeue },
    /// A part of the pass failed, and the queue retries it with its back-off. The rest is due again at `requeue`.
    #[error("{cause}")]
    Partial { cause: Box<Error>, requeue: Requeue },
    #[error("the lease was not renewed in time, so another replica may lead")]
    LostLeadership,
    #[error("cannot serve the webhook: {0}")]
    Webhook(Box<dyn std::error::Error + Send + Sync>),
    #[error("cannot register metrics: {0}")]
    Metrics(#[from] prometheus::Error),
}

impl Error {
    pub(crate) fn status(&self) -> Option<u16> {
        let Self::Kubernetes { source, .. } = self else { return None };
        if let kube::Error::Api(status) = &**source { Some(status.code) } else { None }
    }

    /// The cache was behind, which is routine: the event that updates it is on its way.
    pub(crate) fn is_race(&self) -> bool {
        match self {
            Self::Partial { cause, .. } => cause.is_race(),
            _ => matches!(self, Self::Outdated) || self.status() == Some(409),
        }
    }

    /// Returns when the pass itself wants to run again, in spite of the error.
    pub(crate) fn requeue(&self) -> Requeue {
        match self {
            Self::Pausing { requeue, .. } | Self::Partial { requeue, .. } => *requeue,
            _ => None,
        }
    }
}

fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}
