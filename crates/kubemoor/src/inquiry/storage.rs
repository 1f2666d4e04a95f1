//! Reads the volumes and their disks, and nothing else.

use std::sync::Arc;

use jiff::Timestamp;
use kubemoor_cluster::Cluster;
use kubemoor_core::Settings;
use kubemoor_core::cloud::Observer;
use kubemoor_doctor::{DoctorAccounts, DoctorInput, live};
use kubemoor_provider::{CloudAccount, KnownCloud};
use kubemoor_support::config::{Environment, Loaded};

use crate::clouds::{ConfiguredClouds, Setup};

/// Without a `setup`, no cloud is asked.
pub async fn read_storage(
    cluster: &Cluster,
    setup: Option<Setup>,
    environment: &Environment,
    clouds: &'static [KnownCloud],
    observer: &Arc<dyn Observer>,
) -> anyhow::Result<DoctorInput> {
    let mut accounts = DoctorAccounts::default();
    if let Some(setup) = setup {
        let load = |sources: &mut _| ConfiguredClouds::new(setup).accounts(sources, observer);
        accounts.controller =
            Loaded::read(environment, load).value?.into_iter().map(CloudAccount::read_only).collect();
        accounts.driver.clone_from(&accounts.controller);
    }
    let snapshot = live::storage_snapshot(cluster).await?;
    let settings = Settings {
        serve_balancers: false,
        manage_routes: false,
        node_lifecycle: false,
        ..Settings::default()
    };
    let mut input = DoctorInput::new(snapshot, settings, clouds, Timestamp::now());
    input.consult(&accounts, &|_| {}).await;
    Ok(input)
}
