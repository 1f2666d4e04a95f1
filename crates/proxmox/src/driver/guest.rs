//! What the node plugin must know of Proxmox: how a VM's disks are marked, and which labels place its Node.

use std::sync::Arc;
use std::time::Duration;

use kubemoor_core::cluster::Node;
use kubemoor_core::shell_word;
use kubemoor_provider::volumes::{
    DeviceLocator, DiskLocation, DiskMarks, DriverOptions, FormatOptions, GuestIdentity, LuksLayout,
    NodeFacts, NodeRules, NodeTopology, Result, VolumeContext, VolumeError,
};
use kubemoor_support::config::{Place, Sources};

use super::{NodeId, OWN_REGION_KEY, OWN_ZONE_KEY};
use crate::CSI_DRIVER;
use crate::volumes::{Handle, Parameters, REGION_KEY, ZONE_KEY};

const LIMIT: &str = "csi.proxmox.sinextra.dev/max-volume-attachments";
/// How long to wait for a zone label on a Node that has a region label, before assuming that it will have none.
const ZONE_GRACE: Duration = Duration::from_secs(30);
const BY_WWN: &str = "/dev/disk/by-id/wwn-0x";
/// `PVC-ID` in hexadecimal, with which every slot's WWN begins.
const WWN_PREFIX: &str = "5056432d4944";

pub struct GuestDisks(NodeId);

impl GuestDisks {
    pub fn read(
        _: &DriverOptions,
        guest: &GuestIdentity,
        sources: &mut Sources,
    ) -> Option<Arc<dyn DeviceLocator>> {
        let id = guest.node_id.as_deref().ok_or("it is not set").and_then(str::parse::<NodeId>);
        let fix = "set --node-id or NODE_NAME to this Node's name";
        let id = id.map_err(|problem| sources.error(&Place::named("--node-id"), problem, fix)).ok()?;
        Some(Arc::new(Self(id.with_serial(&guest.serial))))
    }
}

/// Reads a topology label. The standard key wins over the Go driver's own, because the kubelet refuses a plugin whose
/// topology contradicts the Node's labels.
fn label<'a>(node: &'a Node, standard: &str, own: &str) -> Option<&'a str> {
    node.label(standard).or(node.label(own)).filter(|value| !value.is_empty())
}

