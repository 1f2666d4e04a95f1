//! The results of the races, and the verdicts on them. All go by the median.

use super::entrant::Entrant;
use crate::bench::report::{Report, Verdict};
use crate::bench::spread::Spread;
use crate::output::note;
use crate::table::Table;

/// What is compared. Less is better.
#[derive(Clone, Copy)]
pub struct Measure {
    /// With its unit.
    pub name: &'static str,
    pub digits: usize,
    /// Kubemoor's greatest share of the peer's figure, with the chart's flags.
    pub limit: Option<f64>,
    /// The same of the tuned peer's.
    pub tuned_limit: Option<f64>,
}

/// One measure on one cloud.
pub struct Heat {
    pub measure: Measure,
    pub cloud: String,
    pub kubemoor: Spread,
    pub chart: Spread,
    /// The CSI driver has nothing to tune.
    pub tuned: Option<Spread>,
}

#[derive(Default)]
pub struct Standings {
    pub(super) heats: Vec<Heat>,
}

impl Heat {
    pub fn share(&self) -> f64 {
        self.kubemoor.median / self.chart.median
    }

    pub fn tuned_share(&self) -> Option<f64> {
        self.tuned.map(|tuned| self.kubemoor.median / tuned.median)
    }

    fn row(&self) -> [String; 7] {
        let figure = |spread: Spread| format!("{spread:.*}", self.measure.digits);
        let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "–".to_owned());
        [
            self.measure.name.to_owned(),
            self.cloud.clone(),
            figure(self.kubemoor),
            figure(self.chart),
            or_dash(self.tuned.map(figure)),
            percent(self.share()),
            or_dash(self.tuned_share().map(percent)),
        ]
    }

    fn verdicts(&self) -> impl Iterator<Item = Verdict> {
        let pairs = [
            (Entrant::Chart, self.measure.limit.zip(Some(self.share()))),
            (Entrant::Tuned, self.measure.tuned_limit.zip(self.tuned_share())),
        ];
        pairs.into_iter().filter_map(|(peer, pair)| {
            pair.map(|(limit, share)| Verdict {
                target: format!("At most {:.0}% of {peer}'s", limit * 100.0),
                case: format!("{}: {}", self.cloud, self.measure.name),
                measured: percent(share),
                is_met: share <= limit,
            })
        })
    }
}

pub fn percent(share: f64) -> String {
    format!("{:.*}%", usize::from(share < 0.995), share * 100.0)
}

impl Standings {
    /// Adds the `figure` of each sample.
    pub fn add<S>(
        &mut self,
        measure: Measure,
        cloud: &str,
        samples: &[(Entrant, S)],
        figure: impl Fn(&S) -> f64,
    ) {
        let spread =
            |entrant| Spread::of(samples.iter().filter(|(by, _)| *by == entrant).map(|(_, one)| figure(one)));
        let has_tuned = samples.iter().any(|(by, _)| *by == Entrant::Tuned);
        let heat = Heat {
            measure,
            cloud: cloud.to_owned(),
            kubemoor: spread(Entrant::Kubemoor),
            chart: spread(Entrant::Chart),
            tuned: has_tuned.then(|| spread(Entrant::Tuned)),
        };
        note(heat.row().join(" | "));
        // Heats of one measure stay together.
        let last = self.heats.iter().rposition(|other| other.measure.name == measure.name);
        self.heats.insert(last.map_or(self.heats.len(), |last| last + 1), heat);
    }

    pub(super) fn add_to(&self, report: &mut Report, runs: u16) {
        if self.heats.is_empty() {
            return;
        }
        let heading = ["Measure", "Cloud", "Kubemoor", "Peer", "Tuned peer", "Of the peer's", "Of the tuned"];
        let table = Table::new(heading, self.heats.iter().map(Heat::row));
        report.add_table(&format!("Side by side (runs: {runs})"), &table);
        report.add_verdicts(self.heats.iter().flat_map(Heat::verdicts));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn met(kubemoor: f64, peers: &[(Entrant, f64)]) -> Vec<bool> {
        let measure = Measure { name: "Time, s", digits: 1, limit: Some(0.1), tuned_limit: Some(1.0) };
        let mut standings = Standings::default();
        standings.add(measure, "", &[&[(Entrant::Kubemoor, kubemoor)], peers].concat(), |&time| time);
        standings.heats[0].verdicts().map(|verdict| verdict.is_met).collect()
    }

    #[test]
    fn each_peer_is_held_to_its_own_limit() {
        let peers = [(Entrant::Chart, 100.0), (Entrant::Tuned, 20.0)];
        assert_eq!(met(10.0, &peers), [true, true]);
        assert_eq!(met(11.0, &peers), [false, true]);
        assert_eq!(met(21.0, &peers), [false, false]);
    }

    #[test]
    fn a_peer_with_no_figure_is_not_beaten() {
        assert_eq!(met(1.0, &[]), [false]);
    }
}
