//! What Cinder and Nova do to volumes after they have answered.

use std::time::Instant;

use serde_json::json;

use super::BlockStorage;

/// The strings are IDs, the volume's or the copy's first.
#[derive(Clone, Debug)]
pub(super) enum Step {
    Create {
        id: String,
        source: Option<String>,
    },
    Delete(String),
    Extend(String, u64),
    Attach(String, String),
    Detach(String, String),
    /// Nova drops its record only after Cinder has.
    ForgetInNova(String, String),
    Copy(String),
    DeleteCopy(String),
}

impl BlockStorage {
    /// Ends all steps now, and those that follow from them.
    pub fn finish_steps(&mut self) {
        while !self.steps.is_empty() {
            let (_, _, step) = self.steps.remove(0);
            self.take(step);
        }
    }

    /// How many steps have not ended.
    pub fn running(&self) -> usize {
        self.steps.len()
    }

    pub(super) fn begin(&mut self, step: Step) {
        self.steps.push((Instant::now(), self.duration, step));
    }

    pub(super) fn catch_up(&mut self) {
        while let Some(due) = self.steps.iter().position(|(began, duration, _)| began.elapsed() >= *duration)
        {
            let (_, _, step) = self.steps.remove(due);
            self.take(step);
        }
    }

    fn fails(&mut self, name: &str) -> bool {
        self.failures.iter().position(|planned| *planned == name).map(|at| self.failures.remove(at)).is_some()
    }

    /// `None` if its object has gone meanwhile.
    fn take(&mut self, step: Step) -> Option<()> {
        match step {
            Step::Create { id, source } => {
                let size = self.volumes.get(&id)?.size;
                let fails =
                    self.fails("create") || self.backing.create(&id, size, source.as_deref()).is_err();
                let backup =
                    source.filter(|source| self.copies.get(source).is_some_and(|copy| copy.is_backup));
                let volume = self.volumes.get_mut(&id)?;
                volume.set_status(if fails { "error" } else { "available" });
                volume
                    .metadata
                    .extend(backup.filter(|_| !fails).map(|backup| ("src_backup_id".into(), backup)));
                let reason = "schedule allocate volume:Could not find any available weighted backend.";
                self.messages.extend(fails.then_some((id, reason)));
            }
            Step::Delete(id) if self.fails("delete") => {
                self.volumes.get_mut(&id)?.set_status("error_deleting")
            }
            Step::Delete(id) => {
                self.backing.delete(&id);
                self.volumes.remove(&id);
            }
            Step::Extend(id, size) => {
                let server = self.volumes.get(&id)?.servers().pop();
                if self.fails("extend") || self.backing.resize(server.as_deref(), &id, size).is_err() {
                    self.volumes.get_mut(&id)?.set_status("error_extending");
                    self.messages.insert(id, "extend volume:Volume Driver failed to extend volume.");
                } else {
                    let volume = self.volumes.get_mut(&id)?;
                    volume.size = size;
                    volume.come_to_rest();
                }
            }
            Step::Attach(id, server) => {
                let device = json!({"driver": "virtio-blk-pci", "serial": id});
                let fails = self.fails("attach") || self.backing.plug(&server, &id, device).is_err();
                let volume = self.volumes.get_mut(&id)?;
                volume.attachments.iter_mut().find(|one| one.server == server)?.is_complete = true;
                if fails { volume.forget(&server) } else { volume.come_to_rest() }
            }
            Step::Detach(id, server) => {
                let fails = self.fails("detach") || self.backing.unplug(&server, &id).is_err();
                let volume = self.volumes.get_mut(&id)?;
                volume.attachments.retain(|one| fails || one.server != server);
                volume.come_to_rest();
                if !fails {
                    self.begin(Step::ForgetInNova(id, server));
                }
            }
            Step::ForgetInNova(id, server) => _ = self.volumes.get_mut(&id)?.in_nova.remove(&server),
            Step::Copy(id) => {
                let copy = self.copies.get(&id)?.clone();
                let source = copy.snapshot_id.unwrap_or(copy.volume_id);
                let fails = self.fails(if copy.is_backup { "backup" } else { "snapshot" })
                    || self.backing.create(&id, copy.size, Some(&source)).is_err();
                self.copies.get_mut(&id)?.status = if fails { "error" } else { "available" }.into();
                self.messages.extend(fails.then_some((id, "create snapshot:Snapshot failed to create.")));
            }
            Step::DeleteCopy(id) => {
                self.backing.delete(&id);
                self.copies.remove(&id);
            }
        }
        Some(())
    }
}
