//! Waiting for what a cluster does in its own time.

use std::time::Duration;

use anyhow::{Result, anyhow};
use tokio::time::{sleep, timeout};

/// Long enough for a busy machine. Only a failing test waits for all of it.
pub(crate) const PATIENCE: Duration = Duration::from_mins(3);

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Repeats `attempt` until it succeeds. After three minutes, fails with the last error.
pub async fn eventually<T, Attempt>(description: &str, mut attempt: impl FnMut() -> Attempt) -> Result<T>
where
    Attempt: Future<Output = Result<T>>,
{
    let mut last_error = anyhow!("the first attempt never finished");
    let attempts = async {
        let mut pause = FIRST_PAUSE;
        loop {
            match attempt().await {
                Ok(value) => return value,
                Err(error) => last_error = error,
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    };
    let outcome = timeout(PATIENCE, attempts).await;
    outcome.map_err(|_| last_error.context(format!("waited {PATIENCE:?} in vain until {description}")))
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, future::pending};

    use anyhow::ensure;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn returns_the_first_success() {
        let attempts = Cell::new(0);
        let third = eventually("the third attempt", async || {
            attempts.set(attempts.get() + 1);
            ensure!(attempts.get() >= 3);
            Ok(attempts.get())
        });
        assert_eq!(third.await.unwrap(), 3);
    }

    #[tokio::test(start_paused = true)]
    async fn reports_the_last_error_even_if_a_later_attempt_hangs() {
        let attempts = Cell::new(0);
        let never = eventually("pigs fly", async || {
            attempts.set(attempts.get() + 1);
            ensure!(attempts.get() > 2, "attempt {} failed", attempts.get());
            pending::<Result<()>>().await
        });
        let message = format!("{:#}", never.await.unwrap_err());
        assert_eq!(message, "waited 180s in vain until pigs fly: attempt 2 failed");
    }
}
