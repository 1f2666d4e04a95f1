//! The parameters of a class, and the volume context in which a PersistentVolume keeps them.

use std::collections::BTreeMap;
use std::str::FromStr;

use kubemoor_support::config::closest;

use super::handle::is_plain;
use super::{Result, VolumeContext, VolumeError};

/// The context key that asks for a disk to be grown when it is next attached.
pub const WANTED_SIZE: &str = "resizeSizeBytes";
/// The parameter by which a class allows copying a disk that is in use, though the copy may be inconsistent.
const COPY_IN_USE: &str = "copyInUse";
/// The rate limits of a disk, as both a disk option and a context key.
pub(super) const LIMITS: [&str; 4] = ["iops_rd", "iops_wr", "mbps_rd", "mbps_wr"];

#[derive(Clone, Copy)]
enum ParameterKind {
    Name,
    Host,
    Hosts,
    Flag,
    Number,
    OneOf(&'static [&'static str]),
    Schedule,
}

const CLASS_KEYS: &[(&str, ParameterKind)] = &[
    ("storage", ParameterKind::Name),
    ("storageFormat", ParameterKind::OneOf(&["raw", "qcow2"])),
    ("cache", ParameterKind::OneOf(&["directsync", "none", "unsafe", "writeback", "writethrough"])),
    ("aio", ParameterKind::OneOf(&["io_uring", "native", "threads"])),
    ("ssd", ParameterKind::Flag),
    ("iothread", ParameterKind::Flag),
    ("backup", ParameterKind::Flag),
    ("diskIOPS", ParameterKind::Number),
    ("diskMBps", ParameterKind::Number),
    ("blockSize", ParameterKind::Number),
    ("inodeSize", ParameterKind::Number),
    (COPY_IN_USE, ParameterKind::Flag),
    ("replicate", ParameterKind::Flag),
    ("replicateZones", ParameterKind::Hosts),
    ("replicateSchedule", ParameterKind::Schedule),
];
const SNAPSHOT_KEYS: &[(&str, ParameterKind)] =
    &[("zone", ParameterKind::Host), (COPY_IN_USE, ParameterKind::Flag)];
const MUTABLE_KEYS: [&str; 5] = ["backup", "diskIOPS", "diskMBps", "replicateSchedule", "replicateZones"];

/// The parameters of a VolumeSnapshotClass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SnapshotParameters {
    /// Where the copy goes, if not to the source's host.
    pub host: Option<String>,
    pub copies_in_use: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Parameters {
    pub storage: String,
    pub qcow2: bool,
    pub cache: Option<String>,
    pub aio: Option<String>,
    pub ssd: bool,
    pub iothread: bool,
    pub backup: bool,
    /// The rate limits, by the name of the disk option. 0 means unlimited.
    pub limits: BTreeMap<&'static str, u64>,
    pub block_size: Option<u32>,
    pub inode_size: Option<u32>,
    pub copies_in_use: bool,
    pub replicate: bool,
    pub replicate_hosts: Vec<String>,
    pub replicate_schedule: Option<String>,
    pub wanted_size: Option<u64>,
}

impl ParameterKind {
    /// Returns the value in the form that a volume context stores, or else a description of what was expected.
    fn read(self, value: &str) -> std::result::Result<String, String> {
        let (value, lower) = (value.trim(), value.trim().to_lowercase());
        let hosts = || value.split(',').map(str::trim).filter(|host| !host.is_empty());
        let (read, expected) = match self {
            Self::Name => (is_plain(value).then(|| value.to_owned()), "a Proxmox storage ID".to_owned()),
            // Only the cluster can tell which hosts there are.
            Self::Host => return Ok(value.to_owned()),
            Self::Hosts => (
                hosts().all(is_plain).then(|| hosts().collect::<Vec<_>>().join(",")),
                "host names with commas between them".to_owned(),
            ),
            // Not "yes" or "on": the Go driver reads those as false.
            Self::Flag => {
                let words = [["0", "f", "false"], ["1", "t", "true"]];
                let flag = words.iter().position(|words| words.contains(&&*lower));
                (flag.map(|flag| flag.to_string()), "true or false".to_owned())
            }
            Self::Number => (value.parse::<u32>().ok().map(|n| n.to_string()), "a whole number".to_owned()),
            Self::OneOf(words) => (words.contains(&&*lower).then_some(lower), words.join(" or ")),
            Self::Schedule => (
                (value.len() <= 128 && !value.contains(char::is_control)).then(|| value.to_owned()),
                "a Proxmox schedule, such as */15".to_owned(),
            ),
        };
        read.ok_or(expected)
    }
}

