//! The clouds of a [`Setup`], and their accounts. `--cloud-provider` gives a list of one cloud, which has no name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use kubemoor_core::cloud::{CloudId, Observer};
use kubemoor_provider::{CloudAccount, ProcessOptions, Provider, StateStore};
use kubemoor_support::config::Sources;
use kubemoor_support::config::clouds::{Cloud, CloudsConfig, Schema};

use super::kinds::{CloudKind, KINDS};

/// Where the clouds' configuration is.
#[derive(Clone, Debug, PartialEq)]
pub enum Setup {
    /// As a Go controller has it, with its file.
    One(CloudKind, Option<PathBuf>),
    /// In Kubemoor's config file.
    Several(PathBuf),
}

/// What a provider was made for: the cloud, the name of its kind, and its file.
type Purpose = (CloudId, &'static str, Option<PathBuf>);

pub struct ConfiguredClouds {
    setup: Setup,
    /// A provider may count what must outlive a change of configuration, such as failed logins.
    providers: Mutex<BTreeMap<Purpose, Arc<dyn Provider<Sources>>>>,
    store: OnceLock<Arc<dyn StateStore>>,
}

/// Counts an account's calls under the ID that it has in its cloud.
struct CloudObserver {
    cloud: CloudId,
    observer: Arc<dyn Observer>,
}

fn read(sources: &mut Sources, file: &Path) -> Option<CloudsConfig> {
    let schema = |kind: CloudKind| Schema {
        names: kind.facts.names,
        has_file: kind.has_file,
        variables: kind.variables,
    };
    CloudsConfig::read(sources, file, &KINDS.map(schema))
}

fn kind_of(cloud: &Cloud) -> Option<CloudKind> {
    KINDS.into_iter().find(|kind| kind.facts.names == cloud.kind.names)
}

impl Setup {
    /// From `--config`, or else `--cloud-provider` and `--cloud-config`.
    pub fn of(config: Option<PathBuf>, kind: Option<CloudKind>, file: Option<PathBuf>) -> Option<Self> {
        config.map(Self::Several).or(kind.map(|kind| Self::One(kind, file)))
    }

    /// The kind of each cloud, with where its credentials would be sent.
    pub fn endpoints(&self, sources: &mut Sources) -> Vec<(CloudKind, Vec<String>)> {
        match self {
            Self::One(kind, file) => vec![(*kind, (kind.provider)(file.clone()).endpoints(sources))],
            Self::Several(file) => {
                let endpoints = |cloud: Cloud| {
                    let kind = kind_of(&cloud)?;
                    Some((kind, (kind.provider)(cloud.file).endpoints(&mut Sources::new(cloud.environment))))
                };
                read(sources, file)
                    .into_iter()
                    .flat_map(|config| config.clouds)
                    .filter_map(endpoints)
                    .collect()
            }
        }
    }

    /// Only a process that stands in for a Go controller has any.
    pub fn process_options(&self, sources: &mut Sources) -> ProcessOptions {
        match self {
            Self::One(kind, file) => (kind.provider)(file.clone()).process_options(sources),
            Self::Several(_) => ProcessOptions::default(),
        }
    }
}

impl ConfiguredClouds {
    pub fn new(setup: Setup) -> Self {
        Self { setup, providers: Mutex::default(), store: OnceLock::new() }
    }

    /// Reads the configuration through `sources`, and reports every problem there.
    pub fn accounts(&self, sources: &mut Sources, observer: &Arc<dyn Observer>) -> Option<Vec<CloudAccount>> {
        match &self.setup {
            Setup::One(kind, file) => {
                self.accounts_of(&CloudId::UNNAMED, *kind, file.clone(), sources, observer)
            }
            Setup::Several(file) => {
                let config = read(sources, file)?;
                self.accounts_of_all(&config, sources, observer)
            }
        }
    }

    /// See [`Provider::keep_state_in`].
    pub fn keep_state_in(&self, store: &Arc<dyn StateStore>) {
        self.store.get_or_init(|| Arc::clone(store));
        for provider in self.providers.lock().unwrap_or_else(PoisonError::into_inner).values() {
            provider.keep_state_in(store);
        }
    }

    fn accounts_of(
        &self,
        cloud: &CloudId,
        kind: CloudKind,
        file: Option<PathBuf>,
        sources: &mut Sources,
        observer: &Arc<dyn Observer>,
    ) -> Option<Vec<CloudAccount>> {
        let mut providers = self.providers.lock().unwrap_or_else(PoisonError::into_inner);
        let purpose = (cloud.clone(), kind.facts.name(), file.clone());
        let provider = providers.entry(purpose).or_insert_with(|| (kind.provider)(file).into());
        if let Some(store) = self.store.get() {
            provider.keep_state_in(store);
        }
        let observer: Arc<dyn Observer> =
            Arc::new(CloudObserver { cloud: cloud.clone(), observer: Arc::clone(observer) });
        let in_cloud = |account| CloudAccount { cloud: cloud.clone(), is_default: false, account };
        Some(provider.accounts(sources, &observer)?.into_iter().map(in_cloud).collect())
    }

    fn accounts_of_all(
        &self,
        config: &CloudsConfig,
        sources: &mut Sources,
        observer: &Arc<dyn Observer>,
    ) -> Option<Vec<CloudAccount>> {
        let (mut all, mut holders) = (Vec::new(), BTreeMap::new());
        for cloud in &config.clouds {
            let kind = kind_of(cloud)?;
            let mut own = Sources::new(cloud.environment.clone());
            let accounts =
                self.accounts_of(&CloudId::named(&cloud.name), kind, cloud.file.clone(), &mut own, observer);
            let accounts = accounts.filter(|_| !own.has_errors());
            sources.absorb(own, |diagnostic| cloud.locate(diagnostic));
            let Some(accounts) = accounts else { continue };

            sources.expect_few(&cloud.place, all.len() + accounts.len(), "clusters, regions and projects")?;
            let as_default = config.default.as_ref().filter(|(name, _)| *name == cloud.name);
            if let Some((name, place)) = as_default
                && accounts.iter().all(|account| account.balancers().is_none())
            {
                let message = format!("cloud {name:?} has no load balancers");
                sources.error(place, message, "name one that has, or remove the key");
            }
            for account in accounts {
                let profile = account.account.profile();
                if let Some(other) = holders.insert(profile.id, &cloud.name).filter(|_| !kind.has_global_ids)
                {
                    let message = format!("{} is in cloud {other:?} too", profile.title);
                    let fix = format!("rename one of the two, as {} must name one machine", profile.id_form);
                    sources.error(&cloud.place, message, fix);
                }
                all.push(CloudAccount { is_default: as_default.is_some(), ..account });
            }
        }
        (!sources.has_errors()).then_some(all)
    }
}

impl Observer for CloudObserver {
    fn call(&self, account: &str, operation: &'static str, status: Option<u16>, took: Duration) {
        self.observer.call(self.cloud.qualify(account).as_str(), operation, status, took);
    }

    fn budget(&self, account: &str, remaining: u32, limit: u32) {
        self.observer.budget(self.cloud.qualify(account).as_str(), remaining, limit);
    }
}
