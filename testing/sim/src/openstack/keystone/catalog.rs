//! The service catalog, in both versions' shapes.

use serde_json::{Value, json};

use crate::ids;
use crate::openstack::{Interface, OpenStack, Region};

/// A service's URL in a region, from the path that the region and interface share, and the project.
type Locate = fn(&OpenStack, &Region, &str, Option<&str>) -> Option<String>;

struct Service {
    kind: &'static str,
    name: &'static str,
    locate: Locate,
}

static SERVICES: [Service; 6] = [
    Service { kind: "identity", name: "keystone", locate: |cloud, _, _, _| Some(cloud.identity.url("/v3")) },
    Service { kind: "compute", name: "nova", locate: nova_url },
    Service { kind: "network", name: "neutron", locate: neutron_url },
    Service { kind: "load-balancer", name: "octavia", locate: octavia_url },
    Service { kind: "key-manager", name: "barbican", locate: barbican_url },
    Service {
        kind: "block-storage",
        name: "cinder",
        locate: |cloud, _, path, _| Some(format!("{}{path}/v3", cloud.identity.origins.cinder)),
    },
];

/// Keystone leaves out a URL that needs a project when the token has none.
fn nova_url(cloud: &OpenStack, region: &Region, path: &str, project_id: Option<&str>) -> Option<String> {
    let url = format!("{}{path}/v2.1", cloud.identity.origins.nova);
    if region.project_in_nova_url { Some(format!("{url}/{}", project_id?)) } else { Some(url) }
}

fn neutron_url(cloud: &OpenStack, region: &Region, path: &str, _: Option<&str>) -> Option<String> {
    let version = if region.version_in_neutron_url { "/v2.0" } else { "" };
    region.has_neutron.then(|| format!("{}{path}{version}", cloud.identity.origins.neutron))
}

fn octavia_url(cloud: &OpenStack, region: &Region, path: &str, _: Option<&str>) -> Option<String> {
    let suffix = &region.octavia.url_suffix;
    region.has_octavia.then(|| format!("{}{path}{suffix}", cloud.identity.origins.octavia))
}

fn barbican_url(cloud: &OpenStack, region: &Region, path: &str, _: Option<&str>) -> Option<String> {
    region.has_barbican.then(|| format!("{}{path}", cloud.identity.origins.barbican))
}

/// An optional service that no region has is not registered at all.
fn registered(cloud: &OpenStack) -> impl Iterator<Item = &'static Service> {
    SERVICES.iter().filter(|service| match service.name {
        "octavia" => cloud.regions.values().any(|region| region.has_octavia),
        "barbican" => cloud.regions.values().any(|region| region.has_barbican),
        _ => true,
    })
}

impl Service {
    fn urls(
        &self,
        cloud: &OpenStack,
        region: &Region,
        project_id: Option<&str>,
    ) -> Vec<(&'static str, String)> {
        let url = |interface: &Interface| {
            let path = format!("{}{}", region.path_prefix, interface.path_prefix());
            Some((interface.name(), (self.locate)(cloud, region, &path, project_id)?))
        };
        region.interfaces.iter().filter_map(url).collect()
    }
}

/// An endpoint for each region and interface.
pub(super) fn v3(cloud: &OpenStack, project_id: Option<&str>) -> Value {
    let entry = |service: &Service| {
        let mut endpoints = Vec::new();
        for (name, region) in &cloud.regions {
            for (interface, url) in service.urls(cloud, region, project_id) {
                let id = ids::digest(&(service.kind, name, interface), 32);
                endpoints.push(
                    json!({"id": id, "interface": interface, "region": name, "region_id": name, "url": url}),
                );
            }
        }
        json!({"id": ids::digest(&service.kind, 32), "type": service.kind, "name": service.name, "endpoints": endpoints})
    };
    registered(cloud).map(entry).collect()
}

/// An endpoint for each region, with `publicURL` and its like.
pub(super) fn v2(cloud: &OpenStack, project_id: &str) -> Value {
    let entry = |service: &Service| {
        let endpoint = |(name, region): (&String, &Region)| {
            let mut endpoint = json!({"id": ids::digest(&(service.kind, name), 32), "region": name});
            let urls = service.urls(cloud, region, Some(project_id));
            for (interface, url) in &urls {
                endpoint[format!("{interface}URL")] = url.as_str().into();
            }
            (!urls.is_empty()).then_some(endpoint)
        };
        let endpoints: Vec<Value> = cloud.regions.iter().filter_map(endpoint).collect();
        json!({"type": service.kind, "name": service.name, "endpoints": endpoints, "endpoints_links": []})
    };
    registered(cloud).map(entry).collect()
}
