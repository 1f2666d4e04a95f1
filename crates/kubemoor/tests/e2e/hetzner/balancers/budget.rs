use std::time::Duration;

use kubemoor_sim::hetzner::RateLimit;

use super::*;

const SERVICES: usize = 28;
const NODES: u16 = 148;

#[tokio::test]
async fn bulk_work_leaves_a_fifth_of_the_budget_and_urgent_work_goes_first() {
    let (k8s, sim) = cluster(NODES, NODES).await;
    let budget = |sim: &HetznerSim| sim.edit(|hetzner| hetzner.project().rate_limit.remaining());
    sim.edit(|hetzner| {
        hetzner.load_balancer_quota = SERVICES + 1;
        // Nothing is refilled while the test runs.
        hetzner.project().rate_limit = RateLimit::new(3600, Duration::from_secs(3600));
    });
    let (services, names) = (k8s.services(), (0..SERVICES).map(|n| format!("web-{n}")));
    for name in names.clone() {
        let narrow =
            json!({ "name": name, "type": "lb31", "node-selector": "kubernetes.io/hostname=node-1" });
        services.add(&name, annotations(narrow), json!({})).await;
    }
    let first = serving(&k8s, &sim).arg("--cloud-sync-period=1h").arg("--leader-elect=false").start();
    for name in names.clone() {
        services.synced(&name).await;
    }
    // Targets cost a call each only on a balancer that is already there.
    drop(first);
    for name in names.clone() {
        services.annotate(&name, annotations(json!({ "node-selector": null }))).await;
    }
    sim.edit(|hetzner| hetzner.project().rate_limit.set_remaining(1400));
    let _kubemoor = serving(&k8s, &sim).arg("--cloud-sync-period=1h").start();

    for name in names {
        let told = services.finding(&name, "CloudRateLimited", &["its own changes"]).await;
        assert!(!told.ingress.is_empty() && balancer(&sim, &name).targets.len() >= 3, "{told:?}");
    }
    assert!((3600 / 5..1000).contains(&budget(&sim)), "{} calls are left", budget(&sim));

    services.delete("web-0").await;
    let one = json!({ "name": "urgent", "node-selector": "kubernetes.io/hostname=node-1" });
    services.add("urgent", annotations(one), json!({})).await;
    services.synced("urgent").await;

    sim.edit(|hetzner| hetzner.project().rate_limit.set_remaining(3600));
    services.annotate("web-1", json!({ "example.com/touched": "true" })).await;
    has(&sim, "web-1", NODES.into(), |balancer| balancer.targets.len()).await;
    services.synced("web-1").await;
}
