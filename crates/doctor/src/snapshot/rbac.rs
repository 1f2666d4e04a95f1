//! What roles and their bindings allow a service account.

use serde::Deserialize;

use super::Snapshot;

/// A Role, or with no namespace a ClusterRole.
#[derive(Clone, Debug)]
pub struct RbacRole {
    pub namespace: String,
    pub name: String,
    pub rules: Vec<PolicyRule>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyRule {
    pub api_groups: Vec<String>,
    pub resources: Vec<String>,
    pub resource_names: Vec<String>,
    pub verbs: Vec<String>,
}

/// A RoleBinding, or with no namespace a ClusterRoleBinding.
#[derive(Clone, Debug)]
pub struct RoleBinding {
    pub namespace: String,
    pub role: String,
    pub is_of_cluster_role: bool,
    /// The names of users and groups, as the API server knows them.
    pub subjects: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct ServiceAccount<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permission<'a> {
    pub verb: &'a str,
    pub group: &'a str,
    /// Such as `nodes` or `nodes/status`.
    pub resource: &'a str,
    /// Empty for the whole cluster.
    pub namespace: &'a str,
    /// Empty for any object.
    pub name: &'a str,
}

impl ServiceAccount<'_> {
    pub fn username(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.name)
    }
}

impl PolicyRule {
    fn allows(&self, permission: &Permission<'_>) -> bool {
        let has = |list: &[String], wanted: &str| list.iter().any(|entry| entry == "*" || entry == wanted);
        let of_any_resource = permission.resource.split_once('/').map(|(_, part)| format!("*/{part}"));
        has(&self.verbs, permission.verb)
            && has(&self.api_groups, permission.group)
            && (has(&self.resources, permission.resource)
                || of_any_resource.is_some_and(|pattern| self.resources.contains(&pattern)))
            && (self.resource_names.is_empty()
                || self.resource_names.iter().any(|name| name == permission.name))
    }
}

impl Snapshot {
    /// Whether RBAC grants the permission. Other authorisers are not considered.
    pub fn allows(&self, account: ServiceAccount<'_>, permission: &Permission<'_>) -> bool {
        let groups = ["system:serviceaccounts", "system:authenticated"].map(str::to_owned);
        let own = [account.username(), format!("system:serviceaccounts:{}", account.namespace)];
        let local = self.bindings.iter().filter(|binding| binding.namespace == permission.namespace);
        let mut bindings = self.cluster_bindings.iter().chain(local).filter(|binding| {
            binding.subjects.iter().any(|subject| own.contains(subject) || groups.contains(subject))
        });
        bindings.any(|binding| {
            let (roles, namespace) = if binding.is_of_cluster_role {
                (&self.cluster_roles, "")
            } else {
                (&self.roles, &*binding.namespace)
            };
            let bound = roles.iter().filter(|role| role.name == binding.role && role.namespace == namespace);
            bound.flat_map(|role| &role.rules).any(|rule| rule.allows(permission))
        })
    }
}
