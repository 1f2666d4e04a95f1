//! What really happened, so that a campaign that does nothing shows, and fails.

use std::collections::BTreeMap;
use std::fmt::{self, Debug, Display};

#[derive(Default)]
pub struct Tally {
    pub seeds: Counts,
    pub churn: Counts,
    /// For a fault of the cloud, the calls that it hit.
    pub faults: Counts,
    /// Leaders that the script left alone, and that lost the Lease to an absent API server or a busy machine.
    pub lost_leases: u64,
    /// In tenths of a period.
    pub slowest_convergence: u32,
    pub most_growth_kib: u64,
}

#[derive(Default)]
pub struct Counts(BTreeMap<String, u64>);

impl Counts {
    /// `kind` is an enum's value, whose fields are left out.
    pub fn add(&mut self, kind: impl Debug, count: u64) {
        *self.0.entry(format!("{kind:?}").split('(').take(1).collect()).or_default() += count;
    }

    fn merge(&mut self, other: Self) {
        for (kind, count) in other.0 {
            *self.0.entry(kind).or_default() += count;
        }
    }
}

impl Tally {
    pub fn merge(&mut self, other: Self) {
        self.seeds.merge(other.seeds);
        self.churn.merge(other.churn);
        self.faults.merge(other.faults);
        self.lost_leases += other.lost_leases;
        self.slowest_convergence = self.slowest_convergence.max(other.slowest_convergence);
        self.most_growth_kib = self.most_growth_kib.max(other.most_growth_kib);
    }

    /// What was tried and never took effect.
    pub fn idle(&self) -> Vec<&String> {
        self.churn
            .0
            .iter()
            .chain(&self.faults.0)
            .filter(|(_, count)| **count == 0)
            .map(|(kind, _)| kind)
            .collect()
    }
}

impl Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries: Vec<_> = self.0.iter().map(|(kind, count)| format!("{kind} {count}")).collect();
        f.write_str(&entries.join(", "))
    }
}

impl Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  seeds   {}\n  churn   {}\n  faults  {}", self.seeds, self.churn, self.faults)?;
        writeln!(f, "  Leases lost besides: {}", self.lost_leases)?;
        writeln!(f, "  slowest convergence: {:.1} periods", f64::from(self.slowest_convergence) / 10.0)?;
        write!(f, "  most growth of a process: {} KiB", self.most_growth_kib)
    }
}
