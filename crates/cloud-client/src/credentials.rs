//! Keys, and the renewal of temporary ones.

use std::{path::PathBuf, sync::Arc, time::Duration};

use async_trait::async_trait;
use fairlead_model::{CloudError, CloudResult, Fault};
use secrecy::{ExposeSecret, SecretString};
use tokio::{sync::Mutex, time::Instant};

#[derive(Clone, Debug)]
pub struct Keys {
    pub id: String,
    pub secret: SecretString,
    pub token: Option<SecretString>,
}

impl Keys {
    /// For calls that are not signed.
    pub fn blank() -> Self {
        Self { id: String::new(), secret: "".into(), token: None }
    }

    /// Clouds echo parts of a request in their errors.
    pub(crate) fn scrub(&self, text: &str) -> String {
        let secrets =
            [Some(&self.secret), self.token.as_ref()].into_iter().flatten().map(ExposeSecret::expose_secret);
        let secrets = secrets.chain([self.id.as_str()]).filter(|secret| !secret.is_empty());
        secrets.fold(text.to_owned(), |text, secret| {
            text.replace(secret, "[hidden]").replace(&crate::signing::encode(secret), "[hidden]")
        })
    }
}

/// Where a provider gets its keys. There is no default chain.
#[derive(Clone, Debug)]
pub enum Credentials {
    Static(Keys),
    /// A ServiceAccount token is traded for temporary keys.
    WorkloadIdentity {
        role: String,
        identity_provider: Option<String>,
        token_file: PathBuf,
    },
    /// The machine's metadata service hands out temporary keys.
    InstanceRole {
        role: Option<String>,
    },
}

#[async_trait]
pub trait KeySource: Send + Sync {
    async fn fetch(&self) -> CloudResult<TemporaryKeys>;
}

pub struct TemporaryKeys {
    keys: Keys,
    expires: jiff::Timestamp,
}

impl TemporaryKeys {
    pub fn new(id: String, secret: String, token: String, expires: jiff::Timestamp) -> Self {
        Self { keys: Keys { id, secret: secret.into(), token: Some(token.into()) }, expires }
    }
}

pub(crate) enum KeyRing {
    Fixed(Arc<Keys>),
    Renewed { source: Box<dyn KeySource>, lease: Mutex<Option<Lease>> },
}

pub(crate) struct Lease {
    keys: Arc<Keys>,
    renew: Instant,
    expires: Instant,
}

impl KeyRing {
    const RETRY: Duration = Duration::from_secs(10);

    /// Temporary keys are renewed halfway through their life, and used to the end if that fails.
    pub async fn keys(&self) -> CloudResult<Arc<Keys>> {
        let (source, lease) = match self {
            Self::Fixed(keys) => return Ok(keys.clone()),
            Self::Renewed { source, lease } => (source, lease),
        };
        let mut lease = lease.lock().await;
        let now = Instant::now();
        if let Some(current) = lease.as_ref().filter(|current| now < current.renew) {
            return Ok(current.keys.clone());
        }
        match (source.fetch().await, lease.as_mut().filter(|current| now < current.expires)) {
            (Ok(TemporaryKeys { keys, expires }), _) => {
                let life =
                    Duration::try_from(jiff::Timestamp::now().duration_until(expires)).unwrap_or_default();
                let life = life.min(Duration::from_hours(24));
                Ok(lease
                    .insert(Lease { keys: Arc::new(keys), renew: now + life / 2, expires: now + life })
                    .keys
                    .clone())
            }
            (Err(error), Some(current)) => {
                tracing::warn!(%error, "cannot renew the temporary keys");
                current.renew = current.expires.min(now + Self::RETRY);
                Ok(current.keys.clone())
            }
            (Err(error), None) if error.fault.is_definite() => {
                Err(CloudError { fault: Fault::Auth, ..error })
            }
            (Err(error), None) => Err(error),
        }
    }

    /// Drops keys that the cloud rejected, and says whether others can be had.
    pub async fn discard(&self, rejected: &Arc<Keys>) -> bool {
        let Self::Renewed { lease, .. } = self else { return false };
        lease.lock().await.take_if(|current| Arc::ptr_eq(&current.keys, rejected));
        true
    }
}
