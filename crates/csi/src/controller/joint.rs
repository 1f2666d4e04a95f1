//! Lets a repeated call join the work that its first try began. The sidecars give up after as little as ten seconds.

use std::any::{Any, type_name};
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex, PoisonError};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use tonic::{Result, Status};

use crate::busy::BusyVolumes;

type Outcome = Shared<BoxFuture<'static, Result<Arc<dyn Any + Send + Sync>>>>;

/// Tells a repeat from another call for the same volume.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Fingerprint(u64);

impl Fingerprint {
    pub fn of<R: prost::Message>(request: &R) -> Self {
        let mut hasher = DefaultHasher::new();
        (type_name::<R>(), request.encode_to_vec()).hash(&mut hasher);
        Self(hasher.finish())
    }
}

#[derive(Default)]
pub(super) struct JointWork {
    pub busy: BusyVolumes,
    /// By volume. An entry is there only while its work holds the volume.
    running: Arc<Mutex<HashMap<String, (Fingerprint, Outcome)>>>,
}

impl JointWork {
    /// Runs `work` to its end while holding the volume `key`, or joins the same call if that is under way.
    pub async fn run<T: Clone + Send + Sync + 'static>(
        &self,
        key: &str,
        call: Fingerprint,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let outcome = self.start(key, call, work)?.await?;
        outcome.downcast_ref().cloned().ok_or_else(|| Status::aborted("another call was joined"))
    }

    fn start<T: Send + Sync + 'static>(
        &self,
        key: &str,
        call: Fingerprint,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<Outcome> {
        let mut running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, outcome)) = running.get(key).filter(|(first, _)| *first == call) {
            return Ok(outcome.clone());
        }
        let (guard, all, own) = (self.busy.claim(key)?, Arc::clone(&self.running), key.to_owned());
        let task = tokio::spawn(async move {
            // The work has a task of its own, so that the entry goes even after a panic.
            let outcome = tokio::spawn(work).await;
            all.lock().unwrap_or_else(PoisonError::into_inner).remove(&own);
            drop(guard);
            outcome
        });
        let outcome = task.map(|ended| {
            let value = ended.flatten().map_err(|error| Status::internal(error.to_string()))??;
            Ok(Arc::new(value) as Arc<dyn Any + Send + Sync>)
        });
        let outcome = outcome.boxed().shared();
        running.insert(key.to_owned(), (call, outcome.clone()));
        Ok(outcome)
    }
}

#[cfg(test)]
mod tests {
    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn a_repeat_joins_work_whose_caller_has_gone_and_another_call_is_turned_away() {
        let (joint, (finish, finished)) = (JointWork::default(), oneshot::channel());
        let [first, other] = [1, 2].map(Fingerprint);
        assert!(joint.run("a", first, async { Ok(finished.await.unwrap()) }).now_or_never().is_none());
        assert_eq!(joint.run("a", other, async { Ok(0) }).await.unwrap_err().code(), tonic::Code::Aborted);
        let repeat = joint.run("a", first, async { Ok(0) });
        assert_eq!(tokio::join!(repeat, async { finish.send(7) }).0.unwrap(), 7);
        assert_eq!(joint.run("a", first, async { Ok(8) }).await.unwrap(), 8);
    }
}
