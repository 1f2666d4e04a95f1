//! ZFS replication, and migration, which builds on it.

use super::Cluster;

/// A replication job. Its ID, `<vmid>-<number>`, is its key in [`Cluster::replication`].
#[derive(Clone, Debug)]
pub struct ReplicationJob {
    /// The VM whose disks it copies.
    pub guest: u32,
    /// The host that receives them.
    pub target: String,
    /// Its calendar expression, which has no effect here.
    pub schedule: Option<String>,
    /// Its comment.
    pub comment: Option<String>,
    /// A disabled job does not run, except to remove itself.
    pub disabled: bool,
    /// Set once it is marked for removal: `full` if the copies go too, else `local`.
    pub removal: Option<String>,
    /// Whether it is waiting to run, as a new job is.
    pub is_due: bool,
    /// When it last succeeded, in seconds since 1970.
    pub last_sync: Option<i64>,
    /// Why its last run failed.
    pub error: Option<String>,
}

impl ReplicationJob {
    /// A job that has not run yet.
    pub fn new(guest: u32, target: &str) -> Self {
        Self {
            guest,
            target: target.into(),
            schedule: None,
            comment: None,
            disabled: false,
            removal: None,
            is_due: true,
            last_sync: None,
            error: None,
        }
    }
}

impl Cluster {
    /// Runs every replication job, as if its time had come, even while replication is paused.
    pub fn replicate(&mut self) {
        for job in self.replication.values_mut() {
            job.is_due = true;
        }
        self.run_due_jobs();
    }

    /// Migrates a VM with its own local disks, as Proxmox does. To move it whatever it holds, set
    /// [`Vm::host`](super::Vm::host).
    ///
    /// # Errors
    /// The task's log, if the VM holds a local disk of another owner, or the target cannot take its disks.
    pub fn migrate_vm(&mut self, vmid: u32, target: &str) -> Result<(), String> {
        let vm = self.vms.get(&vmid).ok_or_else(|| format!("VM {vmid} does not exist"))?;
        let source = vm.host.clone();
        let aborted = |reason: String| format!("{reason}\nmigration aborted");
        if !self.is_online(target) {
            return Err(aborted("Can't connect to destination address using public key".into()));
        }
        let mut local = Vec::new();
        for volume in vm.referenced_volumes() {
            let id = self.parse_volume(&volume).map_err(aborted)?;
            self.activate(target, id.storage).map_err(aborted)?;
            if !id.is_shared && id.owner != vmid {
                let owner = id.owner;
                let reason =
                    format!("can't migrate local disk '{volume}': owned by other VM (owner = VM {owner})");
                return Err(aborted(format!("{reason}\ncan't migrate VM - check log")));
            }
            local.extend((!id.is_shared).then(|| volume.clone()));
        }
        if source == target {
            return Ok(());
        }
        local.iter().try_for_each(|volume| self.send_volume(volume, &source, target)).map_err(aborted)?;

        // A job towards the new host turns round, and the old host keeps its disks as the copies.
        let job = self.replication.values_mut().find(|job| job.guest == vmid && job.target == target);
        let kept = job.map(|job| job.target = source.clone()).map(|()| self.replicable_volumes(vmid));
        for volume in local.iter().filter(|volume| !kept.iter().flatten().any(|kept| kept == *volume)) {
            self.remove_volume(&source, volume);
        }
        self.vm(vmid).host = target.into();
        Ok(())
    }

    pub(super) fn is_replicated(&self, vmid: u32) -> bool {
        self.replication.values().any(|job| job.guest == vmid)
    }

    pub(super) fn can_replicate(&self, storage: &str) -> bool {
        self.storages.get(storage).is_some_and(|storage| storage.kind == "zfspool")
    }

    /// Only a VM's own disks are replicated.
    pub(super) fn replicable_volumes(&self, vmid: u32) -> Vec<String> {
        let drives = self.vms.get(&vmid).into_iter().flat_map(|vm| vm.drives().into_values());
        let volumes = drives.filter(|drive| drive.is("replicate", true)).map(|drive| drive.volume);
        let is_fit = |volume: &String| {
            self.parse_volume(volume).is_ok_and(|id| id.owner == vmid && self.can_replicate(id.storage))
        };
        volumes.filter(is_fit).collect()
    }

    /// A job runs on its VM's host, and so not while that is offline.
    pub(super) fn run_due_jobs(&mut self) {
        for (id, mut job) in self.replication.clone() {
            let source = self.vms.get(&job.guest).map(|vm| vm.host.clone());
            let Some(source) = source.filter(|host| self.is_online(host)) else { continue };
            if job.removal.is_none() && (job.disabled || !job.is_due) {
                continue;
            }
            let outcome = self.run_job(&job, &source);
            if outcome.is_ok() && job.removal.is_some() {
                self.replication.remove(&id);
                continue;
            }
            job.last_sync = outcome.is_ok().then(|| jiff::Timestamp::now().as_second()).or(job.last_sync);
            (job.is_due, job.error) = (false, outcome.err());
            self.replication.insert(id, job);
        }
    }

    fn run_job(&mut self, job: &ReplicationJob, source: &str) -> Result<(), String> {
        if job.removal.as_deref() == Some("local") || job.target == source {
            return Ok(());
        }
        if !self.is_online(&job.target) {
            return Err(format!("ssh: connect to host {} port 22: No route to host", job.target));
        }
        for volume in self.replicable_volumes(job.guest) {
            if job.removal.is_some() {
                self.remove_volume(&job.target, &volume);
            } else {
                self.send_volume(&volume, source, &job.target)?;
            }
        }
        Ok(())
    }

    fn is_online(&self, host: &str) -> bool {
        self.hosts.get(host).is_some_and(super::Host::is_online)
    }
}
