//! Any mix of named clouds, from one config file, as one [`Provider`].

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use kubemoor_core::cloud::Observer;
use kubemoor_provider::{Accounts, Provider, StateStore};
use kubemoor_support::config::Sources;
use kubemoor_support::config::clouds::{Cloud, CloudsConfig, Schema};

use super::named::{NamedAccount, NamedObserver};
use super::{CloudKind, KINDS};

pub(super) fn read(sources: &mut Sources, file: &Path) -> Option<CloudsConfig> {
    let schema = |kind: CloudKind| Schema {
        names: kind.facts.names,
        has_file: kind.has_file,
        variables: kind.variables,
    };
    CloudsConfig::read(sources, file, &KINDS.map(schema))
}

pub(super) fn kind_of(cloud: &Cloud) -> Option<CloudKind> {
    KINDS.into_iter().find(|kind| kind.facts.names == cloud.kind.names)
}

/// What a provider was made for: the cloud's name, its kind and its file.
type Purpose = (String, &'static [&'static str], Option<PathBuf>);

pub struct Multicloud {
    file: PathBuf,
    /// A provider may count what must outlive a change of configuration, such as failed logins.
    providers: Mutex<BTreeMap<Purpose, Box<dyn Provider<Sources>>>>,
    store: OnceLock<Arc<dyn StateStore>>,
}

impl Multicloud {
    pub fn new(file: PathBuf) -> Self {
        Self { file, providers: Mutex::default(), store: OnceLock::new() }
    }

    fn accounts_of(
        &self,
        cloud: &Cloud,
        sources: &mut Sources,
        observer: &Arc<dyn Observer>,
    ) -> Option<Accounts> {
        let kind = kind_of(cloud)?;
        let mut providers = self.providers.lock().unwrap_or_else(PoisonError::into_inner);
        let provider = providers
            .entry((cloud.name.clone(), cloud.kind.names, cloud.file.clone()))
            .or_insert_with(|| (kind.provider)(cloud.file.clone()));
        if let Some(store) = self.store.get() {
            provider.keep_state_in(store);
        }
        let observer: Arc<dyn Observer> = Arc::new(NamedObserver::new(&cloud.name, observer));
        let mut own = Sources::new(cloud.environment.clone());
        let accounts = provider.accounts(&mut own, &observer).filter(|_| !own.has_errors());
        sources.absorb(own, |diagnostic| cloud.locate(diagnostic));
        accounts
    }
}

impl Provider<Sources> for Multicloud {
    fn accounts(&self, sources: &mut Sources, observer: &Arc<dyn Observer>) -> Option<Accounts> {
        let CloudsConfig { clouds, default } = read(sources, &self.file)?;
        let (mut all, mut holders) = (Accounts::new(), BTreeMap::new());
        for cloud in &clouds {
            let Some(accounts) = self.accounts_of(cloud, sources, observer) else { continue };
            sources.expect_few(&cloud.place, all.len() + accounts.len(), "clusters, regions and projects")?;
            let as_default = default.as_ref().filter(|(name, _)| *name == cloud.name);
            if let Some((name, place)) = as_default
                && accounts.iter().all(|account| account.balancers().is_none())
            {
                let message = format!("cloud {name:?} has no load balancers");
                sources.error(place, message, "name one that has, or remove the key");
            }
            let has_global_ids = kind_of(cloud)?.has_global_ids;
            for account in accounts {
                let profile = account.profile();
                if let Some(other) = holders.insert(profile.id, &cloud.name).filter(|_| !has_global_ids) {
                    let message = format!("{} is in cloud {other:?} too", profile.title);
                    let fix = format!("rename one of the two, as {} must name one machine", profile.id_form);
                    sources.error(&cloud.place, message, fix);
                }
                all.push(Arc::new(NamedAccount {
                    cloud: cloud.name.clone(),
                    is_default: as_default.is_some(),
                    account,
                }));
            }
        }
        (!sources.has_errors()).then_some(all)
    }

    fn endpoints(&self, sources: &mut Sources) -> Vec<String> {
        let mut endpoints = Vec::new();
        for cloud in read(sources, &self.file).into_iter().flat_map(|config| config.clouds) {
            let Some(kind) = kind_of(&cloud) else { continue };
            endpoints.extend((kind.provider)(cloud.file).endpoints(&mut Sources::new(cloud.environment)));
        }
        endpoints
    }

    fn keep_state_in(&self, store: &Arc<dyn StateStore>) {
        self.store.get_or_init(|| Arc::clone(store));
        let providers = self.providers.lock().unwrap_or_else(PoisonError::into_inner);
        for provider in providers.values() {
            provider.keep_state_in(store);
        }
    }
}
