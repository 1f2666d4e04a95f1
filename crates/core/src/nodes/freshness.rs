//! Decides when an inventory is too old to change a Node or to report a problem with it.

use jiff::SignedDuration;

use super::draft::Draft;
use super::explain;
use super::matching::InstanceMatch;
use crate::cloud::AccountView;
use crate::reconcile::OUTAGE_TOLERANCE;

/// The first pause before looking again for a Node that cannot be initialised. Later ones double.
const FIRST_PAUSE: SignedDuration = SignedDuration::from_secs(2);
/// How long a match by name or address waits for the other clouds before a Finding reports the wait.
const QUIET_WAIT: SignedDuration = SignedDuration::from_secs(5);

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

    /// Whether every other cloud has been listed since the Node appeared, and so could have matched the Node too. A
    /// provider ID cannot be changed, so the Node waits for a cloud that fails or hangs, and a Finding says so.
    pub fn has_heard_other_clouds(&mut self, found: &InstanceMatch<'_>) -> bool {
        let (world, since) = (self.world, self.world.cluster.known_since(self.node));
        let has_answered = |other: &AccountView| {
            other.failure.is_none() && other.inventory.as_ref().is_some_and(|listed| listed.asked_at >= since)
        };
        let others = world.accounts.iter().filter(|other| other.profile.cloud != found.account.profile.cloud);
        let silent: Vec<_> = others.filter(|other| !has_answered(other)).collect();
        let awaited = silent.iter().filter(|other| other.failure.is_none());
        self.plan.refresh.extend(awaited.map(|other| other.profile.id.clone()));
        if silent.is_empty() {
            return true;
        }
        if self.now < since + QUIET_WAIT && silent.iter().all(|other| other.failure.is_none()) {
            self.plan.waiting = true;
            self.plan.wake_by(since + QUIET_WAIT);
        } else {
            self.report(explain::unopposed(self.node, found, &silent));
        }
        false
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
