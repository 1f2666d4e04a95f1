//! The shapes of a server, by microversion, as an ordinary member of its project sees them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Call;
use crate::ids;
use crate::json::Object;
use crate::openstack::{Server, USER_ID};

/// An entry of `/servers`.
pub(super) fn summary(call: &Call, id: &str, server: &Server) -> Value {
    json!({"id": id, "name": server.name, "links": call.links("servers", id)})
}

/// An entry of `/servers/detail`.
pub(super) fn details(call: &Call, id: &str, server: &Server) -> Value {
    let created = format!("{:.0}", server.created);
    let (vm_state, power_state) = states(&server.status);
    let mut body = json!({
        "id": id,
        "name": server.name,
        "status": server.status,
        "tenant_id": server.project_id,
        "user_id": USER_ID,
        "hostId": ids::digest(&(&server.project_id, &server.zone, &server.host), 56),
        "metadata": server.metadata,
        "accessIPv4": server.access_ipv4,
        "accessIPv6": server.access_ipv6,
        "created": created,
        "updated": created,
        "config_drive": "",
        "key_name": null,
        "security_groups": [{"name": "default"}],
        "OS-DCF:diskConfig": "MANUAL",
        "OS-EXT-AZ:availability_zone": server.zone,
        "OS-EXT-STS:task_state": server.task_state,
        "OS-EXT-STS:vm_state": vm_state,
        "OS-EXT-STS:power_state": power_state,
        "OS-SRV-USG:launched_at": created.replace('Z', ".000000"),
        "OS-SRV-USG:terminated_at": null,
    });
    body["links"] = call.links("servers", id);
    body["addresses"] = addresses(server);
    body["flavor"] = flavor(call, server);
    body["image"] = image(call, server);
    body["os-extended-volumes:volumes_attached"] = volumes(call, id, server);

    let has_progress = ["ACTIVE", "BUILD", "REBUILD", "RESIZE", "VERIFY_RESIZE", "MIGRATING"];
    body.set_some("fault", server.fault.as_ref().map(|message| json!({"code": 500, "message": message})));
    body.set_some("progress", has_progress.contains(&server.status.as_str()).then_some(0));

    let since = |microversion| call.microversion >= microversion;
    body.set_some("locked", since(9).then_some(false));
    body.set_some("description", since(19).then_some(Value::Null));
    body.set_some("tags", since(26).then(|| server.tags.clone()));
    body.set_some("trusted_image_certificates", since(63).then_some(Value::Null));
    body.set_some("locked_reason", since(73).then_some(Value::Null));
    body.set_some("OS-EXT-SRV-ATTR:hostname", since(90).then(|| hostname(&server.name)));
    body.set_some("pinned_availability_zone", since(96).then_some(Value::Null));
    body.set_some("scheduler_hints", since(100).then(|| json!({})));
    body
}

/// The answer to `/servers/{id}`.
pub(super) fn shown(call: &Call, id: &str, server: &Server) -> Value {
    with_server_groups(call, details(call, id, server))
}

/// [`summary`] for a server in a down cell.
pub(super) fn summary_stub(call: &Call, id: &str, _: &Server) -> Value {
    json!({"id": id, "status": "UNKNOWN", "links": call.links("servers", id)})
}

/// [`details`] for a server in a down cell.
pub(super) fn details_stub(call: &Call, id: &str, server: &Server) -> Value {
    let mut body = summary_stub(call, id, server);
    body.merge(json!({"tenant_id": server.project_id, "created": format!("{:.0}", server.created)}));
    body
}

/// [`shown`] for a server in a down cell. Nova knows the zone only if one was asked for at creation.
pub(super) fn shown_stub(call: &Call, id: &str, server: &Server) -> Value {
    let mut body = details_stub(call, id, server);
    body.merge(json!({
        "user_id": USER_ID,
        "image": image(call, server),
        "flavor": flavor(call, server),
        "OS-EXT-AZ:availability_zone": "UNKNOWN",
        "OS-EXT-STS:power_state": 0,
    }));
    with_server_groups(call, body)
}

fn with_server_groups(call: &Call, mut body: Value) -> Value {
    body.set_some("server_groups", (call.microversion >= 71).then(|| json!([])));
    body
}

pub(super) fn states(status: &str) -> (&'static str, u8) {
    match status {
        "BUILD" => ("building", 0),
        "ERROR" => ("error", 0),
        "PAUSED" => ("paused", 3),
        "RESCUE" => ("rescued", 1),
        "SHELVED" => ("shelved", 4),
        "SHELVED_OFFLOADED" => ("shelved_offloaded", 4),
        "SHUTOFF" => ("stopped", 4),
        "SOFT_DELETED" => ("soft-delete", 4),
        "SUSPENDED" => ("suspended", 4),
        "VERIFY_RESIZE" => ("resized", 1),
        _ => ("active", 1),
    }
}

fn addresses(server: &Server) -> Value {
    let mut by_network: BTreeMap<&str, Vec<Value>> = BTreeMap::new();
    for address in &server.addresses {
        by_network.entry(&address.network).or_default().push(json!({
            "addr": address.ip,
            "version": if address.ip.contains(':') { 6 } else { 4 },
            "OS-EXT-IPS:type": if address.floating { "floating" } else { "fixed" },
            "OS-EXT-IPS-MAC:mac_addr": address.mac,
        }));
    }
    by_network.into_iter().collect()
}

/// From 2.47 the flavor is embedded, and loses its ID.
fn flavor(call: &Call, server: &Server) -> Value {
    let flavor = &server.flavor;
    if call.microversion < 47 {
        return json!({"id": flavor.id, "links": [call.bookmark("flavors", &flavor.id)]});
    }
    json!({
        "original_name": flavor.name,
        "vcpus": flavor.vcpus,
        "ram": flavor.ram_mib,
        "disk": flavor.disk_gib,
        "ephemeral": 0,
        "swap": 0,
        "extra_specs": {},
    })
}

fn image(call: &Call, server: &Server) -> Value {
    let Some(id) = &server.image_id else { return "".into() };
    let mut image = json!({"id": id, "links": [call.bookmark("images", id)]});
    image.set_some("properties", (call.microversion >= 98).then(|| json!({})));
    image
}

fn volumes(call: &Call, id: &str, server: &Server) -> Value {
    if server.image_id.is_some() {
        return json!([]);
    }
    let mut root = json!({"id": ids::uuid_of(&id)});
    root.set_some("delete_on_termination", (call.microversion >= 3).then_some(true));
    json!([root])
}

fn hostname(name: &str) -> String {
    name.to_lowercase().replace([' ', '_', '.'], "-")
}
