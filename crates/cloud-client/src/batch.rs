//! Lets concurrent reads share one call.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fairlead_model::CloudResult;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, OnceCell, SetOnce},
    time::{sleep, timeout},
};

/// Every answer comes from a call that began after the question was asked.
pub struct Batcher<K, V> {
    size: usize,
    open: Mutex<Option<Arc<Batch<K, V>>>>,
    /// Batches that are not full take turns, and grow while they wait.
    turn: tokio::sync::Mutex<()>,
}

struct Batch<K, V> {
    keys: Mutex<Vec<K>>,
    full: Notify,
    /// Someone has waited long enough.
    due: SetOnce<()>,
    answers: OnceCell<CloudResult<BTreeMap<K, V>>>,
}

/// How long a lone question waits for company.
const LINGER: Duration = Duration::from_millis(30);
/// How long it waits for its turn, so that a hung call holds up no other.
const PATIENCE: Duration = Duration::from_millis(500);

impl<K: Ord + Clone, V: Clone> Batcher<K, V> {
    /// `size` is the most keys that one call may name.
    pub fn new(size: usize) -> Self {
        Self { size, open: Mutex::default(), turn: tokio::sync::Mutex::default() }
    }

    /// One caller's `fetch` answers for the whole batch. `None`: its answer lacks the key.
    pub async fn get<F>(&self, key: K, fetch: impl FnOnce(Vec<K>) -> F) -> CloudResult<Option<V>>
    where
        F: Future<Output = CloudResult<BTreeMap<K, V>>>,
    {
        self.get_by(sleep(LINGER), key, fetch).await
    }

    /// As `get`. The refusal of a shared call may be about any one key, so then each caller asks alone.
    pub async fn get_or_alone<F>(&self, key: K, fetch: impl Fn(Vec<K>) -> F) -> CloudResult<Option<V>>
    where
        F: Future<Output = CloudResult<BTreeMap<K, V>>>,
    {
        let fetch = |keys| Box::pin(fetch(keys));
        match self.get(key.clone(), &fetch).await {
            Err(error) if error.fault.is_definite() => Ok(fetch(vec![key.clone()]).await?.remove(&key)),
            answer => answer,
        }
    }

    /// For a caller with other work to do: its question waits for company until `needed` resolves.
    pub async fn get_by<F>(
        &self,
        needed: impl Future<Output = ()>,
        key: K,
        fetch: impl FnOnce(Vec<K>) -> F,
    ) -> CloudResult<Option<V>>
    where
        F: Future<Output = CloudResult<BTreeMap<K, V>>>,
    {
        // A shared call would wait for company, and then in the line of whoever makes it.
        if crate::Caller::current().urgency == crate::Urgency::Backends {
            return Ok(fetch(vec![key.clone()]).await?.remove(&key));
        }
        let batch = self.join(key.clone());
        let hurry = async {
            needed.await;
            let _ = batch.due.set(());
            std::future::pending().await
        };
        let answers = batch.answers.get_or_init(|| async {
            batch.due.wait().await;
            let _turn = if self.is_open(&batch) {
                tokio::select! {
                    biased;
                    turn = timeout(PATIENCE, self.turn.lock()) => turn.ok(),
                    () = batch.full.notified() => None,
                }
            } else {
                None
            };
            self.open.lock().take_if(|open| Arc::ptr_eq(open, &batch));
            let keys = batch.keys.lock().clone();
            crate::caller::behind_those_waiting(fetch(keys)).await
        });
        let answers = tokio::select! { biased; answers = answers => answers, never = hurry => never };
        answers.as_ref().map(|answers| answers.get(&key).cloned()).map_err(Clone::clone)
    }

    fn is_open(&self, batch: &Arc<Batch<K, V>>) -> bool {
        self.open.lock().as_ref().is_some_and(|open| Arc::ptr_eq(open, batch))
    }

    fn join(&self, key: K) -> Arc<Batch<K, V>> {
        let mut open = self.open.lock();
        let new = || {
            Arc::new(Batch {
                keys: Mutex::default(),
                full: Notify::new(),
                due: SetOnce::new(),
                answers: OnceCell::new(),
            })
        };
        let batch = open.get_or_insert_with(new).clone();
        let mut keys = batch.keys.lock();
        if !keys.contains(&key) {
            keys.push(key);
        }
        if keys.len() >= self.size {
            *open = None;
            let _ = batch.due.set(());
            batch.full.notify_one();
        }
        drop(keys);
        batch
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn concurrent_questions_share_calls() {
        let (batcher, sizes) = (Batcher::new(10), Mutex::new(Vec::new()));
        let halve_the_even = |keys: Vec<u32>| {
            sizes.lock().push(keys.len());
            async move { Ok(keys.into_iter().filter(|key| key % 2 == 0).map(|key| (key, key / 2)).collect()) }
        };
        let answers = join_all((0..25).map(|key| batcher.get(key, halve_the_even))).await;
        assert_eq!(*sizes.lock(), [10, 10, 5]);
        assert_eq!((&answers[23], &answers[24]), (&Ok(None), &Ok(Some(12))));
    }

    #[tokio::test(start_paused = true)]
    async fn a_patient_question_waits_for_the_first_that_is_not() {
        let (batcher, start) = (Batcher::new(10), tokio::time::Instant::now());
        let count = |keys: Vec<u32>| async move { Ok(keys.iter().map(|key| (*key, keys.len())).collect()) };
        let later = async {
            sleep(Duration::from_secs(5)).await;
            batcher.get(2, count).await
        };
        let answers = tokio::join!(batcher.get_by(std::future::pending(), 1, count), later);
        assert_eq!((answers, start.elapsed().as_secs()), ((Ok(Some(2)), Ok(Some(2))), 5));
    }
}
