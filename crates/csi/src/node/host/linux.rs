use std::ffi::CString;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, FileExt, FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Advice, OFlags, fadvise, major, minor};
use rustix::mount::{self, MountFlags, UnmountFlags};

use super::{FilesystemUsage, Host, HostProgram, PathEntry, Pin, ProgramOutput, mountinfo, sysfs};
use crate::node::options::MountOptions;
use crate::node::survey::{Device, GuestDisk, NodeDevices};

const CHUNK: u64 = 64 << 10;

/// This machine. It needs `/dev`, `/sys` and `/proc`, but no udev.
pub struct Linux;

impl Host for Linux {
    fn survey(&self) -> io::Result<NodeDevices> {
        let (disks, mappings) = sysfs::devices()?;
        let mut mounts = mountinfo::parse(&fs::read("/proc/self/mountinfo")?);
        // Btrfs shows a device number of its own making.
        for mount in mounts.iter_mut().filter(|mount| mount.kind == "btrfs") {
            if let Ok(source) = fs::metadata(&mount.source) {
                mount.device = Device(major(source.rdev()), minor(source.rdev()));
            }
        }
        Ok(NodeDevices { disks, mappings, mounts })
    }

    fn boot_id(&self) -> io::Result<String> {
        Ok(std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
    }

    fn scan(&self) -> io::Result<()> {
        sysfs::scan()
    }

    fn refresh(&self, disk: &GuestDisk) -> io::Result<()> {
        sysfs::refresh(disk)
    }

    fn pin(&self, disk: &GuestDisk) -> io::Result<Pin> {
        Ok(Box::new(File::open(disk.path())?))
    }

    fn is_zero(&self, disk: &GuestDisk, ranges: &[Range<u64>]) -> io::Result<bool> {
        let file = File::open(disk.path())?;
        // Drop the page cache first. Writes through a LUKS mapping bypass it, so it may show zeros where there is now
        // data.
        fadvise(&file, 0, None, Advice::DontNeed)?;
        let (mut buffer, zeros) = (vec![0; CHUNK as usize], vec![0; CHUNK as usize]);
        for (offset, length) in chunks(ranges) {
            file.read_exact_at(&mut buffer[..length], offset)?;
            if buffer[..length] != zeros[..length] {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn zero(&self, disk: &GuestDisk, ranges: &[Range<u64>]) -> io::Result<()> {
        let (file, zeros) = (open_alone(disk)?, vec![0; CHUNK as usize]);
        chunks(ranges).try_for_each(|(offset, length)| file.write_all_at(&zeros[..length], offset))?;
        file.sync_all()
    }

    fn run(&self, program: &HostProgram<'_>) -> io::Result<ProgramOutput> {
        program.run()
    }

    fn mount(&self, source: &Path, target: &Path, kind: &str, options: &MountOptions) -> io::Result<()> {
        let data = CString::new(options.data.join(","))?;
        Ok(mount::mount(source, target, kind, options.flags, data.as_c_str())?)
    }

    fn bind(&self, source: &Path, target: &Path) -> io::Result<()> {
        Ok(mount::mount_bind(source, target)?)
    }

    fn restrict(&self, target: &Path, options: &MountOptions) -> io::Result<()> {
        Ok(mount::mount_remount(target, options.flags | MountFlags::BIND, "")?)
    }

    fn unmount(&self, target: &Path) -> io::Result<()> {
        Ok(mount::unmount(target, UnmountFlags::NOFOLLOW)?)
    }

    fn usage(&self, path: &Path) -> io::Result<FilesystemUsage> {
        let found = rustix::fs::statvfs(path)?;
        let blocks = [found.f_blocks, found.f_blocks.saturating_sub(found.f_bfree), found.f_bavail];
        Ok(FilesystemUsage {
            bytes: blocks.map(|count| count.saturating_mul(found.f_frsize)),
            inodes: [found.f_files, found.f_files.saturating_sub(found.f_ffree), found.f_ffree],
        })
    }

    fn ext4_errors(&self, name: &str) -> u64 {
        sysfs::ext4_errors(name)
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(path.to_owned()) };
        match parent.canonicalize() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(self.resolve(parent)?.join(name)),
            parent => Ok(parent?.join(name)),
        }
    }

    fn entry(&self, path: &Path) -> io::Result<PathEntry> {
        Ok(match fs::symlink_metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => PathEntry::Absent,
            Err(error) => return Err(error),
            Ok(found) if found.is_dir() => PathEntry::Directory,
            Ok(found) if found.is_file() => PathEntry::File { is_empty: found.len() == 0 },
            Ok(found) if found.is_symlink() => PathEntry::Link,
            Ok(found) if found.file_type().is_block_device() => {
                PathEntry::Block(Device(major(found.rdev()), minor(found.rdev())))
            }
            Ok(_) => PathEntry::Other,
        })
    }

    fn read_text(&self, path: &Path, most: u64) -> io::Result<String> {
        io::read_to_string(io::Read::take(File::open(path)?, most))
    }

    fn create_directory(&self, path: &Path) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o750).create(path)
    }

    fn create_file(&self, path: &Path) -> io::Result<()> {
        path.parent().map_or(Ok(()), |parent| self.create_directory(parent))?;
        OpenOptions::new().write(true).create_new(true).mode(0o600).open(path).map(drop)
    }

    fn create_durably(&self, path: &Path) -> io::Result<()> {
        File::create(path)?.sync_all()?;
        path.parent().map_or(Ok(()), |directory| File::open(directory)?.sync_all())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        if fs::symlink_metadata(path)?.is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) }
    }
}

/// On a block device, `O_EXCL` fails while it is mounted or mapped, in any namespace.
fn open_alone(disk: &GuestDisk) -> io::Result<File> {
    OpenOptions::new().write(true).custom_flags(OFlags::EXCL.bits().cast_signed()).open(disk.path())
}

fn chunks(ranges: &[Range<u64>]) -> impl Iterator<Item = (u64, usize)> {
    ranges.iter().flat_map(|range| {
        range.clone().step_by(CHUNK as usize).map(|offset| (offset, CHUNK.min(range.end - offset) as usize))
    })
}
