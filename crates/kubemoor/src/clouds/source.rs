//! The clouds' accounts, read again whenever one of their files changes.

use std::sync::Arc;

use kubemoor_core::cloud::Observer;
use kubemoor_core::{Diagnostic, Invalid};
use kubemoor_provider::{AccountSource, CloudAccount, StateStore};
use kubemoor_support::config::{Environment, Loaded, Reloader};

use super::configured::ConfiguredClouds;

pub struct ConfiguredAccounts {
    clouds: Arc<ConfiguredClouds>,
    reloader: Reloader<Vec<CloudAccount>>,
    /// Read, and not yet taken.
    accounts: Option<Vec<CloudAccount>>,
    errors: Vec<Diagnostic>,
    warnings: Vec<Diagnostic>,
}

impl ConfiguredAccounts {
    pub fn read(clouds: ConfiguredClouds, environment: Environment, observer: Arc<dyn Observer>) -> Self {
        let clouds = Arc::new(clouds);
        let reader = Arc::clone(&clouds);
        let (reloader, loaded) =
            Reloader::start(environment, move |sources| reader.accounts(sources, &observer));
        let mut source = Self { clouds, reloader, accounts: None, errors: Vec::new(), warnings: Vec::new() };
        source.keep(loaded);
        source
    }

    fn keep(&mut self, loaded: Loaded<Vec<CloudAccount>>) {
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
    fn take_new(&mut self) -> Option<Vec<CloudAccount>> {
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
        self.clouds.keep_state_in(store);
    }
}
