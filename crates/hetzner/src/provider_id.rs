use kubemoor_core::cloud::{InstanceRef, Reason};
use kubemoor_core::cluster::Node;

/// The server that a provider ID names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProviderId {
    Cloud(u64),
    Robot(u64),
    Malformed,
}

impl ProviderId {
    pub fn of(node: &Node) -> Option<Self> {
        Self::parse(node.provider_id.as_deref()?)
    }

    /// `None` for another cloud's ID.
    pub fn parse(text: &str) -> Option<Self> {
        // Syself's fork writes Robot servers as hcloud://bm-<number>.
        let robot = text.strip_prefix("hrobot://").or_else(|| text.strip_prefix("hcloud://bm-"));
        let parsed = match robot {
            Some(number) => number.parse().map(Self::Robot),
            None => text.strip_prefix("hcloud://")?.parse().map(Self::Cloud),
        };
        Some(parsed.unwrap_or(Self::Malformed))
    }

    pub fn malformed() -> InstanceRef {
        InstanceRef::Unserved(Reason::because(
            "it is neither hcloud://<server ID> nor hrobot://<server number>",
            "correct the kubelet's --provider-id, delete the Node and restart the kubelet",
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_known_form_is_read() {
        for (text, id) in [
            ("hcloud://9007199254740991", Some(ProviderId::Cloud(9_007_199_254_740_991))),
            ("hrobot://321", Some(ProviderId::Robot(321))),
            ("hcloud://bm-321", Some(ProviderId::Robot(321))),
            ("hcloud://web-1", Some(ProviderId::Malformed)),
            ("k3s://web-1", None),
        ] {
            assert_eq!(ProviderId::parse(text), id, "{text}");
        }
    }
}
