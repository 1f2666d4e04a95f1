//! Mount options, split into kernel flags and filesystem options as `mount(8)` would split them.

use rustix::mount::MountFlags as Flags;

/// Each flag, with the option that sets it and the one that clears it.
const FLAGS: &[(Flags, &str, &str)] = &[
    (Flags::RDONLY, "ro", "rw"),
    (Flags::NOSUID, "nosuid", "suid"),
    (Flags::NODEV, "nodev", "dev"),
    (Flags::NOEXEC, "noexec", "exec"),
    (Flags::SYNCHRONOUS, "sync", "async"),
    (Flags::DIRSYNC, "dirsync", ""),
    (Flags::NOATIME, "noatime", "atime"),
    (Flags::NODIRATIME, "nodiratime", "diratime"),
    (Flags::RELATIME, "relatime", "norelatime"),
    (Flags::STRICTATIME, "strictatime", "nostrictatime"),
    (Flags::LAZYTIME, "lazytime", "nolazytime"),
    (Flags::NOSYMFOLLOW, "nosymfollow", "symfollow"),
    (Flags::SILENT, "silent", "loud"),
    (Flags::NOSUID.union(Flags::NODEV).union(Flags::NOEXEC), "user", ""),
    (Flags::NOSUID.union(Flags::NODEV).union(Flags::NOEXEC), "users", ""),
];

/// Options that are dropped because the kernel would refuse them. They are meant for `mount(8)` or systemd, or change
/// nothing on ext4 and XFS.
const IDLE: &[&str] = &[
    "",
    "defaults",
    "auto",
    "noauto",
    "nofail",
    "nouser",
    "_netdev",
    "comment",
    "iversion",
    "noiversion",
    "nomand",
];

/// No `Debug`, as CSI allows secrets here.
pub struct MountOptions {
    pub flags: Flags,
    /// The options that are passed to the filesystem itself.
    pub data: Vec<String>,
}

impl MountOptions {
    /// Parses the options. If two conflict, the later one wins.
    pub fn new<'a>(options: impl IntoIterator<Item = &'a str>) -> Self {
        let mut sorted = Self { flags: Flags::empty(), data: Vec::new() };
        for option in options {
            let name = option.split('=').next().unwrap_or_default();
            if IDLE.contains(&name) || name.starts_with("x-") || name.starts_with("X-") {
                continue;
            }
            match FLAGS.iter().find(|(_, set, clear)| option == *set || option == *clear) {
                Some((flag, set, _)) => sorted.flags.set(*flag, option == *set),
                None => sorted.data.push(option.to_owned()),
            }
        }
        sorted
    }

    pub fn is_read_only(&self) -> bool {
        self.flags.contains(Flags::RDONLY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_filesystem_s_own_options_reach_it() {
        let options =
            MountOptions::new("defaults,ro,noatime,discard,rw,x-systemd.a=b,commit=9,nodev".split(','));
        assert_eq!(options.flags, Flags::NOATIME | Flags::NODEV);
        assert_eq!(options.data, ["discard", "commit=9"]);
    }
}
