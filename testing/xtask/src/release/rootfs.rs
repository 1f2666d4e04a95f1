//! An image's base: chosen files of Debian's packages, with their libraries, licences and package records.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::binary::Linkage;
use super::debian::{Found, Packages};
use super::{copy, put};

pub struct Rootfs<'p> {
    dir: PathBuf,
    packages: &'p Packages,
}

impl<'p> Rootfs<'p> {
    /// Makes in `dir` what any program expects of a system.
    pub fn new(dir: &Path, packages: &'p Packages) -> Result<Self> {
        let root = Self { dir: dir.to_owned(), packages };
        for name in ["bin", "sbin", "lib", "lib64"] {
            fs::create_dir_all(dir.join("usr").join(name))?;
            symlink(format!("usr/{name}"), dir.join(name))?;
        }
        for name in ["run", "tmp"] {
            fs::create_dir(dir.join(name))?;
        }
        put(&dir.join("etc/passwd"), "root:x:0:0::/:/nonexistent\nnonroot:x:65532:65532::/:/nonexistent\n")?;
        put(&dir.join("etc/group"), "root:x:0:\ndisk:x:6:\nnonroot:x:65532:\n")?;
        // So that a pod's hostAliases win over DNS.
        put(&dir.join("etc/nsswitch.conf"), "hosts: files dns\n")?;
        root.add_file("usr/lib/os-release")?;
        symlink("../usr/lib/os-release", dir.join("etc/os-release"))?;
        root.add_certificates()?;

        // The packages' copyright files refer to these.
        let licences = packages.find(&["usr/share/common-licenses".to_owned()])?;
        for file in files_in(&licences.source)? {
            copy(&licences.source.join(&file), &dir.join(&licences.destination).join(file))?;
        }
        Ok(root)
    }

    pub fn add_file(&self, path: &str) -> Result<()> {
        self.take(&self.packages.find(&[path.to_owned()])?)
    }

    pub fn add_program(&self, name: &str) -> Result<()> {
        let program = self.packages.find(&["usr/sbin", "usr/bin"].map(|dir| format!("{dir}/{name}")))?;
        self.take(&program)?;
        self.add_libraries_of(&program.source)
    }

    pub fn add_libraries_of(&self, file: &Path) -> Result<()> {
        let linkage = Linkage::read(file)?;
        let dir = format!("usr/lib/{}-linux-gnu", linkage.architecture.machine);
        let find = |name: &str| self.packages.find(&[format!("{dir}/{name}")]);
        if let Some(loader) = &linkage.loader {
            let name = loader.rsplit('/').next().unwrap_or_default();
            self.take(&Found { destination: loader.trim_start_matches('/').to_owned(), ..find(name)? })?;
        }
        for name in &linkage.libraries {
            let library = find(name).with_context(|| format!("{} needs {name}", file.display()))?;
            let offered = Linkage::read(&library.source)?.offered_versions;
            for (_, version) in linkage.needed_versions.iter().filter(|(from, _)| from == name) {
                let file = file.display();
                ensure!(
                    offered.contains(version),
                    "{file} needs {version}, which this system's {name} lacks: build it here"
                );
            }
            if !self.dir.join(&library.destination).exists() {
                self.take(&library)?;
                self.add_libraries_of(&library.source)?;
            }
        }
        Ok(())
    }

    /// Mozilla's roots from the package, as this machine's own bundle may hold private ones.
    fn add_certificates(&self) -> Result<()> {
        let roots = self.packages.find(&["usr/share/ca-certificates/mozilla".to_owned()])?;
        let mut bundle = String::new();
        for file in files_in(&roots.source)? {
            bundle += fs::read_to_string(roots.source.join(file))?.trim_end();
            bundle.push('\n');
        }
        put(&self.dir.join("etc/ssl/certs/ca-certificates.crt"), bundle)?;
        self.credit(roots.package)
    }

    fn take(&self, file: &Found<'_>) -> Result<()> {
        copy(&file.source, &self.dir.join(&file.destination))?;
        self.credit(file.package)
    }

    fn credit(&self, package: &str) -> Result<()> {
        copy(
            &self.packages.copyright(package)?,
            &self.dir.join(format!("usr/share/doc/{package}/copyright")),
        )?;
        // Where vulnerability scanners look in an image that has no dpkg.
        copy(&self.packages.control(package)?, &self.dir.join("var/lib/dpkg/status.d").join(package))
    }
}

fn files_in(dir: &Path) -> Result<Vec<PathBuf>> {
    let mut names =
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().into())).collect::<Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}
