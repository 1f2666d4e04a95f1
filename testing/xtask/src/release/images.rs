//! What is in each image.

use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Result, ensure};
use kubemoor_testbed::ScratchDir;

use super::binary::Binary;
use super::debian::Packages;
use super::oci::{Image, Layer};
use super::rootfs::Rootfs;
use super::{LOCAL_REPOSITORY, VERSION};

/// All that the images take files from, with what these depend on.
pub const PACKAGES: &[&str] = &[
    "base-files",
    "ca-certificates",
    "libgcc-s1",
    "util-linux",
    "e2fsprogs",
    "xfsprogs",
    "btrfs-progs",
    "cryptsetup-bin",
];

/// The paths in `/bin` by which existing manifests start the Go programs.
const GO_NAMES: &[&str] = &[
    "cinder-csi-plugin",
    "hcloud-cloud-controller-manager",
    "hcloud-csi-driver",
    "hcloud-csi-driver-controller",
    "hcloud-csi-driver-node",
    "openstack-cloud-controller-manager",
    "proxmox-cloud-controller-manager",
    "proxmox-csi-controller",
    "proxmox-csi-node",
];

struct Recipe {
    /// Added to the repository's name.
    suffix: &'static str,
    description: &'static str,
    entrypoint: &'static str,
    programs: &'static [&'static str],
    files: &'static [&'static str],
    /// Of the compressed layers, in bytes.
    limit: Option<usize>,
}

const RECIPES: [Recipe; 2] = [
    Recipe {
        suffix: "",
        description: "Kubemoor's cloud controller manager and CSI controller",
        entrypoint: "/usr/bin/kubemoor",
        programs: &[],
        files: &[],
        limit: Some(15_000_000),
    },
    Recipe {
        suffix: "-csi-node",
        description: "Kubemoor's CSI node plugin, with the file system tools",
        entrypoint: "/bin/proxmox-csi-node",
        programs: &[
            "blkdiscard",
            "blkid",
            "btrfs",
            "cryptsetup",
            "e2fsck",
            "fstrim",
            "mkfs.btrfs",
            "mkfs.ext2",
            "mkfs.ext3",
            "mkfs.ext4",
            "mkfs.xfs",
            "resize2fs",
            "xfs_growfs",
        ],
        // Hetzner's users name XFS's presets in fsFormatOptions.
        files: &[
            "etc/mke2fs.conf",
            "usr/share/xfsprogs/mkfs/lts_4.19.conf",
            "usr/share/xfsprogs/mkfs/lts_5.4.conf",
            "usr/share/xfsprogs/mkfs/lts_5.10.conf",
            "usr/share/xfsprogs/mkfs/lts_5.15.conf",
        ],
        limit: None,
    },
];

#[derive(Clone, Copy, PartialEq)]
pub enum Limit {
    Enforced,
    /// For a build that is not optimised.
    Waived,
}

/// Writes the images into `out`, and returns a line about each.
pub async fn build(binary: &Binary, packages: &Packages, out: &Path, limit: Limit) -> Result<Vec<String>> {
    let scratch = ScratchDir::new()?;
    // A layer of its own, so that a Node that runs both images pulls it once.
    let program = program_layer(binary, &scratch.path().join("program")).await?;
    let mut lines = Vec::new();
    for recipe in RECIPES {
        let name = format!("kubemoor{}", recipe.suffix);
        let base = base_layer(&recipe, binary, packages, &scratch.path().join(&name)).await?;
        let size = base.compressed.len() + program.compressed.len();
        if let Some(most) = recipe.limit.filter(|_| limit == Limit::Enforced) {
            let (has, may) = (megabytes(size), megabytes(most));
            ensure!(
                size < most,
                "the image {name} would have {has} compressed, and must stay under {may}: pack a release build"
            );
        }

        let repository = format!("{LOCAL_REPOSITORY}{}", recipe.suffix);
        let archive = out.join(format!("{name}-{}.oci.tar", binary.architecture.name));
        let Recipe { description, entrypoint, .. } = recipe;
        let (architecture, layers) = (binary.architecture, &[&base, &program]);
        Image { repository: &repository, description, architecture, entrypoint, layers }
            .write(&archive)
            .await?;
        lines.push(format!(
            "{} holds {repository}:{VERSION}, {} compressed",
            archive.display(),
            megabytes(size)
        ));
    }
    Ok(lines)
}

async fn program_layer(binary: &Binary, dir: &Path) -> Result<Layer> {
    let bin = dir.join("usr/bin");
    binary.install(&bin.join("kubemoor"), &dir.join("usr/share/doc/kubemoor"))?;
    GO_NAMES.iter().try_for_each(|name| symlink("kubemoor", bin.join(name)))?;
    Layer::of(dir).await
}

async fn base_layer(recipe: &Recipe, binary: &Binary, packages: &Packages, dir: &Path) -> Result<Layer> {
    let root = Rootfs::new(dir, packages)?;
    root.add_libraries_of(&binary.path)?;
    recipe.programs.iter().try_for_each(|name| root.add_program(name))?;
    recipe.files.iter().try_for_each(|path| root.add_file(path))?;
    Layer::of(dir).await
}

fn megabytes(bytes: usize) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}
