use tokio::sync::Mutex;
use tokio::time::Instant;

/// An API call whose result concurrent callers share. Each caller says how recent the result must be.
pub struct SharedRead<T>(Mutex<Option<(Instant, T)>>);

impl<T> Default for SharedRead<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> SharedRead<T> {
    /// The answer to a call that began after `since`. `read` is awaited only if there is none.
    pub async fn since(&self, since: Instant, read: impl Future<Output = T>) -> T {
        let mut latest = self.0.lock().await;
        if let Some((_, answer)) = latest.as_ref().filter(|(began, _)| *began >= since) {
            return answer.clone();
        }
        let began = Instant::now();
        latest.insert((began, read.await)).1.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};
    use std::time::Duration;

    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn those_who_ask_during_a_call_share_the_next() {
        let (shared, calls) = (SharedRead::default(), AtomicU32::new(0));
        let ask = async |at| {
            sleep(Duration::from_secs(at)).await;
            let read = async {
                sleep(Duration::from_secs(5)).await;
                calls.fetch_add(1, Ordering::Relaxed)
            };
            shared.since(Instant::now(), read).await
        };
        assert_eq!(tokio::join!(ask(0), ask(1), ask(2), ask(6)), (0, 1, 1, 2));
    }
}
