use std::sync::Arc;

use kubemoor_cloud::config::{Diagnostic, Environment, Invalid, WatchedFiles};
use kubemoor_cloud::{Account, Edit, Loaded, Observer, Provider, StateStore, async_trait};
use kubemoor_cluster::{ApiError, LeaseAnnotations};
use kubemoor_core::{Code, Finding};

use crate::report::{self, About};

/// A provider's configuration, read again whenever one of its files changes.
pub struct CloudSource {
    provider: Box<dyn Provider>,
    environment: Environment,
    observer: Arc<dyn Observer>,
    files: WatchedFiles,
    /// Of the latest reading.
    pub(super) warnings: Vec<Diagnostic>,
    errors: Vec<Diagnostic>,
    /// Read, and not yet taken.
    accounts: Option<Vec<Arc<dyn Account>>>,
}

impl CloudSource {
    /// Reads the configuration for the first time. On failure the warnings are logged here, as a
    /// misspelt key is often why another is missing.
    pub fn load(
        provider: Box<dyn Provider>,
        environment: Environment,
        observer: Arc<dyn Observer>,
    ) -> Result<Self, Invalid> {
        let Loaded { accounts, warnings, files } = Loaded::new(&*provider, &environment, &observer);
        let mut source =
            Self { provider, environment, observer, files, warnings, errors: Vec::new(), accounts: None };
        report::log_changes(About::Whole, &[], &source.findings());
        source.accounts = Some(accounts?);
        Ok(source)
    }

    /// The ID of the first account, until the controller has started.
    pub fn first_account(&self) -> Option<String> {
        Some(self.accounts.as_ref()?.first()?.profile().id)
    }

    /// Lets the provider keep on the Lease what must outlive this process.
    pub fn keep_state_on(&self, lease: LeaseAnnotations) {
        self.provider.keep_state_in(&(Arc::new(OnLease(lease)) as Arc<dyn StateStore>));
    }

    /// The accounts, if there is a usable configuration that has not been taken yet.
    pub(super) fn poll(&mut self) -> Option<Vec<Arc<dyn Account>>> {
        if self.files.have_changed() {
            let Loaded { accounts, warnings, files } =
                Loaded::new(&*self.provider, &self.environment, &self.observer);
            (self.files, self.warnings) = (files, warnings);
            self.errors = accounts
                .map(|accounts| self.accounts = Some(accounts))
                .err()
                .map(|invalid| invalid.0)
                .unwrap_or_default();
        }
        self.accounts.take()
    }

    pub(crate) fn findings(&self) -> Vec<Finding> {
        let rejected = self.errors.iter().map(|error| kept_previous(error.finding(Code::ConfigRejected)));
        rejected.chain(self.warnings.iter().map(|warning| warning.finding(Code::ConfigSuspect))).collect()
    }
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
