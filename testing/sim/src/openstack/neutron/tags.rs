//! The tags of a resource, which have calls of their own.

use serde_json::json;

use super::list::{Resource, find};
use super::{Call, Error};
use crate::http::Reply;
use crate::openstack::input::{self, Kind};
use crate::openstack::{FloatingIp, Port, Region, SecurityGroup};

pub(super) trait Tagged: Resource {
    /// Changes the tags, and raises the revision.
    fn retag(region: &mut Region, id: &str, change: impl FnOnce(&mut Vec<String>));
}

impl Tagged for Port {
    fn retag(region: &mut Region, id: &str, change: impl FnOnce(&mut Vec<String>)) {
        region.ports.edit(id, |port| change(&mut port.tags));
    }
}

impl Tagged for FloatingIp {
    fn retag(region: &mut Region, id: &str, change: impl FnOnce(&mut Vec<String>)) {
        if let Some(floating) = region.floating_ips.get_mut(id) {
            change(&mut floating.tags);
            floating.revision += 1;
        }
    }
}

impl Tagged for SecurityGroup {
    fn retag(region: &mut Region, id: &str, change: impl FnOnce(&mut Vec<String>)) {
        if let Some(group) = region.security_groups.get_mut(id) {
            change(&mut group.tags);
            group.revision += 1;
        }
    }
}

pub(super) fn replace<R: Tagged>(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let id = call.path.get("id");
    find::<R>(region, call, id)?;
    let tags = input::parse(&call.request.body, "tags", Kind::List(&Kind::Text), 0)?;
    let reply = Reply::json(200, json!({"tags": tags}));
    R::retag(region, id, |old| *old = serde_json::from_value(tags).unwrap_or_default());
    Ok(reply)
}

pub(super) fn add<R: Tagged>(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    if !has_tag::<R>(region, call)? {
        R::retag(region, call.path.get("id"), |tags| tags.push(call.path.get("tag").into()));
    }
    Ok(Reply::empty(201))
}

pub(super) fn remove<R: Tagged>(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let tag = call.path.get("tag");
    if !has_tag::<R>(region, call)? {
        return Err(Error::not_found("Tag", tag));
    }
    R::retag(region, call.path.get("id"), |tags| tags.retain(|own| own != tag));
    Ok(Reply::empty(204))
}

fn has_tag<R: Tagged>(region: &Region, call: &Call) -> Result<bool, Error> {
    let id = call.path.get("id");
    let body = find::<R>(region, call, id)?.render(id, region);
    Ok(body["tags"].as_array().is_some_and(|tags| tags.iter().any(|tag| tag == call.path.get("tag"))))
}
