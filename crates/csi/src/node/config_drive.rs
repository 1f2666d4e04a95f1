//! Reads a file from the drive on which a cloud describes an instance to itself.

use std::path::Path;

use kubemoor_provider::volumes::ConfigDrive;
use tonic::{Result, Status};

use super::host::HostProgram;
use super::machine::{Machine, SHORT, cannot};
use super::options::MountOptions;

const MOUNT_POINT: &str = "/run/kubemoor-config-drive";
const MAX_BYTES: u64 = 1 << 20;

impl Machine {
    pub fn read_config_drive(&self, drive: ConfigDrive) -> Result<String> {
        let search = HostProgram::new("blkid", SHORT).args(["-c", "/dev/null", "-o", "export", "-t"]);
        let found = self.run(&search.arg(format!("LABEL={}", drive.label)))?.out;
        let values = |key| Vec::from_iter(found.lines().filter_map(|line| line.strip_prefix(key)));
        // A pod can give its raw volume any label, so a second match is not trusted.
        let (&[device], &[kind @ ("iso9660" | "vfat")]) = (&*values("DEVNAME="), &*values("TYPE=")) else {
            return Err(Status::not_found(format!("no single drive has the label {}", drive.label)));
        };
        let survey = self.survey()?;
        let disk = survey.disks.iter().find(|disk| disk.path() == Path::new(device));
        if disk.is_some_and(|disk| self.locator.location_of(disk.marks()).is_some()) {
            return Err(Status::not_found(format!("only a volume has the label {}", drive.label)));
        }

        let point = Path::new(MOUNT_POINT);
        self.host.create_directory(point).map_err(cannot(format_args!("create {MOUNT_POINT}")))?;
        let options = MountOptions::new(["ro", "nosuid", "nodev", "noexec"]);
        self.host
            .mount(Path::new(device), point, kind, &options)
            .map_err(cannot(format_args!("mount {device}")))?;
        let text = self.host.read_text(&point.join(drive.file), MAX_BYTES);
        self.host.unmount(point).map_err(cannot(format_args!("unmount {device}")))?;
        text.map_err(cannot(format_args!("read {} on {device}", drive.file)))
    }
}
