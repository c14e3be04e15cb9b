//! Keys, and the renewal of temporary ones.

use std::{path::PathBuf, sync::Arc, time::Duration};

use async_trait::async_trait;
use fairlead_model::{CloudError, CloudResult, Fault};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;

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
    Renewed(Arc<Renewal>),
}

pub(crate) struct Renewal {
    source: Box<dyn KeySource>,
    lease: Mutex<Option<Lease>>,
    /// Held during a fetch. With when the last one failed, and how.
    fetching: Arc<tokio::sync::Mutex<Option<(Instant, CloudError)>>>,
}

#[derive(Clone)]
struct Lease {
    keys: Arc<Keys>,
    renew: Instant,
    expires: Instant,
}

impl KeyRing {
    pub fn renewed_by(source: impl KeySource + 'static) -> Self {
        Self::Renewed(Arc::new(Renewal {
            source: Box::new(source),
            lease: Mutex::default(),
            fetching: Arc::default(),
        }))
    }

    /// Temporary keys are renewed in the background halfway through their life, and used to the end if that
    /// fails. A call waits for the token service only when there are no valid keys.
    pub async fn keys(&self) -> CloudResult<Arc<Keys>> {
        let renewal = match self {
            Self::Fixed(keys) => return Ok(keys.clone()),
            Self::Renewed(renewal) => renewal,
        };
        let Some(lease) = renewal.valid_lease() else { return renewal.fetch_and_wait().await };
        if Instant::now() >= lease.renew {
            renewal.clone().renew_in_background();
        }
        Ok(lease.keys)
    }

    /// Drops keys that the cloud rejected, and says whether others can be had.
    pub fn discard(&self, rejected: &Arc<Keys>) -> bool {
        let Self::Renewed(renewal) = self else { return false };
        renewal.lease.lock().take_if(|current| Arc::ptr_eq(&current.keys, rejected));
        true
    }
}

impl Renewal {
    const RETRY: Duration = Duration::from_secs(10);

    fn valid_lease(&self) -> Option<Lease> {
        self.lease.lock().clone().filter(|lease| Instant::now() < lease.expires)
    }

    async fn fetch(&self) -> CloudResult<Arc<Keys>> {
        let asked = Instant::now();
        let TemporaryKeys { keys, expires } = self.source.fetch().await?;
        let life = Duration::try_from(jiff::Timestamp::now().duration_until(expires)).unwrap_or_default();
        let (keys, life) = (Arc::new(keys), life.min(Duration::from_hours(24)));
        *self.lease.lock() =
            Some(Lease { keys: keys.clone(), renew: asked + life / 2, expires: asked + life });
        Ok(keys)
    }

    /// All the calls that wait together share one fetch, and its failure.
    async fn fetch_and_wait(&self) -> CloudResult<Arc<Keys>> {
        let (asked, mut last_failure) = (Instant::now(), self.fetching.lock().await);
        if let Some(lease) = self.valid_lease() {
            return Ok(lease.keys);
        }
        if let Some((_, error)) = last_failure.as_ref().filter(|(at, _)| *at > asked) {
            return Err(error.clone());
        }
        self.fetch().await.map_err(|error| {
            let error =
                if error.fault.is_definite() { CloudError { fault: Fault::Auth, ..error } } else { error };
            *last_failure = Some((Instant::now(), error.clone()));
            error
        })
    }

    fn renew_in_background(self: Arc<Self>) {
        let Ok(turn) = self.fetching.clone().try_lock_owned() else { return };
        tokio::spawn(async move {
            if let Err(error) = self.fetch().await {
                tracing::warn!(%error, "cannot renew the temporary keys");
                if let Some(lease) = &mut *self.lease.lock() {
                    lease.renew = Instant::now() + Self::RETRY;
                }
            }
            drop(turn);
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    const HANG: Duration = Duration::from_secs(40);

    /// Gives keys for an hour once, and from then on hangs and fails.
    struct Failing(Arc<AtomicU32>);

    #[async_trait]
    impl KeySource for Failing {
        async fn fetch(&self) -> CloudResult<TemporaryKeys> {
            if self.0.fetch_add(1, Ordering::Relaxed) > 0 {
                sleep(HANG).await;
                return Err(CloudError::new(Fault::Unreachable, "AssumeRole", "NoReply", ""));
            }
            let expires = jiff::Timestamp::now() + Duration::from_hours(1);
            Ok(TemporaryKeys::new("id".into(), "secret".into(), "token".into(), expires))
        }
    }

    async fn ring_after(time: Duration) -> (KeyRing, Arc<AtomicU32>) {
        let fetches = Arc::default();
        let ring = KeyRing::renewed_by(Failing(Arc::clone(&fetches)));
        ring.keys().await.unwrap();
        sleep(time).await;
        (ring, fetches)
    }

    #[tokio::test(start_paused = true)]
    async fn no_call_waits_for_a_hung_renewal_while_the_keys_are_valid() {
        let (ring, fetches) = ring_after(Duration::from_mins(31)).await;
        let start = Instant::now();
        for _ in 0..45 {
            assert_eq!(ring.keys().await.unwrap().id, "id");
            sleep(Duration::from_secs(1)).await;
        }
        assert_eq!(start.elapsed(), Duration::from_secs(45));
        assert_eq!(fetches.load(Ordering::Relaxed), 2, "the pause before a retry begins at the failure");
    }

    #[tokio::test(start_paused = true)]
    async fn without_valid_keys_all_calls_share_one_fetch() {
        let (ring, _) = ring_after(Duration::from_mins(61)).await;
        let start = Instant::now();
        assert!(join_all((0..5).map(|_| ring.keys())).await.iter().all(Result::is_err));
        assert_eq!(start.elapsed(), HANG);
    }
}
