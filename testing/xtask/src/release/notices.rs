//! The licences of everything that is compiled into the binary.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Deserialize;
use tokio::process::Command;

use super::binary::Architecture;
use super::{copy, put};
use crate::{cargo, output};

const FILE_PREFIXES: &[&str] = &["LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE", "UNLICENSE"];
/// Deep enough for the C libraries that a crate bundles.
const DEPTH: usize = 3;

pub struct Notices {
    crates: String,
    standard_library: PathBuf,
}

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    license: Option<String>,
    authors: Vec<String>,
    repository: Option<String>,
    /// `None` for the project's own.
    source: Option<String>,
    manifest_path: PathBuf,
}

impl Notices {
    pub async fn collect(architecture: Architecture) -> Result<Self> {
        let target = format!("{}-unknown-linux-gnu", architecture.machine);
        // `cargo metadata` alone would add what only the tests' features bring in.
        let tree =
            ["tree", "--locked", "--package=kubemoor", "--edges=normal,no-proc-macro", "--prefix=none"];
        let tree = output::of(cargo::command().args(tree).args(["--target", &target])).await?;
        let linked: BTreeSet<_> =
            tree.lines().filter_map(|line| line.split(" (").next()?.split_once(" v")).collect();
        let metadata = ["metadata", "--locked", "--format-version=1", "--filter-platform", &target];
        let Metadata { mut packages } =
            serde_json::from_str(&output::of(cargo::command().args(metadata)).await?)?;
        packages.retain(|one| one.source.is_some() && linked.contains(&(&*one.name, &*one.version)));

        let sysroot = output::of(Command::new("rustc").arg("--print=sysroot")).await?;
        let standard_library = Path::new(sysroot.trim()).join("share/doc/rust/COPYRIGHT-library.html");
        Ok(Self { crates: describe(&packages)?, standard_library })
    }

    pub fn write(&self, dir: &Path) -> Result<()> {
        copy(&cargo::checkout().join("LICENSE"), &dir.join("LICENSE"))?;
        put(&dir.join("NOTICES-crates.txt"), &self.crates)?;
        copy(&self.standard_library, &dir.join("NOTICES-rust.html"))
            .context("the notices of Rust's standard library are missing: use a toolchain from rustup")
    }
}

/// A line for each crate, and then each distinct text once.
fn describe(packages: &[Package]) -> Result<String> {
    let mut list =
        String::from("Kubemoor contains these Rust crates. The licence files that they ship follow.\n\n");
    let mut texts = BTreeMap::<String, BTreeSet<&str>>::new();
    for Package { name, version, license, authors, repository, manifest_path, .. } in packages {
        let credits: Vec<_> = license.iter().chain(repository).chain(authors).map(String::as_str).collect();
        list += &format!("{name} {version}: {}\n", credits.join("; "));
        for file in licence_files(&manifest_path.with_file_name(""), DEPTH)? {
            let text = String::from_utf8_lossy(&fs::read(file)?).trim_end().to_owned();
            texts.entry(text).or_default().insert(name);
        }
    }
    for (text, names) in texts {
        list += &format!("\n======== {}\n\n{text}\n", Vec::from_iter(names).join(", "));
    }
    Ok(list)
}

fn licence_files(dir: &Path, depth: usize) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(dir).with_context(|| format!("reading {}", dir.display()))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_uppercase();
        if !entry.file_type()?.is_dir() {
            files.extend(FILE_PREFIXES.iter().any(|prefix| name.starts_with(prefix)).then(|| entry.path()));
        } else if depth > 0 {
            files.extend(licence_files(&entry.path(), depth - 1)?);
        }
    }
    Ok(files)
}
