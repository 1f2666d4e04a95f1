//! Creating and deleting servers.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::Call;
use crate::ids;
use crate::openstack::fault::Fault;
use crate::openstack::{Region, Server};

const MAX_USER_DATA: usize = 65_535;

/// The base microversion's relay to Glance.
pub(super) fn list_images(region: &mut Region, call: &Call) -> Result<Value, Fault> {
    let is_wanted = |name: &str| call.request.query.get("name").is_none_or(|wanted| wanted == name);
    let images = region.images.iter().filter(|(_, name)| is_wanted(name));
    let images = images.map(|(id, name)| json!({"id": id, "name": name, "links": call.links("images", id)}));
    Ok(json!({"images": images.collect::<Value>()}))
}

pub(super) fn create(region: &mut Region, call: &Call) -> Result<Value, Fault> {
    let (body, project) = (&call.body["server"], call.caller.project_id.unwrap_or_default());
    let text = |key: &str| body[key].as_str().unwrap_or_default();
    let user_data =
        STANDARD.decode(text("user_data")).ok().filter(|_| text("user_data").len() <= MAX_USER_DATA);
    let invalid = || format!("Invalid input for field/attribute user_data. Value: {}.", text("user_data"));
    let user_data = user_data.ok_or_else(|| Fault::new(400, invalid()))?;
    let flavor = region.flavors.get(text("flavorRef")).cloned();
    let flavor =
        flavor.ok_or_else(|| Fault::new(400, format!("Flavor {} could not be found.", text("flavorRef"))))?;
    let boot_volume = body["block_device_mapping_v2"][0]["uuid"].as_str();
    let image = boot_volume.unwrap_or(text("imageRef"));
    if !region.images.contains_key(image) {
        return Err(Fault::new(400, format!("Can not find requested image {image}")));
    }
    let (used, most) = (
        region.servers.values().filter(|server| server.project_id == project).count(),
        region.instance_quota,
    );
    if used >= most {
        return Err(Fault::new(
            403,
            format!("Quota exceeded for instances: Requested 1, but already used {used} of {most} instances"),
        ));
    }

    let mut server = Server::new(text("name")).project(project).flavor(flavor);
    server.zone = body["availability_zone"].as_str().unwrap_or("nova").into();
    server.metadata = serde_json::from_value(body["metadata"].clone()).unwrap_or_default();
    (server.image_id, server.user_data) = (boot_volume.is_none().then(|| image.into()), user_data);
    // The scheduler runs after the answer.
    let server = match region.scheduling_fault.clone() {
        Some(fault) => Server { fault: Some(fault), ..server.status("ERROR") },
        None => server.ip(&ids::benchmark_ip()),
    };
    let id = region.add_server(server);
    Ok(
        json!({"server": {"id": id, "links": call.links("servers", &id), "adminPass": "root-password-of-the-simulator"}}),
    )
}

pub(super) fn delete(region: &mut Region, call: &Call) -> Result<Value, Fault> {
    let (id, server) = call.server(region)?;
    if server.is_locked {
        return Err(Fault::new(409, format!("Instance {id} is locked")));
    }
    region.remove_server(id);
    Ok(Value::Null)
}
