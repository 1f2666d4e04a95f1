//! Proxmox answers most failures with 500, so only the text tells them apart.

use kubemoor_core::cloud::{CloudError, ErrorKind};

pub const MAKE_ROOM: &str = "free space on the storage, or grow it";

/// A part of the text, in lower case, with what it means and the remedy.
const KNOWN_TEXTS: &[(&str, ErrorKind, &str)] = &[
    ("is locked", ErrorKind::BadAnswer, "wait for the VM's backup or migration; if none runs, use qm unlock"),
    ("protection mode", ErrorKind::Blocked, "turn the VM's protection off, as it blocks every detach"),
    (".conf' does not exist", ErrorKind::BadAnswer, "wait; the VM has just moved, and is looked for again"),
    (
        "@__migration__': dataset already exists",
        ErrorKind::Blocked,
        "an earlier copy was cut short; if none runs, remove that snapshot with zfs destroy",
    ),
    ("no quorum", ErrorKind::BadAnswer, "restore the Proxmox cluster's quorum"),
    ("not enough free space", ErrorKind::NoRoom, MAKE_ROOM),
    ("insufficient free space", ErrorKind::NoRoom, MAKE_ROOM),
    ("out of space", ErrorKind::NoRoom, MAKE_ROOM),
    ("no space left", ErrorKind::NoRoom, MAKE_ROOM),
];

/// Sets the kind and the remedy of an error whose text is in [`KNOWN_TEXTS`].
pub(super) fn classify(error: CloudError) -> CloudError {
    let text = error.detail.to_lowercase();
    match KNOWN_TEXTS.iter().find(|(part, ..)| text.contains(part)) {
        Some(&(_, kind, fix)) if error.kind == ErrorKind::BadAnswer => {
            CloudError { kind, ..error }.with_fix(fix)
        }
        _ => error,
    }
}
