//! Real Keystone, Nova, Neutron, Octavia and Cinder, run by the Python package in `openstack/`.
//!
//! The calls here share no code with the product's client, so that each checks the other.

mod calls;
mod identity;
mod project;
mod server;
mod session;
mod spare_host;

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use tokio::process::Command;

pub use self::calls::Calls;
pub use self::identity::{Account, ApplicationCredential, Trust};
pub use self::project::Project;
pub use self::server::{Server, ServerBuilder};
use self::session::{Endpoints, Session};
pub use self::spare_host::SpareHost;
use crate::{Process, Program, ScratchDir, host};

const PACKAGE_DIR: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/openstack");
const PACKAGE: &str = "openstack_testbed";
/// Written last, when the cloud is ready.
const SEED_FILE: &str = "seed.json";
const INSTALL_TIMEOUT: Duration = Duration::from_secs(3600);
const START_TIMEOUT: Duration = Duration::from_secs(900);

/// The IDs of the objects that the cloud starts with.
#[derive(Clone, Debug, Deserialize)]
pub struct Seed {
    /// The project `demo`.
    pub project: String,
    /// Its user, `demo`.
    pub user: String,
    /// Its network, `private`.
    pub network: String,
    /// That network's subnet, 192.0.2.0/24.
    pub subnet: String,
    /// The router between `private` and `public`.
    pub router: String,
    /// The network of floating IPs, `public`.
    pub external_network: String,
    /// That network's subnet, 203.0.113.0/24.
    pub external_subnet: String,
    /// The image `testbed`.
    pub image: String,
    /// The flavor `m1.small`.
    pub flavor: String,
}

#[derive(Deserialize)]
struct SeedFile {
    ids: Seed,
    endpoints: Endpoints,
    passwords: Passwords,
}

#[derive(Deserialize)]
struct Passwords {
    admin: String,
    demo: String,
}

/// What every project of one cloud shares.
struct Cloud {
    dir: PathBuf,
    seed: Seed,
    endpoints: Endpoints,
    admin: Session,
}

/// A running OpenStack.
pub struct OpenStack {
    cloud: Arc<Cloud>,
    demo: Project,
    _owned: Option<(Process, ScratchDir)>,
}

impl OpenStack {
    /// The variable in which [`shared`](Self::shared) finds a running cloud's directory.
    pub const DIR_VARIABLE: &str = "KUBEMOOR_OPENSTACK_DIR";
    /// The only region.
    pub const REGION: &str = "RegionOne";
    /// The loopback ports of its services.
    pub const PORTS: RangeInclusive<u16> = 15000..=15006;
    /// The programs that OpenStack needs from the system, each with the Debian package that has it.
    pub const SYSTEM_PROGRAMS: &[(&str, &str)] =
        &[("mariadbd", "mariadb-server-core"), ("openssl", "openssl")];

    /// Installs OpenStack into the cache, if it is not there. This alone needs a network.
    ///
    /// `python3` must be 3.11 or later, and able to make virtual environments.
    pub async fn install() -> Result<()> {
        let mut command = Command::new("python3");
        command.env("PYTHONPATH", PACKAGE_DIR).args(["-m", PACKAGE, "install"]).arg(installation()?);
        host::run(&mut command, INSTALL_TIMEOUT).await
    }

    /// Starts a freshly seeded cloud, which stops on drop. Its [ports](Self::PORTS) are fixed.
    pub async fn start() -> Result<Self> {
        let (installation, dir) = (installation()?, ScratchDir::new()?);
        let process = Program::new(installation.join("venv/bin/python"))
            .name("OpenStack")
            .env("PYTHONPATH", PACKAGE_DIR)
            .args(["-m", PACKAGE, "serve"])
            .args([&installation, dir.path()])
            .spawn(dir.path().join("openstack.log"))?;
        let seeded = async || Ok(dir.path().join(SEED_FILE).metadata()?);
        process.wait_until("OpenStack to be ready", START_TIMEOUT, seeded).await?;
        let attached = Self::attach(dir.path().to_owned()).await?;
        Ok(Self { _owned: Some((process, dir)), ..attached })
    }

    /// The cloud that `cargo xtask test --all` started for all the tests of this run.
    pub async fn shared() -> Result<Self> {
        let dir = host::path_from_env(Self::DIR_VARIABLE);
        Self::attach(dir.context("no OpenStack is running: use `cargo xtask test --all`")?).await
    }

    async fn attach(dir: PathBuf) -> Result<Self> {
        let path = dir.join(SEED_FILE);
        let text = std::fs::read(&path).with_context(|| format!("reading {}", path.display()))?;
        let SeedFile { ids: seed, endpoints, passwords } = serde_json::from_slice(&text)?;
        let admin = Session::log_in(&endpoints, "admin", &passwords.admin).await?;
        let cloud = Arc::new(Cloud { dir, seed, endpoints, admin });
        let demo = Project::demo(cloud.clone(), passwords.demo).await?;
        Ok(Self { cloud, demo, _owned: None })
    }

    /// The directory with the client files and each service's log.
    pub fn dir(&self) -> &Path {
        &self.cloud.dir
    }

    /// A `cloud.conf` for the project `demo`.
    pub fn cloud_conf(&self) -> &Path {
        self.demo.cloud_conf()
    }

    /// A `clouds.yaml` with the clouds `demo` and `admin`.
    pub fn clouds_yaml(&self) -> PathBuf {
        self.dir().join("clouds.yaml")
    }

    /// Keystone's URL, ending in `/v3`.
    pub fn auth_url(&self) -> &str {
        &self.cloud.endpoints.keystone
    }

    /// The IDs of the seeded objects.
    pub fn seed(&self) -> &Seed {
        &self.cloud.seed
    }

    /// The project `demo`, which all tests share.
    pub fn demo(&self) -> &Project {
        &self.demo
    }

    /// Creates a project with its own user, network and router. Its name is `prefix` and a random suffix.
    pub async fn create_project(&self, prefix: &str) -> Result<Project> {
        Project::create(self.cloud.clone(), prefix).await
    }
}

fn installation() -> Result<PathBuf> {
    Ok(host::cache_dir()?.join("openstack"))
}
