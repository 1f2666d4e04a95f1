use crate::snapshot::{PolicyRule, RbacRole, RoleBinding, ServiceAccount};
use serde::Deserialize;

use super::WireName;
use super::{Wire, alike};

const GROUP: &str = "rbac.authorization.k8s.io";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct WireRole {
    metadata: WireName,
    rules: Option<Vec<PolicyRule>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct WireBinding {
    metadata: WireName,
    role_ref: WireRoleRef,
    subjects: Option<Vec<WireRoleRef>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireRoleRef {
    kind: String,
    namespace: Option<String>,
    name: String,
}

alike!(WireClusterRole, WireRole, "ClusterRole", "clusterroles");
alike!(WireClusterBinding, WireBinding, "ClusterRoleBinding", "clusterrolebindings");

impl Wire for WireRole {
    const GROUP: &str = GROUP;
    const KIND: &str = "Role";
    const PLURAL: &str = "roles";
    type Model = RbacRole;

    fn identity(&self) -> (String, &str) {
        self.metadata.identity()
    }

    fn reduce(self) -> RbacRole {
        let WireName { namespace, name } = self.metadata;
        RbacRole { namespace, name, rules: self.rules.unwrap_or_default() }
    }
}

impl Wire for WireBinding {
    const GROUP: &str = GROUP;
    const KIND: &str = "RoleBinding";
    const PLURAL: &str = "rolebindings";
    type Model = RoleBinding;

    fn identity(&self) -> (String, &str) {
        self.metadata.identity()
    }

    fn reduce(self) -> RoleBinding {
        let own = self.metadata.namespace;
        let subjects =
            self.subjects.into_iter().flatten().map(|WireRoleRef { kind, namespace, name }| match &*kind {
                "ServiceAccount" => {
                    ServiceAccount { namespace: namespace.as_deref().unwrap_or(&own), name: &name }.username()
                }
                _ => name,
            });
        RoleBinding {
            subjects: subjects.collect(),
            is_of_cluster_role: self.role_ref.kind == "ClusterRole",
            role: self.role_ref.name,
            namespace: own,
        }
    }
}