/// Whether the parameter is meant for the CSI sidecars. Older classes have such keys without the prefix.
fn is_for_sidecars(key: &str) -> bool {
    key.starts_with("csi.storage.k8s.io/")
        || key.eq_ignore_ascii_case("fstype")
        || (key.starts_with("csi") && (key.ends_with("SecretName") || key.ends_with("SecretNamespace")))
}

fn checked(given: &VolumeContext, what: &str, keys: &[(&str, ParameterKind)]) -> Result<VolumeContext> {
    let known = || keys.iter();
    let mut context = VolumeContext::new();
    for (written, value) in given.iter().filter(|(key, _)| !is_for_sidecars(key)) {
        let Some((key, kind)) = known().find(|(key, _)| key.eq_ignore_ascii_case(written.trim())) else {
            let keys: Vec<_> = known().map(|(key, _)| *key).collect();
            let fix = match closest(written, keys.iter().copied()) {
                Some(meant) => format!("did you mean {meant:?}? Make the {what} anew with that key"),
                None => format!("make the {what} anew without it; there are {}", keys.join(", ")),
            };
            return Err(VolumeError::invalid(
                format!("the {what} has an unknown parameter {written:?}"),
                fix,
            ));
        };
        if !value.trim().is_empty() {
            let value = kind.read(value).map_err(|expected| {
                let cause = format!("the {what}'s parameter {key} cannot be {value:?}");
                VolumeError::invalid(cause, format!("make the {what} anew with {expected}"))
            })?;
            context.insert((*key).to_owned(), value);
        }
    }
    Ok(context)
}

/// Checks a StorageClass's parameters, and returns the context of a new volume.
pub fn class_context(parameters: &VolumeContext) -> Result<VolumeContext> {
    let mut context = checked(parameters, "StorageClass", CLASS_KEYS)?;
    let lacks = |key: &str, example: &str| {
        let fix = format!("make the StorageClass anew with `{key}: {example}`");
        Err(VolumeError::invalid(format!("the StorageClass has no parameter {key}"), fix))
    };
    if !context.contains_key("storage") {
        return lacks("storage", "<a Proxmox storage ID>");
    }
    let read = Parameters::of_volume(&context);
    if read.replicate && read.replicate_hosts.is_empty() {
        return lacks("replicateZones", "<host>,<host>");
    }
    for (key, default) in [("backup", "0"), ("iothread", "1"), ("replicate", "0")] {
        context.entry(key.to_owned()).or_insert_with(|| default.to_owned());
    }
    Ok(context)
}

/// Checks a VolumeAttributesClass's parameters, and returns what they change in a context.
pub fn attributes_context(parameters: &VolumeContext) -> Result<VolumeContext> {
    let keys: Vec<_> = CLASS_KEYS.iter().filter(|(key, _)| MUTABLE_KEYS.contains(key)).copied().collect();
    let mut context = checked(parameters, "VolumeAttributesClass", &keys)?;
    // The Go driver stores limits under the disk options' names, which take precedence when read. So set those too.
    for option in LIMITS {
        let value = context.get(limit_key(option)).cloned();
        context.extend(value.map(|value| (option.to_owned(), value)));
    }
    Ok(context)
}

fn limit_key(option: &str) -> &'static str {
    if option.starts_with("iops") { "diskIOPS" } else { "diskMBps" }
}

