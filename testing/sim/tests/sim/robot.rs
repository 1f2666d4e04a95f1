//! Hetzner Robot.

use base64::prelude::{BASE64_STANDARD, Engine};
use kubemoor_sim::HetznerSim;
use kubemoor_sim::hetzner::{Hetzner, ROBOT_PASSWORD, ROBOT_USER, RobotServer};
use serde_json::json;

use crate::client::Api;

async fn start() -> (HetznerSim, Api) {
    let mut hetzner = Hetzner::default();
    hetzner.robot.servers.insert(321, RobotServer::new("metal-1").ipv4("203.0.113.9"));
    let sim = HetznerSim::start(hetzner).await.unwrap();
    let api = with_password(&sim, ROBOT_PASSWORD);
    (sim, api)
}

fn with_password(sim: &HetznerSim, password: &str) -> Api {
    let credentials = BASE64_STANDARD.encode(format!("{ROBOT_USER}:{password}"));
    Api::new(sim.robot().url()).with("authorization", &format!("Basic {credentials}"))
}

#[tokio::test]
async fn servers_come_wrapped_and_none_at_all_is_a_404() {
    let (sim, api) = start().await;
    let listed = &api.get("/server").await.json[0]["server"];
    assert_eq!(
        json!([listed["server_number"], listed["dc"], listed["subnet"]]),
        json!([321, "FSN1-DC14", null])
    );
    assert_eq!(api.get("/server/321").await.json["server"]["server_ip"], "203.0.113.9");

    sim.edit(|hetzner| hetzner.robot.servers.clear());
    for path in ["/server", "/server/321", "/reset/321"] {
        let answer = api.get(path).await;
        assert_eq!((answer.status, &answer.json["error"]["code"]), (404, &json!("SERVER_NOT_FOUND")));
    }
}

#[tokio::test]
async fn the_reset_call_tells_the_power_state_if_there_is_a_reset_option() {
    let (sim, api) = start().await;
    assert_eq!(api.get("/reset/321").await.json["reset"]["operating_status"], "running");
    sim.edit(|hetzner| hetzner.robot.servers.get_mut(&321).unwrap().operating_status = None);
    assert_eq!(api.get("/reset/321").await.json["error"]["code"], "RESET_NOT_AVAILABLE");
}

#[tokio::test]
async fn both_server_calls_share_a_limit_that_ends_in_403() {
    let (sim, api) = start().await;
    sim.edit(|hetzner| hetzner.robot.server_limit.used = 199);
    assert_eq!(api.get("/server/321").await.status, 200);
    let refused = api.get("/server").await;
    let error = &refused.json["error"];
    assert_eq!(
        json!([refused.status, error["code"], error["max_request"], error["interval"]]),
        json!([403, "RATE_LIMIT_EXCEEDED", 200, 3600])
    );
    assert_eq!(api.get("/reset/321").await.status, 200);

    sim.edit(|hetzner| hetzner.robot.server_limit.interval = std::time::Duration::ZERO);
    assert_eq!(api.get("/server").await.status, 200);
}

#[tokio::test]
async fn three_failed_logins_lock_out_the_right_password_too() {
    let (sim, api) = start().await;
    let wrong = with_password(&sim, "wrong");
    for _ in 0..3 {
        assert_eq!(api.get("/server").await.status, 200);
        assert_eq!(wrong.get("/server").await.status, 401);
    }
    assert_eq!(sim.read(|hetzner| (hetzner.robot.failed_logins(), hetzner.robot.is_locked_out())), (3, true));
    assert_eq!(api.get("/server").await.status, 403);

    sim.edit(|hetzner| hetzner.robot.lockout = std::time::Duration::ZERO);
    assert_eq!(api.get("/server").await.status, 200);
}
