//! The one place where a cloud is written to.

use kubemoor_core::cloud::{CloudChange, Step, WriteError};
use kubemoor_provider::Written;

/// The most steps to take on one read of the cloud. After them the cloud is read again, and progress is published.
pub(crate) const MOST_STEPS: usize = 25;

/// The changes that were tried, each with its error.
pub(crate) type Tried = Vec<(CloudChange, Option<WriteError>)>;

/// Sends the steps in order. It stops when leadership is lost, or when a result means that the cloud must be read
/// again.
pub(crate) async fn take<Op, Sent>(
    subject: &str,
    steps: Vec<Step<Op>>,
    is_leader: impl Fn() -> bool,
    send: impl Fn(Op) -> Sent,
) -> Tried
where
    Op: Clone + PartialEq,
    Sent: Future<Output = Result<Written, WriteError>>,
{
    let mut tried = Tried::new();
    let mut refused_batch = None;
    let mut steps = steps.into_iter().take(MOST_STEPS).peekable();
    while let Some(step) = steps.peek().filter(|_| is_leader()) {
        let batch = step.batch.clone().filter(|batch| refused_batch.as_ref() != Some(batch));
        let outcome = send(batch.clone().unwrap_or_else(|| step.operation.clone())).await;
        match outcome {
            Ok(Written::Deferred) => break,
            Ok(written) => {
                let first = steps.next();
                let others =
                    std::iter::from_fn(|| steps.next_if(|step| batch.is_some() && step.batch == batch));
                for Step { change, .. } in first.into_iter().chain(others) {
                    tracing::info!(subject, "done: {}", change.summary);
                    tried.push((change, None));
                }
                if written == Written::Pending {
                    break;
                }
            }
            // One bad change makes the cloud refuse the whole batch, so send each alone to find it.
            Err(WriteError::Refused(_)) if batch.is_some() => refused_batch = batch,
            Err(error) => {
                let Some(Step { change, .. }) = steps.next() else { break };
                tracing::warn!(subject, cause = error.cause(), "could not {}", change.summary);
                let goes_on = matches!(error, WriteError::Refused(_)) && !change.gates_rest;
                tried.push((change, Some(error)));
                if !goes_on {
                    break;
                }
            }
        }
    }
    tried
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use kubemoor_core::cloud::Reason;

    use super::*;

    /// Returns what was sent, and which changes count as made. Leadership is lost after `leads_for` requests.
    async fn run(refused: &[&str], leads_for: usize) -> (Vec<&'static str>, Vec<String>) {
        let step = |(name, batch)| Step { change: CloudChange::add(name, name), operation: name, batch };
        let steps = [("a", Some("a+b")), ("b", Some("a+b")), ("c", None)].map(step).into();
        let sent = RefCell::new(Vec::new());
        let send = |operation| {
            sent.borrow_mut().push(operation);
            let refusal = WriteError::Refused(Reason::because("no", "ask"));
            std::future::ready(if refused.contains(&operation) { Err(refusal) } else { Ok(Written::Done) })
        };
        let tried = take("test", steps, || sent.borrow().len() < leads_for, send).await;
        let made = tried.into_iter().filter(|(_, error)| error.is_none()).map(|(change, _)| change.summary);
        (sent.take(), made.collect())
    }

    #[tokio::test]
    async fn a_batch_is_sent_once_for_all_its_steps() {
        let (sent, made) = run(&[], usize::MAX).await;
        assert_eq!(sent, ["a+b", "c"]);
        assert_eq!(made, ["a", "b", "c"]);
    }

    #[tokio::test]
    async fn a_change_that_spoils_its_batch_costs_only_itself() {
        let (sent, made) = run(&["a+b", "a"], usize::MAX).await;
        assert_eq!(sent, ["a+b", "a", "b", "c"]);
        assert_eq!(made, ["b", "c"]);
    }

    #[tokio::test]
    async fn nothing_is_sent_once_the_lease_is_lost() {
        assert_eq!(run(&["a+b"], 1).await, (vec!["a+b"], vec![]));
    }
}
