//! Logins, privileges and the forms of errors.

use std::time::{Duration, Instant};

use kubemoor_sim::proxmox::{Acl, PASSWORD, TOKEN_ID, USERNAME, Version};
use reqwest::Method;
use serde_json::{Value, json};

use super::{VM, edit_vm, start};
use crate::client::{Answer, Api, send};

async fn log_in(url: &str, password: &str) -> Answer {
    let form = [("username", USERNAME), ("password", password)];
    send(Api::new(url).request(Method::POST, "/access/ticket").form(&form)).await.unwrap()
}

fn with_ticket(url: &str, login: &Answer) -> Api {
    Api::new(url).with("cookie", &format!("PVEAuthCookie={}", login.json["data"]["ticket"].as_str().unwrap()))
}

#[tokio::test]
async fn a_401_is_late_and_has_no_body() {
    let (sim, api) = start(Version::Pve8).await;
    assert_eq!(Api::new(sim.url()).get("/version").await.reason, "No ticket");

    sim.edit(|pve| {
        pve.unauthorized_delay = Duration::from_millis(100);
        pve.tokens.get_mut(TOKEN_ID).unwrap().expired = true;
    });
    let began = Instant::now();
    let answer = api.get("/version").await;
    assert!(began.elapsed() >= Duration::from_millis(100));
    assert_eq!((answer.status, &*answer.reason, &*answer.text), (401, "Authentication failed!", ""));
}

#[tokio::test]
async fn a_ticket_works_until_it_expires() {
    let (sim, _) = start(Version::Pve9).await;
    assert_eq!(log_in(sim.url(), "wrong").await.reason, "authentication failure");

    let api = with_ticket(sim.url(), &log_in(sim.url(), PASSWORD).await);
    assert_eq!(api.get("/version").await.json["data"]["release"], "9.1");
    sim.edit(|pve| pve.expire_tickets());
    assert_eq!(api.get("/version").await.status, 401);

    sim.edit(|pve| pve.ticket_lifetime = Duration::ZERO);
    let api = with_ticket(sim.url(), &log_in(sim.url(), PASSWORD).await);
    assert_eq!(api.get("/version").await.status, 401);
}

#[tokio::test]
async fn a_ticket_renews_itself_and_needs_its_csrf_token_to_write() {
    let (sim, _) = start(Version::Pve9).await;
    let first = log_in(sim.url(), PASSWORD).await;
    let renewed = log_in(sim.url(), first.json["data"]["ticket"].as_str().unwrap()).await;
    let api = with_ticket(sim.url(), &renewed);
    assert_eq!(api.post("/pools", &json!({})).await.reason, "Permission denied - invalid csrf token");
    let api = api.with("csrfpreventiontoken", renewed.json["data"]["CSRFPreventionToken"].as_str().unwrap());
    assert_eq!(api.post("/pools", &json!({})).await.status, 501);
}

#[tokio::test]
async fn a_ticket_that_awaits_a_second_factor_opens_nothing() {
    let (sim, _) = start(Version::Pve9).await;
    sim.edit(|pve| pve.users.get_mut(USERNAME).unwrap().second_factor = true);
    let login = log_in(sim.url(), PASSWORD).await;
    assert_eq!((login.status, &login.json["data"]["NeedTFA"]), (200, &json!(1)));
    assert_eq!(with_ticket(sim.url(), &login).get("/version").await.reason, "No ticket");
}

#[tokio::test]
async fn lists_silently_omit_what_the_caller_may_not_audit() {
    let (sim, api) = start(Version::Pve9).await;
    edit_vm(&sim, |vm| vm.pool = Some("k8s".into()));
    for (acl, visible) in [
        (Acl::none(), json!([])),
        (Acl::only_vms([101]), json!([101])),
        (Acl::none().grant("/pool/k8s", &["VM.Audit"]), json!([100])),
        (Acl::controller().grant("/vms/101", &[]), json!([100, 102])),
    ] {
        sim.edit(|pve| pve.set_acl(acl));
        assert_eq!(api.get("/cluster/resources?type=vm").await.column("data", "vmid"), visible);
    }
}

