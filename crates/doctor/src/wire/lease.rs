use crate::snapshot::Lease;
use jiff::Timestamp;
use kubemoor_core::PublishedFindings;
use serde::Deserialize;

use super::Wire;
use super::meta::WireMeta;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct WireLease {
    metadata: WireMeta,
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
        let Self { metadata: WireMeta { namespace, name, annotations, .. }, spec } = self;
        let (holder, renewed) = (spec.holder_identity, spec.renew_time.unwrap_or_default());
        let published = annotations.findings.as_deref().and_then(PublishedFindings::decode);
        Lease { namespace, name, holder, renewed, seconds: spec.lease_duration_seconds, published }
    }
}
