use std::sync::Arc;

use kubemoor_cluster::{ApiError, LeaseAnnotations};
use kubemoor_core::{Code, Diagnostic, Finding, Invalid};
use kubemoor_provider::{AccountSource, CloudAccount, Edit, StateStore, async_trait};

use crate::report::{self, About};

/// The accounts that are configured, and the Findings about their configuration.
pub struct CloudSource {
    source: Box<dyn AccountSource>,
    /// The accounts of the initial configuration, until the control loop takes them.
    accounts: Option<Vec<CloudAccount>>,
}

impl CloudSource {
    /// Fails if the configuration cannot be used. The warnings are logged even then, as a misspelt key is often why
    /// another is missing.
    pub fn new(mut source: Box<dyn AccountSource>) -> Result<Self, Invalid> {
        let accounts = source.take_new();
        report::log_changes(About::Whole, &[], &suspects(source.warnings()).collect::<Vec<_>>());
        if accounts.is_none() {
            return Err(Invalid(source.errors().to_vec()));
        }
        Ok(Self { source, accounts })
    }

    /// The ID of the first account, until the controller has started.
    pub fn first_account(&self) -> Option<String> {
        Some(self.accounts.as_ref()?.first()?.profile().id.to_string())
    }

    /// Lets the provider keep on the Lease what must outlive this process.
    pub fn keep_state_on(&self, lease: LeaseAnnotations) {
        self.source.keep_state_in(&(Arc::new(OnLease(lease)) as Arc<dyn StateStore>));
    }

    /// The accounts, if there is a usable configuration that has not been taken yet.
    pub(super) fn poll(&mut self) -> Option<Vec<CloudAccount>> {
        let first = self.accounts.take();
        self.source.take_new().or(first)
    }

    /// The warnings from the latest read of the configuration.
    pub(super) fn warnings(&self) -> &[Diagnostic] {
        self.source.warnings()
    }

    pub(crate) fn findings(&self) -> Vec<Finding> {
        let rejected =
            self.source.errors().iter().map(|error| kept_previous(error.finding(Code::ConfigRejected)));
        rejected.chain(suspects(self.warnings())).collect()
    }
}

fn suspects(warnings: &[Diagnostic]) -> impl Iterator<Item = Finding> {
    warnings.iter().map(|warning| warning.finding(Code::ConfigSuspect))
}

pub(super) fn kept_previous(finding: Finding) -> Finding {
    finding.with("effect", "the previous configuration stays in use")
}

struct OnLease(LeaseAnnotations);

#[async_trait]
impl StateStore for OnLease {
    async fn update(&self, key: &str, edit: &Edit<'_>) -> Result<String, String> {
        match self.0.update(key, edit).await {
            // A process that is denied the Lease works without it, and remembers only what it has seen itself.
            Err(ApiError::Forbidden(_) | ApiError::Refused(_) | ApiError::NotFound(_)) => Ok(String::new()),
            outcome => outcome.map_err(|error| error.to_string()),
        }
    }
}
