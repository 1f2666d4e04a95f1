//! The mark on a server that a group has made. This is a stored format.

use super::ServerRecord;
use crate::Uuid;

/// Nova takes no `/` in a key.
const KEYS: [&str; 4] = ["kubemoor-cluster", "kubemoor-group", "kubemoor-group-uid", "kubemoor-server"];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ServerMark {
    pub cluster: String,
    pub group: String,
    pub group_uid: String,
    pub server: String,
}

/// What a listing says of a server with a mark.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MadeServer {
    pub mark: ServerMark,
    /// Why the cloud has given up on it.
    pub fault: Option<String>,
    /// Such as `3.99 a month`.
    pub cost: Option<String>,
}

/// A server, as a direct read shows it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sighting {
    pub id: String,
    pub name: String,
    /// Only where an ID can be used again.
    pub uuid: Option<Uuid>,
    pub mark: Option<ServerMark>,
}

impl ServerMark {
    /// From a server's labels or metadata.
    pub fn read<'a>(label: impl Fn(&str) -> Option<&'a str>) -> Option<Self> {
        let [cluster, group, group_uid, server] = KEYS.map(|key| label(key).map(str::to_owned));
        Some(Self { cluster: cluster?, group: group?, group_uid: group_uid?, server: server? })
    }

    pub fn labels(&self) -> impl Iterator<Item = (String, String)> {
        let values = [&self.cluster, &self.group, &self.group_uid, &self.server];
        KEYS.into_iter().zip(values).map(|(key, value)| (key.to_owned(), value.clone()))
    }

    /// Why the server that was read must not be destroyed as the one on `record`.
    pub fn objection(&self, record: &ServerRecord, seen: &Sighting) -> Option<String> {
        let uuid = record.uuid.as_deref().and_then(Uuid::parse);
        Some(if record.id.as_ref() != Some(&seen.id) || uuid != seen.uuid {
            format!("{} is not the machine on record", seen.id)
        } else if seen.mark.as_ref() != Some(self) {
            format!("{} lacks this group's mark", seen.id)
        } else if seen.name != record.name {
            format!("{} is now named {:?}", seen.id, seen.name)
        } else {
            return None;
        })
    }
}

impl Sighting {
    /// Whether it has both the mark and the name that the mark gives.
    pub fn bears(&self, mark: &ServerMark) -> bool {
        self.mark.as_ref() == Some(mark) && self.name == mark.server
    }
}
