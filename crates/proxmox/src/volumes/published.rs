//! Which Nodes really have which disks.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::{Addressee, Drive, Machine, Region, Result};

impl Region {
    /// By volume ID, the positions in `nodes` of those whose guest has it.
    ///
    /// A VM with a disk of the driver's is read afresh, as a restore may have dropped it. The others are read before
    /// an attach would have to.
    pub async fn published(&self, nodes: &[Addressee]) -> Result<BTreeMap<String, Vec<usize>>> {
        let trusted = self.ledger.trusted_since(0.5);
        let began = Instant::now();
        let layout = self.ledger.layout(began).await?;
        let since = |vm: &Machine| Some(if drives(vm).any(Drive::is_the_driver_s) { began } else { trusted });
        let machines = self.ledger.survey(&layout, since).await;
        let (matcher, mut published) = (self.matcher(&machines), BTreeMap::<_, Vec<_>>::new());
        for (position, node) in nodes.iter().enumerate() {
            for drive in matcher.vm_of(node).into_iter().flat_map(drives) {
                published.entry(drive.volume_id.clone()).or_default().push(position);
            }
        }
        Ok(published)
    }
}

fn drives(vm: &Machine) -> impl Iterator<Item = &Drive> {
    vm.hardware.iter().flat_map(|hardware| &hardware.slots).filter_map(|slot| slot.current.as_ref())
}
