//! The benchmark's result, as Markdown.

use std::fmt;

use crate::table::Table;

const MEMORY_LIMIT_MIB: f64 = 32.0;

#[derive(Default)]
pub struct Report {
    sections: Vec<String>,
    verdicts: Vec<Verdict>,
}

pub struct Verdict {
    pub target: String,
    /// The cloud and the scenario.
    pub case: String,
    pub measured: String,
    pub is_met: bool,
}

impl Verdict {
    pub fn on_memory(case: String, peak_mib: f64) -> Self {
        Self::on_memory_under(MEMORY_LIMIT_MIB, case, peak_mib)
    }

    pub fn on_memory_under(limit_mib: f64, case: String, peak_mib: f64) -> Self {
        Self {
            target: format!("Under {limit_mib} MiB"),
            case,
            measured: format!("{peak_mib:.1} MiB"),
            is_met: peak_mib < limit_mib,
        }
    }
}

pub fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

impl Report {
    pub fn add_table<const COLUMNS: usize>(&mut self, title: &str, table: &Table<COLUMNS>) {
        self.sections.push(format!("### {title}\n\n{}", table.markdown()));
    }

    pub fn add_remark(&mut self, remark: String) {
        self.sections.push(remark);
    }

    pub fn add_verdicts(&mut self, verdicts: impl IntoIterator<Item = Verdict>) {
        self.verdicts.extend(verdicts);
    }

    pub fn all_targets_met(&self) -> bool {
        self.verdicts.iter().all(|verdict| verdict.is_met)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for section in &self.sections {
            writeln!(f, "{section}\n")?;
        }
        let mut verdicts: Vec<_> = self.verdicts.iter().collect();
        verdicts.sort_by_key(|verdict| &verdict.target);
        let rows = verdicts.into_iter().map(|Verdict { target, case, measured, is_met }| {
            [target.as_str(), case, measured, if *is_met { "met" } else { "**MISSED**" }].map(str::to_owned)
        });
        write!(f, "### Targets\n\n{}", Table::new(["Target", "Case", "Measured", "Verdict"], rows).markdown())
    }
}
