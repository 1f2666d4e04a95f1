use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use kubemoor_cloud::Observer;
use kubemoor_cloud::config::{Environment, Invalid, Sources, WatchedFiles};
use kubemoor_proxmox::volumes::Regions;

use super::lock;

/// The configured Proxmox clusters, read again whenever one of their files changes.
pub struct RegionSource {
    reader: Reader,
    current: Mutex<(Arc<Regions>, WatchedFiles)>,
}

struct Reader {
    path: Option<PathBuf>,
    environment: Environment,
    observer: Arc<dyn Observer>,
}

impl Reader {
    fn read(&self) -> (Result<Regions, Invalid>, WatchedFiles) {
        let mut sources = Sources::new(self.environment.clone());
        let regions = Regions::read(&mut sources, self.path.as_deref(), &self.observer);
        let (errors, warnings, files) = sources.into_parts();
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        (regions.filter(|_| errors.is_empty()).ok_or(Invalid(errors)), files)
    }
}

impl RegionSource {
    pub fn load(
        path: Option<PathBuf>,
        environment: Environment,
        observer: Arc<dyn Observer>,
    ) -> Result<Self, Invalid> {
        let reader = Reader { path, environment, observer };
        let (regions, files) = reader.read();
        Ok(Self { current: Mutex::new((Arc::new(regions?), files)), reader })
    }

    pub fn current(&self) -> Arc<Regions> {
        let (regions, files) = &mut *lock(&self.current);
        if files.have_changed() {
            let (read, watched) = self.reader.read();
            *files = watched;
            match read {
                Ok(mut read) => {
                    read.succeed(regions);
                    *regions = Arc::new(read);
                }
                Err(invalid) => tracing::error!("the previous configuration stays in use: {invalid}"),
            }
        }
        Arc::clone(regions)
    }
}
