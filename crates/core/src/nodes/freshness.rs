//! When an inventory is too old to act on, or to accuse a Node on.

use jiff::SignedDuration;

use super::draft::Draft;
use crate::cloud::AccountView;

/// How many periods a healthy Node is judged by the last inventory while its cloud fails. A short
/// outage then costs no write at all.
const OUTAGE_TOLERANCE: u32 = 10;
/// The first pause before looking again for a Node that cannot be initialised. Later ones double.
const FIRST_PAUSE: SignedDuration = SignedDuration::from_secs(2);
/// How long a match by name or address waits for the other clouds to show a rival.
const RIVAL_PATIENCE: SignedDuration = SignedDuration::from_secs(5);

impl Draft<'_> {
    /// Whether the account was listed after the Node appeared.
    pub fn has_seen_node(&self, account: &AccountView) -> bool {
        let since = self.world.cluster.known_since(self.node);
        account.inventory.as_ref().is_some_and(|inventory| inventory.taken_at >= since)
    }

    /// Whether every account's latest listing succeeded and is newer than the Node. If not, the plan
    /// waits for the listing or names the failure.
    pub fn require_current<'a>(&mut self, accounts: impl IntoIterator<Item = &'a AccountView>) -> bool {
        let mut current = true;
        for account in accounts {
            match account.failure_finding() {
                Some(finding) => self.report(finding),
                None if self.has_seen_node(account) => continue,
                None => self.wait_for(account),
            }
            current = false;
        }
        current
    }

    /// Whether the clouds other than `own`'s have had their chance to match the Node too. One that fails or
    /// hangs must not keep the Node out of service.
    pub fn has_heard_other_clouds(&mut self, own: &AccountView) -> bool {
        let (world, limit) = (self.world, self.world.cluster.known_since(self.node) + RIVAL_PATIENCE);
        let mut has_heard = true;
        for other in world.accounts.iter().filter(|other| other.profile.cloud != own.profile.cloud) {
            if self.now < limit && other.failure.is_none() && !self.has_seen_node(other) {
                self.wait_for(other);
                self.plan.wake_by(limit);
                has_heard = false;
            }
        }
        has_heard
    }

    pub fn wait_for(&mut self, account: &AccountView) {
        self.plan.waiting = true;
        self.plan.refresh.push(account.profile.id.clone());
    }

    pub fn is_outdated(&self, account: &AccountView) -> bool {
        let tolerance = self.settings.period * OUTAGE_TOLERANCE;
        account.failure.is_some()
            && account.inventory.as_ref().is_none_or(|inventory| inventory.taken_at + tolerance < self.now)
    }

    /// A new instance may be seconds from being listed, so look again well before the next period.
    pub fn look_again_soon<'a>(&mut self, accounts: impl IntoIterator<Item = &'a AccountView>) {
        let since = self.world.cluster.known_since(self.node);
        for account in accounts.into_iter().filter(|account| account.failure.is_none()) {
            let Some(inventory) = &account.inventory else { continue };
            let pause = inventory.taken_at.duration_since(since).max(FIRST_PAUSE);
            if pause.unsigned_abs() >= self.settings.period {
                continue;
            }
            match inventory.taken_at + pause {
                due if due <= self.now => self.plan.refresh.push(account.profile.id.clone()),
                due => self.plan.wake_by(due),
            }
        }
    }
}
