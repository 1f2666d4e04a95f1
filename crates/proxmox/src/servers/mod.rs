//! The VMs of NodeGroups. Only the description goes with a clone, so it carries the mark.

mod mould;
mod seed;

use std::sync::Arc;
use std::time::Duration;

use kubemoor_core::cloud::{CloudError, ErrorKind, WriteError};
use kubemoor_core::servers::{ServerMark, ServerRecord, ServersSpec, Sighting};
use kubemoor_provider::{Mould, ServerMaker, async_trait};

use self::mould::Template;
use crate::api::{ProxmoxApi, Task, TaskState, VmAddress};
use crate::config::FeatureConfig;

/// A task that takes longer, as a full clone can, is looked at again later.
const TASK_PATIENCE: Duration = Duration::from_secs(300);

/// Ends a clone's description until it is configured. Any protection that it has by then is the template's, not a person's.
const UNFINISHED: &str = "Kubemoor has yet to configure this VM.";

pub(crate) struct Clones {
    pub api: Arc<ProxmoxApi>,
    pub region: String,
    pub features: Arc<FeatureConfig>,
}

fn description(mark: &ServerMark) -> String {
    mark.labels().map(|(key, value)| format!("{key}: {value}\n\n")).collect()
}

pub(crate) fn mark_in(description: &str) -> Option<ServerMark> {
    ServerMark::read(|key| {
        description.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim()))
    })
}

fn iso_name(record: &ServerRecord) -> String {
    format!("kubemoor-{}.iso", record.name)
}

fn vmid_of(id: Option<&str>) -> Result<u32, CloudError> {
    id.and_then(|id| id.parse().ok())
        .ok_or_else(|| CloudError::new(ErrorKind::Misconfigured, "the record has no VMID"))
}

/// Proxmox answers most refusals with 500, as a proxy does a failure, so only some errors are known to be final.
fn sorted(error: CloudError) -> WriteError {
    let fix = match error.kind {
        _ if error.detail.contains("config file already exists") => return WriteError::Stale(error.detail),
        ErrorKind::Forbidden => "grant the privilege that the answer names".into(),
        ErrorKind::Blocked => "turn off the VM's protection".into(),
        ErrorKind::NoRoom => error.fix.clone().unwrap_or_default(),
        _ if error.detail.contains(" answered 400: ") => {
            "correct what the answer names in the group's servers".into()
        }
        _ => return error.into(),
    };
    WriteError::refused(error.detail, fix)
}

impl Clones {
    async fn finish(&self, started: Result<Option<Task>, CloudError>) -> Result<(), WriteError> {
        let Some(task) = started.map_err(sorted)? else { return Ok(()) };
        match self.api.follow(&task, TASK_PATIENCE).await? {
            TaskState::Succeeded => Ok(()),
            TaskState::Running => {
                Err(CloudError::new(ErrorKind::BadAnswer, "its task still runs").with_fix("wait").into())
            }
            TaskState::Failed(error) => Err(match sorted(error) {
                WriteError::Failed(error) => WriteError::refused(error.detail, error.fix.unwrap_or_default()),
                known => known,
            }),
        }
    }

    async fn sight(&self, VmAddress { host, vmid }: VmAddress<'_>) -> Result<Sighting, CloudError> {
        let config = self.api.vm_config(host, vmid).await?;
        // Until a clone has ended, its config may have neither name nor mark.
        if config.lock.as_deref() == Some("clone") && config.uuid().is_none_or(|_| config.mark.is_none()) {
            let error = CloudError::new(ErrorKind::BadAnswer, format!("VM {vmid} has the lock \"clone\""));
            return Err(error.with_fix(format!("wait; if no clone runs, unlock VM {vmid} and destroy it")));
        }
        Ok(Sighting {
            id: vmid.to_string(),
            uuid: config.uuid(),
            name: config.name.unwrap_or_default(),
            mark: config.mark.map(|mark| *mark),
        })
    }

