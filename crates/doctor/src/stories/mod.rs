//! `explain`: the detailed report on one object.

mod node;
mod pod;
mod service;
mod storage;
mod volumes;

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
            _ => {
                return Err(format!(
                    "cannot explain a {text:?}; the kinds are node, service, pod, pvc and storageclass"
                ));
            }
        })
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
        };
        let mut report = checks::diagnose(self, &planned, Some(&story.object));
        report.narrow_to(&story.object);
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
        Self { object: object.into(), facts: Vec::new(), tables: Vec::new() }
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
