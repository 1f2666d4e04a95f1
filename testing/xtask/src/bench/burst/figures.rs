//! The tables and verdicts of a burst. Times go by the median; memory and calls by the worst run.

use kubemoor_sim::Calls;

use super::trial::{Sample, Trial};
use crate::bench::Args;
use crate::bench::cloud::{Cloud, LATENCY};
use crate::bench::report::{Report, Verdict};
use crate::bench::spread::Spread;
use crate::table::Table;

const RATIO_LIMIT: f64 = 1.5;
const PROXMOX_CALLS_A_NODE: f64 = 1.2;
const LIST_ROUTES: [&str; 6] = [
    "GET /servers",
    "GET /servers/detail",
    "GET /flavors/detail",
    "GET /os-availability-zone",
    "GET /ports",
    "GET /networks",
];

/// All runs of one trial.
pub struct Series {
    pub trial: Trial,
    pub kubemoor: Vec<Sample>,
    pub floor: Vec<Sample>,
    pub floor_concurrency: usize,
}

pub fn add(report: &mut Report, args: &Args, all: &[Series]) {
    let title = format!("A burst of {} Nodes (runs: {}; cloud latency: {LATENCY:?})", args.nodes, args.runs);
    let heading = ["Case", "Kubemoor, s", "Floor, s", "Floor's concurrency", "Ratio", "Peak MiB", "CPU, s"];
    report.add_table(&title, &Table::new(heading, all.iter().map(Series::time_row)));
    let heading = ["Case", "Calls", "A Node", "Routes"];
    report.add_table("Cloud calls", &Table::new(heading, all.iter().map(Series::calls_row)));
    report.add_verdicts(all.iter().flat_map(Series::verdicts));
}

impl Series {
    fn time_row(&self) -> [String; 7] {
        let cpu_time = Spread::of(self.kubemoor.iter().map(|sample| sample.cpu_time.as_secs_f64()));
        [
            self.trial.to_string(),
            seconds(&self.kubemoor).to_string(),
            seconds(&self.floor).to_string(),
            self.floor_concurrency.to_string(),
            format!("{:.2}", self.ratio()),
            format!("{:.1}", self.peak_mib()),
            format!("{:.2}", cpu_time.median),
        ]
    }

    fn calls_row(&self) -> [String; 4] {
        let calls = self.most_calls();
        let routes: Vec<_> =
            calls.by_route.iter().map(|(route, count)| format!("{count} `{route}`")).collect();
        [
            self.trial.to_string(),
            calls.total.to_string(),
            format!("{:.3}", self.calls_a_node()),
            routes.join(", "),
        ]
    }

    fn verdicts(&self) -> [Verdict; 3] {
        let time = Verdict {
            target: format!("Within {RATIO_LIMIT} times the floor"),
            case: self.trial.to_string(),
            measured: format!("{:.2}", self.ratio()),
            is_met: self.ratio() <= RATIO_LIMIT,
        };
        [time, Verdict::on_memory(self.trial.to_string(), self.peak_mib()), self.verdict_on_calls()]
    }

    fn verdict_on_calls(&self) -> Verdict {
        let case = self.trial.to_string();
        match self.trial.cloud {
            Cloud::Proxmox => Verdict {
                target: format!("At most {PROXMOX_CALLS_A_NODE} cloud calls a Node"),
                case,
                measured: format!("{:.3}", self.calls_a_node()),
                is_met: self.calls_a_node() <= PROXMOX_CALLS_A_NODE,
            },
            Cloud::Hcloud | Cloud::Openstack => {
                let others = self.kubemoor.iter().map(|sample| other_calls(&sample.calls)).max().unwrap_or(0);
                let target = "Only lists and logins".to_owned();
                Verdict { target, case, measured: format!("{others} other calls"), is_met: others == 0 }
            }
        }
    }

    fn ratio(&self) -> f64 {
        seconds(&self.kubemoor).median / seconds(&self.floor).median
    }

    fn peak_mib(&self) -> f64 {
        Spread::of(self.kubemoor.iter().map(|sample| sample.peak_mib)).most
    }

    fn most_calls(&self) -> Calls {
        self.kubemoor
            .iter()
            .map(|sample| &sample.calls)
            .max_by_key(|calls| calls.total)
            .cloned()
            .unwrap_or_default()
    }

    fn calls_a_node(&self) -> f64 {
        self.most_calls().total as f64 / f64::from(self.trial.nodes)
    }
}

fn seconds(samples: &[Sample]) -> Spread {
    Spread::of(samples.iter().map(|sample| sample.time.as_secs_f64()))
}

/// How many calls were neither a list nor a login.
fn other_calls(calls: &Calls) -> u64 {
    calls.total - calls.logins - LIST_ROUTES.iter().map(|route| calls.to(route)).sum::<u64>()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::super::trial::Arrival;
    use super::*;

    fn sample(seconds: u64, peak_mib: f64, route: &str, total: u64) -> Sample {
        let calls = Calls { total, by_route: [(route.to_owned(), total)].into(), ..Calls::default() };
        Sample { time: Duration::from_secs(seconds), cpu_time: Duration::ZERO, peak_mib, calls }
    }

    fn met(cloud: Cloud, kubemoor: Sample) -> [bool; 3] {
        let trial = Trial { cloud, arrival: Arrival::Waiting, nodes: 10 };
        let floor = vec![sample(10, 0.0, "", 0)];
        let series = Series { trial, kubemoor: vec![kubemoor], floor, floor_concurrency: 1 };
        series.verdicts().map(|verdict| verdict.is_met)
    }

    #[test]
    fn each_target_is_met_up_to_its_limit_and_missed_beyond() {
        assert_eq!(met(Cloud::Proxmox, sample(15, 31.9, "GET /cluster/resources", 12)), [true; 3]);
        assert_eq!(met(Cloud::Proxmox, sample(16, 32.0, "GET /cluster/resources", 13)), [false; 3]);
    }

    #[test]
    fn one_read_of_a_single_server_misses_the_target_of_lists_alone() {
        assert_eq!(met(Cloud::Hcloud, sample(1, 1.0, "GET /servers", 2)), [true; 3]);
        assert_eq!(met(Cloud::Hcloud, sample(1, 1.0, "GET /servers/{id}", 1)), [true, true, false]);
    }
}
