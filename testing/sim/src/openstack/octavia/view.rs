//! How Octavia shows each kind of object.

use serde_json::{Value, json};

use super::list::{Collection, Object};
use crate::json::Object as _;
use crate::openstack::{Listener, LoadBalancer, Member, Meta, Monitor, Pool, Region, Vip};

/// Attributes that older versions do not show, and the versions that brought them.
const SINCE: [(&str, u32); 20] = [
    ("timeout_client_data", 1),
    ("timeout_member_connect", 1),
    ("timeout_member_data", 1),
    ("timeout_tcp_inspect", 1),
    ("backup", 1),
    ("tags", 5),
    ("flavor_id", 6),
    ("http_version", 10),
    ("allowed_cidrs", 12),
    ("availability_zone", 14),
    ("tls_ciphers", 15),
    ("tls_versions", 17),
    ("alpn_protocols", 20),
    ("additional_vips", 26),
    ("hsts_max_age", 27),
    ("hsts_include_subdomains", 27),
    ("hsts_preload", 27),
    ("vip_vnic_type", 28),
    ("vip_sg_ids", 29),
    ("vnic_type", 30),
];

/// The port of an additional address came with a bug fix, which the releases up to 2.28 first lacked.
const ADDITIONAL_PORTS_SINCE: u32 = 29;

pub(super) const BALANCERS: Collection = Collection {
    name: "Load Balancer",
    member: "loadbalancer",
    filters: &[
        "description",
        "provider",
        "flavor_id",
        "availability_zone",
        "vip_address",
        "vip_port_id",
        "vip_subnet_id",
        "vip_network_id",
    ],
    objects: |balancer| vec![Object::Balancer(balancer)],
};

pub(super) const LISTENERS: Collection = Collection {
    name: "Listener",
    member: "listener",
    filters: &[
        "description",
        "loadbalancer_id",
        "load_balancer_id",
        "protocol",
        "protocol_port",
        "default_pool_id",
        "connection_limit",
    ],
    objects: |balancer| balancer.listeners.iter().map(Object::Listener).collect(),
};

pub(super) const POOLS: Collection = Collection {
    name: "Pool",
    member: "pool",
    filters: &["description", "loadbalancer_id", "load_balancer_id", "protocol", "lb_algorithm"],
    objects: |balancer| balancer.pools.iter().map(Object::Pool).collect(),
};

pub(super) const MEMBERS: Collection = Collection {
    name: "Member",
    member: "member",
    filters: &[
        "address",
        "protocol_port",
        "subnet_id",
        "weight",
        "backup",
        "monitor_address",
        "monitor_port",
    ],
    objects: |balancer| {
        let pools = balancer.pools.iter();
        pools.flat_map(|pool| pool.members.iter().map(move |member| Object::Member(pool, member))).collect()
    },
};

pub(super) const MONITORS: Collection = Collection {
    name: "Health Monitor",
    member: "healthmonitor",
    filters: &[
        "pool_id",
        "type",
        "delay",
        "timeout",
        "max_retries",
        "max_retries_down",
        "http_method",
        "url_path",
        "expected_codes",
    ],
    objects: |balancer| {
        balancer.pools.iter().filter_map(|pool| Some(Object::Monitor(pool, pool.monitor.as_ref()?))).collect()
    },
};

pub(super) fn render(region: &Region, owner: &LoadBalancer, object: Object) -> Value {
    let meta = object.meta();
    let time = |time: jiff::Timestamp| time.strftime("%Y-%m-%dT%H:%M:%S").to_string();
    let mut body = status(region, object);
    body.merge(json!({
        "project_id": owner.project_id,
        "tenant_id": owner.project_id,
        "admin_state_up": meta.enabled,
        "tags": meta.tags,
        "created_at": time(meta.created),
        "updated_at": meta.updated.map(time),
    }));
    body.merge(match object {
        Object::Balancer(own) => balancer(region, own),
        Object::Listener(own) => listener(owner, own),
        Object::Pool(own) => pool(owner, own),
        Object::Member(_, own) => member(own),
        Object::Monitor(pool, own) => monitor(pool, own),
    });
    if let Some(members) = body.as_object_mut() {
        for (key, _) in SINCE.iter().filter(|(_, since)| *since > region.octavia.max_version) {
            members.remove(*key);
        }
    }
    body
}

/// Only the answer to a creation has a balancer's children in full.
pub(super) fn full_balancer(region: &Region, owner: &LoadBalancer) -> Value {
    let render = |object| render(region, owner, object);
    let mut body = render(Object::Balancer(owner));
    body["listeners"] = owner.listeners.iter().map(Object::Listener).map(render).collect();
    let pools = owner.pools.iter().map(|pool| {
        let mut body = render(Object::Pool(pool));
        body["members"] = pool.members.iter().map(|member| render(Object::Member(pool, member))).collect();
        body.set_some(
            "healthmonitor",
            pool.monitor.as_ref().map(|monitor| render(Object::Monitor(pool, monitor))),
        );
        body
    });
    body["pools"] = pools.collect();
    body
}

