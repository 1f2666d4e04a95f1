//! Turns a script's troubles into the simulator's faults, and tells whether each has hit.

use kubemoor_sim::{Calls, Fault};

use super::PERIOD;
use super::clouds::Cloud;
use super::script::{Reach, Trouble};

/// A trouble that is under way.
pub struct Begun {
    pub trouble: Trouble,
    faults: Vec<Fault>,
    /// What `noticed` was at its beginning.
    before: u64,
}

fn faults(cloud: &dyn Cloud, trouble: Trouble, reach: Reach) -> Vec<Fault> {
    let paths = cloud.paths();
    let reading = |fault: &Fault, paths: &[&str]| {
        paths.iter().map(|path| fault.clone().method("GET").path(path)).collect()
    };
    let fault = match trouble {
        Trouble::Status429 => Fault::status(429),
        Trouble::Status500 => Fault::status(500),
        Trouble::TruncatedPage => Fault::truncated_body(),
        Trouble::LostAnswer => Fault::lost_answer(),
        Trouble::PartialList(nth) => return reading(&Fault::partial_list(nth), &[paths.instances]),
        Trouble::EmptyList => return reading(&Fault::empty_list(), &[paths.instances]),
        Trouble::ShortBalancerList(nth) => return reading(&Fault::partial_list(nth), paths.balancers),
        Trouble::ExpiredToken | Trouble::SlowWrites | Trouble::OtherProject => return Vec::new(),
    };
    match reach {
        Reach::All => vec![fault],
        Reach::Writes => ["POST", "PUT", "DELETE"].map(|method| fault.clone().method(method)).into(),
        Reach::LaterPages => reading(&fault, &[paths.later_pages]),
        Reach::Details => reading(&fault, paths.details),
        Reach::Burst(spared, hit) => vec![fault.after(spared).times(hit)],
    }
}

/// The calls that show a trouble which is a state of the cloud, and no fault.
fn noticed(cloud: &dyn Cloud, trouble: Trouble) -> u64 {
    let count = |calls: Calls| match trouble {
        Trouble::ExpiredToken => calls.unauthorized,
        Trouble::SlowWrites => calls.writes,
        _ => 0,
    };
    cloud.endpoints().iter().map(|endpoint| count(endpoint.calls())).sum()
}

pub fn begin(cloud: &dyn Cloud, trouble: Trouble, reach: Reach) -> Begun {
    let faults = faults(cloud, trouble, reach);
    for endpoint in cloud.endpoints() {
        for fault in faults.iter() {
            endpoint.inject(fault.clone());
        }
    }
    match trouble {
        Trouble::ExpiredToken => cloud.set_tokens_expired(true),
        Trouble::SlowWrites => cloud.set_write_time(Some(PERIOD / 3)),
        _ => {}
    }
    Begun { trouble, faults, before: noticed(cloud, trouble) }
}

pub fn end_all(cloud: &dyn Cloud) {
    for endpoint in cloud.endpoints().iter() {
        endpoint.clear_faults();
    }
    cloud.set_tokens_expired(false);
    cloud.set_write_time(None);
}

impl Begun {
    pub fn hits(&self, cloud: &dyn Cloud) -> u64 {
        // They are clones of one fault, and share its count.
        self.faults.first().map_or_else(|| noticed(cloud, self.trouble) - self.before, Fault::hits)
    }
}
