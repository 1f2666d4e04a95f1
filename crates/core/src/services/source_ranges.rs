//! Source ranges that a cloud cannot enforce.

use ipnet::IpNet;

use super::{Assessment, Request};
use crate::cluster::{Family, Service};
use crate::{Code, Finding, Severity, keys};

impl Service {
    /// Whether its source ranges keep anyone out. Ranges that cannot be parsed count as restrictive.
    pub fn restricts_sources(&self) -> bool {
        let Ok(ranges) = self.source_ranges() else { return true };
        let ranges = IpNet::aggregate(&ranges);
        // Charts write `0.0.0.0/0` for everyone, also on a dual-stack Service.
        let primary = self.spec.families.first().copied().unwrap_or(Family::V4);
        let admits_everyone = ranges.iter().all(|range| range.prefix_len() == 0)
            && ranges.iter().any(|range| Family::of(range.addr()) == primary);
        !ranges.is_empty() && !admits_everyone
    }
}

impl Assessment<'_> {
    /// Says that the Service's source ranges cannot be enforced, and tells whether ports may be opened anyway.
    pub fn may_open_unrestricted(&mut self, request: &Request<'_, '_>, cause: &str, remedy: &str) -> bool {
        let opt_in = keys::IGNORE_SOURCE_RANGES;
        let is_allowed = request.is_set(opt_in);
        self.findings.push(if is_allowed {
            let message = format!("{cause}, so everyone can connect, as {opt_in} allows");
            Finding::new(Code::SettingUnsupported, message, "none is needed").at(Severity::Info)
        } else {
            let fix = format!("{remedy}; or, to let everyone in, annotate the Service with {opt_in}=true");
            Finding::new(Code::SettingUnsupported, cause, fix)
                .with(
                    "effect",
                    "no port is opened to the public, and one that is open already lets everyone in",
                )
                .at(Severity::Error)
        });
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_that_admit_everyone_restrict_nothing() {
        let restricts = |ranges: &str| {
            let mut service = Service::default();
            service.spec.source_ranges = ranges.split_whitespace().map(str::to_owned).collect();
            service.restricts_sources()
        };
        for open in ["", "0.0.0.0/0", "0.0.0.0/0 ::/0", "192.0.2.0/24 0.0.0.0/0", "0.0.0.0/1 128.0.0.0/1"] {
            assert!(!restricts(open), "{open}");
        }
        for closed in ["192.0.2.0/24", "::/0", "0.0.0.0/0 2001:db8::/32", "0.0.0.0/1", "office"] {
            assert!(restricts(closed), "{closed}");
        }
    }
}
