//! What an executable needs in order to run.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use goblin::elf::Elf;
use goblin::elf::header::{EM_AARCH64, EM_X86_64};

use super::copy;
use super::notices::Notices;

#[derive(Clone, Copy)]
pub struct Architecture {
    /// As Debian and image indexes name it.
    pub name: &'static str,
    /// As compilers do.
    pub machine: &'static str,
}

/// The `kubemoor` to be packed.
pub struct Binary {
    pub path: PathBuf,
    pub architecture: Architecture,
    notices: Notices,
}

impl Binary {
    pub async fn read(path: &Path) -> Result<Self> {
        let architecture = Linkage::read(path)?.architecture;
        Ok(Self { path: path.to_owned(), architecture, notices: Notices::collect(architecture).await? })
    }

    /// Copies it to `program`, and the terms under which it may be passed on into the directory `documents`.
    pub fn install(&self, program: &Path, documents: &Path) -> Result<()> {
        copy(&self.path, program)?;
        fs::set_permissions(program, Permissions::from_mode(0o755))?;
        self.notices.write(documents)
    }
}

/// How a program or library is linked.
pub struct Linkage {
    pub architecture: Architecture,
    /// The dynamic loader's absolute path.
    pub loader: Option<String>,
    pub libraries: Vec<String>,
    /// By library, the symbol versions that it needs, such as `GLIBC_2.34`.
    pub needed_versions: Vec<(String, String)>,
    pub offered_versions: Vec<String>,
}

impl Linkage {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = fs::read(path).with_context(|| format!("reading {}", path.display()))?;
        let elf = Elf::parse(&bytes)
            .ok()
            .with_context(|| format!("{} is not a Linux executable", path.display()))?;
        let architecture = match elf.header.e_machine {
            EM_X86_64 => Architecture { name: "amd64", machine: "x86_64" },
            EM_AARCH64 => Architecture { name: "arm64", machine: "aarch64" },
            _ => bail!("{} is for neither amd64 nor arm64", path.display()),
        };
        let text = |at| elf.dynstrtab.get_at(at).unwrap_or_default().to_owned();
        let (mut needed_versions, mut offered_versions) = (Vec::new(), Vec::new());
        for need in elf.verneed.iter().flat_map(|section| section.iter()) {
            needed_versions.extend(need.iter().map(|version| (text(need.vn_file), text(version.vna_name))));
        }
        for offer in elf.verdef.iter().flat_map(|section| section.iter()) {
            offered_versions.extend(offer.iter().map(|version| text(version.vda_name)));
        }
        Ok(Self {
            architecture,
            loader: elf.interpreter.map(str::to_owned),
            libraries: elf.libraries.iter().map(|&name| name.to_owned()).collect(),
            needed_versions,
            offered_versions,
        })
    }
}
