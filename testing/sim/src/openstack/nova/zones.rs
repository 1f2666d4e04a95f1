//! `/os-availability-zone`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Call;
use super::fault::Fault;
use crate::openstack::Region;

pub(super) fn list(region: &mut Region, _: &Call) -> Result<Value, Fault> {
    let names: BTreeSet<_> =
        region.servers.values().map(|server| &server.zone).chain(&region.zones).collect();
    let zones = names
        .into_iter()
        .map(|name| json!({"zoneName": name, "zoneState": {"available": true}, "hosts": null}));
    Ok(json!({"availabilityZoneInfo": zones.collect::<Value>()}))
}
