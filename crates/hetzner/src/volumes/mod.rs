//! Hetzner's volumes as a CSI driver, under the Go driver's name.

mod attachment;
mod backend;
mod config;
mod creation;
mod guest;
mod parameters;
mod survey;

use kubemoor_core::cloud::DiskAddress;
use kubemoor_core::{Code, Finding};
use kubemoor_provider::DriverRules;
use kubemoor_provider::volumes::{DriverParts, Refusal, Result, VolumeContext, VolumeError};
use kubemoor_support::config::Sources;

pub(crate) use self::survey::ProjectVolumes;
use crate::PROVIDED_BY_LABEL;

pub(crate) const DRIVER: &str = "csi.hetzner.cloud";
const LOCATION_KEY: &str = "csi.hetzner.cloud/location";
const VOLUMES_PER_SERVER: u8 = 16;
/// Followed by the volume's ID, it names the disk's link in `/dev/disk/by-id`, and its LUKS mapping.
const DEVICE_PREFIX: &str = "scsi-0HC_Volume_";

pub(crate) const PARTS: DriverParts<Sources> = DriverParts {
    process: config::process,
    backends: backend::HetznerVolumes::read,
    locator: guest::GuestDisks::read,
};

pub(crate) const RULES: DriverRules = DriverRules {
    class: |parameters| {
        let error = parameters::ClassParameters::read(parameters).err()?;
        Some(Finding::new(Code::StorageClassInvalid, error.cause, error.fix))
    },
    address: |handle| match volume_id(handle) {
        Ok(id) => Ok(DiskAddress { name: id.to_string(), host: None }),
        Err(error) => Err(Finding::new(Code::VolumeHandleInvalid, error.cause, error.fix)),
    },
    storage_parameter: "",
    finds_nodes_by_name: false,
    multi_attach: false,
    spans_zones: true,
    stage_secret_encrypts: false,
    shared_account_note: "another cluster has volumes in this project, and no label says which cluster made this one",
    removal_lead: "run: ",
};

/// A handle that is no number is `NotFound`, as the CSI spec asks.
fn volume_id(handle: &str) -> Result<u64> {
    handle.parse().map_err(|_| {
        let fix = "make the PersistentVolume anew with the volume's ID, which `hcloud volume list` shows";
        VolumeError::new(Refusal::NotFound, format!("the volume handle {handle:?} is no number"), fix)
    })
}

fn topology(location: &str, says_provided_by: bool) -> VolumeContext {
    let provided_by = says_provided_by.then_some((PROVIDED_BY_LABEL, "cloud"));
    let segments = [(LOCATION_KEY, location)].into_iter().chain(provided_by);
    segments.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}
