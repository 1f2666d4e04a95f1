//! The body of a v3 token.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{catalog, token_time};
use crate::ids;
use crate::json::{Object, wrap};
use crate::openstack::identity::{Scope, Token};
use crate::openstack::{Identity, OpenStack};

pub(super) fn render(cloud: &OpenStack, token: &Token, methods: &[String], with_catalog: bool) -> Value {
    let identity = &cloud.identity;
    let user = identity.users.get(&token.user_id);
    let mut body = json!({
        "methods": methods,
        "audit_ids": [ids::hex(22)],
        "issued_at": token_time(Timestamp::now()),
        "expires_at": token_time(token.expires),
        "user": user.map(|user| json!({
            "id": token.user_id,
            "name": user.name,
            "domain": domain(identity, &user.domain_id),
            "password_expires_at": null,
        })),
    });
    if !matches!(token.scope, Scope::Unscoped) {
        let admin = user.is_some_and(|user| user.admin).then_some("admin");
        let roles = ["member", "reader"].into_iter().chain(admin);
        body["roles"] = roles.map(|name| json!({"id": ids::digest(&name, 32), "name": name})).collect();
        body.merge(scope(identity, &token.scope));
        body.set_some("catalog", with_catalog.then(|| catalog::v3(cloud, identity.project_of(&token.scope))));
    }
    wrap("token", body)
}

fn scope(identity: &Identity, scope: &Scope) -> Value {
    let mut members = json!({});
    if let Some((id, project)) = identity.project_of(scope).and_then(|id| identity.projects.get_key_value(id))
    {
        members["project"] =
            json!({"id": id, "name": project.name, "domain": domain(identity, &project.domain_id)});
        members["is_domain"] = false.into();
    }
    match scope {
        Scope::Unscoped | Scope::Project(_) => {}
        Scope::Domain(id) => members["domain"] = domain(identity, id),
        Scope::Trust(id) => members.set_some(
            "OS-TRUST:trust",
            identity.trusts.get(id).map(|trust| {
                json!({
                    "id": id,
                    "impersonation": false,
                    "trustor_user": {"id": trust.trustor_id},
                    "trustee_user": {"id": trust.trustee_id},
                })
            }),
        ),
        Scope::ApplicationCredential(id) => {
            let name = identity.application_credentials.get(id).map(|credential| &credential.name);
            members["application_credential"] = json!({"id": id, "name": name, "restricted": true});
        }
    }
    members
}

fn domain(identity: &Identity, id: &str) -> Value {
    json!({"id": id, "name": identity.domains.get(id)})
}