impl DeviceLocator for GuestDisks {
    fn driver(&self) -> &'static str {
        CSI_DRIVER
    }

    fn rules(&self) -> NodeRules {
        NodeRules {
            stages: true,
            luks: LuksLayout::Luks2,
            clears_new_disks: true,
            multi_attach: false,
            config_drive: None,
        }
    }

    fn node_name(&self) -> Option<&str> {
        Some(&self.0.name)
    }

    fn node_id(&self, _: NodeFacts<'_>) -> std::result::Result<String, String> {
        Ok(self.0.to_string())
    }

    fn topology(&self, facts: NodeFacts<'_>) -> NodeTopology {
        let Some(node) = facts.node else {
            return NodeTopology::Unknown("the CSI plugin needs its Node's region and zone".to_owned());
        };
        let name = shell_word(&node.name);
        let waiting =
            |key, remedy: &str| format!("the CSI plugin waits for the label {key} on Node {name}; {remedy}");
        let uninitialized =
            format!("no cloud controller manager has initialised it yet: kubemoor explain node/{name}");
        let Some(region) = label(node, REGION_KEY, OWN_REGION_KEY) else {
            let by_hand = format!(
                "run a cloud controller manager, or: kubectl label --overwrite node {name} {REGION_KEY}=<cluster> {ZONE_KEY}=<host>"
            );
            let remedy = if node.is_uninitialized() { &uninitialized } else { &by_hand };
            return NodeTopology::Unknown(waiting(REGION_KEY, remedy));
        };
        let mut segments = VolumeContext::from([(REGION_KEY.to_owned(), region.to_owned())]);
        match label(node, ZONE_KEY, OWN_ZONE_KEY) {
            Some(zone) => {
                segments.insert(ZONE_KEY.to_owned(), zone.to_owned());
                NodeTopology::Known(segments)
            }
            None if node.is_uninitialized() => NodeTopology::Unknown(waiting(ZONE_KEY, &uninitialized)),
            None => {
                let remedy = format!("after {ZONE_GRACE:?} it goes on without, for shared storage only");
                NodeTopology::Partial { segments, grace: ZONE_GRACE, reason: waiting(ZONE_KEY, &remedy) }
            }
        }
    }

    fn volume_limit(&self, facts: NodeFacts<'_>) -> i64 {
        (facts.node.and_then(|node| node.label(LIMIT)))
            .and_then(|limit| limit.parse().ok())
            .filter(|limit| (0..=30).contains(limit))
            .unwrap_or(24)
    }

    fn locate(&self, _volume_id: &str, publish_context: &VolumeContext) -> Result<DiskLocation> {
        let fix =
            "delete the pod and wait for its VolumeAttachment to go, so that the volume is attached afresh";
        let path = publish_context.get("DevicePath").filter(|path| !path.is_empty());
        let path = path.ok_or_else(|| {
            VolumeError::invalid("the request lacks DevicePath in its publish context", fix)
        })?;
        let is_wwn = |wwn: &&str| wwn.len() == 16 && wwn.bytes().all(|digit| digit.is_ascii_hexdigit());
        match path.strip_prefix(BY_WWN).filter(is_wwn) {
            Some(wwn) => Ok(DiskLocation::Wwn(wwn.to_ascii_lowercase())),
            None => {
                Err(VolumeError::invalid(format!("DevicePath {path:?} is not {BY_WWN} and 16 digits"), fix))
            }
        }
    }

    fn location_of(&self, disk: DiskMarks<'_>) -> Option<DiskLocation> {
        disk.wwn.filter(|wwn| wwn.starts_with(WWN_PREFIX)).map(|wwn| DiskLocation::Wwn(wwn.to_owned()))
    }

    fn serial(&self, volume_id: &str) -> Result<String> {
        Ok(volume_id.parse::<Handle>()?.serial())
    }

    fn is_volume_serial(&self, serial: &str) -> bool {
        Handle::is_a_serial(serial)
    }

    fn missing_disk_advice(&self) -> &'static str {
        "check that its VM's SCSI controller is VirtIO SCSI, and that its hot-plug option includes disks"
    }

    fn format_options(&self, volume_context: &VolumeContext) -> Result<FormatOptions> {
        let Parameters { block_size, inode_size, ssd, .. } = Parameters::of_volume(volume_context);
        Ok(FormatOptions { block_size, inode_size, skips_access_times: ssd, ..FormatOptions::default() })
    }
}

#[cfg(test)]
mod tests {
    use kubemoor_core::cluster::Taint;
    use kubemoor_core::keys::UNINITIALIZED_TAINT;

    use super::*;

    fn guest() -> GuestDisks {
        GuestDisks("web-1".parse().unwrap())
    }

    fn of(node: &Node) -> NodeFacts<'_> {
        NodeFacts { node: Some(node), config_drive: None }
    }

    fn context(pairs: &[(&str, &str)]) -> VolumeContext {
        pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    }

    fn node(labels: &[(&str, &str)]) -> Node {
        Node { labels: context(labels).into(), ..Node::default() }
    }

    #[test]
    fn a_standard_label_is_never_contradicted() {
        let labelled = node(&[(OWN_REGION_KEY, "r1"), (ZONE_KEY, "group"), (OWN_ZONE_KEY, "pve1")]);
        assert_eq!(
            guest().topology(of(&labelled)),
            NodeTopology::Known(context(&[(REGION_KEY, "r1"), (ZONE_KEY, "group")]))
        );
        let emptied = node(&[(REGION_KEY, ""), (OWN_REGION_KEY, "r1")]);
        assert!(matches!(guest().topology(of(&emptied)), NodeTopology::Unknown(_)));
    }

    #[test]
    fn a_zone_is_done_without_only_when_nobody_is_about_to_set_it() {
        let mut node = node(&[(REGION_KEY, "r1")]);
        let NodeTopology::Partial { segments, grace, .. } = guest().topology(of(&node)) else {
            panic!("it is not partial")
        };
        assert_eq!((segments, grace), (context(&[(REGION_KEY, "r1")]), ZONE_GRACE));
        node.taints.push(Taint::no_schedule(UNINITIALIZED_TAINT));
        assert!(matches!(guest().topology(of(&node)), NodeTopology::Unknown(_)));
    }

    #[test]
    fn a_limit_out_of_range_is_the_default() {
        let limits =
            ["0", "30", "31", "-1", "many"].map(|limit| guest().volume_limit(of(&node(&[(LIMIT, limit)]))));
        assert_eq!(limits, [0, 30, 24, 24, 24]);
    }
}
