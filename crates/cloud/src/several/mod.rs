//! Any mix of named clouds, from one config file, as one [`Provider`].

mod config;
mod named;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use kubemoor_core::Directory;

pub use self::config::{Cloud, Config};
use self::named::{Named, NamedObserver};
use crate::config::Sources;
use crate::{Account, Observer, Provider, StateStore};

/// A kind of cloud that the config file may name.
pub struct Kind {
    /// The values of `provider`, the usual one first.
    pub names: &'static [&'static str],
    /// Whether it is configured by a file.
    pub has_file: bool,
    /// The variables that it reads.
    pub variables: fn() -> Vec<String>,
    /// Whether no two instances in the world share an ID. If they may, two clouds cannot share an account's ID.
    pub has_global_ids: bool,
    pub provider: fn(Option<PathBuf>) -> Box<dyn Provider>,
}

/// What a provider was made for: the cloud's name, its kind and its file.
type Purpose = (String, &'static [&'static str], Option<PathBuf>);

pub struct Several {
    file: PathBuf,
    kinds: &'static [Kind],
    /// A provider may count what must outlive a change of configuration, such as failed logins.
    providers: Mutex<BTreeMap<Purpose, Box<dyn Provider>>>,
    store: OnceLock<Arc<dyn StateStore>>,
}

impl Several {
    pub fn new(file: PathBuf, kinds: &'static [Kind]) -> Self {
        Self { file, kinds, providers: Mutex::default(), store: OnceLock::new() }
    }

    fn accounts_of(
        &self,
        cloud: &Cloud,
        sources: &mut Sources,
        observer: &Arc<dyn Observer>,
    ) -> Option<Vec<Arc<dyn Account>>> {
        let mut providers = self.providers.lock().unwrap_or_else(PoisonError::into_inner);
        let provider = providers
            .entry((cloud.name.clone(), cloud.kind.names, cloud.file.clone()))
            .or_insert_with(|| (cloud.kind.provider)(cloud.file.clone()));
        self.store.get().into_iter().for_each(|store| provider.keep_state_in(store));
        let observer: Arc<dyn Observer> = Arc::new(NamedObserver::new(&cloud.name, observer));
        let mut own = Sources::new(cloud.environment.clone());
        let accounts = provider.accounts(&mut own, &observer).filter(|_| !own.has_errors());
        sources.absorb(own, |diagnostic| cloud.locate(diagnostic));
        accounts
    }
}

impl Provider for Several {
    fn accounts(&self, sources: &mut Sources, observer: &Arc<dyn Observer>) -> Option<Vec<Arc<dyn Account>>> {
        let Config { clouds, default } = Config::read(sources, &self.file, self.kinds)?;
        let (mut all, mut holders) = (Vec::<Arc<dyn Account>>::new(), BTreeMap::new());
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
            for account in accounts {
                let profile = account.profile();
                if let Some(other) =
                    holders.insert(profile.id, &cloud.name).filter(|_| !cloud.kind.has_global_ids)
                {
                    let message = format!("{} is in cloud {other:?} too", profile.title);
                    let fix = format!("rename one of the two, as {} must name one machine", profile.id_form);
                    sources.error(&cloud.place, message, fix);
                }
                all.push(Arc::new(Named {
                    cloud: cloud.name.clone(),
                    is_default: as_default.is_some(),
                    account,
                }));
            }
        }
        (!sources.has_errors()).then_some(all)
    }

    fn keep_state_in(&self, store: &Arc<dyn StateStore>) {
        self.store.get_or_init(|| Arc::clone(store));
        let providers = self.providers.lock().unwrap_or_else(PoisonError::into_inner);
        providers.values().for_each(|provider| provider.keep_state_in(store));
    }
}

/// Where Services can go, among these accounts.
pub fn directory<'a>(accounts: impl IntoIterator<Item = &'a Arc<dyn Account>>) -> Directory {
    let mut directory = Directory::default();
    for account in accounts.into_iter().filter(|account| account.balancers().is_some()) {
        let cloud = account.profile().cloud;
        if account.is_default() {
            directory.default = Some(cloud.clone());
        }
        directory.with_balancers.push(cloud);
    }
    directory.with_balancers.dedup();
    directory
}
