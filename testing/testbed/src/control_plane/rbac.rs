//! RBAC rules, and the roles that existing installations of the Go controllers grant.

pub use k8s_openapi::api::rbac::v1::PolicyRule;

const LEASES_GROUP: &str = "coordination.k8s.io";
const READ: &[&str] = &["get", "list", "watch"];

/// Allows `verbs` on a resource such as `nodes` or `nodes/status`. The core group is `""`.
pub fn rule(group: &str, resource: &str, verbs: &[&str]) -> PolicyRule {
    PolicyRule {
        api_groups: Some(vec![group.to_owned()]),
        resources: Some(vec![resource.to_owned()]),
        verbs: verbs.iter().map(|&verb| verb.to_owned()).collect(),
        ..PolicyRule::default()
    }
}

/// The role in the chart of the Hetzner cloud controller manager.
pub fn hcloud_ccm() -> Vec<PolicyRule> {
    vec![
        rule("", "nodes", &["*"]),
        rule("", "nodes/status", &["patch"]),
        rule("", "services", &["list", "watch"]),
        rule("", "services/status", &["patch", "update"]),
        rule("", "events", &["create", "patch", "update"]),
        rule(LEASES_GROUP, "leases", &["get", "list", "watch", "create", "update"]),
        rule("", "serviceaccounts", &["create"]),
        rule("", "configmaps", READ),
    ]
}

/// The roles in the chart of the Proxmox cloud controller manager.
pub fn proxmox_ccm() -> Vec<PolicyRule> {
    vec![
        rule("", "nodes", &["get", "list", "watch", "update", "patch", "delete"]),
        rule("", "nodes/status", &["patch"]),
        rule("", "events", &["create", "patch", "update"]),
        rule(LEASES_GROUP, "leases", &["get", "create", "update"]),
        rule("", "serviceaccounts", &["create", "get"]),
        rule("", "serviceaccounts/token", &["create"]),
        PolicyRule {
            resource_names: Some(vec!["extension-apiserver-authentication".to_owned()]),
            ..rule("", "configmaps", READ)
        },
    ]
}

/// The node plugin's role in the chart of the Proxmox CSI driver.
pub fn proxmox_csi_node() -> Vec<PolicyRule> {
    vec![rule("", "nodes", &["get"])]
}

/// The role in the chart of the OpenStack cloud controller manager.
pub fn openstack_ccm() -> Vec<PolicyRule> {
    vec![
        rule("", "nodes", &["*"]),
        rule("", "nodes/status", &["patch"]),
        rule("", "services", &["list", "watch", "patch", "update"]),
        rule("", "services/status", &["patch"]),
        rule("", "events", &["create", "patch", "update"]),
        rule(LEASES_GROUP, "leases", &["get", "create", "update"]),
        rule("", "serviceaccounts", &["create", "get"]),
        rule("", "serviceaccounts/token", &["create"]),
        rule("", "configmaps", READ),
        rule("", "secrets", READ),
        rule("", "endpoints", &["get", "list", "watch", "create", "update"]),
        rule("", "persistentvolumes", &["*"]),
    ]
}

/// The controller's roles in the chart of the Proxmox CSI driver, which its sidecars share.
pub fn proxmox_csi_controller() -> Vec<PolicyRule> {
    const STORAGE: &str = "storage.k8s.io";
    vec![
        rule("", "persistentvolumes", &["get", "list", "watch", "create", "patch", "delete"]),
        rule("", "persistentvolumeclaims", &["get", "list", "watch", "update"]),
        rule("", "persistentvolumeclaims/status", &["patch"]),
        rule("", "events", &["get", "list", "watch", "create", "update", "patch"]),
        rule("", "nodes", READ),
        rule(STORAGE, "storageclasses", READ),
        rule(STORAGE, "csinodes", READ),
        rule(STORAGE, "volumeattributesclasses", READ),
        rule(STORAGE, "volumeattachments", &["get", "list", "watch", "patch"]),
        rule(STORAGE, "volumeattachments/status", &["patch"]),
        rule(
            STORAGE,
            "csistoragecapacities",
            &["get", "list", "watch", "create", "update", "patch", "delete"],
        ),
        rule(LEASES_GROUP, "leases", &["get", "list", "watch", "create", "update", "delete"]),
    ]
}

/// What the charts of Hetzner's and Cinder's Go drivers both grant their controllers, for the sidecars' sake. Hetzner's
/// grants Leases only with several replicas.
pub fn csi_sidecars() -> Vec<PolicyRule> {
    const STORAGE: &str = "storage.k8s.io";
    vec![
        rule("", "persistentvolumes", &["get", "list", "watch", "create", "patch", "delete"]),
        rule("", "persistentvolumeclaims", &["get", "list", "watch", "update"]),
        rule("", "events", &["list", "watch", "create", "update", "patch"]),
        rule("", "nodes", READ),
        rule(STORAGE, "storageclasses", READ),
        rule(STORAGE, "csinodes", READ),
        rule(STORAGE, "volumeattachments", &["get", "list", "watch", "patch"]),
        rule(LEASES_GROUP, "leases", &["get", "list", "watch", "create", "update", "delete"]),
    ]
}
