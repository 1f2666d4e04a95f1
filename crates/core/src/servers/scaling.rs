//! A group as cluster-autoscaler sees and changes it. All of it is in the ledger, so no call needs the cloud.

use jiff::Timestamp;

use super::{Departure, Failure, Ledger, Phase, ServerRecord, ServersSpec};
use crate::groups::{NodeGroup, NodeGroupSpec};

const PLACEHOLDER: &str = "kubemoor://";

/// A group that has servers and no `replicas`.
#[derive(Clone, Copy)]
pub struct ScalableGroup<'a> {
    pub group: &'a NodeGroup,
    pub spec: &'a NodeGroupSpec,
    pub servers: &'a ServersSpec,
    pub ledger: &'a Ledger,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InstanceState<'a> {
    Creating(Option<&'a Failure>),
    Running,
    Deleting,
}

impl<'a> ScalableGroup<'a> {
    pub fn of(group: &'a NodeGroup) -> Option<Self> {
        let spec = group.spec.as_ref().ok().filter(|spec| spec.replicas.is_none())?;
        let is_original = !group.deleting && group.stamp.as_ref() == Some(&group.uid);
        Some(Self {
            group,
            spec,
            servers: spec.servers.as_deref()?,
            ledger: group.ledger().filter(|_| is_original)?,
        })
    }

    pub fn size(&self) -> u32 {
        self.group.size(self.servers, self.ledger.size)
    }

    fn staying(&self) -> u32 {
        self.ledger
            .list
            .iter()
            .filter(|record| record.leaving.is_none())
            .count()
            .try_into()
            .unwrap_or(u32::MAX)
    }

    fn placeholder(&self, name: impl std::fmt::Display) -> String {
        format!("{PLACEHOLDER}{}/{name}", self.group.name)
    }

    /// What follows the group's name in one of its placeholders: a server's name, or the number of a place.
    fn placeheld<'i>(&self, id: &'i str) -> Option<&'i str> {
        id.strip_prefix(PLACEHOLDER)?.strip_prefix(&*self.group.name)?.strip_prefix('/')
    }

    /// Each server, and a placeholder for each place that has none yet. During a back-off those carry the error, which
    /// has the autoscaler turn to another group.
    pub fn instances(&self, now: Timestamp) -> impl Iterator<Item = (String, InstanceState<'a>)> {
        let failure = self
            .ledger
            .failure
            .as_ref()
            .filter(|failure| now < failure.retry_at && failure.departure != Departure::Gone);
        let servers = self.ledger.list.iter().map(|record| {
            let state = match (record.leaving, record.phase) {
                (Some(_), _) => InstanceState::Deleting,
                (None, Phase::Running) => InstanceState::Running,
                (None, _) => InstanceState::Creating(None),
            };
            (record.provider_id.clone().unwrap_or_else(|| self.placeholder(&record.name)), state)
        });
        let places = (self.staying()..self.size())
            .map(move |place| (self.placeholder(place), InstanceState::Creating(failure)));
        servers.chain(places)
    }

    fn names(&self, id: &str, record: &ServerRecord) -> bool {
        record.provider_id.as_deref() == Some(id) || self.placeheld(id) == Some(&record.name)
    }

    pub fn owns(&self, provider_id: &str) -> bool {
        self.placeheld(provider_id).is_some()
            || self.ledger.list.iter().any(|record| self.names(provider_id, record))
    }

    /// A decrease gives up only places that have no server.
    pub fn resized(&self, delta: i32) -> Result<Ledger, String> {
        let least = if delta < 0 { self.staying().max(self.servers.min) } else { 0 };
        let size =
            self.size().checked_add_signed(delta).filter(|size| (least..=self.servers.max).contains(size));
        let refusal =
            || format!("the size is {}, and must stay between {least} and {}", self.size(), self.servers.max);
        Ok(Ledger { size: size.ok_or_else(refusal)?, ..self.ledger.clone() })
    }

    /// The victims and the lower size, for one write. Naming a server again changes nothing.
    pub fn without(&self, provider_ids: &[&str]) -> Result<Ledger, String> {
        let (mut ledger, mut staying) = (Ledger { size: self.size(), ..self.ledger.clone() }, self.staying());
        let places = provider_ids.iter().filter_map(|id| self.placeheld(id)?.parse::<u32>().ok());
        ledger.size = places.map(|place| place.max(staying)).fold(ledger.size, u32::min);
        for id in provider_ids {
            if !self.owns(id) {
                return Err(format!("{id:?} is not one of its servers"));
            }
            if let Some(record) =
                ledger.list.iter_mut().find(|record| record.leaving.is_none() && self.names(id, record))
            {
                record.leaving = Some(Departure::Autoscaled);
                // A surge server of a rolling replacement holds no place.
                ledger.size = ledger.size.saturating_sub(u32::from(staying <= ledger.size));
                staying = staying.saturating_sub(1);
            }
        }
        if ledger.size < self.servers.min {
            return Err(format!("its size would fall below servers.min, which is {}", self.servers.min));
        }
        Ok(ledger)
    }
}
