//! Octavia's members, alone and in batches.

use serde_json::{Value, json};

use super::project::{Project, UNKNOWN_ID, assert_refused, created, delete, put, with};
use crate::client::Answer;

fn member(host: u8) -> Value {
    json!({"address": format!("192.0.2.{host}"), "protocol_port": 30080})
}

async fn batch(project: &Project, pool_id: &str, query: &str, members: &[Value]) -> Answer {
    put(&project.cloud.octavia, &format!("/pools/{pool_id}/members{query}"), json!({"members": members}))
        .await
}

fn addresses(project: &Project, id: &str) -> Vec<String> {
    project.stored(id).pools.remove(0).members.into_iter().map(|member| member.address).collect()
}

#[tokio::test]
async fn a_batch_replaces_the_members_unless_it_is_additive() {
    let project = Project::start().await;
    let (id, pool_id) = project.add_web("amphora");
    assert_eq!(batch(&project, &pool_id, "?additive_only=true", &[member(11)]).await.status, 202);
    assert_eq!(addresses(&project, &id), ["192.0.2.10", "192.0.2.11"]);
    batch(&project, &pool_id, "", &[member(11), member(12)]).await;
    let listed = project.cloud.octavia.get(&format!("/pools/{pool_id}/members")).await;
    assert_eq!(
        listed.column("members", "provisioning_status"),
        json!(["PENDING_DELETE", "PENDING_UPDATE", "PENDING_CREATE"])
    );
    assert_eq!(addresses(&project, &id), ["192.0.2.11", "192.0.2.12"]);
    batch(&project, &pool_id, "", &[]).await;
    assert_eq!(addresses(&project, &id), [""; 0]);

    project.edit(|region| region.octavia.max_version = 10);
    assert_refused(&batch(&project, &pool_id, "?additive_only=true", &[]).await, 400, "Unknown argument");
}

#[tokio::test]
async fn an_unchanged_batch_locks_and_resets_what_it_omits() {
    let project = Project::start().await;
    let (id, pool_id) = project.add_web("amphora");
    batch(&project, &pool_id, "", &[with(member(10), json!({"monitor_port": 32000}))]).await;
    let before = project.stored(&id).pools.remove(0).members.remove(0);
    batch(&project, &pool_id, "", &[member(10)]).await;
    assert_refused(
        &batch(&project, &pool_id, "", &[member(10)]).await,
        409,
        &format!("Pool {pool_id} is immutable"),
    );
    let after = project.stored(&id).pools.remove(0).members.remove(0);
    assert_eq!((before.monitor_port, after.monitor_port), (Some(32000), None));
    assert_eq!((after.meta.id, &*after.meta.name), (before.meta.id, "a"));
}

#[tokio::test]
async fn one_bad_member_spoils_the_whole_batch() {
    let project = Project::start().await;
    let ((id, pool_id), (_, ovn)) = (project.add_web("amphora"), project.add_web("ovn"));
    project.edit(|region| region.octavia.refused_addresses.insert("192.0.2.66".into()));
    project.edit(|region| region.octavia.quotas.members = Some(2));
    for (pool_id, bad, status, words) in [
        (&pool_id, member(66), 400, "member address"),
        (&pool_id, member(11), 409, "already using ip"),
        (&pool_id, member(12), 403, "Quota"),
        (&pool_id, with(member(12), json!({"subnet_id": UNKNOWN_ID})), 400, "Subnet"),
        (&ovn, with(member(12), json!({"monitor_port": 32000})), 501, "monitor options"),
        (&ovn, with(member(12), json!({"address": "2001:db8::1"})), 501, "mixing"),
        (&ovn, with(member(12), json!({"address": "198.51.100.1"})), 501, "Subnet is required"),
    ] {
        assert_refused(&batch(&project, pool_id, "", &[member(11), bad]).await, status, words);
    }
    assert_eq!(addresses(&project, &id), ["192.0.2.10"]);
    assert_eq!(batch(&project, &pool_id, "", &[member(11)]).await.status, 202, "a swap fits a full quota");
}

#[tokio::test]
async fn members_come_and_go_one_at_a_time() {
    let project = Project::start().await;
    let (octavia, (id, pool_id), (_, other_pool_id)) =
        (&project.cloud.octavia, project.add_web("amphora"), project.add_web("amphora"));
    project.edit(|region| {
        region.octavia.failing_addresses.insert("192.0.2.11".into());
        region.octavia.member_health.insert("192.0.2.10".into(), "ERROR".into());
    });
    let members = format!("/pools/{pool_id}/members");
    let member_id = created(&octavia.post(&members, &json!({"member": member(11)})).await);
    assert_eq!(project.stored(&id).meta.provisioning_status, "ACTIVE");
    let listed = octavia.get(&members).await;
    assert_eq!(listed.column("members", "provisioning_status"), json!(["ACTIVE", "ERROR"]));
    assert_eq!(listed.column("members", "operating_status"), json!(["ERROR", "NO_MONITOR"]));
    assert_eq!(octavia.get(&format!("/pools/{other_pool_id}/members/{member_id}")).await.status, 404);

    let path = format!("{members}/{member_id}");
    put(octavia, &path, json!({"member": {"weight": 0}})).await;
    assert_eq!(project.stored(&id).pools[0].members[1].weight, 0);
    assert_eq!(delete(octavia, &path).await.status, 204);
    assert_eq!(addresses(&project, &id), ["192.0.2.10"]);
}
