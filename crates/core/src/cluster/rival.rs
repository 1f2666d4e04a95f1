use jiff::{SignedDuration, Timestamp};

use crate::{Code, Finding, World};

/// How long another controller's write is reported: twice the interval between a Go controller's periodic syncs.
const MEMORY: SignedDuration = SignedDuration::from_mins(10);

/// The latest write to an object by another cloud controller manager, by the API server's record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rival {
    /// Its field manager, which is the name of its binary.
    pub manager: String,
    pub at: Timestamp,
}

impl Rival {
    /// The Finding, and when it expires. A write from before this process became the leader gives no Finding.
    pub(crate) fn finding(&self, world: &World, now: Timestamp) -> Option<(Finding, Timestamp)> {
        let until = self.at.checked_add(MEMORY).ok()?;
        world.leading_since.filter(|&since| since < self.at && now < until)?;
        let finding = Finding::new(
            Code::SecondWriter,
            format!("{:?} writes here too, so a second cloud controller is running", self.manager),
            "stop it, or give both --leader-elect=true and the same Lease; this clears ten minutes after its last write",
        );
        Some((finding.with("its last write", self.at.to_string()), until))
    }
}
