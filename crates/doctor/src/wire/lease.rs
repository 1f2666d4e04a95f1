use crate::snapshot::Lease;
use jiff::Timestamp;
use serde::Deserialize;

use super::Wire;
use super::WireName;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct WireLease {
    metadata: WireName,
    spec: WireLeaseSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireLeaseSpec {
    holder_identity: String,
    renew_time: Option<Timestamp>,
    lease_duration_seconds: u32,
}

impl Wire for WireLease {
    const GROUP: &str = "coordination.k8s.io";
    const KIND: &str = "Lease";
    const PLURAL: &str = "leases";
    type Model = Lease;

    fn identity(&self) -> (String, &str) {
        self.metadata.identity()
    }

    fn reduce(self) -> Lease {
        let Self { metadata: WireName { namespace, name }, spec } = self;
        let (holder, renewed) = (spec.holder_identity, spec.renew_time.unwrap_or_default());
        Lease { namespace, name, holder, renewed, seconds: spec.lease_duration_seconds }
    }
}
