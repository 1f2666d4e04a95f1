//! `/extensions`, and the paths that exist only with one.

use serde_json::{Value, json};

use super::{Call, Error};
use crate::http::Reply;
use crate::json::wrap;
use crate::openstack::{NeutronSettings, Region};

/// A part of a route's template, and the extension that brings such routes.
const PATHS: [(&str, &str); 5] = [
    ("/routers", "router"),
    ("/floatingips", "router"),
    ("_extraroutes", "extraroute-atomic"),
    ("/security-group", "security-group"),
    ("/tags", "standard-attr-tag"),
];

pub(super) fn provide(settings: &NeutronSettings, template: &str) -> bool {
    PATHS.iter().all(|(part, extension)| !template.contains(part) || settings.has(extension))
}

pub(super) fn list(region: &mut Region, _: &Call) -> Result<Reply, Error> {
    let extensions: Value = region.neutron.extensions.iter().map(|alias| render(alias)).collect();
    Ok(Reply::json(200, wrap("extensions", extensions)))
}

pub(super) fn show(region: &mut Region, call: &Call) -> Result<Reply, Error> {
    let alias = call.path.get("alias");
    if !region.neutron.has(alias) {
        // A middleware answers this, outside of what gives Neutron's errors their form.
        let message = format!(
            "The resource could not be found.<br /><br />\nExtension with alias {alias} does not exist\n\n"
        );
        return Ok(Reply::json(
            404,
            json!({"message": message, "code": "404 Not Found", "title": "Not Found"}),
        ));
    }
    Ok(Reply::json(200, wrap("extension", render(alias))))
}

fn render(alias: &str) -> Value {
    json!({"alias": alias, "name": alias, "description": "", "updated": "2013-02-01T10:00:00-00:00", "links": []})
}
