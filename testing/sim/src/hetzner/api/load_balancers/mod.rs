//! `/load_balancers`.

pub(super) mod attachment;
mod create;
mod limits;
pub(super) mod listeners;
pub(super) mod settings;
pub(super) mod targets;
mod view;

use serde_json::Value;

pub(super) use self::create::create;
pub(super) use self::targets::balancers_of;
use super::error::Error;
use super::input::set_if_sent;
use super::list::{self, Row};
use super::{Call, actions, labels};
use crate::hetzner::action::Work;
use crate::hetzner::{LoadBalancer, Project, Resource};
use crate::json::wrap;

pub(super) fn list(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let rows = project.load_balancers.iter().map(|(&id, balancer)| Row {
        id,
        name: &balancer.name,
        labels: &balancer.labels,
        created: balancer.created,
        resource: balancer,
    });
    list::page(call, "load_balancers", rows, |id, balancer| view::render(project, call.account, id, balancer))
}

pub(super) fn show(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, balancer) = call.find("load balancer", &project.load_balancers)?;
    Ok(wrap("load_balancer", view::render(project, call.account, id, balancer)))
}

pub(super) fn update(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, balancer) = find_idle(project, call)?;
    let mut changed = balancer.clone();
    set_if_sent(&mut changed.name, call.input().name()?);
    set_if_sent(&mut changed.labels, labels::read(&call.input())?);
    if changed.name != balancer.name {
        ensure_name_is_free(project, &changed.name)?;
    }
    project.load_balancers.insert(id, changed);
    show(project, call)
}

pub(super) fn delete(project: &mut Project, call: &Call) -> Result<Value, Error> {
    let (id, balancer) = find_idle(project, call)?;
    if balancer.protected {
        return Err(Error::new(423, "protected", "load balancer deletion is protected"));
    }
    if !call.account.delete_returns_action {
        project.load_balancers.remove(&id);
        return Ok(Value::Null);
    }
    let work = Work::new(move |project| {
        project.load_balancers.remove(&id);
        Ok(())
    });
    Ok(actions::start(project, "delete_load_balancer", &[Resource::LoadBalancer(id)], work))
}

/// The balancer in the path, if it can be written to now.
fn find_idle<'p>(project: &'p Project, call: &Call) -> Result<(u64, &'p LoadBalancer), Error> {
    let (id, balancer) = call.find("load balancer", &project.load_balancers)?;
    if balancer.locked_by_support {
        return Err(Error::new(423, "resource_locked", "the load balancer is locked; contact support"));
    }
    actions::ensure_idle(project, Resource::LoadBalancer(id))?;
    Ok((id, balancer))
}

fn ensure_name_is_free(project: &Project, name: &str) -> Result<(), Error> {
    let is_taken = project.load_balancers.values().any(|balancer| balancer.name == name);
    if is_taken { Err(Error::name_taken()) } else { Ok(()) }
}

fn not_attached() -> Error {
    Error::refused("load_balancer_not_attached_to_network", "the load balancer is not attached to a network")
}

/// The effect meets the balancer as it is at the end, so a test's edits in between are kept.
fn work_on(id: u64, effect: impl Fn(&mut LoadBalancer) + Send + Sync + 'static) -> Work {
    Work::new(move |project| {
        effect(project.load_balancers.get_mut(&id).ok_or_else(actions::resource_gone)?);
        Ok(())
    })
}

/// Starts an action that holds only the balancer.
fn change(
    project: &mut Project,
    id: u64,
    command: &str,
    effect: impl Fn(&mut LoadBalancer) + Send + Sync + 'static,
) -> Result<Value, Error> {
    Ok(actions::start(project, command, &[Resource::LoadBalancer(id)], work_on(id, effect)))
}
