//! Cinder's volumes as a CSI driver, under the Go driver's name.

mod attachment;
mod backend;
mod creation;
mod guest;
mod reservations;
mod snapshots;
mod survey;

use kubemoor_core::cloud::DiskAddress;
use kubemoor_core::{Code, Finding, Uuid};
use kubemoor_provider::DriverRules;
use kubemoor_provider::volumes::{DriverParts, DriverProcess, Refusal, Result, VolumeError};
use kubemoor_support::config::Sources;

pub(crate) use self::survey::ProjectVolumes;

pub(crate) const DRIVER: &str = "cinder.csi.openstack.org";
const ZONE_KEY: &str = "topology.cinder.csi.openstack.org/zone";
const CLUSTER_KEY: &str = "cinder.csi.openstack.org/cluster";
/// In the volume context of a clone or a restore, whose filesystem may be smaller than the volume.
const RESIZE_REQUIRED: &str = "cinder.csi.openstack.org/resizeRequired";
const DESCRIPTION: &str = "Created by OpenStack Cinder CSI driver";

pub(crate) const PARTS: DriverParts<Sources> = DriverParts {
    process: |_| DriverProcess::default(),
    backends: backend::CinderVolumes::read,
    locator: guest::GuestDisks::read,
};

pub(crate) const RULES: DriverRules = DriverRules {
    class: |_| None,
    address: |handle| match uuid(handle, "volume") {
        Ok(name) => Ok(DiskAddress { name, host: None }),
        Err(error) => Err(Finding::new(Code::VolumeHandleInvalid, error.cause, error.fix)),
    },
    storage_parameter: "type",
    finds_nodes_by_name: false,
    multi_attach: true,
    spans_zones: true,
    stage_secret_encrypts: false,
    shared_account_note: "another cluster has volumes in this project, so this one may be that cluster's",
    removal_lead: "run: ",
};

/// In lower case. An ID that is no UUID is `NotFound`, as the CSI spec asks.
fn uuid(id: &str, noun: &str) -> Result<String> {
    Uuid::parse(id).map(|uuid| uuid.to_string()).ok_or_else(|| {
        let fix = format!("use the ID that `openstack {noun} list` shows");
        VolumeError::new(Refusal::NotFound, format!("{id:?} is not the UUID of a {noun}"), fix)
    })
}
