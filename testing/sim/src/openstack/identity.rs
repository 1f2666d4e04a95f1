//! Users, projects, and the tokens issued to them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use jiff::Timestamp;

use super::{
    CREDENTIAL_ID, CREDENTIAL_NAME, CREDENTIAL_SECRET, DOMAIN_ID, DOMAIN_NAME, PASSWORD, PROJECT_ID,
    PROJECT_NAME, USER_ID, USERNAME,
};
use crate::ids;

/// The state of Keystone. Maps are keyed by ID.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The names of domains.
    pub domains: BTreeMap<String, String>,
    /// Projects.
    pub projects: BTreeMap<String, Project>,
    /// Users.
    pub users: BTreeMap<String, User>,
    /// Application credentials. Removing one invalidates its tokens.
    pub application_credentials: BTreeMap<String, ApplicationCredential>,
    /// Trusts. Removing one invalidates its tokens.
    pub trusts: BTreeMap<String, Trust>,
    /// How long new tokens last; an hour.
    pub token_lifetime: Duration,
    /// The API versions served; v3 alone.
    pub versions: IdentityVersions,
    /// What comes before the version in Keystone's paths, such as `/identity`; empty.
    pub path_prefix: String,
    pub(super) origins: Origins,
    tokens: HashMap<String, Token>,
}

/// Where the services listen, for the catalog.
#[derive(Clone, Debug, Default)]
pub(super) struct Origins {
    pub keystone: String,
    pub nova: String,
    pub neutron: String,
    pub octavia: String,
    pub barbican: String,
    pub cinder: String,
}

/// The versions of its API that Keystone serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IdentityVersions {
    /// v3 alone, as every release since Queens.
    V3,
    /// v2.0 alone.
    V2,
    /// Both.
    Both,
}

/// A project.
#[derive(Clone, Debug)]
pub struct Project {
    /// Its name, unique in its domain.
    pub name: String,
    /// Its domain.
    pub domain_id: String,
}

/// A user.
#[derive(Clone, Debug)]
pub struct User {
    /// The name, unique in the domain.
    pub name: String,
    /// The user's domain.
    pub domain_id: String,
    /// The password.
    pub password: String,
    /// A disabled user cannot log in, and has no valid tokens.
    pub enabled: bool,
    /// The IDs of the projects and domains on which the user has a role.
    pub roles_on: BTreeSet<String>,
    /// An administrator can reach the resources of all projects.
    pub admin: bool,
}

impl User {
    /// An ordinary user in the default domain, with a role on these projects and domains.
    pub fn new(name: &str, password: &str, roles_on: &[&str]) -> Self {
        Self {
            name: name.into(),
            domain_id: DOMAIN_ID.into(),
            password: password.into(),
            enabled: true,
            roles_on: roles_on.iter().map(|&id| id.into()).collect(),
            admin: false,
        }
    }
}

/// An application credential, which is bound to one project.
#[derive(Clone, Debug)]
pub struct ApplicationCredential {
    /// Its name, unique for its user.
    pub name: String,
    /// Its secret.
    pub secret: String,
    /// Its owner.
    pub user_id: String,
    /// Its project.
    pub project_id: String,
}

/// One user's leave for another to act in a project.
#[derive(Clone, Debug)]
pub struct Trust {
    /// Who gives it, and must have a role on the project.
    pub trustor_id: String,
    /// Who may use it.
    pub trustee_id: String,
    /// The project.
    pub project_id: String,
}

#[derive(Clone, Debug)]
pub(super) struct Token {
    pub user_id: String,
    pub scope: Scope,
    pub expires: Timestamp,
}

#[derive(Clone, Debug)]
pub(super) enum Scope {
    Unscoped,
    Domain(String),
    Project(String),
    Trust(String),
    ApplicationCredential(String),
}

