//! Security groups, their rules, and ports in them.

use kubemoor_sim::openstack::SecurityGroup;
use serde_json::json;

use super::project::{Project, UNKNOWN_ID, assert_refused, created, delete, put, with};

#[tokio::test]
async fn rules_are_unique_in_their_effect() {
    let project = Project::start().await;
    let neutron = &project.cloud.neutron;
    let id = created(&neutron.post("/security-groups", &json!({"security_group": {"name": "lb"}})).await);
    let base = json!({"security_group_id": id, "direction": "ingress", "protocol": "TCP", "port_range_min": 80, "port_range_max": 80});
    let create = async |more| {
        neutron.post("/security-group-rules", &json!({"security_group_rule": with(base.clone(), more)})).await
    };
    let rule_id = created(&create(json!({})).await);
    for (more, status, words) in [
        (
            json!({"protocol": 6, "remote_ip_prefix": "0.0.0.0/0", "description": "other"}),
            409,
            rule_id.as_str(),
        ),
        (json!({"remote_ip_prefix": "::/0"}), 400, "ParameterConflict"),
        (json!({"protocol": null}), 400, "ProtocolRequired"),
        (json!({"port_range_min": 81}), 400, "InvalidPortRange"),
        (json!({"security_group_id": UNKNOWN_ID}), 404, "SecurityGroupNotFound"),
    ] {
        assert_refused(&create(more).await, status, words);
    }
    assert_eq!(delete(neutron, &format!("/security-group-rules/{rule_id}")).await.status, 204);
    let left = neutron.get(&format!("/security-group-rules?security_group_id={id}")).await;
    assert_eq!(left.column("security_group_rules", "direction"), json!(["egress", "egress"]));
}

#[tokio::test]
async fn a_group_cannot_go_while_a_port_is_in_it() {
    let project = Project::start().await;
    let (neutron, port) = (&project.cloud.neutron, format!("/ports/{}", project.add_port("192.0.2.7")));
    let id = project.edit(|region| region.add_security_group(SecurityGroup::new("lb")));
    let mut groups = neutron.get(&port).await.json["port"]["security_groups"].take();
    groups.as_array_mut().unwrap().push(json!(id));
    assert_eq!(put(neutron, &port, json!({"port": {"security_groups": groups}})).await.status, 200);
    assert_eq!(
        neutron.get(&format!("/ports?security_groups={id}")).await.column("ports", "security_groups"),
        json!([groups])
    );
    assert_refused(&delete(neutron, &format!("/security-groups/{id}")).await, 409, "SecurityGroupInUse");
    assert_refused(
        &put(neutron, &port, json!({"port": {"port_security_enabled": false}})).await,
        409,
        "PortHasSecurityGroup",
    );

    put(neutron, &port, json!({"port": {"port_security_enabled": false, "security_groups": []}})).await;
    assert_refused(
        &put(neutron, &port, json!({"port": {"security_groups": [id]}})).await,
        400,
        "PortSecurityAndIPRequired",
    );
    assert_eq!(delete(neutron, &format!("/security-groups/{id}")).await.status, 204);
    assert_eq!(project.edit(|region| region.rules_of(&id).count()), 0);
}

#[tokio::test]
async fn tags_have_calls_of_their_own() {
    let project = Project::start().await;
    let neutron = &project.cloud.neutron;
    assert_refused(
        &neutron.post("/security-groups", &json!({"security_group": {"tags": ["a"]}})).await,
        400,
        "tags",
    );
    let id = project.edit(|region| region.add_security_group(SecurityGroup::new("lb").description("ours")));
    let tags = format!("/security-groups/{id}/tags");
    assert_eq!(put(neutron, &tags, json!({"tags": ["a", "b"]})).await.status, 200);
    assert_eq!(put(neutron, &format!("{tags}/c"), json!({})).await.status, 201);
    assert_eq!(delete(neutron, &format!("{tags}/a")).await.status, 204);
    let listed = neutron.get("/security-groups?tags=b&description=ours").await;
    assert_eq!(listed.column("security_groups", "tags"), json!([["b", "c"]]));
}
