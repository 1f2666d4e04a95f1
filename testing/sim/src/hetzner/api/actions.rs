//! `/actions`, and the answer to a write that starts one.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::error::Error;
use super::{Call, rfc3339};
use crate::hetzner::action::Work;
use crate::hetzner::{Action, ActionError, Project, Resource};
use crate::json::wrap;

/// Unknown IDs are left out, and there are no pages.
pub(super) fn list(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let ids: Result<BTreeSet<u64>, _> = call.query.all("id").into_iter().map(str::parse).collect();
    let ids = ids.map_err(|_| Error::invalid_input("id", "Not a valid integer."))?;
    if ids.is_empty() {
        return Err(Error::typical(410));
    }
    let known = ids.into_iter().filter_map(|id| Some(render(id, project.actions.log.get(&id)?)));
    Ok(wrap("actions", Value::from_iter(known)))
}

pub(super) fn show(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, action) = call.find("action", &project.actions.log).map_err(|_| Error::unknown_action())?;
    Ok(wrap("action", render(id, action)))
}

/// Starts an action, and returns a body that shows it running.
pub(super) fn start(project: &mut Project, command: &str, resources: &[Resource], work: Work) -> Value {
    let (id, action) = project.actions.start(command, resources, work);
    wrap("action", render(id, action))
}

pub(super) fn ensure_idle(project: &Project, resource: Resource) -> Result<(), Error> {
    match resource {
        _ if !project.actions.holds(resource) => Ok(()),
        Resource::Network(_) => Err(Error::typical(409)),
        _ => Err(Error::typical(423)),
    }
}

/// How an action ends whose resource was removed while it ran.
pub(super) fn resource_gone() -> ActionError {
    ActionError::new("action_failed")
}

pub(super) fn render_error(error: &ActionError) -> Value {
    json!({"code": error.code, "message": error.message})
}

pub(super) fn render(id: u64, action: &Action) -> Value {
    let (status, progress) = match (action.finished, &action.error) {
        (None, _) => ("running", 0),
        (_, None) => ("success", 100),
        _ => ("error", 100),
    };
    let resources = action.resources.iter().map(|resource| match resource {
        Resource::LoadBalancer(id) => json!({"id": id, "type": "load_balancer"}),
        Resource::Server(id) => json!({"id": id, "type": "server"}),
        Resource::Volume(id) => json!({"id": id, "type": "volume"}),
        Resource::Network(id) => json!({"id": id, "type": "network"}),
        Resource::Certificate(id) => json!({"id": id, "type": "certificate"}),
    });
    json!({
        "id": id,
        "command": action.command,
        "status": status,
        "progress": progress,
        "started": rfc3339(action.started),
        "finished": action.finished.map(rfc3339),
        "resources": Value::from_iter(resources),
        "error": action.error.as_ref().map(render_error),
    })
}
