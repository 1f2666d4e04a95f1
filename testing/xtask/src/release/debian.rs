//! Packages from this machine's apt sources, unpacked side by side. Nothing is installed, and none needs root.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use kubemoor_testbed::tools::Cache;
use kubemoor_testbed::{ScratchDir, host, sha256};
use tokio::process::Command;

use super::binary::Architecture;
use super::{TIMEOUT, put};
use crate::output::note;

pub fn apt_get() -> Result<PathBuf> {
    host::find_program("apt-get").context(
        "images are assembled from Debian's packages: run this on Debian or Ubuntu, or in a container of one",
    )
}

/// Like [`fetch`], but only the first time.
pub async fn cached(names: &[&str], architecture: Architecture) -> Result<Packages> {
    // A binary that is built after an upgrade of the system needs its newer libraries.
    let system = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let entry = format!("{}-{:.12}", architecture.name, sha256(format!("{names:?}{system}")));
    let cache = Cache::new(host::cache_dir()?.join("debian"));
    cache.fill(&entry, async |dir| fetch(names, architecture, dir).await).await?;
    Packages::at(&cache.entry(&entry))
}

/// Unpacks the packages and all that they depend on, each into `dir/<name>`.
pub async fn fetch(names: &[&str], architecture: Architecture, dir: &Path) -> Result<()> {
    note(format!("Downloading {}", names.join(", ")));
    let state = ScratchDir::new()?;
    let config = state.write("apt.conf", apt_config(state.path(), architecture))?;
    put(&state.path().join("status"), "")?;
    for name in ["lists/partial", "archives/partial"] {
        fs::create_dir_all(state.path().join(name))?;
    }
    let apt = async |args: &[&str]| {
        host::run(Command::new(apt_get()?).arg("-qq").arg("-c").arg(&config).args(args), TIMEOUT).await
    };
    apt(&["update"]).await?;
    apt(&[&["install", "--download-only", "--no-install-recommends"], names].concat()).await?;

    fs::create_dir_all(dir)?;
    for entry in fs::read_dir(state.path().join("archives"))? {
        let entry = entry?;
        let file_name = entry.file_name().to_string_lossy().into_owned();
        if let Some((name, _)) = file_name.strip_suffix(".deb").and_then(|stem| stem.split_once('_')) {
            let mut unpack = Command::new("dpkg-deb");
            host::run(unpack.arg("--raw-extract").arg(entry.path()).arg(dir.join(name)), TIMEOUT).await?;
        }
    }
    Ok(())
}

/// An apt that sees an empty system, and runs none of this machine's hooks.
fn apt_config(state: &Path, architecture: Architecture) -> String {
    let (state, architecture) = (state.display(), architecture.name);
    format!(
        r#"Dir::State "{state}"; Dir::State::status "{state}/status"; Dir::Cache "{state}";
#clear APT::Architectures;
#clear APT::Update;
#clear DPkg;
#clear Acquire::IndexTargets::deb::DEP-11;
APT::Architecture "{architecture}"; APT::Architectures {{ "{architecture}"; }};
APT::Sandbox::User "root";
Acquire::Languages "none";
"#
    )
}

pub struct Packages {
    /// Each package's files, by its name.
    dirs: BTreeMap<String, PathBuf>,
}

/// A file of a package.
pub struct Found<'p> {
    pub package: &'p str,
    /// Where it is now, with no link on the way.
    pub source: PathBuf,
    /// Where it belongs in a system whose `/bin`, `/sbin` and `/lib` are links into `/usr`.
    pub destination: String,
}

impl Packages {
    pub fn at(dir: &Path) -> Result<Self> {
        let mut dirs = BTreeMap::new();
        for entry in fs::read_dir(dir.canonicalize()?)? {
            let entry = entry?;
            dirs.insert(entry.file_name().to_string_lossy().into_owned(), entry.path());
        }
        Ok(Self { dirs })
    }

    /// The first of these relative paths that a package has, under `usr` or, as in older releases, not.
    pub fn find(&self, paths: &[String]) -> Result<Found<'_>> {
        let in_package = |package, dir: &PathBuf, path: &String| {
            let mut candidates = [&**path].into_iter().chain(path.strip_prefix("usr/"));
            // An absolute link would lead to this machine's own file.
            let source = candidates
                .find_map(|path| dir.join(path).canonicalize().ok().filter(|file| file.starts_with(dir)))?;
            Some(Found { package, source, destination: path.clone() })
        };
        let found = paths.iter().find_map(|path| {
            self.dirs.iter().find_map(|(package, dir)| in_package(package.as_str(), dir, path))
        });
        found.with_context(|| format!("no package has /{}", paths.join(" or /")))
    }

    /// The package's entry in dpkg's database, which names its source and version.
    pub fn control(&self, package: &str) -> Result<PathBuf> {
        Ok(self.dir(package)?.join("DEBIAN/control"))
    }

    pub fn copyright(&self, package: &str) -> Result<PathBuf> {
        // The packages of one source may share a directory, through a link.
        let link = fs::read_link(self.dir(package)?.join("usr/share/doc").join(package)).ok();
        let owner =
            link.as_deref().and_then(Path::file_name).map_or(package.into(), |name| name.to_string_lossy());
        Ok(self.find(&[format!("usr/share/doc/{owner}/copyright")])?.source)
    }

    fn dir(&self, package: &str) -> Result<&PathBuf> {
        self.dirs.get(package).with_context(|| format!("{package} was not downloaded"))
    }
}
