//! Which Keystone login the settings describe.

use kubemoor_support::config::Sources;
use secrecy::SecretString;

use super::clouds_yaml::report_lack;
use super::settings::CloudConf;

#[derive(Clone, Debug)]
pub struct KeystoneLogin {
    pub method: AuthMethod,
    /// `None` leaves it to Keystone: the credential's own project, or the user's default one.
    pub scope: Option<TokenScope>,
}

#[derive(Clone, Debug)]
pub enum AuthMethod {
    Token(SecretString),
    Password { user: KeystoneName, password: SecretString },
    ApplicationCredential { id: String, secret: SecretString },
    NamedApplicationCredential { name: String, user: KeystoneName, secret: SecretString },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TokenScope {
    Project(KeystoneName),
    Domain(Domain),
    Trust(String),
}

/// A user or a project.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeystoneName {
    Id(String),
    Name { name: String, domain: Domain },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Domain {
    Id(String),
    Name(String),
}

impl KeystoneLogin {
    pub(super) fn read(sources: &mut Sources, settings: &CloudConf) -> Option<Self> {
        let method =
            method(settings).map_err(|(problem, fix)| report_lack(sources, settings, problem, fix)).ok()?;
        let scope = match method {
            // Keystone refuses a scope with an application credential.
            AuthMethod::ApplicationCredential { .. } | AuthMethod::NamedApplicationCredential { .. } => None,
            AuthMethod::Token(_) | AuthMethod::Password { .. } => scope(settings),
        };
        Some(Self { method, scope })
    }

    pub fn secret(&self) -> &SecretString {
        match &self.method {
            AuthMethod::Token(secret)
            | AuthMethod::Password { password: secret, .. }
            | AuthMethod::ApplicationCredential { secret, .. }
            | AuthMethod::NamedApplicationCredential { secret, .. } => secret,
        }
    }
}

/// With several configured: token, then password, then application credential.
fn method(settings: &CloudConf) -> Result<AuthMethod, (&'static str, &'static str)> {
    let trustee = |key| settings.get("trust-id").and(settings.secret(key));
    let trustee_id = settings.get("trust-id").and(settings.text("trustee-id"));
    let user =
        trustee_id.map(KeystoneName::Id).or_else(|| named(settings, "user-id", "username", "user-domain"));
    let no_user = ("there is no user", "set username or user-id in [Global]");

    if let Some(token) = settings.secret("token") {
        return Ok(AuthMethod::Token(token));
    }
    if let Some(password) = trustee("trustee-password").or_else(|| settings.secret("password")) {
        return Ok(AuthMethod::Password { user: user.ok_or(no_user)?, password });
    }
    let secret = settings.secret("application-credential-secret");
    match (settings.text("application-credential-id"), settings.text("application-credential-name"), secret) {
        (Some(id), _, Some(secret)) => Ok(AuthMethod::ApplicationCredential { id, secret }),
        (None, Some(name), Some(secret)) => {
            Ok(AuthMethod::NamedApplicationCredential { name, user: user.ok_or(no_user)?, secret })
        }
        (None, None, Some(_)) => Err(("there is no application-credential-id", "set it in [Global]")),
        (None, None, None) => Err((
            "there is no password or application credential",
            "in [Global], set application-credential-id and application-credential-secret, or username and \
             password; OS_* variables are not read",
        )),
        (_, _, None) => Err(("there is no application-credential-secret", "set it in [Global]")),
    }
}

fn scope(settings: &CloudConf) -> Option<TokenScope> {
    (settings.text("trust-id").map(TokenScope::Trust))
        .or_else(|| named(settings, "tenant-id", "tenant-name", "tenant-domain").map(TokenScope::Project))
        .or_else(|| domain(settings, "domain").map(TokenScope::Domain))
}

fn named(settings: &CloudConf, id_key: &str, name_key: &str, domain_key: &str) -> Option<KeystoneName> {
    if let Some(id) = settings.text(id_key) {
        return Some(KeystoneName::Id(id));
    }
    let domain =
        [domain_key, "domain", "user-domain"].into_iter().find_map(|prefix| domain(settings, prefix));
    Some(KeystoneName::Name {
        name: settings.text(name_key)?,
        domain: domain.unwrap_or(Domain::Id("default".to_owned())),
    })
}

fn domain(settings: &CloudConf, prefix: &str) -> Option<Domain> {
    let id = settings.text(&format!("{prefix}-id")).map(Domain::Id);
    id.or_else(|| settings.text(&format!("{prefix}-name")).map(Domain::Name))
}