    /// The guest with this ID, and its host.
    async fn locate(&self, vmid: u32) -> Result<Option<(String, Sighting)>, CloudError> {
        let resources = self.api.resources(&mut Vec::new()).await?;
        match resources.iter().find(|resource| resource.vmid == Some(vmid)) {
            Some(guest) if guest.is_vm() => {
                Ok(Some((guest.host.clone(), self.sight(VmAddress { host: &guest.host, vmid }).await?)))
            }
            Some(guest) => {
                Ok(Some((guest.host.clone(), Sighting { id: vmid.to_string(), ..Sighting::default() })))
            }
            None if self.api.is_vmid_taken(vmid).await? => {
                let error = CloudError::new(
                    ErrorKind::Forbidden,
                    format!("VMID {vmid} is in use, by a guest that is not listed"),
                );
                Err(error.with_fix("grant VM.Audit on it"))
            }
            None => self.api.confirm_free(vmid, &resources).await.map(|()| None),
        }
    }

    /// The VM's host, if a direct read shows that it is still the one on record.
    async fn verify(
        &self,
        vmid: u32,
        record: &ServerRecord,
        mark: &ServerMark,
    ) -> Result<String, WriteError> {
        let (host, seen) =
            self.locate(vmid).await?.ok_or_else(|| WriteError::Stale(format!("VM {vmid} is gone")))?;
        mark.objection(record, &seen).map_or(Ok(host), |objection| Err(WriteError::Stale(objection)))
    }
}

#[async_trait]
impl ServerMaker for Clones {
    async fn prepare<'a>(&'a self, spec: &'a ServersSpec) -> Result<Box<dyn Mould + 'a>, WriteError> {
        Ok(Box::new(Template::find(self, spec).await?))
    }

    async fn find(&self, record: &ServerRecord, mark: &ServerMark) -> Result<Option<Sighting>, CloudError> {
        Ok(self
            .locate(vmid_of(record.id.as_deref())?)
            .await?
            .map(|(_, seen)| seen)
            .filter(|seen| seen.bears(mark)))
    }

    async fn read(&self, id: &str) -> Result<Option<Sighting>, CloudError> {
        Ok(self.locate(vmid_of(Some(id))?).await?.map(|(_, seen)| seen))
    }

    async fn destroy(&self, record: &ServerRecord, mark: &ServerMark) -> Result<(), WriteError> {
        let vmid = vmid_of(record.id.as_deref())?;
        let host = self.verify(vmid, record, mark).await?;
        let settings = self.api.vm_settings(&host, vmid).await?;
        let is_unfinished = settings
            .iter()
            .any(|setting| setting.value.as_deref().is_some_and(|text| text.contains(UNFINISHED)));
        for setting in settings {
            let value = setting.value.unwrap_or_default();
            if setting.key == "protection" && value == "1" {
                if !is_unfinished {
                    return Err(WriteError::refused(
                        format!("VM {vmid} is protected"),
                        "turn off the VM's protection",
                    ));
                }
                self.api
                    .configure_vm(VmAddress { host: &host, vmid }, &[("protection", "0")])
                    .await
                    .map_err(sorted)?;
            }
            // Destroying frees each disk that is named for the VM.
            if value.contains(&format!("vm-{vmid}-pvc-")) {
                let cause = format!(
                    "{} of VM {vmid} is a PersistentVolume, which would be destroyed with it",
                    setting.key
                );
                return Err(WriteError::refused(cause, "move its data, and remove the disk from the VM"));
            }
        }
        self.finish(self.api.switch_vm(VmAddress { host: &host, vmid }, false).await).await?;
        let host = self.verify(vmid, record, mark).await?;
        self.finish(self.api.purge_vm(VmAddress { host: &host, vmid }).await).await
    }

    async fn clean_up(&self, record: &ServerRecord) -> Result<(), WriteError> {
        let Some((host, storage)) = record.iso.as_deref().and_then(|place| place.split_once('/')) else {
            return Ok(());
        };
        let volume = format!("{storage}:iso/{}", iso_name(record));
        if self.api.isos(host, storage).await.map_err(sorted)?.contains(&volume) {
            self.finish(self.api.free_disk(host, storage, &volume).await).await?;
        }
        Ok(())
    }
}
