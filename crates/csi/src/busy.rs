//! One call at a time for each volume.

use std::collections::BTreeSet;

use tokio::sync::watch;
use tonic::Status;

/// The volumes that a call is working on. Clones of this value share the same set.
#[derive(Clone, Default)]
pub struct BusyVolumes(watch::Sender<BTreeSet<String>>);

/// Frees its volume when dropped.
///
/// A handler is dropped when its caller gives up. Work that must not stop half way belongs in a task of its own,
/// which takes the guard along.
#[must_use]
pub struct Guard {
    busy: BusyVolumes,
    volume: String,
}

impl BusyVolumes {
    /// Locks the volume. While another guard holds it, this fails with `ABORTED`, which makes CSI callers retry.
    pub fn claim(&self, volume: &str) -> Result<Guard, Status> {
        if self.0.send_if_modified(|held| held.insert(volume.to_owned())) {
            Ok(Guard { busy: self.clone(), volume: volume.to_owned() })
        } else {
            Err(Status::aborted(format!("an earlier call for {volume:?} is still under way")))
        }
    }

    /// Waits until no volume is held.
    pub async fn idle(&self) {
        // This fails only if every sender is dropped, and `self` holds one.
        _ = self.0.subscribe().wait_for(BTreeSet::is_empty).await;
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.busy.0.send_modify(|held| _ = held.remove(&self.volume));
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_volume_is_held_until_its_guard_goes() {
        let busy = BusyVolumes::default();
        let guard = busy.claim("a").unwrap();
        assert_eq!(busy.claim("a").err().unwrap().code(), tonic::Code::Aborted);
        assert!(busy.claim("b").is_ok());
        assert!(busy.idle().now_or_never().is_none());
        drop(guard);
        assert!(busy.idle().now_or_never().is_some());
        assert!(busy.claim("a").is_ok());
    }
}
