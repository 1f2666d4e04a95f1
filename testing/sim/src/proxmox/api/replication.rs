//! Replication jobs: their definitions in the cluster, and their state on the host of their VM.

use serde_json::{Value, json};

use super::call::Call;
use super::error::Error;
use crate::ids;
use crate::json::Object;
use crate::proxmox::{Cluster, ReplicationJob, Version};

const OPTIONS: [&str; 5] = ["comment", "disable", "rate", "remove_job", "schedule"];

/// The VMID and the job's number.
fn parse_id(id: &str) -> Result<(u32, u32), Error> {
    let parsed =
        id.split_once('-').and_then(|(guest, number)| Some((guest.parse().ok()?, number.parse().ok()?)));
    parsed.ok_or_else(|| Error::parameter("id", "value does not match the regex pattern"))
}

fn require_write(cluster: &Cluster, call: &Call, id: &str) -> Result<(), Error> {
    let (guest, _) = parse_id(id)?;
    if cluster.version >= Version::Pve9 {
        call.require(cluster, &format!("/vms/{guest}"), &["VM.Replicate"])?;
    } else {
        call.require(cluster, "/storage", &["Datastore.Allocate"])?;
    }
    Ok(cluster.check_quorum()?)
}

fn visible<'c>(cluster: &'c Cluster, call: &Call) -> impl Iterator<Item = (&'c String, &'c ReplicationJob)> {
    cluster
        .replication
        .iter()
        .filter(|(_, job)| call.may(cluster, &format!("/vms/{}", job.guest), "VM.Audit"))
}

fn digest(cluster: &Cluster) -> String {
    ids::digest(
        &Value::from_iter(cluster.replication.iter().map(|job| definition(cluster, job))).to_string(),
        40,
    )
}

fn definition(cluster: &Cluster, (id, job): (&String, &ReplicationJob)) -> Value {
    let mut entry = json!({"id": id, "type": "local", "guest": job.guest, "target": job.target});
    entry.set_some("jobnum", parse_id(id).ok().map(|(_, number)| number));
    entry.set_some("source", cluster.vms.get(&job.guest).map(|vm| &*vm.host));
    entry.set_some("schedule", job.schedule.as_deref());
    entry.set_some("comment", job.comment.as_deref());
    entry.set_some("disable", job.disabled.then_some(1));
    entry.set_some("remove_job", job.removal.as_deref());
    entry
}

pub(super) fn list(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    call.accept(&[])?;
    Ok(visible(cluster, call).map(|job| definition(cluster, job)).collect())
}

fn find<'c>(cluster: &'c Cluster, call: &Call) -> Result<(&'c String, &'c ReplicationJob), Error> {
    call.accept(&[])?;
    let id = call.path.get("id");
    let found =
        cluster.replication.get_key_value(id).ok_or_else(|| format!("no such replication job '{id}'"))?;
    call.require(cluster, &format!("/vms/{}", found.1.guest), &["VM.Audit"]).map(|()| found)
}

pub(super) fn show(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    let mut entry = definition(cluster, find(cluster, call)?);
    entry.merge(json!({"digest": digest(cluster)}));
    Ok(entry)
}

fn set_options(job: &mut ReplicationJob, call: &Call) -> Result<(), Error> {
    let text = |name| call.params.get(name).map(String::from);
    if call.params.get("disable").is_some() {
        job.disabled = call.flag("disable")?;
    }
    job.removal = call.choice("remove_job", &["local", "full"])?.map(String::from).or(job.removal.take());
    job.schedule = text("schedule").or(job.schedule.take());
    job.comment = text("comment").or(job.comment.take());
    Ok(())
}

