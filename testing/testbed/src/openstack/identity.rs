//! The ways to log in.

use anyhow::Result;
use serde_json::{Value, json};

use super::project::ROLES;
use super::session::{Session, text};
use super::{Cloud, Project};
use crate::hex;

/// A user in the domain `Default`.
#[derive(Clone, Debug)]
pub struct Account {
    /// The user's ID.
    pub id: String,
    /// The user's name.
    pub name: String,
    /// The user's password.
    pub password: String,
}

impl Account {
    pub(super) async fn create(cloud: &Cloud, prefix: &str) -> Result<Self> {
        let (name, password) = (unique_name(prefix)?, hex::random()?);
        let fields = json!({"name": name, "password": password, "domain_id": "default"});
        let user = cloud.admin.create(&cloud.endpoints.keystone, "user", fields).await?;
        Ok(Self { id: text(&user, "/id")?, name, password })
    }
}

/// An application credential of a project's user.
#[derive(Clone, Debug)]
pub struct ApplicationCredential {
    /// The credential's ID.
    pub id: String,
    /// Its name, which is unique to its user.
    pub name: String,
    /// Its secret.
    pub secret: String,
}

/// A trust by which another user may act in a project.
#[derive(Clone, Debug)]
pub struct Trust {
    /// The trust's ID.
    pub id: String,
    /// The trusted user, who has no role of their own anywhere.
    pub trustee: Account,
}

impl Project {
    /// Issues a new token, scoped to this project.
    pub async fn create_token(&self) -> Result<String> {
        Ok(Session::log_in(&self.cloud.endpoints, &self.user.name, &self.user.password).await?.token)
    }

    /// Creates an application credential with all of the user's roles.
    pub async fn create_application_credential(&self) -> Result<ApplicationCredential> {
        self.create_application_credential_with(&ROLES).await
    }

    /// Creates an application credential with only these roles, which the user's own must imply.
    pub async fn create_application_credential_with(&self, roles: &[&str]) -> Result<ApplicationCredential> {
        let name = unique_name("credential")?;
        let fields =
            json!({"name": name, "roles": Value::from_iter(roles.iter().map(|name| json!({"name": name})))});
        let user = format!("{}/users/{}", self.cloud.endpoints.keystone, self.user.id);
        let created = self.session.create(&user, "application_credential", fields).await?;
        Ok(ApplicationCredential { id: text(&created, "/id")?, name, secret: text(&created, "/secret")? })
    }

    /// Creates a user, and a trust that hands them all of this project's user's roles.
    pub async fn create_trust(&self) -> Result<Trust> {
        let trustee = Account::create(&self.cloud, "trustee").await?;
        let fields = json!({
            "trustor_user_id": self.user.id,
            "trustee_user_id": trustee.id,
            "project_id": self.id,
            "roles": ROLES.map(|name| json!({"name": name})),
            "impersonation": true,
        });
        let trusts = format!("{}/OS-TRUST", self.cloud.endpoints.keystone);
        Ok(Trust { id: text(&self.session.create(&trusts, "trust", fields).await?, "/id")?, trustee })
    }
}

fn unique_name(prefix: &str) -> Result<String> {
    Ok(format!("{prefix}-{}", &hex::random()?[..8]))
}
