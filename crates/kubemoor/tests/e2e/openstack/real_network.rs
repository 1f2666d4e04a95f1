//! Load balancers and routes against real Octavia and Neutron.

use std::time::Duration;

use anyhow::{Result, ensure};
use kubemoor_testbed::openstack::Project;
use kubemoor_testbed::{OpenStack, eventually};
use serde_json::{Value, json};

use super::*;

/// An amphora is a server, which has to be booted and plugged.
pub(super) const PROVISIONING: Duration = Duration::from_secs(300);
const ID: &str = "loadbalancer.openstack.org/load-balancer-id";

pub(super) struct Real {
    pub k8s: TestCluster,
    pub project: Project,
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or("none")
}

impl Real {
    pub async fn start(name: &str) -> Self {
        let (k8s, cloud) =
            (TestCluster::start(rbac::openstack_ccm()).await, OpenStack::shared().await.unwrap());
        Self { k8s, project: cloud.create_project(name).await.unwrap() }
    }

    /// With a period that leaves the real services time for their work.
    pub fn run(&self, extra: &str) -> Controller {
        let config = std::fs::read_to_string(self.project.cloud_conf()).unwrap() + extra;
        self.k8s
            .launch("openstack", &config)
            .arg("--cloud-sync-period=2s")
            .arg("--cluster-cidr=198.18.0.0/16")
            .start()
    }

    /// Returns the Node's address.
    pub async fn join(&self, name: &str) -> String {
        let server = self.project.server(name).create().await.unwrap();
        self.k8s.add(NodeBuilder::new(name).uninitialized().system_uuid(&server.id)).await;
        server.address.to_string()
    }

    /// Each listener of the only balancer, as `TCP 80 from none to a b, monitor HTTP`.
    pub async fn listeners(&self) -> Result<Vec<String>> {
        let (octavia, mut lines) = (self.project.octavia(), Vec::new());
        let monitors = octavia.list("healthmonitors").await?;
        for listener in octavia.list("listeners").await? {
            let pool = text(&listener["default_pool_id"]);
            let members = octavia.list(&format!("pools/{pool}/members")).await?;
            let mut names: Vec<_> = members.iter().map(|member| text(&member["name"])).collect();
            names.sort_unstable();
            let monitor =
                monitors.iter().find(|monitor| monitor["pools"][0]["id"] == pool).unwrap_or(&Value::Null);
            let (protocol, port, allowed) = (
                text(&listener["protocol"]),
                &listener["protocol_port"],
                text(&listener["allowed_cidrs"][0]),
            );
            lines.push(format!(
                "{protocol} {port} from {allowed} to {}, monitor {}",
                names.join(" "),
                text(&monitor["type"])
            ));
        }
        let balancers = octavia.list("loadbalancers").await?;
        ensure!(matches!(&balancers[..], [only] if only["provisioning_status"] == "ACTIVE"), "{balancers:?}");
        lines.sort();
        Ok(lines)
    }

    pub async fn sees(&self, look: impl AsyncFn(&Self) -> Result<Vec<String>>, expected: &[impl AsRef<str>]) {
        let expected: Vec<_> = expected.iter().map(AsRef::as_ref).collect();
        let check = async || {
            let seen = look(self).await;
            if !seen.as_ref().is_ok_and(|seen| *seen == expected) {
                // Asking at once again would take the processor from the services.
                tokio::time::sleep(Duration::from_secs(1)).await;
                anyhow::bail!("{seen:?}");
            }
            Ok(())
        };
        eventually(&format!("{expected:?}"), PROVISIONING, check).await;
    }

    async fn affinities_and_monitor_ports(&self) -> Result<Vec<String>> {
        let (octavia, mut values) = (self.project.octavia(), Vec::new());
        for pool in octavia.list("pools").await? {
            let members = octavia.list(&format!("pools/{}/members", text(&pool["id"]))).await?;
            let all =
                members.iter().map(|member| &member["monitor_port"]).chain([&pool["session_persistence"]]);
            values.extend(all.filter(|value| !value.is_null()).map(Value::to_string));
        }
        Ok(values)
    }

