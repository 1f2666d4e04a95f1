//! A provider's accounts, read again whenever one of their files changes.

use std::sync::Arc;

use kubemoor_core::cloud::Observer;
use kubemoor_core::{Diagnostic, Invalid};
use kubemoor_provider::{AccountSource, Accounts, Provider, StateStore};
use kubemoor_support::config::{Environment, Loaded, Reloader, Sources};

pub struct ConfiguredAccounts {
    provider: Arc<dyn Provider<Sources>>,
    reloader: Reloader<Accounts>,
    /// Read, and not yet taken.
    accounts: Option<Accounts>,
    errors: Vec<Diagnostic>,
    warnings: Vec<Diagnostic>,
}

impl ConfiguredAccounts {
    pub fn read(
        provider: Arc<dyn Provider<Sources>>,
        environment: Environment,
        observer: Arc<dyn Observer>,
    ) -> Self {
        let reader = Arc::clone(&provider);
        let (reloader, loaded) =
            Reloader::start(environment, move |sources| reader.accounts(sources, &observer));
        let mut source =
            Self { provider, reloader, accounts: None, errors: Vec::new(), warnings: Vec::new() };
        source.keep(loaded);
        source
    }

    fn keep(&mut self, loaded: Loaded<Accounts>) {
        self.warnings = loaded.warnings;
        match loaded.value {
            Ok(accounts) => {
                self.accounts = Some(accounts);
                self.errors.clear();
            }
            Err(Invalid(errors)) => self.errors = errors,
        }
    }
}

impl AccountSource for ConfiguredAccounts {
    fn take_new(&mut self) -> Option<Accounts> {
        if let Some(loaded) = self.reloader.reload() {
            self.keep(loaded);
        }
        self.accounts.take()
    }

    fn errors(&self) -> &[Diagnostic] {
        &self.errors
    }

    fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }

    fn keep_state_in(&self, store: &Arc<dyn StateStore>) {
        self.provider.keep_state_in(store);
    }
}
