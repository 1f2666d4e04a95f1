//! Operators' accidents, against real Keystone, Nova, Neutron and Octavia.

use kubemoor_testbed::OpenStack;
use kubemoor_testbed::fixtures::Ready;
use serde_json::json;

use super::real_network::{PROVISIONING, Real, text};

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn a_real_balancer_outlasts_a_takeover_a_new_identity_a_slip_another_project_and_a_drill() {
    let real = Real::start("accidents").await;
    let (mut services, neutron, octavia) =
        (real.k8s.services(), real.project.neutron(), real.project.octavia());
    services.patience = PROVISIONING;
    real.join("a").await;
    let kubemoor = real.run("");
    services.add("web", json!({}), json!({})).await;
    let ingress = services.synced("web").await.ingress;
    let only_a = ["TCP 80 from none to a, monitor none"];
    real.sees(Real::listeners, &only_a).await;
    let mark = format!("kubemoor.dev/cluster={}", services.get("kubernetes").await.uid);
    let descriptions = async |real: &Real| {
        let all = real.project.neutron().list("floatingips").await?;
        let attached = all.iter().filter(|one| one["port_id"].is_string());
        Ok(attached.map(|one| text(&one["description"]).to_owned()).collect())
    };
    let description =
        [format!("Floating IP for Kubernetes external service default/web ({mark}) from cluster kubernetes")];
    real.sees(descriptions, &description).await;
    drop(kubemoor);

    // The description is of the first format, and the Service has settings that its controller has ignored.
    let floating = neutron.list("floatingips").await.unwrap().remove(0);
    let first =
        format!("Floating IP for Kubernetes external service default/web from cluster kubernetes ({mark})");
    let path = format!("floatingips/{}", text(&floating["id"]));
    neutron.put(&path, json!({ "floatingip": { "description": first } })).await.unwrap();
    let wanted = json!({ "floatingip": { "floating_network_id": floating["floating_network_id"] } });
    let wanted =
        neutron.post("floatingips", wanted).await.unwrap()["floatingip"]["floating_ip_address"].clone();
    services
        .edit("web", json!({ "spec": { "externalTrafficPolicy": "Local", "loadBalancerIP": wanted } }))
        .await;
    services.forget_conditions("web").await;
    services.recreate_api_service().await;
    let kubemoor = real.run("");
    assert_eq!(
        services.finding("web", "SettingKept", &["no health monitor", "the floating IP"]).await.ingress,
        ingress
    );
    real.sees(descriptions, &description).await;
    real.sees(Real::listeners, &only_a).await;

    services.annotate("web", json!({ "loadbalancer.openstack.org/connection-limit": "many" })).await;
    services.finding("web", "AnnotationInvalid", &["connection-limit"]).await;
    real.join("b").await;
    let both = ["TCP 80 from none to a b, monitor none"];
    real.sees(Real::listeners, &both).await;

    let other = OpenStack::shared().await.unwrap().create_project("accidents-other").await.unwrap();
    real.k8s.write("config", &std::fs::read_to_string(other.cloud_conf()).unwrap());
    assert_eq!(services.finding("web", "WrongProject", &["a, b"]).await.ingress, ingress);
    services.add("new", json!({}), json!({})).await;
    services.finding("new", "WrongProject", &[]).await;
    assert!(other.octavia().list("loadbalancers").await.unwrap().is_empty());
    services.delete("new").await;
    drop(kubemoor);

    for name in ["a", "b"] {
        real.k8s.set_ready(name, Ready::Unknown).await;
    }
    real.join("copy").await;
    let copy = real.run("");
    real.k8s.synced("copy").await;
    services.finding("web", "BalancerTaken", &["may be a copy"]).await;
    copy.periods(2).await;
    assert_eq!(real.listeners().await.unwrap(), both);

    real.k8s.set_ready("a", Ready::True).await;
    real.sees(Real::listeners, &["TCP 80 from none to a b copy, monitor none"]).await;
    services.delete("web").await;
    assert!(octavia.list("loadbalancers").await.unwrap().is_empty());
    real.sees(Real::floating_ips, &[format!("{} false", text(&wanted))]).await;
}

#[tokio::test]
#[ignore = "needs root: cargo xtask test --all"]
async fn a_wrong_password_is_tried_once_on_real_keystone() {
    let real = Real::start("password").await;
    real.join("a").await;
    let config = std::fs::read_to_string(real.project.cloud_conf()).unwrap();
    let kubemoor =
        real.k8s.launch("openstack", &config.replace(&real.project.user.password, "wrong")).start();
    real.k8s.finding("a", "CloudUnauthorized", &[]).await;
    kubemoor.periods(10).await;
    let logins = r#"kubemoor_cloud_calls_total{account="openstack",operation="login""#;
    assert_eq!(kubemoor.metric(logins).await, 1.0);

    real.k8s.write("config", &config);
    real.k8s.synced("a").await;
}