    async fn client_timeouts(&self) -> Result<Vec<String>> {
        let listeners = self.project.octavia().list("listeners").await?;
        let over_tcp = listeners.iter().filter(|listener| listener["protocol"] == "TCP");
        Ok(over_tcp.map(|listener| listener["timeout_client_data"].to_string()).collect())
    }

    pub async fn floating_ips(&self) -> Result<Vec<String>> {
        let all = self.project.neutron().list("floatingips").await?;
        Ok(all
            .iter()
            .map(|one| format!("{} {}", text(&one["floating_ip_address"]), one["port_id"].is_string()))
            .collect())
    }

    /// Each route, and then each pair with its port's address.
    async fn routes_and_pairs(&self) -> Result<Vec<String>> {
        let (neutron, mut lines) = (self.project.neutron(), Vec::new());
        for route in neutron.list("routers").await?[0]["routes"].as_array().into_iter().flatten() {
            lines.push(format!("route {} via {}", text(&route["destination"]), text(&route["nexthop"])));
        }
        for port in neutron.list("ports").await? {
            for pair in port["allowed_address_pairs"].as_array().into_iter().flatten() {
                lines.push(format!(
                    "pair {} on {}",
                    text(&pair["ip_address"]),
                    text(&port["fixed_ips"][0]["ip_address"])
                ));
            }
        }
        Ok(lines)
    }
}

