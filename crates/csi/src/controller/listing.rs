//! Lists of volumes and snapshots, and their pages.

use std::collections::BTreeMap;

use kubemoor_provider::volumes::{Kubernetes, Refusal, Result, VolumeError, VolumeStatus};
use tonic::Status;

use super::Driver;

/// The prefix of a page token, which is followed by the last ID of the previous page.
const AFTER: &str = "after:";

pub(super) struct Paging {
    /// 0 is no limit.
    most: usize,
    after: String,
}

impl Paging {
    pub fn read(max_entries: i32, starting_token: &str) -> tonic::Result<Self> {
        let most =
            usize::try_from(max_entries).map_err(|_| Status::invalid_argument("max_entries is negative"))?;
        let after = starting_token.strip_prefix(AFTER).or(starting_token.is_empty().then_some(""));
        let after = after
            .ok_or_else(|| Status::aborted("the starting token is not one of this driver's; start over"))?;
        Ok(Self { most, after: after.to_owned() })
    }

    /// The page, and the token of the next.
    pub fn cut<T>(&self, by_id: BTreeMap<String, T>) -> (Vec<(String, T)>, String) {
        let mut page: Vec<_> = by_id.into_iter().filter(|(id, _)| *id > self.after).collect();
        if self.most == 0 || page.len() <= self.most {
            return (page, String::new());
        }
        page.truncate(self.most);
        let next = page.last().map(|(id, _)| format!("{AFTER}{id}")).unwrap_or_default();
        (page, next)
    }
}

impl Driver {
    /// The volumes of every cloud. The attacher takes one that is missing for detached, so that needs proof.
    pub(super) async fn volumes(&self) -> Result<BTreeMap<String, Vec<String>>> {
        let (backends, mut all) = ((self.backends)(), BTreeMap::new());
        for backend in backends.values() {
            all.extend(backend.list(&self.kubernetes).await?);
        }
        if self.features.lists_the_project
            && self.kubernetes.volumes().await?.iter().any(|record| !all.contains_key(&record.volume_id))
        {
            for backend in backends.values() {
                backend.confirm_project(&self.kubernetes).await?;
            }
        }
        Ok(all)
    }

    /// The request for one volume's status names no cloud, so each is asked.
    pub(super) async fn status(&self, id: &str) -> Result<VolumeStatus> {
        let mut outcome = Err(VolumeError::new(Refusal::NotFound, "no cloud is configured", "configure one"));
        for backend in (self.backends)().values() {
            outcome = backend.status(id, &self.kubernetes).await;
            if !outcome.as_ref().is_err_and(|error| error.refusal == Refusal::NotFound) {
                break;
            }
        }
        outcome
    }
}
