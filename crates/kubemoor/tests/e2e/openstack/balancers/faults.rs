use kubemoor_sim::openstack::LockTime;

use super::*;

#[tokio::test]
async fn lost_answers_and_a_kill_in_mid_change_leave_no_duplicate() {
    let fixture = Fixture::start().await;
    for path in ["/loadbalancers", "/floatingips", "/security-groups", "/security-group-rules", "/listeners"]
    {
        fixture.sim.inject(Fault::lost_answer().method("POST").path(path).times(1));
    }
    let (services, kubemoor) = (fixture.k8s.services(), fixture.run("manage-security-groups = true"));
    fixture.serve("web", json!({}), json!({})).await;
    let counts = |region: &mut Region| {
        (region.balancers.len(), region.floating_ips.len(), region.security_groups.len())
    };
    assert_eq!(fixture.region(counts), (1, 1, 2));

    fixture.sim.inject(Fault::hang().method("POST").path("/pools"));
    services.edit("web", json!({ "spec": on_port(81) })).await;
    fixture.serves("web", &["TCP 81 -> none "]).await;
    drop(kubemoor);
    fixture.sim.clear_faults();
    // As if a creation that had timed out had gone through after all.
    let tags = fixture.balancer("web").meta.tags;
    fixture.region(|region| {
        region.add_balancer(
            LoadBalancer::new(&name_of("web"), &fixture.net.subnet_id).tag(&tags[0]).tag(&tags[1]),
        )
    });
    let _kubemoor = fixture.run("manage-security-groups = true");
    fixture.sees("the twin to go", counts, (1, 1, 2)).await;
    fixture.serves("web", &[format!("TCP 81 -> TCP {A} {B}")]).await;

    // Lists that lag behind a creation.
    fixture.sim.octavia().inject(Fault::empty_list().path("/loadbalancers?"));
    fixture.serve("unlisted", json!({}), json!({})).await;
    assert_eq!(fixture.region(counts), (2, 2, 3));
}

#[tokio::test]
async fn a_stuck_or_broken_balancer_says_so_and_delays_no_other() {
    let fixture = Fixture::start().await;
    fixture.region(|region| region.octavia.failing_creations = 1);
    let (services, _kubemoor) = (fixture.k8s.services(), fixture.run(""));
    fixture.serve("stuck", json!({}), json!({})).await;
    assert_eq!(fixture.sim.calls().to("POST /lbaas/loadbalancers"), 2);
    fixture.serve("web", json!({}), json!({})).await;

    let unreadable = "1b1b1b1b-0000-4000-8000-000000000002";
    fixture.sim.octavia().inject(Fault::html(404).path(unreadable));
    services.add("lost", json!({ ID: unreadable, ADDRESS: "203.0.113.9" }), json!({})).await;
    services.finding("lost", "CloudBadAnswer", &["HTML page"]).await;

    fixture.region(|region| balancer_of(region, "stuck").hold("PENDING_UPDATE"));
    fixture.join("c", C).await;
    fixture.has_members("web", &[A, B, C]).await;
    services.finding("stuck", "BalancerPending", &["too long", "PENDING_UPDATE"]).await;
    fixture.region(|region| balancer_of(region, "stuck").hold("ERROR"));
    let seen = services.finding("stuck", "BalancerFailed", &["fail it over"]).await;
    assert_eq!((seen.ingress.len(), &seen.annotations[ID]), (1, &fixture.balancer("stuck").meta.id));
    fixture.region(|region| balancer_of(region, "stuck").hold("ACTIVE"));
    fixture.has_members("stuck", &[A, B, C]).await;
    services.synced("stuck").await;

    fixture.region(|region| {
        balancer_of(region, "stuck").hold("ERROR");
        (region.octavia.failing_deletions, region.octavia.lock_time) = (1, LockTime::Seen(3));
    });
    services.delete("stuck").await;
    services.delete("web").await;
    fixture.assert_nothing_is_left();
}

#[tokio::test]
async fn what_the_cloud_lacks_or_refuses_is_said_on_the_service() {
    let fixture = Fixture::start().await;
    fixture.region(|region| region.has_octavia = false);
    let (services, kubemoor) = (fixture.k8s.services(), fixture.run(""));
    services.add("web", json!({}), json!({})).await;
    services.finding("web", "BalancerMisconfigured", &["Octavia cannot be found"]).await;
    services.delete("web").await;

    drop(kubemoor);
    fixture.region(|region| {
        (region.has_octavia, region.octavia.quotas.balancers) = (true, Some(0));
        region.neutron.floating_ip_quota = Some(0);
    });
    // While the versions cannot be read, nothing is made that would lack its source ranges.
    fixture.sim.octavia().inject(Fault::status(500));
    let _kubemoor = fixture.run("");
    services.add("web", json!({}), json!({ "loadBalancerSourceRanges": ["198.51.100.0/24"] })).await;
    services.finding("web", "CloudBadAnswer", &[]).await;
    fixture.sim.octavia().clear_faults();
    services.finding("web", "SyncLoadBalancerFailed", &["create load balancer", "quota"]).await;
    fixture.region(|region| region.octavia.quotas.balancers = None);
    let seen = services.finding("web", "SyncLoadBalancerFailed", &["allocate a floating IP", "quota"]).await;
    assert!(seen.ingress.is_empty());
    fixture.region(|region| region.neutron.floating_ip_quota = None);
    services.synced("web").await;
    assert_eq!(fixture.balancer("web").listeners[0].allowed_cidrs, ["198.51.100.0/24"]);
}
