//! Creating and deleting servers, and their types.

use serde_json::{Value, json};

use super::error::Error;
use super::input::is_domain;
use super::list::{self, Row};
use super::locations::Location;
use super::{Call, actions, labels, servers};
use crate::hetzner::action::Work;
use crate::hetzner::{Project, Resource, Server, new_id};
use crate::ids;
use crate::json::Object;

const TYPES: [&str; 4] = ["cx23", "cx33", "cax11", "cax31"];
const MAX_USER_DATA: usize = 32 << 10;

pub(super) fn list_types(_: &mut Project, call: &Call) -> Result<Value, Error> {
    let rows = (114..).zip(&TYPES).map(|(id, name)| Row::of_catalogue(id, name, name));
    let location = Location::named("fsn1").render();
    list::page(call, "server_types", rows, |_, name| {
        servers::server_type(&Server::new("").of_type(name), &location["id"])
    })
}

pub(super) fn create(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let input = call.input();
    let name =
        input.text("name", is_domain, "not a valid host name")?.ok_or_else(|| input.missing("name"))?;
    let (server_type, image): (String, String) = (input.require("server_type")?, input.require("image")?);
    input.ensure(TYPES.contains(&&*server_type), "server_type", "unknown server type")?;
    input.ensure(project.images.contains(&image), "image", "unknown image")?;
    let location = input.id_or_name("location")?.unwrap_or("fsn1".into());
    let location = Location::find(&location)
        .ok_or_else(|| input.invalid("location", "location not found"))?
        .name
        .to_owned();
    let user_data: String = input.get("user_data")?.unwrap_or_default();
    input.ensure(user_data.len() <= MAX_USER_DATA, "user_data", "Length must be between 0 and 32768.")?;
    if project.servers.values().any(|server| server.name == name) {
        return Err(Error::name_taken());
    }
    if call.account.sold_out_locations.contains(&location) {
        return Err(Error::new(412, "resource_unavailable", "server location disabled"));
    }
    if project.servers.len() >= project.server_quota {
        return Err(Error::limit_exceeded("project_limit"));
    }

    let mut server = Server::new(&name)
        .at(&location)
        .of_type(&server_type)
        .status("initializing")
        .ipv4(&ids::benchmark_ip());
    for network in input.get::<Vec<u64>>("networks")?.into_iter().flatten() {
        input.ensure(project.networks.contains_key(&network), "networks", "network not found")?;
        server = server.private_ip(network, &ids::benchmark_ip());
    }
    (server.labels, server.user_data) = (labels::read(&input)?.unwrap_or_default(), user_data);
    let id = new_id();
    let shown = servers::render(project, id, &server);
    project.servers.insert(id, server);
    let work = Work::new(move |project| {
        "running".clone_into(&mut project.servers.get_mut(&id).ok_or_else(actions::resource_gone)?.status);
        Ok(())
    });
    let work = work.on_failure(move |project, _| drop(project.servers.remove(&id)));
    let has_keys = input.get::<Vec<Value>>("ssh_keys")?.is_some_and(|keys| !keys.is_empty());
    let mut body = actions::start(project, "create_server", &[Resource::Server(id)], work);
    body.merge(json!({"server": shown, "next_actions": [], "root_password": (!has_keys).then_some("root-password-of-the-simulator")}));
    Ok(body)
}

pub(super) fn delete(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, server) = call.find("server", &project.servers)?;
    if server.is_protected {
        return Err(Error::new(423, "protected", "server is protected"));
    }
    actions::ensure_idle(project, Resource::Server(id))?;
    let work =
        Work::new(move |project| project.servers.remove(&id).map(drop).ok_or_else(actions::resource_gone));
    Ok(actions::start(project, "delete_server", &[Resource::Server(id)], work))
}
