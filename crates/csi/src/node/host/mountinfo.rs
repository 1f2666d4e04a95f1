//! `/proc/self/mountinfo`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use crate::node::survey::MountEntry;

pub fn parse(table: &[u8]) -> Vec<MountEntry> {
    table.split(|&byte| byte == b'\n').filter_map(parse_line).collect()
}

fn parse_line(line: &[u8]) -> Option<MountEntry> {
    let fields: Vec<_> = line.split(|&byte| byte == b' ').collect();
    let [_, _, device, root, point, flags, ref rest @ ..] = fields[..] else { return None };
    let [_, kind, source, options, ..] = rest[rest.iter().position(|field| *field == b"-")?..] else {
        return None;
    };
    Some(MountEntry {
        device: str::from_utf8(device).ok()?.parse().ok()?,
        root: unescape(root),
        point: unescape(point),
        flags: String::from_utf8_lossy(flags).into_owned(),
        kind: String::from_utf8_lossy(kind).into_owned(),
        source: unescape(source),
        is_filesystem_read_only: options.starts_with(b"ro"),
    })
}

/// The kernel writes spaces, tabs, newlines and backslashes as `\` and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut path = pieces.next().unwrap_or_default().to_vec();
    for (digits, rest) in pieces.filter_map(|piece| piece.split_at_checked(3)) {
        path.extend(str::from_utf8(digits).ok().and_then(|digits| u8::from_str_radix(digits, 8).ok()));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::survey::Device;

    #[test]
    fn paths_keep_their_spaces_and_backslashes() {
        let table = b"31 20 8:16 / /a\\040b,c\\134040 ro,noatime shared:3 master:1 - ext4 /dev/sdb rw\n\
                      32 20 0:5 /sdc /pod rw - devtmpfs udev ro,size=4k\nnonsense\n";
        let [first, second] = &parse(table)[..] else { panic!("two lines are mounts") };
        assert_eq!((first.device, first.point.to_str()), (Device(8, 16), Some("/a b,c\\040")));
        assert!(first.is_read_only() && !first.is_filesystem_read_only);
        assert_eq!((second.root.to_str(), &*second.kind), (Some("/sdc"), "devtmpfs"));
    }
}