async fn assert_at_rest(kubemoor: &Controller) {
    let writes = async || {
        let metrics = kubemoor.answers("/metrics", None, 200).await;
        let is_write = |line: &&str| {
            ["create_", "update_", "delete_", "_extraroutes"].iter().any(|word| line.contains(word))
        };
        let mut lines: Vec<_> = metrics.lines().filter(is_write).map(str::to_owned).collect();
        lines.sort();
        lines
    };
    // The last write shows in the cloud before its answer is counted.
    kubemoor.periods(1).await;
    let before = writes().await;
    kubemoor.periods(3).await;
    assert!(!before.is_empty());
    assert_eq!(writes().await, before);
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn a_real_balancer_is_made_updated_shared_repaired_and_deleted() {
    let real = Real::start("balancers").await;
    let (mut services, neutron, octavia) =
        (real.k8s.services(), real.project.neutron(), real.project.octavia());
    services.patience = PROVISIONING;
    tokio::join!(real.join("a"), real.join("b"));
    let kubemoor = real.run("[LoadBalancer]\nmanage-security-groups = true\n");
    let spec = json!({ "loadBalancerSourceRanges": ["198.51.100.0/24"], "externalTrafficPolicy": "Local", "sessionAffinity": "ClientIP" });
    services.add("web", json!({}), spec).await;
    real.sees(Real::listeners, &["TCP 80 from 198.51.100.0/24 to a b, monitor HTTP"]).await;
    let web = services.synced("web").await;
    let first = web.ingress[0].replace(" VIP", " true");
    real.sees(Real::floating_ips, &[&first]).await;

    let guest = json!({ "ports": [{ "port": 53, "protocol": "UDP" }] });
    services.add("guest", json!({ ID: web.annotations[ID] }), guest).await;
    let spec = json!({ "loadBalancerSourceRanges": null, "externalTrafficPolicy": "Cluster", "sessionAffinity": "None" });
    let annotations = json!({ "loadbalancer.openstack.org/timeout-client-data": "9000" });
    services.edit("web", json!({ "metadata": { "annotations": annotations }, "spec": spec })).await;
    let shared = ["TCP 80 from none to a b, monitor none", "UDP 53 from none to a b, monitor none"];
    real.sees(Real::listeners, &shared).await;
    assert_eq!(services.synced("guest").await.ingress, web.ingress);
    real.sees(Real::affinities_and_monitor_ports, &[""; 0]).await;
    real.sees(Real::client_timeouts, &["9000"]).await;
    // Octavia shows a change before it has carried it out, and is ACTIVE between two.
    real.sees(Real::listeners, &shared).await;
    assert_at_rest(&kubemoor).await;

    let pool = octavia.list("pools").await.unwrap().remove(0);
    let member = format!("pools/{}/members/{}", text(&pool["id"]), text(&pool["members"][0]["id"]));
    // The cache of members relies on this: a write to a member shows in its pool's `updated_at`.
    let times = async || {
        let (pools, balancers) =
            tokio::try_join!(octavia.list("pools"), octavia.list("loadbalancers")).unwrap();
        [pools.iter().find(|own| own["id"] == pool["id"]).unwrap(), &balancers[0]]
            .map(|own| own["updated_at"].clone())
    };
    let before = times().await;
    octavia.put(&member, json!({ "member": { "weight": 5 } })).await.unwrap();
    let after = times().await;
    assert!(before[0] != after[0] && before[1] != after[1], "{before:?} {after:?}");
    eventually("Octavia to take a change", PROVISIONING, async || octavia.delete(&member).await).await;
    let network = neutron.list("floatingips").await.unwrap()[0]["floating_network_id"].clone();
    let second = neutron
        .post("floatingips", json!({ "floatingip": { "floating_network_id": network } }))
        .await
        .unwrap();
    let second = text(&second["floatingip"]["floating_ip_address"]);
    services.edit("web", json!({ "spec": { "loadBalancerIP": second } })).await;
    real.sees(Real::floating_ips, &[format!("{second} true")]).await;
    real.sees(Real::listeners, &shared).await;
    services.until("guest", "the new address", |seen| seen.ingress == [format!("{second} VIP")]).await;

    services.begin_deleting("web").await;
    real.sees(Real::listeners, &shared[1..]).await;
    services.gone("web").await;
    services.delete("guest").await;
    assert_eq!(real.floating_ips().await.unwrap(), [format!("{second} false")]);
    assert!(octavia.list("loadbalancers").await.unwrap().is_empty());
    let groups = neutron.list("security-groups").await.unwrap();
    assert!(groups.iter().all(|group| group["name"] == "default"), "{groups:?}");
    let log = kubemoor.process.log();
    let refusals: Vec<_> = log.lines().filter(|line| line.contains("could not ")).collect();
    assert!(refusals.iter().all(|line| line.contains(" 409: ") || line.contains(" 412: ")), "{refusals:#?}");
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn real_routes_and_pairs_are_made_restored_and_removed() {
    let real = Real::start("routes").await;
    let (address, neutron) = (real.join("a").await, real.project.neutron());
    real.k8s
        .edit("a", json!({ "spec": { "podCIDR": "198.18.1.0/24", "podCIDRs": ["198.18.1.0/24"] } }))
        .await;
    real.join("keeper").await;
    let kubemoor = real.run("");
    let wanted = [format!("route 198.18.1.0/24 via {address}"), format!("pair 198.18.1.0/24 on {address}")];
    real.k8s.until("a", "its route", |seen| seen.network_unavailable == "False RouteCreated").await;
    assert_eq!(real.routes_and_pairs().await.unwrap(), wanted);
    assert_at_rest(&kubemoor).await;

    let port = neutron.list(&format!("ports?fixed_ips=ip_address={address}")).await.unwrap().remove(0);
    neutron
        .put(&format!("ports/{}", text(&port["id"])), json!({ "port": { "allowed_address_pairs": [] } }))
        .await
        .unwrap();
    let stale = json!({ "router": { "routes": [{ "destination": "198.18.9.0/24", "nexthop": if address == "192.0.2.254" { "192.0.2.253" } else { "192.0.2.254" } }] } });
    neutron.put(&format!("routers/{}", real.project.router), stale).await.unwrap();
    real.sees(Real::routes_and_pairs, &wanted).await;

    real.k8s.until("keeper", "the record", |seen| seen.annotations.contains_key("kubemoor.dev/routes")).await;
    real.k8s.nodes.delete("a", &Default::default()).await.unwrap();
    real.sees(Real::routes_and_pairs, &wanted[..0]).await;
}
