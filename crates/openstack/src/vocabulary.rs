//! Flavors and zones, which change seldom and whose failure must not fail an inventory.

use std::collections::HashMap;
use std::time::Duration;

use kubemoor_core::cloud::CloudError;
use kubemoor_core::keys::Topology;
use kubemoor_core::{Code, Finding, label};
use kubemoor_support::Cached;

use crate::api::OpenStackApi;
use crate::api::nova::{Flavor, NovaServer};

/// How many periods the lists are kept, and how many after a failure.
const PERIODS: u32 = 120;
const RETRY_PERIODS: u32 = 10;

#[derive(Default)]
pub(crate) struct Vocabulary {
    /// Whether the last refresh fully succeeded.
    refreshed: Option<Cached<bool>>,
    zones: Vec<String>,
    listed_types: Vec<String>,
    /// Label values that took a call to find, by the flavor ID or name that a server shows.
    resolved: HashMap<String, Option<String>>,
    /// After one failed call, no more are made for the other servers of this listing.
    failure: Option<CloudError>,
}

/// The flavor's name if that can be a label, else its ID.
pub(crate) fn value_of(name: Option<&str>, id: Option<&str>) -> Option<String> {
    let name = name.filter(|name| !name.is_empty() && label::is_valid_value(name));
    name.map(str::to_owned).or_else(|| label::to_value(id?))
}

impl Vocabulary {
    pub async fn refresh(&mut self, api: &OpenStackApi, period: Duration) {
        let is_whole = self.refreshed.as_ref().is_some_and(|refreshed| refreshed.value);
        if !Cached::is_due(self.refreshed.as_ref(), period * if is_whole { PERIODS } else { RETRY_PERIODS }) {
            return;
        }
        let (zones, flavors) = futures::join!(api.zones(), api.flavors());
        self.refreshed = Some(Cached::new(zones.is_ok() && flavors.is_ok()));
        if let Ok(zones) = zones {
            self.zones = zones.iter().filter_map(|zone| label::to_value(zone)).collect();
        }
        if let Ok(flavors) = flavors {
            self.listed_types = flavors
                .iter()
                .filter_map(|flavor| value_of(flavor.name.as_deref(), flavor.id.as_deref()))
                .collect();
        }
    }

    pub async fn instance_type(&mut self, api: &OpenStackApi, server: &NovaServer) -> Option<String> {
        let Flavor { id, name } = &server.flavor;
        if let Some(value) = value_of(name.as_deref(), None) {
            return Some(value);
        }
        let key = id.as_ref().or(name.as_ref())?;
        if !self.resolved.contains_key(key) && self.failure.is_none() {
            let value = match id {
                Some(id) => api.flavor_name(id).await.map(|name| value_of(name.as_deref(), Some(id))),
                None => api.flavor_id_of(&server.id).await.map(|id| value_of(None, id.as_deref())),
            };
            self.failure = value.map(|value| self.resolved.insert(key.clone(), value)).err();
        }
        self.resolved.get(key)?.clone()
    }

    pub fn take_gap(&mut self) -> Option<Finding> {
        let message = "a flavor cannot be read, so some Nodes get no instance type";
        Some(
            Finding::new(Code::InventoryIncomplete, message, "check Nova")
                .with("cause", self.failure.take()?.detail),
        )
    }

    pub fn values(&self) -> Vec<(Topology, String)> {
        let zones = self.zones.iter().map(|zone| (Topology::Zone, zone.clone()));
        let types = self.listed_types.iter().chain(self.resolved.values().flatten());
        zones.chain(types.map(|value| (Topology::InstanceType, value.clone()))).collect()
    }
}
