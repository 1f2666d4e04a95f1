//! A NodeGroup's `status.servers`. This is a stored format: add fields; never change one.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::ServerMark;
use crate::cloud::{AccountId, Instance};
use crate::groups::is_default;
use crate::{Uuid, printable};

/// It is written as a merge patch, so a field that can become empty must be serialised even then.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ledger {
    /// The cluster's identity, as the servers' marks have it.
    pub cluster: String,
    pub account: String,
    /// How many are wanted. The autoscaler sets it while the spec has no `replicas`.
    pub size: u32,
    pub count: u32,
    pub ready: u32,
    pub up_to_date: u32,
    pub last_serial: u32,
    #[serde(rename = "lastVMID")]
    pub last_vmid: Option<u32>,
    pub shape: Option<Shape>,
    pub failure: Option<Failure>,
    pub list: Vec<ServerRecord>,
}

/// What the Node of a new server would be like, for scaling from zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Shape {
    pub revision: String,
    pub cpus: u32,
    pub memory_bytes: u64,
    pub disk_bytes: Option<u64>,
    /// Only Hetzner tells it.
    pub architecture: Option<String>,
    pub region: Option<String>,
    pub zone: Option<String>,
    pub instance_type: Option<String>,
}

/// The latest of a run of servers that were refused, never joined or went missing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Failure {
    pub count: u32,
    pub retry_at: Timestamp,
    /// An edit of the spec ends the wait.
    pub generation: i64,
    pub server: String,
    pub departure: Departure,
    pub cause: String,
    pub fix: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServerRecord {
    /// Unique in the ledger, which a name is not if Nova has made a server twice.
    pub serial: u32,
    pub name: String,
    pub revision: String,
    pub requested: Timestamp,
    pub phase: Phase,
    #[serde(default, skip_serializing_if = "is_default")]
    pub leaving: Option<Departure>,
    /// On Proxmox it is chosen, and stored, before the VM exists.
    #[serde(default, skip_serializing_if = "is_default")]
    pub id: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub uuid: Option<String>,
    #[serde(default, rename = "providerID", skip_serializing_if = "is_default")]
    pub provider_id: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub node: Option<String>,
    /// `host/storage`, where Proxmox keeps its user data.
    #[serde(default, skip_serializing_if = "is_default")]
    pub iso: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// The cloud may or may not have it.
    #[default]
    Requested,
    Joining,
    /// Its Node has been Ready.
    Running,
    /// Nothing is left on it. There is no way back.
    Destroying,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Departure {
    ScaledDown,
    Autoscaled,
    Outdated,
    NotCreated,
    NotJoined,
    Gone,
    Duplicate,
}

impl Departure {
    /// As the rest of a sentence that begins "as".
    pub fn cause(self) -> &'static str {
        match self {
            Self::ScaledDown => "the group is larger than its size",
            Self::Autoscaled => "the autoscaler has chosen it",
            Self::Outdated => "it is being replaced",
            Self::NotCreated => "the cloud could not make it",
            Self::NotJoined => "it never joined",
            Self::Gone => "it is gone from the cloud",
            Self::Duplicate => "the cloud has made it twice",
        }
    }
}

impl Ledger {
    /// Whether the instance is on record. This gives labels; destroying needs [`ServerMark::objection`] as well.
    pub fn holds(&self, group_uid: &str, account: &AccountId, instance: &Instance) -> bool {
        self.account == account.as_str() && self.list.iter().any(|record| record.is(group_uid, instance))
    }

    pub fn mark(&self, group: &str, group_uid: &str, record: &ServerRecord) -> ServerMark {
        ServerMark {
            cluster: self.cluster.clone(),
            group: group.to_owned(),
            group_uid: group_uid.to_owned(),
            server: record.name.clone(),
        }
    }

    /// The servers that are in `next` alone, and those that begin to leave in it.
    pub fn changes_to<'a>(&self, next: &'a Self) -> (Vec<&'a str>, BTreeMap<Departure, Vec<&'a str>>) {
        let before: BTreeMap<_, _> = self.list.iter().map(|record| (record.serial, record.leaving)).collect();
        let (mut made, mut leaving) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for record in &next.list {
            match (before.get(&record.serial), record.leaving) {
                (None, None) => made.push(&*record.name),
                (None | Some(None), Some(departure)) => {
                    leaving.entry(departure).or_default().push(&*record.name)
                }
                _ => {}
            }
        }
        (made, leaving)
    }
}

impl ServerRecord {
    pub(super) fn is(&self, group_uid: &str, instance: &Instance) -> bool {
        if self.phase == Phase::Requested {
            let mark = instance.made.as_ref().map(|made| &made.mark);
            return mark.is_some_and(|mark| mark.server == self.name && mark.group_uid == group_uid)
                && self.id.as_ref().is_none_or(|id| *id == instance.id);
        }
        self.id.as_ref() == Some(&instance.id)
            && (instance.unreadable.is_some() || self.has_uuid(instance.uuid))
    }

    /// True too if none is on record, as in a cloud that never reuses an ID.
    pub fn has_uuid(&self, uuid: Option<Uuid>) -> bool {
        self.uuid.as_deref().is_none_or(|own| Uuid::parse(own) == uuid)
    }

    /// For people: `Running`, or `Draining, as …`.
    pub fn state(&self) -> String {
        printable(&match (self.phase, self.leaving) {
            (phase, None) => format!("{phase:?}"),
            (Phase::Destroying, Some(departure)) => format!("Destroying, as {}", departure.cause()),
            (_, Some(departure)) => format!("Draining, as {}", departure.cause()),
        })
    }
}
