//! `/flavors`.

use serde_json::{Value, json};

use super::{Call, paging};
use crate::json::{Object, wrap};
use crate::openstack::fault::Fault;
use crate::openstack::{Flavor, Region};

pub(super) fn list_details(region: &mut Region, call: &Call) -> Result<Value, Fault> {
    let marker = call.request.query.get("marker");
    if let Some(marker) = marker {
        find(region, call, marker).ok_or_else(|| paging::unknown_marker(marker))?;
    }
    // Even an administrator's list holds other projects' private flavors only on request.
    let shows_all = call.caller.is_admin
        && call.request.query.get("is_public").is_some_and(|v| v.eq_ignore_ascii_case("none"));
    let entries = region
        .flavors
        .values()
        .filter(|flavor| marker.is_none_or(|marker| flavor.id.as_str() > marker))
        .filter(|flavor| shows_all || is_offered(call, flavor))
        .map(|flavor| render(call, flavor));
    Ok(paging::page(call, "flavors", paging::size(region, call)?, entries))
}

/// A deleted flavor and another project's private one look the same.
pub(super) fn show(region: &mut Region, call: &Call) -> Result<Value, Fault> {
    let id = call.path.get("id");
    let flavor =
        find(region, call, id).ok_or_else(|| Fault::new(404, format!("Flavor {id} could not be found.")))?;
    Ok(wrap("flavor", render(call, flavor)))
}

fn find<'r>(region: &'r Region, call: &Call, id: &str) -> Option<&'r Flavor> {
    region.flavors.get(id).filter(|flavor| call.caller.is_admin || is_offered(call, flavor))
}

fn is_offered(call: &Call, flavor: &Flavor) -> bool {
    flavor.private_to.as_ref().is_none_or(|projects| projects.iter().any(|project| call.caller.owns(project)))
}

fn render(call: &Call, flavor: &Flavor) -> Value {
    let since = |microversion| call.microversion >= microversion;
    let mut body = json!({
        "id": flavor.id,
        "name": flavor.name,
        "vcpus": flavor.vcpus,
        "ram": flavor.ram_mib,
        "disk": flavor.disk_gib,
        "swap": if since(75) { json!(0) } else { json!("") },
        "OS-FLV-EXT-DATA:ephemeral": 0,
        "os-flavor-access:is_public": flavor.private_to.is_none(),
        "links": call.links("flavors", &flavor.id),
    });
    body.set_some("description", since(55).then_some(Value::Null));
    body.set_some("extra_specs", since(61).then(|| json!({})));
    if !since(102) {
        body.merge(json!({"OS-FLV-DISABLED:disabled": false, "rxtx_factor": 1.0}));
    }
    body
}
