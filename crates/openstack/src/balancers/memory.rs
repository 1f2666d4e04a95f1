//! What one read of the balancers leaves for the next. Writes keep it true.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use kubemoor_core::cluster::Service;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use super::made::Made;
use super::member_cache::MemberCache;
use super::snapshot::Neutron;

/// How many members may be in requests and answers at once. As JSON, each takes ten times the memory that it does here.
const MOST_MEMBERS_IN_TRANSIT: u32 = 4000;

pub(super) struct Memory {
    pub made: Made,
    pub members: MemberCache,
    neutron: Mutex<NeutronMemory>,
    transit: Semaphore,
}

impl Default for Memory {
    fn default() -> Self {
        Self {
            made: Made::default(),
            members: MemberCache::default(),
            neutron: Mutex::default(),
            transit: Semaphore::new(MOST_MEMBERS_IN_TRANSIT as usize),
        }
    }
}

/// Octavia takes one write to a balancer at a time, so a new Node costs a read for each port of a Service. Those reads
/// share the first one's view of Neutron, which writes to members do not affect.
#[derive(Default)]
struct NeutronMemory {
    last: Option<NeutronRead>,
    written_at: Option<Instant>,
}

pub(super) struct NeutronRead {
    pub neutron: Arc<Neutron>,
    pub began: Instant,
    /// As they were then.
    pub services: Vec<Service>,
}

impl Memory {
    /// Waits until a call with this many members may be made. No call takes more than a quarter of the room, so one
    /// that hangs does not stop the others.
    pub async fn room_for(&self, members: usize) -> Option<SemaphorePermit<'_>> {
        let share = u32::try_from(members).unwrap_or(u32::MAX).min(MOST_MEMBERS_IN_TRANSIT / 4);
        self.transit.acquire_many(share).await.ok()
    }

    /// Neutron's objects, if they were read within `max_age` for these Services, and no Service has been edited since.
    pub fn recent_neutron(&self, services: &[Service], max_age: Duration) -> Option<Arc<Neutron>> {
        let memory = self.neutron();
        let last = memory.last.as_ref().filter(|last| last.began.elapsed() < max_age)?;
        let is_covered = |service| last.services.iter().any(|earlier| earlier.asks_the_same_as(service));
        services.iter().all(is_covered).then(|| Arc::clone(&last.neutron))
    }

    pub fn remember_neutron(&self, read: NeutronRead) {
        let mut memory = self.neutron();
        if memory.written_at.is_none_or(|written_at| written_at < read.began) {
            memory.last = Some(read);
        }
    }

    pub fn forget_neutron(&self) {
        *self.neutron() = NeutronMemory { last: None, written_at: Some(Instant::now()) };
    }

    fn neutron(&self) -> MutexGuard<'_, NeutronMemory> {
        self.neutron.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
