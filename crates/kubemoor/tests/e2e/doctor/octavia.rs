use kubemoor_sim::openstack::{FloatingIp, Listener, LoadBalancer, Member, Pool, Rule};

use super::*;
use crate::openstack::fixture::{A, B, C, Fixture, balancer_of, name_of};

/// As the Go controller leaves it. Returns its ID.
fn add_go_balancer(fixture: &Fixture, service: &str, members: &[(&str, &str)]) -> String {
    let (name, subnet) = (name_of(service), &fixture.net.subnet_id);
    let add = |pool: Pool, &(node, address): &(&str, &str)| {
        pool.member(Member::new(node, address, 30080).subnet(subnet))
    };
    let pool = members.iter().fold(Pool::new(&format!("pool_0_{name}"), "TCP"), add);
    let listener = Listener::new(&format!("listener_0_{name}"), "TCP", 80).tag(&name).allow("0.0.0.0/0");
    fixture.region(|region| {
        region.add_balancer(LoadBalancer::new(&name, subnet).tag(&name).listener(listener, pool))
    })
}

#[tokio::test]
async fn a_go_controller_s_balancer_is_sound_until_it_loses_a_member_or_its_service() {
    let fixture = Fixture::start().await;
    let (k8s, user) = (&fixture.k8s, live::reader(&fixture.k8s).await);
    // It describes the Nodes, and leaves the Services as the Go controller has them.
    let _kubemoor = fixture.launch("").arg("--controllers=cloud-node").start();
    k8s.synced("a").await;
    k8s.synced("b").await;
    let id = add_go_balancer(&fixture, "web", &[("a", A), ("b", B)]);
    fixture.region(|region| {
        let group = region.security_groups.keys().next().unwrap().clone();
        region.add_rule(Rule::ingress(&group, "tcp", 30080, "192.0.2.0/24"));
        let floating = FloatingIp::new(&fixture.net.external_network_id, "203.0.113.9");
        region.add_floating_ip(floating.port(&region.balancers[&id].vip.port_id))
    });
    k8s.services().add("web", json!({}), json!({"ports": [{"port": 80, "nodePort": 30080}]})).await;
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": "203.0.113.9"}]}}}).to_string();
    k8s.kubectl(&["patch", "service/web", "--subresource=status", "--type=merge", "-p", &status], "")
        .await
        .ok();
    add_go_balancer(&fixture, "of-another-cluster", &[("c", C), ("same-address", A)]);
    let ask = Ask::by(&user).cloud("openstack", &fixture.config(""));
    ask.assert_healthy().await;

    fixture.region(|region| balancer_of(region, "web").pools[0].members.pop());
    add_go_balancer(&fixture, "gone", &[("a", A)]);
    assert_eq!(ask.findings().await, ["[TargetMissing] web", "[BalancerLeaked] cluster"]);
    assert!(ask.text(&["doctor"], 1).await.contains("made for default/gone"));
    assert!(ask.text(&["plan"], 1).await.contains("+ in the cloud: add Node b"));
    assert_eq!(fixture.sim.calls().writes, 0);
    k8s.assert_only_read(&user);
}
