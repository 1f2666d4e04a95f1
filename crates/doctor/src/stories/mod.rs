//! `explain`: the detailed report on one object.

mod group;
mod host;
mod node;
mod pod;
mod service;
mod storage;
pub(crate) mod volumes;

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::snapshot::Unread;
use kubemoor_core::closest;
use kubemoor_core::printable;

use crate::input::DoctorInput;
use crate::report::{ReportForm, ReportTable, Story};
use crate::{Object, Report, changes, checks};

/// The kinds of object that `explain` supports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExplainKind {
    Node,
    Service,
    Pod,
    Claim,
    StorageClass,
    Volume,
    NodeGroup,
    StatefulSet,
    /// A hypervisor.
    Host,
}

impl FromStr for ExplainKind {
    type Err = String;

    /// By the names that kubectl takes.
    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text.to_ascii_lowercase().split('.').next().unwrap_or_default() {
            "node" | "nodes" | "no" => Self::Node,
            "service" | "services" | "svc" => Self::Service,
            "pod" | "pods" | "po" => Self::Pod,
            "persistentvolumeclaim" | "persistentvolumeclaims" | "pvc" => Self::Claim,
            "storageclass" | "storageclasses" | "sc" => Self::StorageClass,
            "persistentvolume" | "persistentvolumes" | "pv" => Self::Volume,
            "nodegroup" | "nodegroups" => Self::NodeGroup,
            "statefulset" | "statefulsets" | "sts" => Self::StatefulSet,
            "host" | "hosts" => Self::Host,
            _ => {
                return Err(format!(
                    "cannot explain a {text:?}; the kinds are host, node, nodegroup, service, pod, statefulset, pvc, pv and storageclass"
                ));
            }
        })
    }
}

impl ExplainKind {
    /// Whether a verdict on such an object needs this kind, given by its plural name.
    fn rests_on(self, plural: &str) -> bool {
        let of_storage = [
            "persistentvolumeclaims",
            "persistentvolumes",
            "storageclasses",
            "volumeattachments",
            "csinodes",
        ];
        match self {
            Self::Node | Self::NodeGroup => plural == "nodegroups",
            Self::Service => matches!(plural, "services" | "pods"),
            Self::Pod | Self::StatefulSet => {
                of_storage.contains(&plural) || matches!(plural, "pods" | "events")
            }
            Self::Host => of_storage.contains(&plural) || plural == "pods",
            Self::Claim | Self::Volume | Self::StorageClass => of_storage.contains(&plural),
        }
    }
}

