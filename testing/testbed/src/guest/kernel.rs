//! Debian's kernel and busybox, unpacked into the cache and never installed.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use crate::tools::Cache;
use crate::{ScratchDir, host};

/// A change to what the entry holds needs a new name.
const ENTRY: &str = "debian-2";
/// Debian's smaller cloud kernel lacks 9p.
const KERNEL: &str = "linux-image-amd64";
const MODULES: &str = "virtio_pci virtio_net 9pnet_virtio 9p crc32c_generic crct10dif_generic crc64_rocksoft_generic \
                       virtio_scsi virtio_blk sd_mod ecb xts algif_skcipher dm-crypt ext4 xfs btrfs isofs loop";
const TIMEOUT: Duration = Duration::from_secs(1800);

fn cache() -> Result<Cache> {
    Ok(Cache::new(host::cache_dir()?.join("guest")))
}

/// The directory with `vmlinuz`, `busybox` and `modules`.
pub(super) fn locate() -> Result<PathBuf> {
    let entry = cache()?.entry(ENTRY);
    ensure!(entry.exists(), "the guest's kernel is not installed: `cargo xtask test --all` installs it");
    Ok(entry)
}

pub(super) async fn install() -> Result<()> {
    let create = async |entry: &Path| {
        eprintln!("Unpacking Debian's kernel for the guest");
        let work = entry.with_file_name("work");
        fs::create_dir_all(entry.join("modules")).and_then(|()| fs::create_dir(&work))?;
        let script = format!(
            "apt-get update -qq
             kernel=$(apt-cache depends {KERNEL} | sed -n 's/.*Depends: \\(linux-image-.*\\)/\\1/p')
             apt-get download -qq -o APT::Sandbox::User=root \"$kernel\" busybox-static
             for package in *.deb; do dpkg-deb --extract \"$package\" .; done"
        );
        host::run(Command::new("sh").args(["-ec", &script]).current_dir(&work), TIMEOUT).await?;

        let files = files_under(&work)?;
        let programs =
            files.iter().filter(|file| file.parent().is_some_and(|parent| parent.ends_with("bin")));
        fs::copy(named(programs, "busybox").context("no busybox")?, entry.join("busybox"))?;
        fs::copy(named(&files, "vmlinuz").context("no kernel")?, entry.join("vmlinuz"))?;
        let mut added = Vec::new();
        for module in MODULES.split_whitespace() {
            add_module(module, &files, &entry.join("modules"), &mut added)?;
        }
        Ok(())
    };
    cache()?.fill(ENTRY, create).await.with_context(|| format!("the guest needs Debian's package {KERNEL}"))
}

fn files_under(directory: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        match entry.file_type()? {
            kind if kind.is_dir() => files.extend(files_under(&entry.path())?),
            kind if kind.is_file() => files.push(entry.path()),
            _ => {}
        }
    }
    Ok(files)
}

/// The first file whose name begins so. A module's name may have `-` for `_`.
fn named<'a>(files: impl IntoIterator<Item = &'a PathBuf>, start: &str) -> Option<&'a PathBuf> {
    let name = |file: &Path| file.file_name().unwrap_or_default().to_string_lossy().replace('-', "_");
    files.into_iter().find(|file| name(file).starts_with(&start.replace('-', "_")))
}

/// Copies a module after those that it needs, numbered in that order. One without a file is built in.
fn add_module<'a>(name: &str, files: &'a [PathBuf], to: &Path, added: &mut Vec<&'a Path>) -> Result<()> {
    let Some(file) = named(files, &format!("{name}.ko")).filter(|file| !added.contains(&file.as_path()))
    else {
        return Ok(());
    };
    let code = if file.extension().is_some_and(|extension| extension == "xz") {
        std::process::Command::new(to.with_file_name("busybox")).arg("xzcat").arg(file).output()?.stdout
    } else {
        fs::read(file)?
    };
    let needs = code.split(|&byte| byte == 0).find_map(|text| text.strip_prefix(b"depends="));
    for needed in str::from_utf8(needs.context("a module lists no dependencies")?)?.split_terminator(',') {
        add_module(needed, files, to, added)?;
    }
    added.push(file);
    Ok(fs::write(to.join(format!("{:03}-{name}.ko", added.len())), &code)?)
}

/// Packs `init.sh` with busybox and the modules.
pub(super) async fn initramfs(entry: &Path, dir: &ScratchDir) -> Result<PathBuf> {
    dir.write("init", include_str!("init.sh"))?;
    let script = r#"cp -r "$0/busybox" "$0/modules" . && chmod +x init
                    find init busybox modules | ./busybox cpio -o -H newc > initramfs 2> /dev/null"#;
    host::run(Command::new("sh").args(["-ec", script]).arg(entry).current_dir(dir.path()), TIMEOUT).await?;
    Ok(dir.path().join("initramfs"))
}
