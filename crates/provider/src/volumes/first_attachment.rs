//! The controller's proof that a volume has never been used, on which the node plugin formats a disk that does not
//! read as zeros.
//!
//! The proof is stored on the PersistentVolume before the first attach, as afterwards the cloud can no longer give it.

use super::{Kubernetes, Precondition, PublishRequest, Result, VolumeContext, publish_context};

/// The key of the volume context that says what a disk held when Kubemoor made it.
pub const ORIGIN: &str = "kubemoor.dev/origin";
/// The value of [`ORIGIN`] for a volume that is no copy, whatever bytes its storage hands out.
pub const BLANK: &str = "blank";
/// On a PersistentVolume: the ID of the Node that gets the volume first, or [`OVER`].
const ANNOTATION: &str = "kubemoor.dev/first-attachment";
const OVER: &str = "over";

/// Call it before attaching. Returns the entries for the publish context. `is_untouched` asks the cloud whether the
/// volume was never attached, which another driver may have done.
pub async fn begin(
    request: &PublishRequest<'_>,
    kubernetes: &dyn Kubernetes,
    is_untouched: impl Future<Output = Result<bool>>,
) -> Result<VolumeContext> {
    let is_blank = |context: &VolumeContext| context.get(ORIGIN).is_some_and(|origin| origin == BLANK);
    let Some(record) =
        request.record.filter(|record| record.is_original() && is_blank(&record.volume_context))
    else {
        return Ok(VolumeContext::new());
    };
    let stored = record.annotations.get(ANNOTATION).map(String::as_str);
    let is_first = match stored {
        Some(node_id) => node_id == request.node_id,
        None => !request.is_shared && is_untouched.await?,
    };
    let value = if is_first { request.node_id } else { OVER };
    if stored != Some(value) {
        kubernetes.annotate(record, ANNOTATION, value, Precondition::SameObject).await?;
    }
    Ok(is_first.then(|| (publish_context::NEVER_USED.to_owned(), "true".to_owned())).into_iter().collect())
}

/// Call it before detaching from one Node, or from all.
pub async fn end(volume_id: &str, node_id: Option<&str>, kubernetes: &dyn Kubernetes) -> Result<()> {
    let is_ending = |stored: &String| stored != OVER && node_id.is_none_or(|node_id| node_id == stored);
    match kubernetes.volume(volume_id, None).await? {
        Some(record) if record.annotations.get(ANNOTATION).is_some_and(is_ending) => {
            kubernetes.annotate(&record, ANNOTATION, OVER, Precondition::SameObject).await
        }
        _ => Ok(()),
    }
}
