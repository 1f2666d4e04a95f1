//! Reading and switching a VM's power.

use std::time::Duration;

use kubemoor_core::Fix;
use kubemoor_core::cloud::{CloudError, ErrorKind, PowerReading, Reason, WriteError};

use crate::api::{ProxmoxApi, Resource, TaskState, VmAddress};

/// How long a start or stop is followed, to learn whether it fails.
const TASK_PATIENCE: Duration = Duration::from_secs(30);
const UNLISTED: &str = "it is no longer listed";

async fn find(api: &ProxmoxApi, vmid: u32) -> Result<Option<Resource>, CloudError> {
    Ok(api.resources(&mut Vec::new()).await?.into_iter().find(|resource| resource.vmid == Some(vmid)))
}

pub(crate) async fn read(api: &ProxmoxApi, vmid: u32) -> Result<PowerReading, CloudError> {
    let Some(guest) = find(api, vmid).await? else { return Ok(PowerReading::NotOff(UNLISTED.to_owned())) };
    if guest.is_fenced() {
        // A host without quorum has an old copy of HA's state.
        if api.has_lost_quorum().await? {
            return Ok(PowerReading::NotOff("the host that says it is fenced has no quorum".to_owned()));
        }
        return Ok(PowerReading::Off { uuid: None, evidence: format!("HA has fenced host {}", guest.host) });
    }
    let uuid = api.vm_config(&guest.host, vmid).await?.uuid();
    let power = api.power_status(&guest.host, vmid).await?;
    let (status, ha_state) =
        (power.qmpstatus.unwrap_or(power.status.clone()), power.ha.state.as_deref().unwrap_or("unknown"));
    let is_settled_as = |wanted| power.ha.managed == Some(0) || ha_state == wanted;
    Ok(match (&*power.status, &*status, power.lock) {
        // A hibernated VM has the lock "suspended". Under the others, it may be about to start.
        (_, _, Some(lock)) => PowerReading::NotOff(format!("it is {status}, but has the lock {lock:?}")),
        ("stopped", ..) if is_settled_as("stopped") => {
            PowerReading::Off { uuid, evidence: format!("host {} has it stopped, with no lock", guest.host) }
        }
        ("stopped", ..) => PowerReading::NotOff(format!(
            "it is stopped, but its HA state is {ha_state:?}, so HA may start it"
        )),
        _ if !is_settled_as("started") => {
            PowerReading::NotOff(format!("it is {status}, and its HA state is {ha_state:?}"))
        }
        (_, "running" | "guest-panicked" | "internal-error", _) => PowerReading::Running { uuid },
        _ => PowerReading::NotOff(format!("its status is {status:?}")),
    })
}

/// `holders` names the configured user or token, for the command that grants the privilege.
pub(crate) async fn switch(
    api: &ProxmoxApi,
    vmid: u32,
    is_on: bool,
    holders: &str,
) -> Result<(), WriteError> {
    let guest = find(api, vmid).await?.ok_or_else(|| WriteError::Stale(UNLISTED.to_owned()))?;
    let task = match api.switch_vm(VmAddress { host: &guest.host, vmid }, is_on).await {
        Ok(Some(task)) => task,
        Ok(None) => return Ok(()),
        Err(error) if error.kind == ErrorKind::Forbidden => {
            // An entry on /vms replaces what the holder inherits from /, so it must repeat the auditor's role.
            let grant = format!(
                "pveum role add KubemoorPower --privs VM.PowerMgmt && pveum acl modify /vms --roles PVEAuditor,KubemoorPower {holders}"
            );
            let fix = Fix::command("grant VM.PowerMgmt on the VM; for all VMs, run: ", grant);
            return Err(WriteError::Refused(Reason::because(error.detail, fix)));
        }
        Err(error) => return Err(error.into()),
    };
    match api.follow(&task, TASK_PATIENCE).await? {
        // Even a stop whose task failed may have ended the process, so this is no refusal.
        TaskState::Failed(error) => Err(error.into()),
        TaskState::Succeeded | TaskState::Running => Ok(()),
    }
}
