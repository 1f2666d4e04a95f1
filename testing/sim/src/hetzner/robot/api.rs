//! The Robot web service.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{CallLimit, Robot, RobotServer};
use crate::hetzner::Hetzner;
use crate::http::{Operation, PathParams, Reply, Request, Route, Service, find_route};
use crate::json::{Object, wrap};

type Handler = fn(&mut Robot, &PathParams) -> Result<Value, Reply>;

static ROUTES: &[Route<Handler>] = &[
    Route::get("/server", list_servers),
    Route::get("/server/{number}", show_server),
    Route::get("/reset/{number}", show_reset),
];

pub(in crate::hetzner) struct Api;

impl Service for Api {
    type State = Hetzner;

    fn operation(&self, _: &Hetzner, request: &Request) -> Option<Operation> {
        find_route(ROUTES, request.method(), request.path()).map(|(route, _)| route.operation)
    }

    fn answer(&self, hetzner: &mut Hetzner, request: &Request) -> Reply {
        dispatch(&mut hetzner.robot, request).map_or_else(|error| error, |body| Reply::json(200, body))
    }

    fn failure(&self, hetzner: &Hetzner, status: u16) -> Reply {
        match status {
            400 => error(400, "INVALID_INPUT", "invalid input"),
            401 => unauthorized(),
            403 => over_limit(&hetzner.robot.server_limit),
            404 => server_not_found(),
            503 => error(503, "SERVICE_UNAVAILABLE", "The web service is under maintenance"),
            _ => error(status, "INTERNAL_ERROR", "Internal error"),
        }
    }

    fn empty_list(&self, body: &mut Value) {
        if let Some(entries) = body.as_array_mut() {
            entries.clear();
        }
    }
}

fn dispatch(robot: &mut Robot, request: &Request) -> Result<Value, Reply> {
    log_in(robot, request)?;
    let (route, path) = find_route(ROUTES, request.method(), request.path())
        .ok_or_else(|| error(404, "NOT_FOUND", "Not found"))?;
    (route.handler)(robot, &path)
}

fn log_in(robot: &mut Robot, request: &Request) -> Result<(), Reply> {
    let was_locked_out = robot.is_locked_out();
    let expected = format!("Basic {}", BASE64_STANDARD.encode(format!("{}:{}", robot.user, robot.password)));
    let is_right = request.header("authorization").map(|offered| offered == expected);
    if is_right == Some(false) {
        robot.record_failed_login();
    }
    match is_right {
        // Hetzner documents the block but not its answer; users report a 403 with no body.
        _ if was_locked_out => Err(Reply::empty(403)),
        Some(true) => Ok(()),
        _ => Err(unauthorized()),
    }
}

fn list_servers(robot: &mut Robot, _: &PathParams) -> Result<Value, Reply> {
    spend(&mut robot.server_limit)?;
    if robot.servers.is_empty() {
        return Err(server_not_found());
    }
    Ok(robot.servers.iter().map(|(&number, server)| wrap("server", summary(number, server))).collect())
}

fn show_server(robot: &mut Robot, path: &PathParams) -> Result<Value, Reply> {
    spend(&mut robot.server_limit)?;
    let (number, server) = find(robot, path)?;
    let mut details = summary(number, server);
    details.merge(json!({
        "reset": server.operating_status.is_some(),
        "rescue": true,
        "vnc": true,
        "windows": false,
        "plesk": false,
        "cpanel": false,
        "wol": true,
        "hot_swap": false,
        "linked_storagebox": null,
    }));
    Ok(wrap("server", details))
}

fn show_reset(robot: &mut Robot, path: &PathParams) -> Result<Value, Reply> {
    spend(&mut robot.reset_limit)?;
    let (number, server) = find(robot, path)?;
    let unavailable = || error(404, "RESET_NOT_AVAILABLE", "The server has no reset option");
    Ok(json!({"reset": {
        "server_number": number,
        "server_ip": server.ipv4,
        "server_ipv6_net": server.ipv6_net,
        "type": ["sw", "hw", "man"],
        "operating_status": server.operating_status.as_ref().ok_or_else(unavailable)?,
    }}))
}

fn find<'r>(robot: &'r Robot, path: &PathParams) -> Result<(u32, &'r RobotServer), Reply> {
    let number = path.get("number").parse().ok();
    number.and_then(|number| Some((number, robot.servers.get(&number)?))).ok_or_else(server_not_found)
}

fn summary(number: u32, server: &RobotServer) -> Value {
    json!({
        "server_number": number,
        "server_name": server.name,
        "server_ip": server.ipv4,
        "server_ipv6_net": server.ipv6_net,
        "product": server.product,
        "dc": server.dc,
        "traffic": "unlimited",
        "status": server.status,
        "cancelled": server.cancelled,
        "paid_until": "2030-01-31",
        "ip": server.ipv4.as_slice(),
        "subnet": server.ipv6_net.as_ref().map(|net| json!([{"ip": net, "mask": "64"}])),
    })
}

fn spend(limit: &mut CallLimit) -> Result<(), Reply> {
    if limit.take() { Ok(()) } else { Err(over_limit(limit)) }
}

fn over_limit(limit: &CallLimit) -> Reply {
    let error = json!({
        "status": 403,
        "code": "RATE_LIMIT_EXCEEDED",
        "message": "Rate limit exceeded",
        "max_request": limit.max,
        "interval": limit.interval.as_secs(),
    });
    Reply::json(403, wrap("error", error))
}

fn unauthorized() -> Reply {
    error(401, "UNAUTHORIZED", "Unauthorized").header("www-authenticate", "Basic realm=\"robot-ws\"")
}

fn server_not_found() -> Reply {
    error(404, "SERVER_NOT_FOUND", "Server not found")
}

fn error(status: u16, code: &str, message: &str) -> Reply {
    Reply::json(status, json!({"error": {"status": status, "code": code, "message": message}}))
}
