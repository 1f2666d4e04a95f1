//! Reads what `kubectl get -o yaml` or `-o json` printed, one object at a time.
//!
//! Both formats are cut into objects in JSON, which the decoders for the API server's answers then read.

mod json;
mod objects;
mod redact;
mod text;
mod yaml;

use std::io::Read;

use crate::snapshot::Snapshot;
use kubemoor_core::printable;

use self::objects::DumpObjects;
pub use self::redact::Harmless;
use self::redact::Redaction;
use self::text::{Meter, Start};

/// The command that makes a dump with everything that `doctor` checks, and no secrets.
pub const DUMP_COMMAND: &str = "kubectl get nodes,services,pods,deployments,daemonsets,statefulsets,pv,pvc,storageclasses,\
                                csistoragecapacities,volumeattachments,csinodes,csidrivers,events,\
                                leases,roles,rolebindings,clusterroles,clusterrolebindings \
                                --all-namespaces -o json | kubemoor redact > dump.json";

/// Why a dump cannot be used. It quotes no value, as a dump may hold Secrets.
#[derive(Debug, thiserror::Error)]
#[error("{}: {}\n  to make a good dump, run:\n  {DUMP_COMMAND}", printable(.place), printable(.problem))]
pub struct DumpError {
    place: String,
    problem: String,
}

/// A line, counted from 1, and what is wrong there.
struct DumpProblem(usize, String);

impl DumpProblem {
    fn cut_short(line: usize) -> Self {
        Self(line, "the dump is cut short".to_owned())
    }
}

/// The objects of one or more dumps.
#[derive(Default)]
pub struct Dump {
    objects: DumpObjects,
    names: Vec<String>,
}

impl Dump {
    /// A dump that is read in order to be [shared](Self::redacted). Of the containers' variables and flags, it
    /// keeps only the `harmless` values.
    pub fn redacting(harmless: Harmless) -> Self {
        let mut dump = Self::default();
        dump.objects.redaction = Some(Redaction::new(harmless));
        dump
    }

    /// `name` is what errors call the input.
    pub fn read(&mut self, name: &str, input: impl Read) -> Result<(), DumpError> {
        self.names.push(name.to_owned());
        let meter = Meter::default();
        let outcome = match text::open(input, &meter) {
            Ok((Start::Json, text)) => json::read(text, &meter, &mut self.objects),
            Ok((Start::Yaml, text)) => yaml::read(text, &meter, &mut self.objects),
            Err(problem) => return Err(DumpError { place: name.to_owned(), problem }),
        };
        // The meter's problem comes first: after a read error or an oversized object, the parser sees only an early
        // end.
        let problem = meter.take_problem().or(outcome.err());
        problem.map_or(Ok(()), |DumpProblem(line, problem)| {
            Err(DumpError { place: format!("{name}:{line}"), problem })
        })
    }

    /// The objects as a List in JSON, without the fields that could hold a secret.
    pub fn redacted(mut self) -> Result<String, DumpError> {
        let list = self.objects.redaction.take().map(Redaction::finish).unwrap_or_default();
        self.finish().map(|_| list)
    }

    pub fn finish(self) -> Result<Snapshot, DumpError> {
        self.objects.finish().map_err(|problem| DumpError { place: self.names.join(", "), problem })
    }
}

#[cfg(test)]
mod tests;
