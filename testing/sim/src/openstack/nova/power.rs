//! `/servers/{id}/action`: stopping and starting.

use serde_json::Value;

use super::Call;
use crate::openstack::Region;
use crate::openstack::fault::Fault;

pub(super) fn act(region: &mut Region, call: &Call) -> Result<Value, Fault> {
    let (id, server) = call.server(region)?;
    let (verb, task, from, to): (_, _, &[&str], _) = if call.body.get("os-stop").is_some() {
        ("stop", "powering-off", &["ACTIVE", "ERROR"], "SHUTOFF")
    } else if call.body.get("os-start").is_some() {
        ("start", "powering-on", &["SHUTOFF"], "ACTIVE")
    } else {
        return Err(Fault::new(400, "There is no such action"));
    };
    let conflict =
        |state: String| Fault::new(409, format!("Cannot '{verb}' instance {id} while it is in {state}"));
    if !from.contains(&server.status.as_str()) {
        return Err(conflict(format!("vm_state {}", super::server_view::states(&server.status).0)));
    }
    if let Some(task) = &server.task_state {
        return Err(conflict(format!("task_state {task}")));
    }
    if server.is_host_down {
        server.task_state = Some(task.to_owned());
    } else {
        server.status = to.to_owned();
    }
    Ok(Value::Null)
}
