//! Version documents and the choice of a microversion.

use serde_json::{Value, json};

use crate::http::{Reply, Request, Route};
use crate::openstack::Region;
use crate::openstack::fault::Fault;

const LEGACY_HEADER: &str = "x-openstack-nova-api-version";
const STANDARD_HEADER: &str = "openstack-api-version";
/// A Nova that ends before this microversion has never heard of the standard header.
const STANDARD_HEADER_SINCE: u32 = 27;

/// Takes the URL before `/v2.1`.
type Handler = fn(&Region, &str) -> Reply;

/// These need no token.
pub(super) static ROUTES: &[Route<Handler>] = &[Route::get("/", list), Route::get("/v2.1", show)];

fn list(region: &Region, root: &str) -> Reply {
    let legacy = json!({
        "id": "v2.0",
        "status": "DEPRECATED",
        "version": "",
        "min_version": "",
        "updated": "2025-07-04T12:00:00Z",
        "links": [{"rel": "self", "href": format!("{root}/v2/")}],
    });
    Reply::json(200, json!({"versions": [legacy, current(region, root)]}))
}

fn show(region: &Region, root: &str) -> Reply {
    let mut version = current(region, root);
    let manual = json!({"rel": "describedby", "type": "text/html", "href": format!("{root}/docs")});
    version["links"] = json!([version["links"][0], manual]);
    version["media-types"] =
        json!([{"base": "application/json", "type": "application/vnd.openstack.compute+json;version=2.1"}]);
    announce(Reply::json(200, json!({"version": version})), region, 1)
}

fn current(region: &Region, root: &str) -> Value {
    json!({
        "id": "v2.1",
        "status": "CURRENT",
        "version": format!("2.{}", region.max_microversion),
        "min_version": "2.1",
        "updated": "2013-07-23T11:33:21Z",
        "links": [{"rel": "self", "href": format!("{root}/v2.1/")}],
    })
}

/// The minor part of the microversion to answer in.
pub(super) fn negotiate(region: &Region, request: &Request) -> Result<u32, Fault> {
    let max = region.max_microversion;
    let standard = request.header(STANDARD_HEADER).filter(|_| max >= STANDARD_HEADER_SINCE);
    let standard =
        standard.and_then(|list| list.split(',').find_map(|entry| entry.trim().strip_prefix("compute ")));
    let asked = match standard.or(request.header(LEGACY_HEADER)).map(str::trim) {
        None => return Ok(1),
        Some("latest") => return Ok(max),
        Some(asked) => asked,
    };
    let parsed =
        asked.split_once('.').and_then(|(major, minor)| major.parse::<u32>().ok().zip(minor.parse().ok()));
    match parsed {
        Some((2, minor)) if (1..=max).contains(&minor) => Ok(minor),
        Some(_) => Err(Fault::new(
            406,
            format!("Version {asked} is not supported by the API. Minimum is 2.1 and maximum is 2.{max}."),
        )),
        None => Err(Fault::new(400, format!("API Version String {asked} is of invalid format."))),
    }
}

/// Names the microversion of an answer in its headers.
pub(super) fn announce(reply: Reply, region: &Region, microversion: u32) -> Reply {
    let reply = reply.header(LEGACY_HEADER, format!("2.{microversion}"));
    if region.max_microversion >= STANDARD_HEADER_SINCE {
        reply.header(STANDARD_HEADER, format!("compute 2.{microversion}"))
    } else {
        reply
    }
}
