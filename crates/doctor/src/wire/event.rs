use jiff::Timestamp;
use kubemoor_core::{PublishedFindings, printable};
use serde::Deserialize;

use super::Wire;
use super::meta::WireMeta;
use crate::Object;
use crate::snapshot::Event;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct WireEvent {
    metadata: WireMeta,
    involved_object: WireInvolved,
    #[serde(rename = "type")]
    kind: String,
    reason: String,
    message: String,
    last_timestamp: Option<Timestamp>,
    series: Option<WireSeries>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireInvolved {
    kind: String,
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireSeries {
    last_observed_time: Option<Timestamp>,
}

impl Wire for WireEvent {
    const KIND: &str = "Event";
    const PLURAL: &str = "events";
    type Model = Option<Box<Event>>;

    fn identity(&self) -> (String, &str) {
        self.metadata.identity()
    }

    fn reduce(self) -> Self::Model {
        let Self { metadata, involved_object: WireInvolved { kind, namespace, name }, .. } = self;
        // Anyone may write an Event in a namespace of their own, so it must not pass for one on an object elsewhere.
        if !(namespace == metadata.namespace || (namespace.is_empty() && metadata.namespace == "default")) {
            return None;
        }
        let published = metadata.annotations.findings.as_deref().and_then(PublishedFindings::decode);
        let object = match name.rsplit_once('-').filter(|_| kind == "ReplicaSet") {
            Some((deployment, _hash)) => Object::new("Deployment", &namespace, deployment),
            None => Object { kind, namespace, name },
        };
        let last_seen = self.series.and_then(|series| series.last_observed_time).or(self.last_timestamp);
        (self.kind == "Warning" || published.is_some()).then(|| {
            Box::new(Event {
                object,
                reason: self.reason,
                message: printable(&self.message),
                last_seen: last_seen.or(metadata.creation_timestamp).unwrap_or_default(),
                published,
            })
        })
    }
}
