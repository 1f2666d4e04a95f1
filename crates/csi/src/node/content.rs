//! What a disk holds, and what may be done with it.

use std::ops::Range;

use tonic::{Result, Status};

use super::host::ProgramOutput;
use super::request::PASSPHRASE;
use crate::capability::Filesystem;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const SAMPLES: u64 = 64;
const LUKS: &str = "crypto_LUKS";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DiskContent {
    /// Read, and found to be zeros.
    Blank,
    /// blkid's name for it.
    Known(String),
    Partitions(String),
    /// Data that blkid does not know.
    Unknown,
}

/// Whether a disk must be formatted, or can be used as it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PrepareStep {
    Format,
    Use,
}

/// The byte ranges of `area` that must be zeros for it to count as blank: both ends, where signatures are kept, and
/// samples in between, where ext4 and XFS keep spare superblocks. If the volume may hold an earlier disk's bytes
/// (`may_be_recycled`), only the first 4 KiB are checked, because LVM clears no more.
pub fn witnesses(area: Range<u64>, may_be_recycled: bool) -> Vec<Range<u64>> {
    let part = |start: u64, length: u64| start.max(area.start)..area.end.min(start + length);
    if may_be_recycled {
        return vec![part(area.start, 4 * KIB)];
    }
    let stride = area.end.saturating_sub(area.start) / SAMPLES;
    let samples = (1..SAMPLES).map(|index| part(area.start + index * stride, 64 * KIB));
    let ends = [part(area.start, 4 * MIB), part(area.end.saturating_sub(MIB), MIB)];
    ends.into_iter().chain(samples).collect()
}

/// What `blkid -p -o export` found, if anything. It exits with 2 for nothing, but also when it cannot read.
pub fn signature(blkid: &ProgramOutput) -> Result<Option<DiskContent>, String> {
    let value = |key: &str| blkid.out.lines().find_map(|line| line.strip_prefix(key)).map(str::to_owned);
    match (blkid.code, value("PTTYPE="), value("TYPE=")) {
        // Ciphertext and filesystem data sometimes pass for the Atari table, which has no magic number.
        (0, Some(table), kind) if table != "atari" || kind.is_none() => {
            Ok(Some(DiskContent::Partitions(table)))
        }
        (0, _, Some(kind)) => Ok(Some(DiskContent::Known(kind))),
        (2, None, None) if blkid.errors.trim().is_empty() => Ok(None),
        (8, ..) => Err("it has the signatures of several formats".to_owned()),
        _ => Err(format!("blkid gave {}", blkid.complaint())),
    }
}

impl DiskContent {
    /// For a disk that is to hold LUKS.
    pub fn step_for_luks(&self) -> Result<PrepareStep> {
        match self {
            Self::Known(kind) if kind == LUKS => Ok(PrepareStep::Use),
            Self::Known(kind) => Err(Status::failed_precondition(format!(
                "the disk holds unencrypted {kind}, yet its Secret has {PASSPHRASE}; copy the data to a new, \
                 encrypted volume, or use this one without the Secret"
            ))),
            _ => self.step_without_signature(),
        }
    }

    /// For a disk, or the inside of LUKS, that is to hold `filesystem`.
    pub fn step_for(&self, filesystem: Filesystem) -> Result<PrepareStep> {
        match self {
            Self::Known(kind) if filesystem.mounts(kind) => Ok(PrepareStep::Use),
            Self::Known(kind) if kind == LUKS => Err(Status::failed_precondition(format!(
                "the disk is encrypted, and no passphrase came; the PersistentVolume's nodeStageSecretRef, or on \
                 Hetzner its nodePublishSecretRef, must name a Secret with {PASSPHRASE}"
            ))),
            Self::Known(kind) => Err(Status::failed_precondition(format!(
                "the disk holds {kind}, not {}, and is left as it is; correct the PersistentVolume's fsType, or \
                 use volumeMode Block",
                filesystem.name()
            ))),
            _ => self.step_without_signature(),
        }
    }

    fn step_without_signature(&self) -> Result<PrepareStep> {
        match self {
            Self::Blank => Ok(PrepareStep::Format),
            Self::Partitions(table) => Err(Status::failed_precondition(format!(
                "the disk has a {table} partition table, and is left as it is; use volumeMode Block"
            ))),
            _ => Err(Status::failed_precondition(
                "the disk holds data of no known format, and is left as it is; if it had a filesystem, repair that; \
                 if it was never used, its storage hands out old bytes or noise, as thick LVM and encrypted \
                 volume types do: clear it with `blkdiscard -z`",
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blkid(code: i32, out: &str, errors: &str) -> Result<Option<DiskContent>, String> {
        signature(&ProgramOutput { code, out: out.into(), errors: errors.into() })
    }

    #[test]
    fn only_a_clean_miss_is_no_signature() {
        assert_eq!(blkid(2, "", ""), Ok(None));
        assert_eq!(blkid(0, "SEC_TYPE=ext2\nTYPE=ext4\n", ""), Ok(Some(DiskContent::Known("ext4".into()))));
        assert_eq!(blkid(0, "TYPE=ext4\nPTTYPE=gpt\n", ""), Ok(Some(DiskContent::Partitions("gpt".into()))));
        for (code, errors) in [(2, "error: /dev/sdb: No such file"), (0, ""), (4, ""), (8, "")] {
            assert!(blkid(code, "DEVNAME=/dev/sdb\n", errors).is_err(), "{code}");
        }
    }

    #[test]
    fn nothing_but_a_blank_disk_is_formatted() {
        let known = ["ext4", "xfs", "swap", LUKS].map(|kind| DiskContent::Known(kind.into()));
        for content in known.into_iter().chain([DiskContent::Partitions("dos".into()), DiskContent::Unknown])
        {
            let steps = [
                content.step_for_luks(),
                content.step_for(Filesystem::Ext4),
                content.step_for(Filesystem::Xfs),
            ];
            assert!(!steps.into_iter().flatten().any(|step| step == PrepareStep::Format), "{content:?}");
        }
        assert_eq!(DiskContent::Blank.step_for(Filesystem::Xfs).unwrap(), PrepareStep::Format);
    }

    #[test]
    fn witnesses_stay_inside_the_area_and_cover_its_ends() {
        for area in [0..512, 0..3 * MIB, 16 * MIB..512 * MIB, 0..1 << 44] {
            let ranges = witnesses(area.clone(), false);
            assert!(ranges.iter().all(|range| area.start <= range.start && range.end <= area.end));
            assert!(
                [area.start, area.end - 1].iter().all(|byte| ranges.iter().any(|range| range.contains(byte)))
            );
        }
    }
}
