//! A disk's entry in a VM's config.

use std::collections::BTreeMap;
use std::fmt;

use super::{Handle, Parameters};

/// `PVC-ID` in hexadecimal. Two digits of the slot follow.
const WWN_PREFIX: &str = "0x5056432d4944";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Drive {
    /// `<storage>:<disk>`, or whatever else the VM has there.
    pub volume_id: String,
    options: BTreeMap<String, String>,
}

impl Drive {
    pub fn parse(text: &str) -> Self {
        let mut drive = Self::default();
        for part in text.split(',').map(str::trim).filter(|part| !part.is_empty()) {
            match part.split_once('=').unwrap_or(("file", part)) {
                ("file" | "volume", id) => id.trim().clone_into(&mut drive.volume_id),
                (key, value) => drive.set(key, value),
            }
        }
        drive
    }

    /// The entry that the Go driver would write, and the volume's serial.
    pub fn new(handle: &Handle, lun: u8, parameters: &Parameters, is_read_only: bool) -> Self {
        let mut drive = Self { volume_id: handle.volume_id(), options: BTreeMap::new() };
        drive.set("wwn", format!("{WWN_PREFIX}3{}3{}", lun / 10, lun % 10));
        drive.set("serial", handle.serial());
        drive.set("iothread", u8::from(parameters.iothread));
        drive.set("replicate", u8::from(parameters.replicate));
        let (ssd, cache, aio) = (parameters.ssd, parameters.cache.as_deref(), parameters.aio.as_deref());
        let optional = [
            ("cache", cache),
            ("aio", aio),
            ("ssd", ssd.then_some("1")),
            ("discard", ssd.then_some("on")),
            ("ro", is_read_only.then_some("1")),
        ];
        for (k, v) in optional.into_iter().filter_map(|(key, value)| Some((key, value?))) {
            drive.set(k, v);
        }
        drive.with_attributes(Some(parameters.backup), &parameters.limits)
    }

    /// Changes only what Proxmox applies to a running guest.
    #[must_use]
    pub fn with_attributes(mut self, backup: Option<bool>, limits: &BTreeMap<&str, u64>) -> Self {
        if let Some(backup) = backup {
            self.set("backup", u8::from(backup));
        }
        for (&option, &limit) in limits {
            match limit {
                0 => _ = self.options.remove(option),
                limit => self.set(option, limit),
            }
        }
        self
    }

    fn set(&mut self, key: &str, value: impl ToString) {
        self.options.insert(key.to_owned(), value.to_string());
    }

    pub fn option(&self, key: &str) -> Option<&str> {
        self.options.get(key).map(String::as_str)
    }

    pub fn is_read_only(&self) -> bool {
        matches!(self.option("ro"), Some("1" | "on" | "yes" | "true"))
    }

    /// Whether the guest could mistake another disk for this one after the VM's next start. A disk without a serial is
    /// identified only by its slot. A disk that is backed up can be restored as a copy with the same serial.
    pub fn can_be_impersonated(&self) -> bool {
        let has_serial = self.option("serial").is_some_and(Handle::is_a_serial);
        !has_serial || !matches!(self.option("backup"), Some("0" | "off" | "no" | "false"))
    }

    /// Whether this driver or the Go one wrote the entry.
    pub fn is_the_driver_s(&self) -> bool {
        self.option("wwn").is_some_and(|wwn| wwn.to_lowercase().starts_with(WWN_PREFIX))
    }

    pub fn size(&self) -> Option<u64> {
        let size = self.option("size")?;
        let unit = ['K', 'M', 'G', 'T'].iter().position(|&unit| size.ends_with(unit));
        let number: f64 = size.trim_end_matches(['K', 'M', 'G', 'T']).parse().ok()?;
        Some((number * unit.map_or(1.0, |at| (1u64 << (10 * (at + 1))) as f64)) as u64)
    }
}

impl fmt::Display for Drive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Without `file=`, Proxmox would read a path that contains `=` as an option.
        write!(f, "{}{}", if self.volume_id.contains('=') { "file=" } else { "" }, self.volume_id)?;
        self.options.iter().try_for_each(|(key, value)| write!(f, ",{key}={value}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_entry_has_the_go_driver_s_options_and_wwn() {
        let handle: Handle = "r/h/zfs/vm-9999-a".parse().unwrap();
        let context = [("ssd", "1"), ("diskIOPS", "400")].map(|(k, v)| (k.to_owned(), v.to_owned()));
        let drive = Drive::new(&handle, 10, &Parameters::of_volume(&context.into()), true);
        assert_eq!(
            drive.to_string().replace(&handle.serial(), "S"),
            "zfs:vm-9999-a,backup=0,discard=on,iops_rd=400,iops_wr=400,iothread=1,replicate=0,ro=1,serial=S,ssd=1,\
             wwn=0x5056432d49443130"
        );
        assert!(drive.is_the_driver_s() && drive.is_read_only());
        assert_eq!(Drive::parse(&drive.to_string()), drive);
    }

    #[test]
    fn the_volume_and_the_size_read_in_every_form() {
        for (text, size) in
            [("a:b,size=2G", 2 << 30), ("size=1.5G,file=a:b", 3 << 29), ("volume=a:b,size=512", 512)]
        {
            let drive = Drive::parse(text);
            assert_eq!((&*drive.volume_id, drive.size()), ("a:b", Some(size)));
        }
    }

    #[test]
    fn a_path_with_an_equals_sign_is_written_back_as_the_volume() {
        let text = "file=/dev/disk/by-id/a=b,size=2G";
        assert_eq!(Drive::parse(text).to_string(), text);
    }
}