impl DoctorInput {
    /// `namespace` is ignored for a kind that has none. Fails if there is no such object.
    pub fn explain(&self, kind: ExplainKind, namespace: &str, name: &str) -> Result<Report, String> {
        let (planned, snapshot) = (self.plans(), &self.snapshot);
        let wanted = ExplainTarget { namespace, name };
        let (story, changes) = match kind {
            ExplainKind::Node => {
                let all = planned.nodes.iter().map(|one| (Object::from(one.node), one));
                let planned = wanted.among("nodes", snapshot.nodes.unread(), all)?;
                (
                    node::tell(self, planned),
                    if self.has_cloud() { changes::of_node(planned) } else { Vec::new() },
                )
            }
            ExplainKind::Host => {
                let mut by_host = BTreeMap::<_, Vec<_>>::new();
                for node in self.world.cluster.nodes() {
                    if let Some(host) = checks::hosts::host_of(self, node) {
                        by_host.entry(host).or_default().push(node);
                    }
                }
                let all = by_host.into_iter().map(|(host, guests)| (Object::new("Host", "", host), guests));
                let guests = match snapshot.nodes.unread() {
                    unread @ Some(_) => wanted.among("nodes", unread, all)?,
                    None => wanted.among("hosts that Nodes are known to be on", None, all)?,
                };
                (host::tell(self, name, &guests), Vec::new())
            }
            ExplainKind::Service => {
                let service =
                    wanted.among("services", snapshot.services.unread(), named(snapshot.services.iter()))?;
                let planned = planned.services.iter().find(|one| one.service.key() == service.key());
                (service::tell(self, service, planned), planned.map(changes::of_service).unwrap_or_default())
            }
            ExplainKind::Pod => {
                let pod = wanted.among("pods", snapshot.pods.unread(), named(snapshot.pods.iter()))?;
                (pod::tell(self, pod), Vec::new())
            }
            ExplainKind::Claim => {
                let claim = wanted.among(
                    "persistentvolumeclaims",
                    snapshot.claims.unread(),
                    named(snapshot.claims.iter()),
                )?;
                (storage::tell_claim(self, claim), Vec::new())
            }
            ExplainKind::StorageClass => {
                let class = wanted.among(
                    "storageclasses",
                    snapshot.classes.unread(),
                    named(snapshot.classes.iter()),
                )?;
                (storage::tell_class(self, class), Vec::new())
            }
            ExplainKind::Volume => {
                let all =
                    snapshot.volumes.iter().map(|one| (Object::new("PersistentVolume", "", &one.name), one));
                (
                    volumes::tell_volume(
                        self,
                        wanted.among("persistentvolumes", snapshot.volumes.unread(), all)?,
                    ),
                    Vec::new(),
                )
            }
            ExplainKind::NodeGroup => {
                let all = snapshot.groups.iter().map(|one| (Object::new("NodeGroup", "", &one.name), one));
                (
                    group::tell(self, wanted.among("nodegroups", snapshot.groups.unread(), all)?, &planned),
                    Vec::new(),
                )
            }
            ExplainKind::StatefulSet => {
                let set = wanted.among(
                    "statefulsets",
                    snapshot.stateful_sets.unread(),
                    named(snapshot.stateful_sets.iter()),
                )?;
                (pod::tell_stateful_set(self, set), Vec::new())
            }
        };
        let objects = story.objects();
        let mut report = checks::diagnose(self, &planned, &objects);
        report.narrow_to(&objects);
        report.unread.retain(|plural| kind.rests_on(plural));
        (report.changes, report.form) = (changes, ReportForm::Story(story));
        Ok(report)
    }
}

fn named<'a, T: 'a>(items: impl Iterator<Item = &'a T>) -> impl Iterator<Item = (Object, &'a T)>
where
    Object: From<&'a T>,
{
    items.map(|item| (item.into(), item))
}

struct ExplainTarget<'a> {
    namespace: &'a str,
    name: &'a str,
}

impl ExplainTarget<'_> {
    fn among<T>(
        &self,
        plural: &str,
        unread: Option<&Unread>,
        all: impl Iterator<Item = (Object, T)>,
    ) -> Result<T, String> {
        let mut others = Vec::new();
        for (object, item) in all {
            if object.name == self.name && (object.namespace.is_empty() || object.namespace == self.namespace)
            {
                return Ok(item);
            }
            others.push(object);
        }
        let meant = closest(self.name, others.iter().map(|other| &*other.name));
        let meant = others.iter().find(|other| Some(&*other.name) == meant);
        let hint = meant.map(|other| format!("; did you mean {}?", other.key())).unwrap_or_default();
        let place = match others.first() {
            Some(other) if !other.namespace.is_empty() => format!(" in namespace {}", self.namespace),
            _ => String::new(),
        };
        Err(printable(&unread.map_or_else(
            || format!("none of the {plural}{place} is called {}{hint}", self.name),
            |why| why.explain(plural),
        )))
    }
}

impl Story {
    fn of(object: impl Into<Object>) -> Self {
        Self {
            object: object.into(),
            parts: Vec::new(),
            facts: Vec::new(),
            tables: Vec::new(),
            commands: Vec::new(),
        }
    }

    fn fact(&mut self, name: &str, value: impl Into<String>) {
        self.facts.push((name.to_owned(), value.into()));
    }

    fn table<const N: usize>(
        &mut self,
        columns: &'static [&'static str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let rows: Vec<_> = rows.into_iter().map(Vec::from).collect();
        self.tables.extend((!rows.is_empty()).then_some(ReportTable { columns, rows }));
    }
}
