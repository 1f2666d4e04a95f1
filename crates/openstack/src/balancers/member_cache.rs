//! Remembers each pool's members, as reading them costs one call for each pool.
//!
//! The list of pools is one call, and shows which have changed: it has the IDs of their members, and Octavia sets a
//! pool's `updated_at` on every write to a member. Two things can still go unseen. `updated_at` counts whole seconds,
//! and a member's health changes the pool's only if it is the first to fail or the last to recover. So a few pools are
//! also read each period, in turn.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::time::Instant;

use crate::api::member::{Member, MemberHost};
use crate::api::octavia::{Pool, PoolRevision};

/// How many unchanged pools each routine read covers.
const REREAD_EACH_PERIOD: usize = 5;

#[derive(Default)]
pub(super) struct MemberCache(Mutex<CachedPools>);

#[derive(Default)]
struct CachedPools {
    /// By the pool's ID.
    pools: HashMap<String, CachedMembers>,
    /// One copy of each, which all members share.
    hosts: HashSet<Arc<MemberHost>>,
}

struct CachedMembers {
    revision: PoolRevision,
    members: Arc<[Member]>,
    read_at: Instant,
}

impl MemberCache {
    /// `None` if the pool has changed since its members were read.
    pub fn members_of(&self, pool: &Pool) -> Option<Arc<[Member]>> {
        let cache = self.lock();
        let cached = cache.pools.get(&pool.id).filter(|cached| Some(cached.revision) == pool.revision())?;
        Some(Arc::clone(&cached.members))
    }

    /// `pool` must have been read before `members`, so that a change in between shows as a new revision.
    pub fn store(&self, pool: &Pool, mut members: Vec<Member>) -> Arc<[Member]> {
        let mut cache = self.lock();
        for member in &mut members {
            match cache.hosts.get(&member.host) {
                Some(known) => member.host = Arc::clone(known),
                None => _ = cache.hosts.insert(Arc::clone(&member.host)),
            }
        }
        let members = Arc::<[Member]>::from(members);
        match pool.revision().filter(|_| members.len() == pool.members.count) {
            Some(revision) => {
                let cached =
                    CachedMembers { revision, members: Arc::clone(&members), read_at: Instant::now() };
                cache.pools.insert(pool.id.clone(), cached)
            }
            None => cache.pools.remove(&pool.id),
        };
        members
    }

    /// For a pool that is being written to.
    pub fn forget(&self, pool_id: &str) {
        self.lock().pools.remove(pool_id);
    }

    /// Begins a routine read of these pools: forgets all others, and those that have gone unread the longest.
    pub fn begin_period(&self, pool_ids: &HashSet<&str>) {
        let mut cache = self.lock();
        cache.pools.retain(|id, _| pool_ids.contains(id.as_str()));
        let mut by_age: Vec<_> =
            cache.pools.iter().map(|(id, cached)| (cached.read_at, id.clone())).collect();
        by_age.sort_unstable();
        for (_, id) in by_age.iter().take(REREAD_EACH_PERIOD) {
            cache.pools.remove(id);
        }
        cache.hosts.retain(|host| Arc::strong_count(host) > 1);
    }

    fn lock(&self) -> MutexGuard<'_, CachedPools> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const MEMBER: &str = "3e3e3e3e-0000-4000-8000-000000000001";

    fn pool(id: usize, change: Value) -> Pool {
        let mut pool = json!({
            "id": id.to_string(), "provisioning_status": "ACTIVE", "operating_status": "ONLINE",
            "updated_at": "2026-01-01T00:00:00", "members": [{"id": MEMBER}],
        });
        pool.as_object_mut().unwrap().extend(change.as_object().cloned().unwrap_or_default());
        serde_json::from_value(pool).unwrap()
    }

    fn members() -> Vec<Member> {
        serde_json::from_value(json!([{"id": MEMBER, "address": "192.0.2.1", "protocol_port": 80}])).unwrap()
    }

    #[test]
    fn any_sign_of_change_on_the_pool_voids_its_members() {
        let cache = MemberCache::default();
        cache.store(&pool(0, Value::Null), members());
        assert!(cache.members_of(&pool(0, Value::Null)).is_some());
        for change in [
            json!({"updated_at": "2026-01-01T00:00:01"}),
            json!({"updated_at": null}),
            json!({"operating_status": "DEGRADED"}),
            json!({"provisioning_status": "PENDING_UPDATE"}),
            json!({"members": [{"id": "another"}]}),
        ] {
            assert!(cache.members_of(&pool(0, change.clone())).is_none(), "{change}");
        }
    }

    #[test]
    fn a_list_that_is_cut_short_is_not_remembered() {
        let cache = MemberCache::default();
        cache.store(&pool(0, Value::Null), Vec::new());
        assert!(cache.members_of(&pool(0, Value::Null)).is_none());
    }

    #[tokio::test(start_paused = true)]
    async fn every_pool_is_read_again_in_turn() {
        let (cache, count) = (MemberCache::default(), 3 * REREAD_EACH_PERIOD);
        let pools: Vec<_> = (0..count).map(|id| pool(id, Value::Null)).collect();
        let mut reads = Vec::new();
        for _ in 0..4 {
            tokio::time::advance(std::time::Duration::from_secs(30)).await;
            cache.begin_period(&pools.iter().map(|pool| pool.id.as_str()).collect());
            for pool in pools.iter().filter(|pool| cache.members_of(pool).is_none()) {
                cache.store(pool, members());
                reads.push(&pool.id);
            }
        }
        assert_eq!((reads.len(), HashSet::<_>::from_iter(&reads[count..]).len()), (2 * count, count));
        assert_eq!(cache.lock().hosts.len(), 1);
    }
}
