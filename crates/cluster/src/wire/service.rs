use std::collections::BTreeMap;

use jiff::Timestamp;
use kubemoor_core::cluster::{
    Family, Ingress, Protocol, Publisher, Service, ServicePort, ServiceRecord, ServiceSpec,
};
use kubemoor_core::keys;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::Wire;
use super::condition::{WireCondition, cloud_synced, message_of};
use super::managed::ManagedFields;
use crate::writer::FIELD_MANAGER;

/// A copy of the whole object, which nothing here reads.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WireService {
    metadata: WireServiceMeta,
    spec: WireServiceSpec,
    status: WireServiceStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireServiceMeta {
    namespace: String,
    name: String,
    uid: String,
    resource_version: String,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<IgnoredAny>,
    finalizers: Vec<String>,
    annotations: BTreeMap<String, String>,
    managed_fields: ManagedFields,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireServiceSpec {
    #[serde(rename = "type")]
    kind: String,
    load_balancer_class: Option<String>,
    ports: Vec<WireServicePort>,
    ip_families: Vec<Family>,
    #[serde(rename = "loadBalancerIP")]
    load_balancer_ip: String,
    load_balancer_source_ranges: Vec<String>,
    health_check_node_port: u16,
    session_affinity: String,
    selector: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireServicePort {
    name: String,
    protocol: Protocol,
    port: u16,
    node_port: u16,
    target_port: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireServiceStatus {
    load_balancer: BalancerStatus,
    conditions: Vec<WireCondition>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BalancerStatus {
    ingress: Vec<WireIngress>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireIngress {
    ip: String,
    ip_mode: String,
    hostname: String,
}

impl Wire for WireService {
    const KIND: &str = "Service";
    const PLURAL: &str = "services";
    type Model = Service;

    fn identity(&self) -> (String, &str) {
        (format!("{}/{}", self.metadata.namespace, self.metadata.name), &self.metadata.resource_version)
    }

    fn reduce(self) -> Service {
        let Self { mut metadata, spec, status } = self;
        metadata.annotations.remove(LAST_APPLIED);
        let has_finalizer = metadata.finalizers.iter().any(|finalizer| finalizer == keys::BALANCER_FINALIZER);
        let fields = &metadata.managed_fields;
        let has_own_finalizer =
            has_finalizer && fields.managers_of(keys::BALANCER_FINALIZER).eq([FIELD_MANAGER]);
        let publisher = fields.managers_of("f:ingress").next().map(publisher).unwrap_or_default();
        let lacks_ip_mode =
            status.load_balancer.ingress.iter().any(|wire| !wire.ip.is_empty() && wire.ip_mode.is_empty());
        let record = message_of(&status.conditions, keys::SERVICE_RECORD)
            .and_then(|text| ServiceRecord::parse(text, &metadata.uid));
        let ingress = status.load_balancer.ingress.into_iter().map(|wire| match wire.ip.parse() {
            Ok(ip) => Ingress::Ip { ip, is_proxy: wire.ip_mode == "Proxy" },
            Err(_) => Ingress::Hostname(wire.hostname),
        });
        Service {
            namespace: metadata.namespace,
            name: metadata.name,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            created: metadata.creation_timestamp.unwrap_or_default(),
            deleting: metadata.deletion_timestamp.is_some(),
            has_finalizer,
            has_own_finalizer,
            publisher,
            lacks_ip_mode,
            record,
            annotations: metadata.annotations,
            spec: spec.reduce(),
            ingress: ingress.collect(),
            condition: cloud_synced(status.conditions),
            rival: metadata.managed_fields.latest_rival(&["f:finalizers", "f:loadBalancer"]),
        }
    }
}

/// A field manager is named after its binary. The in-tree OpenStack provider ran in kube-controller-manager.
fn publisher(manager: &str) -> Publisher {
    let is_distributions = manager.starts_with("k3s") || manager.starts_with("rke2");
    if manager == FIELD_MANAGER || (manager.ends_with("controller-manager") && !is_distributions) {
        Publisher::CloudController
    } else {
        Publisher::Other(manager.to_owned())
    }
}

impl WireServiceSpec {
    fn reduce(self) -> ServiceSpec {
        let allocated = |port: u16| (port != 0).then_some(port);
        let target_port = |wire: &WireServicePort| match &wire.target_port {
            Value::String(name) => name.clone(),
            Value::Number(number) => number.to_string(),
            _ => wire.port.to_string(),
        };
        let target_ports = self.ports.iter().map(target_port).collect();
        let ports =
            self.ports.into_iter().map(|WireServicePort { name, protocol, port, node_port, .. }| {
                ServicePort { name, protocol, port, node_port: allocated(node_port) }
            });
        ServiceSpec {
            is_load_balancer: self.kind == "LoadBalancer",
            class: self.load_balancer_class,
            selector: self.selector,
            target_ports,
            ports: ports.collect(),
            families: self.ip_families,
            load_balancer_ip: Some(self.load_balancer_ip.trim().to_owned()).filter(|ip| !ip.is_empty()),
            source_ranges: self.load_balancer_source_ranges,
            health_check_node_port: allocated(self.health_check_node_port),
            has_client_ip_affinity: self.session_affinity == "ClientIP",
        }
    }
}
