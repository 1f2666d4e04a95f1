use kubemoor_core::snapshot::{Binding, Role, Rule, ServiceAccount};
use serde::Deserialize;

use super::meta::Named;
use super::{Wire, alike};

const GROUP: &str = "rbac.authorization.k8s.io";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct WireRole {
    metadata: Named,
    rules: Option<Vec<Rule>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct WireBinding {
    metadata: Named,
    role_ref: Reference,
    subjects: Option<Vec<Reference>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference {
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
    type Model = Role;

    fn identity(&self) -> (String, &str) {
        self.metadata.identity()
    }

    fn reduce(self) -> Role {
        let Named { namespace, name } = self.metadata;
        Role { namespace, name, rules: self.rules.unwrap_or_default() }
    }
}

impl Wire for WireBinding {
    const GROUP: &str = GROUP;
    const KIND: &str = "RoleBinding";
    const PLURAL: &str = "rolebindings";
    type Model = Binding;

    fn identity(&self) -> (String, &str) {
        self.metadata.identity()
    }

    fn reduce(self) -> Binding {
        let own = self.metadata.namespace;
        let subjects =
            self.subjects.into_iter().flatten().map(|Reference { kind, namespace, name }| match &*kind {
                "ServiceAccount" => {
                    ServiceAccount { namespace: namespace.as_deref().unwrap_or(&own), name: &name }.username()
                }
                _ => name,
            });
        Binding {
            subjects: subjects.collect(),
            is_of_cluster_role: self.role_ref.kind == "ClusterRole",
            role: self.role_ref.name,
            namespace: own,
        }
    }
}
