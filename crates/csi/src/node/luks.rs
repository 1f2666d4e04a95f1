//! Encryption, laid out and named as each Go driver does it.

use std::ops::Range;
use std::sync::PoisonError;
use std::time::Duration;

use kubemoor_provider::volumes::LuksLayout;
use secrecy::SecretString;
use tonic::{Code, Result, Status};

use super::host::HostProgram;
use super::machine::{Machine, SHORT, settle};
use super::request::PASSPHRASE;
use super::survey::{GuestDisk, Mapping, NodeDevices};

const SUFFIX: &str = "-encrypted";
/// The timeout for deriving a LUKS key. That takes two seconds on the machine that formatted the disk, but can take far
/// longer on a slower one.
const DERIVATION: Duration = Duration::from_secs(600);
const WRONG_PASSPHRASE: i32 = 2;

impl Machine {
    pub fn mapping_of<'a>(&self, survey: &'a NodeDevices, disk: &GuestDisk) -> Option<&'a Mapping> {
        survey
            .mappings
            .iter()
            .find(|mapping| self.is_ours(mapping) && mapping.disk.as_ref() == Some(&disk.name))
    }

    pub fn is_ours(&self, mapping: &Mapping) -> bool {
        match self.rules.luks {
            LuksLayout::Luks2 => {
                ["sd", "vd"].iter().any(|kind| mapping.name.starts_with(kind))
                    && mapping.name.ends_with(SUFFIX)
            }
            LuksLayout::Luks1 { prefix } => mapping.name.starts_with(prefix),
        }
    }

    /// The mapping that is named after the volume with this serial, whichever disk it lies on.
    pub fn mapping_named_after<'a>(&self, survey: &'a NodeDevices, serial: &str) -> Option<&'a Mapping> {
        let LuksLayout::Luks1 { prefix } = self.rules.luks else { return None };
        survey.mappings.iter().find(|mapping| mapping.name.strip_prefix(prefix) == Some(serial))
    }

    pub fn encrypt(&self, disk: &GuestDisk, passphrase: &SecretString) -> Result<()> {
        let kind = if self.rules.luks == LuksLayout::Luks2 { "--type=luks2" } else { "--type=luks1" };
        let format = HostProgram::new("cryptsetup", DERIVATION).args(["luksFormat", "--batch-mode", kind]);
        self.with_key(
            format.args(["--cipher=aes-xts-plain64", "--key-size=512"]).arg(disk.path()),
            passphrase,
        )
    }

    pub fn open(&self, disk: &GuestDisk, passphrase: &SecretString) -> Result<Mapping> {
        let (name, discards) = match self.rules.luks {
            LuksLayout::Luks2 => (format!("{}{SUFFIX}", disk.name), None),
            LuksLayout::Luks1 { prefix } => (
                format!("{prefix}{}", disk.serial.as_deref().unwrap_or(&disk.name)),
                Some("--allow-discards"),
            ),
        };
        let open = HostProgram::new("cryptsetup", DERIVATION).arg("open").args(discards);
        let open = open.args(disk.is_read_only.then_some("--readonly"));
        self.with_key(open.arg(disk.path()).arg(name), passphrase)?;
        let mapping = self.mapping_of(&self.survey()?, disk).cloned();
        mapping.ok_or_else(|| Status::internal(format!("cryptsetup made no mapping of /dev/{}", disk.name)))
    }

    /// Closes the mapping, with retries, because udev briefly keeps a device busy after its last user lets go.
    pub fn close(&self, mapping: &Mapping) -> Result<()> {
        settle(Code::Internal, || self.try_close(mapping))
    }

    pub fn try_close(&self, mapping: &Mapping) -> Result<()> {
        self.execute(&HostProgram::new("cryptsetup", SHORT).args(["close", &mapping.name])).map(drop)
    }

    /// The part of the disk that follows the header.
    pub fn payload(&self, disk: &GuestDisk, mapping: &Mapping) -> Result<Range<u64>> {
        let status = self.execute(&HostProgram::new("cryptsetup", SHORT).args(["status", &mapping.name]))?;
        let offset = offset(&status.out).filter(|offset| *offset < disk.size);
        Ok(offset.ok_or_else(|| Status::internal("`cryptsetup status` names no offset"))?..disk.size)
    }

    /// LUKS2 needs the passphrase, and only if the disk has grown since it was opened.
    pub fn grow_mapping(
        &self,
        disk: &GuestDisk,
        mapping: &Mapping,
        passphrase: Option<&SecretString>,
    ) -> Result<()> {
        if self.payload(disk, mapping)?.start + mapping.size >= disk.size {
            return Ok(());
        }
        let resize = HostProgram::new("cryptsetup", DERIVATION).args(["resize", &mapping.name]);
        if passphrase.is_none() && self.rules.luks != LuksLayout::Luks2 {
            return self.execute(&resize).map(drop);
        }
        let passphrase = passphrase.ok_or_else(|| {
            Status::invalid_argument(
                "the volume is encrypted, and no passphrase came; restart its pod, and set \
                 csi.storage.k8s.io/node-expand-secret-name and -namespace in the StorageClass",
            )
        })?;
        self.with_key(resize, passphrase)
    }

    fn with_key(&self, program: HostProgram<'_>, passphrase: &SecretString) -> Result<()> {
        let _turn = self.key_derivation.lock().unwrap_or_else(PoisonError::into_inner);
        let output = self.run(&program.arg("--key-file=-").reading(passphrase))?;
        match output.code {
            0 => Ok(()),
            WRONG_PASSPHRASE => {
                let newline =
                    if self.rules.luks == LuksLayout::Luks2 { ", where a final newline counts" } else { "" };
                Err(Status::invalid_argument(format!(
                    "the passphrase does not open the disk; restore {PASSPHRASE} in the Secret{newline}"
                )))
            }
            _ => Err(Status::internal(format!("cryptsetup gave {}", output.complaint()))),
        }
    }
}

/// In bytes, from a line such as `offset:  32768 sectors`.
fn offset(status: &str) -> Option<u64> {
    let line = status.lines().find_map(|line| line.trim().strip_prefix("offset:"))?;
    line.split_whitespace().next()?.parse::<u64>().ok()?.checked_mul(512)
}