pub(super) fn create(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    call.accept(&[&OPTIONS[..], &["id", "target", "type"]].concat())?;
    let (id, target) = (call.required("id")?, call.required("target")?);
    call.required("type").and(call.choice("type", &["local"]))?;
    require_write(cluster, call, id)?;
    let (guest, _) = parse_id(id)?;
    let vm = cluster.vms.get(&guest).ok_or_else(|| format!("Guest '{guest}' does not exist."))?;
    let refusal = if !cluster.hosts.contains_key(target) {
        format!("Target '{target}' does not exist.")
    } else if vm.host == target {
        "Source and target must not be identical".into()
    } else if cluster.replicable_volumes(guest).is_empty() {
        "No replicatable volumes found".into()
    } else if cluster.replication.contains_key(id) {
        format!("replication job '{id}' already exists")
    } else if cluster.replication.values().any(|job| job.guest == guest && job.target == target) {
        format!("replication job for guest '{guest}' to target 'local/{target}' already exists")
    } else {
        let mut job = ReplicationJob::new(guest, target);
        set_options(&mut job, call)?;
        cluster.replication.insert(id.into(), job);
        return Ok(Value::Null);
    };
    Err(refusal.into())
}

fn job_to_change<'c>(cluster: &'c mut Cluster, call: &Call) -> Result<&'c mut ReplicationJob, Error> {
    let id = call.path.get("id");
    require_write(cluster, call, id)?;
    Ok(cluster.replication.get_mut(id).ok_or_else(|| format!("no such job '{id}'"))?)
}

pub(super) fn update(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    call.accept(&[&OPTIONS[..], &["delete", "digest"]].concat())?;
    let is_stale = call.params.get("digest").is_some_and(|sent| sent != digest(cluster));
    let job = job_to_change(cluster, call)?;
    if is_stale {
        return Err(Error::died("detected modified configuration - file changed by other user? Try again."));
    }
    set_options(job, call)?;
    for option in call.params.get("delete").into_iter().flat_map(|list| list.split(',')) {
        match option {
            "comment" => job.comment = None,
            "disable" => job.disabled = false,
            "remove_job" => job.removal = None,
            "schedule" => job.schedule = None,
            "rate" => {}
            _ => return Err(format!("no such option '{option}'").into()),
        }
    }
    Ok(Value::Null)
}

/// Only marks the job, which removes itself when it next runs. `force` drops it and leaves the copies.
pub(super) fn delete(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    call.accept(&["force", "keep"])?;
    let keeps = call.flag("keep")?;
    if !call.flag("force")? {
        job_to_change(cluster, call)?.removal = Some(if keeps { "local" } else { "full" }.into());
    } else if keeps {
        return Err(Error::parameter("keep", "conflicts with parameter 'force'"));
    } else {
        require_write(cluster, call, call.path.get("id"))?;
        cluster.replication.remove(call.path.get("id"));
    }
    Ok(Value::Null)
}

fn runs_here(cluster: &Cluster, call: &Call, job: &ReplicationJob) -> bool {
    cluster.vms.get(&job.guest).is_some_and(|vm| vm.host == call.path.get("node"))
}

fn state(cluster: &Cluster, (id, job): (&String, &ReplicationJob)) -> Value {
    let mut entry = definition(cluster, (id, job));
    entry.merge(json!({"vmtype": "qemu", "last_sync": job.last_sync.unwrap_or(0)}));
    entry.merge(json!({"fail_count": u8::from(job.error.is_some())}));
    entry.set_some("error", job.error.as_deref());
    entry
}

pub(super) fn states(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    call.relay(cluster)?;
    call.accept(&["guest"])?;
    let guest = call.number("guest")?;
    Ok(visible(cluster, call)
        .filter(|(_, job)| {
            runs_here(cluster, call, job) && guest.is_none_or(|guest| guest == job.guest as usize)
        })
        .map(|job| state(cluster, job))
        .collect())
}

fn find_here<'c>(cluster: &'c Cluster, call: &Call) -> Result<(&'c String, &'c ReplicationJob), Error> {
    call.relay(cluster)?;
    let (id, job) = find(cluster, call)?;
    if runs_here(cluster, call, job) {
        Ok((id, job))
    } else {
        Err(format!("no such replication job '{id}'").into())
    }
}

pub(super) fn status(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    Ok(state(cluster, find_here(cluster, call)?))
}

pub(super) fn schedule_now(cluster: &mut Cluster, call: &Call) -> Result<Value, Error> {
    find_here(cluster, call)?;
    job_to_change(cluster, call)?.is_due = true;
    Ok("".into())
}
