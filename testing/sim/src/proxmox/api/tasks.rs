//! Starting tasks, and reading them on the host that runs them.

use serde_json::{Value, json};

use super::call::Call;
use super::error::Error;
use crate::json::Object;
use crate::proxmox::task::Work;
use crate::proxmox::{Cluster, Task};

/// Gives the UPID.
pub(super) fn start(cluster: &mut Cluster, call: &Call, kind: &str, subject: &str, work: Work) -> Value {
    cluster.start_task(call.path.get("node"), kind, subject, call.caller.name(), work).into()
}

/// With the parameter `delay`, a task that has ended already answers in place of its UPID.
pub(super) fn await_briefly(
    cluster: &Cluster,
    call: &Call,
    delay: &str,
    upid: Value,
    error_prefix: &str,
) -> Result<Value, Error> {
    let task =
        cluster.tasks.iter().rfind(|task| upid == task.upid).filter(|_| call.params.get(delay).is_some());
    match task.and_then(|task| task.exit_status.as_deref()) {
        None => Ok(upid),
        Some(status) if is_success(status) => Ok(Value::Null),
        Some(status) => Err(Error::died(&format!("{error_prefix}{status}"))),
    }
}

fn is_success(status: &str) -> bool {
    status == "OK" || status.starts_with("WARNINGS: ")
}

/// A user also sees the tasks of their tokens.
fn require_sight(cluster: &Cluster, call: &Call, task: &Task) -> Result<(), Error> {
    let caller = call.caller.name();
    if task.user == caller || task.user.split('!').next() == Some(caller) {
        return Ok(());
    }
    call.require(cluster, &format!("/nodes/{}", task.host), &["Sys.Audit"])
}

fn describe(task: &Task) -> Value {
    let (user, token) =
        task.user.split_once('!').map_or((&*task.user, None), |(user, token)| (user, Some(token)));
    let mut entry =
        json!({"upid": task.upid, "node": task.host, "type": task.kind, "id": task.subject, "user": user});
    entry.merge(json!({"pid": task.pid, "pstart": task.pid, "starttime": task.started}));
    entry.set_some("tokenid", token);
    entry
}

/// Newest first. Running tasks are left out unless `source` asks for them.
pub(super) fn list(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    call.relay(cluster)?;
    call.accept(&[
        "errors",
        "limit",
        "since",
        "source",
        "start",
        "typefilter",
        "until",
        "userfilter",
        "vmid",
    ])?;
    let source = call.choice("source", &["archive", "active", "all"])?.unwrap_or("archive");
    let (since, until, only_errors) = (call.number("since")?, call.number("until")?, call.flag("errors")?);
    let (start, limit) = (call.number("start")?.unwrap_or(0), call.number("limit")?.unwrap_or(50));
    let equals = |name, value: &str| call.params.get(name).is_none_or(|wanted| wanted == value);
    let entry = |task: &Task| {
        let mut entry = describe(task);
        entry.merge(match &task.exit_status {
            Some(status) => json!({"status": status, "endtime": task.started}),
            None => json!({"status": "RUNNING"}),
        });
        entry
    };
    Ok(cluster
        .tasks
        .iter()
        .rev()
        .filter(|task| task.host == call.path.get("node") && require_sight(cluster, call, task).is_ok())
        .filter(|task| source == "all" || (source == "active") == task.exit_status.is_none())
        .filter(|task| equals("typefilter", &task.kind) && equals("vmid", &task.subject))
        .filter(|task| call.params.get("userfilter").is_none_or(|part| task.user.contains(part)))
        .filter(|task| (since.unwrap_or(0)..=until.unwrap_or(usize::MAX)).contains(&(task.started as usize)))
        .filter(|task| !only_errors || task.exit_status.as_deref().is_some_and(|status| status != "OK"))
        .skip(start)
        .take(limit)
        .map(entry)
        .collect())
}

fn find<'c>(cluster: &'c Cluster, call: &Call, parameters: &[&str]) -> Result<&'c Task, Error> {
    call.relay(cluster)?;
    call.accept(parameters)?;
    let upid = call.path.get("upid");
    let task = cluster.tasks.iter().rfind(|task| task.upid == upid && task.host == call.path.get("node"));
    let problem = if upid.starts_with("UPID:") { "no such task" } else { "unable to parse worker upid" };
    let task = task.ok_or_else(|| Error::parameter("upid", problem))?;
    require_sight(cluster, call, task).map(|()| task)
}

pub(super) fn status(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    let task = find(cluster, call, &[])?;
    let mut status = describe(task);
    status.merge(json!({"status": if task.exit_status.is_some() { "stopped" } else { "running" }}));
    status.set_some("exitstatus", task.exit_status.as_deref());
    Ok(status)
}

pub(super) fn log(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    let task = find(cluster, call, &["limit", "start"])?;
    let limit = call.number("limit")?.map_or(50, |limit| if limit == 0 { usize::MAX } else { limit });
    let lines = task.log.iter().zip(1..).skip(call.number("start")?.unwrap_or(0)).take(limit);
    Ok(lines.map(|(text, number)| json!({"n": number, "t": text})).collect())
}