#[tokio::test]
async fn permission_is_checked_before_existence_and_goes_with_the_vm() {
    let (sim, api) = start(Version::Pve9).await;
    sim.edit(|pve| pve.set_acl(Acl::only_vms([100])));
    assert_eq!(api.get(&format!("{VM}/config")).await.status, 200);
    sim.edit(|pve| pve.destroy_vm(100));
    let answer = api.get(&format!("{VM}/config")).await;
    assert_eq!((answer.status, &*answer.reason), (403, "Permission check failed (/vms/100, VM.Audit)"));
}

#[tokio::test]
async fn vm_audit_alone_reads_neither_the_agent_nor_the_cluster() {
    for (version, privilege) in [(Version::Pve8, "VM.Monitor"), (Version::Pve9, "VM.GuestAgent.Audit")] {
        let (sim, api) = start(version).await;
        sim.edit(|pve| pve.set_acl(Acl::vm_audit_only()));
        let agent = api.get(&format!("{VM}/agent/network-get-interfaces")).await;
        assert!(agent.status == 403 && agent.reason.contains(privilege), "{agent:?}");
        for path in ["/cluster/status", "/cluster/ha/groups"] {
            assert_eq!(api.get(path).await.reason, "Permission check failed (/, Sys.Audit)");
        }
        assert_eq!(api.get("/cluster/resources?type=node").await.json["data"][0].get("maxcpu"), None);
    }
}

#[tokio::test]
async fn the_permissions_call_reports_propagation_and_the_versions_privileges() {
    let (sim, api) = start(Version::Pve8).await;
    let held = json!({"Sys.Audit": 1, "VM.Audit": 1, "VM.Monitor": 1});
    assert_eq!(api.get("/access/permissions?path=/vms/100").await.json["data"], json!({"/vms/100": held}));

    edit_vm(&sim, |vm| vm.pool = Some("k8s".into()));
    sim.edit(|pve| pve.set_acl(Acl::none().grant("/pool/k8s", &["VM.Audit"])));
    let expected = json!({"/pool/k8s": {"VM.Audit": 1}, "/vms/100": {"VM.Audit": 0}});
    assert_eq!(api.get("/access/permissions").await.json["data"], expected);
}

#[tokio::test]
async fn error_text_is_in_the_status_line_and_only_later_in_the_body() {
    let text = "Configuration file 'nodes/pve-2/qemu-server/100.conf' does not exist";
    for (version, body) in [
        (Version::Pve8Early, json!({"data": null})),
        (Version::Pve8, json!({"data": null, "message": format!("{text}\n")})),
    ] {
        let (_sim, api) = start(version).await;
        let answer = api.get("/nodes/pve-2/qemu/100/config").await;
        assert_eq!((answer.status, &*answer.reason, &answer.json), (500, text, &body));
        assert_eq!(answer.header("connection"), Some("close"));
    }
}

#[tokio::test]
async fn a_connection_closes_after_100_requests() {
    let (_sim, api) = start(Version::Pve9).await;
    for request in 1..=101 {
        assert_eq!(api.get("/version").await.header("connection"), (request == 100).then_some("close"));
    }
}

#[tokio::test]
async fn odd_requests_are_refused() {
    let (_sim, api) = start(Version::Pve9).await;
    assert_eq!(api.get("/nope").await.reason, "Method 'GET /nope' not implemented");
    assert_eq!(send(api.request(Method::GET, "/version").body("x=1")).await.unwrap().status, 501);
    for (path, parameter) in [
        ("/version?verbose=1", "verbose"),
        ("/cluster/resources?type=qemu", "type"),
        ("/cluster/nextid?vmid=99", "vmid"),
        ("/nodes/pve-1/qemu/x/config", "vmid"),
        ("/nodes/pve-1/qemu/100/config?current=maybe", "current"),
    ] {
        let answer = api.get(path).await;
        assert_eq!((answer.status, &*answer.reason), (400, "Parameter verification failed."));
        assert!(matches!(answer.json["errors"][parameter], Value::String(_)), "{answer:?}");
    }
    assert_eq!(api.get("/nodes/a%00%0Db/qemu/100/config").await.status, 500);
}
