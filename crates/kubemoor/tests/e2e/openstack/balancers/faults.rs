use kubemoor_sim::openstack::LockTime;

use super::*;

#[tokio::test]
async fn lost_answers_and_a_kill_in_mid_change_leave_no_duplicate() {
    let rig = Rig::start().await;
    for path in ["/loadbalancers", "/floatingips", "/security-groups", "/security-group-rules", "/listeners"]
    {
        rig.sim.inject(Fault::lost_answer().method("POST").path(path).times(1));
    }
    let (services, kubemoor) = (rig.bed.services(), rig.run("manage-security-groups = true"));
    rig.serve("web", json!({}), json!({})).await;
    let counts = |region: &mut Region| {
        (region.balancers.len(), region.floating_ips.len(), region.security_groups.len())
    };
    assert_eq!(rig.region(counts), (1, 1, 2));

    rig.sim.inject(Fault::hang().method("POST").path("/pools"));
    services.edit("web", json!({ "spec": on_port(81) })).await;
    rig.serves("web", &["TCP 81 -> none "]).await;
    drop(kubemoor);
    rig.sim.clear_faults();
    // As if a creation that had timed out had gone through after all.
    let tags = rig.balancer("web").meta.tags;
    rig.region(|region| {
        region
            .add_balancer(LoadBalancer::new(&name_of("web"), &rig.net.subnet_id).tag(&tags[0]).tag(&tags[1]))
    });
    let _kubemoor = rig.run("manage-security-groups = true");
    rig.sees("the twin to go", counts, (1, 1, 2)).await;
    rig.serves("web", &[format!("TCP 81 -> TCP {A} {B}")]).await;

    // Lists that lag behind a creation.
    rig.sim.octavia().inject(Fault::empty_list().path("/loadbalancers?"));
    rig.serve("unlisted", json!({}), json!({})).await;
    assert_eq!(rig.region(counts), (2, 2, 3));
}

#[tokio::test]
async fn a_stuck_or_broken_balancer_says_so_and_delays_no_other() {
    let rig = Rig::start().await;
    rig.region(|region| region.octavia.failing_creations = 1);
    let (services, _kubemoor) = (rig.bed.services(), rig.run(""));
    rig.serve("stuck", json!({}), json!({})).await;
    assert_eq!(rig.sim.calls().to("POST /lbaas/loadbalancers"), 2);
    rig.serve("web", json!({}), json!({})).await;

    let unreadable = "1b1b1b1b-0000-4000-8000-000000000002";
    rig.sim.octavia().inject(Fault::html(404).path(unreadable));
    services.add("lost", json!({ ID: unreadable, ADDRESS: "203.0.113.9" }), json!({})).await;
    services.finding("lost", "CloudBadAnswer", &["HTML page"]).await;

    rig.region(|region| balancer_of(region, "stuck").hold("PENDING_UPDATE"));
    rig.join("c", C).await;
    rig.has_members("web", &[A, B, C]).await;
    services.finding("stuck", "BalancerPending", &["too long", "PENDING_UPDATE"]).await;
    rig.region(|region| balancer_of(region, "stuck").hold("ERROR"));
    let seen = services.finding("stuck", "BalancerFailed", &["fail it over"]).await;
    assert_eq!((seen.ingress.len(), &seen.annotations[ID]), (1, &rig.balancer("stuck").meta.id));
    rig.region(|region| balancer_of(region, "stuck").hold("ACTIVE"));
    rig.has_members("stuck", &[A, B, C]).await;

    rig.region(|region| {
        balancer_of(region, "stuck").hold("ERROR");
        (region.octavia.failing_deletions, region.octavia.lock_time) = (1, LockTime::Seen(3));
    });
    services.delete("stuck").await;
    services.delete("web").await;
    rig.assert_nothing_is_left();
}

#[tokio::test]
async fn what_the_cloud_lacks_or_refuses_is_said_on_the_service() {
    let rig = Rig::start().await;
    rig.region(|region| region.has_octavia = false);
    let (services, kubemoor) = (rig.bed.services(), rig.run(""));
    services.add("web", json!({}), json!({})).await;
    services.finding("web", "BalancerMisconfigured", &["Octavia cannot be found"]).await;
    services.delete("web").await;

    drop(kubemoor);
    rig.region(|region| {
        (region.has_octavia, region.octavia.quotas.balancers) = (true, Some(0));
        region.neutron.floating_ip_quota = Some(0);
    });
    // While the versions cannot be read, nothing is made that would lack its source ranges.
    rig.sim.octavia().inject(Fault::status(500));
    let _kubemoor = rig.run("");
    services.add("web", json!({}), json!({ "loadBalancerSourceRanges": ["198.51.100.0/24"] })).await;
    services.finding("web", "CloudBadAnswer", &[]).await;
    rig.sim.octavia().clear_faults();
    services.finding("web", "SyncLoadBalancerFailed", &["create load balancer", "quota"]).await;
    rig.region(|region| region.octavia.quotas.balancers = None);
    let seen = services.finding("web", "SyncLoadBalancerFailed", &["allocate a floating IP", "quota"]).await;
    assert!(seen.ingress.is_empty());
    rig.region(|region| region.neutron.floating_ip_quota = None);
    services.synced("web").await;
    assert_eq!(rig.balancer("web").listeners[0].allowed_cidrs, ["198.51.100.0/24"]);
}
