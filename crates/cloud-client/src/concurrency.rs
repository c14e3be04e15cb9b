//! Bounds the requests under way, since each takes a connection and its buffers.

use std::{pin::pin, time::Duration};

use tokio::{sync::Semaphore, time::timeout};

pub struct Concurrency(Semaphore);

/// A request that takes longer stops counting, so that hung ones hold up no other.
const PATIENCE: Duration = Duration::from_secs(1);

impl Concurrency {
    pub fn new(most: usize) -> Self {
        Self(Semaphore::new(most))
    }

    /// Starts `request` when its turn has come.
    pub async fn limit<T>(&self, request: impl Future<Output = T>) -> T {
        let (turn, mut request) = (self.0.acquire().await, pin!(request));
        if let Ok(reply) = timeout(PATIENCE, &mut request).await {
            return reply;
        }
        drop(turn);
        request.await
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::{Instant, sleep};

    use super::*;

    /// The millisecond at which each request ends, with two at a time.
    async fn ends(durations: &[u64]) -> Vec<u128> {
        let (concurrency, start) = (Concurrency::new(2), Instant::now());
        let request = async |millis: &u64| {
            sleep(Duration::from_millis(*millis)).await;
            start.elapsed().as_millis()
        };
        join_all(durations.iter().map(|millis| concurrency.limit(request(millis)))).await
    }

    #[tokio::test(start_paused = true)]
    async fn requests_take_turns() {
        assert_eq!(ends(&[50; 5]).await, [50, 50, 100, 100, 150]);
    }

    #[tokio::test(start_paused = true)]
    async fn hung_requests_give_way() {
        assert_eq!(ends(&[20_000, 20_000, 50]).await, [20_000, 20_000, 1050]);
    }
}
