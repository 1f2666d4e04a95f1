//! Octavia's listeners, pools and monitors.

use serde_json::json;

use super::project::{Project, assert_refused, created, delete, put, with};

#[tokio::test]
async fn listeners_are_checked_against_their_balancer() {
    let project = Project::start().await;
    let ((id, pool_id), (ovn, _)) = (project.add_web("amphora"), project.add_web("ovn"));
    let base = json!({"loadbalancer_id": id, "protocol": "TCP", "protocol_port": 81});
    for (more, status, words) in [
        (json!({"protocol": "HTTP", "protocol_port": 80}), 409, "already using protocol TCP"),
        (json!({"allowed_cidrs": ["::/0"]}), 400, "IP version incompatible"),
        (json!({"insert_headers": {"X-Forwarded-For": "true"}}), 400, "insert-headers"),
        (json!({"protocol": "HTTP", "default_pool_id": pool_id}), 400, "pool protocol 'TCP' is invalid"),
        (json!({"protocol": "TERMINATED_HTTPS"}), 400, "must be provided"),
        (json!({"protocol_port": 0}), 400, "protocol_port"),
        (json!({"loadbalancer_id": ovn, "protocol": "HTTP"}), 501, "HTTP protocol"),
        (json!({"loadbalancer_id": ovn, "allowed_cidrs": ["0.0.0.0/0"]}), 501, "allowed_cidrs"),
    ] {
        assert_refused(&project.create("listener", with(base.clone(), more)).await, status, words);
    }
    created(&project.create("listener", with(base, json!({"protocol": "UDP", "protocol_port": 80}))).await);
    let listed = project.cloud.octavia.get(&format!("/listeners?loadbalancer_id={id}")).await;
    assert_eq!(listed.column("listeners", "protocol"), json!(["TCP", "UDP"]));
}

#[tokio::test]
async fn an_update_keeps_what_it_omits_and_resets_what_is_null() {
    let project = Project::start().await;
    let (id, _) = project.add_web("amphora");
    let path = format!("/listeners/{}", project.stored(&id).listeners[0].meta.id);
    let update = async |body| {
        assert_eq!(put(&project.cloud.octavia, &path, json!({"listener": body})).await.status, 200);
        project.stored(&id).listeners.remove(0)
    };
    update(json!({"allowed_cidrs": ["198.51.100.7/24"], "timeout_client_data": 1})).await;
    let listener = update(json!({"timeout_client_data": null})).await;
    assert_eq!(
        (listener.allowed_cidrs, listener.timeout_client_data),
        (vec!["198.51.100.0/24".into()], 50_000)
    );
    assert_refused(
        &put(&project.cloud.octavia, &path, json!({"listener": {"protocol": "UDP"}})).await,
        400,
        "Unknown",
    );
}

#[tokio::test]
async fn tls_needs_a_certificate_that_barbican_has() {
    let project = Project::start().await;
    let (id, url) = (project.add(project.balancer()), project.cloud.sim.add_certificate());
    let body = json!({"loadbalancer_id": id, "protocol": "TERMINATED_HTTPS", "protocol_port": 443, "default_tls_container_ref": url});
    assert_eq!(project.cloud.barbican.get(&url).await.json["container_ref"], url);
    created(&project.create("listener", body.clone()).await);

    project.edit(|region| region.key_manager.containers.clear());
    assert_eq!(project.cloud.barbican.get(&url).await.status, 404);
    assert_refused(
        &project.create("listener", with(body, json!({"protocol_port": 444}))).await,
        400,
        "Could not retrieve",
    );
    project.edit(|region| region.key_manager.secrets.insert("s".into()));
    assert_eq!(project.cloud.barbican.get("/secrets/s").await.status, 200);
}

#[tokio::test]
async fn a_listener_and_its_pool_outlive_each_other() {
    let project = Project::start().await;
    let (octavia, (id, pool_id)) = (&project.cloud.octavia, project.add_web("amphora"));
    let listener_id = project.stored(&id).listeners.remove(0).meta.id;
    let pool = json!({"listener_id": listener_id, "protocol": "PROXY", "lb_algorithm": "ROUND_ROBIN"});
    assert_refused(&project.create("pool", pool.clone()).await, 409, "already has a default pool");
    assert_eq!(delete(octavia, &format!("/pools/{pool_id}")).await.status, 204);
    assert_eq!(project.stored(&id).listeners[0].default_pool_id, None);

    assert_refused(
        &project.create("pool", with(pool.clone(), json!({"protocol": "UDP"}))).await,
        400,
        "is invalid while",
    );
    assert_refused(
        &project.create("pool", with(pool.clone(), json!({"lb_algorithm": "SOURCE_IP_PORT"}))).await,
        501,
        "Amphora",
    );
    created(&project.create("pool", pool).await);
    assert_eq!(delete(octavia, &format!("/listeners/{listener_id}")).await.status, 204);
    let balancer = project.stored(&id);
    assert_eq!((balancer.listeners.len(), balancer.pools.len()), (0, 1));
}

#[tokio::test]
async fn a_pool_has_one_monitor_of_a_fitting_type() {
    let project = Project::start().await;
    let ((id, pool_id), (_, ovn_pool_id)) = (project.add_web("amphora"), project.add_web("ovn"));
    let udp = json!({"loadbalancer_id": id, "protocol": "UDP", "lb_algorithm": "SOURCE_IP"});
    let udp_pool_id = created(&project.create("pool", udp).await);
    project.edit(|region| region.octavia.max_version = 15);
    let base = json!({"pool_id": pool_id, "type": "TCP", "delay": 5, "timeout": 3, "max_retries": 1});
    let path = format!("/healthmonitors/{}", created(&project.create("healthmonitor", base.clone()).await));
    for (more, status, words) in [
        (json!({}), 409, "already has a health monitor"),
        (json!({"url_path": "/healthz"}), 400, "url_path is not a valid option"),
        (json!({"type": "UDP-CONNECT"}), 400, "only supported for pools"),
        (json!({"max_retries": 11}), 400, "max_retries"),
        (json!({"pool_id": udp_pool_id, "type": "HTTP"}), 400, "pool protocol is UDP"),
        (json!({"pool_id": udp_pool_id, "type": "UDP-CONNECT", "delay": 2}), 400, "should be larger"),
        (json!({"pool_id": ovn_pool_id, "type": "HTTP"}), 501, "HTTP health monitor"),
    ] {
        assert_refused(&project.create("healthmonitor", with(base.clone(), more)).await, status, words);
    }
    put(&project.cloud.octavia, &path, json!({"healthmonitor": {"delay": 9}})).await;
    let pool = project.stored(&id).pools.remove(0);
    assert_eq!((pool.monitor.unwrap().delay, &*pool.members[0].meta.operating_status), (9, "ONLINE"));
    delete(&project.cloud.octavia, &path).await;
    assert_eq!(project.stored(&id).pools[0].members[0].meta.operating_status, "NO_MONITOR");
}