impl SnapshotParameters {
    pub fn of_class(parameters: &VolumeContext) -> Result<Self> {
        let mut context = checked(parameters, "VolumeSnapshotClass", SNAPSHOT_KEYS)?;
        let copies_in_use = context.get(COPY_IN_USE).is_some_and(|flag| flag == "1");
        Ok(Self { host: context.remove("zone"), copies_in_use })
    }
}

impl Parameters {
    /// Reads a volume context. Invalid values are ignored, because users cannot edit a PersistentVolume's context.
    pub fn of_volume(context: &VolumeContext) -> Self {
        let text = |key: &str| {
            let (_, kind) = CLASS_KEYS.iter().find(|(known, _)| *known == key)?;
            kind.read(context.get(key)?).ok().filter(|value| !value.is_empty())
        };
        let flag = |key| text(key).map(|value| value == "1");
        fn number<T: FromStr>(context: &VolumeContext, key: &str) -> Option<T> {
            context.get(key)?.trim().parse().ok()
        }
        let limit = |option| Some((option, number(context, option).or(number(context, limit_key(option)))?));
        let hosts = text("replicateZones");
        Self {
            storage: text("storage").unwrap_or_default(),
            qcow2: text("storageFormat").is_some_and(|format| format == "qcow2"),
            cache: text("cache"),
            aio: text("aio"),
            ssd: flag("ssd").unwrap_or(false),
            iothread: flag("iothread").unwrap_or(true),
            backup: flag("backup").unwrap_or(false),
            limits: LIMITS.into_iter().filter_map(limit).collect(),
            block_size: number(context, "blockSize").filter(|&size| size > 0),
            inode_size: number(context, "inodeSize").filter(|&size| size > 0),
            copies_in_use: flag(COPY_IN_USE).unwrap_or(false),
            replicate: flag("replicate").unwrap_or(false),
            replicate_hosts: hosts.iter().flat_map(|hosts| hosts.split(',')).map(str::to_owned).collect(),
            replicate_schedule: text("replicateSchedule"),
            wanted_size: number(context, WANTED_SIZE).filter(|&size| size > 0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn map(text: &str) -> VolumeContext {
        let pairs = text.split(';').filter_map(|pair| pair.split_once('='));
        pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    #[test]
    fn a_class_gives_the_context_that_the_go_driver_would() {
        let class = map("storage= zfs ;ssd=True;diskiops=400;cache=;csi.storage.k8s.io/fstype=xfs");
        let expected = map("storage=zfs;ssd=1;diskIOPS=400;backup=0;iothread=1;replicate=0");
        assert_eq!(class_context(&class).unwrap(), expected);
    }

    #[test]
    fn a_bad_class_is_refused_by_key() {
        for (class, said) in [
            ("storage=a;sdd=1", "did you mean \"ssd\"?"),
            ("storage=a;ssd=yes", "true or false"),
            ("storage=a;diskIOPS=-1", "a whole number"),
            ("storage=a;cache=none,file=/dev/sda", "writeback"),
            ("storage=../a", "storage ID"),
            ("storage=a;replicate=1", "no parameter replicateZones"),
            ("ssd=1", "no parameter storage"),
        ] {
            let error = class_context(&map(class)).unwrap_err().to_string();
            assert!(error.contains(said), "{class}: {error}");
        }
        assert!(attributes_context(&map("ssd=1")).is_err());
    }

    #[test]
    fn a_stored_context_always_reads_and_attributes_beat_the_class() {
        let mut context = map("cache=none,file=/dev/sda;ssd=yes;diskIOPS=100;iops_rd=200;diskMBps=50");
        let read = Parameters::of_volume(&context);
        assert_eq!((read.cache, read.ssd, read.iothread), (None, false, true));
        assert_eq!(Vec::from_iter(read.limits.into_values()), [200, 100, 50, 50]);
        context.extend(attributes_context(&map("diskIOPS=0")).unwrap());
        assert_eq!(Vec::from_iter(Parameters::of_volume(&context).limits.into_values()), [0, 0, 50, 50]);
    }
}