impl Default for Identity {
    fn default() -> Self {
        let credential = ApplicationCredential {
            name: CREDENTIAL_NAME.into(),
            secret: CREDENTIAL_SECRET.into(),
            user_id: USER_ID.into(),
            project_id: PROJECT_ID.into(),
        };
        Self {
            domains: [(DOMAIN_ID.into(), DOMAIN_NAME.into())].into(),
            projects: [(
                PROJECT_ID.into(),
                Project { name: PROJECT_NAME.into(), domain_id: DOMAIN_ID.into() },
            )]
            .into(),
            users: [(USER_ID.into(), User::new(USERNAME, PASSWORD, &[PROJECT_ID]))].into(),
            application_credentials: [(CREDENTIAL_ID.into(), credential)].into(),
            trusts: BTreeMap::new(),
            token_lifetime: Duration::from_secs(3600),
            versions: IdentityVersions::V3,
            path_prefix: String::new(),
            origins: Origins::default(),
            tokens: HashMap::new(),
        }
    }
}

impl Identity {
    /// Adds a project to the default domain, makes the default user a member, and returns its ID.
    pub fn add_project(&mut self, name: &str) -> String {
        let id = ids::hex(32);
        self.projects.insert(id.clone(), Project { name: name.into(), domain_id: DOMAIN_ID.into() });
        if let Some(user) = self.users.get_mut(USER_ID) {
            user.roles_on.insert(id.clone());
        }
        id
    }

    /// Adds a user and returns its ID.
    pub fn add_user(&mut self, user: User) -> String {
        let id = ids::hex(32);
        self.users.insert(id.clone(), user);
        id
    }

    /// Adds the default user's trust in `trustee_id` for the default project, and returns its ID.
    pub fn add_trust(&mut self, trustee_id: &str) -> String {
        let id = ids::hex(32);
        let trust = Trust {
            trustor_id: USER_ID.into(),
            trustee_id: trustee_id.into(),
            project_id: PROJECT_ID.into(),
        };
        self.trusts.insert(id.clone(), trust);
        id
    }

    /// Issues the default user a token for the default project, as if it had logged in.
    pub fn issue_token(&mut self) -> String {
        let scope = Scope::Project(PROJECT_ID.into());
        self.store(Token { user_id: USER_ID.into(), scope, expires: self.expiry() })
    }

    /// Invalidates every token issued so far.
    pub fn revoke_tokens(&mut self) {
        self.tokens.clear();
    }

    pub(super) fn url(&self, path: &str) -> String {
        format!("{}{}{path}", self.origins.keystone, self.path_prefix)
    }

    /// When a token issued now expires.
    pub(super) fn expiry(&self) -> Timestamp {
        Timestamp::now().checked_add(self.token_lifetime).unwrap_or(Timestamp::MAX)
    }

    pub(super) fn store(&mut self, token: Token) -> String {
        let id = format!("gAAAAAB{}", ids::hex(96));
        self.tokens.insert(id.clone(), token);
        id
    }

    pub(super) fn valid_token(&self, id: &str) -> Option<&Token> {
        self.tokens.get(id).filter(|token| Timestamp::now() < token.expires && self.is_entitled(token))
    }

    /// Whether the user is enabled and the scope is, or is still, backed by a role.
    pub(super) fn is_entitled(&self, token: &Token) -> bool {
        let user = |id: &str| self.users.get(id).filter(|user| user.enabled);
        let has_role =
            |user_id: &str, target: &str| user(user_id).is_some_and(|user| user.roles_on.contains(target));
        user(&token.user_id).is_some()
            && match &token.scope {
                Scope::Unscoped => true,
                Scope::Domain(id) => has_role(&token.user_id, id),
                Scope::Trust(id) => {
                    self.trusts.get(id).is_some_and(|trust| has_role(&trust.trustor_id, &trust.project_id))
                }
                scope => self.project_of(scope).is_some_and(|project| has_role(&token.user_id, project)),
            }
    }

    pub(super) fn project_of<'i>(&'i self, scope: &'i Scope) -> Option<&'i str> {
        let id = match scope {
            Scope::Unscoped | Scope::Domain(_) => return None,
            Scope::Project(id) => id,
            Scope::Trust(id) => &self.trusts.get(id)?.project_id,
            Scope::ApplicationCredential(id) => &self.application_credentials.get(id)?.project_id,
        };
        self.projects.contains_key(id).then_some(id)
    }
}
