//! Direct reads of single instances: the only evidence on which a Node is deleted or taken out of service.

use std::collections::BTreeMap;
use std::mem::discriminant;

use jiff::Timestamp;

use super::AccountId;
use super::{CloudError, Reason};
use crate::Uuid;

/// What a cloud says when asked for one instance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum InstanceLookup {
    Present {
        uuid: Option<Uuid>,
    },
    /// The cloud itself says that the instance does not exist. The text is its answer.
    Gone(String),
    /// It exists, but these credentials may not see it.
    Hidden(Box<Reason>),
    /// It exists, but the cloud cannot describe it just now.
    Unreadable(Box<Reason>),
}

/// What a cloud says when asked whether one instance is off. The texts give its answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PowerReading {
    /// The guest's memory is gone, and nothing is under way that would start it.
    Off {
        uuid: Option<Uuid>,
        evidence: String,
    },
    /// It runs, and is neither paused nor locked nor in the middle of a change.
    Running {
        uuid: Option<Uuid>,
    },
    NotOff(String),
}

/// The instance of one Node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReadTarget {
    pub node: String,
    pub id: String,
    /// The expected UUID. It is set only if a different UUID under the same ID proves that the machine was replaced.
    pub uuid: Option<Uuid>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    IsGone,
    IsOff,
}

/// Read `subject`; if it seems gone, read `witness` with the same credentials.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReadRequest {
    pub account: AccountId,
    /// Keeps the result from being applied to a later Node of the same name.
    pub node_uid: String,
    pub question: Question,
    pub subject: ReadTarget,
    pub witness: Option<ReadTarget>,
}

/// What a [`ReadRequest`] established.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Gone {
        evidence: String,
        witness: String,
    },
    /// The instance seems gone, but no witness was seen, so the credentials may be for the wrong project.
    Unwitnessed {
        evidence: String,
    },
    Exists,
    Off(String),
    Running,
    NotOff(String),
    Hidden(Box<Reason>),
    Unreadable(Box<Reason>),
    Failed(CloudError),
}

impl ReadTarget {
    /// Returns the evidence if `lookup` shows that this instance is gone or has been replaced.
    pub fn absence(&self, lookup: &InstanceLookup) -> Option<String> {
        match (lookup, self.uuid) {
            (InstanceLookup::Gone(evidence), _) => Some(evidence.clone()),
            (InstanceLookup::Present { uuid: Some(found) }, Some(expected)) if *found != expected => {
                Some(format!("{} now has UUID {found}, and the Node's is {expected}", self.id))
            }
            _ => None,
        }
    }
}

impl ReadRequest {
    pub fn judge_power(&self, reading: Result<PowerReading, CloudError>) -> Verdict {
        let replacement = |uuid| self.subject.absence(&InstanceLookup::Present { uuid });
        match reading {
            Ok(PowerReading::Off { uuid, evidence }) => {
                replacement(uuid).map_or(Verdict::Off(evidence), Verdict::NotOff)
            }
            Ok(PowerReading::Running { uuid }) => replacement(uuid).map_or(Verdict::Running, Verdict::NotOff),
            Ok(PowerReading::NotOff(state)) => Verdict::NotOff(state),
            Err(error) => Verdict::Failed(error),
        }
    }

    pub fn judge(
        &self,
        subject: Result<InstanceLookup, CloudError>,
        witness: Option<Result<InstanceLookup, CloudError>>,
    ) -> Verdict {
        let lookup = match subject {
            Ok(lookup) => lookup,
            Err(error) => return Verdict::Failed(error),
        };
        let Some(evidence) = self.subject.absence(&lookup) else {
            return match lookup {
                InstanceLookup::Hidden(unknown) => Verdict::Hidden(unknown),
                InstanceLookup::Unreadable(unknown) => Verdict::Unreadable(unknown),
                InstanceLookup::Present { .. } | InstanceLookup::Gone(_) => Verdict::Exists,
            };
        };
        match (&self.witness, witness) {
            (Some(target), Some(Ok(seen @ InstanceLookup::Present { .. })))
                if target.absence(&seen).is_none() =>
            {
                Verdict::Gone { evidence, witness: target.node.clone() }
            }
            (_, Some(Err(error))) => Verdict::Failed(error),
            _ => Verdict::Unwitnessed { evidence },
        }
    }
}

impl Verdict {
    /// Why a read of the power showed neither an instance that is off nor one that plainly runs.
    pub fn doubt(&self) -> Option<&str> {
        match self {
            Self::NotOff(state) => Some(state),
            Self::Failed(error) => Some(&error.detail),
            _ => None,
        }
    }

    /// Whether this verdict can come from a read with that question.
    pub fn answers(&self, question: Question) -> bool {
        match self {
            Self::Failed(_) => true,
            Self::Off(_) | Self::Running | Self::NotOff(_) => question == Question::IsOff,
            _ => question == Question::IsGone,
        }
    }
}

/// An unbroken run of reads with the same kind of verdict.
#[derive(Clone, Debug)]
pub struct Streak {
    pub verdict: Verdict,
    pub reads: u32,
    pub first_at: Timestamp,
    pub last_at: Timestamp,
}

/// The latest reads, by Node name and account.
#[derive(Debug, Default)]
pub struct DirectReads(BTreeMap<String, BTreeMap<AccountId, Streak>>);

impl DirectReads {
    pub fn record(&mut self, request: &ReadRequest, verdict: Verdict, at: Timestamp) {
        let streaks = self.0.entry(request.subject.node.clone()).or_default();
        let (first_at, reads) = match streaks.get(&request.account) {
            Some(streak) if discriminant(&streak.verdict) == discriminant(&verdict) => {
                (streak.first_at, streak.reads.saturating_add(1))
            }
            _ => (at, 1),
        };
        streaks.insert(request.account.clone(), Streak { verdict, reads, first_at, last_at: at });
    }

    pub fn streak(&self, node: &str, account: &AccountId, question: Question) -> Option<&Streak> {
        self.0.get(node)?.get(account).filter(|streak| streak.verdict.answers(question))
    }

    pub fn forget_node(&mut self, node: &str) {
        self.0.remove(node);
    }

    /// Drops the reads that count towards a power-off. They hold only while the Nodes are watched without a break.
    pub fn forget_running(&mut self) {
        for streaks in self.0.values_mut() {
            streaks.retain(|_, streak| streak.verdict != Verdict::Running);
        }
    }

    /// Drops an account's reads when its credentials change, as reads made with the old ones no longer prove anything.
    pub fn forget_account(&mut self, account: &AccountId) {
        self.0.retain(|_, streaks| {
            streaks.remove(account);
            !streaks.is_empty()
        });
    }
}