/// A pool that no listener uses is not in the tree.
pub(super) fn status_tree(region: &Region, owner: &LoadBalancer) -> Value {
    let pool = |pool: &Pool| {
        let mut body = status(region, Object::Pool(pool));
        body["members"] =
            pool.members.iter().map(|member| status(region, Object::Member(pool, member))).collect();
        body.set_some(
            "health_monitor",
            pool.monitor.as_ref().map(|monitor| status(region, Object::Monitor(pool, monitor))),
        );
        body
    };
    let listener = |listener: &Listener| {
        let mut body = status(region, Object::Listener(listener));
        body["pools"] = owner.default_pool(listener).into_iter().map(pool).collect();
        body
    };
    let mut body = status(region, Object::Balancer(owner));
    body["listeners"] = owner.listeners.iter().map(listener).collect();
    json!({"statuses": {"loadbalancer": body}})
}

fn status(region: &Region, object: Object) -> Value {
    let meta = object.meta();
    let mut body = json!({
        "id": meta.id,
        "name": meta.name,
        "provisioning_status": meta.provisioning_status,
        "operating_status": meta.operating_status,
    });
    match object {
        Object::Member(_, member) => {
            body.merge(json!({"address": member.address, "protocol_port": member.port}));
            body.set_some("operating_status", region.octavia.member_health.get(&member.address).cloned());
        }
        Object::Monitor(_, monitor) => body["type"] = monitor.kind.as_str().into(),
        _ => {}
    }
    body
}

fn references<'m>(objects: impl IntoIterator<Item = &'m Meta>) -> Value {
    objects.into_iter().map(|meta| json!({"id": meta.id})).collect()
}

fn balancer(region: &Region, balancer: &LoadBalancer) -> Value {
    let additional = |vip: &Vip| {
        let mut entry = json!({"subnet_id": vip.subnet_id, "ip_address": vip.address});
        if region.octavia.max_version >= ADDITIONAL_PORTS_SINCE {
            entry["port_id"] = vip.port_id.as_str().into();
        }
        entry
    };
    json!({
        "description": balancer.meta.description,
        "provider": balancer.provider,
        "flavor_id": balancer.flavor_id,
        "availability_zone": balancer.zone,
        "vip_address": balancer.vip.address,
        "vip_port_id": balancer.vip.port_id,
        "vip_subnet_id": balancer.vip.subnet_id,
        "vip_network_id": region.subnets.get(&balancer.vip.subnet_id).map(|subnet| &subnet.network_id),
        "vip_qos_policy_id": null,
        "vip_sg_ids": [],
        "vip_vnic_type": "normal",
        "additional_vips": Value::from_iter(balancer.additional_vips.iter().map(additional)),
        "listeners": references(balancer.listeners.iter().map(|listener| &listener.meta)),
        "pools": references(balancer.pools.iter().map(|pool| &pool.meta)),
    })
}

fn listener(owner: &LoadBalancer, listener: &Listener) -> Value {
    json!({
        "description": listener.meta.description,
        "loadbalancers": references([&owner.meta]),
        "protocol": listener.protocol,
        "protocol_port": listener.port,
        "default_pool_id": owner.default_pool(listener).map(|pool| &pool.meta.id),
        "connection_limit": listener.connection_limit,
        "allowed_cidrs": Some(&listener.allowed_cidrs).filter(|cidrs| !cidrs.is_empty()),
        "insert_headers": listener.insert_headers,
        "default_tls_container_ref": listener.default_tls_container_ref,
        "sni_container_refs": listener.sni_container_refs,
        "timeout_client_data": listener.timeout_client_data,
        "timeout_member_connect": listener.timeout_member_connect,
        "timeout_member_data": listener.timeout_member_data,
        "timeout_tcp_inspect": listener.timeout_tcp_inspect,
        "l7policies": [],
        "client_authentication": "NONE",
        "client_ca_tls_container_ref": null,
        "client_crl_container_ref": null,
        "tls_ciphers": null,
        "tls_versions": null,
        "alpn_protocols": null,
        "hsts_max_age": null,
        "hsts_include_subdomains": false,
        "hsts_preload": false,
    })
}

fn pool(owner: &LoadBalancer, pool: &Pool) -> Value {
    let persistence = |kind: &String| json!({"type": kind, "cookie_name": null, "persistence_timeout": null, "persistence_granularity": null});
    json!({
        "description": pool.meta.description,
        "loadbalancers": references([&owner.meta]),
        "listeners": references(owner.listeners_of(pool).map(|listener| &listener.meta)),
        "protocol": pool.protocol,
        "lb_algorithm": pool.algorithm,
        "session_persistence": pool.persistence.as_ref().map(persistence),
        "members": references(pool.members.iter().map(|member| &member.meta)),
        "healthmonitor_id": pool.monitor.as_ref().map(|monitor| &monitor.meta.id),
        "tls_enabled": false,
        "tls_container_ref": null,
        "ca_tls_container_ref": null,
        "crl_container_ref": null,
        "tls_ciphers": null,
        "tls_versions": null,
        "alpn_protocols": null,
    })
}

fn member(member: &Member) -> Value {
    json!({
        "subnet_id": member.subnet_id,
        "weight": member.weight,
        "backup": member.backup,
        "monitor_address": member.monitor_address,
        "monitor_port": member.monitor_port,
        "vnic_type": "normal",
    })
}

fn monitor(pool: &Pool, monitor: &Monitor) -> Value {
    json!({
        "pools": references([&pool.meta]),
        "delay": monitor.delay,
        "timeout": monitor.timeout,
        "max_retries": monitor.max_retries,
        "max_retries_down": monitor.max_retries_down,
        "http_method": monitor.http_method,
        "url_path": monitor.url_path,
        "expected_codes": monitor.expected_codes,
        "http_version": monitor.http_version,
        "domain_name": null,
    })
}
